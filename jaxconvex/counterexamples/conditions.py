"""Conditions on a loss or on step sizes that a fixed grid or a formula settles, with no key."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxconvex.analysis.roundoff import ULPS
from jaxconvex.core import arguments
from jaxconvex.counterexamples.search import (
    Finding,
    none_found,
)


def above_zero_one(loss: Callable[[Array, Array], ArrayLike]) -> Finding:
    """Seek a score and a label at which a surrogate loss is below the zero-one loss.

    A witness, from a fixed grid of scores and the labels y = -1 and +1, has a loss of NaN or::

        loss(score, y) < (1 if y * score <= 0 else 0)

    Args:
        loss: From a score and a label to a number.

    Returns:
        A finding whose witness has the ``score``, ``y`` and the ``loss`` there.

    Example:
        >>> jc.checks.above_zero_one(jc.losses.logistic)
        not above the zero-one loss: score = 0., y = 1., loss = 0.693147
    """
    at_all_scales = np.geomspace(1e-6, 1e6, 121)
    near_the_margin = np.linspace(0.01, 10, 1000)
    sizes = np.concatenate([[0], at_all_scales, near_the_margin])
    score_grid, label_grid = np.meshgrid(np.concatenate([sizes, -sizes]), [1.0, -1.0])
    scores = jnp.asarray(score_grid.ravel())
    labels = jnp.asarray(label_grid.ravel())

    values = np.asarray(jax.vmap(loss)(scores, labels))
    if values.shape != scores.shape:
        raise TypeError(f"loss must return one number for one score, got shape {values.shape[1:]}")
    zero_one = np.asarray(labels * scores <= 0)
    worst = np.argmax(zero_one - values.astype(float))  # The first NaN, if there is one.
    rounding = ULPS * jnp.finfo(scores.dtype).eps
    if values[worst] >= zero_one[worst] - rounding:
        return none_found(scores.size)

    witness = {
        "score": float(scores[worst]),
        "y": float(labels[worst]),
        "loss": float(values[worst]),
    }
    reason = "not above the zero-one loss"
    return Finding(found=True, witness=witness, tries=scores.size, reason=reason)


def robbins_monro(power: float) -> Finding:
    """Decide whether the step sizes c / t^power meet the conditions of Robbins and Monro.

    The steps must have an infinite sum, and their squares a finite one. That is so exactly when::

        1/2 < power <= 1

    Args:
        power: How fast the steps shrink.

    Returns:
        A finding whose reason names the condition that fails, if one does.

    Example:
        >>> jc.checks.robbins_monro(0.5)
        the sum of the squared steps diverges: power = 0.5
    """
    power = arguments.number("power", power)
    if 0.5 < power <= 1:
        reason = f"none exists: 1/2 < {power:g} <= 1"
        return Finding(found=False, witness=None, tries=1, reason=reason)
    if power > 1:
        reason = "the sum of the steps converges"
    else:
        reason = "the sum of the squared steps diverges"
    return Finding(found=True, witness={"power": power}, tries=1, reason=reason)
