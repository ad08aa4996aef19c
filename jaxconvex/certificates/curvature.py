"""Bounds on the curvature of the risk, which can be far better than those of each loss."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core.compiling import compiled
from jaxconvex.core.jaxprs import CALLS, Term, walk
from jaxconvex.core.precision import float64
from jaxconvex.core.trees import entries, flat, ravel
from jaxconvex.problems.problem import Problem

_LARGEST_HESSIAN = 1024


class Curvatures(NamedTuple):
    """The mean loss is `least`-strongly convex and `most`-smooth on the domain."""

    least: float
    most: float


def risk_curvatures(problem: Problem) -> Curvatures:
    """In closed form for a linear model, and from the Hessian where that is proved constant."""
    known = Curvatures(float(problem.strong_convexity), float(problem.smoothness))
    with float64():
        wide = problem.widened()
        if linear := wide.source.linear:
            if linear.loss.smoothness == math.inf:
                return known
            least, most = map(float, linear.risk_curvature())
            return Curvatures(least, most)
        known = known._replace(most=float(problem.risk_smoothness))
        if not (math.isfinite(known.most) and _is_quadratic(wide)):
            return known
        eigenvalues = np.linalg.eigvalsh(np.asarray(_hessian(wide)))
    largest = np.abs(eigenvalues).max()
    rounding = (64 + len(eigenvalues)) * np.finfo(float).eps * largest
    least = max(known.least, float(eigenvalues[0] - rounding))
    most = min(known.most, float(largest + rounding))
    return Curvatures(least, most)


def _curvature_along(problem: Problem, x: Array, v: Array) -> Array:
    _, restore = ravel(problem.w0)
    grad = jax.grad(lambda x: problem.mean_loss(restore(x)))
    _, change = jax.jvp(grad, (x,), (v,))
    return change


def _is_quadratic(problem: Problem) -> bool:
    """Whether the Hessian's jaxpr never reads w. A finite smoothness has ruled out kinks."""
    if problem.estimates_risk or entries(problem.w0) > _LARGEST_HESSIAN:
        return False
    x = jax.eval_shape(flat, problem.w0)
    try:
        program = jax.make_jaxpr(lambda x, v: _curvature_along(problem, x, v))(x, x)
    except (TypeError, ValueError):  # A custom rule or a callback may have no second derivative.
        return False

    def nothing(eqn: Any, _: Any) -> list[None]:
        return [None] * len(eqn.outvars)

    inputs = [Term(None, x, varies=True), Term(None, x)]
    (result,) = walk(program, inputs, nothing, CALLS | {"custom_jvp_call"})
    return not result.varies


@compiled
def _hessian(problem: Problem) -> Array:
    x = flat(problem.start)
    return lax.map(lambda v: _curvature_along(problem, x, v), jnp.eye(x.size, dtype=x.dtype))
