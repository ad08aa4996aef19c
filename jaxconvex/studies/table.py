"""What `jaxconvex theorems` finds, and how it is shown."""

import dataclasses
from typing import TYPE_CHECKING, Any

from jaxconvex.core.tables import Shown, TextTable, figure, frame
from jaxconvex.verdicts.report import Check, Verdict, columns_of, worst

if TYPE_CHECKING:
    import pandas

CLASS_STEPS = 7
"""The horizon of the worst cases. The silver steps need one less than a power of two."""


@dataclasses.dataclass(frozen=True)
class Result:
    """One result of the theory.

    Attributes:
        check: Its check on one instance.
        instance: That instance's name.
        worst_ratio: What is proved of the worst case over its class, as a part of the bound.
        worst_scope: The constants for which that is proved.
        every_horizon: The constants for which the bound is proved for every T, if it is.
    """

    check: Check
    instance: str
    worst_ratio: float | None = None
    worst_scope: str | None = None
    every_horizon: str | None = None

    @property
    def extras(self) -> dict[str, Any]:
        """What it adds to its check."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def cells(self) -> list[str]:
        check = self.check
        figures = check.steps, check.estimate, check.bound, check.ratio, self.worst_ratio
        for_all = "proved" if self.every_horizon else figure(None)
        return [check.claim, self.instance, *map(figure, figures), for_all, check.verdict]


@dataclasses.dataclass(frozen=True, repr=False)
class TheoremTable(Shown):
    """All the results. It prints as a table."""

    results: tuple[Result, ...]

    @property
    def checks(self) -> tuple[Check, ...]:
        """That of each result."""
        return tuple(result.check for result in self.results)

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of the checks."""
        return worst(check.verdict for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON."""
        checks = [result.check.to_dict() | result.extras for result in self.results]
        return {"verdict": self.verdict, "checks": checks}

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each result."""
        extras = [result.extras for result in self.results]
        added = {name: [extra[name] for extra in extras] for name in extras[0]}
        return frame(columns_of(self.checks) | added)

    def _scopes(self, field: str, column: str) -> list[str]:
        claims: dict[str, list[str]] = {}
        for result in self.results:
            if scope := getattr(result, field):
                claims.setdefault(scope, []).append(result.check.claim)
        return [
            f"'{column}' is proved {scope}: {', '.join(names)}." for scope, names in claims.items()
        ]

    def as_table(self) -> TextTable:
        header = ["claim", "instance", "steps", "measured", "bound", "ratio", "worst"]
        header += ["every T", "verdict"]
        lines = [
            "A ratio of 1 means that the bound is attained.",
            f"On no problem of the bound's class is the ratio above 'worst', as proved at "
            f"{CLASS_STEPS} steps. Above 1 it settles nothing, and a dash means no proof.",
            *self._scopes("worst_scope", "worst"),
            "Under 'every T', the bound is proved on its whole class at every horizon, exactly.",
            *self._scopes("every_horizon", "every T"),
            *(check.note for check in self.checks if check.note),
        ]
        rows = [result.cells() for result in self.results]
        return TextTable(f"{len(rows)} results: {self.verdict}", header, rows, lines, left=2)
