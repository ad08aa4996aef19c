"""The lines of a LIBSVM file as sparse features and a target."""

import argparse
import collections
import io
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from jaxconvex.frontends.cells import number
from jaxconvex.frontends.labels import Labels
from jaxconvex.frontends.preprocessing import DENSE_LIMIT, Dataset, describe_size
from jaxconvex.frontends.refusals import MOST_DROPPED_ROWS, Refusal, bad_rows, listed, name_rows

__all__ = ["read"]

LabelSets = list[tuple[float, ...]]


def read(lines: list[str], options: argparse.Namespace, *, classes: bool) -> Dataset:
    """The unscaled data. With `classes` or `--positive`, y is -1 and +1."""
    first_words = _first_words(lines)
    rows = list(first_words)
    multi_label = [row for row, word in first_words.items() if "," in word]
    try:
        x, targets = _parse(lines, multilabel=bool(multi_label))
    except ValueError:
        raise _malformed(lines, rows, multilabel=bool(multi_label)) from None
    if not x.nnz:
        raise ValueError("no row has an index:value pair; if this is a table, pass --format csv")

    if x.indices.min() == 0:
        base = "Indices count from 0, since index 0 occurs."
    else:
        base = "Indices count from 1, since index 0 does not occur."
        x = x[:, 1:]
    _widen(x, options.features)
    notes = [
        f"Read {describe_size(x)} from {options.data} (LIBSVM).",
        base,
        "The target starts each row.",
    ]

    if multi_label:
        y, sentence = _has_label(list(targets), options.positive, multi_label)
    elif classes or options.positive is not None:
        y, sentence = Labels(list(first_words.values()), rows).signs(options.positive)
    else:
        return Dataset(x, np.asarray(targets), notes)
    return Dataset(x, y, [*notes, sentence])


def _first_words(lines: list[str]) -> dict[int, str]:
    """The first word of each row that is more than a comment, by line number."""
    first_words = {}
    for row, line in enumerate(lines, start=1):
        before_comment, _, _ = line.partition("#")
        if words := before_comment.split(maxsplit=1):
            first_words[row] = words[0]
    return first_words


def _parse(
    lines: Sequence[str], *, multilabel: bool
) -> tuple[sparse.csr_array, np.ndarray | LabelSets]:
    """Features with a column for index 0, and targets. A ValueError does not say where it arose."""
    stream = io.BytesIO("\n".join(lines).encode())
    try:
        x, targets = load_svmlight_file(stream, zero_based=True, multilabel=multilabel)
    except OverflowError:
        raise ValueError("an index is too large") from None
    labels = list(itertools.chain(*targets)) if multilabel else targets
    if not (np.isfinite(x.data).all() and np.isfinite(labels).all()):
        raise ValueError("a number is not finite")
    return sparse.csr_array(x), targets


def _malformed(lines: list[str], rows: list[int], *, multilabel: bool) -> ValueError:
    """The error that names the rows which scikit-learn cannot parse, found by bisection."""

    def failures(suspects: list[int]) -> Iterator[int]:
        try:
            _parse([lines[row - 1] for row in suspects], multilabel=multilabel)
        except ValueError:
            half = len(suspects) // 2
            if half:
                yield from failures(suspects[:half])
                yield from failures(suspects[half:])
            else:
                yield from suspects

    bad = list(itertools.islice(failures(rows), MOST_DROPPED_ROWS + 1))
    form = "'label index:value ...' with finite numbers and rising indices"
    if len(bad) > MOST_DROPPED_ROWS or len(bad) == len(rows):
        return ValueError(
            f"too many rows, starting with {listed(bad[:5])}, are not {form}: "
            "correct them or, if this is a table, pass --format csv"
        )
    return bad_rows(bad, f"{name_rows(bad)} cannot be read as {form}")


def _widen(x: sparse.csr_array, features: int | None) -> None:
    """Add empty columns in place, up to the number of `--features`."""
    if features is not None:
        if features < x.shape[1]:
            fault = f"--features {features} is too few: it has {x.shape[1]}"
            raise Refusal(fault, {"features": int(x.shape[1])})
        x.resize(x.shape[0], features)
    if x.shape[1] > DENSE_LIMIT:
        raise ValueError(f"{x.shape[1]:,} features pass the limit of {DENSE_LIMIT:,}")


def _has_label(
    label_sets: LabelSets, positive: str | None, multi_label: list[int]
) -> tuple[np.ndarray, str]:
    """+1 for the rows of a multi-label file that have the label, and a sentence that says so."""
    counts = collections.Counter(label for labels in label_sets for label in set(labels))
    # A label that every row has would leave one class.
    usable = [label for label, count in counts.most_common() if count < len(label_sets)]
    if not usable:
        raise ValueError("it is a multi-label file in which every row has the same labels")
    names = [np.format_float_positional(label, trim="-") for label in usable]
    if positive is None:
        raise Refusal(
            f"it is a multi-label file, with several labels in {name_rows(multi_label)}, "
            f"so one of the labels ({listed(names)}) must be set against the rest",
            {"positive": names[0]},
        )
    wanted = number(positive)
    if wanted not in usable:
        raise ValueError(
            f"--positive {positive!r} is not a label that some rows of this multi-label file have "
            f"and others lack: those are {listed(names)}"
        )
    y = np.array([1.0 if wanted in labels else -1.0 for labels in label_sets])
    sentence = (
        f"The file is multi-label: rows with label {positive!r} became +1 ({counts[wanted]:,}) "
        f"and the rest -1 ({len(y) - counts[wanted]:,})."
    )
    return y, sentence
