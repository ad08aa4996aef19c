"""Proofs for matrices, entropies and losses as they are usually written, and their near misses."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy.special import entr, xlogy
from numpy.testing import assert_allclose
from pytest import approx

from jaxconvex.analysis import analyze, quadratics, subgradient
from jaxconvex.maths import sets

pytestmark = pytest.mark.usefixtures("x64", "quick_compile")

norm, inf = jnp.linalg.norm, np.inf
rng = np.random.default_rng(0)
A = rng.integers(-3, 4, size=(6, 2)).astype(float)
LABELS = np.array([0, 1, 1, 0, 1, 0.0])
GRAM = A @ A.T
W0, U0 = np.zeros(6), np.zeros((3, 2))
BALL, BOX = sets.Ball(2.0), sets.Box(0.0, 1.0)

FORMS = {
    "dots": lambda w, q: w @ q @ w,
    "scaled": lambda w, q: 0.1 * (w - 0.3) @ q @ (w - 0.3) * 10,
    "summed": lambda w, q: jnp.sum(w * (q @ w)),
    "einsum": lambda w, q: jnp.einsum("i,ij,j", w, q, w),
}


def constants(found):
    return found.lipschitz, found.smoothness, found.lower, found.upper


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_singular_gram_matrix_is_proved_and_one_unit_in_the_last_place_less_is_not(form):
    found = analyze(form, W0, args=(GRAM,))
    assert (found.curvature, found.smoothness) == ("convex", approx(2 * np.linalg.norm(GRAM, 2)))
    assert analyze(form, W0, args=(-GRAM,)).curvature == "concave"
    dented = GRAM.copy()
    dented[5, 5] = np.nextafter(GRAM[5, 5], 0)
    assert analyze(form, W0, args=(dented,)).curvature == "unknown"


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 1], [1 + 2**-52, 1]],  # Its symmetric part rounds to a semidefinite matrix.
        [[1, 1, 1e-17], [1, 1, 0], [1e-17, 0, 1]],  # Its rows' sums round to a dominant diagonal.
        [[0, 1e-300], [0, 1]],
    ],
)
def test_rounding_does_not_make_a_matrix_semidefinite(matrix):
    found = analyze(FORMS["dots"], np.zeros(len(matrix)), args=(np.array(matrix),))
    assert found.curvature == "unknown"


def has_no_negative_minor(matrix):
    """Sylvester's criterion for a symmetric matrix of order 3, in exact fractions."""
    (a, b, c), (_, d, e), (_, _, f) = ([Fraction(x) for x in row] for row in matrix)
    determinant = a * d * f + 2 * b * c * e - a * e * e - d * c * c - f * b * b
    return min(a, d, f, a * d - b * b, a * f - c * c, d * f - e * e, determinant) >= 0


def test_the_exact_test_agrees_with_sylvesters_criterion():
    draw = np.random.default_rng(1)
    factors = draw.integers(-3, 4, (300, 3, 2)) * draw.choice([1, 0.1, 0.7], (300, 1, 1))
    grams = factors @ factors.transpose(0, 2, 1)
    expected = [has_no_negative_minor(gram) for gram in grams]
    assert [quadratics.is_semidefinite(gram) for gram in grams] == expected
    assert 100 < sum(expected) < 280


def test_a_large_gram_matrix_is_decided_within_the_limit_on_work(monkeypatch):
    factor = np.random.default_rng(2).integers(-3, 4, (80, 20)).astype(float)
    assert quadratics.is_semidefinite(factor @ factor.T)
    assert not quadratics.is_semidefinite(factor @ factor.T - np.diag(np.arange(80) == 79))
    monkeypatch.setattr(quadratics, "_WORK_LIMIT", 1000)
    assert not quadratics.is_semidefinite(factor @ factor.T)


@pytest.mark.parametrize(
    ("order", "lipschitz"), [("nuc", 2**0.5), (2, 1), ("fro", 1), (1, 3**0.5), (inf, 2**0.5)]
)
def test_matrix_norms(order, lipschitz):
    found = analyze(lambda u: norm(u, order), U0, domain=BALL)
    assert found.curvature == "convex"
    assert constants(found) == approx((lipschitz, inf, 0, 2 * lipschitz))

    kinks = np.array([U0, np.eye(3, 2), np.ones((3, 2))])
    slopes = np.asarray(jax.jit(jax.vmap(subgradient(lambda u: norm(u, order))))(kinks))
    others = np.concatenate([rng.normal(size=(200, 3, 2)), 2 * kinks])
    for u, slope in zip(kinks, slopes, strict=True):
        tangent = np.linalg.norm(u, order) + ((others - u) * slope).sum((1, 2))
        assert (tangent <= np.linalg.norm(others, order, axis=(1, 2)) + 1e-12).all()


def test_the_sum_of_a_gram_matrix():
    found = analyze(lambda u: (u @ u.T).sum(), U0, domain=BALL)
    assert (found.curvature, constants(found)) == ("convex", approx((12, 6, 0, 12)))
    by_row = analyze(lambda u, z: ((u - z).T @ (u - z)).mean(), U0, rows=A)
    assert (by_row.curvature, by_row.smoothness) == ("convex", approx(1))


ENTROPIES = {
    "plain": lambda w: jnp.sum(w * jnp.log(w)),
    "negated": lambda w: -jnp.sum(-w * jnp.log(w)),
    "dot": lambda w: w @ jnp.log2(w) * np.log(2),
    "xlogy": lambda w: xlogy(w, w).sum(),
    "entr": lambda w: -entr(w).sum(),
    "where": lambda w: jnp.where(w > 0, w * jnp.log(w), 0).sum(),
}


@pytest.mark.parametrize("f", ENTROPIES.values(), ids=ENTROPIES)
def test_the_negative_entropy(f):
    found = analyze(f, W0, domain=BOX)
    assert (found.curvature, constants(found)) == ("convex", approx((inf, inf, -6 / np.e, 0)))
    inside = analyze(f, W0, domain=sets.Box(0.25, 1.0))
    assert (inside.lipschitz, inside.smoothness) == approx((6**0.5, 4))
    assert analyze(f, W0).curvature == "unknown"
    slope = jax.jit(subgradient(f))(np.array([0, 0.5]))
    assert not np.isfinite(slope[0]) and slope[1] == approx(1 - np.log(2))


def test_a_divergence_from_a_fixed_distribution():
    found = analyze(lambda w: w @ jnp.log(w / (1 + LABELS)), W0, domain=sets.Simplex())
    assert found.curvature == "convex"


def test_hypot_is_a_norm():
    found = analyze(lambda w: jnp.hypot(w[0], w[1]), W0, domain=BALL)
    assert (found.curvature, constants(found)) == ("convex", approx((1, inf, 0, 2)))
    by_row = analyze(lambda w, z: jnp.hypot(z @ w[:2], np.array([1, 2])).sum(), W0, rows=A)
    assert (by_row.curvature, by_row.lower) == ("convex", 3)


@pytest.mark.parametrize("delta", [0.1, 1.0, 1.35])
def test_optaxs_huber_loss(delta):
    def loss(w, z):
        return optax.losses.huber_loss(z[0] @ w, z[1], delta=delta)

    found = analyze(loss, np.zeros(2), rows=(A, LABELS))
    longest = np.linalg.norm(A, axis=1).max()
    assert found.curvature == "convex"
    assert constants(found) == approx((delta * longest, longest**2, 0, inf))


def cross_entropy(s, y):
    p = 1 / (1 + jnp.exp(-s))
    return -(y * jnp.log(p) + (1 - y) * jnp.log(1 - p))


def test_the_textbook_cross_entropy():
    found = analyze(lambda w, z: cross_entropy(z[0] @ w, z[1]), np.zeros(2), rows=(A, LABELS))
    longest = np.linalg.norm(A, axis=1).max()
    assert found.curvature == "convex"
    assert constants(found) == approx((longest, longest**2 / 4, 0, inf))

    scores = np.float32([-60, 0, 15])
    slopes = jax.jit(jax.vmap(subgradient(cross_entropy)))(scores, np.float32([1, 1, 0]))
    assert_allclose(slopes, [-1, -0.5, 1], rtol=1e-6)


def hypot(a, b):
    return a * b


def pulled_back(w):
    _, pull = jax.vjp(lambda x: jnp.hypot(x, 1.0), w[0])
    return pull(w[1])[0]


def hides_a_nan(w):
    shifted = w * jnp.log(w) + 1
    return jnp.where(shifted > 0, shifted, 0).sum()


NEAR_MISSES = {
    "least singular value": lambda w: norm(w.reshape(3, 2), -2),
    "second singular value": lambda w: jnp.linalg.svdvals(w.reshape(3, 2))[1],
    "a nuclear norm of squares": lambda w: norm(w.reshape(3, 2) ** 2, "nuc"),
    "a matrix squared": lambda w: (w[:4].reshape(2, 2) @ w[:4].reshape(2, 2)).sum(),
    "one row of a gram matrix": lambda w: (w.reshape(3, 2) @ w.reshape(3, 2).T).sum(1)[0],
    "another's logarithm": lambda w: xlogy(w, w[::-1]).sum(),
    "a step at 0": lambda w: jnp.where(w > 0, w * jnp.log(w), -1).sum(),
    "a test of 0 log 0": hides_a_nan,
    "hypot of a parabola": lambda w: jnp.hypot(w[0] ** 2 - 0.5, w[1]),
    "a namesake of hypot": lambda w: jax.jit(hypot)(w[0], w[1]),
    "a derivative of hypot": pulled_back,
    "huber with a shallow tail": lambda w: (
        jnp.minimum(w, 0.5) ** 2 / 2 + 0.49 * (w - jnp.minimum(w, 0.5))
    ).sum(),
    "not a sigmoid": lambda w: -jnp.log(1 - 1 / (2 + jnp.exp(4 - 9 * w[0]))),
}


@pytest.mark.parametrize("f", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_a_near_miss_is_not_proved(f):
    assert analyze(f, W0, domain=BOX).curvature == "unknown"


def test_a_tie_at_the_edge_of_the_domain_counts_the_slope_outside():
    def f(w):
        capped = jnp.minimum(w, 0)
        return capped * capped + 10 * (w - capped)

    assert analyze(f, 0.0, domain=sets.Box(-1.0, 0.0)).lipschitz >= subgradient(f)(0.0) == 5
