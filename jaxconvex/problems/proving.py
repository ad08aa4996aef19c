"""The constants of a user's loss, as far as its code proves them."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxconvex import analysis
from jaxconvex.analysis.survey import Survey
from jaxconvex.core.compiling import on_host
from jaxconvex.core.traced import Traced
from jaxconvex.core.trees import PyTree, flat
from jaxconvex.maths.sets import ConvexSet
from jaxconvex.problems.constants import Evidence, LossConstants


def loss_constants(
    loss: Traced, w0: PyTree, domain: ConvexSet, examples: dict[str, Any]
) -> LossConstants:
    """Constants that hold on the domain for every example.

    Args:
        examples: The keyword by which `analyze` is told of the loss's other arguments.
    """
    largest_entry = math.inf
    with on_host():
        found = analysis.analyze(loss, w0, domain=domain, **examples)
        # The closer bound on a gradient's entries matters to mirror descent alone.
        if domain.simplex_total is not None:
            largest_entry = _largest_entry(loss, w0, domain, examples)
    convex = found.curvature in ("constant", "affine", "convex")
    return LossConstants(
        lipschitz=found.lipschitz,
        smoothness=found.smoothness,
        strong_convexity=found.strong_convexity,
        loss_range=(found.lower, found.upper),
        largest_entry=largest_entry,
        evidence=Evidence(convex=convex, obstacle=found.reason),
    )


def smoothness(f: Callable[[PyTree], Array], w0: PyTree, domain: ConvexSet) -> float:
    """A bound on the curvature of `f` on the domain, or infinity."""
    with on_host():
        return analysis.analyze(f, w0, domain=domain).smoothness


def _largest_entry(loss: Traced, w0: PyTree, domain: ConvexSet, examples: dict[str, Any]) -> float:
    def largest(w: PyTree, *rest: Any) -> Array:
        # Every subgradient is a mixture of limits of gradients, so ties need no care here.
        _, grad = analysis.value_and_subgradient(lambda w: loss(w, *rest), w, found=Survey())
        return jnp.max(jnp.abs(flat(grad)))

    return analysis.analyze(largest, w0, domain=domain, **examples).upper
