"""Closed convex sets of pytrees, with projection, membership and support function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.control import branch, rarely
from jaxconvex.core.deferred import optax
from jaxconvex.core.devices import target
from jaxconvex.core.internal import internal
from jaxconvex.core.trees import PyTree, flat, generic, total
from jaxconvex.maths.convex_set import ConvexSet
from jaxconvex.maths.kinks import absolute, direction, l1_norm, l2_norm, max_norm, maximum

__all__ = ["Ball", "Box", "ConvexSet", "Halfspace", "L1Ball", "Simplex", "Whole"]


class Whole(ConvexSet):
    """The whole space, which is the domain of a problem that is given none.

    >>> float(jc.sets.Whole().farthest(jnp.zeros(2)))
    inf
    """

    is_whole_space = True
    is_product_of_intervals = True

    def project(self, w: PyTree) -> PyTree:
        """`w` itself."""
        return w

    def _project(self, x: Array) -> Array:
        return x

    def _support(self, v: Array) -> Array:
        return jnp.where(jnp.all(v == 0), 0, jnp.inf).astype(v.dtype)

    def _farthest(self, x: Array) -> Array:
        return jnp.array(jnp.inf, x.dtype)

    def inward(self, x: Array, seed: Any = 0) -> Array:
        return generic(x, seed)


class Ball(ConvexSet):
    """{w : norm(w - center) <= radius}.

    Args:
        radius: At least 0.
        center: One number, or shaped like w. By default the origin.

    >>> jc.sets.Ball(5.0).project(jnp.array([6.0, 8.0])).tolist()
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
        offset = self._offset(x)
        radius = _or_nan(self.radius, x)
        squared = total(offset * offset)
        edge = float(jnp.finfo(x.dtype).tiny) ** 0.5
        # Outside this range a square loses its precision, unless it is small beside the radius.
        is_not_tiny = (squared > edge) | (radius**2 > 2 * edge)
        in_range = (squared < 1 / edge) & is_not_tiny

        def plain() -> tuple[Array, Array, Array]:
            inside = squared <= radius**2
            norm = jnp.sqrt(jnp.where(inside, 1, squared))
            return inside, jnp.ones_like(radius), radius / norm

        def rescaled() -> tuple[Array, Array, Array]:
            largest = lax.stop_gradient(jnp.max(jnp.abs(offset)))
            unit = 1 / jnp.clip(largest, edge**2, 0.25 / edge**2)
            norm = l2_norm(offset * unit)
            inside = l2_norm(offset) <= radius
            return inside, unit, radius / jnp.where(inside, 1, norm)

        def moved() -> Array:
            inside, unit, shrink = rarely(~in_range, rescaled, plain)
            return jnp.where(inside, x, self.radius_and_centre(offset * unit * shrink))

        if target().in_lanes:
            return moved()
        # With a branch for the inside, a CPU starts the next step before the norm is known.
        return branch(in_range & (squared <= radius**2), lambda: x, moved)

    @property
    def centred_ball_radius(self) -> Any:
        return self.radius if self.center is None else None

    def diameter_bound(self, x: Array) -> Array:
        return 2 * _or_nan(self.radius, x)

    def inner_radius_bound(self, x: Array) -> Array:
        return _or_nan(self.radius, x)

    def inward(self, x: Array, seed: Any = 0) -> Array:
        from_center = _or_nan(self.radius, x) * generic(x, seed) / x.size**0.5
        return from_center - self._offset(x)

    @internal
    def radius_and_centre(self, offset: Array) -> Array:
        return offset if self.center is None else offset + _like("center", self.center, offset)

    def _support(self, v: Array) -> Array:
        center = self.radius_and_centre(jnp.zeros_like(v))
        return _or_nan(self.radius, v) * l2_norm(v) + jnp.sum(v * center)

    def _farthest(self, x: Array) -> Array:
        return _or_nan(self.radius, x) + l2_norm(self._offset(x))

    def rounded_magnitudes(self, x: Array) -> Array:
        return jnp.maximum(jnp.abs(x), jnp.abs(self._offset(x)))

    def violation_at(self, x: Array) -> Array:
        return l2_norm(self._offset(x)) - _or_nan(self.radius, x)


class Box(ConvexSet):
    """{w : lower <= w <= upper}.

    Args:
        lower: One number, or shaped like w. It may be infinite.
        upper: The same.

    >>> jc.sets.Box(0.0, 1.0).project(jnp.array([-1.0, 0.5])).tolist()
    [0.0, 0.5]
    """

    lower: PyTree
    upper: PyTree
    is_product_of_intervals = True

    def __post_init__(self) -> None:
        self._set(lower=arguments.parameter("lower", self.lower, or_infinite=True))
        self._set(upper=arguments.parameter("upper", self.upper, or_infinite=True))
        if arguments.is_traced(self):
            return
        lower = _entries("lower", self.lower)
        upper = _entries("upper", self.upper)
        if lower.size != upper.size and 1 not in (lower.size, upper.size):
            raise ValueError(f"lower has {lower.size} entries, but upper has {upper.size}")
        if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
            raise ValueError("a box needs lower <= upper in every entry, with a number between")

    @internal
    def flat_limits(self, x: Array) -> tuple[Array, Array]:
        lower = _like("lower", self.lower, x)
        upper = _like("upper", self.upper, x)
        is_valid = lower <= upper
        return jnp.where(is_valid, lower, jnp.nan), jnp.where(is_valid, upper, jnp.nan)

    def _project(self, x: Array) -> Array:
        return optax.projections.projection_box(x, *self.flat_limits(x))

    def _support(self, v: Array) -> Array:
        lower, upper = self.flat_limits(v)
        corner = jnp.where(v > 0, upper, jnp.where(v < 0, lower, 0))
        return jnp.sum(v * corner)

    def _farthest(self, x: Array) -> Array:
        lower, upper = self.flat_limits(x)
        return l2_norm(jnp.maximum(x - lower, upper - x))

    def diameter_bound(self, x: Array) -> Array:
        lower, upper = self.flat_limits(x)
        return l2_norm(upper - lower)

    def inner_radius_bound(self, x: Array) -> Array:
        lower, upper = self.flat_limits(x)
        return jnp.min(upper - lower) / 2

    def inward(self, x: Array, seed: Any = 0) -> Array:
        lower, upper = self.flat_limits(x)
        member = self._project(x)
        room = 1 + jnp.abs(member)
        low = jnp.maximum(lower, member - room)
        high = jnp.minimum(upper, member + room)
        to_middle = (low + high) / 2 - x
        return to_middle + (high - low) / 4 * generic(x, seed)

    def violation_at(self, x: Array) -> Array:
        lower, upper = self.flat_limits(x)
        return maximum(jnp.concatenate([lower - x, x - upper]))

    def onto_affine_hull(self, x: Array) -> Array:
        lower, upper = self.flat_limits(x)
        return jnp.where(lower == upper, lower, x)

    @property
    def may_lack_interior(self) -> bool:
        if arguments.is_traced(self):
            return True
        return bool(np.any(_entries("lower", self.lower) == _entries("upper", self.upper)))


class Halfspace(ConvexSet):
    """{w : <normal, w> <= offset}.

    Args:
        normal: Shaped like w, and not zero.
        offset: One number.

    >>> jc.sets.Halfspace([1.0, 0.0], 2.0).project(jnp.array([5.0, 1.0])).tolist()
    [2.0, 1.0]
    """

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
        across = l2_norm(v - along * unit)
        parallel = across <= 4 * jnp.finfo(v.dtype).eps * along
        return jnp.where(parallel, along * offset, jnp.inf)

    def _farthest(self, x: Array) -> Array:
        return jnp.array(jnp.inf, x.dtype)

    def violation_at(self, x: Array) -> Array:
        return jnp.sum(_like("normal", self.normal, x) * x) - self.offset


class L1Ball(ConvexSet):
    """{w : sum of abs(w_i) <= radius}.

    Args:
        radius: At least 0.

    >>> jc.sets.L1Ball(1.0).project(jnp.array([3.0, 1.0])).tolist()
    [1.0, 0.0]
    """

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

    def violation_at(self, x: Array) -> Array:
        return l1_norm(x) - _or_nan(self.radius, x)

    def diameter_bound(self, x: Array) -> Array:
        return 2 * _or_nan(self.radius, x)

    def inner_radius_bound(self, x: Array) -> Array:
        return _or_nan(self.radius, x) / x.size**0.5

    def inward(self, x: Array, seed: Any = 0) -> Array:
        return _or_nan(self.radius, x) * generic(x, seed) / x.size - x


class Simplex(ConvexSet):
    """{w : w_i >= 0, sum of w_i = total}.

    Args:
        total: At least 0. With the default of 1, the members are probability vectors.

    >>> jc.sets.Simplex().project(jnp.array([1.0, 1.0])).tolist()
    [0.5, 0.5]
    """

    total: Any = 1.0

    def __post_init__(self) -> None:
        self._set(total=arguments.positive("total", self.total, or_zero=True))

    def _project(self, x: Array) -> Array:
        return _onto_simplex(x, self.total)

    def _support(self, v: Array) -> Array:
        return _or_nan(self.total, v) * maximum(v)

    def _farthest(self, x: Array) -> Array:
        size = _or_nan(self.total, x)
        from_vertex = x.at[jnp.argmin(x)].add(-size)
        return l2_norm(from_vertex)

    @property
    def simplex_total(self) -> Any:
        return self.total

    def diameter_bound(self, x: Array) -> Array:
        return _or_nan(self.total, x) * (2**0.5 if x.size > 1 else 0)

    def inner_radius_bound(self, x: Array) -> Array:
        return jnp.zeros((), x.dtype)

    def inward(self, x: Array, seed: Any = 0) -> Array:
        shares = 2 + generic(x, seed)
        return _or_nan(self.total, x) * shares / shares.sum() - x

    def violation_at(self, x: Array) -> Array:
        size = _or_nan(self.total, x)
        terms = lax.stop_gradient(l1_norm(x) + size)
        slack = 2 * x.size * jnp.finfo(x.dtype).eps * terms
        off_total = absolute(jnp.sum(x) - size) - slack
        return maximum(jnp.append(-x, off_total))

    def onto_affine_hull(self, x: Array) -> Array:
        for _ in range(2):  # From far away, one step misses by the rounding error of the start.
            x += (_or_nan(self.total, x) - jnp.sum(x)) / x.size
        return x

    @property
    def may_lack_interior(self) -> bool:
        return True


def _onto_simplex(x: Array, size: Any) -> Array:
    # Shifting and clipping change no projection, and keep optax's sums from absorbing `size`.
    size = _or_nan(size, x)
    shifted = jnp.maximum(x - lax.stop_gradient(jnp.max(x)), -2 * size)
    scaled = shifted / jnp.where(size == 0, 1, size)
    projected = size * optax.projections.projection_simplex(scaled)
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
