"""No verdict rests on randomness that the trials do not control, or on a tail they cannot see."""

import jax
import numpy as np
import optax
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

NOISY = jc.gd(optax.noisy_sgd(0.5, eta=1.0, key=0), output="last")
"""From the minimiser of w^2, one step of it is normal with variance 1 / 4."""


def verify(value, method, key, *, domain=None, quantity=jc.quantities.excess_risk, **options):
    problem = jc.Problem(lambda w: w**2, None, 0.0, domain=domain, optimum=0.0)
    claim = jc.Bound("mine", lambda c, T: value, method, quantity=quantity)
    return jc.verify(claim, problem, steps=1, key=key, **options).checks[0]


def from_state(state, oracle):
    later, now = jax.random.split(state[1])
    return state[0] + jax.random.normal(now), later


def from_closure(w, oracle):
    return w + jax.random.normal(jax.random.fold_in(jax.random.key(1), oracle.t))


@pytest.mark.parametrize(
    "method",
    [
        jc.method(lambda w: (w, jax.random.key(1)), from_state, lambda state: state[0]),
        jc.method(lambda w: (w, jax.random.PRNGKey(1)), from_state, lambda state: state[0]),
        jc.method(lambda w: w, from_closure),
        jc.method(lambda w: w, lambda w, oracle: w + np.random.default_rng().normal()),
    ],
    ids=["typed key", "raw key", "closure", "numpy"],
)
def test_a_stream_of_the_methods_own_gets_no_verdict(key, method):
    check = verify(0.5, method, key)
    assert (check.verdict, check.trials) == ("inconclusive", 0) and "oracle.key" in check.note


def test_watching_the_path_of_a_method_that_draws_rows_adds_no_noise(key):
    """The slopes are 4 at the start, and then 3 or 1 with equal chances."""
    problem = jc.Problem(lambda w, z: (w - z) ** 2, [1.0, 3.0], 0.0)
    method = jc.method(lambda w: w, lambda w, oracle: w - oracle.grad(w) / 4)
    least = jc.quantities.least_squared_gradient
    claim = jc.Bound("mine", lambda c, T: 10.0, method, kind="always", quantity=least)
    (check,) = jc.verify(claim, problem, steps=1, key=key, n=16).checks
    assert check.estimate == pytest.approx(9) and "None of 16 runs" in check.note


def test_optax_noise_is_fresh_in_each_trial_and_a_floor_can_refute(key):
    check = verify(0.15, NOISY, key)
    assert check.verdict == "violated" and check.lower < 0.25 < check.upper == np.inf
    assert check.estimate == pytest.approx(0.25, abs=4 * check.standard_error)


def test_a_floor_alone_cannot_confirm(key):
    check = verify(0.4, NOISY, key)
    assert check.verdict == "inconclusive" and "Bound the domain" in check.note


def test_a_heavy_tail_gets_no_normal_interval(key):
    """The mean of exp(20 w) is exp(50), far above any value that is likely to be drawn."""
    growth = jc.Quantity("growth", lambda runs, _: np.exp(20 * runs.w), limits=(0, np.inf))
    check = verify(1e20, NOISY, key, quantity=growth, approximate=True)
    assert check.verdict == "inconclusive" and "A few runs" in check.note


def test_the_advised_number_of_trials_decides(key):
    capped = jc.Quantity("capped", lambda runs, _: np.clip(runs.w, -1, 1), limits=(-1, 1))
    check = verify(0.1, NOISY, key, quantity=capped, n=200)
    advised = int(check.note.split("n=")[1].split()[0].replace(",", ""))
    assert check.verdict == "inconclusive" and 200 < advised < 5000
    assert verify(0.1, NOISY, key, quantity=capped, n=2 * advised).verdict == "holds"
