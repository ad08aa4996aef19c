"""`worst_value` against closed forms and differences, and `tune` against known optima."""

import os
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from matplotlib.figure import Figure

import jaxconvex as jc
from jaxconvex.maths.local_search import local_minima
from jaxconvex.verdicts.goals import AtHorizon, InTheLongRun

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)
STRONG = jc.ProblemClass(B=1.0, beta=1.0, mu=0.1)
DISTANCE = jc.quantities.squared_distance


def descent(step, family=SMOOTH, steps=2, **options):
    return jc.worst_value(jc.gd(step, output="last"), family, steps=steps, **options)


def with_params(step, params):
    return jc.method(jnp.asarray, step, batch=None, params=params)


def pair(w):
    return w, w


def first(state):
    return state[0]


def nesterov_step(state, oracle):
    w, ahead = state
    size = oracle.params["step"]
    moved = oracle.project(oracle.prox(ahead - size * oracle.grad(ahead), size))
    return moved, moved + oracle.params["momentum"] * (moved - w)


def nesterov(step, momentum):
    params = {"step": step, "momentum": momentum}
    return jc.method(pair, nesterov_step, first, batch=None, params=params)


def every_coefficient(steps):
    def step(state, oracle):
        w, gradients = state
        gradients = gradients.at[oracle.t - 1].set(oracle.grad(w))
        return w - jnp.tensordot(oracle.params[oracle.t - 1], gradients, 1), gradients

    def init(w):
        return w, jnp.zeros((steps, *w.shape))

    return jc.method(init, step, first, batch=None, params=np.eye(steps))


def test_the_value_and_its_derivative_under_each_transformation():
    steps = jnp.array([0.5, 1.0, 1.9])
    values = [1 / 6, 1 / 10, 0.9**4 / 2]
    slopes = [-8 / 36, -8 / 100, 2 * 0.9**3]
    assert jax.vmap(descent)(steps) == pytest.approx(np.array(values), rel=1e-6)
    both = jax.jit(jax.vmap(jax.value_and_grad(descent)))(steps)
    assert np.array(both) == pytest.approx(np.array([values, slopes]), rel=1e-5)
    assert jax.grad(jax.jit(descent))(1.0) == pytest.approx(-0.08, rel=1e-5)
    assert jax.jit(lambda: descent(1.0))() == pytest.approx(0.1, rel=1e-6)
    with pytest.raises(TypeError, match="no second"):
        jax.hessian(descent)(1.0)


def test_a_tiny_value_has_a_derivative_in_float64_too(x64):
    family = jc.ProblemClass(B=1.0, beta=1.0, mu=0.5)
    value, slope = jax.jit(jax.value_and_grad(lambda h: descent(h, family, 20, quantity=DISTANCE)))(
        1.0
    )
    assert value.dtype == np.float64 and value / 0.5**40 == pytest.approx(1, rel=1e-5)
    assert slope / 0.5**40 == pytest.approx(-40, rel=1e-2)


CASES = {
    "momentum": (lambda p: nesterov(*p), STRONG, [0.9, 0.3]),
    "no momentum yet": (lambda p: nesterov(*p), SMOOTH, [0.9, 0.0]),
    "a penalty": (
        lambda p: nesterov(*p),
        jc.ProblemClass(B=2.0, beta=1e3, penalty=True),
        [9e-4, 0.3],
    ),
    "two losses": (jc.sgd, jc.ProblemClass(B=1.0, beta=1.0, n=2, sigma_star=0.5), [0.3, 0.45, 0.2]),
    "draws": (jc.sgd, jc.ProblemClass(B=1.0, rho=1.0, constrained=True), [0.3, 0.45, 0.2]),
}


@pytest.mark.slow_cases("two losses")
@pytest.mark.parametrize(("method", "family", "start"), CASES.values(), ids=CASES)
def test_derivatives_agree_with_differences(method, family, start, x64):
    def worst(params):
        return jc.worst_value(method(params), family, steps=3)

    start = np.array(start)
    for params in (start, np.append(1.1 * start[0], start[1:])):
        steps = 1e-3 * np.where(params, params, 1)
        rises = [worst(params + step) - worst(params - step) for step in np.diag(steps)]
        expected = pytest.approx(np.array(rises) / (2 * steps), rel=1e-3, abs=1e-5)
        assert jax.grad(worst)(params) == expected


def test_a_quantity_of_ones_own_reads_the_new_parameters_too():
    def squared_distance(run):
        return jnp.sum((run.w - run.star.x) ** 2)

    def worst(size):
        method = with_params(lambda w, oracle: w - oracle.params * oracle.grad(w), size)
        return jc.worst_value(method, STRONG, steps=2, quantity=mine)

    mine = jc.quantities.define("mine", squared_distance)
    expected = pytest.approx([0.95**4, -0.4 * 0.95**3], rel=1e-5)
    assert np.array(jax.value_and_grad(worst)(0.5)) == expected


def test_new_parameters_trace_and_compile_nothing(compilations):
    traces = []

    def step(w, oracle):
        traces.append(1)
        return w - oracle.params[oracle.t - 1] * oracle.grad(w)

    def worst(sizes):
        return jc.worst_value(with_params(step, sizes), SMOOTH, steps=2)

    calls = [worst, jax.grad(worst), jax.jit(jax.grad(worst)), lambda x: jax.vmap(worst)(x[None])]
    old, new = jnp.array([1.0, 1.2]), jnp.array([0.5, 0.7])
    for call in calls:
        jax.block_until_ready(call(old))
    before = len(traces), len(compilations)
    found = jax.block_until_ready([call(new) for call in calls])
    assert (len(traces), len(compilations)) == before
    assert found[0] == pytest.approx(1 / (4 * 1.2 + 2), rel=1e-6)


def test_a_value_that_the_step_reads_may_change():
    def step(w, oracle):
        return w - scale * options["sizes"][0] * oracle.params * oracle.grad(w)

    def worst():
        return jc.worst_value(with_params(step, 1.0), SMOOTH, steps=2)

    scale, options = 1.0, {"sizes": np.ones(1)}
    assert worst() == pytest.approx(1 / 10, rel=1e-6)
    scale = 0.5
    assert worst() == pytest.approx(1 / 6, rel=1e-6)
    options["sizes"][0] = 0.5
    assert worst() == pytest.approx(1 / 4, rel=1e-6)


def test_tuning_reads_a_change_that_no_snapshot_shows(key, monkeypatch):
    def step(w, oracle):
        return w - float(os.environ["SCALE"]) * oracle.params * oracle.grad(w)

    monkeypatch.setenv("SCALE", "1")
    assert jc.worst_value(with_params(step, 1.0), SMOOTH, steps=1) == pytest.approx(1 / 6)
    monkeypatch.setenv("SCALE", "0.5")
    goal = AtHorizon(SMOOTH, 1, jc.quantities.excess_risk)
    assert goal.units(with_params(step, 1.0)) == pytest.approx([2])
    assert goal.value(with_params(step, 1.0)) == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    ("size", "at", "slope"),
    [
        (lambda p: 1 + p**2, 0.0, 0.0),
        (lambda p: 1 + p**2, 1e-3, 2e-3),
        (lambda p: 1 + jnp.exp(p), -40.0, 0.0),
        (lambda p: 1 + p, 1e-30, 1.0),
        (lambda p: 1 + 1e-7 * p, 0.0, 1e-7),
    ],
)
def test_the_derivative_where_a_parameter_has_little_effect(size, at, slope):
    def step(w, oracle):
        return w - size(oracle.params) * oracle.grad(w)

    found = jax.grad(lambda p: jc.worst_value(with_params(step, p), SMOOTH, steps=2))(at)
    assert found / -0.08 == pytest.approx(slope, rel=1e-3, abs=0 if slope else 1e-6)


@pytest.mark.parametrize(("distance", "beta"), [(1e-9, 1e8), (1e9, 1e-3)])
def test_units_and_derivatives_do_not_depend_on_the_length(distance, beta, x64):
    family = jc.ProblemClass(B=distance, beta=beta)
    goal = AtHorizon(family, 2, jc.quantities.excess_risk)
    assert beta * goal.units(jc.gd(1 / beta, output="last")) == pytest.approx([1])
    slope = jax.grad(lambda h: jc.worst_value(nesterov(h, 0.3), family, steps=3))(1 / beta)
    natural = jax.grad(lambda h: jc.worst_value(nesterov(h, 0.3), SMOOTH, steps=3))(1.0)
    assert slope / (beta * distance) ** 2 == pytest.approx(float(natural), rel=1e-5)


def test_a_parameter_that_is_idle_only_at_the_start_is_tuned():
    def step(w, oracle):
        size, a, b, decay, _unused = oracle.params
        return w - size * (1 + a * b) * oracle.grad(w) - decay * w

    goal = AtHorizon(jc.ProblemClass(B=1.0, beta=100.0), 1, jc.quantities.excess_risk)
    size, a, b, decay, unused = goal.units(with_params(step, np.zeros(5)))
    assert size == pytest.approx(0.01, rel=0.5) and 0.1 < a * b < 1e4 and decay == unused == 0


def test_a_tiny_worst_case_on_quadratics():
    family = jc.ProblemClass(B=1.0, beta=1.0, mu=0.9, quadratic=True)
    assert descent(0.6, family, 8, quantity=DISTANCE) / 0.46**16 == pytest.approx(1, rel=1e-5)


def clipped_past_one(w, oracle):
    gradient = oracle.grad(w)
    return w - oracle.params * jnp.where(oracle.params > 1, jnp.clip(gradient, -9, 9), gradient)


def test_where_the_method_has_no_proof_there_is_an_error_and_no_number():
    def worst(size):
        return jc.worst_value(with_params(clipped_past_one, size), SMOOTH, steps=2)

    assert jax.jit(worst)(0.5) == pytest.approx(1 / 6, rel=1e-6)
    with pytest.raises(ValueError, match="not a fixed combination"):
        worst(1.5)
    for call, given, cause in [(worst, 1.5, "not a fixed combination"), (descent, -1.0, "finite")]:
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=cause):
            jax.jit(call)(given).block_until_ready()
    with pytest.raises(ValueError, match="cannot find it"):
        descent(1e30, steps=3)


def test_other_refusals_of_a_value():
    def decayed(w, oracle):
        return w - oracle.grad(w) - oracle.params * w

    with pytest.raises(ValueError, match="no derivative"):
        jax.grad(lambda decay: jc.worst_value(with_params(decayed, decay), SMOOTH, steps=2))(0.0)
    with pytest.raises(ValueError, match=r"params of a jc\.method"):
        jax.grad(lambda size: descent(optax.sgd(size)))(1.0)
    with pytest.raises(ValueError, match="does not bound their noise"):
        jc.worst_value(jc.sgd(1.0), SMOOTH, steps=2)
    with pytest.raises(ValueError, match="abruptly"):
        root = with_params(lambda w, oracle: w - (1 + oracle.params**0.5) * oracle.grad(w), 0.0)
        jax.grad(lambda method: jc.worst_value(method, SMOOTH, steps=2))(root)
    for distance, beta in [(1e15, 1e20), (1e-15, 1e-20)]:
        with pytest.raises(ValueError, match="float32 cannot hold"):
            descent(1 / beta, jc.ProblemClass(B=distance, beta=beta))
    with pytest.raises(ValueError, match="sizes for 2 steps"):
        descent(np.ones(2), steps=3)
    with pytest.raises(TypeError, match="beta cannot be traced"):
        jax.grad(lambda beta: descent(1.0, jc.ProblemClass(B=1.0, beta=beta)))(1.0)
    with pytest.raises(TypeError, match="numbers or arrays"):
        jc.worst_value(with_params(decayed, "none"), SMOOTH, steps=2)
    with pytest.raises(ValueError, match="at most 256 steps"):
        descent(1.0, steps=10**6)
    with pytest.raises(ValueError, match="no projection"):
        jc.worst_value(jc.ogm(), jc.ProblemClass(B=1.0, beta=1.0, constrained=True), steps=2)


@pytest.mark.parametrize("has_slope", [True, False])
def test_the_search_finds_the_lower_of_two_kinked_hollows(has_slope):
    def objective(point, blur):
        x, y = point[0] / 1e6, point[1]
        nearest, floor = (1, 2) if x < 1.3 else (2, 1)
        slope = np.array([np.sign(x - nearest) / 1e6, np.sign(y - 3)])
        return floor + abs(x - nearest) + abs(y - 3), slope if has_slope else None

    start, units = np.array([1e6, 0, 7]), np.array([1e6, 1, 0])
    best, *_ = local_minima(objective, start, units, np.random.default_rng(0), 2000)
    assert best.point == pytest.approx([2e6, 3, 7], rel=1e-4)


@pytest.fixture(scope="module")
def best():
    family = jc.ProblemClass(B=1e3, beta=1e5, mu=1e4)
    method = jc.gd(1e-5, output="last")
    return jc.tune(method, family, steps=2, key=jax.random.key(0), quantity=DISTANCE)


def test_the_best_step_in_other_units_is_ready_to_run(best):
    assert best.params == pytest.approx(2 / 1.1e5, rel=1e-4)
    assert best.worst.proof.check() == pytest.approx(1e6 * (9 / 11) ** 4, rel=1e-4)
    problem = jc.Problem(lambda w: 1e4 * w**2 / 2, None, 1.0)
    assert jc.learn(problem, best.method, steps=2).w == pytest.approx((9 / 11) ** 2, rel=1e-4)
    assert "The optimum is local" in str(pickle.loads(pickle.dumps(best)))
    assert best.to_frame().values.tolist() == [["step", best.params]]


def test_the_plot_over_one_parameter(best):
    ax = jc.plots.tuning(best, {"step": (-1e-5, 2e-5)}, ax=Figure().subplots())
    steps, values = ax.lines[0].get_data()
    expected = 1e6 * np.maximum(1 - 1e4 * steps, 1e5 * steps - 1) ** 4
    assert np.isnan(values[steps < 0]).all()
    assert values[steps > 1e-7] == pytest.approx(expected[steps > 1e-7], rel=1e-5)
    for over, cause in [
        ("speed", "one of 'step'"),
        ([], "one or two"),
        ({"step": (2, 1)}, "order"),
    ]:
        with pytest.raises(ValueError, match=cause):
            jc.plots.tuning(best, over)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (jc.gd(optax.adam(0.1)), "only a method with a proof.*not a fixed combination"),
        (jc.gd(optax.sgd(1.0)), "nothing to tune"),
        (jc.gd(1e30, output="last"), "far too long"),
        (with_params(lambda w, oracle: w - oracle.grad(w), 1.0), "nothing to tune"),
    ],
)
def test_what_cannot_be_tuned_is_refused(method, cause, key):
    with pytest.raises(ValueError, match=cause):
        jc.tune(method, SMOOTH, steps=2, key=key)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "of_schedule", "of_ogm"),
    [
        (1, 0.125, 0.125),
        (2, 0.065946, 0.0618942),
        (3, 0.042893, 0.0376924),
        (4, 0.031170, 0.0255839),
        (5, 0.024071, 0.0185881),
    ],
)
@pytest.mark.parametrize("is_schedule", [True, False])
def test_the_known_optima(steps, of_schedule, of_ogm, is_schedule, key):
    """The schedules' are from Das Gupta, Van Parys and Ryu's branch and bound."""
    method = jc.gd(np.ones(steps), output="last") if is_schedule else every_coefficient(steps)
    best = jc.tune(method, SMOOTH, steps=steps, key=key)
    assert best.worst.upper == pytest.approx(of_schedule if is_schedule else of_ogm, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("distance", "beta"), [(1.0, 1.0), (1e-5, 1e8)])
def test_steps_may_start_from_zero_in_any_units(distance, beta, key):
    family = jc.ProblemClass(B=distance, beta=beta)
    best = jc.tune(jc.gd(np.zeros(2), output="last"), family, steps=2, key=key)
    assert best.worst.upper / (beta * distance**2) == pytest.approx(0.065946, rel=1e-4)


@pytest.mark.slow
def test_the_last_iterate_can_be_as_good_as_any_answer(key):
    best = jc.tune(jc.gd(output="last"), jc.ProblemClass(B=1.0, rho=1.0), steps=3, key=key)
    assert best.params.shape == (3,) and best.worst.upper == pytest.approx(1 / 2, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("given", "beta"), [(1.0, 1.0), (0.05, 100.0)])
def test_for_every_horizon_the_best_step_is_the_classical_one(given, beta, key):
    family = jc.ProblemClass(B=1.0, beta=beta, mu=0.1)
    best = jc.tune(jc.gd(given, output="last"), family, steps="all", key=key, quantity=DISTANCE)
    assert best.params == pytest.approx(2 / (beta + 0.1), rel=5e-4)
    assert best.worst.factor.upper == pytest.approx(((beta - 0.1) / (beta + 0.1)) ** 2, abs=1e-4)


@pytest.mark.slow
def test_for_every_horizon_the_best_heavy_ball_is_not_polyaks(key):
    def step(state, oracle):
        (w, before), (size, momentum) = state, oracle.params
        return w + momentum * (w - before) - size * oracle.grad(w), w

    ball = jc.method(pair, step, first, batch=None, params=(1.0, 0.5))
    best = jc.tune(ball, STRONG, steps="all", key=key, quantity=DISTANCE)
    assert 0.527 < best.worst.factor.upper <= 0.529


def test_the_cost_of_a_linear_rate_is_its_number_of_steps():
    goal = InTheLongRun(STRONG, DISTANCE)
    costs = [goal.cost_and_slope(jc.gd(h, output="last"), 0.0, [0])[0] for h in (1.0, 2.1, 2.5)]
    assert goal.value_at(costs[0]) == pytest.approx(0.81) and costs == sorted(set(costs))
    assert goal.value_at(costs[1]) == np.inf


@pytest.mark.parametrize(
    ("step", "family", "cause"),
    [(1.0, SMOOTH, "a class with mu"), (lambda t: 1 / (t + 1), STRONG, "neither t nor")],
)
def test_what_has_no_linear_rate_is_not_tuned_for_one(step, family, cause, key):
    with pytest.raises(ValueError, match=cause):
        jc.tune(jc.gd(step, output="last"), family, steps="all", key=key)
