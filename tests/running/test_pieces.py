"""Runs made in pieces: their horizon, and what a state carries to another problem."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

BALL = jc.sets.Ball(2.0)
COUNTS_DOWN = {
    "linear decay": jc.gd(jc.schedules.linear_decay(), output="last"),
    "ogm": jc.ogm(0.1),
    "own": jc.method(lambda w: w, lambda w, o: w - (1 - o.t / o.horizon) * o.grad(w) / 9),
}


def bowl(centre, **options):
    centre = np.array(centre, float)
    return jc.Problem(lambda w: jnp.sum((w - centre) ** 2), None, np.zeros(2), **options)


@pytest.mark.slow_cases("ogm")
@pytest.mark.parametrize("name", COUNTS_DOWN)
def test_pieces_that_know_their_horizon_are_one_run_and_cannot_pass_it(name):
    problem = bowl([1, -1], domain=None if name == "ogm" else BALL)
    method = COUNTS_DOWN[name]
    first = jc.learn(problem, method, steps=2, horizon=5)
    rest = jc.learn(problem, method, steps=3, state=first.state)
    assert_allclose(rest.w, jc.learn(problem, method, steps=5).w, rtol=1e-6)
    for options in [{"state": rest.state}, {"state": first.state, "horizon": 9}, {"horizon": 1}]:
        with pytest.raises(ValueError, match="horizon="):
            jc.learn(problem, method, steps=2, **options)


def test_a_traced_state_past_its_horizon_has_diverged():
    problem, method = bowl([1, -1]), COUNTS_DOWN["ogm"]
    state = jc.learn(problem, method, steps=2).state
    status = jax.jit(lambda state: jc.learn(problem, method, steps=2, state=state).status)(state)
    assert status == jc.Status.DIVERGED


def test_a_constant_size_made_from_the_horizon_carries_on():
    problem, method = jc.Problem(lambda w: w, None, 0.0, domain=BALL), jc.gd(output="last")
    first = jc.learn(problem, method, steps=1, horizon=100)
    assert jc.learn(problem, method, steps=1, state=first.state).w == pytest.approx(-0.4)
    assert jc.learn(problem, method, steps=1, state=first.state, horizon=1).w == -2


def test_a_stream_is_told_its_horizon():
    problem = jc.Problem(lambda w, z: w * z, [1.0], 0.0)
    method = jc.method(lambda w: w, lambda w, o: w - o.grad(w) / o.horizon)
    with pytest.raises(ValueError, match="horizon="):
        jc.learn_stream(problem, method, [[1.0, 2.0]])
    assert jc.learn_stream(problem, method, [[1.0], [3.0]], horizon=2).w == -2


@pytest.mark.slow_cases("ellipsoid")
@pytest.mark.parametrize("method", [jc.frank_wolfe(), jc.ellipsoid(tol=1e-3)], ids=repr)
def test_a_floor_is_one_for_the_problem_in_hand(method):
    """Both functions are 1 at the first one's minimiser, so their values there tell nothing."""

    def problem(centre, height):
        numbers = np.array([*centre, height])
        return jc.Problem(
            lambda w: jnp.sum((w - numbers[:2]) ** 2) + numbers[2], None, np.zeros(2), domain=BALL
        )

    state = jc.learn(problem([0, 0], 1.0), method, steps=200).state
    run = jc.learn(problem([1, 0], 0.0), method, steps=200, state=state)
    assert -0.1 < run.lower_bound <= 0 <= run.value < 0.01


def test_an_ellipsoid_starts_afresh_under_other_code():
    method = jc.ellipsoid(2.0, tol=1e-3)
    first = jc.minimize(jnp.sum, np.zeros(1), method, constraints=lambda w: -w)
    run = jc.minimize(jnp.sum, np.zeros(1), method, constraints=lambda w: -w - 1, state=first.state)
    assert -1.002 < run.lower_bound <= -1


def test_the_best_iterate_is_valued_on_the_problem_in_hand():
    method = jc.gd(0.25, output="best")
    state = jc.learn(bowl([0, 0]), method, steps=20).state
    assert_allclose(jc.learn(bowl([1, -1]), method, steps=20, state=state).w, [1, -1], atol=1e-4)
