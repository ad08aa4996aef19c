import dataclasses
import json
import math
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import jaxconvex as jc
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.verdicts.comparison import Curve
from jaxconvex.verdicts.report import Check

RELEASED = Path(__file__).parents[1] / "released" / "format1"
INF = math.inf

REPORT = jc.Report(
    claim="_mine $β$",
    quantity="excess risk",
    kind="in expectation",
    checks=(
        Check("", 10, 64, jc.Verdict.INCONCLUSIVE, 1.0, 0.1, -INF, INF, standard_error=0.01),
        Check("", 20, 64, jc.Verdict.VIOLATED, 0.5, INF, INF, INF, diverged=3, note="inf"),
        Check("", 30, 0, jc.Verdict.INAPPLICABLE),
    ),
    hypotheses={"convex": Support("proved"), "bounded": Support("declared", "B = 1")},
    optimum=jc.Optimum(-INF, 1 / 3, None),
    error=0.001,
    record={"n": None, "methods": ["sgd()"]},
)


def comparison():
    steps, values = np.array([1, 10]), np.random.default_rng(0).random((20, 2))
    sound = Curve("sgd()", steps, 2.0 * steps, values, True, (0.0, 1.0), np.zeros(2))
    wild = dataclasses.replace(sound, values=values * [1, INF], limits=(0.0, INF))
    curves = {"z": sound, "$float": wild, "a": dataclasses.replace(sound, values=values**2)}
    return jc.Comparison("excess risk", curves, jc.Optimum(0.0, 1e-7, None), {"n": 20})


def pixels(plot, result):
    canvas = FigureCanvasAgg(Figure(figsize=(3, 2), dpi=40))
    plot(result, ax=canvas.figure.subplots())
    canvas.draw()
    return bytes(canvas.buffer_rgba())


@pytest.fixture
def file(tmp_path):
    return tmp_path / "result.json"


def test_a_report_comes_back_equal_from_strict_json(file):
    jc.save(file, REPORT)
    json.loads(file.read_text(), parse_constant=pytest.fail)
    assert jc.load(file) == REPORT
    assert str(jc.load(str(file))) == str(REPORT)


def test_a_comparison_prints_and_plots_as_before(file):
    result = comparison()
    jc.save(file, result)
    loaded = jc.load(file)
    assert str(loaded) == str(result) and loaded.to_frame().equals(result.to_frame())
    assert loaded.difference("z", "a") == result.difference("z", "a")
    assert pixels(jc.plots.curves, loaded) == pixels(jc.plots.curves, result)


def test_printed_json_gets_its_infinities_back(file):
    file.write_text(json.dumps(REPORT.to_dict()), encoding="utf-16")  # As PowerShell redirects it.
    assert jc.load(file) == REPORT


def test_what_the_release_printed_loads(file):
    report = jc.load(RELEASED / "verify.json")
    assert "[0.0613, 0.493]" in str(report) and report.checks[0].standard_error is None
    ax = jc.plots.excess(report, ax=Figure().subplots())
    assert ax.lines[1].get_ydata().tolist() == [0.07031370682311291, 0.0391765791874977]
    theorems = jc.load(RELEASED / "theorems.json")
    assert theorems.verdict == "holds" and "small far ball" in str(theorems)
    jc.save(file, theorems)
    assert jc.load(file) == theorems


def test_a_failed_save_leaves_the_old_file_whole(file, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    file.write_text("old")
    with pytest.raises(TypeError):
        jc.save(file, dataclasses.replace(REPORT, record={"code": abs}))
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*result\.json"):
        jc.save(file, REPORT)
    assert file.read_text() == "old" and list(file.parent.iterdir()) == [file]


def test_a_save_follows_a_link_and_keeps_the_mode(file):
    file.touch(0o600)
    link = file.with_name("link.json")
    link.symlink_to(file)
    jc.save(link, REPORT)
    assert jc.load(file) == REPORT and file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ('"version": 2', '"version": 3', "version 3.*upgrade"),
        ('"version": 2', '"version": "2"', "damaged"),
        ('"kind": "report"', '"kind": "movie"', "kind 'movie'"),
        ('"format": "jaxconvex"', '"format": "other"', "neither"),
        ('"hypotheses"', '"guesses"', "'hypotheses' is missing"),
        ('"estimate": 0.1', '"estimate": "0.1"', "estimate cannot be '0.1'"),
        ('"violated"', '"refuted"', "'refuted'"),
        ("}}}\n", "", "cut short"),
    ],
)
def test_a_wrong_or_newer_file_is_named_with_its_fault(file, old, new, text):
    jc.save(file, REPORT)
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"result\.json.*{text}"):
        jc.load(file)


def test_other_mistakes(file):
    file.write_bytes(pickle.dumps(REPORT))
    with pytest.raises(ValueError, match="not JSON"):
        jc.load(file)
    with pytest.raises(TypeError, match="path"):
        jc.save(REPORT, file)
    with pytest.raises(TypeError, match="got dict"):
        jc.save(file, {})
    with pytest.raises(FileNotFoundError, match="no folder"):
        jc.save(file.parent / "missing" / "result.json", REPORT)
