"""The feature matrix of a linear model, dense or sparse, behind one set of operations."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.control import after, at, full_precision, take, take_in_turn
from jaxconvex.core.devices import on_cpu, target
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.sums import with_short_sums
from jaxconvex.core.trees import total
from jaxconvex.maths.kinks import direction

Vectors = tuple[Array, ...]

_SHORT = 128
"""A row this short is read in place at each use, since XLA would copy it one entry at a time."""

_MOST_EIGENVALUES = 2048
"""The most columns for which the rows' second moment is diagonalised."""


class DenseRow(NamedTuple):
    """One row. `read(k)` gives it for its k-th use in a step, of at most three."""

    read: Callable[[int], Array]

    def dot(self, w: Array) -> Array:
        return total(self.read(0) * w)

    def add(self, sizes: Vectors, to: Vectors) -> Vectors:
        """Each vector plus its multiple of this row."""
        return tuple(w + sizes[k] * self.read(k + 1) for k, w in enumerate(to))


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
            j, x = take((self.matrix.columns, self.matrix.values), k)
            j = after(x, j)
            changed = []
            for size, w in zip(sizes, vectors, strict=True):
                entry = lax.optimization_barrier(at(w, j) + size * x)
                w = lax.dynamic_update_index_in_dim(w, entry, j, 0, allow_negative_indices=False)
                changed.append(w)
                j = lax.optimization_barrier(after(at(w, j), j))
            return tuple(changed)

        return lax.fori_loop(self.start, self.end, visit, to)


Row = DenseRow | SparseRow


class Rows(Struct):
    """A matrix with one example to a row. `shape` is (rows, columns) and `values` its entries."""

    values: Array

    @abc.abstractmethod
    def __matmul__(self, w: Array) -> Array:
        """The product of each row with `w`."""

    @abc.abstractmethod
    def combine(self, coefficients: Array) -> Array:
        """The sum of the rows, each times its coefficient."""

    @abc.abstractmethod
    def squares(self) -> Array:
        """The squared norm of each row."""

    @abc.abstractmethod
    def largest(self) -> Array:
        """The largest absolute entry of each row."""

    @abc.abstractmethod
    def dense(self, i: Array) -> Array:
        """Row `i` as a vector."""

    @abc.abstractmethod
    def fetch(self, i: Array, *others: Array) -> tuple[Any, ...]:
        """Row `i` in the form that is quickest for one step, and entry `i` of the other arrays."""

    @abc.abstractmethod
    def to_host(self) -> Any:
        """A NumPy array or a SciPy sparse array."""

    @abc.abstractmethod
    def second_moment(self, weights: Array) -> Array:
        """The sum of weight * x x' over the rows x."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...

    is_sparse: ClassVar[bool] = False

    @property
    def typical(self) -> int:
        """About how many entries a row stores."""
        return max(self.values.size // self.shape[0], 1)

    def spectrum(self, weights: Array) -> tuple[Array, Array]:
        """A floor and a ceiling for the eigenvalues of `second_moment`, safe against rounding."""
        columns = self.shape[1]
        rounding = (64 + min(columns, _MOST_EIGENVALUES)) * jnp.finfo(self.values.dtype).eps
        if columns <= _MOST_EIGENVALUES:
            eigenvalues = jnp.linalg.eigvalsh(self.second_moment(weights))
            least, most = eigenvalues[0], eigenvalues[-1]
            return jnp.maximum(least - rounding * most, 0), most * (1 + rounding)
        # Dropping signs only raises the ceiling, and for a matrix A with no negative entry, any
        # positive v gives one: the largest entry of A v / v (Collatz and Wielandt).
        unsigned = self._replace(values=jnp.abs(self.values))

        def times(v: Array) -> Array:
            return unsigned.combine(weights * (unsigned @ v))

        def improved(_: int, v: Array) -> Array:
            return direction(times(v)) + 1e-3 / columns

        v = lax.fori_loop(0, 20, improved, jnp.ones(columns, self.values.dtype))
        most = jnp.minimum(jnp.max(times(v) / v), weights @ self.squares())
        return jnp.zeros_like(most), most * (1 + rounding)


class DenseRows(Rows):
    """A matrix stored whole."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @full_precision()
    def __matmul__(self, w: Array) -> Array:
        return self.values @ w

    @full_precision()
    @with_short_sums
    def combine(self, coefficients: Array) -> Array:
        return coefficients @ self.values

    def squares(self) -> Array:
        return jnp.sum(self.values**2, 1)

    def largest(self) -> Array:
        return jnp.max(jnp.abs(self.values), 1)

    def dense(self, i: Array) -> Array:
        return at(self.values, i)

    def fetch(self, i: Array, *others: Array) -> tuple[Any, ...]:
        entries, i = take_in_turn(others, i)
        if target().in_lanes:
            # XLA fuses a gather into its one reader, so each use gets an index that looks new.
            copies = lax.optimization_barrier((i, i, i))
            return DenseRow(lambda use: self.dense(copies[use])), *entries
        if self.shape[1] <= _SHORT:
            return DenseRow(lambda _: self.dense(i)), *entries
        values = take(self.values, i)
        return DenseRow(lambda _: values), *entries

    def to_host(self) -> np.ndarray:
        return np.asarray(self.values)

    @with_short_sums
    def second_moment(self, weights: Array) -> Array:
        return self.values.T @ (weights[:, None] * self.values)


class SparseRows(Rows):
    """Compressed sparse rows.

    The arrays end in zeros, so that `longest` entries can be read from the start of any row.
    """

    columns: Array
    starts: Array
    shape: tuple[int, ...] = static()
    longest: int = static()
    is_sparse = True

    def _owners(self) -> Array:
        marks = jnp.zeros(self.values.size, jnp.int32).at[self.starts[1:-1]].add(1)
        return jnp.cumsum(marks)

    def _by_row(self, entries: Array) -> Array:
        return jax.ops.segment_sum(entries, self._owners(), self.shape[0], indices_are_sorted=True)

    def __matmul__(self, w: Array) -> Array:
        return self._by_row(self.values * at(jnp.asarray(w), self.columns))

    @with_short_sums
    def combine(self, coefficients: Array) -> Array:
        entries = self.values * at(coefficients, self._owners())
        return jax.ops.segment_sum(entries, self.columns, self.shape[1])

    def squares(self) -> Array:
        return self._by_row(self.values**2)

    def largest(self) -> Array:
        sizes = jax.ops.segment_max(jnp.abs(self.values), self._owners(), self.shape[0])
        return jnp.maximum(sizes, 0)

    def to_host(self) -> Any:
        from scipy import sparse

        parts = tuple(map(np.array, (self.values, self.columns, self.starts)))
        return sparse.csr_array(parts, self.shape)

    def second_moment(self, weights: Array) -> Array:
        axes = jnp.eye(self.shape[1], dtype=self.values.dtype)
        return lax.map(lambda axis: self.combine(weights * (self @ axis)), axes)

    def padded(self, i: Array) -> tuple[Array, Array]:
        """The columns and the values of row `i`, filled up with zeros to `longest` entries."""
        start, end = at(self.starts, i), at(self.starts, i + 1)
        columns = lax.dynamic_slice_in_dim(self.columns, start, self.longest)
        values = lax.dynamic_slice_in_dim(self.values, start, self.longest)
        return columns, jnp.where(jnp.arange(self.longest) < end - start, values, 0)

    def dense(self, i: Array) -> Array:
        columns, values = self.padded(i)
        return jax.ops.segment_sum(values, columns, self.shape[1])

    def fetch(self, i: Array, *others: Array) -> tuple[Any, ...]:
        entries = take(others, i)
        if not on_cpu():
            return DenseRow(lambda _: self.dense(i)), *entries
        i = after(entries[-1], i) if entries else i
        ends = lax.optimization_barrier(lax.dynamic_slice_in_dim(self.starts, i, 2))
        return SparseRow(self, ends[0], ends[1]), *entries


def as_rows(x: Any, intercept: bool) -> Rows:
    """An array or a SciPy sparse matrix as rows, with a last column of ones for an intercept."""
    is_sparse = hasattr(x, "tocsr")
    if not is_sparse:
        x = arguments.array("x", x)
    if x.ndim != 2:
        raise ValueError(f"x must have shape (rows, features), got {x.shape}")
    if 0 in x.shape:
        raise ValueError(f"x has no {'features' if x.shape[0] else 'rows'}: shape {x.shape}")
    if is_sparse:
        return _compress(x, intercept)
    if x.dtype.itemsize < 4:
        x = x.astype(jnp.float32)
    if intercept:
        x = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
    return DenseRows(x)


def _compress(x: Any, intercept: bool) -> SparseRows:
    from scipy import sparse

    x = sparse.csr_array(x, copy=True)
    if intercept:
        ones = np.ones((x.shape[0], 1), x.dtype)
        x = sparse.hstack([x, sparse.csr_array(ones)], "csr")
    x.sum_duplicates()
    if not (good := np.isfinite(x.data)).all():
        k = np.argmin(good)
        row = int(np.searchsorted(x.indptr, k, "right")) - 1
        place = [row, int(x.indices[k])]
        raise ValueError(f"x must be finite, but holds {x.data[k]} at index {place}")
    # Sizes are rounded up, so that similar matrices share one compiled program.
    longest = _round_up(int(np.diff(x.indptr).max()), 1)
    room = _round_up(x.nnz + longest, 3)
    if max(room, x.shape[1]) >= 2**31:
        raise ValueError("x must have fewer than 2**31 columns and non-zeros")
    padding = (0, room - x.nnz)
    return SparseRows(
        values=arguments.arrays("x", np.pad(x.data, padding), floating=True),
        columns=arguments.owned(np.pad(x.indices, padding).astype(np.int32)),
        starts=arguments.owned(x.indptr.astype(np.int32)),
        shape=tuple(map(int, x.shape)),
        longest=longest,
    )


def _round_up(size: int, bits: int) -> int:
    """The next positive number with this many significant bits."""
    unit = 1 << max(size.bit_length() - bits, 0)
    return max(-(-size // unit) * unit, 1)
