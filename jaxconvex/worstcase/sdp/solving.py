"""Which solver takes a program, with which rows, and what is tried when it falls short."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from jaxconvex.worstcase.sdp.interior import follow_path
from jaxconvex.worstcase.sdp.program import Program, Solved
from jaxconvex.worstcase.sdp.solver import solve

_FEW_ROWS = 140
"""A program with no more is solved with all of them."""

_MOST_FOR_CLARABEL = 132
"""The most unknown vectors that Clarabel is given. Its memory grows like their fourth power."""

_GOOD = 1e-6
"""A solution that is off by a smaller part of its value gets no second opinion."""

_MARGINS = (1e-9, 1e-8, 1e-7, 1e-6, 1e-4)
"""How far inside the cone Clarabel is asked to leave a proof's remainder, in natural units."""


def first_rows(program: Program) -> np.ndarray:
    """A mask of those that most proofs need, by the numbers of the points in their keys.

    They are the equations, the rows of one point, and the pairs of a point with the minimiser, with
    its neighbours and with the last. That is about 6 T of the T^2.
    """
    if len(program.keys) <= _FEW_ROWS:
        return np.ones(len(program.keys), bool)
    numbers = [list(map(int, re.findall(r"\d+", key))) for key in program.keys]
    last = max(max(own, default=0) for own in numbers)
    is_near = [len(own) < 2 or abs(own[0] - own[1]) <= 1 or last in own for own in numbers]
    return np.array(is_near) | program.is_equation


def maximise(
    program: Program,
    attained: Callable[[], float] | None = None,
    report: Callable[[float], None] = lambda steps: None,
    looser: Solved | None = None,
) -> Solved | None:
    """By `follow_path`, or by Clarabel if that does better. None if neither finds a bound."""
    # The last digits of a long proof would leave less room than its rounding takes up.
    accuracy = np.clip(2.5e-12 * program.size**2, 1e-9, 2e-7)
    own = follow_path(program, first_rows(program), accuracy, attained, report, looser)
    if program.size > _MOST_FOR_CLARABEL or (own and _is_good(own, program)):
        return own
    both = filter(None, [own, solve(program, margin=_MARGINS[0])])
    return min(both, key=lambda solved: solved.error, default=None)


def _is_good(solved: Solved, program: Program) -> bool:
    """Whether it is accurate, or already finer than Clarabel can be."""
    finest = _MARGINS[0] * program.row_units[0]
    is_finer = min(solved.error, abs(solved.value)) <= finest
    return is_finer or solved.error <= _GOOD * abs(solved.value)


def proposals(program: Program, solved: Solved | None) -> Iterator[np.ndarray]:
    """Weights for the exact check: those of a solution, and then ones with ever more to spare."""
    if solved:
        yield solved.weights
        yield from (solved.safer[2**k - 1] for k in range(len(solved.safer).bit_length()))
    if program.size <= _MOST_FOR_CLARABEL:
        others = (solve(program, margin=margin) for margin in _MARGINS[1:])
        yield from (other.weights for other in others if other)
