"""A proof as a researcher gets it: printed, exported, saved and opened again."""

import functools
import json
import pickle
import re
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex.verdicts.study import Study
from jaxconvex.worstcase.tracing.subject import Subject

pytestmark = pytest.mark.usefixtures("quick_compile")

RELEASED = Path(__file__).parents[1] / "released" / "proofs"
SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)

METHODS = {
    "descent": (jc.gd(1.0, output="last"), SMOOTH),
    "momentum": (jc.gd(optax.sgd(0.01, 0.5), output="last"), jc.ProblemClass(B=0.3, beta=70.0)),
    "fista": (jc.fista(), jc.ProblemClass(B=2.0, beta=3.0, penalty=True)),
    "draws": (jc.sgd(batch=2), jc.ProblemClass(B=5.0, rho=0.1, sigma=0.05, constrained=True)),
}


@functools.cache
def proof_of(name):
    method, family = METHODS[name]
    subject = Subject.on(family, method, 3)
    return Study(subject, family, jc.quantities.excess_risk, jax.random.key(0)).proof


def run(script):
    command = [sys.executable, "-I", "-S", "-"]
    return subprocess.run(command, input=script, capture_output=True, text=True)


def spoilt(script, pattern, replacement):
    changed, count = re.subn(pattern, replacement, script, count=1, flags=re.MULTILINE)
    assert count
    return changed


@pytest.mark.parametrize("name", METHODS)
def test_the_script_passes_and_notices_what_is_spoilt(name):
    proof = proof_of(name)
    assert float(proof.exact()) == pytest.approx(proof.check(), rel=1e-6)
    script = proof.to_script()
    assert run(script).stdout.split()[-1] == str(proof.exact())
    for pattern, replacement in [
        (r"^    \(", "    (F(101, 100) * "),
        (r"^BOUND = ", "BOUND = F(999_999, 10**6) * "),
        (r"^([xy]2 = .*g\d)", r"\1 + g1 / 100"),
        (r"^B = ", "B = 2 * "),
    ]:
        assert run(spoilt(script, pattern, replacement)).stderr.startswith("No proof")


def test_the_script_refuses_a_negative_weight_and_a_drift_to_the_origin():
    script = proof_of("descent").to_script()
    added = "PROOF = [(-1, near_start(x_star, x1)), (1, near_start(x_star, x1)),"
    assert "negative weight" in run(spoilt(script, r"^PROOF = \[", added)).stderr
    assert "origin" in run(spoilt(script, "^x2 = x1", "x2 = x1 / 2")).stderr


def test_a_theorem_on_a_domain_says_where_the_start_is(key):
    on_domain = jc.ProblemClass(B=1.0, beta=1.0, constrained=True, everywhere=False)
    kinked = jc.ProblemClass(B=1.0, rho=1.0, constrained=True)
    for family, project in ((on_domain, True), (kinked, False)):
        subject = Subject.on(family, jc.gd(0.5, output="last", project=project), 2)
        proof = Study(subject, family, jc.quantities.squared_distance, key).proof
        assert "domain, which holds the start" in str(proof)
        assert run(proof.to_script()).returncode == 0


def test_three_steps_of_descent_get_the_proof_of_drori_and_teboulle():
    proof = proof_of("descent")
    assert proof.exact() == Fraction(1, 14)
    row = "f3 + <g3, x2 - x3> + |g2 - g3|^2 / (2 beta) <= f2"
    assert row in proof.inequalities and re.search(rf"{re.escape(row)} +2/5", str(proof))
    assert "(23/96) |g3 - g4|^2" in str(proof)
    assert r"$\frac{23}{96} \, \| g_{3} - g_{4} \|^2$" in proof.to_latex()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("name", METHODS)
def test_the_latex_compiles(name, tmp_path):
    (tmp_path / "proof.tex").write_text(proof_of(name).to_latex())
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "proof.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log and (name != "descent" or "(1 page" in log)


def test_a_proof_is_checked_and_exported_without_the_solver(monkeypatch):
    upper = proof_of("momentum").check()
    monkeypatch.setattr("clarabel.DefaultSolver", None)
    proof = pickle.loads(pickle.dumps(proof_of("momentum")))
    assert proof.check() == upper and Fraction(upper) >= proof.exact() > upper * (1 - 1e-15)
    assert run(proof.to_script()).returncode == 0


def test_altered_weights_never_prove_too_much():
    rng, proof, refused = np.random.default_rng(0), proof_of("descent"), 0
    for size in 10.0 ** rng.uniform(-11, 0, 100):
        weights = proof.weights * (1 + size * rng.normal(size=len(proof.weights)))
        try:
            assert jc.Proof(proof.family, proof.quantity, proof.run, weights).check() >= 1 / 14
        except ValueError:
            refused += 1
    assert 0 < refused < 100


def released():
    saved = {path.stem: jc.load(path) for path in RELEASED.glob("*.json")}
    saved["tie"] = saved["tie"].checks[0].worst
    return [*saved.values(), *pickle.loads((RELEASED / "all.pickle").read_bytes()).values()]


def test_proofs_of_format_2_open_and_export(tmp_path):
    results = released()
    assert len(results) == 11
    for worst in results:
        assert worst.proof.check() == pytest.approx(worst.upper, rel=1e-10)
        assert worst.lower <= worst.proof.exact() * (1 + 1e-6) <= worst.upper * (1 + 2e-6)
        assert run(worst.proof.to_script()).returncode == 0
        assert r"\end{document}" in worst.proof.to_latex()
        assert worst.problem.minimiser.shape == worst.problem.w0.shape
        jc.save(tmp_path / "again.json", worst)
        assert jc.load(tmp_path / "again.json").to_dict() == worst.to_dict()


def edited(source, target, place, value):
    document = json.loads(source.read_text())
    *path, last = place
    functools.reduce(lambda part, name: part[name], path, document["result"])[last] = value
    target.write_text(json.dumps(document))
    return target


CHECK = ("checks", 0)
WORST = (*CHECK, "worst")

UNTIED = [
    ((*CHECK, "upper"), 0.001),
    ((*CHECK, "lower"), 0.001),
    ((*CHECK, "steps"), 9),
    ((*CHECK, "bound"), 0.001),
    ((*CHECK, "worst"), None),
    ((*WORST, "upper"), 0.001),
    ((*WORST, "lower"), 5.0),
    ((*WORST, "family", "beta"), 9.0),
    ((*WORST, "instance", "centre", 0), 50.0),
    ((*WORST, "proof", "run", "answer", 1), 0.3),
    ((*WORST, "proof", "run", "queries"), []),
]


@pytest.mark.parametrize(("place", "value"), UNTIED)
def test_an_edit_that_the_proof_contradicts_is_refused_in_any_version(place, value, tmp_path):
    with pytest.raises(ValueError, match="damaged"):
        jc.load(edited(RELEASED / "tie.json", tmp_path / "edited.json", place, value))


def test_any_other_edit_is_refused_too_but_not_another_layout(tmp_path):
    path = tmp_path / "report.json"
    jc.save(path, jc.load(RELEASED / "tie.json"))
    for place, value in [((*CHECK, "verdict"), "inconclusive"), ((*WORST, "method"), "gd()")]:
        with pytest.raises(ValueError, match="changed after it was saved"):
            jc.load(edited(path, tmp_path / "edited.json", place, value))
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1, sort_keys=True))
    assert jc.load(path).verdict == "holds"
