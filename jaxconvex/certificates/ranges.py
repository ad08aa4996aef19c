"""Proved limits on the risk over a set. The tighter they are, the fewer trials decide a verdict."""

import math

import jax.numpy as jnp
from jax import Array

from jaxconvex import analysis
from jaxconvex.core.compiling import compiled
from jaxconvex.core.trees import flat
from jaxconvex.maths import sets
from jaxconvex.methods.tangents import is_refuted_at, loss_tangent
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.problem import Problem


def risk_range(problem: Problem, region: sets.ConvexSet) -> tuple[float, float]:
    """Limits on the value that a trial reports, if its answer lies in `region`."""
    penalty = largest_penalty(problem, region)
    if region is not problem.domain:
        problem = problem.rebuilt(domain=region, penalty=None)
        if "loss_range" in problem.evidence.declared:
            problem = problem.with_constants(loss_range=(-math.inf, math.inf))
    low, high = map(float, problem.loss_range)
    if not problem.estimates_risk and math.isfinite(problem.radius):
        floor, *ceilings = map(float, _around_start(problem))
        if math.isfinite(floor):
            low = max(low, floor)
        high = min(filter(math.isfinite, [high, *ceilings]), default=math.inf)
    return low, high + penalty


def largest_penalty(problem: Problem, region: sets.ConvexSet) -> float:
    """A limit on the penalty in `region`."""
    if problem.penalty is None:
        return 0.0
    return analysis.analyze(problem.penalty, problem.w0, domain=region).upper


@compiled
def _around_start(problem: Problem) -> list[Array]:
    """A floor under the mean loss, then ceilings. Any of them may be infinite or NaN."""
    start = problem.start
    value, grad = loss_tangent(problem, start)
    swing = problem.lipschitz * problem.radius
    tangent = value + problem.domain.support(grad) - grad @ flat(start)
    bend = problem.smoothness * problem.radius**2 / 2
    sizes = jnp.abs(value) + jnp.abs(tangent)
    rounding = 16 * jnp.finfo(value.dtype).eps * sizes
    floor = value - swing - rounding
    by_lipschitz = value + swing + rounding
    is_refuted = is_refuted_at(problem, flat(start), grad)
    by_smoothness = jnp.where(is_refuted, jnp.inf, tangent + bend + rounding)
    limits = [floor, by_lipschitz, by_smoothness]
    linear = problem.source.linear
    if linear and linear.loss.convex:
        limits.append(_under_chords(linear, problem.domain))
    return limits


def _under_chords(linear: Linear, domain: sets.ConvexSet) -> Array:
    """Each loss lies under its two chords from score 0, which is a + b s + c |s| with c >= 0."""
    rows = linear.rows
    origin = jnp.zeros(rows.shape[1], linear.y.dtype)
    largest = domain.farthest(origin)
    reach = largest * jnp.sqrt(rows.squares())
    left, a, right = (linear.link(side * reach, linear.y) for side in (-1, 0, 1))
    per_score = jnp.where(reach > 0, linear.shares / (2 * reach), 0)
    b = per_score * (right - left)
    c = per_score * jnp.maximum(right + left - 2 * a, 0)
    bend = c @ reach
    if not rows.is_sparse and rows.shape[1] <= 1024:
        # By Cauchy-Schwarz, with the largest eigenvalue of the rows' second moment.
        _, eigenvalue = rows.spectrum(c)
        bend = jnp.minimum(bend, largest * jnp.sqrt(c.sum() * eigenvalue))
    ridge = linear.ridge / 2 * largest**2
    affine = linear.average(a) + domain.support(rows.combine(b))
    return 1.001 * (affine + bend + ridge)
