"""Trials that go on from a state, and a sampler's draws in any layout."""

import pickle

import jax
import numpy as np
import optax
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def half_square(w, z):
    return (w - z) @ (w - z) / 2


def student(key):
    return jax.random.t(key, 3.0, (2,))


@pytest.fixture
def problem():
    return jc.Problem(half_square, np.random.default_rng(0).normal(size=(9, 2)), np.ones(2))


def counting_down(w, oracle):
    return w - (1 - oracle.t / (oracle.horizon + 1)) / 4 * oracle.grad(w)


METHODS = {
    "own": lambda: jc.method(lambda w: w, counting_down),
    "mean": lambda: jc.sgd(0.1, order="shuffled"),
    "keyed": lambda: jc.sgd(optax.noisy_sgd(0.1, key=jax.random.key(1))),
    "saga": lambda: jc.saga(0.1),
}


@pytest.mark.slow_cases("mean", "keyed", "saga")
@pytest.mark.parametrize("name", METHODS)
def test_pieces_equal_the_unbroken_trials(problem, key, name):
    method, options = METHODS[name](), {"n": 300, "key": key}
    whole = jc.trials(problem, method, steps=30, **options)
    first = jc.trials(problem, method, steps=12, horizon=30, **options)
    state = pickle.loads(pickle.dumps(first.state))
    rest = jc.trials(problem, method, steps=18, state=state, **options)
    np.testing.assert_allclose(rest.w, whole.w, atol=1e-6)
    assert np.all(rest.steps == 30) and np.ptp(np.asarray(rest.w)) > 0


def test_a_state_that_does_not_fit_is_refused(problem, key):
    method = METHODS["own"]()
    state = jc.trials(problem, method, steps=12, n=4, key=key).state
    uneven = state._replace(t=np.arange(4))
    for given, options, message in [
        (state, {}, "planned for a run of 12"),
        (state, {"n": 5}, "holds 4 trials, but n is 5"),
        (state, {"method": jc.sgd(0.1)}, "another method"),
        (uneven, {}, "the same steps"),
    ]:
        with pytest.raises(ValueError, match=message):
            jc.trials(
                problem, **{"method": method, "n": 4} | options, steps=1, key=key, state=given
            )
    with pytest.raises(TypeError, match=r"solution's \.state"):
        jc.trials(problem, method, steps=1, n=4, key=key, state=state.method)


@pytest.mark.slow
def test_trials_branch_from_one_run(problem, key):
    method = jc.sgd(0.1)
    state = jc.learn(problem, method, steps=5, key=key).state
    runs = jc.trials(problem, method, steps=6, n=3, key=key, state=state, record_every=3)
    one = jc.learn(problem, method, steps=6, key=jax.random.fold_in(key, 2), state=state)
    np.testing.assert_allclose(runs.w[2], one.w, atol=1e-6)
    assert runs.history.steps[0].tolist() == [8, 11]


@pytest.mark.slow
def test_a_method_that_draws_nothing_goes_on_from_each_state(problem, key):
    first = jc.trials(problem, jc.sgd(0.5, output="last"), steps=5, n=20, key=key)
    runs = jc.trials(problem, jc.gd(0.5, output="last"), steps=1, n=20, key=key, state=first.state)
    np.testing.assert_allclose(runs.w, (first.w + problem.data.mean(axis=0)) / 2, atol=1e-6)


@pytest.mark.slow
def test_a_method_that_stops_is_resumed(key):
    problem, method = jc.Problem(lambda w: abs(w - 3), None, 0.0), jc.ellipsoid(10.0, 1e-4)
    whole = jc.trials(problem, method, steps=100, n=2, key=key)
    first = jc.trials(problem, method, steps=5, n=2, key=key)
    rest = jc.trials(problem, method, steps=95, n=2, key=key, state=first.state)
    assert np.all(rest.status == jc.Status.CONVERGED)
    np.testing.assert_allclose(rest.w, whole.w, atol=1e-4)


@pytest.mark.slow
def test_costly_draws_are_those_of_the_key_and_the_step(key):
    """With steps 1 / t the iterate is the mean of the draws."""
    problem = jc.Problem(half_square, student, np.ones(2), risk=lambda w: w @ w / 2)
    method = jc.sgd(jc.schedules.power(1.0, 1.0), output="last")
    runs = jc.trials(problem, method, steps=1100, n=3, key=key, record_every=275)
    seed = jax.random.fold_in(key, 2)

    def draw(t):
        return student(jax.random.split(jax.random.fold_in(seed, t), 1)[0])

    draws = np.asarray(jax.vmap(draw)(np.arange(1100)), float)
    means = [draws[:t].mean(axis=0) for t in (275, 550, 825, 1100)]
    np.testing.assert_allclose(runs.history.w[2], means, atol=1e-5)
    one = jc.learn(problem, method, steps=1100, key=seed)
    np.testing.assert_allclose(one.w, means[-1], atol=1e-5)
