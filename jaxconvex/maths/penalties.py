"""Convex penalties that the gradient methods handle by a proximal step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.maths import sets
from jaxconvex.maths.kinks import l1_norm, maximum

__all__ = ["L1", "ElasticNet", "GroupLasso", "Indicator", "Penalty"]


class Penalty(Struct):
    """A non-negative convex function h. A subclass gives `_value` and `_prox` on flat vectors."""

    def __call__(self, w: PyTree) -> Array:
        return self._value(flat(w))

    def prox(self, w: PyTree, step: Any) -> PyTree:
        """The minimiser over u of step h(u) + norm(u - w)^2 / 2."""
        x, restore = ravel(w)
        step = arguments.positive("step", step, or_zero=True)
        return restore(self._prox(x, step).astype(x.dtype))

    def _value(self, x: Array) -> Array:
        raise NotImplementedError

    def _prox(self, x: Array, step: Any) -> Array:
        raise NotImplementedError

    def _least_tilted(self, v: Array, cap: Array) -> Array:
        """A lower bound on <v, u> + h(u) over the u with h(u) <= cap, for certificates."""
        return jnp.array(-jnp.inf, v.dtype)

    def _commutes_with(self, domain: sets.ConvexSet) -> bool:
        """Whether projecting after the proximal step solves the constrained proximal problem."""
        return isinstance(domain, sets.Whole)


class ElasticNet(Penalty):
    """l1 * sum |w_i| + l2 / 2 * norm(w)^2."""

    l1: Any
    l2: Any

    def __post_init__(self) -> None:
        l1, l2 = (arguments.positive(n, getattr(self, n), or_zero=True) for n in ("l1", "l2"))
        self._set(l1=l1, l2=l2)

    def _value(self, x: Array) -> Array:
        return self.l1 * l1_norm(x) + jnp.sum(self.l2 / 2 * x * x)

    def _prox(self, x: Array, step: Any) -> Array:
        return (x - jnp.clip(x, -step * self.l1, step * self.l1)) / (1 + step * self.l2)

    def _least_tilted(self, v: Array, cap: Array) -> Array:
        over = jnp.maximum(jnp.abs(v) - self.l1, 0)
        most = maximum(over)
        worst = jnp.minimum(_ratio(jnp.sum(over**2), 2 * self.l2), _ratio(cap * most, self.l1))
        return jnp.where(most == 0, 0, -worst)

    def _commutes_with(self, domain: sets.ConvexSet) -> bool:
        return _is_round(domain) or isinstance(domain, sets.Box)


def L1(strength: Any) -> ElasticNet:
    """strength * sum |w_i|.

    >>> L1(1.0).prox(jnp.array([3.0, -0.5]), 1.0).tolist()
    [2.0, 0.0]
    """
    return ElasticNet(arguments.positive("strength", strength, or_zero=True), 0.0)


class GroupLasso(Penalty):
    """strength * the sum of the groups' Euclidean norms. `groups` labels each entry of w."""

    strength: Any
    groups: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        groups = tuple(np.unique(np.ravel(self.groups), return_inverse=True)[1].tolist())
        strength = arguments.positive("strength", self.strength, or_zero=True)
        self._set(strength=strength, groups=groups)

    def _norms(self, x: Array) -> Array:
        if x.size != len(self.groups):
            raise ValueError(f"groups labels {len(self.groups)} entries, but w has {x.size}")
        groups, count = np.array(self.groups), max(self.groups) + 1
        largest = jax.ops.segment_max(lax.stop_gradient(jnp.abs(x)), groups, count)
        unit = jnp.clip(largest, jnp.finfo(x.dtype).tiny, 1 / jnp.finfo(x.dtype).tiny)
        squares = jax.ops.segment_sum((x / unit[groups]) ** 2, groups, count)
        return jnp.where(squares == 0, 0, unit * jnp.sqrt(jnp.where(squares == 0, 1, squares)))

    def _value(self, x: Array) -> Array:
        return self.strength * jnp.sum(self._norms(x))

    def _prox(self, x: Array, step: Any) -> Array:
        norms = self._norms(x)
        keep = jnp.maximum(norms - step * self.strength, 0) / jnp.where(norms == 0, 1, norms)
        return x * keep[np.array(self.groups)]

    def _least_tilted(self, v: Array, cap: Array) -> Array:
        over = maximum(self._norms(v)) - self.strength
        return jnp.where(over <= 0, 0, -_ratio(cap * over, self.strength))

    def _commutes_with(self, domain: sets.ConvexSet) -> bool:
        return _is_round(domain)


class Indicator(Penalty):
    """0 on a convex set and infinity off it. Its proximal step is the projection."""

    region: sets.ConvexSet

    def __post_init__(self) -> None:
        if not isinstance(self.region, sets.ConvexSet):
            raise TypeError(f"region must be a set such as sets.Ball(1.0), got {self.region!r}")

    def _value(self, x: Array) -> Array:
        return jnp.where(self.region.contains(x), 0, jnp.inf).astype(x.dtype)

    def _prox(self, x: Array, step: Any) -> Array:
        return self.region.project(x)


def _ratio(top: Array, bottom: Any) -> Array:
    return jnp.where(bottom > 0, top / bottom, jnp.inf)


def _is_round(domain: sets.ConvexSet) -> bool:
    centred = isinstance(domain, sets.Ball) and domain.center is None
    return centred or isinstance(domain, sets.Whole)
