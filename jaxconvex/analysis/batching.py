"""One program for many rows of data, which runs no code that a row's own guard would skip."""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax import Array
from jax.extend import core, source_info_util

from jaxconvex.analysis import calls
from jaxconvex.analysis.calls import ALL_CALLS
from jaxconvex.core.jaxprs import Term, bind, equations, interpret, may_raise_or_hang
from jaxconvex.core.trees import PyTree

Loss = Callable[[PyTree, PyTree], Array]


def chunks(rows: PyTree, size: int) -> Iterator[PyTree]:
    """The rows, at most `size` at a time."""
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(rows)]
    lengths = {shape[0] if shape else 0 for shape in shapes}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(f"rows must share a leading axis that is not empty, got shapes {shapes}")
    (length,) = lengths
    if length <= size:
        yield rows
        return
    for start in range(0, length, size):
        yield _part(rows, slice(start, start + size))


def _part(rows: PyTree, which: slice) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[which], rows)


def over_rows(loss: Loss) -> Loss:
    """`loss(w, z)` for each row z.

    `vmap` runs both sides of a `cond`, and the body of a `while_loop` for rows that have finished.
    Where that could start a loop or a callback, the rows are taken one at a time.
    """

    def of_one_row(w: PyTree, z: PyTree) -> Array:
        program = jax.make_jaxpr(loss)(w, z)
        weights = jax.tree.leaves(w)
        row = jax.tree.leaves(z)
        if not any(map(_is_guard, equations(program))):
            return core.jaxpr_as_fun(program)(*weights, *row)[0]
        # In this walk a term varies if it depends on the row.
        varies = [False] * len(weights) + [True] * len(row)
        labelled = calls.labelled(program, ALL_CALLS)
        return interpret(labelled, weights + row, _apply, ALL_CALLS, varies=varies)[0]

    return jax.vmap(of_one_row, in_axes=(None, 0))


def _apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
    values = [x.value for x in inputs]
    holds_a_guard = _is_guard(eqn) or any(map(_is_guard, calls.inside(eqn)))
    if not holds_a_guard or not any(x.varies for x in inputs):
        return bind(eqn, values)
    row_by_row = jax.custom_batching.sequential_vmap(lambda *values: bind(eqn, values))
    with source_info_util.user_context(eqn.source_info.traceback):
        return row_by_row(*values)


def _is_guard(eqn: core.JaxprEqn) -> bool:
    """Whether it decides if a loop or a callback runs, which might otherwise hang or raise."""
    if eqn.primitive.name not in ("cond", "while"):
        return False
    return any(map(may_raise_or_hang, calls.inside(eqn)))
