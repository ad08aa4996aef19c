import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

from jaxconvex.frontends.estimators import Classifier, Regressor
from jaxconvex.problems import losses

pytestmark = pytest.mark.usefixtures("quick_compile")

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 4)) * [1, 10, 0.1, 1] + [0, 0, 0, 100]
Y = X @ [1, 0.2, -5, 1] + rng.normal(size=50)
RARE = np.quantile(Y, 0.9) < Y


@pytest.mark.slow_cases("Regressor")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [Classifier(), Regressor()], ids=repr)
def test_scikit_learns_contract(estimator):
    # scikit-learn's SGD estimators declare the same two.
    names = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
    expected = dict.fromkeys(names, "the fit is exact only to tol")
    results = check_estimator(estimator, expected_failed_checks=expected, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_a_line_on_unscaled_inputs():
    x = np.arange(0, 1000, 10.0)
    assert Regressor().fit(x[:, None], 2 * x).coef_ == pytest.approx([2], abs=1e-3)


def excess(fit):
    """How far a fit with alpha = 0.1 is above scikit-learn's ridge regression."""
    z, t = (X - X.mean(0)) / X.std(0), (Y - Y.mean()) / Y.std()
    ours, best = fit.coef_ * X.std(0) / Y.std(), Ridge(alpha=50 * 0.1 / 2).fit(z, t).coef_
    return np.subtract(*(np.mean((z @ w - t) ** 2) + 0.05 * w @ w for w in (ours, best)))


def test_the_gap_covers_the_distance_to_ridge_regression():
    with pytest.warns(ConvergenceWarning, match="certified only"):
        early = Regressor(alpha=0.1, max_iter=3).fit(X, Y)
    full = Regressor(alpha=0.1).fit(X, Y)
    assert excess(full) <= full.optimality_gap_ <= 1e-8 < excess(early) <= early.optimality_gap_


@pytest.mark.parametrize("method", ["sgd", "gd", "fista"])
def test_each_gradient_method_nears_ridge_regression_with_a_true_gap(method):
    fit = Regressor(alpha=0.1, method=method, max_iter=2000).fit(X, Y)
    assert excess(fit) <= fit.optimality_gap_ <= 0.01


def logistic_excess(fit, weights):
    """How far a fit to RARE is above cvxpy's, with an elastic net of strength 0.1."""
    chances = weights / weights.sum()
    mean = chances @ X
    deviation = np.sqrt(chances @ (X - mean) ** 2)
    w = cp.Variable(5)
    scores = (X - mean) / deviation @ w[:4] + w[4]
    loss = chances @ cp.logistic(cp.multiply(np.where(RARE, -1, 1), scores))
    penalised = w if fit.penalize_intercept else w[:4]
    objective = loss + 0.05 * cp.norm1(penalised) + 0.025 * cp.sum_squares(penalised)
    least = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    w.value = np.append(fit.coef_[0] * deviation, fit.intercept_ + fit.coef_ @ mean)
    return objective.value - least


@pytest.mark.parametrize(
    "options",
    [{}, {"penalize_intercept": True}, {"class_weight": "balanced"}, {"class_weight": {True: 3}}],
    ids=str,
)
def test_the_gap_covers_the_distance_to_cvxpys_logistic_regression(options):
    weights = compute_sample_weight(options.get("class_weight"), RARE)
    model = Classifier("log_loss", penalty="elasticnet", alpha=0.1, **options).fit(X, RARE)
    assert model.optimality_gap_ <= 1e-8
    assert abs(logistic_excess(model, weights)) < 1e-7
    with pytest.warns(ConvergenceWarning, match="certified only"):
        model.set_params(max_iter=3).fit(X, RARE)
    assert 1e-5 < logistic_excess(model, weights) <= model.optimality_gap_


@pytest.mark.parametrize("alpha", [0.01, 1.0, 100.0])
def test_the_mean_probability_is_the_share_of_positives(alpha):
    model = Classifier("log_loss", alpha=alpha).fit(X, RARE)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.1, abs=1e-4)


def test_the_hinge_loss_is_certified_on_classes_that_barely_overlap():
    assert Classifier("hinge").fit(*load_iris(return_X_y=True)).optimality_gap_ <= 1e-4


def test_a_model_of_the_first_release_refits_to_its_own_objective():
    stored = Path(__file__).parents[1] / "released" / "format1" / "estimators.pickle"
    model, x, labels = pickle.loads(stored.read_bytes())["classifier"]
    before = model.decision_function(x)
    np.testing.assert_allclose(model.fit(x, labels).decision_function(x), before, atol=1e-2)
    corrected = Classifier().fit(x, labels)
    assert abs(corrected.decision_function(x) - before).max() > 0.1


def test_weights_repeat_rows_and_sparse_rows_fit_alike():
    x, counts = X * (rng.random(X.shape) < [0.2, 0.4, 0.8, 1]), np.arange(50) % 3
    repeated = Regressor(tol=1e-12).fit(x.repeat(counts, 0), Y.repeat(counts))
    weighted = Regressor(tol=1e-12).fit(sparse.csr_matrix(x), Y, counts)
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), atol=1e-4)


def test_a_column_that_is_mostly_ones_gets_variance_1():
    x = np.c_[np.arange(50) < 28, X[:, 0]]
    y = np.where(np.arange(50) % 4, x @ [2, 1], 0)
    ridge = Ridge(alpha=50.0).fit(x / x.std(0), y)
    np.testing.assert_allclose(Regressor(alpha=2.0).fit(x, y).coef_ * x.std(0), ridge.coef_, 1e-3)


@pytest.mark.parametrize("name", ["classifier", "squared", "huber"])
def test_a_stored_fit_learns_on_in_its_own_units(name):
    """Commit 14aa956 wrote each model, a further batch, and what it made of that batch."""
    stored = pickle.loads(Path(__file__).with_name("estimators_14aa956.pickle").read_bytes())
    model, x, y, coef, intercept = stored[name]
    model = pickle.loads(pickle.dumps(model)).partial_fit(x, y)
    np.testing.assert_allclose(model.coef_, coef, rtol=1e-9)
    np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-9)


def test_frames_with_boolean_nullable_and_sparse_columns_fit_as_arrays_do():
    x = np.c_[X[:, 0] > 0, X[:, 1].round(), X[:, 2] > 0, X[:, 3]]
    frame = pd.DataFrame(x).astype({0: bool, 1: "Int64", 2: "boolean", 3: "Float64"})
    model = Classifier().fit(frame, pd.Series(RARE, dtype="boolean"))
    np.testing.assert_allclose(model.coef_, Classifier().fit(x, RARE).coef_)
    assert model.predict(frame).dtype == bool
    dummies = pd.get_dummies(np.arange(50) % 3, sparse=True)
    expected = Regressor().fit(dummies.to_numpy(float), Y).coef_
    np.testing.assert_allclose(Regressor().fit(dummies, Y).coef_, expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"y has a missing value .* index 7"):
        model.fit(frame, pd.Series(RARE, dtype="string").mask(np.arange(50) == 7))


@pytest.mark.parametrize("names", [list("abcd"), range(4)], ids=["words", "numbers"])
def test_columns_in_another_order_are_refused(names):
    frame = pd.DataFrame(X, columns=names)
    model = Regressor().fit(frame, Y)
    for use in (model.predict, lambda x: model.partial_fit(x, Y)):
        with pytest.raises(ValueError, match="same order"):
            use(frame.iloc[:, ::-1])


def test_too_many_classes_are_refused_with_the_size():
    with pytest.raises(ValueError, match=r"14,000 classes.* 30,000 rows.* 420,000,000"):
        Classifier().fit(np.ones((30_000, 1)), np.arange(30_000) % 14_000)


def test_empty_columns_change_nothing():
    places = [3, 70, 500, 99_999]
    wide = sparse.lil_array((50, 100_000))
    wide[:, places] = X
    model, narrow = Regressor().fit(wide, Y), Regressor().fit(X, Y)
    assert np.flatnonzero(model.coef_).tolist() == places
    np.testing.assert_allclose(model.predict(wide), narrow.predict(X), atol=1e-6)


def test_the_perceptron_does_not_stop_early():
    x, y = [[1], [2], [3], [4]], [0, 0, 0, 1]
    assert Classifier(method="perceptron").fit(x, y).score(x, y) == 1
    with pytest.warns(ConvergenceWarning, match="did not separate"):
        Classifier(method="perceptron").fit(x, [0, 1, 0, 1])


def test_outliers_are_resisted_or_reported():
    y, x = Y.copy(), X.copy()
    y[0] = x[0, 1] = 1e6
    assert Regressor("huber").fit(X, y).score(X, Y) > 0.95 * Regressor().fit(X, Y).score(X, Y)
    with pytest.warns(ConvergenceWarning, match=r"scale of columns \[1\]"):
        Regressor().fit(x, Y)


@pytest.mark.parametrize("loss", [losses.absolute, losses.huber_with(0.5)])
def test_the_librarys_losses_survive_a_pickle(loss):
    assert pickle.loads(pickle.dumps(Regressor(loss))).loss is loss


@pytest.mark.parametrize(
    "bad",
    [
        {"loss": "squared"},
        {"penalty": "l3"},
        {"alpha": -1},
        {"method": "newton"},
        {"tol": 0},
        {"penalize_intercept": "no"},
        {"class_weight": "even"},
        {"class_weight": {True: -1}},
        {"class_weight": {True: 0, False: 0}},
        {"class_weight": "balanced", "method": "perceptron"},
    ],
    ids=str,
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Classifier(**bad).fit(X, Y > 100)
