"""From the runs at one horizon to a verdict."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxconvex.claims.bound import Bound
from jaxconvex.core.compiling import compiled
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import all_finite
from jaxconvex.maths import intervals
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution
from jaxconvex.verdicts import advice, rounding
from jaxconvex.verdicts.measuring import Experiment, Sample
from jaxconvex.verdicts.report import Check, Verdict

MOST_TRIALS = 20_000

_FIRST_LOOK = 32

FAIR_SHARE = 1e-3
"""An allowance may turn a tie into "holds" only while it is this small a part of the bound."""

_LOCATED = 0.1
"""A figure is shown only if brackets blur it by less than this share of it or of the bound."""

_NEGLIGIBLE_SHARE = 1e-6
"""With an allowance this small a part of the bound, a tie needs no closer look."""


def decide(bound: float, lower: float, upper: float, allowance: float) -> Verdict:
    """The verdict on a quantity that lies in [lower, upper]."""
    if lower > bound + allowance:
        return Verdict.VIOLATED
    slack = allowance if allowance <= FAIR_SHARE * abs(bound) else -allowance
    return Verdict.HOLDS if upper <= bound + slack else Verdict.INCONCLUSIVE


class Estimate(NamedTuple):
    """A figure, its guaranteed limits, its standard error, and what qualifies them."""

    value: float
    lower: float
    upper: float
    standard_error: float | None = None
    note: str = ""


def _is_decided(check: Check) -> bool:
    return check.verdict != Verdict.INCONCLUSIVE


Allowance = Callable[[Solution, Sample], float]
"""From the first chunk of runs, and what was read from them."""


@dataclasses.dataclass(frozen=True)
class Judge:
    """One bound against one experiment.

    Attributes:
        limit: The bound's value.
        error: The chance that each of the two confidence limits is wrong.
        n: The most trials, if the caller gave a number.
    """

    bound: Bound
    limit: float
    experiment: Experiment
    error: float
    n: int | None
    approximate: bool
    stop_early: bool

    def check(self) -> Check:
        """Judge the runs as they are. If rounding could have decided, repeat them in float64."""
        if noise := self.experiment.uncontrolled_noise():
            return self._blank(Verdict.INCONCLUSIVE, noise)
        rough = self._judged(self.experiment, self._drift, self._settles_roughly)
        if self._stands(rough):
            return rough
        wide = rounding.in_float64(self.experiment)
        careful = self._judged(wide, self._drift_in_float64, _is_decided)
        if careful.verdict == Verdict.VIOLATED:
            careful = self._judged(wide, functools.partial(self._at_worst, wide), _is_decided)
        note = careful.note
        was_above = rough.lower is not None and rough.lower > self.limit
        if was_above and careful.verdict != Verdict.VIOLATED and self._eps > rounding.EPS64:
            if rough.verdict == Verdict.VIOLATED and not self._is_explained(rough, wide):
                return dataclasses.replace(
                    rough, verdict=Verdict.INCONCLUSIVE, note=advice.TWO_RUNS
                )
            note = f"Rounding broke the bound in the problem's precision; this is float64. {note}"
        diverged = max(rough.diverged, careful.diverged)
        return dataclasses.replace(careful, diverged=diverged, note=note.strip())

    def _is_explained(self, rough: Check, wide: Experiment) -> bool:
        """Whether errors the size of the problem's rounding can carry float64 runs as far.

        If not, a step of the user's takes another branch in float64, and is another method.
        """
        if not wide.method.has_own_code:
            return True
        clean = wide.sample(min(rough.trials, _FIRST_LOOK))
        changes = rounding.instability(wide, clean, 0.0, step_error=self._eps)
        return bool(rough.lower <= np.max(clean.values + changes) + rough.allowance)

    def _stands(self, rough: Check) -> bool:
        """Whether no closer look at rounding could change a first verdict."""
        if rough.verdict == Verdict.INAPPLICABLE or rough.lower is None or rough.upper is None:
            return True
        if rough.verdict == Verdict.HOLDS:
            is_clear = rough.upper + rough.allowance <= self.limit
            return is_clear or rough.allowance <= _NEGLIGIBLE_SHARE * abs(self.limit)
        return rough.lower <= self.limit < rough.upper

    def _settles_roughly(self, check: Check) -> bool:
        """Whether more trials in the problem's own precision would be wasted."""
        assert check.lower is not None and check.upper is not None
        if check.verdict == Verdict.INAPPLICABLE or check.lower > self.limit:
            return True
        if check.upper > self.limit:
            return False
        room = self.limit - (check.lower if check.estimate is None else check.estimate)
        return self._stands(check) or check.allowance > room / 2

    @property
    def _eps(self) -> float:
        return epsilon(self.experiment.problem.w0)

    def _drift(self, runs: Solution, sample: Sample) -> float:
        """What it would do to the quantity if every step's rounding had pushed the same way."""
        experiment = self.experiment
        if experiment.method.stopping:
            return self._of_figures(sample)
        size = self._eps * (rounding.ULPS + experiment.steps)
        floor = rounding.largest_entry(experiment.problem, runs)
        moved = rounding.sensitivity(experiment.gauge, runs, min(size, 1.0), floor=floor)
        return moved + self._of_figures(sample)

    @property
    def _input_error(self) -> float:
        """How far the stored problem is from the one that the user's own figures describe."""
        return self._eps if self.experiment.gauge.trusts_user else 0.0

    def _drift_in_float64(self, runs: Solution, sample: Sample) -> float:
        experiment = self.experiment
        size = rounding.ULPS * self._input_error + rounding.EPS64 * (
            rounding.ULPS + experiment.steps
        )
        return rounding.sensitivity(experiment.gauge, runs, size) + self._of_figures(sample)

    def _at_worst(self, wide: Experiment, runs: Solution, sample: Sample) -> float:
        """That, and whatever an unstable method makes of rounding. "Violated" must survive it."""
        changes = rounding.instability(wide, sample.first(_FIRST_LOOK), self._input_error)
        typical = changes.mean() if self.bound.kind == "expectation" else changes.max()
        return typical + self._drift_in_float64(runs, sample)

    def _of_figures(self, sample: Sample) -> float:
        """For the constants in the bound, and the reading itself, each being rounded."""
        sizes = np.abs(sample.values[np.isfinite(sample.values)])
        typical = float(np.median(sizes)) if sizes.size else 0.0
        return rounding.ULPS * self._eps * (typical + abs(self.limit))

    @property
    def _is_random(self) -> bool:
        return self.experiment.runner.is_random

    @property
    def _is_mean(self) -> bool:
        """Whether the claim is about a mean over trials that differ."""
        return self._is_random and self.bound.kind == "expectation"

    @property
    def _is_sampled_always(self) -> bool:
        """Whether the claim is about every run, of which only some can be made."""
        return self._is_random and self.bound.kind == "always"

    @functools.cached_property
    def _range(self) -> tuple[float, float]:
        experiment = self.experiment
        is_needed = self._is_mean or self._is_sampled_always
        return experiment.gauge.limits(experiment.method, experiment.steps, tight=is_needed)

    @property
    def _is_approximate(self) -> bool:
        return self.approximate and self._is_mean and not all(map(math.isfinite, self._range))

    @property
    def _is_sequential(self) -> bool:
        """Whether its limits stay valid while trials are added."""
        return self._is_mean and not self._is_approximate and any(map(math.isfinite, self._range))

    @property
    def _most_trials(self) -> int:
        if not self._is_random:
            return 1
        if self._is_sequential:
            return self.n or MOST_TRIALS
        if self.bound.delta:  # Four times what a run of no exceedances would need.
            enough = math.ceil(-4 * math.log(self.error) / self.bound.delta)
            allowed = self.n or MOST_TRIALS
            return min(allowed, enough) if self.stop_early else allowed
        if self.bound.kind == "always":
            return self.n or 256
        return (self.n or 1024) if self.approximate else min(self.n or 256, 256)

    def _judged(
        self, experiment: Experiment, allowance_of: Allowance, settles: Callable[[Check], bool]
    ) -> Check:
        """Add trials until the check is settled, where that is valid, or all are spent."""
        most = self._most_trials
        # The looks do not depend on the chunks, so neither does the report.
        look = min(most, _FIRST_LOOK) if self._is_sequential and self.stop_early else most
        with contextlib.closing(experiment.runs(most)) as source:  # type: ignore[type-var]
            runs = next(source)
            sample = Sample.of(experiment.gauge, runs)
            allowance = allowance_of(runs, sample)
            while True:
                while len(sample.values) < look:
                    sample = sample.followed_by(Sample.of(experiment.gauge, next(source)))
                check = self._on(sample.first(look), allowance)
                if look == most or settles(check) or self._is_hopeless(check):
                    return check
                look = min(most, look + look // 4)

    def _is_hopeless(self, check: Check) -> bool:
        """Whether the limit that the estimate calls for is infinite at any number of trials."""
        if check.estimate is None or check.trials < 256:
            return False
        floor, ceiling = self._range
        return math.isinf(ceiling if check.estimate <= self.limit else floor)

    def _on(self, sample: Sample, allowance: float) -> Check:
        gauge, values = self.experiment.gauge, sample.values
        if np.isnan(values).any():
            return self._blank(Verdict.INCONCLUSIVE, f"The {gauge.quantity.name} of a run is NaN.")
        estimate = self._estimate(sample)
        lower, upper, note = estimate.lower, estimate.upper, estimate.note
        lower = lower if lower == math.inf else lower - float(sample.below.max())
        upper = upper if upper == -math.inf else upper + float(sample.above.max())
        if sample.unfinished.any():
            upper, note = math.inf, "A run had not finished: give it more steps."
        if sample.imprecise.any() and gauge.best:
            lower, note = -math.inf, "The method ran out of precision: use float64."
        verdict = decide(self.limit, lower, upper, allowance)
        if verdict == Verdict.INCONCLUSIVE and not note:
            note = self._why_undecided(sample, estimate, allowance)
        if diverged := int(sample.diverged.sum()):
            note = f"{diverged} of the trials diverged, and count as infinite."
        if refutation := self._refutation(sample, upper, allowance):
            verdict, note = Verdict.INAPPLICABLE, refutation
        # With a wide bracket on the optimum, no one number is the quantity.
        doubt = float(sample.below.max() + sample.above.max())
        scale = max(abs(estimate.value), abs(self.limit))
        is_located = doubt <= max(_LOCATED * scale, allowance) and doubt < math.inf
        return dataclasses.replace(
            self._blank(verdict, note),
            trials=len(values),
            estimate=estimate.value if is_located else None,
            lower=lower,
            upper=upper,
            standard_error=estimate.standard_error,
            allowance=float(allowance),
            diverged=diverged,
            approximate=self._is_approximate,
        )

    def _blank(self, verdict: Verdict, note: str) -> Check:
        steps = self.experiment.steps
        return Check(self.bound.name, steps, 0, verdict, bound=self.limit, note=note)

    def _estimate(self, sample: Sample) -> Estimate:
        values, delta = sample.values, self.bound.delta
        worst = float(values.max())
        if not self._is_random:
            return Estimate(worst, worst, worst, standard_error=0.0)
        if self._is_mean:
            return self._mean(values)
        if self.experiment.problem.estimates_risk and self.experiment.gauge.best:
            note = "Judging single runs needs the exact risk=."
            return Estimate(float(values.mean()), -math.inf, math.inf, note=note)
        if delta is None:
            return Estimate(worst, worst, max(worst, self._range[1]))
        level = float(np.quantile(values, 1 - delta, method="inverted_cdf"))
        low, high = intervals.quantile_limits(values, delta, 0.16)  # One standard error each way.
        limits = intervals.quantile_limits(values, delta, self.error)
        return Estimate(
            level, *limits, standard_error=(high - low) / 2 if high < math.inf else None
        )

    def _mean(self, values: np.ndarray) -> Estimate:
        if not np.isfinite(values).all():
            extreme = math.inf if values.max() == math.inf else -math.inf
            return Estimate(extreme, extreme, extreme)
        mean, error = float(values.mean()), intervals.standard_error(values)
        lower, upper = intervals.mean_limits(values, *self._range, self.error)
        if not self._is_approximate:
            return Estimate(mean, lower, upper, error)
        if intervals.is_heavy_tailed(values):
            return Estimate(mean, lower, upper, error, advice.HEAVY_TAIL)
        low, high = intervals.normal_limits(values, self.error)
        return Estimate(mean, max(lower, low), min(upper, high), error, advice.APPROXIMATE)

    def _why_undecided(self, sample: Sample, estimate: Estimate, allowance: float) -> str:
        doubt = float(sample.below.max() + sample.above.max())
        gap = abs(self.limit - estimate.value)
        if self._is_sampled_always and estimate.value + doubt <= self.limit + allowance:
            return advice.every_run(len(sample.values), self.error)
        floor, ceiling = self._range
        end = ceiling if estimate.value <= self.limit else floor
        if self._is_mean and math.isinf(end):
            return advice.no_range(self.experiment)
        if doubt > max(0.1 * abs(self.limit), allowance):
            return advice.WIDE_BRACKET
        if allowance > max(FAIR_SHARE * abs(self.limit), gap / 2):
            return advice.rounding(self._eps)
        if gap <= doubt or not self._is_random:
            return "The bound lies within the bracket's width of the measured value."
        if self._is_sampled_always:
            return advice.rounding(self._eps)
        if not self._is_mean:
            return advice.too_few_for_quantile(self.bound.delta, self.error, len(sample.values))
        reach = abs(end - estimate.value)
        needed = intervals.trials_to_separate(sample.values, gap - doubt, reach, self.error)
        is_tie = gap <= 2 * (estimate.standard_error or 0)
        return advice.more_trials(max(needed, 2 * len(sample.values)), is_tie=is_tie)

    def _refutation(self, sample: Sample, upper: float, allowance: float) -> str:
        """What the runs show to be false, of all that was taken for granted."""
        experiment, (low, high) = self.experiment, self._range
        problem, best = experiment.problem, experiment.gauge.best
        finite = sample.values[np.isfinite(sample.values)]
        outside = finite[(finite < low - allowance) | (finite > high + allowance)]
        if outside.size:
            return (
                f"A run's {experiment.gauge.quantity.name} was {outside[0]:.8g}, outside "
                f"[{low:.8g}, {high:.8g}]: the optimum, a range or a constant is wrong."
            )
        feasible = experiment.method.feasible or problem.domain._is_whole
        if best and feasible and upper < -allowance:
            return "The runs beat the declared optimum."
        if sample.diverged.any() and not (problem.estimates_risk or _starts(problem)):
            return "No finite subgradient was found at the start: see jaxconvex.subgradient there."
        return ""


@compiled
def _starts(problem: Problem) -> Array:
    return all_finite(problem.value_and_grad(problem.start))
