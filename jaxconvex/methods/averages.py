"""A running mean of iterates that stays right in float32 over 1e8 steps."""

from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from jaxconvex.core.trees import PyTree


class Mean(NamedTuple):
    """The mean so far, and what rounding dropped from it (Kahan's compensation)."""

    value: PyTree
    dropped: PyTree

    @classmethod
    def of(cls, w: PyTree) -> "Mean":
        return cls(w, optax.tree.zeros_like(w))

    def including(self, w: PyTree, t: Array) -> "Mean":
        """With `w` as the t-th of equal terms."""
        return self.absorb(optax.tree.sub(w, self.value), t)

    def absorb(self, deviations: PyTree, total_weight: Array) -> "Mean":
        """Take in one block's weighted sum of (iterate - value); `total_weight` includes it."""
        share = jax.tree.map(lambda sum_: sum_ / total_weight.astype(sum_.dtype), deviations)
        return self.moved(share)

    def moved(self, change: PyTree) -> "Mean":
        """With a change that may be far too small for its precision."""
        wanted = optax.tree.cast_like(optax.tree.add(change, self.dropped), self.value)
        value = optax.tree.add(self.value, wanted)
        achieved = optax.tree.sub(value, self.value)
        return Mean(value, optax.tree.sub(wanted, achieved))


def weight(output: str, t: Array) -> Any:
    """The weight of iterate t in the mean that a method's `output` names."""
    return t.astype(float) if output == "weighted" else 1.0


def total_weight(output: str, t: Array) -> Array:
    """The weight of iterates 1 to t together."""
    t = t.astype(float)
    return t * (t + 1) / 2 if output == "weighted" else t
