"""A semidefinite program in floats, in the Gram matrix of some unknown vectors and some values."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from jaxconvex.worstcase.sdp.forms import Form, Multiples


@dataclasses.dataclass(frozen=True)
class Program:
    """Maximise row 0 while the others hold: `gram` @ G.ravel() + `numbers` @ F <= `limits`.

    G and F are in units that bring them near 1, and each row is divided by its size.

    Attributes:
        keys: What each row after the objective says.
        is_equation: For each of those.
        values: The name of each entry of F.
        vector_units, value_unit: The units of the unknowns.
        row_units: What each row was divided by.
    """

    keys: Sequence[str]
    is_equation: np.ndarray
    values: Sequence[str]
    gram: sparse.csr_array
    numbers: np.ndarray
    limits: np.ndarray
    vector_units: np.ndarray
    value_unit: float
    row_units: np.ndarray

    @classmethod
    def of(
        cls,
        objective: Form,
        rows: Mapping[str, tuple[Form, bool]],
        basis: Mapping[str, np.ndarray],
        vector_units: np.ndarray,
        value_unit: float,
    ) -> "Program":
        """The program that maximises `objective`.

        Args:
            rows: From a key to a form that is at most 0, and whether it is exactly 0.
            basis: Each named vector's coefficients on the unknown ones.
        """
        forms = [objective, *(form for form, _ in rows.values())]
        gram = _symmetric_products(forms, basis, vector_units)
        values = sorted({name for form in forms for name in form.values})
        numbers = value_unit * _by_rows([form.values for form in forms], values).toarray()
        return cls(
            keys=list(rows),
            is_equation=np.array([is_equation for _, is_equation in rows.values()]),
            values=values,
            gram=gram,
            numbers=numbers,
            limits=-np.array([form.constant for form in forms], float),
            vector_units=vector_units,
            value_unit=value_unit,
            row_units=np.ones(len(forms)),
        )._normalised()

    def _normalised(self) -> "Program":
        sizes = np.sqrt(self.gram.power(2).sum(1) + np.sum(self.numbers**2, 1))
        sizes = np.where(sizes > 0, sizes, 1)
        return dataclasses.replace(
            self,
            gram=sparse.csr_array(sparse.diags_array(1 / sizes) @ self.gram),
            numbers=self.numbers / sizes[:, None],
            limits=self.limits / sizes,
            row_units=self.row_units * sizes,
        )

    def in_units(self, vector_units: np.ndarray, value_unit: float) -> "Program":
        """The same program with other units for its unknowns."""
        growth = vector_units / self.vector_units
        return dataclasses.replace(
            self,
            gram=self.gram @ sparse.diags_array(np.outer(growth, growth).ravel()),
            numbers=self.numbers * (value_unit / self.value_unit),
            vector_units=vector_units,
            value_unit=value_unit,
        )._normalised()

    @property
    def size(self) -> int:
        """The number of unknown vectors."""
        return len(self.vector_units)

    @functools.cached_property
    def blocks(self) -> list[np.ndarray]:
        """Groups of unknown vectors that no row joins. Each has a Gram matrix of its own."""
        from scipy.sparse.csgraph import connected_components

        is_joined = abs(self.gram).sum(0).reshape(self.size, self.size) > 0
        count, labels = connected_components(is_joined, directed=False)
        groups = (np.flatnonzero(labels == label) for label in range(count))
        return [group for group in groups if is_joined[group].any()]

    def scaled(self, weights: np.ndarray) -> np.ndarray:
        """Weights in the problem's own units, as weights of the rows as they are held."""
        return weights * self.row_units[1:] / self.row_units[0]

    def restricted(self, kept: np.ndarray) -> "Program":
        """With only these of the rows after the objective, which count from 0."""
        index = np.append(0, kept + 1)
        return dataclasses.replace(
            self,
            keys=[self.keys[i] for i in kept],
            is_equation=self.is_equation[kept],
            gram=self.gram[index],
            numbers=self.numbers[index],
            limits=self.limits[index],
            row_units=self.row_units[index],
        )

    def estimate(self, weights: np.ndarray) -> float:
        """What the exact check is likely to make of these weights: a bound, or infinity.

        The weighted rows, less the objective, must leave a positive semidefinite form. What they
        leave on a value is first moved into that form, through a row that bounds it alone.
        """
        signed = np.append(-1.0, self.scaled(weights))
        alone = np.count_nonzero(self.numbers, axis=1) == 1
        alone[0] = False
        for column, leftover in zip(self.numbers.T, signed @ self.numbers, strict=True):
            if leftover:
                row = int(np.argmax(np.where(alone, -np.sign(leftover) * column, 0)))
                if not alone[row] or leftover * column[row] >= 0:
                    return math.inf
                signed[row] -= leftover / column[row]
        remainder = (signed @ self.gram).reshape(self.size, self.size)
        least = min(np.linalg.eigvalsh(remainder[np.ix_(b, b)])[0] for b in self.blocks)
        rounding = (self.size + 64) * np.finfo(float).eps * np.abs(signed).sum()
        if not least >= rounding:
            return math.inf
        return float(signed[1:] @ self.limits[1:] * self.row_units[0])


def _by_rows(sums: Sequence[Multiples], names: Sequence[str]) -> sparse.csr_array:
    """The coefficients of each sum, with a column for each name."""
    column = {name: place for place, name in enumerate(names)}
    columns = [column[name] for multiples in sums for name in multiples]
    entries = [coefficient for multiples in sums for coefficient in multiples.values()]
    ends = np.cumsum([0, *map(len, sums)])
    return sparse.csr_array((np.array(entries, float), columns, ends), (len(sums), len(names)))


def _symmetric_products(
    forms: Sequence[Form], basis: Mapping[str, np.ndarray], units: np.ndarray
) -> sparse.csr_array:
    """For each form, the sum of c (u v' + v u') / 2 over its products c <u, v>, flattened."""
    size, names = len(units), list(basis)
    on_unknowns = sparse.csr_array(np.array(list(basis.values())) * units)
    terms = [(i, *product) for i, form in enumerate(forms) for product in form.products]
    owners, factors, left, right = zip(*terms, strict=True)
    u = sparse.coo_array(_by_rows(left, names) @ on_unknowns)
    v = _by_rows(right, names) @ on_unknowns
    # Pair each entry of a term's u with each entry of its v.
    counts = np.diff(v.indptr)[u.row]
    in_u = np.repeat(np.arange(u.nnz), counts)
    term = u.row[in_u]
    in_v = v.indptr[term] + np.arange(len(in_u)) - np.repeat(np.cumsum(counts) - counts, counts)
    i, j = u.col[in_u], v.indices[in_v]
    halves = np.tile(np.array(factors, float)[term] * u.data[in_u] * v.data[in_v] / 2, 2)
    places = np.tile(np.array(owners)[term], 2), np.append(i * size + j, j * size + i)
    return sparse.csr_array((halves, places), (len(forms), size * size))
