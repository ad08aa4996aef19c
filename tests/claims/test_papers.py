"""The constants, quantities and instances that papers use, against NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile", "x64")

RNG = np.random.default_rng(1)
X, Y = RNG.normal(size=(5, 3)), RNG.normal(size=5)
HESSIAN = 2 * X.T @ X / 5
W_STAR = np.linalg.lstsq(X, Y)[0]


@pytest.fixture(scope="module")
def problem():
    with jax.enable_x64():
        return jc.linear_problem(jc.losses.squared, X, Y)


def test_constants_of_the_risk_err_on_the_safe_side(problem):
    c = jc.Constants(problem)
    least, _, most = np.linalg.eigvalsh(HESSIAN)
    residuals = X @ W_STAR - Y
    noise = np.sqrt(np.mean(4 * residuals**2 * np.sum(X**2, axis=1)))
    assert most <= c.risk_beta < most + 1e-9
    assert c.mu == 0 < least - 1e-9 < c.risk_mu <= least
    assert noise <= c.sigma < noise + 1e-4
    assert 0 <= np.mean(residuals**2) - c.f_star < 1e-9
    np.testing.assert_allclose(c.w_star, W_STAR, atol=1e-5)


def test_the_diameter_and_the_largest_entry():
    box = jc.sets.Box(np.zeros(3), np.array([1.0, 2.0, 2.0]))
    c = jc.Constants(jc.linear_problem(jc.losses.absolute, X, Y, domain=box))
    np.testing.assert_allclose([c.D, c.G], [3, np.abs(X).max()])


def test_the_linear_rate_holds_and_is_violated_with_its_exponent_doubled(problem, key):
    bound = jc.bounds.gd_strongly_convex
    doubled = dataclasses.replace(bound, value=lambda c, T: bound.value(c, 2 * T))
    (check,) = jc.verify(bound, problem, steps=20, key=key).checks
    contraction = np.eye(3) - HESSIAN / np.linalg.eigvalsh(HESSIAN)[-1]
    error = np.linalg.matrix_power(contraction, 20) @ W_STAR
    assert check.verdict == "holds"
    assert check.estimate == pytest.approx(error @ error, rel=1e-3)
    assert jc.verify(doubled, problem, steps=20, key=key).verdict == "violated"


def test_squared_gradients_along_a_path(problem, key):
    step = 2.1 / np.linalg.eigvalsh(HESSIAN)[-1]  # The gradient shrinks, and then grows.
    w, squares = np.zeros(3), []
    for _ in range(31):
        gradient = HESSIAN @ (w - W_STAR)
        squares.append(gradient @ gradient)
        answer, w = w, w - step * gradient
    assert squares[-1] > 2 * min(squares)
    least = jc.quantities.least_squared_gradient
    methods = {"gd": jc.gd(step, output="last")}
    curve = jc.compare(methods, problem, steps=30, key=key, quantity=least).curves["gd"]
    np.testing.assert_allclose(curve.mean, np.minimum.accumulate(squares)[curve.steps])
    np.testing.assert_array_equal(curve.gradients, 5 * curve.steps)  # Measuring is not charged.
    run = jc.Solution(answer, 0.0, *[None] * 6)
    run = jax.tree.map(np.asarray, run)
    assert jc.quantities.squared_gradient.of(run, problem) == pytest.approx(squares[-1])


def linear_loss(w, z):
    return w * z


@pytest.mark.slow_cases("False")
@pytest.mark.parametrize(("is_adversarial", "steps"), [(False, 7), (True, 5)])
def test_regret_at_each_checkpoint(is_adversarial, steps, key):
    slopes = [1.0, -0.5, 0.25, -1.0, 0.5]
    w, paid, total, regrets = 0.0, 0.0, 0.0, []
    for t in range(steps):
        z = (1.0 if w >= 0 else -0.5) if is_adversarial else slopes[t % 5]
        paid, total = paid + w * z, total + z
        regrets.append(paid + abs(total))
        w = np.clip(w - 0.75 * z, -1, 1)
    punishing = jc.quantities.regret_against(lambda w, t: jnp.where(w >= 0, 1.0, -0.5))
    quantity = punishing if is_adversarial else jc.quantities.regret
    problem = jc.Problem(linear_loss, slopes, 0.0, domain=jc.sets.Ball(1.0))
    options = {"steps": steps, "checkpoints": 2, "quantity": quantity}
    curve = jc.compare({"ogd": jc.sgd(0.75)}, problem, key=key, **options).curves["ogd"]
    np.testing.assert_allclose(curve.values, [[regrets[0], regrets[-1]]], atol=1e-5)


def test_gaussian_least_squares_has_the_risk_and_noise_that_it_states(key):
    truth, w = np.array([2.0, -1.0]), np.array([0.5, 0.5])
    problem = jc.instances.gaussian_least_squares([4.0, 0.25], noise=0.5, minimiser=truth)
    x, y = map(np.asarray, jax.jit(jax.vmap(problem.sampler))(jax.random.split(key, 100_000)))
    np.testing.assert_allclose(np.cov(x.T), np.diag([4, 0.25]), rtol=0.02, atol=0.02)
    assert problem.risk(w) == pytest.approx(np.mean((x @ w - y) ** 2) / 2, rel=0.02)
    c = jc.Constants(problem)
    noise = np.mean((x @ truth - y) ** 2 * np.sum(x**2, axis=1))
    assert c.sigma**2 == pytest.approx(noise, rel=0.04)
    assert (c.f_star, c.w_star.tolist()) == (0.125, [2, -1])
    assert (c.risk_mu, c.risk_beta) == pytest.approx((0.25, 4))
    with pytest.raises(ValueError, match="variances"):
        jc.instances.gaussian_least_squares([1.0, -1.0])
