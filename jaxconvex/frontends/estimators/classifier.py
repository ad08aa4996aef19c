"""The linear classifier: its labels, class weights and predictions."""

from collections.abc import Hashable, Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels

from jaxconvex.core import devices
from jaxconvex.frontends.estimators import base
from jaxconvex.frontends.estimators.base import LOSSES, Features, LinearEstimator
from jaxconvex.frontends.estimators.objective import Batch
from jaxconvex.frontends.scaling import Matrix
from jaxconvex.problems import losses

_MOST_SIGNS = 2**28
"""The most rows times classes in one call. Each pair takes a byte, and each class a whole fit."""

_COPIES = 3
"""Of the weights, a model keeps the last iterate, the average and `coef_`."""


class Classifier(ClassifierMixin, LinearEstimator):
    """A linear classifier, with one class against the rest if there are more than two.

    On standardised rows x_i, with labels y_i of -1 and +1, it minimises over w and b::

        sum_i p_i loss(<w, x_i> + b, y_i) + alpha penalty(w)

    Each p_i is the row's sample weight times its class's weight, scaled so that they sum to 1.

    Args:
        loss: "logistic" (also called "log_loss"), "hinge", "squared_hinge", or any other convex
            margin loss from `jaxconvex.losses` or its name.
        penalty: "l2" for norm(w)^2 / 2, "l1" for the sum of abs(w_j), "elasticnet" for a mix of
            the two, or None.
        alpha: The penalty's strength.
        l1_ratio: The elastic net's share of l1, from 0 to 1.
        method: "auto" (accelerated, and certified as it goes), "sgd", "gd", "fista" or
            "perceptron", which ignores the loss and the penalty.
        fit_intercept: Whether there is a b. Without one, no column is centred.
        tol: A `ConvergenceWarning` is given unless the fit is certified to within this. For
            "auto" the default is 1e-8, or 1e-4 if the loss has a kink. For the others it is 0.01.
        max_iter: The most steps. The default depends on the method.
        random_state: Seeds SGD, and the choice of a step for "gd".
        penalize_intercept: Whether the penalty counts b as one more entry of w.
        class_weight: A dict from labels to weights, in which 1 is the default; "balanced", which
            gives every class the same total weight; or None.

    Attributes:
        classes_: The sorted labels.
        coef_: In the units of the data: a row for each class, or one row for two classes.
        intercept_: One for each row of `coef_`.
        optimality_gap_: The objective is at most this far above its least value, for each class.
            None where there is no certificate.
        n_iter_: The steps taken.

    Examples:
        >>> x = [[0.0], [1.0], [2.0], [3.0]]
        >>> model = jc.estimators.Classifier().fit(x, ["low", "low", "high", "high"])
        >>> model.predict([[0.5], [2.5]]).tolist()
        ['low', 'high']
        >>> model.optimality_gap_ <= 1e-8
        True
    """

    def __init__(
        self,
        loss: str | losses.Loss = "logistic",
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
        class_weight: Mapping[Hashable, float] | str | None = None,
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
        self.class_weight = class_weight

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit afresh."""
        x, labels, weights = base.checked_rows(self, X, y, sample_weight, first=True)
        self._set_classes(labels)
        batch, totals = self._weighted(x, labels, weights)
        if not batch.weights.size:
            raise ValueError("class_weight must not be zero for every class")
        self._class_totals = totals
        base.fit(self, batch)
        return self

    def partial_fit(
        self,
        X: Features,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """One pass of SGD, or of the perceptron. The first call needs all the `classes`."""
        first = not hasattr(self, "coef_")
        x, labels, weights = base.checked_rows(self, X, y, sample_weight, first=first)
        if first:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            self._set_classes(classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes must stay {self.classes_}, got {classes}")
        batch, totals = self._weighted(x, labels, weights)
        base.partial_fit(self, batch, first=first)
        self._class_totals = totals
        return self

    def _set_classes(self, labels: ArrayLike) -> None:
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) < 2:
            raise ValueError("a classifier needs at least two classes, got one class")
        devices.require_memory(
            f"the weights of {len(classes):,} classes on {self.n_features_in_:,} columns",
            _COPIES * 8 * len(classes) * self.n_features_in_,
            "use fewer classes or columns",
        )
        self.classes_ = classes
        self._class_totals = np.zeros(len(classes))

    def _weighted(
        self, x: Matrix, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[Batch, np.ndarray]:
        """The rows under their class weights, and each class's total sample weight with them."""
        count = len(self.classes_)
        if count > 2 and count * len(labels) > _MOST_SIGNS:
            raise ValueError(
                f"{count:,} classes, each against the rest of {len(labels):,} rows, make "
                f"{count * len(labels):,} pairs, past the limit of {_MOST_SIGNS:,}: if y holds "
                "quantities use Regressor, and otherwise partial_fit on smaller batches"
            )
        place_of = {label: place for place, label in enumerate(self.classes_.tolist())}
        places = np.array([place_of.get(label, -1) for label in labels.tolist()])
        if places.min() < 0:
            stranger = labels[places.argmin()]
            raise ValueError(f"the label {stranger} is not among the classes {self.classes_}")
        signs = np.full((count, len(labels)), -1, np.int8)
        signs[places, np.arange(len(labels))] = 1
        if count == 2:
            signs = signs[1:]
        totals = self._class_totals + np.bincount(places, weights, count)
        if self.class_weight is None:
            return Batch(x, signs, weights), totals
        weights = weights * self._class_weights(totals)[places]
        kept = np.flatnonzero(weights)
        return Batch(x[kept], signs[:, kept], weights[kept]), totals

    def _class_weights(self, totals: np.ndarray) -> np.ndarray:
        given = self.class_weight
        if self.method == "perceptron":
            raise ValueError("a perceptron takes no class_weight")
        if isinstance(given, str) and given == "balanced":
            present = totals > 0
            return totals[present].mean() / np.where(present, totals, np.inf)
        if not isinstance(given, Mapping):
            raise ValueError(f'class_weight must be None, "balanced" or a dict, got {given!r}')
        weights = compute_class_weight(dict(given), classes=self.classes_, y=self.classes_)
        if not (np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError(f"class_weight must be finite and non-negative, got {given!r}")
        return weights

    def decision_function(self, X: Features) -> np.ndarray:
        """A score for each class, or with two classes that of the second."""
        scores = base.scores(self, X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Features) -> np.ndarray:
        """The class with the highest score."""
        scores = self._class_scores(X)
        return self.classes_[scores.argmax(1)]

    def _class_scores(self, X: Features) -> np.ndarray:
        scores = base.scores(self, X)
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    def _is_logistic(self) -> bool:
        loss = LOSSES.get(self.loss) if isinstance(self.loss, str) else self.loss
        return loss in (losses.logistic, losses.logistic2) and self.method != "perceptron"

    @available_if(_is_logistic)
    def predict_proba(self, X: Features) -> np.ndarray:
        """For the logistic loss: each class's probability against the rest, normalised."""
        return special.softmax(special.log_expit(self._class_scores(X)), 1)
