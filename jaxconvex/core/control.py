"""Branches, sums and reads inside a compiled loop, each in the form that suits its target."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.devices import LANES, Target, on_cpu, target, tracing_for, without_mesh
from jaxconvex.core.trees import REGISTER, PyTree, entries, select

T = TypeVar("T")

RARELY = "jaxconvex_rarely"
"""The name of the scope of a branch from `rarely`."""

_HEAVY = 200_000
"""Bytes from which the reading of an array must wait for that of the one before: see `after`."""


@contextlib.contextmanager
def standard_modes() -> Iterator[None]:
    """JAX's default rules of promotion, and `jit`, which the library's own code relies on."""
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        yield


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keep matrix products out of a GPU's TF32. A CPU has none, so its setting is left alone."""
    with contextlib.nullcontext() if on_cpu() else jax.default_matmul_precision("highest"):
        yield


@contextlib.contextmanager
def for_reading() -> Iterator[None]:
    """Trace a program that is only to be read, in one form whatever the devices may be."""
    plain = Target("cpu", plain=True)
    with standard_modes(), without_mesh(), full_precision(), tracing_for(plain):
        yield


def branch(which: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    """`lax.cond` on a CPU. A GPU would wait for the host at each one, so it computes both.

    Both sides must therefore be harmless, which a user's function may not be.
    """
    return lax.cond(which, yes, no) if on_cpu() else select(which, yes(), no())


def in_any_lane(flag: Array) -> Array:
    """Whether `flag` is true for some seed of those that run side by side."""
    return lax.pmax(flag.astype(jnp.int32), LANES) > 0 if target().in_lanes else flag


def rarely(which: Array, slow: Callable[[], T], usual: Callable[[], T]) -> T:
    """`branch`, but in lanes `slow` is still skipped unless some seed needs it."""
    if not target().in_lanes:
        with jax.named_scope(RARELY):
            return branch(which, slow, usual)
    return branch(in_any_lane(which), lambda: select(which, slow(), usual()), usual)


def when(which: Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `which`, else `value`, with no copy of large arrays.

    XLA may copy the operands of a conditional but updates those of a loop in place, so for large
    ones this is a loop that runs at most once. Reverse-mode differentiation cannot pass through.
    """
    if not on_cpu() or entries(value) <= 512:
        return branch(which, lambda: change(value), lambda: value)

    def once(carry: tuple[Array, T]) -> tuple[Array, T]:
        pending, value = carry
        return pending & ~pending, change(value)

    return lax.while_loop(lambda carry: carry[0], once, (which, value))[1]


def at(array: Array, i: Array) -> Array:
    """`array[i]` for indices known to be in range, which spares the loop their checks."""
    if i.ndim == 0 and not target().in_lanes:
        return lax.dynamic_index_in_dim(array, i, keepdims=False, allow_negative_indices=False)
    # Indexing by a scalar would give a slice, which `vmap` makes a gather with an index per axis.
    whole_rows = lax.GatherDimensionNumbers(
        offset_dims=tuple(range(i.ndim, i.ndim + array.ndim - 1)),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
    )
    row_shape = 1, *array.shape[1:]
    return lax.gather(array, i[..., None], whole_rows, row_shape, mode="promise_in_bounds")


def take(data: PyTree, i: Array) -> PyTree:
    """Row `i` of each array."""
    return take_in_turn(data, i)[0]


def take_in_turn(data: PyTree, i: Array) -> tuple[PyTree, Array]:
    """Row `i` of each array, and the `i` for a read that must come after them.

    In a single run on a CPU, the row of a large array is read once and in its turn.
    """
    arrays, structure = jax.tree.flatten(data)
    in_turn = on_cpu() and not target().in_lanes
    rows = []
    for array in arrays:
        row = at(array, i)
        if in_turn and target().final:
            row = _copied_by_vectors(row)
        if in_turn and array.size * array.dtype.itemsize >= _HEAVY:
            row = lax.optimization_barrier(row)
            i = after(row, i)
        rows.append(row)
    return jax.tree.unflatten(structure, rows), i


def _copied_by_vectors(row: Array) -> Array:
    """`row`, by way of arithmetic that changes nothing and that XLA cannot see through.

    A short loop that only copies is unrolled into a move for each entry, which takes half the time
    of a step on a batch. A longer body gets vector code.
    """
    is_float = jnp.issubdtype(row.dtype, jnp.floating)
    if not (is_float and row.ndim and 2 * REGISTER <= row.shape[-1] < 8 * REGISTER):
        return row
    one, zero = lax.optimization_barrier((jnp.ones((), row.dtype), -jnp.zeros((), row.dtype)))
    return (row * one + zero) * one + zero


def after(value: Array, index: Array) -> Array:
    """`index`, but not before `value` is known.

    From JAX 0.12 a loop is not compiled as one kernel if two of its operations on large arrays
    could run side by side, even if each reads one row. This adds a zero that XLA cannot foresee.
    """
    if not (on_cpu() and value.size):
        return index
    first = lax.stop_gradient(value.ravel()[0]).astype(float)
    return index + ((first < 0) & (first > 1)).astype(index.dtype)


def rereading(f: Callable[..., T]) -> Callable[..., T]:
    """`f`, whose derivative in lanes reads its rows again in place of keeping a copy.

    XLA fuses a gather into its one reader, and that is quicker than writing the rows out.
    """
    if not (on_cpu() and target().in_lanes):
        return f
    reads = ("gather", "squeeze", "reshape", "broadcast_in_dim")
    return jax.checkpoint(f, policy=lambda primitive, *_, **__: primitive.name not in reads)
