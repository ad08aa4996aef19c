"""Composition rules for functions of several entries: sums, maxima and products."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxconvex.analysis.facts import Facts, Flags, Unproved, affine, derive, join, times
from jaxconvex.analysis.layout import Index
from jaxconvex.analysis.region import Vector, row_norms

_EIGEN_LIMIT = 1024
"""The order of the largest matrix whose eigenvalues are computed."""


class Groups(NamedTuple):
    """For each entry, which of `size` results it goes into."""

    of: Index
    size: int

    def sum(self, values: Any) -> Vector:
        return np.bincount(self.of, values, self.size).astype(float)

    def all(self, flags: Flags) -> Flags:
        return self.sum(~flags) == 0

    def max(self, values: Vector) -> Vector:
        largest = np.full(self.size, -np.inf)
        np.maximum.at(largest, self.of, values)
        return largest

    def log_sum_exp(self, values: Vector) -> Vector:
        total = np.full(self.size, -np.inf)
        np.logaddexp.at(total, self.of, values)
        return total


def side_by_side(*parts: Facts) -> tuple[Facts, Groups]:
    """Arrays of one size, with the entries in the same place grouped together."""
    size = len(parts[0])
    return join(parts), Groups(np.tile(np.arange(size), len(parts)), size)


def add(a: Facts, b: Facts) -> Facts:
    return linear(*side_by_side(a, b))


def scale(x: Facts, weights: Vector) -> Facts:
    return linear(x, Groups(np.arange(len(x)), len(x)), weights)


def linear(x: Facts, groups: Groups, weights: Any = 1.0, entries: Index | None = None) -> Facts:
    """The sum of weights * x[entries] over each group. By default every entry is taken once."""
    x.require_finite()
    if not np.isfinite(weights).all():
        raise Unproved("meets an infinity or a NaN")
    entries = np.arange(len(x)) if entries is None else entries
    weights = np.broadcast_to(weights, entries.shape)
    if not weights.all():
        used = weights != 0
        groups, weights, entries = groups._replace(of=groups.of[used]), weights[used], entries[used]

    def bound(same: Vector, opposite: Vector) -> Vector:
        return groups.sum(weights * np.where(weights > 0, same[entries], opposite[entries]))

    def holds(same: Flags, opposite: Flags) -> Flags:
        return groups.all(np.where(weights > 0, same[entries], opposite[entries]))

    if x.offset is not None:
        matrix = sparse.csr_array((weights, (groups.of, entries)), (groups.size, len(x)))
        y = affine(x.region, matrix @ x.along, matrix @ x.offset)
        if not np.isnan(x.offset).any():
            return y
        lower, upper = bound(x.lower, x.upper), bound(x.upper, x.lower)
        return y.but(lower=np.maximum(y.lower, lower), upper=np.minimum(y.upper, upper))

    # By Cauchy-Schwarz, norm(sum t u)^2 <= sum(t) * the largest eigenvalue of sum(t u u').
    slopes = abs(weights) * x.lipschitz[entries]
    root = np.full(groups.size, np.nan)
    if (p := x.degree) < np.inf:
        roots = np.where(weights > 0, weights ** (1 / p) * x.root[entries], np.nan)
        if p >= 2:
            root = np.sqrt(_overlap(x, groups, roots**2, entries))
        else:
            root = groups.sum(roots**p) ** (1 / p)
    return derive(
        x.region,
        bound(x.lower, x.upper),
        bound(x.upper, x.lower),
        lipschitz=np.sqrt(groups.sum(slopes) * _overlap(x, groups, slopes, entries)),
        smoothness=_overlap(x, groups, abs(weights) * x.smoothness[entries], entries),
        convex=holds(x.convex, x.concave),
        concave=holds(x.concave, x.convex),
        anchor=groups.sum(weights * x.anchor[entries]),
        root=root,
        degree=x.degree,
        along=_common_direction(x, groups, entries),
    )


def maximum(x: Facts, groups: Groups) -> Facts:
    """The largest entry of each group."""
    surely = groups.max(x.lower - x.slack)
    outranked = (x.upper + x.slack < surely[groups.of]) | (x.upper == -np.inf)
    alone = groups.sum(~outranked) == 1
    return derive(
        x.region,
        groups.max(x.lower),
        groups.max(x.upper),
        lipschitz=groups.max(x.lipschitz).clip(0),
        smoothness=np.where(alone, groups.max(np.where(outranked, 0, x.smoothness)), np.inf),
        convex=groups.all(x.convex | outranked),
        concave=groups.all(x.concave | outranked) & alone,
        anchor=groups.max(x.anchor),
        along=_common_direction(x, groups, np.arange(len(x))),
    )


def soft_maximum(x: Facts, groups: Groups) -> Facts:
    """log(sum(exp(x))) over each group."""
    x.require_finite()
    # Its Hessian is a mean of the entries' Hessians plus the covariance of their gradients.
    entries, steepest = np.arange(len(x)), groups.max(x.lipschitz).clip(0)
    variance = np.minimum(steepest, groups.sum(x.lipschitz) / 2) ** 2
    variance = np.minimum(variance, _overlap(x, groups, x.lipschitz**2, entries) / 2)
    return derive(
        x.region,
        groups.log_sum_exp(x.lower),
        groups.log_sum_exp(x.upper),
        lipschitz=steepest,
        smoothness=groups.max(x.smoothness) + variance,
        convex=groups.all(x.convex),
        anchor=groups.log_sum_exp(x.anchor),
        along=_common_direction(x, groups, entries),
    )


def cross_entropy(x: Facts, groups: Groups, entries: Index) -> Facts:
    """For each of some entries x_k, log(sum(exp(x))) over its group, minus x_k."""
    group = groups.of[entries]
    y = add(soft_maximum(x, groups)[group], -x[entries])
    # Two probability vectors are at most sqrt(2) apart.
    slope = np.sqrt(2 * _overlap(x, groups, x.lipschitz**2, np.arange(len(x))))
    return y.but(lower=y.lower.clip(0), lipschitz=np.minimum(y.lipschitz, slope[group])).tightened()


def any_of(x: Facts, groups: Groups, *, steady: bool) -> Facts:
    """Some entry of each group. The choice is steady if it does not depend on w."""
    x.require_finite()
    lower, upper = -groups.max(-x.lower), groups.max(x.upper)
    if not steady:
        return derive(x.region, lower, upper)
    slopes = {name: groups.max(getattr(x, name)) for name in ("lipschitz", "smoothness")}
    shapes = {name: groups.all(getattr(x, name)) for name in ("convex", "concave")}
    return derive(x.region, lower, upper, **slopes, **shapes)


def product(a: Facts, b: Facts) -> Facts:
    """a * b. It has a curvature only where one factor does not depend on w."""
    a.require_finite()
    b.require_finite()

    def convex(c: Facts, x: Facts) -> Flags:
        signed = (c.lower >= 0) & x.convex | (c.upper <= 0) & x.concave
        return (c.lipschitz == 0) & (x.affine | signed)

    def leibniz(name: str) -> Vector:
        return times(a.magnitude, getattr(b, name)) + times(b.magnitude, getattr(a, name))

    corners = [times(p, q) for p in (a.lower, a.upper) for q in (b.lower, b.upper)]
    return derive(
        a.region,
        np.min(corners, 0),
        np.max(corners, 0),
        lipschitz=leibniz("lipschitz"),
        smoothness=leibniz("smoothness") + 2 * times(a.lipschitz, b.lipschitz),
        convex=convex(a, b) | convex(b, a),
        concave=convex(-a, b) | convex(-b, a),
        anchor=a.anchor * b.anchor,
        along=_common_direction(*side_by_side(a, b), np.arange(2 * len(a))),
    )


def quadratic_form(a: Facts, b: Facts) -> Facts | None:
    """The dot product of two affine vectors, if their coefficients are known and few."""
    if a.along is None or b.along is None or a.offset is None or b.offset is None:
        return None
    half = a.along.T @ b.along
    used = np.union1d(*half.nonzero())
    if not 0 < len(used) <= _EIGEN_LIMIT or not np.isfinite(a.offset @ b.offset):
        return None
    hessian = (half + half.T).tocsr()[used][:, used].toarray()
    spectrum = np.linalg.eigvalsh(hessian)
    smoothness = abs(spectrum).max(keepdims=True)

    def is_convex(sign: int) -> Flags:
        # An eigenvalue within rounding of 0 proves nothing, but a dominant diagonal does.
        definite = (sign * spectrum).min() > 4 * len(used) * np.finfo(float).eps * smoothness
        return definite | (2 * sign * hessian.diagonal() >= abs(hessian).sum(1)).all()

    convex, concave, radius = is_convex(1), is_convex(-1), a.region.radius
    anchor = np.array([a.anchor @ b.anchor])
    slope = np.linalg.norm(a.anchor @ b.along + b.anchor @ a.along)
    tangent, bend = times(slope, radius), times(smoothness, radius**2 / 2)
    return derive(
        a.region,
        anchor - tangent - np.where(convex, 0, bend),
        anchor + tangent + np.where(concave, 0, bend),
        lipschitz=slope + times(smoothness, radius),
        smoothness=smoothness,
        convex=convex,
        concave=concave,
        anchor=anchor,
    )


def _overlap(x: Facts, groups: Groups, weights: Vector, entries: Index) -> Vector:
    """A bound on the norm of each group's sum of weights * u u', u the direction of x[entries]."""
    total, live = groups.sum(weights), (weights > 0) & (weights < np.inf)
    if x.along is None or groups.sum(live).max(initial=0) <= 1:
        return total
    shape = groups.size, len(x)
    matrix = sparse.csr_array((weights[live], (groups.of[live], entries[live])), shape)
    # u u' is at most the identity on the coordinates that u touches.
    bound = (matrix @ (x.along != 0)).max(axis=1).toarray().ravel()
    if groups.size == 1 and bound[0] > matrix.max():
        rows = x.along[matrix.indices]
        rows = sparse.diags_array(np.sqrt(matrix.data) / row_norms(rows).clip(1e-300)) @ rows
        if min(rows.shape) <= _EIGEN_LIMIT:
            rows = rows.toarray() if 8 * rows.nnz > np.prod(rows.shape) else rows
            gram = rows.T @ rows if rows.shape[0] > rows.shape[1] else rows @ rows.T
            bound = np.linalg.eigvalsh(gram.toarray() if sparse.issparse(gram) else gram)[-1:]
    return np.where(np.isfinite(total), np.minimum(total, bound), total)


def _common_direction(x: Facts, groups: Groups, entries: Index) -> sparse.csr_array | None:
    """One row of `x.along` for each group, if in every group the rows that are not 0 are equal."""
    if x.along is None or not 0 < len(entries) <= 2 * groups.size:
        return None
    live = x.lipschitz[entries] > 0
    chosen = np.zeros(groups.size, np.intp)
    chosen[groups.of[live]] = entries[live]
    peers = chosen[groups.of[live]]
    differ = (peers != entries[live]).any() and (x.along[peers] != x.along[entries[live]]).nnz
    return None if differ else x.along[chosen]
