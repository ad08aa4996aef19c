"""Rules for sums, products, quotients and extremes. Each first looks for a larger pattern."""

import numpy as np

from jaxconvex.analysis import combine, curves, layout, patterns
from jaxconvex.analysis.combine import Groups
from jaxconvex.analysis.facts import Facts, constant, derive
from jaxconvex.analysis.rules import logarithms, matrices, powers
from jaxconvex.analysis.rules.reader import ANYTHING, FactReader, numbers
from jaxconvex.core.jaxprs import Term


def add(reader: FactReader, term: Term) -> Facts:
    a, b = reader.operands(term)  # A pattern's shift cancels only if it is a number.
    if total := patterns.log_sum_exp(term):
        return combine.soft_maximum(reader.facts(total.x), Groups(total.groups, term.aval.size))
    if pair := patterns.log_add_exp(term):
        x, y = (reader.facts(exponent, term.aval.shape) for exponent in pair)
        if pair[1].number() == 0:
            return curves.softplus(x)
        return combine.soft_maximum(*combine.side_by_side(x, y))
    return _or_spline(reader, term, combine.add(a, b))


def subtract(reader: FactReader, term: Term) -> Facts:
    a, b = reader.operands(term)
    minuend, subtrahend = term.inputs
    if minuend.varies and subtrahend.varies:
        if found := patterns.cross_entropy(minuend, subtrahend):
            return logarithms.cross_entropy(reader, found)
        if found := patterns.cross_entropy(subtrahend, minuend):
            return -logarithms.cross_entropy(reader, found)
    return _or_spline(reader, term, combine.add(a, -b))


def _or_spline(reader: FactReader, term: Term, plain: Facts) -> Facts:
    """The plain facts of a term, unless they have no curvature and its facts as a spline do."""
    if plain.has_curvature:
        return plain
    for spline in patterns.capped_splines(term):
        spliced = powers.of_spline(reader, spline)
        if spliced is not None and spliced.has_curvature:
            return spliced
    return plain


def negate(reader: FactReader, term: Term) -> Facts:
    return -reader.facts(term.inputs[0])


def multiply(reader: FactReader, term: Term) -> Facts:
    shape = term.aval.shape
    a, b = term.inputs
    if b.known:
        return combine.scale(reader.facts(a, shape), numbers(b, shape))
    if a.known:
        return combine.scale(reader.facts(b, shape), numbers(a, shape))
    if (products := _products_of_one_term(reader, term)) is not None:
        return products
    return _or_spline(reader, term, combine.product(*reader.operands(term)))


def _products_of_one_term(reader: FactReader, term: Term) -> Facts | None:
    """The products in a `mul` or `dot_general`, if they are multiples of x * x or x * log(x)."""
    squares = powers.weighted_squares(reader, term)
    return logarithms.x_log_x(reader, term) if squares is None else squares


def divide(reader: FactReader, term: Term) -> Facts:
    shape = term.aval.shape
    numerator, denominator = term.inputs
    if denominator.known:
        return combine.scale(reader.facts(numerator, shape), 1 / numbers(denominator, shape))
    if (squared := powers.squared_norm(reader, term)) is not None:
        return curves.power(squared, 0.5)
    if found := patterns.softmax(term):
        return curves.compose(curves.CURVES["exp"], -logarithms.cross_entropy(reader, found))
    if (logit := logarithms.logit(reader, term)) is not None:
        return curves.compose(curves.CURVES["logistic"], logit)
    a, b = reader.operands(term)
    if not denominator.varies and b.reaches(0).any():  # Data that is not known, but is not 0.
        lower = np.where(b.lower >= 0, 0, -np.inf)
        inverse = constant(reader.region, lower=lower, upper=np.full(len(b), np.inf))
    else:
        inverse = curves.power(b, -1)
    return combine.product(a, inverse)


def dot(reader: FactReader, term: Term) -> Facts:
    a, b = term.inputs
    if a.value is ANYTHING or b.value is ANYTHING:
        return _times_any_matrix(reader, term, b if a.value is ANYTHING else a)
    places = layout.products(term)
    groups = Groups(places.result, term.aval.size)
    if b.known:
        weights = numbers(b)[places.right]
        return combine.linear(reader.facts(a), groups, weights=weights, entries=places.left)
    if a.known:
        weights = numbers(a)[places.left]
        return combine.linear(reader.facts(b), groups, weights=weights, entries=places.right)
    if (products := _products_of_one_term(reader, term)) is not None:
        return combine.linear(products, groups, entries=places.left)
    left = reader.facts(a)[places.left]
    right = reader.facts(b)[places.right]
    if groups.size == 1 and (form := matrices.quadratic_form(term, left, right)) is not None:
        return form
    return combine.linear(combine.product(left, right), groups)


def _times_any_matrix(reader: FactReader, product: Term, x: Term) -> Facts:
    facts = reader.facts(x)
    facts.require_finite()
    unbounded = reader.between(product, -np.inf, np.inf)
    if not facts.affine.all():
        return unbounded
    true = np.ones(len(unbounded), bool)
    return unbounded.but(convex=true, concave=true, smoothness=np.zeros(len(unbounded)))


def reduce_sum(reader: FactReader, term: Term) -> Facts:
    if matrices.reduces_singular_values(term):
        return combine.linear(*matrices.nuclear_norms(reader, term))
    plain = combine.linear(*_grouped(reader, term))
    form = None if plain.has_curvature else matrices.summed_products(reader, term)
    return form if form is not None and form.has_curvature else plain


def reduce_max(reader: FactReader, term: Term) -> Facts:
    if matrices.reduces_singular_values(term):
        return combine.maximum(*matrices.spectral_norms(reader, term))
    return combine.maximum(*_grouped(reader, term))


def reduce_min(reader: FactReader, term: Term) -> Facts:
    x, groups = _grouped(reader, term)
    return -combine.maximum(-x, groups)


def _grouped(reader: FactReader, reduction: Term) -> tuple[Facts, Groups]:
    groups = Groups(layout.groups(reduction), reduction.aval.size)
    return reader.facts(reduction.inputs[0]), groups


def larger(reader: FactReader, term: Term) -> Facts:
    return combine.larger(*reader.operands(term))


def smooth_max(reader: FactReader, term: Term) -> Facts:
    """At any width it is convex, rises with both inputs, and is at least the larger."""
    a, b, _ = reader.operands(term)
    a.require_finite()
    b.require_finite()
    lower = np.maximum(a.lower, b.lower)
    upper = np.full(len(lower), np.inf)
    return derive(reader.region, lower=lower, upper=upper, convex=a.convex & b.convex)


def smaller(reader: FactReader, term: Term) -> Facts:
    return combine.smaller(*reader.operands(term))


def clamp(reader: FactReader, term: Term) -> Facts:
    low, x, high = reader.operands(term)
    return combine.smaller(combine.larger(x, low), high)


def sign(reader: FactReader, term: Term) -> Facts:
    return reader.between(term, lower=-1, upper=1)
