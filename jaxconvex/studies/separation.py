"""Three ways to find a separating hyperplane through the origin."""

import math
from typing import Any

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
from jaxconvex.core.compiling import from_host
from jaxconvex.methods.base import Method, Outcome, Status, Stopping
from jaxconvex.methods.ellipsoid import ellipsoid
from jaxconvex.methods.gradient import DescentState, gd
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.methods.wrappers import Wrapper
from jaxconvex.problems import losses
from jaxconvex.problems.problem import linear_problem
from jaxconvex.running.calls import learn


class _UntilNegative(Stopping, Wrapper):
    """Subgradient descent that keeps its best iterate, and stops once that has a negative value."""

    def running(self, state: DescentState, t: Array) -> Array:
        assert state.best is not None
        return state.best[0] >= 0

    def outcome(self, state: DescentState, oracle: Oracle) -> Outcome:
        w = self.answer(state, oracle)
        return Outcome(w, jnp.where(oracle.value(w) < 0, Status.FOUND, Status.NOT_SEPARATED))


@from_host()
def separate(
    x: Any, y: Any, method: str = "ellipsoid", *, intercept: bool = False, steps: int | None = None
) -> Separation:
    """Find a hyperplane with y <w, x> > 0 on every row.

    Args:
        x: The rows: an array or a SciPy sparse matrix.
        y: Their labels, -1 and +1.
        method: "ellipsoid", "subgradient" descent or the cyclic "perceptron".
        intercept: Whether to add a column of ones. Its weight is the last entry of w.
        steps: The budget. By default it is what the method's bound calls for, at most 2**30. If the
            rows are not proved separable, it is 10,000 steps or a perceptron's 1,000 passes.

    >>> jc.separate([[1.0, 2.0], [2.0, 1.0]], [1, -1]).separated
    True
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
        posed = for_ellipsoid(problem)
        solver = ellipsoid(1.0, inner=1e-30, cuts="central")
        bound = needed = 2 * d * (d + 1) * math.log1p(ratio)
    elif method == "subgradient":
        bound = needed = ratio**2 + 1
        size = 1 / ((largest or 1) * math.sqrt(min(bound, steps or math.inf, 2**30)))
        solver = _UntilNegative(gd(size, output="best"))
        posed = for_subgradient(problem)
    else:
        posed = problem
        solver = perceptron()
        bound = ratio**2
        needed = problem.size * (bound + 1)
    if steps is None and math.isfinite(needed):
        steps = min(math.ceil(needed) + 1, 2**30)
    elif steps is None and method != "perceptron":
        steps = 10_000
    run = learn(posed, solver, steps=steps)
    found = bool(run.status == Status.FOUND)
    # The step that sees a separator makes no cut and no move.
    taken = int(run.steps) - found if run.mistakes is None else int(run.mistakes)
    return Separation(run.w, separated=found, steps=taken, bound=bound, margin=margin, solution=run)
