import json
import subprocess
import sys

import pytest

import jaxconvex as jc
from jaxconvex.frontends import cli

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


def test_every_theorem_holds():
    command = [sys.executable, "-m", "jaxconvex", "theorems", "--json"]
    checks = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["checks"]
    assert all(check["verdict"] == "holds" and check["trials"] > 0 for check in checks)
    values = [getattr(jc.bounds, name) for name in jc.bounds.__all__]
    assert {bound.name for bound in values if isinstance(bound, jc.Bound)} < {
        c["claim"] for c in checks
    }
