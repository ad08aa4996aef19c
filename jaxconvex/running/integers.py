"""A jaxpr's operations on integers, in floats on the host, so that none wraps round.

Each array has one more axis than in the program. That is the last, and runs over the steps tried.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Rule = Callable[..., Any]
"""Takes an equation and the values of its inputs. None means that the result is not known."""


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda _, *values: function(*values)


def _bitwise(function: Callable[..., Any]) -> Rule:
    return lambda _, *values: function(*(x.astype(np.int64) for x in values))


def _not(eqn: Any, x: np.ndarray) -> np.ndarray:
    if eqn.outvars[0].aval.dtype == bool:
        return np.logical_not(x)
    return -1 - x


_OPERATORS = ["abs", "add", "mul", "neg", "sub", "eq", "ge", "gt", "le", "lt", "ne"]

ENTRYWISE: dict[str, Rule] = {
    **{name: _plain(getattr(operator, name)) for name in _OPERATORS},
    **dict.fromkeys(["convert_element_type", "copy", "stop_gradient"], _plain(np.asarray)),
    "and": _bitwise(operator.and_),
    "clamp": _plain(lambda low, x, high: np.clip(x, low, high)),
    "div": _plain(lambda a, b: np.trunc(a / b)),
    "integer_pow": lambda eqn, x: x ** eqn.params["y"],
    "max": _plain(np.maximum),
    "min": _plain(np.minimum),
    "not": _not,
    "or": _bitwise(operator.or_),
    "rem": _plain(np.fmod),
    "shift_left": _plain(lambda a, b: a * 2**b),
    "shift_right_arithmetic": _plain(lambda a, b: np.floor(a / 2**b)),
    "shift_right_logical": _plain(lambda a, b: np.floor(a % 2**32 / 2**b)),
    "sign": _plain(np.sign),
    "square": _plain(np.square),
}


def _shape(eqn: Any) -> tuple[int, ...]:
    return eqn.outvars[0].aval.shape


def _spread(eqn: Any, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """With its axes at these places of the result, and repeated along the others."""
    added = tuple(axis for axis in range(len(_shape(eqn))) if axis not in axes)
    return np.broadcast_to(np.expand_dims(x, added), (*_shape(eqn), x.shape[-1]))


def _iota(eqn: Any) -> np.ndarray:
    axis = eqn.params["dimension"]
    return _spread(eqn, np.arange(_shape(eqn)[axis])[:, None], (axis,))


def _reshape(eqn: Any, x: np.ndarray) -> np.ndarray:
    order = eqn.params.get("dimensions") if eqn.primitive.name == "reshape" else None
    ordered = x if order is None else x.transpose(*order, -1)
    return ordered.reshape(*_shape(eqn), x.shape[-1])


def _joined(join: Callable[..., np.ndarray], parameter: str) -> Rule:
    def rule(eqn: Any, *parts: np.ndarray) -> np.ndarray:
        steps = max(part.shape[-1] for part in parts)
        alike = [np.broadcast_to(part, (*part.shape[:-1], steps)) for part in parts]
        return join(alike, eqn.params[parameter])

    return rule


def _slice(eqn: Any, x: np.ndarray) -> np.ndarray:
    starts, limits = eqn.params["start_indices"], eqn.params["limit_indices"]
    strides = eqn.params["strides"] or [1] * len(starts)
    return x[tuple(map(slice, starts, limits, strides))]


def _dynamic_slice(eqn: Any, x: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    for axis, (start, size) in enumerate(zip(starts, _shape(eqn), strict=True)):
        first = np.clip(np.nan_to_num(start), 0, x.shape[axis] - size).astype(int)
        others = tuple(i for i in range(len(starts)) if i != axis)
        places = np.expand_dims(first + np.arange(size)[:, None], others)
        x = np.take_along_axis(x, places, axis)
    return x


def _reduced(function: Callable[..., np.ndarray]) -> Rule:
    return lambda eqn, x: function(x, tuple(eqn.params["axes"]))


def _running(function: Callable[..., np.ndarray], eqn: Any, x: np.ndarray) -> np.ndarray:
    axis = eqn.params["axis"]
    if eqn.params["reverse"]:
        return np.flip(function(np.flip(x, axis), axis), axis)
    return function(x, axis)


def _dot(eqn: Any, a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    (of_a, of_b), (batch, _) = eqn.params["dimension_numbers"]
    if batch:
        return None
    left = list(range(a.ndim - 1))
    right = [a.ndim + axis for axis in range(b.ndim - 1)]
    for i, j in zip(of_a, of_b, strict=True):
        right[j] = i
    kept = [axis for axis in left + right if axis not in of_a]
    return np.einsum(a, [*left, ...], b, [*right, ...], [*kept, ...])


RULES: dict[str, Rule] = {
    **ENTRYWISE,
    "broadcast_in_dim": lambda eqn, x: _spread(eqn, x, eqn.params["broadcast_dimensions"]),
    "concatenate": _joined(np.concatenate, "dimension"),
    "cumprod": functools.partial(_running, np.cumprod),
    "cumsum": functools.partial(_running, np.cumsum),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "iota": _iota,
    "reduce_max": _reduced(functools.partial(np.max, initial=-math.inf)),
    "reduce_min": _reduced(functools.partial(np.min, initial=math.inf)),
    "reduce_prod": _reduced(np.prod),
    "reduce_sum": _reduced(np.sum),
    "reshape": _reshape,
    "rev": lambda eqn, x: np.flip(x, tuple(eqn.params["dimensions"])),
    "slice": _slice,
    "squeeze": _reshape,
    "stack": _joined(np.stack, "axis"),
    "transpose": lambda eqn, x: x.transpose(*eqn.params["permutation"], -1),
}
