"""The lines of a CSV file as numbers and labels, or a one-line error that says what to mend.

Frames here hold text. Their index is the line in the file and their columns count from 1, so a
message names what the user sees in an editor.
"""

import io
import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

__all__ = ["SEPARATORS", "Table", "two_classes"]

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
"""In the order they are tried: a semicolon outranks the comma, which may be a decimal mark."""

_MISSING = {"nan", "na", "n/a", "null", "?", "inf", "-inf"}


class Table:
    """The non-blank cells of a file, and the names of its columns if it has a header."""

    def __init__(
        self, lines: list[str], separator: str | None, decimal: str, header: str | None
    ) -> None:
        self.separator = separator or _find_separator(lines)
        self.decimal = decimal
        if self.separator == decimal:
            raise ValueError(f"{decimal!r} cannot be both --separator and --decimal")
        self.cells = _cells(lines, self.separator)
        _check_shape(self.cells)
        self.names: dict[int, str] = {}
        if header == "yes" or (header is None and _has_header(self.cells)):
            self.names, self.cells = self.cells.iloc[0].to_dict(), self.cells.iloc[1:]
        if self.cells.empty:
            raise ValueError("there is a header but no rows")
        if self.separator == " " and (self.cells.iloc[:, -1] == "").all():
            row = self.cells.index[0] - 1
            raise ValueError(
                "the header has more names than the rows have cells: remove a leading # and quote "
                f"names that hold spaces, or pass --skip {row}"
            )

    def describe(self, column: int) -> str:
        """A column as messages name it."""
        return f"column {column}" + (f" ({name!r})" if (name := self.names.get(column)) else "")

    def find(self, option: str, wanted: str) -> int:
        """The column with this name or, failing that, this number."""
        wanted = wanted.strip()
        found = [c for c, name in self.names.items() if name == wanted] or [
            c for c, name in self.names.items() if name.casefold() == wanted.casefold()
        ]
        if len(found) > 1:
            raise ValueError(f"columns {found} are all named {wanted!r}: give {option} a number")
        if found := found or [c for c in self.cells.columns if str(c) == wanted]:
            return found[0]
        names = f"the names are {_some(list(self.names.values()))}" if self.names else "no header"
        span = f"{self.cells.columns[0]} to {self.cells.columns[-1]}"
        raise ValueError(f"{option} {wanted!r} is not a column (the numbers are {span}; {names})")

    def numbers(self, columns: list[int], *, is_target: bool = False) -> np.ndarray:
        """These columns as finite float64 values."""
        self._check_named(columns)
        values = _parse(self.cells[columns].to_numpy(), self.decimal)
        self._refuse(~np.isfinite(values), columns, is_target)
        return values

    def labels(self, column: int) -> pd.Series:
        """This column as text, none of it empty."""
        self._check_named([column])
        self._refuse(self.cells[[column]].to_numpy() == "", [column], is_target=True)
        return self.cells[column]

    def _check_named(self, columns: list[int]) -> None:
        for column in columns:
            if self.names.get(column) == "":
                raise ValueError(
                    f"column {column} has no name in the header: name it, or if it numbers the "
                    f"rows pass --drop-column {column}"
                )

    def _refuse(self, bad: np.ndarray, columns: list[int], is_target: bool) -> None:
        if not bad.any():
            return
        i, j = np.argwhere(bad)[0]
        row, column = self.cells.index[i], columns[j]
        cell, other = self.cells.at[row, column], "," if self.decimal == "." else "."
        without = "another --target" if is_target else f"--drop-column {column}"
        mend = f"correct it, or pass --drop-rows {row} or {without}"
        if math.isfinite(_number(cell, other)):
            mend = f"if {other!r} is its decimal mark, pass --decimal {other}"
        elif i == 0 and self.names and not any(map(_is_number, self.cells.iloc[0])):
            mend = f"if the lines above are a title, pass --skip {row - 1}; otherwise {mend}"
        elif bad[:, j].all():
            as_labels = "a classification --loss" if is_target else f"--target {column}"
            mend = f"pass {without}" + f", or {as_labels} if it holds class labels" * bool(cell)
        what = f"holds {_short(cell)}, which is not a finite number" if cell else "is empty"
        raise ValueError(f"row {row}, {self.describe(column)} {what}: {mend}")


def two_classes(labels: pd.Series, where: str, decimal: str = ".") -> tuple[np.ndarray, str]:
    """Text labels, indexed by row, as -1 and +1, and a sentence that says which is which.

    Spellings of one number, or of one word in different cases, are one class. The larger number
    or the later word becomes +1.
    """

    def meaning(label: str) -> tuple[bool, float | str]:
        value = _number(label, decimal)
        word = unicodedata.normalize("NFKC", label).casefold()
        return (False, value) if math.isfinite(value) else (True, word)

    meanings = {label: meaning(label) for label in labels.unique()}
    rank = {m: i for i, m in enumerate(sorted(set(meanings.values())))}
    codes = labels.map({label: rank[m] for label, m in meanings.items()}).to_numpy(int)
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    names = labels.iloc[first].tolist()
    if len(names) != 2:
        row, rare = labels.index[first[counts.argmin()]], names[counts.argmin()]
        found = f"{len(names)} classes ({_some(names)}; the rarest, {_short(rare)}, in row {row})"
        mend = "choose a regression --loss or, in a table, another --target"
        if counts.min() == 1 and len(names) == 3:
            mend = f"correct that row or pass --drop-rows {row}, or {mend}"
        if len(names) == 1:
            found = f"only the class {_short(rare)}"
        raise ValueError(f"{where} has {found}, but this loss needs two: {mend}")
    if math.isfinite(_number(names[0], decimal)) and names[1].casefold() in _MISSING:
        row = labels.index[first[1]]
        raise ValueError(f"{where} has one class, and the missing label {names[1]!r} in row {row}")
    return 2.0 * codes - 1, (
        f"Label {names[1]!r} became +1 ({counts[1]:,} of the rows) "
        f"and {names[0]!r} became -1 ({counts[0]:,})."
    )


def _find_separator(lines: list[str]) -> str:
    """The first separator that most lines use outside quotes."""
    filled = [line for line in lines if line.strip()]
    sample = [re.sub(r'"[^"]*"', "_", line).strip() for line in filled[:: len(filled) // 200 + 1]]
    sample = [re.sub(r"([;|,])\s+", r"\1", line) for line in sample]
    sample = [line for line in sample if re.search(r"\d", line)] or sample
    used = (s for s in SEPARATORS.values() if 2 * sum(s in line for line in sample) > len(sample))
    return next(used, ",")


def _cells(lines: list[str], separator: str) -> pd.DataFrame:
    """Every cell as stripped text, without the rows and columns that are wholly blank."""
    for row, line in enumerate(lines, 1):
        if "\0" in line:  # pandas would cut the cell short there.
            raise ValueError(f"row {row} holds a NUL: remove it, or pass the file's --encoding")
    spaced = separator == " "
    width = 1 + max(len(line.split()) if spaced else line.count(separator) for line in lines)
    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(lines) + "\n"),
            sep=r"\s+" if spaced else separator,
            names=range(1, width + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError:
        frame = pd.DataFrame()
    if len(frame) != len(lines):  # A stray quote swallows the rows up to the next one.
        opens = re.compile(rf'(^|{re.escape(separator)})\s*"([^"]|"")*$').search
        where = next((f"row {i}" for i, line in enumerate(lines, 1) if opens(line)), "a row")
        raise ValueError(
            f"{where} opens a quote that it does not close: keep each row on one line, "
            "or leave its lines out with --drop-rows"
        )
    cells = np.frompyfunc(str.strip, 1, 1)(frame.to_numpy())
    filled = cells != ""
    if not filled.any():
        raise ValueError("there are no rows")
    frame = pd.DataFrame(cells, frame.index + 1, frame.columns, dtype=object)
    return frame.loc[filled.any(1), filled.any(0)]


def _check_shape(cells: pd.DataFrame) -> None:
    """Refuse a title, a row longer than the first, and a single column."""
    ends = ((cells.to_numpy() != "") * cells.columns.to_numpy()).max(1)
    usual = np.bincount(ends[1:] if len(ends) > 1 else ends)
    usual = np.flatnonzero(usual == usual.max())[-1]
    top = cells.index[0]
    if ends[0] < usual:
        title = cells.index[np.argmax(ends >= usual)] - 1
        raise ValueError(
            f"row {top} ends at column {ends[0]}, but most rows end at column {usual}: if it is "
            f"a title, pass --skip {title}; otherwise complete it, or check --separator"
        )
    if (longer := ends > ends[0]).any():
        row = cells.index[longer][0]
        raise ValueError(
            f"row {row} ends at column {ends[longer][0]}, but row {top} ends at column {ends[0]}: "
            f"correct it, or pass --drop-rows {row} or another --separator"
        )
    if cells.shape[1] == 1:
        raise ValueError("there is only one column: pass the --separator or --format of the file")


def _has_header(cells: pd.DataFrame) -> bool:
    """Whether the first row names the columns. A row that could be either is an error."""
    first, rest = cells.iloc[0], cells.iloc[1:51]
    numeric = np.array([_is_number(cell) for cell in first])
    numbers_below = np.array([2 * sum(map(_is_number, rest[c])) > len(rest) for c in rest])
    if not numeric.any():
        names = {c: name.casefold() for c, name in first.items() if name}
        recurs = any(name in map(str.casefold, rest[c]) for c, name in names.items())
        if not (recurs or len(set(names.values())) == 1 or set(names.values()) <= _MISSING):
            return True
        reason = "holds no number, but repeats a value or marks missing ones"
    elif (odd := ~numeric & numbers_below).any():
        column = first.index[odd][0]
        reason = f"has {_short(first[column])} above the numbers of column {column}"
    else:
        run = [int(cell) for cell in first[numeric] if cell.isdecimal() and len(cell) < 9]
        counts_up = len(run) == numeric.sum() and (np.diff(run) == 1).all()
        if not (counts_up and (len(run) > 2 or first.tolist() == ["0", "1"])):
            return False
        reason = "counts upwards, as numbered column names do"
    row = cells.index[0]
    raise ValueError(
        f"row {row} {reason}: pass --header yes if it is a header, --header no if it is data, "
        f"or --skip {row} if it is neither"
    )


def _is_number(cell: str) -> bool:
    return math.isfinite(_number(cell, ".")) or math.isfinite(_number(cell, ","))


def _number(cell: str, decimal: str) -> float:
    """The value of a cell, or NaN. Python's own grouping mark, the underscore, is refused."""
    if "_" in cell or (decimal != "." and "." in cell):
        return math.nan
    try:
        return float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _parse(cells: np.ndarray, decimal: str) -> np.ndarray:
    values = (_number(cell, decimal) for cell in cells.flat)
    return np.fromiter(values, np.float64, cells.size).reshape(cells.shape)


def _short(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _some(texts: Sequence[str]) -> str:
    return ", ".join(map(_short, texts[:6])) + (", ..." if len(texts) > 6 else "")
