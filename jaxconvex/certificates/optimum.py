"""A certified bracket on the least risk."""

import dataclasses
import math
from typing import Any

import jax

from jaxconvex.certificates.duality import Accelerated, AveragedCuts
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, entries, widen
from jaxconvex.counterexamples import evidence
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.base import Status
from jaxconvex.methods.ellipsoid import Ellipsoid
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import learn
from jaxconvex.running.solution import Solution

SMALL = 64
"""The most dimensions in which the ellipsoid method is used."""


@dataclasses.dataclass(frozen=True)
class Optimum:
    """lower <= the best value <= upper, and a point `w` that attains one end.

    `basis` says what the bracket rests on: convexity that was "proved", "declared" or only
    "sampled". It is at best "declared" if the problem declared its optimum, range or mu.
    """

    lower: float
    upper: float
    w: PyTree = dataclasses.field(repr=False)
    basis: str = "proved"

    @property
    def gap(self) -> float:
        return self.upper - self.lower


def optimum(problem: Problem, *, tol: float = 1e-6, steps: int = 20_000) -> Optimum:
    """Bracket the least risk on the domain, in float64, aiming at a width of `tol`.

    The bracket is true however wide it ends: look at its `gap`. `steps` limits the first-order
    solvers. For a loss that is found not to be convex, the lower end is just the loss's floor.
    """
    if not isinstance(problem, Problem) or arguments.is_traced(problem):
        raise TypeError("optimum needs a Problem, outside jit, vmap and grad")
    tol, steps = arguments.positive("tol", tol), arguments.count("steps", steps)
    if problem.optimum is not None:
        return Optimum(*map(float, problem.optimum), problem.minimiser, "declared")  # type: ignore[call-arg, arg-type]
    if problem.estimates_risk:
        raise ValueError("the least risk of a sampler needs risk= or optimum= in its Problem")
    if problem.minimiser is not None:
        with jax.enable_x64():
            least = float(widen(problem).risk(widen(problem.minimiser)))
        return Optimum(least, least, problem.minimiser, "declared")
    key = jax.random.key(0)
    convex = evidence.convex(problem, key)
    if not evidence.declared(problem, "strong_convexity", key).met:
        problem = problem._replace(strong_convexity=0.0)
    if not evidence.declared(problem, "loss_range", key).met:
        problem = problem._replace(loss_range=(-math.inf, math.inf))
    with jax.enable_x64():
        runs = _solve(widen(problem), tol, steps, convex.met)
        best = min(runs, key=lambda run: (math.isnan(run.value), float(run.value)))
        upper, floor = float(best.value), float(problem.loss_range[0])
        lower = max(floor, *(float(run.lower_bound) for run in runs)) if convex.met else floor
        w = jax.tree.map(lambda a, like: a.astype(like.dtype), best.w, problem.w0)
    if not math.isfinite(upper):
        raise ValueError(f"the risk is {upper} at every point tried, the start included")
    if lower > upper + 1e-9 * abs(upper) + tol:
        raise ValueError(
            f"a lower bound of {lower:g} exceeds an attained risk of {upper:g}: the loss is not "
            "convex, or a declared constant is wrong"
        )
    basis = convex.basis if convex.met else "proved"
    if basis == "proved" and problem.evidence.declared & {"loss_range", "strong_convexity"}:
        basis = "declared"
    return Optimum(min(lower, upper), upper, w, basis)


def _solve(problem: Problem, tol: float, steps: int, convex: bool) -> list[Solution]:
    """Runs whose values and lower bounds all hold for the whole domain."""
    bounded, small = math.isfinite(problem.radius), entries(problem.w0) <= SMALL
    runs: list[Solution] = []

    def open_gap() -> bool:
        upper = min((float(run.value) for run in runs), default=math.inf)
        return not upper - max((float(run.lower_bound) for run in runs), default=0) <= tol

    if isinstance(problem, LinearProblem) or not (convex and bounded and small):
        runs.append(learn(problem, Accelerated(tol), steps=steps))
        if not convex:
            return runs
    if small:
        centre = runs[0].w if runs else problem.start
        reach = 1 + float(l2_norm(centre))
        for radius in [None] if bounded else [reach, 30 * reach, 1000 * reach]:
            if open_gap():
                runs.append(_by_cuts(problem, centre, radius, tol))
    elif bounded and open_gap() and not isinstance(problem, LinearProblem):
        runs.append(learn(problem, AveragedCuts(tol), steps=steps))
    return runs


def _by_cuts(problem: Problem, centre: PyTree, radius: Any, tol: float) -> Solution:
    # From the minimiser itself it would stop at once, before the ellipsoid is inside the ball.
    shift = (radius or 0) / (4 * entries(centre) ** 0.5)
    problem = problem._replace(w0=jax.tree.map(lambda x: x + shift, centre))
    method = Ellipsoid(radius, tol, 1e-300, True)
    run = learn(problem, method)
    covered = radius is None or method.covers_minimisers(run.state.method, problem)
    sound = covered and run.status != Status.DIVERGED
    return run if sound else run._replace(lower_bound=-math.inf)
