"""How the gradients of several losses may differ from their mean."""

import dataclasses
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from jaxconvex.worstcase.classes.points import STAR, Part, Points, Shift, Triple
from jaxconvex.worstcase.combinations import Obstacle, gradient_of
from jaxconvex.worstcase.sdp.forms import AtMost, Form, Labelled, Row, Vector, row, square, vector

_MEAN = (
    "It is the mean of {n} losses, of each of which all that follows is said. At {x*}, loss {i} "
    "has the subgradient {g*i}."
)


def noise_at_minimiser(spread: Any, *, sigma_star: Any) -> AtMost:
    """The assumption on the losses' gradients at the minimiser."""
    return AtMost(spread, sigma_star**2)


def noise_anywhere(spread: Any, *, sigma: Any) -> AtMost:
    """The assumption on the losses' gradients at any one point."""
    return AtMost(spread, sigma**2)


def _spread(triples: list[Triple], mean: Vector) -> Labelled:
    """The mean squared distance of some gradients from their mean."""
    total = Form.of(0)
    for triple in triples:
        total = total + Fraction(1, len(triples)) * square(vector(triple.g) - mean)
    return Labelled(triples[0].x, total)


def _stars(points: Points) -> list[Triple]:
    return [star for star, _ in points.losses]


class NoiseAtMinimiser(Part):
    assumption = "Their variance there is at most the square of {sigma_star}."

    def rows(self, points: Points) -> Iterator[Row]:
        yield row(noise_at_minimiser, _spread(_stars(points), vector(STAR.g)))


class NoiseAnywhere(Part):
    assumption = "At any point, their gradients have variance at most the square of {sigma}."

    def rows(self, points: Points) -> Iterator[Row]:
        yield row(noise_anywhere, _spread(_stars(points), vector(STAR.g)))
        for query in points.run.queries:
            if query.loss == 1 and (mean := points.mean_at(query.point).g):
                yield row(
                    noise_anywhere, _spread(list(points.asked_at(query.point).values()), mean)
                )


@dataclasses.dataclass(frozen=True)
class FiniteSum(Part):
    """The losses' gradients at the minimiser have the mean g*.

    Attributes:
        are_equal: Whether each of them is g*.
    """

    are_equal: bool
    assumption = _MEAN

    def rows(self, points: Points) -> Iterator[Row]:
        return iter(())

    def auxiliaries(self, points: Points) -> list[str]:
        return [] if self.are_equal else [star.g for star in _stars(points)[:-1]]

    def definitions(self, points: Points) -> dict[str, Vector]:
        if self.are_equal:
            return {star.g: vector(STAR.g) for star in _stars(points)}
        *others, last = _stars(points)
        return {last.g: Vector({STAR.g: points.run.losses} | {star.g: -1 for star in others})}


@dataclasses.dataclass(frozen=True)
class UnboundedNoise(FiniteSum):
    """Nothing bounds the gradients at the minimiser, so the run must not depend on them."""

    are_equal: bool = True
    reduction = (
        "Add linear functions whose mean is 0 to the losses, so that each {g*i} is {g*}. That "
        "keeps the risk and every point of the run."
    )

    def rows(self, points: Points) -> Iterator[Row]:
        run = points.run
        directions = [call.direction for call in run.linear_minimisers]
        formulas = [ending.formula for ending in run.endings if ending.formula]
        for loss in range(2, run.losses + 1):
            for point in (*run.points, *directions):
                if not run.adds_up_to(
                    run.on(gradient_of(1), point).sum(), gradient_of(loss), point
                ):
                    raise Obstacle(
                        "the steps follow single losses, and smoothness alone does not bound their "
                        "noise: give the class its sigma_star"
                    )
            amounts = _opposite(points, loss)
            if not all(run.is_unmoved(formula, amounts) for formula in formulas):
                raise Obstacle("the quantity grows with the losses' gradients at the minimiser")
        return iter(())

    def shifts(self, points: Points) -> list[Shift]:
        still = dict.fromkeys(points.defined, 0)
        return [
            Shift(
                f"adding a linear function to loss 1, and taking it from loss {loss}",
                {points.unknowns[i]: x for i, x in _opposite(points, loss).items()},
                still,
            )
            for loss in range(2, points.run.losses + 1)
        ]


def _opposite(points: Points, loss: int) -> dict[int, Any]:
    """How the unknowns move if the first loss's gradients go one way, and this one's the other."""
    first, other = (points.run.shifts(gradient_of(i)) for i in (1, loss))
    return {i: first.get(i, 0) - other.get(i, 0) for i in sorted({*first, *other})}
