"""What the text of a cell means: a number, a missing value or a category."""

import collections
import contextlib
import itertools
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxconvex.datafiles.account import quoted

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "inf", "-inf"})
"""What stands for a missing value in any column, in lower case."""

MISSING_NUMBER = MISSING | {"none", "-", "--", "."}
"""The same in a column of numbers. Among words, "none" and "-" are categories."""

CODES_FOR_MISSING = (-999, -9999)
"""The same among numbers of which no other is negative."""

FEW = 20
"""Up to this many distinct values can pass for categories, whatever they look like."""

_TRUTHS = {"false": 0.0, "true": 1.0}

_WHOLE = re.compile(r"-?[1-9]\d{0,2}")

_NEGATIVE = re.compile(r"\((\d[\d.,]*[.,]\d+)\)|(\d[\d.,]*[.,]\d+)-")
"""As accountants write one: (1.50) or 1.50-."""

_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\s])\d{3}(\1\d{3})*(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\s])\d{3}(\1\d{3})*(,\d*)?"),
}
"""For each decimal mark, a number with thousands marks."""


def number(cell: str, decimal: str = ".") -> float:
    """The finite value of a cell, or NaN."""
    cell = cell.replace("\N{MINUS SIGN}", "-").replace("\N{FULLWIDTH FULL STOP}", ".")
    if negative := _NEGATIVE.fullmatch(cell):
        cell = "-" + (negative[1] or negative[2])
    if grouped := _GROUPED[decimal].fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    if "_" in cell or (decimal == "," and "." in cell):  # `float` would let these pass.
        return math.nan
    try:
        value = float(cell.replace(decimal, "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def any_number(cell: str) -> float:
    """The value of a cell with either decimal mark, or NaN."""
    value = number(cell, ".")
    return number(cell, ",") if math.isnan(value) else value


def numbers(column: np.ndarray, decimal: str) -> np.ndarray:
    """The `number` in each cell. A column of true and false holds 1 and 0."""
    if decimal == "." and "_" not in "".join(column):
        with contextlib.suppress(ValueError):  # NumPy is quicker, if every cell is plain.
            values = column.astype(np.float64)
            return np.where(np.isfinite(values), values, np.nan)
    distinct = set(column)
    if {cell.casefold() for cell in distinct} - MISSING <= _TRUTHS.keys():
        return np.array([_TRUTHS.get(cell.casefold(), np.nan) for cell in column])
    value_of = {cell: number(cell, decimal) for cell in distinct}
    fractions = {cell for cell in distinct if decimal in cell}
    grouped = set(filter(_GROUPED[decimal].fullmatch, distinct))
    if fractions and not fractions & grouped:  # Beside 1.5, the comma of 2,125 may be a slip.
        value_of |= dict.fromkeys(grouped, np.nan)
    return np.array([value_of[cell] for cell in column])


def decimal_mark(cells: np.ndarray, separator: str) -> str:
    """The mark that makes numbers of more cells. A file that leaves it open is refused."""
    with_a_mark = (cell for cell in cells.flat if "." in cell or "," in cell)
    marked = list(itertools.islice(with_a_mark, 10_000))
    with_point, with_comma = (
        {cell for cell in marked if math.isfinite(number(cell, mark))} for mark in ".,"
    )
    if with_point != with_comma:
        return "," if len(with_comma) > len(with_point) else "."
    # Semicolons are the separator where 1.234 is over a thousand. Elsewhere the sign is a column
    # with 199 beside it, since a program that writes 199 for 199.000 also writes 1.5 for 1.500.
    mixed = (
        not with_point.isdisjoint(column) and any(map(_WHOLE.fullmatch, column))
        for column in cells.T
    )
    may_group = separator == ";" or (separator != "," and bool(with_point) and any(mixed))
    if doubtful := [cell for cell in with_point if "," in cell or may_group]:
        raise ValueError(
            f"{quoted(min(doubtful))} could have a decimal mark or a thousands mark: "
            "say which is the decimal one, with --decimal . or --decimal ,"
        )
    return "."


def meaning(cell: str, decimal: str = ".") -> float | str:
    """What spellings of one category share: a number, or a word without case or a full stop."""
    value = number(cell, decimal)
    return value if math.isfinite(value) else _word(cell).casefold()


def _word(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().removesuffix(".")


def _case_matters(spellings: collections.Counter[str]) -> bool:
    """Whether these are codes, such as AA and Aa, of which several are common, and not one word."""
    others = spellings.total() - max(spellings.values())
    if others < max(2, spellings.total() / 10):
        return False
    word = next(iter(spellings)).lower()
    is_word = len(set(filter(str.isalpha, word))) > 2 or word == "no"
    usual = {word, word.upper(), word.title(), word.capitalize()}
    return not (is_word and spellings.keys() <= usual)


class Categories(NamedTuple):
    """The distinct values of some cells: numbers in rising order, then words in alphabetical.

    Each cell has a code, which is its category's place. A category's name is its first spelling.
    """

    codes: np.ndarray
    meanings: list[float | str]
    names: list[str]
    counts: np.ndarray
    spellings: list[list[str]]


def categories(cells: Sequence[str] | np.ndarray, decimal: str = ".") -> Categories:
    """Group cells by their `meaning`, but keep apart the codes whose case matters."""
    tally = collections.Counter(cells)
    meaning_of = {cell: meaning(cell, decimal) for cell in tally}
    words: dict[float | str, collections.Counter] = collections.defaultdict(collections.Counter)
    for cell, count in tally.items():
        words[meaning_of[cell]][_word(cell)] += count
    apart = {m for m in words if isinstance(m, str) and _case_matters(words[m])}
    meaning_of |= {cell: _word(cell) for cell in tally if meaning_of[cell] in apart}
    meanings = sorted(set(meaning_of.values()), key=lambda m: (isinstance(m, str), m))
    code_of = {m: code for code, m in enumerate(meanings)}
    codes = np.array([code_of[meaning_of[cell]] for cell in cells], int)
    spellings: list[list[str]] = [[] for _ in meanings]
    for cell in tally:
        spellings[code_of[meaning_of[cell]]].append(cell)
    names = [group[0] for group in spellings]
    return Categories(codes, meanings, names, np.bincount(codes), spellings)
