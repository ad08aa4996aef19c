"""Quadratic forms, and an exact test that a matrix is positive semidefinite."""

import math

import numpy as np
from numpy.typing import NDArray

from jaxconvex.analysis.combine import EIGEN_LIMIT
from jaxconvex.analysis.facts import Facts, derive, times

Matrix = NDArray[np.float64]
Integers = NDArray[np.object_]

_WORK_LIMIT = 10**7
"""How many entries an exact elimination may update, each weighted by its length: a few seconds."""


def quadratic_form(a: Facts, b: Facts, written: Matrix | None = None) -> Facts | None:
    """The dot product of two affine vectors, if their coefficients are known and few.

    Args:
        written: Q, if the product is a positive multiple of x' Q x. Unlike the coefficients of a
            and b it has not been rounded, so it decides when an eigenvalue is near 0.
    """
    if a.along is None or b.along is None or a.offset is None or b.offset is None:
        return None
    coefficients = (a.along.T @ b.along).tocsr()
    used = np.union1d(*coefficients.nonzero())
    if not 0 < len(used) <= EIGEN_LIMIT or not np.isfinite(a.offset @ b.offset):
        return None
    matrix = coefficients[used][:, used].toarray()
    spectrum = np.linalg.eigvalsh(matrix + matrix.T)
    smoothness = float(abs(spectrum).max())
    tolerance = 4 * len(used) * np.finfo(float).eps * smoothness
    exact = matrix if written is None or len(written) > EIGEN_LIMIT else written

    def is_convex(sign: int) -> bool:
        least = (sign * spectrum).min()
        return is_semidefinite(sign * exact) if abs(least) <= tolerance else least > 0

    convex = is_convex(1)
    concave = is_convex(-1)
    radius = a.region.radius
    anchor = np.array([a.anchor @ b.anchor])
    slope = float(np.linalg.norm(a.anchor @ b.along + b.anchor @ a.along))
    along_tangent = times(slope, radius)
    off_tangent = times(smoothness, radius**2 / 2)
    return derive(
        a.region,
        lower=anchor - along_tangent - (0 if convex else off_tangent),
        upper=anchor + along_tangent + (0 if concave else off_tangent),
        lipschitz=slope + times(smoothness, radius),
        smoothness=smoothness,
        convex=convex,
        concave=concave,
        anchor=anchor,
    )


def is_semidefinite(matrix: Matrix) -> bool:
    """Whether x' matrix x >= 0 is proved for every x, in integer arithmetic with no rounding."""
    integers = _as_integers(matrix)
    symmetric = integers + integers.T
    if (2 * symmetric.diagonal() >= abs(symmetric).sum(1)).all():
        return True  # Its diagonal is dominant.
    # A matrix that was rounded off the cone usually shows that in a small leading block.
    order = 16
    while order < len(symmetric):
        if not _eliminates(symmetric[:order, :order]):
            return False
        order *= 2
    return _eliminates(symmetric)


def _as_integers(matrix: Matrix) -> Integers:
    """A positive multiple of a matrix, whose entries are Python's unbounded integers."""
    fractions, exponents = np.frexp(matrix)
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    shifts = exponents - exponents.min()
    integers = mantissas.astype(object) << shifts.astype(object)
    return integers // (math.gcd(*integers.flat) or 1)


def _eliminates(matrix: Integers) -> bool:
    """Whether Bareiss's elimination ends within the limit on work, and finds no negative pivot.

    After each step the matrix is a positive multiple of a Schur complement. That is semidefinite
    exactly if the matrix before it was.
    """
    last_pivot = 1
    work = 0.0
    while len(matrix):
        pivot = matrix[0, 0]
        row = matrix[0, 1:]
        if (matrix.diagonal() < 0).any() or (pivot == 0 and (row != 0).any()):
            return False
        matrix = matrix[1:, 1:]
        if pivot == 0:
            continue
        work += matrix.size * (1 + (pivot.bit_length() / 200) ** 2)
        if work > _WORK_LIMIT:
            return False
        matrix = (pivot * matrix - np.outer(row, row)) // last_pivot
        last_pivot = pivot
    return True
