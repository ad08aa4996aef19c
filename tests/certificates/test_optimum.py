import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc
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
