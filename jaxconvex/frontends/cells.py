"""What the text of a cell means: a number, a missing value or a category."""

import math
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

__all__ = [
    "FEW",
    "MISSING",
    "MISSING_NUMBER",
    "Categories",
    "categories",
    "is_number",
    "meaning",
    "number",
    "numbers",
]

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "inf", "-inf"})
"""What stands for a missing value in any column, in lower case."""

MISSING_NUMBER = MISSING | {"none", "-", "--", "."}
"""The same in a column of numbers. Among words, "none" and "-" are categories."""

FEW = 20
"""Up to this many distinct values can pass for categories, whatever they look like."""


def number(cell: str, decimal: str = ".") -> float:
    """The finite value of a cell, or NaN."""
    if "_" in cell:  # Python would take it for a thousands mark.
        return math.nan
    if decimal != "." and "." in cell:
        return math.nan
    try:
        value = float(cell.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """The `number` in each cell of a column."""
    if decimal == "." and "_" not in "".join(cells):
        try:
            values = cells.astype(np.float64)
        except ValueError:
            pass
        else:
            return np.where(np.isfinite(values), values, np.nan)
    value_of = {cell: number(cell, decimal) for cell in set(cells)}
    return np.array([value_of[cell] for cell in cells], np.float64)


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return math.isfinite(number(cell, ".")) or math.isfinite(number(cell, ","))


def meaning(cell: str, decimal: str = ".") -> float | str:
    """What two spellings of one category share: a number, or a word without its case."""
    value = number(cell, decimal)
    if math.isfinite(value):
        return value
    return unicodedata.normalize("NFKC", cell).casefold()


class Categories(NamedTuple):
    """The distinct values of some cells: numbers in rising order, then words in alphabetical.

    Attributes:
        codes: For each cell, the position of its category.
        meanings: For each category, its `meaning`.
        names: For each category, its first spelling.
        counts: For each category, how many cells hold it.
    """

    codes: np.ndarray
    meanings: list[float | str]
    names: list[str]
    counts: np.ndarray

    @property
    def mostly_distinct(self) -> bool:
        """Whether there are many, and few of them repeat, as with names or dates."""
        return len(self.names) > max(FEW, len(self.codes) / 2)


def categories(cells: Iterable[str], decimal: str = ".") -> Categories:
    """Group cells by their `meaning`. Among three or more, "yes." joins "yes"."""
    cells = list(cells)
    meaning_of = {cell: meaning(cell, decimal) for cell in set(cells)}
    distinct = set(meaning_of.values())
    if len(distinct) > 2:
        for cell, word in meaning_of.items():
            if isinstance(word, str) and word.removesuffix(".") in distinct:
                meaning_of[cell] = word.removesuffix(".")

    meanings = sorted(set(meaning_of.values()), key=lambda m: (isinstance(m, str), m))
    code_of = {m: code for code, m in enumerate(meanings)}
    codes = np.array([code_of[meaning_of[cell]] for cell in cells], int)
    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    return Categories(codes, meanings, names=[cells[i] for i in firsts], counts=counts)
