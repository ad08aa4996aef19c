"""Linear models for scikit-learn, which certify how far their fit is from the best."""

import math
import warnings
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxconvex.certificates.duality import Accelerated
from jaxconvex.core import arguments
from jaxconvex.frontends.scaling import Scaling, without_outliers
from jaxconvex.maths import penalties
from jaxconvex.methods import schedules
from jaxconvex.methods.accelerated import fista
from jaxconvex.methods.base import Status
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import losses
from jaxconvex.problems.problem import Problem, linear_problem
from jaxconvex.running.calls import learn, state_at
from jaxconvex.running.solution import Solution
from jaxconvex.running.tuning import choose_step

__all__ = ["Classifier", "Regressor"]

_METHODS = ("auto", "sgd", "gd", "fista", "perceptron")
_SMALL = 320, 31
"""Data within this shape are padded to it, so that they share one compiled solver."""


class _Linear(BaseEstimator):
    """One linear problem for each row of targets, on standardised columns."""

    _margin: bool

    def __init__(
        self,
        loss: str | losses.Loss,
        penalty: str | None,
        alpha: float,
        l1_ratio: float,
        method: str,
        fit_intercept: bool,
        tol: float | None,
        max_iter: int | None,
        random_state: Any,
    ) -> None:
        self.loss, self.penalty, self.alpha, self.l1_ratio = loss, penalty, alpha, l1_ratio
        self.method, self.fit_intercept, self.tol = method, fit_intercept, tol
        self.max_iter, self.random_state = max_iter, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _link(self) -> losses.Loss:
        suited = {n: f for n, f in losses.BY_NAME.items() if f.convex and f.margin == self._margin}
        link = suited.get(self.loss) if isinstance(self.loss, str) else self.loss
        if not (isinstance(link, losses.Loss) and link.convex and link.margin == self._margin):
            raise ValueError(f"loss must be one of {', '.join(suited)}, got {self.loss!r}")
        if link is losses.perceptron and self.method != "perceptron":
            raise ValueError('w = 0 minimises the perceptron loss: use method="perceptron"')
        return link

    def _strengths(self) -> tuple[float, float]:
        """Of the l1 and the l2 term."""
        shares = {None: 0, "l2": 0, "l1": 1, "elasticnet": self.l1_ratio}
        arguments.choice("penalty", self.penalty, shares)
        if not 0 <= arguments.number("l1_ratio", self.l1_ratio) <= 1:
            raise ValueError(f"l1_ratio must be from 0 to 1, got {self.l1_ratio}")
        alpha = arguments.positive("alpha", self.alpha, or_zero=True) * (self.penalty is not None)
        return alpha * shares[self.penalty], alpha * (1 - shares[self.penalty])

    def _rows(self, X: Any, y: Any, weights: Any, first: bool) -> tuple[Any, Any, np.ndarray]:
        """The checked rows of positive weight."""
        arguments.choice("method", self.method, _METHODS if self._margin else _METHODS[:-1])
        arguments.choice("fit_intercept", self.fit_intercept, (True, False))
        if first and hasattr(self, "coef_"):  # If this fit fails, none is left half replaced.
            del self.coef_
        options = dict(accept_sparse="csr", dtype=np.float64, y_numeric=not self._margin)
        x, y = validate_data(self, X, y, reset=first, **options)
        x = sparse.csr_array(x) if sparse.issparse(x) else x
        if weights is None or np.isscalar(weights):
            weights = np.full(len(y), 1 if weights is None else weights)
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
        if weights.shape != y.shape:
            raise ValueError(f"sample_weight must have shape {y.shape}, got {weights.shape}")
        if weights.min() < 0 or not weights.any():
            raise ValueError("sample weights must be non-negative and not all zero")
        kept = np.flatnonzero(weights)
        if self.method == "perceptron" and np.ptp(weights[kept]):
            raise ValueError("a perceptron takes no unequal sample weights")
        return x[kept], y[kept], weights[kept]

    def _problem(self, x: Any, y: Any, weights: Any, w0: Any = None) -> Problem:
        options: dict[str, Any] = dict(intercept=self.fit_intercept, w0=w0)
        if self.method == "perceptron":
            return linear_problem(losses.perceptron, x, y, **options)
        l1, l2 = self._strengths()
        options |= dict(l2=l2, penalty=penalties.L1(l1) if l1 else None, weights=weights)
        return linear_problem(self._link(), x, y, **options)

    def _start(self, x: Any, outputs: int, weights: np.ndarray) -> None:
        self._scaling = Scaling.of(x, weights, bool(self.fit_intercept))
        self._w = np.zeros((outputs, x.shape[1] + bool(self.fit_intercept)))
        self._states: list[Any] = [None] * outputs
        self._seen, self._mass, self._stiffness = 0, 0.0, 0.0

    def _fit(self, x: Any, targets: np.ndarray, weights: np.ndarray) -> None:
        self._start(x, len(targets), weights)
        self._seen, self._mass = len(weights), weights.sum()
        if (squeezed := self._scaling.squeezed(x)).size:
            message = f"outliers set the scale of columns {squeezed.tolist()}, so the fit may"
            warnings.warn(f"{message} ignore them: clip or transform them", ConvergenceWarning, 3)
        x, (n, d) = self._scaling(x), x.shape
        if self.method == "auto" and n <= _SMALL[0] and d <= _SMALL[1]:
            more = (0, _SMALL[0] - n)
            x = np.pad(x.toarray() if sparse.issparse(x) else x, (more, (0, _SMALL[1] - d)))
            targets, weights = np.pad(targets, ((0, 0), more), "edge"), np.pad(weights, more)
        with jax.enable_x64():
            fits = [self._solve(self._problem(x, y, weights)) for y in targets]
        runs, gaps, doubts = zip(*fits, strict=True)
        self._keep(np.delete([run.w for run in runs], slice(d, x.shape[1]), 1))
        self.n_iter_ = max(int(run.steps) for run in runs)
        self.optimality_gap_ = None if None in gaps else max(gaps)
        if doubt := max(doubts):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)

    def _solve(self, problem: Problem) -> tuple[Solution, float | None, str]:
        """A run, its certified gap, and a reason to doubt it."""
        steps = None if self.max_iter is None else arguments.count("max_iter", self.max_iter)
        if self.method == "perceptron":
            run = learn(problem, perceptron(output="mean"), steps=steps)
            doubt = "the perceptron did not separate the classes: raise max_iter, or change method"
            return run, None, doubt * bool(run.status != Status.FOUND)
        usual = 1e-2 if self.method != "auto" else 1e-4 if problem.link.kink else 1e-8
        tol = usual if self.tol is None else arguments.positive("tol", self.tol)
        if self.method == "auto":
            steps = steps or 20_000
            run = proof = learn(problem, Accelerated(tol), steps=steps)
        else:
            run, steps = self._descend(problem, steps), 2000
            proof = learn(problem._replace(w0=run.w), Accelerated(tol / 10), steps=steps)
        gap = max(float(run.value) - float(proof.lower_bound), 0.0)
        if gap <= tol:
            return run, gap, ""
        if any(self._strengths()):
            doubt = f"the fit is certified only to {gap:.2g}, not tol = {tol:g}"
            return run, gap, f"{doubt}: raise max_iter or alpha"
        # With no penalty the only lower bound is 0, so all that can be seen is a lack of progress.
        settled = proof.steps < steps and run.value - proof.value <= tol
        return run, None, "" if settled else "the fit was still improving: raise max_iter"

    def _descend(self, problem: Problem, steps: int | None) -> Solution:
        if self.method != "sgd" and math.isfinite(problem.smoothness):
            plain = gd(schedules.inverse_smoothness(), output="last")
            return learn(problem, plain if self.method == "gd" else fista(), steps=steps or 2000)
        if self.method == "fista":
            raise ValueError(f"fista needs a smooth loss, and {problem.link.name} is not one")
        key = jax.random.key(check_random_state(self.random_state).randint(2**31))
        options: dict[str, Any] = dict(key=key, folds=min(3, problem.size))
        if self.method == "gd":  # Each step of each candidate reads the whole subsample.
            return choose_step(problem, gd, steps=steps or 2000, rows=300, **options).solution
        steps = steps or max(20 * problem.size, 50_000)
        return choose_step(problem, sgd, steps=steps, **options).solution

    def _partial_fit(self, x: Any, targets: np.ndarray, weights: np.ndarray, first: bool) -> None:
        if first:
            self._start(x, len(targets), weights)
        x, n, link = self._scaling(x), len(weights), self._link()
        seen, mass = self._seen + n, self._mass + weights.sum()
        # A slope without bound needs a step that suits the longest row, not the typical one.
        squares = ((x**2).sum(1) + bool(self.fit_intercept)) * weights * seen / mass
        steep = math.isinf(link.lipschitz)
        need = 2 * squares.max() if steep else squares.mean()
        stiffness = max(self._stiffness, need + self._strengths()[1]) or 1.0
        # The step starts at 1 / stiffness, and after some 100 rows falls like 1 / sqrt(t).
        sizes = schedules.power(10 * weights.mean() * seen / mass / stiffness, shift=100)
        method = sgd(sizes, output="weighted", order="cyclic")
        if self.method == "perceptron":
            method = perceptron("online", output="mean")

        def continued(y: np.ndarray, w: np.ndarray, state: Any) -> Solution:
            problem = self._problem(x, y, weights, w)
            if state is None and self._seen:  # A full fit counts as one pass over its rows.
                state = state_at(problem, method, self._seen)
            return jax.device_get(learn(problem, method, steps=n, state=state))

        with jax.enable_x64():
            runs = list(map(continued, targets, self._w, self._states))
        if any(run.status == Status.DIVERGED for run in runs):
            raise FloatingPointError("partial_fit diverged on this batch, so it was not learnt")
        self._keep(np.array([run.w for run in runs]))
        self._states = [run.state for run in runs]
        self._seen, self._mass, self._stiffness = seen, mass, stiffness
        self.n_iter_, self.optimality_gap_ = int(runs[0].steps), None

    def _keep(self, w: np.ndarray) -> None:
        """Store the weights, and their form in the units of the user's columns."""
        (shift, scale), self._w = self._scaling, w
        self.coef_ = w[:, : len(scale)] / scale
        self.intercept_ = w[:, len(scale) :].sum(1) - self.coef_ @ shift

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "coef_")
        x = validate_data(self, X, reset=False, accept_sparse="csr")
        return x @ self.coef_.T + self.intercept_


class Classifier(ClassifierMixin, _Linear):
    """A linear classifier, with one class against the rest if there are more than two.

    It minimises the mean loss plus `alpha` times the penalty, on standardised columns.

    Args:
        loss: A convex margin loss from `jaxconvex.losses`, or its name.
        penalty: "l2" for norm(w)^2 / 2, "l1", "elasticnet" for a mix by `l1_ratio`, or None.
        method: "auto" (accelerated, and certified as it goes), "sgd", "gd", "fista" or
            "perceptron", which ignores the loss and the penalty.
        tol: A `ConvergenceWarning` is given unless the fit is certified to within this.
        max_iter: The most steps.

    Attributes:
        coef_, intercept_: In the units of the data.
        optimality_gap_: The objective is at most this far above its least value, for each class.
            None where there is no certificate.
    """

    _margin = True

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
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            loss, penalty, alpha, l1_ratio, method, fit_intercept, tol, max_iter, random_state
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh."""
        x, y, weights = self._rows(X, y, sample_weight, True)
        self._set_classes(y)
        self._fit(x, self._signs(y), weights)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One pass of SGD, or of the perceptron. The first call needs all the `classes`."""
        first = not hasattr(self, "coef_")
        x, y, weights = self._rows(X, y, sample_weight, first)
        if first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if first:
            self._set_classes(classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes must stay {self.classes_}, got {classes}")
        self._partial_fit(x, self._signs(y), weights, first)
        return self

    def _set_classes(self, labels: Any) -> None:
        check_classification_targets(labels)
        if len(classes := np.unique(labels)) < 2:
            raise ValueError("a classifier needs at least two classes, got one class")
        self.classes_ = classes

    def _signs(self, y: np.ndarray) -> np.ndarray:
        members = self.classes_[:, None] == y
        if not (known := members.any(0)).all():
            raise ValueError(f"the label {y[~known][0]} is not among the classes {self.classes_}")
        return np.where(members[1:] if len(members) == 2 else members, 1.0, -1.0)

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class, or with two classes that of the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        scores = self._class_scores(X)
        return self.classes_[scores.argmax(1)]

    def _class_scores(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    def _is_logistic(self) -> bool:
        logistic = ("logistic", "logistic2", losses.logistic, losses.logistic2)
        return self.loss in logistic and self.method != "perceptron"

    @available_if(_is_logistic)
    def predict_proba(self, X: Any) -> np.ndarray:
        """For the logistic loss: each class's probability against the rest, normalised."""
        return special.softmax(special.log_expit(self._class_scores(X)), 1)


class Regressor(RegressorMixin, _Linear):
    """A linear regressor, with the parameters and attributes of `Classifier`.

    The loss is "squared", "absolute" or "huber". The target is standardised like the columns, so
    `alpha`, `tol`, the gap and Huber's threshold do not depend on its units.
    """

    _margin = False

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
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            loss, penalty, alpha, l1_ratio, method, fit_intercept, tol, max_iter, random_state
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh."""
        x, y, weights = self._rows(X, y, sample_weight, True)
        self._fit(x, self._targets(y, weights, True), weights)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One pass of SGD."""
        first = not hasattr(self, "coef_")
        x, y, weights = self._rows(X, y, sample_weight, first)
        self._partial_fit(x, self._targets(y, weights, first), weights, first)
        return self

    def _targets(self, y: np.ndarray, weights: np.ndarray, first: bool) -> np.ndarray:
        column = y.astype(float)[:, None]
        if first:
            # A loss of bounded slope resists outliers only if they do not set its units.
            robust = math.isfinite(self._link().lipschitz)
            typical = without_outliers(column, weights) if robust else column
            self._target = Scaling.of(typical, weights, bool(self.fit_intercept))
        return self._target(column).T

    def _keep(self, w: np.ndarray) -> None:
        super()._keep(w)
        (shift,), (scale,) = self._target
        self.coef_, self.intercept_ = self.coef_[0] * scale, self.intercept_[0] * scale + shift

    def predict(self, X: Any) -> np.ndarray:
        """The fitted value of each row."""
        return self._scores(X)
