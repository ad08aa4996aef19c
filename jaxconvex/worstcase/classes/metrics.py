"""The quantities whose worst case can be bounded."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from jaxconvex.claims import quantities
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core.units import LENGTH, SLOPE, VALUE, PhysicalUnits
from jaxconvex.worstcase.classes.points import STAR, Points, Triple, terms
from jaxconvex.worstcase.classes.sets import Composite
from jaxconvex.worstcase.combinations import Combinations, Ending, Obstacle
from jaxconvex.worstcase.sdp.forms import AtMost, Form, square, value


def no_more_than(least: Any, candidate: Any) -> AtMost:
    """The least of some numbers is at most each of them."""
    return AtMost(least, candidate)


class PerformanceMetric(abc.ABC):
    """A quantity of a run.

    Attributes:
        name: That of its `Quantity`.
        units: None if they are known only once it has been read.
        reads_loss: Whether it needs the loss or its gradient, and not only the points.
        follows_path: Whether it is about the iterates, and not about the answer.
        is_online: Whether each step has a loss of its own.
        function: The user's, if it is theirs.
    """

    name: str
    units: ClassVar[PhysicalUnits | None]
    reads_loss: ClassVar[bool] = True
    follows_path: ClassVar[bool] = False
    is_online: ClassVar[bool] = False
    function: Callable[..., Any] | None = None

    @abc.abstractmethod
    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        """Forms whose least is at least its value. Raises `Obstacle` if the class has none."""


class _OfAnswer(PerformanceMetric):
    @staticmethod
    @abc.abstractmethod
    def of(answer: Triple, star: Triple) -> Any:
        """Its value on a problem with no penalty."""

    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        if len(ending.answers) > 1 or ending.remembers:
            raise Obstacle(
                f"the answer is chosen by its loss, which says nothing of its {self.name}"
            )
        return [self.of(points.mean_at(ending.answers[0]), terms(STAR))]


class ExcessRisk(_OfAnswer):
    name = "excess risk"
    units = VALUE

    @staticmethod
    def of(answer: Triple, star: Triple) -> Any:
        return answer.f - star.f

    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        return [composite.excess(points, answer) for answer in ending.answers]


class DistanceSquared(_OfAnswer):
    name = "squared distance"
    units = LENGTH**2
    reads_loss = False

    @staticmethod
    def of(answer: Triple, star: Triple) -> Any:
        return square(answer.x - star.x)


class GradientSquared(_OfAnswer):
    name = "squared gradient"
    units = SLOPE**2

    @staticmethod
    def of(answer: Triple, star: Triple) -> Any:
        return square(answer.g)

    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        composite.check_gradient_norm()
        return super().candidates(points, composite, ending)


class LeastGradientSquared(PerformanceMetric):
    name = "least squared gradient"
    units = SLOPE**2
    follows_path = True

    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        composite.check_gradient_norm()
        return [square(points.mean_at(iterate).g) for iterate in ending.iterates]


class TotalRegret(PerformanceMetric):
    """Step t has loss t. Their mean is least at the minimiser, which is the best fixed point."""

    name = "regret"
    units = VALUE
    reads_loss = False
    follows_path = True
    is_online = True

    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        total = Form.of(0)
        for t, iterate in enumerate(ending.iterates, 1):
            best, _ = points.losses[t - 1]
            total = total + value(points.asked_at(iterate)[t].f) - value(best.f)
        return [total]


@dataclasses.dataclass(frozen=True)
class UsersQuantity(PerformanceMetric):
    """From `quantities.define`. A stored proof has what was read of it, and no function."""

    name: str
    function: Callable[..., Any] | None = None
    units = None

    def candidates(self, points: Points, composite: Composite, ending: Ending) -> list[Form]:
        assert ending.formula is not None
        return [in_names(ending.formula, points, composite)]


def in_names(formula: Form, points: Points, composite: Composite) -> Form:
    """An ending's formula, in which each value of the mean loss becomes one of the risk."""
    composite.check_formula(points, formula)
    products = Form(formula.products, {}, formula.constant)
    total = products.changed(lambda number: number, points.unknowns.__getitem__)
    for gradient, factor in formula.values.items():
        query, triple = points.query_of(gradient)
        penalty = composite.penalty(points, query.point, is_added=bool(factor >= 0))
        total = total + factor * (value(triple.f) + penalty)
    return total


_BUILT_IN: dict[Quantity, PerformanceMetric] = {
    quantities.excess_risk: ExcessRisk(),
    quantities.squared_distance: DistanceSquared(),
    quantities.squared_gradient: GradientSquared(),
    quantities.least_squared_gradient: LeastGradientSquared(),
    quantities.regret: TotalRegret(),
}

METRICS: dict[str, Any] = {metric.name: metric for metric in _BUILT_IN.values()}


def metric_for(quantity: Any) -> PerformanceMetric:
    """Raises `ValueError` if a class does not cover the quantity."""
    if isinstance(quantity, Quantity) and quantity.definition:
        return UsersQuantity(quantity.name, quantity.definition)
    for known, metric in _BUILT_IN.items():
        if quantity == known:
            return metric
    raise ValueError(
        f"a class covers these quantities: {', '.join(METRICS)}, and those from quantities.define; "
        f"got {getattr(quantity, 'name', quantity)!r}"
    )


def metric_in(run: Combinations, name: str) -> PerformanceMetric:
    """That of a run which has been read."""
    return UsersQuantity(name) if run.endings[0].formula else METRICS[name]
