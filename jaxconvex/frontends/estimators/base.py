"""What the classifier and the regressor share: checked parameters, and the fitted attributes.

Their shared steps are functions, since a method would be public in every estimator.
"""

import warnings
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxconvex.core import arguments
from jaxconvex.frontends.estimators import frames, stored
from jaxconvex.frontends.estimators.full_fit import Solver
from jaxconvex.frontends.estimators.objective import Batch, PenalisedRisk, link_of
from jaxconvex.frontends.estimators.partial_fit import Learner
from jaxconvex.frontends.scaling import Matrix
from jaxconvex.problems import losses

Features: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix

LOSSES = losses.BY_NAME | {"log_loss": losses.logistic}
"""By the library's names, and by scikit-learn's for the logistic loss."""

_METHODS = ("auto", "sgd", "gd", "fista")


class LinearEstimator(BaseEstimator):
    """One linear problem for each output, on standardised columns."""

    loss: str | losses.Loss
    penalty: str | None
    alpha: float
    l1_ratio: float
    method: str
    fit_intercept: bool
    tol: float | None
    max_iter: int | None
    random_state: int | np.random.RandomState | None
    penalize_intercept: bool

    _column_names: list[Hashable] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            stored.upgraded(state, is_classifier=isinstance(self, ClassifierMixin))
        )

    def _checked_loss(self) -> losses.Loss:
        def suits(loss: losses.Loss) -> bool:
            return loss.convex and loss.margin == is_classifier(self)

        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else self.loss
        if not (isinstance(loss, losses.Loss) and suits(loss)):
            names = ", ".join(name for name in LOSSES if suits(LOSSES[name]))
            raise ValueError(f"loss must be one of {names}, got {self.loss!r}")
        if loss is losses.perceptron and self.method != "perceptron":
            raise ValueError('w = 0 minimises the perceptron loss: use method="perceptron"')
        return loss

    def _checked_strengths(self) -> tuple[float, float]:
        """Of the l1 and the l2 term."""
        l1_shares = {None: 0, "l2": 0, "l1": 1, "elasticnet": self.l1_ratio}
        arguments.choice("penalty", self.penalty, l1_shares)
        if not 0 <= arguments.number("l1_ratio", self.l1_ratio) <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1, got {self.l1_ratio}")
        alpha = arguments.positive("alpha", self.alpha, or_zero=True)
        if self.penalty is None:
            return 0.0, 0.0
        share = float(l1_shares[self.penalty])
        return alpha * share, alpha * (1 - share)

    def _objective(self) -> PenalisedRisk:
        methods = (*_METHODS, "perceptron") if is_classifier(self) else _METHODS
        arguments.choice("method", self.method, methods)
        arguments.choice("fit_intercept", self.fit_intercept, (True, False))
        arguments.choice("penalize_intercept", self.penalize_intercept, (True, False))
        is_perceptron = self.method == "perceptron"
        loss = losses.perceptron if is_perceptron else self._checked_loss()
        l1, l2 = (0.0, 0.0) if is_perceptron else self._checked_strengths()
        return PenalisedRisk(
            link=link_of(loss),
            l1=l1,
            l2=l2,
            fit_intercept=bool(self.fit_intercept),
            penalize_intercept=bool(self.penalize_intercept),
        )

    def _solver(self) -> Solver:
        return Solver(
            objective=self._objective(),
            method=self.method,
            tol=None if self.tol is None else arguments.positive("tol", self.tol),
            max_iter=None if self.max_iter is None else arguments.count("max_iter", self.max_iter),
            random_state=self.random_state,
        )


def checked_rows(
    model: LinearEstimator,
    X: Features,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    *,
    first: bool,
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """The rows of positive weight, with their labels and weights."""
    if first and hasattr(model, "coef_"):  # If this fit fails, none is left half replaced.
        del model.coef_
    if first:
        model._column_names = frames.column_names(X)
    frames.check_columns(X, model._column_names)
    x, labels = validate_data(
        model,
        X,
        frames.plain_labels(y),
        reset=first,
        accept_sparse="csr",
        dtype=np.float64,
        y_numeric=not is_classifier(model),
    )
    weights = _checked_weights(sample_weight, len(labels))
    kept = np.flatnonzero(weights)
    if model.method == "perceptron" and np.ptp(weights[kept]):
        raise ValueError("a perceptron takes no unequal sample weights")
    if sparse.issparse(x):
        x = sparse.csr_array(x, dtype=np.float64)  # A sparse frame has kept its own type.
    return x[kept], labels[kept], weights[kept]


def fit(model: LinearEstimator, batch: Batch) -> None:
    """Fit afresh, and warn of what is in doubt."""
    solver = model._solver()
    objective = solver.objective
    learner = Learner.blank(objective, batch).having_seen(objective, batch)
    squeezed = learner.units.columns.squeezed(batch.x).tolist()
    if squeezed:
        message = f"outliers set the scale of columns {squeezed}, so the fit may ignore them"
        warnings.warn(f"{message}: clip or transform them", ConvergenceWarning, stacklevel=3)

    fits = solver.fit(learner.standardised(batch))
    w = np.array([fit.w for fit in fits])
    _keep(model, learner._replace(iterate=w, average=w))
    model.n_iter_ = max(fit.steps for fit in fits)
    gaps = [fit.gap for fit in fits if fit.gap is not None]
    model.optimality_gap_ = float(np.max(gaps)) if len(gaps) == len(fits) else None
    doubtful = [fit for fit in fits if fit.doubt]
    if doubtful:
        worst = max(doubtful, key=lambda fit: fit.gap or 0)
        warnings.warn(worst.doubt, ConvergenceWarning, stacklevel=3)


def partial_fit(model: LinearEstimator, batch: Batch, *, first: bool) -> None:
    """Learn from one more batch, or from the `first`."""
    objective = model._objective()
    learner = Learner.blank(objective, batch) if first else model._learner
    if learner.average.shape[1] != objective.size(batch.x.shape[1]):
        raise ValueError("fit_intercept has changed since the last fit: call fit to start anew")
    if batch.weights.size:  # Class weights of zero may have left no rows.
        after = learner.after_perceptron if model.method == "perceptron" else learner.after_sgd
        learner = after(objective, batch)
    _keep(model, learner)
    model.n_iter_ = learner.seen
    model.optimality_gap_ = None


def _keep(model: LinearEstimator, learner: Learner) -> None:
    coef, intercept = learner.units.coefficients(learner.average)
    model._learner = learner
    model.coef_ = coef if is_classifier(model) else coef[0]
    model.intercept_ = intercept if is_classifier(model) else intercept[0]


def scores(model: LinearEstimator, X: Features) -> np.ndarray:
    """<w, x> + b for each row."""
    check_is_fitted(model, "coef_")
    frames.check_columns(X, model._column_names)
    x = validate_data(model, X, reset=False, accept_sparse="csr")
    return x @ model.coef_.T + model.intercept_


def _checked_weights(given: ArrayLike | None, rows: int) -> np.ndarray:
    if given is None:
        return np.ones(rows)
    if np.isscalar(given):
        given = np.full(rows, given)
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have shape {(rows,)}, got {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample weights must be non-negative and not all zero")
    return weights
