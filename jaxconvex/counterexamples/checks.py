"""Searches for a counterexample to a hypothesis. Each returns a `Finding`.

A violation counts only if rounding cannot explain it. The functions that are checked must work
under `jax.jit` and `jax.vmap`.
"""

from jaxconvex.counterexamples.conditions import above_zero_one, robbins_monro
from jaxconvex.counterexamples.gradients import gradient, subgradient
from jaxconvex.counterexamples.moments import unbiased, variance
from jaxconvex.counterexamples.regions import convex_set
from jaxconvex.counterexamples.regularity import convex, lipschitz, smooth
from jaxconvex.counterexamples.search import Finding

__all__ = [
    "Finding",
    "above_zero_one",
    "convex",
    "convex_set",
    "gradient",
    "lipschitz",
    "robbins_monro",
    "smooth",
    "subgradient",
    "unbiased",
    "variance",
]
