"""What a proof is about, with every number a fraction."""

import dataclasses
import functools
import math
from fractions import Fraction

import numpy as np

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import GRADIENT, POINT, Combinations

_MOST_DENOMINATOR, _SAME = 10_000, 1e-14

HOW_READ = (
    "The coefficients and constants were given as floating-point numbers. Each is read as the "
    "nearest fraction with a denominator of at most 10,000 if that is within a relative 1e-14, and "
    "otherwise to 15 significant digits. Where some must have a certain sum, such as 1, and miss "
    "it by a relative 1e-12 or less, the largest is adjusted. What rounding leaves of a "
    "coefficient that cancels, under 1e-15 in the units of the class, is dropped."
)


@functools.lru_cache(maxsize=4096)
def fraction(number: float) -> Fraction:
    """What a float stands for. See `HOW_READ`."""
    simple = Fraction(number).limit_denominator(_MOST_DENOMINATOR)
    return simple if math.isclose(simple, number, rel_tol=_SAME) else Fraction(f"{number:.15g}")


def theorem(run: Combinations, family: ProblemClass, quantity: str) -> Estimation:
    """The estimation problem in fractions. Raises unless its rows hold for the run."""
    exact = _in_fractions(run)
    _check_order(exact)
    if not all(exact.adds_up_to(1, POINT, point) for point in exact.points):
        raise ValueError("the run depends on where the origin is")
    asked = (query.point for query in exact.queries)
    if not (family.holds_off_domain or all(map(exact.is_mixture, asked))):
        raise ValueError("the run asks about a point that may lie off the domain")
    if any((step.size > 0) != family.penalty or step.size < 0 for step in exact.proximal_steps):
        raise ValueError("the run's proximal steps do not suit the class")
    constants = {name: fraction(value) for name, value in family.constants().items()}
    return Estimation.of(exact, family, quantity, constants)


def _check_order(run: Combinations) -> None:
    """Each unknown depends on earlier ones alone, on which the rows about draws rest."""
    causes = [(query.point, query.gradient) for query in run.queries]
    causes += [(step.source, step.result) for step in run.proximal_steps]
    is_ordered = all(not np.any(point[index:] != 0) for point, index in causes)
    if not (is_ordered and all(mean < noise for mean, noise in run.noises) and run.batch >= 1):
        raise ValueError("the run's unknowns are not in order")


def _in_fractions(run: Combinations) -> Combinations:
    kinds = np.array(run.kinds)

    def point(given: np.ndarray, against_gradients: float = 0.0) -> np.ndarray:
        if run.is_mixture(given):
            given = np.maximum(given, 0)
        exact = np.array([fraction(x) if x else 0 for x in given.tolist()], object)
        for kind, total in ((POINT, 1.0), (GRADIENT, -against_gradients)):
            if run.on(kind, given).any() and run.adds_up_to(total, kind, given):
                largest = np.argmax(np.where(kinds == kind, np.abs(given), 0))
                exact[largest] += fraction(total) - exact[kinds == kind].sum()
        return exact

    return dataclasses.replace(
        run,
        answer=point(run.answer),
        queries=[query._replace(point=point(query.point)) for query in run.queries],
        proximal_steps=[
            step._replace(source=point(step.source, step.size), size=fraction(step.size))
            for step in run.proximal_steps
        ],
    )
