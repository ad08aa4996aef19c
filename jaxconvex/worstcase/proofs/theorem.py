"""What a proof is about, with every number a fraction."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_in
from jaxconvex.worstcase.combinations import GRADIENT, POINT, Combinations, gradient_of
from jaxconvex.worstcase.sdp.numbers import fraction

HOW_READ = (
    "The coefficients and constants were given as floating-point numbers. Each is read as the "
    "nearest fraction with a denominator of at most 10,000 if that is within a relative 1e-14, and "
    "otherwise to 15 significant digits. Where some must have a certain sum, such as 1, and miss "
    "it by a relative 1e-12 or less, the largest is adjusted. What rounding leaves of a "
    "coefficient that cancels, under 1e-15 in the units of the class, is dropped."
)


def theorem(run: Combinations, family: ProblemClass, quantity: str) -> Estimation:
    """The estimation problem in fractions. Raises unless its rows hold for the run."""
    return checked(_in_fractions(run), family, quantity, fraction)


def checked(
    run: Combinations, family: ProblemClass, quantity: str | None, number: Callable[[float], Any]
) -> Estimation:
    """The same for a run that is exact already. `number` says what each constant stands for."""
    _check_order(run)
    directions = [call.direction for call in run.linear_minimisers]
    are_points = all(run.adds_up_to(1, POINT, point) for point in run.points)
    if not (are_points and all(run.adds_up_to(0, POINT, along) for along in directions)):
        raise ValueError("the run depends on where the origin is")
    asked = (query.point for query in run.queries)
    if not (family.holds_off_domain or all(map(run.is_mixture, asked))):
        raise ValueError("the run asks about a point that may lie off the domain")
    sizes = [step.size for step in run.proximal_steps]
    suits = all(size > 0 if family.penalty else size == 0 for size in sizes)
    if not suits or (directions and (family.penalty or not family.constrained)):
        raise ValueError("the run's proximal steps do not suit the class")
    chances = [ending.chance for ending in run.endings]
    if sum(chances) != 1 or min(chances) < 0 or run.credit < 0:
        raise ValueError("the run's chances do not add up to 1, or its credit is negative")
    is_online = quantity and metric_in(run, quantity).is_online
    losses = {query.loss for query in run.queries}
    if not (is_online or run.losses in (0, family.n)) or losses - _numbers(run.losses):
        raise ValueError("the run's losses are not those of the class")
    constants = {name: number(value) for name, value in family.constants().items()}
    return Estimation.of(run, family, quantity, constants)


def _numbers(losses: int) -> set[int]:
    return set(range(1, losses + 1)) or {0}


def _check_order(run: Combinations) -> None:
    """Each unknown depends on earlier ones alone, on which the rows about draws rest."""
    causes: list[Any] = [
        call[:2] for call in (*run.queries, *run.proximal_steps, *run.linear_minimisers)
    ]
    is_ordered = all(not np.any(point[index:] != 0) for point, index in causes)
    if not (is_ordered and all(mean < noise for mean, noise in run.noises) and run.batch >= 1):
        raise ValueError("the run's unknowns are not in order")


def _in_fractions(run: Combinations) -> Combinations:
    of_losses = [gradient_of(loss) for loss in range(1, run.losses + 1)]
    places = {kind: list(run.shifts(kind)) for kind in (POINT, GRADIENT, *of_losses)}

    def adjust(exact: np.ndarray, given: np.ndarray, kind: str, total: Any) -> None:
        own = places[kind]
        if given[own].any() and run.adds_up_to(float(total), kind, given):
            exact[own[np.argmax(np.abs(given[own]))]] += total - exact[own].sum()

    def vector(given: np.ndarray, against_gradients: float = 0.0) -> np.ndarray:
        if run.is_mixture(given) and given.sum() > 0.5:
            given = np.maximum(given, 0)
        exact = np.array([fraction(x) if x else 0 for x in given.tolist()], object)
        for total in (0, 1):
            adjust(exact, given, POINT, total)
        adjust(exact, given, GRADIENT, -fraction(against_gradients))
        share = fraction(0) + exact[places[GRADIENT]].sum()
        for kind in of_losses:
            adjust(exact, given, kind, share / run.losses)
        return exact

    steps = [
        step._replace(source=vector(step.source, step.size), size=fraction(step.size))
        for step in run.proximal_steps
    ]
    others = dataclasses.replace(run, proximal_steps=[]).changed(vector, fraction)
    return dataclasses.replace(others, proximal_steps=steps, is_exact=True)
