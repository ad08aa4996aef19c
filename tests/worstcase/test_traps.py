"""Methods and claims for which a careless proof would be false, and problems that show it."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex import hypotheses as h
from jaxconvex.verdicts.study import Study
from jaxconvex.verdicts.whole_class import proved_ratio
from jaxconvex.worstcase.tracing.subject import Subject

pytestmark = pytest.mark.usefixtures("quick_compile")

KINKED = jc.ProblemClass(B=1.0, rho=1.0)
STEEP = jc.ProblemClass(B=1.0, beta=100.0)
BALL = jc.sets.Ball(1.0)


def proved(method, family, steps, key):
    """The upper end of the bracket, and why it is infinite if it is."""
    study = Study(Subject.on(family, method, steps), family, jc.quantities.excess_risk, key)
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
    [
        pytest.param(lambda g: g.at[-1].set(0), id="the last entry"),
        pytest.param(lambda g: g.at[49].set(0), id="one entry"),
        pytest.param(lambda g: g * jnp.ones_like(g).at[49].add(9), id="a preconditioner"),
        pytest.param(lambda g: g[jnp.zeros(g.shape, int)], id="copies of one entry"),
        pytest.param(lambda g: g * jnp.fft.fft(jnp.ones_like(g)).real, id="a transform"),
        pytest.param(lambda g: g * (jnp.arange(g.size) < 40), id="late entries"),
        pytest.param(lambda g: g / g.size, id="the dimension"),
    ],
)
def test_coordinates_that_are_treated_unequally(scale, key):
    careless, _ = proved(exact(lambda w, oracle: w - oracle.grad(w) / 100), STEEP, 3, key)
    uneven = exact(lambda w, oracle: w - scale(oracle.grad(w)) / 100)
    assert jc.minimize(lambda w: 50 * w @ w, np.eye(50)[-1], uneven, steps=3).value > 2 * careless
    assert proved(uneven, STEEP, 3, key)[0] == math.inf


def test_a_table_of_past_gradients_is_still_a_combination(key):
    def step(state, oracle):
        w, past = state
        past = past.at[oracle.t % 2].set(oracle.grad(w))
        return w - past[oracle.t % 2] / 100, past

    def init(w):
        return w, jnp.zeros((2, *w.shape))

    method = jc.method(init, step, lambda state: state[0], batch=None)
    assert proved(method, STEEP, 3, key)[0] == pytest.approx(100 / 14, rel=1e-5)


def test_rounding_to_half_precision_is_not_linear(key):
    coarse = exact(lambda w, oracle: w - oracle.grad(w).astype(jnp.bfloat16) / 100)
    upper, reason = proved(coarse, STEEP, 2, key)
    assert upper == math.inf and "rounds to bfloat16" in reason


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


CONVEX, *OTHERS = h.convex, h.lipschitz, h.bounded, h.no_penalty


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


@pytest.mark.slow
def test_a_claim_without_convexity_is_not_proved(key):
    """A start with no slope is never left, and can lie B rho above the minimiser."""
    (check,) = jc.verify(jc.Bound("any", rate, jc.gd(), OTHERS), steps=4, key=key).checks
    assert check.verdict == "violated" and check.upper == math.inf
    assert "without convexity" in check.worst.reason
    assert check.ratio == pytest.approx(2, rel=1e-4)


SMOOTH = [h.convex, h.smooth, h.unconstrained, h.no_penalty, h.has_minimiser]


def slowed_by_dimension(c, T):
    return exact(lambda w, oracle: w - oracle.grad(w) / (c.beta * c.d))


def extrapolate(state, oracle):
    w, last = state
    ahead = w + 3 * (w - last)
    return oracle.project(ahead - oracle.grad(ahead) / oracle.problem.smoothness), w


def contraction(c, T):
    factor = 1 - c.mu / c.beta
    return (factor * (3 + 4 * factor) * c.B) ** 2


def huber_in_a_ball():
    known = {"smoothness": 1.0, "strong_convexity": 0.9, "convex": True, "minimiser": 0.0}
    return jc.Problem(lambda w: optax.huber_loss(w, delta=1.01), None, 1.0, domain=BALL, **known)


def no_noise_at_the_minimiser():
    def loss(w, z):
        return optax.huber_loss(z @ w)

    return jc.Problem(loss, np.eye(10), np.full(10, 0.1), minimiser=np.zeros(10))


MISREAD = {
    "c.d": (
        jc.Bound("lazy", jc.bounds.gd_smooth.value, slowed_by_dimension, SMOOTH),
        lambda: jc.Problem(lambda w: w @ w, None, np.ones(10), minimiser=np.zeros(10)),
    ),
    "beta / risk_beta": (
        dataclasses.replace(jc.bounds.gd_smooth, value=lambda c, T: c.risk_beta * c.B**2 / 10),
        lambda: jc.linear_problem(jc.losses.squared, np.eye(10), np.ones(10)),
    ),
    "the noise at the minimiser only": (
        jc.Bound(
            "noise",
            lambda c, T: c.B**2 + 2 * (c.sigma / c.risk_beta) ** 2,
            lambda c, T: jc.sgd(1 / c.risk_beta, output="last"),
            [*SMOOTH, h.bounded_variance],
            quantity=jc.quantities.squared_distance,
        ),
        no_noise_at_the_minimiser,
    ),
    "off the domain": (
        jc.Bound(
            "momentum",
            contraction,
            jc.method(lambda w: (w, w), extrapolate, lambda state: state[0], batch=None),
            [h.convex_everywhere, h.smooth_everywhere, h.strongly_convex, h.bounded, h.no_penalty],
            quantity=jc.quantities.squared_distance,
        ),
        huber_in_a_ball,
    ),
}


@pytest.mark.parametrize("cause", MISREAD)
def test_a_class_assumes_no_more_than_the_claim_does(cause, key):
    found = proved_ratio(MISREAD[cause][0], 2, key)
    assert found is None or found.ratio > 2


@pytest.mark.slow
@pytest.mark.parametrize("cause", MISREAD)
def test_a_misread_claim_is_false_and_the_report_names_the_cause(cause, key):
    claim, counterexample = MISREAD[cause]
    assert jc.verify(claim, counterexample(), steps=2, key=key).verdict == "violated"
    (check,) = jc.verify(claim, steps=2, key=key).checks
    assert check.verdict != "holds" and cause in check.note


def test_the_looser_constant_may_bound_a_method_that_uses_the_sharper(key):
    claim = jc.Bound("loose", jc.bounds.gd_smooth.value, jc.ogm(), SMOOTH)
    found = proved_ratio(claim, 2, key)
    assert found.ratio < 1 and "13 values of beta / risk_smoothness from 1 to 1e6" in found.scope


def test_a_shuffle_that_is_only_well_mixed_gets_no_proof():
    family = jc.ProblemClass(B=1.0, beta=1.0, n=11, sigma_star=1.0)
    with pytest.raises(ValueError, match="not all equally likely"):
        jc.worst_value(jc.sgd(0.5, output="last", order="shuffled"), family, steps=1)
