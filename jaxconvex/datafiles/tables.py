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
"""The earlier wins a tie: a semicolon outranks the comma, which may be a decimal mark."""

_QUOTED = re.compile(r"""(?<!\w)(["']).*?\1(?!\w)""")
_PADDED = re.compile(r" *([;|,])\s*| *(\t) *")
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)|\d+ rows? selected\.?")
_COMMENT_MARK = re.compile(r"^# (?!of )")
"""What NumPy writes before a header, unlike the sign in "# of rooms"."""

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
        folded = _COMMENT_MARK.sub("", wanted).strip().casefold()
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
    _refuse_second_header(rows, heading, body)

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
    names[:, 0] = [_COMMENT_MARK.sub("", name) for name in names[:, 0]]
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


def _refuse_second_header(rows: dict[int, Cells], heading: list[int], body: list[int]) -> None:
    """The rows below other names, or the same in another order, cannot be read by position."""

    def names(row: int) -> Cells:
        return [cell.removeprefix("#").strip().casefold() for cell in rows[row][: _end(rows[row])]]

    headers = list(map(names, heading))
    known = {name for header in headers for name in header if name}
    for row in sorted(rows.keys() - set(body)):
        is_between = bool(body) and body[0] < row < body[-1]
        shared = [name for name in names(row) if name in known]
        if is_between and 2 * len(shared) > max(_end(rows[row]), 2) and names(row) not in headers:
            raise ValueError(
                f"row {row} is a second header, with other columns or another order "
                f"({quoted(*rows[row])}): give both parts the same columns, or split the file"
            )


def _find_separator(lines: list[str]) -> str:
    """That of a spreadsheet's `sep=` line, or the best of those that most lines use outside quotes.

    It gives most rows one width, then gives the header that width too, then leaves numbers whole.
    """
    if stated := re.match(r'"?sep=(.)', lines[0], re.IGNORECASE):
        return stated[1]

    def plain(line: str) -> str:
        return _PADDED.sub(r"\1\2", _QUOTED.sub("_", line.strip(" ")))

    filled = [line for line in lines if line.strip() and not line.startswith("# ")]
    sample = [plain(line) for line in filled[:: len(filled) // 200 + 1]]
    sample = [line for line in sample if re.search(r"\d", line)] or sample
    first_row = next((i for i, line in enumerate(lines[:100]) if re.search(r"\b\d", line)), 1)
    header = plain(lines[first_row - 1]).removeprefix("# ") if first_row else ""

    def fit(mark: str) -> tuple[bool, bool, bool]:
        split = re.compile(" +" if mark == " " else re.escape(mark)).split
        rows = list(map(split, sample))
        ((width, count),) = collections.Counter(map(len, rows)).most_common(1)
        with_digits = [cell for cells in rows for cell in cells[:20] if re.search(r"\d", cell)]
        are_numbers = np.isfinite(_numbers(with_digits)).sum() > 0.9 * len(with_digits)
        return 2 * count > len(rows), len(split(header)) == width > 1, bool(are_numbers)

    used = [mark for mark in SEPARATORS if 2 * sum(mark in line for line in sample) > len(sample)]
    return max(used, key=fit, default=",")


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
            spanned = lines[row - 1 : reader.line_num]
            if len(spanned) > 1 and _takes_in_a_row(spanned, separator, len(cells)):
                raise csv.Error("it takes in the next row")
            line = lines[row - 1]
            bare = _bare if "'" in line or '"' in line else str.strip
            if any(cells := list(map(bare, cells))):
                rows[row] = cells
            row = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"a quote seems not to be closed in row {row} ({error})") from None
    return rows


def _takes_in_a_row(lines: list[str], separator: str, width: int) -> bool:
    """Whether the first line of a row and a later one each look like a whole row."""
    first, *later = (line.replace('"', "").split(separator) for line in lines)
    alike = [cells for cells in later if _has_number(cells) or not _has_number(first)]
    return len(first) >= width and any(len(cells) >= width for cells in alike)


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
        self.counts = collections.Counter((j, row[j].casefold()) for row in witnesses for j in text)
        self.categories = {pair for pair, count in self.counts.items() if count >= least}

    def _is_foreign(self, cells: Cells) -> bool:
        """Whether a row holds no number and no category."""
        return not _has_number(cells) and self.categories.isdisjoint(_words(cells))

    def _words_among_numbers(self, cells: Cells) -> list[str]:
        filled = (cells[j] for j, _ in _words(cells[: self.width]) if self.is_numeric[j])
        return [cell for cell in filled if np.isnan(any_number(cell))]

    def is_remark(self, cells: Cells) -> bool:
        """Whether a row is a comment, or foreign with nothing like a number, such as '12 kg'."""
        if cells[0].startswith("# "):  # In a column of words, "# 1" is one more.
            is_rank = cells[0][2:].isdecimal() and not self.is_numeric[0]
            return not (is_rank and len(cells) > 1)
        is_bare_hash = cells[0] == "#" and len(cells) != self.width
        if is_bare_hash or _ROW_COUNT.fullmatch(" ".join(cells).strip()):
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
        if (steps > 0).all() and not (values % 1 > 0).any():
            for j, word in _words(cells):
                counts = {w: count for (k, w), count in self.counts.items() if k == j}
                if counts.pop(word, 0) == 1 and min(counts.values(), default=0) > 2:
                    return f"has rising whole numbers and the only {quoted(cells[j])}"
        if len(self.values) >= 10:
            low = np.fmin.reduce(self.values[1:])
            high = np.fmax.reduce(self.values[1:])
            from_middle = np.abs(values - (low + high) / 2)
            is_far = (low < high) & (from_middle > 2 * (high - low))
            if 2 * is_far.sum() > self.is_numeric.sum():
                return "has numbers far from those below"
        return None
