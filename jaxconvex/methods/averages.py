"""A running mean of iterates that stays right in float32 over 1e8 steps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core.trees import PyTree, add, select, subtract, zeros_like
from jaxconvex.methods.oracle import Oracle

MEANS = ("mean", "weighted", "suffix")
"""The values of a method's `output` that name a mean of its iterates."""


class Mean(NamedTuple):
    """The mean so far, and what rounding dropped from it (Kahan's compensation)."""

    value: PyTree
    dropped: PyTree

    @classmethod
    def of(cls, w: PyTree) -> "Mean":
        return cls(w, zeros_like(w))

    def including(self, w: PyTree, t: Array) -> "Mean":
        """With `w` as the t-th of equal terms."""
        return self.absorb(subtract(w, self.value), t)

    def absorb(self, deviations: PyTree, total_weight: Array) -> "Mean":
        """Take in one block's weighted sum of (iterate - value); `total_weight` includes it."""
        share = jax.tree.map(lambda sum_: sum_ / total_weight.astype(sum_.dtype), deviations)
        return self.moved(share)

    def moved(self, change: PyTree) -> "Mean":
        """With a change that may be far too small for its precision."""
        wanted = jax.tree.map(lambda a, b: a.astype(b.dtype), add(change, self.dropped), self.value)
        value = add(self.value, wanted)
        achieved = subtract(value, self.value)
        return Mean(value, subtract(wanted, achieved))


def weight(output: str, oracle: Oracle) -> Any:
    """The weight of this step's iterate in the mean that a method's `output` names."""
    if output == "suffix":
        return jnp.where(suffix_length(oracle) > 0, 1.0, 0.0)
    return oracle.t.astype(float) if output == "weighted" else 1.0


def total_weight(output: str, oracle: Oracle) -> Array:
    """The weight of the iterates so far. A suffix that is still empty counts as one iterate."""
    if output == "suffix":
        return jnp.maximum(suffix_length(oracle), 1).astype(float)
    t = oracle.t.astype(float)
    return t * (t + 1) / 2 if output == "weighted" else t


def suffix_length(oracle: Oracle) -> Array:
    """How many of the steps so far have t > T / 2. Before the first of them it is 0 or less."""
    return oracle.t - oracle.horizon // 2


def centred(output: str, mean: Mean, w: PyTree, oracle: Oracle, *, newest: Any) -> Mean:
    """The mean from which to measure the deviations of the `newest` iterates, which lie near `w`.

    A suffix with no older iterate starts at `w`. Deviations from the run's start would cost it the
    digits that the first half has gained.
    """
    if output != "suffix":
        return mean
    return select(suffix_length(oracle) <= newest, Mean.of(w), mean)
