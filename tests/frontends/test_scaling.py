import numpy as np
import pytest
from scipy import sparse

from jaxconvex.frontends.estimators.units import Units
from jaxconvex.frontends.scaling import Moments, Quantiles, Rule, Scaling


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_full_columns_are_standardised_and_rare_ones_stay_rare(form, unit):
    x = form(unit * np.array([[1, 0, 7, 0], [3, 5, 7, 0], [1, 0, 7, 0], [3, 0, 7, 0]]))
    scaled = Scaling.of(x, np.ones(4), Rule(centre=True))(x)
    assert type(scaled) is type(x)
    expected = [[-1, 0, 0, 0], [1, 1, 0, 0], [-1, 0, 0, 0], [1, 0, 0, 0]]
    np.testing.assert_allclose(sparse.csr_array(scaled).toarray(), expected, atol=1e-12)


@pytest.mark.parametrize("size", [1, 7, 60])
def test_moments_gathered_in_batches_are_those_of_all_the_rows(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 3)) * [1e-6, 1, 1e6] + [0, 1e7, 0]
    weights = rng.random(60)
    moments = Moments.empty(3)
    for start in range(0, 60, size):
        moments = moments.including(x[start : start + size], weights[start : start + size])
    mean = np.average(x, 0, weights)
    deviation = np.sqrt(np.average((x - mean) ** 2, 0, weights))
    np.testing.assert_allclose(moments.scaling(Rule(centre=True)), [mean, deviation], rtol=1e-7)


def test_quantiles_stay_few_and_ignore_an_outlier():
    values = np.random.default_rng(0).normal(5, 2, size=10_000)
    summary = Quantiles.empty().including(np.array([1e12]), np.ones(1))
    for batch in np.split(values, 20):
        summary = summary.including(batch, np.ones(500)).thinned()
    assert len(summary.values) <= 1024
    np.testing.assert_allclose(
        summary.scaling(Rule(centre=True)), [[values.mean()], [values.std()]], rtol=0.05
    )


def test_a_modest_change_of_units_keeps_the_model():
    rng = np.random.default_rng(0)

    def units():
        columns = Scaling(shift=rng.normal(size=3), scale=rng.uniform(1, 1.4, 3))
        return Units(columns, Scaling(shift=rng.normal(size=1), scale=rng.uniform(1, 1.4, 1)))

    old, new = units(), units()
    w = rng.normal(size=(1, 4))
    x = rng.normal(size=(5, 3))
    coef, intercept = new.coefficients(old.converted(w, new))
    standard = (x - old.columns.shift) / old.columns.scale @ w[0, :3] + w[0, 3]
    np.testing.assert_allclose(
        x @ coef[0] + intercept, standard * old.target.scale + old.target.shift
    )
