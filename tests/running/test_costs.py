import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxconvex as jc
from jaxconvex.running.costs import Cost, Count

pytestmark = pytest.mark.usefixtures("quick_compile")

N = 7


@pytest.fixture(scope="module")
def problem():
    return jc.linear_problem(jc.losses.squared, np.ones((N, 1)), np.arange(float(N)))


def own(direction, **options):
    return jc.method(lambda w: w, lambda w, oracle: w - 0.1 * direction(w, oracle), **options)


def three_rows(w, oracle):
    return jax.vmap(lambda i: oracle.row_grad(w, i))(jnp.arange(3)).sum(0)


@pytest.mark.parametrize(
    ("method", "cost"),
    [
        (jc.sgd(0.1, batch=4), (0, 4)),
        (jc.sgd(optax.adam(0.1)), (0, 1)),
        (jc.gd(0.1, output="best"), (0, N)),
        (jc.saga(), (N, 1)),
        (jc.svrg(), (N, None)),
        (jc.ellipsoid(9.0), (0, N)),
        (own(lambda w, oracle: oracle.grad(w - oracle.grad(w)), batch=2), (0, 4)),
        (own(lambda w, oracle: oracle.value(w) * oracle.grad(w)), (0, 1)),
        (own(lambda w, oracle: jax.grad(oracle.value)(w) + oracle.full_grad(w)), (0, 1 + N)),
        (own(three_rows), (0, 3)),
    ],
)
def test_a_fixed_cost_is_read_from_the_trace(problem, method, cost, key):
    assert Cost.of(problem, method, key) == cost


def test_a_samplers_whole_risk_has_no_finite_cost(key):
    assert Cost.of(jc.instances.gaussian_least_squares([1.0]), jc.gd(0.1), key).step == math.inf


def test_branches_and_loops_are_counted_as_they_run(problem, key):
    def step(w, oracle):
        def sometimes(w, i):
            return lax.cond(i < oracle.t, lambda: w - 0.01 * oracle.full_grad(w), lambda: w), i

        def again(loop):
            turns, w = loop
            return turns + 1, w - 0.01 * oracle.grad(w)

        w, _ = lax.scan(sometimes, w, jnp.arange(2))
        return lax.while_loop(lambda loop: loop[0] < oracle.t, again, (0, w))[1]

    method = jc.method(lambda w: w, step, batch=3)
    cost = Cost.of(problem, method, key)
    counted = jc.learn(problem, cost.watch(method), steps=4, key=key)
    gradients, run = cost.read(jax.device_get(counted))
    assert gradients == N * (1 + 2 + 2 + 2) + 3 * (1 + 2 + 3 + 4)
    np.testing.assert_allclose(run.state.method, jc.learn(problem, method, steps=4, key=key).w)


def test_a_count_passes_32_bits(problem, key):
    counted = Cost(0, None).watch(own(three_rows))
    oracle = jc.Oracle(problem, t=1, horizon=1)
    full = Count(problem.w0, low=np.uint32(2**32 - 1), high=np.uint32(0))
    after = jax.jit(counted.step)(full, oracle)
    assert (after.high, after.low) == (1, 2)
