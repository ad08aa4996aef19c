import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import sparse

import jaxconvex as jc
from jaxconvex import Status
from jaxconvex.methods import gradient
from jaxconvex.methods.averages import Mean


def by_hand(x, y, order, sizes, radius, l2, weighted=False):
    """Projected hinge SGD in NumPy. `order` has the rows of each step."""
    w, iterates = np.zeros(x.shape[1]), []
    for rows, size in zip(order, sizes, strict=True):
        iterates.append(w)
        active = y[rows] * (x[rows] @ w) <= 1
        w = w - size * (l2 * w - (active * y[rows]) @ x[rows] / len(rows))
        w = w * radius / max(np.linalg.norm(w), radius)
    return np.average(iterates, 0, np.arange(1, len(order) + 1) if weighted else None), w


@pytest.mark.slow_cases("csr_array-3-True", "csr_array-1")
@pytest.mark.parametrize(
    ("form", "batch", "lazy"),
    [
        (np.asarray, 1, True),
        (sparse.csr_array, 1, True),
        (sparse.csr_array, 3, True),
        (np.asarray, 3, False),
    ],
)
def test_every_path_takes_the_textbook_steps(x64, key, rows, form, batch, lazy):
    """Gentle steps, steps that keep shrinking the scale, that zero it, and that dwarf the ball."""
    (x, y), steps = rows, 1500
    for size, radius, l2 in [(0.05, 3.0, 0.01), (0.4, 0.5, 0.3), (2.0, 4.0, 0.5), (1e4, 0.7, 1e-6)]:
        problem = jc.linear_problem(jc.losses.hinge, form(x), y, domain=jc.sets.Ball(radius), l2=l2)
        method = jc.sgd(jc.schedules.power(size, 0.1), batch=batch, output="weighted")
        assert bool(method.fast_blocks(problem, False)) == lazy
        sol = jc.learn(problem, method, steps=steps, key=key)
        order = np.asarray(method.sampling.indices(key, jnp.arange(steps), len(x)))
        sizes = size / np.arange(1, steps + 1) ** 0.1
        mean, last = by_hand(x, y, order, sizes, radius, l2, weighted=True)
        np.testing.assert_allclose(sol.w, mean, atol=1e-10)
        np.testing.assert_allclose(sol.state.method.w, last, atol=1e-10)
        risk = np.maximum(0, 1 - y * (x @ mean)).mean() + l2 / 2 * mean @ mean
        assert sol.value == pytest.approx(risk) and sol.status == Status.COMPLETED


def test_own_loss_over_a_pytree_matches_the_linear_problem(quick_compile, x64, key, rows):
    def loss(w, z):
        return jnp.maximum(0, 1 - z["y"] * (z["x"] @ w["slope"] + w["bias"]))

    (x, y), ball, weights = rows, jc.sets.Ball(2.0), np.arange(60.0)
    w0 = {"slope": np.zeros(20), "bias": 0.0}
    own = jc.Problem(loss, {"x": x, "y": y}, w0, domain=ball, weights=weights)
    linear = jc.linear_problem(jc.losses.hinge, x, y, domain=ball, intercept=True, weights=weights)
    assert own.lipschitz == pytest.approx(np.sqrt(2)) == linear.lipschitz
    first, second = (
        jc.learn(p, jc.sgd(order="shuffled"), steps=300, key=key) for p in (own, linear)
    )
    np.testing.assert_allclose(np.append(first.w["slope"], first.w["bias"]), second.w, atol=1e-12)


def test_gd_outputs_and_history(quick_compile, x64, rows):
    x, y = rows
    problem = jc.linear_problem(jc.losses.hinge, x, y, domain=jc.sets.Ball(2.0))
    mean, last = by_hand(x, y, [np.arange(60)] * 25, [2 / 5] * 25, 2.0, 0)
    sol = jc.learn(problem, jc.gd(), steps=25, record_every=10)
    np.testing.assert_allclose(sol.w, mean, atol=1e-12)
    np.testing.assert_allclose(sol.state.method.w, last, atol=1e-12)
    assert sol.history.steps.tolist() == [10, 20] and sol.lower_bound == -np.inf
    early = by_hand(x, y, [np.arange(60)] * 10, [2 / 5] * 10, 2.0, 0)[0]
    assert sol.history.value[0] == pytest.approx(problem.risk(early))
    # From 1 with step 0.7 the iterates are 0.3, -0.4, 0.3, -0.4.
    assert jc.minimize(abs, 1.0, jc.gd(0.7, output="best"), steps=4).w == pytest.approx(0.3)


def test_optax_optimisers_and_schedules_drive_the_same_loop(quick_compile, x64):
    def f(w):
        return jnp.sum((w - 1) ** 4)

    adam, w = optax.adam(0.1), jnp.zeros(2)
    state, update = adam.init(w), jax.jit(lambda w, state: adam.update(jax.grad(f)(w), state))
    for _ in range(20):
        change, state = update(w, state)
        w += change
    np.testing.assert_allclose(
        jc.minimize(f, np.zeros(2), jc.gd(adam, output="last"), steps=20).w, w
    )
    halving = jc.gd(optax.exponential_decay(1.0, 1, 0.5), output="last")
    assert jc.minimize(jnp.sum, 0.0, halving, steps=3).w == -1.75
    assert jc.minimize(f, np.zeros(2), jc.gd(optax.lbfgs(), output="last"), steps=20).value < 1e-8


def test_fista_and_proximal_gd_solve_the_lasso(quick_compile, x64, rows):
    x, y = rows
    w = cp.Variable(20)
    cp.Problem(cp.Minimize(cp.sum_squares(x @ w - y) / 60 + 0.05 * cp.norm1(w))).solve(cp.CLARABEL)
    problem = jc.linear_problem(jc.losses.squared, x, y, penalty=jc.penalties.L1(0.05))
    quick = jc.learn(problem, jc.fista(), steps=3000)
    plain = jc.learn(problem, jc.gd(jc.schedules.inverse_smoothness(), output="last"), steps=3000)
    for sol in (quick, plain):
        np.testing.assert_allclose(sol.w, w.value, atol=1e-4)
        assert ((sol.w == 0) == (np.abs(w.value) < 1e-6)).all() and (sol.w == 0).any()


@pytest.mark.slow
def test_plain_jax_numpy_kinks_are_minimised_from_zero(x64):
    target = jnp.array([3.0, 4.0, 0.0, 0.0])

    def pieces(w):
        u, v = w[:2]
        return jnp.max(jnp.stack([u**2 + v**4, (2 - u) ** 2 + (2 - v) ** 2, 2 * jnp.exp(v - u)]))

    def f(w, which):
        norm = jnp.linalg.norm
        groups = jnp.sum((w - target) ** 2) / 2 + norm(w[:2]) + norm(w[2:])
        to_ball = jnp.maximum(norm(w - target) - 1, 0) + jnp.maximum(norm(w) - 4.5, 0)
        return jax.lax.select_n(which, norm(w), groups, to_ball, pieces(w))

    for which, least in enumerate([0, 4.5, 0, 1.9522245]):
        sol = jc.minimize(f, np.zeros(4), jc.gd(0.002, output="best"), steps=20_000, args=(which,))
        assert sol.value == pytest.approx(least, abs=2e-3)
        sol = jc.minimize(f, np.zeros(4), jc.ellipsoid(10.0), args=(which,))
        assert sol.lower_bound - 5e-8 <= least <= sol.value + 5e-8 <= sol.lower_bound + 2e-6


def test_first_logistic_step_is_half_the_row(quick_compile, key):
    x = np.array([[1, 0, 0.0375, 80]])
    problem = jc.linear_problem(jc.losses.logistic, x, [1])
    sol = jc.learn(problem, jc.sgd(0.1, output="last"), steps=1, key=key)
    np.testing.assert_allclose(sol.w, 0.1 * x[0] / 2, rtol=1e-6)


def test_float32_mean_stays_right_over_many_steps():
    """Iterates alternate between 0.1 and -0.2, so their mean is -0.05 under either weighting."""
    for output in ("mean", "weighted"):
        sol = jc.minimize(abs, 0.1, jc.gd(0.3, output=output), steps=10**7)
        assert sol.w == pytest.approx(-0.05, rel=2e-5)


def test_a_float32_mean_takes_in_changes_below_its_last_digit():
    """Each late term moves the mean by 2e-8, where float32 steps by 1.2e-7."""

    def include(t, mean):
        return mean.including(jnp.float32(1.02), t)

    mean = jax.lax.fori_loop(10**6 + 1, 11 * 10**5 + 1, include, Mean.of(jnp.float32(1)))
    assert mean.value == pytest.approx(1 + 0.02 / 11, abs=2e-7)


def test_divergence_is_a_status(quick_compile, key, rows):
    problem = jc.linear_problem(jc.losses.squared, *rows)
    run = jax.jit(lambda step: jc.learn(problem, jc.sgd(step), steps=200, key=key))
    assert run(0.1).status == Status.COMPLETED
    assert run(100.0).status == run(-0.1).status == Status.DIVERGED
    assert np.isfinite((exploded := run(2.5)).value) and exploded.status == Status.DIVERGED
    root = jc.minimize(lambda w: -jnp.sqrt(w), 0.0, jc.gd(0.1), steps=5, domain=jc.sets.Box(0, 1))
    assert root.status == Status.DIVERGED


def test_derivative_of_a_run_matches_finite_differences(quick_compile, x64, key, rows):
    x, y = rows
    problem = jc.linear_problem(
        jc.losses.logistic, sparse.csr_array(x), y, domain=jc.sets.Ball(1.0)
    )
    risk = jax.jit(lambda step: jc.learn(problem, jc.sgd(step), steps=50, key=key).value)
    assert jax.grad(risk)(0.5) == pytest.approx(float(risk(0.5001) - risk(0.4999)) / 2e-4, rel=1e-4)


def test_derivative_passes_through_a_closure(quick_compile, x64):
    def answer(center):
        return jc.minimize(lambda w: (w - center) ** 2, 0.0, jc.gd(0.25, output="last"), steps=3).w

    assert jax.grad(answer)(2.0) == pytest.approx(1 - 0.5**3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: jc.sgd(0.0), "step size must be positive"),
        (lambda p: jc.sgd(0.1, output="best"), "output must be one of"),
        (lambda p: jc.sgd(0.1, batch=0), "batch must be a positive whole number"),
        (lambda p: jc.learn(p, jc.gd(0.1), steps=0), "steps must be a positive whole number"),
        (lambda p: jc.learn(p, jc.gd(0.1)), "steps= is required"),
        (lambda p: jc.learn(p, jc.sgd(0.1), steps=5), "needs key="),
        (lambda p: jc.learn(p, jc.gd(), steps=5), "needs a bounded domain"),
        (lambda p: jc.learn(p, jc.fista(), steps=5), "smoothness"),
        (lambda p: jc.learn(p, gradient.gd, steps=5), r"call it: gd\(\)"),
    ],
)
def test_bad_input_is_refused(rows, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(jc.linear_problem(jc.losses.hinge, *rows))
