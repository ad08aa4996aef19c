"""A running mean of iterates that stays right in float32 over 1e8 steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core.trees import PyTree


class Mean(NamedTuple):
    """The mean so far, and what rounding dropped from it (Kahan's compensation)."""

    value: PyTree
    dropped: PyTree

    @classmethod
    def of(cls, w: PyTree) -> "Mean":
        return cls(w, jax.tree.map(jnp.zeros_like, w))

    def absorb(self, deviations: PyTree, total_weight: Array) -> "Mean":
        """Take in one block's weighted sum of (iterate - value); `total_weight` includes it."""
        change = jax.tree.map(
            lambda d, lost: d / total_weight.astype(d.dtype) + lost, deviations, self.dropped
        )
        value = jax.tree.map(jnp.add, self.value, change)
        return Mean(value, jax.tree.map(lambda c, a, b: c - (a - b), change, value, self.value))
