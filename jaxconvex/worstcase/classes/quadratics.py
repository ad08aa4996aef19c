"""The interpolation conditions of quadratics (Bousselmi, Hendrickx and Glineur, 2024).

With H the Hessian, (H - mu)(beta - H) is positive semidefinite, so it has a square root. Applied to
each point, that root gives one more unknown vector, r.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxconvex.worstcase.classes.points import Part, Points, Triple
from jaxconvex.worstcase.sdp.forms import Equal, Row, row


class Rooted(NamedTuple):
    """A point, the gradient there, and the root of (H - mu)(beta - H) applied to x - x*."""

    x: Any
    g: Any
    r: Any


def trapezium(a: Triple, star: Triple) -> Equal:
    """The trapezium rule is exact for the gradient of a quadratic."""
    return Equal(star.f + (a.g + star.g) @ (a.x - star.x) / 2, a.f)


def symmetric(a: Triple, b: Triple, star: Triple) -> Equal:
    """The Hessian is symmetric."""
    return Equal((a.x - star.x) @ (b.g - star.g), (b.x - star.x) @ (a.g - star.g))


def spectrum(a: Rooted, b: Rooted, star: Triple, *, beta: Any, mu: Any) -> Equal:
    """The eigenvalues of the Hessian lie between mu and beta."""
    above_least = a.g - star.g - mu * (a.x - star.x)
    below_most = beta * (b.x - star.x) - (b.g - star.g)
    return Equal(above_least @ below_most, a.r @ b.r)


class QuadraticLoss(Part):
    assumption = (
        "The function {f} is a quadratic whose Hessian {H} has eigenvalues between {mu} and "
        "{beta}, and {ri} is the square root of ({H} - {mu})({beta} - {H}) applied to {xi} - {x*}."
    )

    def rows(self, points: Points) -> Iterator[Row]:
        for star, triples in points.losses:
            yield from (row(trapezium, a, star) for a in triples)
            yield from (row(symmetric, a, b, star) for a, b in itertools.combinations(triples, 2))
            pairs = itertools.combinations_with_replacement(map(_rooted, triples), 2)
            yield from (row(spectrum, a, b, star) for a, b in pairs)

    def auxiliaries(self, points: Points) -> list[str]:
        return [_rooted(triple).r for triple in points.triples]


def _rooted(triple: Triple) -> Rooted:
    return Rooted(triple.x, triple.g, triple.x.replace("x", "r"))
