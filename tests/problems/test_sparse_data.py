import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc
from jaxconvex.problems import sparse_data

pytestmark = pytest.mark.usefixtures("quick_compile")


def by_product(w, z):
    return jnp.maximum(0, 1 - z[1] * (z[0] @ w)) + 0.05 * w @ w


def by_entries(w, z):
    return jnp.maximum(0, 1 - z[1] * jnp.sum(z[0] * w)) + 0.05 * w @ w


@pytest.mark.parametrize("loss", [by_product, by_entries])
def test_risk_and_gradient_in_blocks_are_numpys(rows, loss, monkeypatch):
    monkeypatch.setattr(sparse_data, "_BLOCK_ENTRIES", 256)
    (x, y), w = rows, np.linspace(-2, 2, 20, dtype="float32")
    problem = jc.Problem(loss, (sparse.csr_array(x), y), w, domain=jc.sets.Ball(10.0))
    value, grad = jax.jit(lambda problem: problem.value_and_grad(w))(problem)
    shortfalls = np.maximum(0, 1 - y * (x @ w))
    assert value == pytest.approx(shortfalls.mean() + 0.05 * w @ w, rel=1e-5)
    np.testing.assert_allclose(grad, 0.1 * w - (y * (shortfalls > 0)) @ x / 60, atol=1e-6)
    assert (problem.size, problem.lipschitz) == (60, pytest.approx(2))


@pytest.mark.slow
def test_every_call_treats_sparse_rows_as_dense_ones(rows, key):
    (x, y), ball = rows, jc.sets.Ball(3.0)
    ours = jc.Problem(by_product, (sparse.coo_matrix(x), y), np.zeros(20), domain=ball)
    dense = pickle.loads(pickle.dumps(ours)).with_data((x, y))
    for method in (jc.sgd(), jc.sgd(batch=4), jc.erm()):
        a, b = (jc.trials(p, method, steps=30, n=4, key=key).w for p in (ours, dense))
        np.testing.assert_allclose(a, b, atol=1e-3)
    assert jc.optimum(ours).lower == pytest.approx(jc.optimum(dense).upper, abs=2e-6)
    assert jc.verify(jc.bounds.sgd_strongly_convex, ours, steps=50, key=key).verdict == "holds"
    steps = [jc.choose_step(p, steps=30, key=key, candidates=[0.01, 0.3]) for p in (ours, dense)]
    assert steps[0].risks == pytest.approx(steps[1].risks, rel=1e-4)
    streamed = jc.learn_stream(ours, jc.sgd(0.1), [(sparse.csr_array(x), y)])
    np.testing.assert_allclose(streamed.w, jc.learn_stream(dense, jc.sgd(0.1), [rows]).w, atol=1e-5)


@pytest.mark.slow
def test_rows_far_too_wide_to_be_made_dense_get_a_tight_optimum():
    rng = np.random.default_rng(0)
    n, d = 5000, 200_000
    places = np.arange(n).repeat(5), rng.integers(0, d, 5 * n)
    x, y = sparse.csr_array((rng.normal(size=5 * n), places), (n, d)), rng.choice([-1.0, 1.0], n)

    def loss(w, z):
        return jax.nn.softplus(-z[1] * (z[0] @ w)) + 0.0005 * jnp.sum(w**2)

    best = jc.optimum(jc.Problem(loss, (x, y), np.zeros(d)))
    linear = jc.optimum(jc.linear_problem(jc.losses.logistic, x, y, l2=0.001))
    assert best.gap <= 1e-6 and best.upper == pytest.approx(linear.upper, abs=2e-6)


def test_rows_must_match_and_be_finite(rows):
    x, y = rows
    with pytest.raises(ValueError, match="same number of rows"):
        jc.Problem(by_product, (sparse.csr_array(x), y[1:]), np.zeros(20))
    with pytest.raises(ValueError, match="finite"):
        jc.Problem(by_product, (sparse.csr_array(x * np.nan), y), np.zeros(20))
