"""Sets of rows that no linear classifier gets all right, and the cheapest rows that meet them all.

Some w has <w, z> > 0 on a set of rows z unless a convex combination of them is zero (Gordan's
theorem). Such rows are a conflict: every w gets at least one of them wrong.
"""

import math
from fractions import Fraction

import numpy as np

__all__ = ["cheapest_hitting_set", "find_conflict", "is_exact_conflict", "separator"]


def find_conflict(rows: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """A mask of at most d + 1 cheap rows that conflict to the solver's tolerance, or of none."""
    from scipy.optimize import linprog

    n, d = rows.shape
    # Coefficients that are non-negative, combine the rows to zero, and sum to one.
    sums = np.vstack([rows.T, np.ones(n)])
    wanted = np.append(np.zeros(d), 1)
    result = linprog(costs, A_eq=sums, b_eq=wanted)
    if not result.success:
        return np.zeros(n, bool)
    return result.x > 1e-12


def separator(rows: np.ndarray) -> np.ndarray:
    """The w in the unit cube whose least score is largest."""
    from scipy.optimize import linprog

    n, d = rows.shape
    # Over (w, margin), maximise the margin subject to margin - <w, z> <= 0 for every row.
    result = linprog(
        c=np.append(np.zeros(d), -1),
        A_ub=np.column_stack([-rows, np.ones(n)]),
        b_ub=np.zeros(n),
        bounds=(-1, 1),
    )
    return result.x[:d] if result.success else np.zeros(d)


def is_exact_conflict(rows: np.ndarray) -> bool:
    """Whether integer arithmetic finds the last row to be minus a non-negative mix of the rest."""
    matrix = _as_integers(rows.T)
    unknowns = len(rows) - 1
    previous_pivot = 1
    for k in range(unknowns):  # Bareiss's elimination, in which every division is exact.
        candidates = k + np.flatnonzero(matrix[k:, k])
        if not candidates.size:
            return False
        matrix[[k, candidates[0]]] = matrix[[candidates[0], k]]
        pivot_row = matrix[k].copy()
        pivot = pivot_row[k]
        matrix = (pivot * matrix - np.outer(matrix[:, k], pivot_row)) // previous_pivot
        matrix[k] = pivot_row
        previous_pivot = pivot

    # The last column is now the solution times the pivot. Another factor restores its signs.
    solution = matrix[:, -1] * previous_pivot
    coefficients = solution[:unknowns]
    residual = solution[unknowns:]
    return not residual.any() and bool((coefficients <= 0).all())


def _as_integers(matrix: np.ndarray) -> np.ndarray:
    """The matrix times a power of two, as Python integers."""
    fractions = [[Fraction(x) for x in row] for row in matrix.tolist()]
    scale = max(x.denominator for row in fractions for x in row)
    return np.array([[int(x * scale) for x in row] for row in fractions], dtype=object)


def cheapest_hitting_set(
    conflicts: list[np.ndarray], costs: np.ndarray, seconds: float
) -> tuple[float, np.ndarray]:
    """A lower bound on the cost of a row from each conflict, and a mask of the best rows found."""
    from scipy import sparse
    from scipy.optimize import milp

    indices = np.concatenate(conflicts)
    starts = np.cumsum([0, *map(len, conflicts)])
    incidence = sparse.csr_array(
        (np.ones(len(indices)), indices, starts), shape=(len(conflicts), len(costs))
    )
    result = milp(
        costs,
        integrality=1,
        bounds=(0, 1),
        constraints=(incidence, 1, math.inf),
        options={"time_limit": max(seconds, 0.5), "mip_rel_gap": 0},
    )
    if result.x is None:
        return 0.0, np.zeros(len(costs), bool)
    return result.mip_dual_bound, result.x > 0.5
