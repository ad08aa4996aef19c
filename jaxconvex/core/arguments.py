"""Checks of arguments on the host. Traced values pass, and fail later as a status."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.core import devices
from jaxconvex.core.units import Dimensioned


def is_traced(tree: Any) -> bool:
    """Whether any leaf is abstract, as under `jit`, `vmap` or `grad`."""

    def is_opaque(node: Any) -> bool:
        return isinstance(node, Iterable) and not isinstance(node, tuple | list | dict)

    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree, is_opaque))


def number(name: str, value: Any) -> Any:
    """A finite Python float: its weak type neither promotes arrays nor forces a recompilation."""
    if isinstance(value, Dimensioned):
        return value.changed(lambda magnitude: number(name, magnitude))
    if is_traced(value) and jnp.ndim(value) == 0:
        return value
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be one real number, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> Any:
    """A `number` above zero, or equal to it if that is allowed."""
    if isinstance(value, Dimensioned):
        return value.changed(lambda magnitude: positive(name, magnitude, or_zero=or_zero))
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


def one_number(name: str, result: Any) -> None:
    """Refuse a result of the user's function that is not one number."""
    if not jax.tree_util.all_leaves([result]):
        raise TypeError(f"{name} must return one number, got a {type(result).__name__}")
    if shape := jnp.shape(result):
        raise TypeError(f"{name} must return one number, got shape {shape}; sum or average it")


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


def key(given: Any) -> jax.Array:
    """One typed key, from one of either kind."""
    if getattr(given, "dtype", None) == jnp.uint32 and given.ndim == 1:
        return jax.random.wrap_key_data(given)
    if not (isinstance(given, jax.Array) and is_key(given)):
        raise TypeError(f"key must come from jax.random.key(seed), got {given!r}")
    if given.shape:
        raise ValueError(f"key must be one key, got shape {given.shape}; use vmap or trials")
    return owned(given)


def is_key(leaf: Any) -> bool:
    """Whether a leaf is an array of typed random keys."""
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def takes(f: Callable[..., Any], count: int) -> bool:
    """Whether `f` can be called with this many positional arguments."""
    try:
        inspect.signature(f).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        return count == 1
    return True


def owned(leaf: Any) -> Any:
    """An array on one device that shares no memory with the caller's. A number is left as it is."""
    if isinstance(leaf, jax.core.Tracer) or not isinstance(leaf, jax.Array | np.ndarray):
        return leaf
    if isinstance(leaf, jax.Array) and _is_on_one_device(leaf):
        return leaf
    with devices.eagerly():
        if is_key(leaf):
            words = owned(np.asarray(jax.random.key_data(leaf)))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaf))
        return jax.device_put(np.array(leaf))


def _is_on_one_device(array: jax.Array) -> bool:
    return len(array.devices()) == 1 and jax.typeof(array).sharding.mesh.empty


def arrays(name: str, tree: Any, *, floating: bool = False) -> Any:
    """A pytree of finite JAX arrays of our own; a list of numbers counts as one array."""

    def convert(leaf: Any) -> jax.Array:
        leaf = _real(name, leaf)
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        if floating and not jnp.issubdtype(dtype, jnp.floating):
            dtype = jax.dtypes.canonicalize_dtype(float)
        if is_traced(leaf):
            return jnp.asarray(leaf, dtype)
        finite(name, leaf)
        if dtype == leaf.dtype and not getattr(leaf, "weak_type", False):
            return owned(leaf)
        with np.errstate(over="ignore"):
            cast = np.asarray(leaf).astype(dtype)
        finite(f"{name} (as {dtype})", cast)
        if dtype.kind in "iu" and not np.array_equal(cast, leaf):
            raise ValueError(f"{name} holds integers too large for {dtype}; pass floats")
        return owned(cast)

    return jax.tree.map(convert, tree, is_leaf=is_list_of_numbers)


def point(name: str, tree: Any) -> Any:
    """Floating `arrays` to be optimised. Flags and counters among them would be trained too."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=is_list_of_numbers)
    typed = [(path, leaf.dtype) for path, leaf in leaves if hasattr(leaf, "dtype")]
    typed += [(path, np.dtype(type(leaf))) for path, leaf in leaves if type(leaf) in (bool, float)]
    mixed = any(jnp.issubdtype(dtype, jnp.floating) for _, dtype in typed)
    for path, dtype in typed:
        if dtype == np.bool_ or (mixed and jnp.issubdtype(dtype, jnp.integer)):
            raise TypeError(
                f"{name}{jax.tree_util.keystr(path)} has dtype {dtype}, but every leaf of {name} "
                "is trained: make it floating, or move it to the data, args or a closure"
            )
    return arrays(name, tree, floating=True)


def parameter(name: str, tree: Any, *, or_infinite: bool = False) -> Any:
    """A floating pytree with no NaN. What is on the host stays there, so no backend starts."""

    def convert(leaf: Any) -> Any:
        leaf = _real(name, leaf)
        if not or_infinite:
            finite(name, leaf)
        elif not is_traced(leaf) and np.isnan(np.asarray(leaf)).any():
            raise ValueError(f"{name} must not hold NaN")
        if isinstance(leaf, jax.Array):
            return owned(leaf)
        return leaf.astype(float) if leaf.ndim else float(leaf)

    return jax.tree.map(convert, tree, is_leaf=is_list_of_numbers)


def is_list_of_numbers(node: Any) -> bool:
    """Whether a node of a pytree is a nested list of numbers, which stands for one array."""

    def is_numbers(x: Any) -> bool:
        return all(map(is_numbers, x)) if isinstance(x, list | tuple) else np.isscalar(x)

    return isinstance(node, list) and is_numbers(node)


def is_frame(value: Any) -> bool:
    """Whether it is a data frame, or a column of one."""
    return hasattr(value, "to_numpy")


def on_host(name: str, value: Any) -> np.ndarray:
    """A NumPy array. A frame may mix boolean, nullable and plain columns; a gap in one is NaN."""
    array = np.asarray(value)
    if array.dtype != object or not hasattr(value, "dtypes"):
        return array
    kinds = value.dtypes.items() if value.ndim > 1 else [(value.name, value.dtype)]
    for column, dtype in kinds:
        if dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, but column {column!r} has {dtype}")
    return value.to_numpy(float, na_value=np.nan)


def array(name: str, value: Any) -> jax.Array:
    """One floating array, whatever kind of sequence holds its entries."""
    given = value if isinstance(value, jax.Array) else on_host(name, value)
    return arrays(name, given, floating=True)


def _real(name: str, leaf: Any) -> Any:
    """A JAX or NumPy array of real numbers."""
    try:
        leaf = leaf if isinstance(leaf, jax.Array) else on_host(name, leaf)
    except ValueError:
        raise ValueError(f"the rows of {name} must all have one length") from None
    if not any(jnp.issubdtype(leaf.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        raise TypeError(f"{name} must hold real numbers, got dtype {leaf.dtype}")
    return leaf
