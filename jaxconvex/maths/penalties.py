"""Convex penalties that the gradient methods handle by a proximal step."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled
from jaxconvex.core.internal import internal
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.maths import sets
from jaxconvex.maths.kinks import l1_norm, l2_norm, maximum

__all__ = ["L1", "ElasticNet", "GroupLasso", "Indicator", "Penalty"]


_MOST_ROUNDS = 10_000


class _Dykstra(NamedTuple):
    """After some `rounds`: the projection, what it has taken off, and its `gap` to the step."""

    member: Array
    correction: Array
    gap: Array
    rounds: int


class Penalty(Struct):
    """A non-negative convex function h, added to the risk.

    To add one, subclass this and give it `_value` and `_prox`, both on flat vectors.

    >>> class Ridge(jc.penalties.Penalty):
    ...     def _value(self, x):
    ...         return x @ x / 2
    ...     def _prox(self, x, step):
    ...         return x / (1 + step)
    >>> Ridge().prox(jnp.array([4.0]), 1.0).tolist()
    [2.0]
    """

    _hooks = ("_value", "_prox")

    @compiled
    def __call__(self, w: PyTree) -> Array:
        return self._value(flat(w))

    def prox(self, w: PyTree, step: Any) -> PyTree:
        """The proximal step: the minimiser over u of step h(u) + norm(u - w)^2 / 2."""
        return self.prox_before_projection(
            sets.Whole(), w, arguments.positive("step", step, or_zero=True)
        )

    @abc.abstractmethod
    def _value(self, x: Array) -> Array:
        """h at a flat vector."""

    @abc.abstractmethod
    def _prox(self, x: Array, step: Any) -> Array:
        """The proximal step from a flat vector."""

    @property
    @internal
    def indicated_set(self) -> sets.ConvexSet | None:
        """The set, if this is an indicator."""
        return None

    @property
    @internal
    def is_entrywise(self) -> bool:
        """Whether it is known to be a sum of functions of one entry each."""
        return False

    @internal
    def floor_with_slope(self, v: Array, cap: Array) -> Array:
        """A lower bound on <v, u> + h(u) over the u with h(u) <= cap, for certificates."""
        return jnp.array(-jnp.inf, v.dtype)

    @internal
    def commutes_with(self, domain: sets.ConvexSet) -> bool:
        """Whether projecting after the proximal step is known to solve the joint problem."""
        return domain.is_whole_space

    @compiled
    @internal
    def prox_before_projection(self, domain: sets.ConvexSet, w: PyTree, step: Any) -> PyTree:
        """A point whose projection on the domain is the proximal step within that domain."""
        x, restore = ravel(w)
        if self.commutes_with(domain):
            return restore(self._prox(x, step).astype(x.dtype))
        return restore(self._by_dykstra(domain, x, step))

    def _by_dykstra(self, domain: sets.ConvexSet, x: Array, step: Any) -> Array:
        """Alternate the proximal step and the projection, each corrected by the other's move.

        They agree exactly at the joint step. If they commute, that takes one round. If they
        never agree, the result is NaN.
        """
        eps = jnp.finfo(x.dtype).eps

        def size(state: _Dykstra) -> Array:
            return l2_norm(x) + l2_norm(state.member)

        def one_round(state: _Dykstra) -> _Dykstra:
            shrunk = self._prox(x - state.correction, step).astype(x.dtype)
            member = domain._project(shrunk + state.correction).astype(x.dtype)
            return _Dykstra(
                member=member,
                correction=state.correction + shrunk - member,
                gap=l2_norm(shrunk - member),
                rounds=state.rounds + 1,
            )

        def unsettled(state: _Dykstra) -> Array:
            tolerance = 8 * eps * size(state)
            return (state.gap > tolerance) & (state.rounds < _MOST_ROUNDS)

        infinity = jnp.asarray(jnp.inf, x.dtype)
        start = _Dykstra(x, jnp.zeros_like(x), gap=infinity, rounds=0)
        end = lax.while_loop(unsettled, one_round, start)
        is_close = end.gap <= eps**0.5 * size(end)
        return jnp.where(is_close, end.member, jnp.nan)


class ElasticNet(Penalty):
    """l1 * sum of abs(w_i) + l2 / 2 * norm(w)^2.

    Args:
        l1: At least 0.
        l2: At least 0.

    >>> float(jc.penalties.ElasticNet(1.0, 2.0)(jnp.array([3.0])))
    12.0
    """

    l1: Any
    l2: Any
    is_entrywise = True

    def __post_init__(self) -> None:
        self._set(l1=arguments.positive("l1", self.l1, or_zero=True))
        self._set(l2=arguments.positive("l2", self.l2, or_zero=True))

    def _value(self, x: Array) -> Array:
        return self.l1 * l1_norm(x) + jnp.sum(self.l2 / 2 * x * x)

    def _prox(self, x: Array, step: Any) -> Array:
        thresholded = x - jnp.clip(x, -step * self.l1, step * self.l1)
        return thresholded / (1 + step * self.l2)

    def floor_with_slope(self, v: Array, cap: Array) -> Array:
        over = jnp.maximum(jnp.abs(v) - self.l1, 0)
        most = maximum(over)
        by_l2 = _ratio(jnp.sum(over**2), 2 * self.l2)
        by_l1 = _ratio(cap * most, self.l1)
        return jnp.where(most == 0, 0, -jnp.minimum(by_l2, by_l1))

    def commutes_with(self, domain: sets.ConvexSet) -> bool:
        return domain.is_product_of_intervals or domain.centred_ball_radius is not None


def L1(strength: Any) -> ElasticNet:
    """The lasso's penalty: strength * sum of abs(w_i).

    Args:
        strength: At least 0.

    >>> jc.penalties.L1(1.0).prox(jnp.array([3.0, -0.5]), 1.0).tolist()
    [2.0, 0.0]
    """
    return ElasticNet(arguments.positive("strength", strength, or_zero=True), 0.0)


class GroupLasso(Penalty):
    """strength * the sum of the groups' Euclidean norms.

    Args:
        strength: At least 0.
        groups: A label for each entry of w.

    >>> float(jc.penalties.GroupLasso(1.0, [0, 0, 1])(jnp.array([3.0, 4.0, 1.0])))
    6.0
    """

    strength: Any
    groups: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        _, numbers = np.unique(np.ravel(self.groups), return_inverse=True)
        groups = tuple(numbers.tolist())
        strength = arguments.positive("strength", self.strength, or_zero=True)
        self._set(strength=strength, groups=groups)

    def _norms(self, x: Array) -> Array:
        if x.size != len(self.groups):
            raise ValueError(f"groups labels {len(self.groups)} entries, but w has {x.size}")
        groups = np.array(self.groups)
        count = max(self.groups) + 1
        tiny = jnp.finfo(x.dtype).tiny
        largest = jax.ops.segment_max(lax.stop_gradient(jnp.abs(x)), groups, count)
        unit = jnp.clip(largest, tiny, 1 / tiny)
        squares = jax.ops.segment_sum((x / unit[groups]) ** 2, groups, count)
        is_zero = squares == 0
        roots = jnp.sqrt(jnp.where(is_zero, 1, squares))
        return jnp.where(is_zero, 0, unit * roots)

    def _value(self, x: Array) -> Array:
        return self.strength * jnp.sum(self._norms(x))

    def _prox(self, x: Array, step: Any) -> Array:
        norms = self._norms(x)
        shrunk = jnp.maximum(norms - step * self.strength, 0)
        keep = shrunk / jnp.where(norms == 0, 1, norms)
        return x * keep[np.array(self.groups)]

    def floor_with_slope(self, v: Array, cap: Array) -> Array:
        over = maximum(self._norms(v)) - self.strength
        return jnp.where(over <= 0, 0, -_ratio(cap * over, self.strength))

    def commutes_with(self, domain: sets.ConvexSet) -> bool:
        return domain.is_whole_space or domain.centred_ball_radius is not None


class Indicator(Penalty):
    """0 on a convex set and infinity off it. Its proximal step is the projection.

    Args:
        region: The set.

    >>> float(jc.penalties.Indicator(jc.sets.Ball(1.0))(jnp.array([2.0])))
    inf
    """

    region: sets.ConvexSet

    def __post_init__(self) -> None:
        if not isinstance(self.region, sets.ConvexSet):
            raise TypeError(f"region must be a set such as sets.Ball(1.0), got {self.region!r}")

    def _value(self, x: Array) -> Array:
        return jnp.where(self.region.contains(x), 0, jnp.inf).astype(x.dtype)

    def _prox(self, x: Array, step: Any) -> Array:
        return self.region.project(x)

    @property
    def indicated_set(self) -> sets.ConvexSet:
        return self.region


def _ratio(top: Array, bottom: Any) -> Array:
    return jnp.where(bottom > 0, top / bottom, jnp.inf)
