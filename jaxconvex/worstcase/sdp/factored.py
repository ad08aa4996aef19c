"""A program with its values eliminated, and each row written as few inner products as it needs.

A value is eliminated through a row that holds it alone, such as its point's pair with the
minimiser. That also takes out the terms of each interpolation condition that speak of one point
only. What is left of the smooth convex one is a single product, <g_j - g_i, x_i - g_i / beta>.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxconvex.worstcase.sdp.program import Program

_ROUNDING = 4e-15
"""What is left of terms that cancel, as a part of their size."""

_FEW = 128
"""With so few rows, a sparse product is all overhead."""


class Factored(NamedTuple):
    """Maximise row 0 while the others are 0, over a Gram matrix G and slacks s >= 0.

    Row r is `slacks`[r] @ s - `limits`[r], plus `left`[k] G `right`[k] for each k from `firsts`[r]
    up to `firsts`[r + 1]. It has at least one such product. Rows that have more come last.

    Attributes:
        rows, slack_rows: Where in the program each row comes from, and each slack.
    """

    left: np.ndarray
    right: np.ndarray
    firsts: np.ndarray
    slacks: Any
    limits: np.ndarray
    rows: np.ndarray
    slack_rows: np.ndarray


class Reduced:
    """A program with no values. Its rows, of which the objective is 0, are factored on demand.

    Attributes:
        pivots: The rows through which the values were eliminated.
        sums: Each other row is replaced by this sum of itself and of pivots, with their slacks.
        is_bounded: False if the objective holds a value that no row does.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.sums, self.pivots, self.is_bounded = _without_values(program.numbers)
        self.has_slack = np.append(False, ~program.is_equation)
        self.limits = self.sums @ program.limits
        self._lengths = np.linalg.norm(program.named, axis=1)
        self._sizes = abs(program.on_names) @ np.outer(self._lengths, self._lengths).ravel()
        self._products: dict[int, list[np.ndarray]] = {}

    def factored(self, in_use: np.ndarray) -> Factored:
        """With the rows of this mask, which must have the objective and the pivots."""
        rows = np.setdiff1d(np.flatnonzero(in_use), self.pivots)
        new = [row for row in rows.tolist() if row not in self._products]
        self._products |= zip(new, self._factors(self.sums[new]), strict=True)
        order = [0, *sorted(rows[1:].tolist(), key=lambda row: len(self._products[row]))]
        products = [self._products[row] for row in order]
        slack_rows = np.flatnonzero(in_use & self.has_slack)
        slacks = self.sums[order][:, slack_rows]
        return Factored(
            left=np.array([pair[0] for pairs in products for pair in pairs]),
            right=np.array([pair[1] for pairs in products for pair in pairs]),
            firsts=np.cumsum([0, *map(len, products)]),
            slacks=slacks if len(rows) > _FEW else slacks.toarray(),
            limits=self.limits[order],
            rows=np.array(order),
            slack_rows=slack_rows,
        )

    def spread(self, rows: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """An entry for every row: these at these rows, and 0 elsewhere."""
        spread = np.zeros(len(self.limits))
        spread[rows] = entries
        return spread

    def room(self, vectors: np.ndarray, slacks: np.ndarray) -> np.ndarray:
        """By how much each row is met, given the unknown vectors and the pivots' slacks."""
        terms = self.program.inner_products(vectors)
        terms[self.pivots] += slacks[self.pivots]
        return self.limits - self.sums @ terms

    def values(self, vectors: np.ndarray, slacks: np.ndarray) -> np.ndarray:
        """The unknown values, given the same."""
        program = self.program
        left_over = program.limits - program.inner_products(vectors) - slacks
        return np.linalg.lstsq(program.numbers[self.pivots].toarray(), left_over[self.pivots])[0]

    def _factors(self, sums: sparse.csr_array) -> Iterator[list[np.ndarray]]:
        """For each sum of rows, pairs of vectors. They are sought among the few that it names."""
        program, lengths = self.program, self._lengths
        directions = program.named / np.where(lengths > 0, lengths, 1)[:, None]
        roundings = _ROUNDING * (abs(sums) @ self._sizes)
        matrices = sums @ program.on_names
        matrices.sort_indices()
        i, j = np.divmod(matrices.indices, len(lengths))
        entries = matrices.data * lengths[i] * lengths[j]
        for rounding, ends in zip(roundings, itertools.pairwise(matrices.indptr), strict=True):
            own = slice(*ends)
            names = np.array(sorted({*i[own].tolist()}), int)
            matrix = np.zeros((len(names), len(names)))
            matrix[names.searchsorted(i[own]), names.searchsorted(j[own])] = entries[own]
            pairs = [pair @ directions[names] for pair in _fewest_products(matrix, rounding)]
            yield pairs or [np.zeros((2, program.size))]


def _without_values(numbers: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray, bool]:
    """Gaussian elimination: the sums, the pivots, and whether the objective lost its values."""
    rest = numbers.copy()
    sums = sparse.eye_array(rest.shape[0], format="csr")
    pivots: list[int] = []
    while True:
        rest.eliminate_zeros()
        counts = np.diff(rest.indptr)
        rows = 1 + np.flatnonzero(counts[1:])
        if not rows.size:
            return sums, np.array(pivots, int), not counts[0]
        # Rows that hold one value each can be pivots together.
        is_alone = counts[rows] == 1
        rows = rows[is_alone] if is_alone.any() else rows[[counts[rows].argmin()]]
        columns, firsts = np.unique(rest.indices[rest.indptr[rows]], return_index=True)
        rows = rows[firsts]
        multiples = rest[:, columns] @ sparse.diags_array(1 / rest.data[rest.indptr[rows]])
        sums = sums - multiples @ sums[rows]
        reduced = rest - multiples @ rest[rows]
        rest = reduced * (abs(reduced) > 1e3 * _ROUNDING * abs(rest))
        pivots += rows.tolist()


def _fewest_products(matrix: np.ndarray, rounding: float) -> Iterator[np.ndarray]:
    """Pairs whose products add up to a symmetric matrix, by a^2 - b^2 = (a + b) (a - b)."""
    eigenvalues, axes = np.linalg.eigh(matrix)
    roots = (axes * np.sqrt(np.abs(eigenvalues))).T
    added, subtracted = roots[eigenvalues > rounding][::-1], roots[eigenvalues < -rounding]
    for a, b in itertools.zip_longest(added, subtracted, fillvalue=0):
        yield np.array([a + b, a - b])
