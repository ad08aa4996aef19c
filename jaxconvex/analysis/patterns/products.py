"""Products of two functions of one term: x log x, and the quadratic form x' Q x."""

import math
from typing import NamedTuple

import numpy as np

from jaxconvex.analysis.patterns.powers import Factor, common_base, multiples, multiplies_entrywise
from jaxconvex.core.jaxprs import Term


class XLogX(NamedTuple):
    """x log x, or x log2 x, with some factors applied to it."""

    x: Term
    factors: list[Factor]
    in_bits: bool


def x_log_x(product: Term) -> XLogX | None:
    """(a u) * (c log(b u)), or the like dot product, as a multiple of x log x with x = b u."""
    if not multiplies_entrywise(product):
        return None
    for plain, other in (product.inputs, product.inputs[::-1]):
        log, outer_factors = multiples(other).popitem()
        if log.op not in ("log", "log2"):
            continue
        (x,) = log.inputs
        if shared := common_base(plain, x):
            inverses = [Factor(factor.term, divides=not factor.divides) for factor in shared.right]
            return XLogX(x, outer_factors + shared.left + inverses, in_bits=log.op == "log2")
    return None


class GuardedXLogX(NamedTuple):
    """A product x log x that is replaced by 0 where x is 0."""

    x: Term
    product: Term


def guarded_x_log_x(selection: Term) -> GuardedXLogX | None:
    """where(x != 0, x log x, 0), or the same with another test that singles out x = 0."""
    if selection.op != "select_n" or len(selection.inputs) != 3:
        return None
    test, if_false, if_true = selection.inputs
    if test.op == "or" and test.inputs[1].known and not np.any(test.inputs[1].value):
        test = test.inputs[0]  # The other side is a test for NaN that cannot fire.
    if test.op in ("ne", "gt"):
        product, zero = if_true, if_false
    elif test.op in ("eq", "le"):
        product, zero = if_false, if_true
    else:
        return None
    tested, threshold = test.inputs
    found = x_log_x(product) if product.op == "mul" else None
    if not found or zero.number() != 0 or threshold.number() != 0:
        return None
    # x is never negative, but the other factor may be, so that must be tested for equality.
    is_other_factor = tested in product.inputs and common_base(tested, found.x) is not None
    if tested is found.x or (is_other_factor and test.op in ("eq", "ne")):
        return GuardedXLogX(found.x, product)
    return None


class MatrixForm(NamedTuple):
    """A positive multiple of sign * x' matrix x, for a known matrix."""

    matrix: Term
    sign: float


def matrix_form(product: Term) -> MatrixForm | None:
    """The sum of the products in (Q @ x) * x or x @ Q @ x, with numbers as factors anywhere."""
    if not multiplies_entrywise(product) or product.inputs[0].aval.ndim != 1:
        return None
    for plain, other in (product.inputs, product.inputs[::-1]):
        image, outer_factors = multiples(other).popitem()
        if image.op != "dot_general":
            continue
        x, matrix = sorted(image.inputs, key=lambda term: term.aval.ndim)
        if not matrix.known or matrix.aval.shape != 2 * x.aval.shape:
            continue
        shared = common_base(plain, x)
        if not shared or not _sums_over_an_axis(image):
            continue
        numbers = [factor.term.number() for factor in outer_factors + shared.left + shared.right]
        signs = [math.copysign(1, number) for number in numbers if number]
        if len(signs) == len(numbers):
            return MatrixForm(matrix, sign=math.prod(signs))
    return None


def _sums_over_an_axis(dot: Term) -> bool:
    (summed_axes, _), _ = dot.params["dimension_numbers"]
    return len(summed_axes) == 1
