import functools
import io
import json
import math
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxconvex as jc
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.verdicts.comparison import Curve
from jaxconvex.verdicts.report import Check

pytestmark = pytest.mark.usefixtures("quick_compile")

GRID = {"d": [2, 8], "noise": [0.5, 1.0]}


class Formula:
    """A cell that runs nothing: its estimate is d noise / T."""

    def __init__(self, scale=1.0, fails_at=None):
        self.scale, self.fails_at, self.calls = scale, fails_at, []

    def __call__(self, d, noise):
        self.calls.append((d, noise))
        if (d, noise) == self.fails_at:
            raise ZeroDivisionError("the user's own")
        values = {T: self.scale * d * noise / T for T in (1, 10)}
        verdict = jc.Verdict.HOLDS if d * noise < 5 else jc.Verdict.VIOLATED
        checks = tuple(Check("c", T, 64, verdict, 5 / T, v, v, v) for T, v in values.items())
        hypotheses = {"convex": Support("declared")}
        return jc.Report("c", "excess risk", "always", checks, hypotheses, None, 0.01, {})


def curves(**point):
    steps, values = np.array([1, 4]), np.array([[1.0, 0.1], [2.0, 0.2], [9.0, 0.9]])
    curve = Curve("sgd()", steps, steps, values, True, (0.0, 9.0), np.zeros(2))
    return jc.Comparison("excess risk", {"a": curve}, None, {})


def files(path):
    return sorted((path / "cells").iterdir())


def test_one_table_holds_every_cell_and_the_errors_add_up():
    study = jc.sweep(Formula(), {"d": np.array([2, 8]), "noise": np.float32([0.1, 1.0])})
    frame = study.to_frame()
    assert list(frame)[:2] == ["d", "noise"] and len(frame) == 8
    np.testing.assert_allclose(frame.estimate, frame.d * frame.noise / frame.steps)
    assert study.at(noise=0.1, d=8).checks[0].estimate == pytest.approx(0.8)
    assert (study.verdict, study.error) == ("violated", 0.04)
    assert "together is at most 0.04." in str(study) and "'convex': declared" in str(study)
    assert str(pickle.loads(pickle.dumps(study))) == str(study)
    with pytest.raises(ValueError, match=r"no cell has d=3: the grid has \[2, 8\]"):
        study.at(d=3, noise=1.0)
    with pytest.raises(TypeError, match="named by"):
        study.at(d=2)


def test_any_plain_value_can_be_saved_and_stays_text(tmp_path):
    values = ["../[b]x/$y$", "A", "a", None, math.inf, [1, 2], "x" * 300]
    grid = {"method": ["a"], "steps": values}
    study = jc.sweep(curves, grid, path=tmp_path / "study")
    assert len(files(tmp_path / "study")) == len(values)
    assert str(jc.sweep(curves, grid, path=tmp_path / "study")) == str(study)
    jc.save(tmp_path / "all.json", study)
    assert jc.load(tmp_path / "all.json").to_frame().equals(study.to_frame())
    assert "../[b]x/$y$" in str(study) and study.at(method="a", steps=[1, 2]) is study.results[5]
    assert list(study.to_frame())[:4] == ["method", "steps", "quantity", "steps_result"]
    ax = jc.plots.grid(study, against="steps", ax=Figure().subplots())
    assert ax.get_xticklabels()[0].get_text() == values[0]
    assert not ax.get_xticklabels()[0].get_parse_math()


def test_the_plot_has_a_line_for_each_other_value():
    study = jc.sweep(Formula(), {"d": [8, 2], "noise": [0.5, 1.0]})
    ax = jc.plots.grid(study, ax=Figure().subplots())
    drawn = [line.get_xydata().tolist() for line in ax.lines]
    assert drawn[::2] == [[[2, 0.1], [8, 0.4]], [[2, 0.2], [8, 0.8]]]
    assert drawn[1::2] == [[[2, 0.5], [8, 0.5]]] * 2
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert labels == ["noise=0.5", "noise=1", "violated", "bound"]
    ax = jc.plots.grid(study, against="steps", ax=Figure().subplots())
    assert ax.lines[0].get_xydata().tolist() == [[1, 4], [10, 0.4]]
    ax = jc.plots.grid(jc.sweep(curves, {"x": [0, 1]}), quantile=0.5, ax=Figure().subplots())
    assert ax.lines[0].get_xydata().tolist() == [[0, 0.2], [1, 0.2]] and ax.get_xscale() == "linear"


def test_a_terminal_gets_one_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    jc.sweep(Formula(), GRID)
    assert "cells" in terminal.getvalue() and "100%" in terminal.getvalue()


@pytest.mark.parametrize(
    ("grid", "options", "error", "text"),
    [
        ({}, {}, ValueError, "grid is empty"),
        ({"d": [2], "noise": []}, {}, ValueError, r"grid\['noise'\] is empty"),
        ({"d": 2, "noise": [1]}, {}, TypeError, r"grid\['d'\] must be a list"),
        ({"d": "ab", "noise": [1]}, {}, TypeError, "must be a list"),
        ({"d": [2, 2.0], "noise": [1]}, {}, ValueError, "twice"),
        ({"d": [math.nan], "noise": [1]}, {}, ValueError, "NaN"),
        ({"d": [abs], "noise": [1]}, {}, TypeError, "look them up in the cell"),
        ({"d": [2]}, {}, TypeError, "called with d=2.*noise"),
        ([2], {}, TypeError, "must be a dict"),
        (GRID, {"executor": 2}, TypeError, "get_executor"),
        (GRID, {"path": __file__}, NotADirectoryError, "is a file"),
    ],
)
def test_bad_arguments_are_refused_before_any_cell(grid, options, error, text):
    cell = Formula()
    with pytest.raises(error, match=text):
        jc.sweep(cell, grid, **options)
    assert not cell.calls


def test_a_cell_must_return_a_result_like_the_others():
    with pytest.raises(RuntimeError, match=r"cell x=1 .*got float"):
        jc.sweep(lambda x: 0.5, {"x": [1]})
    with pytest.raises(TypeError, match="cell x=1 returned a Comparison and another a Report"):
        jc.sweep(lambda x: curves() if x else Formula()(1, 1), {"x": [0, 1]})


def test_a_cell_that_raises_is_named_and_a_rerun_carries_on(tmp_path):
    with pytest.raises(RuntimeError, match=r"d=8, noise=1\.0 .*the user's own") as caught:
        jc.sweep(Formula(fails_at=(8, 1.0)), GRID, path=tmp_path)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert jc.load(files(tmp_path)[0]) == Formula()(2, 0.5)
    (tmp_path / "cells" / ".draft.json").write_text('{"cut sh')
    cell = Formula()
    study = jc.sweep(cell, GRID, path=tmp_path)
    assert cell.calls == [(2, 1.0), (8, 1.0)]
    assert study.to_frame().equals(jc.sweep(Formula(), GRID).to_frame())
    jc.sweep(cell, {"noise": [1.0], "d": [8, 32]}, path=tmp_path)
    assert cell.calls[2:] == [(8, 1.0), (32, 1.0)]


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_with_no_folder_the_exception_keeps_the_finished_cells(failure):
    def cell(d, noise):
        if d == 8:
            raise failure
        return Formula()(d, noise)

    with pytest.raises((RuntimeError, KeyboardInterrupt)) as caught:
        jc.sweep(cell, GRID)
    assert caught.value.finished == list(jc.sweep(Formula(), GRID))[:2]


def test_a_wide_bracket_hides_no_change_and_a_moved_one_is_none(tmp_path):
    def study(path, lower, excess, is_located=True):
        def cell(x):
            estimate = excess if is_located else None
            check = Check("c", 1, 64, jc.Verdict.HOLDS, 5.0, estimate, excess - 1, excess + 1)
            best = jc.Optimum(lower, lower + 0.5, None, "sampled")
            return jc.Report("c", "excess risk", "expectation", (check,), {}, best, 0.01, {})

        return jc.sweep(cell, {"x": [1]}, path=tmp_path / path)

    study("a", 1.0, 2.0)
    study("a", 1.25, 1.75)  # The same risk.
    with pytest.raises(ValueError, match="the estimate at 1 "):
        study("a", 1.0, 2.01)
    with pytest.raises(ValueError, match="the floor under the least risk"):
        study("a", 2.5, 0.5)
    study("b", 1.0, 2.0, is_located=False)
    with pytest.raises(ValueError, match="the lower limit at 1 "):
        study("b", 1.0, 2.01, is_located=False)


def test_a_cell_in_progress_is_saved_when_another_fails(tmp_path):
    begun, failed = threading.Event(), threading.Event()

    def cell(x):
        if x == 0:
            assert begun.wait(60)
            raise ValueError("the user's own")
        begun.set()
        assert failed.wait(60)
        return curves()

    class Pool(ThreadPoolExecutor):
        def submit(self, job):
            future = super().submit(job)
            future.add_done_callback(lambda _: failed.set())
            return future

    with Pool(2) as pool, pytest.raises(RuntimeError, match="cell x=0") as caught:
        jc.sweep(cell, {"x": [0, 1]}, path=tmp_path, executor=pool)
    assert [file.name[:3] for file in files(tmp_path)] == ["x=1"]
    assert [point for point, _ in caught.value.finished] == [{"x": 1}]


def test_two_studies_are_never_mixed(tmp_path):
    jc.sweep(Formula(), GRID, path=tmp_path)
    before = [file.read_bytes() for file in files(tmp_path)]
    jc.sweep(Formula(1 + 1e-7), GRID, path=tmp_path)
    for grid in (GRID, {"d": [5], "noise": [3.0]}):
        with pytest.raises(ValueError, match=r"in the cell d=., noise=0\.5, the estimate at 1 "):
            jc.sweep(Formula(1.001), grid, path=tmp_path)
    with jax.enable_x64(), pytest.raises(ValueError, match=r"ran in float32.*float64"):
        jc.sweep(Formula(), GRID, path=tmp_path)
    with pytest.raises(ValueError, match="source of the cell has changed"):
        jc.sweep(lambda d, noise: Formula()(d, noise), GRID, path=tmp_path)
    with pytest.raises(ValueError, match="its grid has the names"):
        jc.sweep(functools.partial(Formula(), noise=1.0), {"d": [2]}, path=tmp_path)
    (tmp_path / "sweep.json").unlink()
    with pytest.raises(ValueError, match=r"no sweep\.json"):
        jc.sweep(Formula(), GRID, path=tmp_path)
    assert [file.read_bytes() for file in files(tmp_path)] == before


def test_a_cell_with_no_source_file_is_known_by_its_code(tmp_path):
    def typed(text):
        return eval(text, {"curves": curves})

    with pytest.raises(RuntimeError):  # Nothing was saved, so the cell may be mended.
        jc.sweep(typed("lambda x: 1 / 0"), {"x": [1]}, path=tmp_path)
    for _ in range(2):
        jc.sweep(typed("lambda x: curves(y=1)"), {"x": [1]}, path=tmp_path)
    with pytest.raises(ValueError, match="source"):
        jc.sweep(typed("lambda x: curves(y=2)"), {"x": [1]}, path=tmp_path)


@pytest.mark.parametrize("damage", ["cut", "digit", "swap", "foreign"])
def test_a_damaged_cell_is_named_and_the_others_are_kept(tmp_path, damage):
    whole = jc.sweep(Formula(), GRID, path=tmp_path)
    first, *_, last = files(tmp_path)
    text = last.read_text()
    digit = text.replace('"estimate": 8.0', '"estimate": 3.0')
    last.write_text({"cut": text[:90], "digit": digit, "swap": first.read_text()}.get(damage, "[]"))
    with pytest.raises(ValueError, match=r"saved cell d=8, noise=1\.0 is damaged"):
        jc.sweep(Formula(), GRID, path=tmp_path)
    last.unlink()
    cell = Formula()
    assert str(jc.sweep(cell, GRID, path=tmp_path)) == str(whole) and len(cell.calls) == 2


def test_a_full_disk_names_the_cell_and_keeps_the_others(tmp_path, monkeypatch):
    cell = Formula()

    def sync(descriptor):
        if len(cell.calls) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match=r"d=8, noise=0\.5 could not be saved: No space") as caught:
        jc.sweep(cell, GRID, path=tmp_path)
    assert caught.value.errno == 28 and len(caught.value.finished) == 3
    assert [json.loads(file.read_text())["point"][0] for file in files(tmp_path)] == [["d", 2]] * 2


def mean_of_draws(start=1.0, seed=0):
    """A cell whose excess is noise^2 / (2 T) at the step 1, whatever the start."""

    def cell(noise, step):
        problem = jc.Problem(
            lambda w, z: (w - z) ** 2 / 2,
            lambda key: noise * jax.random.normal(key),
            start,
            risk=lambda w: (w**2 + noise**2) / 2,
            optimum=noise**2 / 2,
        )
        methods = {"sgd": jc.sgd(jc.schedules.power(step, 1.0), output="last")}
        return jc.compare(methods, problem, steps=[4, 16], n=256, key=jax.random.key(seed))

    return cell


REAL_GRID = {"noise": [0.5, 2.0], "step": [1.0, 0.7]}


def test_numbers_that_vary_compile_nothing_new(compilations, tmp_path):
    jc.sweep(mean_of_draws(), {"noise": [0.3], "step": [0.9]})
    compilations.clear()
    frame = jc.sweep(mean_of_draws(), REAL_GRID, path=tmp_path).to_frame().query("step == 1")
    assert not compilations
    expected = frame.noise**2 / (2 * frame.steps)
    assert (abs(frame["mean"] - expected) < 4 * frame.standard_error).all()
    with pytest.raises(ValueError, match="its key was"):
        jc.sweep(mean_of_draws(seed=1), REAL_GRID, path=tmp_path)
    with pytest.raises(ValueError, match="the mean of 'sgd' at 4 steps"):
        jc.sweep(mean_of_draws(start=1.01), REAL_GRID | {"step": [0.7]}, path=tmp_path)


def assert_alike_in_float64(executor):
    """The start is a float64 array that the cell closes over, and float32 cannot hold it."""
    with jax.enable_x64():
        cell = mean_of_draws(jnp.array(1 / 3))
        here, there = (jc.sweep(cell, REAL_GRID, executor=each) for each in (None, executor))
    assert {result.record["dtype"] for result in there.results} == {"float64"}
    assert there.to_frame().equals(here.to_frame()) and str(there) == str(here)


def test_threads_run_in_the_callers_precision():
    with ThreadPoolExecutor(2) as pool:
        assert_alike_in_float64(pool)


@pytest.mark.slow
def test_processes_run_in_the_callers_precision():
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_alike_in_float64(pool)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_before_it_can_hang():
    pool = ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork"))
    with pool, pytest.raises(RuntimeError, match="spawn"):
        jc.sweep(lambda x: curves(), {"x": [1]}, executor=pool)


@pytest.mark.slow
def test_worst_cases_and_verdicts_on_a_class_are_cells_too(tmp_path, key):
    def worst(step):
        family = jc.ProblemClass(B=1.0, beta=1.0)
        return jc.worst_case(jc.gd(step, output="last"), family, steps=2, key=key)

    def verdict(factor):
        return jc.verify(jc.bounds.gd_smooth.scaled(factor), steps=2, key=key)

    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            cases = jc.sweep(worst, {"step": [0.5, 1.0]}, path=tmp_path / "a", executor=pool)
            reports = jc.sweep(verdict, {"factor": [0.9, 1.0]}, path=tmp_path / "b", executor=pool)
    np.testing.assert_allclose(cases.to_frame().upper, [1 / 6, 1 / 10], rtol=1e-5)
    assert reports.to_frame().verdict.tolist() == ["violated", "holds"]
    assert f"At factor=1.0: It holds {reports.at(factor=1).scope}" in str(reports)
    for study in (cases, reports):
        jc.save(tmp_path / "all.json", study)
        assert str(jc.load(tmp_path / "all.json")) == str(study)
        assert len(jc.plots.grid(study, ax=Figure().subplots()).lines) == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_two_dask_workers_give_the_same_table(tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # It still listens for HTTP.
        "local_directory": str(tmp_path),
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_alike_in_float64(client.get_executor())
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        for _ in range(2):
            study = jc.sweep(
                mean_of_draws(), REAL_GRID, path=tmp_path, executor=client.get_executor()
            )
        assert study.to_frame().equals(jc.sweep(mean_of_draws(), REAL_GRID).to_frame())
        with pytest.raises(RuntimeError, match=r"noise=1\.0, step=-1\.0 failed.*positive"):
            grid = {"noise": [1.0], "step": [-1.0, 1.0]}
            jc.sweep(mean_of_draws(), grid, executor=client.get_executor())


KILLED = """
import os, runpy, signal, sys
import jaxconvex as jc

tests, path, call, count = runpy.run_path(sys.argv[1]), *sys.argv[2:]
original, calls = getattr(os, call), []

def die(*args):
    calls.append(args)
    if len(calls) == int(count):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*args)

setattr(os, call, die)
jc.sweep(tests["mean_of_draws"](), tests["REAL_GRID"], path=path)
"""


@pytest.mark.slow
def test_a_killed_sweep_run_again_gives_the_table_of_an_unbroken_one(tmp_path):
    """It dies as it writes the folder's record, as it writes a cell, and as it renames one."""
    for call, count, kept in [("replace", 1, 0), ("fsync", 3, 1), ("replace", 3, 3)]:
        command = [sys.executable, "-c", KILLED, __file__, str(tmp_path), call, str(count)]
        assert subprocess.run(command, timeout=300).returncode == -signal.SIGKILL
        assert len(list(tmp_path.glob("cells/noise*"))) == kept
    resumed = jc.sweep(mean_of_draws(), REAL_GRID, path=tmp_path).to_frame()
    unbroken = jc.sweep(mean_of_draws(), REAL_GRID).to_frame()
    assert resumed[["noise", "step", "steps"]].equals(unbroken[["noise", "step", "steps"]])
    np.testing.assert_allclose(resumed.iloc[:, 5:], unbroken.iloc[:, 5:], rtol=1e-4)
