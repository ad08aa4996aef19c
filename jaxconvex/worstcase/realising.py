"""From a solved Gram matrix to an instance, in as few dimensions as will do."""

import numpy as np

from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.inequalities import Inequalities
from jaxconvex.worstcase.instances import Instance, Samples
from jaxconvex.worstcase.program import Program
from jaxconvex.worstcase.solver import Solved, solve

_LOSS = 2e-6
"""The part of the worst case that may be given up for fewer dimensions."""

_CHARGES = (1e-3, 3e-2)
"""What unused directions are charged in turn, as parts of the worst case."""

_MOST_FLATTENED = 24
"""The most unknown vectors for which fewer dimensions are worth another solve."""


def realise(
    rows: Inequalities, program: Program, solved: Solved, family: ProblemClass, slack: float
) -> Instance:
    """A problem of `family` on which the run meets the points, gradients and values solved for.

    Args:
        rows: Those of a class inside `family`.
        slack: That with which the program was solved.
    """
    vectors, numbers = _flattest(program, solved, slack)
    origin = rows.start.x @ vectors  # The start is put at 0.
    triples = [rows.star, *rows.triples]
    loss = Samples(
        x=np.array([triple.x for triple in triples]) @ vectors,
        g=np.array([triple.g for triple in triples]) @ vectors,
        f=np.array([0.0 if triple.f is None else numbers[triple.f] for triple in triples]),
    )
    members = np.array([rows.zero, *(member.x for member in rows.members)]) @ vectors
    parts: dict[str, object] = {}
    if rows.run.kept_inside:
        parts["radius"] = family.B
    elif rows.family.constrained:
        parts["corners"] = np.vstack([origin, members]) - origin
        parts["is_cylinder"] = not rows.family.bounded
    elif rows.family.penalty:
        pushes = [rows.push(index) / move.step for index, move in enumerate(rows.run.moves)]
        slopes = np.vstack([-loss.g[0], *(push @ vectors for push in pushes)])
        heights = np.array([0.0, *(numbers[member.h] for member in rows.members)])
        # A level plane under all of these keeps the penalty from being negative.
        level = max(-heights.min(), 0.0) + np.linalg.norm(loss.g[0]) * family._length
        floor = np.append(0 * origin, level)
        parts["facets"] = np.vstack([Samples(members, slopes, heights).planes(), floor])
        parts["level"] = float(level)
    planes = loss.planes(family.beta, family.mu)
    return Instance(family, 0 * origin, -origin, planes, **parts).fitted()  # type: ignore[arg-type]


def _flattest(program: Program, solved: Solved, slack: float) -> tuple[np.ndarray, np.ndarray]:
    """The unknown vectors, by rows, and the unknown numbers.

    A solver returns the highest rank that is optimal. A small charge on the directions that it
    hardly uses (the log-determinant heuristic) often finds a lower one.
    """
    best, latest = (_factor(program, solved, slack), solved.numbers), solved
    for strength in _CHARGES if program.size <= _MOST_FLATTENED else ():
        if best[0].shape[1] == 1:
            break
        gram = latest.gram / np.outer(program.vector_units, program.vector_units)
        charge = np.linalg.inv(gram + 0.05 * np.eye(program.size)) / program.size
        worth = abs(solved.value) / program.row_units[0]
        found = solve(program, slack=slack, charge=strength * worth * charge)
        if found is None or found.value < solved.value - _LOSS * abs(solved.value):
            continue
        latest, vectors = found, _factor(program, found, slack)
        if vectors.shape[1] < best[0].shape[1]:
            best = vectors, found.numbers
    return best


def _factor(program: Program, solved: Solved, slack: float) -> np.ndarray:
    """The Gram matrix's factor with the fewest columns that leaves every row about as it was."""
    units = program.vector_units
    sizes, axes = np.linalg.eigh(solved.gram / np.outer(units, units))
    columns = (axes * np.sqrt(np.maximum(sizes, 0)))[:, ::-1]
    wanted = slack * np.array([row.slack for row in program.rows]) / program.row_units
    usual = _LOSS * abs(solved.value) / program.row_units[0] / program.size
    allowed = np.where(wanted > 0, wanted / 2, usual)
    for rank in range(1, program.size + 1):
        dropped = columns[:, rank:] @ columns[:, rank:].T
        if np.all(np.abs(program.gram @ dropped.ravel()) <= allowed):
            break
    return units[:, None] * columns[:, :rank]
