"""A proof for every T as a researcher gets it, and the exact check that it rests on."""

import dataclasses
import functools
import json
import pickle
import re
import shutil
import subprocess
import sys
from fractions import Fraction

import jax
import jax.numpy as jnp
import optax
import pytest
import sympy
from matplotlib.figure import Figure
from momentum import nesterov

import jaxconvex as jc
from jaxconvex.worstcase.classes.metrics import ExcessRisk
from jaxconvex.worstcase.proofs.check import NoProof
from jaxconvex.worstcase.rates import signs
from jaxconvex.worstcase.rates.claims import Argument, Claims, Lyapunov, entries
from jaxconvex.worstcase.rates.horizon import HORIZON as T
from jaxconvex.worstcase.rates.rating import Rating, TooWeak
from jaxconvex.worstcase.rates.searching import PotentialSearch
from jaxconvex.worstcase.sdp import quotients
from jaxconvex.worstcase.sdp.forms import Form, square, value, vector

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)

METHODS = {
    "descent": (jc.gd(1.0, output="last"), SMOOTH),
    "momentum": (jc.gd(optax.sgd(1.0, 0.5), output="last"), dataclasses.replace(SMOOTH, mu=0.1)),
    "draws": (jc.sgd(), jc.ProblemClass(B=5.0, rho=0.1, constrained=True)),
    "nesterov": (nesterov(3), SMOOTH),
    "proximal": (jc.gd(1.0, output="last"), dataclasses.replace(SMOOTH, penalty=True)),
    "saga": (jc.saga(), dataclasses.replace(SMOOTH, mu=0.1, n=2)),
}


@functools.cache
def rate_of(name):
    return jc.rate(*METHODS[name], key=jax.random.key(0))


def run(script):
    command = [sys.executable, "-I", "-S", "-"]
    return subprocess.run(command, input=script, capture_output=True, text=True)


@pytest.mark.slow_cases("nesterov", "proximal", "saga")
@pytest.mark.parametrize("name", METHODS)
def test_the_script_passes_and_notices_what_is_spoilt(name):
    script = rate_of(name).proof.to_script()
    assert run(script).stdout.startswith("Proved: for every T")
    for pattern, replacement in [
        (r"^WEIGHT = (.*)", r"WEIGHT = F(1001, 1000) * (\1)"),
        (r"^    return Sum\(\) \+ \(", "    return Sum() + F(1001, 1000) * ("),
        (r"^    \((?!F\(1001)", "    (F(101, 100) * "),
        (r"^B = ", "B = 2 * "),
    ]:
        spoilt, count = re.subn(pattern, replacement, script, count=1, flags=re.MULTILINE)
        assert count and run(spoilt).stderr.startswith("No proof")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("name", METHODS)
def test_the_latex_compiles(name, tmp_path):
    (tmp_path / "proof.tex").write_text(rate_of(name).proof.to_latex())
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "proof.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_a_bound_is_rounded_up():
    """The nearest float lies under 1/6, and over 1/10."""
    rate = rate_of("descent")
    assert Fraction(1 / 6) < Fraction(1, 6) < Fraction(rate.upper(1)) < Fraction(1, 6) + 1e-16
    assert rate.upper(2) == 1 / 10


def test_the_potential_is_written_out():
    proof = rate_of("descent").proof
    assert "V(t) = " in str(proof) and "V(t + 1) <= V(t)" in str(proof)
    assert r"\frac{1}{4 T + 2}" in proof.to_latex()


@pytest.mark.parametrize("name", ["descent", "momentum"])
def test_the_exact_check_notices_every_changed_number(name):
    proof = rate_of(name).proof
    found, nudge = proof.lyapunov, Fraction(1, 10**12)
    changes = [
        {"factor": found.factor * (1 - nudge)},
        {"weight": found.weight * (1 + nudge)},
        {"allowance": found.allowance - 1},
        {"constant": found.constant - 1},
        {"potential": (1 + nudge) * found.potential},
    ]
    for place, (weights, _) in enumerate(found.evidence):
        for row, weight in weights.items():
            evidence = list(found.evidence)
            evidence[place] = evidence[place]._replace(weights=weights | {row: weight + nudge})
            changes.append({"evidence": evidence})
    for change in changes:
        with pytest.raises(NoProof):
            dataclasses.replace(proof, lyapunov=dataclasses.replace(found, **change)).exact()


def test_each_term_of_the_three_claims(key):
    """By hand, for a step of 1/2 with chance 1/4, and otherwise of 1."""

    def step(w, oracle):
        return w - jnp.where(jax.random.bernoulli(oracle.key, 0.25), 0.5, 1.0) * oracle.grad(w)

    method = jc.method(lambda w: w, step, lambda w: w, batch=None)
    rating = Rating(method, SMOOTH, SMOOTH.told().get, ExcessRisk())
    claims, t = Claims(rating.induction, SMOOTH, "excess risk"), quotients.step_number()
    factor, constant, weight, allowance = Fraction(2, 3), Fraction(5), t + 7, t**2

    def potential(t, x, f):
        return 3 * t * value(f) + (t + 10) * square(x)

    def after(t, x):
        long = potential(t, x - vector("g1"), "f2")
        short = potential(t, x - Fraction(1, 2) * vector("g1"), "f3")
        return Fraction(3, 4) * long + Fraction(1, 4) * short

    now = potential(t, vector("s1"), "f1")
    wanted = [
        after(1, vector("x1")) - constant * factor,
        after(t + 1, vector("s1")) - factor * now,
        weight * value("f1") - now - allowance,
    ]
    goals = claims.goals(Lyapunov(now, factor, constant, weight, allowance))
    for claim, goal, own in zip(claims.all, goals, wanted, strict=True):
        assert entries(claim, Form.of((goal - own).read(claim.meaning))) == {}


def test_the_exact_check_notices_every_wrong_sign():
    proof = rate_of("descent").proof
    found, t = proof.lyapunov, quotients.step_number()
    first, (weights, squares), last = found.evidence
    late = 1 - t / 10**6

    def with_step(weights, squares):
        return {"evidence": [first, Argument(weights, squares), last]}

    cancelling = squares._replace(
        factors=[*squares.factors, late, -late], lines=[*squares.lines, *[squares.lines[0]] * 2]
    )
    for change, fault in [
        ({"weight": late}, "not positive"),
        ({"factor": Fraction(-1)}, "not positive"),
        ({"potential": found.potential + value("f2")}, "not a function of the state"),
        (with_step(dict.fromkeys(weights, late), squares), "negative weight"),
        (with_step(weights | {"wish": 0}, squares), "no inequality"),
        (with_step(weights, cancelling), "negative factor"),
        ({"allowance": found.allowance - t / 10**9}, "sum of squares"),
    ]:
        with pytest.raises(NoProof, match=fault):
            dataclasses.replace(proof, lyapunov=dataclasses.replace(found, **change)).exact()


def test_what_the_search_finds_is_compared_with_the_claim(monkeypatch):
    found = PotentialSearch.for_rational
    monkeypatch.setattr(PotentialSearch, "for_rational", lambda self, bound: found(self, 2 * bound))
    rating = Rating(*METHODS["descent"], SMOOTH.told().get, ExcessRisk())
    with pytest.raises(TooWeak):
        rating.proving(1 / (4 * T + 3))


def test_a_weight_must_not_be_negative_at_any_step():
    t = quotients.step_number()
    assert (t - 7) ** 2 >= 0 and t - 1 >= 0
    assert not (t - 7) ** 2 > 0
    assert not (t - 10**6) ** 2 - 1 >= 0
    assert not 1 - t / 10**9 >= 0
    assert not t - 1 > 0


@pytest.mark.parametrize("name", ["descent", "momentum", "draws"])
def test_a_rate_is_saved_whole(name, tmp_path):
    rate = rate_of(name)
    jc.save(tmp_path / "rate.json", rate)
    for opened in (jc.load(tmp_path / "rate.json"), pickle.loads(pickle.dumps(rate))):
        assert (opened.formula, opened.factor, str(opened)) == (
            rate.formula,
            rate.factor,
            str(rate),
        )
        assert opened.proof.to_script() == rate.proof.to_script()
    assert rate.to_frame()["formula"].item() == str(rate.formula)


def test_a_stored_proof_is_checked_against_its_class():
    data = json.loads(json.dumps(rate_of("descent").to_dict()))
    data["family"]["beta"] = 1.001
    with pytest.raises(NoProof):
        jc.Rate.from_dict(data)


@pytest.mark.parametrize(
    ("formula", "first"),
    [
        (1000 - T, 1001),
        ((T - 50) ** 2, None),
        ((2 * T - 101) ** 2 - sympy.S.Half, None),
        (1 / (T - 7) ** 2, 7),
        (sympy.sqrt(T + 1) - sympy.sqrt(T) - sympy.Rational(1, 2000), 1_000_000),
        (1 / sympy.sqrt(T) - 1 / sympy.sqrt(T + 1), None),
    ],
)
def test_the_first_horizon_at_which_a_formula_is_negative(formula, first):
    assert signs.first_negative(formula, T) == first


def test_an_exponential_is_compared_at_every_horizon():
    shrinking = sympy.Rational(9, 10) ** T
    peak = max(k * 0.9**k for k in range(1, 100))
    assert 3.48 < peak < 3.49
    assert signs.is_never_negative(sympy.Rational(349, 100) / T - shrinking, T)
    assert not signs.is_never_negative(sympy.Rational(348, 100) / T - shrinking, T)
    assert not signs.is_never_negative(10**9 * shrinking - 1 / T, T)


def test_a_rate_is_drawn_against_worst_cases(key):
    method, family = METHODS["descent"]
    worst = [jc.worst_case(method, family, steps=steps, key=key) for steps in (1, 3)]
    ax = jc.plots.rate(rate_of("descent"), worst, label="$a$", ax=Figure().subplots())
    line, marks = ax.lines
    assert line.get_ydata() == pytest.approx([1 / 6, 1 / 10, 1 / 14])
    assert marks.get_ydata() == pytest.approx([1 / 6, 1 / 14])
    assert jc.plots.rate(rate_of("momentum"), ax=Figure().subplots()).get_xscale() == "linear"
    with pytest.raises(ValueError, match="but a worst case is of"):
        jc.plots.rate(rate_of("momentum"), worst, ax=ax)
