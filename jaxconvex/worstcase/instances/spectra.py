"""The worst quadratic for a linear method, which may mix several eigenvalues.

Such a method acts on each eigenvalue alone. So each number of which the quantity is the least, and
each limit on the start, is linear in the squares of the start's coordinates. The worst of those is
a linear program, over a grid of eigenvalues that is refined about the ones it uses.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.following import FollowedRun
from jaxconvex.worstcase.instances.cheap import Placement, rounded_down
from jaxconvex.worstcase.instances.hubers import Huber, most_curvature, quadratic

_EVEN, _BY_FACTOR = 65, 25
"""How many eigenvalues are spaced evenly at first, and how many by a factor."""

_ROUNDS, _BETWEEN = 8, 9
"""How often the grid is refined, and with how many points about each eigenvalue in use."""

_FARTHEST = 1e6
"""In natural units, the greatest squared distance in a class with no B."""


class _Contribution(NamedTuple):
    """What one eigenvalue adds to each candidate and to each load, from one unit of length."""

    candidates: np.ndarray
    loads: np.ndarray


def worst_quadratic(followed: FollowedRun, family: ProblemClass, credit: float) -> Huber | None:
    """With no domain. None if no eigenvalue that was tried meets the class's conditions."""
    flat = _quadratic(family, np.zeros(1), np.zeros(1))
    constants = followed.candidates(flat)
    endings = np.repeat(np.arange(len(constants)), list(map(len, constants)))
    offsets = np.concatenate(constants)

    def column(curvature: float) -> _Contribution | None:
        one = _quadratic(family, np.array([curvature]), np.ones(1))
        if not one.meets_conditions:
            return None
        candidates = np.concatenate(followed.candidates(one)) - offsets
        distance = max((family.length / family.B) ** 2, 1 / _FARTHEST)
        found = _Contribution(
            candidates - credit * one.start_excess(), np.array([distance, *one.start_loads()])
        )
        return found if np.isfinite(np.concatenate(found)).all() else None

    tried: dict[float, _Contribution | None] = {}
    fresh = most_curvature(family) * np.append(
        np.linspace(0, 1, _EVEN), np.geomspace(1e-6, 1, _BY_FACTOR)
    )
    best = None
    for _ in range(_ROUNDS):
        tried |= {c: column(c) for c in rounded_down(fresh).tolist() if c not in tried}
        columns = {c: one for c, one in tried.items() if one}
        squares = _squares(list(columns.values()), endings, followed.chances) if columns else None
        if squares is None or not squares.any():
            break
        used = np.array(list(columns))[squares > 0]
        best = _quadratic(family, used, squares[squares > 0])
        grid = np.array(sorted(tried))
        places = np.searchsorted(grid, used)
        below, above = (grid.take(places + side, mode="clip") for side in (-1, 1))
        fresh = np.linspace(below, above, _BETWEEN).ravel()
    return best and _within_limits(best)


def _quadratic(family: ProblemClass, curvatures: np.ndarray, squares: np.ndarray) -> Huber:
    start = family.length * np.sqrt(squares)
    return quadratic(family, Placement(start, 0 * start, None, None), curvatures)


def _within_limits(found: Huber) -> Huber:
    """The solver meets them only to its tolerance."""
    loads = [1.0, found.start @ found.start / found.family.B**2, *found.start_loads()]
    return dataclasses.replace(found, start=rounded_down(found.start / math.sqrt(max(loads))))


def _squares(
    columns: list[_Contribution], endings: np.ndarray, chances: np.ndarray
) -> np.ndarray | None:
    """The unknowns are one for each column, and then the least candidate of each ending."""
    from scipy.optimize import linprog

    candidates, loads = (np.column_stack(rows) for rows in zip(*columns, strict=True))
    loads_of_each = loads.max(0)
    candidates, loads = candidates / loads_of_each, loads / loads_of_each
    size = np.abs(candidates).min(0).max() or 1.0
    least = np.eye(len(chances))[endings]
    rows = np.block([[-candidates / size, least], [loads, np.zeros((len(loads), len(chances)))]])
    solved = linprog(
        np.append(np.zeros(len(columns)), -chances),
        A_ub=rows,
        b_ub=np.append(np.zeros(len(least)), np.ones(len(loads))),
        bounds=[(0, None)] * len(columns) + [(None, None)] * len(chances),
    )
    if not solved.success:
        return None
    return np.maximum(solved.x[: len(columns)], 0) / loads_of_each
