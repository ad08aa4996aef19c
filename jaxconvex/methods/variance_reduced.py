"""SAGA and SVRG, which correct each row's gradient so that its noise dies away."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import PyTree, add, add_scaled, entries, select, subtract, zeros_like
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods import schedules
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Method, Stepped, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem

LARGEST_TABLE = 2**27
"""The most entries in SAGA's table of gradients: 1 GiB in float64."""


class _Corrected(Stepped):
    """A method that draws one row at each step, and returns its last iterate."""

    def move(self, w: PyTree, direction: PyTree, oracle: Oracle) -> PyTree:
        size = self.schedule(oracle.t)
        return oracle.project(oracle.prox(add_scaled(w, -size, direction), size))

    def answer(self, state: "SagaState | SvrgState", oracle: Oracle) -> PyTree:
        return state.w

    @property
    def sampling(self) -> Sampling:
        return Sampling()


class SagaState(NamedTuple):
    """The iterate, each row's last gradient, their mean, and what rounding dropped from that."""

    w: PyTree
    table: PyTree
    mean: PyTree
    dropped: PyTree = None


class Saga(_Corrected):
    """See `saga`."""

    def init(self, w: PyTree, oracle: Oracle) -> SagaState:
        table = lax.map(lambda i: oracle.row_grad(w, i), oracle.rows)
        return SagaState(w, table, *Mean.of(_mean_of(table, oracle)))

    def step(self, state: SagaState, oracle: Oracle) -> SagaState:
        (i,) = oracle.rows
        grad = oracle.row_grad(state.w, i)
        change = jax.tree.map(lambda new, old: new - old[i], grad, state.table)
        weights = oracle.problem.weights
        share = 1 / max(oracle.problem.size, 1) if weights is None else weights[i]
        # Reading the old row first, behind a barrier, lets XLA update the table in place.
        change, table = lax.optimization_barrier((change, state.table))
        mean = Mean(state.mean, state.dropped).moved(
            jax.tree.map(lambda part: share * part, change)
        )
        return SagaState(
            w=self.move(state.w, add(change, state.mean), oracle),
            table=jax.tree.map(lambda old, new: old.at[i].set(new), table, grad),
            mean=mean.value,
            dropped=mean.dropped,
        )

    def restored(self, state: SagaState, t: Array) -> SagaState:
        if state.dropped is not None:
            return state
        return state._replace(dropped=zeros_like(state.mean))

    def resume(self, state: SagaState, oracle: Oracle) -> SagaState:
        """The rows may have other weights, under which the table has another mean."""
        mean = _mean_of(state.table, oracle)
        tolerance = epsilon(mean) ** 0.5 * l2_norm(state.table) / max(oracle.problem.size, 1) ** 0.5
        is_same = l2_norm(subtract(mean, state.mean)) <= tolerance
        return select(is_same, state, SagaState(state.w, state.table, *Mean.of(mean)))

    def check(self, problem: Problem) -> None:
        if problem.sampler:
            raise ValueError("SAGA keeps a gradient for each row, and a sampler has no rows")
        if (size := problem.size * entries(problem.w0)) > LARGEST_TABLE:
            raise ValueError(
                f"SAGA's table would hold {size:,} entries, past the limit of {LARGEST_TABLE:,}: "
                "use svrg, which keeps none"
            )
        super().check(problem)

    def __repr__(self) -> str:
        return call_text("saga", self.schedule)


def _mean_of(table: PyTree, oracle: Oracle) -> PyTree:
    weights = oracle.problem.weights
    return jax.tree.map(lambda rows: jnp.average(rows, 0, weights).astype(rows.dtype), table)


def saga(step: Any = None) -> Method:
    """SAGA (Defazio, Bach and Lacoste-Julien), for a finite data set. It returns the last iterate.

    It draws a row i and steps along g_i(w) - table_i + mean(table), then stores g_i(w) in the
    table. The table is filled at the first iterate, and may have up to 2**27 entries.

    Args:
        step: A number, an array or a schedule. By default it is 1 / (3 beta).

    >>> problem = jc.linear_problem(jc.losses.squared, np.ones((3, 1)), [1.0, 2.0, 6.0])
    >>> round(float(jc.learn(problem, jc.saga(), steps=200, key=jax.random.key(0)).w[0]), 4)
    3.0
    """
    return Saga(schedules.as_schedule(step, schedules.inverse_smoothness(1 / 3)))


class SvrgState(NamedTuple):
    """The iterate, the reference point, and the gradient of the risk there."""

    w: PyTree
    reference: PyTree
    full_grad: PyTree


class Svrg(_Corrected):
    """See `svrg`."""

    def init(self, w: PyTree, oracle: Oracle) -> SvrgState:
        return SvrgState(w, reference=w, full_grad=oracle.full_grad(w))

    def step(self, state: SvrgState, oracle: Oracle) -> SvrgState:
        change = subtract(oracle.grad(state.w), oracle.grad(state.reference))
        w = self.move(state.w, add(change, state.full_grad), oracle)
        rows = max(oracle.problem.size, 1)
        refresh = jax.random.randint(oracle.key, (), 0, rows, jnp.int32) == 0
        reference, full_grad = lax.cond(
            refresh,
            lambda: (state.w, oracle.full_grad(state.w)),
            lambda: (state.reference, state.full_grad),
        )
        return SvrgState(w, reference, full_grad)

    def resume(self, state: SvrgState, oracle: Oracle) -> SvrgState:
        """The problem may be another, with another gradient at the reference point."""
        return state._replace(full_grad=oracle.full_grad(state.reference))

    def check(self, problem: Problem) -> None:
        if problem.sampler:
            raise ValueError("SVRG averages gradients over all rows, and a sampler has no rows")
        super().check(problem)

    def __repr__(self) -> str:
        return call_text("svrg", self.schedule)


def svrg(step: Any = None) -> Method:
    """Loopless SVRG (Kovalev, Horvath and Richtarik), for n rows. It returns the last iterate.

    It draws a row i and steps along g_i(w) - g_i(u) + gradient(u). With probability 1 / n, the
    reference point u then becomes the iterate from before the step.

    Args:
        step: A number, an array or a schedule. By default it is 1 / (6 beta).

    >>> problem = jc.linear_problem(jc.losses.squared, np.ones((3, 1)), [1.0, 2.0, 6.0])
    >>> round(float(jc.learn(problem, jc.svrg(), steps=200, key=jax.random.key(0)).w[0]), 4)
    3.0
    """
    return Svrg(schedules.as_schedule(step, schedules.inverse_smoothness(1 / 6)))
