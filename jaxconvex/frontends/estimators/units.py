"""Carrying a linear model between standard units and those of the data."""

from typing import NamedTuple

import numpy as np

from jaxconvex.frontends.scaling import Scaling

_MOST_GROWTH = 2.0
"""The largest factor by which one change of units may raise a weight."""


class Units(NamedTuple):
    """The scalings of the columns and of the target. A classifier's target is left as it is.

    In these units a model is an array `w` with a row for each output: a weight for each column,
    and then the intercept if there is one.
    """

    columns: Scaling
    target: Scaling

    def coefficients(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's coefficients and intercepts in the units of the data."""
        weights, intercept = self._split(w)
        coef = weights / self.columns.scale * self.target.scale
        at_centre = intercept * self.target.scale + self.target.shift
        return coef, at_centre - coef @ self.columns.shift

    def converted(self, w: np.ndarray, new: "Units") -> np.ndarray:
        """The model that predicts the same in other units, unless a scale has jumped.

        A jump shows that the old scale was an accident of the rows so far. A weight that was
        learnt at that scale would become huge, and take many rows to unlearn.
        """
        weights, intercept = self._split(w)
        target_growth = np.minimum(self.target.scale / new.target.scale, _MOST_GROWTH)
        column_growth = new.columns.scale / self.columns.scale
        weights = weights * np.minimum(target_growth * column_growth, _MOST_GROWTH)
        if weights.shape == w.shape:
            return weights
        target_drift = (new.target.shift - self.target.shift) / self.target.scale
        column_drift = (new.columns.shift - self.columns.shift) / new.columns.scale
        intercept = (intercept - target_drift) * target_growth + weights @ column_drift
        return np.column_stack([weights, intercept])

    def _split(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        columns = len(self.columns.scale)
        return w[:, :columns], w[:, columns:].sum(1)
