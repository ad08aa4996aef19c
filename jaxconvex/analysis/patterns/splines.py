"""Functions of one term that are made of two quadratic pieces, as Huber's loss is."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import jax
import numpy as np
from numpy.polynomial import Polynomial

from jaxconvex.analysis.patterns.powers import power
from jaxconvex.core.jaxprs import Term

_DEEPEST = 8
"""How many operations deep a piece may be."""

_IDENTITY = Polynomial([0, 1])

Substitution = dict[Term, Polynomial]
Side = Literal["below", "above", "both"]


class OrderTest(NamedTuple):
    """smaller < larger if it is strict, and otherwise smaller <= larger."""

    smaller: Term
    larger: Term
    strict: bool


def comparison(test: Term) -> OrderTest | None:
    """A test as an inequality."""
    match test.op, test.inputs:
        case "lt" | "le", (a, b):
            return OrderTest(a, b, strict=test.op == "lt")
        case "gt" | "ge", (a, b):
            return OrderTest(b, a, strict=test.op == "gt")
    return None


class Spline(NamedTuple):
    """One quadratic in x below a knot, and another above it.

    Attributes:
        knot_side: Which piece gives the derivative at the knot.
    """

    x: Term
    knot: float
    below: Polynomial
    above: Polynomial
    knot_side: Side


def selected_spline(selection: Term) -> Spline | None:
    """A `where` that chooses between two quadratics in x, as x lies below or above a number."""
    test = comparison(selection.inputs[0])
    if not test:
        return None
    _, if_false, if_true = selection.inputs
    knot_side: Side
    if test.smaller.varies:
        x = test.smaller
        knot = test.larger.number()
        below = _piece(if_true, x, {})
        above = _piece(if_false, x, {})
        knot_side = "above" if test.strict else "below"
    else:
        x = test.larger
        knot = test.smaller.number()
        below = _piece(if_false, x, {})
        above = _piece(if_true, x, {})
        knot_side = "below" if test.strict else "above"
    if knot is None or below is None or above is None or not _is_like(x, selection):
        return None
    return Spline(x, knot, below=below, above=above, knot_side=knot_side)


def capped_splines(term: Term) -> Iterator[Spline]:
    """The ways to read a term as a quadratic in x and in min(x, c) or max(x, c), for a number c."""
    for extreme in dict.fromkeys(_extremes_in(term, _DEEPEST)):
        x, bound = extreme.inputs if extreme.inputs[0].varies else extreme.inputs[::-1]
        knot = bound.number()
        if knot is None or not math.isfinite(knot) or not _is_like(x, term):
            continue
        free = _piece(term, x, {extreme: _IDENTITY})
        capped = _piece(term, x, {extreme: Polynomial([knot])})
        if free is None or capped is None:
            continue
        if extreme.op == "min":
            yield Spline(x, knot, below=free, above=capped, knot_side="both")
        else:
            yield Spline(x, knot, below=capped, above=free, knot_side="both")


def _extremes_in(term: Term, depth: int) -> Iterator[Term]:
    if term.op in ("min", "max"):
        yield term
    elif depth and term.varies and _is_arithmetic(term):
        for x in term.inputs:
            yield from _extremes_in(x, depth - 1)


def _is_like(x: Term, result: Term) -> bool:
    return x.aval.shape == result.aval.shape and x.aval.dtype == result.aval.dtype


def _piece(term: Term, x: Term, given: Substitution) -> Polynomial | None:
    """A term as a quadratic in x. If x is abs(r), it may use r where the sign does not matter."""
    given = {x: _IDENTITY, **given}
    if x.op != "abs":
        return _quadratic(term, given, _DEEPEST)
    (r,) = x.inputs
    if_positive = _quadratic(term, {r: _IDENTITY, **given}, _DEEPEST)
    if_negative = _quadratic(term, {r: -_IDENTITY, **given}, _DEEPEST)
    return if_positive if if_positive == if_negative else None


def _quadratic(term: Term, given: Substitution, depth: int) -> Polynomial | None:
    if term in given:
        return given[term]
    number = term.number()
    if number is not None:
        return Polynomial([number]) if math.isfinite(number) else None
    if not depth or not _is_arithmetic(term):
        return None
    parts = []
    for x in term.inputs:
        part = _quadratic(x, given, depth - 1)
        if part is None:
            return None
        parts.append(part)
    result = _combined(term.op, parts)
    return result if result is not None and result.degree() <= 2 else None


def _is_arithmetic(term: Term) -> bool:
    if not jax.dtypes.issubdtype(term.aval.dtype, np.floating):
        return False
    raised = power(term)
    return raised.exponent == 2 if raised else term.op in ("neg", "add", "sub", "mul", "div")


def _combined(op: str | None, parts: list[Polynomial]) -> Polynomial | None:
    match op, parts:
        case "neg", [a]:
            return -a
        case "add", [a, b]:
            return a + b
        case "sub", [a, b]:
            return a - b
        case "mul", [a, b]:
            return a * b
        case "div", [a, b]:
            is_number = b.degree() == 0 and b.coef[0] != 0
            return a / b.coef[0] if is_number else None
    return parts[0] * parts[0]
