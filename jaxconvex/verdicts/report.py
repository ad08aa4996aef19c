"""What `verify` returns, and how it is shown."""

import dataclasses
import enum
import html
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.counterexamples.evidence import Support


class Verdict(enum.StrEnum):
    """From the best to the worst."""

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
        bound, estimate, lower, upper: In the bound's units. The limits take in both the sampling
            error and the width of the optimum's bracket.
        allowance: How far a comparison may be off through rounding.
        step_size: The first step of a gradient method.
        diverged: Trials with no finite result. They count as infinite.
        note: Why the verdict is not "holds", or what qualifies it.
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

    @property
    def ratio(self) -> float | None:
        """estimate / bound: 1 where the bound is attained."""
        return self.estimate / self.bound if self.bound and self.estimate is not None else None

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON, in which a figure that is not finite is None."""
        return _plain(dataclasses.asdict(self) | {"ratio": self.ratio})


@dataclasses.dataclass(frozen=True)
class Report:
    """The checks of one bound on one problem.

    Attributes:
        hypotheses: For each, its `basis` ("proved", "declared", "sampled" or "unmet") and `detail`.
        error: The chance of any wrong verdict in the whole report.
        record: The key, method, precision and versions that reproduce it.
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
    def rate(self) -> float | None:
        """The slope of log estimate against log T, if each horizon has one positive estimate."""
        points = {c.steps: c.estimate for c in self.checks if 0 < (c.estimate or 0) < math.inf}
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
                "error": self.error,
                "rate": self.rate,
                "checks": [check.to_dict() for check in self.checks],
                "optimum": best and {"lower": best.lower, "upper": best.upper, "basis": best.basis},
                "hypotheses": {k: dataclasses.asdict(v) for k, v in self.hypotheses.items()},
                "record": self.record,
            }
        )

    def _parts(self) -> tuple[str, list[list[str]], list[str]]:
        """The title, the table with its header first, and the lines under it."""
        title = f"{self.claim} ({self.quantity}, {self.kind}): {self.verdict}"
        sized = any(c.step_size is not None for c in self.checks)
        header = ["steps", *["step size"] * sized, "trials", "bound", "measured", "interval"]
        rows = [
            [
                f"{c.steps:,}",
                *[figure(c.step_size)] * sized,
                f"{c.trials:,}",
                figure(c.bound),
                figure(c.estimate),
                "-" if c.lower is None else f"[{figure(c.lower)}, {figure(c.upper)}]",
                figure(c.ratio),
                c.verdict + " (approximate)" * c.approximate,
            ]
            for c in self.checks
        ]
        lines = [
            f"Hypothesis '{name}': {s.basis}{f' ({s.detail})' * bool(s.detail)}."
            for name, s in self.hypotheses.items()
        ]
        if best := self.optimum:
            lines.append(
                f"The least risk is in [{best.lower:.8g}, {best.upper:.8g}] ({best.basis})."
            )
        if self.rate is not None:
            lines.append(f"The measured value goes like steps^{self.rate:.2f}.")
        if any(c.trials for c in self.checks):
            rounding = max(c.allowance for c in self.checks)
            chance = f"The chance of any wrong verdict here is at most {self.error:g}. "
            lines.append(
                chance * (self.kind != "always" and not any(c.approximate for c in self.checks))
                + f"Ratio is measured / bound. Comparisons allow {rounding:.1g} for rounding."
            )
        lines += dict.fromkeys(c.note for c in self.checks if c.note)
        return title, [[*header, "ratio", "verdict"], *rows], lines

    def __rich__(self) -> Any:
        return renderable(*self._parts())

    def __repr__(self) -> str:
        from rich.console import Console

        console = Console(
            file=(text := io.StringIO()), width=110, force_jupyter=False, color_system=None
        )
        console.print(self)
        return "\n".join(map(str.rstrip, text.getvalue().splitlines()))

    def _repr_html_(self) -> str:
        def tag(name: str, texts: Iterable[str]) -> str:
            return "".join(f"<{name}>{html.escape(text)}</{name}>" for text in texts)

        title, (header, *rows), lines = self._parts()
        body = "".join(f"<tr>{tag('td', row)}</tr>" for row in rows)
        table = f"<table><tr>{tag('th', header)}</tr>{body}</table>"
        return f"{tag('b', [title])}{table}<ul>{tag('li', lines)}</ul>"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.3g}"


def renderable(title: str, rows: list[list[str]], lines: Sequence[str], left: int = 0) -> Any:
    """A table for rich, whose last column is a verdict. No text is read as markup."""
    from rich import box
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, name in enumerate(rows[0]):
        table.add_column(
            name, justify="left" if i < left or name == "verdict" else "right", overflow="fold"
        )
    for *cells, verdict in rows[1:]:
        colour = {"holds": "green", "violated": "bold red"}.get(verdict, "yellow")
        table.add_row(*map(Text, cells), Text(verdict, colour))
    return Group(Text(title, "bold"), table, *map(Text, lines))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return str(value) if isinstance(value, Verdict) else value
