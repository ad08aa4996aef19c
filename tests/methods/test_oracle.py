"""Methods of a user's own, written with the public oracle alone."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.methods.base import Method

pytestmark = pytest.mark.usefixtures("quick_compile")

X = np.array([[1.0, 0.5], [-0.5, 1.0], [1.0, 1.0]])
Y = np.array([1.0, -2.0, 0.5])


def squared(w):
    return jnp.sum(w**2)


def descend(w, oracle):
    return w - oracle.params * oracle.grad(w)


@pytest.mark.slow
def test_random_coordinate_descent_is_judged_by_its_own_noise(key):
    """The excess is 1 / 2 until the first coordinate is drawn, so its mean is 0.8^3 / 2."""

    def step(w, oracle):
        i = jax.random.randint(oracle.key, (), 0, 5)
        return w.at[i].add(-oracle.grad(w)[i])

    def check(value):
        claim = jc.Bound("mine", lambda c, T: value, jc.method(lambda w: w, step))
        return jc.verify(claim, problem, steps=3, key=key).checks[0]

    e1, ball = np.eye(5)[0], jc.sets.Ball(1.0)
    problem = jc.Problem(lambda w: squared(w - e1) / 2, None, np.zeros(5), domain=ball, optimum=0.0)
    above, below = check(0.3), check(0.2)
    assert (above.verdict, below.verdict) == ("holds", "violated")
    assert above.lower < 0.256 < above.upper and below.lower < 0.256 < below.upper


def test_the_key_is_fresh_for_each_trial_and_step_and_blind_to_the_rows(key):
    def note(state, oracle):
        w, notes = state
        coin = jax.random.randint(oracle.key, (), 0, 2)
        return w, notes.at[oracle.t - 1].set(jnp.array([coin, oracle.rows[0]]))

    method = jc.method(lambda w: (w, jnp.zeros((2, 2), int)), note, lambda state: state[0])
    problem = jc.Problem(lambda w, z: w * z, [1.0, 2.0], 0.0)
    notes = np.asarray(jc.trials(problem, method, steps=2, n=3200, key=key).state.method[1])
    counts = np.bincount(notes.reshape(-1, 4) @ [1, 2, 4, 8], minlength=16)
    assert np.abs(counts - 200).max() < 60


def test_saga_reaches_the_least_squares_solution_with_a_constant_step(key):
    def init(w, oracle):
        rows = jnp.arange(oracle.problem.size)
        return w, jax.vmap(oracle.row_grad, (None, 0))(w, rows), oracle.full_grad(w)

    def step(state, oracle):
        w, table, mean = state
        (i,) = oracle.rows
        grad = oracle.row_grad(w, i)
        w = w - oracle.params * (grad - table[i] + mean)
        return w, table.at[i].set(grad), mean + (grad - table[i]) / len(table)

    saga = jc.method(init, step, lambda state: state[0], params=1 / 12)
    run = jc.learn(jc.linear_problem(jc.losses.squared, X, Y), saga, steps=300, key=key)
    np.testing.assert_allclose(run.w, np.linalg.lstsq(X, Y, rcond=None)[0], atol=1e-4)


@pytest.mark.slow
def test_frank_wolfe_takes_the_textbook_steps():
    def step(w, oracle):
        return w + 2 / (oracle.t + 1) * (oracle.lmo(oracle.grad(w)) - w)

    problem = jc.linear_problem(jc.losses.squared, X, Y, domain=jc.sets.L1Ball(1.5))
    run = jc.learn(problem, jc.method(lambda w: w, step, batch=None), steps=6)
    w, corners = np.zeros(2), 1.5 * np.vstack([np.eye(2), -np.eye(2)])
    for t in range(6):
        w += 2 / (t + 2) * (corners[np.argmin(corners @ X.T @ (X @ w - Y))] - w)
    np.testing.assert_allclose(run.w, w, atol=1e-6)


def test_a_derivative_passes_through_params():
    """Three steps on w^2 from 1 leave a risk of (1 - 2 step)^6."""

    def risk(step):
        return jc.minimize(
            squared, 1.0, jc.method(lambda w: w, descend, params=step), steps=3
        ).value

    assert jax.jit(jax.grad(risk))(0.1) == pytest.approx(-12 * 0.8**5, rel=1e-5)


def test_step_sizes_sweeps_params(key):
    claim = jc.Bound("mine", lambda c, T: 1.0, jc.method(lambda w: w, descend, params=0.4))
    problem = jc.Problem(squared, None, 1.0, optimum=0.0)
    checks = jc.verify(claim, problem, steps=3, step_sizes=[0.1, 0.25], key=key).checks
    assert [check.step_size for check in checks] == [0.1, 0.25]
    assert [check.estimate for check in checks] == pytest.approx([0.8**6, 0.5**6], rel=1e-5)


@pytest.mark.parametrize("fields", ["w mean", "x w"])
def test_a_nan_is_divergence_whatever_its_field_is_called(fields):
    state = collections.namedtuple("State", fields)

    def step(now, oracle):
        return state(jnp.sqrt(now[0] - oracle.params), now[1])

    def status(drop):
        method = jc.method(lambda w: state(w, w), step, lambda now: now[1], params=drop)
        return jc.minimize(squared, 1.0, method, steps=1).status

    assert status(2.0) == jc.Status.DIVERGED
    assert status(0.5) == jc.Status.COMPLETED


@pytest.mark.parametrize(
    ("base", "given", "missing"),
    [
        (jc.methods.base.Method, "step", "answer.*init"),
        (jc.methods.base.Stopping, "init step answer", "running"),
        (jc.sets.ConvexSet, "_support", "_project"),
        (jc.penalties.Penalty, "_value", "_prox"),
        (jc.schedules.Schedule, "check", "__call__"),
    ],
)
def test_a_missing_hook_is_named_at_construction(base, given, missing):
    partial = type("Partial", (base,), dict.fromkeys(given.split(), lambda self, *args: None))
    with pytest.raises(TypeError, match=missing):
        partial()


def as_function(sizes):
    return jc.method(lambda w: w, lambda w, oracle: w - sizes * oracle.grad(w))


def as_schedule(sizes):
    return jc.gd(lambda t: jnp.asarray(sizes)[t], output="last")


def as_subclass(sizes):
    class Descent(Method):
        def init(self, w, oracle):
            return w

        def step(self, w, oracle):
            return w - sizes * oracle.grad(w)

        def answer(self, w, oracle):
            return w

    return Descent()


@pytest.mark.parametrize("build", [as_function, as_schedule, as_subclass])
def test_a_numpy_array_that_is_changed_in_place_is_read_again(build):
    sizes = np.ones(2)
    assert jc.minimize(jnp.sum, np.zeros(2), build(sizes), steps=1).w.tolist() == [-1, -1]
    sizes *= 3
    assert jc.minimize(jnp.sum, np.zeros(2), build(sizes), steps=1).w.tolist() == [-3, -3]
