"""Noticing Python code that asks a stand-in something to which problems give different answers.

Such a question leaves no equation in the jaxpr: `if w.size == 100` is simply false on a symbolic
size. Questions from JAX and from this library are known to be harmless, and all others are noted.
"""

import contextlib
import contextvars
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, ClassVar

import jax
from jax import export

from jaxconvex.core.jaxprs import is_installed
from jaxconvex.worstcase.combinations import Obstacle

_TRUSTED = {"jax", "jaxlib", "jaxconvex"}

_noticed: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("noticed", default=None)
_patching = threading.RLock()


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Raises `Obstacle` at its end if anything was noticed, whatever else was raised or caught."""
    noticed: list[str] = []
    token = _noticed.set(noticed)
    try:
        with _patching, _watched_sizes():
            yield
    finally:
        _noticed.reset(token)
        if noticed:
            raise Obstacle(noticed[0])


def notice(fault: str) -> None:
    """Note what the caller did, unless it is trusted."""
    noticed = _noticed.get()
    if noticed is None:
        return
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    asker = next(frame for frame in frames if not _asks_for_another(frame))
    if _module(asker).partition(".")[0] not in _TRUSTED:
        noticed.append(f"the method {fault}{where(traceback.walk_stack(asker))}")


def where(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first line of the user's own among these, as in " at run.py:4"."""
    for frame, line in frames:
        if not is_installed(frame.f_code.co_filename):
            return f" at {frame.f_code.co_filename}:{line}"
    return ""


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _asks_for_another(frame: FrameType) -> bool:
    """Whether it is a frame of this file, of Python, of NumPy or of JAX's functions on pytrees."""
    package, *inner = _module(frame).split(".")
    if package == "jax":
        return inner[-1:] in (["tree"], ["tree_util"])
    return _module(frame) == __name__ or package == "numpy" or package in sys.stdlib_module_names


class Guarded:
    """A stand-in whose `known` attributes are all that every problem of its class agrees on."""

    title: ClassVar[str]
    known: ClassVar[frozenset[str]]

    def __getattribute__(self, name: str) -> Any:
        if name not in type(self).known:
            notice(f"reads {type(self).title}.{name}, which the class leaves open,")
        return super().__getattribute__(name)


@contextlib.contextmanager
def _watched_sizes() -> Iterator[None]:
    """JAX raises on the order of a symbolic size, but not on its equality, hash, truth or text."""
    kind = type(export.symbolic_shape("d")[0])
    hooks = {
        "__eq__": _watched_equality(kind.__eq__),
        "__ne__": lambda size, other: not size == other,  # noqa: SIM201
        "__hash__": _watched(kind.__hash__),
        "__str__": _watched(kind.__str__),
        "__repr__": _watched(kind.__str__),
        "__bool__": _watched(lambda size: True),
    }
    originals = {name: vars(kind).get(name) for name in hooks}
    try:
        for name, hook in hooks.items():
            setattr(kind, name, hook)
        yield
    finally:
        for name, original in originals.items():
            if original is None:
                delattr(kind, name)
            else:
                setattr(kind, name, original)


_ASKS_SIZE = "asks how many weights there are"


def _watched(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def watched(size: Any) -> Any:
        notice(_ASKS_SIZE)
        return hook(size)

    return watched


def _watched_equality(equal: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def watched(size: Any, other: Any) -> Any:
        answer = equal(size, other)
        is_never_empty = type(other) is int and other < 1 and str(size).replace("*", "").isalpha()
        if answer is not True and not is_never_empty:
            notice(_ASKS_SIZE)
        return answer

    return watched


class NamedWeights(dict[str, Any]):
    """A dictionary of weights. Code that looks at the names may treat others differently."""

    def __iter__(self) -> Iterator[str]:
        notice(_ASKS_NAMES)
        return super().__iter__()

    def __contains__(self, name: object) -> bool:
        notice(_ASKS_NAMES)
        return super().__contains__(name)

    def __getattribute__(self, name: str) -> Any:
        if name in ("get", "items", "keys"):
            notice(_ASKS_NAMES)
        return super().__getattribute__(name)


_ASKS_NAMES = "looks at the names of the weights"


def _with_names(weights: NamedWeights) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
    notice(_ASKS_NAMES)
    leaves, names = _without_names(weights)
    return list(zip(map(jax.tree_util.DictKey, names), leaves, strict=True)), names


def _without_names(weights: NamedWeights) -> tuple[list[Any], tuple[str, ...]]:
    return list(dict.values(weights)), tuple(dict.keys(weights))


jax.tree_util.register_pytree_with_keys(
    NamedWeights,
    _with_names,
    lambda names, leaves: NamedWeights(zip(names, leaves, strict=True)),
    _without_names,
)
