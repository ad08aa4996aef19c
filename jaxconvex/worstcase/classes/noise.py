"""Independent draws. Each vector is then random, and an inner product is an expectation."""

from collections.abc import Iterator
from typing import Any

from jaxconvex.worstcase.classes.points import STAR, Draw, Part, Points
from jaxconvex.worstcase.sdp.forms import AtMost, Equal, Row, row, square


def unbiased(draw: Draw, earlier: Any) -> Equal:
    """The noise of a draw has mean zero, given everything that came before it."""
    return Equal(draw.e @ earlier, 0)


def lipschitz_draw(draw: Draw, *, rho: Any, batch: Any) -> AtMost:
    """One example's gradient is short, and its variance is that of the batch times its size."""
    return AtMost(square(draw.g) + batch * square(draw.e), rho**2)


def variance(draw: Draw, *, sigma: Any, batch: Any) -> AtMost:
    """One example's variance is that of the batch times its size."""
    return AtMost(batch * square(draw.e), sigma**2)


class IndependentDraws(Part):
    assumption = (
        "A drawn gradient is the mean over {batch} independent examples. Its expectation is a "
        "subgradient of {f}, and the rest is its noise. Each term stands for its expectation."
    )

    def rows(self, points: Points) -> Iterator[Row]:
        for draw in points.draws:
            before = points.unknowns[: points.unknowns.index(draw.e)]
            for earlier in (*before, STAR.g):
                yield row(unbiased, draw, earlier)


class LipschitzDraws(Part):
    assumption = "Each example's gradient has norm at most {rho}."

    def rows(self, points: Points) -> Iterator[Row]:
        return (row(lipschitz_draw, draw) for draw in points.draws)


class BoundedVariance(Part):
    assumption = "One example's gradient has variance at most the square of {sigma}."

    def rows(self, points: Points) -> Iterator[Row]:
        return (row(variance, draw) for draw in points.draws)
