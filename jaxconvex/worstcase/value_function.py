"""The worst case as a function of a method's numbers, with its derivative.

The step is traced once. At each point its jaxprs are read again, as they are for a proof, so a
method that stops being linear there is noticed.
"""

import math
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

_AGREEMENT = 1e-6

_MOST_ERROR = 1e-4
"""A value that may be off by a larger part is refused."""


class NoDerivative(Obstacle):
    """There is a worst case at these numbers, but none like it on either side of them."""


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
        """How far each must move to change the run by a natural unit; 0 if it has no effect."""
        program = self._program(numbers)
        nudges = (self._nudge(numbers, place, program) for place in range(len(numbers)))
        return np.array([abs(step) / change.size if change.size else 0 for step, change in nudges])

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
        family, number = self.linear.family, numbers[place]
        largest_unit = max(abs(number), 1, family.length / family.slope)
        step = _NUDGE * (abs(number) or min(1, family.length / family.slope))
        for _ in range(4):
            nudge = self._on_either_side(numbers, place, step, program)
            size = nudge.change.size
            if _NUDGE / 30 < size < _NUDGE * 30 or (not size and step >= _NUDGE * largest_unit):
                break
            step = step * _NUDGE / size if size else _NUDGE * largest_unit
        return nudge

    def _on_either_side(
        self, numbers: np.ndarray, place: int, step: float, program: Program
    ) -> _Nudge:
        for signed in (step, -step):
            moved = numbers.copy()
            moved[place] += signed
            if change := self._change(moved, program):
                return _Nudge(moved[place] - numbers[place], change)
        raise NoDerivative(
            f"with any change of its parameter {place}, which is {numbers[place]:g}, the method "
            "has no proof, or makes other calls of the oracle"
        )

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


def _solved(program: Program) -> Solved:
    solved = maximise(program)
    if solved is None or not solved.error <= _MOST_ERROR * abs(solved.value) < math.inf:
        raise Unsolved("the solver cannot find it to four digits: it is infinite, huge or tiny")
    return solved
