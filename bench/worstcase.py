"""The worst case of gradient descent on smooth functions, beside PEPit with the same solver."""

import argparse
import dataclasses
import functools

import jax

import jaxconvex as jc
from bench.timing import agree, installed, race
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.sdp.solver import solve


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


def exact_check(options: argparse.Namespace) -> None:
    """the exact check of a proof of 50 steps, beside the solve that proposed it"""
    family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    for method in (jc.gd(1.0, output="last"), jc.fista()):
        proof = jc.worst_case(method, family, steps=50, key=key).proof
        program = Estimation.of(proof.run, family, proof.quantity).program(family)
        runs = {
            "check": lambda proof=proof: dataclasses.replace(proof).check(),
            "solve": lambda program=program: solve(program, margin=1e-8).value,
        }
        check, solved = race(runs, 2).values()
        agree("bound", check.result, solved.result, 1e-4 * solved.result)
        share = check.seconds / solved.seconds
        print(f"  {method!r}: {check.seconds:.2f} s, {share:.2f} of the solve's time", flush=True)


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
