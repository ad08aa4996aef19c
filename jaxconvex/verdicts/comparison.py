"""What `compare` returns: a curve for each method, their differences and their exponents."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.core import arguments
from jaxconvex.core.internal import internal
from jaxconvex.core.tables import Shown, TextTable, figure, frame
from jaxconvex.maths import intervals
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts import estimates
from jaxconvex.verdicts.estimates import Interval

if TYPE_CHECKING:
    import pandas

_ERROR = 0.001

NO_OPTIMUM = (
    "The least risk is not known closely enough, so this is the risk itself: give the Problem "
    "optimum=."
)

ESTIMATED = (
    "Each risk is estimated from draws, whose noise widens the quantiles: give the Problem risk=."
)

EXCESS_GAP = "excess gap"
"""In a record: how far the excess is known, where that is closer than the least risk itself is."""

_RANGE_SLACK = 1e-5
"""By what share of a range's ends a value may lie outside it before the range is disbelieved."""


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """One method's trials at each checkpoint.

    Attributes:
        method: The method, as text.
        steps: The checkpoints, or the horizons.
        gradients: The gradients of single rows used up to each, averaged over the trials.
        values: The quantity, with a row for each trial and a column for each checkpoint. A trial
            that diverged or is unsolved is infinite. A method that draws nothing has one row.
        is_random: Whether its trials differ.
        limits: A range that is proved to hold every value.
        doubt: At each checkpoint, how far the values may be off: through rounding, or because
            the minimiser or the best fixed point is only bracketed.
        noise: A sentence on any randomness that the trials' keys do not control.
        is_one_run: Whether a row follows one run. If not, each entry is the end of its own.
        unsolved: At each checkpoint, in how many trials `erm` certified no minimiser.
    """

    method: str
    steps: np.ndarray
    gradients: np.ndarray = dataclasses.field(repr=False)
    values: np.ndarray = dataclasses.field(repr=False)
    is_random: bool
    limits: tuple[float, float]
    doubt: np.ndarray = dataclasses.field(repr=False)
    noise: str = ""
    is_one_run: bool = True
    unsolved: np.ndarray | int = dataclasses.field(default=0, repr=False)

    @property
    def diverged(self) -> np.ndarray:
        """At each checkpoint, how many trials blew up."""
        return np.sum(self.values == math.inf, axis=0) - self.unsolved

    @property
    def mean(self) -> np.ndarray:
        """At each checkpoint. It is infinite if a trial is."""
        with np.errstate(invalid="ignore"):
            means = np.sum(self.values / len(self.values), axis=0)
        return np.where((self.values == math.inf).any(axis=0), math.inf, means)

    @property
    def standard_error(self) -> np.ndarray:
        """That of each mean. It is infinite where the trials cannot tell."""
        return np.array([self._standard_error(column) for column in self.values.T])

    def _standard_error(self, values: np.ndarray) -> float:
        if self.noise or not np.isfinite(values).all():
            return math.inf
        return intervals.standard_error(values) if self.is_random else 0.0

    def quantile(self, level: float) -> np.ndarray:
        """At each checkpoint, the least value that this share of the trials do not exceed."""
        if not 0 <= arguments.number("level", level) <= 1:
            raise ValueError(f"a quantile's level must be from 0 to 1, got {level}")
        return np.quantile(self.values, level, axis=0, method="inverted_cdf")

    def _range(self, column: int) -> tuple[float, float]:
        """Limits on a trial's value. There are none if a trial has broken the proved ones."""
        values = self.values[:, column]
        if not self.is_random:
            return float(values[0]), float(values[0])
        low, high = self.limits
        sizes = [abs(end) for end in self.limits if math.isfinite(end)]
        slack = _RANGE_SLACK * max(sizes, default=0)
        if values.min() < low - slack or values.max() > high + slack:
            return -math.inf, math.inf
        return low - slack, high + slack

    def _quantile_limits(self, column: int, level: float, error: float) -> tuple[float, float]:
        """Limits on the true quantile, each of which is wrong with chance `error`."""
        low, high = self._range(column)
        if not self.is_random:
            return low, high
        values = np.sort(self.values[:, column])
        _, upper = intervals.quantile_limits(values, 1 - level, error)
        unsolved = np.broadcast_to(self.unsolved, self.steps.shape)[column]
        values[len(values) - unsolved :] = -math.inf  # Their minimisers may be good ones.
        lower, _ = intervals.quantile_limits(values, 1 - level, error)
        return max(lower, low), min(upper, high)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison(Shown):
    """Several methods on common seeds. It prints as a table.

    Attributes:
        quantity: The name of what was measured.
        curves: For each name, the `steps`, `gradients` and `values` at the checkpoints, with their
            `mean`, `standard_error`, `quantile(level)` and counts of `diverged` and `unsolved`
            trials.
        optimum: For the excess risk, the bracket on the least risk. Values are measured from its
            lower end. It is None if a sampler's draws show the excess, but not the least risk.
        record: The key, problem, precision and versions that reproduce it.
        problem: The problem, from which a plot computes a bound. It is None once stored.

    >>> problem, key = jc.Problem(jnp.square, None, 1.0, optimum=0.0), jax.random.key(0)
    >>> methods = {"short": jc.gd(0.25, output="last"), "long": jc.gd(0.5, output="last")}
    >>> result = jc.compare(methods, problem, steps=2, key=key)
    >>> result.curves["short"].mean.tolist()
    [0.25, 0.0625]
    >>> print(result.difference("short", "long"))
    0.0625, guaranteed [0.0625, 0.0625].
    """

    quantity: str
    curves: dict[str, Curve]
    optimum: Optimum | None
    record: dict[str, Any]
    problem: Problem | None = None

    def difference(
        self,
        first: str,
        second: str,
        *,
        steps: int | None = None,
        error: float = _ERROR,
        approximate: bool = False,
        quantile: float | None = None,
    ) -> Interval:
        """The first method's expected quantity less the second's, paired seed by seed.

        The interval is guaranteed where a range is proved for both. Elsewhere it is Student's, and
        is marked `approximate`. That of a difference of quantiles is guaranteed with no range.

        Args:
            first: A method's name.
            second: Another.
            steps: A checkpoint of both. By default each is taken at its last.
            error: The chance that this one interval misses.
            approximate: Use Student's interval even where a range is proved. It is narrower, and a
                rare disaster can escape it. It has no effect on quantiles.
            quantile: A level, such as 0.9, to compare those quantiles in place of the means.
        """
        error = arguments.probability("error", error)
        arguments.choice("approximate", approximate, (True, False))
        i, j = self._column(first, steps), self._column(second, steps)
        a, b = self.curves[first], self.curves[second]
        if quantile is None:
            found = _of_means(a, i, b, j, error, approximate)
        else:
            found = _of_quantiles(a, i, b, j, error, arguments.probability("quantile", quantile))
            if ESTIMATED in self._notes:
                found = dataclasses.replace(found, approximate=True, note=ESTIMATED)
        doubt = float(a.doubt[i] + b.doubt[j])
        return found.widened(doubt, doubt)

    def exponent(
        self, name: str, *, between: tuple[float, float] | None = None, error: float = _ERROR
    ) -> Interval:
        """The slope of a method's mean against the steps on log axes: -0.5 for 1 / sqrt T.

        It is fitted by least squares. The interval is about the same fit to the true means at these
        steps, and is approximate if the method is random.

        Args:
            name: A method's name.
            between: The fewest and the most steps to fit. By default all are.
            error: The chance that this one interval misses.
        """
        arguments.choice("a method's name", name, list(self.curves))
        error = arguments.probability("error", error)
        curve = self.curves[name]
        fitted = _between(curve.steps, between)
        if NO_OPTIMUM in self._notes:
            return Interval(None, note=NO_OPTIMUM)
        doubt = curve.doubt[fitted]
        gap = self.optimum.gap if self.optimum else self.record.get(EXCESS_GAP, 0.0)
        found = estimates.of_slope(
            curve.steps[fitted],
            curve.values[:, fitted],
            below=doubt + gap,
            above=doubt,
            error=error / 2 if curve.is_random else None,
        )
        return Interval(found.estimate, note=curve.noise) if curve.noise else found

    @property
    def _notes(self) -> list[str]:
        return list(self.record.get("notes", ()))

    def _column(self, name: str, steps: int | None) -> int:
        arguments.choice("a method's name", name, list(self.curves))
        checkpoints = self.curves[name].steps.tolist()
        if steps is None:
            return -1
        arguments.choice(f"steps, a checkpoint of {name!r},", steps, checkpoints)
        return checkpoints.index(steps)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each method and checkpoint, with the mean and the quantiles of the trials."""
        import pandas

        def rows(name: str, curve: Curve) -> "pandas.DataFrame":
            return frame(
                {
                    "method": name,
                    "steps": curve.steps,
                    "gradients": curve.gradients,
                    "mean": curve.mean,
                    "standard_error": curve.standard_error,
                    "q10": curve.quantile(0.1),
                    "median": curve.quantile(0.5),
                    "q90": curve.quantile(0.9),
                    "diverged": curve.diverged,
                    "unsolved": curve.unsolved,
                }
            )

        return pandas.concat([rows(*named) for named in self.curves.items()], ignore_index=True)

    def __getstate__(self) -> dict[str, Any]:
        """A problem holds code, which may not pickle."""
        return vars(self) | {"problem": None}

    def as_table(self) -> TextTable:
        header = ["method", "steps", "gradients", "trials", "mean", "std. error"]
        header += ["10%", "median", "90%"]
        rows = [row for name, curve in self.curves.items() for row in _rows(name, curve)]
        lines = [f"{name}: {curve.method}." for name, curve in self.curves.items()]
        lines += dict.fromkeys([*self._differences(), *self.caveats(), *self._bracket()])
        return TextTable(f"Comparison of the {self.quantity}", header, rows, lines, left=1)

    def _differences(self) -> list[str]:
        """Each method against the first."""
        base, *others = self.curves
        found = {name: self.difference(name, base) for name in others}
        lines = [
            f"{name} - {base}: {figure(one.estimate)} (std. error {figure(one.standard_error)}), "
            f"{one.interval_text()}."
            for name, one in found.items()
        ]
        if found and not all(curve.is_one_run for curve in self.curves.values()):
            lines.append("Each difference is taken at the longest horizon.")
        if any(one.kind == "guaranteed" and one.standard_error for one in found.values()):
            lines.append(
                f"A guaranteed interval misses with a chance of at most {_ERROR:g}. For a normal "
                "one, which is narrower, call difference(..., approximate=True)."
            )
        return lines + [one.note for one in found.values() if one.note]

    @internal
    def caveats(self) -> list[str]:
        """What a reader of its figures must know."""
        lines = []
        for name, curve in self.curves.items():
            lines += [f"{name}: {line}" for line in _infinite_trials(curve)]
            if curve.noise:
                lines.append(f"{name}: {curve.noise}")
            if curve.doubt[-1] > 0.01 * abs(curve.mean[-1]):
                lines.append(f"{name}: the values are known only to {curve.doubt[-1]:.1g}.")
        return lines + self._notes

    def _bracket(self) -> list[str]:
        if EXCESS_GAP in self.record:
            return [
                "Each risk is measured from a fixed point's on the same draws. That shows the "
                f"excess to {self.record[EXCESS_GAP]:.1g}, though not the least risk itself."
            ]
        if (best := self.optimum) is None:
            return []
        return [
            f"The least risk is from {best.lower:.8g} to {best.gap:.1g} more ({best.basis}). "
            "The excess is measured from the lower end."
        ]


def _rows(name: str, curve: Curve) -> list[list[str]]:
    """A row of the table for the end of each run."""
    counts = curve.steps, curve.gradients, np.full(len(curve.steps), len(curve.values))
    figures = curve.mean, curve.standard_error, *map(curve.quantile, (0.1, 0.5, 0.9))
    return [
        [name, *(f"{count[k]:,.0f}" for count in counts), *(figure(each[k]) for each in figures)]
        for k in _ends(curve)
    ]


def _ends(curve: Curve) -> Sequence[int]:
    """The columns at which a run ends."""
    return [-1] if curve.is_one_run else range(len(curve.steps))


def _infinite_trials(curve: Curve) -> Iterator[str]:
    """A sentence on each run's end at which some trials have no result."""
    unsolved = np.broadcast_to(curve.unsolved, curve.steps.shape)
    for what, counts in (("diverged", curve.diverged), ("have no certified minimiser", unsolved)):
        for k in _ends(curve):
            where = "" if curve.is_one_run else f" of {curve.steps[k]:,} steps"
            if counts[k]:
                yield f"{counts[k]:,} of the trials{where} {what}, and count as infinite."


def _between(steps: np.ndarray, between: Any) -> np.ndarray:
    """Which of the steps lie in a range. A slope needs two."""
    if between is not None and np.shape(between) != (2,):
        raise ValueError(f"between must be the fewest and the most steps, got {between!r}")
    fewest, most = (0, math.inf) if between is None else between
    inside = (fewest <= steps) & (steps <= most)
    if inside.sum() < 2:
        raise ValueError(f"a slope needs two checkpoints or horizons, got {steps[inside].tolist()}")
    return inside


def _of_means(a: Curve, i: int, b: Curve, j: int, error: float, approximate: bool) -> Interval:
    """The mean of column i of `a`, less that of column j of `b`."""
    x = a.values[:, i]
    y = b.values[:, j]
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        gap = float(a.mean[i]) - float(b.mean[j])
        note = "Some trials have no finite result, so there is no interval."
        return Interval(None if math.isnan(gap) else gap, note=note)
    gaps = x - y
    if noise := a.noise or b.noise:
        return Interval(float(gaps.mean()), note=noise)
    if not (a.is_random or b.is_random):
        return Interval.exact(float(gaps[0]))
    a_low, a_high = a._range(i)
    b_low, b_high = b._range(j)
    return estimates.of_mean(gaps, (a_low - b_high, a_high - b_low), error / 2, approximate)


def _of_quantiles(a: Curve, i: int, b: Curve, j: int, error: float, level: float) -> Interval:
    """The same for a quantile. Four limits share the error, so the pairing plays no part."""
    gap = float(a.quantile(level)[i]) - float(b.quantile(level)[j])
    if not math.isfinite(gap):
        note = "That quantile is infinite, since too many trials have no finite result."
        return Interval(None if math.isnan(gap) else gap, note=note)
    if noise := a.noise or b.noise:
        return Interval(gap, note=noise)
    if not (a.is_random or b.is_random):
        return Interval.exact(gap)
    a_lower, a_upper = a._quantile_limits(i, level, error / 4)
    b_lower, b_upper = b._quantile_limits(j, level, error / 4)
    found = Interval(gap, a_lower - b_upper, a_upper - b_lower)
    if math.isfinite(found.upper - found.lower):
        return found
    fewest = math.ceil(math.log(error / 4) / math.log(max(level, 1 - level)))
    note = f"Finite limits on this quantile need at least n={fewest:,}, and few that diverge."
    return dataclasses.replace(found, note=note)
