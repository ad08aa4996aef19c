"""Data as it was read, and the scaling of its features."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxconvex.frontends.refusals import Refusal, counted

if TYPE_CHECKING:
    from scipy import sparse

__all__ = ["DENSE_LIMIT", "Dataset", "describe_size", "scaled"]

DENSE_LIMIT = 50_000_000
"""The most entries that centring or one-hot encoding may create: 400 MB of float64."""


class Dataset(NamedTuple):
    """Float64 features, the target, and sentences that tell the user what was done."""

    x: np.ndarray | sparse.csr_array
    y: np.ndarray
    notes: list[str]


def describe_size(x: np.ndarray | sparse.csr_array) -> str:
    """Such as "150 rows and 4 features"."""
    rows, features = x.shape
    return f"{counted(rows, 'row')} and {counted(features, 'feature')}"


def scaled(data: Dataset, how: str) -> Dataset:
    """The data after `--scale how`, with a note that says what that means."""
    x = data.x
    if how == "none":
        note = "The features are not scaled."
    elif how == "sparse":
        x = _scale_keeping_zeros(x)
        note = "Scaled each column to largest size 1, then each row to norm 1."
    else:
        x = _standardise(_dense_copy(x))
        note = "Scaled each column to mean 0 and variance 1, then each row to norm 1."
    return Dataset(x, data.y, [*data.notes, note])


def _dense_copy(x: np.ndarray | sparse.csr_array) -> np.ndarray:
    if isinstance(x, np.ndarray):
        return x.copy()
    rows, features = x.shape
    if rows * features > DENSE_LIMIT:
        raise Refusal(
            f"centring would make {describe_size(x)} dense, "
            f"past the limit of {DENSE_LIMIT:,} entries",
            {"scale": "sparse"},
        )
    return x.toarray()


# scikit-learn's scalers take a tiny column for a constant one, and overflow on a huge one. These
# two give the same result in any units.


def _standardise(x: np.ndarray) -> np.ndarray:
    """Standardise the columns, then normalise the rows, in place."""
    low = x.min(axis=0)
    high = x.max(axis=0)
    _, exponents = np.frexp(np.maximum(-low, high))
    np.ldexp(x, -exponents, out=x)  # Exact, and squares stay in range.
    x[:, low == high] = 0
    x -= x.mean(axis=0)
    x -= x.mean(axis=0)  # What rounding left of a large mean.

    # A row at the mean is zero. Normalising would blow its rounding error up to a unit vector.
    row_sizes = np.maximum(-x.min(axis=1), x.max(axis=1))
    x[row_sizes <= np.finfo(float).eps] = 0

    variances = np.einsum("ij,ij->j", x, x) / len(x)
    x /= _or_one(np.sqrt(variances))
    row_norms = np.sqrt(np.einsum("ij,ij->i", x, x))
    x /= _or_one(row_norms)[:, None]
    return x


def _scale_keeping_zeros(x: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array:
    """Divide each column by its largest size, then normalise the rows."""
    from scipy import sparse

    result = sparse.csr_array(x, copy=True)
    rows, features = result.shape

    column_sizes = np.zeros(features)
    np.maximum.at(column_sizes, result.indices, np.abs(result.data))
    result.data /= _or_one(column_sizes)[result.indices]

    row_of_entry = np.repeat(np.arange(rows), np.diff(result.indptr))
    row_norms = np.zeros(rows)
    np.hypot.at(row_norms, row_of_entry, result.data)
    result.data /= _or_one(row_norms)[row_of_entry]
    return result.toarray() if isinstance(x, np.ndarray) else result


def _or_one(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes == 0, 1, sizes)
