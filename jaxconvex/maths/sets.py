"""Closed convex sets of pytrees, with projection, membership and support function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.control import branch
from jaxconvex.core.struct import Struct
from jaxconvex.core.trees import PyTree, flat, ravel, total
from jaxconvex.maths.kinks import absolute, direction, l1_norm, l2_norm, max_norm, maximum

__all__ = ["Ball", "Box", "ConvexSet", "Halfspace", "L1Ball", "Simplex", "Whole"]


class ConvexSet(Struct):
    """A set of pytrees, seen as vectors of all their entries.

    A subclass gives `_project`, `_support` and, if it is bounded, `_farthest`, on flat vectors.
    """

    @jax.jit
    def project(self, w: PyTree) -> PyTree:
        """The nearest member."""
        x, restore = ravel(w)
        return restore(self._project(x).astype(x.dtype))

    @jax.jit
    def contains(self, w: PyTree, tol: float | None = None) -> Array:
        """Whether `w` is within `tol` of the set. The default allows for rounding."""
        x = flat(w)
        slack = l2_norm(16 * jnp.finfo(x.dtype).eps * self._sizes(x)) if tol is None else tol
        return jnp.isfinite(x).all() & (l2_norm(x - self._project(x)) <= slack)

    def support(self, v: PyTree) -> Array:
        """The supremum of <v, u> over members u, which may be infinite."""
        return self._support(flat(v))

    @jax.jit
    def farthest(self, w: PyTree) -> Array:
        """The largest distance from `w` to a member: infinite for an unbounded set."""
        return self._farthest(flat(w))

    def _project(self, x: Array) -> Array:
        raise NotImplementedError

    def _support(self, v: Array) -> Array:
        raise NotImplementedError

    def _farthest(self, x: Array) -> Array:
        return jnp.array(jnp.inf, x.dtype)

    def _sizes(self, x: Array) -> Array:
        """The magnitudes that projecting `x` rounds, entry by entry."""
        return x

    def _violation(self, x: Array) -> Array:
        """A convex function that is positive exactly off the set, up to rounding.

        Its subgradients are the ellipsoid's cuts. This default, the distance, loses its direction
        to rounding next to the boundary, so a set with a formula should give that.
        """
        return l2_norm(x - lax.stop_gradient(self._project(x)))

    def _onto_hull(self, x: Array) -> Array:
        """The projection on the affine hull: the identity unless the set has no interior."""
        return x

    @property
    def _flat(self) -> bool:
        """Whether it may have no interior."""
        return False


class Whole(ConvexSet):
    """The whole space."""

    def project(self, w: PyTree) -> PyTree:  # type: ignore[override]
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
        self._set(radius=radius, center=arguments.parameter("center", self.center))

    def _offset(self, x: Array) -> Array:
        return x if self.center is None else x - _like("center", self.center, x)

    def _project(self, x: Array) -> Array:
        offset, radius = self._offset(x), _or_nan(self.radius, x)
        squared, edge = total(offset * offset), float(jnp.finfo(x.dtype).tiny) ** 0.5
        inside, in_range = squared <= radius**2, (edge < squared) & (squared < 1 / edge)

        def plain() -> Array:
            return self._placed(offset * (radius / jnp.sqrt(jnp.where(inside, 1, squared))))

        def rescaled() -> Array:
            return jnp.where(l2_norm(offset) <= radius, x, self._placed(direction(offset) * radius))

        # With a branch for the inside, a CPU starts the next step before the norm is known.
        return branch(in_range & inside, lambda: x, lambda: branch(in_range, plain, rescaled))

    def _placed(self, offset: Array) -> Array:
        return offset if self.center is None else offset + _like("center", self.center, offset)

    def _support(self, v: Array) -> Array:
        return _or_nan(self.radius, v) * l2_norm(v) + jnp.sum(v * self._placed(jnp.zeros_like(v)))

    def _farthest(self, x: Array) -> Array:
        return _or_nan(self.radius, x) + l2_norm(self._offset(x))

    def _sizes(self, x: Array) -> Array:
        return jnp.maximum(jnp.abs(x), jnp.abs(self._offset(x)))

    def _violation(self, x: Array) -> Array:
        return l2_norm(self._offset(x)) - _or_nan(self.radius, x)


class Box(ConvexSet):
    """{w : lower <= w <= upper}. Each limit is a number or shaped like w, and may be infinite."""

    lower: PyTree
    upper: PyTree

    def __post_init__(self) -> None:
        self._set(**{k: arguments.parameter(k, v, or_infinite=True) for k, v in vars(self).items()})
        if arguments.is_traced(self):
            return
        lower, upper = _entries("lower", self.lower), _entries("upper", self.upper)
        if lower.size != upper.size and 1 not in (lower.size, upper.size):
            raise ValueError(f"lower has {lower.size} entries, but upper has {upper.size}")
        if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
            raise ValueError("a box needs lower <= upper in every entry, with a number between")

    def _limits(self, x: Array) -> tuple[Array, Array]:
        lower, upper = _like("lower", self.lower, x), _like("upper", self.upper, x)
        return jnp.where(lower <= upper, lower, jnp.nan), jnp.where(lower <= upper, upper, jnp.nan)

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

    @property
    def _flat(self) -> bool:
        return arguments.is_traced(self) or bool(
            (_entries("lower", self.lower) == _entries("upper", self.upper)).any()
        )


class Halfspace(ConvexSet):
    """{w : <normal, w> <= offset}."""

    normal: PyTree
    offset: Any

    def __post_init__(self) -> None:
        normal = arguments.parameter("normal", self.normal)
        self._set(normal=normal, offset=arguments.number("offset", self.offset))
        if not arguments.is_traced(normal) and not _entries("normal", normal).any():
            raise ValueError("the normal of a halfspace must not be zero")

    def _unit(self, x: Array) -> tuple[Array, Array]:
        normal = _like("normal", self.normal, x)
        return direction(normal), self.offset / l2_norm(normal)

    def _project(self, x: Array) -> Array:
        # From far away, one step misses the boundary by the rounding error of the start.
        once = optax.projections.projection_halfspace(x, *self._unit(x))
        return optax.projections.projection_halfspace(once, *self._unit(x))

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
        return _or_nan(self.radius, v) * max_norm(v)

    def _farthest(self, x: Array) -> Array:
        i = jnp.argmax(jnp.abs(x))
        return l2_norm(jnp.abs(x).at[i].add(_or_nan(self.radius, x)))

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
        return _or_nan(self.total, v) * maximum(v)

    def _farthest(self, x: Array) -> Array:
        return l2_norm(x.at[jnp.argmin(x)].add(-_or_nan(self.total, x)))

    def _violation(self, x: Array) -> Array:
        size = _or_nan(self.total, x)
        slack = 2 * x.size * jnp.finfo(x.dtype).eps * lax.stop_gradient(l1_norm(x) + size)
        return maximum(jnp.append(-x, absolute(jnp.sum(x) - size) - slack))

    def _onto_hull(self, x: Array) -> Array:
        for _ in range(2):  # From far away, one step misses by the rounding error of the start.
            x += (_or_nan(self.total, x) - jnp.sum(x)) / x.size
        return x

    @property
    def _flat(self) -> bool:
        return True


def _onto_simplex(x: Array, size: Any) -> Array:
    # Shifting and clipping change no projection, and keep optax's sums from absorbing `size`.
    size = _or_nan(size, x)
    shifted = jnp.maximum(x - lax.stop_gradient(jnp.max(x)), -2 * size)
    projected = size * optax.projections.projection_simplex(shifted / jnp.where(size == 0, 1, size))
    return jnp.where(jnp.isfinite(x).all(), projected, jnp.nan)


def _or_nan(size: Any, x: Array) -> Array:
    """A traced negative size cannot raise, so it poisons the result."""
    return jnp.where(size >= 0, size, jnp.nan).astype(x.dtype)


def _entries(name: str, parameter: PyTree) -> np.ndarray:
    """All entries of a parameter that is not traced, on the host."""
    if not (leaves := jax.tree.leaves(parameter)):
        raise TypeError(f"{name} must hold real numbers, got {parameter!r}")
    return np.concatenate([np.asarray(leaf).ravel() for leaf in leaves])


def _like(name: str, parameter: PyTree, x: Array) -> Array:
    """A set's parameter, one number or one for each entry, as a vector like `x`."""
    values = flat(parameter)
    if values.size not in (1, x.size):
        raise ValueError(f"the set's {name} has {values.size} entries, but w has {x.size}")
    return jnp.broadcast_to(values.astype(x.dtype), x.shape)
