"""How a program's optimum changes with its numbers. That is how its Lagrangian does.

The Lagrangian is the objective less the weighted rows, at the solution. No further solve is needed.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxconvex.worstcase.sdp.program import Program, Solved

_ROUNDING = 1e-14


class Change(NamedTuple):
    """A small one of a program's numbers.

    Attributes:
        named: That of its named vectors.
        rows: That of each row's inner products, values and limit, in the problem's own units.
        size: The most by which any number changes, as a part of the size of its vector or row.
    """

    named: np.ndarray
    rows: sparse.csr_array
    size: float

    @classmethod
    def between(cls, before: Program, after: Program) -> "Change | None":
        """None if the two differ in more than their numbers."""
        if layout(before) != layout(after):
            return None
        named, old = after.named - before.named, _rows(before)
        rows = _rows(after) - old
        rows = rows * (abs(rows) > _ROUNDING * abs(old))
        of_rows = rows.data / np.repeat(before.row_units, np.diff(rows.indptr))
        sizes = np.abs(before.named).max(1, keepdims=True)
        of_named = named / np.where(sizes > 0, sizes, before.vector_units)
        return cls(named, rows, float(np.abs(np.append(of_named, of_rows)).max()))


class Lagrangian:
    """That of a solved program, or of a point of its central path."""

    def __init__(self, program: Program, solved: Solved) -> None:
        vectors = solved.vectors / program.vector_units[:, None]
        named = program.named @ vectors
        values = np.array(list(solved.values.values())) / program.value_unit
        self._signed = np.append(1.0, -solved.weights)
        self._unknowns = np.concatenate([(named @ named.T).ravel(), values, [-1.0]])

        form = (self._signed * program.row_units) @ program.on_names
        slope = 2 * form.reshape(len(named), -1) @ named @ vectors.T
        # A change of basis has a known effect: none at the optimum. The solver's error in that is
        # taken out where it matters least, or it would swamp the derivative of a tiny worst case.
        lengths = np.linalg.norm(named, axis=1, keepdims=True)
        lengths = np.maximum(lengths, _ROUNDING * lengths.max())
        directions, triangle = np.linalg.qr(program.named / lengths)
        known = -2 * solved.barrier * np.linalg.inv(triangle).T
        self._in_named = slope - directions @ (directions.T @ (slope * lengths) - known) / lengths

    def rise(self, change: Change) -> float:
        """That of the optimum, to first order."""
        through_rows = self._signed @ (change.rows @ self._unknowns)
        return float(np.vdot(self._in_named, change.named) + through_rows)


def layout(program: Program) -> tuple[object, ...]:
    """Equal for programs that differ in their numbers alone."""
    return program.keys, program.values, program.named.shape, program.vector_units.tolist()


def _rows(program: Program) -> sparse.csr_array:
    parts = [program.on_names, program.numbers, sparse.csr_array(program.limits[:, None])]
    return sparse.diags_array(program.row_units, format="csr") @ sparse.hstack(parts, format="csr")
