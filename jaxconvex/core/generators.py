"""Noticing code that draws from NumPy's generators or Python's while it is traced.

Tracing runs a function once, so such a draw becomes a constant: the same at every step and in every
trial.
"""

import itertools
import pickle
import random
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.reach import names_in, reachable

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

_UNSEEDED = {"RandomState", "Random", "SeedSequence", "SystemRandom", "default_rng", "urandom"}
"""Names by which code can make a generator of its own, whose state cannot be watched."""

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
        values = list(reachable(*code))
        self._may_make_one = any(names_in(value) & _UNSEEDED for value in values)
        self._generators = [value for value in values if isinstance(value, _GENERATORS)]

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


def _state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_new = isinstance(generator, np.random.Generator)
    state = generator.bit_generator.state if is_new else generator.get_state(legacy=False)
    return pickle.dumps(state)
