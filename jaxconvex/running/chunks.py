"""Many seeds of one run, a chunk at a time, on every core and device."""

import collections
import contextlib
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import Keyed, Static, executable
from jaxconvex.core.progress import progress
from jaxconvex.core.trees import PyTree, select
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running import layout
from jaxconvex.running.driver import Run
from jaxconvex.running.inspection import inspect, refuse_overflow
from jaxconvex.running.layout import Layout
from jaxconvex.running.preparing import draws_rows
from jaxconvex.running.solution import Solution, State

Stops = Sequence[int] | np.ndarray
"""Numbers of steps, none smaller than the one before."""


class Runner:
    """Runs trial i with `fold_in(key, i)`, in calls that are short enough to be interrupted.

    One compiled program serves any steps and any number of trials. Solutions come as NumPy arrays,
    with a random key in a state given as its words.

    Attributes:
        found: What tracing the method showed.
        is_random: Whether the trials differ. If not, one stands for all.
    """

    def __init__(
        self, problem: Problem, method: Method, key: Array, *, by_value: bool = False
    ) -> None:
        """`method` must have been checked. See `Run.finish` for `by_value`."""
        self.problem, self.method, self.key, self.by_value = problem, method, key, by_value
        self.found = inspect(problem, method, key)
        if self.found.closed_over:
            raise TypeError("trials run from the host, but this method closes over a traced value")
        noise = self.found.noise
        has_choice = draws_rows(problem, method) and problem.size != 1
        self.is_random = has_choice or noise.seeded or noise.calls_back

    def one(self, steps: int) -> Solution:
        """Trial 0 alone."""
        (runs,) = self.chunks(steps, 1)
        return jax.tree.map(lambda a: a[0, ...], runs)

    def chunks(
        self, steps: int, n: int, *, expected: int | None = None
    ) -> Generator[Solution, None, None]:
        """The first `n` trials in order, along a leading axis. Close it to stop early."""
        with contextlib.closing(self.paths([steps], n, expected=expected)) as source:
            for runs in source:
                yield jax.tree.map(lambda a: a[:, 0], runs)

    def paths(
        self,
        stops: Stops,
        n: int,
        *,
        expected: int | None = None,
        horizon: int | None = None,
        read: Callable[[Solution], PyTree] = lambda solutions: solutions,
    ) -> Generator[PyTree, None, None]:
        """The same with a second axis, for the solution after each of these numbers of steps.

        Args:
            expected: How many trials are likely to be read, if fewer than `n`.
            horizon: The planned length of a run; by default the last stop.
            read: From the solutions of one call to what is kept of them, with the same two axes.
                It runs in a worker's thread, so that a long path never holds all its states.
        """
        horizon = horizon or int(stops[-1])
        refuse_overflow(self.found, (self.key, self.problem, self.method), horizon, int(stops[-1]))
        calls = _Calls(self, stops, min(expected or n, n), horizon)
        size, workers = calls.size, calls.layout.workers
        with progress("trials", n * stops[-1]) as report, ThreadPoolExecutor(workers) as pool:
            waiting: collections.deque[Future[Solution]] = collections.deque()
            try:
                for start in range(0, n, size):
                    count = min(size, n - start)
                    waiting.append(pool.submit(calls.run, start, count, report, read))
                    # Hosts must make the same calls, so with several devices none is made ahead.
                    if len(waiting) > (workers if calls.mesh is None else 0):
                        yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()
            finally:
                calls.cancelled.set()


class _Calls:
    """The compiled program of a job, and the calls that take one chunk through it."""

    def __init__(self, runner: Runner, stops: Stops, n: int, horizon: int) -> None:
        problem, found, key = runner.problem, runner.found, runner.key
        chosen = devices.devices_for(
            jax.tree.leaves((problem, key)), entries=found.work, sequential=not runner.is_random
        )
        job = layout.Job(
            problem=problem,
            found=found,
            n=n if runner.is_random else 1,
            steps=stops[-1],
            stops=len(stops),
            batch=runner.method.sampling.batch if runner.method.sampling else 1,
            # Other kinds of key draw other numbers under `vmap`.
            separate=not runner.is_random or str(jax.random.key_impl(key)) != "threefry2x32",
        )
        self.layout, self.stops = layout.choose(job, chosen), stops
        self.size = self.layout.trials * len(chosen)
        self.mesh = Mesh(np.array(chosen), ("trials",)) if len(chosen) > 1 else None
        self.x64, self.cancelled = jax.enable_x64.value, threading.Event()
        self.may_stop = runner.method.stopping is not None

        blank = jax.tree.map(self._blank, jax.eval_shape(_as_words, found.state))
        shared = problem, found.keyed(runner.method), key, np.int32(horizon), runner.by_value
        self.fixed, self.blank = _placed((shared, blank), chosen[0], self.mesh)
        varying = self._varying(0, 0, np.zeros(self.layout.stops, np.int32), fresh=True)
        operands = self.layout, Static(self.mesh), self.fixed, varying, self.blank
        self.program = executable(_call, chosen[0].platform, *operands)
        self.fixed = jax.tree.leaves(self.fixed)

    def _blank(self, like: jax.ShapeDtypeStruct) -> np.ndarray:
        return np.zeros((self.size, *like.shape), like.dtype)

    @staticmethod
    def _varying(start: int, count: int, lengths: np.ndarray, *, fresh: bool) -> tuple[Any, ...]:
        return np.int32(start), np.int32(count), lengths, np.bool_(fresh)

    def _schedule(self) -> Iterator[tuple[np.ndarray, int]]:
        """For each call: the steps before each of its solutions, and how many are stops."""
        slots, most = self.layout.stops, self.layout.steps_per_call
        done, reached = 0, 0
        while reached < len(self.stops):
            ahead = np.asarray(self.stops[reached : reached + slots], np.int64)
            ends = np.minimum(ahead, done + most)
            lengths = np.zeros(slots, np.int32)
            lengths[: len(ends)] = np.diff(ends, prepend=done)
            count = int(np.sum(ends == ahead))
            yield lengths, count
            done, reached = int(ends[-1]), reached + count

    def run(
        self,
        start: int,
        count: int,
        report: Callable[[float], None],
        read: Callable[[Solution], PyTree],
    ) -> Any:
        """Trials `start` to `start + count`, or None if they are no longer wanted."""
        states, parts, done = self.blank, [], 0
        with jax.enable_x64(self.x64):
            for lengths, stops in self._schedule():
                if self.cancelled.is_set():
                    return None
                varying = self._varying(start, count, lengths, fresh=not done)
                solutions, states = self.program(*self.fixed, *varying, *jax.tree.leaves(states))
                done += int(lengths.sum())
                taken = np.asarray(solutions.steps)[:count, -1]
                report(count * int(lengths.sum()))
                is_over = self.may_stop and len(self.stops) == 1 and (taken < done).all()
                if stops or is_over:
                    wanted = slice(count), slice(stops or 1)
                    reached = jax.tree.map(lambda a, i=wanted: np.asarray(a)[i], solutions)
                    parts.append(read(reached))
                if is_over:
                    break
        return jax.tree.map(lambda *pieces: np.concatenate(pieces, 1), *parts)


def _placed(tree: PyTree, device: jax.Device, mesh: Mesh | None) -> PyTree:
    """On one device, or on each of a mesh's."""
    if mesh is None:
        return jax.device_put(tree, device)
    everywhere = NamedSharding(mesh, PartitionSpec())

    def place(leaf: Any) -> Array:
        if not arguments.is_key(leaf):
            return jax.device_put(np.asarray(leaf) if isinstance(leaf, Array) else leaf, everywhere)
        words = place(jax.random.key_data(leaf))
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))

    return jax.tree.map(place, tree)


def _as_words(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: jax.random.key_data(x) if arguments.is_key(x) else x, tree)


def as_keys(like: PyTree, words: PyTree) -> PyTree:
    """A tree with its keys typed again."""

    def restore(like: Any, leaf: Any) -> Any:
        return jax.random.wrap_key_data(leaf, dtype=like.dtype) if arguments.is_key(like) else leaf

    return jax.tree.map(restore, like, words)


def _call(
    layout: Layout, mesh: Static, shared: tuple[Any, ...], varying: tuple[Any, ...], states: State
) -> tuple[Solution, State]:
    """One call on all devices: solutions with axes of trials and stops, and the last states."""
    index = jnp.arange(len(states.t), dtype=jnp.int32)
    if mesh.value is None:
        return _on_one_device(layout, index, states, shared, varying)
    split, whole = PartitionSpec("trials"), PartitionSpec()
    sharded = jax.shard_map(
        lambda *operands: _on_one_device(layout, *operands),
        mesh=mesh.value,
        in_specs=(split, split, whole, whole),
        out_specs=split,
        check_vma=False,
    )
    results = sharded(index, states, shared, varying)
    return lax.with_sharding_constraint(results, NamedSharding(mesh.value, whole))


def _on_one_device(
    layout: Layout, index: Array, states: State, shared: tuple[Any, ...], varying: tuple[Any, ...]
) -> tuple[Solution, State]:
    problem: Problem
    method: Keyed
    problem, method, key, horizon, by_value = shared
    start, count, lengths, fresh = varying
    run = Run.of(problem, method.value, horizon, None)

    def begin(seed: Array, given: State) -> tuple[State, State]:
        first = run._replace(seed=seed).begin()
        return first, as_keys(first, select(fresh, _as_words(first), given))

    def finish(seed: Array, state: State, first: State) -> Solution:
        return _as_words(run._replace(seed=seed).finish(state, first, by_value))

    side_by_side = len(index) if layout.in_lanes else 1
    seeds = _map(lambda i: jax.random.fold_in(key, i), side_by_side, start + index)

    def advance_in_lanes(states: State, steps: Array) -> State:
        # The lanes share their counter, so that schedules are computed once.
        lanes = run._replace(seed=seeds, in_lanes=True)
        moved = lanes.advance(State(states.method, states.t[0], run.horizon), steps)
        return states._replace(method=moved.method, t=jnp.full_like(states.t, moved.t))

    def advance_in_turn(states: State, steps: Array) -> State:
        def advance(seed: Array, state: State, steps: Array) -> State:
            return run._replace(seed=seed).advance(state, steps)

        return _map(advance, 1, seeds, states, jnp.where(index < count, steps, 0))

    def to_next_stop(states: State, steps: Array) -> tuple[State, Solution]:
        states = (advance_in_lanes if layout.in_lanes else advance_in_turn)(states, steps)
        return states, _map(finish, layout.risks_at_once, seeds, states, firsts)

    firsts, states = _map(begin, side_by_side, seeds, states)
    states, solutions = lax.scan(to_next_stop, states, lengths)
    return jax.tree.map(lambda a: jnp.swapaxes(a, 0, 1), solutions), _as_words(states)


def _map(f: Callable[..., PyTree], at_once: int, *args: PyTree) -> PyTree:
    """`f` along the leading axis. One at a time there is no `vmap`, so a branch stays a branch."""
    if at_once == len(args[0]) > 1:
        return jax.vmap(f)(*args)
    return lax.map(lambda each: f(*each), args, batch_size=at_once if at_once > 1 else None)
