"""The last rows of a table that are no examples, but totals, means and so on of those above."""

import re

import numpy as np

from jaxconvex.datafiles.account import Account, name_rows, quoted
from jaxconvex.datafiles.cells import any_number
from jaxconvex.datafiles.tables import CsvTable

_NAME = re.compile(r"(?i)(grand |sub)?(totals?|sum|mean|average|median|sd|std)\W*(\(.*\))?")
_COMMON_WORD = re.compile(r"(?i)all|min|max|count")
"""What may name a summary, but is too often data to be doubted unless the numbers agree."""

_MOST_ROWS = 8
_MOST_COLUMNS = 12


def find(table: CsvTable, measured: list[np.ndarray], account: Account) -> list[int]:
    """The places of the summaries, given the values in each column of numbers.

    They are known by their numbers and a label. A row that has only one of the two is a fault.
    """
    count = len(table.rows)
    last = range(max(count - _MOST_ROWS, 2), count)
    values = np.transpose(measured[:_MOST_COLUMNS]).reshape(count, -1)
    for start in last:
        labels = {place: _labels(table, place, start) for place in range(start, count)}
        labelled = all(labels.values())
        if (labelled or len(labels) <= 2) and all(
            _summarises(values[place], values[:start], labels[place]) for place in labels
        ):
            lines = table.rows[start:].tolist()
            if labelled:
                account.skipped(lines, "as a summary of the rows above")
            else:
                cause = f"the numbers in {name_rows(lines)} summarise the rows above"
                account.bad_rows(f"{cause} (if they are data, move them up)", lines)
            return list(labels)
    if named := [place for place in last if _is_named(table.cells[: place + 1, 0])]:
        lines = table.rows[named].tolist()
        cause = f"{quoted(*table.cells[named, 0])} in {name_rows(lines)} could mark a summary"
        account.bad_rows(f"{cause}, though the numbers do not show it (if not, rename it)", lines)
    return named


def _labels(table: CsvTable, place: int, start: int) -> list[str]:
    """The words and blanks of a row that are not in their columns above `start`."""
    pairs = zip(table.cells[place], table.cells[:start].T, strict=True)
    return [cell for cell, above in pairs if np.isnan(any_number(cell)) and cell not in above]


def _is_named(column: np.ndarray) -> bool:
    """Whether the last cell alone names a summary. Among categories, "average" is one more."""
    name, above = column[-1].casefold(), column[:-1]
    if not _NAME.fullmatch(name) or name in map(str.casefold, above):
        return False
    return "total" in name or 2 * len(set(above)) > len(above)


def _summarises(row: np.ndarray, above: np.ndarray, labels: list[str]) -> bool:
    """Whether a row's numbers are one statistic of those above, as an example's would seldom be.

    If a label names a summary, most of the numbers are enough, and a likelier coincidence.
    """
    used = np.isfinite(row) & (np.isfinite(above).sum(axis=0) > 1)
    if not used.any():
        return False
    row, above = row[used], above[:, used]
    is_named = any(_NAME.fullmatch(label) or _COMMON_WORD.fullmatch(label) for label in labels)
    decimals = [len(np.format_float_positional(value).partition(".")[2]) for value in row]
    tolerance = 0.5 * 0.1 ** np.array(decimals) + 1e-3 * np.abs(row)  # All may have been rounded.
    with np.errstate(all="ignore"):
        quartiles = np.nanpercentile(above, [0, 25, 50, 75, 100], axis=0)
        counts = np.isfinite(above).sum(axis=0)
        sums = np.nansum(above, axis=0)
        deviations = [np.nanstd(above, axis=0, ddof=ddof) for ddof in (0, 1)]
        statistics = np.array([sums, sums / counts, counts, *deviations, *quartiles])
        agrees = np.abs(statistics - row) <= tolerance

        # The chance that an example comes as near: by the column's spread, or as those above do.
        spread = np.max([deviations[0], row - quartiles[-1], quartiles[0] - row], axis=0)
        is_near = np.abs(above - row) <= tolerance
        chances = np.clip(2 * tolerance / spread, is_near.mean(axis=0), 1)

        # Near their range, columns that move together are one coincidence and not several.
        scores = np.nan_to_num((above - sums / counts) / deviations[0])
        correlations = scores.T @ scores / len(above)
        copies = np.maximum((correlations**2).sum(axis=0), 1)
        chances = np.where(spread > deviations[0], chances, chances ** (1 / copies))
    chance = np.where(agrees, chances, 1).prod(axis=1)
    if is_named:
        mostly = agrees.mean(axis=1) > 0.5
        is_total = mostly[0] and "total" in "".join(labels).casefold()
        return bool(is_total or (mostly & (chance < 1e-2)).any())
    repeats_a_row = is_near.all(axis=1).any()
    return not repeats_a_row and bool((agrees.all(axis=1) & (chance < 1e-4)).any())
