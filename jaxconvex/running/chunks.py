"""Many seeds of one run, a chunk at a time, on every core and device. Nothing here is traced."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import Static, executable
from jaxconvex.core.progress import progress
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running import layout
from jaxconvex.running.chunk_program import TRIALS, Leg, Shared, advance_chunk, as_words
from jaxconvex.running.inspection import inspect, refuse_overflow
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
        self,
        problem: Problem,
        method: Method,
        key: Array,
        *,
        by_value: bool = False,
        anchor: PyTree = None,
    ) -> None:
        """`method` must have been checked.

        Args:
            by_value: See `Run.finish`.
            anchor: A point whose mean loss is taken from each value, on the same draws.
        """
        self.problem, self.method, self.key = problem, method, key
        self.by_value, self.anchor = by_value, anchor
        self.found = inspect(problem, method, key)
        if self.found.closed_over:
            raise TypeError("trials run from the host, but this method closes over a traced value")
        noise = self.found.noise
        has_choice = draws_rows(problem, method) and problem.size != 1
        self.is_random = has_choice or noise.seeded or noise.calls_back

    def compile(self, steps: int, n: int) -> None:
        """Make the program that `chunks` would call, and run nothing."""
        _Calls(self, [steps], n, horizon=steps, given=None)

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
        states: State | None = None,
        read: Callable[[Solution], PyTree] = lambda solutions: solutions,
    ) -> Generator[PyTree, None, None]:
        """The same with a second axis, for the solution after each of these numbers of steps.

        Args:
            expected: How many trials are likely to be read, if fewer than `n`.
            horizon: The planned length of a run; by default the last stop.
            states: For each trial, a checked state in NumPy arrays, from which the stops count.
            read: From the solutions of one call to what is kept of them, with the same two axes.
                It runs in a worker's thread, so that a long path never holds all its states.
        """
        end = int(stops[-1])
        horizon = horizon or end
        earlier = 0 if states is None else int(states.t.max())
        refuse_overflow(self.found, (self.key, self.problem, self.method), horizon, earlier + end)
        calls = _Calls(self, stops, min(expected or n, n), horizon, states)
        size, workers = calls.size, calls.layout.workers
        # Hosts must make the same calls, so with several devices none is made ahead.
        most_ahead = workers if calls.mesh is None else 0
        with progress("trials", n * end) as report, ThreadPoolExecutor(workers) as pool:
            waiting: collections.deque[Future[Solution]] = collections.deque()
            try:
                for start in range(0, n, size):
                    count = min(size, n - start)
                    waiting.append(pool.submit(calls.run, start, count, report, read))
                    if len(waiting) > most_ahead:
                        yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()
            finally:
                calls.cancelled.set()


class _Calls:
    """The compiled program of a job, and the calls that take one chunk through it."""

    def __init__(
        self, runner: Runner, stops: Stops, n: int, horizon: int, given: State | None
    ) -> None:
        problem, found, key = runner.problem, runner.found, runner.key
        leaves = jax.tree.leaves((problem, key))
        chosen = devices.devices_for(leaves, entries=found.work, sequential=not runner.is_random)
        self.layout = layout.choose(_job(runner, stops, n), chosen)
        self.stops, self.given = stops, given
        self.size = self.layout.trials * len(chosen)
        self.mesh = Mesh(np.array(chosen), (TRIALS,)) if len(chosen) > 1 else None
        self.x64 = jax.enable_x64.value
        self.cancelled = threading.Event()
        self.may_end_early = runner.method.stopping is not None and len(stops) == 1

        method = found.keyed(runner.method)
        resumes = Static(given is not None)
        shared = Shared(
            problem, method, key, np.int32(horizon), runner.by_value, runner.anchor, resumes
        )
        blank = jax.tree.map(self._blank, jax.eval_shape(as_words, found.state))
        self.place = functools.partial(_placed, device=chosen[0], mesh=self.mesh)
        shared, self.blank = self.place((shared, blank))
        no_steps = np.zeros(self.layout.stops, np.int32)
        leg = Leg(np.int32(0), np.int32(0), no_steps, np.True_)
        operands = self.layout, Static(self.mesh), shared, leg, self.blank
        self.program = executable(advance_chunk, chosen[0].platform, *operands)
        self.shared_leaves = jax.tree.leaves(shared)

    def _blank(self, like: jax.ShapeDtypeStruct) -> np.ndarray:
        return np.zeros((self.size, *like.shape), like.dtype)

    def _first_states(self, start: int, count: int) -> State:
        """Those of one chunk. Its spare places get copies of the last."""
        if self.given is None:
            return self.blank
        index = start + np.arange(self.size).clip(max=count - 1)
        states = jax.tree.map(lambda a, like: a[index].astype(like.dtype), self.given, self.blank)
        return self.place(states)

    def _schedule(self) -> Iterator[tuple[np.ndarray, int]]:
        """For each call: the steps before each of its solutions, and how many are stops."""
        slots = self.layout.stops
        done, reached = 0, 0
        while reached < len(self.stops):
            ahead = np.asarray(self.stops[reached : reached + slots], np.int64)
            ends = np.minimum(ahead, done + self.layout.steps_per_call)
            gaps = np.zeros(slots, np.int32)
            gaps[: len(ends)] = np.diff(ends, prepend=done)
            count = int(np.count_nonzero(ends == ahead))
            yield gaps, count
            done = int(ends[-1])
            reached += count

    def run(
        self,
        start: int,
        count: int,
        report: Callable[[float], None],
        read: Callable[[Solution], PyTree],
    ) -> Any:
        """Trials `start` to `start + count`, or None if they are no longer wanted."""
        parts = []
        done = 0
        earlier = 0 if self.given is None else self.given.t[start : start + count]
        with jax.enable_x64(self.x64):
            states = self._first_states(start, count)
            for gaps, stops in self._schedule():
                if self.cancelled.is_set():
                    return None
                leg = Leg(np.int32(start), np.int32(count), gaps, is_first=np.bool_(done == 0))
                leaves = *self.shared_leaves, *leg, *jax.tree.leaves(states)
                solutions, states = self.program(*leaves)
                taken = (
                    np.asarray(solutions.steps)[:count, -1] - earlier
                )  # This waits for the call.
                steps = int(gaps.sum())
                done += steps
                report(count * steps)
                if self.may_end_early and (taken < done).all():
                    parts.append(read(_corner(solutions, count, stops=1)))
                    break
                if stops:
                    parts.append(read(_corner(solutions, count, stops)))
        return jax.tree.map(lambda *pieces: np.concatenate(pieces, axis=1), *parts)


def _job(runner: Runner, stops: Stops, n: int) -> layout.Job:
    sampling = runner.method.sampling
    # Other kinds of key draw other numbers under `vmap`.
    is_threefry = str(jax.random.key_impl(runner.key)) == "threefry2x32"
    return layout.Job(
        problem=runner.problem,
        found=runner.found,
        n=n,
        steps=stops[-1],
        stops=len(stops),
        batch=sampling.batch if sampling else 1,
        separate=not (runner.is_random and is_threefry),
    )


def _corner(solutions: Solution, trials: int, stops: int) -> Solution:
    """The first trials at the first stops, on the host."""
    return jax.tree.map(lambda a: np.asarray(a)[:trials, :stops], solutions)


def _placed(tree: PyTree, device: jax.Device, mesh: Mesh | None) -> PyTree:
    """On one device, or on each of a mesh's."""
    if mesh is None:
        return jax.device_put(tree, device)
    everywhere = NamedSharding(mesh, PartitionSpec())

    def place(leaf: Any) -> Array:
        if not arguments.is_key(leaf):
            on_host = np.asarray(leaf) if isinstance(leaf, Array) else leaf
            return jax.device_put(on_host, everywhere)
        words = place(jax.random.key_data(leaf))
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))

    return jax.tree.map(place, tree)
