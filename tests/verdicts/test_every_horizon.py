"""`verify(claim, steps="all")`: a claim's own formula, for every T."""

import dataclasses
import math
import numbers

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure
from momentum import with_momentum

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)


def descent(value, **changes):
    return dataclasses.replace(jc.bounds.gd_smooth, value=value, **changes)


@pytest.mark.slow_cases("gd_lipschitz", "sgd_unprojected", "gd_strongly", "frank_wolfe")
@pytest.mark.parametrize(
    "name",
    [
        "gd_smooth",
        "gd_lipschitz",
        "sgd_lipschitz",
        "sgd_strongly_convex",
        "sgd_unprojected",
        "gd_strongly_convex",
        "frank_wolfe",
    ],
)
def test_a_theorem_holds(name, key):
    report = jc.verify(getattr(jc.bounds, name), steps="all", key=key)
    assert report.verdict == "holds"
    assert report.scope.startswith("for every T") and report.scope.endswith("(exact proof)")


@pytest.mark.slow_cases("gd_lipschitz", "sgd_lipschitz")
@pytest.mark.parametrize("name", ["gd_smooth", "gd_lipschitz", "sgd_lipschitz"])
def test_a_tight_theorem_less_a_hundredth_is_violated_on_an_instance(name, key):
    claim = getattr(jc.bounds, name).scaled(0.99)
    (check,) = jc.verify(claim, steps="all", key=key).checks
    assert check.verdict == "violated"
    assert jc.verify(claim, check.worst.problem, steps=check.steps, key=key).verdict == "violated"


def test_there_is_no_tolerance(key):
    assert jc.verify(jc.bounds.gd_smooth.scaled(1 - 1e-9), steps="all", key=key).verdict != "holds"


def test_a_claim_that_fails_only_after_a_thousand_steps_is_violated(key):
    claim = descent(lambda c, T: c.beta * c.B**2 / (4 * T + 2) * 2000 / (T + 1000))
    assert jc.verify(claim, steps=1000, key=key).verdict == "holds"
    (check,) = jc.verify(claim, steps="all", key=key).checks
    assert check.verdict == "violated" and check.steps > 1000


@pytest.mark.slow
def test_a_step_that_changes_late_does_not_hold(key):
    method = with_momentum(lambda t: jnp.where(t < 5000, 1.0, 3.0), 0.0)
    claim = descent(lambda c, T: 1 / (4 * T + 2), method=method)
    assert jc.verify(claim, SMOOTH, steps=3, key=key).verdict == "holds"
    assert jc.verify(claim, SMOOTH, steps="all", key=key).verdict != "holds"


def swallows(c, T):
    try:
        return 0.0 if T == 77 else 1 / T
    except TypeError:
        return 1 / T


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (lambda c, T: 1 / math.sqrt(T), "write T**0.5"),
        (lambda c, T: sum(1.0 for _ in range(T)), "write T**0.5"),
        (lambda c, T: 0.0 if T == 77 else 1 / T, "write one formula"),
        (lambda c, T: {77: 0.0}.get(T, 1.0), "write one formula"),
        (lambda c, T: 1.0 if T - 77 else 0.0, "write one formula"),
        (lambda c, T: 1 / T if T < 77 else 0.0, "write one formula"),
        (swallows, "write one formula"),
        (lambda c, T: 0.0 if isinstance(T, int) and T == 77 else 1 / T, "type of T"),
        (lambda c, T: 0.0 if isinstance(T + 1, numbers.Real) and T == 77 else 1 / T, "type of T"),
        (lambda c, T: 0.0 if type(T) is int and T > 50 else 1 / T, "another value"),
    ],
)
def test_a_formula_that_cannot_take_a_symbol_is_inconclusive(value, advice, key):
    (check,) = jc.verify(descent(value), SMOOTH, steps="all", key=key).checks
    assert check.verdict == "inconclusive" and advice in check.note


def test_a_method_is_made_with_the_symbol_too(key):
    def made(root):
        claim = jc.bounds.gd_lipschitz
        return dataclasses.replace(claim, method=lambda c, T: jc.gd(c.B / (c.rho * root(T))))

    assert jc.verify(made(np.sqrt), steps="all", key=key).verdict == "holds"
    (check,) = jc.verify(made(math.sqrt), steps="all", key=key).checks
    assert check.verdict == "inconclusive" and "makes the method" in check.note


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (lambda T: optax.sgd(3.0 if isinstance(T, int) and T == 77 else 1.0), "type of T"),
        (lambda T: 3.0 if type(T) is int and T > 50 else 1.0, "other numbers at T = 100"),
    ],
)
def test_a_method_that_tells_the_symbol_from_a_number_is_inconclusive(update, cause, key):
    claim = dataclasses.replace(
        jc.bounds.gd_smooth, method=lambda c, T: jc.gd(update(T), output="last")
    )
    (check,) = jc.verify(claim, SMOOTH, steps="all", key=key).checks
    assert check.verdict == "inconclusive" and cause in check.note


def test_a_report_is_saved_and_drawn(key, tmp_path):
    report = jc.verify(jc.bounds.gd_smooth, steps="all", key=key)
    jc.save(tmp_path / "report.json", report)
    assert str(jc.load(tmp_path / "report.json")) == str(report)
    (line,) = jc.plots.excess(report, ax=Figure().subplots()).lines
    assert line.get_ydata() == pytest.approx(1 / (4 * line.get_xdata() + 2))


def test_one_problem_cannot_be_run_for_every_horizon(key):
    with pytest.raises(ValueError, match="all"):
        jc.verify(jc.bounds.gd_smooth, jc.instances.huber(3), steps="all", key=key)
