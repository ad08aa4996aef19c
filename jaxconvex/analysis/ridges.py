"""The strong convexity that a function gets from the squares of w's entries among its terms.

It reads a finished proof from the result down, through sums whose terms are each convex. A floor
is a vector c such that the function, less the sum of c_j / 2 * w_j^2, is still convex.
"""

import functools

import numpy as np

from jaxconvex.analysis import layout, patterns
from jaxconvex.analysis.facts import Facts
from jaxconvex.analysis.patterns.powers import Multiple
from jaxconvex.analysis.region import Vector
from jaxconvex.analysis.rules.reader import FactReader, are_known, multipliers, numbers
from jaxconvex.core.jaxprs import Term

_DEEPEST = 200
"""How many terms are visited. A graph that reuses its terms has far more paths than terms."""


def strong_convexity(reader: FactReader, result: Term) -> float:
    """A mu for which every entry of the result is mu-strongly convex."""
    return float(_Reading(reader).of_each(result).min())


class _Reading:
    def __init__(self, reader: FactReader) -> None:
        self.reader = reader
        self.zero = np.zeros(len(reader.region.center))
        self.visits = 0

    def _may_enter(self, term: Term) -> bool:
        self.visits += 1
        is_convex = isinstance(term.value, Facts) and term.value.convex.all()
        return bool(term.varies and is_convex) and self.visits <= _DEEPEST

    def of_each(self, term: Term) -> Vector:
        """A floor that holds for every entry of a term, such as the losses of many rows."""
        if term.aval.size == 1:
            return self.of_sum(term, np.ones(1))
        if not self._may_enter(term):
            return self.zero
        parts = (scales.min() * self.of_each(part) for part, scales in self._parts(term))
        return sum(parts, self.zero)

    def of_sum(self, term: Term, weights: Vector) -> Vector:
        """A floor for the sum of a term's entries, each times its weight, which is not negative."""
        if not self._may_enter(term):
            return self.zero
        if squares := self._squares(term):
            columns, curvatures = squares
            if term.op == "dot_general":
                weights = np.full(len(columns), weights.min() if term.aval.size == 1 else 0.0)
            return np.bincount(columns, weights * curvatures, len(self.zero)).astype(float)
        if term.op == "reduce_sum":
            return self.of_sum(term.inputs[0], weights[layout.groups(term)])
        if (total := _squared_root(term)) is not None:
            return self.of_sum(total, weights)
        floor = self.zero
        for part, scales in self._parts(term):
            if part.aval.size == term.aval.size:
                floor = floor + self.of_sum(part, weights * scales)
            else:
                floor = floor + (weights @ scales) * self.of_each(part)
        return floor

    def _parts(self, term: Term) -> list[tuple[Term, Vector]]:
        """Terms that it adds to something convex, and what each entry is multiplied by."""
        ones = np.ones(term.aval.size)
        if layout.keeps_order(term) or term.op in ("broadcast_in_dim", "convert_element_type"):
            return [(term.inputs[0], ones)]
        if term.op not in ("add", "add_any", "sub", "mul", "div"):
            return []
        a, b = term.inputs
        if term.op == "mul" and a.known:
            a, b = b, a
        if term.op in ("mul", "div"):
            if not b.known or not (numbers(b) > 0).all():
                return []
            factors = numbers(b, term.aval.shape)
            return [(a, factors if term.op == "mul" else 1 / factors)]
        first, second = self.reader.facts(a), self.reader.facts(b)
        if term.op == "sub":
            return [(a, ones)] if second.concave.all() else []
        return [(a, ones), (b, ones)] if first.convex.all() and second.convex.all() else []

    def _squares(self, term: Term) -> tuple[layout.Index, Vector] | None:
        """If it is made of squares c (a w_j)^2, the j and the second derivative of each."""
        power = patterns.power(term)
        square = Multiple(power.base, []) if power and power.exponent == 2 else None
        square = square or patterns.weighted_square(term)
        if square is None or not are_known(square.factors):
            return None
        base = self.reader.facts(square.base)
        if base.along is None or base.offset is None or (np.diff(base.along.indptr) != 1).any():
            return None
        if (base.offset != 0).any():  # A ridge is centred at 0.
            return None
        shape = square.base.aval.shape
        scales = (multipliers(factor, shape) for factor in square.factors)
        curvatures = functools.reduce(np.multiply, scales, 2 * base.along.data**2)
        return (base.along.indices, curvatures) if (curvatures >= 0).all() else None


def _squared_root(term: Term) -> Term | None:
    """s, in sqrt(s) ** 2, as a squared norm is often written."""
    square = patterns.power(term)
    root = patterns.power(square.base) if square and square.exponent == 2 else None
    return root.base if root and root.exponent == 0.5 else None
