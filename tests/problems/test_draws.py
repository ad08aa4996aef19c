import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

import jaxconvex as jc
from jaxconvex.problems import draws
from jaxconvex.problems.draws import Sampling


def indices(sampling, key, t, n):
    return np.asarray(jax.jit(sampling.indices, static_argnums=2)(key, t, n))


def test_the_generator_is_threefry():
    key, counters = jnp.array([7, 2**32 - 5], "uint32"), jnp.arange(20, dtype="uint32") * 999_331
    ours = jax.jit(draws._threefry)(key, counters[:10], counters[10:])
    np.testing.assert_array_equal(np.concatenate(ours), threefry_2x32(key, counters))


@pytest.mark.parametrize("n", [1, 4601, 2**31 - 1])
def test_scaling_to_a_range_is_exact(n):
    high, low = np.random.default_rng(0).integers(0, 2**32, (2, 2000), np.uint32)
    high[:2], low[:2] = (0, 2**32 - 1), (0, 2**32 - 1)
    exact = [(int(a) << 32 | int(b)) * n >> 64 for a, b in zip(high, low, strict=True)]
    assert jax.jit(draws._below, static_argnums=2)(high, low, n).tolist() == exact


def test_independent_draws_are_uniform_in_pairs_and_ignore_precision(key):
    drawn = indices(Sampling(), key, np.arange(100_000), 7)[:, 0]
    assert stats.chisquare(np.bincount(7 * drawn[::2] + drawn[1::2])).pvalue > 1e-3
    with jax.enable_x64():
        np.testing.assert_array_equal(
            indices(Sampling(), key, np.arange(50, 60), 7)[:, 0], drawn[50:60]
        )


def test_shuffled_passes_are_uniform_permutations(key):
    passes = indices(Sampling("shuffled", 2), key, np.arange(55_000), 11).reshape(-1, 11)
    assert (np.sort(passes, 1) == np.arange(11)).all()
    pairs = np.bincount(11 * passes[:, 0] + passes[:, 1], minlength=121).reshape(11, 11)
    assert stats.chisquare(pairs[~np.eye(11, dtype=bool)]).pvalue > 1e-3


@pytest.mark.parametrize("n", [1, 3, 5, 10])
def test_every_order_of_a_few_rows_is_equally_likely(n, key):
    """A proof about shuffled rows rests on this."""
    passes = indices(Sampling("shuffled", n), key, np.arange(200_000), n)
    assert (np.sort(passes, 1) == np.arange(n)).all()
    for places in (passes[:, :3], passes[:, -3:], passes[:, :5] if n <= 5 else passes[:, ::4]):
        _, counts = np.unique(places @ n ** np.arange(places.shape[1]), return_counts=True)
        assert len(counts) == math.perm(n, places.shape[1])
        assert n == 1 or stats.chisquare(counts).pvalue > 1e-3


def test_cyclic_batches_do_not_overflow(key):
    t = 2**31 - 2
    drawn = indices(Sampling("cyclic", 32), key, np.array([t]), 1001)
    assert drawn[0].tolist() == [(32 * t + j) % 1001 for j in range(32)]


def test_weighted_draws_follow_the_weights(key):
    weights = np.array([0, 1, 0, 3, 6, 0])
    problem = jc.linear_problem(jc.losses.squared, np.eye(6), np.ones(6), weights=weights)
    drawn = jax.jit(lambda key: problem.draw(Sampling(), key, jnp.arange(50_000)).items)(key)
    counts = np.bincount(drawn[:, 0], minlength=6)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], 5000 * weights[weights > 0]).pvalue > 1e-3
