"""Each condition holds on random problems of its class, and is an equality on the extreme ones.

An equality at random points fixes every term, so no coefficient can change unnoticed.
"""

import numpy as np
import pytest

from jaxconvex.worstcase.classes import functions, metrics, noise, quadratics, sets, starts, sums
from jaxconvex.worstcase.classes.points import Draw, Feasible, Step, Triple

BETA, MU, D = 3.0, 0.7, 4


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def room(statement):
    return statement.right - statement.left


def on_quadratic(curvatures, rng):
    """Two points of a quadratic with these eigenvalues."""
    tilt = rng.normal(size=D)
    points = rng.normal(size=(2, D))
    return [Triple(x, curvatures * x + tilt, curvatures @ x**2 / 2 + tilt @ x) for x in points]


@pytest.mark.parametrize(
    ("condition", "constants", "extreme", "allowed"),
    [
        (functions.convex, {}, [0], (0, 9)),
        (functions.strongly_convex, {"mu": MU}, [MU], (MU, 9)),
        (functions.smooth_convex, {"beta": BETA}, [0, BETA], (0, BETA)),
        (functions.smooth_strongly_convex, {"beta": BETA, "mu": MU}, [MU, BETA], (MU, BETA)),
        (functions.under_parabola, {"beta": BETA}, [BETA], (0, BETA)),
        (functions.lipschitz_gradient, {"beta": BETA}, [BETA], (0, BETA)),
        (functions.cocoercive, {"beta": BETA, "mu": MU}, [MU, BETA], (MU, BETA)),
        (functions.smooth, {"beta": BETA}, [-BETA, BETA], (-BETA, BETA)),
    ],
)
def test_conditions_on_pairs_of_points(condition, constants, extreme, allowed, rng):
    for _ in range(20):
        tight = condition(*on_quadratic(rng.choice(extreme, D), rng), **constants)
        assert room(tight) == pytest.approx(0, abs=1e-12)
        assert room(condition(*on_quadratic(rng.uniform(*allowed, D), rng), **constants)) > 0


def test_conditions_on_the_least_value(rng):
    """A step of 1 / beta is sure to gain all the excess of the steepest parabola."""
    star = Triple(rng.normal(size=D), np.zeros(D), 1.3)
    move = rng.normal(size=D)
    for curvature, left in ((BETA, 0), (BETA / 2, 0.5)):
        excess = curvature / 2 * move @ move
        point = Triple(star.x + move, curvature * move, star.f + excess)
        assert room(functions.room_to_descend(point, star, beta=BETA)) == pytest.approx(
            left * excess, abs=1e-12
        )
        assert room(functions.above_least(point, star)) == pytest.approx(excess)


def test_conditions_on_quadratics(rng):
    """They are equations, which a field of gradients that turns, or another spectrum, breaks."""
    axes, _ = np.linalg.qr(rng.normal(size=(D, D)))
    curvatures, tilt = rng.uniform(MU, BETA, D), rng.normal(size=D)
    hessian = axes * curvatures @ axes.T
    root = axes * np.sqrt((curvatures - MU) * (BETA - curvatures)) @ axes.T
    a, b, star = (
        Triple(x, hessian @ x + tilt, x @ hessian @ x / 2 + tilt @ x)
        for x in rng.normal(size=(3, D))
    )
    rooted = [quadratics.Rooted(p.x, p.g, root @ (p.x - star.x)) for p in (a, b)]
    assert room(quadratics.trapezium(a, star)) == pytest.approx(0, abs=1e-12)
    assert room(quadratics.symmetric(a, b, star)) == pytest.approx(0, abs=1e-12)
    assert room(quadratics.spectrum(*rooted, star, beta=BETA, mu=MU)) == pytest.approx(0, abs=1e-12)

    turned = a._replace(g=a.g + np.roll(a.x, 1))
    assert abs(room(quadratics.trapezium(turned, star))) > 1e-3
    assert abs(room(quadratics.symmetric(turned, b, star))) > 1e-3
    assert abs(room(quadratics.spectrum(*rooted, star, beta=2 * BETA, mu=MU))) > 1e-3


def test_conditions_that_limit_a_number(rng):
    u, v = rng.normal(size=(2, D))
    assert room(starts.within_diameter(u, v, D=5.0)) == pytest.approx(25 - (u - v) @ (u - v))
    assert room(starts.small_excess(0.5, gap=3.0)) == 2.5
    assert room(starts.limited_start(0.25)) == 0.75
    assert room(sums.noise_at_minimiser(2.0, sigma_star=3.0)) == 7
    assert room(sums.noise_anywhere(2.0, sigma=3.0)) == 7
    assert room(metrics.no_more_than(2.0, 7.0)) == 5


def test_conditions_on_a_linear_minimiser(rng):
    """The domain is a cube. With a linear h, the direction has lost 0.3 times its slope."""
    direction, slope = rng.normal(size=(2, D))
    corner, inner = -np.sign(direction), rng.uniform(-1, 1, D)
    descent = direction @ inner + np.abs(direction).sum()
    member = Feasible(inner, slope @ inner)
    assert room(sets.linear_minimiser(Step(corner, 0.0, direction, 0.0), member)) == pytest.approx(
        descent
    )
    shifted = Step(corner, slope @ corner, direction - 0.3 * slope, 0.3)
    assert room(sets.shifted_minimiser(shifted, member)) == pytest.approx(descent)


def test_conditions_on_lengths(rng):
    x, y = rng.normal(size=(2, D))
    for factor in (1, 2):
        slope = functions.lipschitz(Triple(y, x, 1.0), rho=factor * np.linalg.norm(x))
        assert room(slope) == pytest.approx((factor**2 - 1) * x @ x)
        start = starts.near_start(x, y, B=factor * np.linalg.norm(x - y))
        assert room(start) == pytest.approx((factor**2 - 1) * (x - y) @ (x - y))


def test_conditions_on_draws_hold_in_the_mean_over_every_batch(rng):
    rows = rng.normal(size=(3, D))
    rows *= 2 / np.linalg.norm(rows, axis=1, keepdims=True)
    mean, earlier = rows.mean(0), rng.normal(size=D)
    sigma = np.sqrt(rows.var(0).sum())
    draws = [Draw((a + b + c) / 3 - mean, mean) for a in rows for b in rows for c in rows]

    def expected(condition, *args, **constants):
        return np.mean([room(condition(draw, *args, **constants)) for draw in draws])

    assert expected(noise.unbiased, earlier) == pytest.approx(0, abs=1e-12)
    assert room(noise.unbiased(draws[0], earlier)) != pytest.approx(0)
    assert expected(noise.lipschitz_draw, rho=2, batch=3) == pytest.approx(0, abs=1e-12)
    assert expected(noise.lipschitz_draw, rho=3, batch=3) == pytest.approx(5)
    assert expected(noise.variance, sigma=sigma, batch=3) == pytest.approx(0, abs=1e-12)
    assert expected(noise.variance, sigma=2 * sigma, batch=3) == pytest.approx(3 * sigma**2)


def test_conditions_on_a_half_space(rng):
    """The domain is x[0] >= 1. They are equalities on its edge."""
    y, u, star = rng.normal(size=(3, D))
    y[0], star[0], normal = -2, 1, np.eye(D)[0]
    step = Step(np.append(1, y[1:]), 0.0, y, 0.0)
    for depth in (0, 0.5):
        member = Feasible(np.append(1 + depth, u[1:]), 0.0)
        assert room(sets.projection(step, member)) == pytest.approx(3 * depth)
        optimal = sets.optimal_on_set(member, Triple(star, 2 * normal, 1.0))
        assert room(optimal) == pytest.approx(2 * depth)


def test_conditions_on_a_penalty(rng):
    """h is the l1 norm. They are equalities within one orthant."""
    y, u, star = rng.uniform(1, 2, (3, D))
    step = Step(y - 0.3, np.sum(y - 0.3), y, 0.3)
    for sign, gap in ((1, 0), (-1, 2 * u.sum())):
        member = Feasible(sign * u, u.sum())
        assert room(sets.proximal_step(step, member)) == pytest.approx(0.3 * gap, abs=1e-12)
        optimal = sets.optimal(member, Triple(star, -np.ones(D), 5.0), Feasible(star, star.sum()))
        assert room(optimal) == pytest.approx(gap, abs=1e-12)


def test_the_metrics():
    answer = Triple(np.array([4.0, 6.0]), np.array([1.0, 1.0]), 7.0)
    star = Triple(np.array([1.0, 2.0]), np.array([3.0, 0.0]), 4.0)
    found = {name: metric.of(answer, star) for name, metric in list(metrics.METRICS.items())[:3]}
    assert found == {"excess risk": 3, "squared distance": 25, "squared gradient": 2}
