"""Verifying a bound on every problem of a class, for every T."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxconvex.core import arguments
from jaxconvex.methods.base import Method
from jaxconvex.verdicts.cases import NEAR_MISS, TIE, Case
from jaxconvex.verdicts.classes import NoClass, Place
from jaxconvex.verdicts.exploring import Explorer
from jaxconvex.verdicts.findings import Refuter, Ruling, judged
from jaxconvex.verdicts.rates import Rate
from jaxconvex.verdicts.report import Check, Verdict
from jaxconvex.verdicts.sweep import listed
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.rates.horizon import (
    HORIZON,
    NeedsNumber,
    Symbolic,
    called_with_symbol,
    rational,
)
from jaxconvex.worstcase.rates.proof import RateProof
from jaxconvex.worstcase.rates.rating import TooWeak
from jaxconvex.worstcase.rates.signs import Expr
from jaxconvex.worstcase.tracing.recording import TooLarge

_READ_AT = 2
"""The horizon at which the claim is run with units, and its method is run for real."""

_COMPARED_AT = (1, 3, 7, 100, 10_001)
"""Horizons at which the formula and the method must be what they were with a symbol."""

_SHORT, _LONG = (1, 2, 4, 8), (300, 3000, 30_000)
"""Where a claim that is not proved is tried: by its worst case, and on simple problems."""

_PROVED = "Proved for the whole class within the scope stated, in any dimension, by a potential."


class Attempted(NamedTuple):
    """At one place. Where the claim has no rate, there is a reason, and may be a weaker proof."""

    case: Case
    rate: Rate | None = None
    reason: str = ""
    weaker: RateProof | None = None


def proofs(explorer: Explorer, size: float | None) -> Iterator[Attempted]:
    """At each place where the claim says something, up to the first that has none."""
    formulas = {}
    for place in explorer.classes.places(explorer.claim.is_met):
        explorer.claim.limit(place, _READ_AT)
        explorer.check_usage()
        formulas[_name(place)] = _formula(explorer, place)
    for case in explorer.grid(_READ_AT, size):
        outcome = _proved(explorer, case, formulas.pop(_name(case.place)), size)
        yield outcome
        if outcome.rate is None:
            return
    if not all(formula is None for formula in formulas.values()):
        raise NoClass(f"its formula is not finite at {_READ_AT} steps, but is at others")


def _name(place: Place) -> Any:
    return tuple(place.constants.items())


def _formula(explorer: Explorer, place: Place) -> Expr | None:
    """The claim's value in `HORIZON`, or None if it is never finite."""
    claim = explorer.claim

    def value(horizon: Symbolic) -> Any:
        def exact(number: Any) -> Any:
            is_plain = isinstance(number, float) and math.isfinite(number)
            return Symbolic.of(rational(number), horizon.ledger) if is_plain else number

        try:
            found, _ = claim.value(place, horizon, exact)
        except ZeroDivisionError:
            return rational(math.inf)
        return horizon.formula_of(found)

    try:
        formula = called_with_symbol(value)
    except NeedsNumber as refusal:
        raise NoClass(f"for every T, the formula {refusal}") from None
    for steps in _COMPARED_AT:
        plain, exact = claim.limit(place, steps), formula.evalf(20, subs={HORIZON: steps})
        are_alike = not math.isfinite(plain)
        if exact.is_real and exact.is_finite:
            are_alike = math.isclose(plain, exact, rel_tol=1e-7, abs_tol=1e-280)
        if not are_alike and abs(plain) != math.inf:
            raise NoClass(f"the formula gives another value at T = {steps} when T is a symbol")
    is_infinite = formula.has(*map(rational, (math.inf, math.nan)), rational(1) / 0)
    return None if is_infinite else formula


def _method(explorer: Explorer, place: Place, size: float | None) -> Method:
    """The claim's method, whose numbers may be `Symbolic`."""
    made = functools.partial(explorer.claim.method, place, size=size)
    try:
        method = called_with_symbol(made)
    except NeedsNumber as refusal:
        raise NoClass(f"for every T, the function that makes the method {refusal}") from None
    for steps in _COMPARED_AT:
        try:
            plain, exact = (_numbers(one, steps) for one in (made(steps), method))
        except (ArithmeticError, ValueError) as refusal:
            raise NoClass(f"the method cannot be made at T = {steps} ({refusal})") from None
        if plain.shape != exact.shape or not np.allclose(plain, exact, rtol=1e-6, atol=0):
            raise NoClass(f"the method has other numbers at T = {steps} when T is a symbol")
    return method


def _numbers(method: Method, steps: int) -> np.ndarray:
    """All of its own, at one horizon."""
    leaves = (
        complex(leaf.formula.subs(HORIZON, steps)) if isinstance(leaf, Symbolic) else leaf
        for leaf in jax.tree.leaves(method)
        if not arguments.is_key(leaf)
    )
    return np.concatenate([[], *map(np.ravel, leaves)])


def _proved(explorer: Explorer, case: Case, formula: Expr | None, size: float | None) -> Attempted:
    study, method = case.study, _method(explorer, case.place, size)
    if study.proof is None:
        return Attempted(case, reason=str(study.reason))
    if case.excess > NEAR_MISS or formula is None:
        return Attempted(case, reason=f"it could not be proved even at T = {_READ_AT}")
    rating = study.rating(method)
    try:
        proof: RateProof = study.vouched(rating.proving(formula))
    except TooWeak as weak:
        return Attempted(case, reason=str(weak), weaker=weak.proof)
    except Obstacle as obstacle:
        return Attempted(case, reason=str(obstacle))
    if fault := explorer.claim.fault_in(proof, case.place):
        return Attempted(case, reason=fault)
    return Attempted(case, Rate.of(study, proof, None, rating.slowest, repr(method)))


def judged_for_all(explorer: Explorer, size: float | None) -> Ruling:
    """The verdict for every T. If it is "violated", its check is that of one horizon."""
    name = explorer.claim.bound.name
    outcomes = list(proofs(explorer, size))
    first, last = outcomes[0], outcomes[-1]
    if last.rate:
        check = Check(name, None, 0, Verdict.HOLDS, note=_PROVED, worst=first.rate)
        return Ruling(check, first.case, [outcome.case.place for outcome in outcomes])
    for found in _attempts(explorer, last, size):
        if found and found.check.verdict == Verdict.VIOLATED:
            return found
    note = f"No instance found breaks the bound, and there is no proof for every T: {last.reason}."
    if (point := last.case.place.point) and point.values:
        note = f"{note} That is at {listed(point.named)}."
    return Ruling(Check(name, None, 0, Verdict.INCONCLUSIVE, note=note), last.case, [])


def _attempts(explorer: Explorer, failed: Attempted, size: float | None) -> Iterator[Ruling | None]:
    """Findings at single horizons. A search is slow, so a method with no proof gets only one."""
    claim, place = explorer.claim, failed.case.place
    horizons = _SHORT if failed.case.study.proof else _SHORT[-2:-1]
    # The error level is shared with every horizon that may be tried.
    request = dataclasses.replace(claim.request, error=claim.request.error / len(_SHORT + _LONG))
    for steps in horizons:
        try:
            yield judged(explorer, request, steps, size)
        except (NoClass, TooLarge):
            continue
    for steps in _LONG:
        if failed.weaker and failed.weaker.upper(steps) <= claim.limit(place, steps) * (1 + TIE):
            continue
        try:
            case = claim.case(place, steps, size, "the horizon is long")
        except (NoClass, ValueError):
            continue
        yield Refuter(request).first([case] if case else [])
