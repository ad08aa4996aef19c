"""The largest coordinate, as in `instances.max_of_coordinates`. A step reveals only one of them."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from jaxconvex.maths import kinks
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.cheap import Cheap, CheapLoss, Pad, Placement
from jaxconvex.worstcase.instances.instance import needs_domain


class MaxLoss(CheapLoss):
    """It is level below the centre, so that it needs no domain."""

    def shape(self, offset: Array) -> Array:
        return self.steepness * kinks.positive_part(kinks.maximum(offset))

    def describe(self) -> str:
        return "the largest coordinate"


@dataclasses.dataclass(frozen=True, eq=False)
class MaxOfCoordinates(Cheap):
    slope: float

    kind = "max of coordinates"

    def loss(self, pad: Pad, **shared: Any) -> MaxLoss:
        return MaxLoss(**shared)

    def shape_at(self, offset: np.ndarray) -> tuple[float, np.ndarray]:
        first = int(np.argmax(offset))
        gradient = np.zeros_like(offset)
        if offset[first] >= 0:
            gradient[first] = self.slope
        return gradient @ offset, gradient

    @property
    def steepness(self) -> float:
        return self.slope

    @property
    def is_least_at_centre(self) -> bool:
        return self.slope >= 0


def max_of_coordinates(family: ProblemClass, dimension: int) -> MaxOfCoordinates:
    """As steep as a Lipschitz class allows."""
    placement = Placement.of(family, dimension, depth=1.0 if needs_domain(family) else None)
    return MaxOfCoordinates(family, *placement, placement.room(family))
