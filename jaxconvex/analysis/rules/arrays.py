"""Rules for operations that move, choose or convert entries, and for other linear maps."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.analysis import combine, layout, patterns
from jaxconvex.analysis.combine import Groups
from jaxconvex.analysis.facts import Facts, Unproved, derive, join
from jaxconvex.analysis.rules import logarithms, powers
from jaxconvex.analysis.rules.reader import FactReader
from jaxconvex.core.jaxprs import Term, bind

_DENSE_LIMIT = 2**24
"""Entries of the largest matrix that is found by running a linear primitive on the identity."""


def rearrange(reader: FactReader, term: Term) -> list[Facts]:
    if layout.keeps_order(term):
        return [reader.facts(term.inputs[0])]
    if not layout.is_directed(term):
        return [_select(reader, term) if term.op == "select_n" else _look_up(reader, term)]
    placements = layout.placements(term)
    if any((places < 0).any() for places in placements):
        raise Unproved("reads outside its array")
    source = join([reader.facts(x) for x in layout.sources(term)])
    return [source[places.ravel()] for places in placements]


def _select(reader: FactReader, term: Term) -> Facts:
    """A `where` whose test is not known."""
    test, *cases = term.inputs
    order = patterns.comparison(test)
    if order and {order.smaller, order.larger} == set(cases):
        a, b = (reader.facts(x) for x in cases)
        return combine.larger(a, b) if cases[0] is order.smaller else combine.smaller(a, b)
    if _is_idle_domain_check(reader, term):
        return reader.facts(cases[0])
    if (entropy := logarithms.guarded_x_log_x(reader, term)) is not None:
        return entropy
    spline = patterns.selected_spline(term) if test.varies else None
    if spline and (spliced := powers.of_spline(reader, spline)) is not None:
        return spliced
    either, groups = combine.side_by_side(*map(reader.facts, cases))
    return combine.any_of(either, groups, depends_on_w=test.varies)


def _is_idle_domain_check(reader: FactReader, term: Term) -> bool:
    """Whether it is where(x < 0, an infinity, ...), as in `entr`, and x is never negative."""
    order = patterns.comparison(term.inputs[0])
    if not order or not order.strict or order.larger.number() != 0:
        return False
    if term.inputs[2].number() not in (math.inf, -math.inf):
        return False
    return bool((reader.facts(order.smaller).lower >= 0).all())


def _look_up(reader: FactReader, term: Term) -> Facts:
    """Entries read at places that are not known."""
    fill = term.params.get("fill_value")
    fills_with_a_number = fill is not None and not np.isnan(fill)
    if term.op not in ("gather", "dynamic_slice") or fills_with_a_number:
        raise Unproved("has no rule for places that are not known")
    source, *places = term.inputs
    x = reader.facts(source)
    entry = combine.any_of(x, Groups.one(len(x)), depends_on_w=any(i.varies for i in places))
    return entry[np.zeros(term.aval.size, np.intp)]


def convert(reader: FactReader, term: Term) -> Facts:
    if jnp.finfo(term.aval.dtype).bits < 32:
        raise Unproved(f"rounds to {term.aval.dtype}")
    return reader.facts(term.inputs[0])


def stop_gradient(reader: FactReader, term: Term) -> Facts:
    x = reader.facts(term.inputs[0])
    return derive(reader.region, lower=x.lower, upper=x.upper) if term.varies else x


def linear_map(reader: FactReader, term: Term) -> Facts:
    """A primitive that is linear in some of its inputs."""
    if term.op in layout.SOURCES:
        positions = list(layout.source_positions(term))
    else:
        positions = [1] if term.inputs[0].known else [0]
    x = join([reader.facts(term.inputs[i]) for i in positions])
    if not all(other.known for i, other in enumerate(term.inputs) if i not in positions):
        raise Unproved("has no rule unless it is linear")
    if len(x) * (len(x) + term.aval.size) > _DENSE_LIMIT:
        raise Unproved("is too large to analyse")
    matrix = _matrix_of(term, positions, size=len(x))
    entries, results = matrix.nonzero()
    groups = Groups(results, term.aval.size)
    return combine.linear(x, groups, weights=matrix[entries, results], entries=entries)


def _matrix_of(term: Term, positions: list[int], size: int) -> np.ndarray:
    """For each entry of the inputs in which a term is linear, its weight in each result."""

    def run(vector: jax.Array) -> jax.Array:
        assert term.eqn
        values = [x.value for x in term.inputs]
        for i in positions:
            aval = term.inputs[i].aval
            values[i] = vector[: aval.size].reshape(aval.shape)
            vector = vector[aval.size :]
        return bind(term.eqn, values)[0].ravel()

    identity = np.eye(size, dtype=term.aval.dtype)
    return np.asarray(jax.jit(jax.vmap(run))(identity), float)
