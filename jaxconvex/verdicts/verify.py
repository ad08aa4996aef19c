"""Does a bound hold on a problem?"""

import importlib.metadata
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxconvex.claims import hypotheses
from jaxconvex.claims.bound import EXCESS, Bound
from jaxconvex.claims.constants import Constants, least_risk
from jaxconvex.core import arguments
from jaxconvex.core.trees import flat
from jaxconvex.counterexamples import evidence
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import as_key
from jaxconvex.verdicts.judging import Experiment
from jaxconvex.verdicts.report import Check, Report, Verdict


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
    if arguments.is_traced((problem, key)):
        raise TypeError("verify runs from the host, outside jit, vmap and grad")
    horizons = _each("steps", steps, arguments.count)
    sizes = [None] if step_sizes is None else _each("step_sizes", step_sizes, arguments.positive)
    n, key = n if n is None else arguments.count("n", n), as_key(key)
    error, c = arguments.probability("error", error), Constants(problem, key)
    record = _record(c, key, n) | {"method replaced": method is not None}

    supports = bound._supports(c)
    cases, best = [], None
    if _all_met(supports):
        limits = {T: _value(bound, c, T) for T in horizons}
        if not all(map(math.isfinite, limits.values())):
            supports["finite bound"] = Support("unmet", "its formula is not finite on this problem")
    if _all_met(supports):
        posed = bound.pose(c) if bound.pose else problem
        cases = [(T, _sized(bound._prescribed(c, T, method), s)) for T in horizons for s in sizes]
        record["methods"] = [repr(chosen) for _, chosen in cases]
        if posed is problem:
            supports |= _declarations(c, supports, cases)
    if not _all_met(supports):
        name = next(name for name, support in supports.items() if not support.met)
        note = f"Not run, since the hypothesis '{name}' is unmet."
        checks = [Check(bound.name, T, 0, Verdict.INAPPLICABLE, note=note) for T in horizons]
    else:
        if bound.quantity is EXCESS:
            tol = min(1e-6, *(max(1e-4 * abs(limit), 1e-14) for limit in limits.values()))
            best = least_risk(posed, tol)
        share = error / (2 * len(cases))
        checks = [
            Experiment(bound, limits[T], posed, chosen, T, best, share, approximate).run(
                key, n, stop_early
            )
            for T, chosen in cases
        ]
    kind = {"always": "always", "expectation": "in expectation"}.get(
        bound.kind, f"with probability {1 - (bound.delta or 0):g}"
    )
    return Report(
        bound.name, bound.quantity.name, kind, tuple(checks), supports, best, error, record
    )


def _each(name: str, given: Any, check: Any) -> list[Any]:
    values = [check(name, value) for value in (given if np.ndim(given) else [given])]
    if not values:
        raise ValueError(f"{name} is empty")
    return values


def _value(bound: Bound, c: Constants, steps: int) -> float:
    try:
        return float(bound.value(c, steps))
    except ZeroDivisionError:
        return math.inf


def _all_met(supports: dict[str, Support]) -> bool:
    return all(support.met for support in supports.values())


def _sized(method: Method, size: float | None) -> Method:
    if size is None:
        return method
    if getattr(method, "schedule", None) is None:
        raise ValueError("step_sizes needs gd, sgd or fista with a plain step size")
    return method._replace(schedule=schedules.Constant(size))


def _declarations(
    c: Constants, listed: dict[str, Support], cases: list[tuple[int, Method]]
) -> dict[str, Support]:
    """Ranges and the optimum rest on the user's declarations, listed by the bound or not."""
    problem, found = c.problem, {}
    if not problem.evidence.declared:
        return {}
    leaves = any(method.reach(problem, T) is not problem.domain for T, method in cases)
    tests = {
        "convex": hypotheses.convex,
        "lipschitz": hypotheses.lipschitz_everywhere if leaves else hypotheses.lipschitz,
        "smoothness": hypotheses.smooth_everywhere if leaves else hypotheses.smooth,
        "strong_convexity": hypotheses.strongly_convex,
    }
    for name, test in tests.items():
        if name in problem.evidence.declared and test.name not in listed:
            found[test.name] = test(c) if name != "strong_convexity" or c.mu else Support("proved")
    if "loss_range" in problem.evidence.declared:
        found["range of the loss"] = evidence.declared(problem, "loss_range", c.key)
    return found


def _record(c: Constants, key: Array, n: int | None) -> dict[str, Any]:
    loss = c.problem.loss
    return {
        "key": np.asarray(jax.random.key_data(key)).tolist(),
        "key type": str(jax.random.key_impl(key)),
        "n": n,
        "loss": getattr(loss, "name", getattr(loss, "__name__", type(loss).__name__)),
        "rows": c.n,
        "dimension": c.d,
        "domain": repr(c.problem.domain),
        "dtype": str(flat(c.problem.w0).dtype),
        "backend": jax.default_backend(),
        "versions": {
            name: importlib.metadata.version(name) for name in ("jaxconvex", "jax", "optax")
        },
    }
