import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge, SGDRegressor

from jaxconvex.frontends.estimators import Classifier, Regressor

pytestmark = pytest.mark.usefixtures("quick_compile")

rng = np.random.default_rng(0)
Z = rng.normal(size=(100, 4))
X = Z * [1, 10, 0.1, 1] + [0, 0, 0, 100]
Y = Z @ [1, 2, -3, 4] + 0.1 * rng.normal(size=100)


def in_batches(model, x, y, size):
    for start in range(0, len(y), size):
        model.partial_fit(x[start : start + size], y[start : start + size])
    return model


def test_row_by_row_it_beats_scikit_learn_without_being_given_standard_units():
    peer = in_batches(SGDRegressor(), Z, Y, 1).score(Z, Y)
    assert in_batches(Regressor(), X, Y, 1).score(X, Y) > max(peer, 0.99)


@pytest.mark.parametrize("spread", [0, 1e-9])
def test_a_first_batch_with_no_spread_does_not_set_the_units(spread):
    x = X[0] + spread * (X[:2] - X[0])
    y = Y[0] + spread * (Y[:2] - Y[0])
    model = in_batches(Regressor().partial_fit(x, y), X, Y, 20)
    assert model.score(X, Y) > 0.99


def test_it_continues_through_a_pickle_to_ridge_regression():
    model = Regressor(alpha=1.0)
    for _ in range(20):
        model = pickle.loads(pickle.dumps(model.partial_fit(X, Y)))
    assert model.n_iter_ == 2000 and model.optimality_gap_ is None
    ridge = Ridge(alpha=100 / 2).fit(X / X.std(0), Y)
    np.testing.assert_allclose(model.coef_, ridge.coef_ / X.std(0), rtol=0.1)


def test_a_few_more_rows_do_not_undo_a_fit():
    model = Regressor().fit(X, Y)
    before = model.score(X, Y)
    assert model.partial_fit(X[:3], Y[:3]).score(X, Y) > before - 0.001


@pytest.mark.parametrize(("penalize", "low", "high"), [(False, 0.04, 0.08), (True, 0.35, 0.5)])
def test_a_rare_class_stays_rare_unless_the_intercept_is_penalised(penalize, low, high):
    model = Classifier(alpha=1.0, penalize_intercept=penalize)
    for _ in range(20):
        model.partial_fit(X, np.arange(100) % 20 == 0, classes=[False, True])
    assert low < model.predict_proba(X)[:, 1].mean() < high


def test_balanced_weights_count_the_classes_of_all_batches_so_far():
    labels = np.arange(100) >= 80
    balanced = Classifier(class_weight="balanced").partial_fit(X[:50], labels[:50], [False, True])
    balanced.partial_fit(X[50:], labels[50:])
    by_hand = Classifier().partial_fit(X[:50], labels[:50], [False, True])
    by_hand.partial_fit(X[50:], labels[50:], sample_weight=np.where(labels[50:], 50 / 20, 50 / 80))
    np.testing.assert_allclose(balanced.coef_, by_hand.coef_, rtol=1e-12)


def test_wide_sparse_rows_take_the_steps_of_dense_ones():
    """The penalty is strong enough for the sparse form to renew its scale many times."""
    x = sparse.random_array((100, 40), density=0.2, format="csr", rng=0)
    y = x @ np.arange(40.0)
    thin = Regressor(alpha=10.0).partial_fit(x, y).partial_fit(x, y)
    dense = Regressor(alpha=10.0).partial_fit(x.toarray(), y).partial_fit(x.toarray(), y)
    np.testing.assert_allclose(thin.coef_, dense.coef_, rtol=1e-9)
    assert thin.intercept_ == pytest.approx(dense.intercept_, rel=1e-9)


def test_a_change_of_fit_intercept_is_refused():
    model = Regressor().partial_fit(X, Y).set_params(fit_intercept=False)
    with pytest.raises(ValueError, match="call fit to start anew"):
        model.partial_fit(X, Y)
