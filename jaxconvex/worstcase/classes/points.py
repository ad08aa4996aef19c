"""Names for all that a run meets, and what a part of a class must say about them.

The method asks for the gradient g1 at x1, where the loss is f1, and so on. Its proximal steps or
projections lead from y1 to p1, where the penalty is h1. The noise of its first draw is e1. The
minimiser is x*.
"""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxconvex.worstcase.combinations import Combinations
from jaxconvex.worstcase.sdp.forms import Row


class Triple(NamedTuple):
    """A point, a subgradient of the mean loss there, and its value."""

    x: Any
    g: Any
    f: Any


class Feasible(NamedTuple):
    """A point of the domain, and the penalty's value there."""

    x: Any
    h: Any


class Step(NamedTuple):
    """x is the proximal step of this size from y, and h is the penalty's value at x."""

    x: Any
    h: Any
    y: Any
    size: Any


class Draw(NamedTuple):
    """A drawn gradient is g plus the noise e."""

    e: Any
    g: Any


STAR = Triple("x*", "g*", "f*")
FEASIBLE_STAR = Feasible("x*", "h*")


class Points:
    """The names of one run.

    Attributes:
        unknowns: The name of each unknown vector of the run.
        defined: From the name of each other vector to its coefficients on those.
    """

    def __init__(self, run: Combinations) -> None:
        self.run = run
        self.triples = [Triple(f"x{i}", f"g{i}", f"f{i}") for i in _numbers(run.queries)]
        sizes = (step.size for step in run.proximal_steps)
        self.steps = [Step(f"p{i}", f"h{i}", f"y{i}", size) for i, size in enumerate(sizes, 1)]

        first = run.queries[0].point
        begins_at_start = first[0] == 1 and not np.any(first[1:] != 0)
        self.start = Feasible("x1" if begins_at_start else "x0", "h0")

        names = {0: self.start.x}
        self.defined: dict[str, np.ndarray] = {}
        for triple, query in zip(self.triples, run.queries, strict=True):
            names[query.gradient] = triple.g
            self.defined[triple.x] = query.point
        for step, taken in zip(self.steps, run.proximal_steps, strict=True):
            names[taken.result] = step.x
            self.defined[step.y] = taken.source
        self.draws = [Draw(f"e{i}", names[mean]) for i, (mean, _) in enumerate(run.noises, 1)]
        names |= {noise: draw.e for draw, (_, noise) in zip(self.draws, run.noises, strict=True)}
        self.unknowns = [names[index] for index in range(len(run.kinds))]

        self.kept_inside = [f"k{i}" for i in _numbers(run.kept_inside)]
        self.defined |= zip(self.kept_inside, run.kept_inside, strict=True)

    @property
    def answer(self) -> Triple:
        """That of the point which the method returns."""
        for triple in reversed(self.triples):
            if np.array_equal(self.defined[triple.x], self.run.answer):
                return triple
        raise ValueError("no gradient is taken at the run's answer")

    @property
    def results(self) -> list[Feasible]:
        """Those of the proximal steps."""
        return [Feasible(step.x, step.h) for step in self.steps]


class Part(abc.ABC):
    """Something that every problem of a class satisfies."""

    assumption: ClassVar[str]
    """As a theorem states it. Symbols stand in braces."""

    @abc.abstractmethod
    def rows(self, points: Points) -> Iterator[Row]:
        """What follows for the points of a run."""


def _numbers(items: list[Any]) -> range:
    return range(1, len(items) + 1)
