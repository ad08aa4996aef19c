"""A true property survives, a slightly false one does not, and NumPy confirms each witness."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxconvex.counterexamples import checks
from jaxconvex.maths import sets
from jaxconvex.problems import losses

RNG = np.random.default_rng(0)
ROTATION = np.linalg.qr(RNG.normal(size=(40, 40)))[0]
ROWS = ROTATION[:, :5] / np.linalg.norm(ROTATION[:, :5], axis=1, keepdims=True)
CURVATURES = ROTATION * np.linspace(1, 10, 40) @ ROTATION.T
ORIGIN = np.zeros(40)


def quadratic(w):
    return w @ CURVATURES @ w / 2


def row(key):
    return jnp.asarray(ROWS)[jax.random.randint(key, (), 0, 40)]


def points(finding):
    assert finding.found
    return (np.asarray(finding.witness[name], float) for name in "ab")


def test_rounding_does_not_refute_convexity(key):
    def in_a_scan(w):
        return lax.scan(lambda s, x: (s + ((1e4 + x) - 1e4), s), 0.0, w)[0]

    cancelling = [
        lambda w: jnp.log(1 + jnp.exp(w[0])),
        lambda w: jnp.log(jnp.exp(w).sum()) - w[0],
        lambda w: (1e6 + w @ w) - 1e6,
        lambda w: jnp.log(jnp.cosh(w[0])),
        lambda w: (w[0].astype(jnp.float16) ** 2).astype(w.dtype),
        in_a_scan,
    ]
    finding = checks.convex(
        lambda w, i: lax.switch(i, cancelling, w),
        [0.0, 0.0],
        key=key,
        draw=lambda key: jax.random.randint(key, (), 0, len(cancelling)),
    )
    assert not finding.found, finding
    assert 800 < finding.tries < 1000  # Those that overflow are not counted.


@pytest.mark.parametrize(
    "f",
    [lambda w, np: np.minimum(abs(w), 500), lambda w, np: 1e-9 * (w**2 + 1e-6 * np.cos(1e4 * w))],
    ids=["far away", "tiny"],
)
def test_convexity_is_searched_at_several_scales(quick_compile, f, key):
    a, b = points(checks.convex(lambda w: f(w, jnp), 0.0, key=key))
    assert f((a + b) / 2, np) > (f(a, np) + f(b, np)) / 2


def test_strong_convexity_is_judged_in_the_flattest_of_many_directions(quick_compile, key):
    assert str(checks.convex(quadratic, ORIGIN, key=key, strength=1, tries=200)) == (
        "none found in 200 tries"
    )
    a, b = points(checks.convex(quadratic, ORIGIN, key=key, strength=1.1))
    assert 2 * quadratic(a - b) < 1.1 * (a - b) @ (a - b)


def test_lipschitz_constant_on_a_domain(quick_compile, key):
    ball = sets.Ball(2.0)
    assert not checks.lipschitz(quadratic, 20, ORIGIN, key=key, domain=ball, tries=300).found
    a, b = points(checks.lipschitz(quadratic, 19.6, ORIGIN, key=key, domain=ball))
    assert abs(quadratic(a) - quadratic(b)) > 19.6 * np.linalg.norm(a - b)
    assert max(np.linalg.norm(a), np.linalg.norm(b)) <= 2 + 1e-6


def test_smoothness_of_a_loss_of_a_pytree_and_an_example(quick_compile, key):
    def loss(w, x):
        return losses.logistic(x @ w["slope"] + w["bias"], 1.0)

    w0, options = {"slope": np.zeros(5), "bias": 0.0}, {"key": key, "draw": row, "tries": 300}
    assert not checks.smooth(loss, 2 / 4, w0, **options).found
    finding = checks.smooth(loss, 0.49, w0, **options)
    assert str(finding).startswith("not 0.49-smooth: a = {bias: ")
    x = np.r_[finding.witness["z"], 1]
    a, b = (np.r_[finding.witness[p]["slope"], finding.witness[p]["bias"]] for p in "ab")
    change = 1 / (1 + np.exp(x @ a)) - 1 / (1 + np.exp(x @ b))
    assert abs(change) * np.linalg.norm(x) > 0.49 * np.linalg.norm(a - b)


def test_a_kink_is_not_smooth_for_any_constant(key, x64):
    a, b = points(checks.smooth(lambda w: abs(w - 0.3), 1e4, 0.0, key=key))
    assert min(a, b) <= 0.3 <= max(a, b)


def test_subgradients_of_the_norm_at_zero_fill_the_unit_ball(key):
    v = ROTATION[0]
    assert not checks.subgradient(jnp.linalg.norm, v, ORIGIN, key=key, tries=200).found
    u = checks.subgradient(jnp.linalg.norm, 1.01 * v, ORIGIN, key=key).witness["u"]
    assert np.linalg.norm(u) < 1.01 * v @ u


def test_gradient_against_finite_differences(key, x64):
    def f(w):
        return jnp.sin(1000 * w[0]) + jnp.abs(w[1]) + w[2] ** 3

    def grad(w, cubic=3.0):
        return jnp.array([1000 * jnp.cos(1000 * w[0]), jnp.sign(w[1]), cubic * w[2] ** 2])

    assert not checks.gradient(f, grad, np.zeros(3), key=key).found
    assert checks.gradient(f, lambda w: grad(w, 3.003), np.zeros(3), key=key).found


def test_a_nan_gradient_is_a_witness(quick_compile, key):
    finding = checks.gradient(jnp.abs, lambda w: w / jnp.abs(w), 0.0, key=key)
    assert finding.witness["a"] == 0
    assert np.isnan(finding.witness["grad(a)"])


def test_convex_sets(quick_compile, key):
    assert not checks.convex_set(lambda w: w.sum() <= 1, np.zeros(3), key=key, tries=300).found
    assert not checks.convex_set(sets.Box(0, 1), np.zeros(3), key=key, tries=30).found
    a, b = points(checks.convex_set(lambda w: (abs(w) ** 0.9).sum() <= 1, np.zeros(3), key=key))
    size_a, size_b, middle = (np.sum(abs(w) ** 0.9) for w in (a, b, (a + b) / 2))
    assert max(size_a, size_b) <= 1 < middle


def test_only_the_base_two_logistic_loss_lies_above_zero_one():
    assert not checks.above_zero_one(losses.logistic2).found
    witness = checks.above_zero_one(losses.logistic).witness
    assert (witness["score"], witness["loss"]) == (0, pytest.approx(np.log(2)))
    assert checks.above_zero_one(lambda s, y: 1 - y * s).witness["loss"] < 0
    assert checks.above_zero_one(lambda s, y: jnp.sqrt(1 - y * s)).found


def test_a_rare_large_correction_is_not_bias(quick_compile, key):
    def rare(w, key):
        return w + 1e4 * jax.random.bernoulli(key, 1e-4)

    assert not checks.unbiased(rare, lambda w: w + 1, 0.0, key=key, tries=8).found


def test_bias(quick_compile, key):
    finding = checks.unbiased(
        lambda w, k: w + jax.random.uniform(k), lambda w: w + 0.48, 0.0, key=key
    )
    assert finding.witness["bias"] == pytest.approx(0.02, abs=0.002)


def test_variance(quick_compile, key):
    def noisy(w, key):
        return w + jax.random.uniform(key, (3,))

    assert not checks.variance(noisy, 3 / 12, np.zeros(3), key=key, tries=2).found
    finding = checks.variance(noisy, 0.24, np.zeros(3), key=key)
    assert finding.witness["variance"] == pytest.approx(3 / 12, rel=0.02)


@pytest.mark.slow_cases("float64")
@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
def test_a_variance_of_zero_allows_rounding_but_no_noise(key, wide):
    def shuffled_sum(w, key):
        return w * jax.random.permutation(key, jnp.asarray(ROWS[:, 0])).sum()

    def rare(w, key):
        return w + 10.0 * jax.random.bernoulli(key, 0.01)

    with jax.enable_x64(wide):
        for exact in (lambda w, key: jnp.zeros_like(w), shuffled_sum):
            assert not checks.variance(exact, 0, 0.0, key=key, tries=3).found
        finding = checks.variance(rare, 0, 0.0, key=key, tries=3)
    assert finding.witness["variance"] == pytest.approx(0.99, rel=0.4)


@pytest.mark.parametrize(
    ("power", "found"), [(0, True), (0.5, True), (0.51, False), (1, False), (1.01, True)]
)
def test_robbins_monro(power, found):
    assert checks.robbins_monro(power).found == found


def test_a_finding_cannot_pass_for_a_verdict():
    with pytest.raises(TypeError, match=r"\.found"):
        bool(checks.robbins_monro(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: checks.convex(lambda w: w * jnp.nan, 0.0, key=key, tries=3), "NaN"),
        (lambda key: checks.convex(jnp.abs, [0.0, 1.0], key=key), "one number"),
        (lambda key: checks.convex(jnp.abs, np.nan, key=key), "w0 must be finite"),
        (lambda key: checks.convex(jnp.abs, 0.0, key=0), "JAX key"),
        (lambda key: checks.convex(jnp.abs, 0.0, key=key, tries=0), "tries"),
        (lambda key: checks.convex(jnp.abs, 0.0, key=key, domain=1.0), "domain must be a set"),
        (lambda key: checks.lipschitz(jnp.abs, -1, 0.0, key=key), "constant"),
        (lambda key: checks.variance(lambda w, k: w, -1, 0.0, key=key), "at least 0"),
        (lambda key: checks.subgradient(jnp.abs, [1.0], 0.0, key=key), "v has shape"),
        (
            lambda key: checks.subgradient(abs, 1, 2, key=key, domain=sets.Box(0, 1)),
            "in the domain",
        ),
        (lambda key: checks.convex_set(lambda w: w > 1, 0.0, key=key), "member"),
        (lambda key: checks.convex_set(lambda w: w, 0.0, key=key), "one boolean"),
        (lambda key: checks.unbiased(lambda w, k: w, jnp.sum, [0.0], key=key), "shape"),
    ],
)
def test_bad_input_names_its_cause(call, message, key):
    with pytest.raises((TypeError, ValueError), match=message):
        call(key)
