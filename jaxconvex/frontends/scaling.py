"""Standardising columns by one rule for dense and sparse rows, at once or as the rows arrive."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

Matrix: TypeAlias = np.ndarray | sparse.csr_array

_MOST_POINTS = 1024
"""The most values that `Quantiles` keeps between batches."""


class Rule(NamedTuple):
    """How a column that is mostly non-zero is scaled.

    Attributes:
        centre: Whether it is centred. If not, it is scaled as any other column.
        unit_variance: Whether it then gets variance 1, and not its share of non-zeros.
    """

    centre: bool
    unit_variance: bool = True


class Scaling(NamedTuple):
    """The map x -> (x - shift) / scale. Sparse rows stay sparse.

    A column that is mostly non-zero gets mean 0 and variance 1: centring it adds few entries. Any
    other keeps its zeros, and its non-zeros get mean square 1, so that a rare feature is not
    magnified.
    """

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, x: Matrix, weights: np.ndarray, rule: Rule) -> "Scaling":
        return Moments.of(x, weights).scaling(rule)

    @classmethod
    def identity(cls, columns: int) -> Self:
        return cls(shift=np.zeros(columns), scale=np.ones(columns))

    def squeezed(self, x: Matrix) -> np.ndarray:
        """The centred columns whose usual values a few outliers have scaled to almost nothing."""
        centred = np.flatnonzero(self.shift)
        columns = dense(x[:, centred])
        low, high = np.quantile(columns, [0.1, 0.9], axis=0, method="nearest")
        is_narrow = high - low < self.scale[centred] / 100
        return centred[(low < high) & is_narrow]

    def __call__(self, x: Matrix) -> Matrix:
        if isinstance(x, np.ndarray):
            return (x - self.shift) / self.scale
        if self.shift.any():
            ones = sparse.csr_array(np.ones((x.shape[0], 1)))
            x = x - ones @ sparse.csr_array(self.shift[None])
        values = x.data / self.scale[x.indices]
        return sparse.csr_array((values, x.indices, x.indptr), x.shape)


class Moments(NamedTuple):
    """All that a `Scaling` needs to know of the rows so far, with an entry for each column.

    Attributes:
        mass: The rows' total weight.
        share: The part of that weight whose entry is not zero.
        unit: At least the largest absolute entry. The mean and the variance are in this unit, so
            that squares neither overflow nor vanish.
    """

    mass: float
    share: np.ndarray
    unit: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def empty(cls, columns: int) -> Self:
        zeros = np.zeros(columns)
        return cls(mass=0.0, share=zeros, unit=zeros, mean=zeros, variance=zeros)

    @classmethod
    def of(cls, x: Matrix, weights: np.ndarray) -> Self:
        mass = float(weights.sum())
        chances = weights / mass
        share = chances @ (x != 0)
        unit = dense(abs(x).max(0)).ravel()
        x = Scaling(np.zeros_like(unit), _or_one(unit))(x)
        mean = chances @ x
        # Only in a full column can the mean be so large that subtracting its square would cancel.
        shift = np.where(_is_full(share), mean, 0)
        deviations = Scaling(shift, np.ones_like(unit))(x)
        variance = chances @ deviations**2 - (mean - shift) ** 2
        return cls(mass=mass, share=share, unit=unit, mean=mean, variance=variance)

    def including(self, x: Matrix, weights: np.ndarray) -> "Moments":
        """With these rows as well."""
        batch = Moments.of(x, weights)
        unit = np.maximum(self.unit, batch.unit)
        old = self._in_unit(unit)
        new = batch._in_unit(unit)
        mass = old.mass + new.mass
        old_part = old.mass / mass
        new_part = new.mass / mass
        within = old_part * old.variance + new_part * new.variance
        between = old_part * new_part * (new.mean - old.mean) ** 2
        return Moments(
            mass=mass,
            share=old_part * old.share + new_part * new.share,
            unit=unit,
            mean=old.mean + new_part * (new.mean - old.mean),
            variance=within + between,
        )

    def thinned(self) -> Self:
        """Itself: unlike `Quantiles`, it does not grow with the rows."""
        return self

    def _in_unit(self, unit: np.ndarray) -> Self:
        ratio = self.unit / _or_one(unit)
        return self._replace(unit=unit, mean=self.mean * ratio, variance=self.variance * ratio**2)

    def mean_squares(self, rule: Rule) -> np.ndarray:
        """What each column is to have once it is scaled."""
        return np.where(rule.centre & rule.unit_variance & _is_full(self.share), 1, self.share)

    def scaling(self, rule: Rule) -> Scaling:
        """That of these rows. A constant column has no spread, so its size stands in."""
        shift = np.where(rule.centre & _is_full(self.share), self.mean, 0)
        mean_square = self.variance + (self.mean - shift) ** 2
        spread = np.sqrt(mean_square / _or_one(self.mean_squares(rule)))
        spread = np.where(spread > 1e-12, spread, 1)
        unit = _or_one(self.unit)
        return Scaling(shift=shift * unit, scale=spread * unit)


class Quantiles(NamedTuple):
    """Weighted values that stand for one column so far. Outliers do not set their scaling."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls) -> Self:
        return cls(values=np.zeros(0), weights=np.zeros(0))

    def including(self, column: np.ndarray, weights: np.ndarray) -> "Quantiles":
        """With these rows as well."""
        values = np.concatenate([self.values, column.ravel()])
        return Quantiles(values, np.concatenate([self.weights, weights]))

    def thinned(self) -> "Quantiles":
        """Few enough values to keep, with about the same distribution."""
        if len(self.values) <= _MOST_POINTS:
            return self
        count = _MOST_POINTS // 2
        levels = (np.arange(count) + 0.5) / count
        return Quantiles(self._at(levels), np.full(count, self.weights.sum() / count))

    def scaling(self, rule: Rule) -> Scaling:
        """That of the values clipped to three times the span of their middle 80%, either side."""
        low, high = self._at(np.array([0.1, 0.9]))
        margin = 3 * (high - low) if low < high else np.inf
        clipped = np.clip(self.values, low - margin, high + margin)
        return Scaling.of(clipped[:, None], self.weights, rule)

    def _at(self, levels: np.ndarray) -> np.ndarray:
        return np.quantile(self.values, levels, weights=self.weights, method="inverted_cdf")


def _is_full(share: np.ndarray) -> np.ndarray:
    """Whether each column is mostly non-zero. Rounding must not decide it for exactly half."""
    return share > 0.5 + 1e-9


def _or_one(divisors: np.ndarray) -> np.ndarray:
    return np.where(divisors > 0, divisors, 1)


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
