"""Parts of a class whose solved programs can be turned into problems. No proof uses them."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from jaxconvex.worstcase.classes import sets, starts
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import STAR, Feasible, Part, Points, Triple
from jaxconvex.worstcase.combinations import Combinations
from jaxconvex.worstcase.sdp.forms import AtMost, Row, row, square


def restricted(
    run: Combinations,
    family: ProblemClass,
    quantity: str,
    gradient_limit: float,
    distance_limit: float | None = None,
) -> Estimation:
    """The problems of the class whose minimiser has so short a gradient, and lies so near."""
    # An instance's loss is defined everywhere, so it meets the conditions of the whole space.
    loss = dataclasses.replace(family, B=family.length)
    if family.is_smooth:
        loss = dataclasses.replace(loss, rho=math.inf, everywhere=True)
    composite: sets.Composite = sets.Unconstrained()
    if family.penalty:
        composite = _PenalisedFromStart(bounds_given=True)
    elif family.constrained and not run.kept_inside:
        composite = sets.Domain()
    parts = family.sum_parts() if run.losses else []
    parts += loss.function_parts(of_several=bool(run.losses))
    parts += [*family.bound_parts(), *family.start_parts(composite), _LimitedGradient()]
    if family.is_lipschitz and family.mu:
        parts.append(_LipschitzOnHull())
    limits = {"gradient_limit": gradient_limit, "penalty_limit": gradient_limit * family.length}
    if distance_limit:
        parts.append(starts.NearMinimiser())
        limits["B"] = distance_limit
    return Estimation(run, parts, composite, quantity, family.constants() | limits)


def _limited_gradient(star: Triple, *, gradient_limit: Any) -> AtMost:
    return AtMost(square(star.g), gradient_limit**2)


def _lipschitz_piece(a: Triple, x: Any, *, rho: Any, mu: Any) -> AtMost:
    """The parabola that touches f at a is rho-Lipschitz at x too."""
    return AtMost(square(a.g + mu * (x - a.x)), rho**2)


def _limited_penalty(start: Feasible, *, penalty_limit: Any) -> AtMost:
    return AtMost(start.h, penalty_limit)


class _LimitedGradient(Part):
    def rows(self, points: Points) -> Iterator[Row]:
        yield row(_limited_gradient, STAR)


class _LipschitzOnHull(Part):
    def rows(self, points: Points) -> Iterator[Row]:
        corners = [STAR.x, points.start.x, *(member.x for member in points.results)]
        pieces = (a for star, triples in points.losses for a in (star, *triples))
        return (row(_lipschitz_piece, a, x) for a in pieces for x in corners)


class _PenalisedFromStart(sets.Penalised):
    def rows(self, points: Points) -> Iterator[Row]:
        yield from super().rows(points)
        yield row(_limited_penalty, points.start)
