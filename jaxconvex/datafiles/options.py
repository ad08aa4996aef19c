"""The command line's options for reading a data file."""

import argparse

from jaxconvex.datafiles.tables import SEPARATORS

_FOR_COLUMNS = ("target", "drop_column", "keep_column", "one_hot")
FOR_CSV = (*_FOR_COLUMNS, "drop_incomplete", "separator", "decimal", "header")
FOR_FILES = ("format", "encoding", "skip", "drop_rows", "features", "positive", *FOR_CSV)

_NAMED_SEPARATORS = {name: mark for mark, name in SEPARATORS.items()} | {r"\t": "\t"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add DATA and the options for reading it."""
    about = "a CSV or LIBSVM file, or its .gz, .bz2 or .xz (default: a breast cancer table)"
    parser.add_argument("data", nargs="?", metavar="DATA", help=about)
    add = parser.add_argument_group("reading DATA (rows and columns count from 1)").add_argument
    add("--target", metavar="COLUMN", help="name or number of the target (default: the last)")
    add("--positive", metavar="LABEL", help="make this class +1 and all the others -1")
    add("--one-hot", action="store_true", help="make a 0/1 feature of each value of a text column")
    add("--drop-incomplete", action="store_true", help="leave out the rows with a missing value")
    add("--drop-column", action="append", metavar="COLUMN", help="leave it out; may be repeated")
    add("--keep-column", action="append", metavar="COLUMN", help="it is data, not an identifier")
    add("--drop-rows", type=_rows, action="extend", metavar="N,M", help="leave out these lines")
    add("--skip", type=_whole, metavar="N", help="leave out the first N lines")
    about = "standard (default) centres the columns; sparse keeps zeros; both give rows norm 1"
    add("--scale", choices=("standard", "sparse", "none"), default="standard", help=about)
    add("--format", choices=("csv", "libsvm"), help="default: from the contents")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add("--separator", type=_separator, metavar="CHAR", help="one character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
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
