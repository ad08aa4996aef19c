"""The linear regressor."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from jaxconvex.frontends.estimators import base
from jaxconvex.frontends.estimators.base import Features, LinearEstimator
from jaxconvex.frontends.estimators.objective import Batch
from jaxconvex.problems import losses


class Regressor(RegressorMixin, LinearEstimator):
    """A linear regressor.

    On standardised rows x_i and targets y_i, it minimises over w and b::

        sum_i p_i loss(<w, x_i> + b, y_i) + alpha penalty(w)

    The p_i are the sample weights, scaled so that they sum to 1. Since the target is standardised,
    `alpha`, `tol`, the gap and Huber's threshold do not depend on its units.

    Args:
        loss: "squared", "absolute", "huber", or a convex `jaxconvex.losses.Loss` for real targets.
        penalty: "l2" for norm(w)^2 / 2, "l1" for the sum of abs(w_j), "elasticnet" for a mix of
            the two, or None.
        alpha: The penalty's strength.
        l1_ratio: The elastic net's share of l1, from 0 to 1.
        method: "auto" (accelerated, and certified as it goes), "sgd", "gd" or "fista".
        fit_intercept: Whether there is a b. Without one, nothing is centred.
        tol: A `ConvergenceWarning` is given unless the fit is certified to within this. For
            "auto" the default is 1e-8, or 1e-4 if the loss has a kink. For the others it is 0.01.
        max_iter: The most steps. The default depends on the method.
        random_state: Seeds SGD, and the choice of a step for "gd".
        penalize_intercept: Whether the penalty counts b as one more entry of w.

    Attributes:
        coef_: One for each column, in the units of the data.
        intercept_: In the units of the target.
        optimality_gap_: The objective is at most this far above its least value. None where there
            is no certificate.
        n_iter_: The steps taken.

    Examples:
        >>> model = jc.estimators.Regressor().fit([[0.0], [1.0], [2.0]], [5.0, 7.0, 9.0])
        >>> model.coef_.round(2).tolist(), round(float(model.intercept_), 2)
        ([2.0], 5.0)
    """

    def __init__(
        self,
        loss: str | losses.Loss = "squared",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.5,
        method: str = "auto",
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        penalize_intercept: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.method = method
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.penalize_intercept = penalize_intercept

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit afresh."""
        base.fit(self, self._batch(X, y, sample_weight, first=True))
        return self

    def partial_fit(
        self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One pass of SGD."""
        first = not hasattr(self, "coef_")
        base.partial_fit(self, self._batch(X, y, sample_weight, first=first), first=first)
        return self

    def _batch(
        self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None, *, first: bool
    ) -> Batch:
        x, targets, weights = base.checked_rows(self, X, y, sample_weight, first=first)
        return Batch(x, targets.astype(float)[None], weights)

    def predict(self, X: Features) -> np.ndarray:
        """The fitted value of each row."""
        return base.scores(self, X)
