"""Vector arithmetic on pytrees."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

PyTree = Any

LANES = 8
"""Width of the partial sums in `total`: one 256-bit register of float32."""


def ravel(tree: PyTree) -> tuple[Array, Callable[[Array], PyTree]]:
    """All entries as one floating vector, and the function that restores the structure."""
    floats = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, 0.0)), tree)
    return ravel_pytree(floats)


def entries(tree: PyTree) -> int:
    """The number of entries."""
    return sum(math.prod(getattr(leaf, "shape", ())) for leaf in jax.tree.leaves(tree))


def flat(tree: PyTree) -> Array:
    """All entries as one floating vector."""
    return ravel(tree)[0]


def total(x: Array) -> Array:
    """Sum of a vector.

    XLA's CPU compiler sums a vector one entry at a time, which doubles the cost of an SGD step.
    Summing at most 32 rows column-wise first, behind a barrier that keeps the sums apart,
    vectorises.
    """
    if not 2 * LANES <= x.size < 4096 or jax.default_backend() != "cpu":
        return jnp.sum(x)
    width = LANES if x.size <= 32 * LANES else 32 * -(-x.size // 1024)
    rest = x.size % width
    partial = x[: x.size - rest].reshape(-1, width).sum(0)
    if rest:
        partial += jnp.where(jnp.arange(width) >= width - rest, x[-width:], 0)
    return total(lax.optimization_barrier(partial))


def select(which: Array, yes: PyTree, no: PyTree) -> PyTree:
    """`yes` if the scalar `which` is true, else `no`."""
    return jax.tree.map(lambda a, b: jnp.where(which, a, b), yes, no)


def all_finite(tree: PyTree) -> Array:
    """Whether no entry is NaN or infinite."""
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)], bool).all()


def checksum(tree: PyTree) -> Array:
    """32 bits that almost surely change if any entry does."""
    words = [jnp.zeros(1, jnp.uint32)]
    for leaf in map(jnp.asarray, jax.tree.leaves(tree)):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        wide = leaf if leaf.dtype.itemsize >= 4 else leaf.astype(jnp.float32)
        words.append(lax.stop_gradient(wide).ravel().view(jnp.uint32))
    x = jnp.concatenate(words)
    x += jnp.arange(x.size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    for odd in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ x >> 16) * jnp.uint32(odd)
    return jnp.sum(x ^ x >> 16, dtype=jnp.uint32)


def widen(tree: PyTree) -> PyTree:
    """Floating arrays as float64. Call it, and use the result, inside `jax.enable_x64`."""

    def cast(x: Any) -> Any:
        floating = hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray(x, jnp.float64) if floating else x

    return jax.tree.map(cast, tree)
