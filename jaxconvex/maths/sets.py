"""Closed convex sets of pytrees, with projection, membership and support function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxconvex.maths import arguments
from jaxconvex.maths.kinks import direction, l1_norm, l2_norm, maximum
from jaxconvex.maths.struct import Struct
from jaxconvex.maths.trees import PyTree, flat, ravel, total

__all__ = ["Ball", "Box", "ConvexSet", "Halfspace", "L1Ball", "Simplex", "Whole"]


class ConvexSet(Struct):
    """A set of pytrees, seen as vectors of all their entries.

    A subclass gives `_project`, `_support` and, if it is bounded, `_farthest`, on flat vectors.
    """

    def project(self, w: PyTree) -> PyTree:
        """The nearest member."""
        x, restore = ravel(w)
        return restore(self._project(x).astype(x.dtype))

    def contains(self, w: PyTree, tol: float | None = None) -> Array:
        """Whether `w` is within `tol` of the set. The default allows for rounding."""
        x = flat(w)
        slack = 16 * jnp.finfo(x.dtype).eps * l2_norm(x) if tol is None else tol
        return jnp.isfinite(x).all() & (l2_norm(x - self._project(x)) <= slack)

    def support(self, v: PyTree) -> Array:
        """The supremum of <v, u> over members u, which may be infinite."""
        return self._support(flat(v))

    def farthest(self, w: PyTree) -> Array:
        """The largest distance from `w` to a member: infinite for an unbounded set."""
        return self._farthest(flat(w))

    def _project(self, x: Array) -> Array:
        raise NotImplementedError

    def _support(self, v: Array) -> Array:
        raise NotImplementedError

    def _farthest(self, x: Array) -> Array:
        return jnp.array(jnp.inf, x.dtype)

    def _violation(self, x: Array) -> Array:
        """A convex function that is positive exactly off the set, for `x` on its affine hull.

        Its subgradients are the ellipsoid's cuts. This default, the distance, loses its direction
        to rounding next to the boundary, so a set with a formula should give that.
        """
        return l2_norm(x - lax.stop_gradient(self._project(x)))

    def _onto_hull(self, x: Array) -> Array:
        """The projection on the affine hull: the identity unless the set has no interior."""
        return x


class Whole(ConvexSet):
    """The whole space."""

    def project(self, w: PyTree) -> PyTree:
        return w

    def _project(self, x: Array) -> Array:
        return x

    def _support(self, v: Array) -> Array:
        return jnp.where(jnp.all(v == 0), 0, jnp.inf).astype(v.dtype)


class Ball(ConvexSet):
    """{w : norm(w - center) <= radius}, about the origin unless a centre is given.

    >>> Ball(5.0).project(jnp.array([6.0, 8.0])).tolist()
    [3.0, 4.0]
    """

    radius: Any
    center: PyTree = None

    def __post_init__(self) -> None:
        radius = arguments.positive("radius", self.radius, or_zero=True)
        self._set(radius=radius, center=arguments.arrays("center", self.center, floating=True))

    def _offset(self, x: Array) -> Array:
        return x if self.center is None else x - _like("center", self.center, x)

    def _project(self, x: Array) -> Array:
        offset, radius = self._offset(x), _or_nan(self.radius, x)
        squared = total(offset * offset)

        def plain() -> Array:
            inside = squared <= radius**2
            shrink = radius / jnp.sqrt(jnp.where(inside, 1, squared))
            return jnp.where(inside, x, self._placed(offset * shrink))

        def rescaled() -> Array:
            return jnp.where(l2_norm(offset) <= radius, x, self._placed(direction(offset) * radius))

        squarable = (squared < jnp.inf) & (squared > jnp.finfo(x.dtype).tiny ** 0.5)
        return lax.cond(squarable, plain, rescaled)

    def _placed(self, offset: Array) -> Array:
        return offset if self.center is None else offset + _like("center", self.center, offset)

    def _support(self, v: Array) -> Array:
        return self.radius * l2_norm(v) + jnp.sum(v * self._placed(jnp.zeros_like(v)))

    def _farthest(self, x: Array) -> Array:
        return self.radius + l2_norm(self._offset(x))

    def _violation(self, x: Array) -> Array:
        return l2_norm(self._offset(x)) - _or_nan(self.radius, x)


class Box(ConvexSet):
    """{w : lower <= w <= upper}. Each limit is a number or shaped like w, and may be infinite."""

    lower: PyTree
    upper: PyTree

    def __post_init__(self) -> None:
        if not arguments.is_traced(self):
            with jax.ensure_compile_time_eval():
                lower, upper = np.asarray(flat(self.lower)), np.asarray(flat(self.upper))
            if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
                raise ValueError("a box needs lower <= upper in every entry, and no NaN")

    def _limits(self, x: Array) -> tuple[Array, Array]:
        lower, upper = _like("lower", self.lower, x), _like("upper", self.upper, x)
        return jnp.where(lower <= upper, lower, jnp.nan), upper

    def _project(self, x: Array) -> Array:
        return optax.projections.projection_box(x, *self._limits(x))

    def _support(self, v: Array) -> Array:
        lower, upper = self._limits(v)
        return jnp.sum(v * jnp.where(v > 0, upper, jnp.where(v < 0, lower, 0)))

    def _farthest(self, x: Array) -> Array:
        lower, upper = self._limits(x)
        return l2_norm(jnp.maximum(x - lower, upper - x))

    def _violation(self, x: Array) -> Array:
        lower, upper = self._limits(x)
        return maximum(jnp.concatenate([lower - x, x - upper]))

    def _onto_hull(self, x: Array) -> Array:
        lower, upper = self._limits(x)
        return jnp.where(lower == upper, lower, x)


class Halfspace(ConvexSet):
    """{w : <normal, w> <= offset}."""

    normal: PyTree
    offset: Any

    def __post_init__(self) -> None:
        normal = arguments.arrays("normal", self.normal, floating=True)
        self._set(normal=normal, offset=arguments.number("offset", self.offset))
        if not arguments.is_traced(normal) and not any(map(np.any, jax.tree.leaves(normal))):
            raise ValueError("the normal of a halfspace must not be zero")

    def _unit(self, x: Array) -> tuple[Array, Array]:
        normal = _like("normal", self.normal, x)
        return direction(normal), self.offset / l2_norm(normal)

    def _project(self, x: Array) -> Array:
        return optax.projections.projection_halfspace(x, *self._unit(x))

    def _support(self, v: Array) -> Array:
        unit, offset = self._unit(v)
        along = jnp.sum(unit * v)
        parallel = l2_norm(v - along * unit) <= 4 * jnp.finfo(v.dtype).eps * along
        return jnp.where(parallel, along * offset, jnp.inf)

    def _violation(self, x: Array) -> Array:
        return jnp.sum(_like("normal", self.normal, x) * x) - self.offset


class L1Ball(ConvexSet):
    """{w : sum |w_i| <= radius}."""

    radius: Any

    def __post_init__(self) -> None:
        self._set(radius=arguments.positive("radius", self.radius, or_zero=True))

    def _project(self, x: Array) -> Array:
        size = jnp.abs(x)
        outside = jnp.sign(x) * _onto_simplex(size, self.radius)
        return jnp.where(jnp.sum(size) <= self.radius, x, outside)

    def _support(self, v: Array) -> Array:
        return self.radius * jnp.max(jnp.abs(v))

    def _farthest(self, x: Array) -> Array:
        i = jnp.argmax(jnp.abs(x))
        return l2_norm(jnp.abs(x).at[i].add(self.radius))

    def _violation(self, x: Array) -> Array:
        return l1_norm(x) - _or_nan(self.radius, x)


class Simplex(ConvexSet):
    """{w : w_i >= 0, sum w_i = total}."""

    total: Any = 1.0

    def __post_init__(self) -> None:
        self._set(total=arguments.positive("total", self.total, or_zero=True))

    def _project(self, x: Array) -> Array:
        return _onto_simplex(x, self.total)

    def _support(self, v: Array) -> Array:
        return self.total * jnp.max(v)

    def _farthest(self, x: Array) -> Array:
        return l2_norm(x.at[jnp.argmin(x)].add(-self.total))

    def _violation(self, x: Array) -> Array:
        return maximum(-x)

    def _onto_hull(self, x: Array) -> Array:
        return x + (_or_nan(self.total, x) - jnp.sum(x)) / x.size


def _onto_simplex(x: Array, size: Any) -> Array:
    # Shifting and clipping change no projection, and keep optax's sums from absorbing `size`.
    size = _or_nan(size, x)
    scaled = jnp.maximum((x - jnp.max(x)) / jnp.where(size == 0, 1, size), -2)
    projected = size * optax.projections.projection_simplex(scaled)
    return jnp.where(jnp.isnan(x).any(), jnp.nan, projected)


def _or_nan(size: Any, x: Array) -> Array:
    """A traced negative size cannot raise, so it poisons the result."""
    return jnp.where(size >= 0, size, jnp.nan).astype(x.dtype)


def _like(name: str, parameter: PyTree, x: Array) -> Array:
    """A set's parameter, one number or one for each entry, as a vector like `x`."""
    values = flat(parameter)
    if values.size not in (1, x.size):
        raise ValueError(f"the set's {name} has {values.size} entries, but w has {x.size}")
    return jnp.broadcast_to(values.astype(x.dtype), x.shape)
