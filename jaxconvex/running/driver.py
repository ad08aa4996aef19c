"""The one loop. It runs blocks of steps, with each block's rows drawn ahead of it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.maths import sets
from jaxconvex.maths.control import on_cpu
from jaxconvex.maths.trees import all_finite, select
from jaxconvex.methods.base import Context, Method, Status
from jaxconvex.problems.problem import Drawn, Problem
from jaxconvex.problems.rows import SparseRows, at
from jaxconvex.running.kernel import as_one_kernel
from jaxconvex.running.solution import History, Solution, State

_BLOCK = 1024
"""Entries drawn ahead, and so the most terms in a partial sum, unless rows are sparse."""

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


@jax.default_matmul_precision("highest")
def advance(
    plan: Plan, problem: Problem, method: Method, state: State, key: Array, budget: Any = None
) -> tuple[State, History | None]:
    """The state after `plan.steps` more steps, or after `budget` if the plan has no length."""
    method = method.bind(problem, state.horizon)
    origin = state.t if plan.afresh else jnp.int32(0)

    def run(state: State, steps: Any) -> State:
        return _run(problem, method, state, key, origin, steps, plan.in_lanes)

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


@jax.default_matmul_precision("highest")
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


def _run(
    problem: Problem,
    method: Method,
    state: State,
    key: Array,
    origin: Array,
    steps: Any,
    lanes: bool,
) -> State:
    if method.stops:
        size, end = _block_size(problem, method), state.t + jnp.minimum(steps, 2**31 - 1 - state.t)
        return lax.while_loop(
            lambda s: method.running(s.method, s.t) & (s.t < end),
            lambda s: _block(problem, method, s, key, origin, size, end),
            state,
        )

    def blocks(use_fast: bool, problem: Problem, method: Method, state: State, *rest: Any) -> State:
        method = method.fast(problem, lanes) if use_fast else method
        most = _block_size(problem, method)
        # A size that divides the steps spares compiling a second, shorter block.
        fitting = (k for k in range(min(most, steps), most // 4, -1) if steps % k == 0)
        size = next(fitting, min(most, steps))

        def whole(state: State, _: None) -> tuple[State, None]:
            return _block(problem, method, state, *rest, size), None

        state = lax.scan(whole, state, length=steps // size)[0]
        return _block(problem, method, state, *rest, steps % size) if steps % size else state

    operands = problem, method, state, key, origin
    if method.fast(problem, lanes) is method:
        return blocks(False, *operands)
    # The fast path skips work by branching, so derivatives are taken through the plain one.
    fast = jax.custom_jvp(lambda *operands: blocks(True, *operands))
    fast.defjvp(lambda primals, tangents: jax.jvp(lambda *a: blocks(False, *a), primals, tangents))
    return fast(*operands)


def _block_size(problem: Problem, method: Method) -> int:
    if method.sampling is None:
        return 128
    rows = getattr(problem, "rows", None)
    if isinstance(rows, SparseRows):  # Opening and closing a block visit every column.
        return max(_BLOCK, 16 * rows.shape[1] // rows.width) // method.sampling.batch + 1
    z = jax.eval_shape(problem.draw_one, jax.random.key(0)) if problem.sampler else ()
    entries = method.sampling.batch * max(sum(leaf.size for leaf in jax.tree.leaves(z)), 1)
    return max(min(_BLOCK if on_cpu() else 256, 16 * _BLOCK // entries), 1)


def _block(
    problem: Problem,
    method: Method,
    state: State,
    key: Array,
    origin: Array,
    size: int,
    end: Array | None = None,
) -> State:
    """`size` steps; fewer if the method stops, or its budget does at step `end`."""
    drawn = None
    if method.sampling and (problem.size or problem.sampler):
        drawn = problem.draw(method.sampling, key, state.t - origin + jnp.arange(size, dtype="i4"))

    def loop(problem: Problem, method: Method, work: Any, t0: Array, drawn: Any, end: Any) -> Any:
        def step(carry: tuple[Any, Array], batch: Drawn | None) -> tuple[tuple[Any, Array], None]:
            work, t = carry
            return (method.step(work, Context(problem, batch, t + 1)), t + 1), None

        if end is None:
            return lax.scan(step, (work, t0), drawn, length=size)[0]
        last = t0 + jnp.minimum(size, end - t0)

        def going(carry: tuple[Any, Array]) -> Array:
            return method.running(*carry) & (carry[1] < last)

        if on_cpu():
            row = lambda t: jax.tree.map(lambda a: at(a, t - t0), drawn)  # noqa: E731
            return lax.while_loop(going, lambda c: step(c, row(c[1]))[0], (work, t0))
        # A GPU would wait for the host to test each step, so a finished run idles instead.
        frozen = lambda c, batch: (select(going(c), step(c, batch)[0], c), None)  # noqa: E731
        return lax.scan(frozen, (work, t0), drawn, length=size)[0]

    work = method.open(state.method, problem)
    work, t = as_one_kernel(loop, problem, method, work, state.t, drawn, end)
    return State(method.close(work, problem, t), t, state.horizon)
