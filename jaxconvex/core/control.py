"""Branches and products inside a compiled loop, in the form that suits each backend."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxconvex.core.trees import entries, select

T = TypeVar("T")


def on_cpu() -> bool:
    """Whether to tune for a CPU. The answer changes speed, never results."""
    return jax.default_backend() == "cpu"


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keep matrix products out of a GPU's TF32. A CPU has none, and asking there is slower."""
    with jax.default_matmul_precision(None if on_cpu() else "highest"):
        yield


def branch(which: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    """`lax.cond` on a CPU. A GPU would wait for the host at each one, so it computes both."""
    return lax.cond(which, yes, no) if on_cpu() else select(which, yes(), no())


def when(which: Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `which`, else `value`, with no copy of large arrays.

    XLA may copy the operands of a conditional but updates those of a loop in place, so for large
    ones this is a loop that runs at most once. Reverse-mode differentiation cannot pass through.
    """
    if not on_cpu() or entries(value) <= 512:
        return branch(which, lambda: change(value), lambda: value)
    return lax.while_loop(lambda c: c[0], lambda c: (~c[0] & c[0], change(c[1])), (which, value))[1]


def after(value: Array, index: Array) -> Array:
    """`index`, but not before `value` is known.

    From JAX 0.12 a loop is not compiled as one kernel if two of its operations on large arrays
    could run side by side, even if each reads one row. This adds a zero that XLA cannot foresee.
    """
    if not (on_cpu() and value.size):
        return index
    first = lax.stop_gradient(value.ravel()[0]).astype(float)
    return index + ((first < 0) & (first > 1)).astype(index.dtype)


def differentiated_as(plain: Callable[..., T], fast: Callable[..., T]) -> Callable[..., T]:
    """`fast`, with the derivatives of `plain`. Neither may close over a traced value."""

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[T, T]:
        leaves, structure = jax.tree.flatten(primals)
        tangents_in = jax.tree.leaves(tangents)
        moving = {i: t for i, t in enumerate(tangents_in) if not isinstance(t, SymbolicZero)}

        def of_moving(values: dict[int, Any]) -> T:
            merged = [values.get(i, x) for i, x in enumerate(leaves)]
            return plain(*jax.tree.unflatten(structure, merged))

        return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))

    result = jax.custom_jvp(lambda *arguments: fast(*arguments))
    result.defjvp(rule, symbolic_zeros=True)
    return result
