"""Vector arithmetic on pytrees."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxconvex.core.devices import target

PyTree = Any

REGISTER = 16
"""The float32 entries of the widest vector register."""


def ravel(tree: PyTree) -> tuple[Array, Callable[[Array], PyTree]]:
    """All entries as one floating vector, and the function that restores the structure."""
    return ravel_pytree(jax.tree.map(floating, tree))


def floating(x: Any) -> Array:
    """An array as it is if it is floating, and otherwise in the default floating type."""
    x = jnp.asarray(x)
    return jnp.asarray(x, x.dtype if jnp.issubdtype(x.dtype, jnp.inexact) else float)


def entries(tree: PyTree) -> int:
    """The number of entries."""
    shapes = (getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(tree))
    return sum(map(math.prod, shapes))


def flat(tree: PyTree) -> Array:
    """All entries as one floating vector."""
    return ravel(tree)[0]


def host_flat(tree: PyTree) -> np.ndarray:
    """All entries as one float64 NumPy vector."""
    parts = [np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree)]
    return np.concatenate(parts)


def total(x: Array) -> Array:
    """Sum of a vector.

    XLA's CPU compiler sums a vector one entry at a time, which doubles the cost of an SGD step.
    These forms vectorise. Their barriers keep the compiler from undoing them.
    """
    if target().platform != "cpu":
        return jnp.sum(x)
    if target().in_lanes:
        return _total_in_lanes(x)
    if not REGISTER <= x.size < 4096:
        return jnp.sum(x)
    width = 8 if x.size <= 256 else 32 * math.ceil(x.size / 1024)
    rest = x.size % width
    rows = x[: x.size - rest].reshape(-1, width)
    partial = rows.sum(0)
    if rest:
        is_left_over = jnp.arange(width) >= width - rest
        partial += jnp.where(is_left_over, x[-width:], 0)
    return total(lax.optimization_barrier(partial))


def _total_in_lanes(x: Array) -> Array:
    """Under `vmap`, a product with ones is a matrix-vector product, for which XLA has a kernel."""
    if x.size % REGISTER == 0 and 0 < x.size <= 16 * REGISTER:
        x = sum(jnp.split(x, x.size // REGISTER)[1:], x[:REGISTER])
    return lax.optimization_barrier(x) @ lax.optimization_barrier(jnp.ones(x.size, x.dtype))


def zeros_like(w: PyTree) -> PyTree:
    """A tree like w, of zeros."""
    return jax.tree.map(jnp.zeros_like, w)


def add(w: PyTree, v: PyTree) -> PyTree:
    """w + v."""
    return jax.tree.map(operator.add, w, v)


def subtract(w: PyTree, v: PyTree) -> PyTree:
    """w - v."""
    return jax.tree.map(operator.sub, w, v)


def add_scaled(w: PyTree, size: Any, v: PyTree) -> PyTree:
    """w + size * v, in the precision of w."""
    return jax.tree.map(lambda a, b: (a + size * b).astype(a.dtype), w, v)


def nbytes(tree: PyTree) -> int:
    """The memory that the arrays take, or would take if they are only shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def select(which: Array, yes: PyTree, no: PyTree) -> PyTree:
    """`yes` if the scalar `which` is true, else `no`."""
    return jax.tree.map(lambda a, b: jnp.where(which, a, b), yes, no)


def all_finite(tree: PyTree) -> Array:
    """Whether no entry is NaN or infinite."""
    flags = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]
    return jnp.array(flags, bool).all()


def checksum(tree: PyTree) -> Array:
    """32 bits that almost surely change if any entry does."""
    words = [jnp.zeros(1, jnp.uint32)]
    for leaf in map(jnp.asarray, jax.tree.leaves(tree)):
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        wide = leaf if leaf.dtype.itemsize >= 4 else leaf.astype(jnp.float32)
        words.append(lax.stop_gradient(wide).ravel().view(jnp.uint32))
    x = jnp.concatenate(words)
    return jnp.sum(_scrambled(x), dtype=jnp.uint32)


def generic(like: Array, seed: Any = 0) -> Array:
    """A vector, fixed by the seed, whose entries in (-1, 1) stand in no special relation."""
    word = jnp.asarray(seed).astype(jnp.uint32).reshape(1)
    offset = _scrambled(word + 1)
    bits = _scrambled(jnp.broadcast_to(offset, like.shape))
    top_23_bits = (bits >> 9).astype(jnp.float32)
    least = 2.0**-23 - 1
    return (top_23_bits * 2.0**-22 + least).astype(like.dtype)


def _scrambled(words: Array) -> Array:
    """A hash of each word and its place."""
    x = words + jnp.arange(words.size, dtype=jnp.uint32) * jnp.uint32(0x9E3779B1)
    for odd in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ x >> 16) * jnp.uint32(odd)
    return x ^ x >> 16
