"""A user's data file as scaled features and a target, with an account of what was done.

pandas, SciPy and scikit-learn are slow to import, so each is imported only for data that needs it.
"""

import argparse
import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxconvex.frontends.preprocessing import DENSE_LIMIT, Dataset, describe_size, scaled
from jaxconvex.frontends.refusals import Mend, Refusal, combined, command_line, listed

__all__ = ["DENSE_LIMIT", "Dataset", "add_arguments", "load"]

_CSV_OPTIONS = (
    "target",
    "drop_column",
    "drop_incomplete",
    "one_hot",
    "separator",
    "decimal",
    "header",
)
_FILE_OPTIONS = ("format", "encoding", "skip", "drop_rows", "features", "positive", *_CSV_OPTIONS)

_NAMED_SEPARATORS = {
    "tab": "\t",
    r"\t": "\t",
    "semicolon": ";",
    "bar": "|",
    "comma": ",",
    "space": " ",
}
_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}

_LABEL = r"[-+]?[\d.]+([eE][-+]?\d+)?"
_ONE_LABEL_ROW = rf"{_LABEL}(\s+(qid|\d+):[^\s:]+)+"
_MULTI_LABEL_ROW = rf"{_LABEL}(,{_LABEL})+(\s+(qid|\d+):[^\s:,]+)+"
_LIBSVM_ROW = re.compile(rf"\s*({_ONE_LABEL_ROW}|{_MULTI_LABEL_ROW})\s*(#.*)?")

_MOST_REFUSALS = 20
"""Each reading mends every fault of one kind, so a file that can be mended needs far fewer."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add DATA and the options that `load` reads."""
    parser.add_argument(
        "data",
        nargs="?",
        metavar="DATA",
        help="a CSV or LIBSVM file, which may end in .gz, .bz2 or .xz "
        "(default: scikit-learn's breast cancer set)",
    )
    add = parser.add_argument_group("reading DATA (rows and columns count from 1)").add_argument
    add("--target", metavar="COLUMN", help="name or number of the target (default: the last)")
    add("--positive", metavar="LABEL", help="make this class +1 and all the others -1")
    add(
        "--one-hot",
        action="store_true",
        default=None,
        help="turn each text column into one 0/1 feature for each of its values",
    )
    add(
        "--drop-incomplete",
        action="store_true",
        default=None,
        help="leave out the rows with a missing value: empty, ?, NA and the like",
    )
    add("--drop-column", action="append", metavar="COLUMN", help="leave it out; may be repeated")
    add("--drop-rows", type=_rows, action="extend", metavar="N,M", help="leave out these lines")
    add("--skip", type=_whole, metavar="N", help="leave out the first N lines, such as a title")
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
    add("--features", type=_whole, metavar="N", help="LIBSVM columns (default: the largest index)")


def _separator(text: str) -> str:
    text = _NAMED_SEPARATORS.get(text, text)
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, tab or space, got {text!r}")
    return text


def _whole(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _rows(text: str) -> list[int]:
    return [_whole(part) for part in text.split(",")]


def load(options: argparse.Namespace, *, classes: bool) -> Dataset:
    """Read and scale the data that the options name.

    Args:
        options: What the parser of `add_arguments` returned. If it also has a true `intercept`,
            the notes do not suggest one.
        classes: Whether the loss needs labels of -1 and +1.

    Raises:
        ValueError: With one line that lists the file's faults, and ends with the options that
            mend them all, if there are such options.
        OSError: If the file cannot be opened.
    """
    if options.data is None:
        _forbid(options, _FILE_OPTIONS, "needs a DATA file")
        data = scaled(_breast_cancer(classes), options.scale)
    else:
        try:
            lines = _read_lines(options.data, options.encoding)
            data = _read_or_advise(lines, options, classes)
        except ValueError as error:
            raise ValueError(f"{options.data}: {error}") from None
    if not classes and not getattr(options, "intercept", False):
        data.notes.extend(_suggest_intercept(data.y))
    return data


def _forbid(options: argparse.Namespace, names: tuple[str, ...], why: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} {why}")


def _breast_cancer(classes: bool) -> Dataset:
    """A copy is bundled, since importing scikit-learn's would take a sixth of the whole run."""
    table = np.loadtxt(Path(__file__).with_name("breast_cancer.csv"), delimiter=",")
    x, benign = table[:, :-1], table[:, -1].astype(int)
    source = f"Read {describe_size(x)} from scikit-learn's breast cancer set."
    if not classes:
        return Dataset(x, benign * 1.0, [source, "The target is 1 for benign, 0 for malignant."])
    sentence = f"Label 'benign' became +1 ({benign.sum()} of the rows) and 'malignant' became -1."
    return Dataset(x, 2.0 * benign - 1, [source, sentence])


def _suggest_intercept(y: np.ndarray) -> list[str]:
    """A note if the target's mean is more than half a standard deviation from 0."""
    unit = np.abs(y).max() or 1.0  # Squares of y itself may overflow.
    mean = np.mean(y / unit)
    if abs(mean) <= np.std(y / unit) / 2:
        return []
    return [f"The target is not centred (its mean is {mean * unit:.4g}): consider --intercept."]


def _read_lines(name: str, encoding: str | None) -> list[str]:
    """The lines of a file, which its suffix may say is compressed."""
    path = Path(name)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise type(error)(f"cannot read {name}: {error.strerror}") from None

    if decompress := _DECOMPRESSORS.get(path.suffix.lower()):
        try:
            content = decompress(content)
        except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(
                f"cannot decompress it ({error}): it is corrupt, cut short, "
                f"or not compressed as {path.suffix} says"
            ) from None

    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8-sig").read()
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{error}: if it is text, save it as UTF-8 or pass its --encoding; "
            "if it is a spreadsheet or an archive, export or unpack it"
        ) from None
    return text.removesuffix("\n").split("\n")


def _read_or_advise(lines: list[str], options: argparse.Namespace, classes: bool) -> Dataset:
    """Read the lines, or else raise one error that lists all their faults.

    After a refusal they are read again with the options that it advises, to find what else is
    wrong. So the advice in the error has been tried, and is known to work.
    """
    faults: list[str] = []
    advice: Mend = {}
    while True:
        mended = argparse.Namespace(**combined(vars(options), advice))
        try:
            # The only loss that is ever advised is a regression loss.
            data = _read(lines, mended, classes and "loss" not in advice)
        except ValueError as error:
            is_new = str(error) not in faults and len(faults) < _MOST_REFUSALS
            if isinstance(error, Refusal) and is_new:
                faults.append(str(error))
                advice = combined(advice, error.mend)
                continue
            if not faults:
                raise
            outlook = f"Adding {command_line(advice)} is not enough, since then {error}"
        else:
            if not faults:
                return data
            outlook = f"To read it, add: {command_line(advice)}"
        raise ValueError(f"{'; '.join(faults)}. {outlook}")


def _read(lines: list[str], options: argparse.Namespace, classes: bool) -> Dataset:
    lines, left_out = _leave_out(lines, options.skip or 0, set(options.drop_rows or ()))
    if _is_libsvm(lines, options.format):
        from jaxconvex.frontends import libsvm

        _forbid(options, _CSV_OPTIONS, "is for CSV files; if this is one, pass --format csv")
        data = libsvm.read(lines, options, classes=classes)
    else:
        from jaxconvex.frontends import columns

        _forbid(options, ("features",), "is for LIBSVM files; if this is one, pass --format libsvm")
        data = columns.read(lines, options, classes=classes)
    data.notes.extend(left_out)
    return scaled(data, options.scale)


def _is_libsvm(lines: list[str], stated_format: str | None) -> bool:
    if stated_format is not None:
        return stated_format == "libsvm"
    return any(":" in line and _LIBSVM_ROW.fullmatch(line) for line in lines)


def _leave_out(lines: list[str], skip: int, dropped: set[int]) -> tuple[list[str], list[str]]:
    """The lines with some made blank, so that the others keep their numbers, and a note."""
    for row in sorted(dropped):
        if not 1 <= row <= len(lines):
            raise ValueError(f"--drop-rows {row} is not among the lines, 1 to {len(lines)}")
    lines = ["" if row <= skip or row in dropped else line for row, line in enumerate(lines, 1)]
    if not any(line.strip() for line in lines):
        raise ValueError(f"there are no rows after --skip {skip}" if skip else "there are no rows")

    parts = [f"line {row}" for row in sorted(dropped)]
    if skip:
        parts.insert(0, "line 1" if skip == 1 else f"lines 1 to {skip}")
    if not parts:
        return lines, []
    return lines, [f"Left out {listed(parts, most=20)}, as asked."]
