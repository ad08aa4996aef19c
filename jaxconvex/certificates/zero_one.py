"""The least zero-one risk of a linear classifier, exactly or as a bracket.

Write z = y x. A conflict is a set of rows z of which every w gets at least one wrong. So the
cheapest set of rows that meets all known conflicts, a small integer program, bounds the risk from
below, and any w bounds it from above. Unlike a big-M program, this assumes no least margin.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates.conflicts import (
    cheapest_hitting_set,
    find_conflict,
    is_exact_conflict,
    separator,
)
from jaxconvex.core.precision import float64, widen
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.sets import ConvexSet, Whole

if TYPE_CHECKING:
    from scipy import sparse

__all__ = ["least_zero_one"]

MOST_FEATURES = 64
MOST_ENTRIES = 10**6
"""Past either, no conflicts are sought and the lower bound is 0."""

_TOLERANCE = 1e-6  # HiGHS's own on the objective, in units of the mean weight of a row.


def least_zero_one(
    z: sparse.csr_array,
    weights: np.ndarray,
    domain: ConvexSet,
    known: Iterable[np.ndarray],
    seconds: float,
) -> tuple[float, float]:
    """Bounds on the least weight of the rows with <w, z> <= 0, over w in the domain.

    The lower bound is that of the whole space, so it may be loose for a domain that does not
    surround the origin.

    Args:
        z: The rows y x, in float64.
        weights: A probability for each row.
        domain: The classifiers w that are allowed.
        known: Good classifiers to start from.
        seconds: When to give up closing the bracket.
    """
    deadline = time.monotonic() + seconds
    n, d = z.shape
    magnitudes = abs(z)

    def attained_risk(u: np.ndarray) -> float:
        """A risk that some member of the domain attains, whatever was rounded."""
        with float64():
            members, errors = _members_along(widen(domain), u)
        risks = []
        for w, error in zip(np.asarray(members), np.asarray(errors), strict=True):
            surely_right = z @ w > magnitudes @ error
            risks.append(float(weights[~surely_right].sum()))
        return min(risks)

    lower = 0.0
    upper = min(attained_risk(u) for u in known)
    if d > MOST_FEATURES or n * d > MOST_ENTRIES:
        return lower, upper

    rows, column_units = _equilibrate(z.toarray())
    tolerance = _TOLERANCE / n
    rng = np.random.default_rng(0)
    conflicts: list[np.ndarray] = []
    appearances = np.zeros(n)  # In how many conflicts each row has been found.
    kept = weights > 0
    while upper - lower > tolerance:
        conflicts_before = len(conflicts)
        # Drop one row of each conflict among those kept, until the rest can be separated.
        while (in_time := time.monotonic() < deadline) and kept.any():
            candidates = np.flatnonzero(kept)
            costs = appearances[candidates] + rng.random(len(candidates))
            conflict = candidates[find_conflict(rows[candidates], costs)]
            if not conflict.size:
                w = separator(rows[candidates]) / column_units
                upper = min(upper, attained_risk(w))
                break
            if is_exact_conflict(rows[conflict]):
                conflicts.append(conflict)
            appearances[conflict] += 1
            appearances_per_weight = appearances[conflict] / weights[conflict]
            kept[conflict[np.argmax(appearances_per_weight)]] = False
        if len(conflicts) == conflicts_before:
            break

        seconds_left = deadline - time.monotonic()
        least_cost, dropped = cheapest_hitting_set(conflicts, n * weights, seconds_left)
        lower = max(lower, least_cost / n)
        kept = (weights > 0) & ~dropped
        if not in_time:
            break

    if upper - lower <= tolerance:
        return upper, upper
    return lower, upper


@jax.jit
def _members_along(domain: ConvexSet, u: Array) -> tuple[Array, Array]:
    """Members of the domain near the ray through `u`, and a rounding allowance for each entry."""
    # A domain that surrounds the origin holds a multiple of u, which classifies as u does.
    origin_is_interior = domain.violation_at(jnp.zeros_like(u)) < 0
    surrounds = isinstance(domain, Whole) | origin_is_interior

    def member(scale: Array) -> tuple[Array, Array]:
        w = jnp.where(surrounds, u, domain.project(scale * u))
        size = jnp.where(surrounds, jnp.abs(w), 16 * l2_norm(domain.rounded_magnitudes(w)))
        return w, u.size * jnp.finfo(u.dtype).eps * size

    return jax.vmap(member)(10.0 ** jnp.arange(-6, 7))


def _equilibrate(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns and rows scaled near 1 by powers of two, which is exact, and the columns' units."""
    _, column_exponents = np.frexp(abs(z).max(axis=0))
    column_units = np.ldexp(1.0, column_exponents)
    z = z / column_units
    _, row_exponents = np.frexp(abs(z).max(axis=1, keepdims=True))
    return np.ldexp(z, -row_exponents), column_units
