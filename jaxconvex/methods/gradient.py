"""Gradient descent and SGD: w <- project(prox(w - step * subgradient))."""

import math
from typing import Any, NamedTuple, Self

from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, add_scaled, select, subtract, zeros_like
from jaxconvex.maths import sets
from jaxconvex.methods import averages, optimisers, schedules
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Blocks, Method, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.scaled import scaled_sgd
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class DescentState(NamedTuple):
    """The state of `gd` and `sgd`. A part that the method's options do not call for is None.

    Attributes:
        w: The current iterate.
        mean: Of the iterates before it.
        best: The least risk so far, and the iterate that has it.
        optimiser: An optax optimiser's own state.
    """

    w: PyTree
    mean: Mean | None
    best: tuple[Array, PyTree] | None
    optimiser: PyTree


class Descent(Method):
    """See `gd` and `sgd`. It has a schedule or an optimiser, not both."""

    schedule: schedules.Schedule | None
    optimiser: "optimisers.Optimiser | None" = static()
    output: str = static()
    project: bool = static()
    rows: Sampling | None = static()

    def init(self, w: PyTree, oracle: Oracle) -> DescentState:
        return DescentState(
            w=w,
            mean=Mean.of(w) if self.output in averages.MEANS else None,
            best=(oracle.penalised(oracle.value(w), w), w) if self.output == "best" else None,
            optimiser=self.optimiser and optimisers.init(self.optimiser, w, oracle),
        )

    def step(self, state: DescentState, oracle: Oracle) -> DescentState:
        block = self.blocks()
        return block.close(block.step(block.open(state, oracle), oracle), oracle)

    def answer(self, state: DescentState, oracle: Oracle) -> PyTree:
        if state.mean and self.output != "suffix":
            return state.mean.value
        w = self.candidate(state, oracle)
        if state.mean:
            return select(averages.suffix_length(oracle) > 0, state.mean.value, w)
        if state.best is None:
            return w
        least, best = state.best
        return select(oracle.penalised(oracle.value(w), w) < least, w, best)

    def resume(self, state: DescentState, oracle: Oracle) -> DescentState:
        """The problem may be another, so the best iterate is valued again."""
        if state.best is None:
            return state
        best = oracle.project(state.best[1]) if self.project else state.best[1]
        return state._replace(best=(oracle.penalised(oracle.value(best), best), best))

    def candidate(self, state: DescentState, oracle: Oracle) -> PyTree:
        """The point that stands for the current iterate in the answer."""
        other = optimisers.evaluation_point(state.optimiser, state.w)
        if other is None:
            return state.w
        return oracle.project(other) if self.project else other

    def blocks(self) -> "Averaging":
        return Averaging(self)

    def fast_blocks(self, problem: Problem, in_lanes: bool) -> Blocks | None:
        return scaled_sgd(self, problem, in_lanes, output=self.output)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if self.schedule is not None:
            self.schedule.check(problem)
        elif problem.penalty is not None:
            raise ValueError("a penalty's proximal step needs a step size, not an optax optimiser")

    def bind(self, problem: Problem, horizon: Array) -> Self:
        return self._replace(schedule=self.schedule and self.schedule.bind(problem, horizon))

    @property
    def sampling(self) -> Sampling | None:
        return self.rows

    @property
    def step_sizes(self) -> schedules.Schedule | None:
        return self.schedule

    @property
    def has_own_code(self) -> bool:
        return self.schedule is None or self.schedule.has_own_code

    @property
    def feasible(self) -> bool:
        return self.project

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        if self.project and math.isfinite(problem.radius):
            return problem.domain
        if self.schedule is None or problem.penalty is not None:
            return sets.Whole()
        speed = float(problem.on(sets.Whole()).lipschitz)
        if problem.weights is not None and self.rows and self.rows.order != "independent":
            speed *= problem.size * float(problem.weights.max())
        if not math.isfinite(speed):
            return sets.Whole()
        radius = speed * float(schedules.total_size(self.schedule, problem, steps))
        return sets.Ball(radius, problem.start) if math.isfinite(radius) else sets.Whole()

    def with_step(self, size: float) -> Method:
        if self.schedule is None:
            return super().with_step(size)
        return self._replace(schedule=schedules.Constant(size))

    def tunable(self, problem: Problem, steps: int | None) -> Method:
        if self.schedule is None:
            return super().tunable(problem, steps)
        return self._replace(schedule=self.schedule.as_numbers(problem, steps))

    def in_order(self, batch: int | None = None) -> Method:
        if self.rows is None:
            return super().in_order()
        return self._replace(rows=Sampling("cyclic", batch or self.rows.batch))

    def __repr__(self) -> str:
        step = optimisers.name_of(self.optimiser) if self.optimiser else repr(self.schedule)
        options = call_text(
            "",
            output=self.output,
            project=None if self.project else False,
            **(self.rows.options() if self.rows else {}),
        )
        return f"{'sgd' if self.rows else 'gd'}({step}, {options[1:]}"


class Averaging(Blocks):
    """The steps of `Descent`. A block sums its iterates' deviations from the mean so far."""

    method: Descent

    def open(self, state: DescentState, oracle: Oracle) -> tuple[DescentState, PyTree]:
        return state, state.mean and zeros_like(state.w)

    def step(
        self, work: tuple[DescentState, PyTree], oracle: Oracle
    ) -> tuple[DescentState, PyTree]:
        method = self.method
        state, deviations = work
        value, grad = oracle.value_and_grad(state.w)
        candidate = method.candidate(state, oracle)
        if state.mean:
            mean = averages.centred(method.output, state.mean, candidate, oracle, newest=1)
            deviation = subtract(candidate, mean.value)
            weight = averages.weight(method.output, oracle)
            deviations = add_scaled(deviations, weight, deviation)
            state = state._replace(mean=mean)
        if state.best:
            loss = value if candidate is state.w else oracle.value(candidate)
            risk = oracle.penalised(loss, candidate)
            least, _ = state.best
            best = select(risk < least, (risk, candidate), state.best)
            state = state._replace(best=best)

        if method.schedule is not None:
            size = method.schedule(oracle.t)
            w = oracle.prox(add_scaled(state.w, -size, grad), size)
        else:
            w, inner = optimisers.update(
                method.optimiser, state.optimiser, state.w, (value, grad), oracle
            )
            state = state._replace(optimiser=inner)
        return state._replace(w=oracle.project(w) if method.project else w), deviations

    def close(self, work: tuple[DescentState, PyTree], oracle: Oracle) -> DescentState:
        state, deviations = work
        if state.mean is None:
            return state
        total_weight = averages.total_weight(self.method.output, oracle)
        return state._replace(mean=state.mean.absorb(deviations, total_weight))


def gd(step: Any = None, *, output: str = "mean", project: bool = True) -> Method:
    """(Sub)gradient descent on the whole risk: w <- project(w - step * subgradient).

    A penalty is handled by a proximal step.

    Args:
        step: A number, an array with one for each step, a schedule (ours or optax's) or an optax
            optimiser. By default it is the theory's B / (rho sqrt T).
        output: The "mean" of w_1 to w_T, their mean "weighted" by t, the "last" iterate or the
            "best". The "suffix" is the mean of w_t for T / 2 < t <= T, and until then the last.
        project: Whether to project on the domain after each step.

    >>> float(jc.minimize(jnp.square, 1.0, jc.gd(0.25, output="last"), steps=3).w)
    0.125
    """
    arguments.choice("output", output, (*averages.MEANS, "last", "best"))
    return _descent(step, output=output, project=project, rows=None)


def sgd(
    step: Any = None,
    *,
    output: str = "mean",
    project: bool = True,
    batch: int = 1,
    order: str = "independent",
) -> Method:
    """Stochastic (sub)gradient descent: `gd`, with each step's gradient taken on a few rows.

    Args:
        step: As for `gd`.
        output: As for `gd`, without "best".
        project: Whether to project on the domain after each step.
        batch: Rows for each step.
        order: "independent" draws, "shuffled" passes, or "cyclic" passes in the rows' order.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2 / 2, [2.0, 4.0], 0.0)
    >>> running_mean = jc.sgd(jc.schedules.power(1.0, 1.0), output="last", order="cyclic")
    >>> float(jc.learn(problem, running_mean, steps=2).w)
    3.0
    """
    arguments.choice("output", output, (*averages.MEANS, "last"))
    return _descent(step, output=output, project=project, rows=Sampling(order, batch))


def _descent(step: Any, *, output: str, project: bool, rows: Sampling | None) -> Descent:
    arguments.choice("project", project, (True, False))
    optimiser = optimisers.as_optimiser(step)
    schedule = None if optimiser else schedules.as_schedule(step, schedules.theory())
    return Descent(
        schedule=schedule, optimiser=optimiser, output=output, project=bool(project), rows=rows
    )
