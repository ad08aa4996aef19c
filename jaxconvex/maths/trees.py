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

    XLA's CPU compiler sums a short vector one entry at a time, which doubles the cost of an SGD
    step. Summing column-wise first, behind a barrier that keeps the two sums apart, vectorises.
    """
    if not 2 * LANES <= x.size <= 32 * LANES:
        return jnp.sum(x)
    whole = x.size - x.size % LANES

    def by_lanes(x: Array) -> Array:
        partial = lax.optimization_barrier(x[:whole].reshape(-1, LANES).sum(0))
        return jnp.sum(partial) + jnp.sum(x[whole:])

    return by_lanes(x) if jax.default_backend() == "cpu" else jnp.sum(x)


def select(which: Array, yes: PyTree, no: PyTree) -> PyTree:
    """`yes` if the scalar `which` is true, else `no`."""
    return jax.tree.map(lambda a, b: jnp.where(which, a, b), yes, no)


def all_finite(tree: PyTree) -> Array:
    """Whether no entry is NaN or infinite."""
    return jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)], bool).all()


def widen(tree: PyTree) -> PyTree:
    """Floating arrays as float64. Call it, and use the result, inside `jax.enable_x64`."""

    def cast(x: Any) -> Any:
        floating = hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray(x, jnp.float64) if floating else x

    return jax.tree.map(cast, tree)
