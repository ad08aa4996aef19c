"""Timing and memory, measured the same way for every contender."""

import importlib.util
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    seconds: float
    compiling: float
    result: Any


def race(contenders: dict[str, Callable[[], Any]], rounds: int = 3) -> dict[str, Timing]:
    """The best time of each. They take turns, so that a noisy spell slows all of them."""

    def once(run: Callable[[], Any]) -> tuple[float, Any]:
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        return time.perf_counter() - start, result

    first = {name: once(run) for name, run in contenders.items()}
    later = [{name: once(run)[0] for name, run in contenders.items()} for _ in range(rounds)]
    best = {name: min(times[name] for times in later) for name in contenders}
    return {n: Timing(best[n], max(first[n][0] - best[n], 0), first[n][1]) for n in contenders}


def installed(peer: str) -> bool:
    found = importlib.util.find_spec(peer) is not None
    if not found:
        print(f"  {peer} is not installed: skipped")
    return found


def agree(what: str, ours: float, theirs: float, tolerance: float) -> None:
    """A faster run that reaches another answer is no result."""
    if not abs(ours - theirs) <= tolerance:
        sys.exit(f"{what}: jaxconvex reached {ours:.8g} but the peer {theirs:.8g}")


def peak_megabytes(run: Callable[..., Any], *args: Any) -> float:
    """The peak resident memory of a fresh process that makes this call."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measured, (run, *args))


def _measured(run: Callable[..., Any], *args: Any) -> float:
    jax.block_until_ready(run(*args))
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with open("/proc/self/status") as status:  # getrusage would include the parent's peak.
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1e3
