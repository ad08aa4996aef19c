"""A semidefinite program in the Gram matrix of some unknown vectors, and some unknown numbers."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

Product = tuple[float, np.ndarray, np.ndarray]
"""c, u and v, for the term c <u, v>. A vector is its coefficients on the unknowns."""


class Row(NamedTuple):
    """The sum of `products`, plus that of the numbers times `numbers`, is at most `limit`.

    Attributes:
        exact: Whether it is an equation.
        slack: By how much an instance should meet it, in units of the slack that is asked for.
    """

    name: str
    products: Sequence[Product]
    numbers: dict[int, float]
    limit: float = 0.0
    exact: bool = False
    slack: float = 0.0


@dataclasses.dataclass(frozen=True)
class Program:
    """Maximise row 0 while the others hold: `gram` @ G.ravel() + `numbers` @ F <= `limits`.

    G and F are in units that bring them near 1, and each row is divided by its size.

    Attributes:
        vector_units, number_units: The units of the unknowns.
        row_units: What each row was divided by.
    """

    rows: Sequence[Row]
    gram: sparse.csr_array
    numbers: np.ndarray
    limits: np.ndarray
    vector_units: np.ndarray
    number_units: np.ndarray
    row_units: np.ndarray

    @classmethod
    def of(
        cls, rows: Sequence[Row], vector_units: np.ndarray, number_units: np.ndarray
    ) -> "Program":
        gram = _symmetric_products(rows, vector_units)
        numbers = np.zeros((len(rows), len(number_units)))
        for i, row in enumerate(rows):
            numbers[i, list(row.numbers)] = list(row.numbers.values())
        numbers *= number_units
        sizes = np.sqrt(gram.power(2).sum(1) + np.sum(numbers**2, 1))
        sizes = np.where(sizes > 0, sizes, 1)
        return cls(
            rows=rows,
            gram=sparse.csr_array(sparse.diags_array(1 / sizes) @ gram),
            numbers=numbers / sizes[:, None],
            limits=np.array([row.limit for row in rows]) / sizes,
            vector_units=vector_units,
            number_units=number_units,
            row_units=sizes,
        )

    @property
    def size(self) -> int:
        """The number of unknown vectors."""
        return len(self.vector_units)

    @property
    def is_exact(self) -> np.ndarray:
        """For each row after the objective, whether it is an equation."""
        return np.array([row.exact for row in self.rows[1:]])

    def restricted(self, kept: np.ndarray) -> "Program":
        """With only these of the rows after the objective, which count from 0."""
        index = np.append(0, kept + 1)
        return dataclasses.replace(
            self,
            rows=[self.rows[i] for i in index],
            gram=self.gram[index],
            numbers=self.numbers[index],
            limits=self.limits[index],
            row_units=self.row_units[index],
        )

    def upper_bound(self, weights: np.ndarray) -> float:
        """What a weight for each row proves of the objective, or infinity if they prove nothing.

        The weighted rows, less the objective, must leave a positive semidefinite form. What they
        leave on a number is first moved into that form, through a row that bounds it alone.
        """
        weights = np.array(weights, float) * self.row_units[1:] / self.row_units[0]
        if not np.isfinite(weights).all() or (weights[~self.is_exact] < 0).any():
            return math.inf
        signed = np.append(-1.0, weights)
        alone = np.count_nonzero(self.numbers, axis=1) == 1
        alone[0] = False
        for column, leftover in zip(self.numbers.T, signed @ self.numbers, strict=True):
            if leftover:
                row = int(np.argmax(np.where(alone, -np.sign(leftover) * column, 0)))
                if not alone[row] or leftover * column[row] >= 0:
                    return math.inf
                signed[row] -= leftover / column[row]
        remainder = (signed @ self.gram).reshape(self.size, self.size)
        rounding = (self.size + 64) * np.finfo(float).eps * np.abs(signed).sum()
        if not np.linalg.eigvalsh(remainder)[0] >= rounding:
            return math.inf
        return float(signed[1:] @ self.limits[1:] * self.row_units[0] * (1 + 1e-12))


def _symmetric_products(rows: Sequence[Row], units: np.ndarray) -> sparse.csr_array:
    """For each row, the sum of c (u v' + v u') / 2, flattened."""
    size = len(units)
    terms = [(i, *product) for i, row in enumerate(rows) for product in row.products]
    owners, factors, left, right = map(np.array, zip(*terms, strict=True))
    u, v = sparse.coo_array(left * units), sparse.csr_array(right * units)
    # Pair each entry of a term's u with each entry of its v.
    counts = np.diff(v.indptr)[u.row]
    in_u = np.repeat(np.arange(u.nnz), counts)
    term = u.row[in_u]
    in_v = v.indptr[term] + np.arange(len(in_u)) - np.repeat(np.cumsum(counts) - counts, counts)
    i, j = u.col[in_u], v.indices[in_v]
    halves = np.tile(factors[term] * u.data[in_u] * v.data[in_v] / 2, 2)
    places = np.tile(owners[term], 2), np.append(i * size + j, j * size + i)
    return sparse.csr_array((halves, places), (len(rows), size * size))
