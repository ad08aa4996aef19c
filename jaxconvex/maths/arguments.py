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

    def is_array(node: Any) -> bool:
        return isinstance(node, list) and all(
            type(x) in (int, float) for x in jax.tree.leaves(node)
        )

    def convert(leaf: Any) -> jax.Array:
        if not is_traced(leaf) and not isinstance(leaf, jax.Array):
            leaf = np.asarray(leaf)
            if leaf.dtype.kind not in "biuf":
                raise TypeError(f"{name} must hold real numbers, got dtype {leaf.dtype}")
            finite(name, leaf)
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        if floating and not jnp.issubdtype(dtype, jnp.floating):
            dtype = jnp.result_type(float)
        with np.errstate(over="ignore"), jax.ensure_compile_time_eval():
            array = jnp.asarray(leaf, dtype)
        finite(f"{name} (as {dtype})", array)
        return array

    return jax.tree.map(convert, tree, is_leaf=is_array)
