"""Bounds are tight where the theory says so, and their commonly misstated forms fail."""

import dataclasses
import math

import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex import bounds, instances

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.mark.slow_cases("gd_lipschitz", "gd_smooth")
@pytest.mark.parametrize(
    ("bound", "instance"),
    [
        (bounds.gd_lipschitz, lambda: instances.max_of_coordinates(50, rho=3.0, radius=2.0)),
        (bounds.gd_smooth, lambda: instances.huber(50, beta=3.0, distance=2.0)),
        (bounds.novikoff, lambda: instances.orthonormal_basis(50)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_hard_instances_attain_their_bounds(key, bound, instance):
    problem = instance()
    check = jc.verify(bound, problem, steps=50, key=key).checks[0]
    assert check.verdict == "holds" and check.ratio == pytest.approx(1, abs=1e-3)
    assert jc.verify(bound.scaled(0.98), problem, steps=50, key=key).verdict == "violated"


def worst_case(kind, constant, size, steps, averaged):
    from PEPit import PEP, functions  # Its source raises warnings, so it loads under the filter.

    pep = PEP()
    f = pep.declare_function(getattr(functions, kind), **constant)
    best, w = f.stationary_point(), pep.set_initial_point()
    pep.set_initial_condition((w - best) ** 2 <= 4)
    mean = 0 * w
    for _ in range(steps):
        mean, w = mean + w / steps, w - size * f.gradient(w)
    pep.set_performance_metric(f(mean if averaged else w) - f(best))
    return pep.solve(verbose=0, solver="CLARABEL")


@pytest.mark.filterwarnings("ignore")
def test_values_are_pepits_worst_cases():
    corners, huber = instances.max_of_coordinates(4, 3.0, 2.0), instances.huber(4, 3.0, 2.0)
    size = bounds.gd_lipschitz.step_size(corners, 4)
    worst = worst_case("ConvexLipschitzFunction", {"M": 3.0}, size, 4, averaged=True)
    assert bounds.gd_lipschitz.at(corners, 4) == pytest.approx(worst, rel=1e-4)
    worst = worst_case("SmoothConvexFunction", {"L": 3.0}, 1 / 3, 4, averaged=False)
    assert bounds.gd_smooth.at(huber, 4) == pytest.approx(worst, rel=1e-4)


def test_trap_the_unconstrained_constant_fails_with_projection(key):
    wrong = dataclasses.replace(bounds.gd_smooth, hypotheses=())
    assert jc.verify(wrong, instances.ramp(5), steps=5, key=key).verdict == "violated"
    assert (
        jc.verify(bounds.gd_smooth, instances.ramp(5), steps=5, key=key).verdict == "inapplicable"
    )


def test_trap_fewer_than_novikoffs_count_is_false(key):
    fewer = dataclasses.replace(bounds.novikoff, value=lambda c, T: round((c.R / c.gamma) ** 2) - 1)
    assert (
        jc.verify(fewer, instances.orthonormal_basis(50), steps=50, key=key).verdict == "violated"
    )


def test_trap_the_cut_bound_without_its_one_fails_for_wide_margins(key):
    across = math.sqrt(1 - 0.99**2)
    problem = jc.linear_problem(jc.losses.hinge, [[0.99, across], [0.99, -across]], [1, 1])
    right = bounds.ellipsoid_separation
    wrong = dataclasses.replace(
        right, value=lambda c, T: 2 * c.d * (2 * c.d + 2) * math.log(1 / c.gamma)
    )
    report = jc.verify(wrong, problem, steps=100, key=key)
    assert report.verdict == "violated" and report.checks[0].bound == pytest.approx(0.24, abs=0.01)
    assert jc.verify(right, problem, steps=100, key=key).verdict == "holds"


def textbook_ellipsoid(target, shape, sign=1):
    """The distances of the centres to the target, when minimising that distance."""
    w, distances, d = np.zeros(len(target)), [], len(target)
    for _ in range(60):
        distances.append(np.linalg.norm(w - target))
        v = sign * (target - w)
        p = shape @ v / np.sqrt(v @ shape @ v)
        w, shape = w + p / (d + 1), d**2 / (d**2 - 1) * (shape - 2 / (d + 1) * np.outer(p, p))
    return np.array(distances)


def test_traps_of_the_ellipsoid(x64):
    target, right = np.array([6.0, 3.0]), 100 * np.eye(2)
    assert textbook_ellipsoid(target, np.eye(2)).min() > 1
    assert textbook_ellipsoid(target, right, sign=-1).min() > 1
    assert (np.diff(textbook_ellipsoid(target, right)) > 0).any()  # The last is not the best.
    with pytest.raises(ZeroDivisionError):
        textbook_ellipsoid(target[:1], right[:1, :1])
    method = jc.ellipsoid(10.0, tol=1e-30, cuts="central")
    sol = jc.minimize(lambda w: jc.kinks.l2_norm(w - target), np.zeros(2), method, steps=60)
    assert sol.value == pytest.approx(np.linalg.norm(sol.w - target)) and sol.value < 1e-3


def test_an_unfinished_count_is_not_said_to_hold(key):
    problem = jc.linear_problem(jc.losses.hinge, [[1.0, 0.1], [-1.0, 0.1]], [1, 1])
    short, enough = 1, bounds.perceptron_batch.steps_for(problem)
    report = jc.verify(bounds.perceptron_batch, problem, steps=[short, enough], key=key)
    assert [check.verdict for check in report.checks] == ["inconclusive", "holds"]
