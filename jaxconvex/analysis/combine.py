"""Composition rules for functions of several entries: sums, maxima and products."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxconvex.analysis.facts import Facts, Flags, Unproved, affine, derive, join, times
from jaxconvex.analysis.layout import Index
from jaxconvex.analysis.region import Vector, row_norms

EIGEN_LIMIT = 1024
"""The order of the largest matrix whose eigenvalues are computed."""


class Groups(NamedTuple):
    """For each entry, which of `size` results it goes into."""

    of: Index
    size: int

    @staticmethod
    def runs(size: int, *, length: int) -> "Groups":
        """Groups of `length` consecutive entries."""
        return Groups(np.arange(size).repeat(length), size)

    @staticmethod
    def each(entries: int) -> "Groups":
        return Groups.runs(entries, length=1)

    @staticmethod
    def one(entries: int) -> "Groups":
        return Groups.runs(1, length=entries)

    def sum(self, values: Vector | Flags) -> Vector:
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
    places = np.tile(np.arange(size), len(parts))
    return join(parts), Groups(places, size)


def add(a: Facts, b: Facts) -> Facts:
    return linear(*side_by_side(a, b))


def scale(x: Facts, weights: Vector | float) -> Facts:
    return linear(x, Groups.each(len(x)), weights=weights)


def linear(
    x: Facts, groups: Groups, *, weights: Vector | float = 1.0, entries: Index | None = None
) -> Facts:
    """The sum of weights * x[entries] over each group. By default every entry is taken once."""
    x.require_finite()
    if not np.isfinite(weights).all():
        raise Unproved("meets an infinity or a NaN")
    if entries is None:
        entries = np.arange(len(x))
    weights = np.broadcast_to(weights, entries.shape)
    if not weights.all():
        used = weights != 0
        groups = Groups(groups.of[used], groups.size)
        weights = weights[used]
        entries = entries[used]
    total = _WeightedSum(x, groups, weights=weights, entries=entries)
    return total.of_curved_terms() if x.offset is None else total.of_affine_terms(x.offset)


class _WeightedSum(NamedTuple):
    """The sum of weights * x[entries] over each group, where no weight is 0."""

    x: Facts
    groups: Groups
    weights: Vector
    entries: Index

    def of_affine_terms(self, offset: Vector) -> Facts:
        x, groups, weights, entries = self
        matrix = sparse.csr_array((weights, (groups.of, entries)), shape=(groups.size, len(x)))
        y = affine(x.region, matrix @ x.along, offset=matrix @ offset)
        if not np.isnan(offset).any():
            return y
        lower, upper = self._range()
        return y.but(lower=np.maximum(y.lower, lower), upper=np.minimum(y.upper, upper))

    def of_curved_terms(self) -> Facts:
        x, groups, weights, entries = self
        lower, upper = self._range()
        slopes = abs(weights) * x.lipschitz[entries]
        bends = abs(weights) * x.smoothness[entries]
        # By Cauchy-Schwarz, norm(sum t u)^2 <= sum(t) * the largest eigenvalue of sum(t u u').
        squared_slope = groups.sum(slopes) * _overlap(x, groups, slopes, entries)
        return derive(
            x.region,
            lower=lower,
            upper=upper,
            lipschitz=np.sqrt(squared_slope),
            smoothness=_overlap(x, groups, bends, entries),
            convex=groups.all(self._by_sign(x.convex, x.concave)),
            concave=groups.all(self._by_sign(x.concave, x.convex)),
            anchor=groups.sum(weights * x.anchor[entries]),
            root=self._root(),
            degree=x.degree,
            along=_common_direction(x, groups, entries),
        )

    def _by_sign(self, if_positive: np.ndarray, if_negative: np.ndarray) -> np.ndarray:
        """For each term, an element of one of two vectors, as its weight is positive or not."""
        return np.where(self.weights > 0, if_positive[self.entries], if_negative[self.entries])

    def _range(self) -> tuple[Vector, Vector]:
        lowest = self.weights * self._by_sign(self.x.lower, self.x.upper)
        highest = self.weights * self._by_sign(self.x.upper, self.x.lower)
        return self.groups.sum(lowest), self.groups.sum(highest)

    def _root(self) -> Vector | float:
        """A Lipschitz constant of the sum's root, which is the p-norm of the terms' roots."""
        x, groups, weights, entries = self
        p = x.degree
        if p == np.inf:
            return np.nan
        roots = np.where(weights > 0, weights ** (1 / p) * x.root[entries], np.nan)
        if p >= 2:  # The p-norm is at most the Euclidean norm.
            return np.sqrt(_overlap(x, groups, roots**2, entries))
        return groups.sum(roots**p) ** (1 / p)


def larger(a: Facts, b: Facts) -> Facts:
    return maximum(*side_by_side(a, b))


def smaller(a: Facts, b: Facts) -> Facts:
    return -larger(-a, -b)


def maximum(x: Facts, groups: Groups) -> Facts:
    """The largest entry of each group."""
    floor = groups.max(x.lower - x.slack)
    never_largest = x.upper + x.slack < floor[groups.of]
    never_largest |= x.upper == -np.inf
    has_no_kink = groups.sum(~never_largest) == 1
    smoothness = groups.max(np.where(never_largest, 0, x.smoothness))
    return derive(
        x.region,
        lower=groups.max(x.lower),
        upper=groups.max(x.upper),
        lipschitz=groups.max(x.lipschitz).clip(0),
        smoothness=np.where(has_no_kink, smoothness, np.inf),
        convex=groups.all(x.convex | never_largest),
        concave=groups.all(x.concave | never_largest) & has_no_kink,
        anchor=groups.max(x.anchor),
        along=_common_direction(x, groups, np.arange(len(x))),
    )


def soft_maximum(x: Facts, groups: Groups) -> Facts:
    """log(sum(exp(x))) over each group."""
    x.require_finite()
    entries = np.arange(len(x))
    steepest = groups.max(x.lipschitz).clip(0)
    # Its Hessian is a mean of the entries' Hessians plus the covariance of their gradients.
    variance = np.minimum(steepest, groups.sum(x.lipschitz) / 2) ** 2
    variance = np.minimum(variance, _overlap(x, groups, x.lipschitz**2, entries) / 2)
    return derive(
        x.region,
        lower=groups.log_sum_exp(x.lower),
        upper=groups.log_sum_exp(x.upper),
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
    slope = np.sqrt(2) * joint_lipschitz(x, groups)
    lipschitz = np.minimum(y.lipschitz, slope[group])
    return y.but(lower=y.lower.clip(0), lipschitz=lipschitz).tightened()


def joint_lipschitz(x: Facts, groups: Groups) -> Vector:
    """A Lipschitz constant of the map from w to each group's vector of entries."""
    return np.sqrt(_overlap(x, groups, x.lipschitz**2, np.arange(len(x))))


def any_of(x: Facts, groups: Groups, *, depends_on_w: bool) -> Facts:
    """Some entry of each group. If the choice depends on w, only its range is known."""
    x.require_finite()
    lower = -groups.max(-x.lower)
    upper = groups.max(x.upper)
    if depends_on_w:
        return derive(x.region, lower=lower, upper=upper)
    return derive(
        x.region,
        lower=lower,
        upper=upper,
        lipschitz=groups.max(x.lipschitz),
        smoothness=groups.max(x.smoothness),
        convex=groups.all(x.convex),
        concave=groups.all(x.concave),
    )


def product(a: Facts, b: Facts) -> Facts:
    """a * b. It has a curvature only where one factor does not depend on w."""
    a.require_finite()
    b.require_finite()
    corners = [times(p, q) for p in (a.lower, a.upper) for q in (b.lower, b.upper)]
    own_bends = times(a.magnitude, b.smoothness) + times(b.magnitude, a.smoothness)
    both, groups = side_by_side(a, b)
    return derive(
        a.region,
        lower=np.min(corners, 0),
        upper=np.max(corners, 0),
        lipschitz=times(a.magnitude, b.lipschitz) + times(b.magnitude, a.lipschitz),
        smoothness=own_bends + 2 * times(a.lipschitz, b.lipschitz),
        convex=_is_convex_multiple(a, b) | _is_convex_multiple(b, a),
        concave=_is_convex_multiple(-a, b) | _is_convex_multiple(-b, a),
        anchor=a.anchor * b.anchor,
        along=_common_direction(both, groups, np.arange(len(both))),
    )


def _is_convex_multiple(factor: Facts, x: Facts) -> Flags:
    """Whether factor * x is convex because the factor is constant and has a suitable sign."""
    keeps_convex = (factor.lower >= 0) & x.convex
    flips_concave = (factor.upper <= 0) & x.concave
    return (factor.lipschitz == 0) & (x.affine | keeps_convex | flips_concave)


def _overlap(x: Facts, groups: Groups, weights: Vector, entries: Index) -> Vector:
    """A bound on the norm of each group's sum of weights * u u', u the direction of x[entries]."""
    total = groups.sum(weights)
    counted = (weights > 0) & (weights < np.inf)
    if x.along is None or groups.sum(counted).max(initial=0) <= 1:
        return total
    places = groups.of[counted], entries[counted]
    matrix = sparse.csr_array((weights[counted], places), shape=(groups.size, len(x)))
    # u u' is at most the identity on the coordinates that u touches.
    by_coordinate = matrix @ (x.along != 0)
    bound = by_coordinate.max(axis=1).toarray().ravel()
    if groups.size == 1 and bound[0] > matrix.max():
        directions = x.along[matrix.indices]
        if min(directions.shape) <= EIGEN_LIMIT:
            bound = _largest_eigenvalue(directions, weights=matrix.data)
    return np.where(np.isfinite(total), np.minimum(total, bound), total)


def _largest_eigenvalue(directions: sparse.csr_array, weights: Vector) -> Vector:
    """That of the sum of weights * u u', where u is each direction scaled to length 1."""
    scales = np.sqrt(weights) / row_norms(directions).clip(1e-300)
    rows = sparse.diags_array(scales) @ directions
    height, width = rows.shape
    if 8 * rows.nnz > height * width:
        rows = rows.toarray()
    gram = rows.T @ rows if height > width else rows @ rows.T
    if sparse.issparse(gram):
        gram = gram.toarray()
    return np.linalg.eigvalsh(gram)[-1:]


def _common_direction(x: Facts, groups: Groups, entries: Index) -> sparse.csr_array | None:
    """One row of `x.along` for each group, if in every group the rows that are not 0 are equal."""
    if x.along is None or not 0 < len(entries) <= 2 * groups.size:
        return None
    varies = x.lipschitz[entries] > 0
    varying = entries[varies]
    their_groups = groups.of[varies]
    chosen = np.zeros(groups.size, np.intp)
    chosen[their_groups] = varying
    peers = chosen[their_groups]
    if (peers != varying).any() and (x.along[peers] != x.along[varying]).nnz:
        return None
    return x.along[chosen]
