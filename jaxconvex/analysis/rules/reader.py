"""How a rule reads the terms that it is given."""

import jax.numpy as jnp
import numpy as np

from jaxconvex.analysis import layout
from jaxconvex.analysis.facts import Facts, Unproved, constant, derive
from jaxconvex.analysis.patterns import Factor
from jaxconvex.analysis.region import Region, Vector
from jaxconvex.core.jaxprs import Term

Shape = tuple[int, ...]

ANYTHING = object()
"""The value of a large array of unknown data. Facts for its entries are made only on request."""


class FactReader:
    """Gives the facts of terms over one region."""

    def __init__(self, region: Region) -> None:
        self.region = region

    def facts(self, term: Term, shape: Shape | None = None) -> Facts:
        """What is known of a term, broadcast to a shape."""
        if isinstance(term.value, Unproved):
            raise term.value
        if term.known:
            return self.exactly(numbers(term, shape))
        if term.value is ANYTHING:
            aval = term.aval if shape is None else term.aval.update(shape=shape)
            return self.between(Term(None, aval), -np.inf, np.inf)
        if shape is None or shape == term.aval.shape:
            return term.value
        return term.value[layout.spread(layout.indices(term.aval.shape), shape)]

    def operands(self, term: Term) -> list[Facts]:
        """The facts of a term's inputs, each broadcast to its shape."""
        return [self.facts(x, term.aval.shape) for x in term.inputs]

    def exactly(self, values: Vector) -> Facts:
        return constant(self.region, lower=values, upper=values)

    def between(self, term: Term, lower: float, upper: float) -> Facts:
        """A term of which only the range is known."""
        lowers = np.full(term.aval.size, float(lower))
        uppers = np.full(term.aval.size, float(upper))
        if term.varies:
            return derive(self.region, lower=lowers, upper=uppers)
        return constant(self.region, lower=lowers, upper=uppers)


def numbers(term: Term, shape: Shape | None = None) -> Vector:
    """The entries of a known term, broadcast to a shape."""
    if jnp.issubdtype(term.aval.dtype, jnp.complexfloating):
        raise Unproved("has no rule for complex numbers")
    values = np.asarray(term.value, float)
    if shape is not None:
        values = np.broadcast_to(values, shape)
    return values.ravel()


def are_known(factors: list[Factor]) -> bool:
    return all(factor.term.known for factor in factors)


def multipliers(factor: Factor, shape: Shape) -> Vector:
    """What a known factor multiplies each entry by."""
    values = numbers(factor.term, shape)
    return 1 / values if factor.divides else values


def epsilon(term: Term) -> float:
    """The relative precision of a term's type."""
    return float(jnp.finfo(term.aval.dtype).eps)
