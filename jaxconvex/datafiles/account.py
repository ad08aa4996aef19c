"""What the user is told of a file: what was done to it, and what is wrong with it.

Rows are lines of the file and columns count from 1, so a message names what an editor shows.
"""

import shlex
from collections.abc import Sequence


class Account:
    """The record of one reading.

    A check that finds a fault which an option mends records both, and goes on as if that option had
    been given. So one refusal lists every such fault. Any other fault is a `ValueError` at once.
    """

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.faults: list[str] = []
        self.advice: list[str] = []

    def fault(self, cause: str, option: str, value: object = None) -> None:
        """Record a fault, and the option that mends it."""
        if value is not None:
            joint = "=" if str(value).startswith("-") else " "  # Or it would pass for an option.
            option += joint + shlex.quote(str(value))
        self.faults.append(cause)
        self.advice.append(option)

    def bad_rows(self, cause: str, rows: Sequence[int]) -> None:
        """Record a fault of some rows that can only be left out."""
        if len(rows) > 200:
            raise ValueError(f"{cause}: these are too many to leave out, so correct the file")
        self.fault(cause, "--drop-rows", ",".join(map(str, rows)))

    def skipped(self, lines: Sequence[int], why: str) -> None:
        """Note the lines, if any, that were left out."""
        if lines:
            noun = "line" if len(lines) == 1 else "lines"
            self.notes.append(f"Left out {noun} {listed(lines)}, {why}.")

    def spellings(self, groups: Sequence[Sequence[str]], place: str) -> None:
        """Note each category that is spelt in several ways."""
        for group in groups:
            if len(group) > 1:
                self.notes.append(f"Read {quoted(*group)} as one value in {place}.")

    def refusal(self, last: ValueError | None = None) -> str:
        """One line on the faults, and on the `last` one, if no option mends that."""
        causes = "; ".join(self.faults[:12])
        if len(self.faults) > 12:
            causes += "; and more"
        advice = " ".join(self.advice)
        if last is None:
            return f"{causes}. To read it, add: {advice}"
        if not causes:
            return str(last)
        return f"{causes}. Adding {advice} is not enough, since then {last}"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[object], most: int = 12) -> str:
    """Such as "a, b and c", or "a, b and 7 more" when there are too many to show."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def name_rows(rows: Sequence[int]) -> str:
    """Such as "row 4" or "3 rows (4, 7 and 9)"."""
    if len(rows) == 1:
        return f"row {rows[0]}"
    return f"{len(rows):,} rows ({listed(rows, most=20)})"


def quoted(*cells: str, most: int = 6) -> str:
    """Cells as messages show them: in quotes, and cut short if they are long."""
    shortened = [cell if len(cell) <= 40 else cell[:37] + "..." for cell in cells]
    return listed(list(map(repr, shortened)), most)
