"""Worst cases as whole processes, beside PEPit and beside another copy of this library."""

import argparse
import compileall
import importlib.resources
import os
import subprocess
import sys
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxconvex as jc
from bench.timing import agree, installed

_OURS = """
import jax, jaxconvex as jc
family = jc.ProblemClass(B=1.0, {constants})
worst = jc.worst_case({method}, family, steps={steps}, key=jax.random.key(0))
ends = worst.lower, worst.upper
"""

_PEPIT = """
from PEPit import PEP
from PEPit.functions import SmoothConvexFunction
pep = PEP()
f = pep.declare_function(SmoothConvexFunction, L=1)
best, w = f.stationary_point(), pep.set_initial_point()
pep.set_initial_condition((w - best) ** 2 <= 1)
for _ in range({steps}):
    w = w - f.gradient(w)
pep.set_performance_metric(f(w) - f(best))
ends = 2 * [pep.solve(verbose=0, wrapper="cvxpy", solver="CLARABEL")]
"""

_REPORT = """
import resource, sys
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
if sys.platform == "linux":  # There, that would include the parent's peak.
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e3
print(*ends, peak)
"""

_DESCENT = "jc.gd(1.0, output='last')"

_CASES = {
    "projected gradient descent": (_DESCENT, "beta=1.0, constrained=True", 40),
    "projected SGD with draws": ("jc.sgd()", "rho=1.0, constrained=True", 16),
    "silver steps": ("jc.gd(jc.schedules.silver(), output='last')", "beta=1.0", 63),
    "the last iterate with kinks": ("jc.gd(output='last')", "rho=1.0", 40),
}


class _Process(NamedTuple):
    seconds: float
    lower: float
    upper: float
    megabytes: float


def _run(code: str, folder: str | None = None) -> _Process:
    """In a new process with no cache of programs, which imports from this folder first."""
    settings = {name: text for name, text in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, "-c", code + _REPORT]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, check=True)
    return _Process(time.perf_counter() - start, *map(float, done.stdout.split()[-3:]))


def _ours(method: str, constants: str, steps: int, folder: str | None = None) -> _Process:
    """With the instance built and run, and the proof checked."""
    return _run(_OURS.format(method=method, constants=constants, steps=steps), folder)


def descent(options: argparse.Namespace) -> None:
    """`worst_case` for gradient descent, beside PEPit with Clarabel"""
    if not installed("PEPit"):
        return
    # pip has done this for the peer, but does not for a checkout.
    compileall.compile_dir(str(importlib.resources.files("jaxconvex")), quiet=1)
    peers = {}
    for steps, peer_steps, rounds in ((10, 10, 5), (50, 50, 1), (200, 50, 1)):
        own, theirs = [], []
        for _ in range(rounds):
            own.append(_ours(_DESCENT, "beta=1.0", steps))
            theirs.append(peers.get(peer_steps) or _run(_PEPIT.format(steps=peer_steps)))
        ours, peer = min(own), peers.setdefault(peer_steps, min(theirs))
        agree("worst case", 1 / (4 * peer_steps + 2), peer.upper, 1e-4 * peer.upper)
        for end in (ours.lower, ours.upper):
            agree("worst case", end, 1 / (4 * steps + 2), 1e-5 * end)
        print(
            f"  T = {steps}: {ours.seconds:.1f} s and {ours.megabytes:.0f} MB, against PEPit's "
            f"{peer.seconds:.1f} s at T = {peer_steps}: {ours.seconds / peer.seconds:.2f} of that",
            flush=True,
        )


def harder(options: argparse.Namespace) -> None:
    """`worst_case` with projections, draws or many rows, beside the copy in --baseline"""
    for name, case in _CASES.items():
        ours = _ours(*case)
        line = f"  {name}, T = {case[-1]}: {ours.seconds:.1f} s"
        if options.baseline:
            other = _ours(*case, options.baseline)
            agree(name, ours.upper, other.upper, 1e-3 * other.upper)
            line += f", against {other.seconds:.1f} s: {ours.seconds / other.seconds:.2f} of that"
        print(line, flush=True)


def tuning(options: argparse.Namespace) -> None:
    """`tune` for five steps, from gradient descent to the best schedule and to OGM"""

    def init(w):
        return w, jnp.zeros((5, *w.shape))

    def step(state, oracle):
        w, gradients = state
        gradients = gradients.at[oracle.t - 1].set(oracle.grad(w))
        return w - jnp.tensordot(oracle.params[oracle.t - 1], gradients, 1), gradients

    free = jc.method(init, step, lambda state: state[0], batch=None, params=np.eye(5))
    cases = {
        "five step sizes": (jc.gd(np.ones(5), output="last"), 0.024071),
        "every coefficient": (free, 0.0185881),
    }
    for name, (method, known) in cases.items():
        start = time.perf_counter()
        best = jc.tune(method, jc.ProblemClass(B=1.0, beta=1.0), steps=5, key=jax.random.key(0))
        agree(name, best.worst.upper, known, 5e-4 * known)
        print(f"  {name}: {time.perf_counter() - start:.0f} s", flush=True)
