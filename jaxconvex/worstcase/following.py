"""Following a linear method's coefficients on one problem, in NumPy, so that nothing compiles."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from jaxconvex.worstcase.classes.metrics import metric_in
from jaxconvex.worstcase.classes.points import STAR, Points
from jaxconvex.worstcase.classes.sets import Unconstrained
from jaxconvex.worstcase.combinations import Combinations

Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From coefficients and the unknown vectors to a point."""


def roughly(error: float, rng: np.random.Generator) -> Locate:
    """With each point off by up to this part of its terms, to show what rounding can do."""

    def locate(coefficients: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        rounding = error * rng.uniform(-1, 1, vectors.shape[1])
        return coefficients @ vectors + rounding * (np.abs(coefficients) @ np.abs(vectors))

    return locate


def follow(
    run: Combinations,
    start: np.ndarray,
    gradient: Callable[[np.ndarray, int], np.ndarray],
    proximal_step: Callable[[np.ndarray, float], np.ndarray],
    *,
    noises: Sequence[np.ndarray] | None = None,
    linear_minimiser: Callable[[np.ndarray], np.ndarray] | None = None,
    locate: Locate = np.dot,
) -> np.ndarray:
    """The unknown vectors, by rows. All points are measured from the minimiser.

    Args:
        gradient: From a point and the number of a loss, which is 0 for their mean.
        proximal_step: From a point and a size, which is 0 for a projection.
        noises: One for each draw. By default there are none.
        linear_minimiser: From a direction, if the run asks for any.
    """
    vectors = np.zeros((len(run.kinds), len(start)))
    vectors[0] = start
    if noises is not None:
        for (_, index), noise in zip(run.noises, noises, strict=True):
            vectors[index] = noise
    queries = {query.gradient: query for query in run.queries}
    steps = {step.result: step for step in run.proximal_steps}
    directions = {result: direction for direction, result in run.linear_minimisers}
    for index in range(len(run.kinds)):
        if index in queries:
            point, _, loss = queries[index]
            vectors[index] = gradient(locate(point, vectors), loss)
        elif index in directions and linear_minimiser:
            vectors[index] = linear_minimiser(locate(directions[index], vectors))
        elif index in steps:
            vectors[index] = proximal_step(locate(steps[index].source, vectors), steps[index].size)
    return vectors


class Responder(Protocol):
    """A problem's oracle in NumPy. Points are offsets from the minimiser."""

    @property
    def start_offset(self) -> np.ndarray:
        """That of the start."""

    def at(self, offset: np.ndarray, loss: int = 0) -> tuple[float, np.ndarray]:
        """The risk less that at the minimiser, and the loss's gradient. See `Query` for `loss`."""

    def stepped(self, offset: np.ndarray, size: float) -> np.ndarray:
        """The proximal step within the domain, or with size 0 the projection."""

    def vertex(self, direction: np.ndarray) -> np.ndarray:
        """The linear minimiser."""


class FollowedRun:
    """The quantity at each ending of a run, on any problem. No credit is taken, and no noise added.

    Attributes:
        chances: Those of the endings.
    """

    def __init__(self, run: Combinations, quantity: str) -> None:
        self.run, self._points = run, Points(run)
        self.chances = np.array([float(ending.chance) for ending in run.endings])
        metric = metric_in(run, quantity)
        # A responder's values already hold any penalty.
        forms = (metric.candidates(self._points, Unconstrained(), one) for one in run.endings)
        self._forms = [[form.changed(float) for form in some] for some in forms]

    def candidates(self, problem: Responder, locate: Locate = np.dot) -> list[np.ndarray]:
        """For each ending, the numbers of which its quantity is the least."""
        points = self._points
        known: dict[Any, Any] = {star.f: 0.0 for star in (STAR, *(s for s, _ in points.losses))}
        known[STAR.x] = 0 * problem.start_offset
        triples = iter(points.triples)

        def gradient(offset: np.ndarray, loss: int) -> np.ndarray:
            triple = next(triples)
            known[triple.x] = offset
            known[triple.f], slope = problem.at(offset, loss)
            return slope

        with np.errstate(all="ignore"):
            vectors = follow(
                self.run,
                problem.start_offset,
                gradient,
                problem.stepped,
                linear_minimiser=problem.vertex,
                locate=locate,
            )
            known |= zip(points.unknowns, vectors, strict=True)
            return [
                np.array([form.read(lambda name: known.get(name, name)) for form in some])
                for some in self._forms
            ]

    def values(self, problem: Responder, locate: Locate = np.dot) -> np.ndarray:
        """The quantity at each ending."""
        return np.array([some.min() for some in self.candidates(problem, locate)])

    def expectation(self, problem: Responder, locate: Locate = np.dot) -> float:
        """Their mean, under their chances."""
        with np.errstate(all="ignore"):
            return float(self.chances @ self.values(problem, locate))
