"""The interior-point solver, against Clarabel and closed forms. The runs are written by hand."""

import math
from fractions import Fraction

import numpy as np
import pytest
from by_hand import START, ByHand

import jaxconvex as jc
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.instances.realising import tightening
from jaxconvex.worstcase.proofs import certificates, check
from jaxconvex.worstcase.sdp import interior
from jaxconvex.worstcase.sdp.factored import Reduced
from jaxconvex.worstcase.sdp.forms import Form, Vector, square
from jaxconvex.worstcase.sdp.program import Program
from jaxconvex.worstcase.sdp.solver import solve
from jaxconvex.worstcase.sdp.solving import first_rows, maximise, proposals
from jaxconvex.worstcase.tracing.subject import Subject

EXCESS, DISTANCE = "excess risk", "squared distance"
SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)


def descent(family, sizes, momentum=0.0, noisy=False):
    recorder = ByHand(family, noisy=noisy)
    w = ahead = START
    for size in sizes:
        moved = ahead - float(size) * recorder.query(ahead, drawn=noisy)
        moved = recorder.prox(moved, size) if family.penalty else moved
        moved = recorder.project(moved) if family.constrained else moved
        w, ahead = moved, moved + momentum * (moved - w)
    return recorder.finished(w)


def posed(run, family, quantity=EXCESS):
    return Estimation.of(run, family, quantity).program(family)


def own(program, **options):
    return interior.follow_path(program, first_rows(program), 1e-9, **options)


def proved(run, family, quantity):
    program = posed(run, family, quantity)
    for weights in proposals(program, maximise(program)):
        try:
            return jc.Proof(family, quantity, run, weights).check()
        except check.NoProof:
            continue
    return math.inf


def silver(steps):
    return [1 + (1 + 2**0.5) ** ((t & -t).bit_length() - 2) for t in range(1, steps + 1)]


CLASSES = {
    "smooth": ({"beta": 2.0}, False),
    "strongly convex": ({"beta": 2.0, "mu": 0.1}, False),
    "kinks": ({"rho": 5.0}, False),
    "projected": ({"beta": 2.0, "constrained": True}, False),
    "smooth on the domain": ({"beta": 2.0, "constrained": True, "everywhere": False}, False),
    "penalty": ({"rho": 5.0, "penalty": True}, False),
    "projected draws": ({"rho": 5.0, "constrained": True}, True),
    "variance": ({"beta": 2.0, "sigma": 0.5}, True),
}


@pytest.mark.parametrize(("constants", "noisy"), CLASSES.values(), ids=CLASSES)
def test_it_agrees_with_clarabel_and_meets_every_row(constants, noisy):
    family = jc.ProblemClass(B=3.0, **constants)
    run = descent(family, np.random.default_rng(0).uniform(0.1, 1.3, 9), noisy=noisy)
    program = posed(run, family)
    solved, reference = own(program), solve(program).value
    assert solved.value == pytest.approx(reference, rel=1e-6)
    bound = jc.Proof(family, EXCESS, run, solved.weights).check()
    assert bound == pytest.approx(reference, rel=1e-6)

    units = program.vector_units
    gram = (solved.gram / np.outer(units, units)).ravel()
    values = np.array(list(solved.values.values())) / program.value_unit
    misses = (program.gram @ gram + program.numbers @ values - program.limits)[1:]
    assert np.where(program.is_equation, np.abs(misses), misses).max() < 1e-7


@pytest.mark.parametrize("name", ["smooth", "strongly convex", "kinks", "projected", "penalty"])
def test_each_condition_is_one_product_once_the_values_are_gone(name):
    family = jc.ProblemClass(B=3.0, **CLASSES[name][0])
    program = posed(descent(family, [0.3, 0.7, 0.2]), family)
    rows = Reduced(program).factored(np.ones(len(program.limits), bool))
    assert set(np.diff(rows.firsts)[1:]) == {1}


def test_rows_are_added_only_as_they_are_needed():
    program = posed(descent(SMOOTH, silver(31)), SMOOTH)
    solved = own(program)
    assert solved.value == pytest.approx(1 / (4 * (1 + 2**0.5) ** 5 - 2), rel=1e-8)
    assert first_rows(program).sum() < np.count_nonzero(solved.weights) < 0.6 * len(program.keys)


def test_none_are_added_for_a_value_that_is_attained():
    family = jc.ProblemClass(B=1.0, rho=1.0, constrained=True)
    program = posed(descent(family, np.arange(15, 0, -1) / 16**1.5), family)
    solved = own(program, attained=lambda: 10.0)
    assert not solved.is_whole and not solved.weights[~first_rows(program)].any()


def test_with_no_room_for_more_rows_the_bound_is_loose_and_says_so(monkeypatch):
    monkeypatch.setattr(interior, "MOST_ROWS", 90)
    run, truth = descent(SMOOTH, silver(15)), 1 / (4 * (1 + 2**0.5) ** 4 - 2)
    program = posed(run, SMOOTH)
    solved = own(program)
    assert solved.error == math.inf and not solved.is_whole
    assert jc.Proof(SMOOTH, EXCESS, run, solved.weights).check() > 1.1 * truth
    assert maximise(program).value == pytest.approx(truth, rel=1e-5)


@pytest.mark.slow_cases("0.1-")
@pytest.mark.parametrize(
    ("mu", "size", "steps"),
    [(0.5, 1.0, 20), (0.9, 1.0, 6), (0.3, 2 / 1.3, 22), (0.9999, 0.5, 3), (0.1, 1.0, 130)],
)
def test_a_linear_rate_is_proved_to_a_part_of_its_own_size(mu, size, steps):
    family = jc.ProblemClass(B=1.0, beta=1.0, mu=mu)
    bound = proved(descent(family, [size] * steps), family, DISTANCE)
    assert -1e-12 < bound / (1 - mu * size) ** (2 * steps) - 1 < 1e-6


def test_so_is_the_worst_case_of_a_method_that_diverges():
    assert proved(descent(SMOOTH, [11.0] * 6), SMOOTH, EXCESS) == pytest.approx(1e12 / 2, rel=1e-6)


def test_values_that_no_row_holds_alone_and_equations_on_them():
    a, b = Vector({"a": 1}), Vector({"b": 1})
    u, v, w = (Form([], {name: 1}) for name in "uvw")
    rows = {
        "a": (square(a) - 4, False),
        "b": (square(b) - 9, False),
        "first": (u - v - a @ b, False),
        "second": (v - w - square(a) - 1, True),
    }
    basis = dict(zip("ab", np.eye(3), strict=False))
    solved = own(Program.of(u - w, rows, basis, np.ones(3), 1.0))
    assert solved.value == pytest.approx(2 * 3 + 4 + 1)
    assert solved.weights == pytest.approx([1.75, 1 / 3, 1, 1], rel=1e-4)
    assert own(Program.of(u, rows, basis, np.ones(3), 1.0)) is None
    del rows["b"]
    assert own(Program.of(u - w, rows, basis, np.ones(3), 1.0)) is None


@pytest.mark.parametrize("sign", [1, -1])
def test_a_remainder_that_floats_cannot_tell_from_singular(sign):
    remainder = check.matrix([[1, 1], [1, 1 + sign * Fraction(1, 10**30)]])
    if sign < 0:
        with pytest.raises(check.NoProof):
            certificates._rounded_squares(remainder)
    else:
        squares = certificates._rounded_squares(remainder)
        assert check.proved(check.Balance(Fraction(1), remainder), squares) == 1


@pytest.mark.slow
def test_ogm_ties_with_its_bound_at_fifty_steps(key):
    assert jc.verify(jc.bounds.ogm, SMOOTH, steps=50, key=key).verdict == "holds"


@pytest.mark.slow
def test_the_longest_run(key):
    worst = jc.worst_case(jc.gd(1.0, output="last"), SMOOTH, steps=256, key=key)
    assert [worst.lower, worst.upper] == pytest.approx([1 / 1026] * 2, rel=1e-6)


@pytest.mark.parametrize("slack", [1e-7, 3e-5])
def test_a_tighter_program_is_solved_sooner_from_the_path_of_a_looser_one(slack):
    family = jc.ProblemClass(B=1.0, rho=1.0)
    run = Subject.on(family, jc.gd(output="last"), 14).read(family, noisy=False).run
    program = Estimation.of(run, family, "excess risk").program(family)
    tighter = program.tightened(tightening(program, slack))
    afresh, resumed = maximise(tighter), maximise(tighter, looser=maximise(program))
    assert resumed.is_whole and len(resumed.path) < len(afresh.path)
    assert resumed.value == pytest.approx(solve(tighter).value, rel=1e-6)


def test_a_weight_that_overflows_is_refused_with_no_warning():
    family = jc.ProblemClass(B=1.0, beta=1e12)
    program = posed(descent(family, [1e-12]), family)
    weights = program.unscaled(np.full(len(program.keys), 1e308))
    with pytest.raises(check.NoProof, match="finite"):
        certificates.decimals(program.keys, weights)
