"""The values that a user's code can reach through its closures, globals and attributes."""

import collections
import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxconvex.core.jaxprs import is_installed

_MOST_VISITED, _MOST_ENTRIES = 2000, 64
"""How many values are followed in all, and how many of those in one list or dictionary."""


def reachable(*code: Any) -> Iterator[Any]:
    """Each value once, the nearest first. Of a library's function, only its closure is followed."""
    pending = collections.deque(code)
    seen: dict[int, Any] = {}
    while pending and len(seen) < _MOST_VISITED:
        value = pending.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            is_collection = isinstance(value, dict | list | tuple)
            pending += _parts(value)[: _MOST_ENTRIES if is_collection else None]
            yield value


def names_in(value: Any) -> frozenset[str]:
    """Those of the globals and attributes that it uses, if it is a function of the user's."""
    is_own = isinstance(value, types.FunctionType) and not is_installed(value.__code__.co_filename)
    return _names(value.__code__)[0] if is_own else frozenset()


class Snapshot:
    """What some code can reach now. A trace of it stays right for as long as that is unchanged."""

    def __init__(self, *code: Any) -> None:
        self._held = [(value, _parts(value), _entries(value)) for value in reachable(*code)]

    @property
    def is_current(self) -> bool:
        """False also if there was too much to follow."""
        return len(self._held) < _MOST_VISITED and all(
            _are_same(parts, _parts(value)) and entries == _entries(value)
            for value, parts, entries in self._held
        )


def _are_same(before: list[Any], now: list[Any]) -> bool:
    return list(map(id, before)) == list(map(id, now))


def _entries(value: Any) -> Any:
    """What can change in place, beside its parts."""
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return list(value) if isinstance(value, dict | set) else None


def _parts(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        return _used_by(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, types.ModuleType | np.ndarray | str | int | float):
        return []
    if isinstance(value, type):
        return [] if _is_library(value) else [*vars(value).values(), *value.__bases__]
    if isinstance(value, property):
        return [value.fget]
    slots = () if _is_library(type(value)) else getattr(value, "__slots__", ())
    return [
        getattr(value, "__self__", None) if callable(value) else None,
        getattr(value, "__func__", None) if callable(value) else None,
        type(value),
        *getattr(value, "__dict__", {}).values(),
        *(getattr(value, name, None) for name in slots),
    ]


def _used_by(function: types.FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    held = [*cells, function.__defaults__, function.__kwdefaults__]
    if is_installed(function.__code__.co_filename):
        return held
    names, of_globals = _names(function.__code__)
    named = [function.__globals__.get(name) for name in of_globals]
    modules = [vars(x) for x in named if isinstance(x, types.ModuleType) and not _is_library(x)]
    return [*held, *named, *(module.get(name) for module in modules for name in names)]


def _is_filled(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_library(value: type | types.ModuleType) -> bool:
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    is_script = getattr(module, "__name__", "__main__") == "__main__"
    return not is_script and is_installed(getattr(module, "__file__", None))


@functools.lru_cache(maxsize=_MOST_VISITED)
def _names(code: types.CodeType) -> tuple[frozenset[str], tuple[str, ...]]:
    """All that it and its inner functions use, and those of them that are globals."""
    names = frozenset(code.co_names)
    loads = (
        one for one in dis.get_instructions(code) if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    of_globals = {load.argval for load in loads}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_names, inner_globals = _names(constant)
            names |= inner_names
            of_globals.update(inner_globals)
    return names, tuple(sorted(of_globals))
