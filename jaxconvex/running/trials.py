"""Many seeds of one run: in chunks, on every core and device."""

import collections
import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running import calls, driver
from jaxconvex.running.layout import Layout, choose
from jaxconvex.running.solution import Solution


def trials(
    problem: Problem,
    method: Any,
    *,
    steps: int | None = None,
    n: int,
    key: Array,
    record_every: int | None = None,
) -> Solution:
    """`n` runs, as one `Solution` with a leading axis. Run i is `learn` with `fold_in(key, i)`.

    It uses every core, device and host that JAX has, and shows progress on a terminal.
    """
    n, done, results = arguments.count("n", n), 0, None
    with contextlib.closing(chunks(problem, method, steps, n, key, record_every)) as source:
        for chunk in source:
            if results is None:
                results = jax.tree.map(lambda a: np.empty((n, *a.shape[1:]), a.dtype), chunk)
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
                whole[done : done + len(part)] = part
            done += len(chunk.value)
    return jax.device_put(results)


def chunks(
    problem: Problem, method: Any, steps: Any, n: int, key: Array, record_every: int | None = None
) -> Generator[Solution, None, None]:
    """The runs of `trials` in order, a chunk of NumPy arrays at a time. Close it to stop early."""
    if arguments.is_traced((problem, method, key, steps)):
        raise TypeError("trials runs from the host; under jit, vmap or grad, vmap learn over keys")
    method, plan, steps = calls.prepare(problem, method, steps, record_every)
    layout = choose(problem, method, calls.state_shape(problem, method), steps, n)
    plan = dataclasses.replace(plan, in_lanes=layout.lanes > 1)
    runner = _Runner(problem, method, calls.as_key(key), plan, layout, steps)
    with _progress(n * steps) as report, ThreadPoolExecutor(layout.workers) as pool:
        waiting: collections.deque[Future[Solution]] = collections.deque()
        try:
            for start in range(0, n, runner.size):
                waiting.append(pool.submit(runner.run, start, min(runner.size, n - start), report))
                # Hosts must make the same calls, so with several devices none is made ahead.
                if len(waiting) > (layout.workers if runner.mesh is None else 0):
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            runner.cancelled.set()


class _Runner:
    """The compiled programs for one chunk. A long run is cut into legs, which can be cancelled."""

    def __init__(
        self,
        problem: Problem,
        method: Method,
        key: Array,
        plan: driver.Plan,
        layout: Layout,
        steps: int,
    ) -> None:
        self.mesh = Mesh(np.array(jax.devices()), ("trials",)) if jax.device_count() > 1 else None
        self.size, self.cancelled = layout.chunk * jax.device_count(), threading.Event()
        self.x64, self.steps = jax.enable_x64.value, steps
        every = plan.record_every or 1
        self.leg = min(steps, max(layout.leg // every, 1) * every)
        self.fixed = self._everywhere((problem, method, np.int32(steps), key))

        def compiled(steps: int, resumed: PyTree) -> Any:
            part = dataclasses.replace(plan, steps=plan.steps and steps)
            operands = *self.fixed, np.int32(0), np.int32(steps), resumed
            return _chunk.lower(part, layout, self.mesh, *operands).compile()

        # Compiled here because JAX's settings, such as its precision, belong to a thread.
        self.opening = compiled(self.leg, None)
        later = {min(self.leg, steps - self.leg), steps % self.leg} - {0}
        self.later = {size: compiled(size, self.opening.out_info.state) for size in later}

    def _everywhere(self, tree: PyTree) -> PyTree:
        if self.mesh is None:
            return jax.device_put(tree)
        sharding = NamedSharding(self.mesh, PartitionSpec())
        *rest, key = tree
        words = jax.device_put(np.asarray(jax.random.key_data(key)), sharding)
        rest = jax.tree.map(lambda a: np.asarray(a) if isinstance(a, jax.Array) else a, rest)
        key = jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))
        return *jax.device_put(rest, sharding), key

    def run(self, start: int, count: int, report: Callable[[int], None]) -> Any:
        solution, histories = None, []
        with jax.enable_x64(self.x64):
            for done in range(0, self.steps, self.leg):
                if self.cancelled.is_set():
                    return None
                size = min(self.leg, self.steps - done)
                program = self.later[size] if solution else self.opening
                resumed: Any = solution and solution.state
                solution = program(*self.fixed, np.int32(start), np.int32(size), resumed)
                histories.append(jax.device_get(solution.history))
                stopped = (np.asarray(solution.steps) < done + size).all()
                report(count * size)
                if stopped and solution.history is None:
                    break
        assert solution is not None
        history = jax.tree.map(lambda *parts: np.concatenate(parts, 1), *histories)
        return jax.tree.map(lambda a: np.asarray(a)[:count], solution._replace(history=history))


@jax.jit(static_argnums=(0, 1, 2))
def _chunk(plan: driver.Plan, layout: Layout, mesh: Mesh | None, *operands: Any) -> Solution:
    def on_device(index: Array, resumed: Any, *shared: Any) -> Solution:
        problem, method, horizon, key, budget = shared
        first = driver.begin(problem, method, horizon)

        def advance(key: Array, state: Any) -> Any:
            # Counters stay unbatched where all seeds share them, so schedules are computed once.
            if resumed is not None and not method.stops:
                state = state._replace(t=resumed.t[0], horizon=first.horizon)
            return driver.advance(plan, problem, method, state or first, key, budget)

        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, index)
        states, histories = _map(advance, layout.lanes, keys, resumed)
        finish = lambda *a: driver.finish(problem, method, *a)  # noqa: E731
        return _map(finish, layout.risk_lanes, states, keys, histories)

    problem, method, horizon, key, start, budget, resumed = operands
    index = start + jnp.arange(layout.chunk * (mesh.size if mesh else 1), dtype=jnp.int32)
    shared = problem, method, horizon, key, budget
    if mesh is None:
        return on_device(index, resumed, *shared)
    split, whole = PartitionSpec("trials"), PartitionSpec()
    specs = (split, split) + (whole,) * len(shared)
    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)
    return lax.with_sharding_constraint(
        sharded(index, resumed, *shared), NamedSharding(mesh, whole)
    )


def _map(f: Callable[..., Any], lanes: int, *xs: PyTree) -> PyTree:
    return lax.map(lambda x: f(*x), xs, batch_size=lanes if lanes > 1 else None)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty() or jax.process_index():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("trials", total=total)
        yield lambda amount: bar.advance(task, amount)
