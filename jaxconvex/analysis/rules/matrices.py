"""Rules for functions of a matrix: its norms, and the quadratic forms that it makes."""

import math

import numpy as np

from jaxconvex.analysis import combine, curves, layout, patterns, quadratics
from jaxconvex.analysis.combine import Groups
from jaxconvex.analysis.facts import Facts, Unproved, derive
from jaxconvex.analysis.layout import Index
from jaxconvex.analysis.rules.reader import FactReader, numbers
from jaxconvex.core.jaxprs import Term


def singular_values(reader: FactReader, term: Term) -> Facts:
    """Each is 1-Lipschitz in the Frobenius norm, and the largest is a norm itself."""
    if term.params["compute_uv"] or term.params["subset_by_index"] is not None:
        raise Unproved("has no rule unless it computes all singular values and no vectors")
    (matrices,) = term.inputs
    x = reader.facts(matrices)
    *batch, height, width = matrices.aval.shape
    count = math.prod(batch)
    by_matrix = Groups.runs(count, length=height * width)
    squares = combine.linear(curves.power(x, 2), by_matrix)
    matrix, rank = np.divmod(np.arange(term.aval.size), min(height, width))
    anchor = np.full(term.aval.size, np.nan)
    if np.isfinite(x.anchor).all():
        anchor = np.linalg.svd(x.anchor.reshape(count, height, width), compute_uv=False).ravel()
    return derive(
        reader.region,
        lower=np.zeros(term.aval.size),
        upper=np.sqrt(squares.upper[matrix] / (rank + 1)),
        lipschitz=combine.joint_lipschitz(x, by_matrix)[matrix],
        convex=by_matrix.all(x.affine)[matrix] & (rank == 0),
        anchor=anchor,
    )


def reduces_singular_values(reduction: Term) -> bool:
    """Whether it takes all the singular values of each matrix together."""
    (x,) = reduction.inputs
    return x.op == "svd" and x.aval.ndim - 1 in reduction.params["axes"] and x.aval.size > 0


def spectral_norms(reader: FactReader, reduction: Term) -> tuple[Facts, Groups]:
    """The largest singular value of each matrix, and the result that the matrix goes into."""
    (values,) = reduction.inputs
    firsts = np.arange(0, values.aval.size, values.aval.shape[-1])
    groups = Groups(layout.groups(reduction)[firsts], reduction.aval.size)
    return reader.facts(values)[firsts], groups


def nuclear_norms(reader: FactReader, reduction: Term) -> tuple[Facts, Groups]:
    """The sum of the singular values of each matrix, and the result that the matrix goes into."""
    (values,) = reduction.inputs
    length = values.aval.shape[-1]
    spectral, groups = spectral_norms(reader, reduction)
    sums = combine.linear(reader.facts(values), Groups.runs(len(spectral), length=length))
    # Its subgradient U V' has Frobenius norm sqrt(length).
    norms = sums.but(convex=spectral.convex, lipschitz=math.sqrt(length) * spectral.lipschitz)
    return norms.tightened(), groups


def quadratic_form(product: Term, left: Facts, right: Facts) -> Facts | None:
    """The sum of left * right, whose entries come from the two inputs of a product."""
    form = patterns.matrix_form(product)
    if form is None:
        return quadratics.quadratic_form(left, right)
    matrix = form.sign * numbers(form.matrix).reshape(form.matrix.aval.shape)
    return quadratics.quadratic_form(left, right, written=matrix)


def summed_products(reader: FactReader, reduction: Term) -> Facts | None:
    """A sum such as sum(w * (Q @ w)) or sum(U @ U.T), seen as one quadratic."""
    (product,) = reduction.inputs
    if not all(x.varies for x in product.inputs):
        return None
    if product.op == "mul" and reduction.aval.size == 1:
        return quadratic_form(product, *reader.operands(product))
    if product.op == "dot_general":
        return _summed_matrix_product(reader, reduction, product)
    return None


def _summed_matrix_product(reader: FactReader, reduction: Term, product: Term) -> Facts | None:
    """sum(A @ B) is the dot product of the column sums of A with the row sums of B."""
    _, (batch_axes, _) = product.params["dimension_numbers"]
    free_axes = range(len(batch_axes), product.aval.ndim)
    if not set(free_axes) <= set(reduction.params["axes"]):
        return None
    a, b = product.inputs
    a_places = layout.factor_places(product, side=0)
    b_places = layout.factor_places(product, side=1)
    a_sums = _free_sums(reader.facts(a), a_places)
    if _are_the_same(a, a_places, b, b_places):
        batches, _, summed = a_places.shape
        results = layout.groups(reduction).reshape(batches, -1)[:, 0].repeat(summed)
        squares = combine.linear(curves.power(a_sums, 2), Groups(results, reduction.aval.size))
        # As computed it cancels, and may dip below 0. So its root is not taken for a norm.
        return squares.without_root()
    if reduction.aval.size == 1:
        return quadratics.quadratic_form(a_sums, _free_sums(reader.facts(b), b_places))
    return None


def _free_sums(x: Facts, places: Index) -> Facts:
    """The sums along the free axis of one input of a matrix product."""
    batches, free, summed = places.shape
    groups = Groups.runs(batches * summed, length=free)
    return combine.linear(x, groups, entries=places.transpose(0, 2, 1).ravel())


def _are_the_same(a: Term, a_places: Index, b: Term, b_places: Index) -> bool:
    """Whether some entries of a and of b are the same entries of one term."""
    a_source, a_origins = layout.origin(a)
    b_source, b_origins = layout.origin(b)
    if a_source is not b_source:
        return False
    return np.array_equal(a_origins.ravel()[a_places], b_origins.ravel()[b_places])
