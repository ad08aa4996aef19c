"""The smooth piece that an operation follows when its inputs move a little along their slopes.

Each rule decides its ties from values and slopes, and returns a function with no choice left in it.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.analysis import calls, hessians, layout, patterns, slopes, ties
from jaxconvex.core.derivatives import substituted
from jaxconvex.core.jaxprs import Term, bind

SlopeOf = Callable[[Term], Array]
"""The derivative of a floating term along the direction."""


class Piece(NamedTuple):
    """An operation's results near here, as a smooth function of some terms."""

    operands: Sequence[Term]
    function: Callable[..., list[Array]]


class _Germ(NamedTuple):
    """value + eps * slope, for an eps that is positive and as small as need be."""

    value: Array
    slope: Array

    def exceeds(self, other: "_Germ") -> Array:
        is_tied = self.value == other.value
        by_slope = self.slope > other.slope
        by_value = self.value > other.value
        return jnp.where(is_tied, by_slope, by_value)

    @property
    def sign(self) -> Array:
        return jnp.sign(jnp.where(self.value == 0, self.slope, self.value))


def piece(term: Term, slope_of: SlopeOf) -> Piece | None:
    """The piece of an operation that can tie, or None if it is to be taken as it is written."""
    assert term.eqn
    if ties.is_staircase(term.eqn):
        return _stair(term, slope_of)
    if term.op in ties.ORDERINGS:
        return _by_ranks(term, slope_of)
    if not all(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in term.inputs):
        return None
    if term.op in ("pow", "sqrt"):
        return _root(term, slope_of)
    if term.op not in _RULES:
        return None
    germs = [_Germ(lax.stop_gradient(x.value), slope_of(x)) for x in term.inputs]
    return _RULES[term.op](term, *germs)


def _constant(results: list[Array]) -> Piece:
    return Piece((), lambda: results)


def _stair(term: Term, slope_of: SlopeOf) -> Piece:
    """The step of a staircase that its inputs move on to."""
    assert term.eqn

    def heading(x: Term) -> Array | None:
        return jnp.sign(slope_of(x)) if ties.is_floating(x.aval) else None

    moved = ties.nudged(term, *map(heading, term.inputs))
    return _constant(bind(term.eqn, moved))


def _comparison(term: Term, a: _Germ, b: _Germ) -> Piece:
    assert term.eqn
    tied = a.value == b.value
    tied &= ~jnp.isnan(a.slope - b.slope)
    (by_slope,) = bind(term.eqn, [a.slope, b.slope])
    (by_value,) = bind(term.eqn, [a.value, b.value])
    return _constant([jnp.where(tied, by_slope, by_value)])


def _larger_or_smaller(term: Term, a: _Germ, b: _Germ) -> Piece:
    takes_a = a.exceeds(b) if term.op == "max" else b.exceeds(a)
    return Piece(term.inputs, lambda a, b: [jnp.where(takes_a, a, b)])


def _clamp(term: Term, low: _Germ, x: _Germ, high: _Germ) -> Piece:
    under = low.exceeds(x)
    raised = _Germ(
        value=jnp.where(under, low.value, x.value),
        slope=jnp.where(under, low.slope, x.slope),
    )
    over = raised.exceeds(high)

    def function(low: Array, x: Array, high: Array) -> list[Array]:
        raised = jnp.where(under, low, x)
        return [jnp.where(over, high, raised)]

    return Piece(term.inputs, function)


def _absolute(term: Term, x: _Germ) -> Piece:
    sign = x.sign
    return Piece(term.inputs, lambda x: [sign * x])


def _remainder(term: Term, x: _Germ, y: _Germ) -> Piece:
    """A multiple of y that moves towards 0 leaves a whole y."""
    quotient = x.value / y.value
    shrinks = (x.slope - quotient * y.slope) * x.value < 0
    wraps = (lax.rem(x.value, y.value) == 0) & shrinks
    whole = jnp.where(wraps, jnp.sign(quotient), 0)
    return Piece(term.inputs, lambda x, y: [lax.rem(x, y) + whole * y])


def _extreme(term: Term, x: _Germ) -> Piece:
    assert term.eqn and term.op
    axes = tuple(term.params["axes"])
    sign = 1 if term.op.endswith("max") else -1
    values = lax.optimization_barrier(sign * x.value)
    is_best = values == jnp.max(values, axes, keepdims=True, initial=-jnp.inf)
    keys = jnp.where(is_best, sign * x.slope, -jnp.inf)
    if term.op.startswith("arg"):
        return _constant(bind(term.eqn, [sign * keys]))
    # The derivative of a maximum marks the entry that it takes.
    marks = jax.grad(lambda keys: slopes.largest(keys, axes).sum())(keys)
    chosen = marks > 0
    return Piece(term.inputs, lambda x: [jnp.sum(x, axes, where=chosen)])


def _by_ranks(term: Term, slope_of: SlopeOf) -> Piece:
    """Run on the entries' ranks, which do not tie, the operation moves derivatives as it should."""
    eqn = term.eqn
    assert eqn
    floating = [i for i, x in enumerate(term.inputs) if ties.is_floating(x.aval)]
    if term.op == "sort":  # Each key is ranked by itself.
        groups = [[i] for i in floating if i < term.params["num_keys"]]
    else:
        groups = [floating]
    ranks: dict[int, Array] = {}
    for group in groups:
        ranked = _ranks([term.inputs[i] for i in group], slope_of)
        ranks.update(zip(group, ranked, strict=True))

    def function(*inputs: Array) -> list[Array]:
        stand_ins = {i: rank + _change(inputs[i]) for i, rank in ranks.items()}
        moved = bind(eqn, substituted(inputs, stand_ins))
        values = bind(eqn, list(map(lax.stop_gradient, inputs)))
        results = {i: values[i] + _change(y) for i, y in enumerate(moved) if i in ranks}
        return substituted(moved, results)

    return Piece(term.inputs, function)


def _ranks(terms: Sequence[Term], slope_of: SlopeOf) -> list[Array]:
    """The place of each entry among those of all the terms, by value and then by slope."""
    values = jnp.concatenate([lax.stop_gradient(jnp.ravel(x.value)) for x in terms])
    moves = jnp.concatenate([jnp.ravel(slope_of(x)) for x in terms])
    places = jnp.arange(values.size)
    values, moves, places = lax.sort((values, moves, places), num_keys=2)
    is_new = values != jnp.roll(values, 1)
    is_new |= moves != jnp.roll(moves, 1)
    blank = jnp.zeros_like(values)
    in_order = jnp.cumsum(is_new).astype(values.dtype)
    ranks = blank.at[places].set(in_order)
    parts = lax.split(ranks, [x.aval.size for x in terms])
    return [part.reshape(x.aval.shape) for part, x in zip(parts, terms, strict=True)]


def _change(x: Array) -> Array:
    """Zero, with the derivative of x."""
    return jnp.where(jnp.isfinite(x), x - lax.stop_gradient(x), 0)


def _tangent(norm: Callable[..., Array], along: list[Array], operands: Sequence[Array]) -> Array:
    """A norm at its kink: its tangent at the point where the operands are these slopes."""
    return jax.jvp(norm, along, list(map(_change, operands)))[1]


def _norm(term: Term, *germs: _Germ) -> Piece:
    eqn = term.eqn
    assert eqn

    def norm(*operands: Array) -> Array:
        if term.op != "hypot":
            return bind(eqn, operands)[0]
        terms = [Term(value, x.aval) for value, x in zip(operands, term.inputs, strict=True)]
        hypot = dataclasses.replace(term, inputs=tuple(terms))
        return slopes.hypot(*calls.hypot_operands(hypot))

    def function(*operands: Array) -> list[Array]:
        value = norm(*operands)
        at_kink = value == 0
        along = [germ.slope for germ in germs]
        tangent = _tangent(norm, along, operands)
        return [jnp.where(at_kink, tangent, value)]

    return Piece(term.inputs, function)


def _root(term: Term, slope_of: SlopeOf) -> Piece | None:
    """The root of a sum of powers or of a quadratic form, which is a norm where that sum is 0."""
    eqn, power = term.eqn, patterns.power(term)
    if not (eqn and power and 0 < power.exponent < 1 and hessians.is_real(term)):
        return None
    total = power.base
    degrees = _degrees(total)
    degree = min(degrees.values()) if degrees else 0
    excess = degree * power.exponent - 1
    eps = jnp.finfo(term.aval.dtype).eps
    if excess < -eps:
        return None
    at_kink = (total.value == 0) & (slope_of(total) == 0)
    lowest = [x for x in degrees if degrees[x] == degree]
    bases = list(dict.fromkeys(base for x in lowest for base in x.inputs if base.varies))

    def root(x: Array, is_zero: Array) -> Array:
        safe = jnp.where(is_zero, 1, x)
        exponent = [y.value for y in term.inputs[1:]]
        (value,) = bind(eqn, [safe, *exponent])
        return jnp.where(is_zero, 0, value)

    def norm(*moves: Array) -> Array:
        given = dict(zip(bases, moves, strict=True))
        zeros = {x: jnp.zeros(x.aval.shape, x.aval.dtype) for x in degrees}
        powers = {x: _recomputed(x, given) for x in lowest}
        growth = _recomputed(total, zeros | powers) - _recomputed(total, zeros)
        return root(growth, ~at_kink | (growth == 0))

    def function(x: Array, *operands: Array) -> list[Array]:
        value = root(x, at_kink)
        if excess > eps:
            return [value]
        along = list(map(slope_of, bases))
        return [value + _tangent(norm, along, operands)]

    return Piece([total, *bases], function)


def _degrees(total: Term) -> dict[Term, float]:
    """The powers and products of which a term is a sum or a maximum; none if it has other parts."""
    found: dict[Term, float] = {}
    pending, seen = [total], set()
    while pending:
        term = pending.pop()
        if term in seen or not term.varies:
            continue
        seen.add(term)
        raised = patterns.power(term)
        if raised and raised.exponent > 1:
            found[term] = raised.exponent
        elif term.of("mul", "dot_general") and all(x.varies for x in term.inputs):
            found[term] = 2
        elif _keeps_degree(term):
            pending += layout.sources(term) if term.op in layout.SOURCES else term.inputs
        else:
            return {}
    return found


def _keeps_degree(term: Term) -> bool:
    if term.eqn is None or len(term.eqn.outvars) > 1:
        return False
    if term.op == "div":
        return not term.inputs[1].varies
    return term.op in layout.SOURCES or term.op in _HOMOGENEOUS


_HOMOGENEOUS = {
    *("add", "add_any", "convert_element_type", "dot_general", "mul", "neg", "sub"),
    *("max", "reduce_max", "reduce_sum"),
}


def _recomputed(result: Term, given: dict[Term, Array]) -> Array:
    """A term's value, had some of the floating terms before it had these values."""

    @functools.cache
    def value(term: Term) -> Array:
        if term in given:
            return given[term]
        if not (term.varies and term.eqn and ties.is_floating(term.aval)):
            return term.value
        inputs = list(map(value, term.inputs))
        if term.op == "reduce_max" and inputs[0].size:
            return slopes.largest(inputs[0], term.params["axes"])
        if term.op == "max":
            return slopes.larger(*inputs)
        return bind(term.eqn, inputs)[0]

    return value(result)


_RULES: dict[str, Callable[..., Piece]] = {
    **dict.fromkeys(ties.COMPARISONS, _comparison),
    **dict.fromkeys(ties.EXTREMES, _extreme),
    **dict.fromkeys(ties.NORMS, _norm),
    "abs": _absolute,
    "clamp": _clamp,
    "max": _larger_or_smaller,
    "min": _larger_or_smaller,
    "rem": _remainder,
    "sign": lambda _, x: _constant([x.sign]),
}
