"""Rules for functions of one entry: powers, the roots that are norms, and other curves."""

import numpy as np

from jaxconvex.analysis import calls, combine, curves, layout, patterns
from jaxconvex.analysis.combine import Groups
from jaxconvex.analysis.facts import Facts, Unproved
from jaxconvex.analysis.rules.reader import FactReader, are_known, epsilon, multipliers, numbers
from jaxconvex.core.jaxprs import Term


def curve(reader: FactReader, term: Term) -> Facts:
    assert term.op
    (x,) = term.inputs
    return curves.compose(curves.CURVES[term.op], reader.facts(x), _before_kink(reader, x))


def of_spline(reader: FactReader, spline: patterns.Spline) -> Facts | None:
    """Two quadratic pieces, if they meet."""
    spliced = curves.spliced(spline, precision=epsilon(spline.x))
    if spliced is None:
        return None
    return curves.compose(spliced, reader.facts(spline.x), _before_kink(reader, spline.x))


def _before_kink(reader: FactReader, term: Term) -> Facts | None:
    """u, in abs(u), max(u, 0) or min(u, 0)."""
    if term.op == "select_n" and term.inputs[0].known and not np.any(term.inputs[0].value):
        return _before_kink(reader, term.inputs[1])  # A guard against NaN that cannot fire.
    others = [x for x in term.of("abs", "max", "min") if x.number() != 0]
    return reader.facts(others[0], term.aval.shape) if len(others) == 1 else None


def power(reader: FactReader, term: Term) -> Facts:
    if fixed := patterns.power(term):
        return _raised(reader, fixed.base, fixed.exponent, rounding=epsilon(term))
    base, exponent = term.inputs
    if not base.known:
        raise Unproved("has no rule unless its base is known or its exponent is one number")
    logs = np.log(numbers(base, term.aval.shape))
    scaled = combine.scale(reader.facts(exponent, term.aval.shape), logs)
    return curves.compose(curves.CURVES["exp"], scaled)


def _raised(reader: FactReader, x: Term, exponent: float, rounding: float = 0) -> Facts:
    if exponent == 2 and (squared := squared_norm(reader, x)) is not None:
        return squared
    before_kink = _before_kink(reader, x)
    return curves.power(reader.facts(x), exponent, before_kink=before_kink, rounding=rounding)


def weighted_squares(reader: FactReader, term: Term) -> Facts | None:
    """The products in a `mul` or `dot_general` of x with a known multiple of itself."""
    square = patterns.weighted_square(term)
    if not square or not are_known(square.factors):
        return None
    products = _raised(reader, square.base, 2)
    for factor in square.factors:
        products = combine.scale(products, multipliers(factor, square.base.aval.shape))
    return products


def squared_norm(reader: FactReader, term: Term) -> Facts | None:
    """The square of a term that is a Euclidean norm."""
    if rescaled := patterns.rescaled_norm(term):
        if (reader.facts(rescaled.scale).lower <= 0).any():
            return None
        groups = Groups(layout.groups(rescaled.total), rescaled.total.aval.size)
        squared = combine.linear(_raised(reader, rescaled.x, 2), groups)
    elif (root := patterns.power(term)) and root.exponent == 0.5:
        squared = reader.facts(root.base)
    elif term.op == "hypot":
        squared = _squared_hypot(reader, term)
    else:
        return None
    return squared if squared.degree == 2 and squared.has_convex_root else None


def hypot(reader: FactReader, term: Term) -> Facts:
    return curves.power(_squared_hypot(reader, term), 0.5)


def _squared_hypot(reader: FactReader, term: Term) -> Facts:
    squares = []
    for position, x in enumerate(term.inputs):
        places = calls.in_result_shape(term, position, layout.indices(x.aval.shape))
        squares.append(_raised(reader, x, 2)[np.ravel(places)])
    return combine.add(*squares)
