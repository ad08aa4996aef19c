"""What is checked on the host before a run: the method, its length, its state and its code."""

from typing import Any

import jax
import numpy as np

from jaxconvex.core import arguments
from jaxconvex.core.generators import FROZEN
from jaxconvex.core.precision import holds_float64
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.inspection import Inspection, refuse_overflow
from jaxconvex.running.solution import State


def prepare(
    problem: Problem, method: Any, steps: Any, record_every: int | None = None
) -> tuple[Method, Any, int | None]:
    """The method, the steps and the steps between checkpoints, all checked."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, got {problem!r}; for a function use minimize")
    _check_precision("problem", problem)
    method = as_method(method, draws=problem.source.is_random)
    method.check(problem)
    if problem.sampler and method.sampling and method.sampling.order != "independent":
        raise ValueError(f"a sampler has no rows to take in {method.sampling.order} order")
    if steps is None and method.stopping is None:
        raise ValueError("steps= is required for this method")
    if steps is None and method.stopping:
        steps = method.stopping.budget(problem)
    if method.stopping and record_every is None and arguments.is_traced(steps):
        return method, steps, None
    steps = arguments.count("steps", steps)
    check_length(method, steps)
    every = None if record_every is None else arguments.count("record_every", record_every)
    if every is not None and every > steps:
        raise ValueError(f"record_every must be at most steps = {steps}, got {record_every}")
    return method, steps, every


def draws_rows(problem: Problem, method: Method) -> bool:
    """Whether the key affects the examples that a run sees."""
    at_random = method.sampling is not None and method.sampling.order != "cyclic"
    return problem.estimates_risk or (at_random and problem.source.is_random)


def checked_state(
    found: Inspection, method: Method, state: Any, steps: Any, *, of_trials: bool = False
) -> State | None:
    """A caller's state in today's form, unless this method cannot take `steps` more from it.

    Args:
        of_trials: Whether it has a leading axis of trials.
    """
    if state is None:
        return None
    if not isinstance(state, State):
        raise TypeError(f"state must be a solution's .state, got {type(state).__name__}")
    _check_precision("state", state)
    if type(state.method) is type(found.state.method):
        restored = jax.vmap(method.restored) if of_trials else method.restored
        state = state._replace(method=restored(state.method, state.t))
    if _layout(found.state, np.shape(state.t) if of_trials else ()) != _layout(state):
        raise ValueError("state comes from another method, or from a w of another shape")
    if method.stopping or arguments.is_traced(state.t):
        return state
    check_length(method, end := int(np.max(np.asarray(state.t))) + steps)
    if not steps <= end < 2**31:
        raise ValueError(f"a run takes fewer than 2**31 steps in all, but this would make {end:,}")
    return state


def planned_length(
    found: Inspection, method: Method, steps: Any, given: Any, state: State | None
) -> Any:
    """The horizon of a run. A method whose steps depend on how many are left may not pass it."""
    earlier = steps if state is None else state.horizon
    horizon = earlier if given is None else arguments.count("horizon", given)
    done = 0 if state is None else state.t
    if method.stopping or arguments.is_traced((earlier, done)):
        return horizon
    horizon, end = int(horizon), int(done) + steps
    is_changed = state is not None and horizon != int(earlier)
    if (end > horizon or is_changed) and found.counts_down:
        planned = int(earlier) if is_changed else horizon
        raise ValueError(
            f"the steps of {method!r} were planned for a run of {planned:,}, not of "
            f"{max(end, horizon):,}: give the run's full length as horizon=, from its first call on"
        )
    return horizon


def check_code(
    found: Inspection, operands: tuple[Any, ...], steps: Any, horizon: Any, state: State | None
) -> None:
    """Refuse a step that would not compute what its author meant. See `refuse_overflow`."""
    if found.noise.frozen == "step":
        raise ValueError(f"the method's step {FROZEN}: draw from oracle.key")
    done = 0 if state is None or arguments.is_traced(state.t) else int(state.t)
    if not arguments.is_traced(steps):
        horizon = steps if arguments.is_traced(horizon) else int(horizon)
        is_blind = state is not None and arguments.is_traced(state.t)
        refuse_overflow(found, operands, horizon, max(done + steps, horizon if is_blind else 0))


def check_length(method: Method, steps: int) -> None:
    """Refuse a schedule that has too few sizes."""
    if method.step_sizes and steps > (length := method.step_sizes.most_steps):
        raise ValueError(f"the schedule has sizes for {length:,} steps, but {steps:,} are needed")


def _check_precision(name: str, value: PyTree) -> None:
    if not jax.enable_x64.value and holds_float64(value):
        raise ValueError(f"this {name} holds float64 arrays: run it inside jax.enable_x64()")


def _layout(state: State, leading: tuple[int, ...] = ()) -> Any:
    shapes = [leading + np.shape(leaf) for leaf in jax.tree.leaves(state)]
    return jax.tree.structure(state), shapes
