"""Standardising columns by one rule for dense and sparse rows, which stay sparse."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse


class Scaling(NamedTuple):
    """The map x -> (x - shift) / scale.

    Only a column that is mostly non-zero is centred: that adds few entries, and any other has a
    mean below its deviation already. The scale makes the mean square of a column its share of
    non-zeros, so that a rare feature is not magnified.
    """

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x: Any, weights: np.ndarray, centre: bool) -> Self:
        p, largest = weights / weights.sum(), abs(x).max(0)
        largest = largest.toarray().ravel() if sparse.issparse(x) else largest
        unit = np.where(largest > 0, largest, 1)  # So that squares neither overflow nor vanish.
        x, share = cls(0 * unit, unit)(x), p @ (x != 0)
        shift = np.where(centre & (share > 0.5 + 1e-9), p @ x, 0)
        spread = np.sqrt(p @ cls(shift, np.ones_like(unit))(x) ** 2 / np.where(share > 0, share, 1))
        return cls(shift * unit, np.where(spread > 1e-12, spread, 1) * unit)

    def squeezed(self, x: Any) -> np.ndarray:
        """The centred columns whose usual values a few outliers have scaled to almost nothing."""
        centred = np.flatnonzero(self.shift)
        columns = x[:, centred].toarray() if sparse.issparse(x) else x[:, centred]
        low, high = np.quantile(columns, [0.1, 0.9], 0, method="nearest")
        return centred[(low < high) & (high - low < self.scale[centred] / 100)]

    def __call__(self, x: Any) -> Any:
        if not sparse.issparse(x):
            return (x - self.shift) / self.scale
        x = x - sparse.csr_array(np.ones((x.shape[0], 1))) @ sparse.csr_array(self.shift[None])
        return sparse.csr_array((x.data / self.scale[x.indices], x.indices, x.indptr), x.shape)


def without_outliers(column: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The column clipped to three times the span of its middle 80%, on either side of that."""
    low, high = np.quantile(column.ravel(), [0.1, 0.9], weights=weights, method="inverted_cdf")
    span = 3 * (high - low) or np.inf
    return np.clip(column, low - span, high + span)
