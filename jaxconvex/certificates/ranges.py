"""Proved limits on the risk over a set. The tighter they are, the fewer trials decide a verdict."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex import analysis
from jaxconvex.core.control import full_precision
from jaxconvex.core.trees import flat
from jaxconvex.maths import sets
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import DenseRows


def risk_range(problem: Problem, region: sets.ConvexSet) -> tuple[float, float]:
    """Limits on the value that a trial reports, if its answer lies in `region`."""
    if region is not problem.domain:
        problem = problem.on(region)
        if "loss_range" in problem.evidence.declared:
            problem = problem._replace(loss_range=(-math.inf, math.inf))
    low, high = map(float, problem.loss_range)
    if not problem.estimates_risk and math.isfinite(problem.radius):
        floor, *ceilings = map(float, _around_start(problem))
        low = max(low, floor) if math.isfinite(floor) else low
        high = min(filter(math.isfinite, [high, *ceilings]), default=math.inf)
    if problem.penalty is not None:
        high += analysis.analyze(problem.penalty, problem.w0, domain=region).upper
    return low, high


@jax.jit
@full_precision()
def _around_start(problem: Problem) -> list[Array]:
    """A floor under the mean loss, then ceilings. Any of them may be infinite or NaN."""
    value, grad = problem.value_and_grad(problem.start)
    swing = problem.lipschitz * problem.radius
    tangent = value + problem.domain.support(grad) - flat(grad) @ flat(problem.start)
    limits = [value - swing, value + swing, tangent + problem.smoothness * problem.radius**2 / 2]
    if isinstance(problem, LinearProblem) and problem.link.convex:
        limits.append(_under_chords(problem))
    return limits


def _under_chords(problem: LinearProblem) -> Array:
    """Each loss lies under its two chords from score 0, which is a + b s + c |s| with c >= 0."""
    largest = problem.domain.farthest(jnp.zeros_like(problem.w0))
    reach = largest * jnp.sqrt(problem.squares)
    left, a, right = (problem.link.formula(side * reach, problem.y) for side in (-1, 0, 1))
    share = 1 / problem.size if problem.weights is None else problem.weights
    per_score = jnp.where(reach > 0, share / (2 * reach), 0)
    b, c = per_score * (right - left), per_score * jnp.maximum(right + left - 2 * a, 0)
    bend = c @ reach
    if isinstance(problem.rows, DenseRows) and problem.w0.size <= 1024:
        # By Cauchy-Schwarz, with the largest eigenvalue of the rows' second moment.
        top = jnp.linalg.eigvalsh(problem.x.T @ (c[:, None] * problem.x))[-1]
        bend = jnp.minimum(bend, largest * jnp.sqrt(c.sum() * top))
    ridge = problem.strong_convexity / 2 * largest**2
    ceiling = problem.average(a) + problem.domain.support(problem.rows.combine(b)) + bend + ridge
    return ceiling * 1.001
