"""What `compare` returns: a curve for each method, and paired differences between them."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.core import arguments
from jaxconvex.core.tables import Shown, TextTable, figure
from jaxconvex.maths import intervals
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts import advice

if TYPE_CHECKING:
    import pandas

_ERROR = 0.001

_FEWEST_TRIALS = 16
"""Fewer say too little about their own spread for a normal interval."""

_RANGE_SLACK = 1e-5
"""By what share of a range's ends a value may lie outside it before the range is disbelieved."""


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """One method's trials at each checkpoint.

    Attributes:
        method: The method, as text.
        steps: The checkpoints.
        gradients: The gradients of single rows used up to each, averaged over the trials.
        values: The quantity, with a row for each trial and a column for each checkpoint. A trial
            that diverged is infinite. A method that draws nothing has one row.
        is_random: Whether its trials differ.
        limits: A range that is proved to hold every value.
        doubt: At each checkpoint, how far the values may be off: through rounding, or because
            the minimiser or the best fixed point is only bracketed.
        noise: A sentence on any randomness that the trials' keys do not control.
    """

    method: str
    steps: np.ndarray
    gradients: np.ndarray = dataclasses.field(repr=False)
    values: np.ndarray = dataclasses.field(repr=False)
    is_random: bool
    limits: tuple[float, float]
    doubt: np.ndarray = dataclasses.field(repr=False)
    noise: str = ""

    @property
    def diverged(self) -> np.ndarray:
        """At each checkpoint, how many trials have no finite result."""
        return np.sum(self.values == math.inf, axis=0)

    @property
    def mean(self) -> np.ndarray:
        """At each checkpoint. It is infinite if a trial has diverged."""
        with np.errstate(invalid="ignore"):
            means = np.sum(self.values / len(self.values), axis=0)
        return np.where(self.diverged > 0, math.inf, means)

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


@dataclasses.dataclass(frozen=True)
class Difference:
    """The expected quantity of one method, less that of another.

    Attributes:
        estimate: The mean over the trials; None if both methods diverged.
        lower: A limit on the expected difference; infinite where none can be given.
        upper: The other one.
        approximate: Whether the limits are a normal approximation. If not, they are guaranteed.
        standard_error: That of the estimate. It guarantees nothing.
        note: Why the limits are infinite, or what qualifies them.
    """

    estimate: float | None
    lower: float = -math.inf
    upper: float = math.inf
    approximate: bool = False
    standard_error: float = math.inf
    note: str = ""

    def __str__(self) -> str:
        return f"{figure(self.estimate)}, {self._interval()}. {self.note}".strip()

    @property
    def _kind(self) -> str:
        if (self.lower, self.upper) == (-math.inf, math.inf):
            return "no interval"
        if self.approximate:
            return "approximate"
        return "guaranteed" if self.lower < self.upper else "exact"

    def _interval(self) -> str:
        if self._kind in ("no interval", "exact"):
            return self._kind
        return f"{self._kind} [{figure(self.lower)}, {figure(self.upper)}]"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison(Shown):
    """Several methods on common seeds. It prints as a table.

    Attributes:
        quantity: The name of what was measured.
        curves: For each name, the `steps`, `gradients` and `values` at the checkpoints, with their
            `mean`, `standard_error`, `quantile(level)` and count of `diverged` trials.
        optimum: For the excess risk, the bracket on the least risk. Values are measured from its
            lower end.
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
    ) -> Difference:
        """The first method's expected quantity less the second's, paired seed by seed.

        The interval is guaranteed where a range is proved for both. Elsewhere it is Student's, and
        is marked `approximate`.

        Args:
            first: A method's name.
            second: Another.
            steps: A checkpoint of both. By default each is taken at its last.
            error: The chance that this one interval misses.
            approximate: Use Student's interval even where a range is proved. It is narrower, and a
                rare disaster can escape it.
        """
        error = arguments.probability("error", error)
        arguments.choice("approximate", approximate, (True, False))
        i, j = self._column(first, steps), self._column(second, steps)
        a, b = self.curves[first], self.curves[second]
        x = a.values[:, i]
        y = b.values[:, j]
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            gap = float(a.mean[i]) - float(b.mean[j])
            note = "Some trials have no finite result, so there is no interval."
            return Difference(None if math.isnan(gap) else gap, note=note)
        gaps = x - y
        if noise := a.noise or b.noise:
            return Difference(float(gaps.mean()), note=noise)

        if a.is_random or b.is_random:
            a_low, a_high = a._range(i)
            b_low, b_high = b._range(j)
            limits = a_low - b_high, a_high - b_low
            found = _of_mean(gaps, limits, error / 2, approximate)
        else:
            gap = float(gaps[0])
            found = Difference(gap, gap, gap, standard_error=0.0)
        doubt = float(a.doubt[i] + b.doubt[j])
        return dataclasses.replace(found, lower=found.lower - doubt, upper=found.upper + doubt)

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
            return pandas.DataFrame(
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
                }
            )

        return pandas.concat([rows(*named) for named in self.curves.items()], ignore_index=True)

    def __getstate__(self) -> dict[str, Any]:
        """A problem holds code, which may not pickle."""
        return vars(self) | {"problem": None}

    def as_table(self) -> TextTable:
        header = ["method", "steps", "gradients", "trials", "mean", "std. error"]
        header += ["10%", "median", "90%"]
        rows = [_last_row(name, curve) for name, curve in self.curves.items()]
        lines = [f"{name}: {curve.method}." for name, curve in self.curves.items()]
        lines += dict.fromkeys([*self._differences(), *self._caveats()])
        return TextTable(f"Comparison of the {self.quantity}", header, rows, lines, left=1)

    def _differences(self) -> list[str]:
        """Each method against the first."""
        base, *others = self.curves
        found = {name: self.difference(name, base) for name in others}
        lines = [
            f"{name} - {base}: {figure(one.estimate)} (std. error {figure(one.standard_error)}), "
            f"{one._interval()}."
            for name, one in found.items()
        ]
        if any(one._kind == "guaranteed" and one.standard_error for one in found.values()):
            lines.append(
                f"A guaranteed interval misses with a chance of at most {_ERROR:g}. For a normal "
                "one, which is narrower, call difference(..., approximate=True)."
            )
        return lines + [one.note for one in found.values() if one.note]

    def _caveats(self) -> list[str]:
        lines = []
        for name, curve in self.curves.items():
            if count := curve.diverged[-1]:
                lines.append(f"{name}: {count:,} of the trials diverged, and count as infinite.")
            if curve.noise:
                lines.append(f"{name}: {curve.noise}")
            if curve.doubt[-1] > 0.01 * abs(curve.mean[-1]):
                lines.append(f"{name}: the values are known only to {curve.doubt[-1]:.1g}.")
        if best := self.optimum:
            lines.append(
                f"The least risk is from {best.lower:.8g} to {best.gap:.1g} more ({best.basis}). "
                "The excess is measured from the lower end."
            )
        return lines + list(self.record.get("notes", ()))


def _last_row(name: str, curve: Curve) -> list[str]:
    counts = curve.steps[-1], curve.gradients[-1], len(curve.values)
    quantiles = [curve.quantile(level)[-1] for level in (0.1, 0.5, 0.9)]
    figures = curve.mean[-1], curve.standard_error[-1], *quantiles
    return [name, *(f"{count:,.0f}" for count in counts), *map(figure, figures)]


def _of_mean(
    gaps: np.ndarray, limits: tuple[float, float], error: float, approximate: bool
) -> Difference:
    """Limits on the mean of independent differences, each of which is wrong with chance `error`."""
    mean, spread = float(gaps.mean()), intervals.standard_error(gaps)
    lower, upper = intervals.mean_limits(gaps, *limits, error)
    proved = Difference(mean, float(lower), float(upper), standard_error=spread)
    if all(map(math.isfinite, limits)) and not approximate:
        return proved
    if len(gaps) < _FEWEST_TRIALS:
        note = f"A normal interval needs at least n={_FEWEST_TRIALS} trials."
        return dataclasses.replace(proved, note=note)
    if intervals.is_heavy_tailed(gaps):
        return dataclasses.replace(proved, note=advice.HEAVY_TAIL)
    lower, upper = intervals.normal_limits(gaps, error)
    return Difference(
        mean, lower, upper, approximate=True, standard_error=spread, note=advice.APPROXIMATE
    )
