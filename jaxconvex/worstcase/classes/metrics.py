"""The quantities whose worst case can be bounded."""

import abc
from typing import Any, ClassVar, NamedTuple

from jaxconvex.core.units import LENGTH, SLOPE, VALUE, PhysicalUnits
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, STAR, Feasible, Points, Triple
from jaxconvex.worstcase.classes.sets import Composite
from jaxconvex.worstcase.sdp.forms import Row, row, square


class PerformanceMetric(abc.ABC):
    """A quantity of the answer.

    Attributes:
        name: That of its `Quantity`.
    """

    name: ClassVar[str]
    units: ClassVar[PhysicalUnits]

    @staticmethod
    @abc.abstractmethod
    def of(answer: Triple, star: Triple) -> Any:
        """Its value on a problem with no penalty."""

    def objective(self, points: Points, composite: Composite) -> Row:
        """At least its value. Raises `Obstacle` if the class does not bound it."""
        return row(self.of, points.answer, STAR)


class _Share(NamedTuple):
    h: Any
    weight: Any


class ExcessRisk(PerformanceMetric):
    name = "excess risk"
    units = VALUE

    @staticmethod
    def of(answer: Triple, star: Triple) -> Any:
        return answer.f - star.f

    def objective(self, points: Points, composite: Composite) -> Row:
        shares = [_Share(u.h, weight) for u, weight in composite.shares(points)]
        if not shares:
            return super().objective(points, composite)
        return row(_penalised_excess, points.answer, STAR, FEASIBLE_STAR, *shares)


def _penalised_excess(answer: Triple, star: Triple, least: Feasible, *shares: _Share) -> Any:
    risk = answer.f
    for share in shares:
        risk = risk + share.weight * share.h
    return risk - (star.f + least.h)


class DistanceSquared(PerformanceMetric):
    name = "squared distance"
    units = LENGTH**2

    @staticmethod
    def of(answer: Triple, star: Triple) -> Any:
        return square(answer.x - star.x)


class GradientSquared(PerformanceMetric):
    name = "squared gradient"
    units = SLOPE**2

    @staticmethod
    def of(answer: Triple, star: Triple) -> Any:
        return square(answer.g)

    def objective(self, points: Points, composite: Composite) -> Row:
        composite.check_gradient_norm()
        return super().objective(points, composite)


METRICS = {metric.name: metric for metric in (ExcessRisk(), DistanceSquared(), GradientSquared())}
