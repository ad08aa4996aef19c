"""The lines of a LIBSVM file as sparse features and a target."""

import argparse
import collections
import io
import itertools
import re
from typing import Any

import numpy as np

from jaxconvex.datafiles import cells, labels
from jaxconvex.datafiles.account import Account, name_rows
from jaxconvex.datafiles.scaling import Matrix

_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_ROW = re.compile(rf"\s*({_NUMBER}(?:,{_NUMBER})*)(?:\s+(?:qid|\d{{1,9}}):{_NUMBER})*+\s*(?:#.*)?")

_MOST_EMPTY = 100_000
_MOST_EMPTY_IF_ASKED = 1_000_000
"""An empty column takes no room in the file, but some 700 bytes in a verification."""


def is_row(line: str) -> bool:
    """Whether a line reads `label index:value ...`, with at least one pair."""
    return ":" in line.partition("#")[0] and bool(_ROW.fullmatch(line))


def read(
    lines: list[str], options: argparse.Namespace, account: Account, *, classes: bool
) -> tuple[Matrix, np.ndarray, str]:
    """The features, the target, and the file's form. With `classes`, the target is -1 and +1."""
    from sklearn.datasets import load_svmlight_file  # It is slow to import.

    filled = {row: line for row, line in enumerate(lines, 1) if line.partition("#")[0].strip()}
    rows = {row: match[1] for row, line in filled.items() if (match := _ROW.fullmatch(line))}
    if not any(map(is_row, lines)):
        raise ValueError(
            "no row reads 'label index:value ...': if it is a table, pass --format csv"
        )
    above = itertools.takewhile(lambda row: row not in rows, filled)
    titles = [row for row in above if not re.search(r"^\s*\S*\s+\d+:|\d:\S+\s+\d+:", filled[row])]
    account.skipped(titles, "as notes and not data")
    if bad := sorted(filled.keys() - {*rows, *titles}):
        account.bad_rows(f"{name_rows(bad)} cannot be read as 'label index:value ...'", bad)
    _drop_count(rows, filled, account)

    stream = io.BytesIO("\n".join(filled[row] for row in rows).encode())
    x, label_sets = load_svmlight_file(stream, zero_based=True, multilabel=True)
    if not x.nnz:
        raise ValueError("no row has a feature, as 'index:value': a 'qid:' is not one")
    y = np.array([max(found, key=abs) for found in label_sets])
    if not (np.isfinite(x.data).all() and np.isfinite(y).all()):
        raise ValueError("it holds a number that is too large for float64")
    if any(len(found) > 1 for found in label_sets):
        y = _has_label(label_sets, options.positive, account)
    elif labels.wanted(y, "the target", options, account, classes):
        found = cells.categories(list(rows.values()))
        y = labels.signs(found, np.array([*rows]), "the target", options.positive, account, classes)
    return _columns(x, options.features, account), y, "LIBSVM"


def _drop_count(rows: dict[int, str], lines: dict[int, str], account: Account) -> None:
    """Take from these labels a first line that only counts the other rows."""
    first = min(rows)
    if rows[first] != str(len(rows) - 1) or is_row(lines[first]):
        return
    count = rows.pop(first)
    if count in rows.values() or not all(is_row(lines[row]) for row in rows):
        cause = f"row {first} could count the rows, or be one of zeros (if so, move it down)"
        account.fault(cause, "--skip", first)
    else:
        account.skipped([first], "as the number of rows")


def _columns(x: Any, features: int | None, account: Account) -> Matrix:
    """From the first index to the last, or to `--features`. If too many are empty, those in use."""
    from scipy import sparse

    used = np.unique(x.indices)
    base = min(int(used[0]), 1)
    account.notes.append(f"Indices count from {base}, the first being {used[0]}.")
    columns = x.indices - base
    width = x.shape[1] - base
    if features is not None and features < width:
        account.fault(f"--features {features} is too few: it has {width}", "--features", width)
    width = max(width, features or 0)
    empty = width - len(used)
    if features is not None and empty > _MOST_EMPTY_IF_ASKED:
        size = f"{empty:,} empty columns, past the limit of {_MOST_EMPTY_IF_ASKED:,}"
        raise ValueError(f"with --features there would be {size}: leave it out")
    if features is None and empty > _MOST_EMPTY:
        account.notes.append(f"Left out the {empty:,} columns that no row uses.")
        columns = np.searchsorted(used, x.indices)
        width = len(used)
    return sparse.csr_array((x.data, columns, x.indptr), (x.shape[0], width))


def _has_label(label_sets: list[tuple], positive: str | None, account: Account) -> np.ndarray:
    """+1 for the rows of a multi-label file that have the label `positive`, and -1 for the rest."""
    counts = collections.Counter(label for found in label_sets for label in set(found))
    usable = [label for label, count in counts.most_common() if count < len(label_sets)]
    if positive is None and usable:
        positive = np.format_float_positional(usable[0], trim="-")
        account.fault(
            "it is a multi-label file, so one label must be chosen", "--positive", positive
        )
    wanted = cells.number(positive or "")
    if wanted not in usable:
        raise ValueError("a multi-label file needs a --positive label that only some rows have")
    account.notes.append(f"Rows with label {positive!r} became +1 ({counts[wanted]:,}), others -1.")
    return np.array([1.0 if wanted in found else -1.0 for found in label_sets])
