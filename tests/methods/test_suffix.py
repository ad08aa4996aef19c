import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

L2 = 0.05
METHOD = jc.sgd(jc.schedules.power(1 / L2, 1.0), output="suffix", order="cyclic")


def answers(x, y, horizon):
    """Pegasos' answer after each step, in NumPy."""
    path = [np.zeros(x.shape[1])]
    for t in range(1, horizon + 1):
        w, row, label = path[-1], x[(t - 1) % len(x)], y[(t - 1) % len(x)]
        slope = -label * row if label * row @ w < 1 else 0
        path.append(w - (slope + L2 * w) / (L2 * t))
    half = horizon // 2
    return [np.mean(path[half:t], axis=0) if t > half else path[t] for t in range(1, horizon + 1)]


def svm(rows, form):
    if form == "linear":
        return jc.linear_problem(jc.losses.hinge, *rows, l2=L2)

    def loss(w, z):
        return jnp.maximum(1 - z[1] * z[0] @ w, 0) + L2 / 2 * w @ w

    return jc.Problem(loss, rows, np.zeros(20))


@pytest.mark.parametrize("form", ["linear", "own"])
def test_the_suffix_mean_is_right_at_any_horizon_and_in_pieces(x64, rows, form):
    problem = svm(rows, form)
    for horizon in (1, 2, 7, 2501):
        expected = answers(*rows, horizon)
        whole = jc.learn(problem, METHOD, steps=horizon)
        np.testing.assert_allclose(whole.w, expected[-1], atol=1e-10)
    state = None
    for steps in (1000, 250, 1, 1, 1249):
        run = jc.learn(problem, METHOD, steps=steps, horizon=2501, state=state)
        state = run.state
        np.testing.assert_allclose(run.w, expected[int(run.steps) - 1], atol=1e-10)
    with pytest.raises(ValueError, match="planned for a run of 2,501"):
        jc.learn(problem, METHOD, steps=1, state=state)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["linear", "own"])
def test_trials_side_by_side_take_the_same_suffix(x64, rows, key, form):
    problem = svm(rows, form)
    method = jc.sgd(jc.schedules.power(1 / L2, 1.0), output="suffix")
    many = jc.trials(problem, method, steps=601, n=256, key=key, record_every=150)
    last = jc.sgd(jc.schedules.power(1 / L2, 1.0), output="last")
    path = jc.learn(problem, last, steps=601, key=jax.random.fold_in(key, 200), record_every=1)
    after = np.asarray(path.history.w)  # Row k is w_(k + 2).
    np.testing.assert_allclose(many.w[200], after[299:600].mean(axis=0), atol=1e-10)
    expected = [after[149], after[299], after[299:449].mean(axis=0), after[299:599].mean(axis=0)]
    np.testing.assert_allclose(many.history.w[200], expected, atol=1e-10)


def test_a_far_start_costs_the_suffix_no_digits():
    run = jc.minimize(jnp.square, 1e6, jc.gd(0.25, output="suffix"), steps=100)
    assert float(run.w) == pytest.approx(np.mean(1e6 * 0.5 ** np.arange(50, 100)), rel=1e-5)


@pytest.mark.slow_cases("4")
@pytest.mark.parametrize("steps", [3, 4])
def test_the_worst_case_is_that_of_the_same_mean_written_by_hand(key, steps):
    def step(state, oracle):
        w, total = state
        share = jnp.where(2 * oracle.t > steps, 1 / (steps - steps // 2), 0.0)
        return w - oracle.grad(w), total + share * w

    by_hand = jc.method(lambda w: (w, 0 * w), step, lambda state: state[1], batch=None)
    family = jc.ProblemClass(B=1.0, beta=1.0)
    worst = jc.worst_case(jc.gd(1.0, output="suffix"), family, steps=steps, key=key)
    # On a Huber function the answer is where the mean number of steps before it leads.
    taken = np.mean(np.arange(steps // 2, steps))
    assert worst.lower == pytest.approx(worst.upper, rel=1e-4)
    assert worst.upper >= 1 / (4 * taken + 2) - 1e-9
    run = jc.learn(worst.problem, by_hand, steps=steps)
    assert float(run.value) == pytest.approx(worst.upper, rel=1e-4)
    assert worst.to_frame().loc[0, ["steps", "upper"]].tolist() == [steps, worst.upper]
