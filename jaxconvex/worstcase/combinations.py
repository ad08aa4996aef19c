"""A run of a linear method, in which every vector is a fixed combination of unknown ones."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

ROUNDING = 1e-12
"""Floating coefficients that differ by a smaller part of their size are equal but for rounding."""

POINT, GRADIENT, NOISE = "point", "gradient", "noise"


class Obstacle(Exception):
    """No proof can be had. The message is a clause that says why."""


class Query(NamedTuple):
    """The risk's gradient at `point` is the unknown numbered `gradient`."""

    point: np.ndarray
    gradient: int


class ProximalStep(NamedTuple):
    """The unknown `result` is a proximal step from `source`, or with size 0 its projection."""

    source: np.ndarray
    result: int
    size: Any


@dataclasses.dataclass
class Combinations:
    """What the oracle was asked. Points are measured from the minimiser. Unknown 0 is the start.

    The coefficients are floats, or in a theorem fractions.

    Attributes:
        answer: The point that the method returns. One of the queries is made there.
        kinds: What each unknown vector is.
        noises: For each draw, the unknowns of its mean and of its noise.
        kept_inside: Points that were taken to lie in the domain, in place of being projected.
        batch: The rows in a draw.
        for_vectors: Whether the method was read on vectors only, since it fails on matrices.
    """

    answer: np.ndarray
    kinds: list[str] = dataclasses.field(default_factory=lambda: [POINT])
    queries: list[Query] = dataclasses.field(default_factory=list)
    proximal_steps: list[ProximalStep] = dataclasses.field(default_factory=list)
    noises: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    kept_inside: list[np.ndarray] = dataclasses.field(default_factory=list)
    batch: int = 1
    for_vectors: bool = False

    @property
    def rounding(self) -> float:
        """How far its coefficients may be off, as a part of their size."""
        return 0 if self.answer.dtype == object else ROUNDING

    def on(self, kind: str, vector: np.ndarray) -> np.ndarray:
        """A vector's coefficients on the unknowns of one kind."""
        return vector[: len(self.kinds)][np.array(self.kinds) == kind]

    def adds_up_to(self, total: Any, kind: str, vector: np.ndarray) -> bool:
        """Whether its coefficients on one kind of unknown do."""
        coefficients = self.on(kind, vector)
        return bool(abs(coefficients.sum() - total) <= self.rounding * abs(coefficients).sum())

    def is_mixture(self, vector: np.ndarray) -> bool:
        """Whether a point is a mean of the start and of proximal steps, and so in the domain."""
        others = np.append(self.on(GRADIENT, vector), self.on(NOISE, vector))
        return not np.any(others != 0) and self.on(POINT, vector).min() >= -self.rounding

    @property
    def points(self) -> list[np.ndarray]:
        """All that the oracle was given."""
        asked = [query.point for query in self.queries]
        return asked + [step.source for step in self.proximal_steps]

    @property
    def draws_off_domain(self) -> bool:
        """Whether a drawn gradient is taken at a point that may lie off the domain."""
        drawn = {mean for mean, _ in self.noises}
        return not all(self.is_mixture(point) for point, index in self.queries if index in drawn)

    def agrees_with(self, other: "Combinations") -> bool:
        """Whether the two made the same calls, with the same coefficients but for rounding."""

        def coefficients(run: Combinations) -> list[np.ndarray]:
            return [*run.points, run.answer, np.array([step.size for step in run.proximal_steps])]

        if (self.kinds, self.noises) != (other.kinds, other.noises):
            return False
        return all(map(are_alike, coefficients(self), coefficients(other)))

    def to_dict(self) -> dict[str, Any]:
        """Plain data for all that a proof rests on."""
        return {
            "kinds": self.kinds,
            "queries": [[point.tolist(), gradient] for point, gradient in self.queries],
            "proximal_steps": [[source.tolist(), *rest] for source, *rest in self.proximal_steps],
            "noises": list(map(list, self.noises)),
            "answer": self.answer.tolist(),
            "batch": self.batch,
            "for_vectors": self.for_vectors,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Combinations":
        steps = data["proximal_steps"]
        return cls(
            kinds=data["kinds"],
            queries=[Query(np.array(point, float), index) for point, index in data["queries"]],
            proximal_steps=[
                ProximalStep(np.array(source, float), *rest) for source, *rest in steps
            ],
            noises=[(mean, noise) for mean, noise in data["noises"]],
            answer=np.array(data["answer"], float),
            batch=data["batch"],
            for_vectors=data["for_vectors"],
        )


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors of coefficients are equal but for rounding."""
    return np.allclose(first, second, rtol=ROUNDING, atol=0)
