"""Affine functions that lie under the mean loss, and the lower bounds that follow from them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.compiling import compiled
from jaxconvex.core.trees import PyTree, flat, select
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import is_refuted_at, tangent_error
from jaxconvex.problems.problem import Problem

_SAFETY_ULPS = 64
"""Units of rounding, of the terms that make up a lower bound, by which it is lowered."""


class Minorant(NamedTuple):
    """A plane under the mean loss, by its height at a point and its slope."""

    height: Any
    slope: Any


class PrimalDualBounds(NamedTuple):
    """Limits on the least risk: `best` attains `upper`, and a tangent at `witness` gave `lower`."""

    lower: Array
    upper: Array
    best: Array
    witness: Array

    @classmethod
    def at_start(cls, problem: Problem, w: PyTree) -> "PrimalDualBounds":
        value = problem.risk(w)
        floor = jnp.asarray(problem.loss_range[0], value.dtype)
        ceiling = jnp.where(jnp.isnan(value), jnp.inf, value)
        return cls(floor, ceiling, best=flat(w), witness=flat(w))

    def tightened(self, lower: Array, witness: Array, value: Array, x: Array) -> "PrimalDualBounds":
        lower, witness = select(lower > self.lower, (lower, witness), (self.lower, self.witness))
        upper, best = select(value < self.upper, (value, x), (self.upper, self.best))
        return PrimalDualBounds(lower, upper, best, witness)


@compiled
def allowing_for_rounding(problem: Problem, bracket: PrimalDualBounds) -> tuple[Array, Array]:
    """Its two ends, moved apart by their rounding errors. A refuted tangent gives no floor."""

    def error_at(x: Array) -> Array:
        reach = problem.domain.farthest(x)
        reach = jnp.where(reach < jnp.inf, reach, l2_norm(x))
        return tangent_error(problem, x, reach)

    below, above = lax.map(error_at, jnp.stack([bracket.witness, bracket.best]))
    lower = jnp.where(is_refuted_at(problem, bracket.witness), -jnp.inf, bracket.lower - below)
    upper = bracket.upper + jnp.where(jnp.isfinite(above), above, 0)
    return jnp.fmax(lower, problem.loss_range[0]), upper


def lower_bound(
    problem: Problem, x: Array, minorant: Minorant, *, mu: Any, step: Array, cap: Any = jnp.inf
) -> Array:
    """A bound under height + <slope, u - x> + mu / 2 norm(u - x)^2 + penalty(u) on the domain.

    Args:
        step: For a proximal step, whose subgradient of the penalty gives one of the bounds.
        cap: A risk that some point attains.
    """
    oracle = Oracle(problem, t=jnp.int32(0), horizon=jnp.int32(0))
    mu = mu * (1 - 1e-6)  # It may have been rounded up.
    domain = problem.domain
    penalty = problem.penalty
    height, slope = minorant
    at_zero = height - slope @ x
    bounds = [at_zero - domain.support(-slope)]

    if penalty is None or penalty.commutes_with(domain):  # Then `u` is exactly the minimiser.
        shrunk = oracle.prox(x - slope / mu, 1 / jnp.asarray(mu))
        u = oracle.project(shrunk)
        move = u - x
        quadratic = height + slope @ move + mu / 2 * move @ move
        curved = problem.penalised(quadratic, u)
        bounds.append(jnp.where(mu > 0, curved, -jnp.inf))

    if penalty is not None:
        stepped = x - step * slope
        u = penalty.prox(stepped, step)
        subgradient = (stepped - u) / step  # Of the penalty at `u`.
        both_at_zero = at_zero + penalty(u) - subgradient @ u
        bounds.append(both_at_zero - domain.support(-slope - subgradient))
        largest_penalty = cap - problem.loss_range[0]
        bounds.append(at_zero + penalty.floor_with_slope(slope, largest_penalty))

    best = jnp.nanmax(jnp.array(bounds))
    return _rounded_down(best, height=height, slope=slope, x=x)


def _rounded_down(lower: Array, *, height: Array, slope: Array, x: Array) -> Array:
    """Less its rounding error, a bound from the minorant with this height and slope at `x`."""
    size = jnp.abs(height) + jnp.abs(slope) @ jnp.abs(x) + jnp.abs(lower)
    return lower - _SAFETY_ULPS * jnp.finfo(x.dtype).eps * size
