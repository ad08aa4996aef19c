"""A run of a linear method, in which every vector is a fixed combination of unknown ones."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.tracing.watching import Obstacle

MOST_UNKNOWNS = 132
"""What 64 projected steps need. The solver's memory grows like the fourth power of this."""

_ROOM = 512
"""The length of a vector of coefficients while a method is read."""

ROUNDING = 1e-12
"""Coefficients that differ by a smaller part of their size are equal but for rounding."""

POINT, GRADIENT, NOISE = "point", "gradient", "noise"


class Query(NamedTuple):
    """The risk's gradient at `point` is the unknown numbered `gradient`."""

    point: np.ndarray
    gradient: int


class Move(NamedTuple):
    """The unknown `result` is a proximal step from `source`, or with `step` 0 its projection."""

    source: np.ndarray
    result: int
    step: float


@dataclasses.dataclass
class Combinations:
    """What the oracle was asked. Points are measured from the minimiser. Unknown 0 is the start.

    Attributes:
        kinds: What each unknown vector is.
        noises: For each draw, the unknowns of its mean and of its noise.
        kept_inside: Points that were taken to lie in the domain, in place of being projected.
        batch: The rows in a draw.
        for_vectors: Whether the method was read on vectors only, since it fails on matrices.
    """

    kinds: list[str] = dataclasses.field(default_factory=lambda: [POINT])
    queries: list[Query] = dataclasses.field(default_factory=list)
    moves: list[Move] = dataclasses.field(default_factory=list)
    noises: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    kept_inside: list[np.ndarray] = dataclasses.field(default_factory=list)
    answer: np.ndarray = dataclasses.field(default_factory=lambda: unit(0))
    batch: int = 1
    for_vectors: bool = False

    def on(self, kind: str, vector: np.ndarray) -> np.ndarray:
        """A vector's coefficients on the unknowns of one kind."""
        return vector[: len(self.kinds)][np.array(self.kinds) == kind]

    def is_mixture(self, vector: np.ndarray) -> bool:
        """Whether it is a mean of the start and of the moves' results, and so in the domain."""
        others = np.append(self.on(GRADIENT, vector), self.on(NOISE, vector))
        return not others.any() and self.on(POINT, vector).min() >= -ROUNDING

    @property
    def draws_off_domain(self) -> bool:
        """Whether a drawn gradient is taken at a point that may lie off the domain."""
        drawn = {mean for mean, _ in self.noises}
        return not all(self.is_mixture(point) for point, index in self.queries if index in drawn)

    def agrees_with(self, other: "Combinations") -> bool:
        """Whether the two made the same calls, with the same coefficients but for rounding."""

        def points(run: Combinations) -> list[np.ndarray]:
            asked = [query.point for query in run.queries] + [move.source for move in run.moves]
            return [*asked, run.answer, np.array([move.step for move in run.moves])]

        if (self.kinds, self.noises) != (other.kinds, other.noises):
            return False
        return all(map(are_alike, points(self), points(other)))

    def trimmed(self) -> "Combinations":
        """With each vector cut to the unknowns that there are."""
        size = len(self.kinds)
        return dataclasses.replace(
            self,
            queries=[query._replace(point=query.point[:size]) for query in self.queries],
            moves=[move._replace(source=move.source[:size]) for move in self.moves],
            kept_inside=[point[:size] for point in self.kept_inside],
            answer=self.answer[:size],
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for all that a proof rests on."""
        return {
            "kinds": self.kinds,
            "queries": [[point.tolist(), gradient] for point, gradient in self.queries],
            "moves": [[source.tolist(), result, step] for source, result, step in self.moves],
            "noises": list(map(list, self.noises)),
            "answer": self.answer.tolist(),
            "batch": self.batch,
            "for_vectors": self.for_vectors,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Combinations":
        return cls(
            kinds=data["kinds"],
            queries=[Query(np.array(point, float), index) for point, index in data["queries"]],
            moves=[Move(np.array(source, float), *rest) for source, *rest in data["moves"]],
            noises=[(mean, noise) for mean, noise in data["noises"]],
            answer=np.array(data["answer"], float),
            batch=data["batch"],
            for_vectors=data.get("for_vectors", False),
        )


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors of coefficients are equal but for rounding."""
    return np.allclose(first, second, rtol=ROUNDING, atol=0)


def unit(index: int, size: int = _ROOM) -> np.ndarray:
    """The coefficients of one unknown."""
    return np.eye(1, size, index)[0]


class NotTranslatable(Obstacle):
    """The method singles out the origin, so the minimiser may not be taken to lie there."""


class TooLarge(ValueError):
    """The run has more unknown vectors than a solve can afford."""

    def __init__(self, count: str) -> None:
        super().__init__(
            f"this run has {count} unknown vectors, one for each gradient, draw and projection, "
            f"and at most {MOST_UNKNOWNS} can be solved for: take fewer steps"
        )


class Recorder:
    """Answers the oracle's calls with new unknowns, and writes them down.

    Args:
        noisy: Whether a drawn gradient has noise.
        inside: Whether to take every projection to change nothing.

    Attributes:
        draw_steps: The number of the step, from 1, of each of the run's `noises`.
    """

    def __init__(self, family: ProblemClass, *, noisy: bool, inside: bool, batch: int) -> None:
        self.family, self.noisy, self.inside = family, noisy, inside
        self.run = Combinations(batch=batch, kept_inside=[unit(0)] * inside)
        self.draw_steps: list[int] = []
        self._steps = 0
        self._gradients: dict[tuple[bytes, bool], int] = {}
        self._draw: tuple[bytes, np.ndarray] | None = None
        self._unprojected: int | None = None

    def next_step(self) -> None:
        self._steps += 1
        self._draw = None

    def finished(self, answer: np.ndarray) -> Combinations:
        """The run that ends at this point. The quantity needs one more gradient, taken there."""
        self.run.answer = self.checked(answer)
        self.query(self.run.answer, drawn=False)
        if len(self.run.kinds) > MOST_UNKNOWNS:
            raise TooLarge(str(len(self.run.kinds)))
        return self.run.trimmed()

    def query(self, point: np.ndarray, *, drawn: bool) -> np.ndarray:
        """The gradient there."""
        point = self.checked(point)
        if not (self.family._holds_off_domain or self.inside or self.run.is_mixture(point)):
            raise Obstacle("the method asks about a point that may lie off the domain")
        # At a kink, the mean of the rows' subgradients need not be the one given for the risk.
        name = (point + 0.0).tobytes(), drawn and self.noisy and not self.family.is_smooth
        if name not in self._gradients:
            self._gradients[name] = self._new(GRADIENT)
            self.run.queries.append(Query(point, self._gradients[name]))
        gradient = self._gradients[name]
        if not (drawn and self.noisy):
            return unit(gradient)
        if self._draw is None:
            self.run.noises.append((gradient, noise := self._new(NOISE)))
            self.draw_steps.append(self._steps)
            self._draw = name[0], unit(gradient) + unit(noise)
        if self._draw[0] != name[0]:
            raise Obstacle("a second gradient on the same rows is not an independent draw")
        return self._draw[1]

    def project(self, point: np.ndarray) -> np.ndarray:
        if self._unprojected is not None and np.array_equal(point, unit(self._unprojected)):
            self._unprojected = None  # The pair is one proximal step within the domain.
            return point
        point = self.checked(point)
        if self.inside:
            self.run.kept_inside.append(point)
        if self.inside or self.run.is_mixture(point):
            return point
        if self.family.penalty:
            raise Obstacle("with a penalty, a projection must follow a proximal step")
        return self._moved(point, 0.0)

    def prox(self, point: np.ndarray, step: float) -> np.ndarray:
        if not step > 0:
            raise Obstacle(f"a proximal step has size {step:g}")
        result = self._moved(self.checked(point), step)
        if self.family.constrained:
            self._unprojected = len(self.run.kinds) - 1
        return result

    def checked(self, point: np.ndarray) -> np.ndarray:
        """A vector that is used as a point, less what is only rounding."""
        if self._unprojected is not None:
            raise Obstacle("with a domain, a proximal step must be followed by a projection")
        if not np.isfinite(point).all():
            raise Obstacle("the method's coefficients are not finite")
        weights = self.run.on(POINT, point)
        if abs(weights.sum() - 1) > ROUNDING * np.abs(weights).sum():
            raise NotTranslatable(
                "the method does not commute with translation, as weight decay does not, so its "
                "worst case grows with the minimiser's distance from the origin"
            )
        # Compensated sums leave traces of unknowns that have cancelled.
        units = np.ones(len(point))
        is_slope = [kind != POINT for kind in self.run.kinds]
        units[: len(is_slope)][is_slope] = self.family._slope / self.family._length
        return np.where(np.abs(point) * units < 1e-15, 0, point)

    def _moved(self, source: np.ndarray, step: float) -> np.ndarray:
        self.run.moves.append(Move(source, self._new(POINT), step))
        return unit(self.run.moves[-1].result)

    def _new(self, kind: str) -> int:
        if len(self.run.kinds) == _ROOM:
            raise TooLarge(f"over {_ROOM}")
        self.run.kinds.append(kind)
        return len(self.run.kinds) - 1
