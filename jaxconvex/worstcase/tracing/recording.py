"""An oracle that answers each call with a new unknown vector, and writes the call down."""

import copy
import dataclasses
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import (
    GRADIENT,
    NOISE,
    POINT,
    Combinations,
    Ending,
    LinearMinimiser,
    Obstacle,
    ProximalStep,
    Query,
)
from jaxconvex.worstcase.sdp.forms import Multiples, Number

MOST_UNKNOWNS = 520
"""What 256 projected steps need. The solver's work grows at least like the cube of this."""

_TRACE = 1e-15
"""In natural units, what a compensated sum leaves of an unknown that has cancelled."""


class NotTranslatable(Obstacle):
    """The method singles out the origin, so the minimiser may not be taken to lie there."""


class TooLarge(ValueError):
    """The run is longer than a solve can afford."""


class _Unprojected(NamedTuple):
    """With a domain, a proximal step returns a point of which only the projection is known."""

    projection: int


class Recorder:
    """One rule for each call of the oracle. Vectors are given by their multiples of the unknowns.

    Args:
        run: What is known before the first call. It is added to.
        noisy: Whether a drawn gradient has noise.
        inside: Whether to take every projection to change nothing.

    Attributes:
        draw_steps: The number of the step, from 1, of each of the run's `noises`.
    """

    def __init__(
        self, family: ProblemClass, run: Combinations, *, noisy: bool, inside: bool = False
    ) -> None:
        self.family, self.run, self.noisy, self.inside = family, run, noisy, inside
        if inside:
            run.kept_inside.append(self.vector({0: 1}))
        self.draw_steps: list[int] = []
        self._step = 0
        self._made: dict[Hashable, int] = {}
        self._draw: tuple[Hashable, Multiples] | None = None

    def begin_step(self, number: int) -> None:
        self._step, self._draw = number, None

    def scratch(self) -> "Recorder":
        """A copy, whose further calls are not written down here."""
        return copy.deepcopy(self)

    def query(
        self, point: Multiples, *, drawn: bool = False, rows: Sequence[int] = ()
    ) -> Multiples:
        """The gradient there: the mean over these rows, which count from 0, or else over all."""
        at = self.point(point)
        if not (self.family.holds_off_domain or self.inside or self.run.is_mixture(at)):
            raise Obstacle("the method asks about a point that may lie off the domain")
        if self.run.losses:
            rows = rows or range(self.run.losses)
            share = Fraction(1, len(rows)) if self.run.is_exact else 1 / len(rows)
            gradients = [self._gradient(at, loss=row + 1) for row in rows]
            return {index: share * gradients.count(index) for index in gradients}
        if not (drawn and self.noisy):
            return {self._gradient(at): 1}
        # At a kink, the mean of the rows' subgradients need not be the one given for the risk.
        return self._drawn(_place(at), self._gradient(at, is_apart=not self.family.is_smooth))

    def _gradient(self, point: np.ndarray, *, loss: int = 0, is_apart: bool = False) -> int:
        call = GRADIENT, _place(point), loss, is_apart
        if call not in self._made:
            self._made[call] = self._new(GRADIENT)
            self.run.queries.append(Query(point, self._made[call], loss))
        return self._made[call]

    def _drawn(self, place: Hashable, gradient: int) -> Multiples:
        if self._draw is None:
            noise = self._new(NOISE)
            self.run.noises.append((gradient, noise))
            self.draw_steps.append(self._step)
            self._draw = place, {gradient: 1, noise: 1}
        if self._draw[0] != place:
            raise Obstacle("a second gradient on the same rows is not an independent draw")
        return self._draw[1]

    def project(self, point: Multiples) -> Multiples:
        first, *others = [item for item in point.items() if item[1]] or [(0, 0)]
        if isinstance(first[0], _Unprojected) and first[1] == 1 and not others:
            return {first[0].projection: 1}  # The pair is one proximal step within the domain.
        at = self.point(point)
        if self.inside:
            self.run.kept_inside.append(at)
        if self.inside or self.run.is_mixture(at):
            return dict(_place(at))
        if self.family.penalty:
            raise Obstacle("with a penalty, a projection must follow a proximal step")
        return {self._stepped(at, 0): 1}

    def prox(self, point: Multiples, size: Number) -> Multiples:
        if not size > 0:
            raise Obstacle(f"a proximal step has size {size}")
        result = self._stepped(self.point(point), size)
        return {_Unprojected(result) if self.family.constrained else result: 1}

    def _stepped(self, source: np.ndarray, size: Number) -> int:
        call = POINT, _place(source), size
        if call not in self._made:
            self._made[call] = self._new(POINT)
            self.run.proximal_steps.append(ProximalStep(source, self._made[call], size))
        return self._made[call]

    def lmo(self, direction: Multiples) -> Multiples:
        family = self.family
        if self.inside or family.penalty or not (family.is_bounded or np.isfinite(family.D)):
            raise Obstacle("a linear minimiser (lmo) needs a bounded domain, and no penalty")
        along = self.vector(direction)
        if not self.run.adds_up_to(0, POINT, along):
            raise NotTranslatable("the direction given to lmo depends on where the origin is")
        call = "lmo", _place(along)
        if call not in self._made:
            self._made[call] = self._new(POINT)
            self.run.linear_minimisers.append(LinearMinimiser(along, self._made[call]))
        return {self._made[call]: 1}

    def point(self, multiples: Multiples) -> np.ndarray:
        """The coefficients of a vector that is used as a point, less what is only rounding."""
        point, run = self.vector(multiples), self.run
        if not run.adds_up_to(1, POINT, point):
            raise NotTranslatable(
                "the method does not commute with translation, as weight decay does not, so its "
                "worst case grows with the minimiser's distance from the origin"
            )
        if run.is_exact:
            return point
        units = self.family.units_of(run.kinds) / self.family.length
        point[np.abs(point) * units < _TRACE] = 0
        if POINT not in run.kinds[1:]:
            point[0] = 1
        return point

    def finished(self, endings: list[Ending]) -> Combinations:
        """The run that ends in these ways."""
        size = len(self.run.kinds)

        def padded(vector: np.ndarray) -> np.ndarray:
            return np.append(vector, np.zeros(size - len(vector), self.run.dtype))

        run = dataclasses.replace(self.run, endings=endings, kinds=list(self.run.kinds))
        return run.changed(padded)

    def points(self, several: Sequence[Multiples]) -> tuple[np.ndarray, ...]:
        return tuple(map(self.point, several))

    def vector(self, multiples: Multiples) -> np.ndarray:
        """The coefficients of any vector."""
        dense = np.zeros(len(self.run.kinds), self.run.dtype)
        for index, coefficient in multiples.items():
            if type(index) is int:
                dense[index] = coefficient
            elif coefficient and isinstance(index, _Unprojected):
                raise Obstacle("with a domain, the result of a proximal step may only be projected")
            elif coefficient:
                raise Obstacle("the oracle is asked about a point that is made from the minimiser")
        if not (self.run.is_exact or np.isfinite(dense).all()):
            raise Obstacle("the method's coefficients are not finite")
        return dense

    def _new(self, kind: str) -> int:
        if len(self.run.kinds) == MOST_UNKNOWNS:
            raise TooLarge(
                f"at most {MOST_UNKNOWNS} unknown vectors can be solved for, one for each "
                "gradient, draw and projection, and this run has more: take fewer steps"
            )
        self.run.kinds.append(kind)
        return len(self.run.kinds) - 1


def _place(point: np.ndarray) -> tuple[tuple[int, Any], ...]:
    """The same for equal points, however many unknowns there were when each was made."""
    return tuple((index, c) for index, c in enumerate(point.tolist()) if c)
