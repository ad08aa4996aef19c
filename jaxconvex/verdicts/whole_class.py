"""Verifying a bound on every problem of a class."""

import dataclasses
from typing import Any, NamedTuple

from jax import Array

from jaxconvex.claims.bound import Bound
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.verdicts.cases import TIE, Claim
from jaxconvex.verdicts.classes import Classes, NoClass, Place, traits
from jaxconvex.verdicts.exploring import Explorer, explored
from jaxconvex.verdicts.findings import Ruling, judged
from jaxconvex.verdicts.lower import UncontrolledNoise
from jaxconvex.verdicts.rates import Rate
from jaxconvex.verdicts.report import Check, Report, Verdict
from jaxconvex.verdicts.request import Request
from jaxconvex.verdicts.study import Stops, refuse_stopping
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.tracing.recording import TooLarge


def on_class(request: Request, family: ProblemClass | None) -> Report:
    """With no `family`, the class is that of the hypotheses, and its constants are swept."""
    bound = request.bound
    refuse_stopping(bound.method_rule(request.method))

    def judge(explorer: Explorer, steps: int | None, size: float | None) -> Ruling:
        if steps is not None:
            return judged(explorer, request, steps, size)
        from jaxconvex.verdicts.every_horizon import judged_for_all  # It brings in SymPy.

        return judged_for_all(explorer, size)

    def judge_all(explorer: Explorer) -> tuple[Classes, list[Ruling]]:
        return explorer.classes, [judge(explorer, *case) for case in request.cases]

    try:
        classes, findings = explored(Claim(request, is_swept=family is None), family, judge_all)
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
        "methods": [check.worst.method for check in checks if check.worst],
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
    if "convex" not in traits(bound):
        return None

    def largest(explorer: Explorer) -> Proved | None:
        cases = []
        if any(place.family.n for place in explorer.classes.places(explorer.claim.is_met)):
            return None  # A tree of runs is solved only for a few steps.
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
    except (NoClass, Stops, TooLarge):
        return None


def scope_for_all(bound: Bound, key: Array) -> str | None:
    """The constants at which a claim is proved for every T, if it is at all that are swept."""
    from jaxconvex.verdicts.every_horizon import proofs

    def scope(explorer: Explorer) -> str | None:
        found = list(proofs(explorer, None))
        places = [one.case.place for one in found]
        return explorer.classes.scope(places) if found[-1].rate else None

    try:
        return explored(Claim(Request(bound, [None], [None], key)), None, scope)
    except (NoClass, Stops, TooLarge):
        return None


def follows_from(check: Check, worst: WorstCase | Rate) -> bool:
    """Whether a stored check has the figures of this worst case, and a verdict that they allow."""
    if isinstance(worst, Rate):
        return check.steps is None and worst.proof is not None
    figures = check.steps, check.trials, check.estimate, check.lower, check.upper
    if figures != (worst.steps, worst.trials, worst.lower, worst.lower, worst.upper):
        return False
    if check.bound is None:
        return False
    if check.verdict == Verdict.HOLDS:
        return worst.upper - check.bound <= TIE * abs(check.bound)
    return check.verdict != Verdict.VIOLATED or worst.upper > check.bound


def _scope(classes: Classes, findings: list[Ruling]) -> dict[str, Any]:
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
    if None in by_horizon:
        text = f"for every T, {classes.scope(shared)}".replace(", for every", ",", 1)
    else:
        scopes = (f"at T = {steps}, {classes.scope(places)}" for steps, places in groups.items())
        text = "; ".join(scopes)
    runs = (run for found in findings if found.proved for run in found.check.worst.proof.runs)
    if any(run.for_vectors for run in runs):
        text += ", for weights that are vectors"
    ratios = {
        str(steps or "all"): [
            place.point.named for place in places if place.point and place.point.values
        ]
        for steps, places in by_horizon.items()
    }
    accuracy = "exact proof" if None in by_horizon else f"to a relative {TIE:.0e}"
    return {"scope": f"{text} ({accuracy})".replace("e-0", "e-"), "ratios": ratios}
