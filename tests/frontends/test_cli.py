import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.frontends import cache, cli, posing
from jaxconvex.verdicts import one_problem

pytestmark = pytest.mark.usefixtures("quick_compile")


def run(capsys, *arguments):
    status = cli.main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def test_verify_on_the_bundled_data(capsys, tmp_path):
    status, out, err = run(capsys, "verify", "--steps", 100, "--json", "--plot", tmp_path / "a.png")
    report = json.loads(out)
    (check,), best = report["checks"], report["optimum"]
    assert status == 0 and "569 rows" in err and (tmp_path / "a.png").read_bytes()[1:4] == b"PNG"
    assert best["lower"] - 5e-8 <= 0.0668337 <= best["upper"] + 5e-8  # From cvxpy.
    assert (
        check["lower"] < check["estimate"] < check["upper"] <= check["bound"] == pytest.approx(0.5)
    )


def test_ctrl_c_prints_the_finished_checks(capsys, monkeypatch):
    def interrupted(request, experiment, *rest):
        if experiment.steps > 100:
            raise KeyboardInterrupt
        return check(request, experiment, *rest)

    check = one_problem._check
    monkeypatch.setattr(one_problem, "_check", interrupted)
    status, out, _ = run(capsys, "verify", "--json")
    verdicts = [check["verdict"] for check in json.loads(out)["checks"]]
    assert (status, verdicts) == (130, ["holds", "inconclusive", "inconclusive"])


def test_exit_status_tells_the_verdict(capsys, monkeypatch):
    status, out, _ = run(capsys, "verify", "--steps", 100, "--trials", 2)
    assert status == 3 and "inconclusive" in out
    monkeypatch.setattr(jc.bounds, "sgd_lipschitz", jc.bounds.sgd_lipschitz.scaled(0.01))
    status, out, _ = run(capsys, "verify", "--steps", 100)
    assert status == 1 and "violated" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["--radius", -1], "--radius must be positive"),
        (["--steps", 0], "--steps must be"),
        (["--trials", "many"], "--trials"),
        (["--seed", 2**32 + 1], "--seed"),
        (["--loss", "best"], "--loss"),
        (["--plot", "nowhere/a.png"], "no folder"),
        (["--plot", "a.txt"], "image suffix"),
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, arguments, message):
    status, out, err = run(capsys, "verify", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_a_figure_that_cannot_be_saved_leaves_the_old_one(capsys, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    old = tmp_path / "a.png"
    old.write_text("the old figure")
    monkeypatch.setattr(os, "fsync", full_disk)
    status, out, err = run(capsys, "verify", "--steps", 100, "--plot", old)
    assert status == 2 and "holds" in out and "a.png" in err
    assert old.read_text() == "the old figure" and list(tmp_path.iterdir()) == [old]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_has_a_status_of_its_own(monkeypatch, stream):
    reader, writer = os.pipe()
    os.close(reader)
    with (
        open(writer, "w") as closed,
        open(os.devnull, "w") as other,
        monkeypatch.context() as patch,
    ):
        for name in ("stdout", "stderr"):
            patch.setattr(sys, name, closed if name == stream else other)
        assert cli.main(["verify", "--json"] if stream == "stderr" else ["verify"]) == 141


def test_a_crash_is_not_a_verdict(capsys, monkeypatch):
    def out_of_memory(*_, **__):
        raise MemoryError

    monkeypatch.setattr(cli, "verify", out_of_memory)
    status, _, err = run(capsys, "verify")
    assert status == 4 and "MemoryError" in err


def test_an_intercept_is_suggested_for_an_uncentred_target():
    assert "mean is 11): consider --intercept" in posing.suggest_intercept(np.array([10, 12]))[0]
    assert not posing.suggest_intercept(np.array([-1, 1])) + posing.suggest_intercept(np.zeros(2))


@pytest.mark.parametrize(
    "bound", [pytest.param("gd_smooth", marks=pytest.mark.slow), "sgd_strongly_convex"]
)
def test_an_unsuited_bound_holds_after_following_the_advice(capsys, bound):
    arguments = "verify", "--bound", bound, "--steps", 20
    status, out, _ = run(capsys, *arguments)
    assert status == 3 and "inapplicable" in out
    advice = out.split(", try ")[1].split()[:2]
    status, out, _ = run(capsys, *arguments, *(word.rstrip(".") for word in advice), "--json")
    assert status == 0 and json.loads(out)["checks"][0]["claim"] == bound


@pytest.mark.slow
def test_the_default_run_imports_no_reader_solver_or_plotter():
    code = "from jaxconvex.frontends import cli; import sys; cli.main(['verify', '--steps', '9']);"
    code += "print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "jax" in loaded and not loaded & {"sklearn", "pandas", "matplotlib", "clarabel"}


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """What the command line asks of JAX, for a user whose cache folder is under `tmp_path`."""
    asked = {}
    config = SimpleNamespace(update=asked.__setitem__, jax_compilation_cache_dir=None)
    stand_in = SimpleNamespace(config=config, __version_info__=jax.__version_info__)
    monkeypatch.setattr(cache, "jax", stand_in)
    monkeypatch.setattr(
        cache.platformdirs, "user_cache_path", lambda name, **_: tmp_path / "cache" / name
    )
    return asked


def test_programs_are_kept_in_the_users_cache_folder(capsys, settings, tmp_path):
    run(capsys, "verify", "missing.csv")
    assert settings["jax_compilation_cache_dir"] == str(tmp_path / "cache" / "jaxconvex")


def test_no_cache_turns_the_cache_off(capsys, settings, tmp_path):
    run(capsys, "verify", "missing.csv", "--no-cache")
    assert settings == {"jax_enable_compilation_cache": False} and not any(tmp_path.iterdir())


def test_it_runs_if_the_cache_folder_cannot_be_made(capsys, settings, tmp_path):
    (tmp_path / "cache").touch()
    assert run(capsys, "verify", "--steps", 100)[0] == 0
    assert "jax_compilation_cache_dir" not in settings


def test_a_cache_entry_that_was_cut_short_is_replaced():
    def run_afresh():
        def cut_short(x):
            return x + 1

        with cache.keeping_programs(True):
            assert jax.jit(cut_short)(1.0) == 2

    folder = Path(jax.config.jax_compilation_cache_dir)
    for stale in folder.glob("jit_cut_short-*"):
        stale.unlink()
    sizes = []
    for _ in range(2):  # From one line, which an entry's key may depend on.
        run_afresh()
        (entry,) = folder.glob("jit_cut_short-*-cache")
        sizes.append(entry.stat().st_size)
        entry.write_bytes(entry.read_bytes()[:50])
    assert min(sizes) > 50


@pytest.mark.slow
def test_every_theorem_holds():
    command = [sys.executable, "-m", "jaxconvex", "theorems", "--json"]
    checks = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["checks"]
    assert all(check["verdict"] == "holds" and check["trials"] > 0 for check in checks)
    values = [getattr(jc.bounds, name) for name in jc.bounds.__all__]
    assert {bound.name for bound in values if isinstance(bound, jc.Bound)} < {
        c["claim"] for c in checks
    }
