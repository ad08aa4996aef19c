"""Three ways to find a separating hyperplane through the origin."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxconvex.certificates.margins import (
    DENSE_LIMIT,
    Separation,
    for_ellipsoid,
    for_subgradient,
    of_sample,
)
from jaxconvex.certificates.optimum import Optimum
from jaxconvex.core import arguments
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Method, Outcome, Status
from jaxconvex.methods.ellipsoid import ellipsoid
from jaxconvex.methods.gradient import Descent, DescentState
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import losses
from jaxconvex.problems.linear import linear_problem
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import learn


class _UntilNegative(Descent):
    """Subgradient descent that stops at its first iterate with a negative value."""

    stops: ClassVar[bool] = True

    def running(self, state: Any, t: Array) -> Array:
        return state.best[0] >= 0

    def proceeds(self, work: Any, t: Array) -> Array:
        return self.running(work[0], t)

    def outcome(self, state: DescentState, problem: Problem, t: Array) -> Outcome:
        w = super().outcome(state, problem, t).w
        return Outcome(w, jnp.where(problem.risk(w) < 0, Status.FOUND, Status.NOT_SEPARATED))


def separate(
    x: Any, y: Any, method: str = "ellipsoid", *, intercept: bool = False, steps: int | None = None
) -> Separation:
    """Find a separating hyperplane by "ellipsoid", "subgradient" descent or cyclic "perceptron".

    By default the budget is what the method's bound calls for, at most 2**30 steps, or if the rows
    are not proved separable, 10,000 steps or a perceptron's 1,000 passes.
    An intercept is the last entry of w.
    """
    arguments.choice("method", method, ("ellipsoid", "subgradient", "perceptron"))
    problem = linear_problem(losses.perceptron, x, y, intercept=intercept)
    largest, d = float(problem.lipschitz), problem.w0.size
    margin = Optimum(-largest, largest, problem.w0)
    if problem.size * d <= DENSE_LIMIT:
        margin = of_sample(x, y, intercept=intercept)
    ratio = largest / margin.lower if margin.lower > 0 else math.inf
    solver: Method
    if method == "ellipsoid":
        posed, solver = for_ellipsoid(problem), ellipsoid(1.0, inner=1e-30, cuts="central")
        bound = needed = 2 * d * (d + 1) * math.log1p(ratio)
    elif method == "subgradient":
        bound = needed = ratio**2 + 1
        size = 1 / ((largest or 1) * math.sqrt(min(bound, steps or math.inf, 2**30)))
        solver = _UntilNegative(schedules.Constant(size), None, "best", True, None)
        posed = for_subgradient(problem)
    else:
        posed, solver = problem, perceptron()
        bound, needed = ratio**2, problem.size * (ratio**2 + 1)
    if steps is None and math.isfinite(needed):
        steps = min(math.ceil(needed) + 1, 2**30)
    elif steps is None and method != "perceptron":
        steps = 10_000
    run = learn(posed, solver, steps=steps)
    found = bool(run.status == Status.FOUND)
    # The step that sees a separator makes no cut and no move.
    taken = int(run.steps) - found if run.mistakes is None else int(run.mistakes)
    return Separation(run.w, found, taken, bound, margin, run)
