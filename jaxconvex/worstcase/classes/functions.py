"""The interpolation conditions of the mean loss f (Taylor, Hendrickx and Glineur, 2017).

Here and in the other parts, a condition's name is stored with its weight, so it never changes. Its
docstring is printed with a proof.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from jaxconvex.worstcase.classes.points import STAR, Part, Points, Triple
from jaxconvex.worstcase.sdp.forms import AtMost, Row, row, square


def _tangent(a: Triple, b: Triple) -> Any:
    """The tangent at b, evaluated at a."""
    return b.f + b.g @ (a.x - b.x)


def convex(a: Triple, b: Triple) -> AtMost:
    """A convex function lies above its tangents."""
    return AtMost(_tangent(a, b), a.f)


def strongly_convex(a: Triple, b: Triple, *, mu: Any) -> AtMost:
    """A strongly convex function lies above each tangent by a parabola."""
    return AtMost(_tangent(a, b) + mu / 2 * square(a.x - b.x), a.f)


def smooth_convex(a: Triple, b: Triple, *, beta: Any) -> AtMost:
    """The interpolation condition of smooth convex functions (Nesterov, 2004, Theorem 2.1.5)."""
    return AtMost(_tangent(a, b) + square(a.g - b.g) / (2 * beta), a.f)


def smooth_strongly_convex(a: Triple, b: Triple, *, beta: Any, mu: Any) -> AtMost:
    """The interpolation condition of Taylor, Hendrickx and Glineur (2017, Theorem 4)."""
    floor = smooth_convex(a, b, beta=beta).left
    curvature = mu / (2 * (1 - mu / beta))
    return AtMost(floor + curvature * square(a.x - b.x - (a.g - b.g) / beta), a.f)


def under_parabola(a: Triple, b: Triple, *, beta: Any) -> AtMost:
    """A smooth function rises above each tangent by at most a parabola."""
    return AtMost(a.f, _tangent(a, b) + beta / 2 * square(a.x - b.x))


def lipschitz_gradient(a: Triple, b: Triple, *, beta: Any) -> AtMost:
    """The gradient of a smooth function is Lipschitz."""
    return AtMost(square(a.g - b.g), beta**2 * square(a.x - b.x))


def cocoercive(a: Triple, b: Triple, *, beta: Any, mu: Any) -> AtMost:
    """The Baillon-Haddad theorem, for an open convex set (Perez-Aros and Vilches, 2021)."""
    turn, move = a.g - b.g, a.x - b.x
    return AtMost(square(turn) + mu * beta * square(move), (mu + beta) * (turn @ move))


def smooth(a: Triple, b: Triple, *, beta: Any) -> AtMost:
    """The interpolation condition of smooth functions (Taylor, Hendrickx and Glineur, 2017)."""
    trapezium = b.f + (a.g + b.g) @ (a.x - b.x) / 2
    return AtMost(trapezium + square(a.g - b.g) / (4 * beta) - beta / 4 * square(a.x - b.x), a.f)


def room_to_descend(a: Triple, star: Triple, *, beta: Any) -> AtMost:
    """A gradient step cannot lead under the least value (Drori and Shamir, 2020)."""
    return AtMost(star.f + square(a.g) / (2 * beta), a.f)


def above_least(a: Triple, star: Triple) -> AtMost:
    """No value is under the least."""
    return AtMost(star.f, a.f)


def lipschitz(a: Triple, *, rho: Any) -> AtMost:
    """A Lipschitz function has short subgradients."""
    return AtMost(square(a.g), rho**2)


@dataclasses.dataclass(frozen=True)
class Pairwise(Part):
    """A property of each loss that is some conditions on each ordered pair of points.

    Attributes:
        with_minimiser: Whether that is one of the points. If nothing bounds its distance, what
            a pair with it says is of no use.
    """

    assumption: str  # type: ignore[misc]
    conditions: tuple[Callable[..., AtMost], ...]
    with_minimiser: bool = True
    reduction: str = ""  # type: ignore[misc]

    def rows(self, points: Points) -> Iterator[Row]:
        for star, triples in points.losses:
            known = [star, *triples] if self.with_minimiser else triples
            for a, b in itertools.permutations(known, 2):
                for condition in self.conditions:
                    yield row(condition, a, b)


CONVEX = Pairwise("The function {f} is convex.", (convex,))

STRONGLY_CONVEX = Pairwise("The function {f} is {mu}-strongly convex.", (strongly_convex,))

SMOOTH_CONVEX = Pairwise("The function {f} is convex and {beta}-smooth.", (smooth_convex,))

SMOOTH_STRONGLY_CONVEX = Pairwise(
    "The function {f} is {beta}-smooth and {mu}-strongly convex.", (smooth_strongly_convex,)
)

SMOOTH_ON_DOMAIN = Pairwise(
    "The function {f} is {beta}-smooth.", (under_parabola, lipschitz_gradient)
)
"""On a set that is not the whole space, only these two weaker conditions hold."""


SMOOTH_ALONG_DOMAIN = Pairwise(
    "The function {f} is {beta}-smooth.",
    (under_parabola, lipschitz_gradient, cocoercive),
    reduction=(
        "Replace each gradient by its part along the domain's affine hull, which changes no "
        "projection or proximal step."
    ),
)
"""Within its affine hull the domain has an interior, which gives one more."""

SMOOTH = Pairwise("The function {f} is {beta}-smooth.", (smooth,))


class Lipschitz(Part):
    assumption = "Every subgradient of {f} has norm at most {rho}."

    def rows(self, points: Points) -> Iterator[Row]:
        return (row(lipschitz, a) for star, triples in points.losses for a in (star, *triples))


@dataclasses.dataclass(frozen=True)
class BoundedBelow(Part):
    """What follows for each point from the least value alone, wherever that is taken."""

    condition: Callable[..., AtMost]
    assumption = ""

    def rows(self, points: Points) -> Iterator[Row]:
        return (row(self.condition, a, STAR) for a in points.triples)
