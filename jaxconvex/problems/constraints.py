"""Constraints in the one form that the ellipsoid needs: at a point, a cut."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.analysis import safe
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.maths.kinks import maximum
from jaxconvex.maths.sets import ConvexSet


class Cut(NamedTuple):
    """Unless w is `inside`, every member u has <normal, u - w> + depth <= 0."""

    inside: Array
    normal: Array
    depth: Array


class Constraint(Struct):
    """A convex set that is known through its cuts."""

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        raise NotImplementedError


class Inequality(Constraint):
    """{w : f(w) <= 0} for a convex f, or for every entry of it."""

    f: Callable[..., Any] = static()

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        def worst(w: PyTree) -> Array:
            values = call(self.f, w, args)
            if any(jnp.result_type(leaf) == "bool" for leaf in jax.tree.leaves(values)):
                raise TypeError(
                    "a constraint returns numbers that must be at most 0, not a boolean: write "
                    "a <= b as a - b, and wrap an oracle in SeparationOracle"
                )
            return maximum(flat(values))

        depth, normal = jax.value_and_grad(safe(worst))(w)
        return Cut(depth <= 0, flat(normal), depth)


class Member(Constraint):
    """One of the library's sets."""

    region: ConvexSet

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        depth, normal = jax.value_and_grad(self.region._violation)(flat(w))
        return Cut(depth <= 0, normal, depth)


class SeparationOracle(Constraint):
    """A set given by `oracle(w) -> (inside, v)` or `(inside, v, depth)`.

    At a w outside the set, v is shaped like w and points towards the set: every member u has
    <u - w, v> > 0, and at least `depth` if that is given.
    """

    oracle: Callable[..., Any] = static()

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        answer, x = call(self.oracle, w, args), ravel(w)[0]
        if not isinstance(answer, tuple) or len(answer) not in (2, 3):
            raise TypeError("a separation oracle must return (inside, v) or (inside, v, depth)")
        inside, v, depth = jnp.asarray(answer[0]), flat(answer[1]), (*answer, 0.0)[2]
        if inside.shape or inside.dtype != bool or v.shape != x.shape:
            raise TypeError(
                f"a separation oracle must return one boolean and {x.size} entries of v, got "
                f"{inside.dtype}{list(inside.shape)} and {v.size}"
            )
        # A NaN often makes a user's test come out "inside", so it must not be waved through.
        broken = jnp.isnan(v).any() | jnp.isnan(depth)
        return Cut(inside & ~broken, -v.astype(x.dtype), jnp.asarray(depth, x.dtype))


def as_constraints(given: Any) -> tuple[Constraint, ...]:
    """A function, set or oracle, or a nested list of them, which means their intersection."""
    if isinstance(given, list | tuple):
        return tuple(one for part in given for one in as_constraints(part))
    if isinstance(given, Constraint):
        return (given,)
    if isinstance(given, ConvexSet):
        return (Member(given),)
    if callable(given):
        return (Inequality(given),)
    raise TypeError(f"a constraint must be a function, a set or a SeparationOracle, got {given!r}")


def regions(constraints: tuple[Constraint, ...]) -> list[ConvexSet]:
    """Those that are sets of the library."""
    return [one.region for one in constraints if isinstance(one, Member)]


def takes(f: Callable[..., Any], count: int) -> bool:
    """Whether `f` can be called with this many positional arguments."""
    try:
        inspect.signature(f).bind(*range(count))
    except TypeError:
        return False
    return True


def call(f: Callable[..., Any], w: PyTree, args: tuple[Any, ...]) -> Any:
    """`f(w, *args)`, or `f(w)` for a constraint that has no use for the objective's arguments."""
    if not (args and takes(f, 1 + len(args))):
        return f(w)
    _, second, *_ = *inspect.signature(f).parameters.values(), None
    if second and second.default is not second.empty:
        raise TypeError(
            f"args would replace the default of a constraint's parameter {second.name!r}: remove "
            "the default to receive args, or put a * before it to keep it"
        )
    return f(w, *args)
