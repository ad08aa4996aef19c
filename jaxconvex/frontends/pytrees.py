"""A pytree of arrays as plain data, and back. Nothing is imported, and no constructor is called."""

import collections
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.core import arguments
from jaxconvex.core.precision import restore_wide
from jaxconvex.core.trees import PyTree

_SEQUENCES = {"list": list, "tuple": tuple}


def to_data(tree: PyTree) -> Any:
    """Each array and container becomes a dictionary, whose "node" says what it was."""
    if tree is None or type(tree) in (bool, int, float, str):
        return tree
    if arguments.is_key(tree):
        words = to_data(jax.random.key_data(tree))
        return {"node": "key", "type": str(jax.random.key_impl(tree)), "words": words}
    if isinstance(tree, jax.Array | np.ndarray | np.generic):
        array = np.asarray(tree)
        layout = {"dtype": array.dtype.name, "shape": array.shape}
        return {"node": "array", **layout, "entries": array.ravel().tolist()}
    cls = type(tree)
    if cls in (list, tuple):
        return {"node": cls.__name__, "parts": list(map(to_data, tree))}
    if cls is dict:
        return {"node": "dict", "names": to_data(list(tree)), "parts": to_data(list(tree.values()))}
    names = _field_names(cls)
    if names is None or jax.tree_util.all_leaves([tree]):
        raise TypeError(f"a file with no code in it cannot hold a {cls.__name__}: use pickle")
    return {
        "node": "named tuple" if isinstance(tree, tuple) else "dataclass",
        "module": cls.__module__,
        "class": cls.__qualname__,
        "names": names,
        "parts": [to_data(getattr(tree, name)) for name in names],
    }


def from_data(data: Any) -> PyTree:
    """The inverse of `to_data`. Arrays keep their precision, in any mode."""
    if not isinstance(data, dict):
        return data
    node = data["node"]
    if node == "array":
        array = np.array(data["entries"], jnp.dtype(data["dtype"]))
        return restore_wide(array.reshape(data["shape"]))
    if node == "key":
        return jax.random.wrap_key_data(from_data(data["words"]), impl=data["type"])
    if node == "dict":
        return dict(zip(from_data(data["names"]), from_data(data["parts"]), strict=True))
    arguments.choice("a node", node, [*_SEQUENCES, "named tuple", "dataclass"])
    parts = list(map(from_data, data["parts"]))
    if node in _SEQUENCES:
        return _SEQUENCES[node](parts)
    fields = dict(zip(data["names"], parts, strict=True))
    return _named_tuple(data, fields) if node == "named tuple" else _dataclass(data, fields)


def _field_names(cls: type) -> list[str] | None:
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return list(cls._fields)
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return None


def _named_tuple(data: dict[str, Any], fields: dict[str, Any]) -> Any:
    """Where its class is not defined, a look-alike lets the numbers be read."""
    name = data["class"].rpartition(".")[2]
    cls = _defined(tuple, data) or collections.namedtuple(name, list(fields))
    return tuple.__new__(cls, fields.values())


def _dataclass(data: dict[str, Any], fields: dict[str, Any]) -> Any:
    if (cls := _defined(object, data)) is None:
        raise ImportError(f"define or import {data['module']}.{data['class']} before loading this")
    value: Any = object.__new__(cls)
    for name, part in fields.items():
        object.__setattr__(value, name, part)
    return value


def _defined(base: type, data: dict[str, Any]) -> type | None:
    """The latest class of this name and these fields. It may have moved within its package."""
    found: list[type] = []
    classes, seen = collections.deque([base]), set()
    while classes:
        cls = classes.popleft()
        if id(cls) in seen:
            continue
        seen.add(id(cls))
        classes.extend(type.__subclasses__(cls))
        if cls.__qualname__ == data["class"] and _field_names(cls) == data["names"]:
            found.append(cls)
    package = data["module"].partition(".")[0]
    in_package = [cls for cls in found if cls.__module__.partition(".")[0] == package]
    in_module = [cls for cls in in_package if cls.__module__ == data["module"]]
    return next(reversed(in_module or in_package), None)
