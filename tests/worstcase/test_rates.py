"""Rates for every T, against the literature's, against worst cases, and against AutoLyap."""

import math

import from_papers
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import sympy
from momentum import nesterov, triple_momentum, with_momentum

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH, KINKED = jc.ProblemClass(B=1.0, beta=1.0), jc.ProblemClass(B=1.0, rho=1.0)
DISTANCE = jc.quantities.squared_distance
T = sympy.Symbol("T")


def last(update):
    return jc.gd(update, output="last")


def sized(size):
    """Gradient descent, whose steps are a function of t = 1, 2, ..."""

    def step(w, oracle):
        return w - size(oracle.t) * oracle.grad(w)

    return jc.method(lambda w: w, step, lambda w: w, batch=None)


def strongly_convex(mu, **more):
    return jc.ProblemClass(B=1.0, beta=1.0, mu=mu, **more)


def verdict(formula, method, family, key):
    h = jc.hypotheses
    assumed = [h.convex, h.smooth if family.is_smooth else h.lipschitz]
    assumed += [h.unconstrained, h.no_penalty]
    claim = jc.Bound("claim", lambda c, T: formula(T), method, assumed, kind="always")
    return jc.verify(claim, family, steps="all", key=key).verdict


SUBLINEAR = {
    "step 1": (last(1.0), SMOOTH, lambda T: 1 / (4 * T + 2)),
    "step 1.5": (last(1.5), SMOOTH, lambda T: 1 / (2 * T)),
    "step 1.9": (last(1.9), SMOOTH, lambda T: 2 / T),
    "nesterov 3": (nesterov(3), SMOOTH, lambda T: 2 / (T + 1) ** 2),
    "nesterov 5": (nesterov(5), SMOOTH, lambda T: 8 / (T + 3) ** 2),
    "optax": (last(optax.sgd(0.5, momentum=0.5)), SMOOTH, lambda T: 1 / T),
    "heavy ball": (
        with_momentum(lambda t: 1 / (t + 2), lambda t: t / (t + 2)),
        SMOOTH,
        lambda T: 1 / (T + 1),
    ),
    "mean": (jc.gd(0.1), KINKED, lambda T: 5 / T + 1 / 20),
}


@pytest.mark.slow_cases("step 1.", "nesterov 5", "heavy ball", "mean")
@pytest.mark.parametrize("name", SUBLINEAR)
def test_a_known_sublinear_rate_holds(name, key):
    method, family, formula = SUBLINEAR[name]
    assert verdict(formula, method, family, key) == "holds"


FALSE = {
    "shifted": (last(1.0), SMOOTH, lambda T: 1 / (4 * T + 3)),
    "quadratic": (last(1.0), SMOOTH, lambda T: 100 / T**2),
    "step 2": (last(2.0), SMOOTH, lambda T: 100 / T),
    "nesterov": (nesterov(3), SMOOTH, lambda T: 0.9 / (T + 1) ** 2),
    "mean": (jc.gd(0.1), KINKED, lambda T: 5 / T + 1 / 21),
}


@pytest.mark.slow_cases("quadratic", "step 2", "nesterov", "mean")
@pytest.mark.parametrize("name", FALSE)
def test_a_false_rate_does_not_hold(name, key):
    method, family, formula = FALSE[name]
    # The mean's bound is broken near T = 100, which is not among the horizons that are tried.
    wanted = "inconclusive" if name == "mean" else "violated"
    assert verdict(formula, method, family, key) == wanted


def test_the_best_rate_of_gradient_descent_is_its_worst_case_in_any_units(key):
    rate = jc.rate(last(1 / 70), jc.ProblemClass(B=0.3, beta=70.0), key=key)
    assert sympy.cancel(rate.formula - sympy.Rational(63, 10) / (4 * T + 2)) == 0
    assert rate.upper(10**9) == pytest.approx(6.3 / (4e9 + 2), rel=1e-15)
    assert rate.factor.upper == 1
    with pytest.raises(ValueError, match="positive whole number"):
        rate.upper(0)


def test_constants_need_not_be_simple_fractions(key):
    rate = jc.rate(last(1 / np.pi), jc.ProblemClass(B=2**0.5, beta=np.pi), key=key)
    assert rate.upper(7) == pytest.approx(2 * np.pi / 30, rel=1e-14)


def test_a_step_that_all_but_ties_with_a_simple_one_has_a_rate(key):
    rate = jc.rate(last(np.float32(1 / 3)), jc.ProblemClass(B=1.0, beta=3.0), key=key)
    assert rate.upper(7) == pytest.approx(3 / 30, rel=1e-3)


def test_a_linear_rate_of_gradient_descent_is_its_worst_case_in_any_units(key):
    family = jc.ProblemClass(B=1e-5, beta=1e7, mu=1e6)
    rate = jc.rate(last(1e-7), family, key=key, quantity=DISTANCE)
    assert rate.formula == sympy.Rational(81, 100) ** T / 10**10


def test_a_step_that_reads_the_horizon_gets_the_theorem_of_sgd(key):
    rate = jc.rate(jc.sgd(), jc.ProblemClass(B=2.0, rho=3.0, constrained=True), key=key)
    assert rate.formula == 6 / sympy.sqrt(T)


ROOT = 0.1**0.5
LINEAR = {
    "short step": (last(1.0), 0.1, 0.81, 0.81, 1e-5),
    "long step": (last(1.9), 0.13, 0.81, 0.81, 1e-5),
    "flat": (last(1.0), 1e-4, 0.9999**2, 0.9999**2, 1e-5),
    "triple": (triple_momentum(0.1), 0.1, (1 - ROOT) ** 2, (1 - ROOT) ** 2, 1e-3),
    "slow ball": (last(optax.sgd(1.2, 0.3)), 0.05, 0.829041, 0.829041, 1e-3),
    "heavy ball": (last(optax.sgd(1.0, 0.5)), 0.1, 0.5, 0.667326, 1e-3),
    "nesterov": (
        last(optax.sgd(1.0, (1 - ROOT) / (1 + ROOT), True)),
        0.1,
        0.467544,
        0.565235,
        1e-3,
    ),
    "best ball": (with_momentum(1.8805, 0.2272), 0.1, 0.527558, 0.527558, 1e-3),
}


@pytest.mark.slow_cases("long", "flat", "triple", "slow", "nesterov", "best")
@pytest.mark.parametrize("name", LINEAR)
def test_a_known_linear_rate_is_bracketed(name, key):
    method, mu, on_quadratics, proved, tolerance = LINEAR[name]
    rate = jc.rate(method, strongly_convex(mu), key=key, quantity=DISTANCE)
    assert rate.factor.upper == pytest.approx(proved, abs=tolerance)
    assert rate.factor.lower == pytest.approx(on_quadratics, abs=1e-3)


def test_the_problem_of_a_rate_attains_its_lower_factor(key, x64):
    method = last(optax.sgd(1.2, 0.3))
    rate = jc.rate(method, strongly_convex(0.05), key=key, quantity=DISTANCE)
    early, late = (jc.learn(rate.problem, method, steps=steps).w for steps in (40, 60))
    assert np.linalg.norm(late) / np.linalg.norm(early) == pytest.approx(rate.factor.lower**10)


@pytest.mark.slow
def test_the_heavy_ball_cycles_with_polyaks_tuning(key):
    method = last(optax.sgd(4 / 1.2**2, (0.8 / 1.2) ** 2))
    rate = jc.rate(method, strongly_convex(0.04), key=key, quantity=DISTANCE)
    assert rate.proof is None and rate.upper(5) == np.inf
    assert rate.factor.lower == 1 and "cycles" in rate.reason
    assert DISTANCE.of(jc.learn(rate.problem, method, steps=5000), rate.problem) > 1e-3


def test_a_step_that_is_too_long_diverges(key):
    rate = jc.rate(last(2.5), strongly_convex(0.1), key=key, quantity=DISTANCE)
    assert rate.factor == (pytest.approx(2.25), np.inf) and "diverges" in rate.reason


def test_noise_leaves_a_floor(key):
    """On the flattest parabola, it settles at (h sigma)^2 / (1 - (1 - h mu)^2)."""
    method = jc.sgd(0.5, output="last")
    rate = jc.rate(method, strongly_convex(0.1, sigma=0.3), key=key, quantity=DISTANCE)
    assert 1 <= rate.upper(10**6) / (0.15**2 / (1 - 0.95**2)) < 1.001
    assert rate.factor.upper == pytest.approx(0.95**2, abs=1e-3)


@pytest.mark.slow
def test_saga_converges_linearly_on_three_losses(key):
    family = strongly_convex(0.1, n=3)
    rate = jc.rate(jc.saga(), family, key=key, quantity=DISTANCE)
    assert rate.factor.lower <= rate.factor.upper < 1 - 0.1 / 3  # The rate of its theorem.
    assert jc.worst_value(jc.saga(), family, steps=3, quantity=DISTANCE) <= rate.upper(3)


def test_rates_without_convexity(key):
    least = jc.quantities.least_squared_gradient
    smooth = jc.ProblemClass(beta=1.0, gap=1.0, convex=False)
    assert jc.rate(last(1.0), smooth, key=key, quantity=least).formula == 4 / (3 * T + 2)

    def polyak(p, q, star):
        return p.g @ p.g - 0.4 * (p.f - star.f)

    family = jc.ProblemClass(beta=1.0, gap=1.0, convex=False, conditions=[polyak])
    assert jc.rate(last(1.0), family, key=key).upper(3) == pytest.approx(0.3846732)


def test_a_users_potential_is_checked(key):
    def potential(weight):
        def function(run):
            point = run.at(run.w)
            return run.t * (point.f - run.star.f) + weight * jnp.sum((point.x - run.star.x) ** 2)

        return jc.quantities.define("potential", function)

    assert jc.rate(last(1.0), SMOOTH, key=key, potential=potential(0.5)).upper(1000) <= 1 / 2000
    wrong = jc.rate(last(1.0), SMOOTH, key=key, potential=potential(0.0))
    assert wrong.proof is None and "this potential" in wrong.reason
    with pytest.raises(TypeError, match=r"quantities\.define"):
        jc.rate(last(1.0), SMOOTH, key=key, potential=lambda run: run.t)


def test_a_published_potential_that_leaves_no_slack_is_accepted(key):
    method, potential = from_papers.robust_momentum(2.0, 0.5, 11 / 20)
    family = jc.ProblemClass(B=1.0, beta=2.0, mu=0.5)
    rate = jc.rate(method, family, key=key, quantity=potential, potential=potential)
    assert rate.factor.upper == pytest.approx(0.55**2)


def test_a_quantity_of_the_state_is_not_that_of_the_best_point(key):
    def step(state, oracle):
        w, best, least = state
        w = w - oracle.grad(w)
        value = oracle.value(w)
        return w, jnp.where(value < least, w, best), jnp.minimum(value, least)

    method = jc.method(lambda w, o: (w, w, o.value(w)), step, lambda state: state[1], batch=None)
    latest = jc.quantities.define("latest", lambda run: run.at(run.state[0]).f - run.star.f)
    assert jc.rate(method, SMOOTH, key=key, quantity=latest).formula == 1 / (4 * T + 2)


def test_the_next_iterate_is_not_read_from_the_first_few(key):
    def step(state, oracle):
        w, count = state
        late = math.prod((count - k) / (count + 1) for k in range(10))
        return w - oracle.grad(w + late * (w - oracle.problem.start)), count + 1

    method = jc.method(lambda w: (w, 0), step, lambda state: state[0], batch=None)
    rate = jc.rate(method, SMOOTH, key=key, quantity=jc.quantities.least_squared_gradient)
    assert "first gradient" in rate.reason


def test_a_least_of_two_steps_may_tie_at_first(key):
    method = sized(lambda t: (1 + jnp.minimum(t - 1, 1)) / 2)
    assert jc.rate(method, SMOOTH, key=key).formula == 1 / (4 * T)


def test_a_mean_that_is_never_returned_does_not_spoil_a_linear_rate(key):
    def step(state, oracle):
        w, mean = state
        return w - oracle.grad(w), mean + (w - mean) / oracle.t

    method = jc.method(lambda w: (w, w), step, lambda state: state[0], batch=None)
    rate = jc.rate(method, strongly_convex(0.1), key=key, quantity=DISTANCE)
    assert rate.formula == sympy.Rational(81, 100) ** T


def test_a_quantity_that_broadcasts_on_matrices_is_proved_for_vectors(key):
    def summary(point):
        distance = jc.quantities.define("d", lambda run: jnp.sum((point(run) - run.star.x) ** 2))
        return str(jc.rate(last(1.0), strongly_convex(0.5), key=key, quantity=distance))

    assert "weights that are vectors" in summary(lambda run: run.w)
    assert "weights that are vectors" not in summary(lambda run: run.at(run.w).x)


def test_counters_and_sums_in_the_state_are_followed(key):
    def step(state, oracle):
        w, total, count = state
        return w - 0.1 * oracle.grad(w), total + w, count + 1

    summed = jc.method(lambda w: (w, 0 * w, 0), step, lambda s: s[1] / s[2], batch=None)
    assert jc.rate(summed, KINKED, key=key).formula == 5 / T + sympy.Rational(1, 20)

    scheduled = last(optax.sgd(lambda count: (count + 2) / (count + 3)))
    rate = jc.rate(scheduled, SMOOTH, key=key)
    assert jc.worst_value(scheduled, SMOOTH, steps=3) <= rate.upper(3) < 0.2


@pytest.mark.parametrize(
    ("method", "reason"),
    [
        (with_momentum(lambda t: jnp.where(t < 5000, 1.0, 3.0), 0.0), "changes at about t = 5,00"),
        (with_momentum(lambda t: 1 + 1 / (t * t + 2), 0.0), "overflows int32"),
        (with_momentum(lambda t: 1 / jnp.sqrt(t + 1.0), 0.0), "not a rational function"),
        (with_momentum(lambda t: 1.0 + 2 * (t % 100 == 99), 0.0), "test_rates.py"),
        (last(optax.sgd(optax.piecewise_constant_schedule(1.0, {900: 3.0}))), "piecewise"),
        (sized(lambda t: jnp.where((t - 3.5) * (t - 5000) == 0, 50.0, 1.0)), "changes at about"),
        (sized(lambda t: jnp.where(1 + 1 / (1.0 * t) ** 2 > 1, 1.0, 3.0)), "cannot tell apart"),
        (sized(lambda t: (1.0 * t) ** 20 / (1.0 * t) ** 20), "overflows float32"),
        (jc.fista(), "rational"),
        (optax.adam(0.1), "not a fixed combination"),
    ],
    ids=["change", "overflow", "root", "period", "optax", "zero", "tie", "inf", "fista", "adam"],
)
def test_a_step_is_never_read_from_its_first_few(method, reason, key):
    rate = jc.rate(method, SMOOTH, key=key)
    assert rate.formula == sympy.oo
    assert reason in rate.reason


def test_a_long_horizon_gets_the_rate_and_a_simple_instance(key):
    worst = jc.worst_case(last(1.0), SMOOTH, steps=1000, key=key)
    assert (worst.lower, worst.upper) == pytest.approx((1 / 4002, 1 / 4002), rel=1e-4)
    with pytest.raises(ValueError, match="No rate can stand in"):
        jc.worst_case(jc.fista(), SMOOTH, steps=1000, key=key)


def autolyaps_factor(size, momentum, looks_ahead, mu):
    """Or None, if it finds none under 1."""
    import autolyap
    from autolyap import algorithms, problemclass

    kind = algorithms.GradientNesterovMomentum if looks_ahead else algorithms.HeavyBallMethod
    method = kind(size, momentum)
    problem = problemclass.InclusionProblem([problemclass.SmoothStronglyConvex(mu, 1.0)])
    linear = autolyap.IterationIndependent.LinearConvergence
    P, p, T, t = linear.get_parameters_distance_to_solution(method)
    options = autolyap.SolverOptions(backend="cvxpy", cvxpy_solver="CLARABEL")
    found = linear.bisection_search_rho(
        problem, method, P, T, p, t, tol=1e-4, solver_options=options, verbosity=0
    )
    return found["rho"]


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(100)]
)
def test_a_random_method_with_momentum(seed, key):
    rng = np.random.default_rng(seed)
    mu, size, momentum = 10 ** rng.uniform(-2, -0.5), rng.uniform(0.1, 1.7), rng.uniform(0, 0.7)
    looks_ahead, family = seed % 2, strongly_convex(mu)
    method = with_momentum(size, momentum, momentum if looks_ahead else 0.0)
    rate = jc.rate(method, family, key=key, quantity=DISTANCE)

    theirs = autolyaps_factor(size, momentum, looks_ahead, mu)
    if theirs is not None and theirs < 0.999:
        assert rate.factor.upper <= theirs + 1e-3
    for steps in (1, 2, 5, 12):
        assert jc.worst_value(method, family, steps=steps, quantity=DISTANCE) <= rate.upper(
            steps
        ) * (1 + 1e-6)
