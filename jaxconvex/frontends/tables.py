"""The lines of a CSV file as columns of text: its separator, its shape and its header.

Rows are lines of the file and columns count from 1, so a message names what an editor shows.
"""

import dataclasses
import functools
import io
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from jaxconvex.frontends import cells
from jaxconvex.frontends.refusals import Refusal, bad_rows, listed, name_rows, quoted

__all__ = ["Column", "Table", "name_columns"]

_SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
"""In the order they are tried: a semicolon outranks the comma, which may be a decimal mark."""

_SHORT_DEFAULT_HEADERS = (["0", "1"], ["", "0", "1"])
"""What pandas writes above two unnamed columns, without and with the index."""


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One column of a table.

    Attributes:
        number: Its position, from 1.
        name: Its cell in the header, or None if there is no header.
        text: Its other cells, as an array of strings.
        decimal: The decimal mark.
    """

    number: int
    name: str | None
    text: np.ndarray
    decimal: str

    def __str__(self) -> str:
        return name_columns([self])

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The number in each cell, or NaN."""
        return cells.numbers(self.text, self.decimal)

    @functools.cached_property
    def words(self) -> np.ndarray:
        """A mask of the cells that hold neither a number nor a mark for a missing one."""
        return np.isnan(self.values) & ~self.holds(cells.MISSING_NUMBER)

    @functools.cached_property
    def is_text(self) -> bool:
        """Whether it holds categories or free text, rather than numbers with some slips."""
        words = self.words.sum()
        numbers = self.values[~np.isnan(self.values)]
        if words > len(numbers):
            return True
        # Such as the doors of a car: 2, 3, 4 and "more".
        return bool(words > cells.FEW and len(np.unique(numbers)) <= cells.FEW)

    @functools.cached_property
    def gaps(self) -> np.ndarray:
        """A mask of the cells whose value is missing."""
        return self.holds(cells.MISSING if self.is_text else cells.MISSING_NUMBER)

    @functools.cached_property
    def categories(self) -> cells.Categories:
        """The distinct values that are not missing."""
        return cells.categories(self.text[~self.gaps], self.decimal)

    def holds(self, marks: Collection[str]) -> np.ndarray:
        """A mask of the cells that hold one of these words, in any case."""
        mask = np.isnan(self.values)
        mask[mask] = [cell.casefold() in marks for cell in self.text[mask]]
        return mask


def name_columns(columns: Sequence[Column]) -> str:
    """Such as "column 2" or "columns 1 ('id') and 4 ('sex')"."""
    names = [f"{c.number} ({quoted(c.name)})" if c.name else c.number for c in columns]
    noun = "column" if len(columns) == 1 else "columns"
    return f"{noun} {listed(names)}"


class Table:
    """The rows and columns of a file that are not wholly blank.

    Attributes:
        rows: The line number of each row under the header.
        columns: The columns, from left to right.
        form: How the file is written, such as "comma-separated, no header".
    """

    def __init__(
        self, lines: list[str], *, separator: str | None, decimal: str, header: str | None
    ) -> None:
        separator = separator or _find_separator(lines)
        frame = _split(lines, separator)
        if separator == decimal and not _has_quoted_decimals(frame, decimal):
            raise ValueError(f"{decimal!r} cannot be both --separator and --decimal")
        _check_shape(frame)

        self._has_header = _has_header(frame) if header is None else header == "yes"
        names = {}
        if self._has_header:
            names = frame.iloc[0].to_dict()
            _check_header(frame, separator)
            frame = frame.iloc[1:]

        self.rows = frame.index.to_numpy()
        self.columns = [
            Column(number=int(number), name=names.get(number), text=text, decimal=decimal)
            for number, text in zip(frame.columns, frame.to_numpy().T, strict=True)
        ]
        separator_name = _SEPARATORS.get(separator, repr(separator))
        self.form = f"{separator_name}-separated, {'with a' if names else 'no'} header"

    def find(self, option: str, wanted: str) -> Column:
        """The column with this name or, failing that, this number."""
        wanted = wanted.strip()
        found = self._matches(wanted)
        if len(found) == 1:
            return found[0]
        if found:
            numbers = listed([column.number for column in found])
            raise ValueError(f"columns {numbers} are all named {wanted!r}: give {option} a number")
        span = f"{self.columns[0].number} to {self.columns[-1].number}"
        names = "no header"
        if self._has_header:
            names = "the names are " + listed([quoted(c.name or "") for c in self.columns])
        raise ValueError(f"{option} {wanted!r} is not a column (the numbers are {span}; {names})")

    def argument_for(self, column: Column) -> str:
        """What to type so that `find` gives this column. Its number may be another's name."""
        if column.name and column.name.isprintable() and self._matches(column.name) == [column]:
            return column.name
        if column.name == "" and self._matches(str(column.number)) != [column]:
            return ""
        return str(column.number)

    def _matches(self, wanted: str) -> list[Column]:
        exact = [column for column in self.columns if column.name == wanted]
        any_case = [c for c in self.columns if c.name and c.name.casefold() == wanted.casefold()]
        by_number = [column for column in self.columns if str(column.number) == wanted]
        return exact or any_case or by_number


def _find_separator(lines: list[str]) -> str:
    """The first separator that most lines use outside quotes."""
    filled = [line for line in lines if line.strip()]
    stride = len(filled) // 200 + 1
    sample = [re.sub(r'"[^"]*"', "_", line).strip() for line in filled[::stride]]
    sample = [re.sub(r"([;|,])\s+", r"\1", line) for line in sample]  # Padding separates nothing.
    with_digits = [line for line in sample if re.search(r"\d", line)]
    sample = with_digits or sample
    for separator in _SEPARATORS:
        uses = sum(separator in line for line in sample)
        if 2 * uses > len(sample):
            return separator
    return ","


def _split(lines: list[str], separator: str) -> pd.DataFrame:
    """Every cell as stripped text, indexed by line and column, without blank rows and columns."""
    for row, line in enumerate(lines, start=1):
        if "\0" in line:  # pandas would cut the cell short there.
            raise ValueError(f"row {row} holds a NUL: remove it, or pass the file's --encoding")
    if separator == " ":
        pattern = r"\s+"
        width = 1 + max(len(line.split()) for line in lines)
    else:
        pattern = separator
        width = 1 + max(line.count(separator) for line in lines)
    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(lines) + "\n"),
            sep=pattern,
            names=range(1, width + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        raise _open_quotes(lines, separator) from None
    if len(frame) != len(lines):  # A stray quote swallows the rows up to the next one.
        raise _open_quotes(lines, separator)

    text = np.frompyfunc(str.strip, 1, 1)(frame.to_numpy())
    filled = text != ""
    if not filled.any():
        raise ValueError("there are no rows")
    frame = pd.DataFrame(text, index=frame.index + 1, columns=frame.columns, dtype=object)
    return frame.loc[filled.any(axis=1), filled.any(axis=0)]


def _open_quotes(lines: list[str], separator: str) -> ValueError:
    """The error that names the rows which end inside a quoted cell."""
    unclosed = re.compile(rf'(^|{re.escape(separator)})\s*"([^"]|"")*$')
    rows = [
        row
        for row, line in enumerate(lines, start=1)
        if line.count('"') % 2 and unclosed.search(line)
    ]
    if not rows:
        return ValueError("a quote is not closed on the line that opens it")
    return bad_rows(rows, f"a quote is not closed on the line that opens it, in {name_rows(rows)}")


def _has_quoted_decimals(frame: pd.DataFrame, decimal: str) -> bool:
    """Whether some number kept its decimal mark when the lines were split at that same mark."""
    return any(decimal in cell and cells.is_number(cell) for cell in frame.to_numpy().flat)


def _check_shape(frame: pd.DataFrame) -> None:
    """Refuse a title, rows longer than the first, and a single column."""
    filled = frame.to_numpy() != ""
    ends = (filled * frame.columns.to_numpy()).max(axis=1)  # The last filled column of each row.
    counts = np.bincount(ends[1:] if len(ends) > 1 else ends)
    usual_end = np.flatnonzero(counts == counts.max())[-1]
    top = frame.index[0]

    if ends[0] < usual_end:
        first_full_row = frame.index[np.argmax(ends >= usual_end)]
        raise Refusal(
            f"row {top} ends at column {ends[0]}, like a title, "
            f"but most rows end at column {usual_end}",
            {"skip": int(first_full_row) - 1},
        )
    if frame.shape[1] == 1 or ends[0] == usual_end == 1:
        raise ValueError("there is only one column: pass the --separator or --format of the file")
    if longer := frame.index[ends > ends[0]].tolist():
        raise bad_rows(
            longer, f"row {top} ends at column {ends[0]}, but there is more in {name_rows(longer)}"
        )


def _check_header(frame: pd.DataFrame, separator: str) -> None:
    """Refuse a header with no rows under it, or one that spaces have split into too many names."""
    if len(frame) == 1:
        raise ValueError("there is a header but no rows")
    last_column = frame.iloc[1:, -1]
    if separator == " " and (last_column == "").all():
        raise Refusal(
            "the header has more names than the rows have cells, "
            "as when it starts with # or a name holds a space",
            {"skip": int(frame.index[0])},
        )


def _has_header(frame: pd.DataFrame) -> bool:
    """Whether the first row names the columns. A row that could be either is refused."""
    row = frame.index[0]
    first = frame.iloc[0]
    below = frame.iloc[1:51]

    def either(reason: str, *, likely_header: bool) -> Refusal:
        likely, unlikely = ("a header", "data") if likely_header else ("data", "a header")
        fault = f"row {row} {reason}, so it is probably {likely}, but could be {unlikely}"
        return Refusal(fault, {"header": "yes" if likely_header else "no"})

    numbers = [cell for cell in first if cells.is_number(cell)]
    above_numbers = {
        column: cell
        for column, cell in first.items()
        if not cells.is_number(cell) and 2 * sum(map(cells.is_number, below[column])) > len(below)
    }
    names = {c: cell for c, cell in above_numbers.items() if cell.casefold() not in cells.MISSING}

    if not numbers:
        if _are_names(first, below):
            return True
        reason = "holds no number, but repeats a value or marks missing ones"
        raise either(reason, likely_header=bool(names))
    if names:
        column, name = next(iter(names.items()))
        reason = f"has {quoted(name)} above the numbers of column {column}"
        raise either(reason, likely_header=True)
    if _count_upwards(numbers) and (len(numbers) > 2 or first.tolist() in _SHORT_DEFAULT_HEADERS):
        raise either("counts upwards, as numbered column names do", likely_header=True)
    if above_numbers.get(first.index[0]) == "":
        raise either("starts with an empty cell", likely_header=False)
    return False


def _are_names(first: pd.Series, below: pd.DataFrame) -> bool:
    """Whether a row of words differs from the rows below, and from a row of missing values."""
    names = {column: cell.casefold() for column, cell in first.items() if cell}
    recurs = any(name in map(str.casefold, below[column]) for column, name in names.items())
    distinct = set(names.values())
    return not recurs and len(distinct) > 1 and not distinct <= cells.MISSING


def _count_upwards(numbers: list[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 9 for cell in numbers):
        return False
    steps = np.diff([int(cell) for cell in numbers])
    return bool((steps == 1).all())
