"""From a solved Gram matrix to an instance, in as few dimensions as will do."""

import bisect
import dataclasses

import numpy as np

from jaxconvex.worstcase.classes import functions, sets
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, Triple
from jaxconvex.worstcase.instances.interpolated import Interpolated, Samples
from jaxconvex.worstcase.instances.scaling import Scalable, repeated
from jaxconvex.worstcase.instances.wells import Wells
from jaxconvex.worstcase.sdp.program import Program, Solved
from jaxconvex.worstcase.sdp.solver import solve

_LOSS = 2e-6
"""The part of the worst case that may be given up for fewer dimensions."""

_CHARGES = (1e-3, 3e-2)
"""What unused directions are charged in turn, as parts of the worst case."""

_MOST_FLATTENED = 24
"""The most unknown vectors for which fewer dimensions are worth another solve."""


def tightening(program: Program, slack: float) -> np.ndarray:
    """For `tightened`: each plane or corner wins where it should, by `slack` natural units."""
    choices = functions.convex, functions.strongly_convex, sets.linear_minimiser
    names = tuple(f"{condition.__name__}(" for condition in choices)
    is_choice = np.array([key.startswith(names) for key in program.keys])
    return np.where(is_choice, slack * program.value_unit, 0) / program.row_units[1:]


def realise(
    estimation: Estimation, program: Program, solved: Solved, inner: ProblemClass, slack: float
) -> Scalable:
    """A problem on which the run meets the points, gradients and values that were solved for.

    Args:
        inner: The class of `estimation`. The instance is not yet fitted to any.
        slack: That with which the program was solved.
    """
    unknowns, values = _flattest(program, solved, slack)
    points = estimation.points

    def vectors(names: list[str]) -> np.ndarray:
        zero = np.zeros(program.size)
        return np.array([estimation.basis.get(name, zero) for name in names]) @ unknowns

    def heights(names: list[str]) -> np.ndarray:
        return np.array([values.get(name, 0.0) for name in names])

    def samples(star: Triple, triples: list[Triple]) -> Samples:
        x, g, f = map(list, zip(star, *triples, strict=True))
        return Samples(vectors(x), vectors(g), heights(f))

    losses = [samples(*loss) for loss in points.losses]
    origin = unknowns[0]  # The start is put at 0.
    if not inner.convex:
        return Wells.through(inner, 0 * origin, -origin, *losses)
    most = max(len(loss.f) for loss in losses)
    stack = np.array([repeated(loss.planes(inner.beta, inner.mu), most) for loss in losses])
    instance = Interpolated(inner, 0 * origin, -origin, stack if points.run.losses else stack[0])
    feasible, h = map(list, zip(FEASIBLE_STAR, *points.results, strict=True))
    members = vectors(feasible)

    if points.kept_inside:
        return dataclasses.replace(instance, radius=inner.B)
    if inner.constrained:
        corners = np.vstack([origin, members]) - origin
        return dataclasses.replace(instance, corners=corners, is_cylinder=not inner.bounded)
    if inner.penalty:
        moves = [np.subtract(*vectors([step.y, step.x])) / step.size for step in points.steps]
        subgradients = np.vstack([-stack[:, 0, :-1].mean(0), *moves])
        return _with_penalty(instance, Samples(members, subgradients, heights(h)))
    return instance


def _with_penalty(instance: Interpolated, penalty: Samples) -> Interpolated:
    """A level plane under all of its samples keeps the penalty from being negative."""
    depth = max(-penalty.f.min(), 0.0)
    room = np.linalg.norm(penalty.g[0]) * instance.family.length
    level = float(depth + room)
    floor = np.append(np.zeros_like(instance.start), level)
    facets = np.vstack([penalty.planes(), floor])
    return dataclasses.replace(instance, facets=facets, level=level)


def _flattest(
    program: Program, solved: Solved, slack: float
) -> tuple[np.ndarray, dict[str, float]]:
    """The unknown vectors, by rows, and the unknown values.

    A solver returns the highest rank that is optimal. A small charge on the directions that it
    hardly uses (the log-determinant heuristic) often finds a lower one.
    """
    best = _factor(program, solved, slack)
    values = solved.values
    worth = abs(solved.value) / program.row_units[0]
    if program.size > _MOST_FLATTENED or worth < _LOSS:  # Clarabel would not see so small a value.
        return best, values
    enough = solved.value - _LOSS * abs(solved.value)
    heights = tightening(program, slack)
    latest = solved
    for strength in _CHARGES:
        if best.shape[1] == 1:
            break
        ridge = 0.05 * np.eye(program.size)
        charge = np.linalg.inv(_natural(program, latest) + ridge) / program.size
        found = solve(program, tightening=heights, charge=strength * worth * charge)
        if found is None or found.value < enough:
            continue
        latest = found
        vectors = _factor(program, found, slack)
        if vectors.shape[1] < best.shape[1]:
            best, values = vectors, found.values
    return best, values


def _natural(program: Program, solved: Solved) -> np.ndarray:
    """The Gram matrix in the program's own units."""
    units = program.vector_units
    return solved.gram / np.outer(units, units)


def _factor(program: Program, solved: Solved, slack: float) -> np.ndarray:
    """The Gram matrix's factor with the fewest columns that leaves every row about as it was."""
    axes, lengths, _ = np.linalg.svd(solved.vectors / program.vector_units[:, None], False)
    longest_first = axes * lengths
    wanted = np.append(0, tightening(program, slack))
    worth = abs(solved.value) / program.row_units[0]
    allowed = np.where(wanted > 0, wanted / 2, _LOSS * worth / program.size)

    def is_enough(rank: int) -> bool:
        return bool(np.all(np.abs(program.inner_products(longest_first[:, rank:])) <= allowed))

    rank = bisect.bisect_left(range(len(lengths)), True, lo=1, key=is_enough)
    return program.vector_units[:, None] * longest_first[:, :rank]
