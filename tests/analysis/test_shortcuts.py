import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxconvex.analysis import subgradient, value_and_subgradient
from jaxconvex.core.jaxprs import equations
from jaxconvex.core.trees import total
from jaxconvex.maths import kinks

pytestmark = pytest.mark.usefixtures("quick_compile")

rng = np.random.default_rng(0)
A = rng.normal(size=(7, 3)).astype(np.float32)
B = rng.normal(size=7).astype(np.float32)
W = rng.normal(size=3).astype(np.float32)

MAXIMA = {
    "max": lambda w, a, b: jnp.max(a @ w + b),
    "kinks": lambda w, a, b: kinks.maximum(a @ w - -b),
    "transposed": lambda w, a, b: jnp.max(b + w @ a.T),
    "min": lambda w, a, b: -jnp.min(-b - 2 * (a @ w) / 2),
}


def primitives(f, *args):
    return [eqn.primitive.name for eqn in equations(jax.make_jaxpr(f)(*args))]


@pytest.mark.parametrize("f", MAXIMA.values(), ids=MAXIMA)
def test_a_maximum_of_affine_pieces_reads_one_row(f):
    names = primitives(subgradient(f), W, A, B)
    assert names.count("dot_general") == 1
    names += primitives(jax.vmap(subgradient(f), (0, None, None)), A, A, B)
    assert not any("scatter" in name for name in names)

    run = jax.jit(lambda w, *data: value_and_subgradient(lambda w: f(w, *data), w))
    value, slope = run(W, A, B)
    assert_allclose(value, (A @ W + B).max(), rtol=1e-6)
    assert_array_equal(slope, A[np.argmax(A @ W + B)])

    tied = np.float32([-np.inf, 0, 1, 1, 0, 1, 0])
    assert_array_equal(run(0 * W, A, tied)[1], A[2])
    assert np.isnan(run(W, A, np.where(np.arange(7) == 5, np.nan, B))[0])


def test_an_outer_derivative_sees_the_matrix_and_the_offsets():
    def outer(a, b):
        value, slope = value_and_subgradient(lambda w: jnp.max(a @ w + b) ** 2 / 2, W)
        return value + slope.sum()

    chosen = np.arange(7) == np.argmax(A @ W + B)
    top = (A @ W + B).max()
    by_b = chosen * (top + A[chosen].sum())
    by_a = np.outer(by_b, W) + top * chosen[:, None]
    found = jax.jit(jax.grad(outer, (0, 1)))(A, B)
    assert_allclose(found[0], by_a, rtol=1e-5)
    assert_allclose(found[1], by_b, rtol=1e-5)


def test_pieces_with_a_varying_intercept_under_vmap():
    points = rng.normal(size=(20, 4)).astype(np.float32)
    slopes = jax.jit(jax.vmap(subgradient(lambda w: jnp.max(A @ w[:3] + B * w[3]))))(points)
    rows = np.c_[A, B]
    assert_array_equal(slopes, rows[np.argmax(points @ rows.T, axis=1)])


def test_a_nan_among_thousands_of_pieces_is_not_hidden():
    a = np.ones((5000, 3), np.float32)
    a[1234, 0] = np.nan
    value, slope = jax.jit(lambda a: value_and_subgradient(lambda w: MAXIMA["max"](w, a, 0.0), W))(
        a
    )
    assert np.isnan(value) and np.isnan(slope[0])


@pytest.mark.parametrize("f", [lambda w: jnp.sum(w**2), lambda w: w @ w])
def test_sums_of_a_vector_go_through_total_without_any_kink(f):
    w = np.arange(45, dtype=np.float32)
    assert set(primitives(total, w)) <= set(primitives(lambda w: value_and_subgradient(f, w), w))
    value, slope = jax.jit(lambda w: value_and_subgradient(f, w))(w)
    assert value == w @ w
    assert_array_equal(slope, 2 * w)
