"""Where work runs: which platform a program is traced for, and how much memory there is."""

import contextlib
import contextvars
import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

LANES = "lanes"
"""The name of the `vmap` axis along which seeds run side by side."""

_SMALL_STEP = 2**17
"""A step that touches fewer entries takes a CPU less time than a GPU needs to launch it."""


@dataclasses.dataclass(frozen=True)
class Target:
    """What a program is being traced for. It chooses among forms of equal meaning.

    It is held in a context, and not passed down, because the user's code lies in between: their
    step or loss calls a projection, a kink or a sum of ours, with no argument to carry it. It is
    set only where a trace begins, and where a part of one is vmapped or is to be rewritten. A
    `Run` notes the platform when it is built, and chooses its loops by that.

    Attributes:
        platform: "cpu", "gpu" and so on.
        final: Whether the program is compiled as it stands, with no `vmap` or `grad` to follow.
        in_lanes: Whether this part of it is vmapped over `LANES`.
        plain: Whether it will be read or rewritten, and so must hold no compiler hint.
    """

    platform: str
    final: bool = False
    in_lanes: bool = False
    plain: bool = False


_target: contextvars.ContextVar[Target | None] = contextvars.ContextVar("target", default=None)


def is_tracing() -> bool:
    """Whether one of the library's programs is being traced."""
    return _target.get() is not None


def target() -> Target:
    """The target of the program being traced, or else JAX's default one."""
    return _target.get() or Target(platform_of(()))


@contextlib.contextmanager
def tracing_for(base: Target | None, **changes: Any) -> Iterator[None]:
    """Set the target, with some of its fields changed. None goes back to the host."""
    token = _target.set(base and dataclasses.replace(base, **changes))
    try:
        yield
    finally:
        _target.reset(token)


def may_be_transformed() -> Any:
    """A context for a part of one of the library's programs to which `vmap` or `grad` may apply."""
    return tracing_for(_target.get(), final=False)


def without_mesh() -> Any:
    """A context in which arrays are traced as if `jax.set_mesh` had not been called."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Compute now, on one device, whatever transformation or mesh surrounds the call."""
    with jax.core.eval_context():
        try:
            no_mesh = jax.set_mesh(None)
        except ValueError:  # JAX refuses that under a named axis, as in `shard_map`.
            no_mesh = without_mesh()
        with no_mesh:
            yield


def on_cpu() -> bool:
    """Whether to tune for a CPU. The answer changes speed, never results."""
    return target().platform == "cpu"


def _committed(leaves: Iterable[Any]) -> list[jax.Device]:
    """The devices of the first array that the user has placed."""
    for leaf in leaves:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
        if concrete and leaf.committed:
            return sorted(leaf.devices(), key=lambda device: device.id)
    return []


def _chosen(leaves: Iterable[Any]) -> list[jax.Device]:
    """The devices that the user asked for, by placing an array or by `jax.default_device`."""
    default = jax.default_device.value
    if isinstance(default, str):
        default = jax.local_devices(backend=default)[0]
    return _committed(leaves) or ([] if default is None else [default])


def platform_of(leaves: Iterable[Any]) -> str:
    """The platform on which JAX will run a call with these arguments."""
    chosen = _chosen(leaves)
    return chosen[0].platform if chosen else jax.default_backend()


def devices_for(leaves: Iterable[Any], *, entries: int, sequential: bool) -> list[jax.Device]:
    """The devices for a call from the host, each of whose steps touches so many entries.

    The user's choice comes first. Otherwise trials are spread over all devices, and one small run
    goes to the CPU.
    """
    chosen = _chosen(leaves)
    if not sequential:
        return chosen or jax.devices()
    local = [device for device in chosen if device.process_index == jax.process_index()]
    if not local and entries < _SMALL_STEP:
        with contextlib.suppress(RuntimeError):  # JAX_PLATFORMS may have left the CPU out.
            return jax.local_devices(backend="cpu")[:1]
    return (local or jax.local_devices())[:1]


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory(device: jax.Device | None = None) -> int:
    """The bytes of memory of a device, or of the host."""
    if device is not None and (stats := device.memory_stats()):
        return stats["bytes_limit"]
    if not hasattr(os, "sysconf"):
        return 2**35
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    limit = container.read_text().strip() if container.exists() else ""
    return min(physical, int(limit)) if limit.isdecimal() else physical


def require_memory(what: str, size: float, advice: str) -> None:
    """Refuse a result of `size` bytes that would not fit. It is held twice while it is gathered."""
    if size > 2**26 and 2 * size > (total := memory()):
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and twice that on the way, but this machine "
            f"has {total / 1e9:.1f} GB of memory: {advice}"
        )
