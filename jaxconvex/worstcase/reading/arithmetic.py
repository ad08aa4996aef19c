"""Applying one equation to NumPy arrays. JAX would compile each, so the common ones do without."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxconvex.core.jaxprs import bind

Params = dict[str, Any]

UNCHANGED = {"copy", "stop_gradient", "optimization_barrier", "name", "device_put"}
"""Primitives that return their inputs."""

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "mul": np.multiply,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}
"""Primitives that NumPy rounds exactly as JAX does."""


def on_numbers(eqn: core.JaxprEqn, params: Params, arrays: Sequence[Any]) -> list[np.ndarray]:
    """The outputs, in the precision of the inputs."""
    with np.errstate(all="ignore"):
        results = _by_numpy(eqn, params, arrays)
    if results is None:
        with jax.enable_x64():
            results = bind(eqn, arrays, **params)
    return list(map(np.asarray, results))


def divided_by_literal(
    top: np.ndarray, bottom: np.ndarray, quotient: list[np.ndarray]
) -> list[np.ndarray]:
    """XLA multiplies by the reciprocal of a floating constant, which may round another way."""
    if not jnp.issubdtype(bottom.dtype, jnp.floating):
        return quotient
    with np.errstate(all="ignore"):
        return [np.asarray(top * np.reciprocal(bottom))]


def on_vectors(
    eqn: core.JaxprEqn, params: Params, arrays: Sequence[Any], places: set[int]
) -> list[np.ndarray]:
    """The same, where the inputs at these places have a last axis of coefficients."""
    axes = [-1 if i in places else None for i in range(len(arrays))]
    with jax.enable_x64():
        results = jax.vmap(lambda *xs: bind(eqn, xs, **params), axes, -1)(*arrays)
    return list(map(np.asarray, results))


def on_objects(eqn: core.JaxprEqn, params: Params, arrays: Sequence[Any]) -> list[Any] | None:
    """The outputs for arrays of objects, if it is a sum or only moves entries in a simple way."""
    name = eqn.primitive.name
    if name in ("add", "add_any", "sub", "neg"):
        return [np.asarray(_ELEMENTWISE[name](*arrays), object)]
    if name == "convert_element_type":
        return list(arrays)
    if name == "reduce_sum" and arrays[0].size:
        return [np.asarray(np.add.reduce(arrays[0], tuple(params["axes"])), object)]
    return _rearranged(name, params, arrays)


def _by_numpy(eqn: core.JaxprEqn, params: Params, arrays: Sequence[Any]) -> list[Any] | None:
    name = eqn.primitive.name
    is_floating = bool(arrays) and jnp.issubdtype(arrays[0].dtype, jnp.floating)
    has_options = any(value is not None for value in params.values())
    if name in _ELEMENTWISE and not has_options:
        return [_ELEMENTWISE[name](*arrays)]
    if name == "div" and is_floating:
        return [np.divide(*arrays)]
    if name == "convert_element_type" and jnp.issubdtype(params["new_dtype"], jnp.floating):
        return [arrays[0].astype(params["new_dtype"])]
    return _rearranged(name, params, arrays)


def _rearranged(name: str, params: Params, arrays: Sequence[Any]) -> list[Any] | None:
    if name == "reshape" and params["dimensions"] is None:
        return [arrays[0].reshape(params["new_sizes"])]
    if name == "squeeze":
        return [arrays[0].squeeze(tuple(params["dimensions"]))]
    if name == "broadcast_in_dim":
        new_axes = set(range(len(params["shape"]))) - set(params["broadcast_dimensions"])
        return [np.broadcast_to(np.expand_dims(arrays[0], tuple(new_axes)), params["shape"])]
    return None
