"""Names for all that a run meets, and what a part of a class must say about them.

The method asks for the gradient g1 at x1, where the loss is f1, and so on. Its proximal steps,
projections or linear minimisers lead from y1 to p1, where the penalty is h1. The noise of its first
draw is e1. The minimiser is x*. Of several losses, the first has the gradient g*1 there.
"""

import abc
import functools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxconvex.worstcase.combinations import POINT, Combinations, Query
from jaxconvex.worstcase.sdp.forms import Form, Number, Row, Vector, value, vector


class Triple(NamedTuple):
    """A point, a subgradient of the loss there, and its value."""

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


def terms(triple: Triple) -> Triple:
    """A triple of names, as vectors and a value that can be added and multiplied."""
    return Triple(vector(triple.x), vector(triple.g), value(triple.f))


class Points:
    """The names of one run.

    Attributes:
        triples: One for each query.
        losses: For each loss, its triple at the minimiser and those of its queries.
        steps: One for each proximal step or projection.
        vertices: One for each linear minimiser, with the direction as its y.
        given: The points of the domain that the run begins with.
        unknowns: The name of each unknown vector of the run.
        defined: From the name of each other vector to its coefficients on those.
    """

    def __init__(self, run: Combinations) -> None:
        self.run = run
        self.triples = [Triple(f"x{i}", f"g{i}", f"f{i}") for i in _numbers(run.queries)]
        calls = [*run.proximal_steps, *((*call, 0) for call in run.linear_minimisers)]
        made = [Step(f"p{i}", f"h{i}", f"y{i}", size) for i, (_, _, size) in enumerate(calls, 1)]
        count = len(run.proximal_steps)
        self.steps, self.vertices = made[:count], made[count:]

        self.losses = [(STAR, self.triples)]
        if run.losses:
            self.losses = [
                (Triple(f"x*{i}", f"g*{i}", f"f*{i}"), self._of_loss(i))
                for i in range(1, run.losses + 1)
            ]

        names = self._first_names()
        members = [index for index in names if run.kinds[index] == POINT]
        self.given = [Feasible(names[i], f"k{i + 1}" if run.carried else "h0") for i in members]
        self.defined: dict[str, np.ndarray] = {}
        for triple, query in zip(self.triples, run.queries, strict=True):
            names[query.gradient] = triple.g
            self.defined[triple.x] = query.point
        for step, (source, result, _) in zip(made, calls, strict=True):
            names[result] = step.x
            self.defined[step.y] = source
        self.draws = [Draw(f"e{i}", names[mean]) for i, (mean, _) in enumerate(run.noises, 1)]
        names |= {noise: draw.e for draw, (_, noise) in zip(self.draws, run.noises, strict=True)}
        self.unknowns = [names[index] for index in range(len(run.kinds))]

        self.kept_inside = [f"k{i}" for i in _numbers(run.kept_inside)]
        self.defined |= zip(self.kept_inside, run.kept_inside, strict=True)

    def _of_loss(self, loss: int) -> list[Triple]:
        pairs = zip(self.triples, self.run.queries, strict=True)
        return [triple for triple, query in pairs if query.loss == loss]

    def _first_names(self) -> dict[int, str]:
        if self.run.carried:
            return {index: f"s{index + 1}" for index in range(len(self.run.carried))}
        asks_at_start = any(_is_start(query.point) for query in self.run.queries[:1])
        return {0: "x1" if asks_at_start else "x0"}

    @property
    def start(self) -> Feasible:
        """That of a run from the start."""
        return self.given[0]

    @property
    def start_coefficients(self) -> np.ndarray:
        """The start, as a combination of the unknowns."""
        return np.eye(1, len(self.unknowns), dtype=int)[0].astype(self.run.dtype)

    @property
    def results(self) -> list[Feasible]:
        """Those of the proximal steps and the linear minimisers."""
        return [Feasible(step.x, step.h) for step in (*self.steps, *self.vertices)]

    @functools.cached_property
    def _by_place(self) -> dict[tuple[Any, ...], dict[int, Triple]]:
        places: dict[tuple[Any, ...], dict[int, Triple]] = {}
        drawn = {draw.g for draw in self.draws}
        pairs = zip(self.triples, self.run.queries, strict=True)
        for triple, query in sorted(pairs, key=lambda pair: pair[0].g not in drawn):
            places.setdefault(tuple(query.point), {})[query.loss] = triple
        return places

    def asked_at(self, point: np.ndarray) -> dict[int, Triple]:
        """From each loss that was asked about this point to its triple, not a draw's if it can."""
        return self._by_place.get(tuple(point), {})

    def mean_at(self, point: np.ndarray) -> Triple:
        """The `terms` of the mean loss there. Its g and f are None if they were not asked for."""
        triples = list(self.asked_at(point).values())
        if not triples:
            return Triple(self.combination(point), None, None)
        if len(triples) < self.run.losses:
            return Triple(vector(triples[0].x), None, None)
        share = Fraction(1, len(triples))
        gradient = Vector({triple.g: share for triple in triples})
        return Triple(vector(triples[0].x), gradient, Form([], {t.f: share for t in triples}))

    def combination(self, coefficients: np.ndarray) -> Vector:
        """A vector in the names of the unknowns."""
        pairs = zip(self.unknowns, coefficients.tolist(), strict=True)
        return Vector({name: coefficient for name, coefficient in pairs if coefficient})

    def query_of(self, gradient: int) -> tuple[Query, Triple]:
        """The query whose answer is this unknown, and its names."""
        pairs = zip(self.run.queries, self.triples, strict=True)
        return next(pair for pair in pairs if pair[0].gradient == gradient)


class Shift(NamedTuple):
    """A change of the problem that a proof takes to make no difference.

    Attributes:
        amounts: By what multiple of a vector v each unknown moves.
        moves: By what multiple of v each named point must then move.
    """

    description: str
    amounts: dict[str, Number]
    moves: dict[str, Number]


class Part(abc.ABC):
    """Something that every problem of a class satisfies."""

    assumption: ClassVar[str]
    """As a theorem states it. Symbols stand in braces."""

    reduction: ClassVar[str] = ""
    """What a proof takes without loss of generality, beyond a choice of origin."""

    @abc.abstractmethod
    def rows(self, points: Points) -> Iterator[Row]:
        """What follows for the points of a run."""

    def auxiliaries(self, points: Points) -> list[str]:
        """The names of further unknown vectors that its rows use. They have a gradient's units."""
        return []

    def definitions(self, points: Points) -> dict[str, Vector]:
        """Further vectors that are combinations of the unknowns."""
        return {}

    def shifts(self, points: Points) -> list[Shift]:
        """Those on which its `reduction` rests, for a script to check."""
        return []


def _numbers(items: list[Any]) -> range:
    return range(1, len(items) + 1)


def _is_start(point: np.ndarray) -> bool:
    return bool(point[0] == 1 and not np.any(point[1:] != 0))
