"""The library's `jit`. It knows where the work runs, and forgets programs that are not in use."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import jax

from jaxconvex.core import arguments, devices
from jaxconvex.core.control import full_precision, standard_modes
from jaxconvex.core.devices import Target
from jaxconvex.core.precision import is_switched
from jaxconvex.core.retyping import Varying, varying_axes

F = TypeVar("F", bound=Callable[..., Any])

KEPT = 48
"""How many programs of `compiled` are kept. Most are small, and a new loss needs several."""

KEPT_EXECUTABLES = 12
"""How many of `executable` are kept. Each holds whole runs, and takes several megabytes."""

_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def compiled(f: F) -> F:
    """`jax.jit(f)` for a function of pytrees. Inside another such function it is a plain call."""

    @functools.wraps(f)
    def call(*args: Any, **kwargs: Any) -> Any:
        if devices.is_tracing():
            return f(*args, **kwargs)
        leaves, structure = jax.tree.flatten((args, kwargs))
        target = Target(devices.platform_of(leaves), final=not arguments.is_traced(leaves))
        program = _program(_kept, f, structure, leaves, target, tuned=False)
        with standard_modes():
            if axes := varying_axes(leaves):
                return Varying(axes)(program.of_leaves, *leaves)
            return program.jitted(*leaves)

    return call  # type: ignore[return-value]


def executable(f: Callable[..., Any], platform: str, *args: Any) -> Callable[..., Any]:
    """`f`, compiled now for arguments like these, to be called with their leaves.

    JAX's settings belong to a thread, so workers are handed a program that is already compiled.
    """
    leaves, structure = jax.tree.flatten((args, {}))
    target = Target(platform, final=True)
    program = _program(_kept_executables, f, structure, leaves, target, tuned=platform == "cpu")
    with standard_modes(), program.being_compiled:
        return program.jitted.lower(*leaves).compile()


def from_host(advice: str = "call it outside jit, vmap and grad") -> Callable[[F], F]:
    """For a call that steers compiled programs: it refuses to be traced, and sets JAX's modes."""

    def decorate(f: F) -> F:
        @functools.wraps(f)
        def call(*args: Any, **kwargs: Any) -> Any:
            if arguments.is_traced((args, kwargs)):
                raise TypeError(f"{f.__name__} runs from the host: {advice}")
            with on_host():
                return f(*args, **kwargs)

        return call  # type: ignore[return-value]

    return decorate


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Compute now, even if a program is being traced."""
    with devices.eagerly(), devices.tracing_for(None), standard_modes():
        yield


class _Jitted:
    """A function of pytrees as one of their leaves, traced for one target."""

    def __init__(self, f: Callable[..., Any], structure: Any, target: Target, tuned: bool) -> None:
        self.structure = structure
        self.being_compiled = threading.Lock()  # A second thread waits, and finds it done.

        def of_leaves(*leaves: Any) -> Any:
            args, kwargs = jax.tree.unflatten(self.structure, leaves)
            with devices.tracing_for(target, plain=devices.target().plain), full_precision():
                return f(*args, **kwargs)

        of_leaves.__name__ = f.__name__
        self.of_leaves = of_leaves
        self.jitted = jax.jit(of_leaves, compiler_options=_CPU_OPTIONS if tuned else None)


def _new(f: Callable[..., Any], structure: Any, target: Target, tuned: bool, *_: Any) -> _Jitted:
    return _Jitted(f, structure, target, tuned)


# JAX holds a program for as long as its function lives, which is while it is in one of these.
_kept = functools.lru_cache(maxsize=KEPT)(_new)
_kept_executables = functools.lru_cache(maxsize=KEPT_EXECUTABLES)(_new)


def _program(
    cache: Callable[..., _Jitted],
    f: Callable[..., Any],
    structure: Any,
    leaves: list[Any],
    target: Target,
    *,
    tuned: bool,
) -> _Jitted:
    # One function would hold a program for each shape that it has met, so each has its own.
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    program = cache(f, structure, target, tuned, is_switched(), shapes)
    # An equal structure may hold other functions, and only the latest are known to mean the same.
    program.structure = structure
    return program


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """An argument that is compiled in."""

    value: Any


@dataclasses.dataclass(frozen=True)
class _Meaning:
    key: Hashable
    structure: Any = dataclasses.field(compare=False)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Keyed:
    """A pytree that shares compiled programs by `key`, whatever functions it holds."""

    value: Any
    key: Hashable

    def tree_flatten(self) -> tuple[list[Any], _Meaning]:
        leaves, structure = jax.tree.flatten(self.value)
        return leaves, _Meaning(self.key, structure)

    @classmethod
    def tree_unflatten(cls, meaning: _Meaning, leaves: list[Any]) -> "Keyed":
        return cls(jax.tree.unflatten(meaning.structure, leaves), meaning.key)
