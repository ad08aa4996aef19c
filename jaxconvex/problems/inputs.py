"""Checks of the functions and the data from which a problem is built."""

from typing import Any

import jax

from jaxconvex.core import arguments, randomness
from jaxconvex.core.traced import Traced
from jaxconvex.core.trees import PyTree
from jaxconvex.problems.rows import as_rows
from jaxconvex.problems.sparse_data import arrays_of, is_matrix


def scalar_valued(function: Traced) -> Traced:
    """Refuse a function that does not return one number."""
    shapes = jax.tree.map(lambda result: result.shape, function.results)
    if shapes != () or function.program.outputs.num_leaves != 1:
        raise ValueError(f"the objective must return a scalar, got shape {shapes}")
    return function


def drawing_from_key(sample: Traced) -> Traced:
    """Refuse a sampler that draws, but not from its key."""
    noise = randomness.noise_of(sample.program.jaxpr, key_at=len(sample.constants))
    if not noise.seeded and (noise.fixed or noise.calls_back):
        raise ValueError(
            f"the sampler {sample!r} ignores its key, so its draws would not be independent: "
            "draw from the key that it is given"
        )
    return sample


def like_a_row(rows: PyTree) -> PyTree:
    """The shapes and types of one row."""

    def like(a: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(a.shape[1:], a.values.dtype if is_matrix(a) else a.dtype)

    return jax.tree.map(like, rows, is_leaf=is_matrix)


def checked_rows(data: Any) -> PyTree:
    """The data as arrays or sparse matrices, all with the same number of rows, and at least one."""

    def checked(leaf: Any) -> Any:
        if hasattr(leaf, "tocsr"):
            return as_rows(leaf, intercept=False)
        return leaf if is_matrix(leaf) else arguments.arrays("data", leaf)

    def is_leaf(node: Any) -> bool:
        return is_matrix(node) or arguments.is_list_of_numbers(node)

    rows = jax.tree.map(checked, data, is_leaf=is_leaf)
    shapes = [leaf.shape for leaf in arrays_of(rows)]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise ValueError(f"the arrays of data must have the same number of rows, got {shapes}")
    if not shapes[0][0]:
        raise ValueError("data has no rows")
    return rows
