"""The Frank-Wolfe method, which needs linear minimisers in place of projections."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.deferred import optax
from jaxconvex.core.trees import PyTree, add_scaled, flat, select
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Method, Outcome, Stepped, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import has_false_slopes, tangent_error, tested_tangent
from jaxconvex.problems.problem import Problem


class FrankWolfeState(NamedTuple):
    """The iterate, the highest floor that a tangent has suggested, and the iterate that gave it."""

    w: PyTree
    lower_bound: Array
    witness: PyTree


class FrankWolfe(Stepped):
    """See `frank_wolfe`."""

    def init(self, w: PyTree, oracle: Oracle) -> FrankWolfeState:
        return FrankWolfeState(w, jnp.array(-jnp.inf, flat(w).dtype), w)

    def step(self, state: FrankWolfeState, oracle: Oracle) -> FrankWolfeState:
        value, grad = oracle.value_and_grad(state.w)
        towards = optax.tree.sub(oracle.lmo(grad), state.w)
        lower = (value + optax.tree.vdot(grad, towards)).astype(state.lower_bound.dtype)
        certificate = select(lower > state.lower_bound, (lower, state.w), state[1:])
        share = jnp.minimum(self.schedule(oracle.t), 1)
        return FrankWolfeState(add_scaled(state.w, share, towards), *certificate)

    def resume(self, state: FrankWolfeState, oracle: Oracle) -> FrankWolfeState:
        """The problem may be another, so the witness is asked again."""
        w, witness = (_inside(point, oracle) for point in (state.w, state.witness))
        asked = self.step(self.init(witness, oracle), oracle)
        return FrankWolfeState(w, asked.lower_bound, witness)

    def answer(self, state: FrankWolfeState, oracle: Oracle) -> PyTree:
        return state.w

    def outcome(self, state: FrankWolfeState, oracle: Oracle) -> Outcome:
        final, oracle = lax.stop_gradient((state, oracle._replace(seed=None)))
        problem = oracle.problem
        points = jnp.stack([flat(final.witness), flat(final.w)])
        floors = lax.map(lambda x: _floor(x, oracle), points)
        is_refuted = has_false_slopes(problem, points[1], problem.radius)
        lower = jnp.max(jnp.where(jnp.isnan(floors) | is_refuted, -jnp.inf, floors))
        return Outcome(state.w, lower_bound=lower)

    def check(self, problem: Problem) -> None:
        radius = problem.radius
        if not (arguments.is_traced(radius) or math.isfinite(radius)):
            raise ValueError("Frank-Wolfe needs a bounded domain, where a linear minimiser exists")
        if problem.penalty is not None:
            raise ValueError("Frank-Wolfe has no proximal step: use a domain such as an L1Ball")
        super().check(problem)

    def __repr__(self) -> str:
        return call_text("frank_wolfe", self.schedule)


def _floor(x: Array, oracle: Oracle) -> Array:
    """The least value on the domain of a tangent near a flat point, less its rounding error."""
    problem = oracle.problem
    (x, value, grad), is_refuted = tested_tangent(problem, x, thorough=True)
    error = tangent_error(problem, x, problem.domain.farthest(x) + l2_norm(x))
    floor = value + grad @ (oracle.lmo(grad) - x) - error
    return jnp.where(is_refuted, -jnp.inf, floor)


def _inside(w: PyTree, oracle: Oracle) -> PyTree:
    return select(oracle.problem.domain.contains(w), w, oracle.project(w))


def frank_wolfe(step: Any = None) -> Method:
    """Frank-Wolfe on a bounded domain: w <- w + step * (s - w), where s minimises <gradient, .>.

    For a convex risk, risk(w) - <gradient, w - s> lies under the least risk. The solution's
    `lower_bound` is the best of these, less an allowance for rounding.

    Args:
        step: A number, an array or a schedule, capped at 1. By default it is 2 / (t + 1).

    >>> box, method = jc.sets.Box(0.0, 1.0), jc.frank_wolfe()
    >>> run = jc.minimize(lambda w: (w - 2) ** 2, 0.0, method, steps=5, domain=box)
    >>> float(run.w), round(float(run.lower_bound), 3)
    (1.0, 1.0)
    """
    return FrankWolfe(schedules.as_schedule(step, schedules.power(2.0, 1.0, 1.0)))
