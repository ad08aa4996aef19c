"""The base of methods that watch or disturb another one."""

from typing import Self

from jax import Array

from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.methods.base import Method, Outcome
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.schedules import Schedule
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class Wrapper(Method):
    """`inner` itself, until a subclass overrides something. It never stops early."""

    inner: Method

    def inner_state(self, state: PyTree) -> PyTree:
        """The part of a state that is the inner method's."""
        return state

    def init(self, w: PyTree, oracle: Oracle) -> PyTree:
        return self.inner.init(w, oracle)

    def step(self, state: PyTree, oracle: Oracle) -> PyTree:
        return self.inner.step(state, oracle)

    def answer(self, state: PyTree, oracle: Oracle) -> PyTree:
        return self.inner.answer(self.inner_state(state), oracle)

    def outcome(self, state: PyTree, oracle: Oracle) -> Outcome:
        return self.inner.outcome(self.inner_state(state), oracle)

    def check(self, problem: Problem) -> None:
        self.inner.check(problem)

    def bind(self, problem: Problem, horizon: Array) -> Self:
        return self._replace(inner=self.inner.bind(problem, horizon))

    @property
    def sampling(self) -> Sampling | None:
        return self.inner.sampling

    @property
    def parameters(self) -> PyTree:
        return self.inner.parameters

    @property
    def step_sizes(self) -> Schedule | None:
        return self.inner.step_sizes

    @property
    def has_own_code(self) -> bool:
        return self.inner.has_own_code

    @property
    def solves_for_answer(self) -> bool:
        return self.inner.solves_for_answer

    @property
    def feasible(self) -> bool:
        return self.inner.feasible

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        return self.inner.reach(problem, steps)

    def in_order(self, batch: int | None = None) -> Method:
        return self._replace(inner=self.inner.in_order(batch))

    def __repr__(self) -> str:
        return repr(self.inner)
