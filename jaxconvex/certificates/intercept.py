"""A certified solver for a linear model whose intercept is not penalised.

Put a line under each row's loss. Their mean lies under the mean loss, so its least value with the
penalty is a lower bound. Nothing holds a free intercept back, so that bound is -inf unless the
lines' slopes have mean zero. They are made to: lines taken at the current intercept are mixed with
lines taken beyond the best one, where the mean slope has the other sign.
"""

import jax.numpy as jnp
from jax import Array

from jaxconvex.certificates.duality import Accelerated, AcceleratedState, Proposal
from jaxconvex.certificates.minorants import Lines, lines_at, mean_link, rounded_down
from jaxconvex.maths.penalties import ElasticNet, Penalty
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.problem import Problem


class ExceptIntercept(Penalty):
    """An elastic net on every entry of w but the last."""

    net: ElasticNet

    def _value(self, x: Array) -> Array:
        return self.net._value(x[:-1])

    def _prox(self, x: Array, step: float | Array) -> Array:
        is_intercept = jnp.arange(x.size) == x.size - 1
        return jnp.where(is_intercept, x, self.net._prox(x, step))


class FreeIntercept(Accelerated):
    """`Accelerated`, for a linear problem with an `ExceptIntercept` and no domain or `l2`."""

    def propose(self, state: AcceleratedState, oracle: Oracle) -> Proposal:
        problem = oracle.problem
        linear = problem.source.linear
        assert linear is not None
        bracket, fista, step, smoothing, _ = state

        scores = linear.rows @ fista.ahead
        here = lines_at(linear, scores, smoothing)
        grad = linear.rows.combine(linear.shares * here.slopes)
        w = oracle.prox(fista.ahead - step * grad, step)
        move = w - fista.ahead
        new_scores = linear.rows @ w
        there = lines_at(linear, new_scores, smoothing)

        width = bracket.upper - bracket.lower
        level = _levelled(linear, here, scores, smoothing=smoothing, budget=width / 4)
        lower = _lower_bound(problem, level, fista.ahead, cap=bracket.upper)

        # Slopes show the curvature along a move long after differences of values are all rounding.
        curvature = linear.average((there.slopes - here.slopes) * (new_scores - scores))

        rounded_off = mean_link(linear, scores) - here.height
        unsolved = problem.penalised(here.height, w) - lower
        # A sharper kink than tol needs would only shorten the steps, until the run stalls.
        has_kink = linear.loss.kink is not None
        is_smoothed = has_kink & (rounded_off > self.tol / 4)
        return Proposal(
            x=w,
            value=problem.penalised(mean_link(linear, new_scores), w),
            lower=lower,
            witness=fista.ahead,
            is_accepted=curvature <= move @ move / step,
            is_finite=jnp.isfinite(here.height),
            is_smoothed=is_smoothed,
            smoothing_dominates=is_smoothed & (rounded_off > unsolved),
        )


def _levelled(
    linear: Linear, here: Lines, scores: Array, *, smoothing: Array, budget: Array
) -> Lines:
    """Lines whose slopes have mean zero. Their height is -inf if none were found.

    Args:
        here: The lines at `scores`.
        budget: About how much height may be lost. By convexity the loss is at most the mean slope
            times the intercept's shift, so the shift is as long as this allows.
    """
    slope = linear.average(here.slopes)
    length = jnp.fmin(budget / jnp.abs(slope), 1)
    shift = -jnp.sign(slope) * length
    beyond = lines_at(linear, scores + shift, smoothing)
    other_slope = linear.average(beyond.slopes)
    other_height = beyond.height - other_slope * shift

    share = jnp.where(slope == 0, 0, slope / (slope - other_slope))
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
    lower = at_zero + penalty.net.floor_with_slope(grad, cap)
    return rounded_down(lower, height=level.height, slope=grad, x=w[:-1])
