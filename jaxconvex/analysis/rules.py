"""The table of rules: the facts of a primitive's result from the facts of its inputs."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.analysis import combine, curves, layout, patterns
from jaxconvex.analysis.combine import Groups, side_by_side
from jaxconvex.analysis.facts import Facts, Unproved, constant, derive, join
from jaxconvex.analysis.region import Region, Vector
from jaxconvex.core.jaxprs import Term, bind

_DENSE_LIMIT = 2**24
"""Entries of the largest matrix that is found by running a linear primitive on the identity."""

_KEEP_EXPONENTIALS = ("abs", "add", "broadcast_in_dim", "div", "mul", "reduce_sum")

Shape = tuple[int, ...]


class Rules:
    """The rules over one region. Each takes a term whose value is yet to be found."""

    def __init__(self, region: Region) -> None:
        self.region = region

    def facts(self, term: Term, shape: Shape | None = None) -> Facts:
        """What is known of a term, broadcast to a shape."""
        if isinstance(term.value, Unproved):
            raise term.value
        if term.known:
            value = _numbers(term, shape)
            return constant(self.region, value, value)
        if shape in (None, term.aval.shape):
            return term.value
        return term.value[layout.spread(layout.indices(term.aval.shape), shape)]

    def operands(self, term: Term) -> list[Facts]:
        return [self.facts(x, term.aval.shape) for x in term.inputs]

    def between(self, term: Term, lower: float, upper: float) -> Facts:
        """A term of which only the range is known."""
        limits = np.full(term.aval.size, float(lower)), np.full(term.aval.size, float(upper))
        return (derive if term.varies else constant)(self.region, *limits)

    def rearranged(self, term: Term) -> list[Facts]:
        if layout.keeps_order(term):
            return [self.facts(term.inputs[0])]
        if not layout.is_directed(term):
            return [self.select(term) if term.op == "select_n" else self.lookup(term)]
        places = layout.placements(term)
        if any((index < 0).any() for index in places):
            raise Unproved("reads outside its array")
        source = join([self.facts(x) for x in layout.sources(term)])
        return [source[index.ravel()] for index in places]

    def select(self, term: Term) -> Facts:
        test, *cases = term.inputs
        if (order := patterns.comparison(test)) and set(order[:2]) == set(cases):
            a, b = (self.facts(x) for x in cases)
            return _larger(a, b) if cases[0] is order[0] else -_larger(-a, -b)
        if test.varies and (pieces := patterns.selected_spline(term)):
            _, knot, below, above, inclusive = pieces
            curve = curves.spliced(knot, inclusive, below, above, eps=_rounding(term))
            if curve:
                return curves.compose(curve, self.facts(pieces[0]), self.unfolded(pieces[0]))
        return combine.any_of(*side_by_side(*map(self.facts, cases)), steady=not test.varies)

    def lookup(self, term: Term) -> Facts:
        """Entries read at places that are not known."""
        fill = term.params.get("fill_value")
        if term.op not in ("gather", "dynamic_slice") or (fill is not None and not np.isnan(fill)):
            raise Unproved("has no rule for places that are not known")
        x, steady = self.facts(term.inputs[0]), not any(i.varies for i in term.inputs[1:])
        one = combine.any_of(x, Groups(np.zeros(len(x), np.intp), 1), steady=steady)
        return one[np.zeros(term.aval.size, np.intp)]

    def convert(self, term: Term) -> Facts:
        if jnp.finfo(term.aval.dtype).bits < 32:
            raise Unproved(f"rounds to {term.aval.dtype}")
        return self.facts(term.inputs[0])

    def add(self, term: Term) -> Facts:
        if found := patterns.log_sum_exp(term):
            self.operands(term)  # The shift cancels only if it is a number.
            return combine.soft_maximum(self.facts(found.x), Groups(found.groups, term.aval.size))
        if pair := patterns.log_add_exp(term):
            a, b = (self.facts(x, term.aval.shape) for x in pair)
            if pair[1].number() == 0:
                return _softplus(a)
            return combine.soft_maximum(*side_by_side(a, b))
        return combine.add(*self.operands(term))

    def subtract(self, term: Term) -> Facts:
        a, b = self.operands(term)
        for sign, (big, small) in ((1, term.inputs), (-1, term.inputs[::-1])):
            if big.varies and small.varies and (found := patterns.cross_entropy(big, small)):
                return self.gap(found) if sign > 0 else -self.gap(found)
        return combine.add(a, -b)

    def gap(self, found: patterns.CrossEntropy) -> Facts:
        groups = Groups(found.groups, int(found.groups.max()) + 1)
        return combine.cross_entropy(self.facts(found.x), groups, found.entries)

    def multiply(self, term: Term) -> Facts:
        shape = term.aval.shape
        for x, factor in (term.inputs, term.inputs[::-1]):
            if factor.known:
                return combine.scale(self.facts(x, shape), _numbers(factor, shape))
        squares = self.squares(term)
        return combine.product(*self.operands(term)) if squares is None else squares

    def squares(self, term: Term) -> Facts | None:
        """The products in a `mul` or `dot_general` of x with a known multiple of itself."""
        found = patterns.weighted_square(term)
        if not found or not all(factor.known for factor, _ in found[1]):
            return None
        x, factors = found
        squares = self.raised(x, 2)
        for factor, divides in factors:
            p = -1 if divides else 1
            squares = combine.scale(squares, _numbers(factor, x.aval.shape) ** p)
        return squares

    def divide(self, term: Term) -> Facts:
        (top, bottom), shape = term.inputs, term.aval.shape
        if bottom.known:
            return combine.scale(self.facts(top, shape), 1 / _numbers(bottom, shape))
        if (squared := self.squared_norm(term)) is not None:
            return curves.power(squared, 0.5)
        if gap := patterns.softmax(term):
            return curves.compose(curves.CURVES["exp"], -self.gap(gap))
        a, b = self.operands(term)
        if not bottom.varies and b.reaches(0).any():
            least = np.where(b.lower >= 0, 0, -np.inf)
            return combine.product(a, constant(self.region, least, np.full(len(b), np.inf)))
        return combine.product(a, curves.power(b, -1))

    def dot(self, term: Term) -> Facts:
        (a, b), (places, left, right) = term.inputs, layout.products(term)
        groups = Groups(places, term.aval.size)
        for x, entries, factor, at in ((a, left, b, right), (b, right, a, left)):
            if factor.known:
                return combine.linear(self.facts(x), groups, _numbers(factor)[at], entries)
        if (squares := self.squares(term)) is not None:
            return combine.linear(squares, groups, entries=left)
        factors = self.facts(a)[left], self.facts(b)[right]
        form = combine.quadratic_form(*factors) if groups.size == 1 else None
        return combine.linear(combine.product(*factors), groups) if form is None else form

    def linear_map(self, term: Term) -> Facts:
        """A primitive that is linear in some inputs. Its matrix is found by running it."""
        assert term.eqn
        eqn, places = term.eqn, list(range(len(term.inputs)))
        if term.op in layout.SOURCES:
            moved = places[layout.SOURCES[term.op]]
        else:
            moved = [int(term.inputs[0].known)]
        x = join([self.facts(term.inputs[i]) for i in moved])
        if not all(term.inputs[i].known for i in places if i not in moved):
            raise Unproved("has no rule unless it is linear")
        if len(x) * (len(x) + term.aval.size) > _DENSE_LIMIT:
            raise Unproved("is too large to analyse")

        def run(vector: jax.Array) -> jax.Array:
            values = [x.value for x in term.inputs]
            for i in moved:
                aval = term.inputs[i].aval
                values[i], vector = vector[: aval.size].reshape(aval.shape), vector[aval.size :]
            return bind(eqn, values)[0].ravel()

        matrix = np.asarray(jax.jit(jax.vmap(run))(np.eye(len(x), dtype=term.aval.dtype)), float)
        entries, groups = matrix.nonzero()
        return combine.linear(x, Groups(groups, term.aval.size), matrix[entries, groups], entries)

    def reduce(self, term: Term) -> Facts:
        x, groups = self.facts(term.inputs[0]), Groups(layout.groups(term), term.aval.size)
        if term.op == "reduce_sum":
            return combine.linear(x, groups)
        if term.op == "reduce_max":
            return combine.maximum(x, groups)
        return -combine.maximum(-x, groups)

    def clamp(self, term: Term) -> Facts:
        low, x, high = self.operands(term)
        return -_larger(-_larger(x, low), -high)

    def power(self, term: Term) -> Facts:
        if found := patterns.power(term):
            return self.raised(*found, rounding=_rounding(term))
        base, exponent = term.inputs
        if not base.known:
            raise Unproved("has no rule unless its base is known or its exponent is one number")
        logs = np.log(_numbers(base, term.aval.shape))
        scaled = combine.scale(self.facts(exponent, term.aval.shape), logs)
        return curves.compose(curves.CURVES["exp"], scaled)

    def raised(self, x: Term, p: float, rounding: float = 0) -> Facts:
        if p == 2 and (squared := self.squared_norm(x)) is not None:
            return squared
        return curves.power(self.facts(x), p, self.unfolded(x), rounding)

    def squared_norm(self, term: Term) -> Facts | None:
        """The square of a term that is a Euclidean norm."""
        if term.op == "div" and (found := patterns.rescaled_norm(term)):
            x, scale, total = found
            if (self.facts(scale).lower <= 0).any():
                return None
            groups = Groups(layout.groups(total), total.aval.size)
            squared = combine.linear(self.raised(x, 2), groups)
        elif (root := patterns.power(term)) and root[1] == 0.5:
            squared = self.facts(root[0])
        else:
            return None
        return squared if squared.degree == 2 and not np.isnan(squared.root).any() else None

    def unfolded(self, term: Term) -> Facts | None:
        """u, in |u|, max(u, 0) or min(u, 0)."""
        if term.op == "select_n" and term.inputs[0].known and not np.any(term.inputs[0].value):
            return self.unfolded(term.inputs[1])  # A guard against NaN that cannot fire.
        rest = [x for x in term.of("abs", "max", "min") if x.number() != 0]
        return self.facts(rest[0], term.aval.shape) if len(rest) == 1 else None

    def curve(self, term: Term) -> Facts:
        (x,) = term.inputs
        return curves.compose(curves.CURVES[term.op or ""], self.facts(x), self.unfolded(x))

    def logarithm(self, term: Term) -> Facts:
        (x,) = term.inputs
        if term.op == "log1p":
            y = _softplus(self.facts(x.inputs[0])) if x.op == "exp" else None
        else:
            source, index = layout.origin(x)
            y = self.log_of(source)
            y = y if y is None or source is x else y[index.ravel()]
        if y is None:
            return self.curve(term)
        return combine.scale(y, np.full(len(y), 1 / math.log(2))) if term.op == "log2" else y

    def log_of(self, x: Term) -> Facts | None:
        """The logarithm of a probability or a sum of exponentials."""
        if x.op == "logistic":
            return -_softplus(-self.facts(x.inputs[0]))
        if x.op == "sub" and x.inputs[0].number() == 1 and x.inputs[1].op == "logistic":
            return -_softplus(self.facts(x.inputs[1].inputs[0], x.aval.shape))
        if x.op == "div" and (gap := patterns.softmax(x)):
            return -self.gap(gap)
        found = self.exponents(x)
        return combine.soft_maximum(*found) if found else None

    def exponents(self, term: Term, depth: int = 16) -> tuple[Facts, Groups] | None:
        """x, if the term is a sum of exp(x) over groups. A positive constant is an exponential."""
        each = Groups(np.arange(term.aval.size), term.aval.size)
        if term.op == "exp":
            return self.facts(term.inputs[0]), each
        if not depth or term.op not in _KEEP_EXPONENTIALS:
            return None
        sums, logs = [], []
        for x in term.inputs:
            if x.known:
                logs.append(np.log(_numbers(x, term.aval.shape)))
            elif x.aval.size >= each.size and (part := self.exponents(x, depth - 1)):
                sums.append(part)
            else:
                return None
        if not sums or np.isnan(logs).any():
            return None
        first, groups = sums[0]
        match term.op, logs:
            case "add", _:
                sums += [(constant(self.region, c, c), each) for c in logs if (c > -np.inf).any()]
                places = np.concatenate([part.of for _, part in sums])
                return join([x for x, _ in sums]), Groups(places, each.size)
            case "reduce_sum", _:
                return first, Groups(layout.groups(term)[groups.of], each.size)
            case "mul" | "div", [c] if term.op == "mul" or term.inputs[1].known:
                c = (c if term.op == "mul" else -c)[groups.of]
                return combine.add(first, constant(self.region, c, c)), groups
        return sums[0] if len(term.inputs) == 1 else None

    def stop_gradient(self, term: Term) -> Facts:
        x = self.facts(term.inputs[0])
        return derive(self.region, x.lower, x.upper) if term.varies else x


def _numbers(term: Term, shape: Shape | None = None) -> Vector:
    if jnp.issubdtype(term.aval.dtype, jnp.complexfloating):
        raise Unproved("has no rule for complex numbers")
    value = np.asarray(term.value, float)
    return (value if shape is None else np.broadcast_to(value, shape)).ravel()


def _rounding(term: Term) -> float:
    return float(jnp.finfo(term.aval.dtype).eps)


def _softplus(x: Facts) -> Facts:
    return curves.compose(curves.SOFTPLUS, x)


def _larger(a: Facts, b: Facts) -> Facts:
    return combine.maximum(*side_by_side(a, b))


RULES: dict[str, Callable[[Rules, Term], Facts | list[Facts]]] = {
    **dict.fromkeys(layout.MOVES, Rules.rearranged),
    **dict.fromkeys(curves.CURVES, Rules.curve),
    **dict.fromkeys(["log", "log1p", "log2"], Rules.logarithm),
    **dict.fromkeys(["integer_pow", "pow", "rsqrt", "sqrt", "square"], Rules.power),
    **dict.fromkeys(["reduce_max", "reduce_min", "reduce_sum"], Rules.reduce),
    **dict.fromkeys(["conv_general_dilated", "cumsum", "scatter-add"], Rules.linear_map),
    **dict.fromkeys(["add", "add_any"], Rules.add),
    "sub": Rules.subtract,
    "neg": lambda rules, term: -rules.facts(term.inputs[0]),
    "mul": Rules.multiply,
    "div": Rules.divide,
    "dot_general": Rules.dot,
    "max": lambda rules, term: _larger(*rules.operands(term)),
    "min": lambda rules, term: -_larger(*(-x for x in rules.operands(term))),
    "clamp": Rules.clamp,
    "sign": lambda rules, term: rules.between(term, -1, 1),
    "convert_element_type": Rules.convert,
    "stop_gradient": Rules.stop_gradient,
}
"""The rules for primitives with a real floating result."""
