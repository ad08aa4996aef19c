"""Methods and claims for which a careless proof would be false, and problems that show it."""

import math

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex.verdicts.worst import Study

pytestmark = pytest.mark.usefixtures("quick_compile")

KINKED = jc.ProblemClass(B=1.0, rho=1.0)
STEEP = jc.ProblemClass(B=1.0, beta=100.0)
BALL = jc.sets.Ball(1.0)


def proved(method, family, steps, key):
    """The upper end of the bracket, and why it is infinite if it is."""
    study = Study(method, family, steps, jc.quantities.excess_risk, key)
    return study.upper, study.reason


def exact(step):
    return jc.method(lambda w: w, step, batch=None)


def test_clipping_is_linear_only_on_small_vectors(key):
    plain = exact(lambda w, oracle: w - oracle.grad(w) / 100)
    clipped = exact(lambda w, oracle: w - jnp.clip(oracle.grad(w), -2, 2) / 100)
    careless, _ = proved(plain, STEEP, 3, key)
    assert jc.minimize(lambda w: 50 * w @ w, np.ones(1), clipped, steps=3).value > 2 * careless
    upper, reason = proved(clipped, STEEP, 3, key)
    assert upper == math.inf and "not a fixed combination" in reason


@pytest.mark.parametrize(
    "scale",
    [lambda g: g.at[-1].set(0), lambda g: g * (jnp.arange(g.size) < 40), lambda g: g / g.size],
    ids=["one entry", "late entries", "the dimension"],
)
def test_coordinates_that_are_treated_unequally(scale, key):
    careless, _ = proved(exact(lambda w, oracle: w - oracle.grad(w) / 100), STEEP, 3, key)
    uneven = exact(lambda w, oracle: w - scale(oracle.grad(w)) / 100)
    assert jc.minimize(lambda w: 50 * w @ w, np.eye(50)[-1], uneven, steps=3).value > 2 * careless
    assert proved(uneven, STEEP, 3, key)[0] == math.inf


def test_weight_decay_may_not_put_the_minimiser_at_the_origin(key):
    decayed = jc.gd(optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.5)), output="last")
    far = jc.minimize(lambda w: jnp.abs(w - 100).sum(), np.full(1, 100.0), decayed, steps=3)
    assert far.value > 10  # It started at the minimiser.
    upper, reason = proved(decayed, KINKED, 3, key)
    assert upper == math.inf and "origin" in reason


def slope(w, z):
    return w * z


@pytest.mark.parametrize("order", ["cyclic", "shuffled"])
def test_rows_in_an_order_are_not_independent_draws(order, key):
    careless, _ = proved(jc.sgd(), jc.ProblemClass(B=1.0, rho=1.0, constrained=True), 9, key)
    misleading = jc.Problem(slope, [1.0] * 9 + [-1.0] * 91, 0.0, domain=BALL)
    run = jc.learn(misleading, jc.sgd(1 / 3, order="cyclic"), steps=9)
    assert run.value + 0.82 > 4 * careless
    upper, reason = proved(jc.sgd(1 / 3, order=order), KINKED, 9, key)
    assert upper == math.inf and "not independent" in reason


def test_a_second_gradient_on_a_row_is_no_new_draw(key):
    """Two fresh draws would halve the variance. The same row twice does not."""

    def twice(w, oracle):
        first = oracle.grad(w)
        return w - (first + oracle.grad(w - 1e-3 * first)) / 2

    noisy = jc.ProblemClass(B=0.01, beta=1.0, sigma=1.0)
    careless, _ = proved(jc.sgd(1.0, batch=2, output="last"), noisy, 1, key)
    method = jc.method(lambda w: w, twice)
    problem = jc.Problem(lambda w, z: (w - z) ** 2 / 2, [-1.0, 1.0], 0.0)
    excess = jc.learn(problem, method, steps=1, key=key).value - 0.5
    assert 1.5 * careless < excess <= proved(method, noisy, 1, key)[0]


def test_smooth_losses_do_not_bound_the_noise(key):
    method = jc.sgd(1.0, output="last")
    careless, _ = proved(method, jc.ProblemClass(B=1.0, beta=1.0, sigma=0.0), 3, key)
    problem = jc.Problem(lambda w, z: (w - z) ** 2 / 2, [-9.0, 9.0], 0.0)
    assert jc.learn(problem, method, steps=3, key=key).value - 81 / 2 > 100 * careless
    upper, reason = proved(method, jc.ProblemClass(B=1.0, beta=1.0), 3, key)
    assert upper == math.inf and "noise" in reason


def rate(c, T):
    return c.B * c.rho / T**0.5


CONVEX, *OTHERS = jc.hypotheses.convex, jc.hypotheses.lipschitz, jc.hypotheses.bounded


def test_a_proof_in_expectation_is_not_one_for_always(key):
    unlucky = jc.Problem(slope, [1.0] + [-1.0] * 3, 0.0, domain=BALL)
    assert jc.trials(unlucky, jc.sgd(), steps=4, n=4096, key=key).value.max() + 0.5 > 1 / 2
    always = jc.Bound("always", rate, jc.sgd(), [CONVEX, *OTHERS], kind="always")
    report = jc.verify(always, KINKED, steps=4, key=key)
    assert report.verdict != "holds" and report.checks[0].upper == math.inf


def test_wrong_units_hold_at_one_and_fail_elsewhere(key):
    claim = jc.Bound("units", lambda c, T: c.B**2 * c.rho / T**0.5, jc.gd(), [CONVEX, *OTHERS])
    assert jc.verify(claim, KINKED, steps=4, key=key).verdict == "holds"
    assert jc.verify(claim, steps=4, key=key).verdict == "violated"


def test_a_claim_without_convexity_is_not_proved(key):
    report = jc.verify(jc.Bound("any", rate, jc.gd(), OTHERS), steps=4, key=key)
    assert report.verdict == "inconclusive" and "does not assume convexity" in str(report)
