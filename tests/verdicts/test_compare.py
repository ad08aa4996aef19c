import dataclasses
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxconvex as jc
from jaxconvex.running import layout
from jaxconvex.verdicts.compare import _Entry
from jaxconvex.verdicts.comparison import Curve

pytestmark = pytest.mark.usefixtures("quick_compile")

STEPS, TRIALS = 30, 512


def last_iterate(step):
    return jc.sgd(step, output="last")


def exact_excess(step, t):
    """With w <- (1 - step) w + step z and z = +-1, from w = 1. The excess is w^2 / 2."""
    left = (1 - step) ** (2 * t)
    return (left + (1 - left) * step / (2 - step)) / 2


def coin_problem(**options):
    return jc.Problem(lambda w, z: (w - z) ** 2 / 2, [-1.0, 1.0], 1.0, optimum=0.5, **options)


@pytest.fixture(scope="module")
def problem():
    return coin_problem()


@pytest.fixture(scope="module")
def result(problem):
    methods = {"short": last_iterate(0.2), "long": last_iterate(0.25), "wild": last_iterate(1e3)}
    return jc.compare(methods, problem, steps=STEPS, n=TRIALS, key=jax.random.key(0))


def test_curves_follow_the_exact_expectation(result):
    curve = result.curves["short"]
    assert curve.steps[[0, -1]].tolist() == [1, STEPS] and (np.diff(curve.steps) > 0).all()
    assert (abs(curve.mean - exact_excess(0.2, curve.steps)) < 4 * curve.standard_error).all()
    np.testing.assert_allclose(curve.standard_error, stats.sem(curve.values))


def test_trial_i_is_learn_with_its_key(result, problem, key):
    run = jc.learn(problem, last_iterate(0.2), steps=STEPS, key=jax.random.fold_in(key, 300))
    assert result.curves["short"].values[300, -1] == pytest.approx(float(run.w) ** 2 / 2, rel=1e-4)


def test_a_paired_interval_covers_the_truth_and_beats_an_unpaired_one(result):
    found = result.difference("long", "short")
    assert found.approximate
    assert 0 < found.lower < exact_excess(0.25, STEPS) - exact_excess(0.2, STEPS) < found.upper
    long, short = (result.curves[name].values[:, -1] for name in ("long", "short"))
    paired = stats.ttest_rel(long, short).confidence_interval(0.999)
    unpaired = stats.ttest_ind(long, short, equal_var=False).confidence_interval(0.999)
    assert (found.lower, found.upper) == pytest.approx(tuple(paired), abs=1e-4)
    assert found.upper - found.lower < (unpaired.high - unpaired.low) / 3


def test_a_proved_range_gives_a_guaranteed_interval(key):
    methods = {"a": last_iterate(0.9), "b": last_iterate(0.2)}
    bounded = coin_problem(domain=jc.sets.Box(-1.0, 1.0))
    result = jc.compare(methods, bounded, steps={"a": 30, "b": 20}, n=TRIALS, key=key)
    found = result.difference("a", "b")
    assert not found.approximate and "guaranteed" in str(found)
    assert 0 < found.lower < exact_excess(0.9, 30) - exact_excess(0.2, 20) < found.upper
    assert result.difference("a", "b", approximate=True).upper < found.upper


def test_divergence_is_never_silent(result):
    wild = result.curves["wild"]
    assert wild.diverged[[0, -1]].tolist() == [0, TRIALS] and wild.mean[-1] == math.inf
    assert not result.to_frame().isna().any(axis=None)
    found = result.difference("short", "wild")
    assert (found.estimate, found.lower, found.upper) == (-math.inf, -math.inf, math.inf)
    assert result.difference("wild", "wild").estimate is None
    assert "wild: 512 of the trials diverged" in str(result) and "nan" not in str(result)


def test_a_frame_has_a_row_for_each_checkpoint(result):
    curve = result.curves["long"]
    frame = result.to_frame().query("method == 'long'")
    assert frame["steps"].tolist() == curve.steps.tolist()
    assert frame["median"].tolist() == np.sort(curve.values, axis=0)[TRIALS // 2 - 1].tolist()
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_noise_that_trials_do_not_control_gives_no_interval(problem, key):
    def step(w, oracle):
        return w - jax.random.normal(jax.random.key(1)) * oracle.grad(w)

    methods = {"fixed": jc.method(lambda w: w, step, batch=None), "sgd": last_iterate(0.2)}
    result = jc.compare(methods, problem, steps=STEPS, n=TRIALS, key=key)
    found = result.difference("fixed", "sgd")
    assert (found.lower, found.upper) == (-math.inf, math.inf) and "oracle.key" in found.note
    assert result.curves["fixed"].standard_error[-1] == math.inf


def test_svrg_pays_for_the_refreshes_that_it_made(problem, key):
    size = jc.Quantity("size", lambda runs, problem: abs(runs.state.method.w))
    result = jc.compare({"svrg": jc.svrg()}, problem, steps=STEPS, n=3, key=key, quantity=size)

    @jax.jit
    def refreshes(trial, t):
        oracle = jc.Oracle(problem, t=t, horizon=STEPS, seed=jax.random.fold_in(key, trial))
        return jax.random.randint(oracle.key, (), 0, 2, jnp.int32) == 0

    count = sum(int(refreshes(i, t)) for i in range(3) for t in range(1, STEPS + 1))
    assert result.curves["svrg"].gradients[-1] == pytest.approx(2 + 2 * STEPS + 2 * count / 3)


def test_states_are_read_a_call_at_a_time(problem, key, monkeypatch):
    sizes = []

    def of(runs, problem):
        sizes.append(len(runs.w))
        return runs.w

    monkeypatch.setattr(layout, "_CHUNK_BYTES", 2**10)
    options = {"steps": STEPS, "n": 64, "quantity": jc.Quantity("w", of)}
    values = jc.compare({"a": last_iterate(0.2)}, problem, key=key, **options).curves["a"].values
    assert values.size <= sum(sizes) < 2 * values.size and max(sizes) <= 32


def test_a_quantity_that_is_nan_is_an_error(problem, key):
    undefined = jc.Quantity("root", lambda runs, problem: np.sqrt(runs.w))
    with pytest.raises(ValueError, match=r"(?s)root is NaN.*'a'"):
        jc.compare({"a": last_iterate(0.9)}, problem, steps=STEPS, key=key, quantity=undefined)


def against_zero(values, **fields):
    ones = np.ones(1)
    curve = Curve("", ones, ones, np.array(values)[:, None], True, (-math.inf, math.inf), 0 * ones)
    zero = dataclasses.replace(curve, values=np.zeros((1, 1)), is_random=False)
    curves = {"a": dataclasses.replace(curve, **fields), "zero": zero}
    return jc.Comparison("", curves, None, {}).difference("a", "zero")


@pytest.mark.parametrize("values", [[1.0], [1.0, 1.0, 1.0], [0.0] * 99 + [1e6]])
def test_few_trials_or_a_heavy_tail_give_no_normal_interval(values):
    found = against_zero(values)
    assert (found.lower, found.upper) == (-math.inf, math.inf) and found.note


def test_a_range_that_a_trial_breaks_guarantees_nothing():
    values = np.linspace(0, 2, 100)
    assert not against_zero(values, limits=(0.0, 2.0)).approximate
    assert against_zero(values, limits=(0.0, 1.0)).approximate


def test_a_bracket_that_does_not_cancel_widens_the_interval():
    found = against_zero([1.0], is_random=False, doubt=np.array([0.25]))
    assert (found.lower, found.upper) == (0.75, 1.25)


@pytest.mark.parametrize(
    ("changes", "error", "text"),
    [
        ({"methods": [jc.sgd()]}, TypeError, "must be a dict"),
        ({"methods": {}}, ValueError, "empty"),
        ({"methods": {0.1: jc.sgd(0.1)}}, TypeError, "must be a string"),
        ({"methods": {"a": jc.sgd(0.1), "b": jc.frank_wolfe()}}, ValueError, "named 'b'"),
        ({"problem": abs}, TypeError, "must be a Problem"),
        ({"steps": {"b": 5}}, ValueError, "must have the names"),
        ({"n": 0}, ValueError, "n must be"),
        ({"n": 2**31 - 1, "checkpoints": 10**6}, ValueError, "lower n"),
        ({"key": 0}, TypeError, "key must"),
        ({"quantity": "regret"}, TypeError, "must be a Quantity"),
    ],
)
def test_bad_input_is_refused_before_any_run(changes, error, text, problem, key):
    given = {"methods": {"a": jc.sgd(0.1)}, "problem": problem, "steps": 2**31 - 1, "key": key}
    with pytest.raises(error, match=text):
        jc.compare(**given | changes)


def test_a_difference_needs_names_and_checkpoints_that_exist(result):
    with pytest.raises(ValueError, match="'short', 'long', 'wild'"):
        result.difference("short", "other")
    with pytest.raises(ValueError, match="checkpoint"):
        result.difference("short", "long", steps=STEPS - 1)
    early = result.difference("short", "long", steps=1)
    assert early.estimate == pytest.approx(exact_excess(0.2, 1) - exact_excess(0.25, 1), rel=0.2)


def test_an_interval_covers_a_difference_that_rounding_decided(key):
    """In float32 the short steps stall, though in real numbers they end far closer."""
    problem = jc.Problem(lambda w: (w - 1024.25) ** 2 / 2, None, 1024.0, optimum=0.0)
    methods = {"stalls": jc.gd(0.01, output="last"), "mean": jc.gd(0.5)}
    gap = jc.compare(methods, problem, steps=3000, key=key).difference("stalls", "mean")
    exact = ((0.25 * 0.99**3000) ** 2 - (0.5 / 3000) ** 2) / 2
    assert gap.estimate > 0 > exact and gap.lower <= exact <= gap.upper < 1e-4


def test_a_wide_bracket_shows_the_risk_and_many_checkpoints_cost_nothing(key):
    problem = jc.Problem(lambda w: w**2 + 1, None, 1.0, optimum=(0.0, 1.0))
    result = jc.compare({"a": last_iterate(0.25)}, problem, steps=3, checkpoints=10**9, key=key)
    assert result.quantity == "risk"
    assert result.curves["a"].mean.tolist() == [1 + 0.25**t for t in (1, 2, 3)]


def test_each_horizon_is_a_run_of_its_own_with_its_own_method(problem, key):
    methods = {"tuned": lambda c, T: last_iterate(2 / (c.beta * T)), "fixed": last_iterate(0.2)}
    result = jc.compare(methods, problem, steps=[30, 4, 12, 4], n=TRIALS, key=key)
    curve = result.curves["tuned"]
    assert curve.steps.tolist() == curve.gradients.tolist() == [4, 12, 30]
    expected = exact_excess(2 / curve.steps, curve.steps)
    assert (abs(curve.mean - expected) < 4 * curve.standard_error).all()
    run = jc.learn(problem, last_iterate(2 / 12), steps=12, key=jax.random.fold_in(key, 7))
    assert curve.values[7, 1] == pytest.approx(float(run.w) ** 2 / 2, rel=1e-4)
    slope = result.exponent("tuned")
    assert slope.lower < np.polyfit(np.log(curve.steps), np.log(expected), 1)[0] < slope.upper < 0
    assert len(result.as_table().rows) == len(result.to_frame()) == 6


def test_listed_checkpoints_belong_to_a_run_of_the_full_length(key):
    problem = jc.Problem(lambda w: w**2, None, 1.0, optimum=0.0)
    methods = dict.fromkeys(["short", "long", "each"], jc.gd(0.25, output="suffix"))
    steps = {"short": 4, "long": 8, "each": [2, 6]}
    curves = jc.compare(methods, problem, steps=steps, checkpoints=[6, 2], key=key).curves
    w = 0.5 ** np.arange(-1.0, 9)  # w[t] is the t-th iterate.
    expected = {
        "short": [w[3], w[3:5].mean()],
        "long": [w[3], w[5:7].mean(), w[5:9].mean()],
        "each": [w[2], w[4:7].mean()],
    }
    for name, answers in expected.items():
        np.testing.assert_allclose(curves[name].mean, np.square(answers), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"steps": []}, "steps is empty"),
        ({"steps": [10, 2.5]}, "whole number"),
        ({"steps": [10, 20], "checkpoints": 5}, "no checkpoints"),
        ({"steps": 10, "checkpoints": [5, 11]}, "at most steps = 10, got 11"),
        ({"steps": 10, "checkpoints": []}, "checkpoints is empty"),
    ],
)
def test_bad_horizons_and_checkpoints_are_named(problem, key, options, text):
    with pytest.raises(ValueError, match=text):
        jc.compare({"a": last_iterate(0.1)}, problem, key=key, **options)


def test_ctrl_c_keeps_the_finished_horizons(key, monkeypatch):
    def interrupted(entry, *rest):
        if entry.steps == 3:
            raise KeyboardInterrupt
        return curve(entry, *rest)

    curve = _Entry.curve
    monkeypatch.setattr(_Entry, "curve", interrupted)
    problem = jc.Problem(lambda w: w**2 + 1, None, 1.0, optimum=1.0)
    with pytest.raises(KeyboardInterrupt) as caught:
        jc.compare({"gd": jc.gd(0.25, output="last")}, problem, steps=[1, 2, 3], key=key)
    assert caught.value.finished.curves["gd"].mean.tolist() == [1 / 4, 1 / 16]


def test_an_unsolved_trial_may_lie_on_either_side_of_a_quantile():
    def lower_limit(unsolved):
        values = np.append(np.arange(60.0), np.full(40, np.inf))[:, None]
        one, limits = np.ones(1, int), (-np.inf, np.inf)
        curve = Curve("erm()", one, one, values, True, limits, np.zeros(1), unsolved=unsolved * one)
        zero = Curve("gd()", one, one, np.zeros((1, 1)), False, limits, np.zeros(1))
        result = jc.Comparison("risk", {"erm": curve, "gd": zero}, None, {})
        return result.difference("erm", "gd", quantile=0.5).lower

    assert lower_limit(0) > 25 and lower_limit(40) == -np.inf
