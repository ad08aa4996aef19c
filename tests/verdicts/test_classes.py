"""`verify` with no problem, or with a class."""

import dataclasses
import math

import jax.numpy as jnp
import pytest
from matplotlib.figure import Figure

import jaxconvex as jc
from jaxconvex import hypotheses

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("sgd_lipschitz", 4),
        pytest.param("sgd_lipschitz", [8, 12], marks=pytest.mark.slow),
        ("gd_lipschitz", 4),
        ("gd_smooth", 4),
        ("ogm", 4),
        ("gd_silver", 7),
        ("sgd_linear_decay", 4),
    ],
)
def test_a_tight_bound_is_proved_and_attained(name, steps, key):
    report = jc.verify(getattr(jc.bounds, name), steps=steps, key=key)
    assert report.verdict == "holds" and "Proved for the whole class" in str(report)
    assert all(check.ratio == pytest.approx(1, rel=1e-4) for check in report.checks)


@pytest.mark.parametrize("name", ["sgd_lipschitz", "gd_lipschitz", "gd_smooth"])
def test_one_per_cent_less_is_violated(name, key):
    claim = getattr(jc.bounds, name).scaled(0.99)
    (check,) = jc.verify(claim, steps=4, key=key).checks
    assert check.verdict == "violated"
    assert jc.verify(claim, check.worst.problem, steps=4, key=key).verdict == "violated"


def test_fista_is_proved_and_descent_lacks_its_rate(key):
    assert jc.verify(jc.bounds.fista, steps=4, key=key).verdict == "holds"
    hopeful = dataclasses.replace(jc.bounds.gd_smooth, value=jc.bounds.fista.value)
    assert jc.verify(hopeful, steps=8, key=key).verdict == "violated"


@pytest.mark.slow
def test_the_false_formula_for_polyaks_step(key):
    def polyak(w, oracle):
        value, gradient = oracle.value_and_grad(w)
        return w - value / jnp.maximum(gradient @ gradient, 1e-30) * gradient

    def formula(c, T):
        product = math.prod((4 * i**2 / (4 * i**2 - 1)) ** i for i in range(1, T + 1))
        return c.B * c.rho * product / math.sqrt(2 * T + 1)

    assumes = [
        hypotheses.convex,
        hypotheses.lipschitz,
        hypotheses.unconstrained,
        hypotheses.no_penalty,
    ]
    claim = jc.Bound("Polyak", formula, jc.method(lambda w: w, polyak, batch=None), assumes)
    (check,) = jc.verify(claim, steps=6, key=key).checks
    family = check.worst.family
    assert check.verdict == "violated" and check.upper == math.inf
    assert check.lower >= 0.54855 * family.B * family.rho


def test_a_report_on_a_class_is_saved_and_drawn_with_its_instances(key, tmp_path):
    family, claim = jc.ProblemClass(B=2.0, beta=3.0), jc.bounds.gd_smooth.scaled(0.5)
    report = jc.verify(claim, family, steps=[1, 4], key=key)
    jc.save(tmp_path / "report.json", report)
    loaded = jc.load(tmp_path / "report.json")
    assert str(loaded) == str(report)
    bound, found = jc.plots.excess(loaded, ax=Figure().subplots()).lines
    assert found.get_ydata() == pytest.approx([12 / 6, 12 / 18], rel=1e-4)
    assert bound.get_ydata() == pytest.approx(found.get_ydata() / 2, rel=1e-4)

    descent = jc.gd(1 / 3, output="last")
    ax = jc.plots.instance(loaded.checks[1].worst, descent, ax=Figure().subplots())
    heights = ax.lines[1].get_ydata()
    assert len(heights) == 5 and heights[-1] == pytest.approx(12 / 18, rel=1e-4)


def test_an_instance_in_the_plane_is_drawn_and_a_larger_one_refused(key):
    family, method = jc.ProblemClass(B=1.0, rho=1.0), jc.gd(output="last")
    one, two = (jc.worst_case(method, family, steps=steps, key=key) for steps in (1, 2))
    ax = jc.plots.instance(one, method, ax=Figure().subplots())
    assert math.dist(*ax.lines[0].get_xydata()) == pytest.approx(1, rel=1e-4)
    with pytest.raises(ValueError, match="this instance has 3"):
        jc.plots.instance(two)


def test_what_no_class_can_express_is_inconclusive(key):
    report = jc.verify(jc.bounds.novikoff, steps=4, key=key, method=jc.sgd())
    assert report.verdict == "inconclusive" and "covers these quantities" in str(report)


def test_a_class_that_lacks_a_constant_does_not_meet_the_claim(key):
    report = jc.verify(jc.bounds.gd_smooth, jc.ProblemClass(B=1.0, rho=1.0), steps=4, key=key)
    assert report.verdict == "inapplicable" and "beta" in str(report)
