"""The worst case as a function of a method's numbers, with its derivative.

The step is traced once. At each point its jaxprs are read again, as they are for a proof, so a
method that stops being linear there is noticed.
"""

import contextlib
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.methods.base import Method
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.linear import LinearStudy, Unsolved
from jaxconvex.worstcase.sdp.derivatives import Change, Lagrangian, layout
from jaxconvex.worstcase.sdp.interior import centre
from jaxconvex.worstcase.sdp.program import Program, Solved
from jaxconvex.worstcase.sdp.solving import first_rows, maximise

_NUDGE = 3e-8
"""The change of a program's numbers, in natural units, over which their slope is taken."""

_LEEWAY = 30
"""The factor by which a nudge may miss that, and by which one that is too short is lengthened."""

_ROUNDING = 1e-14

_ASIDE = 0.3
"""The part of its unit by which each number is moved, to show the effects of the others."""

_AGREEMENT = 1e-6

_MOST_ERROR = 1e-4
"""A value that may be off by a larger part is refused."""


class NoDerivative(Obstacle):
    """There is a worst case at these numbers, but none near it on either side of them."""


def is_floating(leaf: Any) -> bool:
    """Whether a leaf of a method is one of its numbers. Whole ones are part of its form."""
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def numbers_of(method: Method) -> np.ndarray:
    """The entries of its floating leaves, in a row."""
    leaves = filter(is_floating, jax.tree.leaves(method))
    return np.concatenate([[], *(np.asarray(leaf, float).ravel() for leaf in leaves)])


def with_numbers(method: Method, numbers: np.ndarray) -> Method:
    """The inverse of `numbers_of`. Each floating leaf is a new object."""
    remaining = iter(numbers.tolist())

    def filled(leaf: Any) -> Any:
        if not is_floating(leaf):
            return leaf
        return np.fromiter(remaining, float, np.size(leaf)).reshape(np.shape(leaf))

    return jax.tree.map(filled, method)


class _Nudge(NamedTuple):
    """A small step of one number, and what it does to the program."""

    step: float
    change: Change


class _Nudges(NamedTuple):
    """One for each of some places, all from the same numbers."""

    numbers: np.ndarray
    program: Program
    places: list[int]
    each: list[_Nudge]

    def explain(self, move: np.ndarray, change: Change | None, lagrangian: Lagrangian) -> bool:
        """Whether the change that came of a move of all the numbers is the sum of their own."""
        if change is None:
            return False
        pairs = zip(move[self.places], self.each, strict=True)
        parts = [length / step * lagrangian.rise(own) for length, (step, own) in pairs]
        return abs(lagrangian.rise(change) - sum(parts)) < _AGREEMENT * math.hypot(*parts)


class ValueFunction:
    """One form of method on one class at one horizon. `Obstacle` is raised where it has no value.

    Args:
        linear: Each floating leaf of its method is an array of its own, with any entries.
    """

    def __init__(self, linear: LinearStudy) -> None:
        self.linear = linear
        self._latest: _Nudges | None = None

    def value(self, numbers: np.ndarray) -> float:
        """The worst case as the solver finds it."""
        return _solved(self._program(numbers)).value

    def value_and_slope(
        self, numbers: np.ndarray, places: list[int], blur: float = 0.0
    ) -> tuple[float, np.ndarray]:
        """With its derivative in the numbers at these places.

        Args:
            blur: For a search. Kinks are then rounded off, by about this part of the value.
        """
        program = self._program(numbers)
        central = centre(program, first_rows(program), blur) if blur else None
        solved = central[1] if central else _solved(program)
        lagrangian = Lagrangian(program, solved)
        latest = self._latest
        if not (
            latest
            and latest.places == places
            and self._hold(latest, numbers, program, lagrangian, blur)
        ):
            each = [self._nudge(numbers, place, program) for place in places]
            self._latest = latest = _Nudges(numbers, program, places, each)
        slope = np.array([lagrangian.rise(change) / step for step, change in latest.each])
        if central:
            return central[0], slope * central[0] / (solved.value + solved.error)
        return solved.value, slope

    def units(self, numbers: np.ndarray) -> np.ndarray:
        """How far each must move to change the run by a natural unit; 0 if it cannot.

        One may have no effect only because another is 0, or may make two points coincide. So those
        that show none here are tried again, once all have been moved aside.
        """
        units = self._units_at(numbers, range(len(numbers)))
        hidden = np.flatnonzero(units == 0)
        if not hidden.size:
            return units
        guesses = np.where(numbers != 0, np.abs(numbers), self._least_unit)
        first = self._units_at(self._aside(numbers, np.where(units > 0, units, guesses)), hidden)
        # In a product of two such numbers, a guess that is too small gives a unit too large.
        units[hidden] = np.sqrt(first * guesses[hidden])
        units[hidden] = self._units_at(self._aside(numbers, units), hidden) if first.any() else 0
        return units

    @property
    def _step_unit(self) -> float:
        """That of a step size. Most other parameters are pure numbers."""
        return self.linear.family.length / self.linear.family.slope

    @property
    def _least_unit(self) -> float:
        return min(1, self._step_unit)

    def _units_at(self, numbers: np.ndarray, places: Iterable[int]) -> np.ndarray:
        program = self._program(numbers)

        def unit(place: int) -> float:
            try:
                step, change = self._nudge(numbers, place, program)
            except NoDerivative:
                return 0.0
            return abs(step) / change.size if change.size > _ROUNDING else 0.0

        return np.array(list(map(unit, places)))

    def _aside(self, numbers: np.ndarray, units: np.ndarray) -> np.ndarray:
        """With each moved by a part of its unit, unless the method then has no proof."""
        moves = _ASIDE * units * np.random.default_rng(0).uniform(0.7, 1, len(units))
        for place in np.flatnonzero(moves).tolist():
            moved = _moved(numbers, place, moves[place])
            with contextlib.suppress(Obstacle):
                self._program(moved)
                numbers = moved
        return numbers

    def _program(self, numbers: np.ndarray) -> Program:
        if not np.isfinite(numbers).all():
            raise Obstacle("the method's parameters are not finite")
        return self.linear.program_of(with_numbers(self.linear.method, numbers))

    def _change(self, numbers: np.ndarray, program: Program) -> Change | None:
        try:
            return Change.between(program, self._program(numbers))
        except Obstacle:
            return None

    def _nudge(self, numbers: np.ndarray, place: int, program: Program) -> _Nudge:
        """The number may be in any units, so the step is fitted to the change that it makes."""
        number = numbers[place]
        for sign in (1, -1):
            step = sign * _NUDGE * (abs(number) or self._least_unit)
            nudge = self._nudge_by(numbers, place, step, program)
            if nudge and nudge.change.size > _LEEWAY * _NUDGE:
                nudge = self._nudge_by(numbers, place, step * _NUDGE / nudge.change.size, program)
            if nudge and nudge.change.size <= _LEEWAY * _NUDGE:
                return self._lengthened(numbers, place, nudge, program)
        raise NoDerivative(
            f"with any change of its parameter {place}, which is {number:g}, the method has no "
            "proof, makes other calls of the oracle, or changes abruptly"
        )

    def _lengthened(
        self, numbers: np.ndarray, place: int, nudge: _Nudge, program: Program
    ) -> _Nudge:
        """Until its change stands clear of rounding, or would no longer grow in proportion."""
        longest_idle = _NUDGE * max(abs(numbers[place]), 1, self._step_unit)
        while (size := nudge.change.size) < _NUDGE / _LEEWAY:
            if size <= _ROUNDING and abs(nudge.step) >= _LEEWAY * longest_idle:
                break
            factor = max(_LEEWAY, _NUDGE * self._least_unit / abs(nudge.step))
            longer = self._nudge_by(numbers, place, factor * nudge.step, program)
            if not longer or abs(longer.change.size / factor - size) > size / 1000 + _ROUNDING:
                break
            nudge = longer
        return nudge

    def _nudge_by(
        self, numbers: np.ndarray, place: int, step: float, program: Program
    ) -> _Nudge | None:
        moved = _moved(numbers, place, step)
        step = moved[place] - numbers[place]
        change = self._change(moved, program) if step else None
        return change and _Nudge(step, change)

    def _hold(
        self,
        nudges: _Nudges,
        numbers: np.ndarray,
        program: Program,
        lagrangian: Lagrangian,
        blur: float,
    ) -> bool:
        """Whether they serve here too, as they do if the program is affine in the numbers.

        That takes one more reading, where new nudges take one for each number. A search moves all
        the numbers at once, so it can do without: it compares the two programs that it has.
        """
        if layout(nudges.program) != layout(program):
            return False
        if blur:
            change = Change.between(nudges.program, program)
            is_same = np.array_equal(numbers, nudges.numbers)
            return is_same or nudges.explain(numbers - nudges.numbers, change, lagrangian)
        steps = np.array([nudge.step for nudge in nudges.each])
        moved = numbers.copy()
        moved[nudges.places] += steps * np.random.default_rng(0).uniform(0.5, 2, len(steps))
        move = moved - numbers
        is_worth_trying = len(steps) > 1 and move[nudges.places].all()
        return is_worth_trying and nudges.explain(move, self._change(moved, program), lagrangian)


def _moved(numbers: np.ndarray, place: int, step: float) -> np.ndarray:
    moved = numbers.copy()
    moved[place] += step
    return moved


def _solved(program: Program) -> Solved:
    solved = maximise(program)
    if solved is None or not solved.error <= _MOST_ERROR * abs(solved.value) < math.inf:
        raise Unsolved("the solver cannot find it to four digits: it is infinite, huge or tiny")
    return solved
