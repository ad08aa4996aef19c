"""Learning from an iterator of batches, in constant memory."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxconvex.core.trees import PyTree
from jaxconvex.methods import schedules
from jaxconvex.methods.custom import as_method
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import SparseRows
from jaxconvex.running import calls, driver
from jaxconvex.running.solution import Solution, State

_PIECE = 4096

_finish = jax.jit(driver.finish)


def learn_stream(
    problem: Problem, method: Any, batches: Iterable[PyTree], *, state: State | None = None
) -> Solution:
    """Take each row of each batch once, in order, as if they were one data set.

    `problem` gives the loss, domain and start; its own rows are not used. A batch has the form of
    the problem's data, which is (x, y) for a linear problem, and any number of rows. The
    solution's `value` is the risk on the last few thousand rows.
    """
    method = as_method(method, problem)
    if method.sampling is None or getattr(method, "kind", "online") != "online":
        raise ValueError("a stream needs a method that takes rows one step at a time, such as sgd")
    if method.sampling.order != "cyclic":
        method = method._replace(rows=dataclasses.replace(method.sampling, order="cyclic"))
    schedule = getattr(method, "schedule", None)
    if isinstance(schedule, schedules.Theory) and schedule.horizon is None:
        raise ValueError("a stream's length is unknown: give a step, or schedules.theory(horizon)")
    assert method.sampling is not None
    state, solution = calls.checked_state(problem, method, state), None
    # Each piece visits every column once, which enough sparse rows must pay for.
    sparse = isinstance(getattr(problem, "rows", None), SparseRows)
    least, batch = max(_PIECE, problem.w0.size // 4) if sparse else _PIECE, method.sampling.batch
    size = -(-least // batch) * batch
    recent: collections.deque[PyTree] = collections.deque(maxlen=3)
    seen = 0
    for rows in _regrouped(batches, batch, size, isinstance(problem.data, tuple)):
        try:
            piece = problem._with_rows(rows)
        except ValueError as error:
            raise ValueError(f"in the stream's rows from {seen} on: {error}") from None
        recent.append(rows)
        seen += piece.size
        # The last rows may not fill a mini-batch. They make a smaller one, so none is lost.
        sampling = dataclasses.replace(method.sampling, batch=min(batch, piece.size))
        taker = method if sampling.batch == batch else method._replace(rows=sampling)
        taker, plan, steps = calls.prepare(piece, taker, piece.size // sampling.batch, None)
        plan = dataclasses.replace(plan, afresh=True)
        solution = calls.solve(plan, piece, taker, state, jax.random.key(0), steps)
        state = jax.block_until_ready(solution.state)
    if solution is None:
        raise ValueError("the stream has no rows")
    if piece.size == min(seen, size):
        return solution
    # A few leftover rows would say little about the risk, or about divergence.
    last = problem._with_rows(_between(jax.tree.map(_joined, *recent), -size, None))
    return _finish(last, method, state, jax.random.key(0))


def _regrouped(batches: Iterable[PyTree], unit: int, size: int, paired: bool) -> Iterator[PyTree]:
    """The same rows in pieces of one size, so that ragged batches do not each compile a loop."""
    held, count = [], 0
    for number, batch in enumerate(batches):
        batch = tuple(batch) if paired else batch
        batch = jax.tree.map(_on_host, batch, is_leaf=lambda node: isinstance(node, list))
        lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(batch)}
        if len(lengths) != 1 or () in lengths:
            raise ValueError(f"the arrays of batch {number} must have the same number of rows")
        held.append(batch)
        count += lengths.pop()[0]
        if count >= size:
            rows, full = jax.tree.map(_joined, *held), count - count % size
            yield from (_between(rows, start, start + size) for start in range(0, full, size))
            held, count = [_between(rows, full, count)], count - full
    if count:
        rows, full = jax.tree.map(_joined, *held), count - count % unit
        yield from (_between(rows, a, b) for a, b in ((0, full), (full, count)) if a < b)


def _on_host(leaf: Any) -> Any:
    """A copy, since a reader may refill its buffer for the next batch."""
    return leaf.tocsr(copy=True) if hasattr(leaf, "tocsr") else np.array(leaf)


def _between(rows: PyTree, start: int, end: int | None) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[start:end], rows)


def _joined(*parts: Any) -> Any:
    if not any(hasattr(part, "tocsr") for part in parts):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
