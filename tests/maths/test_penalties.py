import cvxpy as cp
import jax
import numpy as np
import pytest

from jaxconvex.maths.penalties import L1, ElasticNet, GroupLasso, Indicator
from jaxconvex.maths.sets import Ball, Box, L1Ball

X = np.array([3.0, -0.2, -1.5, 0.1])
CASES = {
    "l1": (L1(0.5), lambda u: 0.5 * cp.norm1(u)),
    "ridge": (ElasticNet(0, 2), lambda u: cp.sum_squares(u)),
    "net": (ElasticNet(0.5, 2), lambda u: 0.5 * cp.norm1(u) + cp.sum_squares(u)),
    "groups": (GroupLasso(1, list("abab")), lambda u: cp.norm(u[::2]) + cp.norm(u[1::2])),
}
DOMAINS = [
    (Ball(0.5), lambda u: [cp.norm(u) <= 0.5]),
    (Ball(0.5, 1), lambda u: [cp.norm(u - 1) <= 0.5]),
    (Box(0.2, 1), lambda u: [u >= 0.2, u <= 1]),
]


@jax.jit
def answers(penalty, x):
    return penalty(x), penalty.prox(x, 0.7), penalty.floor_with_slope(x, 2.0)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_cvxpy(name, x64):
    penalty, h = CASES[name]
    value, step, tilted = answers(penalty, X)
    u = cp.Variable(4)
    assert value == pytest.approx(h(cp.Constant(X)).value)
    least = cp.Problem(cp.Minimize(X @ u + h(u)), [h(u) <= 2]).solve(cp.CLARABEL)
    assert 2 * least <= tilted <= least + 1e-6

    proximal = cp.Minimize(0.7 * h(u) + cp.sum_squares(u - X) / 2)
    cp.Problem(proximal).solve(cp.CLARABEL)
    np.testing.assert_allclose(step, u.value, atol=2e-4)
    for domain, constraints in DOMAINS:
        if penalty.commutes_with(domain):
            cp.Problem(proximal, constraints(u)).solve(cp.CLARABEL)
            np.testing.assert_allclose(
                jax.jit(type(domain).project)(domain, step), u.value, atol=2e-4
            )


@pytest.mark.parametrize("size", [1e-30, 1e19, 1e37])
@pytest.mark.parametrize(("name", "expected"), [("l1", 3.5), ("groups", 5)])
def test_extreme_scales(name, expected, size):
    x = np.float32([3, 0, 4, 0]) * size
    value, step, tilted = answers(CASES[name][0], x)
    np.testing.assert_allclose(value, expected * size, rtol=1e-6)
    np.testing.assert_allclose(step, x * (size > 1), rtol=1e-6)
    assert not np.isnan(tilted)


@pytest.mark.parametrize("name", ["l1", "groups"])
def test_nan_is_never_hidden(name):
    assert all(np.isnan(a).any() for a in answers(CASES[name][0], np.float32([0, np.nan, 0, 0])))


def test_a_zero_group_has_zero_gradients():
    penalty, x = CASES["groups"][0], np.float32([3, 0, 4, 0])
    slope, by_step = jax.jit(lambda x: (jax.grad(penalty)(x), jax.jacrev(penalty.prox, 1)(x, 1.0)))(
        x
    )
    np.testing.assert_allclose(slope, [0.6, 0, 0.8, 0], rtol=1e-6)
    np.testing.assert_allclose(by_step, -slope, rtol=1e-6)


def test_an_indicator_projects_a_pytree():
    penalty, w = Indicator(L1Ball(1)), {"a": 3.0, "b": -0.5}
    outside, step = jax.jit(lambda w: (penalty(w), penalty.prox(w, 9.0)))(w)
    assert (outside, step, jax.jit(penalty)(step)) == (np.inf, {"a": 1, "b": 0}, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: L1(-1), "strength"),
        (lambda: ElasticNet(1, -1), "l2"),
        (lambda: L1(1).prox(X, -1), "step"),
        (lambda: GroupLasso(1, [0, 1])(X), "groups labels 2 entries, but w has 4"),
        (lambda: Indicator(1.0), "region must be a set"),
    ],
)
def test_bad_arguments_name_themselves(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
