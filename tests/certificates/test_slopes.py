"""No floor rests on a slope that is not vouched for."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

BALL = jc.sets.Ball(5.0)


def with_rule(f, rule):
    custom = jax.custom_jvp(f)
    custom.defjvps(lambda dw, _, w: jnp.sum(rule(w) * dw))
    return custom


def bowl(w):
    return jnp.sum((w - 1) ** 2)


def unproved_bowl(w):
    return jnp.sum((w - 2) * w + 1)


def test_a_proved_function_is_certified_from_its_own_slopes_whatever_its_rule_says():
    f = with_rule(bowl, jnp.zeros_like)
    run = jc.minimize(f, np.zeros(2), jc.ellipsoid(5.0, tol=1e-3))
    assert -1e-3 <= run.lower_bound <= 0 and run.status == jc.Status.CONVERGED


@pytest.mark.usefixtures("quick_compile")
def test_a_rule_with_no_proof_is_a_declaration():
    right = with_rule(unproved_bowl, lambda w: 2 * w - 2)
    best = jc.optimum(jc.Problem(right, None, np.zeros(2), domain=BALL, convex=True))
    assert -1e-6 <= best.lower <= 0 and best.basis == "declared"


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compile")
def test_a_wrong_rule_with_no_proof_gives_no_false_optimum():
    wrong = with_rule(unproved_bowl, lambda w: 2 * w - 1)
    assert jc.optimum(jc.Problem(wrong, None, np.zeros(2), domain=BALL, convex=True)).lower <= 0


@pytest.mark.slow_cases("frank_wolfe")
@pytest.mark.usefixtures("quick_compile")
@pytest.mark.parametrize("method", [jc.ellipsoid(tol=1e-3), jc.frank_wolfe()], ids=repr)
def test_values_that_refute_a_slope_end_the_certificate(method):
    def f(w):
        return unproved_bowl(w) + jnp.sum(jax.lax.stop_gradient(w) - w)

    assert jc.minimize(f, np.zeros(2), method, steps=200, domain=BALL).lower_bound == -np.inf


@pytest.mark.usefixtures("quick_compile")
def test_a_true_theorem_is_not_violated_through_a_wrong_rule(key):
    problem = jc.Problem(with_rule(bowl, jnp.zeros_like), None, np.zeros(2), domain=BALL, optimum=0)
    report = jc.verify(jc.bounds.gd_smooth_projected, problem, steps=100, key=key)
    assert report.verdict == "inapplicable"
    assert "test_slopes.py" in report.hypotheses["custom derivative"].detail


def test_a_constraint_that_cancels_cuts_no_feasible_point_away():
    def run(c):
        def ball(w):
            return w @ w - 2 * w @ c + c @ c - 1

        return jc.minimize(lambda w: (w - c).sum(), c, jc.ellipsoid(5.0, 1e-3), constraints=ball)

    runs = jax.vmap(run)(np.geomspace(1, 1e5, 200, dtype="float32")[:, None] * np.float32([1, 1]))
    assert (runs.lower_bound <= -(2**0.5)).all() and runs.lower_bound[0] > -1.42
    assert not np.isin(runs.status, [jc.Status.EMPTY, jc.Status.NO_BALL]).any()


@pytest.mark.usefixtures("quick_compile")
def test_a_function_that_is_not_convex_gets_no_floor():
    run = jc.minimize(lambda w: w**4 - 2 * w**2 + w / 2, 1.0, jc.ellipsoid(3.0, tol=1e-3))
    assert run.status == jc.Status.DIVERGED and run.lower_bound == -np.inf


def exprel(z, width):
    small = jnp.abs(z) < width
    return jnp.where(small, 1, jnp.expm1(z) / jnp.where(small, 1, z))


BOX = jc.sets.Box(-1.0, 1.0)
LEAST = 1 - np.exp(-1)


@pytest.mark.usefixtures("quick_compile")
def test_frank_wolfe_takes_its_floor_from_outside_a_guard():
    with jax.enable_x64():
        run = jc.minimize(lambda z: exprel(z, 1e-6), 0.0, jc.frank_wolfe(), steps=2, domain=BOX)
    assert 0 < float(run.lower_bound) <= LEAST


@pytest.mark.slow
def test_optimum_leaves_a_guard():
    def f(w):
        return exprel(w, 1e-8).mean()

    best = jc.optimum(jc.Problem(f, None, np.zeros(70), domain=BOX), steps=200)
    assert LEAST - 1e-3 <= best.lower <= LEAST <= best.upper <= LEAST + 1e-3


@pytest.mark.slow
def test_steep_curvature_does_not_hide_a_guard():
    def f(w):
        return exprel(w[0], 1e-5) + 1e5 * w[1:] @ w[1:]

    problem = jc.Problem(f, None, np.zeros(70), domain=BOX, convex=True)
    assert jc.optimum(problem, steps=50).lower <= LEAST


@pytest.mark.slow
def test_the_ellipsoid_makes_no_cut_from_inside_a_guard():
    def f(w):
        return exprel(w, 1e-3).mean()

    with jax.enable_x64():
        run = jc.minimize(f, np.zeros(40), jc.ellipsoid(1.0), steps=20)
        found = jc.find_point(lambda w: f(w) - 0.99, np.zeros(40), jc.ellipsoid(1.0), steps=20)
    assert float(run.lower_bound) <= 0.9
    assert {int(run.status), int(found.status)} <= {jc.Status.OUT_OF_PRECISION, jc.Status.DIVERGED}
