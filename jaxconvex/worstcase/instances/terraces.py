"""A slope that levels out before the start, so that no gradient there leads to the minimiser."""

import dataclasses
import math
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.cheap import Cheap, CheapLoss, Pad, Placement, rounded_down

_SHARPEST = 2**16
"""In natural units, the curvature that stands for a kink in a class with no beta."""

_MARGIN = 1e-5
"""The part of its distance by which the start lies past the last bend, for rounding's sake."""


class TerraceLoss(CheapLoss):
    """Its `marks` hold the numbers of a `Terrace`."""

    marks: Array

    is_convex = False

    def shape(self, offset: Array) -> Array:
        return _height(jnp, offset[0], *self.marks)[0]

    @property
    def floor(self) -> float:
        *_, dip = np.asarray(self.marks)
        return -math.inf if dip else 0.0

    def describe(self) -> str:
        return "a terrace"


def _height(xp: Any, u: Any, bend: Any, rise: Any, turn: Any, dip: Any) -> tuple[Any, Any]:
    """The value and the slope, by NumPy or by JAX. It is a difference of two Huber functions."""
    up, down = xp.clip(u, 0, rise), xp.clip(u - turn, 0, rise + dip)
    value = up * (u - up / 2) - down * (u - turn - down / 2)
    return bend * value, bend * (up - down)


@dataclasses.dataclass(frozen=True, eq=False)
class Terrace(Cheap):
    """On a line. It is level up to the centre, and is not convex.

    Attributes:
        bend: Its curvature, either way.
        rise: From the centre, it curves upwards over this distance.
        turn: From here it curves downwards, until it is level again.
        dip: It goes on curving over this distance, so that the domain's end is a local minimum.
    """

    bend: float
    rise: float
    turn: float
    dip: float

    kind = "terrace"

    @property
    def _marks(self) -> np.ndarray:
        return np.array([self.bend, self.rise, self.turn, self.dip])

    def loss(self, pad: Pad, **shared: Any) -> TerraceLoss:
        marks: Any = np.concatenate([pad(mark[None])[:1] for mark in self._marks])
        return TerraceLoss(marks=marks, **shared)

    def shape_at(self, offset: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _height(np, offset[0], *self._marks)
        return value, np.array([slope])

    @property
    def steepness(self) -> float:
        return self.bend * self.rise

    @property
    def curvature(self) -> float:
        return self.bend

    @property
    def is_least_at_centre(self) -> bool:
        is_in_order = (
            0 <= self.dip <= self.rise <= self.turn < math.inf and 0 <= self.bend < math.inf
        )
        if self.family.convex or self.dimension > 1 or not is_in_order:
            return False
        if self.upper is None:
            return not self.dip
        return self.shape_at(self.upper - self.centre)[0] >= 0

    def stretched(self, factor: float) -> Self:
        """The bends move with the start, and it grows no steeper."""
        return dataclasses.replace(
            super().stretched(factor),
            bend=self.bend / max(factor, 1),
            rise=factor * self.rise,
            turn=factor * self.turn,
            dip=factor * self.dip,
        )


def terrace(family: ProblemClass, placement: Placement, share: float) -> Terrace:
    """As high as the class allows. With a domain, its dip is this part of its rise."""
    if placement.upper is None:
        share = 0.0
    elif share:
        placement = placement._replace(upper=placement.start)
    length = (1 - _MARGIN) * (placement.start - placement.centre).item()
    bend = family.beta if family.is_smooth else _SHARPEST * family.slope / length
    rise = min(family.rho / bend, length / (2 + share))
    turn = max(length - (1 + share) * rise, rise)
    marks = rounded_down(np.array([bend, rise, turn, share * rise]))
    return Terrace(family, *placement, *marks.tolist())
