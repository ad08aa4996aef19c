"""The least zero-one risk of a linear classifier, exactly or as a bracket.

Write z = y x. Some w has <w, z> > 0 on a set of rows unless a convex combination of them is zero
(Gordan). Call such rows a conflict: every w gets one of them wrong. So the cheapest set of rows
that meets all known conflicts, a small integer program, bounds the risk from below, and any w
bounds it from above. Unlike a big-M program, this assumes no least margin.
"""

import math
import time
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core.trees import widen
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.sets import ConvexSet, Whole

__all__ = ["least_zero_one"]

MOST_FEATURES, MOST_ENTRIES = 64, 10**6
"""Past either, no conflicts are sought and the lower bound is 0."""

_TOLERANCE = 1e-6  # HiGHS's own on the objective, in units of the mean weight of a row.


def least_zero_one(
    z: Any, weights: np.ndarray, domain: ConvexSet, known: Iterable[np.ndarray], seconds: float
) -> tuple[float, float]:
    """Bounds on the least weight of the rows with <w, z> <= 0, over w in the domain.

    The lower bound is that of the whole space, so it may be loose for a domain that does not
    surround the origin.

    Args:
        z: The rows y x, as a float64 SciPy sparse array.
        weights: A probability for each row.
        known: Good classifiers to start from.
        seconds: When to give up closing the bracket.
    """
    deadline, (n, d) = time.monotonic() + seconds, z.shape
    sizes = abs(z)

    def risk(u: np.ndarray) -> float:
        """A risk that some member of the domain attains, whatever was rounded."""
        with jax.enable_x64():
            members, doubts = map(np.asarray, _members_along(widen(domain), u))
        right = (z @ w > sizes @ doubt for w, doubt in zip(members, doubts, strict=True))
        return min(float(weights[~mask].sum()) for mask in right)

    lower, upper = 0.0, min(map(risk, known))
    if d > MOST_FEATURES or n * d > MOST_ENTRIES:
        return lower, upper
    rows, units = _balanced(z.toarray())
    conflicts: list[np.ndarray] = []
    kept, seen, rng = weights > 0, np.zeros(n), np.random.default_rng(0)
    while upper - lower > _TOLERANCE / n:
        before = len(conflicts)
        # Drop one row of each conflict among those kept, until the rest can be separated.
        while (in_time := time.monotonic() < deadline) and kept.any():
            index = np.flatnonzero(kept)
            conflict = index[_suspects(rows[index], seen[index] + rng.random(len(index)))]
            if not conflict.size:
                upper = min(upper, risk(_separator(rows[index]) / units))
                break
            if _cancel_exactly(rows[conflict]):
                conflicts.append(conflict)
            seen[conflict] += 1
            kept[conflict[np.argmax(seen[conflict] / weights[conflict])]] = False
        if len(conflicts) == before:
            break
        bound, dropped = _cheapest_cover(conflicts, n * weights, deadline - time.monotonic())
        lower, kept = max(lower, bound / n), (weights > 0) & ~dropped
        if not in_time:
            break
    return (upper if upper - lower <= _TOLERANCE / n else lower), upper


@jax.jit
def _members_along(domain: ConvexSet, u: Array) -> tuple[Array, Array]:
    """Members of the domain near the ray through `u`, and how unsure each entry is."""
    # A domain that surrounds the origin holds a multiple of u, which classifies as u does.
    surrounds = isinstance(domain, Whole) | (domain._violation(jnp.zeros_like(u)) < 0)

    def member(scale: Array) -> tuple[Array, Array]:
        w = jnp.where(surrounds, u, domain.project(scale * u))
        size = jnp.where(surrounds, jnp.abs(w), 16 * l2_norm(domain._sizes(w)))
        return w, u.size * jnp.finfo(u.dtype).eps * size

    return jax.vmap(member)(10.0 ** jnp.arange(-6, 7))


def _balanced(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns and rows scaled near 1 by powers of two, which is exact, and the columns' units."""
    units = np.ldexp(1.0, np.frexp(abs(z).max(0))[1])
    z = z / units
    return np.ldexp(z, -np.frexp(abs(z).max(1, keepdims=True))[1]), units


def _suspects(rows: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """A mask of at most d + 1 cheap rows that conflict to the solver's tolerance, or of none."""
    from scipy.optimize import linprog

    n, d = rows.shape
    mix = linprog(costs, A_eq=np.c_[rows, np.ones(n)].T, b_eq=np.r_[np.zeros(d), 1])
    return mix.x > 1e-12 if mix.success else np.zeros(n, bool)


def _separator(rows: np.ndarray) -> np.ndarray:
    """The w in the unit cube whose least score is largest."""
    from scipy.optimize import linprog

    n, d = rows.shape
    best = linprog(np.r_[np.zeros(d), -1], np.c_[-rows, np.ones(n)], np.zeros(n), bounds=(-1, 1))
    return best.x[:d] if best.success else np.zeros(d)


def _cancel_exactly(rows: np.ndarray) -> bool:
    """Whether integer arithmetic finds the last row to be minus a non-negative mix of the rest."""
    ratios = [[Fraction(x) for x in column] for column in rows.T.tolist()]
    scale = max(x.denominator for column in ratios for x in column)
    a, last = np.array([[int(x * scale) for x in column] for column in ratios], object), 1
    for k in range(len(rows) - 1):  # Bareiss's elimination, in which every division is exact.
        if not (pivots := np.flatnonzero(a[k:, k])).size:
            return False
        a[[k, k + pivots[0]]] = a[[k + pivots[0], k]]
        pivot_row = a[k].copy()
        a = (a[k, k] * a - np.outer(a[:, k], pivot_row)) // last
        a[k], last = pivot_row, pivot_row[k]
    mix, residual = np.split(a[:, -1] * last, [len(rows) - 1])
    return not residual.any() and bool((mix <= 0).all())


def _cheapest_cover(
    conflicts: list[np.ndarray], costs: np.ndarray, seconds: float
) -> tuple[float, np.ndarray]:
    """A lower bound on the cost of meeting every conflict, and the best rows found to do it."""
    from scipy import sparse
    from scipy.optimize import milp

    columns, starts = np.concatenate(conflicts), np.cumsum([0, *map(len, conflicts)])
    meets = sparse.csr_array((np.ones(len(columns)), columns, starts), (len(conflicts), len(costs)))
    options = {"time_limit": max(seconds, 0.5), "mip_rel_gap": 0}
    best = milp(
        costs, integrality=1, bounds=(0, 1), constraints=(meets, 1, math.inf), options=options
    )
    if best.x is None:
        return 0.0, np.zeros(len(costs), bool)
    return best.mip_dual_bound, best.x > 0.5
