"""Classes in which only a gap limits the start, so that the minimiser may lie anywhere."""

import subprocess
import sys

import jax
import pytest

import jaxconvex as jc
from jaxconvex import quantities as q
from jaxconvex.verdicts.study import study_of

pytestmark = pytest.mark.usefixtures("quick_compile")

DESCENT = jc.gd(1 / 4, output="last")

# A gentle slope keeps all of the gap. On a parabola of curvature c beta, the squared gradient is
# 2 beta gap c (1 - c)^4, which is largest at c = 1 / 5.
KNOWN = {
    "a domain": (DESCENT, {"constrained": True}, q.excess_risk, 3.0),
    "a penalty": (jc.fista(), {"penalty": True}, q.excess_risk, 3.0),
    "quadratics": (DESCENT, {"quadratic": True}, q.squared_gradient, 24 * 0.2 * 0.8**4),
}


@pytest.mark.parametrize(("method", "fields", "quantity", "value"), KNOWN.values(), ids=KNOWN)
def test_the_proof_does_without_the_minimisers_place(method, fields, quantity, value, key):
    family = jc.ProblemClass(beta=4.0, gap=3.0, **fields)
    proof = study_of(method, family, 2, key, quantity).proof
    assert proof.check() == pytest.approx(value, rel=1e-5)
    subprocess.run([sys.executable, "-S", "-"], input=proof.to_script(), text=True, check=True)


@pytest.mark.slow
def test_an_instance_attains_the_bound_on_a_finite_sum(key):
    family = jc.ProblemClass(beta=1.0, gap=1.0, n=2, sigma_star=0.5)
    worst = jc.worst_case(jc.sgd(0.3, output="last"), family, steps=2, key=key)
    assert worst.lower == pytest.approx(worst.upper, rel=1e-4)


def test_the_worst_case_has_its_derivative():
    """With steps of size s, the worst quadratic's squared gradient is in proportion to 1 / s."""
    family = jc.ProblemClass(beta=1.0, gap=1.0, quadratic=True)

    def worst(size):
        method = jc.gd(size, output="last")
        return jc.worst_value(method, family, steps=2, quantity=q.squared_gradient)

    value, slope = map(float, jax.value_and_grad(worst)(0.9))
    assert slope == pytest.approx(-value / 0.9, rel=1e-3)


def test_the_distance_to_it_is_not_bounded(key):
    family = jc.ProblemClass(beta=4.0, gap=3.0, constrained=True)
    assert study_of(DESCENT, family, 2, key, q.squared_distance).proof is None


def test_a_bound_that_is_told_the_gap_is_proved_only_for_starts_that_have_it(key):
    """From a start with little excess, a step removes hardly any."""
    claim = jc.Bound("mine", lambda c, T: (c.start_risk - c.f_star) / 2, DESCENT)
    report = jc.verify(claim, jc.ProblemClass(B=1.0, beta=4.0, gap=3.0), steps=1, key=key)
    assert report.verdict == "holds" and "the start's excess equals gap" in report.scope
