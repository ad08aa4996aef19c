"""How trials are laid out on a device, from the backend and the problem's shape."""

import os
from typing import NamedTuple

import jax

from jaxconvex.core.control import on_cpu
from jaxconvex.core.trees import PyTree, entries
from jaxconvex.methods.base import Method
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import SparseRows

_CHUNK_WORK = 2**27
"""Entries that a CPU touches in one call: about a tenth of a second, so Ctrl-C is prompt."""

_RISK_ENTRIES = 2**18
"""Losses that a CPU evaluates at once, for several trials together, and still keeps in cache."""


class Layout(NamedTuple):
    """One call runs `chunk` trials on each device, `lanes` at a time, for at most `leg` steps.

    Their risks are evaluated `risk_lanes` at a time, and `workers` calls run at once.
    """

    chunk: int
    lanes: int
    leg: int
    risk_lanes: int
    workers: int


def choose(problem: Problem, method: Method, state: PyTree, steps: int, n: int) -> Layout:
    """The layout for `n` trials from this state."""
    devices, d = jax.device_count(), entries(problem.w0)
    rows = problem.rows if isinstance(problem, LinearProblem) else None
    sparse = isinstance(rows, SparseRows)
    whole, losses = _whole(problem), risk_entries(problem)
    width = rows.typical if isinstance(rows, SparseRows) and problem.penalty is None else d
    step = 32 + (method.sampling.batch * width if method.sampling else whole + entries(state))
    if not on_cpu():
        # A trial holds its state, a block of drawn rows and a step's temporaries, several times.
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**32) // 4
        each = 4 * (8 * (entries(state) + step) + 4096 * (method.sampling is not None))
        chunk = min(_power_above(-(-n // devices)), _power_below(memory // each), 2**17)
        leg = max(2**38 // (chunk * step), 256)
        return Layout(chunk, chunk, leg, min(chunk, _power_below(memory // (16 * losses))), 1)
    lanes = _lanes(problem, method, d, sparse) if n >= 16 else 1
    workers = 1 if devices > 1 else _cores()
    each = steps * step + whole // 4 + 16 * entries(state)
    share = _power_above(-(-n // (devices * workers)))
    chunk = max(min(share, _power_below(_CHUNK_WORK // each), 2**14), lanes)
    leg = max(4 * _CHUNK_WORK // (lanes * step), 64 * d * sparse, 1)
    return Layout(chunk, lanes, leg, min(chunk, _power_below(_RISK_ENTRIES // losses)), workers)


def risk_entries(problem: Problem) -> int:
    """About how much memory the risk of one w takes, in entries."""
    dense = isinstance(problem, LinearProblem) and not isinstance(problem.rows, SparseRows)
    return problem.size if dense else _whole(problem)


def _whole(problem: Problem) -> int:
    d = entries(problem.w0)
    return max(entries(problem.data), 1024 * d * problem.estimates_risk, d)


def _lanes(problem: Problem, method: Method, d: int, sparse: bool) -> int:
    """A step on a short vector waits on its own results, so a few seeds share it for free."""
    if sparse or method.stops or method.sampling is None:
        return 1
    return 16 if d * method.sampling.batch <= 16 else 1


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _power_below(size: int) -> int:
    return 1 << max(size, 1).bit_length() - 1


def _power_above(size: int) -> int:
    return 1 << (size - 1).bit_length()
