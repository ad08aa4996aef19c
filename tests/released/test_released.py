"""What commit fa62eb3 offered still works, and what it and 14aa956 stored still opens."""

import functools
import importlib.util
import json
import pickle
import runpy
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

HERE = Path(__file__).parent
KEY = jax.random.key(7)
RUNS = [
    "sgd",
    "shuffled",
    "best",
    "fista",
    "sparse",
    "ellipsoid",
    "perceptron",
    "own",
    "sampler",
    "objective",
]
QUICK_RUNS_OF_FORMAT_2 = ["table", "fista"]
SLOW_RUNS_OF_FORMAT_2 = [
    "sgd",
    "best",
    "silver",
    "groups",
    "indicator",
    "ogm",
    "adagrad",
    "mirror",
    "frank_wolfe",
    "saga",
    "svrg",
    "ellipsoid",
    "perceptron",
    "sampler",
]


def read(name):
    return json.loads((HERE / "format1" / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def stored():
    spec = importlib.util.spec_from_file_location("own", HERE / "own.py")
    sys.modules["own"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["own"])

    @functools.cache
    def open_pickle(name, folder="format1"):
        return pickle.loads((HERE / folder / f"{name}.pickle").read_bytes())

    yield open_pickle
    del sys.modules["own"]


def assert_close(got, expected):
    chex.assert_trees_all_close(got, expected, rtol=1e-4, atol=1e-5)


def still_accepts(old, new):
    """Whether every call that suited the old parameters means the same under the new ones."""
    by_name = {name: (kind, default) for name, kind, default in new}
    positional = [[p[0] for p in side if p[1] == "POSITIONAL_OR_KEYWORD"] for side in (old, new)]
    added = set(by_name) - {p[0] for p in old}
    return (
        positional[0] == positional[1][: len(positional[0])]
        and all(name in by_name for name, _, _ in old)
        and all(default in ("required", by_name[name][1]) for name, _, default in old)
        and all(by_name[name][1] != "required" for name in added)
    )


def test_every_name_and_signature_is_kept():
    now = runpy.run_path(str(HERE / "surface.py"))["surface"]()
    # None stands for the released horizons on a problem, as the next test shows.
    now["verify"][now["verify"].index(["steps", "KEYWORD_ONLY", "None"])][2] = "..."
    for name, old in read("names").items():
        assert name in now
        assert still_accepts(old, now[name]) if isinstance(old, list) else old == now[name], name


def test_the_default_horizons_on_a_problem_are_kept(key):
    report = jc.verify(jc.bounds.gd_smooth, jc.instances.huber(5), key=key)
    assert [check.steps for check in report.checks] == [100, 1000, 10_000]


@pytest.mark.parametrize(
    ("name", "options", "weights", "impl"),
    [
        ("independent", {}, None, None),
        ("batches", {"batch": 3}, None, None),
        ("shuffled", {"batch": 2, "order": "shuffled"}, None, None),
        ("weighted", {}, np.arange(12.0), None),
        ("rbg", {}, None, "rbg"),
    ],
)
def test_a_seed_draws_the_same_rows(name, options, weights, impl):
    problem = jc.Problem(lambda w, z: -w @ z, np.eye(12), np.zeros(12), weights=weights)
    method, key = jc.sgd(1.0, output="last", **options), jax.random.key(7, impl=impl)
    path = jc.learn(problem, method, steps=30, key=key, record_every=1).history.w
    drawn = [np.flatnonzero(step).tolist() for step in np.diff(path, axis=0, prepend=0)]
    assert drawn == read("rows")[name]


@pytest.mark.slow_cases("sgd", "shuffled", "best", "sparse", "own", "objective")
@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_repeats_and_resumes(stored, name):
    problem, method, first, (first_w, then_w, value, constants) = stored("runs")[name]
    problem, method = pickle.loads(pickle.dumps((problem, method)))
    assert first.history.steps.tolist() == [3, 6]
    assert_close(jc.learn(problem, method, steps=6, key=KEY).w, first_w)
    then = jc.learn(problem, method, steps=6, key=KEY, state=first.state)
    assert_close((then.w, then.value), (then_w, value))
    now = problem.lipschitz, problem.smoothness, problem.strong_convexity, problem.radius
    assert_close(now, constants)


def test_a_linear_problem_keeps_its_attributes(stored):
    problem = stored("runs")["sgd"][0]
    assert problem.link is problem.loss is jc.losses.hinge
    assert (problem.l2, problem.intercept, problem.x.shape) == (0.1, False, (12, 3))
    assert_close(problem.squares, (problem.x**2).sum(1))
    assert_close(problem.rows @ np.ones(3), problem.x.sum(1))
    assert_close(problem.weights, np.arange(12) / 66)
    assert problem.data[1] is problem.y


def contains(new, old):
    if isinstance(old, dict):
        return all(name in new and contains(new[name], old[name]) for name in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_a_stored_report_opens_whole(stored):
    report, data = stored("report")
    assert isinstance(report, jc.Report) and report.verdict is jc.Verdict.HOLDS
    assert contains(report.to_dict(), data)
    assert "Hypothesis 'convex': proved" in str(report)
    assert stored("separation").separated


@pytest.mark.parametrize("folder", ["format1", "format2"])
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_stored_estimator_predicts_as_before_and_learns_on(stored, name, folder):
    model, x, predictions = stored("estimators", folder)[name]
    assert model.predict(x).tolist() == pytest.approx(predictions.tolist())
    assert model.partial_fit(x, predictions).score(x, predictions) > 0.9
    assert model.fit(x, predictions).score(x, predictions) > 0.9


def test_a_float64_problem_and_solution_open_whole_and_leave_the_mode_off(stored):
    problem, run = stored("float64")
    assert np.asarray(problem.x)[0, 0] == 1 + 1e-12 and run.w.dtype == np.float64
    data = (HERE / "format1" / "float64.pickle").read_bytes()
    with pytest.raises(pickle.UnpicklingError):
        pickle.loads(data[:200] + b"\xff" + data[201:400])
    assert not jax.enable_x64.value


def test_each_run_of_format_2_opens_with_its_figures(stored):
    runs = stored("runs", "format2")
    assert set(runs) == {*QUICK_RUNS_OF_FORMAT_2, *SLOW_RUNS_OF_FORMAT_2}
    for problem, method, solution, figures in runs.values():
        assert repr(method) == figures["method"]
        assert [problem.lipschitz, problem.smoothness] == pytest.approx(figures["constants"])
        assert solution.value == figures["value"]
        chex.assert_trees_all_equal(solution.w, figures["w"])


@pytest.mark.parametrize(
    "name",
    QUICK_RUNS_OF_FORMAT_2
    + [pytest.param(name, marks=pytest.mark.slow) for name in SLOW_RUNS_OF_FORMAT_2],
)
def test_a_run_of_format_2_repeats(stored, name):
    problem, method, solution, _ = stored("runs", "format2")[name]
    again = jc.learn(problem, method, steps=6, key=KEY)
    assert_close((again.w, again.value), (solution.w, solution.value))


def test_a_report_of_format_2_opens_from_its_pickle_and_its_file(stored):
    pickled, data = stored("report", "format2")
    for report in (pickled, jc.load(HERE / "format2" / "report.json")):
        assert report.verdict is jc.Verdict.HOLDS
        assert contains(report.to_dict(), data)
        assert "sgd_lipschitz" in str(report)


def test_a_comparison_of_format_2_opens_from_its_pickle_and_its_file(stored):
    pickled, means, difference = stored("comparison", "format2")
    for comparison in (pickled, jc.load(HERE / "format2" / "comparison.json")):
        assert_close({name: c.mean.tolist() for name, c in comparison.curves.items()}, means)
        assert comparison.difference("sgd", "slow").estimate == pytest.approx(difference)
        assert "slow" in str(comparison)
