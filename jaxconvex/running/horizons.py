"""Whether a method's steps depend on how many are left, so that it cannot outlive its horizon."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core.control import for_reading
from jaxconvex.core.jaxprs import dependence
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.driver import Run


def counts_down(problem: Problem, method: Method, seed: Array | None) -> bool:
    """Whether it reads `oracle.horizon`, or its step sizes depend on both t and the horizon."""

    def size(problem: Problem, method: Method, horizon: Array, t: Array) -> Any:
        schedule = Run.of(problem, method, horizon, None).method.step_sizes
        return schedule and schedule(t)

    def first_step(problem: Problem, method: Method, horizon: Array, t: Array, seed: Any) -> Any:
        run = Run.of(problem, method, t, seed)._replace(horizon=horizon)
        state = run.method.step(run.begin().method, run.oracle(t, run.draw_one_step(t)))
        return state, run.method.answer(state, run.oracle(t))

    counter = jax.ShapeDtypeStruct((), jnp.int32)
    given = problem, method, counter, counter
    with for_reading():
        sizes = jax.make_jaxpr(size)(*given)
        steps = jax.make_jaxpr(first_step)(*given, seed)
    t = len(jax.tree.leaves(given)) - 1  # The positions of the two counters among the inputs.
    horizon = t - 1
    if _reads(steps, horizon):
        return True
    return _reads(sizes, horizon) and _reads(sizes, t)


def _reads(program: Any, position: int) -> bool:
    return any(output.varies for output in dependence(program, position))
