"""The feature matrix of a linear model, dense or sparse, behind one set of operations."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.maths import arguments
from jaxconvex.maths.struct import Struct, static
from jaxconvex.maths.trees import total

T = TypeVar("T")


def at(array: Array, i: Array) -> Array:
    """`array[i]` for indices known to be in range, which spares the loop their checks."""
    if i.ndim == 0:
        return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)
    return array.at[i].get(mode="promise_in_bounds", wrap_negative_indices=False)


class DenseRows(Struct):
    """A matrix stored whole."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __matmul__(self, w: Array) -> Array:
        return jnp.matmul(self.values, w, precision="highest")

    def combine(self, coefficients: Array) -> Array:
        """The sum of the rows, each times its coefficient."""
        return jnp.matmul(coefficients, self.values, precision="highest")

    def squares(self) -> Array:
        """The squared norm of each row."""
        return jnp.sum(self.values**2, 1)

    def row(self, i: Array) -> Array:
        """Row `i` as a dense vector."""
        return at(self.values, i)

    def dot(self, i: Array, w: Array) -> Array:
        """The score of row `i`."""
        return total(self.row(i) * w)

    def add(self, i: Array, sizes: tuple[Array, ...], to: tuple[Array, ...]) -> tuple[Array, ...]:
        """Each vector plus its multiple of row `i`."""
        return tuple(w + size * self.row(i) for size, w in zip(sizes, to, strict=True))


class SparseRows(Struct):
    """Compressed sparse rows, with the operations of `DenseRows`.

    A row is read in windows of `width` entries, so a long row takes more windows and no other row
    pays for it. The arrays end in zeros, so that every window is in range.
    """

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, ...] = static()
    width: int = static()
    longest: int = static()

    def _owners(self) -> Array:
        marks = jnp.zeros(self.values.size, jnp.int32).at[self.starts[1:-1]].add(1)
        return jnp.cumsum(marks)

    def _by_row(self, entries: Array) -> Array:
        return jax.ops.segment_sum(entries, self._owners(), self.shape[0], indices_are_sorted=True)

    def __matmul__(self, w: Array) -> Array:
        return self._by_row(self.values * at(w, self.columns))

    def combine(self, coefficients: Array) -> Array:
        entries = self.values * at(coefficients, self._owners())
        return jax.ops.segment_sum(entries, self.columns, self.shape[1])

    def squares(self) -> Array:
        return self._by_row(self.values**2)

    def _window(self, start: Array, end: Array, width: int) -> tuple[Array, Array]:
        columns, values = (
            lax.dynamic_slice_in_dim(a, start, width, allow_negative_indices=False)
            for a in (self.columns, self.values)
        )
        return columns, jnp.where(jnp.arange(width) < end - start, values, 0)

    def _fold(self, i: Array, visit: Callable[[T, Array, Array], T], value: T) -> T:
        start, end = at(self.starts, i), at(self.starts, i + 1)
        if self.longest <= self.width:
            return visit(value, *self._window(start, end, self.width))
        return lax.while_loop(
            lambda c: c[0] < end,
            lambda c: (c[0] + self.width, visit(c[1], *self._window(c[0], end, self.width))),
            (start, value),
        )[1]

    def row(self, i: Array) -> Array:
        columns, values = self._window(at(self.starts, i), at(self.starts, i + 1), self.longest)
        return jax.ops.segment_sum(values, columns, self.shape[1])

    def dot(self, i: Array, w: Array) -> Array:
        return self._fold(i, lambda s, j, x: s + jnp.sum(x * at(w, j)), jnp.zeros((), w.dtype))

    def add(self, i: Array, sizes: tuple[Array, ...], to: tuple[Array, ...]) -> tuple[Array, ...]:
        def visit(vectors: tuple[Array, ...], j: Array, x: Array) -> tuple[Array, ...]:
            return tuple(
                w.at[j].add(size * x, mode="promise_in_bounds", wrap_negative_indices=False)
                for size, w in zip(sizes, vectors, strict=True)
            )

        return self._fold(i, visit, to)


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
    longest, typical = _round_up(np.diff(x.indptr).max()), _round_up(x.nnz / x.shape[0])
    room = _round_up(x.nnz + longest)
    if max(room, x.shape[1]) >= 2**31:
        raise ValueError("x must have fewer than 2**31 columns and non-zeros")
    padding = (0, room - x.nnz)
    return SparseRows(
        arguments.arrays("x", np.pad(x.data, padding), floating=True),
        jnp.asarray(np.pad(x.indices, padding), jnp.int32),
        jnp.asarray(x.indptr, jnp.int32),
        tuple(map(int, x.shape)),
        longest if longest <= 2 * typical else typical,
        longest,
    )


def _round_up(size: float) -> int:
    """The next number with three significant bits, and at least 4."""
    whole = max(int(np.ceil(size)), 4)
    unit = 1 << max(whole.bit_length() - 3, 0)
    return -(-whole // unit) * unit
