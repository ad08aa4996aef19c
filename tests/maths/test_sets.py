from functools import partial

import chex
import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxconvex.maths.sets import Ball, Box, Halfspace, L1Ball, Simplex, Whole

C = np.array([1.0, -2.0, 0.5])
LOW, HIGH = np.array([-1.0, 0.0, 2.0]), np.array([1.0, 0.0, 3.0])
CORNERS = np.array(np.meshgrid(*zip(LOW, HIGH, strict=True))).reshape(3, -1).T
POINTS = np.r_[np.random.default_rng(0).normal(size=(3, 3)) * [[0.3], [1], [9]], [[2, 2, -2], C]]


def farthest_of(vertices):
    return lambda x: np.linalg.norm(vertices - x, axis=1).max()


CASES = {
    "whole": (Whole(), lambda u: [], lambda x: np.inf),
    "ball": (Ball(2, C), lambda u: [cp.norm(u - C) <= 2], lambda x: 2 + np.linalg.norm(x - C)),
    "box": (Box(LOW, HIGH), lambda u: [u >= LOW, u <= HIGH], farthest_of(CORNERS)),
    "halfspace": (Halfspace(C, 1), lambda u: [C @ u <= 1], lambda x: np.inf),
    "l1": (L1Ball(1), lambda u: [cp.norm1(u) <= 1], farthest_of(np.r_[np.eye(3), -np.eye(3)])),
    "simplex": (Simplex(2), lambda u: [u >= 0, cp.sum(u) == 2], farthest_of(2 * np.eye(3))),
}


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def answers(region, x):
    nearest = region.project(x)
    return (
        nearest,
        region.contains(x),
        region.contains(nearest),
        region.support(x),
        region.farthest(x),
    )


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_cvxpy(quick_compile, name, x64):
    region, constraints, farthest = CASES[name]
    u, p = cp.Variable(3), cp.Parameter(3)
    projection = cp.Problem(cp.Minimize(cp.sum_squares(u - p)), constraints(u))
    support = cp.Problem(cp.Maximize(p @ u), constraints(u))
    for p.value, *got in zip(POINTS, *map(np.asarray, answers(region, POINTS)), strict=True):
        nearest, inside, lands_inside, height, distance = got
        assert inside == (projection.solve(cp.CLARABEL) < 1e-7)
        np.testing.assert_allclose(nearest, u.value, atol=2e-4)
        assert lands_inside
        assert height == pytest.approx(support.solve(cp.CLARABEL), abs=1e-6)
        assert distance == pytest.approx(farthest(p.value))


project = jax.jit(lambda region, x: region.project(x))


@pytest.mark.parametrize(
    ("region", "x", "expected"),
    [
        (Ball(1), [3e19, 4e19], [0.6, 0.8]),
        (Ball(1), [2.4e38, 3.2e38], [0.6, 0.8]),
        (Ball(1e-30), [3e-25, 4e-25], [0.6e-30, 0.8e-30]),
        (Ball(1e-25), [3e15, 4e15], [0.6e-25, 0.8e-25]),
        (Ball(1e30), [3e19, 4e19], [3e19, 4e19]),
        (Ball(0), [3, 4], [0, 0]),
        (Ball(0), [0, 0], [0, 0]),
        (L1Ball(1), [3e38, -3e38], [0.5, -0.5]),
        (L1Ball(0), [3, 4], [0, 0]),
        (Simplex(), [3e38, -3e38], [1, 0]),
        (Simplex(1e-30), [1e10, 1e10], [0.5e-30, 0.5e-30]),
        (Halfspace([3e25, 4e25], 5e25), [3, 4], [0.6, 0.8]),
        (Halfspace([3e-25, 4e-25], 5e-25), [3, 4], [0.6, 0.8]),
    ],
)
def test_extreme_scales(region, x, expected):
    np.testing.assert_allclose(project(region, np.float32(x)), expected, rtol=2e-6)


@pytest.mark.parametrize("region", [Ball(1e3, [600, 800]), Halfspace([3, 4], 1), Simplex()])
def test_a_projection_is_a_member_despite_cancellation(region):
    x = np.random.default_rng(0).normal(size=(500, 2)) + np.outer(np.geomspace(1, 1e5, 500), [3, 4])
    assert answers(region, np.float32(np.r_[x, -x]))[2].all()


def test_membership():
    contains = jax.jit(Ball(1).contains)
    assert not any(contains(np.float32([x, x])) for x in (0.7072, 3e38, np.inf, np.nan))
    assert contains(np.float32([0, 1.05]), 0.1)


@pytest.mark.parametrize("kind", [Ball, L1Ball, Simplex])
def test_gradients_are_finite_and_a_traced_negative_size_is_nan(kind):
    @jax.jit
    def probe(size, x):
        region = kind(size)
        slopes = jax.jacrev(lambda size, x: kind(size).project(x), (0, 1))(size, x)
        return slopes, (region.project(x), region.support(x), region.farthest(x))

    for size in (0.0, 1.0):
        for x in ([0, 0], [1, 0], [1, 1], [3e19, 4e19], [1e-30, 0]):
            chex.assert_tree_all_finite(probe(size, np.float32(x)))
    assert all(np.isnan(a).all() for a in probe(-1.0, np.float32([3, 4]))[1])
    assert all(np.isnan(a).any() for a in probe(1.0, np.float32([3, np.nan]))[1])
    line = np.array([1, -1]) if kind is not Ball else np.array([1, -1]) * 0.5**0.25
    np.testing.assert_allclose(probe(1.0, np.float32([1, 1]))[0][1], np.outer(line, line) / 2, 1e-5)


def test_a_box_of_pytrees_works_under_jit():
    w = {"b": -3.0, "w": np.float32([-3, 3])}
    lower = {"b": -np.inf, "w": np.zeros(2)}
    upper = jnp.ones(())
    for got in (project(Box(lower, 1), w), jax.jit(lambda w: Box(lower, upper).project(w))(w)):
        assert (got["b"], got["w"].tolist()) == (-3, [0, 1])
    assert np.isnan(jax.jit(lambda low: Box(low, 0).support(1.0))(1.0))


def test_a_halfspace_is_built_inside_jit_from_an_outer_array():
    normal = jnp.array([0.0, 2.0])
    assert jax.jit(lambda w: Halfspace(normal, 2).project(w))(np.float32([5, 5])).tolist() == [5, 1]


def test_building_a_set_from_numbers_creates_no_array():
    with jax.transfer_guard("disallow_explicit"):
        built = Ball(1, [0, 1]), Box(0, [1, 2]), Halfspace([1, 2], 0), L1Ball(1), Simplex()
    assert {type(leaf) for leaf in jax.tree.leaves(built)} == {float, np.ndarray}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Ball(-1), "radius must be at least 0"),
        (lambda: Ball(1, [0, np.nan]), "center must be finite"),
        (lambda: Ball(1, C).project(np.zeros(2)), "center has 3 entries, but w has 2"),
        (lambda: L1Ball(np.inf), "radius must be finite"),
        (lambda: Simplex(-1), "total"),
        (lambda: Box(1, 0), "lower <= upper"),
        (lambda: Box(np.inf, np.inf), "lower <= upper"),
        (lambda: Box(0, np.nan), "upper must not hold NaN"),
        (lambda: Box(0, None), "upper must hold real numbers"),
        (lambda: Box([0, 0], C), "lower has 2 entries, but upper has 3"),
        (lambda: Halfspace([0, 0], 1), "must not be zero"),
    ],
)
def test_bad_arguments_name_themselves(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
