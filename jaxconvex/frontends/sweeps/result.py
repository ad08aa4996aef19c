"""What `sweep` returns: the result of each cell, and one table of them all."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxconvex.core.tables import Shown, TextTable, figure
from jaxconvex.frontends.sweeps.grid import Grid, GridPoint, label, text_of
from jaxconvex.verdicts.comparison import Comparison
from jaxconvex.verdicts.report import Report, Verdict, worst
from jaxconvex.verdicts.worst import WorstCase

if TYPE_CHECKING:
    import pandas

CellResult = Report | Comparison | WorstCase


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep(Shown):
    """A result for each point of a grid. It prints as a table, and iterates as (point, result).

    Attributes:
        grid: From each name to its values.
        results: One for each point, with the last name changing fastest. All are of one type.

    >>> def cell(factor):
    ...     claim = jc.bounds.gd_smooth.scaled(factor)
    ...     return jc.verify(claim, jc.instances.huber(5), steps=5, key=jax.random.key(0))
    >>> study = jc.sweep(cell, {"factor": [0.5, 1.0]})
    >>> print(study.at(factor=1.0).verdict, study.verdict, study.error)
    holds violated 0.002
    """

    grid: dict[str, tuple[Any, ...]]
    results: tuple[CellResult, ...]

    def __iter__(self) -> Iterator[tuple[GridPoint, CellResult]]:
        return zip(Grid(self.grid).points, self.results, strict=True)

    def at(self, /, **point: Any) -> CellResult:
        """The result of one cell, which is named by a value for each name of the grid."""
        return self.results[Grid(self.grid).place_of(point)]

    @property
    def verdict(self) -> Verdict | None:
        """The worst verdict of the cells. Only reports have one."""
        return worst(report.verdict for report in self._reports) if self._reports else None

    @property
    def error(self) -> float:
        """The chance of any wrong verdict in all the cells together: the sum of their errors.

        That is right however the cells depend on each other, as they do through a common key.
        """
        return min(math.fsum(report.error for report in self._reports), 1.0)

    @property
    def _reports(self) -> list[Report]:
        return [result for result in self.results if isinstance(result, Report)]

    @property
    def _quantities(self) -> list[str]:
        return list(dict.fromkeys(result.quantity for result in self.results))

    def to_frame(self) -> "pandas.DataFrame":
        """The rows of each cell's own `to_frame`, after its point and its quantity.

        A column that has a name of the grid is left out if it repeats that value, and otherwise
        gets "_result" after its name.
        """
        import pandas

        frames = [result.to_frame() for result in self.results]
        for rows, result in zip(frames, self.results, strict=True):
            rows.insert(0, "quantity", result.quantity)
        table = pandas.concat(frames, ignore_index=True)
        pairs = zip(Grid(self.grid).points, frames, strict=True)
        points = pandas.DataFrame([point for point, rows in pairs for _ in range(len(rows))])
        shared = [name for name in self.grid if name in table]
        repeated = [name for name in shared if table[name].tolist() == points[name].tolist()]
        table = table.drop(columns=repeated).rename(columns={n: f"{n}_result" for n in shared})
        return pandas.concat([points, table], axis=1)

    def as_table(self) -> TextTable:
        rows = [(point, row) for point, result in self for row in self._rows(result)]
        # Cells may differ in their columns, and the verdict is always the last.
        names = dict.fromkeys(name for _, row in rows for name in row)
        header = sorted(names, key=lambda name: name == "verdict")
        texts = [
            [*map(text_of, point.values()), *(row.get(name, "-") for name in header)]
            for point, row in rows
        ]
        cells = "1 cell" if len(self.results) == 1 else f"{len(self.results):,} cells"
        title = f"Sweep of the {' and the '.join(self._quantities)} over {cells}"
        if self.verdict:
            title = f"{title}: {self.verdict}"
        lines = [*self._remarks(), *self._chance_of_error()]
        return TextTable(title, [*self.grid, *header], texts, lines, left=len(self.grid))

    def _rows(self, result: CellResult) -> list[dict[str, str]]:
        """Those of one cell in the table, by the names of their columns."""
        shown = {"quantity": result.quantity} if len(self._quantities) > 1 else {}
        if len({report.claim for report in self._reports}) > 1 and isinstance(result, Report):
            shown["claim"] = result.claim
        if isinstance(result, WorstCase):
            bracket = {"at least": figure(result.lower), "at most": figure(result.upper)}
            return [shown | {"steps": f"{result.steps:,}"} | bracket]
        table = result.as_table()
        return [shown | dict(zip(table.header, row, strict=True)) for row in table.rows]

    def _remarks(self) -> list[str]:
        """What qualifies the rows, each said once with the cells that it is about."""
        about: dict[str, list[str]] = {}
        for point, result in self:
            for remark in dict.fromkeys(_remarks_on(result)):
                about.setdefault(remark, []).append(label(point))
        return [
            remark if len(cells) == len(self.results) else f"At {'; '.join(cells)}: {remark}"
            for remark, cells in about.items()
        ]

    def _chance_of_error(self) -> list[str]:
        if not self._reports:
            return []
        line = (
            f"The chance of any wrong verdict in all the cells together is at most {self.error:g}"
        )
        if any(check.approximate for report in self._reports for check in report.checks):
            return [f"{line}, as far as the approximate intervals are right."]
        return [f"{line}."]


def _remarks_on(result: CellResult) -> list[str]:
    if isinstance(result, WorstCase):
        return [] if result.proof else [f"No proof: {result.reason}."]
    if isinstance(result, Comparison):
        return result.caveats()
    scope = [f"It holds {result.scope}."] if result.scope else []
    unproved = [
        f"Hypothesis '{name}': {support.basis}."
        for name, support in result.hypotheses.items()
        if support.basis != "proved" and "class" not in result.record
    ]
    return [*scope, *unproved, *(check.note for check in result.checks if check.note)]
