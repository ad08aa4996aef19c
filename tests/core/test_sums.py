"""Float32 sums whose terms are alike, so that their rounding errors add up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxconvex as jc

N = 300_001
X = np.full((N, 2), 0.1, np.float32)
PROBLEMS = {
    "dense": lambda: jc.linear_problem(jc.losses.hinge, X, np.ones(N)),
    "sparse": lambda: jc.linear_problem(jc.losses.hinge, sparse.csr_array(X), np.ones(N)),
    "own loss": lambda: jc.Problem(lambda w, z: -w @ z, X, np.zeros(2)),
}


@pytest.mark.slow_cases("dense")
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_gradient_over_many_rows(name):
    run = jc.learn(PROBLEMS[name](), jc.gd(1.0, output="last"), steps=1)
    assert_allclose(run.w, 0.1, rtol=5e-5)


def test_the_gradient_of_a_function_that_closes_over_many_rows():
    places = np.zeros(N, int)
    slope = jax.jit(jc.subgradient(lambda w: jnp.mean(X @ w + w[places])))(jnp.zeros(2))
    assert_allclose(slope, [1.1, 0.1], rtol=5e-5)


def test_single_entries_of_a_long_array_and_none():
    def f(w):
        return jnp.sum(w.at[0].add(-1.0) ** 2) + jnp.take(w, 3) + w[np.zeros(0, int)].sum()

    assert_allclose(jax.jit(jc.subgradient(f))(jnp.zeros(9000))[:4], [-2, 0, 0, 1])


def test_the_mean_of_a_long_perceptron_run():
    """The weights go round a short cycle, whose sums are exact."""
    x = np.float32([[0.75, 0.5], [0.75, 0.5], [0.25, -1.5]])
    problem = jc.linear_problem(jc.losses.perceptron, x, [1, -1, 1], w0=[0.125, 0.0])
    method = jc.perceptron("online", output="mean")
    cycle = jc.learn(problem, jc.perceptron("online"), steps=300, record_every=1).history.w[-3:]
    assert_allclose(jc.learn(problem, method, steps=30_000_000).w, cycle.mean(0), rtol=1e-4)
