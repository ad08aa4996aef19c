"""Worst cases that are known from the literature, in units other than 1."""

import math

import jax
import numpy as np
import optax
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

B, RHO, BETA = 3.0, 0.02, 50.0
KINKED = jc.ProblemClass(B=B, rho=RHO)
KINKED_INSIDE = jc.ProblemClass(B=B, rho=RHO, constrained=True)
SMOOTH = jc.ProblemClass(B=B, beta=BETA)
SMOOTH_INSIDE = jc.ProblemClass(B=B, beta=BETA, constrained=True)


def descent(h):
    return jc.gd(h / BETA, output="last")


def momentum(**options):
    return jc.gd(optax.sgd(1 / BETA, momentum=0.5, **options), output="last")


KNOWN = {
    "mean": (jc.gd(), KINKED, 4, 1 / 2),
    "mean of draws, projected": (jc.sgd(), KINKED_INSIDE, 4, 1 / 2),
    "last": (jc.gd(output="last"), KINKED, 10, 0.5324963),
    "last, inside a ball": (jc.gd(output="last"), KINKED_INSIDE, 8, 0.5755096),
    "linear decay": (jc.sgd(jc.schedules.linear_decay(), output="last"), KINKED_INSIDE, 3, 1 / 2),
    "short steps": (descent(0.5), SMOOTH, 5, 1 / 12),
    "long steps": (descent(1.9), SMOOTH, 5, 0.9**10 / 2),
    "projected": (descent(1.0), SMOOTH_INSIDE, 5, 1 / 20),
    "fista": (jc.fista(), SMOOTH, 5, 0.0348938),
    "fista, projected": (jc.fista(), SMOOTH_INSIDE, 5, 0.0375116),
    "heavy ball": (momentum(), SMOOTH, 10, 0.0242894),
    "nesterov": (momentum(nesterov=True), SMOOTH, 10, 0.0142562),
}


@pytest.mark.slow_cases("heavy ball")
@pytest.mark.parametrize(("method", "family", "steps", "share"), KNOWN.values(), ids=KNOWN)
def test_the_bracket_closes_on_the_known_value(method, family, steps, share, key):
    known = share * (B * RHO if family.is_lipschitz else B**2 * BETA)
    worst = jc.worst_case(method, family, steps=steps, key=key)
    assert known * (1 - 1e-4) <= worst.lower <= known * (1 + 5e-6)
    assert known * (1 - 5e-6) <= worst.upper <= known * (1 + 1e-4)


def test_distance_and_gradient_on_a_strongly_convex_class(key):
    family = jc.ProblemClass(B=B, beta=BETA, mu=BETA / 10)
    distance = jc.quantities.squared_distance
    worst = jc.worst_case(descent(1.0), family, steps=5, key=key, quantity=distance)
    assert [worst.lower, worst.upper] == pytest.approx([B**2 * 0.9**10] * 2, rel=1e-4)
    gradient = jc.quantities.squared_gradient
    worst = jc.worst_case(descent(1.0), SMOOTH, steps=5, key=key, quantity=gradient)
    assert [worst.lower, worst.upper] == pytest.approx([(B * BETA / 6) ** 2] * 2, rel=1e-4)


@pytest.mark.slow
def test_the_search_finds_what_is_known_for_adam(key):
    adam = jc.gd(optax.adam(0.3), output="last")
    worst = jc.worst_case(adam, jc.ProblemClass(B=1.0, rho=1.0), steps=6, key=key)
    assert worst.lower >= 2.267 and (worst.upper, worst.proof) == (math.inf, None)
    assert "not a fixed combination" in worst.reason
    assert jc.learn(worst.problem, adam, steps=6).value == pytest.approx(worst.lower, rel=1e-4)


@pytest.fixture(scope="module")
def worst():
    return jc.worst_case(descent(0.5), SMOOTH, steps=5, key=jax.random.key(0))


def test_the_instance_is_in_the_class_and_of_one_dimension(worst):
    problem = worst.problem
    w = np.linspace(-2 * B, 2 * B, 201)[:, None]
    values, slopes = jax.vmap(jax.value_and_grad(problem.risk))(w)
    bends = np.diff(slopes[:, 0]) / np.diff(w[:, 0])
    assert bends.min() >= -1e-3 and 0.1 < bends.max() <= BETA * 1.001
    best = jc.optimum(problem)
    assert np.abs(best.w - problem.w0) <= B and best.lower <= values.min()
    run = jc.learn(problem, descent(0.5), steps=5)
    assert run.value - best.upper == pytest.approx(worst.lower, rel=1e-5)


def test_a_saved_worst_case_prints_and_runs_as_before(worst, tmp_path):
    jc.save(tmp_path / "worst.json", worst)
    loaded = jc.load(tmp_path / "worst.json")
    assert (str(loaded), str(loaded.proof)) == (str(worst), str(worst.proof))
    assert loaded.problem.risk(np.ones(1)) == worst.problem.risk(np.ones(1))


def test_a_solver_that_fails_gives_a_wider_bracket(key, monkeypatch):
    monkeypatch.setattr("jaxconvex.worstcase.sdp.solving.solve", lambda *_, **__: None)
    monkeypatch.setattr("jaxconvex.worstcase.sdp.solving.follow_path", lambda *_, **__: None)
    monkeypatch.setattr("jaxconvex.verdicts.study.search", lambda *_, **__: [])
    worst = jc.worst_case(descent(0.5), SMOOTH, steps=5, key=key)
    assert 0 < worst.lower <= B**2 * BETA / 12 and worst.upper == math.inf
    assert "solver" in worst.reason


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ({"B": 1}, "rho= or beta="),
        ({"rho": 1}, "needs B="),
        ({"B": -1, "rho": 1}, "B must be positive"),
        ({"B": 1, "rho": math.nan}, "rho must be"),
        ({"B": 1, "beta": 1, "mu": 2}, "mu must be less than beta"),
        ({"B": 1, "rho": 1, "mu": 1}, "constrained=True"),
        ({"B": 9, "rho": 1, "mu": 1, "constrained": True}, "at most 2 rho / mu"),
    ],
)
def test_inconsistent_constants_are_refused(constants, cause):
    with pytest.raises(ValueError, match=cause):
        jc.ProblemClass(**constants)


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        (jc.gd(jc.schedules.power(1.0)), {"steps": 257}, "at most 256 steps.*not a rational"),
        (jc.ellipsoid(1.0), {"steps": 4}, "stops"),
        (
            jc.gd(),
            {"steps": 4, "quantity": jc.quantities.regret_against(max)},
            "covers these quantities",
        ),
    ],
)
def test_other_refusals(method, options, cause, key):
    with pytest.raises(ValueError, match=cause):
        jc.worst_case(method, KINKED, key=key, **options)
