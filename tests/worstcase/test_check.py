"""The exact check, on proofs that are written out by hand. No solver and no JAX take part."""

import dataclasses
from fractions import Fraction as F

import numpy as np
import pytest
from by_hand import START, ByHand

import jaxconvex as jc
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.proofs import check
from jaxconvex.worstcase.proofs.certificates import certify
from jaxconvex.worstcase.proofs.check import Balance, NoProof, Squares
from jaxconvex.worstcase.proofs.theorem import fraction, theorem
from jaxconvex.worstcase.sdp.forms import Form, Vector, square
from jaxconvex.worstcase.sdp.program import Program
from jaxconvex.worstcase.sdp.solver import solve

SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)
KINKED = jc.ProblemClass(B=1.0, rho=1.0, constrained=True)

ONE_STEP = {
    "smooth_convex(x*, x1)": F(1, 2),
    "smooth_convex(x*, x2)": F(1, 2),
    "smooth_convex(x1, x2)": F(1, 2),
    "near_start(x*, x1)": F(1, 6),
}
"""Drori and Teboulle's proof that one step leaves an excess of at most 1/6."""


def descent(family, steps=1, noisy=False):
    recorder, w = ByHand(family, noisy=noisy), START
    for _ in range(steps):
        w = w - recorder.query(w, drawn=noisy)
        w = recorder.project(w) if family.constrained else w
    return recorder.finished(w)


@pytest.fixture
def one_step():
    return theorem(descent(SMOOTH), SMOOTH, "excess risk")


def test_the_known_proof_gives_its_bound_and_its_squares(one_step):
    found = certify(one_step, ONE_STEP)
    assert found.bound == F(1, 6) and found.is_whole
    assert found.squares.factors == [F(1, 6), F(1, 8)]
    assert found.squares.lines == [[1, F(-3, 2), F(-3, 2)], [0, 1, -1]]


def test_a_bound_that_is_short_by_any_amount_is_refused(one_step):
    with pytest.raises(NoProof, match="sum of squares"):
        certify(one_step, ONE_STEP | {"near_start(x*, x1)": F(1, 6) - F(1, 10**40)})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"smooth_convex(x2, x1)": F(-1, 10**40)}, "negative weight"),
        ({"smooth_convex(x1, x2)": F(1, 2) + F(1, 10**40)}, "do not cancel"),
        ({"lipschitz(x1)": F(1)}, "no inequality"),
    ],
)
def test_what_the_weighted_sum_refuses(one_step, change, cause):
    with pytest.raises(NoProof, match=cause):
        check.balance(one_step, ONE_STEP | change)


def test_only_equations_may_have_a_negative_weight():
    rows = theorem(descent(KINKED, noisy=True), KINKED, "squared distance")
    goal = {"unbiased(e1, x1)": F(-1), "near_start(x*, x1)": F(3)}
    assert check.balance(rows, goal).bound == 3
    with pytest.raises(NoProof, match="negative weight"):
        check.balance(rows, goal | {"lipschitz_draw(e1)": F(-1)})


@pytest.mark.parametrize(
    ("entries", "squares", "passes"),
    [
        ([[1, 2], [2, 4]], Squares([1], [[1, 2]], [1, 1]), True),
        ([[1, 2], [2, 4]], Squares([], [], [2, 1]), True),
        ([[1, 2], [2, 4]], Squares([], [], [1, 1]), False),
        ([[1, -2], [-2, 3]], Squares([], [], [2, 1]), False),
        ([[1, 2], [2, 3]], Squares([1], [[1, 2]], [1, 1]), False),
        ([[2, 4], [4, 7]], Squares([2], [[1, 2]], [1, 1]), False),
        ([[-1, 0], [0, 0]], Squares([-1], [[1, 0]], [1, 1]), False),
        ([[-1, 0], [0, 0]], Squares([], [], [0, 1]), False),
        ([[-1, 0], [0, 0]], Squares([], [], [1, 1]), False),
    ],
)
def test_the_remainder_must_be_shown_not_to_be_negative(entries, squares, passes):
    balanced = Balance(F(5), check.matrix(entries))
    if passes:
        assert check.proved(balanced, squares) == 5
    else:
        with pytest.raises(NoProof):
            check.proved(balanced, squares)


def test_a_float_stands_for_a_simple_fraction_or_for_its_digits():
    assert [fraction(x) for x in (0.1, 1 / 3, 1 - 0.9)] == [F(1, 10), F(1, 3), F(1, 10)]
    assert fraction(2**0.5) == F("1.4142135623731")
    assert fraction(0.1 + 1e-13) == F("0.1000000000001")


def moved(run, point):
    """With the last query, and the answer, at another point."""
    point = np.array(point, float)
    last = run.queries[-1]._replace(point=point)
    ending = run.endings[0]._replace(answers=(point,))
    return dataclasses.replace(run, queries=[*run.queries[:-1], last], endings=[ending])


def test_a_run_that_the_rows_do_not_describe_is_refused():
    with pytest.raises(ValueError, match="where the origin is"):
        theorem(moved(descent(SMOOTH), [0.5, -1, 0]), SMOOTH, "excess risk")
    with pytest.raises(ValueError, match="not in order"):
        theorem(moved(descent(SMOOTH), [1, -1, -1]), SMOOTH, "excess risk")
    on_domain = dataclasses.replace(KINKED, everywhere=False)
    for point in ([1, -1, 0, 0], [-1, 0, 2, 0]):
        with pytest.raises(ValueError, match="off the domain"):
            theorem(moved(descent(KINKED), point), on_domain, "excess risk")
    with pytest.raises(ValueError, match="do not suit"):
        theorem(descent(KINKED), dataclasses.replace(KINKED, penalty=True), "excess risk")


def test_noise_is_unrelated_to_what_came_before_it_and_to_nothing_later():
    rows = theorem(descent(KINKED, steps=2, noisy=True), KINKED, "excess risk").rows
    first = [key for key in rows if key.startswith("unbiased(e1")]
    assert first == ["unbiased(e1, x1)", "unbiased(e1, g1)", "unbiased(e1, g*)"]
    assert "unbiased(e2, p1)" in rows and "unbiased(e2, p2)" not in rows


def test_a_smooth_class_with_a_penalty_needs_steps_that_match():
    family = dataclasses.replace(SMOOTH, penalty=True)

    def posed(size, answer, quantity="excess risk"):
        recorder = ByHand(family, noisy=False)
        gradient = recorder.query(START, drawn=False)
        result = recorder.prox(START - gradient, size)
        return theorem(recorder.finished(answer(result, gradient)), family, quantity)

    assert posed(1.0, lambda p, g: p).goal().values == {"f2": 1, "h1": 1}
    with pytest.raises(Obstacle, match="differs in size"):
        posed(0.5, lambda p, g: p)
    with pytest.raises(Obstacle, match="no projection"):
        posed(1.0, lambda p, g: p - g, "squared distance")
    with pytest.raises(Obstacle, match="no mean"):
        posed(1.0, lambda p, g: (p + START) / 2)
    with pytest.raises(Obstacle, match="gradient at the minimiser"):
        posed(1.0, lambda p, g: p, "squared gradient")


def test_unknowns_that_no_row_joins_are_blocks_of_their_own():
    a, b, c, d = (Vector({name: 1}) for name in "abcd")
    value = Form([], {"v": 1})
    limits = {"a": square(a) - 4, "b": square(b) - 9, "c": square(c) - 1, "d": square(d) - 25}
    rows = {key: (form, False) for key, form in (limits | {"v": value - a @ c}).items()}
    basis = dict(zip("abcd", np.eye(4), strict=True))
    program = Program.of(value + b @ d, rows, basis, np.ones(4), 1.0)
    assert [block.tolist() for block in program.blocks] == [[0, 2], [1, 3]]
    assert solve(program).value == pytest.approx(2 * 1 + 3 * 5)


def test_forms_add_and_scale_term_by_term():
    form = 3 * (square(Vector({"a": 2})) + Form([], {"f": 5}) + 7) / F(2)
    assert form == Form([(F(3, 2), {"a": 2}, {"a": 2})], {"f": F(15, 2)}, F(21, 2))


def test_on_a_domain_the_minimiser_may_have_a_gradient():
    rows = theorem(descent(KINKED), KINKED, "excess risk")
    assert rows.unknowns[-1] == "g*"
    assert rows.slack(rows.rows["optimal_on_set(p1, x*)"])[0].products == [
        (-1, {"g*": 1}, {"p1": 1})
    ]


def test_the_penalty_of_a_mean_is_at_most_the_mean_of_the_penalties():
    family = jc.ProblemClass(B=1.0, rho=1.0, penalty=True)
    recorder = ByHand(family, noisy=False)
    first = recorder.prox(START, 1.0)
    run = recorder.finished(first / 4 + 3 * recorder.prox(first, 1.0) / 4)
    values = theorem(run, family, "excess risk").goal().values
    assert values == {"f1": 1, "h1": F(1, 4), "h2": F(3, 4)}


@pytest.mark.parametrize(("family", "gradients"), [(KINKED, 2), (SMOOTH, 1)])
def test_at_a_kink_the_mean_of_a_draw_may_be_another_subgradient(family, gradients):
    recorder = ByHand(family, noisy=True)
    recorder.query(START, drawn=True)
    recorder.query(START, drawn=False)
    assert len(recorder.recorder.run.queries) == gradients
