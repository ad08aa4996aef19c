"""The columns of a CSV table as features and a target."""

import argparse
import re

import numpy as np

from jaxconvex.datafiles import cells, labels, summaries, tables
from jaxconvex.datafiles.account import Account, counted, listed, name_rows, quoted
from jaxconvex.datafiles.scaling import DENSE_LIMIT

_IDENTIFIER = re.compile(
    r"(?i:#?(idx|index|row.?(names?|id)?|unnamed: 0|(.*[\W_])?id)?)|.*[a-z]I[dD]"
)
"""The name, which may be empty, of a column that may only tell the rows apart."""


class _Column:
    """A column, counted from 1, with an entry for each row in each of its arrays.

    Attributes:
        values: The number in each cell, or NaN.
        words: Whether the cell holds neither a number nor a mark for a missing one.
        is_text: Whether it holds categories or free text, rather than numbers with a few slips.
        gaps: Whether the cell's value is missing.
    """

    def __init__(self, table: tables.CsvTable, number: int, decimal: str) -> None:
        self.number = number
        self.names = table.header[:, number - 1].tolist()
        self.is_named_as_identifier = any(map(_IDENTIFIER.fullmatch, self.names))
        self.text = table.cells[:, number - 1]
        self.values = cells.numbers(self.text, decimal)
        self.words = np.isnan(self.values) & ~self.holds(cells.MISSING_NUMBER)
        numbers = np.isfinite(self.values).sum()
        self.is_text = self.words.sum() > min(numbers, cells.FEW)
        self.gaps = self.holds(cells.MISSING if self.is_text else cells.MISSING_NUMBER)
        if np.isin(self.values[self.values < 0], cells.CODES_FOR_MISSING).all():
            self.gaps |= self.values < 0
        self.categories = cells.categories(self.text[~self.gaps] if self.is_text else [], decimal)

    def __str__(self) -> str:
        name = " / ".join(filter(None, self.names))
        return f"column {self.number} ({quoted(name)})" if name else f"column {self.number}"

    def holds(self, marks: frozenset[str]) -> np.ndarray:
        """Whether each cell holds one of these words, in any case."""
        found = np.isnan(self.values)
        found[found] = [cell.casefold() in marks for cell in self.text[found]]
        return found

    def example(self) -> str:
        """One of its words."""
        return quoted(self.text[self.words][0])

    @property
    def is_one_word(self) -> bool:
        return np.isnan(self.values[0]) and (self.text == self.text[0]).all()

    @property
    def distinct_share(self) -> float:
        """Its distinct cells for each row, or 0 if it holds fractions, which identify nothing."""
        if (self.values % 1 > 0).any():
            return 0
        return len(set(self.text)) / len(self.text)


def read(
    lines: list[str], options: argparse.Namespace, account: Account, *, classes: bool
) -> tuple[np.ndarray, np.ndarray, str]:
    """The features, the target, and the file's form. With `classes`, the target is -1 and +1."""
    table = tables.read(lines, account, separator=options.separator, header=options.header)
    dropped = sorted({table.find("--drop-column", name) for name in options.drop_column or ()})
    if dropped:
        account.notes.append(f"Left out {listed([_Column(table, n, '.') for n in dropped])}.")
    is_filled = (np.vstack([table.header, table.cells]) != "").any(axis=0)
    wanted = np.setdiff1d(np.flatnonzero(is_filled) + 1, dropped).astype(int)
    text = table.cells[:, wanted - 1]
    decimal = options.decimal or cells.decimal_mark(text, table.separator)
    if decimal == table.separator and not any(decimal in cell for cell in text.flat):
        raise ValueError(f"{decimal!r} cannot be both --separator and --decimal")
    columns = {number: _Column(table, number, decimal) for number in wanted.tolist()}
    measured = [c.values for c in columns.values() if not (c.is_text or c.is_named_as_identifier)]
    if places := summaries.find(table, measured, account):
        rest = np.delete(np.arange(len(table.rows)), places)
        table = table._replace(rows=table.rows[rest], cells=table.cells[rest])
        columns = {number: _Column(table, number, decimal) for number in columns}

    # Columns go before rows, so that no row is lost to a column which is left out anyway.
    features, target = _choose(columns, table, options, account)
    subject = f"{target}, {'the default --target' if options.target is None else 'the target'},"
    has_labels = target.is_text or labels.wanted(target.values, subject, options, account, classes)
    if has_labels:
        target.gaps &= ~target.holds(labels.not_missing(target.text, options.positive))
    numeric = [column for column in features if not column.is_text]
    textual = [column for column in features if column.is_text]
    kept = _without_slips(numeric if has_labels else [*numeric, target], table.rows, account)
    _check_text(textual, options.one_hot, account)
    kept = _complete([*features, target], table.rows, kept, account, drop=options.drop_incomplete)

    account.notes.append(f"The target is {target}.")
    y = target.values[kept]
    if has_labels:
        found = cells.categories(target.text[kept], decimal)
        y = labels.signs(found, table.rows[kept], subject, options.positive, account, classes)
    x = np.column_stack([_encoded(column, kept, account) for column in features])
    separator = tables.SEPARATORS.get(table.separator, repr(table.separator))
    form = f"{separator}-separated, {'with a' if table.header.size else 'no'} header"
    return x, y, f"{form}, decimal commas" if decimal == "," else form


def _choose(
    columns: dict[int, _Column],
    table: tables.CsvTable,
    options: argparse.Namespace,
    account: Account,
) -> tuple[list[_Column], _Column]:
    """The features and the target, which by default is the last column that is not left out."""
    kept = {table.find("--keep-column", name) for name in options.keep_column or ()}
    chosen = []
    if options.target is not None:
        number = table.find("--target", options.target)
        if number not in columns:
            raise ValueError(f"the --target, column {number}, is empty or a --drop-column")
        chosen.append(columns.pop(number))
    for number, column in reversed(columns.items()):
        if column.is_named_as_identifier and column.distinct_share > 0.9 and number not in kept:
            _check_identifier(column, table.rows, account)
        if number in kept:
            chosen.append(column)
        elif column.is_named_as_identifier and column.distinct_share == 1:
            account.notes.append(f"Left out {column}, an identifier.")
        elif chosen and column.is_one_word:
            account.notes.append(f"Left out {column}, which is the same in every row.")
        elif doubt := _doubt(column, options, is_target=not chosen, is_alone=len(chosen) < 2):
            subject = column if chosen else f"{column}, the default --target,"
            name = next(filter(None, column.names), number)
            account.fault(f"{subject} {doubt}", "--drop-column", name)
        else:
            chosen.append(column)
    if len(chosen) < 2:
        raise ValueError(". ".join(["a target and a feature must be left", *account.notes[-1:]]))
    target, *features = chosen
    return features[::-1], target


def _check_identifier(column: _Column, rows: np.ndarray, account: Account) -> None:
    """A word or a blank among an identifier's numbers is a fault: its row may be no example."""
    odd = np.isnan(column.values)
    if odd.any() and not column.is_text:
        bad = rows[odd].tolist()
        cause = f"{column} numbers the rows, but has {quoted(*column.text[odd])}"
        account.bad_rows(f"{cause} in {name_rows(bad)} (to keep that, pass --drop-column)", bad)


def _doubt(
    column: _Column, options: argparse.Namespace, *, is_target: bool, is_alone: bool
) -> str | None:
    """Why a column should probably be left out, if it should."""
    rows = len(column.text)
    texts = len(column.categories.names)
    if column.gaps.all() or (column.gaps.mean() > 0.5 and not options.drop_incomplete):
        return f"is missing in {column.gaps.sum():,} of the {rows:,} rows"
    if column.is_one_word:
        return f"has only the class {quoted(column.text[0])}"
    numbers = [name for name in column.categories.names if re.match(r"\W?\d", name)]
    units = {re.sub(r"-?\d[\d.,]*", "", name, count=1) for name in numbers}
    share_a_unit = len(numbers) == texts > 1 and len(units) == 1
    if len(numbers) > cells.FEW or share_a_unit:
        return f"holds units, dates or numbers mixed with text, such as {column.example()}"
    if texts > max(cells.FEW, rows / 2) or (texts == rows and not is_target):
        return f"holds {texts:,} different texts, such as {column.example()}"
    if column.names and not any(column.names):
        return "has no name in the header (if it is data, pass --keep-column)"
    counts_up = rows > 4 and (np.diff(column.values) == 1).all()
    is_long = rows > cells.FEW or counts_up
    leads_unnamed = not column.names and column.number == 1 and is_long and not is_alone
    may_identify = leads_unnamed or column.is_named_as_identifier
    if may_identify and column.distinct_share > 0.9:
        return "seldom repeats a value, like an identifier (if it is data, pass --keep-column)"
    return None


def _without_slips(numeric: list[_Column], rows: np.ndarray, account: Account) -> np.ndarray:
    """Whether each row is free of text in the columns of numbers. The others are a fault."""
    has_slip = np.zeros(len(rows), bool)
    for column in numeric:
        has_slip |= column.words
    if affected := [column for column in numeric if column.words.any()]:
        bad = rows[has_slip].tolist()
        examples = listed([column.example() for column in affected], most=3)
        place = f"the numbers of {listed(affected)} in {name_rows(bad)}"
        account.bad_rows(f"there is text among {place}, such as {examples}", bad)
    if has_slip.all():
        raise ValueError("no row of data is left")
    return ~has_slip


def _check_text(text: list[_Column], one_hot: bool, account: Account) -> None:
    entries = sum(len(column.text) * len(column.categories.names) for column in text)
    if entries > DENSE_LIMIT:
        size = f"{entries:,} entries, past the limit of {DENSE_LIMIT:,}"
        raise ValueError(f"one-hot encoding of {listed(text)} would make {size}: use --drop-column")
    if text and not one_hot:
        examples = listed([column.example() for column in text])
        account.fault(f"there is text in {listed(text)}, such as {examples}", "--one-hot")


def _complete(
    columns: list[_Column], rows: np.ndarray, kept: np.ndarray, account: Account, *, drop: bool
) -> np.ndarray:
    """Whether each row is `kept` and has every value. Unless `drop`, the others are a fault."""
    complete = kept & ~np.any([column.gaps for column in columns], axis=0)
    if affected := [column for column in columns if column.gaps[kept].any()]:
        if not complete.any():
            raise ValueError(f"every row lacks a value in {listed(affected)}: use --drop-column")
        first = affected[0]
        mark = first.text[first.gaps & kept][0]
        incomplete = rows[kept & ~complete].tolist()
        place = f"{name_rows(incomplete)}, in {listed(affected)}"
        account.notes.append(f"Left out as incomplete {place}.")
        if not drop:
            account.fault(f"values are missing ({quoted(mark)}) in {place}", "--drop-incomplete")
    return complete


def _encoded(column: _Column, kept: np.ndarray, account: Account) -> np.ndarray:
    """The kept rows as numbers, with a 0/1 feature for each value of a text column."""
    if not column.is_text:
        return column.values[kept]
    codes = column.categories.codes[kept[~column.gaps]]
    used = np.unique(codes)
    names = quoted(*(column.categories.names[code] for code in used))
    account.notes.append(f"One-hot encoded {column} as {counted(len(used), 'feature')} ({names}).")
    account.spellings(column.categories.spellings, str(column))
    return (codes[:, None] == used).astype(np.float64)
