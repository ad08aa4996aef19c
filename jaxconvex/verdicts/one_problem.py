"""Verifying a bound on one problem: constants, optimum, runs, judgement and report."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax import Array

from jaxconvex.certificates.sampled import needs_draws
from jaxconvex.claims import hypotheses
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.quantities import metric_of
from jaxconvex.core import devices
from jaxconvex.core.compiling import compiled
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import all_finite
from jaxconvex.counterexamples import evidence
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.methods.base import Method
from jaxconvex.methods.schedules import first_size
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts import advice, rounding, stopping
from jaxconvex.verdicts.judging import Judge
from jaxconvex.verdicts.measuring import Experiment, Trials
from jaxconvex.verdicts.report import Check, Report, Verdict
from jaxconvex.verdicts.request import Request

_BRACKET_SHARE = 1 / 4
"""Of the report's error, for a bracket from draws. The formula may read one, and the metric one."""

_SAMPLED_WIDTH = 0.08
"""Such a bracket aims at this part of the least bound, which still locates the excess."""


def on_problem(request: Request, problem: Problem) -> Report:
    """Check the hypotheses, run the method at each horizon, and judge the runs."""
    bound = request.bound
    record = describe(problem)

    # The constants, which give the hypotheses, the bound's values and the methods.
    c = _constants(request, problem)
    supports = bound.supports(c)
    if not _all_met(supports):
        return _not_run(request, supports, record)

    limits = {steps: request.limit(c, steps) for steps in request.horizons}
    if undefined := [steps for steps, limit in limits.items() if not math.isfinite(limit)]:
        detail = f"its formula is not finite on this problem at {undefined[0]:,} steps"
        return _not_run(request, supports | {"finite bound": Support("unmet", detail)}, record)

    draws = problem.source.is_random
    methods = [request.chosen(c, steps, size, draws=draws) for steps, size in request.cases]
    record["methods"] = list(map(repr, methods))
    record["steps vary"] = any(m.step_sizes and not m.step_sizes.is_constant for m in methods)
    if bound.pose is None:
        supports |= _declarations(c, supports, request, methods)
    if not _all_met(supports):
        return _not_run(request, supports, record)

    # The optimum, if the quantity is measured from it, and then the runs.
    posed = c if bound.pose is None else _constants(request, bound.pose(c))
    metric = metric_of(bound.quantity, posed, _tolerance(limits.values()))
    first = Experiment(metric, posed.problem, methods[0], request.horizons[0], request.key)
    with first.compiling_ahead(request.n):
        width = _SAMPLED_WIDTH * min(map(abs, limits.values()))
        metric = metric.with_optimum(width or None)
        if metric.refutation:
            refuted = Support("unmet", f"declared, but {metric.refutation}")
            return _not_run(request, supports | {"range of the loss": refuted}, record)

        def report(checks: list[Check]) -> Report:
            return request.report(checks, supports, record, metric.best)

        uses_draws = needs_draws(problem) or needs_draws(posed.problem)
        error = request.error * (1 - 2 * _BRACKET_SHARE if uses_draws else 1)
        checks: list[Check] = []
        try:
            for (steps, size), method in zip(request.cases, methods, strict=True):
                experiment = Experiment(metric, posed.problem, method, steps, request.key)
                check = _check(request, experiment, limits[steps], error / len(request.cases))
                checks.append(_completed(check, experiment, size))
        except KeyboardInterrupt as interrupt:
            left = [_interrupted(request, *case, limits) for case in request.cases[len(checks) :]]
            if checks:
                _leave(report(checks + left), interrupt)
            raise
    return report(checks)


def _completed(check: Check, experiment: Experiment, size: float | None) -> Check:
    """With its step size, and with no violation that only the want of a distance caused."""
    if check.verdict == Verdict.VIOLATED and _lacks_distance(experiment, experiment.metric.c):
        check = dataclasses.replace(check, verdict=Verdict.INAPPLICABLE, note=advice.NO_DISTANCE)
    if size is None and (schedule := experiment.method.step_sizes):
        size = float(first_size(schedule, experiment.problem, experiment.steps))
    return dataclasses.replace(check, step_size=size)


def _constants(request: Request, problem: Problem) -> Constants:
    return Constants(problem, request.key, error=_BRACKET_SHARE * request.error)


def _interrupted(
    request: Request, steps: int, size: float | None, limits: dict[int, float]
) -> Check:
    check = Check(request.bound.name, steps, 0, Verdict.INCONCLUSIVE, limits[steps])
    return dataclasses.replace(check, step_size=size, note=advice.INTERRUPTED)


def _leave(report: Report, interrupt: KeyboardInterrupt) -> None:
    """Put the finished checks on the exception, and so in its traceback."""
    interrupt.report = report  # type: ignore[attr-defined]
    interrupt.add_note(f"\n{report}\n{advice.REPORT_IS_KEPT}")


def _tolerance(limits: Iterable[float]) -> float:
    """How closely to bracket the optimum, for that to be a small part of each bound."""
    shares = [1e-4 * abs(limit) or 1e-14 for limit in limits]
    return max(min(1e-6, *shares), 1e-300)


def _check(request: Request, experiment: Experiment, limit: float, error: float) -> Check:
    """Judge the runs as they are. If rounding could have decided, repeat them in float64."""
    bound = request.bound
    if noise := experiment.uncontrolled_noise():
        return Check(bound.name, experiment.steps, 0, Verdict.INCONCLUSIVE, limit, note=noise)
    judge = _judge_of(request, experiment, limit, error)
    looks = stopping.looks(judge, request.n, stop_early=request.stop_early)
    allowances = rounding.Allowances(experiment, limit, of_mean=bound.kind == "expectation")

    def judged(
        source: Experiment,
        allowance_of: Callable[[Trials], float],
        is_settled: Callable[[Check], bool],
    ) -> Check:
        """Add trials until the check is settled, or all are spent."""
        with source.trials(most=looks[-1]) as trials:
            allowance = allowance_of(trials)
            for size in looks:
                check = judge.check(trials.sample(size), allowance)
                check = _unless_stuck_at_start(check, experiment.problem)
                if is_settled(check) or stopping.is_hopeless(judge, check):
                    break
        return check

    rough = judged(experiment, allowances.in_own_precision, stopping.is_settled_roughly)
    if stopping.stands(rough):
        return rough
    careful = judged(allowances.wide, allowances.in_float64, stopping.is_decided)
    if careful.verdict == Verdict.VIOLATED:
        careful = judged(allowances.wide, allowances.at_worst, stopping.is_decided)
    return _reconciled(rough, careful, allowances)


def _judge_of(request: Request, experiment: Experiment, limit: float, error: float) -> Judge:
    """Gather what a judgement needs beside the sample. For some claims that is a proved range."""
    metric, problem, method = experiment.metric, experiment.problem, experiment.method
    kind = request.bound.kind
    is_random = experiment.runner.is_random
    needs_range = is_random and kind in ("expectation", "always")
    floor, ceiling = metric.limits(method, experiment.steps, tight=needs_range)
    is_unbounded = math.isinf(floor) or math.isinf(ceiling)
    lacks_range = is_random and kind == "expectation" and is_unbounded
    return Judge(
        bound=request.bound,
        steps=experiment.steps,
        limit=limit,
        error=error / 2,
        may_approximate=request.approximate,
        is_random=is_random,
        floor=floor,
        ceiling=ceiling,
        range_advice=advice.no_range(experiment) if lacks_range else "",
        is_excess=metric.best is not None,
        is_estimated=problem.estimates_risk,
        is_feasible=method.feasible or problem.domain.is_whole_space,
        eps=epsilon(problem.w0),
    )


def _lacks_distance(experiment: Experiment, c: Constants) -> bool:
    """Whether the step asked for B and got infinity, though the formula's B is finite."""
    if not experiment.runner.found.reads_distance:
        return False
    return math.isinf(experiment.problem.distance) and math.isfinite(c.B)


def _unless_stuck_at_start(check: Check, problem: Problem) -> Check:
    """Runs that diverge for want of a first subgradient say nothing about the bound."""
    if not check.diverged or check.verdict == Verdict.INAPPLICABLE:
        return check
    if problem.estimates_risk or _is_finite_at_start(problem):
        return check
    return dataclasses.replace(check, verdict=Verdict.INAPPLICABLE, note=advice.NO_SUBGRADIENT)


@compiled
def _is_finite_at_start(problem: Problem) -> Array:
    return all_finite(problem.value_and_grad(problem.start))


def _reconciled(rough: Check, careful: Check, allowances: rounding.Allowances) -> Check:
    """One check, from that in the problem's own precision and that in float64."""
    note = careful.note
    was_above = rough.lower is not None and rough.lower > allowances.limit
    was_widened = allowances.eps > rounding.EPS64
    if was_above and was_widened and careful.verdict != Verdict.VIOLATED:
        if rough.verdict == Verdict.VIOLATED and not _is_explained(rough, allowances):
            return dataclasses.replace(rough, verdict=Verdict.INCONCLUSIVE, note=advice.TWO_RUNS)
        note = f"Rounding broke the bound in the problem's precision; this is float64. {note}"
    diverged = max(rough.diverged, careful.diverged)
    return dataclasses.replace(careful, diverged=diverged, note=note.strip())


def _is_explained(rough: Check, allowances: rounding.Allowances) -> bool:
    """Whether errors the size of the problem's rounding can carry float64 runs as far.

    If not, a step of the user's takes another branch in float64, and is another method.
    """
    if not allowances.wide.method.has_own_code:
        return True
    assert rough.lower is not None
    return rough.lower <= allowances.highest_by_rounding(rough.trials) + rough.allowance


def describe(problem: Problem) -> dict[str, Any]:
    """A problem, for the record of a result."""
    loss = problem.loss
    leaves = jax.tree.leaves(problem.w0)
    return {
        "loss": getattr(loss, "name", getattr(loss, "__name__", type(loss).__name__)),
        "rows": problem.size,
        "dimension": sum(leaf.size for leaf in leaves),
        "domain": repr(problem.domain),
        "dtype": str(leaves[0].dtype),
        "backend": devices.platform_of(jax.tree.leaves(problem)),
    }


def _all_met(supports: dict[str, Support]) -> bool:
    return all(support.met for support in supports.values())


def _not_run(request: Request, supports: dict[str, Support], record: dict[str, Any]) -> Report:
    name = next(name for name, support in supports.items() if not support.met)
    note = f"Not run, since the hypothesis '{name}' is unmet."
    claim = request.bound.name
    checks = [Check(claim, steps, 0, Verdict.INAPPLICABLE, note=note) for steps in request.horizons]
    return request.report(checks, supports, record)


def _declarations(
    c: Constants, listed: dict[str, Support], request: Request, methods: list[Method]
) -> dict[str, Support]:
    """Ranges and the optimum rest on the user's declarations, listed by the bound or not."""
    problem, declared = c.problem, c.problem.evidence.declared
    leaves_domain = bool(declared & {"lipschitz", "smoothness"}) and any(
        method.reach(problem, steps) is not problem.domain
        for (steps, _), method in zip(request.cases, methods, strict=True)
    )
    tests = {
        "convex": hypotheses.convex,
        "lipschitz": hypotheses.lipschitz_everywhere if leaves_domain else hypotheses.lipschitz,
        "smoothness": hypotheses.smooth_everywhere if leaves_domain else hypotheses.smooth,
        "noise": hypotheses.bounded_variance,
    }
    if c.mu:
        tests["strong_convexity"] = hypotheses.strongly_convex
    untested = [
        test for name, test in tests.items() if name in declared and test.name not in listed
    ]
    found = {test.name: test(c) for test in untested}
    if "loss_range" in declared:
        found["range of the loss"] = evidence.declared(problem, "loss_range", c.key)
    if problem.exact_risk and not problem.source.is_built_on_optimum:
        found["exact risk"] = evidence.exact_risk(problem, c.key)
    if problem.source.loss_survey.custom_rule and hypotheses.convex(c).met:
        found["custom derivative"] = evidence.custom_rule(problem, c.key)
    return found
