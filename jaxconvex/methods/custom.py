"""A user's own method, from two functions."""

from collections.abc import Callable
from typing import Any

import jax
import optax
from jax import Array

from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.methods.base import Context, Method, Outcome
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class Custom(Method):
    """See `method`."""

    first: Callable[[PyTree], Any] = static()
    advance: Callable[[Any, Context], Any] = static()
    output: Callable[[Any], PyTree] | None = static()
    rows: Sampling | None = static()

    @property
    def sampling(self) -> Sampling | None:
        return self.rows

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        return problem.domain

    def init(self, problem: Problem) -> Any:
        return self.first(problem.start)

    def step(self, state: Any, context: Context) -> Any:
        return self.advance(state, context)

    def outcome(self, state: Any, problem: Problem, t: Array) -> Outcome:
        w = state if self.output is None else self.output(state)
        if len({jax.tree.structure(w), jax.tree.structure(problem.w0)}) > 1:
            raise TypeError("a method whose state is more than w needs output=, from state to w")
        return Outcome(problem.domain.project(w))


def method(
    init: Callable[[PyTree], Any],
    step: Callable[[Any, Context], Any],
    output: Callable[[Any], PyTree] | None = None,
    *,
    batch: int | None = 1,
    order: str = "independent",
) -> Method:
    """A method from `init(w) -> state`, `step(state, context) -> state` and `output(state) -> w`.

    Each step sees `batch` rows, or all of them if that is None. The output, by default the state
    itself, is projected on the domain, which is what bounds its risk for `verify`.
    """
    return Custom(init, step, output, None if batch is None else Sampling(order, batch))


def as_method(given: Any, problem: Problem) -> Method:
    """A method, or an optax optimiser as the update of SGD (of `gd` for a plain objective)."""
    if isinstance(given, optax.GradientTransformation):
        return sgd(given) if problem.size or problem.sampler else gd(given)
    if not isinstance(given, Method):
        hint = f"; call it: {given.__name__}()" if hasattr(given, "__name__") else ""
        raise TypeError(f"method must be a method or an optax optimiser, got {given!r}{hint}")
    return given
