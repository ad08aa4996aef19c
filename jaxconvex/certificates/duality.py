"""First-order methods that carry a certificate: a lower bound from a minorant of the risk."""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.certificates.minorants import Model, lower_bound, model_at
from jaxconvex.core.trees import PyTree, flat, ravel, select
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.accelerated import FistaState, accelerate
from jaxconvex.methods.base import Outcome, Stopping
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import is_refuted_at, off_ties, tangent_error, tested_tangent
from jaxconvex.problems.problem import Problem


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
        _, restore = ravel(oracle.problem.w0)
        return restore(self.bracket(state).best)

    def outcome(self, state: PyTree, oracle: Oracle) -> Outcome:
        problem = oracle.problem
        bracket = self.bracket(state)

        def error_at(x: Array) -> Array:
            reach = problem.domain.farthest(x)
            reach = jnp.where(reach < jnp.inf, reach, l2_norm(x))
            return tangent_error(problem, x, reach)

        below, above = lax.map(error_at, jnp.stack([bracket.witness, bracket.best]))
        lower = jnp.where(is_refuted_at(problem, bracket.witness), -jnp.inf, bracket.lower - below)
        return Outcome(
            w=self.answer(state, oracle),
            value=bracket.upper + jnp.where(jnp.isfinite(above), above, 0),
            lower_bound=jnp.fmax(lower, problem.loss_range[0]),
        )


class AcceleratedState(NamedTuple):
    """`smoothing` is how far the kink is rounded, and `idle` counts steps without progress."""

    bracket: PrimalDualBounds
    fista: FistaState
    step: Array
    smoothing: Array
    idle: Array


class Proposal(NamedTuple):
    """A proximal gradient step from FISTA's point ahead, and what it showed.

    Attributes:
        x, value: Where it leads, and the risk there.
        lower, witness: A bound under the least risk, and the point whose minorant gave it.
        is_accepted: Whether the step size passed the test of backtracking.
        is_finite: Whether the loss is finite at the point ahead.
        is_smoothed: Whether rounding the kink takes away enough of the loss to be worth lessening.
        smoothing_dominates: Whether that, not the solver, accounts for most of the gap.
    """

    x: Array
    value: Array
    lower: Array
    witness: Array
    is_accepted: Array
    is_finite: Array
    is_smoothed: Array
    smoothing_dominates: Array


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
        bracket, fista, step, smoothing, idle = state
        proposal = self.propose(state, oracle)
        x = proposal.x
        accepted = proposal.is_accepted

        tighter = bracket.tightened(proposal.lower, proposal.witness, proposal.value, x)
        improved = (tighter.lower > bracket.lower) | (tighter.upper < bracket.upper)
        idle = jnp.where(improved, 0, idle + 1)

        has_stalled = (idle == 50) & proposal.is_smoothed
        sharpen = proposal.smoothing_dominates | has_stalled
        opposes_momentum = (x - fista.ahead) @ (x - fista.w) < 0
        restart = sharpen | opposes_momentum
        moved = select(restart, FistaState.at_rest(x), accelerate(fista, x))
        stuck = select(proposal.is_finite, fista, FistaState.at_rest(fista.w))
        longer = jnp.minimum(step * 1.05, 1e100)
        return AcceleratedState(
            bracket=tighter,
            fista=select(accepted, moved, stuck),
            step=jnp.where(accepted, longer, step / 2),
            smoothing=jnp.where(sharpen & accepted, smoothing / 2, smoothing),
            idle=idle,
        )

    def propose(self, state: AcceleratedState, oracle: Oracle) -> Proposal:
        """Try a step of the current size, and take a lower bound on the way."""
        problem = oracle.problem
        bracket, fista, step, smoothing, _ = state
        here = model_at(problem, fista.ahead, smoothing)
        shrunk = oracle.prox(fista.ahead - step * here.grad, step)
        x = oracle.project(shrunk)
        there = model_at(problem, x, smoothing)

        # The point ahead may lie off the domain, where only the library's losses are surely convex.
        linear = problem.source.linear
        if problem.survey.has_loose_ties:
            witness = off_ties(problem, x, oracle.t)
            tangent = model_at(problem, witness, smoothing)
        elif linear and linear.loss.is_built_in:
            witness, tangent = fista.ahead, here
        else:
            witness, tangent = x, there
        mu = jnp.maximum(self.mu, problem.strong_convexity) * (1 - 1e-6)  # It may be rounded up.
        lower = lower_bound(oracle, witness, tangent, mu=mu, cap=bracket.upper, step=step)

        move = x - fista.ahead
        promised = here.smoothed + here.grad @ move + move @ move / (2 * step)
        rounding = 4 * jnp.finfo(x.dtype).eps * jnp.abs(here.smoothed)
        unsolved = problem.penalised(here.minorant, x) - lower
        return Proposal(
            x=x,
            value=problem.penalised(there.value, x),
            lower=lower,
            witness=witness,
            is_accepted=there.smoothed <= promised + rounding,
            is_finite=jnp.isfinite(here.smoothed),
            is_smoothed=here.value > here.minorant,
            smoothing_dominates=here.value - here.minorant > unsolved,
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
        x = bracket.best
        return TangentsState(bracket, x, height=jnp.zeros(()), slope=jnp.zeros_like(x))

    def bracket(self, state: TangentsState) -> PrimalDualBounds:
        return state.bracket

    def step(self, state: TangentsState, oracle: Oracle) -> TangentsState:
        problem = oracle.problem
        bracket, x, height, slope = state
        origin = flat(problem.start)
        (x, value, grad), is_refuted = tested_tangent(problem, x, oracle.t, thorough=False)
        share = 2 / (oracle.t + 1)
        # A mean with a false tangent in it gives no further bound.
        at_origin = jnp.where(is_refuted, jnp.nan, value + grad @ (origin - x))
        height += share * (at_origin - height)
        slope += share * (grad - slope)
        length = problem.radius / jnp.sqrt(oracle.t * 1.0)
        step = length / jnp.maximum(l2_norm(grad), 1e-100)
        # These are plain tangents, so no curvature may be added to their mean.
        mean = Model(height, height, height, slope)
        lower = lower_bound(oracle, origin, mean, mu=0.0, cap=bracket.upper, step=step)
        return TangentsState(
            bracket=bracket.tightened(lower, x, problem.penalised(value, x), x),
            x=oracle.project(oracle.prox(x - step * grad, step)),
            height=height,
            slope=slope,
        )
