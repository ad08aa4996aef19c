"""Branches inside a compiled loop, in the form that is cheap on each backend."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

from jaxconvex.maths.trees import select

T = TypeVar("T")


def on_cpu() -> bool:
    """Whether to tune for a CPU. The answer changes speed, never results."""
    return jax.default_backend() == "cpu"


def branch(which: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    """`lax.cond` on a CPU. A GPU would wait for the host at each one, so it computes both."""
    return lax.cond(which, yes, no) if on_cpu() else select(which, yes(), no())


def when(which: Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `which`, else `value`, with no copy of large arrays.

    XLA copies the operands of a conditional but updates those of a loop in place, so this is a
    loop that runs at most once. Reverse-mode differentiation cannot pass through it.
    """
    if not on_cpu():
        return select(which, change(value), value)
    return lax.while_loop(lambda c: c[0], lambda c: (~c[0] & c[0], change(c[1])), (which, value))[1]
