"""First-order methods that carry a certificate: a lower bound from a minorant of the risk."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.trees import PyTree, flat, ravel, select
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.accelerated import FistaState, accelerate
from jaxconvex.methods.base import Outcome, Stopping
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import loss_tangent, off_ties, tangent_error
from jaxconvex.problems.problem import Problem

_ROUNDING = 64
"""Units of rounding, of the terms that make up a lower bound, by which it is lowered."""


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
        return cls(floor, jnp.where(jnp.isnan(value), jnp.inf, value), flat(w), flat(w))

    def tightened(self, lower: Array, witness: Array, value: Array, x: Array) -> "PrimalDualBounds":
        lower, witness = select(lower > self.lower, (lower, witness), (self.lower, self.witness))
        upper, best = select(value < self.upper, (value, x), (self.upper, self.best))
        return PrimalDualBounds(lower, upper, best, witness)


class Model(NamedTuple):
    """At x: the mean loss, a smoothed one with this gradient, and a minorant with the same."""

    value: Array
    smoothed: Array
    minorant: Array
    grad: Array


class Certifier(Stopping):
    """Stops once its bracket is `tol` wide. Its solution allows for rounding at both ends.

    Attributes:
        mu: A floor under the curvature of the mean loss, if one is known beyond each loss's.
    """

    tol: Any
    mu: Any = 0.0

    @abc.abstractmethod
    def bracket(self, state: PyTree) -> PrimalDualBounds:
        """The part of a state that is its bracket."""

    def running(self, state: PyTree, t: Array) -> Array:
        bracket = self.bracket(state)
        return ~(bracket.upper - bracket.lower <= 0.98 * self.tol)  # The rest is for rounding.

    def answer(self, state: PyTree, oracle: Oracle) -> PyTree:
        return ravel(oracle.problem.w0)[1](self.bracket(state).best)

    def outcome(self, state: PyTree, oracle: Oracle) -> Outcome:
        problem, bracket = oracle.problem, self.bracket(state)

        def error_at(x: Array) -> Array:
            reach = problem.domain.farthest(x)
            return tangent_error(problem, x, jnp.where(reach < jnp.inf, reach, l2_norm(x)))

        below, above = lax.map(error_at, jnp.stack([bracket.witness, bracket.best]))
        return Outcome(
            w=self.answer(state, oracle),
            value=bracket.upper + jnp.where(jnp.isfinite(above), above, 0),
            lower_bound=jnp.fmax(bracket.lower - below, problem.loss_range[0]),
        )


class AcceleratedState(NamedTuple):
    """`smoothing` is how far the kink is rounded, and `idle` counts steps without progress."""

    bracket: PrimalDualBounds
    fista: FistaState
    step: Array
    smoothing: Array
    idle: Array


class Accelerated(Certifier):
    """FISTA with backtracking and restarts, on a loss whose kink is rounded less and less."""

    def init(self, w: PyTree, oracle: Oracle) -> AcceleratedState:
        bracket = PrimalDualBounds.at_start(oracle.problem, w)
        return AcceleratedState(
            bracket=bracket,
            fista=FistaState.at_rest(bracket.best),
            step=jnp.ones(()),
            smoothing=1 + jnp.abs(bracket.upper),
            idle=jnp.int32(0),
        )

    def bracket(self, state: AcceleratedState) -> PrimalDualBounds:
        return state.bracket

    def running(self, state: AcceleratedState, t: Array) -> Array:
        return super().running(state, t) & (state.idle < 200 + t // 2)

    def step(self, state: AcceleratedState, oracle: Oracle) -> AcceleratedState:
        problem = oracle.problem
        bracket, fista, step, smoothing, idle = state
        here = _model(problem, fista.ahead, smoothing)
        x = oracle.project(oracle.prox(fista.ahead - step * here.grad, step))
        there = _model(problem, x, smoothing)
        move = x - fista.ahead

        # The point ahead may lie off the domain, where only the library's losses are surely convex.
        linear = problem.source.linear
        point, tangent = (fista.ahead, here) if linear and linear.loss._proved else (x, there)
        if problem.survey.has_loose_ties:
            point = off_ties(problem, x, oracle.t)
            tangent = _model(problem, point, smoothing)
        mu = jnp.maximum(self.mu, problem.strong_convexity) * (1 - 1e-6)  # It may be rounded up.
        lower = _least(oracle, point, tangent, mu=mu, cap=bracket.upper, step=step)
        tighter = bracket.tightened(lower, point, problem.penalised(there.value, x), x)
        improved = (tighter.lower > bracket.lower) | (tighter.upper < bracket.upper)
        idle = jnp.where(improved, 0, idle + 1)

        promised = here.smoothed + here.grad @ move + move @ move / (2 * step)
        accepted = there.smoothed <= promised + 4 * jnp.finfo(x.dtype).eps * jnp.abs(here.smoothed)
        # Round the kink less once the rounding, not the solver, accounts for most of the gap.
        sharpen = here.value - here.minorant > problem.penalised(here.minorant, x) - lower
        sharpen |= (idle == 50) & (here.value > here.minorant)
        restart = sharpen | (move @ (x - fista.w) < 0)
        moved = select(restart, FistaState.at_rest(x), accelerate(fista, x))
        stuck = select(jnp.isfinite(here.smoothed), fista, FistaState.at_rest(fista.w))
        return AcceleratedState(
            bracket=tighter,
            fista=select(accepted, moved, stuck),
            step=jnp.where(accepted, jnp.minimum(step * 1.05, 1e100), step / 2),
            smoothing=jnp.where(sharpen & accepted, smoothing / 2, smoothing),
            idle=idle,
        )


class TangentsState(NamedTuple):
    """The mean tangent has this `slope`, and this `height` at the first iterate."""

    bracket: PrimalDualBounds
    x: Array
    height: Array
    slope: Array


class AveragedTangents(Certifier):
    """Subgradient descent on a bounded domain. The mean of its tangents is the minorant."""

    def init(self, w: PyTree, oracle: Oracle) -> TangentsState:
        bracket = PrimalDualBounds.at_start(oracle.problem, w)
        return TangentsState(bracket, bracket.best, jnp.zeros(()), jnp.zeros_like(bracket.best))

    def bracket(self, state: TangentsState) -> PrimalDualBounds:
        return state.bracket

    def step(self, state: TangentsState, oracle: Oracle) -> TangentsState:
        problem = oracle.problem
        bracket, x, height, slope = state
        origin = flat(problem.start)
        x = off_ties(problem, x, oracle.t)
        here = _model(problem, x, 1.0)
        share = 2 / (oracle.t + 1)
        height += share * (here.value + here.grad @ (origin - x) - height)
        slope += share * (here.grad - slope)
        step = problem.radius / jnp.sqrt(oracle.t * 1.0) / jnp.maximum(l2_norm(here.grad), 1e-100)
        # These are plain tangents, so no curvature may be added to their mean.
        mean = Model(height, height, height, slope)
        lower = _least(oracle, origin, mean, mu=0.0, cap=bracket.upper, step=step)
        return TangentsState(
            bracket=bracket.tightened(lower, x, problem.penalised(here.value, x), x),
            x=oracle.project(oracle.prox(x - step * here.grad, step)),
            height=height,
            slope=slope,
        )


def _model(problem: Problem, x: Array, smoothing: Any) -> Model:
    linear = problem.source.linear
    if not (linear and linear.loss.kink):
        value, grad = loss_tangent(problem, ravel(problem.w0)[1](x))
        return Model(value, value, value, grad)
    # The loss is the largest a * (s - kink) over an interval of slopes a, so any a is a minorant.
    link, y = linear.link, linear.y
    scores = linear.rows @ x
    kink = link.kink(y)
    away = 1 + jnp.abs(kink)
    left, right = link.slope(kink - away, y), link.slope(kink + away, y)
    a = jnp.clip((scores - kink) / smoothing, left, right)
    ridge = linear.ridge / 2 * x @ x
    minorant = linear.average(a * (scores - kink)) + ridge
    return Model(
        value=linear.average(link(scores, y)) + ridge,
        smoothed=minorant - smoothing / 2 * linear.average(a * a),
        minorant=minorant,
        grad=linear.rows.combine(linear.shares * a) + linear.ridge * x,
    )


def _least(oracle: Oracle, x: Array, model: Model, *, mu: Any, cap: Array, step: Array) -> Array:
    """A bound under minorant + <grad, u - x> + mu / 2 norm(u - x)^2 + penalty(u) on the domain.

    Args:
        cap: A risk that some point attains.
        step: For a proximal step, whose subgradient of the penalty gives one of the bounds.
    """
    problem, height, slope = oracle.problem, model.minorant, model.grad
    domain, penalty = problem.domain, problem.penalty
    at_zero = height - slope @ x
    bounds = [at_zero - domain.support(-slope)]
    if penalty is None or penalty._commutes_with(domain):  # Then `u` is exactly the minimiser.
        u = oracle.project(oracle.prox(x - slope / mu, 1 / jnp.asarray(mu)))
        curved = problem.penalised(height + slope @ (u - x) + mu / 2 * (u - x) @ (u - x), u)
        bounds.append(jnp.where(mu > 0, curved, -jnp.inf))
    if penalty is not None:
        at = penalty.prox(x - step * slope, step)
        pull = (x - step * slope - at) / step  # A subgradient of the penalty at `at`.
        bounds.append(at_zero + penalty(at) - pull @ at - domain.support(-slope - pull))
        bounds.append(at_zero + penalty._least_tilted(slope, cap - problem.loss_range[0]))
    lower = jnp.nanmax(jnp.array(bounds))
    size = jnp.abs(height) + jnp.abs(slope) @ jnp.abs(x) + jnp.abs(lower)
    return lower - _ROUNDING * jnp.finfo(x.dtype).eps * size
