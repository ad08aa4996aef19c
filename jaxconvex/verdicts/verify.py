"""Does a bound hold on a problem, or on every problem of a class?"""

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
from jaxconvex.verdicts.whole_class import on_class
from jaxconvex.worstcase.classes.family import ProblemClass


@from_host()
def verify(
    bound: Bound,
    problem: Problem | ProblemClass | None = None,
    *,
    steps: int | Sequence[int] | str | None = None,
    key: Array,
    method: Any = None,
    n: int | None = None,
    error: float = 0.001,
    step_sizes: Sequence[float] | None = None,
    approximate: bool = False,
    stop_early: bool = True,
) -> Report:
    """Check a bound on one problem, or on every problem of a class.

    On a problem, it tests the hypotheses, runs the method at each horizon, and compares the result
    with the bound. On a class, "holds" is a proof, within the scope that the report states, and
    "violated" comes with a problem that breaks the bound, as `report.checks[i].worst.problem`.

    Ctrl-C raises `KeyboardInterrupt` as usual. On a problem, its `report` holds the checks that
    were finished, and its traceback shows them. If there are none, `report` is None.

    Args:
        bound: From `jaxconvex.bounds`, or your own `Bound`.
        problem: A `Problem` or a `ProblemClass`. With neither, the class is read from the bound's
            hypotheses, and its constants are swept.
        steps: One horizon or several. By default 100, 1,000 and 10,000 on a problem, and 2, 4 and 8
            on a class. There, "all" asks for an exact proof for every T.
        key: The source of all randomness.
        method: Run this in place of the bound's own: a method, an optax optimiser, or a function
            `(c, T)` that returns one. The bound's value stays as it is.
        n: The most trials for each check; by default 20,000.
        error: The chance of any wrong verdict in the whole report.
        step_sizes: Check each of these constant steps at each horizon, on common seeds.
        approximate: Judge a mean by a normal interval at a fixed `n`, by default 1,024. It needs no
            range and is narrower, but a rare disaster can escape it.
        stop_early: Stop adding trials once a verdict is decided. False gives tighter intervals.

    >>> print(jc.verify(jc.bounds.gd_smooth, steps=2, key=jax.random.key(0)).verdict)
    holds
    >>> print(jc.verify(jc.bounds.gd_smooth.scaled(0.99), steps=2, key=jax.random.key(0)).verdict)
    violated
    """
    if not isinstance(bound, Bound):
        raise TypeError(f"bound must be a Bound, such as bounds.sgd_lipschitz, got {bound!r}")
    is_class = problem is None or isinstance(problem, ProblemClass)
    if steps is None:
        steps = (2, 4, 8) if is_class else (100, 1000, 10_000)
    if isinstance(steps, str):
        arguments.choice("steps", steps, ["all"])
        if not is_class:
            raise ValueError('steps="all" is for a class of problems: leave the problem out')
    sizes = [None] if step_sizes is None else _each("step_sizes", step_sizes, arguments.positive)
    request = Request(
        bound=bound,
        horizons=[None] if isinstance(steps, str) else _each("steps", steps, arguments.count),
        sizes=sizes,
        key=arguments.key(key),
        method=method,
        n=None if n is None else arguments.count("n", n),
        error=arguments.probability("error", error),
        approximate=approximate,
        stop_early=stop_early,
    )
    try:
        return on_class(request, problem) if is_class else on_problem(request, problem)  # type: ignore[arg-type]
    except KeyboardInterrupt as interrupt:
        vars(interrupt).setdefault("report", None)
        raise


def _each(name: str, given: Any, check: Any) -> list[Any]:
    values = [check(name, value) for value in (given if np.ndim(given) else [given])]
    if not values:
        raise ValueError(f"{name} is empty")
    return values
