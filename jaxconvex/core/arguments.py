"""Checks of arguments on the host. Traced values pass, and fail later as a status."""

import math
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(tree: Any) -> bool:
    """Whether any leaf is abstract, as under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def number(name: str, value: Any) -> Any:
    """A finite Python float: its weak type neither promotes arrays nor forces a recompilation."""
    if is_traced(value) and jnp.ndim(value) == 0:
        return value
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be one real number, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> Any:
    """A `number` above zero, or equal to it if that is allowed."""
    value = number(name, value)
    if not is_traced(value) and (value < 0 or (value == 0 and not or_zero)):
        raise ValueError(f"{name} must be {'at least 0' if or_zero else 'positive'}, got {value:g}")
    return value


def probability(name: str, value: Any) -> float:
    """A `number` strictly between 0 and 1."""
    if not 0 < number(name, value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value}")
    return float(value)


def count(name: str, value: Any) -> int:
    """A positive whole number that fits an int32; 1e6 is one."""
    if is_traced(value):
        raise TypeError(f"{name} sets the shape of the computation, so it cannot be traced")
    if number(name, value) % 1 or not 0 < float(value) < 2**31:
        raise ValueError(f"{name} must be a positive whole number below 2**31, got {value}")
    return int(value)


def choice(name: str, value: Any, options: Collection[Any]) -> None:
    """Refuse a value that is not one of the options."""
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def finite(name: str, array: Any) -> None:
    """Refuse NaN and infinity, naming the first place that holds one."""
    if not is_traced(array) and not (good := np.isfinite(np.asarray(array))).all():
        place = tuple(np.argwhere(~good)[0].tolist())
        where = f" at index {list(place)}" if place else ""
        raise ValueError(f"{name} must be finite, but holds {np.asarray(array)[place]}{where}")


def arrays(name: str, tree: Any, *, floating: bool = False) -> Any:
    """A pytree of finite JAX arrays; a list of numbers counts as one array."""

    def convert(leaf: Any) -> jax.Array:
        leaf = _real(name, leaf)
        finite(name, leaf)
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        if floating and not jnp.issubdtype(dtype, jnp.floating):
            dtype = jnp.result_type(float)
        with np.errstate(over="ignore"), jax.ensure_compile_time_eval():
            array = jnp.asarray(leaf, dtype)
        if dtype != leaf.dtype:
            finite(f"{name} (as {dtype})", array)
            if dtype.kind in "iu" and not is_traced(leaf) and not np.array_equal(array, leaf):
                raise ValueError(f"{name} holds integers too large for {dtype}; pass floats")
        return array

    return jax.tree.map(convert, tree, is_leaf=_is_list_of_numbers)


def parameter(name: str, tree: Any, *, or_infinite: bool = False) -> Any:
    """A floating pytree with no NaN. What is on the host stays there, so no backend starts."""

    def convert(leaf: Any) -> Any:
        leaf = _real(name, leaf)
        if not or_infinite:
            finite(name, leaf)
        elif not is_traced(leaf) and np.isnan(np.asarray(leaf)).any():
            raise ValueError(f"{name} must not hold NaN")
        if isinstance(leaf, jax.Array):
            return leaf
        return leaf.astype(float) if leaf.ndim else float(leaf)

    return jax.tree.map(convert, tree, is_leaf=_is_list_of_numbers)


def _is_list_of_numbers(node: Any) -> bool:
    def is_numbers(x: Any) -> bool:
        return all(map(is_numbers, x)) if isinstance(x, list | tuple) else np.isscalar(x)

    return isinstance(node, list) and is_numbers(node)


def _real(name: str, leaf: Any) -> Any:
    """A JAX or NumPy array of real numbers."""
    try:
        leaf = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
    except ValueError:
        raise ValueError(f"the rows of {name} must all have one length") from None
    if not any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(f"{name} must hold real numbers, got dtype {leaf.dtype}")
    return leaf
