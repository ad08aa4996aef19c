"""Constraints in the one form that the ellipsoid needs: at a point, a cut."""

import abc
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.analysis import value_and_subgradient
from jaxconvex.analysis.roundoff import allowance
from jaxconvex.analysis.survey import Survey, is_proved_convex, survey_of
from jaxconvex.core.arguments import takes
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.traced import Traced, trace
from jaxconvex.core.trees import PyTree, flat
from jaxconvex.maths.kinks import maximum
from jaxconvex.maths.sets import ConvexSet


class Cut(NamedTuple):
    """Unless w is `inside`, every member u has <normal, u - w> + depth <= 0."""

    inside: Array
    normal: Array
    depth: Array


class Constraint(Struct):
    """A convex set that is known through its cuts."""

    @abc.abstractmethod
    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        """Whether `w` is a member, and if not, a halfspace that holds the set."""

    def traced_at(self, w: PyTree, args: tuple[Any, ...]) -> "Constraint":
        """The same constraint, with any function of the user's fixed as it is now."""
        return self

    @property
    def survey(self) -> Survey:
        """How far its normals can be believed."""
        return Survey()

    @property
    def is_vouched_for(self) -> bool:
        """Whether its cuts need no test: they are proved, or given as they are."""
        return True

    @property
    def regions(self) -> list[ConvexSet]:
        """The sets, with projections, that are known to hold this one."""
        return []


class _TracedCuts(Constraint):
    cuts: Traced

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        return self.cuts(w, args)


class Inequality(Constraint):
    """{w : f(w) <= 0} for a convex f, or for every entry of it.

    A cut is made shallower by the rounding error of f, so its depth may be negative.
    """

    worst: Traced

    @classmethod
    def of(cls, f: Callable[..., Any], w: PyTree, args: tuple[Any, ...]) -> Self:
        def worst(w: PyTree, args: tuple[Any, ...]) -> Array:
            values = call(f, w, args)
            if any(jnp.result_type(leaf) == "bool" for leaf in jax.tree.leaves(values)):
                raise TypeError(
                    "a constraint returns numbers that must be at most 0, not a boolean: write "
                    "a <= b as a - b, and wrap an oracle in SeparationOracle"
                )
            return maximum(flat(values))

        return cls(trace(worst, w, args))

    @property
    def survey(self) -> Survey:
        return survey_of(self.worst)

    @property
    def is_vouched_for(self) -> bool:
        return is_proved_convex(self.worst)

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        def worst(w: PyTree) -> Array:
            return self.worst(w, args)

        value, normal = value_and_subgradient(worst, w, found=self.survey, by_reading=True)
        error = lax.cond(value > 0, lambda: allowance(worst, w), lambda: jnp.zeros_like(value))
        return Cut(value <= 0, flat(normal), value - jnp.nan_to_num(error, posinf=value))


class SetConstraint(Constraint):
    """One of the library's sets."""

    region: ConvexSet

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        depth, normal = jax.value_and_grad(self.region.violation_at)(flat(w))
        return Cut(depth <= 0, normal, depth)

    @property
    def regions(self) -> list[ConvexSet]:
        return [self.region]


class SeparationOracle(Constraint):
    """A constraint for the ellipsoid method, given by a function that separates.

    Args:
        oracle: `oracle(w) -> (inside, v)` or `(inside, v, depth)`. At a w outside the set, v is
            shaped like w and points towards the set: every member u has <u - w, v> > 0, and at
            least `depth` if that is given.

    >>> right_half = jc.SeparationOracle(lambda w: (w[0] >= 1, jnp.array([1.0, 0.0])))
    >>> bool(jc.find_point(right_half, jnp.zeros(2), jc.ellipsoid(10.0)).w[0] >= 1)
    True
    """

    oracle: Callable[..., Any] = static()

    def traced_at(self, w: PyTree, args: tuple[Any, ...]) -> Constraint:
        return _TracedCuts(trace(self.cut, w, args))

    def cut(self, w: PyTree, args: tuple[Any, ...]) -> Cut:
        answer = call(self.oracle, w, args)
        x = flat(w)
        if not isinstance(answer, tuple) or len(answer) not in (2, 3):
            raise TypeError("a separation oracle must return (inside, v) or (inside, v, depth)")
        inside = jnp.asarray(answer[0])
        v = flat(answer[1])
        depth = answer[2] if len(answer) == 3 else 0.0
        if inside.shape or inside.dtype != bool or v.shape != x.shape:
            raise TypeError(
                f"a separation oracle must return one boolean and {x.size} entries of v, got "
                f"{inside.dtype}{list(inside.shape)} and {v.size}"
            )
        # A NaN often makes a user's test come out "inside", so it must not be waved through.
        broken = jnp.isnan(v).any() | jnp.isnan(depth)
        return Cut(inside & ~broken, -v.astype(x.dtype), jnp.asarray(depth, x.dtype))


def as_constraints(given: Any, w: PyTree, args: tuple[Any, ...]) -> tuple[Constraint, ...]:
    """A function, set or oracle, or a nested list of them, which means their intersection."""
    if isinstance(given, list | tuple):
        return tuple(one for part in given for one in as_constraints(part, w, args))
    if isinstance(given, Constraint):
        return (given.traced_at(w, args),)
    if isinstance(given, ConvexSet):
        return (SetConstraint(given),)
    if callable(given):
        return (Inequality.of(given, w, args),)
    raise TypeError(f"a constraint must be a function, a set or a SeparationOracle, got {given!r}")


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
