"""The lines of a CSV file as a table: its cells, its header, and the notes around it."""

import collections
import csv
import math
import re
from typing import NamedTuple

import numpy as np

from jaxconvex.datafiles.account import Account, listed, name_rows, quoted
from jaxconvex.datafiles.cells import MISSING_NUMBER, any_number

SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
"""In the order they are tried: a semicolon outranks the comma, which may be a decimal mark."""

_QUOTED = re.compile(r"""(?<!\w)(["']).*?\1(?!\w)""")
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}

Cells = list[str]


class CsvTable(NamedTuple):
    """The line of each row, its cells, and the rows (often one, or none) that name the columns."""

    rows: np.ndarray
    cells: np.ndarray
    header: np.ndarray
    separator: str

    def find(self, option: str, wanted: str) -> int:
        """The number of the column that has this name or, failing that, this number."""
        names = dict(enumerate(self.header.T.tolist(), start=1))
        exact = [n for n in names if wanted in names[n]]
        folded = wanted.strip().casefold()
        any_case = [n for n in names if folded in map(str.casefold, names[n])]
        by_number = [n for n in names if str(n) == wanted]
        found = exact or any_case or by_number
        if not found:
            known = quoted(*self.header.flat, most=12) if self.header.size else f"1 to {len(names)}"
            raise ValueError(f"{option} {wanted!r} is not a column: they are {known}")
        if len(found) > 1:
            raise ValueError(f"columns {listed(found)} share one name: give {option} a number")
        return found[0]


def read(
    lines: list[str], account: Account, *, separator: str | None, header: str | None
) -> CsvTable:
    """The table in these lines. `separator` and `header` are the options of those names."""
    separator = separator or _find_separator(lines)
    rows = _split(lines, separator)
    usual = _UsualRow(list(rows.values()))
    heading, body = _heading_and_body(rows, usual, account, header=header, exact=separator == " ")
    account.skipped(sorted(rows.keys() - {*heading, *body}), "as notes and not data")

    width = max([usual.width, *(_end(rows[row]) for row in heading)])
    if longer := [row for row in body if _end(rows[row]) > width]:
        account.bad_rows(f"there are more than {width} cells in {name_rows(longer)}", longer)
        body = sorted(set(body) - set(longer))
    if not body:
        raise ValueError("no row of data is left")
    blanks = [""] * width
    padded = [(rows[row] + blanks)[:width] for row in heading + body]
    grid = np.array(padded, object, order="F")
    names, cells = np.split(grid, [len(heading)])
    return CsvTable(np.array(body), cells, names, separator)


def _heading_and_body(
    rows: dict[int, Cells], usual: "_UsualRow", account: Account, *, header: str | None, exact: bool
) -> tuple[list[int], list[int]]:
    """The lines of the header, and those of the data. For `exact`, see `find_header`."""
    heading = [] if header == "no" else usual.find_header(rows, exact=exact)
    top = min(heading, default=0)
    below = (row for row in rows if row > top and row not in heading)
    body = [row for row in below if not usual.is_remark(rows[row])]
    if not body:
        raise ValueError("there is a header but no rows")
    leading = [rows[row][0] for row in body]
    *earlier, last = (cell.casefold().removesuffix(":") for cell in leading)
    if len(earlier) > 1 and last in _SUMMARIES and last not in earlier:
        body.pop()

    first = body[0]
    before = first - 1
    above = rows.get(before, [])
    if not heading and _end(above) > 1 and not above[0].startswith("#"):
        first_cells = [rows[row][0] for row in body]
        if len(above) == usual.width - 1 and _are_row_names(first_cells):
            above.insert(0, "")
            heading = [before]
        else:
            cause = f"row {before} could be a title, or a header that does not fit the rows"
            account.fault(f"{cause}, which have {usual.width} cells", "--skip", before)
    if not heading and header is None and (sign := usual.header_sign(rows[first])):
        header = "yes"
        account.fault(f"row {first} {sign}, so it could be a header or data", "--header", header)
    if not heading and header == "yes":
        heading = [body.pop(0)]
    return heading, body


def _find_separator(lines: list[str]) -> str:
    """That of a spreadsheet's `sep=` line, or the first that most lines use outside quotes."""
    if stated := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE):
        return stated[1]
    filled = [line.strip() for line in lines if line.strip() and not line.startswith("# ")]
    stride = len(filled) // 200 + 1
    sample = [_QUOTED.sub("_", line) for line in filled[::stride]]
    sample = [re.sub(r"([;|,])\s+", r"\1", line) for line in sample]  # Padding separates nothing.
    sample = [line for line in sample if re.search(r"\d", line)] or sample
    for mark in SEPARATORS:
        with_mark = [line for line in sample if mark in line]
        if 2 * len(with_mark) > len(sample):
            return mark
    return ","


def _split(lines: list[str], separator: str) -> dict[int, Cells]:
    """The bare cells of each row that is not blank, by the line on which it starts."""
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    quotes_used = _QUOTED.findall("\n".join(lines[:1000]))
    quote = max("\"'", key=quotes_used.count)
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)
    rows, row = {}, 1
    try:
        for cells in reader:
            # A cell may span lines, but one that holds a row's worth of separators has eaten rows.
            spans_lines = reader.line_num > row
            if spans_lines and "".join(cells).count(separator) >= len(cells) - 1:
                raise csv.Error("it takes in the next row")
            line = lines[row - 1]
            bare = _bare if "'" in line or '"' in line else str.strip
            if any(cells := list(map(bare, cells))):
                rows[row] = cells
            row = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"a quote seems not to be closed in row {row} ({error})") from None
    return rows


def _bare(cell: str) -> str:
    """Without spaces around it, or quotes of the kind that the file uses less."""
    cell = cell.strip()
    return cell[1:-1] if cell[:1] in "\"'" and _QUOTED.fullmatch(cell) else cell


def _end(cells: Cells) -> int:
    """The number of the last column that a row fills."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return end


def _words(cells: Cells) -> list[tuple[int, str]]:
    """The place and the lower case of each cell that is not a missing value."""
    folded = map(str.casefold, cells)
    return [(j, cell) for j, cell in enumerate(folded) if cell not in MISSING_NUMBER]


def _numbers(cells: Cells) -> np.ndarray:
    """The number in each cell, or NaN."""
    return np.array(list(map(any_number, cells)))


def _has_number(cells: Cells) -> bool:
    return any(math.isfinite(any_number(cell)) for cell in cells)


def _are_row_names(cells: Cells) -> bool:
    """Whether these are distinct words or rising whole numbers, above which R writes no name."""
    values = _numbers(cells)
    if len(set(cells)) < len(cells):
        return False
    return not (any(np.diff(values) <= 0) or any(values % 1 > 0))


class _UsualRow:
    """What the rows of data look like: their width, their numbers and their categories."""

    def __init__(self, rows: list[Cells]) -> None:
        ends = collections.Counter(map(_end, rows))
        self.width = max(ends, key=lambda end: (end * ends[end], end), default=0)
        if self.width < 2:
            hint = "there is only one column: pass the file's --separator or --format"
            raise ValueError(hint if rows else "there are no rows")
        full = [cells for cells in rows if _end(cells) == self.width]
        self.values = np.array([_numbers(cells[: self.width]) for cells in full[:100]])
        self.is_numeric = np.isfinite(self.values).mean(axis=0) >= 0.5
        # A category stands beside numbers or, in a table that has none, occurs twice.
        if self.is_numeric.any():
            witnesses = list(filter(_has_number, full))
            least = 1
        else:
            witnesses = full
            least = 2
        text = np.flatnonzero(~self.is_numeric).tolist()
        counts = collections.Counter((j, cells[j].casefold()) for cells in witnesses for j in text)
        self.categories = {pair for pair in counts if counts[pair] >= least}

    def _is_foreign(self, cells: Cells) -> bool:
        """Whether a row holds no number and no category."""
        return not _has_number(cells) and self.categories.isdisjoint(_words(cells))

    def _words_among_numbers(self, cells: Cells) -> list[str]:
        filled = (cells[j] for j, _ in _words(cells[: self.width]) if self.is_numeric[j])
        return [cell for cell in filled if np.isnan(any_number(cell))]

    def is_remark(self, cells: Cells) -> bool:
        """Whether a row is a comment, or foreign with nothing like a number, such as '12 kg'."""
        is_bare_hash = cells[0] == "#" and len(cells) != self.width
        if cells[0].startswith("# ") or is_bare_hash:
            return True
        if not self._is_foreign(cells) or any(re.match(r"\W*\d", cell) for cell in cells):
            return False
        # A full row with gaps in place of its numbers may be the only one of its category.
        return (
            _end(cells) < self.width or not _words(cells) or bool(self._words_among_numbers(cells))
        )

    def find_header(self, rows: dict[int, Cells], *, exact: bool) -> list[int]:
        """Of the rows above the first faultless one, those that name the most columns.

        With `exact`, a header has no more cells than the rows: spaces may have split a name.
        """
        named = {}
        for row, cells in rows.items():
            if not self._is_foreign(cells):
                if _end(cells) >= self.width and not self._words_among_numbers(cells):
                    break
            elif len(cells) == self.width or (len(cells) > self.width and not exact):
                names = _words(cells[: self.width])
                surplus = _words(cells[self.width :])
                named[row] = len(names), -len(surplus)
        best = max(named.values(), default=(0, 0))
        return [row for row in named if named[row] == best and best[0] > 1]

    def header_sign(self, cells: Cells) -> str | None:
        """Why a first row that could be data could also be a header, if it could."""
        if len(cells) < self.width:
            return None
        if words := self._words_among_numbers(cells):
            return f"has {quoted(words[0])} above a column of numbers"
        values = _numbers(cells[: self.width])
        steps = np.diff(values[np.isfinite(values)])
        names_two_columns = cells in (["0", "1"], ["", "0", "1"])
        if (len(steps) > 1 or names_two_columns) and (steps == 1).all():
            return "counts upwards, as numbered column names do"
        if len(self.values) >= 10:
            low = np.fmin.reduce(self.values[1:])
            high = np.fmax.reduce(self.values[1:])
            from_middle = np.abs(values - (low + high) / 2)
            is_far = (low < high) & (from_middle > 2 * (high - low))
            if 2 * is_far.sum() > self.is_numeric.sum():
                return "has numbers far from those below"
        return None
