"""Which constants a verdict on a class covers, and that nothing but the hypotheses narrows it."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex import hypotheses as h
from jaxconvex.core.units import CURVATURE, LENGTH, VALUE, Ledger, dimensioned
from jaxconvex.verdicts.classes import Usage, classes_of
from jaxconvex.verdicts.whole_class import proved_ratio

pytestmark = pytest.mark.usefixtures("quick_compile")

PLAIN = [h.convex, h.unconstrained, h.no_penalty]
SMOOTH = [*PLAIN, h.smooth]
DISTANCE = jc.quantities.squared_distance


def descent(c, T):
    return jc.gd(1 / c.beta, output="last")


def tight(c, T):
    return c.beta * c.B**2 / (4 * T + 2)


def claim(value=tight, method=descent, assumes=SMOOTH, **options):
    return jc.Bound("mine", value, method, assumes, **options)


def test_the_verdict_states_its_scope(key):
    report = jc.verify(claim(), steps=[1, 2], key=key)
    scope = "at T = 1, 2, for every B and beta (to a relative 1e-6)"
    assert report.to_dict()["scope"] == scope and str(report).splitlines()[0].endswith(scope)
    report = jc.verify(claim(), jc.ProblemClass(B=2.0, beta=3.0), steps=1, key=key)
    assert report.scope == "at T = 1, for B = 2, beta = 3 (to a relative 1e-6)"


def test_the_scope_holds_only_the_horizons_that_are_proved(key):
    report = jc.verify(claim(lambda c, T: tight(c, 2)), steps=[1, 2], key=key)
    assert report.verdict == "violated" and "It holds at T = 2, for every B" in str(report)


@pytest.mark.parametrize(("factor", "verdict"), [(1 - 5e-7, "holds"), (1 - 3e-6, "inconclusive")])
def test_a_tie_is_allowed_one_part_in_a_million(factor, verdict, key):
    assert jc.verify(claim().scaled(factor), steps=2, key=key).verdict == verdict


def in_the_step(size):
    return jc.method(lambda w: w, lambda w, o: w - size(o.problem) * o.grad(w), batch=None)


EVERY = "for every B and beta"
SWEPT = "for every B, at 13 values of beta from 1e-6 to 1e6"
BOTH = "at 49 combinations of B from 1e-6 to 1e6 and beta from 1e-6 to 1e6"

SCOPES = {
    "a root of a pure number": (claim(lambda c, T: tight(c, T) * math.sqrt(c.B / c.B)), EVERY),
    "a root by NumPy": (claim(lambda c, T: np.sqrt(tight(c, T) ** 2)), EVERY),
    "optax": (claim(method=lambda c, T: jc.gd(optax.sgd(1 / c.beta), output="last")), EVERY),
    "a constant in the step": (claim(method=in_the_step(lambda p: 1 / p.smoothness)), EVERY),
    "a list": (claim(method=lambda c, T: jc.gd([1 / c.beta] * T, output="last")), EVERY),
    "an array": (claim(method=lambda c, T: jc.gd(np.ones(T) / c.beta, output="last")), EVERY),
    "a cast": (
        claim(method=in_the_step(lambda p: (1 + (p.smoothness / 1e7).astype(int)) / p.smoothness)),
        SWEPT,
    ),
    "a floor": (claim(method=lambda c, T: jc.gd(1 / max(c.beta, 1e-8), output="last")), SWEPT),
    "a floor in the step": (
        claim(method=in_the_step(lambda p: 1 / jnp.maximum(p.smoothness, 1e-8))),
        SWEPT,
    ),
    "a plain float": (claim(lambda c, T: float(c.beta) * c.B**2 / (4 * T + 2)), SWEPT),
    "code that takes no units": (
        claim(lambda c, T: round(c.B * 0 + c.B, 12) * 0 + tight(c, T)),
        BOTH,
    ),
}


@pytest.mark.parametrize(("bound", "scope"), SCOPES.values(), ids=SCOPES)
def test_units_decide_how_much_one_proof_covers(bound, scope, key):
    found = proved_ratio(bound, 1, key)
    assert found.scope == scope and found.ratio == pytest.approx(1, rel=1e-6)


def test_only_like_units_are_added_or_compared_for_free():
    ledger = Ledger()
    B, beta = dimensioned(2.0, LENGTH, ledger), dimensioned(3.0, CURVATURE, ledger)
    assert (beta * B**2 + B * beta * B).units == VALUE and B / B == 1 and beta > 0
    assert not ledger.ratios()
    assert B < 3 and ledger.ratios() == (LENGTH,)
    assert (B + B**2).magnitude == 6 and ledger.ratios() == (LENGTH,)
    assert math.log(beta) and ledger.ratios() == (LENGTH, VALUE)


def test_wrong_units_are_refuted(key):
    report = jc.verify(claim(lambda c, T: c.beta * c.B / T), steps=2, key=key)
    assert report.verdict == "violated" and report.scope is None
    assert report.checks[0].worst.family.B > 1


def contraction(c, T):
    return (1 - c.mu / c.beta) ** (2 * T) * c.B**2


STRONG = [*SMOOTH, h.strongly_convex]


def test_ratios_under_the_resolution_are_left_out_of_the_scope(key):
    report = jc.verify(claim(contraction, assumes=STRONG, quantity=DISTANCE), steps=[2, 5], key=key)
    assert report.verdict == "holds" and "values of beta / mu from 1.1 to 1e6" in report.scope
    assert {"beta / mu": 1.01} in report.record["ratios"]["2"]
    assert {"beta / mu": 1.01} not in report.record["ratios"]["5"]


def test_a_dip_between_two_values_of_a_ratio_is_found(key):
    def dipping(c, T):
        """It is true at 100 and at 1000, and false only between 280 and 360."""
        return contraction(c, T) * (0.999 + 0.1 * math.log10(c.beta / c.mu / 316) ** 2 * 3)

    report = jc.verify(claim(dipping, assumes=STRONG, quantity=DISTANCE), steps=2, key=key)
    family = report.checks[0].worst.family
    assert report.verdict == "violated" and 270 < family.beta / family.mu < 370


def test_a_hypothesis_of_ones_own_makes_the_class(key):
    short = h.Hypothesis("short steps", lambda c: 0.3 * c.beta <= 1)
    fixed = claim(lambda c, T: c.B**2 / (0.6 * T), jc.gd(0.3, output="last"), [*SMOOTH, short])
    assert proved_ratio(fixed, 2, key).scope.endswith("8 values of beta from 1e-6 to 3.33333")
    unlimited = dataclasses.replace(fixed, hypotheses=SMOOTH)
    assert jc.verify(unlimited, steps=2, key=key).verdict == "violated"
    steep = jc.ProblemClass(B=1.0, beta=4.0)
    assert jc.verify(fixed, steep, steps=2, key=key).verdict == "inapplicable"

    never = h.Hypothesis("narrow", lambda c: 31 < c.beta < 32)
    report = jc.verify(claim(assumes=[*SMOOTH, never]), steps=2, key=key)
    assert report.verdict == "inconclusive" and "none of the constants tried" in str(report)


def test_a_constant_that_is_read_is_not_thereby_assumed(key):
    assert "with mu = 0" in proved_ratio(claim(contraction, quantity=DISTANCE), 1, key).scope
    hopeful = claim(lambda c, T: tight(c, T) * (1 if c.mu else 0.5))
    assert proved_ratio(hopeful, 1, key).ratio == pytest.approx(2, rel=1e-5)
    kinked = claim(
        lambda c, T: min(1e-3 * c.B * c.rho, 9 * tight(c, T)), jc.gd(), [*PLAIN, h.lipschitz]
    )
    assert proved_ratio(kinked, 1, key).scope.startswith("for every B and rho, with beta = inf")


def test_a_claim_with_no_bound_on_gradients_is_proved_only_where_it_says_nothing_of_the_rest(key):
    assert proved_ratio(claim(assumes=PLAIN), 1, key).scope == EVERY
    capped = claim(lambda c, T: min(tight(c, T), 1e30), jc.gd(1e-9), PLAIN)
    assert proved_ratio(capped, 1, key) is None


def test_a_penalty_that_the_hypotheses_allow_is_in_the_class(key, monkeypatch):
    monkeypatch.setattr("jaxconvex.verdicts.study.search", lambda *_, **__: [])
    ignoring = claim(method=in_the_step(lambda p: 1 / p.smoothness), assumes=[*PLAIN[:2], h.smooth])
    report = jc.verify(ignoring, steps=2, key=key)
    assert report.verdict == "violated" and report.checks[0].worst.problem.penalty is not None
    assert "add jc.hypotheses.no_penalty" in str(report)
    refusing = dataclasses.replace(ignoring, method=jc.ogm())
    assert proved_ratio(refusing, 2, key) is None


def test_a_bare_optimiser_draws_rows_as_it_does_on_a_problem(key):
    bare = claim(lambda c, T: c.beta * c.B**2, lambda c, T: optax.sgd(1 / c.beta))
    assert proved_ratio(bare, 2, key) is None
    family = jc.ProblemClass(B=1.0, beta=1.0)
    assert jc.worst_case(optax.sgd(1.0), family, steps=2, key=key).method.startswith("gd(")


def test_the_variance_is_assumed_on_the_domain_only(key):
    assumes = [h.convex_everywhere, h.lipschitz_everywhere, h.bounded, h.no_penalty]
    free = claim(jc.bounds.sgd_unprojected.value, jc.sgd(project=False), assumes)
    assert proved_ratio(free, 2, key).ratio == pytest.approx(1, rel=1e-5)
    noisy = dataclasses.replace(free, hypotheses=[*assumes, h.bounded_variance])
    assert proved_ratio(noisy, 2, key) is None


def test_a_coin_that_tracing_would_freeze_gets_no_verdict(key):
    coin = np.random.default_rng(0)
    method = in_the_step(lambda p: (5 if coin.random() < 1e-9 else 1) / p.smoothness)
    report = jc.verify(claim(method=method), steps=2, key=key)
    assert report.verdict == "inconclusive" and "generator" in str(report)


def test_a_constant_that_no_class_gives_is_named(key):
    weighted = dataclasses.replace(jc.bounds.saga, hypotheses=jc.bounds.saga.hypotheses[1:])
    report = jc.verify(weighted, steps=2, key=key)
    assert report.verdict == "inconclusive" and "c.n, which the class leaves open" in str(report)


EVERYWHERE = [h.convex_everywhere, h.smooth_everywhere]


@pytest.mark.parametrize(
    ("assumes", "read", "shape"),
    [
        ([*EVERYWHERE, h.has_minimiser], "beta", (True, False, True)),
        ([*EVERYWHERE, h.bounded], "beta", (True, True, True)),
        ([*EVERYWHERE, h.bounded], "risk_beta", (True, True, False)),
        ([h.convex, h.smooth_everywhere], "beta", (True, False, False)),
        ([h.convex_everywhere, h.smooth], "beta", (True, False, False)),
        ([*EVERYWHERE, h.strongly_convex], "beta", (True, False, False)),
        (SMOOTH, "beta", (False, False, True)),
    ],
)
def test_the_shape_of_the_class_assumes_no_more_than_the_hypotheses(assumes, read, shape):
    classes = classes_of(claim(assumes=assumes), None, Usage(frozenset({read})))
    family = classes.places(lambda constants: True)[0].family
    assert (family.constrained, family.bounded, family.everywhere) == shape


def test_a_proof_that_an_instance_withdraws_gives_no_verdict(key, monkeypatch):
    monkeypatch.setattr(jc.Proof, "check", lambda proof: 0.01)
    assert jc.verify(claim(), steps=2, key=key).verdict == "inconclusive"


def test_a_step_may_be_told_a_looser_smoothness_than_the_formula(key):
    told = jc.gd(jc.schedules.inverse_risk_smoothness(), output="last")
    found = proved_ratio(claim(lambda c, T: c.risk_beta * c.B**2 / (4 * T + 2), told), 2, key)
    assert "risk_smoothness / risk_beta from 1 to 1e6" in found.scope
    assert found.ratio == pytest.approx(5, rel=1e-4)


def test_a_step_that_is_told_no_distance_refutes_nothing(key):
    reading = claim(lambda c, T: c.B, in_the_step(lambda problem: problem.distance), [])
    problem = jc.linear_problem(jc.losses.squared, np.ones((1, 1)), np.ones(1))
    (check,) = jc.verify(reading, problem, steps=2, key=key).checks
    assert check.verdict == "inapplicable" and "minimiser=" in check.note


def test_other_shapes_are_read_at_every_set_of_constants(key):
    def step(w, oracle):
        size = 1 / oracle.problem.smoothness if w.ndim < 2 else 1.0
        return w - size * oracle.grad(w)

    assert proved_ratio(claim(method=jc.method(lambda w: w, step, batch=None)), 1, key) is None


def test_where_a_formula_or_a_hypothesis_has_no_value_the_claim_says_nothing(key):
    small = claim(lambda c, T: tight(c, T) if 2 * c.beta <= 1 else math.inf)
    assert proved_ratio(small, 1, key).scope.endswith("6 values of beta from 1e-6 to 0.1")
    rooted = claim(lambda c, T: tight(c, T) * (1 + (1 - c.beta / 5) ** 0.5))
    assert proved_ratio(rooted, 1, key).scope.endswith("7 values of beta from 1e-6 to 1")
    logarithm = h.Hypothesis("ill", lambda c: math.log(c.mu / c.beta) < -12)
    assert "to 1e6" in proved_ratio(claim(assumes=[*SMOOTH, logarithm]), 1, key).scope


@pytest.mark.slow
def test_nesterovs_rate_survives_the_ratios_at_which_it_is_tiny(key):
    def nesterov(c, T):
        root = (c.mu / c.beta) ** 0.5

        def step(state, oracle):
            size, momentum = oracle.params
            w = state[1] - size * oracle.grad(state[1])
            return w, w + momentum * (w - state[0])

        params = 1 / c.beta, (1 - root) / (1 + root)
        return jc.method(lambda w: (w, w), step, lambda s: s[0], batch=None, params=params)

    def rate(c, T):
        return (c.beta + c.mu) / 2 * c.B**2 * (1 - (c.mu / c.beta) ** 0.5) ** T

    assert proved_ratio(claim(rate, nesterov, STRONG), 8, key).ratio <= 1


def test_a_diameter_is_a_length(key):
    method = jc.gd(jc.schedules.inverse_smoothness(), output="last")
    h = jc.hypotheses
    assumed = [h.convex, h.smooth, h.bounded, h.no_penalty]
    claim = jc.Bound("by diameter", lambda c, T: c.beta * c.D**2 / T, method, assumed)
    assert jc.verify(claim, steps=1, key=key).scope.startswith("at T = 1, for every D and ")


@pytest.mark.parametrize("steps", [2, "all"])
def test_a_constant_that_no_class_has_is_named(steps, key):
    (check,) = jc.verify(jc.bounds.subgradient_separation, steps=steps, key=key).checks
    assert check.verdict == "inconclusive" and "c.R" in check.note
