"""Verifying a bound on one problem."""

import dataclasses
import math
from typing import Any

import jax

from jaxconvex.claims import hypotheses
from jaxconvex.claims.constants import Constants
from jaxconvex.core import devices
from jaxconvex.counterexamples import evidence
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.methods.base import Method
from jaxconvex.methods.schedules import first_size
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts.judging import Judge
from jaxconvex.verdicts.measuring import Experiment
from jaxconvex.verdicts.report import Check, Report, Verdict
from jaxconvex.verdicts.request import Request


def on_problem(request: Request, problem: Problem) -> Report:
    """Check the hypotheses, run the method at each horizon, and judge the runs."""
    bound, c = request.bound, Constants(problem, request.key)
    record = describe(problem)
    supports = bound._supports(c)
    if not _all_met(supports):
        return _not_run(request, supports, record)

    limits = {steps: request.limit(c, steps) for steps in request.horizons}
    if undefined := [steps for steps, limit in limits.items() if not math.isfinite(limit)]:
        detail = f"its formula is not finite on this problem at {undefined[0]:,} steps"
        return _not_run(request, supports | {"finite bound": Support("unmet", detail)}, record)

    draws = problem.source.is_random
    methods = [request.chosen(c, steps, size, draws=draws) for steps, size in request.cases]
    record["methods"] = list(map(repr, methods))
    record["steps vary"] = any(m.step_sizes and not m.step_sizes._is_constant for m in methods)
    if bound.pose is None:
        supports |= _declarations(c, supports, request, methods)
    if not _all_met(supports):
        return _not_run(request, supports, record)

    posed = c if bound.pose is None else Constants(bound.pose(c), request.key)
    tol = min(1e-6, *(1e-4 * abs(limit) or 1e-14 for limit in limits.values()))
    gauge = bound.quantity._gauge(posed, max(tol, 1e-300))
    checks = []
    for (steps, size), method in zip(request.cases, methods, strict=True):
        judge = Judge(
            bound=bound,
            limit=limits[steps],
            experiment=Experiment(gauge, posed.problem, method, steps, request.key),
            error=request.error / (2 * len(methods)),
            n=request.n,
            approximate=request.approximate,
            stop_early=request.stop_early,
        )
        check = judge.check()
        if size is None and method.step_sizes:
            size = float(first_size(method.step_sizes, posed.problem, steps))
        checks.append(dataclasses.replace(check, step_size=size))
    return request.report(checks, supports, record, gauge.best)


def describe(problem: Problem) -> dict[str, Any]:
    """A problem, for the record of a result."""
    loss = problem.loss
    return {
        "loss": getattr(loss, "name", getattr(loss, "__name__", type(loss).__name__)),
        "rows": problem.size,
        "dimension": sum(leaf.size for leaf in jax.tree.leaves(problem.w0)),
        "domain": repr(problem.domain),
        "dtype": str(jax.tree.leaves(problem.w0)[0].dtype),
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
