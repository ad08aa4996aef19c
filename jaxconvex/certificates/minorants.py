"""Affine functions that lie under the mean loss, and the lower bounds that follow from them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.core.trees import ravel
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import loss_tangent
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.problem import Problem

_SAFETY_ULPS = 64
"""Units of rounding, of the terms that make up a lower bound, by which it is lowered."""


class Lines(NamedTuple):
    """A line under each row's loss, as a function of its score.

    Attributes:
        slopes: One for each row.
        height: The lines' mean height at the current scores.
    """

    slopes: Array
    height: Array


class Model(NamedTuple):
    """At x: the mean loss, a smoothed one with this gradient, and a minorant with the same."""

    value: Array
    smoothed: Array
    minorant: Array
    grad: Array


def mean_link(linear: Linear, scores: Array) -> Array:
    """The mean loss at these scores, without any l2 term."""
    return linear.average(linear.link(scores, linear.y))


def lines_at(linear: Linear, scores: Array, smoothing: Any) -> Lines:
    """Tangents, or for a loss with a kink, lines through it with the slopes of its rounded form."""
    link = linear.link
    if linear.loss.kink is None:
        return Lines(link.slope(scores, linear.y), mean_link(linear, scores))
    # The loss is the largest a * (s - kink) over an interval of slopes a, so any a is a minorant.
    kink = link.kink(linear.y)
    away = 1 + jnp.abs(kink)
    left = link.slope(kink - away, linear.y)
    right = link.slope(kink + away, linear.y)
    past_kink = scores - kink
    slopes = jnp.clip(past_kink / smoothing, left, right)
    return Lines(slopes, linear.average(slopes * past_kink))


def model_at(problem: Problem, x: Array, smoothing: Any) -> Model:
    """The model at a flat point. Only a linear model's kink is smoothed."""
    linear = problem.source.linear
    if not (linear and linear.loss.kink):
        _, restore = ravel(problem.w0)
        value, grad = loss_tangent(problem, restore(x))
        return Model(value, value, value, grad)
    scores = linear.rows @ x
    slopes, height = lines_at(linear, scores, smoothing)
    ridge = linear.ridge / 2 * x @ x
    minorant = height + ridge
    return Model(
        value=mean_link(linear, scores) + ridge,
        smoothed=minorant - smoothing / 2 * linear.average(slopes * slopes),
        minorant=minorant,
        grad=linear.rows.combine(linear.shares * slopes) + linear.ridge * x,
    )


def lower_bound(
    oracle: Oracle, x: Array, model: Model, *, mu: Any, cap: Array, step: Array
) -> Array:
    """A bound under minorant + <grad, u - x> + mu / 2 norm(u - x)^2 + penalty(u) on the domain.

    Args:
        cap: A risk that some point attains.
        step: For a proximal step, whose subgradient of the penalty gives one of the bounds.
    """
    problem = oracle.problem
    domain = problem.domain
    penalty = problem.penalty
    height = model.minorant
    slope = model.grad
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
    return rounded_down(best, height=height, slope=slope, x=x)


def rounded_down(lower: Array, *, height: Array, slope: Array, x: Array) -> Array:
    """Less its rounding error, a bound from the minorant with this height and slope at `x`."""
    size = jnp.abs(height) + jnp.abs(slope) @ jnp.abs(x) + jnp.abs(lower)
    return lower - _SAFETY_ULPS * jnp.finfo(x.dtype).eps * size
