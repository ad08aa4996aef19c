"""Verifying a bound on every problem of a class."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from jax import Array

from jaxconvex.claims.bound import Bound
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.verdicts.cases import NEAR_MISS, TIE, Case, Claim
from jaxconvex.verdicts.classes import Classes, NoClass, Place, traits
from jaxconvex.verdicts.exploring import Explorer, explored
from jaxconvex.verdicts.lower import UncontrolledNoise
from jaxconvex.verdicts.one_problem import on_problem
from jaxconvex.verdicts.report import Check, Report, Verdict
from jaxconvex.verdicts.request import Request
from jaxconvex.verdicts.study import (
    QUANTITIES,
    Stops,
    checked_horizon,
    not_covered,
    refuse_stopping,
)
from jaxconvex.verdicts.sweep import listed
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.worstcase.classes.family import ProblemClass

_MOST_ATTEMPTS = 4
"""At how many sets of constants an instance is built, to refute the claim at one horizon."""

_PROVED = "Proved for the whole class within the scope stated, in any dimension."

_LEFT_OUT = "It leaves out constants at which the solver cannot tell the worst case from the bound."

_PENALTY = "The hypotheses allow a penalty: if you mean none, add jc.hypotheses.no_penalty."


class _Finding(NamedTuple):
    """A check, the case whose figures it shows, and the places at which the claim was proved."""

    check: Check
    case: Case
    proved: list[Place]


def on_class(request: Request, family: ProblemClass | None) -> Report:
    """With no `family`, the class is that of the hypotheses, and its constants are swept."""
    bound = request.bound
    for steps in request.horizons:
        checked_horizon(steps)
    refuse_stopping(bound.method_rule(request.method))

    def judge_all(explorer: Explorer) -> tuple[Classes, list[_Finding]]:
        return explorer.classes, [_judge(explorer, *case) for case in request.cases]

    try:
        if bound.quantity not in QUANTITIES:
            raise NoClass(not_covered(bound.quantity))
        classes, findings = explored(Claim(request), family, judge_all)
    except (NoClass, UncontrolledNoise) as cause:
        verdict = cause.verdict if isinstance(cause, NoClass) else Verdict.INCONCLUSIVE
        note = f"Not decided: {cause}".rstrip(".") + "."
        checks = [Check(bound.name, steps, 0, verdict, note=note) for steps, _ in request.cases]
        return request.report(checks, {}, {"class": str(family or "none could be studied")})
    checks = [
        dataclasses.replace(finding.check, step_size=size)
        for finding, (_, size) in zip(findings, request.cases, strict=True)
    ]
    supports = {hypothesis.name: Support("assumed") for hypothesis in bound.hypotheses}
    record: dict[str, Any] = {
        "class": classes.describe(),
        "methods": [check.worst.method for check in checks],
    }
    if family is None:
        record["constants"] = [
            finding.case.study.family.describe_constants() for finding in findings
        ]
    return request.report(checks, supports, record | _scope(classes, findings))


class Proved(NamedTuple):
    """The largest proved worst case over the bound, and the constants that it covers."""

    ratio: float
    scope: str


def proved_ratio(bound: Bound, steps: int, key: Array) -> Proved | None:
    """None if the claim's class cannot be expressed, or there is no proof. No instance is built."""
    if bound.quantity not in QUANTITIES or "convex" not in traits(bound):
        return None

    def largest(explorer: Explorer) -> Proved | None:
        cases = []
        for case in explorer.grid(steps, None):
            if case.is_unresolved:
                continue
            if case.study.proof is None:
                return None
            cases.append(case)
        if not cases:
            return None
        scope = explorer.classes.scope([case.place for case in cases])
        cases += explorer.refined(cases, steps, None)
        return Proved(1 + max(case.excess for case in cases), scope)

    try:
        return explored(Claim(Request(bound, [steps], [None], key)), None, largest)
    except (NoClass, Stops):
        return None


def _judge(explorer: Explorer, steps: int, size: float | None) -> _Finding:
    """The verdict at one horizon, with the figures of the constants that come off worst."""
    refuter = _Refuter(explorer.claim.request)
    cases: list[Case] = []
    for case in explorer.grid(steps, size):
        cases.append(case)
        if case.study.proof is None and len(cases) == 1 and not case.is_unresolved:
            others = explorer.scattered(steps, size, case.study.reason)
            return refuter.first([case]) or refuter.first(others) or refuter.undecided()
        is_clearly_over = case.excess > NEAR_MISS and not case.is_unresolved
        if is_clearly_over and not refuter.tried and (found := refuter.first([case])):
            return found

    resolved = [case for case in cases if not case.is_unresolved] or list(cases)
    proved = [case.place for case in resolved]
    resolved += explorer.refined(resolved, steps, size)
    # Of cases that tie, the first has the most ordinary constants.
    closest = sorted(resolved, key=lambda case: -round(min(case.excess, 1e9), 5))
    unproved = [case for case in closest if not case.is_proved]
    if not unproved and closest[0].study.worst.proof:
        note = _PROVED if len(proved) == len(cases) else f"{_PROVED} {_LEFT_OUT}"
        check = _figures(explorer.claim.request, closest[0], Verdict.HOLDS, note)
        return _Finding(check, closest[0], proved)
    with_proof_first = sorted(unproved or closest[:1], key=lambda case: case.study.proof is None)
    return refuter.first(with_proof_first) or refuter.undecided()


class _Refuter:
    """Builds instances for one check, and believes only what plain `verify` says of them.

    Attributes:
        tried: For each case that was not refuted, what stood in the way.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.tried: dict[Case, str] = {}

    def first(self, cases: Iterable[Case]) -> _Finding | None:
        """The first of these cases that an instance violates."""
        for case in cases:
            if len(self.tried) == _MOST_ATTEMPTS:
                break
            if case not in self.tried and (check := self._attempt(case)):
                return _Finding(check, case, [])
        return None

    def undecided(self) -> _Finding:
        """With the figures of the case whose instance came closest."""
        case = max(self.tried, key=lambda case: case.share(case.study.worst.lower))
        note, point = self.tried[case], case.place.point
        if point and point.values:
            note = f"{note} That is at {listed(point.named)}."
        return _Finding(self._shown(case, Verdict.INCONCLUSIVE, note), case, [])

    def _attempt(self, case: Case) -> Check | None:
        worst = case.study.worst
        exceeds = case.share(worst.lower) > TIE
        if worst.proof and not exceeds:
            self.tried[case] = (
                "The bound lies between the worst instance found and what could be proved."
            )
            return None
        # Where the claim reads more than the class gives, only the instance knows the bound.
        plain = self._on_instance(case)
        if plain.verdict == Verdict.VIOLATED:
            note = "It is violated on the instance checks[i].worst.problem."
            return dataclasses.replace(self._shown(case, Verdict.VIOLATED, note), bound=plain.bound)
        note = f"No instance found breaks the bound, and there is no proof: {worst.reason}."
        if exceeds:
            why = plain.note or "It lies within that check's allowance for rounding."
            note = f"An instance exceeds the bound, but verify on it does not agree. {why}"
        self.tried[case] = note
        return None

    def _on_instance(self, case: Case) -> Check:
        request, study = self.request, case.study
        plain = dataclasses.replace(
            request,
            horizons=[study.steps],
            sizes=[None],
            method=request.method if request.sizes[0] is None else study.method,
            error=request.error / len(request.cases) / _MOST_ATTEMPTS,
            approximate=False,
        )
        return on_problem(plain, study.worst.problem).checks[0]

    def _shown(self, case: Case, verdict: Verdict, note: str) -> Check:
        worst = case.study.worst
        blames_penalty = worst.problem.penalty is not None or "penalty" in (worst.reason or "")
        if case.place.point is not None and worst.family.penalty and blames_penalty:
            note = f"{note} {_PENALTY}"
        return _figures(self.request, case, verdict, note)


def _figures(request: Request, case: Case, verdict: Verdict, note: str) -> Check:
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


def follows_from(check: Check, worst: WorstCase) -> bool:
    """Whether a stored check has the figures of this worst case, and a verdict that they allow."""
    figures = check.steps, check.trials, check.estimate, check.lower, check.upper
    if figures != (worst.steps, worst.trials, worst.lower, worst.lower, worst.upper):
        return False
    if check.bound is None:
        return False
    if check.verdict == Verdict.HOLDS:
        return worst.upper - check.bound <= TIE * abs(check.bound)
    return check.verdict != Verdict.VIOLATED or worst.upper > check.bound


def _scope(classes: Classes, findings: list[_Finding]) -> dict[str, Any]:
    """For the record: the horizons at which every check holds, and the constants of each."""
    by_horizon: dict[Any, list[Place]] = {}
    for check, _, proved in findings:
        so_far = by_horizon.get(check.steps, proved)
        by_horizon[check.steps] = [place for place in so_far if place in proved]
    by_horizon = {steps: places for steps, places in by_horizon.items() if places}
    if not by_horizon:
        return {}
    first, *others = by_horizon.values()
    shared = [place for place in first if all(place in places for places in others)]
    groups = {", ".join(map(str, by_horizon)): shared} if shared else by_horizon
    text = "; ".join(f"at T = {steps}, {classes.scope(places)}" for steps, places in groups.items())
    if any(found.case.study.proof.run.for_vectors for found in findings if found.proved):  # type: ignore[union-attr]
        text += ", for weights that are vectors"
    ratios = {
        str(steps): [place.point.named for place in places if place.point and place.point.values]
        for steps, places in by_horizon.items()
    }
    return {"scope": f"{text} (to a relative {TIE:.0e})".replace("e-0", "e-"), "ratios": ratios}
