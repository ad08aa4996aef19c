"""How far the start lies from the minimiser, and how large the domain is."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from jaxconvex.worstcase.classes.points import STAR, Part, Points, terms
from jaxconvex.worstcase.classes.sets import Composite
from jaxconvex.worstcase.classes.written import Written
from jaxconvex.worstcase.sdp.forms import AtMost, Labelled, Row, row, square


def near_start(point: Any, start: Any, *, B: Any) -> AtMost:
    """The assumption on the start."""
    return AtMost(square(start - point), B**2)


def small_excess(excess: Any, *, gap: Any) -> AtMost:
    """The assumption on the start's excess."""
    return AtMost(excess, gap)


def limited_start(measure: Any) -> AtMost:
    """The user's assumption on the start."""
    return AtMost(measure, 1)


def within_diameter(u: Any, v: Any, *, D: Any) -> AtMost:
    """The assumption on the domain."""
    return AtMost(square(u - v), D**2)


class NearMinimiser(Part):
    assumption = "The start is within {B} of {x*}."

    def rows(self, points: Points) -> Iterator[Row]:
        yield row(near_start, STAR.x, points.start.x)


@dataclasses.dataclass(frozen=True)
class SmallExcess(Part):
    composite: Composite
    assumption = "The excess risk of the start is at most {gap}."

    def rows(self, points: Points) -> Iterator[Row]:
        excess = self.composite.excess(points, points.start_coefficients)
        yield row(small_excess, Labelled(points.start.x, excess))


@dataclasses.dataclass(frozen=True)
class UsersStart(Part):
    """Its f is the whole risk."""

    written: Written
    composite: Composite
    assumption = "The start meets the user's assumption, as it is stated below."

    def rows(self, points: Points) -> Iterator[Row]:
        if self.written.uses(".g"):
            self.composite.check_gradient_norm()
        start = points.mean_at(points.start_coefficients)
        star = terms(STAR)
        risk = star.f + self.composite.excess(points, points.start_coefficients)
        measure = self.written.at(p=start._replace(f=risk), star=star)
        yield row(limited_start, Labelled(points.start.x, measure))


class BoundedDomain(Part):
    assumption = "The whole domain is within {B} of the start."

    def rows(self, points: Points) -> Iterator[Row]:
        for point in [member.x for member in points.results] + points.kept_inside:
            yield row(near_start, point, points.start.x)


class Diameter(Part):
    assumption = "No two points of the domain are more than {D} apart."

    def rows(self, points: Points) -> Iterator[Row]:
        members = [STAR.x, *(u.x for u in (*points.given, *points.results)), *points.kept_inside]
        return (row(within_diameter, u, v) for u, v in itertools.combinations(members, 2))
