"""How far the start lies from the minimiser, and from the rest of the domain."""

from collections.abc import Iterator
from typing import Any

from jaxconvex.worstcase.classes.points import STAR, Part, Points
from jaxconvex.worstcase.sdp.forms import AtMost, Row, row, square


def near_start(point: Any, start: Any, *, B: Any) -> AtMost:
    """The assumption on the start."""
    return AtMost(square(start - point), B**2)


class NearMinimiser(Part):
    assumption = "The start is within {B} of {x*}."

    def rows(self, points: Points) -> Iterator[Row]:
        yield row(near_start, STAR.x, points.start.x)


class BoundedDomain(Part):
    assumption = "The whole domain is within {B} of the start."

    def rows(self, points: Points) -> Iterator[Row]:
        for point in [step.x for step in points.steps] + points.kept_inside:
            yield row(near_start, point, points.start.x)
