"""Methods with Nesterov's momentum: FISTA and the optimised gradient method."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.core.trees import PyTree, add_scaled, subtract
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Method, Stepped, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.problem import Problem


class FistaState(NamedTuple):
    """The iterate, the point past it at which the next gradient is taken, and the momentum."""

    w: PyTree
    ahead: PyTree
    momentum: Array

    @classmethod
    def at_rest(cls, w: PyTree) -> "FistaState":
        return cls(w, w, jnp.ones(()))


def accelerate(state: FistaState, w: PyTree) -> FistaState:
    """Nesterov's extrapolation past the new iterate `w`."""
    momentum = (1 + jnp.sqrt(1 + 4 * state.momentum**2)) / 2
    ahead = add_scaled(w, (state.momentum - 1) / momentum, subtract(w, state.w))
    return FistaState(w, ahead, momentum)


class Fista(Stepped):
    """See `fista`."""

    def init(self, w: PyTree, oracle: Oracle) -> FistaState:
        return FistaState.at_rest(w)

    def step(self, state: FistaState, oracle: Oracle) -> FistaState:
        size = self.schedule(oracle.t)
        moved = add_scaled(state.ahead, -size, oracle.grad(state.ahead))
        return accelerate(state, oracle.project(oracle.prox(moved, size)))

    def answer(self, state: FistaState, oracle: Oracle) -> PyTree:
        return state.w

    def __repr__(self) -> str:
        return call_text("fista", self.schedule)


def fista(step: Any = None) -> Method:
    """Accelerated proximal gradient descent (Beck and Teboulle). It returns the last iterate.

    Args:
        step: A number, an array or a schedule. By default it is 1 / beta.

    >>> float(jc.minimize(jnp.square, 1.0, jc.fista(), steps=1).w)
    0.0
    """
    return Fista(schedules.as_schedule(step, schedules.inverse_smoothness()))


class Ogm(Stepped):
    """See `ogm`."""

    def init(self, w: PyTree, oracle: Oracle) -> FistaState:
        return FistaState.at_rest(w)

    def step(self, state: FistaState, oracle: Oracle) -> FistaState:
        w = add_scaled(state.ahead, -self.schedule(oracle.t), oracle.grad(state.ahead))
        growth = jnp.where(oracle.t == oracle.horizon, 8, 4)
        momentum = (1 + jnp.sqrt(1 + growth * state.momentum**2)) / 2
        ahead = add_scaled(w, (state.momentum - 1) / momentum, subtract(w, state.w))
        ahead = add_scaled(ahead, state.momentum / momentum, subtract(w, state.ahead))
        return FistaState(w, ahead, momentum)

    def answer(self, state: FistaState, oracle: Oracle) -> PyTree:
        return state.ahead

    def check(self, problem: Problem) -> None:
        if not problem.domain.is_whole_space or problem.penalty is not None:
            raise ValueError("ogm has no projection or proximal step: use fista on this problem")
        super().check(problem)

    def __repr__(self) -> str:
        return call_text("ogm", self.schedule)


def ogm(step: Any = None) -> Method:
    """The optimised gradient method (Kim and Fessler), for a smooth risk with no domain.

    With y' = x - step * gradient(x), it moves to x' = y' + (a - 1) / a' (y' - y) + a / a' (y' - x).
    Here a starts at 1 and a' = (1 + sqrt(1 + 4 a^2)) / 2, with 8 for 4 at the last step of the
    run's first call. It returns x.

    Args:
        step: A number, an array or a schedule. By default it is 1 / L, for an L-smooth risk.

    >>> float(jc.minimize(jnp.square, 1.0, jc.ogm(), steps=1).w)
    -0.5
    """
    return Ogm(schedules.as_schedule(step, schedules.inverse_risk_smoothness()))
