"""First-order methods that carry a certificate: a lower bound from a minorant of the risk.

They serve the losses on which Newton's method leaves a gap, or cannot be run.
"""

import abc
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.certificates.minorants import (
    Minorant,
    PrimalDualBounds,
    allowing_for_rounding,
    lower_bound,
)
from jaxconvex.core.trees import PyTree, flat, ravel, select
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.accelerated import FistaState, accelerate
from jaxconvex.methods.base import Outcome, Stopping
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import loss_tangent, off_ties, tested_tangent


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
        lower, upper = allowing_for_rounding(oracle.problem, self.bracket(state))
        return Outcome(self.answer(state, oracle), value=upper, lower_bound=lower)


class AcceleratedState(NamedTuple):
    """`idle` counts steps without progress."""

    bracket: PrimalDualBounds
    fista: FistaState
    step: Array
    idle: Array


class Accelerated(Certifier):
    """FISTA with backtracking and restarts."""

    def init(self, w: PyTree, oracle: Oracle) -> AcceleratedState:
        bracket = PrimalDualBounds.at_start(oracle.problem, w)
        fista = FistaState.at_rest(bracket.best)
        return AcceleratedState(bracket, fista, step=jnp.ones(()), idle=jnp.int32(0))

    def bracket(self, state: AcceleratedState) -> PrimalDualBounds:
        return state.bracket

    def running(self, state: AcceleratedState, t: Array) -> Array:
        return super().running(state, t) & (state.idle < 200 + t // 2)

    def step(self, state: AcceleratedState, oracle: Oracle) -> AcceleratedState:
        problem = oracle.problem
        bracket, fista, step, idle = state
        _, restore = ravel(problem.w0)

        def tangent_at(x: Array) -> Minorant:
            return Minorant(*loss_tangent(problem, restore(x)))

        here = tangent_at(fista.ahead)
        x = oracle.project(oracle.prox(fista.ahead - step * here.slope, step))
        there = tangent_at(x)

        # The point ahead may lie off the domain, where the loss need not be convex.
        witness = off_ties(problem, x, oracle.t)
        tangent = tangent_at(witness) if problem.survey.has_loose_ties else there
        mu = jnp.maximum(self.mu, problem.strong_convexity)
        lower = lower_bound(problem, witness, tangent, mu=mu, step=step, cap=bracket.upper)
        tighter = bracket.tightened(lower, witness, problem.penalised(there.height, x), x)
        improved = (tighter.lower > bracket.lower) | (tighter.upper < bracket.upper)

        move = x - fista.ahead
        promised = here.height + here.slope @ move + move @ move / (2 * step)
        rounding = 4 * jnp.finfo(x.dtype).eps * jnp.abs(here.height)
        accepted = there.height <= promised + rounding
        opposes_momentum = move @ (x - fista.w) < 0
        moved = select(opposes_momentum, FistaState.at_rest(x), accelerate(fista, x))
        stuck = select(jnp.isfinite(here.height), fista, FistaState.at_rest(fista.w))
        longer = jnp.minimum(step * 1.05, 1e100)
        return AcceleratedState(
            bracket=tighter,
            fista=select(accepted, moved, stuck),
            step=jnp.where(accepted, longer, step / 2),
            idle=jnp.where(improved, 0, idle + 1),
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
        mean = Minorant(height, slope)
        lower = lower_bound(problem, origin, mean, mu=0.0, cap=bracket.upper, step=step)
        return TangentsState(
            bracket=bracket.tightened(lower, x, problem.penalised(value, x), x),
            x=oracle.project(oracle.prox(x - step * grad, step)),
            height=height,
            slope=slope,
        )
