"""Noticing code that draws from NumPy's generators or Python's while it is traced.

Tracing runs a function once, so such a draw becomes a constant: the same at every step and in every
trial.
"""

import functools
import itertools
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.jaxprs import is_installed

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

_UNSEEDED = {"RandomState", "Random", "SeedSequence", "SystemRandom", "default_rng", "urandom"}
"""Names by which code can make a generator of its own, whose state cannot be watched."""

_MOST_VISITED = 2000


_RETRACES = 12
"""How often code that may make a generator is traced, so that a coin is all but sure to show."""

FROZEN = "draws from NumPy's generator or Python's, and tracing would freeze that draw for good"


class Watch:
    """The generators that some code can reach, and NumPy's and Python's global ones.

    A cached trace hides its draws. So code is watched under cache keys of its own, which are given
    up as soon as a generator moves: whatever is cached under them was seen to draw nothing.
    """

    _unused_keys = itertools.count()
    _key = next(_unused_keys)

    def __init__(self, *code: Any) -> None:
        self._has_code = any(part is not None for part in code)
        self._may_make_one = False
        self._generators = [x for x in self._reachable(code) if isinstance(x, _GENERATORS)]

    def trace(self, f: Callable[..., Any], *args: Any) -> tuple[tuple[Any, Any], bool]:
        """The jaxpr and the results of `f`, which calls the code, and whether the code draws."""
        if not self._has_code:
            return jax.make_jaxpr(lambda *args: f(*args), return_shape=True)(*args), False
        result, moved = self._look(f, args)
        if moved:  # It may have been another thread, or a draw that is made once and kept.
            _, moved_again = self._look(f, args)
            if moved_again:
                return result, True
        if not self._may_make_one:
            return result, False
        first = fingerprint(result[0])
        others = (self._look(f, args, repeat)[0] for repeat in range(1, _RETRACES + 1))
        return result, any(fingerprint(other) != first for other, _ in others)

    def _look(
        self, f: Callable[..., Any], args: tuple[Any, ...], repeat: int = 0
    ) -> tuple[tuple[Any, Any], bool]:
        """One trace, and whether a generator moved. No two repeats share a cache."""
        # The named axes in scope are part of the keys of JAX's caches. Nothing uses this one.
        axes = [(f"jaxconvex_watch_{Watch._key}_{repeat}", 1)]
        before = self._states()
        try:
            result = jax.make_jaxpr(lambda *args: f(*args), axis_env=axes, return_shape=True)(*args)
        finally:
            if moved := self._states() != before:
                Watch._key = next(Watch._unused_keys)
        return result, moved

    def _states(self) -> list[Any]:
        global_states = random.getstate(), pickle.dumps(np.random.get_state())
        return [*global_states, *map(_state, self._generators)]

    def _reachable(self, roots: tuple[Any, ...]) -> Iterator[Any]:
        pending = list(roots)
        seen: dict[int, Any] = {}
        while pending and len(seen) < _MOST_VISITED:
            value = pending.pop(0)
            if id(value) not in seen:
                seen[id(value)] = value
                pending += self._parts(value)
                yield value

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, types.FunctionType):
            return self._used_by(value)
        if isinstance(value, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, dict):
            return list(value.values())[:64]
        if isinstance(value, list | tuple):
            return list(value[:64])
        if isinstance(value, types.ModuleType | np.ndarray | str | int | float):
            return []
        if isinstance(value, type):
            return [] if _is_library(value) else list(vars(value).values())
        owner = getattr(value, "__self__", None) if callable(value) else None
        return [
            owner,
            getattr(value, "__func__", None) if callable(value) else None,
            type(value),
            *getattr(value, "__dict__", {}).values(),
        ]

    def _used_by(self, function: types.FunctionType) -> list[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
        held = [*cells, function.__defaults__, function.__kwdefaults__]
        if is_installed(function.__code__.co_filename):
            return held
        names = set(_names(function.__code__))
        self._may_make_one |= bool(names & _UNSEEDED)
        named = [function.__globals__[name] for name in names & function.__globals__.keys()]
        modules = [vars(x) for x in named if isinstance(x, types.ModuleType) and not _is_library(x)]
        return [
            *held,
            *named,
            *(module[name] for module in modules for name in names & set(module)),
        ]


def _state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_new = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if is_new else generator.get_state(legacy=False)
    return pickle.dumps(state)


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


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
