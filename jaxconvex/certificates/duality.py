"""First-order methods that carry a certificate: a lower bound from a minorant of the risk."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.core.trees import flat, ravel, select
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.base import Context, Method, Outcome
from jaxconvex.methods.gradient import FistaState, accelerate
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem

_ROUNDING = 64
"""Units of rounding, of the terms that make up a lower bound, by which it is lowered."""


class Bracket(NamedTuple):
    lower: Array
    upper: Array
    best: Array

    def tightened(self, lower: Array, value: Array, x: Array) -> "Bracket":
        upper, best = select(value < self.upper, (value, x), (self.upper, self.best))
        return Bracket(jnp.fmax(self.lower, lower), upper, best)


class Model(NamedTuple):
    """At x: the mean loss, a smoothed one with this gradient, and a minorant with the same."""

    value: Array
    smoothed: Array
    minorant: Array
    grad: Array


class Certifier(Method):
    """Stops once its bracket is `tol` wide. The first part of its state is the bracket."""

    tol: Any
    stops: ClassVar[bool] = True

    def running(self, state: Any, t: Array) -> Array:
        return ~(state[0].upper - state[0].lower <= self.tol)

    def outcome(self, state: Any, problem: Problem, t: Array) -> Outcome:
        lower, upper, best = state[0]
        return Outcome(ravel(problem.w0)[1](best), value=upper, lower_bound=lower)


class AcceleratedState(NamedTuple):
    bracket: Bracket
    fista: FistaState
    step: Array
    smoothing: Array
    idle: Array


class Accelerated(Certifier):
    """FISTA with backtracking and restarts, on a loss whose kink is rounded less and less."""

    def init(self, problem: Problem) -> AcceleratedState:
        bracket, one = _opening(problem), jnp.ones(())
        fista = FistaState(bracket.best, bracket.best, one)
        return AcceleratedState(bracket, fista, one, one + jnp.abs(bracket.upper), jnp.int32(0))

    def running(self, state: AcceleratedState, t: Array) -> Array:
        return super().running(state, t) & (state.idle < 200 + t // 2)

    def step(self, state: AcceleratedState, context: Context) -> AcceleratedState:
        problem, (bracket, fista, step, smoothing, idle) = context.problem, state
        here = _model(problem, fista.ahead, smoothing)
        x = _proximal(problem, fista.ahead - step * here.grad, step)
        there, move = _model(problem, x, smoothing), x - fista.ahead
        # The point ahead may lie off the domain, where only the library's losses are surely convex.
        ours = isinstance(problem, LinearProblem) and problem.link._proved
        point, tangent = (fista.ahead, here) if ours else (x, there)
        lower = _least(problem, point, tangent.minorant, tangent.grad, bracket.upper, step)
        tighter = bracket.tightened(lower, problem.penalised(there.value, x), x)
        idle = jnp.where(
            (tighter.lower > bracket.lower) | (tighter.upper < bracket.upper), 0, idle + 1
        )

        promised = here.smoothed + here.grad @ move + move @ move / (2 * step)
        accepted = there.smoothed <= promised + 4 * jnp.finfo(x.dtype).eps * jnp.abs(here.smoothed)
        # Round the kink less once the rounding, not the solver, accounts for most of the gap.
        sharpen = here.value - here.minorant > problem.penalised(here.minorant, x) - lower
        sharpen |= (idle == 50) & (here.value > here.minorant)
        restart = sharpen | (move @ (x - fista.w) < 0)
        moved = select(restart, FistaState(x, x, jnp.ones(())), accelerate(fista, x))
        stuck = select(
            jnp.isfinite(here.smoothed), fista, FistaState(fista.w, fista.w, jnp.ones(()))
        )
        return AcceleratedState(
            tighter,
            select(accepted, moved, stuck),
            jnp.where(accepted, jnp.minimum(step * 1.05, 1e100), step / 2),
            jnp.where(sharpen & accepted, smoothing / 2, smoothing),
            idle,
        )


class AveragedCuts(Certifier):
    """Subgradient descent on a bounded domain. The mean of its tangents is the minorant."""

    def init(self, problem: Problem) -> tuple[Bracket, Array, Array, Array]:
        bracket = _opening(problem)
        return bracket, bracket.best, jnp.zeros(()), jnp.zeros_like(bracket.best)

    def step(self, state: Any, context: Context) -> tuple[Bracket, Array, Array, Array]:
        problem, t, (bracket, x, height, slope) = context.problem, context.t, state
        here, share = _model(problem, x, 1.0), 2 / (t + 1)
        height += share * (here.value - here.grad @ x - height)
        slope += share * (here.grad - slope)
        step = problem.radius / jnp.sqrt(t * 1.0) / jnp.maximum(l2_norm(here.grad), 1e-100)
        # These are plain tangents, so strong convexity must not be added to their mean.
        flat_problem = problem._replace(strong_convexity=0.0)
        lower = _least(flat_problem, x, height + slope @ x, slope, bracket.upper, step)
        bracket = bracket.tightened(lower, problem.penalised(here.value, x), x)
        return bracket, _proximal(problem, x - step * here.grad, step), height, slope


def _opening(problem: Problem) -> Bracket:
    value = problem.risk(problem.start)
    floor = jnp.asarray(problem.loss_range[0], value.dtype)
    return Bracket(floor, jnp.where(jnp.isnan(value), jnp.inf, value), flat(problem.start))


def _proximal(problem: Problem, x: Array, step: Array) -> Array:
    return problem.domain.project(x if problem.penalty is None else problem.penalty.prox(x, step))


def _model(problem: Problem, x: Array, smoothing: Any) -> Model:
    if not (isinstance(problem, LinearProblem) and problem.link.kink):
        value, grad = problem.value_and_grad(ravel(problem.w0)[1](x))
        return Model(value, value, value, flat(grad))
    # The loss is the largest a * (s - kink) over an interval of slopes a, so any a is a minorant.
    link, y, scores = problem.link, problem.y, problem.rows @ x
    kink = problem.link.kink(y)
    away = 1 + jnp.abs(kink)
    a = jnp.clip(
        (scores - kink) / smoothing, link.slope(kink - away, y), link.slope(kink + away, y)
    )
    l2 = problem.strong_convexity
    minorant = problem.average(a * (scores - kink)) + l2 / 2 * x @ x
    share = 1 / problem.size if problem.weights is None else problem.weights
    return Model(
        problem.average(link.formula(scores, y)) + l2 / 2 * x @ x,
        minorant - smoothing / 2 * problem.average(a * a),
        minorant,
        problem.rows.combine(share * a) + l2 * x,
    )


def _least(
    problem: Problem, x: Array, height: Array, slope: Array, cap: Array, step: Array
) -> Array:
    """A bound under height + <slope, u - x> + mu / 2 norm(u - x)^2 + penalty(u) on the domain.

    `cap` is a risk that some point attains.
    """
    mu, penalty, base = problem.strong_convexity, problem.penalty, height - slope @ x
    u = _proximal(problem, x - slope / mu, 1 / jnp.asarray(mu))
    curved = problem.penalised(height + slope @ (u - x) + mu / 2 * (u - x) @ (u - x), u)
    bounds = [jnp.where(mu > 0, curved, -jnp.inf), base - problem.domain.support(-slope)]
    if penalty is not None:
        at = penalty.prox(x - step * slope, step)
        pull = (x - step * slope - at) / step  # A subgradient of the penalty at `at`.
        bounds.append(base + penalty(at) - pull @ at - problem.domain.support(-slope - pull))
        bounds.append(base + penalty._least_tilted(slope, cap - problem.loss_range[0]))
    lower = jnp.nanmax(jnp.array(bounds))
    size = jnp.abs(height) + jnp.abs(slope) @ jnp.abs(x) + jnp.abs(lower)
    return lower - _ROUNDING * jnp.finfo(x.dtype).eps * size
