"""An oracle that answers each call with a new unknown vector, and writes the call down."""

import dataclasses

import numpy as np

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import (
    GRADIENT,
    NOISE,
    POINT,
    Combinations,
    Obstacle,
    ProximalStep,
    Query,
)

MOST_UNKNOWNS = 520
"""What 256 projected steps need. The solver's work grows at least like the cube of this."""

_ROOM = MOST_UNKNOWNS
"""How many unknowns a vector has room for while a method is read.

It has as many places again. With a domain, a proximal step returns a point of which only the
projection is known, and that point has the place `_ROOM` past the unknown for its projection.
"""

_TRACE = 1e-15
"""In natural units, what a compensated sum leaves of an unknown that has cancelled."""


def unit(index: int) -> np.ndarray:
    """The coefficients of one unknown."""
    return np.eye(1, 2 * _ROOM, index)[0]


class NotTranslatable(Obstacle):
    """The method singles out the origin, so the minimiser may not be taken to lie there."""


class TooLarge(ValueError):
    """The run is longer than a solve can afford."""


class Recorder:
    """One rule for each call of the oracle.

    Args:
        noisy: Whether a drawn gradient has noise.
        inside: Whether to take every projection to change nothing.

    Attributes:
        draw_steps: The number of the step, from 1, of each of the run's `noises`.
    """

    def __init__(self, family: ProblemClass, *, noisy: bool, inside: bool, batch: int) -> None:
        self.family, self.noisy, self.inside = family, noisy, inside
        self.run = Combinations(unit(0), batch=batch, kept_inside=[unit(0)] if inside else [])
        self.draw_steps: list[int] = []
        self._steps = 0
        self._gradients: dict[tuple[bytes, bool], int] = {}
        self._draw: tuple[bytes, np.ndarray] | None = None

    def next_step(self) -> None:
        self._steps += 1
        self._draw = None

    def query(self, point: np.ndarray, *, drawn: bool) -> np.ndarray:
        """The gradient there."""
        point = self._checked(point)
        if not (self.family.holds_off_domain or self.inside or self.run.is_mixture(point)):
            raise Obstacle("the method asks about a point that may lie off the domain")
        place = (point + 0.0).tobytes()
        has_noise = drawn and self.noisy
        # At a kink, the mean of the rows' subgradients need not be the one given for the risk.
        name = place, has_noise and not self.family.is_smooth
        if name not in self._gradients:
            self._gradients[name] = self._new(GRADIENT)
            self.run.queries.append(Query(point, self._gradients[name]))
        gradient = self._gradients[name]
        return self._drawn(place, gradient) if has_noise else unit(gradient)

    def _drawn(self, place: bytes, gradient: int) -> np.ndarray:
        if self._draw is None:
            noise = self._new(NOISE)
            self.run.noises.append((gradient, noise))
            self.draw_steps.append(self._steps)
            self._draw = place, unit(gradient) + unit(noise)
        if self._draw[0] != place:
            raise Obstacle("a second gradient on the same rows is not an independent draw")
        return self._draw[1]

    def project(self, point: np.ndarray) -> np.ndarray:
        last = np.flatnonzero(point)[-1] if point.any() else 0
        if last >= _ROOM and np.array_equal(point, unit(last)):
            return unit(last - _ROOM)  # The pair is one proximal step within the domain.
        point = self._checked(point)
        if self.inside:
            self.run.kept_inside.append(point)
        if self.inside or self.run.is_mixture(point):
            return point
        if self.family.penalty:
            raise Obstacle("with a penalty, a projection must follow a proximal step")
        return self._stepped(point, 0.0)

    def prox(self, point: np.ndarray, size: float) -> np.ndarray:
        if not size > 0:
            raise Obstacle(f"a proximal step has size {size:g}")
        result = self._stepped(self._checked(point), size)
        return np.roll(result, _ROOM) if self.family.constrained else result

    def finished(self, answer: np.ndarray) -> Combinations:
        """The run that ends at this point. The quantity needs one more gradient, taken there."""
        answer, run = self._checked(answer), self.run
        self.query(answer, drawn=False)
        size = len(run.kinds)
        return dataclasses.replace(
            run,
            answer=answer[:size],
            queries=[query._replace(point=query.point[:size]) for query in run.queries],
            proximal_steps=[
                step._replace(source=step.source[:size]) for step in run.proximal_steps
            ],
            kept_inside=[point[:size] for point in run.kept_inside],
        )

    def _checked(self, point: np.ndarray) -> np.ndarray:
        """A vector that is used as a point, less what is only rounding."""
        if not np.isfinite(point).all():
            raise Obstacle("the method's coefficients are not finite")
        if point[_ROOM:].any():
            raise Obstacle("with a domain, the result of a proximal step may only be projected")
        if not self.run.adds_up_to(1, POINT, point):
            raise NotTranslatable(
                "the method does not commute with translation, as weight decay does not, so its "
                "worst case grows with the minimiser's distance from the origin"
            )
        units = np.ones(len(point))
        units[: len(self.run.kinds)] = self.family.units_of(self.run.kinds) / self.family.length
        return np.where(np.abs(point) * units < _TRACE, 0, point)

    def _stepped(self, source: np.ndarray, size: float) -> np.ndarray:
        result = self._new(POINT)
        self.run.proximal_steps.append(ProximalStep(source, result, size))
        return unit(result)

    def _new(self, kind: str) -> int:
        if len(self.run.kinds) == _ROOM:
            raise TooLarge(
                f"at most {MOST_UNKNOWNS} unknown vectors can be solved for, one for each "
                "gradient, draw and projection, and this run has more: take fewer steps"
            )
        self.run.kinds.append(kind)
        return len(self.run.kinds) - 1
