"""Mirror descent on the simplex, also known as exponentiated gradient."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, entries, flat, ravel
from jaxconvex.methods import schedules
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Method, Stepped, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class MirrorState(NamedTuple):
    """The iterate, its flat logarithms up to a constant, and the mean of the iterates before it."""

    w: PyTree
    logs: Array
    mean: Mean


class MirrorDescent(Stepped):
    """See `mirror_descent`."""

    rows: Sampling | None = static()

    def init(self, w: PyTree, oracle: Oracle) -> MirrorState:
        return MirrorState(w, jnp.log(flat(w)), Mean.of(w))

    def step(self, state: MirrorState, oracle: Oracle) -> MirrorState:
        grad, restore = ravel(oracle.grad(state.w))
        stepped = state.logs - self.schedule(oracle.t) * grad
        logs = jax.nn.log_softmax(stepped).astype(grad.dtype)
        w = restore(oracle.problem.domain.simplex_total * jnp.exp(logs))
        return MirrorState(w, logs, state.mean.including(state.w, oracle.t))

    def answer(self, state: MirrorState, oracle: Oracle) -> PyTree:
        return state.mean.value

    def check(self, problem: Problem) -> None:
        if problem.domain.simplex_total is None or problem.penalty is not None:
            raise ValueError("mirror descent needs domain=sets.Simplex() and no penalty")
        super().check(problem)

    @property
    def sampling(self) -> Sampling | None:
        return self.rows

    def __repr__(self) -> str:
        return call_text("mirror_descent", self.schedule, batch=self.rows and self.rows.batch)


class Entropic(schedules.OfProblem):
    """sqrt(2 ln d / T) / G."""

    is_constant = True

    def check(self, problem: Problem) -> None:
        schedules.need(problem.largest_entry, "a finite Lipschitz constant (lipschitz=)")

    def bind(self, problem: Problem, horizon: Any) -> schedules.Schedule:
        slope = jnp.asarray(problem.largest_entry)
        rate = jnp.sqrt(2 * math.log(entries(problem.w0)) / jnp.asarray(horizon, float))
        return schedules.Constant(rate / jnp.where(slope == 0, 1, slope))

    def __repr__(self) -> str:
        return "sqrt(2 ln d / T) / G"


def mirror_descent(
    step: Any = None, *, batch: int | None = None, order: str = "independent"
) -> Method:
    """Mirror descent on a simplex: multiply w_i by exp(-step * g_i), and normalise.

    It returns the mean of w_1 to w_T. An entry that starts at 0 stays there; w0 = 0 projects on
    the simplex's centre.

    Args:
        step: A number, an array or a schedule. By default it is sqrt(2 ln d / T) / G, where G
            bounds the entries of the gradients.
        batch: Rows for each step; by default all.
        order: "independent" draws, "shuffled" passes, or "cyclic" passes in the rows' order.

    >>> simplex, method = jc.sets.Simplex(), jc.mirror_descent()
    >>> run = jc.minimize(lambda w: w[0], jnp.zeros(2), method, steps=1000, domain=simplex)
    >>> round(float(run.w[1]), 1)
    1.0
    """
    rows = None if batch is None else Sampling(order, batch)
    return MirrorDescent(schedules.as_schedule(step, Entropic()), rows)
