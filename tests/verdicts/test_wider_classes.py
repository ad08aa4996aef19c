"""Theorems about linear minimisers, regret and finite sums, and claims that drop convexity."""

import dataclasses

import jax.numpy as jnp
import pytest

import jaxconvex as jc
from jaxconvex import hypotheses as h

pytestmark = pytest.mark.usefixtures("quick_compile")


def assert_refuted(claim, steps, key, family=None):
    """On the class, which plain `verify` has confirmed on the instance. Returns the check."""
    (check,) = jc.verify(claim, family, steps=steps, key=key).checks
    assert check.verdict == "violated", check.note
    return check


@pytest.mark.slow_cases("frank_wolfe", "saga", "svrg")
@pytest.mark.parametrize(
    ("name", "steps", "shrunk"),
    [("online_gd", 3, 0.99), ("frank_wolfe", 3, 0.4), ("saga", 2, 0.7), ("svrg", 2, 0.7)],
)
def test_a_theorem_holds_on_its_class_and_less_is_violated(name, steps, shrunk, key):
    claim = getattr(jc.bounds, name)
    report = jc.verify(claim, steps=steps, key=key)
    assert report.verdict == "holds"
    if name in ("saga", "svrg"):
        assert "n = 2" in report.scope and "n = 3" in report.scope
    assert_refuted(claim.scaled(shrunk), steps, key)


def without_convexity(claim):
    kept = [one for one in claim.hypotheses if one not in (h.convex, h.convex_everywhere)]
    return dataclasses.replace(claim, hypotheses=kept)


OTHERS = [
    "sgd_lipschitz",
    "gd_lipschitz",
    "sgd_unprojected",
    "sgd_linear_decay",
    "sgd_high_probability",
]
OTHERS += ["adagrad_norm", "online_gd", "gd_smooth_projected", "fista", "ogm", "gd_silver"]
OTHERS += ["frank_wolfe"]


@pytest.mark.slow_cases(*OTHERS)
@pytest.mark.parametrize("name", ["gd_smooth", *OTHERS])
def test_a_theorem_is_false_without_convexity(name, key):
    steps = {"sgd_high_probability": 64, "frank_wolfe": 8}.get(name, 3)
    check = assert_refuted(without_convexity(getattr(jc.bounds, name)), steps, key)
    assert not check.worst.problem.evidence.convex


DESCENT = jc.Bound(
    "descent lemma",
    lambda c, T: 2 * c.beta * (c.start_risk - c.f_star) / T,
    lambda c, T: jc.gd(1 / c.beta, output="last"),
    [h.smooth, h.unconstrained, h.no_penalty],
    kind="always",
    quantity=jc.quantities.least_squared_gradient,
)


@pytest.mark.slow
def test_the_least_gradient_without_convexity(key):
    """The worst case is 4 / (3 T + 2) of beta times the gap, or 6 / 11 of the bound at T = 3."""
    report = jc.verify(DESCENT, steps=3, key=key)
    assert report.verdict == "holds" and report.checks[0].ratio == pytest.approx(6 / 11, rel=1e-4)
    assert_refuted(DESCENT.scaled(0.54), 3, key)


@pytest.mark.slow
def test_a_bound_that_reads_the_starts_excess_refutes_a_method_with_no_proof(key):
    def step(w, oracle):
        return w - jnp.clip(oracle.grad(w), -100, 100)

    def claim(share):
        return jc.Bound(
            "credit",
            lambda c, T: share * c.B**2 + (c.start_risk - c.f_star),
            jc.method(lambda w: w, step, batch=None),
            kind="always",
            quantity=jc.quantities.squared_distance,
        )

    # On the flattest parabola the squared distance is 1 / 4, and so is the start's excess.
    family = jc.ProblemClass(B=1.0, beta=1.0, mu=0.5)
    check = assert_refuted(claim(-0.01), 1, key, family)
    assert check.lower == pytest.approx(0, abs=1e-5)
