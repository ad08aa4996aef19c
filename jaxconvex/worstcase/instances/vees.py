"""A V along each axis: a multiple of the sum of absolute values."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.maths import kinks
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.cheap import Cheap, CheapLoss, Pad, Placement, rounded_down


class VeeLoss(CheapLoss):
    slopes: Array

    def shape(self, offset: Array) -> Array:
        return jnp.sum(self.slopes * kinks.absolute(offset))

    def describe(self) -> str:
        return "an absolute value" if np.size(self.slopes) == 1 else "a sum of absolute values"


@dataclasses.dataclass(frozen=True, eq=False)
class Vee(Cheap):
    slopes: np.ndarray

    kind = "vee"

    def loss(self, pad: Pad, **shared: Any) -> VeeLoss:
        return VeeLoss(slopes=pad(self.slopes), **shared)

    def shape_at(self, offset: np.ndarray) -> tuple[float, np.ndarray]:
        return self.slopes @ np.abs(offset), self.slopes * np.sign(offset)

    @property
    def steepness(self) -> float:
        return float(np.linalg.norm(self.slopes))

    @property
    def is_least_at_centre(self) -> bool:
        return self.slopes.shape == self.centre.shape and bool((self.slopes >= 0).all())


def vee(family: ProblemClass, placement: Placement, share: float) -> Vee:
    """With this part of the steepest slope that a Lipschitz class allows."""
    dimension = len(placement.start)
    each = share * max(placement.room(family), 0) / math.sqrt(dimension)
    return Vee(family, *placement, rounded_down(np.full(dimension, each)))
