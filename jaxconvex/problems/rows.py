"""The feature matrix of a linear model, dense or sparse, behind one set of operations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.control import after, full_precision, on_cpu
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree, total

Vectors = tuple[Array, ...]

_HEAVY = 200_000
"""Bytes from which the reading of an array must wait for that of the one before: see `after`."""

_SHORT = 128
"""A row this short is read in place at each use, since XLA would copy it one entry at a time."""


def at(array: Array, i: Array) -> Array:
    """`array[i]` for indices known to be in range, which spares the loop their checks."""
    if i.ndim == 0:
        return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)
    return array.at[i].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take(data: PyTree, i: Array) -> PyTree:
    """Row `i` of each array. On a CPU, that of a large array is read once and in its turn."""
    return _take_in_turn(data, i)[0]


def _take_in_turn(data: PyTree, i: Array) -> tuple[PyTree, Array]:
    """The rows, and the `i` for a read that must come after them."""
    arrays, structure = jax.tree.flatten(data)
    rows = []
    for array in arrays:
        heavy = on_cpu() and array.size * array.dtype.itemsize >= _HEAVY
        rows.append(lax.optimization_barrier(at(array, i)) if heavy else at(array, i))
        i = after(rows[-1], i) if heavy else i
    return jax.tree.unflatten(structure, rows), i


class DenseRow(NamedTuple):
    read: Callable[[], Array]

    def dot(self, w: Array) -> Array:
        return total(self.read() * w)

    def add(self, sizes: Vectors, to: Vectors) -> Vectors:
        """Each vector plus its multiple of this row."""
        values = self.read()
        return tuple(w + size * values for size, w in zip(sizes, to, strict=True))


class SparseRow(NamedTuple):
    """The operations of `DenseRow`, one non-zero at a time, for a loop compiled as one kernel."""

    matrix: "SparseRows"
    start: Array
    end: Array

    def _entry(self, k: Array) -> tuple[Array, Array]:
        return at(self.matrix.columns, k), at(self.matrix.values, k)

    def dot(self, w: Array) -> Array:
        def visit(k: Array, score: Array) -> Array:
            j, x = self._entry(k)
            return score + x * at(w, j)

        return lax.fori_loop(self.start, self.end, visit, jnp.zeros((), w.dtype))

    def add(self, sizes: Vectors, to: Vectors) -> Vectors:
        def visit(k: Array, vectors: Vectors) -> Vectors:
            (j, x), changed = take((self.matrix.columns, self.matrix.values), k), []
            j = after(x, j)
            for size, w in zip(sizes, vectors, strict=True):
                entry = lax.optimization_barrier(at(w, j) + size * x)
                w = lax.dynamic_update_index_in_dim(w, entry, j, 0, allow_negative_indices=False)
                changed.append(w)
                j = lax.optimization_barrier(after(at(w, j), j))
            return tuple(changed)

        return lax.fori_loop(self.start, self.end, visit, to)


class DenseRows(Struct):
    """A matrix stored whole."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @full_precision()
    def __matmul__(self, w: Array) -> Array:
        return self.values @ w

    @full_precision()
    def combine(self, coefficients: Array) -> Array:
        """The sum of the rows, each times its coefficient."""
        return coefficients @ self.values

    def squares(self) -> Array:
        """The squared norm of each row."""
        return jnp.sum(self.values**2, 1)

    def dense(self, i: Array) -> Array:
        """Row `i` as a vector."""
        return at(self.values, i)

    def fetch(self, i: Array, *others: Array) -> tuple[Any, ...]:
        """Row `i` in the form that is quickest for one step, and entry `i` of the other arrays."""
        entries, i = _take_in_turn(others, i)
        if self.shape[1] <= _SHORT:
            return DenseRow(lambda: self.dense(i)), *entries
        values = take(self.values, i)
        return DenseRow(lambda: values), *entries


class SparseRows(Struct):
    """Compressed sparse rows, with the operations of `DenseRows`.

    The arrays end in zeros, so that `longest` entries can be read from the start of any row.
    """

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, ...] = static()
    longest: int = static()

    @property
    def typical(self) -> int:
        """About how many non-zeros a row has."""
        return max(self.values.size // self.shape[0], 1)

    def _owners(self) -> Array:
        marks = jnp.zeros(self.values.size, jnp.int32).at[self.starts[1:-1]].add(1)
        return jnp.cumsum(marks)

    def _by_row(self, entries: Array) -> Array:
        return jax.ops.segment_sum(entries, self._owners(), self.shape[0], indices_are_sorted=True)

    def __matmul__(self, w: Array) -> Array:
        return self._by_row(self.values * at(jnp.asarray(w), self.columns))

    def combine(self, coefficients: Array) -> Array:
        entries = self.values * at(coefficients, self._owners())
        return jax.ops.segment_sum(entries, self.columns, self.shape[1])

    def squares(self) -> Array:
        return self._by_row(self.values**2)

    def dense(self, i: Array) -> Array:
        start, end = at(self.starts, i), at(self.starts, i + 1)
        columns, values = (
            lax.dynamic_slice_in_dim(a, start, self.longest) for a in (self.columns, self.values)
        )
        values = jnp.where(jnp.arange(self.longest) < end - start, values, 0)
        return jax.ops.segment_sum(values, columns, self.shape[1])

    def fetch(self, i: Array, *others: Array) -> tuple[Any, ...]:
        entries = take(others, i)
        if not on_cpu():
            return DenseRow(lambda: self.dense(i)), *entries
        i = after(entries[-1], i) if entries else i
        ends = lax.optimization_barrier(lax.dynamic_slice_in_dim(self.starts, i, 2))
        return SparseRow(self, ends[0], ends[1]), *entries


Rows = DenseRows | SparseRows


def as_rows(x: Any, intercept: bool) -> Rows:
    """An array or a SciPy sparse matrix as rows, with a last column of ones for an intercept."""
    is_sparse = hasattr(x, "tocsr")
    if not is_sparse:
        x = arguments.arrays("x", x if isinstance(x, jax.Array) else np.asarray(x), floating=True)
    if x.ndim != 2:
        raise ValueError(f"x must have shape (rows, features), got {x.shape}")
    if 0 in x.shape:
        raise ValueError(f"x has no {'features' if x.shape[0] else 'rows'}: shape {x.shape}")
    if is_sparse:
        return _compress(x, intercept)
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return DenseRows(jnp.pad(x, ((0, 0), (0, 1)), constant_values=1) if intercept else x)


def _compress(x: Any, intercept: bool) -> SparseRows:
    from scipy import sparse

    x = sparse.csr_array(x, copy=True)
    if intercept:
        x = sparse.hstack([x, sparse.csr_array(np.ones((x.shape[0], 1), x.dtype))], "csr")
    x.sum_duplicates()
    if not (good := np.isfinite(x.data)).all():
        k = np.argmin(good)
        place = [int(np.searchsorted(x.indptr, k, "right")) - 1, int(x.indices[k])]
        raise ValueError(f"x must be finite, but holds {x.data[k]} at index {place}")
    # Sizes are rounded up, so that similar matrices share one compiled program.
    longest = _round_up(int(np.diff(x.indptr).max()), 1)
    room = _round_up(x.nnz + longest, 3)
    if max(room, x.shape[1]) >= 2**31:
        raise ValueError("x must have fewer than 2**31 columns and non-zeros")
    padding = (0, room - x.nnz)
    return SparseRows(
        arguments.arrays("x", np.pad(x.data, padding), floating=True),
        jnp.asarray(np.pad(x.indices, padding), jnp.int32),
        jnp.asarray(x.indptr, jnp.int32),
        tuple(map(int, x.shape)),
        longest,
    )


def _round_up(size: int, bits: int) -> int:
    """The next positive number with this many significant bits."""
    unit = 1 << max(size.bit_length() - bits, 0)
    return max(-(-size // unit) * unit, 1)
