"""The one loop. It runs blocks of steps, with each block's rows drawn ahead of it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.control import take
from jaxconvex.core.derivatives import differentiated_as
from jaxconvex.core.devices import LANES, target, tracing_for
from jaxconvex.core.jaxprs import equations, may_raise_or_hang
from jaxconvex.core.kernel import as_one_kernel
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree, all_finite, entries, select
from jaxconvex.methods.base import Blocks, Method, Status
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution, State

_BLOCK = 1024
"""The most steps in a block, and so the most terms in a partial sum, unless rows are sparse."""

_SHORT = 2048
"""Opening and closing a longer vector would keep the steps between from being one kernel."""

_PIECE_WORK = 2**16
"""A sampler's draws for a block are made in pieces of about this much work."""

_EXPLOSION = 1e6
"""A risk this many times that of the start, plus one, has diverged though it is still finite."""

Carry = tuple[PyTree, Array]
"""A block's working form, and the steps taken so far."""


class Run(Struct):
    """What stays fixed while a method runs. Build one with `of`.

    Attributes:
        method: With its constants bound.
        seed: The run's key, or None. In lanes it has one for each lane, as has the method's state.
        origin: The step from which rows are counted, if they are taken in order.
        on_cpu: Whether its loops take the forms that suit a CPU, or else those of a GPU.
        in_lanes: Whether it is many runs side by side.
    """

    problem: Problem
    method: Method
    horizon: Array
    seed: Array | None
    origin: Array
    on_cpu: bool = static()
    in_lanes: bool = static(default=False)

    @classmethod
    def of(cls, problem: Problem, method: Method, horizon: Any, seed: Array | None) -> "Run":
        horizon = jnp.asarray(horizon, jnp.int32)
        # A step may index its own arrays by the traced step number, which NumPy's do not allow.
        method = jax.tree.map(lambda x: jnp.array(x) if isinstance(x, np.ndarray) else x, method)
        method = method.bind(problem, horizon)
        on_cpu = target().platform == "cpu"
        return cls(problem, method, horizon, seed, origin=jnp.int32(0), on_cpu=on_cpu)

    def oracle(self, t: Array, drawn: Drawn | None = None) -> Oracle:
        return Oracle(
            problem=self.problem,
            t=t,
            horizon=self.horizon,
            params=self.method.parameters,
            seed=self.seed,
            drawn=drawn,
        )

    @property
    def start(self) -> PyTree:
        """The first iterate."""
        return self.problem.start

    def begin(self) -> State:
        """The state before the first step."""
        zero = jnp.int32(0)
        inner = self.method.init(self.start, self.oracle(zero))
        return State(jax.tree.map(_strongly_typed, inner), zero, self.horizon)

    def resume(self, state: State) -> State:
        """A caller's state, less any verdict that this problem and method do not bear out."""
        return state._replace(method=self.method.resume(state.method, self.oracle(state.t)))

    def finish(
        self, state: State, first: State, by_value: Array | bool = False, drawn: Drawn | None = None
    ) -> Solution:
        """The answer that a state stands for, with its risk and status.

        Args:
            first: The state from `begin`, in which an entry that is not finite is a placeholder.
            by_value: Whether a risk that has exploded, but is under infinity, is to count as sound.
            drawn: The run's `risk_draws`, if they are at hand.
        """
        problem = self.problem
        drawn = drawn or problem.risk_draws(self.seed)

        def risk(w: PyTree) -> Array:
            return problem.penalised(problem.mean_loss(w, drawn), w)

        found = self.method.outcome(state.method, self.oracle(state.t))
        sound = all_finite(found.w) & (state.t >= 0)  # A traced counter can wrap.
        value = found.value
        if value is None:
            value = risk(found.w)
            intact = ~_has_broken(state.method, first.method, found.w)
            value = jnp.where(intact | ~jnp.isfinite(value), value, jnp.nan)
            tame = jnp.isfinite(value)
            if problem.domain.is_whole_space and not self.method.stopping:
                at_start = risk(problem.w0)
                has_exploded = value > _EXPLOSION * (1 + jnp.abs(at_start))
                tame &= ~has_exploded
            sound &= intact & jnp.where(by_value, value < jnp.inf, tame)
        return Solution(
            w=found.w,
            value=value,
            lower_bound=jnp.asarray(found.lower_bound, value.dtype),
            steps=state.t,
            status=jnp.where(sound, found.status, Status.DIVERGED).astype(jnp.int32),
            mistakes=found.mistakes,
            history=None,
            state=state,
        )

    def advance(self, state: State, steps: Any) -> State:
        """At most `steps` more steps, which may be traced. `grad` cannot pass through."""
        fast = self.method.fast_blocks(self.problem, self.in_lanes)
        blocks = fast or self.method.blocks()
        size = self._block_size()
        if isinstance(steps, int):
            size = min(size, steps)
        end = state.t + jnp.asarray(steps, jnp.int32)
        if self.method.stopping:
            end = jnp.where(end < state.t, 2**31 - 1, end)

        def next_block(state: State) -> State:
            count = jnp.minimum(size, end - state.t)
            operands = self, blocks, state, self._draw_first(count, state.t, size), count
            block = functools.partial(Run._block, size=size)
            return as_one_kernel(block, *operands) if self._is_short else block(*operands)

        return lax.while_loop(functools.partial(self._unfinished, end), next_block, state)

    def answer_after(self, steps: Any) -> PyTree:
        """The w of a whole run. With no risk and no status, it compiles in less time."""
        state = self.advance(self.begin(), steps)
        return self.method.outcome(state.method, self.oracle(state.t)).w

    def advance_differentiably(self, state: State, steps: int, fast: bool) -> State:
        """Exactly `steps` more steps. Only with `fast` may a quicker form be used for the value."""
        if not (fast and self.method.fast_blocks(self.problem, in_lanes=False)):
            return self._scan(state, steps)
        # The fast form skips work by branching, so derivatives are taken through the plain one.
        return differentiated_as(
            plain=lambda run, state: run._scan(state, steps),
            fast=lambda run, state: run.advance(state, steps),
        )(self, state)

    def _scan(self, state: State, steps: int) -> State:
        def whole_block(run: Run, state: State, drawn: Drawn | None, size: int) -> State:
            blocks = run.method.blocks()
            carry = blocks.open(state.method, run.oracle(state.t)), state.t

            def step(carry: Carry, drawn: Drawn | None) -> tuple[Carry, None]:
                return run._step(blocks, carry, drawn), None

            (work, t), _ = lax.scan(step, carry, drawn, size)
            return State(blocks.close(work, run.oracle(t)), t, state.horizon)

        def next_block(state: State, size: int) -> State:
            block = functools.partial(whole_block, size=size)
            return as_one_kernel(block, self, state, self._draw(state.t, size))

        # A size that divides the steps spares compiling a second, shorter block.
        most = min(self._block_size(), steps)
        divisors = (k for k in range(most, most // 4, -1) if steps % k == 0)
        size = next(divisors, most)
        count, rest = divmod(steps, size)
        state, _ = lax.scan(lambda state, _: (next_block(state, size), None), state, length=count)
        return next_block(state, rest) if rest else state

    def _block(
        self, blocks: Blocks, state: State, drawn: Drawn | None, count: Array, *, size: int
    ) -> State:
        """`count` steps of a block of `size`, closing and opening it whenever it asks for that."""
        first = state.t
        last = first + count

        def stretch(state: State) -> State:
            work = self._each(lambda run, s: blocks.open(s, run.oracle(state.t)), state.method)
            operands = self, blocks, (work, state.t), drawn, first, last
            loop = functools.partial(Run._stretch, size=size)
            work, t = loop(*operands) if self._is_short else as_one_kernel(loop, *operands)
            inner = self._each(lambda run, work: blocks.close(work, run.oracle(t)), work)
            return State(inner, t, state.horizon)

        return lax.while_loop(functools.partial(self._unfinished, last), stretch, state)

    def _stretch(
        self, blocks: Blocks, carry: Carry, drawn: Any, first: Array, last: Array, *, size: int
    ) -> Carry:
        def going(carry: Carry) -> Array:
            work, t = carry
            return jnp.all(blocks.proceeds(work, t)) & (t != last)

        def step(carry: Carry) -> Carry:
            return self._step(blocks, carry, take(drawn, carry[1] - first))

        if self.on_cpu or _is_unsafe_to_idle(jax.make_jaxpr(step)(carry)):
            return lax.while_loop(going, step, carry)

        # A GPU would wait for the host to test each step, so a finished run idles instead.
        def step_or_idle(_: Array, carry: Carry) -> Carry:
            return select(going(carry), step(carry), carry)

        return lax.fori_loop(0, size, step_or_idle, carry)

    def _step(self, blocks: Blocks, carry: Carry, drawn: Drawn | None) -> Carry:
        work, t = carry

        def step(run: Run, work: PyTree, drawn: Drawn | None) -> PyTree:
            return blocks.step(work, run.oracle(t + 1, drawn))

        return self._each(step, work, drawn), t + 1

    def _each(self, f: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """`f(run, *args)`, for each lane if there are lanes."""
        if not self.in_lanes:
            return f(self, *args)

        def in_one_lane(seed: Array | None, *args: PyTree) -> PyTree:
            return f(self._replace(seed=seed, in_lanes=False), *args)

        with tracing_for(target(), in_lanes=True):
            return jax.vmap(in_one_lane, axis_name=LANES)(self.seed, *args)

    def _unfinished(self, end: Array, state: State) -> Array:
        stopping = self.method.stopping
        return (state.t != end) & (stopping is None or stopping.running(state.method, state.t))

    def draw_one_step(self, t: Array) -> Drawn | None:
        """The batch of the step after `t`."""
        return jax.tree.map(lambda a: a[0], self._draw(t, 1))

    def _draw_first(self, count: Array, t: Array, size: int) -> Drawn | None:
        """`_draw`, of which only the first `count` batches need be right: draws may be costly."""
        sampling = self.method.sampling
        lanes = len(self.seed) if self.in_lanes and self.seed is not None else 1
        work = lanes * sampling.batch * self.problem.source.draw_work if sampling else 0
        if not self.on_cpu or work * size <= _PIECE_WORK:
            return self._draw(t, size)
        length = max(_PIECE_WORK // work, 1)

        def add_piece(i: Array, block: Drawn) -> Drawn:
            first = jnp.minimum(i * length, size - length).astype(t.dtype)
            place = functools.partial(lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
            return jax.tree.map(place, block, self._draw(t + first, length))

        like = jax.eval_shape(lambda: self._draw(t, length))
        blank = jax.tree.map(lambda a: jnp.zeros((size, *a.shape[1:]), a.dtype), like)
        return lax.fori_loop(0, (count + length - 1) // length, add_piece, blank)

    def _draw(self, t: Array, size: int) -> Drawn | None:
        """The batches of the next steps, along a leading axis."""
        if (sampling := self.method.sampling) is None or not self.problem.source.is_random:
            return None
        steps = t - self.origin + jnp.arange(size, dtype=jnp.int32)

        def draw(seed: Array | None) -> Drawn | None:
            return self.problem.draw(sampling, jax.random.key(0) if seed is None else seed, steps)

        return jax.vmap(draw, out_axes=1)(self.seed) if self.in_lanes else draw(self.seed)

    @property
    def _is_short(self) -> bool:
        return entries(self.problem.w0) <= _SHORT

    def _block_size(self) -> int:
        source, sampling = self.problem.source, self.method.sampling
        if not self.on_cpu:
            most = 128
        elif self.in_lanes:
            most = 256
        else:
            most = _BLOCK
        if sampling is None:
            return most
        linear = source.linear
        if linear and linear.rows.is_sparse and self.on_cpu:
            # Opening and closing a block visit every column.
            rows = max(_BLOCK, 8 * linear.rows.shape[1] // linear.rows.typical)
            return rows // sampling.batch + 1
        room = 2 * _BLOCK if self.in_lanes else 16 * _BLOCK  # For the entries of drawn rows.
        steps_that_fit = room // (sampling.batch * source.drawn_entries)
        return max(min(most, steps_that_fit), 1)


def scan_checkpoints(
    advance: Callable[[State, Any], State],
    record: Callable[[State], PyTree],
    state: State,
    gaps: Any,
    count: int | None = None,
) -> tuple[State, PyTree]:
    """The state at the last checkpoint, and what is recorded at each, along a leading axis.

    Args:
        gaps: The steps before each checkpoint. With a `count` of them, it is one number for all.
    """

    def to_next(state: State, gap: Array | None) -> tuple[State, PyTree]:
        state = advance(state, gaps if gap is None else gap)
        return state, record(state)

    return lax.scan(to_next, state, gaps if count is None else None, length=count)


def _is_unsafe_to_idle(step: Any) -> bool:
    """Whether a step that nobody asked for could be seen, raise or hang."""
    return any(map(may_raise_or_hang, equations(step)))


def _strongly_typed(leaf: Any) -> Array:
    """A loop's carry must keep its type, which a Python number would not."""
    return leaf if arguments.is_key(leaf) else jnp.asarray(leaf, jnp.result_type(leaf))


def _has_broken(state: PyTree, first: PyTree, w: PyTree) -> Array:
    """Whether a state has gained a NaN anywhere, or an infinity in a part shaped like w."""
    shapes = {leaf.shape for leaf in jax.tree.leaves(w)}
    broken = jnp.array(False)
    for now, before in zip(jax.tree.leaves(state), jax.tree.leaves(first), strict=True):
        if jnp.issubdtype(now.dtype, jnp.floating):
            broken |= jnp.any(jnp.isnan(now) & ~jnp.isnan(before))
            if now.shape in shapes:
                broken |= jnp.any(jnp.isinf(now) & jnp.isfinite(before))
    return broken
