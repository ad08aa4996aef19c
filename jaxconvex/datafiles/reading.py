"""A user's data file as scaled features and a target, with an account of what was done."""

import argparse
import bz2
import gzip
import lzma
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxconvex.datafiles import columns, libsvm
from jaxconvex.datafiles.account import Account, counted
from jaxconvex.datafiles.options import FOR_CSV, FOR_FILES
from jaxconvex.datafiles.scaling import Matrix, scaled

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Dataset(NamedTuple):
    """Float64 features, the target, and sentences that tell the user what was done."""

    x: Matrix
    y: np.ndarray
    notes: list[str]


def load(options: argparse.Namespace, *, classes: bool) -> Dataset:
    """Read and scale the data that the options name. With `classes`, the target is -1 and +1.

    A faulty file gets a `ValueError` of one line, which ends with the options that mend it.
    """
    account = Account()
    if options.data is None:
        _forbid(options, FOR_FILES, "needs a DATA file")
        x, y, source = _breast_cancer(account, classes)
    else:
        try:
            x, y, form = _read(options, account, classes)
        except ValueError as error:
            raise ValueError(f"{options.data}: {account.refusal(error)}") from None
        source = f"{options.data} ({form})"
    x = scaled(x, options.scale, account)
    if account.faults:
        raise ValueError(f"{options.data}: {account.refusal()}")
    size = f"{counted(x.shape[0], 'row')} and {counted(x.shape[1], 'feature')}"
    return Dataset(x, y, [f"Read {size} from {source}.", *account.notes])


def _forbid(options: argparse.Namespace, names: tuple[str, ...], why: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, False):
            raise ValueError(f"--{name.replace('_', '-')} {why}")


def _breast_cancer(account: Account, classes: bool) -> tuple[Matrix, np.ndarray, str]:
    """A copy is bundled, since importing scikit-learn's would take a sixth of the whole run."""
    table = np.loadtxt(Path(__file__).with_name("breast_cancer.csv"), delimiter=",")
    x, y = table[:, :-1].copy(), table[:, -1]
    if classes:
        note = f"Label 'benign' became +1 ({y.sum():g} of the rows) and 'malignant' became -1."
        y = 2 * y - 1
    else:
        note = "The target is 1 for benign, 0 for malignant."
    account.notes.append(note)
    return x, y, "scikit-learn's breast cancer set"


def _read(
    options: argparse.Namespace, account: Account, classes: bool
) -> tuple[Matrix, np.ndarray, str]:
    lines = _lines(Path(options.data), options.encoding or "utf-8-sig")
    skipped = range(1, min(options.skip or 0, len(lines)) + 1)
    unwanted = sorted({*skipped, *(options.drop_rows or ())})
    for row in unwanted:
        if not 1 <= row <= len(lines):
            raise ValueError(f"--drop-rows {row} is not among the lines, 1 to {len(lines)}")
        lines[row - 1] = ""  # So the others keep their numbers.
    account.skipped(unwanted, "as asked")

    if options.format == "csv" or not (options.format or any(map(libsvm.is_row, lines))):
        _forbid(options, ("features",), "is for LIBSVM files; if this is one, pass --format libsvm")
        return columns.read(lines, options, account, classes=classes)
    _forbid(options, FOR_CSV, "is for CSV files; if this is one, pass --format csv")
    return libsvm.read(lines, options, account, classes=classes)


def _lines(path: Path, encoding: str) -> list[str]:
    """The lines of a file, which its suffix may say is compressed."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file:
            return file.read().removesuffix("\n").split("\n")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{error}: if it is text, save it as UTF-8 or pass its --encoding; "
            "if it is a spreadsheet or an archive, export or unpack it"
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno:
            raise type(error)(f"cannot read {path}: {error.strerror}") from None
        raise ValueError(
            f"cannot decompress it ({error}): it is corrupt, cut short, "
            f"or not compressed as {path.suffix} says"
        ) from None
