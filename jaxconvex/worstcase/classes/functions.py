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


def lipschitz(a: Triple, *, rho: Any) -> AtMost:
    """A Lipschitz function has short subgradients."""
    return AtMost(square(a.g), rho**2)


@dataclasses.dataclass(frozen=True)
class Pairwise(Part):
    """A property of f that is some conditions on each ordered pair of points."""

    assumption: str  # type: ignore[misc]
    conditions: tuple[Callable[..., AtMost], ...]

    def rows(self, points: Points) -> Iterator[Row]:
        for a, b in itertools.permutations([STAR, *points.triples], 2):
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


class Lipschitz(Part):
    assumption = "Every subgradient of {f} has norm at most {rho}."

    def rows(self, points: Points) -> Iterator[Row]:
        return (row(lipschitz, a) for a in (STAR, *points.triples))
