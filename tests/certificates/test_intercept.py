import cvxpy as cp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.certificates.intercept import ExceptIntercept, levelled
from jaxconvex.certificates.second_order import certified

pytestmark = pytest.mark.usefixtures("quick_compile", "x64")

rng = np.random.default_rng(0)
# Columns far from 0 and a rare class put the best intercept far from its start.
X = rng.normal(size=(40, 3)) + 3
Y = np.where(X[:, 0] + 0.5 * rng.normal(size=40) > 4, 1.0, -1.0)


def least_hinge_risk(l1, l2):
    w = cp.Variable(3)
    scores = X @ w + cp.Variable()
    loss = cp.mean(cp.pos(1 - cp.multiply(Y, scores)))
    penalty = l1 * cp.norm1(w) + l2 / 2 * cp.sum_squares(w)
    return cp.Problem(cp.Minimize(loss + penalty)).solve(cp.CLARABEL)


@pytest.mark.parametrize(("l1", "l2"), [(0.0, 0.02), (0.02, 0.0), (0.01, 0.01), (0.0, 100.0)])
def test_the_bracket_holds_the_optimum_at_every_stage_and_closes(l1, l2):
    penalty = ExceptIntercept(jc.penalties.ElasticNet(l1, l2))
    problem = jc.linear_problem(jc.losses.hinge, X, Y, intercept=True, penalty=penalty)
    least = least_hinge_risk(l1, l2)
    for steps in (1, 3, 10, 30, 20_000):
        found = certified(problem, tol=1e-5, steps=steps, mend=levelled)
        assert found.lower - 1e-7 <= least <= found.upper + 1e-7
    assert found.upper - found.lower <= 1e-5


def test_the_penalty_and_its_proximal_step_leave_the_last_entry():
    penalty = ExceptIntercept(jc.penalties.ElasticNet(1.0, 2.0))
    w = np.array([4.0, -0.5, 7.0])
    assert penalty(w) == 4.5 + 16.25
    assert penalty.prox(w, 1.0).tolist() == [1, 0, 7]
