"""The verdict on a class at one horizon: a proof at each of its constants, or an instance."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from jaxconvex.verdicts.cases import NEAR_MISS, TIE, Case
from jaxconvex.verdicts.classes import Place
from jaxconvex.verdicts.exploring import Explorer
from jaxconvex.verdicts.one_problem import on_problem
from jaxconvex.verdicts.report import Check, Verdict
from jaxconvex.verdicts.request import Request
from jaxconvex.verdicts.sweep import listed

_MOST_ATTEMPTS = 4
"""At how many sets of constants an instance is built, to refute the claim at one horizon."""

_PROVED = "Proved for the whole class within the scope stated, in any dimension."

_LEFT_OUT = "It leaves out constants at which the solver cannot tell the worst case from the bound."

_MAY_BE_EMPTY = "No problem of the class is known, so it may have none."

_CREDIT = "The bound's multiple of the start's excess is taken from every figure."

_PENALTY = "The hypotheses allow a penalty: if you mean none, add jc.hypotheses.no_penalty."


class Ruling(NamedTuple):
    """A check, the case whose figures it shows, and the places at which the claim was proved."""

    check: Check
    case: Case
    proved: list[Place]


def judged(explorer: Explorer, request: Request, steps: int, size: float | None) -> Ruling:
    """The verdict at one horizon, with the figures of the constants that come off worst."""
    refuter = Refuter(request)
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
        if closest[0].study.worst.instance is None:
            note = f"{note} {_MAY_BE_EMPTY}"
        check = _figures(request, closest[0], Verdict.HOLDS, note)
        return Ruling(check, closest[0], proved)
    with_proof_first = sorted(unproved or closest[:1], key=lambda case: case.study.proof is None)
    return refuter.first(with_proof_first) or refuter.undecided()


class Refuter:
    """Builds instances for one check, and believes only what plain `verify` says of them.

    Attributes:
        tried: For each case that was not refuted, what stood in the way.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.tried: dict[Case, str] = {}

    def first(self, cases: Iterable[Case]) -> Ruling | None:
        """The first of these cases that an instance violates."""
        for case in cases:
            if len(self.tried) == _MOST_ATTEMPTS:
                break
            if case not in self.tried and (check := self._attempt(case)):
                return Ruling(check, case, [])
        return None

    def undecided(self) -> Ruling:
        """With the figures of the case whose instance came closest."""
        case = max(self.tried, key=lambda case: case.share(case.study.worst.lower))
        note, point = self.tried[case], case.place.point
        if point and point.values:
            note = f"{note} That is at {listed(point.named)}."
        return Ruling(self._shown(case, Verdict.INCONCLUSIVE, note), case, [])

    def _attempt(self, case: Case) -> Check | None:
        worst = case.study.worst
        exceeds = case.share(worst.lower) > TIE
        if worst.instance is None:
            why = (
                "the proof exceeds the bound"
                if worst.proof
                else f"there is no proof: {worst.reason}"
            )
            self.tried[case] = f"No problem of the class is known, and {why}."
            return None
        if worst.proof and not exceeds:
            self.tried[case] = (
                "The bound lies between the worst instance found and what could be proved."
            )
            return None
        # Where the claim reads more than the class gives, only the instance knows the bound.
        plain = self._on_instance(case)
        if plain.verdict == Verdict.VIOLATED:
            note = "It is violated on the instance checks[i].worst.problem."
            check = self._shown(case, Verdict.VIOLATED, note)
            return (
                check
                if case.study.subject.credit
                else dataclasses.replace(check, bound=plain.bound)
            )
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
        assert study.worst.problem is not None
        return on_problem(plain, study.worst.problem).checks[0]

    def _shown(self, case: Case, verdict: Verdict, note: str) -> Check:
        worst = case.study.worst
        has_penalty = worst.problem is not None and worst.problem.penalty is not None
        blames_penalty = has_penalty or "penalty" in (worst.reason or "")
        if case.place.point is not None and worst.family.penalty and blames_penalty:
            note = f"{note} {_PENALTY}"
        return _figures(self.request, case, verdict, note)


def _figures(request: Request, case: Case, verdict: Verdict, note: str) -> Check:
    worst = case.study.worst
    if case.study.subject.credit:
        note = f"{note} {_CREDIT}"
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
