"""A figure that is estimated from trials, with limits on its true value."""

import dataclasses
import math
from typing import Self

import numpy as np

from jaxconvex.core.tables import figure
from jaxconvex.maths import intervals
from jaxconvex.verdicts import advice

_FEWEST_TRIALS = 16
"""Fewer say too little about their own spread for a normal interval."""


@dataclasses.dataclass(frozen=True)
class Interval:
    """A difference between two methods, or the exponent of one.

    Attributes:
        estimate: What the trials give; None if they give nothing, as when both methods diverged.
        lower: A limit on the true value; infinite where none can be given.
        upper: The other one.
        approximate: Whether the limits are an approximation. If not, they are guaranteed.
        standard_error: That of the estimate, or infinite if it is unknown. It guarantees nothing.
        note: Why the limits are infinite, or what qualifies them.
    """

    estimate: float | None
    lower: float = -math.inf
    upper: float = math.inf
    approximate: bool = False
    standard_error: float = math.inf
    note: str = ""

    @classmethod
    def exact(cls, value: float) -> Self:
        """A figure in which chance plays no part."""
        return cls(value, value, value, standard_error=0.0)

    def widened(self, below: float, above: float) -> Self:
        """With room for an error that more trials would not shrink."""
        return dataclasses.replace(self, lower=self.lower - below, upper=self.upper + above)

    def __str__(self) -> str:
        return f"{figure(self.estimate)}, {self.interval_text()}. {self.note}".strip()

    @property
    def kind(self) -> str:
        """What its interval is: "guaranteed", "approximate", "exact" or "no interval"."""
        if (self.lower, self.upper) == (-math.inf, math.inf):
            return "no interval"
        if self.approximate:
            return "approximate"
        return "guaranteed" if self.lower < self.upper else "exact"

    def interval_text(self) -> str:
        if self.kind in ("no interval", "exact"):
            return self.kind
        return f"{self.kind} [{figure(self.lower)}, {figure(self.upper)}]"


def of_mean(
    values: np.ndarray, limits: tuple[float, float], error: float, approximate: bool
) -> Interval:
    """Limits on the mean of independent values, each of which is wrong with chance `error`."""
    mean, spread = float(values.mean()), intervals.standard_error(values)
    lower, upper = intervals.mean_limits(values, *limits, error)
    proved = Interval(mean, float(lower), float(upper), standard_error=spread)
    if all(map(math.isfinite, limits)) and not approximate:
        return proved
    if len(values) < _FEWEST_TRIALS:
        note = f"A normal interval needs at least n={_FEWEST_TRIALS} trials."
        return dataclasses.replace(proved, note=note)
    if intervals.is_heavy_tailed(values):
        return dataclasses.replace(proved, note=advice.HEAVY_TAIL)
    lower, upper = intervals.normal_limits(values, error)
    return Interval(
        mean, lower, upper, approximate=True, standard_error=spread, note=advice.APPROXIMATE
    )


def of_slope(
    steps: np.ndarray,
    values: np.ndarray,
    *,
    below: np.ndarray,
    above: np.ndarray,
    error: float | None,
) -> Interval:
    """The least-squares slope of the log of the mean against the log of the steps.

    The slope is sum_k a_k ln(m_k) for the means m_k. To first order, a trial with values x_k moves
    it by sum_k a_k x_k / m_k, divided by n. Those terms are independent, each holds all the steps
    of one trial, and their spread is what refitting to resampled trials would estimate.

    Args:
        values: A row for each trial, and a column for each of the steps.
        below, above: How far under and over each mean its exact value can be, chance apart.
        error: The chance that each limit is wrong; None if the values are not random.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        means = values.mean(axis=0)
    has_logarithm = (means > 0) & (means < math.inf)
    if not has_logarithm.all():
        first = np.argmin(has_logarithm)
        note = f"The mean at {steps[first]:,} steps is {means[first]:.3g}, which has no logarithm."
        return Interval(None, note=note)
    centred = np.log(steps) - np.log(steps).mean()
    weights = centred / (centred @ centred)
    slope = float(weights @ np.log(means))
    if (is_lost := means <= below).any():
        note = (
            f"At {steps[is_lost][0]:,} steps the mean is lost in rounding, or in the bracket on "
            "the least risk: leave it out with between=."
        )
        return Interval(slope, note=note)

    if error is None:
        found = Interval.exact(slope)
    else:
        influences = (values / means) @ weights
        found = of_mean(slope + influences, (-math.inf, math.inf), error, approximate=True)
    shifts = weights * np.log1p(np.array([-below, above]) / means)
    return found.widened(-float(shifts.min(axis=0).sum()), float(shifts.max(axis=0).sum()))
