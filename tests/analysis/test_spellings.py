"""Convex functions built from pieces that are not convex, against plain float64 NumPy.

Coefficients and points are multiples of 1/2, so that ties are exact and frequent. Each program is
one spelling, and each of its cases has other coefficients. JAXCONVEX_SPELLINGS sets how many cases.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.nn import relu
from scipy.optimize import minimize
from scipy.special import exprel, xlogy

import jaxconvex as jc

CASES = int(os.environ.get("JAXCONVEX_SPELLINGS", 30))
EACH = 10 if CASES < 1000 else 50
FIRST = int(os.environ.get("JAXCONVEX_FIRST_SPELLING", 0))
D = 2


def pair(a, b):
    return jnp.stack([a, b])


# Each entry is a convex function of two affine terms in NumPy, and some ways to spell it in JAX.
PLAIN = [
    (
        lambda a, b: a,
        lambda a, b: relu(a) - relu(-a),
        lambda a, b: jnp.sign(a) * jnp.abs(a),
        lambda a, b: jnp.where(a == 0, 0, a),
        lambda a, b: jc.kinks.positive_part(a) - jc.kinks.positive_part(-a),
        lambda a, b: jnp.maximum(a, b) + jnp.minimum(a, b) - b,
        lambda a, b: a * (a > 0) + a * (a < 0),
        lambda a, b: jnp.floor(a) + a % 1,
        lambda a, b: jnp.sort(pair(a, b)).sum() - b,
        lambda a, b: jnp.maximum(a, 0) - relu(a) + a,
    ),
    (
        lambda a, b: np.maximum(a, 0) + a / 2,
        lambda a, b: 1.5 * relu(a) - 0.5 * relu(-a),
        lambda a, b: lax.cond(a > 0, lambda: 1.5 * a, lambda: a / 2),
        lambda a, b: 2 * a - jnp.clip(a, max=0) * 1.5 - relu(a) / 2,
        lambda a, b: a * (1 + jnp.sign(a) / 2),
        lambda a, b: jnp.array([0.5, 1.5])[(a >= 0).astype(int)] * a,
        lambda a, b: 2 * jc.kinks.positive_part(a) - relu(a) + a / 2,
    ),
    (
        lambda a, b: np.maximum(a, b),
        lambda a, b: (a + b + jc.kinks.absolute(a - b)) / 2,
        lambda a, b: a * (a > b) + b * (b > a) + (a == b) * (a + b) / 2,
        lambda a, b: jnp.sort(pair(a, b))[-1] * 2 - jnp.max(pair(a, b)),
        lambda a, b: a + b - pair(a, b)[jnp.argmin(pair(a, b))] * 2 + jnp.min(pair(b, a)),
        lambda a, b: 2 * lax.top_k(pair(a, b), 1)[0][0] - jc.kinks.maximum(pair(b, a)),
        lambda a, b: 2 * lax.cummax(pair(a, b))[1] - a - relu(b - a),
        lambda a, b: 2 * jax.ops.segment_max(pair(a, b), np.zeros(2, int), 1)[0] - b - relu(a - b),
        lambda a, b: (
            lax.scan(lambda c, x: (c + relu(x - c) - relu(c - x) / 2, x), a, b[None])[0]
            + relu(a - b) / 2
        ),
    ),
    (
        lambda a, b: np.logaddexp(a, 0),
        lambda a, b: relu(a) + jnp.log1p(jnp.exp(-jnp.abs(a))),
        lambda a, b: relu(a) + jnp.log1p(jnp.exp(-jnp.abs(a - 0))),
        lambda a, b: a * (a > 0) + jnp.log1p(jnp.exp(-jc.kinks.absolute(a))),
        lambda a, b: jnp.log(1 + jnp.exp(-abs(a))) + a - jnp.clip(a, max=0),
    ),
    (
        lambda a, b: np.where(abs(a) <= 1, a * a / 2, abs(a) - 0.5),
        lambda a, b: a * a / 2 - relu(abs(a) - 1) ** 2 / 2,
        lambda a, b: jnp.clip(a, -1, 1) * (a - jnp.clip(a, -1, 1) / 2),
        lambda a, b: (abs(a) < 1) * a * a / 2 + (abs(a) > 1) * (abs(a) - 0.5) + (abs(a) == 1) / 2,
    ),
    (
        lambda a, b: np.hypot(a, b),
        lambda a, b: 2 * jnp.linalg.norm(pair(a, b)) - jnp.hypot(a, b),
        lambda a, b: 2 * jc.kinks.l2_norm(pair(a, b)) - jnp.sqrt(a * a + b**2),
        lambda a, b: jnp.maximum(jnp.sqrt(pair(a, b) @ jnp.eye(2) @ pair(a, b)), a),
        lambda a, b: relu(jnp.linalg.norm(pair(a, b)) - a) - relu(-a) + relu(a),
    ),
]

# No first derivative decides these ties, so only certificates are held to them.
HARD = [
    (
        lambda a, b: a,
        lambda a, b: jnp.where(a * a > 0, a, 0),
        lambda a, b: relu(3 * a) / 3 - relu(-(a + 0.1) + 0.1),
    ),
    (
        lambda a, b: np.maximum(a, 0) + a / 2,
        lambda a, b: jnp.where(a**3 > 0, 1.5 * a, jnp.where(a**3 < 0, a / 2, 0)),
    ),
]


def guarded_exprel(z, width):
    small = jnp.abs(z) < width
    return jnp.where(small, 1, jnp.expm1(z) / jnp.where(small, 1, z))


# Inside each guard the slope is 0, and the value is within 1e-6 of the plain function's.
TOLERANT = [
    (
        lambda a, b: exprel(a),
        lambda a, b: guarded_exprel(a, 1e-8),
        lambda a, b: guarded_exprel(a, 1e-6),
    ),
    (lambda a, b: a, lambda a, b: jnp.where(abs(a) < 1e-6, 0, a), lambda a, b: a * (a * a > 1e-14)),
]

# These are convex where their term is at least 0, and each is given an entry of w on [0, 2].
ON_A_BOX = [
    (lambda a, b: (a - 1) ** 2, lambda a, b: (abs(a) - 1) ** 2, lambda a, b: (relu(a) - 1) ** 2),
    (lambda a, b: -a, lambda a, b: -abs(a), lambda a, b: -jnp.minimum(relu(a), 2)),
]
GUARDED = [
    (
        lambda a, b: xlogy(a, a),
        lambda a, b: jnp.where(a == 0, 0, a * jnp.log(jnp.where(a == 0, 1, a))),
        lambda a, b: jnp.where(a > 0, a * jnp.log(jnp.where(a > 0, a, 1)), 0),
    ),
    (lambda a, b: -np.sqrt(a), lambda a, b: jnp.where(a > 0, -jnp.sqrt(jnp.where(a > 0, a, 1)), 0)),
]


class Spelling:
    """A sum or a maximum of some terms, plus a quadratic."""

    def __init__(self, rng, free, on_box=()):
        kinds = [free[i] for i in rng.integers(len(free), size=rng.integers(1, 4))]
        kinds += [on_box[i] for i in rng.integers(len(on_box), size=D)] if on_box else []
        self.plain = [kind[0] for kind in kinds]
        self.spelt = [kind[rng.integers(1, len(kind))] for kind in kinds]
        self.on_box, self.takes_largest = bool(on_box), rng.random() < 0.3

    def coefficients(self, rng):
        """Each term is 0 at 0 more often than not."""
        count = len(self.plain)
        rows = rng.integers(-2, 3, (count, 2, D)) / 2
        shifts = rng.integers(-2, 3, (count, 2)) / 2 * (rng.random((count, 1)) < 0.4)
        if self.on_box:
            rows[-D:, 0], shifts[-D:] = np.eye(D), 0
        return rows, shifts, rng.integers(-2, 3, D) / 2, rng.integers(0, 2) / 2

    def __call__(self, w, coefficients):
        rows, shifts, tilt, bend = coefficients
        first, *rest = (f(*z) for f, z in zip(self.spelt, rows @ w + shifts, strict=True))
        for term in rest:
            first = term + relu(first - term) if self.takes_largest else first + term
        return first + tilt @ w + bend * w @ w

    def exact(self, points, coefficients):
        rows, shifts, tilt, bend = coefficients
        points = np.asarray(points, float)
        scores = np.einsum("kjd,...d->kj...", rows, points)
        scores += shifts.reshape(-1, 2, *[1] * (points.ndim - 1))
        terms = [f(*z) for f, z in zip(self.plain, scores, strict=True)]
        joined = np.max(terms, 0) if self.takes_largest else np.sum(terms, 0)
        return joined + points @ tilt + bend * np.sum(points**2, -1)


def lattice(low, high, step):
    line = np.arange(low, high + step / 2, step)
    return np.stack(np.meshgrid(*[line] * D), -1).reshape(-1, D)


SEEDS = range(FIRST, FIRST + CASES // EACH)
# Unless a number of cases is asked for, only the first spelling is quick.
SLOW_SEEDS = () if "JAXCONVEX_SPELLINGS" in os.environ else ("1", "2")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_subgradient_inequality_holds_at_exact_ties(seed):
    rng = np.random.default_rng([0, seed])
    f = Spelling(rng, PLAIN, ON_A_BOX * (seed % 3 == 2))
    low, high = (0, 2) if f.on_box else (-1, 1)
    points = lattice(low, high, 0.5)
    one_step = jc.gd(1.0, output="last", project=False)

    def slope(w, coefficients):
        if not f.on_box:
            return jc.subgradient(f)(w, coefficients)
        box = jc.sets.Box(low, high)
        return w - jc.minimize(f, w, one_step, steps=1, domain=box, args=(coefficients,)).w

    slopes_at = jax.jit(lambda points, c: lax.map(lambda w: slope(w, c), points))
    for _ in range(EACH):
        coefficients = f.coefficients(rng)
        slopes = np.asarray(slopes_at(points, coefficients), float)
        moves = rng.normal(size=(64, 1, D)) * np.geomspace(0.01, 2, 64)[:, None, None]
        others = np.clip(points + moves, low, high) if f.on_box else points + moves
        tangents = f.exact(points, coefficients) + np.sum(slopes * (others - points), -1)
        assert np.all(tangents <= f.exact(others, coefficients) + 2e-5)


def floor_of(kind, f, box, coefficients):
    """A certified floor from a start at 0, and the point that was found."""
    start = jnp.zeros(D)
    if kind == "optimum":
        given = jax.tree.map(jnp.asarray, coefficients)
        best = jc.optimum(jc.Problem(lambda w: f(w, given), None, start, domain=box, convex=True))
        return best.lower, best.w
    method, steps = (jc.ellipsoid(tol=1e-3), None) if kind == "cuts" else (jc.frank_wolfe(), 30)
    run = jc.minimize(f, start, method, steps=steps, domain=box, args=(coefficients,))
    assert np.isfinite(run.w).all() or run.status == jc.Status.DIVERGED
    return float(run.lower_bound), run.w


@pytest.mark.slow_cases(*SLOW_SEEDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_every_certified_floor_is_under_the_least_value(seed):
    rng = np.random.default_rng([1, seed])
    f = Spelling(rng, PLAIN + 2 * HARD, (ON_A_BOX + GUARDED) * (seed // 2 % 2))
    low, high = (0.0, 2.0) if f.on_box else (-2.0, 2.0)
    kind = "optimum" if seed % 16 == 15 else "tangents" if seed % 3 == 1 else "cuts"
    # A floor of -inf would pass too. Next to a slope that is infinite, one tangent says little.
    gaps = gaps_under_the_least_value(kind, f, rng, low, high)
    assert gaps.min() >= -1e-12
    assert np.median(gaps) < (np.inf if kind == "tangents" else 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_floor_rests_on_the_slope_inside_a_guard_with_a_tolerance(seed):
    rng = np.random.default_rng([2, seed])
    f = Spelling(rng, TOLERANT)
    with jax.enable_x64():
        kind = "optimum" if seed % 16 == 15 else "cuts" if seed % 3 == 1 else "tangents"
        gaps = gaps_under_the_least_value(kind, f, rng, -2.0, 2.0)
    assert gaps.min() >= -1e-5
    assert np.median(gaps) < np.inf


def gaps_under_the_least_value(kind, f, rng, low, high):
    gaps = []
    for _ in range(EACH):
        coefficients = f.coefficients(rng)
        floor, w = floor_of(kind, f, jc.sets.Box(low, high), coefficients)
        points = np.vstack([lattice(low, high, 1 / 32), np.clip(w, low, high)])
        nearest = points[np.nanargmin(f.exact(points, coefficients))]
        options = {"xatol": 1e-10, "fatol": 1e-13}
        bounds = [(low, high)] * D
        least = minimize(
            f.exact, nearest, (coefficients,), "Nelder-Mead", bounds=bounds, options=options
        )
        gaps.append(least.fun - floor)
    return np.array(gaps)
