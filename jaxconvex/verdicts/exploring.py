"""Seeking a proof at each place of a sweep, and between them where the claim nearly fails."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import TypeVar

from jaxconvex.verdicts.cases import TIE, Case, Claim
from jaxconvex.verdicts.classes import Classes, NoClass, Place, classes_of, traits
from jaxconvex.verdicts.report import Verdict
from jaxconvex.verdicts.sweep import Point
from jaxconvex.worstcase.classes.family import ProblemClass

T = TypeVar("T")

_MOST_PEAKS = 3
"""How many local maxima of the worst case over the bound are refined."""

_REFINEMENTS = 8
"""How many more proofs each of them is given."""


class _Outgrown(Exception):
    """The claim has read a constant, or dropped a unit, for which the sweep did not allow."""


def explored(claim: Claim, family: ProblemClass | None, work: Callable[["Explorer"], T]) -> T:
    """The result of `work`, begun again whenever the claim is seen to need a wider sweep."""
    while True:
        claim.left_open.clear()  # A wider sweep may give what the last one left open.
        explorer = Explorer(claim, family, classes_of(claim.bound, family, claim.usage))
        try:
            result = work(explorer)
            explorer.check_usage()
            return result
        except _Outgrown:
            continue
        except NoClass:
            if not explorer.is_outgrown:
                raise


@dataclasses.dataclass
class Explorer:
    """A claim, and the classes that allow for all that it has read so far."""

    claim: Claim
    family: ProblemClass | None
    classes: Classes

    @property
    def is_outgrown(self) -> bool:
        return classes_of(self.claim.bound, self.family, self.claim.usage) != self.classes

    def check_usage(self) -> None:
        """Leave the work, if it must begin again."""
        if self.is_outgrown:
            raise _Outgrown

    def grid(self, steps: int, size: float | None) -> Iterator[Case]:
        """The case at each place where the claim says something. There is at least one."""
        places = self.classes.places(self.claim.is_met)
        places = [place for place in places if math.isfinite(self.claim.limit(place, steps))]
        gap = self._gap(places, steps)
        self.check_usage()
        if not places and self.claim.left_open:
            raise NoClass(self.claim.openness())
        if not places:
            raise NoClass(f"its formula is not finite at {steps} steps", Verdict.INAPPLICABLE)
        for place in places:
            if case := self._case(place, steps, size, gap):
                yield case

    def scattered(self, steps: int, size: float | None, reason: str | None) -> Iterator[Case]:
        """A few cases in which only an instance is to be sought."""
        for place in self.classes.scattered():
            if not self.claim.is_met(place.constants):
                continue
            try:
                case = self.claim.case(place, steps, size, self.classes.gap or reason)
            except NoClass:
                continue
            if case:
                yield case

    def refined(self, cases: list[Case], steps: int, size: float | None) -> list[Case]:
        """More cases, about each that comes closer to failing than its two neighbours."""
        excess = {case.place.point: case.excess for case in cases if case.is_proved}
        peaks = [
            (point, sides)
            for point in sorted(filter(None, excess), key=excess.__getitem__, reverse=True)
            for sides in map(point.neighbours, range(len(point.values)))
            if _is_peak(excess[point], [excess.get(side, math.inf) for side in sides])
        ]
        found: list[Case] = []
        for _, (left, right) in peaks[:_MOST_PEAKS]:
            found += self._climbed(left, right, steps, size)
        return found

    def _climbed(self, left: Point, right: Point, steps: int, size: float | None) -> list[Case]:
        from scipy.optimize import minimize_scalar

        found = []

        def room(part: float) -> float:
            place = self.classes.at(left.towards(right, part))
            is_met = self.claim.is_met(place.constants)
            case = self._case(place, steps, size, None) if is_met else None
            if case is None or case.is_unresolved:
                return 1.0
            found.append(case)
            return -min(case.excess, 1e9)

        minimize_scalar(room, bounds=(0, 1), method="bounded", options={"maxiter": _REFINEMENTS})
        return found

    def _case(self, place: Place, steps: int, size: float | None, gap: str | None) -> Case | None:
        case = self.claim.case(place, steps, size, gap)
        self.check_usage()
        return case

    def _gap(self, places: list[Place], steps: int) -> str | None:
        """Why no proof at these places would be one of the claim, if none would."""
        if self.classes.gap or self.family or traits(self.claim.bound) & {"rho", "beta"}:
            return self.classes.gap
        unbounded = dict.fromkeys(["rho", "beta", "risk_beta", "risk_smoothness"], math.inf)
        for place in places:
            bare = place._replace(constants=place.constants | unbounded)
            if self.claim.is_met(bare.constants) and math.isfinite(self.claim.limit(bare, steps)):
                return "the claim assumes neither a Lipschitz nor a smooth loss"
        return None


def _is_peak(height: float, sides: list[float]) -> bool:
    return len(sides) == 2 and max(sides) <= height and min(sides) + 10 * TIE < height
