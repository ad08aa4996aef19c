"""The worst case of gradient descent on smooth functions, beside PEPit with the same solver."""

import argparse
import functools

import jax

import jaxconvex as jc
from bench.timing import agree, installed, race


def _ours(steps: int) -> tuple[float, float]:
    """With the instance built and run, and the proof checked."""
    method, family = jc.gd(1.0, output="last"), jc.ProblemClass(B=1.0, beta=1.0)
    worst = jc.worst_case(method, family, steps=steps, key=jax.random.key(0))
    return worst.lower, worst.upper


def _pepit(steps: int) -> float:
    from PEPit import PEP
    from PEPit.functions import SmoothConvexFunction

    pep = PEP()
    f = pep.declare_function(SmoothConvexFunction, L=1)
    best, w = f.stationary_point(), pep.set_initial_point()
    pep.set_initial_condition((w - best) ** 2 <= 1)
    for _ in range(steps):
        w = w - f.gradient(w)
    pep.set_performance_metric(f(w) - f(best))
    return pep.solve(verbose=0, wrapper="cvxpy", solver="CLARABEL")


def descent(options: argparse.Namespace) -> None:
    """`worst_case` for gradient descent, beside PEPit with Clarabel"""
    if not installed("PEPit"):
        return
    for steps in (10, 50):
        runs = {run.__name__: functools.partial(run, steps) for run in (_ours, _pepit)}
        ours, peer = race(runs, 1).values()
        for end in ours.result:
            agree("worst case", end, peer.result, 1e-4 * peer.result)
        print(
            f"  T = {steps}: {ours.seconds + ours.compiling:.2f} s and then {ours.seconds:.2f} s, "
            f"against {peer.seconds:.2f} s: {ours.seconds / peer.seconds:.2f} of its time",
            flush=True,
        )
