"""Learning from an iterator of batches, in constant memory."""

import collections
import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.custom import as_method
from jaxconvex.problems import frames
from jaxconvex.problems.problem import Problem
from jaxconvex.running import calls, preparing
from jaxconvex.running.horizons import counts_down
from jaxconvex.running.inspection import Inspection, inspect
from jaxconvex.running.solution import Solution, State

_PIECE = 4096


@from_host()
def learn_stream(
    problem: Problem,
    method: Any,
    batches: Iterable[PyTree],
    *,
    state: State | None = None,
    key: Array | None = None,
    horizon: int | None = None,
) -> Solution:
    """Take each row of each batch once, in order, as if they were one data set.

    The solution's `value` is the risk on the last few thousand rows.

    Args:
        problem: Gives the loss, the domain and the start. Its own rows are not used.
        method: One that takes rows a step at a time, such as `sgd`.
        batches: Each has the form of the problem's data, which is (x, y) for a linear problem, and
            any number of rows. The columns of a data frame are matched by name.
        state: An earlier solution's `state`, to continue that run.
        key: For a method that uses `oracle.key`.
        horizon: The steps of the whole run, for a method that needs to know them.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2 / 2, [0.0], 0.0)
    >>> running_mean = jc.sgd(jc.schedules.power(1.0, 1.0), output="last")
    >>> float(jc.learn_stream(problem, running_mean, [[1.0, 2.0], [6.0]]).w)
    3.0
    """
    method = as_method(method, draws=problem.source.is_random).in_order()
    key = None if key is None else arguments.key(key)
    needs_horizon = bool(method.step_sizes and method.step_sizes.needs_horizon)
    is_planned = horizon is not None or state is not None
    needs_horizon |= method.has_own_code and counts_down(problem, method, key)
    if needs_horizon and not is_planned:
        raise ValueError("a stream's length is unknown: give a step size, or its steps as horizon=")
    assert method.sampling is not None
    batch = method.sampling.batch
    size = _piece_size(problem, batch)
    recent: collections.deque[PyTree] = collections.deque(maxlen=3)
    inspected: dict[int, Inspection] = {}
    solution, seen = None, 0
    for rows in _regrouped(_on_host(batches, problem), batch, size):
        try:
            piece = _with_rows(problem, rows)
        except ValueError as error:
            raise ValueError(f"in the stream's rows from {seen} on: {error}") from None
        recent.append(rows)
        seen += piece.size
        # The last rows may not fill a mini-batch. They make a smaller one, so none is lost.
        taken = min(batch, piece.size)
        taker, steps, _ = preparing.prepare(piece, method.in_order(taken), piece.size // taken)
        if piece.size not in inspected:
            inspected[piece.size] = inspect(piece, taker, key)
        found = inspected[piece.size]
        state = preparing.checked_state(found, taker, state, steps)
        horizon = preparing.planned_length(found, taker, steps, horizon, state)
        preparing.check_code(found, (key, piece, taker), steps, horizon, state)
        solution = calls.solve(
            piece, taker, found, steps=steps, key=key, state=state, horizon=horizon, afresh=True
        )
        state = jax.block_until_ready(solution.state)
    if solution is None or state is None:
        raise ValueError("the stream has no rows")
    if piece.size == min(seen, size):
        return solution
    # A few leftover rows would say little about the risk, or about divergence.
    latest = jax.tree.map(_joined, *recent)
    last = _with_rows(problem, _between(latest, -size, None))
    return calls.solution_of(last, found.keyed(taker), key, state)


def _with_rows(problem: Problem, rows: PyTree) -> Problem:
    """Other rows under the constants that it has, which is enough to take steps."""
    return problem._replace(source=problem.source.with_rows(rows, problem.w0))


def _piece_size(problem: Problem, batch: int) -> int:
    """Each piece visits every column once, which enough sparse rows must pay for."""
    linear = problem.source.linear
    least = _PIECE
    if linear and linear.rows.is_sparse:
        least = max(least, problem.w0.size // 4)
    return math.ceil(least / batch) * batch


def _on_host(batches: Iterable[PyTree], problem: Problem) -> Iterator[PyTree]:
    """Copies, since a reader may refill its buffer. Columns follow the first named frame."""

    def copy(leaf: Any) -> Any:
        if hasattr(leaf, "tocsr"):
            return leaf.tocsr(copy=True)
        return np.array(arguments.on_host("a batch", leaf))

    names = problem.source.names
    for number, batch in enumerate(batches):
        batch = tuple(batch) if isinstance(problem.data, tuple) else batch
        names = frames.adopted(names, batch)
        try:
            batch = frames.matched(batch, names)
        except ValueError as error:
            raise ValueError(f"in batch {number}: {error}") from None
        yield jax.tree.map(copy, batch, is_leaf=lambda node: isinstance(node, list))


def _regrouped(batches: Iterable[PyTree], unit: int, size: int) -> Iterator[PyTree]:
    """The same rows in pieces of one size, so that ragged batches do not each compile a loop."""
    held, count = [], 0
    for number, batch in enumerate(batches):
        lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(batch)}
        if len(lengths) != 1 or () in lengths:
            raise ValueError(f"the arrays of batch {number} must have the same number of rows")
        held.append(batch)
        count += lengths.pop()[0]
        if count >= size:
            rows = jax.tree.map(_joined, *held)
            full = count - count % size
            yield from (_between(rows, start, start + size) for start in range(0, full, size))
            held, count = [_between(rows, full, count)], count - full
    if count:
        rows = jax.tree.map(_joined, *held)
        full = count - count % unit
        if full > 0:
            yield _between(rows, 0, full)
        if full < count:
            yield _between(rows, full, count)


def _between(rows: PyTree, start: int, end: int | None) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[start:end], rows)


def _joined(*parts: Any) -> Any:
    if not any(hasattr(part, "tocsr") for part in parts):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
