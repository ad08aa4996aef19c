"""A user's data file as scaled features and a target, with an account of what was done."""

import argparse
import bisect
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_svmlight_file

from jaxconvex.frontends.tables import SEPARATORS, Table, two_classes

__all__ = ["DENSE_LIMIT", "Dataset", "add_arguments", "load"]

DENSE_LIMIT = 50_000_000
"""The most entries that a sparse file may have once made dense: 400 MB of float64."""

_CSV_OPTIONS = ("target", "drop_column", "separator", "decimal", "header")
_FILE_OPTIONS = ("format", "encoding", "skip", "drop_rows", "features", *_CSV_OPTIONS)
_LIBSVM_ROW = re.compile(r"\s*[-+]?[\d.]+([eE][-+]?\d+)?(\s+(qid|\d+):[^\s:]+)+\s*(#.*)?")


class Dataset(NamedTuple):
    """Float64 features (an array or a CSR array), the target, and sentences for the user."""

    x: Any
    y: np.ndarray
    notes: list[str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add DATA and the options that `load` reads."""
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="a CSV or LIBSVM file (default: scikit-learn's breast cancer set)",
    )
    add = parser.add_argument_group("reading DATA (rows and columns count from 1)").add_argument
    add("--target", metavar="COLUMN", help="name or number of the target (default: the last)")
    add(
        "--scale",
        choices=("standard", "sparse", "none"),
        default="standard",
        help="standard (default): columns to mean 0 and variance 1, then rows to norm 1; "
        "sparse: columns to largest size 1, then rows to norm 1, so that zeros stay zeros",
    )
    add("--format", choices=("csv", "libsvm"), help="default: from the contents")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add(
        "--separator",
        type=_separator,
        metavar="CHAR",
        help="one character, tab or space (default: from the contents)",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' (default) or ','")
    add("--header", choices=("yes", "no"), help="whether the first row names the columns")
    add("--skip", type=_whole, metavar="N", help="leave out the first N lines, such as a title")
    add("--drop-rows", type=_rows, action="extend", metavar="N,M", help="leave out these lines")
    add("--drop-column", action="append", metavar="COLUMN", help="leave it out; may be repeated")
    add("--features", type=_whole, metavar="N", help="LIBSVM columns (default: the largest index)")


def load(options: argparse.Namespace, *, classes: bool) -> Dataset:
    """Read and scale the data that the options name. With `classes`, y is -1 and +1.

    Raises:
        ValueError, OSError: With one line that names the cause and the option that mends it.
    """
    if options.data is None:
        _refuse(options, _FILE_OPTIONS, "needs a DATA file")
        return _scaled(_breast_cancer(classes), options.scale)
    try:
        lines, left_out = _lines(options)
        libsvm = options.format == "libsvm" or (
            options.format is None and any(map(_LIBSVM_ROW.fullmatch, lines))
        )
        data = (_read_libsvm if libsvm else _read_csv)(lines, options, classes)
        return _scaled(data._replace(notes=data.notes + left_out), options.scale)
    except ValueError as error:
        raise ValueError(f"{options.data}: {error}") from None


def _separator(text: str) -> str:
    text = (SEPARATORS | {r"\t": "\t"}).get(text, text)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, tab or space, got {text!r}")
    return text


def _whole(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _rows(text: str) -> list[int]:
    return [_whole(part) for part in text.split(",")]


def _refuse(options: argparse.Namespace, names: tuple[str, ...], why: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} {why}")


def _size(x: Any) -> str:
    n, d = x.shape
    return f"{n:,} row{'s' * (n != 1)} and {d:,} feature{'s' * (d != 1)}"


def _breast_cancer(classes: bool) -> Dataset:
    x, benign = load_breast_cancer(return_X_y=True)
    notes = [f"Read {_size(x)} from scikit-learn's breast cancer set."]
    if not classes:
        return Dataset(x, benign * 1.0, [*notes, "The target is 1 for benign, 0 for malignant."])
    sentence = f"Label 'benign' became +1 ({benign.sum()} of the rows) and 'malignant' became -1."
    return Dataset(x, 2.0 * benign - 1, [*notes, sentence])


def _lines(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The file's lines, with those left out made blank so that the others keep their numbers."""
    try:
        text = Path(options.data).read_text(options.encoding or "utf-8-sig")
    except OSError as error:
        raise type(error)(f"cannot read {options.data}: {error.strerror}") from None
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{error}: save it as UTF-8 text, or pass its --encoding") from None
    lines = text.removesuffix("\n").split("\n")
    skip, dropped = options.skip or 0, set(options.drop_rows or ())
    if beyond := [row for row in dropped if not 1 <= row <= len(lines)]:
        raise ValueError(f"--drop-rows {beyond[0]} is not among the lines, 1 to {len(lines)}")
    lines = ["" if i <= skip or i in dropped else line for i, line in enumerate(lines, 1)]
    if not any(map(str.strip, lines)):
        raise ValueError("there are no rows" + (f" after --skip {skip}" if skip else ""))
    parts = [f"lines 1 to {skip}" if skip > 1 else "line 1"] * (skip > 0)
    parts += [f"line {row}" for row in sorted(dropped)]
    return lines, [f"Left out {', '.join(parts)}, as asked."] if parts else []


def _read_csv(lines: list[str], options: argparse.Namespace, classes: bool) -> Dataset:
    _refuse(options, ("features",), "is for LIBSVM files; if this is one, pass --format libsvm")
    table = Table(lines, options.separator, options.decimal or ".", options.header)
    dropped = [table.find("--drop-column", name) for name in options.drop_column or ()]
    kept = [column for column in table.cells.columns if column not in dropped]
    if len(kept) < 2:
        raise ValueError("--drop-column must leave a target and at least one feature")
    target = kept[-1] if options.target is None else table.find("--target", options.target)
    if target in dropped:
        raise ValueError(f"{table.describe(target)} is both the --target and a --drop-column")
    x = table.numbers([column for column in kept if column != target])
    separator = {char: name for name, char in SEPARATORS.items()}.get(table.separator)
    notes = [
        f"Read {_size(x)} from {options.data} ({separator or repr(table.separator)}-separated, "
        f"{'with a' if table.names else 'no'} header).",
        f"The target is {table.describe(target)}.",
    ]
    if classes:
        y, sentence = two_classes(table.labels(target), table.describe(target), table.decimal)
        notes.append(sentence)
    else:
        y = table.numbers([target], is_target=True)[:, 0]
    if dropped:
        notes.append(f"Left out {', '.join(map(table.describe, dropped))}, as asked.")
    return Dataset(x, y, notes)


def _read_libsvm(lines: list[str], options: argparse.Namespace, classes: bool) -> Dataset:
    _refuse(options, _CSV_OPTIONS, "is for CSV files; if this is one, pass --format csv")

    def parse(count: int) -> tuple[Any, np.ndarray] | None:
        try:
            x, y = load_svmlight_file(io.BytesIO("\n".join(lines[:count]).encode()))
        except (ValueError, OverflowError):
            return None
        return (x, y) if np.isfinite(x.data).all() and np.isfinite(y).all() else None

    if (parsed := parse(len(lines))) is None:  # The reader does not say where it failed.
        row = bisect.bisect(range(len(lines)), False, key=lambda count: parse(count) is None)
        raise ValueError(
            f"row {row} is not 'label index:value ...' with finite numbers and rising indices: "
            f"correct it, or pass --drop-rows {row} or --format csv"
        )
    x, y = sparse.csr_array(parsed[0]), parsed[1]
    if not x.nnz:
        raise ValueError("no row has an index:value pair; if this is a table, pass --format csv")
    if options.features is not None:
        if options.features < x.shape[1]:
            raise ValueError(f"--features {options.features} is too few: it has {x.shape[1]}")
        x.resize(x.shape[0], options.features)
    if x.shape[1] > DENSE_LIMIT:
        raise ValueError(f"{x.shape[1]:,} features pass the limit of {DENSE_LIMIT:,}")
    notes = [f"Read {_size(x)} from {options.data} (LIBSVM).", "The target starts each row."]
    if classes:
        heads = {i: line.partition("#")[0].split(None, 1) for i, line in enumerate(lines, 1)}
        labels = pd.Series({i: head[0] for i, head in heads.items() if head}, dtype=object)
        y, sentence = two_classes(labels, "the target")
        notes.append(sentence)
    return Dataset(x, y, notes)


def _scaled(data: Dataset, how: str) -> Dataset:
    x = data.x
    if how == "none":
        note = "The features are not scaled."
    elif how == "sparse":
        x = _scale_sparse(x) if sparse.issparse(x) else _scale_sparse(x).toarray()
        note = "Scaled each column to largest size 1, then each row to norm 1."
    else:
        if sparse.issparse(x) and x.shape[0] * x.shape[1] > DENSE_LIMIT:
            raise ValueError(
                f"centring would make {_size(x)} dense, past the limit of {DENSE_LIMIT:,} "
                "entries: pass --scale sparse"
            )
        x = _scale_standard(x.toarray() if sparse.issparse(x) else x.copy())
        note = "Scaled each column to mean 0 and variance 1, then each row to norm 1."
    return Dataset(x, data.y, [*data.notes, note])


def _scale_standard(x: np.ndarray) -> np.ndarray:
    """Standardise the columns, then normalise the rows, in place."""
    low, high = x.min(0), x.max(0)
    np.ldexp(x, -np.frexp(np.maximum(-low, high))[1], out=x)  # Exact, and squares stay in range.
    x[:, low == high] = 0
    x -= x.mean(0)
    x -= x.mean(0)  # What rounding left of a large mean.
    # A row at the mean is zero. Normalising would blow its rounding error up to a unit vector.
    x[np.maximum(-x.min(1), x.max(1)) <= np.finfo(float).eps] = 0
    x /= _or_one(np.sqrt(np.einsum("ij,ij->j", x, x) / len(x)))
    x /= _or_one(np.sqrt(np.einsum("ij,ij->i", x, x)))[:, None]
    return x


def _scale_sparse(x: Any) -> sparse.csr_array:
    x = sparse.csr_array(x, copy=True)
    rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
    for groups, size, fold in ((x.indices, x.shape[1], np.maximum), (rows, x.shape[0], np.hypot)):
        sizes = np.zeros(size)
        fold.at(sizes, groups, np.abs(x.data))
        x.data /= _or_one(sizes)[groups]
    return x


def _or_one(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes == 0, 1, sizes)
