"""What a convex set must supply, and what can be found for any set from its projection."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.compiling import compiled
from jaxconvex.core.internal import internal
from jaxconvex.core.struct import Struct
from jaxconvex.core.trees import PyTree, flat, generic, ravel
from jaxconvex.maths.kinks import l2_norm

_MOST_AXES = 1024
"""The most dimensions in which a set is measured along each axis, for want of a formula."""


class ConvexSet(Struct):
    """A closed convex set of pytrees, seen as vectors of all their entries.

    To add a set, subclass this and give it `_project`, the nearest member to a flat vector. Its
    fields are declared as in a dataclass. Two more methods on flat vectors are optional:
    `_support`, which Frank-Wolfe needs and which tightens certificates, and `_farthest`. A set with
    neither counts as unbounded.

    >>> class Orthant(jc.sets.ConvexSet):
    ...     def _project(self, x):
    ...         return jnp.maximum(x, 0)
    >>> Orthant().project(jnp.array([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """

    _hooks = ("_project", "_support", "_farthest")

    @compiled
    def project(self, w: PyTree) -> PyTree:
        """The nearest member."""
        x, restore = ravel(w)
        return restore(self._project(x).astype(x.dtype))

    @compiled
    def contains(self, w: PyTree, tol: float | None = None) -> Array:
        """Whether `w` is within `tol` of the set. The default allows for rounding."""
        x = flat(w)
        eps = jnp.finfo(x.dtype).eps
        slack = l2_norm(16 * eps * self.rounded_magnitudes(x)) if tol is None else tol
        distance = l2_norm(x - self._project(x))
        return jnp.isfinite(x).all() & (distance <= slack)

    @compiled
    def support(self, v: PyTree) -> Array:
        """The supremum of <v, u> over members u, which may be infinite."""
        return self._support(flat(v))

    @compiled
    def farthest(self, w: PyTree) -> Array:
        """The largest distance from `w` to a member: infinite for an unbounded set."""
        return self._farthest(flat(w))

    @abc.abstractmethod
    def _project(self, x: Array) -> Array:
        """The nearest member to a flat vector."""

    def _support(self, v: Array) -> Array:
        """This default is an upper bound: the support of a ball that holds the set."""
        member = self._project(jnp.zeros_like(v))
        of_ball = v @ member + l2_norm(v) * self._farthest(member)
        return jnp.where(jnp.all(v == 0), 0, of_ball)

    def _farthest(self, x: Array) -> Array:
        """This default is an upper bound: the distance to a corner of a box that holds the set."""
        if not self.has_support_function or x.size > _MOST_AXES:
            return jnp.array(jnp.inf, x.dtype)
        axes = jnp.eye(x.size, dtype=x.dtype)
        above = jax.vmap(self._support)(axes) - x
        below = jax.vmap(self._support)(-axes) + x
        return l2_norm(jnp.maximum(above, below))

    @property
    @internal
    def is_whole_space(self) -> bool:
        return False

    @property
    @internal
    def is_product_of_intervals(self) -> bool:
        """Whether it limits each entry on its own."""
        return False

    @property
    @internal
    def has_support_function(self) -> bool:
        """Whether `_support` is exact, so that its subgradients are the members that attain it."""
        return type(self)._support is not ConvexSet._support

    @property
    @internal
    def centred_ball_radius(self) -> Any:
        """The radius if it is a ball about the origin, else None."""
        return None

    @property
    @internal
    def simplex_total(self) -> Any:
        """The sum of a member's entries if it is a simplex, else None."""
        return None

    @internal
    def diameter_bound(self, x: Array) -> Array:
        """A bound on the distance between two members, for vectors like `x`."""
        return 2 * self._farthest(self._project(x))

    @internal
    def inner_radius_bound(self, x: Array) -> Array:
        """The radius of a ball inside the set, for vectors like `x`; 0 if none is found.

        This default fits one between the points where the axes through a central member leave.
        """
        if x.size > _MOST_AXES:
            return jnp.zeros((), x.dtype)
        member = self._project(x)
        reach = self._farthest(member)
        identity = jnp.eye(x.size, dtype=x.dtype)
        axes = jnp.concatenate([identity, -identity])
        center = jax.vmap(self._project)(member + 2 * reach * axes).mean(0)
        lengths = reach * 0.8 ** jnp.arange(64)

        def longest(axis: Array) -> Array:
            inside = jax.vmap(self.contains)(center + lengths[:, None] * axis)
            return jnp.max(jnp.where(inside, lengths, 0))

        half_widths = lax.map(longest, axes).reshape(2, -1).min(0)
        radius = 1 / l2_norm(1 / half_widths)
        rounding = 64 * jnp.finfo(x.dtype).eps * l2_norm(center)
        return jnp.where(radius > rounding, radius, 0)

    @internal
    def inward(self, x: Array, seed: Any = 0) -> Array:
        """The step from a flat vector to a member in general position, off the boundary.

        This default mixes the projections of points that are scattered around `x`.
        """
        seeds = 16 * seed + jnp.arange(8)
        directions = jax.vmap(generic, (None, 0))(x, seeds)
        moves = (1 + l2_norm(x)) * directions / x.size**0.5
        scattered = x + jnp.concatenate([moves, -moves / 64])
        members = jax.vmap(self._project)(scattered)
        shares = 2 + generic(members[:, 0], seed)
        return shares @ (members - x) / shares.sum()

    @internal
    def rounded_magnitudes(self, x: Array) -> Array:
        """The magnitudes that projecting `x` rounds, entry by entry."""
        return x

    @internal
    def violation_at(self, x: Array) -> Array:
        """A convex function that is positive exactly off the set, up to rounding.

        Its subgradients are the ellipsoid's cuts. This default, the distance, loses its direction
        to rounding next to the boundary, so a set with a formula should give that.
        """
        return l2_norm(x - lax.stop_gradient(self._project(x)))

    @internal
    def onto_affine_hull(self, x: Array) -> Array:
        """The projection on the affine hull: the identity unless the set has no interior."""
        return x

    @property
    @internal
    def may_lack_interior(self) -> bool:
        """Whether it may have no interior."""
        return False
