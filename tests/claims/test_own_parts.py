"""A user's own set, penalty, hypothesis and quantity."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex import bounds

pytestmark = pytest.mark.usefixtures("quick_compile")

END, ALONG = np.array([-1.0, 2.0]), np.array([3.0, -1.5])
CENTRE = np.array([0.6, 0.8])


class Segment(jc.sets.ConvexSet):
    """It commutes with no penalty, and has only the hook that is required."""

    def _project(self, x):
        return END + ALONG * jnp.clip((x - END) @ ALONG / (ALONG @ ALONG), 0, 1)


class Disc(jc.sets.ConvexSet):
    radius: float

    def _project(self, x):
        return CENTRE + (x - CENTRE) / jnp.maximum(jnp.linalg.norm(x - CENTRE) / self.radius, 1)

    def _support(self, v):
        return v @ CENTRE + self.radius * jnp.linalg.norm(v)

    def _farthest(self, x):
        return jnp.linalg.norm(x - CENTRE) + self.radius


class Ridge(jc.penalties.Penalty):
    def _value(self, x):
        return x @ x

    def _prox(self, x, step):
        return x / (1 + 2 * step)


PENALTIES = {
    "elastic net": (jc.penalties.ElasticNet(0.7, 0.4), lambda u: 0.7 * abs(u) + 0.2 * u**2),
    "group lasso": (jc.penalties.GroupLasso(0.7, [0, 0]), lambda u: 0.35 * np.hypot(*u.T)[:, None]),
    "indicator": (jc.penalties.Indicator(jc.sets.Box(-2.0, 1.4)), lambda u: 1e9 * (u > 1.4)),
    "own": (Ridge(), np.square),
}


@pytest.mark.slow_cases("group lasso", "indicator")
@pytest.mark.parametrize("name", PENALTIES)
def test_a_proximal_step_on_an_own_set_is_the_joint_minimiser(name):
    penalty, terms = PENALTIES[name]
    target = np.array([2.5, 1.0])
    problem = jc.Problem(
        lambda w: jnp.sum((w - target) ** 2) / 2,
        None,
        END + ALONG / 2,
        domain=Segment(),
        penalty=penalty,
    )
    run = jc.learn(problem, jc.gd(1.0, output="last"), steps=1)
    members = END + ALONG * np.linspace(0, 1, 100_001)[:, None]
    risks = np.sum((members - target) ** 2 / 2 + terms(members), 1)
    np.testing.assert_allclose(run.w, members[risks.argmin()], atol=1e-4)
    assert run.value == pytest.approx(risks.min(), abs=1e-4)


def ridge_regression(domain):
    x, y = [[1.0, 0.0], [0.0, 1.0]], [1.0, -0.5]
    return jc.linear_problem(jc.losses.squared, x, y, l2=0.5, domain=domain)


def test_bounds_treat_an_own_set_as_they_do_the_same_set_of_ours():
    own, ours = ridge_regression(Disc(2.0)), ridge_regression(jc.sets.Ball(2.0, CENTRE))
    for bound in (bounds.sgd_lipschitz, bounds.sgd_strongly_convex, bounds.fista, bounds.svrg):
        assert bound.at(own, 9) == pytest.approx(bound.at(ours, 9))
    # A diameter and an inner ball have to be found, and may only err towards a larger value.
    for bound in (bounds.adagrad_norm, bounds.frank_wolfe, bounds.ellipsoid_cuts):
        assert 1 <= bound.at(own, 9) / bound.at(ours, 9) < 3


def test_a_verdict_from_own_parts_alone(key):
    """The step from 0 goes to (2, -1), the penalty makes it (2, -1) / 5, and the disc holds it."""
    problem = jc.linear_problem(
        jc.losses.squared, np.eye(2), [1.0, -0.5], domain=Disc(2.0), penalty=Ridge()
    )
    claim = jc.Bound(
        "mine",
        lambda c, T: 0.7,
        jc.gd(2.0, output="last"),
        hypotheses=[jc.hypotheses.Hypothesis("planar", lambda c: c.d == 2)],
        kind="always",
        quantity=jc.Quantity("taxi distance", lambda runs, _: np.abs(runs.w).sum(1)),
    )
    report = jc.verify(claim, problem, steps=1, key=key)
    assert report.verdict == "holds" and report.checks[0].estimate == pytest.approx(0.6)
    assert report.quantity == "taxi distance" and report.hypotheses["planar"].basis == "proved"

    unmet = [jc.hypotheses.Hypothesis("solid", lambda c: c.d == 3)]
    report = jc.verify(dataclasses.replace(claim, hypotheses=unmet), problem, steps=1, key=key)
    assert report.verdict == "inapplicable" and "'solid' is unmet" in str(report)

    outside = dataclasses.replace(claim.quantity, limits=(0, 0.5))
    report = jc.verify(dataclasses.replace(claim, quantity=outside), problem, steps=1, key=key)
    assert report.verdict == "inapplicable" and "outside [0, 0.5]" in str(report)

    unreduced = dataclasses.replace(claim.quantity, of=lambda runs, _: runs.w)
    with pytest.raises(ValueError, match="one number for each run"):
        jc.verify(dataclasses.replace(claim, quantity=unreduced), problem, steps=1, key=key)


def test_a_hypothesis_must_answer_yes_or_no():
    vague = jc.hypotheses.Hypothesis("vague", lambda c: c.d)
    with pytest.raises(TypeError, match="must return a boolean"):
        vague(jc.Constants(ridge_regression(None)))
