"""Whether two results of one cell are the same, but for rounding."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxconvex.frontends.sweeps.result import CellResult
from jaxconvex.verdicts.comparison import Comparison
from jaxconvex.verdicts.report import Report
from jaxconvex.verdicts.worst import WorstCase

_OF_FIGURE = {"float32": 1e-5, "float64": 1e-9}
"""By what part of itself a figure may differ, beyond the allowance that its result states."""

_SETTING = ("key", "key type", "n", "rows", "dimension", "dtype")
"""The entries of a record that are the same on every machine."""

Fact = tuple[str, Any, float]
"""What it is, its value, and how far rounding may have moved that."""


def disagreement(saved: CellResult, again: CellResult, precision: str) -> str | None:
    """The first thing in which they differ, in words, or None."""
    # Another number of threads may end the search for the least risk at another bracket.
    moved = _origin(again) - _origin(saved)
    facts = zip(_facts(saved, 0.0), _facts(again, moved), strict=True)
    for (name, then, allowance), (_, now, _) in facts:
        if isinstance(then, float) and isinstance(now, float):
            slack = 2 * allowance if math.isfinite(allowance) else 0.0
            is_same = math.isclose(then, now, rel_tol=_OF_FIGURE[precision], abs_tol=slack)
            is_same |= math.isnan(then) and math.isnan(now)
        else:
            is_same = then == now
        if not is_same:
            return f"{name} was {then!r}, and is now {now!r}"
    return None


def _origin(result: CellResult) -> float:
    """The point of the bracket on the least risk from which its figures are measured."""
    if isinstance(result, WorstCase) or result.optimum is None:
        return 0.0
    best = result.optimum
    ends = (best.lower, best.upper) if isinstance(result, Report) else (best.lower,)
    finite = list(filter(math.isfinite, ends))
    return sum(finite) / len(finite) if finite else 0.0


def _facts(result: CellResult, moved: float) -> Iterator[Fact]:
    """Whatever decides which facts follow comes before them. `moved` is added to each excess."""
    yield "its type", type(result).__name__, 0.0
    yield "the quantity", result.quantity, 0.0
    if isinstance(result, WorstCase):
        yield from _of_worst_case(result)
        return
    for name in _SETTING:
        yield f"its {name}", result.record.get(name), 0.0
    yield "the basis of the least risk", result.optimum and result.optimum.basis, 0.0
    if best := result.optimum:
        yield "the floor under the least risk", float(best.lower), best.gap
    if isinstance(result, Report):
        yield from _of_report(result, moved)
    else:
        yield from _of_comparison(result, moved)


def _of_worst_case(worst: WorstCase) -> Iterator[Fact]:
    yield "the number of steps", worst.steps, 0.0
    of_solver = 1e-6 * abs(worst.lower)
    yield "the lower end", worst.lower, of_solver
    yield "the upper end", worst.upper, of_solver


def _of_report(report: Report, moved: float) -> Iterator[Fact]:
    yield "the claim", (report.claim, report.kind), 0.0
    yield "the error", report.error, 0.0
    yield "the list of horizons", [check.steps for check in report.checks], 0.0
    for check in report.checks:
        where = f"at {check.steps} steps"
        yield f"the verdict {where}", str(check.verdict), 0.0
        yield f"the number of trials {where}", check.trials, 0.0
        yield f"the bound {where}", check.bound, 0.0
        yield f"the want of an estimate {where}", check.estimate is None, 0.0
        if check.estimate is None:  # The bracket is too wide for one.
            yield f"the lower limit {where}", check.lower, check.allowance
            yield f"the upper limit {where}", check.upper, check.allowance
        else:
            yield f"the estimate {where}", check.estimate + moved, check.allowance
        if check.worst:
            yield from _of_worst_case(check.worst)


def _of_comparison(result: Comparison, moved: float) -> Iterator[Fact]:
    yield "the list of methods", list(result.curves), 0.0
    for name, curve in result.curves.items():
        yield f"the list of steps of {name!r}", curve.steps.tolist(), 0.0
        # Where a trial is infinite, only the median is left to tell two studies apart.
        has_mean = np.isfinite(curve.mean)
        middles = np.where(has_mean, curve.mean, curve.quantile(0.5)).tolist()
        yield f"the count of diverged trials of {name!r}", curve.diverged.tolist(), 0.0
        for k, steps in enumerate(curve.steps):
            what = f"the {'mean' if has_mean[k] else 'median'} of {name!r} at {steps} steps"
            yield what, middles[k] + moved, float(curve.doubt[k])
