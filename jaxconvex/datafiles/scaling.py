"""The scaling of a file's features."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from jaxconvex.datafiles.account import Account

if TYPE_CHECKING:
    from scipy import sparse

Matrix: TypeAlias = "np.ndarray | sparse.csr_array"

DENSE_LIMIT = 50_000_000
"""The most entries that centring or one-hot encoding may create: 400 MB of float64."""


def scaled(x: Matrix, how: str, account: Account) -> Matrix:
    """The features after `--scale how`. Dense ones may be changed in place."""
    if how == "none":
        account.notes.append("The features are not scaled.")
        return x
    if how == "sparse":
        account.notes.append("Scaled each column to largest size 1, then each row to norm 1.")
        return _scale_keeping_zeros(x)
    account.notes.append("Scaled each column to mean 0 and variance 1, then each row to norm 1.")
    if isinstance(x, np.ndarray):
        return _standardise(x)
    if (entries := x.shape[0] * x.shape[1]) > DENSE_LIMIT:
        cause = f"centring would fill {entries:,} entries, past the limit of {DENSE_LIMIT:,}"
        account.fault(cause, "--scale", "sparse")
        return x
    return _standardise(x.toarray())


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


def _scale_keeping_zeros(x: Matrix) -> Matrix:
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
