import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc
from jaxconvex.certificates import optimum
from jaxconvex.certificates.ranges import risk_range

REFERENCE = {
    "hinge": lambda s, y: cp.pos(1 - cp.multiply(y, s)),
    "absolute": lambda s, y: cp.abs(s - y),
    "logistic": lambda s, y: cp.logistic(-cp.multiply(y, s)),
    "squared": lambda s, y: cp.square(s - y),
}


@pytest.mark.slow_cases("squared", "absolute")
@pytest.mark.parametrize(
    ("loss", "form", "options", "extra", "rules"),
    [
        (
            "hinge",
            np.asarray,
            {"domain": jc.sets.Ball(2.0)},
            lambda w: 0,
            lambda w: [cp.norm(w) <= 2],
        ),
        (
            "absolute",
            sparse.csr_array,
            {"l2": 0.01},
            lambda w: 0.005 * cp.sum_squares(w),
            lambda w: [],
        ),
        (
            "logistic",
            np.asarray,
            {"penalty": jc.penalties.L1(0.01)},
            lambda w: 0.01 * cp.norm1(w),
            lambda w: [],
        ),
        ("squared", np.asarray, {}, lambda w: 0, lambda w: []),
    ],
)
def test_linear_brackets_against_cvxpy(quick_compile, x64, rows, loss, form, options, extra, rules):
    (x, y), w = rows, cp.Variable(20)
    objective = cp.Minimize(cp.sum(REFERENCE[loss](x @ w, y)) / 60 + extra(w))
    least = cp.Problem(objective, rules(w)).solve(cp.CLARABEL)
    problem = jc.linear_problem(getattr(jc.losses, loss), form(x), y, **options)
    best = jc.optimum(problem)
    assert best.lower - 2e-8 <= least <= best.upper + 2e-8 and best.gap <= 1e-6
    assert problem.risk(best.w) == pytest.approx(best.upper) and best.basis == "proved"
    rough = jc.optimum(problem, steps=3, tol=0.3)
    assert rough.lower - 2e-8 <= least <= rough.upper + 2e-8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "extra", "rules"),
    [
        ({"domain": jc.sets.Box(-1.0, 1.0)}, lambda w: 0, lambda w: [cp.abs(w) <= 1]),
        ({"domain": jc.sets.Simplex()}, lambda w: 0, lambda w: [w >= 0, cp.sum(w) == 1]),
        ({"penalty": jc.penalties.L1(1e-4)}, lambda w: 1e-4 * cp.norm1(w), lambda w: []),
    ],
    ids=["box", "simplex", "l1"],
)
def test_badly_scaled_columns_do_not_jam_against_a_limit(quick_compile, x64, options, extra, rules):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 80)) * np.geomspace(1, 0.01, 80)
    y, w = np.sign(x @ rng.normal(size=80) + 0.3 * rng.normal(size=300)), cp.Variable(80)
    objective = cp.Minimize(cp.mean(REFERENCE["hinge"](x @ w, y)) + extra(w))
    least = cp.Problem(objective, rules(w)).solve(cp.CLARABEL)
    best = jc.optimum(jc.linear_problem(jc.losses.hinge, x, y, **options))
    assert best.lower - 2e-8 <= least <= best.upper + 2e-8 and best.gap <= 1e-6


def softmax_loss(scores, label):
    return -jax.nn.log_softmax(scores)[label]


def multiclass_hinge(scores, label):
    return jnp.max(scores + 1 - jax.nn.one_hot(label, 4)) - scores[label]


@pytest.mark.slow_cases("multiclass_hinge")
@pytest.mark.parametrize("loss", [softmax_loss, multiclass_hinge], ids=lambda f: f.__name__)
def test_a_ridge_gives_a_multiclass_loss_a_tight_bracket(quick_compile, x64, rows, loss):
    x, labels = rows[0], np.arange(60) % 4
    problem = jc.Problem(
        lambda w, z: loss(z[0] @ w, z[1]) + 0.01 / 2 * jnp.sum(w**2), (x, labels), np.zeros((20, 4))
    )
    w, chosen = cp.Variable((20, 4)), np.eye(4)[labels]
    if loss is softmax_loss:
        highest = cp.log_sum_exp(x @ w, axis=1)
    else:
        highest = cp.max(x @ w + 1 - chosen, axis=1)
    total = cp.sum(highest) - cp.sum(cp.multiply(chosen, x @ w))
    least = cp.Problem(cp.Minimize(total / 60 + 0.005 * cp.sum_squares(w))).solve(cp.CLARABEL)
    best = jc.optimum(problem)
    assert best.lower - 2e-8 <= least <= best.upper + 2e-8 and best.gap <= 1e-6
    assert problem.strong_convexity == pytest.approx(0.01) and best.basis == "proved"


def test_a_problem_is_solved_once_and_no_other_takes_its_answer(quick_compile, monkeypatch):
    solves = []
    solved = optimum._solved
    monkeypatch.setattr(optimum, "_solved", lambda *given: solves.append(1) or solved(*given))
    centre = np.array([1.0, 3.0])

    def loss(w):
        return jnp.sum((w - centre) ** 2) + centre.sum()

    first = jc.Problem(loss, None, np.zeros(2))
    assert jc.optimum(first).upper == jc.Constants(first).optimum.upper == pytest.approx(4)
    assert len(solves) == 1
    centre = centre + 1
    assert jc.optimum(first).upper == pytest.approx(4) and len(solves) == 1
    on_ball = first.on(jc.sets.Ball(0.0))
    assert jc.optimum(on_ball).upper == pytest.approx(14)
    with jax.enable_x64():
        jc.optimum(first)
    assert len(solves) == 3


def test_a_large_own_loss_gets_a_true_bracket():
    center = np.linspace(-1, 1, 100)
    problem = jc.Problem(
        lambda w: jnp.abs(w - center).sum(), None, np.zeros(100), domain=jc.sets.Box(0, 2)
    )
    best, least = jc.optimum(problem, tol=1e-2), -center[center < 0].sum()
    assert best.lower - 1e-5 <= least <= best.upper + 1e-5 and best.gap < 0.5


def test_a_loss_that_is_not_convex_gets_no_certificate(quick_compile):
    """There is a local minimum near the start, and a lower one at -1."""
    problem = jc.Problem(lambda w: (w**2 - 1) ** 2 + w / 4, None, 1.0, domain=jc.sets.Ball(2.0))
    best = jc.optimum(problem)
    assert best.lower <= -0.25 and best.upper > 0.2


def test_the_proved_range_holds_and_beats_the_crude_one(quick_compile, rows):
    x, y = rows
    problem = jc.linear_problem(jc.losses.hinge, x, y, domain=jc.sets.Ball(5.0))
    low, high = risk_range(problem, problem.domain)
    w = np.random.default_rng(0).normal(size=(200, 20))
    for _ in range(50):  # Climbs to local maxima of the risk.
        w = -((y * (w @ x.T) < 1) * y) @ x
        w *= 5 / np.linalg.norm(w, axis=1, keepdims=True)
    worst = np.maximum(0, 1 - y * (w @ x.T)).mean(1).max()
    assert low == 0 and worst <= high < 1.2 * worst < 6


def test_tangents_are_taken_only_where_the_loss_is_convex(quick_compile):
    def loss(w):
        return w[0] ** 3 + w[0] + 0.01 * (w[1] ** 2 - w[1] + 0.25)

    best = jc.optimum(jc.Problem(loss, None, np.array([5, 0.5]), domain=jc.sets.Box(0, np.inf)))
    assert best.lower <= 1e-15 and best.gap <= 1e-6


def test_a_false_floor_is_not_believed(quick_compile):
    best = jc.optimum(jc.Problem(lambda w: w**2 - 2 * w, None, 0.0, loss_range=(0, np.inf)))
    assert best.lower <= -1 <= best.upper + 1e-12 and best.basis == "declared"
