"""The columns of a CSV table as features and a target.

Each check refuses every fault of its kind at once. Columns are checked before rows, so that no row
is lost to a column which is left out anyway.
"""

import argparse
import math

import numpy as np
import pandas as pd

from jaxconvex.frontends import cells
from jaxconvex.frontends.labels import Labels
from jaxconvex.frontends.preprocessing import DENSE_LIMIT, Dataset, describe_size
from jaxconvex.frontends.refusals import (
    MOST_DROPPED_ROWS,
    Refusal,
    bad_rows,
    counted,
    listed,
    name_rows,
    quoted,
)
from jaxconvex.frontends.tables import Column, Table, name_columns

__all__ = ["read"]


def read(lines: list[str], options: argparse.Namespace, *, classes: bool) -> Dataset:
    """The unscaled data. With `classes` or `--positive`, y is -1 and +1."""
    decimal = options.decimal or "."
    table = Table(lines, separator=options.separator, decimal=decimal, header=options.header)
    features, target, dropped = _select(table, options)
    text_features = [column for column in features if column.is_text]
    numeric = [column for column in features if not column.is_text]
    wants_signs = classes or options.positive is not None
    has_labels = wants_signs or target.is_text

    gaps = {column: column.gaps for column in features}
    if has_labels:
        gaps[target] = _missing_labels(target, options.positive)
    else:
        gaps[target] = target.gaps
        numeric.append(target)

    _check_decimal_mark(features if wants_signs else [*features, target])
    _check_columns(table, gaps, target, options)
    _check_numbers(table, numeric)
    _check_text(table, text_features, one_hot=bool(options.one_hot))
    complete, gap_notes = _complete_rows(table, gaps, drop=bool(options.drop_incomplete))

    target_notes = [f"The target is {target}."]
    if has_labels:
        role = "the default --target" if options.target is None else "the target"
        labels = Labels(
            cells=target.text[complete].tolist(),
            rows=table.rows[complete].tolist(),
            subject=f"{target}, {role},",
            decimal=decimal,
        )
        if not wants_signs:
            raise labels.not_numbers()
        y, sentence = labels.signs(options.positive)
        target_notes.append(sentence)
    else:
        y = target.values[complete]

    x, encoding_notes = _encode(features, complete)
    notes = [f"Read {describe_size(x)} from {options.data} ({table.form})."]
    notes += target_notes + encoding_notes
    if dropped:
        notes.append(f"Left out {name_columns(dropped)}, as asked.")
    return Dataset(x, y, notes + gap_notes)


def _select(table: Table, options: argparse.Namespace) -> tuple[list[Column], Column, list[Column]]:
    """The features, the target, and the columns that are left out."""
    unwanted = {table.find("--drop-column", name) for name in options.drop_column or ()}
    dropped = [column for column in table.columns if column in unwanted]
    kept = [column for column in table.columns if column not in unwanted]
    if len(kept) < 2:
        raise ValueError("--drop-column must leave a target and at least one feature")
    target = kept[-1] if options.target is None else table.find("--target", options.target)
    if target in unwanted:
        raise ValueError(f"{target} is both the --target and a --drop-column")
    features = [column for column in kept if column is not target]
    return features, target, dropped


def _missing_labels(target: Column, positive: str | None) -> np.ndarray:
    """A mask of the missing labels. "NA" is a class beside one other word, or if asked for."""
    empty = target.text == ""
    classes = cells.categories(target.text[~empty], target.decimal).meanings
    if len(classes) == 2:
        is_marked_number = isinstance(classes[0], float) and classes[1] in cells.MISSING
        return target.gaps if is_marked_number else empty
    if positive:
        return target.gaps & ~target.holds({positive.casefold()})
    return target.gaps


def _check_decimal_mark(columns: list[Column]) -> None:
    """Refuse the decimal mark if the other one would make numbers of more cells."""
    mark = columns[0].decimal
    other = "," if mark == "." else "."
    gained = {
        column: [cell for cell in column.text[column.words] if _is_finite(cell, other)]
        for column in columns
    }
    gained = {column: found for column, found in gained.items() if found}
    if not gained:
        return
    lost = sum(mark in cell for column in columns for cell in column.text[~np.isnan(column.values)])
    if sum(map(len, gained.values())) <= lost:
        return
    found = [cell for of_column in gained.values() for cell in of_column]
    telling = [cell for cell in found if len(cell.partition(other)[2]) != 3]
    where = name_columns(list(gained))
    if not telling:
        raise ValueError(
            f"{other!r} could be a decimal mark or a thousands mark in {where}, as in "
            f"{quoted(found[0])}: pass --decimal {other} if it is decimal, or else remove it"
        )
    fault = f"the decimal mark is {other!r} in {where}, as in {quoted(telling[0])}"
    raise Refusal(fault, {"decimal": other})


def _is_finite(cell: str, decimal: str) -> bool:
    return math.isfinite(cells.number(cell, decimal))


def _check_columns(
    table: Table, gaps: dict[Column, np.ndarray], target: Column, options: argparse.Namespace
) -> None:
    """Refuse the columns that can only be left out. A target that the user chose is kept."""
    faults = {}
    for column, missing in gaps.items():
        is_target = column is target
        if is_target and options.target is not None:
            if column.name == "":
                raise ValueError(f"the target, {column}, has no name in the header: name it")
        elif reason := _why_unusable(column, missing, options, is_target=is_target):
            subject = f"{column}, the default --target," if is_target else column
            faults[column] = f"{subject} {reason}"
    if not faults:
        return

    shown = list(faults.values())[:12]
    if len(faults) > len(shown):
        shown.append(f"so it is with {counted(len(faults) - len(shown), 'more column')}")
    fault = "; ".join(shown)
    if len(gaps) - len(faults) < 2:
        raise ValueError(f"{fault}: the other columns do not make a target and a feature")
    raise _leave_out(table, list(faults), fault)


def _why_unusable(
    column: Column, missing: np.ndarray, options: argparse.Namespace, *, is_target: bool
) -> str | None:
    if column.name == "":
        return "has no name in the header, like a column of row numbers"
    if missing.all() or (missing.mean() > 0.5 and not options.drop_incomplete):
        return f"is missing in {missing.sum():,} of the {len(missing):,} rows"
    if _is_identifier(column, is_target=is_target):
        count = len(column.categories.names)
        return f"holds {count:,} different texts, such as {_example(column)}, too many to encode"
    if not is_target and _has_many_slips(column):
        count = column.words.sum()
        return f"mixes numbers with text, such as {_example(column)}, in {count:,} rows"
    return None


def _example(column: Column) -> str:
    """Some text from the column, with a remark if the user may have meant a number."""
    cell = column.text[column.words][0]
    if cell[0].isdigit():
        return f"{quoted(cell)} (units, thousands marks and dates are not read)"
    return quoted(cell)


def _is_identifier(column: Column, *, is_target: bool) -> bool:
    """Whether a column names its rows, so that one-hot encoding would give each its own feature."""
    if not column.is_text:
        return False
    found = column.categories
    never_repeats = len(found.names) == len(found.codes)
    return found.mostly_distinct or (never_repeats and not is_target)


def _has_many_slips(column: Column) -> bool:
    """Whether a column of numbers has text in so many rows that it had better be left out."""
    tolerated = np.clip(len(column.text) // 20, cells.FEW, MOST_DROPPED_ROWS)
    return not column.is_text and bool(column.words.sum() > tolerated)


def _leave_out(table: Table, columns: list[Column], fault: str) -> Refusal:
    return Refusal(fault, {"drop_column": [table.argument_for(column) for column in columns]})


def _check_numbers(table: Table, numeric: list[Column]) -> None:
    """Refuse the rows that have text in a column of numbers, such as a row of units."""
    affected = [column for column in numeric if column.words.any()]
    if not affected:
        return
    has_text = np.any([column.words for column in affected], axis=0)
    rows = table.rows[has_text].tolist()
    words = dict.fromkeys(cell for column in affected for cell in column.text[column.words])
    examples = listed([quoted(word) for word in words], most=3)
    verb = "holds" if len(rows) == 1 else "hold"
    fault = f"{name_rows(rows)} {verb} {examples} where a finite number belongs"
    raise bad_rows(rows, f"{fault}, in {name_columns(affected)}")


def _check_text(table: Table, text_features: list[Column], *, one_hot: bool) -> None:
    """Refuse text features without `--one-hot`, and those that it would make too large."""
    narrowest_first = sorted(text_features, key=lambda column: len(column.categories.names))
    entries = 0
    too_wide = []
    for column in narrowest_first:
        entries += len(table.rows) * len(column.categories.names)
        if entries > DENSE_LIMIT:
            too_wide.append(column)
    if too_wide:
        fault = (
            f"one-hot encoding of {name_columns(too_wide)} would make {entries:,} entries in all, "
            f"past the limit of {DENSE_LIMIT:,}"
        )
        raise _leave_out(table, too_wide, fault)
    if text_features and not one_hot:
        examples = [_example(column) for column in text_features]
        fault = f"there is text in {name_columns(text_features)}, such as {listed(examples)}"
        raise Refusal(fault, {"one_hot": True})


def _complete_rows(
    table: Table, gaps: dict[Column, np.ndarray], *, drop: bool
) -> tuple[np.ndarray, list[str]]:
    """A mask of the rows with no missing value, and a note on the others."""
    incomplete = np.any(list(gaps.values()), axis=0)
    if not incomplete.any():
        return ~incomplete, []
    affected = [column for column in table.columns if column in gaps and gaps[column].any()]
    where = name_columns(affected)
    rows = table.rows[incomplete].tolist()
    if incomplete.all():
        raise ValueError(f"every row lacks a value in {where}: leave some out with --drop-column")
    if not drop:
        fault = f"values are missing in {name_rows(rows)}, in {where}"
        raise Refusal(fault, {"drop_incomplete": True})
    note = (
        f"Left out {counted(len(rows), 'incomplete row')} of {len(incomplete):,} "
        f"({listed(rows, most=20)}), with values missing in {where}."
    )
    return ~incomplete, [note]


def _encode(features: list[Column], rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """These rows as numbers, with a 0/1 feature for each value of a text column, and a note."""
    blocks = []
    encoded = []
    for column in features:
        if column.is_text:
            found = cells.categories(column.text[rows], column.decimal)
            blocks.append(pd.get_dummies(found.codes).to_numpy(np.float64))
            values = listed([quoted(name) for name in found.names], most=6)
            encoded.append(f"{column} as {counted(len(found.names), 'feature')} ({values})")
        else:
            blocks.append(column.values[rows])
    notes = [f"One-hot encoded {listed(encoded)}."] if encoded else []
    return np.column_stack(blocks), notes
