import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

from jaxconvex.maths import sets
from jaxconvex.problems import losses
from jaxconvex.problems.problem import linear_problem
from jaxconvex.studies.learnability import decompose, unlearnable

pytestmark = pytest.mark.usefixtures("quick_compile")

X = np.array([[1.0, 0], [2, 1], [0, 1], [1, 2], [1, 0]])
Y = np.array([1.0, 1, -1, -1, -1])
W = np.array([-0.5, -1.0])


@pytest.mark.slow_cases("csr_array")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_three_terms(form):
    problem = linear_problem(losses.hinge, form(X), Y, domain=sets.Ball(2), weights=[3, 2, 2, 2, 1])
    parts, weights, u = decompose(problem, W), np.array([0.3, 0.2, 0.2, 0.2, 0.1]), cp.Variable(2)
    hinge = weights @ cp.pos(1 - X * Y[:, None] @ u)
    least = cp.Problem(cp.Minimize(hinge), [cp.norm(u) <= 2]).solve(cp.CLARABEL)
    u.value = W
    assert (parts.zero_one, parts.surrogate) == pytest.approx((0.5, hinge.value))
    assert parts.approximation == pytest.approx((0.1, 0.1))
    assert parts.optimisation == pytest.approx((least - 0.1,) * 2, abs=2e-4)
    assert parts.estimation == pytest.approx((hinge.value - least,) * 2, abs=2e-4)
    assert "approximation  0.1 (exact)" in str(parts)


def test_a_bracket_says_that_it_is_one():
    problem = linear_problem(losses.hinge, X, Y, domain=sets.Ball(2), weights=np.ones(5))
    parts = decompose(problem, W, seconds=1e-9)
    assert not parts.exact
    assert "between 0 and 0.2 (a bracket)" in str(parts)


@pytest.mark.parametrize(
    ("loss", "w", "message"),
    [
        (losses.logistic, W, "not above the zero-one loss"),
        (losses.squared, W, "needs a classification loss"),
        (losses.hinge, 9 * W, "must lie in the problem's domain"),
        (losses.hinge, W[:1], "must have shape"),
    ],
)
def test_decompose_refuses_what_the_theorem_does_not_cover(loss, w, message):
    with pytest.raises(ValueError, match=message):
        decompose(linear_problem(loss, X, Y, domain=sets.Ball(2)), w)


MU = np.log(100 / 99) / 20


@pytest.mark.parametrize(
    ("w", "name"), [(0, "D2"), (-0.499 / MU, "D2"), (-0.501 / MU, "D1"), (-1 / MU, "D1")]
)
def test_every_answer_fails_on_one_distribution(w, name, key):
    defeat = unlearnable(lambda x, y: w, 10, key=key, trials=3)
    chances = np.array([MU, 1 - MU] if name == "D1" else [0, 1])
    x, y = np.array([1, MU]), np.array([0, -1])
    best = chances @ (x * y) / (chances @ x**2)
    assert (defeat.distribution, defeat.failures) == (name, 3)
    np.testing.assert_allclose(defeat.excess, chances @ ((w * x - y) ** 2 - (best * x - y) ** 2))


def test_least_squares_fails_unless_it_sees_the_rare_example(key):
    defeat = unlearnable(lambda x, y: np.linalg.lstsq(x, y)[0], 10, key=key, trials=1000)
    assert defeat.distribution == "D1"
    assert 985 <= defeat.failures < 1000


@pytest.mark.parametrize("answer", [np.nan, [1.0, 2.0]])
def test_the_learner_must_answer_with_one_finite_number(answer, key):
    with pytest.raises((TypeError, ValueError), match="the learner's answer"):
        unlearnable(lambda x, y: answer, 10, key=key)
