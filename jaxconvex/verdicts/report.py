"""What `verify` returns, and how it is shown."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.core.tables import Columns, Shown, TextTable, figure, frame
from jaxconvex.counterexamples.evidence import Support

if TYPE_CHECKING:
    import pandas

ONE_PROBLEM_ONLY = (
    "This speaks of this problem only. To check every problem that meets the hypotheses, leave it "
    "out: jc.verify(claim, steps=8, key=key)."
)


class Verdict(enum.StrEnum):
    """What `verify` found, from the best to the worst. Each equals its name in lower case.

    >>> jc.Verdict.HOLDS == "holds"
    True
    """

    HOLDS = "holds"
    INCONCLUSIVE = "inconclusive"
    INAPPLICABLE = "inapplicable"
    VIOLATED = "violated"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index)


@dataclasses.dataclass(frozen=True)
class Check:
    """One claim at one horizon. A figure that has no meaning is None.

    Attributes:
        claim: The bound's name.
        steps: The horizon, or None for every T.
        trials: How many runs were judged.
        verdict: For this horizon.
        bound: The claim's value.
        estimate: What was measured, in the same units.
        lower: A guaranteed limit, which takes in the sampling error and the optimum's bracket.
        upper: The other one.
        allowance: How far a comparison may be off through rounding.
        step_size: The first step of a gradient method.
        diverged: Trials with no finite result. They count as infinite.
        approximate: Whether the limits are a normal approximation.
        note: Why the verdict is not "holds", or what qualifies it.
        standard_error: That of the estimate. It guarantees nothing.
        worst: For a class of problems, the `WorstCase`. If the claim is violated, its `problem` is
            the instance that breaks it. If it holds for every T, this is a `Rate`.
    """

    claim: str
    steps: int | None
    trials: int
    verdict: Verdict
    bound: float | None = None
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    allowance: float = 0.0
    step_size: float | None = None
    diverged: int = 0
    approximate: bool = False
    note: str = ""
    standard_error: float | None = None
    worst: Any = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def ratio(self) -> float | None:
        """estimate / bound: 1 where the bound is attained."""
        return self.estimate / self.bound if self.bound and self.estimate is not None else None

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON, in which a figure that is not finite is None."""
        names = [field.name for field in dataclasses.fields(self) if field.name != "worst"]
        return _plain({name: getattr(self, name) for name in [*names, "ratio"]})


def columns_of(checks: Sequence[Check]) -> Columns:
    """The fields of some checks, with NaN for a figure that has no meaning."""

    def column(name: str) -> list[Any]:
        return [getattr(check, name) for check in checks]

    figures = "step_size", "bound", "estimate", "standard_error", "lower", "upper", "ratio"
    return {
        **{name: column(name) for name in ("claim", "steps", "trials")},
        **{name: np.array(column(name), float) for name in (*figures, "allowance")},
        "verdict": list(map(str, column("verdict"))),
        **{name: column(name) for name in ("approximate", "diverged", "note")},
    }


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Shown):
    """The checks of one bound, on one problem or on a class. It prints as a table.

    Attributes:
        claim: The bound's name.
        quantity: The name of what it limits.
        kind: In which sense, such as "in expectation".
        checks: One `Check` for each horizon and step size.
        hypotheses: For each, its `basis` ("proved", "declared", "sampled" or "unmet") and `detail`.
        optimum: The bracket on the least risk, where one was needed.
        error: The chance of any wrong verdict in the whole report.
        record: The key, method, precision and versions that reproduce it.

    >>> problem, key = jc.instances.huber(5), jax.random.key(0)
    >>> report = jc.verify(jc.bounds.gd_smooth, problem, steps=5, key=key)
    >>> print(report.verdict, round(report.checks[0].ratio, 3))
    holds 1.0
    """

    claim: str
    quantity: str
    kind: str
    checks: tuple[Check, ...]
    hypotheses: dict[str, Support]
    optimum: Optimum | None
    error: float
    record: dict[str, Any]

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of the checks."""
        return worst(check.verdict for check in self.checks)

    @property
    def scope(self) -> str | None:
        """On a class, the horizons and constants at which the claim is proved, if there are any."""
        return self.record.get("scope")

    @property
    def rate(self) -> float | None:
        """The slope of log estimate against log T, if each horizon has a clearly positive one."""
        least = 0 if self.optimum is None else 2 * self.optimum.gap  # A smaller one is no figure.
        points = {c.steps: c.estimate for c in self.checks if least < (c.estimate or 0) < math.inf}
        if len(points) < max(len(self.checks), 2):
            return None
        horizons, estimates = np.log(np.array(list(points.items()), float)).T
        return float(np.polyfit(horizons, estimates, 1)[0])

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        best = self.optimum
        return _plain(
            {
                "claim": self.claim,
                "quantity": self.quantity,
                "kind": self.kind,
                "verdict": self.verdict,
                "scope": self.scope,
                "error": self.error,
                "rate": self.rate,
                "checks": [check.to_dict() for check in self.checks],
                "optimum": best and {"lower": best.lower, "upper": best.upper, "basis": best.basis},
                "hypotheses": {k: dataclasses.asdict(v) for k, v in self.hypotheses.items()},
                "record": self.record,
            }
        )

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each check. On a class whose constants were swept, it names those it shows."""
        columns = columns_of(self.checks)
        if constants := self.record.get("constants"):
            columns["constants"] = constants
        return frame(columns)

    def as_table(self) -> TextTable:
        checks, of_class = self.checks, "class" in self.record
        step = "first step" if self.record.get("steps vary") else "step size"
        columns = {
            "steps": [f"{c.steps:,}" if c.steps else "all" for c in checks],
            step: [figure(c.step_size) for c in checks],
            "constants": self.record.get("constants", ()),
            "trials": [f"{c.trials:,}" for c in checks],
            "bound": [figure(c.bound) for c in checks],
            "worst found" if of_class else "measured": [figure(c.estimate) for c in checks],
            "worst case" if of_class else "interval": list(map(_interval, checks)),
            "ratio": [figure(c.ratio) for c in checks],
            "verdict": list(map(_verdict, checks)),
        }
        if all(c.step_size is None for c in checks):
            del columns[step]
        if of_class:
            del columns["trials"]
        if all(c.steps is None for c in checks):
            kept = "steps", step, "verdict"
            columns = {name: column for name, column in columns.items() if name in kept}
        if not columns.get("constants", True):
            del columns["constants"]
        lines = [*self._what_ran(), *self._findings(of_class)]
        lines += dict.fromkeys(c.note for c in checks if c.note)
        if not of_class:
            lines.append(ONE_PROBLEM_ONLY)
        title = f"{self.claim} ({self.quantity}, {self.kind}): {self.verdict}"
        if self.scope and self.verdict == Verdict.HOLDS:
            title = f"{title} {self.scope}"
        elif self.scope:
            lines.append(f"It holds {self.scope}.")
        return TextTable(title, list(columns), list(zip(*columns.values(), strict=True)), lines)

    def _what_ran(self) -> list[str]:
        methods = list(dict.fromkeys(self.record.get("methods", ())))
        lines = []
        if methods:
            clauses = methods[:1]
            if len(methods) > 1:
                clauses.append(f"and {len(methods) - 1} more like it")
            if self.record.get("method replaced"):
                clauses.append("in place of the bound's own")
            lines.append(f"Method: {', '.join(clauses)}.")
        if "class" in self.record:
            return [*lines, f"Class: {self.record['class']}."]
        for name, support in self.hypotheses.items():
            detail = f" ({support.detail})" if support.detail else ""
            lines.append(f"Hypothesis '{name}': {support.basis}{detail}.")
        return lines

    def _findings(self, of_class: bool) -> list[str]:
        lines = []
        if best := self.optimum:
            bracket = f"[{best.lower:.8g}, {best.upper:.8g}]"
            lines.append(f"The least risk is in {bracket} ({best.basis}).")
        if of_class or not any(c.trials for c in self.checks):
            return lines
        if self.rate is not None:
            lines.append(f"The measured value goes like steps^{self.rate:.2f}.")
        is_guaranteed = self.kind != "always" and not any(c.approximate for c in self.checks)
        allowance = max(c.allowance or 0 for c in self.checks)
        line = f"Ratio is measured / bound. Comparisons allow {allowance:.1g} for rounding."
        if is_guaranteed:
            line = f"The chance of any wrong verdict here is at most {self.error:g}. {line}"
        return [*lines, line]


def _verdict(check: Check) -> str:
    return f"{check.verdict} (approximate)" if check.approximate else check.verdict


def _interval(check: Check) -> str:
    if check.lower is None and check.upper is None:
        return "-"
    return f"[{figure(check.lower)}, {figure(check.upper)}]"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, Verdict) else value
