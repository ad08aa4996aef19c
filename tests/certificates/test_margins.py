import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.fixture
def separable(rows):
    x = np.delete(rows[0], 3, 0)[:, :6] + 0.01
    return x, np.sign(x @ np.arange(-2.0, 4))


def test_margins_against_cvxpy(x64, separable):
    (x, y), w = separable, cp.Variable(6)
    gamma = cp.Problem(cp.Maximize(cp.min(cp.multiply(y, x @ w))), [cp.norm(w) <= 1]).solve(
        cp.CLARABEL
    )
    best = jc.margins.of_sample(x, y)
    assert best.lower - 1e-8 <= gamma <= best.upper + 1e-8 and best.gap < 1e-12
    np.testing.assert_allclose(
        jc.margins.of_examples(3 * best.w, x, y), y * (x @ best.w), atol=1e-14
    )
    assert jc.margins.of_separator(best.w, x, y) == pytest.approx(best.lower)


@pytest.mark.parametrize("method", ["ellipsoid", "subgradient", "perceptron"])
def test_each_method_separates_within_its_bound_or_says_not(x64, separable, method):
    x, y = separable
    found = jc.separate(x, y, method)
    assert found.separated and (y * (x @ found.w) > 0).all() and 0 < found.steps <= found.bound
    clash = jc.separate(np.vstack([x[1:], x[1]]), np.append(y[1:], -y[1]), method)
    assert not clash.separated and clash.bound == np.inf and clash.margin.upper < 1e-12


def test_rows_too_large_for_a_margin_are_still_separated():
    found = jc.separate(sparse.eye_array(8000, format="csr"), np.ones(8000), "perceptron")
    assert found.separated and found.steps == 8000 and found.bound == np.inf
