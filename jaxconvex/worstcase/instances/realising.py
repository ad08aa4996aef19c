"""From a solved Gram matrix to an instance, in as few dimensions as will do."""

import dataclasses

import numpy as np

from jaxconvex.worstcase.classes import functions
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, STAR
from jaxconvex.worstcase.instances.instance import Instance, Samples
from jaxconvex.worstcase.sdp.program import Program
from jaxconvex.worstcase.sdp.solver import Solved, solve

_LOSS = 2e-6
"""The part of the worst case that may be given up for fewer dimensions."""

_CHARGES = (1e-3, 3e-2)
"""What unused directions are charged in turn, as parts of the worst case."""

_MOST_FLATTENED = 24
"""The most unknown vectors for which fewer dimensions are worth another solve."""


def tightening(program: Program, slack: float) -> np.ndarray:
    """For `solve`: each plane tops the others at its own point, by `slack` natural units."""
    kinked = (f"{functions.convex.__name__}(", f"{functions.strongly_convex.__name__}(")
    is_plane = np.array([key.startswith(kinked) for key in program.keys])
    return np.where(is_plane, slack * program.value_unit, 0) / program.row_units[1:]


def realise(
    estimation: Estimation, program: Program, solved: Solved, inner: ProblemClass, slack: float
) -> Instance:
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

    x, g, f = map(list, zip(STAR, *points.triples, strict=True))
    loss = Samples(vectors(x), vectors(g), heights(f))
    origin = unknowns[0]  # The start is put at 0.
    instance = Instance(inner, 0 * origin, -origin, loss.planes(inner.beta, inner.mu))
    feasible, h = map(list, zip(FEASIBLE_STAR, *points.results, strict=True))
    members = vectors(feasible)

    if points.kept_inside:
        return dataclasses.replace(instance, radius=inner.B)
    if inner.constrained:
        corners = np.vstack([origin, members]) - origin
        return dataclasses.replace(instance, corners=corners, is_cylinder=not inner.bounded)
    if inner.penalty:
        moves = [np.subtract(*vectors([step.y, step.x])) / step.size for step in points.steps]
        penalty = Samples(members, np.vstack([-loss.g[0], *moves]), heights(h))
        # A level plane under all of these keeps the penalty from being negative.
        level = max(-penalty.f.min(), 0.0) + np.linalg.norm(loss.g[0]) * inner.length
        facets = np.vstack([penalty.planes(), np.append(0 * origin, level)])
        return dataclasses.replace(instance, facets=facets, level=float(level))
    return instance


def _flattest(
    program: Program, solved: Solved, slack: float
) -> tuple[np.ndarray, dict[str, float]]:
    """The unknown vectors, by rows, and the unknown values.

    A solver returns the highest rank that is optimal. A small charge on the directions that it
    hardly uses (the log-determinant heuristic) often finds a lower one.
    """
    best, latest = (_factor(program, solved, slack), solved.values), solved
    for strength in _CHARGES if program.size <= _MOST_FLATTENED else ():
        if best[0].shape[1] == 1:
            break
        gram = latest.gram / np.outer(program.vector_units, program.vector_units)
        charge = np.linalg.inv(gram + 0.05 * np.eye(program.size)) / program.size
        worth = abs(solved.value) / program.row_units[0]
        found = solve(
            program, tightening=tightening(program, slack), charge=strength * worth * charge
        )
        if found is None or found.value < solved.value - _LOSS * abs(solved.value):
            continue
        latest, vectors = found, _factor(program, found, slack)
        if vectors.shape[1] < best[0].shape[1]:
            best = vectors, found.values
    return best


def _factor(program: Program, solved: Solved, slack: float) -> np.ndarray:
    """The Gram matrix's factor with the fewest columns that leaves every row about as it was."""
    units = program.vector_units
    sizes, axes = np.linalg.eigh(solved.gram / np.outer(units, units))
    columns = (axes * np.sqrt(np.maximum(sizes, 0)))[:, ::-1]
    wanted = np.append(0, tightening(program, slack))
    usual = _LOSS * abs(solved.value) / program.row_units[0] / program.size
    allowed = np.where(wanted > 0, wanted / 2, usual)
    for rank in range(1, program.size + 1):
        dropped = columns[:, rank:] @ columns[:, rank:].T
        if np.all(np.abs(program.gram @ dropped.ravel()) <= allowed):
            break
    return units[:, None] * columns[:, :rank]
