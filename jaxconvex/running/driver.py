"""The one loop. It runs blocks of steps, with each block's rows drawn ahead of it."""

import dataclasses
import operator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.control import differentiated_as, full_precision, on_cpu
from jaxconvex.core.kernel import as_one_kernel
from jaxconvex.core.trees import all_finite, entries, select
from jaxconvex.maths import sets
from jaxconvex.methods.base import Context, Method, Status
from jaxconvex.problems.problem import Drawn, Problem
from jaxconvex.problems.rows import SparseRows, take
from jaxconvex.running.solution import History, Solution, State

_BLOCK = 1024
"""Entries drawn ahead, and so the most terms in a partial sum, unless rows are sparse."""

_SHORT = 2048

_EXPLOSION = 1e6
"""A risk this many times that of the start, plus one, has diverged though it is still finite."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """The part of a call that is compiled in.

    Attributes:
        steps: None for a method that stops, whose budget is traced instead.
        record_every: Steps between checkpoints.
        in_lanes: Whether seeds are vmapped side by side.
        afresh: Whether rows taken in order start at the first, however many steps came before.
    """

    steps: int | None
    record_every: int | None = None
    in_lanes: bool = False
    afresh: bool = False


def begin(problem: Problem, method: Method, horizon: Any) -> State:
    """The state before the first step."""
    horizon = jnp.asarray(horizon, jnp.int32)
    state = State(method.bind(problem, horizon).init(problem), jnp.int32(0), horizon)
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)


@full_precision()
def resume(problem: Problem, method: Method, state: State) -> State:
    """A caller's state, less any verdict that this problem and method do not bear out."""
    inner = method.bind(problem, state.horizon).resume(state.method, problem, state.t)
    return state._replace(method=inner)


@full_precision()
def advance(
    plan: Plan, problem: Problem, method: Method, state: State, key: Array, budget: Any = None
) -> tuple[State, History | None]:
    """The state after `plan.steps` more steps, or after `budget` if the plan has no length."""
    method = method.bind(problem, state.horizon)
    origin = state.t if plan.afresh else jnp.int32(0)

    def run(state: State, steps: Any) -> State:
        return _run(_Loop(problem, method, key, origin), state, steps, plan.in_lanes)

    if plan.record_every is None:
        return run(state, plan.steps or budget), None

    def checkpoint(state: State, _: None) -> tuple[State, History]:
        state = run(state, plan.record_every)
        found = finish(problem, method, state, key)
        return state, History(state.t, found.w, found.value, state.method)

    assert plan.steps is not None
    count, rest = divmod(plan.steps, plan.record_every)
    state, history = lax.scan(checkpoint, state, length=count)
    return run(state, rest) if rest else state, history


@full_precision()
def finish(
    problem: Problem, method: Method, state: State, key: Array, history: History | None = None
) -> Solution:
    """The answer that a state stands for, with its risk and status."""
    found = method.bind(problem, state.horizon).outcome(state.method, problem, state.t)
    value, sound = found.value, all_finite(found.w)
    if value is None:
        value = problem.risk(found.w, key)
        sound &= jnp.isfinite(value) & all_finite(getattr(state.method, "w", ()))
        if isinstance(problem.domain, sets.Whole) and not method.stops:
            sound &= ~(value > _EXPLOSION * (1 + jnp.abs(problem.risk(problem.w0, key))))
    status = jnp.where(sound, found.status, Status.DIVERGED).astype(jnp.int32)
    lower = jnp.asarray(found.lower_bound, value.dtype)
    return Solution(found.w, value, lower, state.t, status, found.mistakes, history, state)


class _Loop(NamedTuple):
    """What stays fixed while a method runs. Rows taken in order start at step `origin`."""

    problem: Problem
    method: Method
    key: Array
    origin: Array

    def draw(self, t: Array, size: int) -> Drawn | None:
        problem, sampling = self.problem, self.method.sampling
        if not (sampling and (problem.size or problem.sampler)):
            return None
        return problem.draw(sampling, self.key, t - self.origin + jnp.arange(size, dtype="int32"))


def _run(loop: _Loop, state: State, steps: Any, in_lanes: bool) -> State:
    if loop.method.stops:
        return _until_done(steps, loop, state)
    if loop.method.fast(loop.problem, in_lanes) is loop.method:
        return _counted(steps, loop, state)

    def fast(loop: _Loop, state: State) -> State:
        quick = loop._replace(method=loop.method.fast(loop.problem, in_lanes))
        return _until_done(steps, quick, state)

    # The fast path skips work by branching, so derivatives are taken through the plain one.
    return differentiated_as(partial(_counted, steps), fast)(loop, state)


def _counted(steps: int, loop: _Loop, state: State) -> State:
    """Exactly `steps` steps, in scans, which `grad` can pass through."""

    def block(size: int, state: State) -> State:
        def scan(problem: Problem, method: Method, inner: Any, t: Array, drawn: Any) -> Any:
            step = partial(_step, problem, method)
            work, t = lax.scan(step, (method.open(inner, problem), t), drawn, length=size)[0]
            return method.close(work, problem, t), t

        inner, t = as_one_kernel(scan, *loop[:2], *state[:2], loop.draw(state.t, size))
        return State(inner, t, state.horizon)

    # A size that divides the steps spares compiling a second, shorter block.
    most = min(_block_size(loop), steps)
    size = next((k for k in range(most, most // 4, -1) if steps % k == 0), most)
    state = lax.scan(lambda s, _: (block(size, s), None), state, length=steps // size)[0]
    return block(steps % size, state) if steps % size else state


def _until_done(steps: Any, loop: _Loop, state: State) -> State:
    """At most `steps` steps. Under `vmap`, a lane that has finished stays as it is."""
    size = min(_block_size(loop), steps) if isinstance(steps, int) else _block_size(loop)
    end = state.t + jnp.minimum(steps, 2**31 - 1 - state.t).astype(jnp.int32)
    # Opening and closing a long vector would keep the steps between from being one kernel.
    short = entries(loop.problem.w0) <= _SHORT
    inside, outside = (operator.call, as_one_kernel) if short else (as_one_kernel, operator.call)

    def stretch(
        problem: Problem, method: Method, carry: Any, drawn: Any, first: Array, last: Array
    ) -> Any:
        def going(carry: tuple[Any, Array]) -> Array:
            return method.proceeds(*carry) & (carry[1] < last)

        def step(carry: tuple[Any, Array]) -> tuple[Any, Array]:
            return _step(problem, method, carry, take(drawn, carry[1] - first))[0]

        if on_cpu():
            return lax.while_loop(going, step, carry)
        # A GPU would wait for the host to test each step, so a finished run idles instead.
        return lax.scan(lambda c, _: (select(going(c), step(c), c), None), carry, length=size)[0]

    def block(problem: Problem, method: Method, state: State, drawn: Any, last: Array) -> State:
        def resume(now: State) -> State:
            carry = method.open(now.method, problem), now.t
            work, t = inside(stretch, problem, method, carry, drawn, state.t, last)
            return State(method.close(work, problem, t), t, now.horizon)

        return lax.while_loop(partial(_unfinished, method, last), resume, state)

    def next_block(state: State) -> State:
        last = state.t + jnp.minimum(size, end - state.t)
        return outside(block, *loop[:2], state, loop.draw(state.t, size), last)

    return lax.while_loop(partial(_unfinished, loop.method, end), next_block, state)


def _step(problem: Problem, method: Method, carry: tuple[Any, Array], drawn: Any) -> Any:
    work, t = carry
    return (method.step(work, Context(problem, drawn, t + 1)), t + 1), None


def _unfinished(method: Method, end: Array, state: State) -> Array:
    return method.running(state.method, state.t) & (state.t < end)


def _block_size(loop: _Loop) -> int:
    problem, sampling = loop.problem, loop.method.sampling
    if sampling is None:
        return _BLOCK if on_cpu() else 128
    rows = getattr(problem, "rows", None)
    if isinstance(rows, SparseRows):  # Opening and closing a block visit every column.
        return max(_BLOCK, 8 * rows.shape[1] // rows.typical) // sampling.batch + 1
    z = jax.eval_shape(problem.draw_one, loop.key) if problem.sampler else ()
    drawn = sampling.batch * max(entries(z), 1)
    return max(min(_BLOCK if on_cpu() else 256, 16 * _BLOCK // drawn), 1)
