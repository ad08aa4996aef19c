"""Instances that are made from a solution, and then scaled until they lie in their class."""

import abc
import dataclasses
import math
from typing import Self

import jax.numpy as jnp
import numpy as np

from jaxconvex.worstcase.instances.instance import Instance

_SAME_DISTANCE = 1e-6
"""A distance that is short of B by a smaller part is not worth a dimension to lengthen it."""

_ROWS_AT_A_TIME = 8
"""Planes and corners are repeated up to a multiple of this, so that horizons share programs."""


@dataclasses.dataclass(frozen=True, eq=False)
class Scalable(Instance):
    """Its `centre` is the minimiser."""

    start: np.ndarray
    centre: np.ndarray

    @property
    def minimiser(self) -> np.ndarray:
        return self.centre

    @property
    def distance(self) -> float:
        """The least B that it may have."""
        return float(np.linalg.norm(self.centre - self.start))

    def loads(self) -> list[float]:
        """The part that it takes up of each constant that limits a distance or a gradient."""
        return [self.distance / self.family.B]

    @abc.abstractmethod
    def scaled(self, factor: float) -> Self:
        """About the start. Distances and gradients shrink alike, and so does a linear run."""

    @abc.abstractmethod
    def lengthened(self, distance: float) -> Self:
        """With one more axis, along which the minimiser or the domain reaches that far."""

    def fitted(self) -> Self:
        """Shrunk about the start until it lies in the class, then lengthened to have exactly B.

        A method may read B from its problem, and must take the steps that were analysed.
        """
        family = self.family
        of_start = (math.sqrt(max(load, 0)) for load in self.start_loads())
        rounding = float(jnp.finfo(jnp.result_type(float)).eps)
        rounding *= 1 + float(np.linalg.norm(self.start)) / family.length
        shrunk = self.scaled((1 - rounding) / max(1.0, *self.loads(), *of_start))
        return shrunk.at_distance(family.B * (1 - rounding))

    def at_distance(self, distance: float) -> Self:
        """`lengthened`, if it is short and then stays in the class."""
        if not self.distance < distance * (1 - _SAME_DISTANCE) < math.inf:
            return self
        longer = self.lengthened(distance)
        return longer if longer.is_in_class else self


def repeated(rows: np.ndarray, count: int | None = None) -> np.ndarray:
    """With the last row repeated up to this many, or by default to one of a few counts."""
    more = -rows.shape[-2] % _ROWS_AT_A_TIME if count is None else count - rows.shape[-2]
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 2), (0, more), (0, 0)], "edge")
