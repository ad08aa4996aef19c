"""The cheap instances of a class, as series with one number to be fitted to a run."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.cheap import Cheap, Placement
from jaxconvex.worstcase.instances.hubers import huber, most_curvature, quadratic
from jaxconvex.worstcase.instances.instance import needs_domain
from jaxconvex.worstcase.instances.maxima import max_of_coordinates
from jaxconvex.worstcase.instances.ramps import ramp
from jaxconvex.worstcase.instances.terraces import terrace
from jaxconvex.worstcase.instances.vees import vee

Series = Callable[[float], Cheap]
"""From a share between 0 and 1, of a slope or a curvature, to an instance."""

DIMENSIONS = (2, 4, 8, 16, 32, 64)

_SHIFTS = (0.0, -1.0, 10.0)
"""The minimiser at the origin, the start there, and both far from it."""

_MOST_COORDINATES = 4096
"""One for each step makes the work grow like the square of the steps, so there is a limit."""


def member(family: ProblemClass) -> Cheap:
    """A plain problem with the class's constants. It may not meet conditions of the user's."""
    shaped = _round if family.conditions else _shapes(family)[-1]
    return shaped(family, Placement.of(family), 1.0).fitted()


def on_a_line(family: ProblemClass, *, moves_start: bool = False) -> Iterator[Series]:
    """Parabolas, Huber functions and ramps, or with kinks Vs; and without convexity, terraces.

    Args:
        moves_start: Whether to try other places, for a method that singles the origin out.
    """
    for shift in _SHIFTS if moves_start else _SHIFTS[:1]:
        for placement in _placements(family, 1, shift):
            yield from _alike_on_each_axis(family, placement)
    if family.constrained and family.is_smooth:
        yield _series(ramp, family)
    if not (family.convex or family.conditions):
        yield _series(terrace, family, _placements(family, 1, 0.0)[0])


def in_more_dimensions(family: ProblemClass) -> Iterator[Series]:
    """The same shapes along several axes, and quadratics whose curvatures differ."""
    for dimension in DIMENSIONS:
        for placement in _placements(family, dimension, 0.0):
            yield from _alike_on_each_axis(family, placement)
            if _round in _shapes(family):
                yield _series(_spread, family, placement)


def with_noise(series: Series) -> Series:
    """With as much as the class allows."""
    return lambda share: series(share).with_noise()


def with_hidden_coordinates(family: ProblemClass, steps: int) -> list[Cheap]:
    """For a class with kinks: one coordinate that a mean of iterates, or any answer, leaves."""
    if vee not in _shapes(family) or steps > _MOST_COORDINATES:
        return []
    return [max_of_coordinates(family, dimension).fitted() for dimension in (steps, steps + 1)]


def _placements(family: ProblemClass, dimension: int, shift: float) -> list[Placement]:
    """A minimiser at the domain's edge is the farthest, and one inside can be overshot."""
    depths = (1.0, 0.5) if needs_domain(family) else (None,)
    return [Placement.of(family, dimension, depth=depth, shift=shift) for depth in depths]


def _series(shaped: Callable[..., Cheap], *given: object) -> Series:
    return lambda share: shaped(*given, share).fitted()


def _shapes(family: ProblemClass) -> list[Callable[..., Cheap]]:
    if family.is_lipschitz and not (family.is_smooth or family.conditions):
        return [vee]
    return [_round] if family.quadratic else [_round, huber]


def _alike_on_each_axis(family: ProblemClass, placement: Placement) -> list[Series]:
    return [_series(shaped, family, placement) for shaped in _shapes(family)]


def _round(family: ProblemClass, placement: Placement, share: float) -> Cheap:
    """The quadratic whose curvature is this part of the way from mu to beta."""
    shares = np.full(len(placement.start), share)
    return quadratic(family, placement, shares * most_curvature(family))


def _spread(family: ProblemClass, placement: Placement, share: float) -> Cheap:
    """The one whose curvatures fall from beta to that, each by the same factor."""
    shares = share ** np.linspace(0, 1, len(placement.start))
    return quadratic(family, placement, shares * most_curvature(family))
