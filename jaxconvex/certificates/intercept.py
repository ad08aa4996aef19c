"""A certified solver for a linear model whose intercept is not penalised.

Put a line under each row's loss. Their mean lies under the mean loss, so its least value with the
penalty is a lower bound. Nothing holds a free intercept back, so that bound is -inf unless the
lines' slopes have mean zero. They are made to: lines taken at the current intercept are mixed with
lines taken beyond the best one, where the mean slope has the other sign.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.certificates.duality import Accelerated, AcceleratedState
from jaxconvex.core.trees import select
from jaxconvex.maths.penalties import ElasticNet, Penalty
from jaxconvex.methods.accelerated import FistaState, accelerate
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.problem import Problem

_ROUNDING = 64
"""Units of rounding, of the terms that make up a lower bound, by which it is lowered."""


class ExceptIntercept(Penalty):
    """An elastic net on every entry of w but the last."""

    net: ElasticNet

    def _value(self, x: Array) -> Array:
        return self.net._value(x[:-1])

    def _prox(self, x: Array, step: float | Array) -> Array:
        is_intercept = jnp.arange(x.size) == x.size - 1
        return jnp.where(is_intercept, x, self.net._prox(x, step))


class Lines(NamedTuple):
    """A line under each row's loss, as a function of its score.

    Attributes:
        slopes: One for each row.
        height: The lines' mean height at the current scores.
    """

    slopes: Array
    height: Array


class FreeIntercept(Accelerated):
    """`Accelerated`, for a linear problem with an `ExceptIntercept` and no domain or `l2`."""

    def step(self, state: AcceleratedState, oracle: Oracle) -> AcceleratedState:
        problem = oracle.problem
        linear = problem.source.linear
        assert linear is not None
        bracket, fista, step, smoothing, idle = state

        scores = linear.rows @ fista.ahead
        here = _lines_at(linear, scores, smoothing)
        grad = linear.rows.combine(linear.shares * here.slopes)
        w = oracle.prox(fista.ahead - step * grad, step)
        move = w - fista.ahead
        new_scores = linear.rows @ w
        there = _lines_at(linear, new_scores, smoothing)

        width = bracket.upper - bracket.lower
        level = _levelled(linear, here, scores, smoothing=smoothing, budget=width / 4)
        lower = _lower_bound(problem, level, fista.ahead, cap=bracket.upper)
        value = problem.penalised(_mean_loss(linear, new_scores), w)
        tighter = bracket.tightened(lower, fista.ahead, value, w)
        improved = (tighter.lower > bracket.lower) | (tighter.upper < bracket.upper)
        idle = jnp.where(improved, 0, idle + 1)

        # Slopes show the curvature along a move long after differences of values are all rounding.
        curvature = linear.average((there.slopes - here.slopes) * (new_scores - scores))
        accepted = curvature <= move @ move / step

        # Round the kink less once the rounding, not the solver, accounts for most of the gap.
        rounded_off = _mean_loss(linear, scores) - here.height
        unsolved = problem.penalised(here.height, w) - lower
        sharpen = (rounded_off > unsolved) | (idle == 50)
        # A sharper kink than tol needs would only shorten the steps, until the run stalls.
        sharpen &= rounded_off > self.tol / 4
        sharpen &= linear.loss.kink is not None

        restart = sharpen | (move @ (w - fista.w) < 0)
        moved = select(restart, FistaState.at_rest(w), accelerate(fista, w))
        stuck = select(jnp.isfinite(here.height), fista, FistaState.at_rest(fista.w))
        return AcceleratedState(
            bracket=tighter,
            fista=select(accepted, moved, stuck),
            step=jnp.where(accepted, jnp.minimum(step * 1.05, 1e100), step / 2),
            smoothing=jnp.where(sharpen & accepted, smoothing / 2, smoothing),
            idle=idle,
        )


def _mean_loss(linear: Linear, scores: Array) -> Array:
    return linear.average(linear.link(scores, linear.y))


def _lines_at(linear: Linear, scores: Array, smoothing: Array) -> Lines:
    """Tangents, or for a loss with a kink, lines through it with the slopes of its rounded form."""
    link = linear.link
    if linear.loss.kink is None:
        return Lines(link.slope(scores, linear.y), _mean_loss(linear, scores))
    kink = link.kink(linear.y)
    away = 1 + jnp.abs(kink)
    left = link.slope(kink - away, linear.y)
    right = link.slope(kink + away, linear.y)
    slopes = jnp.clip((scores - kink) / smoothing, left, right)
    return Lines(slopes, linear.average(slopes * (scores - kink)))


def _levelled(
    linear: Linear, here: Lines, scores: Array, *, smoothing: Array, budget: Array
) -> Lines:
    """Lines whose slopes have mean zero. Their height is -inf if none were found.

    Args:
        here: The lines at `scores`.
        budget: About how much height may be lost. By convexity the loss is at most the mean slope
            times the intercept's shift, so the shift is as long as this allows.
    """
    tilt = linear.average(here.slopes)
    length = jnp.fmin(budget / jnp.abs(tilt), 1)
    shift = -jnp.sign(tilt) * length
    beyond = _lines_at(linear, scores + shift, smoothing)
    other_tilt = linear.average(beyond.slopes)
    other_height = beyond.height - other_tilt * shift

    share = jnp.where(tilt == 0, 0, tilt / (tilt - other_tilt))
    slopes = here.slopes + share * (beyond.slopes - here.slopes)
    height = here.height + share * (other_height - here.height)
    is_mixture = (share >= 0) & (share <= 1)
    return Lines(slopes, jnp.where(is_mixture, height, -jnp.inf))


def _lower_bound(problem: Problem, level: Lines, w: Array, *, cap: Array) -> Array:
    """The least that the mean of these lines plus the penalty can be, or NaN after an overflow.

    Args:
        level: Lines whose slopes have mean zero.
        w: The point at which their height was taken.
        cap: An objective that some point attains, and so a limit on a minimiser's penalty.
    """
    linear = problem.source.linear
    penalty = problem.penalty
    assert linear is not None and isinstance(penalty, ExceptIntercept)
    grad = linear.rows.combine(linear.shares * level.slopes)[:-1]
    at_zero = level.height - grad @ w[:-1]
    lower = at_zero + penalty.net._least_tilted(grad, cap)
    size = jnp.abs(level.height) + jnp.abs(grad) @ jnp.abs(w[:-1]) + jnp.abs(lower)
    return lower - _ROUNDING * jnp.finfo(w.dtype).eps * size
