"""Quicker forms of two common computations: a vector's sum, and a maximum of affine pieces."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.analysis import layout
from jaxconvex.core.jaxprs import Term
from jaxconvex.core.trees import total

_DEEPEST = 8
"""How many operations may lie between a matrix product and the maximum of its entries."""

_ARITHMETIC: dict[str | None, Callable[..., Array]] = {
    "add": lax.add,
    "sub": lax.sub,
    "mul": lax.mul,
    "div": lax.div,
    "neg": lax.neg,
}


def is_vector_sum(eqn: core.JaxprEqn) -> bool:
    """Whether it is the sum of one floating vector, or the inner product of two."""
    if eqn.primitive.name not in ("dot_general", "reduce_sum"):
        return False
    result = eqn.outvars[0].aval
    assert isinstance(result, jax.core.ShapedArray)
    if result.ndim or not jnp.issubdtype(result.dtype, jnp.floating):
        return False
    return all(_is_plain(v.aval, ndim=1, like=result) for v in eqn.invars)


def _is_plain(aval: jax.core.AbstractValue, *, ndim: int, like: jax.core.ShapedArray) -> bool:
    """Whether an array has that rank and type, and can be sliced because it is not sharded."""
    assert isinstance(aval, jax.core.ShapedArray)
    return aval.ndim == ndim and aval.dtype == like.dtype and not any(aval.sharding.spec)


def vector_sum(*vectors: Array) -> Array:
    """The sum of one vector or the inner product of two, by `total`, which is quicker on a CPU."""
    return _sum(*vectors) if len(vectors) == 1 else _inner_product(*vectors)


@jax.custom_jvp
def _sum(x: Array) -> Array:
    return total(x)


# The derivatives use plain sums, whose transposes are only broadcasts.
_sum.defjvps(lambda dx, _, x: jnp.sum(dx))


@jax.custom_jvp
def _inner_product(x: Array, y: Array) -> Array:
    return total(x * y)


_inner_product.defjvps(
    lambda dx, _, x, y: jnp.sum(dx * y),
    lambda dy, _, x, y: jnp.sum(x * dy),
)


def is_affine_pieces(pieces: Term, extreme: Term) -> bool:
    """Whether an extreme is taken over a vector such as `a @ w + b`, with `a` not varying."""
    if extreme.aval.ndim or pieces.aval.size < 2:
        return False
    return _has_cheap_entries(pieces, _DEEPEST)


def _has_cheap_entries(term: Term, depth: int) -> bool:
    """Whether `_entry` can compute one entry of a vector without the others."""
    if term.aval.size == 1:
        return True
    if not _is_plain(term.aval, ndim=1, like=term.aval):
        return False
    if not term.varies:
        return True
    if term.op == "dot_general":
        return _is_matrix_times_vector(term)
    if not depth or not (term.op in _ARITHMETIC or _repeats_its_input(term)):
        return False
    if any(x.aval.dtype != term.aval.dtype for x in term.inputs):
        return False
    return all(_has_cheap_entries(x, depth - 1) for x in term.inputs)


def _is_matrix_times_vector(product: Term) -> bool:
    vector, matrix = sorted(product.inputs, key=lambda x: x.aval.ndim)
    _, (batch_axes, _) = product.params["dimension_numbers"]
    if matrix.varies or batch_axes:
        return False
    like = product.aval
    return _is_plain(vector.aval, ndim=1, like=like) and _is_plain(matrix.aval, ndim=2, like=like)


def _repeats_its_input(term: Term) -> bool:
    """Whether a vector is a copy of its one input, or a number broadcast."""
    if term.op in ("broadcast_in_dim", "concatenate", "convert_element_type"):
        return len(term.inputs) == 1
    return layout.keeps_order(term)


def chosen_piece(pieces: Term, choose: Callable[[Array], Array]) -> Array:
    """The entry that `argmax` or `argmin` chooses, whose derivative reads one row of the matrix.

    Both choose the first NaN if there is one, so that it is not hidden.
    """
    index = choose(pieces.value)
    return _with_derivative_of(_at(pieces.value, index), _entry(pieces, index))


def _entry(term: Term, index: Array) -> Array:
    """One entry of a vector, computed from the same entry of each input."""
    if term.aval.size == 1:
        return jnp.asarray(term.value, term.aval.dtype).reshape(())
    if not term.varies:
        return _at(term.value, index)
    if term.op == "dot_general":
        return _row_times_vector(term, index)
    entries = [_entry(x, index) for x in term.inputs]
    if term.op in _ARITHMETIC:
        return _ARITHMETIC[term.op](*entries)
    return entries[0]


def _row_times_vector(product: Term, index: Array) -> Array:
    side = 0 if product.inputs[0].aval.ndim == 2 else 1
    summed_axes, _ = product.params["dimension_numbers"]
    (summed_axis,) = summed_axes[side]
    row = _at(product.inputs[side].value, index, axis=1 - summed_axis)
    return jnp.sum(row * product.inputs[1 - side].value)


def _at(array: Array, index: Array, axis: int = 0) -> Array:
    return lax.dynamic_index_in_dim(
        array, index, axis, keepdims=False, allow_negative_indices=False
    )


@jax.custom_jvp
def _with_derivative_of(value: Array, recomputed: Array) -> Array:
    """`value`, differentiated as `recomputed`, which may be rounded differently."""
    return value


@_with_derivative_of.defjvp
def _with_derivative_of_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return _with_derivative_of(*primals), tangents[1]
