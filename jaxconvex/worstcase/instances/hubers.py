"""Huber functions, one for each coordinate. With no knees they are a parabola or a quadratic."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.cheap import Cheap, CheapLoss, Pad, Placement, rounded_down
from jaxconvex.worstcase.instances.instance import ALLOWANCE
from jaxconvex.worstcase.instances.piecewise import Arc, Axis, is_met

_SHARES = np.geomspace(1, 1e-6, 121)
"""The parts of the most curvature at which a parabola is tried against a user's conditions."""

_HALVINGS = 28


class HuberLoss(CheapLoss):
    """Along each axis, a parabola that goes straight on beyond a knee on either side."""

    curvatures: Array
    knees: Array

    def shape(self, offset: Array) -> Array:
        inner = jnp.clip(offset, -self.knees, self.knees)
        return jnp.sum(self.curvatures * inner * (offset - inner / 2))

    def describe(self) -> str:
        is_straight_somewhere = np.any(np.isfinite(self.knees) & (np.asarray(self.curvatures) > 0))
        if np.size(self.knees) == 1:
            return "a Huber function" if is_straight_somewhere else "a parabola"
        return "a sum of Huber functions" if is_straight_somewhere else "a quadratic"


@dataclasses.dataclass(frozen=True, eq=False)
class Huber(Cheap):
    """Its `curvatures` are those beyond mu. Its `knees` may be infinite."""

    curvatures: np.ndarray
    knees: np.ndarray

    kind = "huber"

    def loss(self, pad: Pad, **shared: Any) -> HuberLoss:
        return HuberLoss(curvatures=pad(self.curvatures), knees=pad(self.knees), **shared)

    def shape_at(self, offset: np.ndarray) -> tuple[float, np.ndarray]:
        inner = offset.clip(-self.knees, self.knees)
        gradient = self.curvatures * inner
        return gradient @ (offset - inner / 2), gradient

    @property
    def steepness(self) -> float:
        bends = self.curvatures > 0
        return float(np.linalg.norm(self.curvatures[bends] * self.knees[bends]))

    @property
    def curvature(self) -> float:
        return float(self.curvatures.max())

    @property
    def spectrum(self) -> np.ndarray | None:
        has_knee = np.isfinite(self.knees) & (self.curvatures > 0)
        return None if has_knee.any() else self.curvatures + self.family.mu

    @property
    def axes(self) -> list[Axis]:
        pairs = zip(self.curvatures.tolist(), self.knees.tolist(), strict=True)
        return [_axis(curvature, knee, self.family.mu) for curvature, knee in pairs]

    @property
    def is_least_at_centre(self) -> bool:
        if not self.curvatures.shape == self.knees.shape == self.centre.shape:
            return False
        is_convex = (self.curvatures >= 0).all() and (self.knees >= 0).all()
        return bool(is_convex and np.isfinite(self.curvatures).all())


def _axis(curvature: float, knee: float, mu: float) -> Axis:
    bent = curvature + mu
    if knee == math.inf:
        return Arc(-knee, 0, 0, 0, bent), Arc(0, knee, 0, 0, bent)
    slope = curvature * knee
    level = -slope * knee / 2
    return (
        Arc(-math.inf, -knee, level, -slope, mu),
        Arc(-knee, knee, 0, 0, bent),
        Arc(knee, math.inf, level, slope, mu),
    )


def parabola(family: ProblemClass, curvature: float) -> Huber:
    """curvature / 2 * w^2, from a start B away, or as far as a gap or the user's start allows.

    In a class that needs a domain, the start is B / 2 away, so that the minimiser lies inside. In
    a Lipschitz class, the parabola goes straight on before its slope can pass rho.
    """
    if not (family.mu <= ALLOWANCE * curvature < math.inf and curvature <= ALLOWANCE * family.beta):
        raise ValueError(
            f"a parabola of this class has a curvature from mu = {family.mu:g} to "
            f"beta = {family.beta:g}, got {curvature:g}"
        )
    beyond_mu = np.clip([curvature - family.mu], 0, family.beta - family.mu)
    found = quadratic(family, Placement.of(family), beyond_mu)
    if not found.meets_conditions:  # It may lie on their edge, and have been rounded over it.
        rounded_up = -rounded_down(-beyond_mu)
        found = quadratic(family, Placement.of(family), rounded_up)
    return found.fitted()


@functools.lru_cache(maxsize=64)
def most_curvature(family: ProblemClass) -> float:
    """Beyond mu, for a parabola. Where nothing limits it, this is the most that is worth trying."""
    most = family.beta - family.mu if family.is_smooth else 16 * family.slope / family.length

    def is_allowed(curvature: float) -> bool:
        axis = _axis(curvature, math.inf, family.mu)
        return all(is_met(condition, [axis]) for condition in family.conditions)

    if is_allowed(most):
        return most
    for high, low in itertools.pairwise((most * _SHARES).tolist()):
        if is_allowed(low):
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                low, high = (middle, high) if is_allowed(middle) else (low, middle)
            return low - (high - low)  # So that rounding does not take it over the edge.
    return most


def quadratic(family: ProblemClass, placement: Placement, curvatures: np.ndarray) -> Huber:
    """With these curvatures beyond mu, and knees only where rho calls for them."""
    return _with_slope(family, placement, curvatures, placement.room(family))


def huber(family: ProblemClass, placement: Placement, share: float) -> Huber:
    """The most curved of its class, with this part of the slope that it could start with."""
    curvature = most_curvature(family)
    steepest = min(placement.room(family), curvature * family.length)
    curvatures = np.full(len(placement.start), curvature)
    return _with_slope(family, placement, curvatures, share * steepest)


def _with_slope(
    family: ProblemClass, placement: Placement, curvatures: np.ndarray, slope: float
) -> Huber:
    """Where all of it is straight, its gradient has this norm."""
    curvatures = rounded_down(curvatures)
    each = max(slope, 0) / math.sqrt(len(curvatures))
    knees = np.divide(each, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
    return Huber(family, *placement, curvatures, rounded_down(knees))
