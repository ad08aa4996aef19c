"""A quantity that the user writes as a function of a run, and how it is measured on a problem."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.claims.metrics import Measurement, Metric, SquaredDistance
from jaxconvex.core import arguments
from jaxconvex.core.jaxprs import dependence
from jaxconvex.core.precision import as_stepped, float64, widen
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution


class Evaluation(NamedTuple):
    """A point and the mean loss's gradient there, as flat vectors, and the risk there."""

    x: Any
    f: Any
    g: Any


class RunView(NamedTuple):
    """What a defined quantity is given.

    Attributes:
        t: The steps taken, as a float.
        state: The method's.
        w: The answer.
        star: The `Evaluation` at the minimiser. With no domain and no penalty, its gradient is 0.
        at: From a point to its `Evaluation`.
    """

    t: Array
    state: PyTree
    w: PyTree
    star: Evaluation
    at: Callable[[PyTree], Evaluation]


def _evaluated(problem: Problem, w: PyTree) -> Evaluation:
    x = flat(w)
    start, restore = ravel(problem.w0)
    if x.shape != start.shape:
        raise ValueError(f"run.at takes a point with {start.size} entries, got {x.size}")
    loss, gradient = problem.value_and_grad(restore(x))
    return Evaluation(x, problem.penalised(loss, restore(x)), flat(gradient))


@dataclasses.dataclass(kw_only=True)
class Defined(Metric):
    """It is worked out in float64. What is not known of the minimiser is allowed for."""

    function: Callable[[RunView], Any]

    reads_state = True

    def _value(self, star: Evaluation, t: Array, state: PyTree, w: PyTree) -> Array:
        def apply(problem: Problem, star: Evaluation, t: Array, state: PyTree, w: PyTree) -> Any:
            at = functools.partial(_evaluated, problem)
            result = self.function(RunView(t.astype(float), state, w, star, at))
            arguments.one_number(self.name, result)
            return jnp.asarray(result, float)

        return as_stepped(apply)(self.wide, star, t, state, w)

    def read(self, runs: Solution) -> Measurement:
        if self.c.problem.estimates_risk:
            raise ValueError(
                f"{self.name} needs the exact risk: give the sampler's Problem a risk="
            )
        with float64():
            given = widen((jnp.asarray(runs.steps), runs.state.method, runs.w))
            star, doubts = self._star(jax.tree.map(lambda a: a[0], given))
            values = self._values(star, given)
            slack = np.abs(self._values(star._replace(f=star.f + doubts.f), given) - values)
            if doubts.x or doubts.g:
                slack += self._first_order(star, doubts, given)
        return Measurement(values, slack, slack)

    @functools.cached_property
    def _values(self) -> Callable[..., np.ndarray]:
        def each(star: Evaluation, given: Any) -> Array:
            return self.wide.source.each(lambda one: self._value(star, *one), given)

        program = jax.jit(each)
        return lambda star, given: np.asarray(program(star, given))

    def _first_order(self, star: Evaluation, doubts: Evaluation, given: Any) -> np.ndarray:
        """How far the value may move with the minimiser. Twice the slope there is ample."""

        def slopes(one: Any) -> Array:
            slope = jax.grad(self._value)(star, *one)
            return doubts.x * jnp.linalg.norm(slope.x) + doubts.g * jnp.linalg.norm(slope.g)

        return 2 * np.asarray(self.wide.source.each(slopes, given))

    def _star(self, one: Any) -> tuple[Evaluation, Evaluation]:
        """What the function reads of the minimiser, and how far each part may be off."""
        zeros = flat(self.wide.w0) * 0
        star, doubts = Evaluation(zeros, jnp.zeros(()), zeros), Evaluation(0.0, 0.0, 0.0)
        program = jax.make_jaxpr(self._value)(star, *one)
        reads = Evaluation(*(dependence(program, place)[0].varies for place in range(3)))
        if self.wide.domain.is_whole_space and self.wide.penalty is None:
            reads = reads._replace(g=False)  # It is 0, even where a kink has other subgradients.
        if reads.f:
            best = self.c.tight_optimum
            if not math.isfinite(best.gap):
                raise ValueError(f"{self.name} reads star.f: give the Problem its optimum=")
            star = star._replace(f=np.float64(best.lower))
            doubts = doubts._replace(f=best.gap)
        if reads.x or reads.g:
            x, distance = SquaredDistance(name=self.name, c=self.c, tol=self.tol).target
            gradient = _evaluated(self.wide, jnp.asarray(x)).g if reads.g else zeros
            turn = self.c.risk_beta * distance if reads.g and distance else 0.0
            star = star._replace(x=jnp.asarray(x), g=gradient)
            doubts = doubts._replace(x=distance, g=turn)
        return star, doubts
