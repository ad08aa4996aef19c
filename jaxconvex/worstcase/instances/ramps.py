"""A line that slopes down to one end of a segment, as `instances.ramp` does."""

import dataclasses
import math
from typing import Any

import numpy as np
from jax import Array

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.cheap import Cheap, CheapLoss, Pad, Placement


class InclineLoss(CheapLoss):
    def shape(self, offset: Array) -> Array:
        return self.steepness * offset[0]

    @property
    def floor(self) -> float:
        return -math.inf

    def describe(self) -> str:
        return "a ramp"


@dataclasses.dataclass(frozen=True, eq=False)
class Incline(Cheap):
    slope: float

    kind = "ramp"

    def loss(self, pad: Pad, **shared: Any) -> InclineLoss:
        return InclineLoss(**shared)

    def shape_at(self, offset: np.ndarray) -> tuple[float, np.ndarray]:
        return self.slope * offset[0], self.slope * np.eye(1, len(offset))[0]

    @property
    def steepness(self) -> float:
        return self.slope

    @property
    def curvature(self) -> float:
        return 0.0

    @property
    def spectrum(self) -> np.ndarray:
        return np.full(self.dimension, self.family.mu)

    @property
    def is_least_at_centre(self) -> bool:
        is_at_foot = self.lower is not None and np.array_equal(self.lower, self.centre)
        return is_at_foot and 0 <= self.slope < math.inf


def ramp(family: ProblemClass, share: float) -> Incline:
    """For a class with domains: of length B, with this part of the steepest usual slope."""
    placement = Placement.of(family, depth=1.0)
    steepest = min(max(placement.room(family), 0), family.slope)
    return Incline(family, *placement, share * steepest)
