import chex
import jax
import numpy as np
import pytest

from jaxconvex.core import precision, trees


def test_ravel_makes_integers_floating_and_restores_the_structure():
    x, restore = trees.ravel({"a": np.array([[1, 2]]), "b": 3})
    assert x.tolist() == [1, 2, 3]
    half = {"a": np.float32([[0.5, 1]]), "b": np.float32(1.5)}
    chex.assert_trees_all_equal(restore(x / 2), half)
    chex.assert_trees_all_equal_shapes_and_dtypes(restore(x), half)


@pytest.mark.parametrize("size", [0, 16, 57, 257])
def test_total_is_the_sum_under_every_transformation(size):
    x = np.arange(2.0 * size).reshape(2, size)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(trees.total)))(x)
    assert value.tolist() == x.sum(1).tolist()
    assert np.all(np.asarray(slope) == 1)


def test_select_and_all_finite_see_every_leaf():
    bad = np.zeros(5000)
    bad[3000] = np.nan
    check = jax.jit(lambda which: trees.all_finite(trees.select(which, (1, bad), (1, bad > 0))))
    assert not check(True)
    assert check(False)
    assert trees.all_finite(None)


def test_widen_touches_only_floating_arrays(x64):
    wide = precision.widen((np.float32([0.1]), np.int32([1]), 0.1))
    assert (wide[0].dtype, wide[1].dtype, type(wide[2])) == (np.float64, np.int32, float)
