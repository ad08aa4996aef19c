import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxconvex.maths import kinks

CASES = {
    "positive_part": (lambda x: kinks.positive_part(x).sum(), lambda x: x.clip(0).sum(-1)),
    "absolute": (lambda x: kinks.absolute(x).sum(), lambda x: abs(x).sum(-1)),
    "maximum": (kinks.maximum, lambda x: x.max(-1)),
    "l1_norm": (kinks.l1_norm, lambda x: np.linalg.norm(x, 1, axis=-1)),
    "l2_norm": (kinks.l2_norm, lambda x: np.linalg.norm(x, axis=-1)),
    "max_norm": (kinks.max_norm, lambda x: np.linalg.norm(x, np.inf, axis=-1)),
}
GRID = np.array(list(itertools.product([-1e4, -1, 0, 1, 1e4], repeat=3)))


@pytest.mark.parametrize(("f", "reference"), CASES.values(), ids=CASES)
def test_values_and_subgradients_at_every_kind_of_tie(f, reference):
    run = jax.jit(jax.vmap(lambda x: (f(x), *jax.value_and_grad(f)(x))))
    plain, value, slope = map(np.asarray, run(GRID))
    exact = reference(GRID)
    assert_allclose([plain, value], [exact, exact], rtol=1e-6)
    steps = GRID[None] - GRID[:, None]
    gaps = exact[None] - exact[:, None] - np.einsum("ik,ijk->ij", slope, steps)
    assert (gaps >= -1e-6 * np.linalg.norm(steps, axis=2)).all()


@pytest.mark.parametrize("scale", [1e19, 1e-30])
def test_the_norm_neither_overflows_nor_underflows(scale):
    value, slope = jax.jit(jax.value_and_grad(kinks.l2_norm))(np.float32([3, 4]) * scale)
    assert_allclose([value / scale, *slope], [5, 0.6, 0.8], rtol=1e-6)


def test_a_norm_takes_all_entries_of_a_pytree():
    assert jax.jit(kinks.l2_norm)({"a": np.array([[2, 3]]), "b": 6.0}) == 7


def test_the_maximum_takes_the_first_maximiser_along_an_axis():
    x = np.float32([[1, 3, 3], [1, -np.inf, 4]])
    slope = jax.jit(jax.grad(lambda x, axis: kinks.maximum(x, axis).sum()), static_argnums=1)
    assert_array_equal(slope(x, 0), [[1, 1, 0], [0, 0, 1]])
    assert_array_equal(slope(x, -1), [[0, 1, 0], [0, 0, 1]])


def test_the_maximum_keeps_one_nan_among_thousands():
    x = np.ones(5000, np.float32)
    x[1234] = np.nan
    assert np.isnan(jax.jit(kinks.maximum)(x))
    assert np.isnan(jax.jit(jax.value_and_grad(kinks.maximum))(x)[0])


def test_the_maximum_of_computed_pieces_has_one_whole_slope_under_jit():
    def f(w):
        u, v = w
        return kinks.maximum(jnp.stack([u**2 + v**4, (2 - u) ** 2 + (2 - v) ** 2]))

    u, v = points = np.random.default_rng(0).normal(size=(2, 200))
    first = u**2 + v**4 > (2 - u) ** 2 + (2 - v) ** 2
    expected = np.where(first, [2 * u, 4 * v**3], 2 * points - 4)
    assert_allclose(jax.jit(jax.vmap(jax.grad(f), 1, 1))(points), expected, rtol=1e-5, atol=1e-5)
