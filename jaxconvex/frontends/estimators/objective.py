"""What an estimator minimises, and its `Problem` for each row of targets."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxconvex.certificates.intercept import ExceptIntercept
from jaxconvex.core import arguments
from jaxconvex.core.precision import widen
from jaxconvex.frontends.scaling import Matrix, dense
from jaxconvex.maths import penalties
from jaxconvex.problems.linear import Linear, Link
from jaxconvex.problems.losses import Loss
from jaxconvex.problems.problem import Problem, build
from jaxconvex.problems.rows import as_rows

_SMALL_ROWS = 320
_SMALL_COLUMNS = 31
"""Data within this shape are padded to it, so that they share one compiled program."""


class Batch(NamedTuple):
    """Rows `x` with their `weights`. `targets` has a row for each output of the model."""

    x: Matrix
    targets: np.ndarray
    weights: np.ndarray

    def padded(self) -> "Batch":
        """If it is small, filled to the shared shape with zero columns and weightless rows."""
        rows, columns = self.x.shape
        if rows > _SMALL_ROWS or columns > _SMALL_COLUMNS:
            return self
        x = np.zeros((_SMALL_ROWS, _SMALL_COLUMNS))
        x[:rows, :columns] = dense(self.x)
        targets = np.repeat(self.targets[:, :1], _SMALL_ROWS, axis=1)
        targets[:, :rows] = self.targets
        weights = np.zeros(_SMALL_ROWS)
        weights[:rows] = self.weights
        return Batch(x, targets, weights)

    def with_padding(self, w: np.ndarray, padded: "Batch") -> np.ndarray:
        """A copy of a model of these rows, with zeros for the columns that padding added."""
        columns = self.x.shape[1]
        zeros = np.zeros((len(w), padded.x.shape[1] - columns))
        return np.hstack([w[:, :columns], zeros, w[:, columns:]])

    def without_padding(self, w: np.ndarray, padded: "Batch") -> np.ndarray:
        """The reverse of `with_padding`."""
        return np.delete(w, slice(self.x.shape[1], padded.x.shape[1]), axis=-1)


def link_of(loss: Loss) -> Link:
    """Call it outside `float64`, so that a user's own loss is traced in their mode."""
    return Link.of(loss, jax.dtypes.canonicalize_dtype(float))


class PenalisedRisk(NamedTuple):
    """The weighted mean of link(<w, x> + b, y), plus l1 * sum of abs(w_j) + l2 / 2 * norm(w)^2.

    Attributes:
        fit_intercept: Whether there is a b. It is stored after the entries of w.
        penalize_intercept: Whether the penalty counts b as one of them.
    """

    link: Link
    l1: float
    l2: float
    fit_intercept: bool
    penalize_intercept: bool

    @property
    def is_penalised(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def spares_intercept(self) -> bool:
        """Whether there is a penalty, and an intercept that it leaves alone."""
        return self.is_penalised and self.fit_intercept and not self.penalize_intercept

    @property
    def is_free_ridge(self) -> bool:
        """Whether that penalty is l2 alone, as `ridge_sgd` needs."""
        return self.spares_intercept and self.l1 == 0

    def size(self, columns: int) -> int:
        """The number of weights in a model of this many columns, any intercept included."""
        return columns + 1 if self.fit_intercept else columns

    def problems(
        self, batch: Batch, *, weighted: bool = True, derive: bool = True
    ) -> Iterator[Problem]:
        """A problem for each output in turn. Call it, and use them, inside `float64`.

        Args:
            batch: Standardised rows.
            weighted: Whether to use their weights, which a perceptron refuses.
            derive: Whether to work out the constants, which SGD with given steps does not need.
        """
        x = _with_ones(batch.x) if self.fit_intercept else batch.x
        rows = as_rows(x, intercept=False)
        weights = batch.weights if weighted else None
        start = arguments.owned(np.zeros(rows.shape[1]))
        penalty: penalties.Penalty | None
        if self.spares_intercept:
            penalty = ExceptIntercept(penalties.ElasticNet(self.l1, self.l2))
            l2 = None
        else:
            penalty = penalties.L1(self.l1) if self.l1 else None
            l2 = self.l2 or None

        def problem(y: np.ndarray) -> Problem:
            source = Linear(
                data=(rows, arguments.arrays("y", y, floating=True)),
                weights=None,
                thresholds=None,
                link=widen(self.link),
                l2=l2,
                intercept=self.fit_intercept,
            )
            return build(source.reweighted(weights), start, penalty=penalty, derive=derive)

        return (problem(y.astype(float)) for y in batch.targets)


def _with_ones(x: Matrix) -> Matrix:
    """With the intercept's column. Adding it on the host compiles nothing."""
    ones = np.ones((x.shape[0], 1))
    if sparse.issparse(x):
        return sparse.hstack([x, sparse.csr_array(ones)], "csr")
    return np.hstack([x, ones])
