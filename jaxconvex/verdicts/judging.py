"""From a sample of runs to a verdict. It is arithmetic on the host, and runs nothing."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxconvex.claims.bound import Bound
from jaxconvex.maths import intervals
from jaxconvex.verdicts import advice, estimates
from jaxconvex.verdicts.measuring import Sample
from jaxconvex.verdicts.report import Check, Verdict

FAIR_SHARE = 1e-3
"""An allowance may turn a tie into "holds" only while it is this small a part of the bound."""

_LOCATED = 0.1
"""A figure is shown only if brackets blur it by less than this share of it or of the bound."""


def decide(bound: float, lower: float, upper: float, allowance: float) -> Verdict:
    """The verdict on a quantity that lies in [lower, upper]."""
    if lower > bound + allowance:
        return Verdict.VIOLATED
    slack = allowance if allowance <= FAIR_SHARE * abs(bound) else -allowance
    return Verdict.HOLDS if upper <= bound + slack else Verdict.INCONCLUSIVE


class Estimate(NamedTuple):
    """A figure, its limits, its standard error, and what qualifies them."""

    value: float
    lower: float
    upper: float
    standard_error: float | None = None
    note: str = ""
    is_approximate: bool = False


@dataclasses.dataclass(frozen=True)
class Judge:
    """One bound at one horizon, and all that is known of its quantity before any run.

    Attributes:
        limit: The bound's value.
        error: The chance that each of the two confidence limits is wrong.
        may_approximate: Whether the caller accepts a normal interval for a mean.
        is_random: Whether the trials differ.
        floor, ceiling: A range that is proved to hold the quantity in every run.
        range_advice: For a mean, why that range is not finite.
        is_excess: Whether the quantity is measured from the least risk.
        is_estimated: Whether each run's risk is estimated from draws.
        is_feasible: Whether every answer lies in the domain.
        eps: The unit of rounding in the problem's own precision.
    """

    bound: Bound
    steps: int
    limit: float
    error: float
    may_approximate: bool
    is_random: bool
    floor: float
    ceiling: float
    range_advice: str
    is_excess: bool
    is_estimated: bool
    is_feasible: bool
    eps: float

    def check(self, sample: Sample, allowance: float) -> Check:
        """The verdict on these trials, if rounding can have moved them by the allowance."""
        blank = Check(self.bound.name, self.steps, 0, Verdict.INCONCLUSIVE, bound=self.limit)
        if np.isnan(sample.values).any():
            note = f"The {self.bound.quantity.name} of a run is NaN."
            return dataclasses.replace(blank, note=note)
        if unsolved := int(sample.unsolved.sum()):
            note = f"In {unsolved} trials no minimiser was certified: use float64, or a larger l2."
            return dataclasses.replace(blank, note=note)
        estimate = self._with_brackets(self._estimate(sample), sample)
        verdict = decide(self.limit, estimate.lower, estimate.upper, allowance)
        note = estimate.note
        if verdict == Verdict.INCONCLUSIVE and not note:
            note = self._why_undecided(sample, estimate, allowance)
        if diverged := int(sample.diverged.sum()):
            note = f"{diverged} of the trials diverged, and count as infinite."
        if refutation := self._refutation(sample, estimate.upper, allowance):
            verdict, note = Verdict.INAPPLICABLE, refutation
        # With a wide bracket on the optimum, no one number is the quantity.
        scale = max(abs(estimate.value), abs(self.limit))
        most_doubt = max(_LOCATED * scale, allowance)
        is_located = sample.doubt <= most_doubt and sample.doubt < math.inf
        return dataclasses.replace(
            blank,
            verdict=verdict,
            note=note,
            trials=len(sample.values),
            estimate=estimate.value if is_located else None,
            lower=estimate.lower,
            upper=estimate.upper,
            standard_error=estimate.standard_error,
            allowance=float(allowance),
            diverged=diverged,
            approximate=estimate.is_approximate,
        )

    @property
    def is_sequential(self) -> bool:
        """Whether its limits stay valid while trials are added."""
        has_an_end = math.isfinite(self.floor) or math.isfinite(self.ceiling)
        return self._is_mean and has_an_end and not self._may_use_normal

    def end_needed(self, estimate: float) -> float:
        """The end of the range that a verdict on this estimate's side of the bound rests on."""
        return self.ceiling if estimate <= self.limit else self.floor

    @property
    def _is_mean(self) -> bool:
        """Whether the claim is about a mean over trials that differ."""
        return self.is_random and self.bound.kind == "expectation"

    @property
    def _is_sampled_always(self) -> bool:
        """Whether the claim is about every run, of which only some can be made."""
        return self.is_random and self.bound.kind == "always"

    @property
    def _may_use_normal(self) -> bool:
        return self.may_approximate and self._is_mean

    def _with_brackets(self, estimate: Estimate, sample: Sample) -> Estimate:
        """With its limits widened by what the readings themselves leave open."""
        lower, upper, note = estimate.lower, estimate.upper, estimate.note
        if lower != math.inf:
            lower -= float(sample.below.max())
        if upper != -math.inf:
            upper += float(sample.above.max())
        if sample.unfinished.any():
            upper, note = math.inf, "A run had not finished: give it more steps."
        if sample.imprecise.any() and self.is_excess:
            lower, note = -math.inf, "The method ran out of precision: use float64."
        return estimate._replace(lower=lower, upper=upper, note=note)

    def _estimate(self, sample: Sample) -> Estimate:
        values = sample.values
        worst = float(values.max())
        if not self.is_random:
            return Estimate(worst, worst, worst, standard_error=0.0)
        if self._is_mean:
            return self._mean(values)
        if self.is_estimated and self.is_excess:
            note = "Judging single runs needs the exact risk=."
            return Estimate(float(values.mean()), -math.inf, math.inf, note=note)
        if self.bound.delta is None:
            return Estimate(worst, worst, max(worst, self.ceiling))
        return self._quantile(values, self.bound.delta)

    def _quantile(self, values: np.ndarray, delta: float) -> Estimate:
        level = float(np.quantile(values, 1 - delta, method="inverted_cdf"))
        lower, upper = intervals.quantile_limits(values, delta, self.error)
        low, high = intervals.quantile_limits(values, delta, 0.16)  # One standard error each way.
        standard_error = (high - low) / 2 if high < math.inf else None
        return Estimate(level, lower, upper, standard_error)

    def _mean(self, values: np.ndarray) -> Estimate:
        if not np.isfinite(values).all():
            extreme = math.inf if values.max() == math.inf else -math.inf
            return Estimate(extreme, extreme, extreme)
        mean, error = float(values.mean()), intervals.standard_error(values)
        limits = self.floor, self.ceiling
        lower, upper = intervals.mean_limits(values, *limits, self.error)
        # Equal values have a normal interval of no width, which says less than their range does.
        needs_no_normal = not np.ptp(values) and math.isfinite(upper - lower)
        if needs_no_normal or not self._may_use_normal:
            return Estimate(mean, lower, upper, error)
        normal = estimates.of_mean(values, limits, self.error, approximate=True)
        lower, upper = max(lower, normal.lower), min(upper, normal.upper)
        return Estimate(mean, lower, upper, error, normal.note, is_approximate=normal.approximate)

    def _why_undecided(self, sample: Sample, estimate: Estimate, allowance: float) -> str:
        doubt = sample.doubt
        gap = abs(self.limit - estimate.value)
        if self._is_sampled_always and estimate.value + doubt <= self.limit + allowance:
            return advice.every_run(len(sample.values), self.error)
        end = self.end_needed(estimate.value)
        if self._is_mean and math.isinf(end):
            return self.range_advice
        if doubt > max(0.1 * abs(self.limit), allowance):
            return advice.WIDE_BRACKET
        if allowance > max(FAIR_SHARE * abs(self.limit), gap / 2):
            return advice.rounding(self.eps)
        if gap <= doubt or not self.is_random:
            return "The bound lies within the bracket's width of the measured value."
        if self._is_sampled_always:
            return advice.rounding(self.eps)
        if not self._is_mean:
            return advice.too_few_for_quantile(self.bound.delta, self.error, len(sample.values))
        reach = abs(end - estimate.value)
        needed = intervals.trials_to_separate(sample.values, gap - doubt, reach, self.error)
        is_tie = gap <= 2 * (estimate.standard_error or 0)
        return advice.more_trials(max(needed, 2 * len(sample.values)), is_tie=is_tie)

    def _refutation(self, sample: Sample, upper: float, allowance: float) -> str:
        """What the runs show to be false, of all that was taken for granted."""
        finite = sample.values[np.isfinite(sample.values)]
        is_under = finite < self.floor - allowance
        is_over = finite > self.ceiling + allowance
        outside = finite[is_under | is_over]
        if outside.size:
            return (
                f"A run's {self.bound.quantity.name} was {outside[0]:.8g}, outside "
                f"[{self.floor:.8g}, {self.ceiling:.8g}]: the optimum, a range or a constant is "
                "wrong."
            )
        if self.is_excess and self.is_feasible and upper < -allowance:
            return "The runs beat the declared optimum."
        return ""
