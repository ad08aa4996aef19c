"""Gradient descent, SGD and FISTA: w <- project(prox(w - step * subgradient))."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, select
from jaxconvex.maths import sets
from jaxconvex.methods import schedules
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Context, Method, Outcome
from jaxconvex.methods.scaled import Lazy, suits_lazy
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class DescentState(NamedTuple):
    """The current iterate, and whichever of the other parts the method's options call for."""

    w: PyTree
    mean: Mean | None
    best: tuple[Array, PyTree] | None
    optimiser: Any


class Descent(Method):
    """See `gd` and `sgd`."""

    schedule: schedules.Schedule | None
    optimiser: Any = static()
    output: str = static()
    project: bool = static()
    rows: Sampling | None = static()

    @property
    def sampling(self) -> Sampling | None:
        return self.rows

    @property
    def feasible(self) -> bool:
        return self.project

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.schedule is not None:
            self.schedule.check(problem)
        elif problem.penalty is not None:
            raise ValueError("a penalty's proximal step needs a step size, not an optax optimiser")

    def bind(self, problem: Problem, horizon: Array) -> Self:
        return self._replace(schedule=self.schedule and self.schedule.bind(problem, horizon))

    def fast(self, problem: Problem, in_lanes: bool) -> Method:
        return Lazy(self) if suits_lazy(self, problem, in_lanes) else self

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        if self.project and math.isfinite(problem.radius):
            return problem.domain
        if self.schedule is None or problem.penalty is not None:
            return sets.Whole()
        schedule = self.schedule.bind(problem, steps)
        sizes = jax.vmap(lambda t: jnp.asarray(schedule(t)))
        travel = (
            schedule.size * steps
            if isinstance(schedule, schedules.Constant)
            else sizes(jnp.arange(1, steps + 1)).sum()
        )
        heaviest = 1 if problem.weights is None else problem.size * problem.weights.max()
        speed = problem.on(sets.Whole()).lipschitz
        speed *= heaviest if self.rows and self.rows.order != "independent" else 1
        radius = float(travel * speed)
        return sets.Ball(radius, problem.start) if math.isfinite(radius) else sets.Whole()

    def weight(self, t: Array) -> Any:
        """The weight of iterate t in the average."""
        return t.astype(float) if self.output == "weighted" else 1.0

    def total_weight(self, t: Array) -> Array:
        """The weight of iterates 1 to t together."""
        t = t.astype(float)
        return t * (t + 1) / 2 if self.output == "weighted" else t

    def init(self, problem: Problem) -> DescentState:
        w = problem.start
        return DescentState(
            w,
            Mean.of(w) if self.output in ("mean", "weighted") else None,
            (problem.risk(w), w) if self.output == "best" else None,
            self.optimiser and self.optimiser.init(w),
        )

    def open(self, state: DescentState, problem: Problem) -> tuple[DescentState, PyTree]:
        return state, state.mean and jax.tree.map(jnp.zeros_like, state.w)

    def step(self, work: tuple[DescentState, PyTree], context: Context) -> Any:
        (w, mean, best, inner), deviations = work
        value, grad = context.value_and_grad(w)
        if mean:
            weight = self.weight(context.t)
            deviations = _axpy(deviations, weight, jax.tree.map(jnp.subtract, w, mean.value))
        if best:
            value = context.problem.penalised(value, w)
            best = select(value < best[0], (value, w), best)
        if self.schedule is None:
            update, inner = optax.with_extra_args_support(self.optimiser).update(
                grad, inner, w, value=value, grad=grad, value_fn=_loss_of(context)
            )
            w = optax.apply_updates(w, update)
        else:
            size = self.schedule(context.t)
            w = context.prox(_axpy(w, -size, grad), size)
        w = context.project(w) if self.project else w
        return DescentState(w, mean, best, inner), deviations

    def close(self, work: tuple[DescentState, PyTree], problem: Problem, t: Array) -> DescentState:
        state, deviations = work
        mean = state.mean and state.mean.absorb(deviations, self.total_weight(t))
        return state._replace(mean=mean)

    def outcome(self, state: DescentState, problem: Problem, t: Array) -> Outcome:
        if state.best:
            better = problem.risk(state.w) < state.best[0]
            return Outcome(select(better, state.w, state.best[1]))
        return Outcome(state.mean.value if state.mean else state.w)


class FistaState(NamedTuple):
    w: PyTree
    ahead: PyTree
    momentum: Array


class Fista(Method):
    """See `fista`."""

    schedule: schedules.Schedule

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.schedule.check(problem)

    def bind(self, problem: Problem, horizon: Array) -> Self:
        return self._replace(schedule=self.schedule.bind(problem, horizon))

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        return problem.domain

    def init(self, problem: Problem) -> FistaState:
        return FistaState(problem.start, problem.start, jnp.ones(()))

    def step(self, state: FistaState, context: Context) -> FistaState:
        size = self.schedule(context.t)
        moved = _axpy(state.ahead, -size, context.grad(state.ahead))
        return accelerate(state, context.project(context.prox(moved, size)))

    def outcome(self, state: FistaState, problem: Problem, t: Array) -> Outcome:
        return Outcome(state.w)


def accelerate(state: FistaState, w: PyTree) -> FistaState:
    """Nesterov's extrapolation past the new iterate `w`."""
    momentum = (1 + jnp.sqrt(1 + 4 * state.momentum**2)) / 2
    change = jax.tree.map(jnp.subtract, w, state.w)
    return FistaState(w, _axpy(w, (state.momentum - 1) / momentum, change), momentum)


def gd(step: Any = None, *, output: str = "mean", project: bool = True) -> Method:
    """(Sub)gradient descent on the whole risk, with a proximal step if there is a penalty.

    Args:
        step: A number, a schedule (ours or optax's) or an optax optimiser. By default the
            theory's B / (rho sqrt T).
        output: "mean" of w_1..w_T, the mean "weighted" by t, the "last" iterate or the "best".
        project: Whether to project on the domain after each step.
    """
    arguments.choice("output", output, ("mean", "weighted", "last", "best"))
    return _descent(step, output, project, None)


def sgd(
    step: Any = None,
    *,
    output: str = "mean",
    project: bool = True,
    batch: int = 1,
    order: str = "independent",
) -> Method:
    """Stochastic (sub)gradient descent. The other arguments are those of `gd`, without "best".

    Args:
        batch: Rows for each step.
        order: "independent" draws, "shuffled" passes, or "cyclic" passes in the rows' order.
    """
    arguments.choice("output", output, ("mean", "weighted", "last"))
    return _descent(step, output, project, Sampling(order, batch))


def fista(step: Any = None) -> Method:
    """Accelerated proximal gradient descent, by default with step 1 / beta. Returns w_{T+1}."""
    return Fista(schedules.inverse_smoothness() if step is None else schedules.as_schedule(step))


def _descent(step: Any, output: str, project: bool, rows: Sampling | None) -> Descent:
    arguments.choice("project", project, (True, False))
    if isinstance(step, optax.GradientTransformation):
        return Descent(None, step, output, bool(project), rows)
    schedule = schedules.theory() if step is None else schedules.as_schedule(step)
    return Descent(schedule, None, output, bool(project), rows)


def _axpy(w: PyTree, size: Any, v: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: (a + size * b).astype(a.dtype), w, v)


def _loss_of(context: Context) -> Any:
    return lambda w: context.problem.mean_loss(w, context.drawn)
