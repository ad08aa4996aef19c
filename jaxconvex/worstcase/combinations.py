"""A run of a linear method, in which every vector is a fixed combination of unknown ones."""

import dataclasses
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxconvex.worstcase.sdp.forms import Form, Number

ROUNDING = 1e-12
"""Floating coefficients that differ by a smaller part of their size are equal but for rounding."""

POINT, GRADIENT, NOISE = "point", "gradient", "noise"
"""The kinds of unknown. A point lies in the domain."""

CARRIED = "carried"
"""The kind of any other vector of a state from which a run begins."""


def gradient_of(loss: int) -> str:
    """Stands where a kind does, for the gradients of one of several losses."""
    return f"{GRADIENT} {loss}"


class Obstacle(Exception):
    """No proof can be had. The message is a clause that says why."""


class Query(NamedTuple):
    """The gradient at `point` is the unknown numbered `gradient`.

    It is that of the mean loss, or of one of several that are numbered from 1.
    """

    point: np.ndarray
    gradient: int
    loss: int = 0


class ProximalStep(NamedTuple):
    """The unknown `result` is a proximal step from `source`, or with size 0 its projection."""

    source: np.ndarray
    result: int
    size: Any


class LinearMinimiser(NamedTuple):
    """The unknown `result` is a member of the domain whose product with `direction` is least."""

    direction: np.ndarray
    result: int


class Ending(NamedTuple):
    """One way in which a run can end, once its rows are drawn and its coins are tossed.

    Attributes:
        answers: The method returns the one of these points that has the least loss.
        iterates: For a quantity that follows the path, the first point that each step asks about.
        formula: A quantity of the user's. It names vectors and values by the numbers of the
            unknowns, where that of a gradient stands for the value at the same point.
        state: What is handed on to the next step, in a proof for every T.
        remembers: Whether, in such a proof, the least of the earlier steps is a candidate too.
    """

    chance: Fraction
    answers: tuple[np.ndarray, ...] = ()
    iterates: tuple[np.ndarray, ...] = ()
    formula: Form | None = None
    state: tuple[np.ndarray, ...] = ()
    remembers: bool = False


@dataclasses.dataclass
class Combinations:
    """What the oracle was asked. Points are measured from the minimiser. Unknown 0 is the start.

    The coefficients are floats, or in a theorem fractions or functions of t. Where the method
    draws from a few losses or tosses coins, this is the whole tree of its runs.

    Attributes:
        kinds: What each unknown vector is.
        noises: For each draw, the unknowns of its mean and of its noise.
        kept_inside: Points that were taken to lie in the domain, in place of being projected.
        batch: The rows in a draw.
        for_vectors: Whether it was read on vectors only, since the method or a user's quantity
            fails on matrices.
        losses: How many the risk is the mean of, or 0 if they are not told apart.
        carried: If it begins from a state, the first unknowns are that state's. For each, this has
            its totals by kind, as `on` would give them for a run from the start.
        credit: This multiple of the start's excess is taken from the quantity.
    """

    endings: list[Ending] = dataclasses.field(default_factory=list)
    kinds: list[str] = dataclasses.field(default_factory=lambda: [POINT])
    queries: list[Query] = dataclasses.field(default_factory=list)
    proximal_steps: list[ProximalStep] = dataclasses.field(default_factory=list)
    linear_minimisers: list[LinearMinimiser] = dataclasses.field(default_factory=list)
    noises: list[tuple[int, int]] = dataclasses.field(default_factory=list)
    kept_inside: list[np.ndarray] = dataclasses.field(default_factory=list)
    batch: int = 1
    for_vectors: bool = False
    losses: int = 0
    carried: list[dict[str, Number]] = dataclasses.field(default_factory=list)
    credit: Number = 0
    is_exact: bool = False

    @property
    def answer(self) -> np.ndarray:
        """The point that the method returns, if there is only one that it can."""
        ((answer,),) = (ending.answers for ending in self.endings)
        return answer

    @property
    def is_plain(self) -> bool:
        """Whether it has one answer, and asks only for the mean loss's gradients and for steps."""
        ending, *others = self.endings
        is_single = not others and len(ending.answers) == 1
        return is_single and not (self.losses or self.linear_minimisers)

    @property
    def is_random(self) -> bool:
        """Whether its quantity is an expectation."""
        return bool(self.noises) or len(self.endings) > 1

    @property
    def dtype(self) -> Any:
        """That of its coefficients."""
        return object if self.is_exact else float

    @property
    def rounding(self) -> float:
        """How far its coefficients may be off, as a part of their size."""
        return 0 if self.is_exact else ROUNDING

    def shifts(self, kind: str) -> dict[int, Number]:
        """By what multiple of v each unknown moves, when all that are of one kind move by v."""
        moved: dict[int, Number] = {i: 1 for i, own in enumerate(self.kinds) if own == kind}
        if self.losses:
            moved |= {q.gradient: 1 for q in self.queries if gradient_of(q.loss) == kind}
        return moved | {i: totals.get(kind, 0) for i, totals in enumerate(self.carried)}

    def on(self, kind: str, vector: np.ndarray) -> np.ndarray:
        """A vector's coefficients on the unknowns of one kind."""
        shifts = self.shifts(kind)
        return vector[list(shifts)] * np.array(list(shifts.values()), self.dtype)

    def adds_up_to(self, total: Any, kind: str, vector: np.ndarray) -> bool:
        """Whether its coefficients on one kind of unknown do."""
        coefficients = self.on(kind, vector)
        if self.is_exact:
            return bool(coefficients.sum() == total)
        return bool(abs(coefficients.sum() - total) <= ROUNDING * abs(coefficients).sum())

    def is_unmoved(self, formula: Form, shifts: dict[Any, Number]) -> bool:
        """Whether a formula's products stay as they are when the unknowns move like this."""
        changes = formula.derivative(shifts).values()
        if self.is_exact:
            return not any(changes)
        return all(abs(change) <= ROUNDING * formula.size for change in changes)

    def is_mixture(self, vector: np.ndarray) -> bool:
        """Whether a point is a mean of the start and of proximal steps, and so in the domain."""
        is_member = np.array(self.kinds) == POINT
        return not np.any(vector[~is_member] != 0) and all(vector[is_member] >= -self.rounding)

    @property
    def points(self) -> list[np.ndarray]:
        """All that the oracle was given as points, and the answers."""
        asked = [query.point for query in self.queries]
        answers = [answer for ending in self.endings for answer in ending.answers]
        return asked + [step.source for step in self.proximal_steps] + answers

    @property
    def draws_off_domain(self) -> bool:
        """Whether a drawn gradient is taken at a point that may lie off the domain."""
        drawn = {mean for mean, _ in self.noises}
        asked = (query for query in self.queries if query.gradient in drawn or query.loss)
        return not all(self.is_mixture(query.point) for query in asked)

    def agrees_with(self, other: "Combinations") -> bool:
        """Whether the two made the same calls, with the same coefficients but for rounding."""

        def calls(run: Combinations) -> Any:
            endings = [
                (ending.chance, len(ending.answers), ending.remembers) for ending in run.endings
            ]
            return run.kinds, run.noises, [query[1:] for query in run.queries], endings

        def coefficients(run: Combinations) -> list[np.ndarray]:
            directions = [call.direction for call in run.linear_minimisers]
            states = [vector for ending in run.endings for vector in ending.state]
            return [
                *run.points,
                *directions,
                *states,
                np.array([step.size for step in run.proximal_steps]),
            ]

        alike = np.array_equal if self.is_exact else are_alike
        is_same = calls(self) == calls(other) and len(self.points) == len(other.points)
        return is_same and all(map(alike, coefficients(self), coefficients(other)))

    def changed(
        self, vector: Callable[[Any], Any], number: Callable[[Any], Any] = lambda number: number
    ) -> "Combinations":
        """With each vector of coefficients, and each other number, passed through a function."""

        def ending(old: Ending) -> Ending:
            return old._replace(
                answers=tuple(map(vector, old.answers)),
                iterates=tuple(map(vector, old.iterates)),
                formula=old.formula and old.formula.changed(number),
                state=tuple(map(vector, old.state)),
            )

        return dataclasses.replace(
            self,
            endings=list(map(ending, self.endings)),
            queries=[query._replace(point=vector(query.point)) for query in self.queries],
            proximal_steps=[
                ProximalStep(vector(source), result, number(size))
                for source, result, size in self.proximal_steps
            ],
            linear_minimisers=[
                LinearMinimiser(vector(direction), result)
                for direction, result in self.linear_minimisers
            ],
            kept_inside=list(map(vector, self.kept_inside)),
            carried=[{kind: number(x) for kind, x in totals.items()} for totals in self.carried],
            credit=number(self.credit),
        )

    def to_dict(self, number: Callable[[Any], Any] = float) -> dict[str, Any]:
        """Plain data for all that a proof rests on, with each number as `number` writes it."""
        plain = self.changed(lambda vector: list(map(number, vector)), number)
        endings = [
            (str(old.chance), *new[1:3], old.formula and old.formula.to_data(number), *new[4:])
            for old, new in zip(self.endings, plain.endings, strict=True)
        ]
        return vars(plain) | {"endings": endings}

    @classmethod
    def from_dict(
        cls, data: dict[str, Any], number: Callable[[Any], Any] = float
    ) -> "Combinations":
        """The inverse of `to_dict`."""
        run = cls(**data)
        run.queries = [Query(*query) for query in run.queries]
        run.noises = [(mean, noise) for mean, noise in run.noises]
        run.endings = [
            Ending(Fraction(chance), answers, iterates, formula and _form(formula), *rest)
            for chance, answers, iterates, formula, *rest in data["endings"]
        ]
        return run.changed(lambda vector: np.array(list(map(number, vector)), run.dtype), number)


def _form(data: Any) -> Form:
    return Form.from_data(data, lambda number: number)


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two vectors of coefficients are equal but for rounding."""
    return np.allclose(first, second, rtol=ROUNDING, atol=0)
