"""Rates for every T: linear ones beside AutoLyap's, and some others, for which there is no peer."""

import argparse
import time
import warnings

import jax
import optax

import jaxconvex as jc
from bench.timing import agree, installed, race

_BALLS = ((1.0, 0.5, 0.1), (1.2, 0.3, 0.05))
"""The step, the momentum and mu of each heavy ball."""


def _autolyap(step: float, momentum: float, mu: float) -> float:
    """To the accuracy of ours."""
    import autolyap
    from autolyap.algorithms import HeavyBallMethod
    from autolyap.problemclass import InclusionProblem, SmoothStronglyConvex

    method, linear = (
        HeavyBallMethod(step, momentum),
        autolyap.IterationIndependent.LinearConvergence,
    )
    P, p, T, t = linear.get_parameters_distance_to_solution(method)
    problem = InclusionProblem([SmoothStronglyConvex(mu, 1.0)])
    solver = autolyap.SolverOptions(backend="cvxpy", cvxpy_solver="CLARABEL")
    with warnings.catch_warnings(action="ignore"):
        return linear.bisection_search_rho(
            problem, method, P, T, p, t, tol=1e-6, solver_options=solver, verbosity=0
        )["rho"]


def _ours(step: float, momentum: float, mu: float) -> float:
    method = jc.gd(optax.sgd(step, momentum), output="last")
    family, distance = jc.ProblemClass(B=1.0, beta=1.0, mu=mu), jc.quantities.squared_distance
    return jc.rate(method, family, key=jax.random.key(0), quantity=distance).factor.upper


def linear(options: argparse.Namespace) -> None:
    """`rate` for the heavy ball, with its exact proof, beside AutoLyap with Clarabel"""
    if not installed("autolyap"):
        return
    for ball in _BALLS:
        times = race({"ours": lambda b=ball: _ours(*b), "peer": lambda b=ball: _autolyap(*b)})
        ours, peer = times["ours"], times["peer"]
        agree("linear rate", ours.result, peer.result, 1e-3)
        print(
            f"  step {ball[0]}, momentum {ball[1]}, mu {ball[2]}: {ours.seconds:.2f} s "
            f"({ours.seconds + ours.compiling:.1f} s at first), against {peer.seconds:.2f} s: "
            f"{ours.seconds / peer.seconds:.2f} of that",
            flush=True,
        )


def _nesterov(delay: int) -> jc.Method:
    def step(state, oracle):
        w, ahead = state
        moved = ahead - oracle.grad(ahead)
        return moved, moved + (oracle.t - 1) / (oracle.t - 1 + delay) * (moved - w)

    return jc.method(lambda w: (w, w), step, lambda state: state[0], batch=None)


def _slowing_ball() -> jc.Method:
    def step(state, oracle):
        w, before = state
        return w + ((oracle.t - 1) * (w - before) - oracle.grad(w)) / (oracle.t + 1), w

    return jc.method(lambda w: (w, w), step, lambda state: state[0], batch=None)


def sublinear(options: argparse.Namespace) -> None:
    """`rate` where it is not linear, on a first call for each method"""
    smooth, kinked = jc.ProblemClass(B=1.0, beta=1.0), jc.ProblemClass(B=1.0, rho=1.0)
    cases = {
        f"gradient descent, step {h}": (jc.gd(h, output="last"), smooth) for h in (1.0, 1.5, 1.9)
    }
    cases |= {f"Nesterov, momentum t / (t + {k})": (_nesterov(k), smooth) for k in (3, 5)}
    cases |= {
        "heavy ball, step and momentum 0.5": (jc.gd(optax.sgd(0.5, 0.5), output="last"), smooth),
        "heavy ball, step 1 / (t + 2), momentum t / (t + 2)": (_slowing_ball(), smooth),
        "subgradient descent, step 0.1, the mean": (jc.gd(0.1), kinked),
    }
    for name, (method, family) in cases.items():
        start = time.perf_counter()
        formula = jc.rate(method, family, key=jax.random.key(0)).formula
        print(f"  {name}: {formula} in {time.perf_counter() - start:.1f} s", flush=True)
