import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

from jaxconvex.frontends.estimators import Classifier, Regressor
from jaxconvex.problems import losses

pytestmark = pytest.mark.usefixtures("quick_compile")

rng = np.random.default_rng(0)
X = rng.normal(size=(50, 4)) * [1, 10, 0.1, 1] + [0, 0, 0, 100]
Y = X @ [1, 0.2, -5, 1] + rng.normal(size=50)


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


def test_weights_repeat_rows_and_sparse_rows_fit_alike():
    x, counts = X * (rng.random(X.shape) < [0.2, 0.4, 0.8, 1]), np.arange(50) % 3
    repeated = Regressor(tol=1e-12).fit(x.repeat(counts, 0), Y.repeat(counts))
    weighted = Regressor(tol=1e-12).fit(sparse.csr_matrix(x), Y, counts)
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), atol=1e-4)


def test_sparse_and_dense_rows_take_the_same_steps():
    x = X * (np.arange(200).reshape(50, 4) % 5 < [1, 2, 4, 5])
    dense, thin = (Regressor().partial_fit(form(x), Y) for form in (np.array, sparse.csr_array))
    np.testing.assert_allclose(thin.predict(x), dense.predict(x), rtol=1e-12)


def test_the_perceptron_does_not_stop_early():
    x, y = [[1], [2], [3], [4]], [0, 0, 0, 1]
    assert Classifier(method="perceptron").fit(x, y).score(x, y) == 1
    with pytest.warns(ConvergenceWarning, match="did not separate"):
        Classifier(method="perceptron").fit(x, [0, 1, 0, 1])


def test_partial_fit_continues_through_a_pickle():
    model = Regressor()
    for _ in range(40):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, Y)))
    assert model.n_iter_ == 2000 and model.optimality_gap_ is None
    np.testing.assert_allclose(model.coef_, Ridge(1e-6).fit(X, Y).coef_, rtol=0.1)


def test_a_few_more_rows_do_not_undo_a_fit():
    model = Regressor().fit(X, Y)
    before = model.score(X, Y)
    assert model.partial_fit(X[:3], Y[:3]).score(X, Y) > before - 0.005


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
    "bad", [{"loss": "squared"}, {"penalty": "l3"}, {"alpha": -1}, {"method": "newton"}, {"tol": 0}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Classifier(**bad).fit(X, Y > 100)
