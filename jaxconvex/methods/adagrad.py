"""AdaGrad with one step size for all entries, which needs no Lipschitz constant."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, add_scaled, flat
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods import schedules
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Method, Stepped, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class AdagradState(NamedTuple):
    """The iterate, the mean of the gradients' squared norms, and that of the earlier iterates."""

    w: PyTree
    squares: Mean
    mean: Mean


class AdagradNorm(Stepped):
    """See `adagrad_norm`."""

    rows: Sampling | None = static()

    def init(self, w: PyTree, oracle: Oracle) -> AdagradState:
        return AdagradState(w, Mean.of(jnp.zeros((), flat(w).dtype)), Mean.of(w))

    def step(self, state: AdagradState, oracle: Oracle) -> AdagradState:
        grad = oracle.grad(state.w)
        squares = state.squares.including(l2_norm(grad) ** 2, oracle.t)
        summed = oracle.t * squares.value
        size = self.schedule(oracle.t) / jnp.sqrt(jnp.where(summed == 0, 1, summed))
        w = oracle.project(oracle.prox(add_scaled(state.w, -size, grad), size))
        return AdagradState(w, squares, state.mean.including(state.w, oracle.t))

    def answer(self, state: AdagradState, oracle: Oracle) -> PyTree:
        return state.mean.value

    @property
    def sampling(self) -> Sampling | None:
        return self.rows

    def __repr__(self) -> str:
        return call_text("adagrad_norm", self.schedule, batch=self.rows and self.rows.batch)


class ByDiameter(schedules.OfProblem):
    """D / sqrt 2."""

    is_constant = True

    def check(self, problem: Problem) -> None:
        schedules.need(problem.diameter, "a bounded domain")

    def bind(self, problem: Problem, horizon: Any) -> schedules.Schedule:
        return schedules.Constant(problem.diameter / math.sqrt(2))

    def __repr__(self) -> str:
        return "D / sqrt 2"


def adagrad_norm(
    step: Any = None, *, batch: int | None = None, order: str = "independent"
) -> Method:
    """Projected descent whose step is divided by the root of the sum of norm(g)^2 so far.

    It returns the mean of w_1 to w_T.

    Args:
        step: The number that is so divided. By default it is the diameter over sqrt 2.
        batch: Rows for each step; by default all.
        order: "independent" draws, "shuffled" passes, or "cyclic" passes in the rows' order.

    >>> run = jc.minimize(lambda w: 1000 * abs(w), 3.0, jc.adagrad_norm(1.0), steps=2)
    >>> float(run.w)
    2.5
    """
    rows = None if batch is None else Sampling(order, batch)
    return AdagradNorm(schedules.as_schedule(step, ByDiameter()), rows)
