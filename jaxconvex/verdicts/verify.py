"""Does a bound hold on a problem?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxconvex.claims.bound import Bound
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts.one_problem import on_problem
from jaxconvex.verdicts.report import Report
from jaxconvex.verdicts.request import Request


@from_host()
def verify(
    bound: Bound,
    problem: Problem,
    *,
    steps: int | Sequence[int] = (100, 1000, 10_000),
    key: Array,
    method: Any = None,
    n: int | None = None,
    error: float = 0.001,
    step_sizes: Sequence[float] | None = None,
    approximate: bool = False,
    stop_early: bool = True,
) -> Report:
    """Check the hypotheses, run the method at each horizon, and compare the result with the bound.

    Args:
        method: Run this in place of the bound's own: a method, an optax optimiser, or a function
            `(c, T)` that returns one. The bound's value stays as it is.
        n: The most trials for each check; by default 20,000.
        error: The chance of any wrong verdict in the whole report.
        step_sizes: Check each of these constant steps at each horizon, on common seeds.
        approximate: Where no range can be proved, use a normal interval at a fixed `n`.
        stop_early: Stop adding trials once a verdict is decided. False gives tighter intervals.
    """
    if not isinstance(bound, Bound):
        raise TypeError(f"bound must be a Bound, such as bounds.sgd_lipschitz, got {bound!r}")
    sizes = [None] if step_sizes is None else _each("step_sizes", step_sizes, arguments.positive)
    request = Request(
        bound=bound,
        horizons=_each("steps", steps, arguments.count),
        sizes=sizes,
        key=arguments.key(key),
        method=method,
        n=None if n is None else arguments.count("n", n),
        error=arguments.probability("error", error),
        approximate=approximate,
        stop_early=stop_early,
    )
    return on_problem(request, problem)


def _each(name: str, given: Any, check: Any) -> list[Any]:
    values = [check(name, value) for value in (given if np.ndim(given) else [given])]
    if not values:
        raise ValueError(f"{name} is empty")
    return values
