"""A semidefinite program in floats, in the Gram matrix of some unknown vectors and some values."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxconvex.worstcase.sdp.forms import Form, Multiples


class InnerProducts(NamedTuple):
    """Row r is the sum over k of factors[r, k] <left[k], right[k]>, in some named vectors."""

    factors: sparse.csr_array
    left: sparse.csr_array
    right: sparse.csr_array

    @classmethod
    def of(cls, forms: Sequence[Form], names: Sequence[str]) -> "InnerProducts":
        """Those of each form."""
        products = [product for form in forms for product in form.products]
        factors = np.array([product[0] for product in products], float)
        ends = np.cumsum([0, *(len(form.products) for form in forms)])
        shape = len(forms), len(products)
        return cls(
            factors=sparse.csr_array((factors, np.arange(len(products)), ends), shape),
            left=_by_rows([product[1] for product in products], names),
            right=_by_rows([product[2] for product in products], names),
        )

    def matrices(self, named: Any) -> sparse.csr_array:
        """Each row's symmetric matrix, flattened, when each name stands for a row of `named`."""
        size, terms = named.shape[1], sparse.coo_array(self.factors)
        u = sparse.coo_array(self.left[terms.col] @ sparse.csr_array(named))
        v = self.right[terms.col] @ sparse.csr_array(named)
        # Pair each entry of a term's u with each entry of its v.
        counts = np.diff(v.indptr)[u.row]
        in_u = np.repeat(np.arange(u.nnz), counts)
        term = u.row[in_u]
        within = np.arange(len(in_u)) - np.repeat(np.cumsum(counts) - counts, counts)
        in_v = v.indptr[term] + within
        i, j = u.col[in_u], v.indices[in_v]
        halves = np.tile(terms.data[term] * u.data[in_u] * v.data[in_v] / 2, 2)
        places = np.tile(terms.row[term], 2), np.append(i * size + j, j * size + i)
        return sparse.csr_array((halves, places), (terms.shape[0], size * size))

    def squared_sizes(self, named: np.ndarray) -> np.ndarray:
        """For each row, the sum over its products of (factor norm(left) norm(right))^2."""
        each = sparse.eye_array(self.left.shape[0], format="csr")
        names, gram = sparse.eye_array(len(named)), (named @ named.T).ravel()
        left = InnerProducts(each, self.left, self.left).matrices(names) @ gram
        right = InnerProducts(each, self.right, self.right).matrices(names) @ gram
        return self.factors.power(2) @ np.abs(left * right)


class Solved(NamedTuple):
    """In the problem's own units: the objective, a weight for each row, and the unknowns.

    Attributes:
        vectors: The unknown vectors, by rows.
        error: How far the solver thinks that `value` may be from the optimum.
        barrier: For a point of the central path, each weight times the slack of its row.
        is_whole: False if the unknowns break some rows that the weights have no need of.
        safer: Weights for ever larger bounds, which leave ever more room for rounding.
        path: The solver's iterates in order, from which it can solve a tighter program sooner.
    """

    value: float
    weights: np.ndarray
    vectors: np.ndarray
    values: dict[str, float]
    error: float = math.inf
    barrier: float = 0.0
    is_whole: bool = True
    safer: Sequence[np.ndarray] = ()
    path: Sequence[Any] = ()

    @property
    def gram(self) -> np.ndarray:
        """The inner products of the unknown vectors."""
        return self.vectors @ self.vectors.T


@dataclasses.dataclass(frozen=True)
class Program:
    """Maximise row 0 while the others hold: `products` + `numbers` @ F <= `limits`.

    The unknown vectors, and the unknown values F, are in units that bring them near 1. Each row is
    divided by its size.

    Attributes:
        keys: What each row after the objective says.
        is_equation: For each of those.
        values: The name of each entry of F.
        named: For each vector that `products` names, its coefficients on the unknown ones.
        vector_units, value_unit: The units of the unknowns.
        row_units: What each row was divided by.
    """

    keys: Sequence[str]
    is_equation: np.ndarray
    values: Sequence[str]
    named: np.ndarray
    products: InnerProducts
    numbers: sparse.csr_array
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
        values = sorted({name for form in forms for name in form.values})
        return cls(
            keys=list(rows),
            is_equation=np.array([is_equation for _, is_equation in rows.values()]),
            values=values,
            named=np.array(list(basis.values()), float) * vector_units,
            products=InnerProducts.of(forms, list(basis)),
            numbers=value_unit * _by_rows([form.values for form in forms], values),
            limits=-np.array([form.constant for form in forms], float),
            vector_units=vector_units,
            value_unit=value_unit,
            row_units=np.ones(len(forms)),
        )._normalised()

    def _normalised(self) -> "Program":
        sizes = np.sqrt(self.products.squared_sizes(self.named) + self.numbers.power(2).sum(1))
        sizes = np.where(sizes > 0, sizes, 1)
        shrinking = sparse.diags_array(1 / sizes, format="csr")
        return dataclasses.replace(
            self,
            products=self.products._replace(factors=shrinking @ self.products.factors),
            numbers=shrinking @ self.numbers,
            limits=self.limits / sizes,
            row_units=self.row_units * sizes,
        )

    @property
    def size(self) -> int:
        """The number of unknown vectors."""
        return len(self.vector_units)

    @functools.cached_property
    def gram(self) -> sparse.csr_array:
        """Each row's flattened matrix in the unknown vectors. It is large if they are many."""
        return self.products.matrices(self.named)

    @functools.cached_property
    def on_names(self) -> sparse.csr_array:
        """Each row's flattened matrix in the named vectors, of which it holds only a few."""
        return self.products.matrices(sparse.eye_array(len(self.named)))

    @functools.cached_property
    def blocks(self) -> list[np.ndarray]:
        """Groups of unknown vectors that no row joins. Each has a Gram matrix of its own."""
        from scipy.sparse.csgraph import connected_components

        is_joined = abs(self.gram).sum(0).reshape(self.size, self.size) > 0
        count, labels = connected_components(is_joined, directed=False)
        groups = (np.flatnonzero(labels == label) for label in range(count))
        return [group for group in groups if is_joined[group].any()]

    def inner_products(self, vectors: np.ndarray) -> np.ndarray:
        """What they add up to in each row, at these unknown vectors in the program's units."""
        named = self.named @ vectors
        return self.on_names @ (named @ named.T).ravel()

    def scaled(self, weights: np.ndarray) -> np.ndarray:
        """Weights in the problem's own units, as weights of the rows as they are held."""
        return weights * self.row_units[1:] / self.row_units[0]

    def unscaled(self, weights: np.ndarray) -> np.ndarray:
        """The inverse of `scaled`. What rounding has made negative on an inequality becomes 0."""
        signed = np.where(self.is_equation, weights, np.maximum(weights, 0))
        with np.errstate(over="ignore"):  # The check refuses a weight that is not finite.
            return signed * self.row_units[0] / self.row_units[1:]

    def solved(self, weights: np.ndarray, vectors: np.ndarray, values: np.ndarray) -> Solved:
        """From a solution of the program as it is held."""
        objective = self.inner_products(vectors) + self.numbers @ values - self.limits
        return Solved(
            value=float(objective[0] * self.row_units[0]),
            weights=self.unscaled(weights),
            vectors=self.vector_units[:, None] * vectors,
            values=dict(zip(self.values, values * self.value_unit, strict=True)),
        )

    def tightened(self, room: np.ndarray | float) -> "Program":
        """With rows that must be met by this much, as they are held."""
        return dataclasses.replace(self, limits=np.append(self.limits[0], self.limits[1:] - room))

    def restricted(self, kept: np.ndarray) -> "Program":
        """With only these of the rows after the objective, which count from 0."""
        index = np.append(0, kept + 1)
        return dataclasses.replace(
            self,
            keys=[self.keys[i] for i in kept],
            is_equation=self.is_equation[kept],
            products=self.products._replace(factors=self.products.factors[index]),
            numbers=self.numbers[index],
            limits=self.limits[index],
            row_units=self.row_units[index],
        )


def _by_rows(sums: Sequence[Multiples], names: Sequence[str]) -> sparse.csr_array:
    """The coefficients of each sum, with a column for each name."""
    column = {name: place for place, name in enumerate(names)}
    columns = [column[name] for multiples in sums for name in multiples]
    entries = [coefficient for multiples in sums for coefficient in multiples.values()]
    ends = np.cumsum([0, *map(len, sums)])
    parts = np.array(entries, float), np.array(columns, int), ends
    return sparse.csr_array(parts, (len(sums), len(names)))
