"""Working in float64 for a user whose own mode is float32.

A user's Python code is never run in 64-bit mode on our account: it may cast, call back to the
host, or close over a NumPy array that JAX has already converted. It is traced in the user's mode,
and the traced program is widened.
"""

import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.core.devices import is_tracing
from jaxconvex.core.retyping import Widening, WideningOfSteps, copied

F = TypeVar("F", bound=Callable[..., Any])

_switched = contextvars.ContextVar("switched", default=False)


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Turn 64-bit mode on, remembering whether the user had it off."""
    token = _switched.set(is_switched() or not jax.enable_x64.value)
    try:
        with jax.enable_x64():
            yield
    finally:
        _switched.reset(token)


def is_switched() -> bool:
    """Whether 64-bit mode is on only because of `float64`."""
    return _switched.get() and jax.enable_x64.value


def as_written(f: F, widening: type[Widening] = Widening) -> F:
    """A user's function of pytrees, as it reads now and in the user's mode, whichever we are in."""

    @functools.wraps(f, updated=())
    def call(*args: Any) -> Any:
        if is_switched():
            return widening(x64=False)(f, *args)
        return _with_own_arrays(f, *args) if is_tracing() else f(*args)

    return call  # type: ignore[return-value]


def as_stepped(f: F) -> F:
    """`as_written`, for a part of a method. See `WideningOfSteps`."""
    return as_written(f, WideningOfSteps)


def _with_own_arrays(f: Callable[..., Any], *args: Any) -> Any:
    """`f(*args)` on copies of the NumPy arrays that it closes over.

    JAX reuses its conversion of an array for as long as a program holds it. If one of our kept
    programs did, a later change to the array would go unseen.
    """
    program, shapes = jax.make_jaxpr(lambda: f(*args), return_shape=True)()
    results = jax.core.eval_jaxpr(program.jaxpr, list(map(copied, program.consts)))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def widen(tree: Any) -> Any:
    """Floating arrays as float64. Call it, and use the result, inside `float64`."""

    def cast(x: Any) -> Any:
        if not (hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)):
            return x
        if isinstance(x, jax.core.Tracer):
            return x.astype(jnp.float64)
        return jax.device_put(np.array(x, np.float64))  # On the host, it compiles nothing.

    return jax.tree.map(cast, tree)


def epsilon(tree: Any) -> float:
    """The unit of rounding of the coarsest leaf."""
    return max(float(jnp.finfo(leaf.dtype).eps) for leaf in jax.tree.leaves(tree))


def holds_float64(tree: Any) -> bool:
    """Whether some JAX array in a pytree needs 64-bit mode."""
    return any(_is_wide(leaf) and leaf.dtype == jnp.float64 for leaf in jax.tree.leaves(tree))


def keep_precision(tree: Any) -> Any:
    """A pytree to pickle, whose 64-bit arrays open as such outside 64-bit mode too."""

    def pickles_itself(node: Any) -> bool:
        container = isinstance(node, tuple | list | dict | None)
        return not container or type(node).__reduce__ is not object.__reduce__

    return jax.tree.map(lambda x: _Wide(x) if _is_wide(x) else x, tree, is_leaf=pickles_itself)


def _is_wide(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and leaf.dtype in (jnp.float64, jnp.int64, jnp.uint64)


class _Wide:
    def __init__(self, array: jax.Array) -> None:
        self.values = np.asarray(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_wide, (self.values,)


def open_in_float64(value: Any) -> None:
    """Keep 64-bit mode on from here, where a pickle makes `value`, until `finish_opening`.

    The first format held plain JAX arrays, which would otherwise lose their digits as they open. If
    the pickle is damaged, the mode ends when the unfinished value is dropped.
    """
    mode = jax.enable_x64()
    mode.__enter__()
    _opening[id(value)] = weakref.finalize(value, mode.__exit__, None, None, None)


def finish_opening(value: Any) -> None:
    """End the mode that `open_in_float64` began, if it did."""
    if end := _opening.pop(id(value), None):
        end()


_opening: dict[int, Callable[[], Any]] = {}


def restore_wide(values: np.ndarray) -> jax.Array:
    """What a pickle calls to open a 64-bit array."""
    with jax.enable_x64():
        return jax.device_put(values)
