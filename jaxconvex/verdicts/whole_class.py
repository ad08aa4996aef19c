"""Verifying a bound on every problem of a class."""

import dataclasses
import math
from typing import Any, NamedTuple

from jax import Array

from jaxconvex.claims.bound import Bound
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.verdicts import classes
from jaxconvex.verdicts.classes import ClassConstants, NoClass, Scope
from jaxconvex.verdicts.one_problem import on_problem
from jaxconvex.verdicts.report import Check, Report, Verdict
from jaxconvex.verdicts.request import Request
from jaxconvex.verdicts.worst import (
    QUANTITIES,
    Stops,
    Study,
    UncontrolledNoise,
    checked_horizon,
    not_covered,
    refuse_stopping,
)
from jaxconvex.worstcase.family import ProblemClass

TIE = 1e-6
"""A proof may exceed the bound by this part of it, since a solver cannot show an exact tie."""

_NEAR_MISS = 1e-3
"""A proof that exceeds the bound by a smaller part may only be short of digits."""

_PROVED = f"Proved for the whole class at these horizons and constants, to a relative {TIE:g}."

_NO_PENALTY = (
    "That class has no penalty. The hypotheses allow one, and with one the claim may be false: add "
    "jc.hypotheses.no_penalty."
)


class _Case(NamedTuple):
    """The claim at one horizon and one set of constants."""

    study: Study
    limit: float

    def share(self, value: float) -> float:
        """How far a value is over the bound, as a part of the bound."""
        return (value - self.limit) / (abs(self.limit) or 1e-300)


def on_class(request: Request, family: ProblemClass | None) -> Report:
    """With no `family`, the class is read from the hypotheses and tried at several constants."""
    bound = request.bound
    for steps in request.horizons:
        checked_horizon(steps)
    refuse_stopping(bound.method if request.method is None else request.method)
    try:
        if bound.quantity not in QUANTITIES:
            raise NoClass(not_covered(bound.quantity))
        scope = classes.read(request) if family is None else classes.within(request, family)
        scope, cases = _all_cases(request, scope)
        checks = [
            dataclasses.replace(_check(request, scope, same), step_size=size)
            for (_, size), same in zip(request.cases, cases, strict=True)
        ]
    except (NoClass, UncontrolledNoise) as cause:
        verdict = cause.verdict if isinstance(cause, NoClass) else Verdict.INCONCLUSIVE
        note = f"Not decided: {cause}".rstrip(".") + "."
        checks = [Check(bound.name, steps, 0, verdict, note=note) for steps, _ in request.cases]
        return request.report(checks, {}, {"class": str(family or "none could be studied")})
    supports = {hypothesis.name: Support("assumed") for hypothesis in bound.hypotheses}
    record: dict[str, Any] = {
        "class": scope.describe(),
        "methods": [check.worst.method for check in checks],
    }
    if len(scope.families) > 1:
        record["constants"] = [check.worst.family._constants() for check in checks]
    return request.report(checks, supports, record)


def proved_ratio(bound: Bound, steps: int, key: Array) -> float | None:
    """What is proved of a claim's worst case, over its value, at one set of constants.

    None if its class cannot be expressed, or there is no proof. No instance is built.
    """
    request = Request(bound, horizons=[steps], sizes=[None], key=key)
    if bound.quantity not in QUANTITIES or "convex" not in classes.traits(bound):
        return None
    try:
        scope = classes.read(request)
        scope = dataclasses.replace(scope, families=scope.families[:1])
        _, [[case]] = _all_cases(request, scope)
    except (NoClass, Stops):
        return None
    return case.study.upper / case.limit if case.study.proof else None


def _all_cases(request: Request, scope: Scope) -> tuple[Scope, list[list[_Case]]]:
    """For each check. A penalty is left out if it is only implied, and stands in a proof's way."""

    def cases(scope: Scope) -> list[list[_Case]]:
        return [
            [_case(request, scope, family, steps, size) for family in scope.families]
            for steps, size in request.cases
        ]

    if scope.penalty_is_implied:
        with_penalty = scope.with_penalty()
        found = cases(with_penalty)
        if all(same[0].study.proof for same in found):
            return with_penalty, found
    return scope, cases(scope)


def _case(
    request: Request, scope: Scope, family: ProblemClass, steps: int, size: float | None
) -> _Case:
    bound = request.bound
    for_formula, for_method = (ClassConstants(family, request.key) for _ in range(2))
    limit = request.limit(for_formula, steps)
    method = request.chosen(for_method, steps, size, draws=family._bounds_noise)
    refuse_stopping(method)
    if not math.isfinite(limit):
        raise NoClass(f"its formula is not finite at {steps} steps", Verdict.INAPPLICABLE)
    try:
        study = Study(method, family, steps, bound.quantity, request.key, scope.gap)
    except ValueError as refusal:
        raise NoClass(f"the method does not run on the whole class ({refusal})") from None

    asked = study.linear.constants_asked()  # It traces the step, which may read `for_method` too.
    if not scope.is_given:
        study.reason = study.reason or classes.conflated(for_formula.read, for_method.read | asked)
    if left_open := for_formula.left_open | for_method.left_open:
        study.reason = f"the claim reads c.{min(left_open)}, which the class leaves open"
    if bound.kind != "expectation" and method.sampling and family.sigma > 0:
        study.reason = (
            "the method draws rows, and a proof in expectation is not one for single runs"
        )
    return _Case(study, limit)


def _check(request: Request, scope: Scope, cases: list[_Case]) -> Check:
    """The verdict at one horizon, with the figures of the constants that come off worst."""
    for case in cases:
        if TIE < case.share(case.study.upper) < _NEAR_MISS:
            case.study.sharpen()
    cases = sorted(cases, key=lambda case: -round(min(case.share(case.study.upper), 1e9), 5))
    unproved = [case for case in cases if not case.share(case.study.upper) <= TIE]
    if not unproved and cases[0].study.worst.proof:
        note = f"{_PROVED} {_NO_PENALTY}" if scope.penalty_is_implied else _PROVED
        return _figures(request, cases[0], Verdict.HOLDS, note)

    unproved = unproved or cases
    objections = {}
    for case in unproved:
        study = case.study
        # Where the claim reads more than the class gives, only the instance knows the bound.
        if case.share(study.worst.lower) > TIE or study.proof is None:
            plain = _on_instance(request, study)
            if plain.verdict == Verdict.VIOLATED:
                note = "It is violated on the instance checks[i].worst.problem."
                found = _figures(request, case, Verdict.VIOLATED, note)
                return dataclasses.replace(found, bound=plain.bound)
            objections[id(case)] = plain.note
    case = max(unproved, key=lambda case: case.share(case.study.worst.lower))
    worst = case.study.worst
    if case.share(worst.lower) > TIE:
        why = objections[id(case)] or "It lies within that check's allowance for rounding."
        note = f"An instance exceeds the bound, but verify on it does not agree. {why}"
    elif worst.proof:
        note = "The bound lies between the worst instance found and what could be proved."
    else:
        note = f"No instance found breaks the bound, and there is no proof: {worst.reason}."
    return _figures(request, case, Verdict.INCONCLUSIVE, note)


def _on_instance(request: Request, study: Study) -> Check:
    """What plain `verify` says on the worst problem found."""
    size = request.sizes[0]
    share = request.error / len(request.cases) / len(classes.CONSTANTS)
    method = request.method if size is None else study.method
    plain = dataclasses.replace(
        request, horizons=[study.steps], sizes=[None], method=method, error=share, approximate=False
    )
    return on_problem(plain, study.worst.problem).checks[0]


def _figures(request: Request, case: _Case, verdict: Verdict, note: str) -> Check:
    worst = case.study.worst
    return Check(
        claim=request.bound.name,
        steps=worst.steps,
        trials=worst.trials,
        verdict=verdict,
        bound=case.limit,
        estimate=worst.lower,
        lower=worst.lower,
        upper=worst.upper,
        allowance=TIE * abs(case.limit),
        note=note,
        worst=worst,
    )
