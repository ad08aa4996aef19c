"""How far rounding may have moved the objective, which every certificate must allow for."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.analysis import safe
from jaxconvex.analysis.roundoff import ULPS, roundoff
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.problems.problem import Problem

_SAFETY = 4


def objective(problem: Problem, w: PyTree) -> tuple[Array, Array]:
    """The risk with the penalty, and a flattened subgradient."""
    value, grad = problem.value_and_grad(w)
    if problem.penalty is None:
        return value, flat(grad)
    extra, slope = jax.value_and_grad(safe(problem.penalty.__call__))(w)
    return value + extra, flat(grad) + flat(slope)


def value_error(problem: Problem, x: Array) -> Array:
    """An allowance for the risk's rounding error near the flat point `x`."""
    if linear := problem.source.linear:
        penalty = problem.penalised(jnp.zeros((), x.dtype), x)
        return _SAFETY * (linear.rounding(x) + epsilon(x) * penalty)
    restore = ravel(problem.w0)[1]
    injected = roundoff(lambda w: problem.penalised(problem.mean_loss(w), w))(restore(x)) / ULPS
    return _SAFETY * jnp.maximum(injected, _broken_tangents(problem, x))


def tangent_error(problem: Problem, x: Array, reach: Array) -> Array:
    """The same for a tangent at `x`, followed for a distance of `reach`."""
    restore = ravel(problem.w0)[1]
    if linear := problem.source.linear:
        slope_error = linear.slope_rounding(x)
    else:
        slopes = roundoff(lambda w: flat(problem.value_and_grad(w)[1]))(restore(x)) / ULPS
        # At a kink an injected error picks another subgradient, which is no error.
        typical = epsilon(x) ** 0.5 * jnp.max(jnp.abs(objective(problem, restore(x))[1]))
        smooth = jnp.isfinite(problem.smoothness)
        slope_error = jnp.linalg.norm(jnp.where(smooth | (slopes < typical), slopes, 0))
    return value_error(problem, x) + _SAFETY * slope_error * reach


def _broken_tangents(problem: Problem, x: Array) -> Array:
    """The most by which nearby points break the subgradient inequality, as only rounding can.

    Injected errors cannot enter a callback or a compound primitive, and this can. The closest
    points often share one error, and curvature hides it beyond sqrt(eps), so their distances span
    that range.
    """
    restore, eps = ravel(problem.w0)[1], epsilon(x)
    scales = np.geomspace(64 * eps, 4 * eps**0.5, 4).repeat(8)[:, None]
    nudges = scales * np.random.default_rng(0).uniform(-1, 1, (scales.size, x.size))
    points = x * (1 + nudges).astype(x.dtype)
    values, grads = lax.map(lambda point: objective(problem, restore(point)), points)

    def worst_break(tangent: tuple[Array, Array, Array]) -> Array:
        point, value, grad = tangent
        breaks = jnp.sum(grad * (points - point), 1) - (values - value)
        return jnp.max(jnp.where(jnp.isfinite(breaks), breaks, 0))

    return jnp.max(lax.map(worst_break, (points, values, grads)))
