"""A user's data in which some arrays are sparse matrices. The loss is given their rows dense.

Where it only multiplies such a row by its weights, the product is taken over the non-zeros alone,
and the dense row is never made.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxconvex.core import arguments
from jaxconvex.core.control import take
from jaxconvex.core.jaxprs import Term, bind, interpret
from jaxconvex.core.trees import PyTree
from jaxconvex.problems.rows import SparseRows, as_rows

_BLOCK_ENTRIES = 2**20
"""Of the rows that are expanded at once."""


def is_matrix(node: Any) -> bool:
    """Whether a node of some data is a sparse matrix of ours."""
    return isinstance(node, SparseRows)


def arrays_of(data: PyTree) -> list[Any]:
    """The arrays and the sparse matrices."""
    return jax.tree.leaves(data, is_matrix)


def holds_sparse(data: PyTree) -> bool:
    return any(map(is_matrix, arrays_of(data)))


def row(data: PyTree, i: Array) -> PyTree:
    """Row `i` of each, dense."""
    return jax.tree.map(
        lambda a: a.dense(i) if is_matrix(a) else take(a, i), data, is_leaf=is_matrix
    )


def densified(data: PyTree) -> PyTree:
    """On the host."""
    return jax.tree.map(
        lambda a: a.to_host().toarray() if is_matrix(a) else a, data, is_leaf=is_matrix
    )


def subset(data: PyTree, index: np.ndarray) -> PyTree:
    """These rows alone."""

    def chosen(a: Any) -> Any:
        if is_matrix(a):
            return as_rows(a.to_host()[index], intercept=False)
        return arguments.owned(np.asarray(a)[index])

    return jax.tree.map(chosen, data, is_leaf=is_matrix)


def on_rows(f: Callable[[PyTree], Array], data: PyTree, rows: Array, *, in_turn: bool) -> Array:
    """`f` of each of these rows. Its derivative, too, holds only a block of them at a time."""
    program = jax.make_jaxpr(f)(jax.eval_shape(row, data, rows[0]))
    matrices = list(filter(is_matrix, arrays_of(data)))
    widths = {matrix.longest for matrix in matrices}

    def one(i: Array) -> Array:
        z = jax.tree.leaves(row(data, i))
        origins = {id(x): a for x, a in zip(z, arrays_of(data), strict=True) if is_matrix(a)}

        def apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
            values = [x.value for x in inputs]
            sides = [side for side, x in enumerate(values) if id(x) in origins]
            if len(sides) == 1 and _sums_over(eqn, sides[0]):
                return _sparse_product(eqn, values, sides[0], origins[id(values[sides[0]])], i)
            widths.update(values[side].size for side in sides)
            return bind(eqn, values)

        return interpret(program, z, apply)[0]

    if len(rows) == 1:
        return one(rows[0])[None]
    if in_turn:
        return lax.map(jax.checkpoint(one), rows)
    jax.eval_shape(one, rows[0])  # This finds the widths.
    block = max(_BLOCK_ENTRIES // max(widths), 1)
    if len(rows) <= block:
        return jax.vmap(one)(rows)
    blocks = jnp.pad(rows, (0, -len(rows) % block), mode="edge").reshape(-1, block)
    return lax.map(jax.checkpoint(jax.vmap(one)), blocks).ravel()[: len(rows)]


def _sums_over(eqn: core.JaxprEqn, side: int) -> bool:
    """Whether it is a product that sums over the vector on this side."""
    return eqn.primitive.name == "dot_general" and bool(eqn.params["dimension_numbers"][0][side])


def _sparse_product(
    eqn: core.JaxprEqn, values: list[Array], side: int, matrix: SparseRows, i: Array
) -> list[Array]:
    columns, entries = matrix.padded(i)
    other = 1 - side
    (axis,) = eqn.params["dimension_numbers"][0][other]
    met = jnp.take(values[other], columns, axis, mode="clip")
    return bind(eqn, [entries, met] if side == 0 else [met, entries])
