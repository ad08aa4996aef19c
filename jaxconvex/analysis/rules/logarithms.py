"""Rules for logarithms: of probabilities, of sums of exponentials, and in x log x."""

import math

import numpy as np

from jaxconvex.analysis import combine, curves, layout, patterns
from jaxconvex.analysis.combine import Groups
from jaxconvex.analysis.facts import Facts, join
from jaxconvex.analysis.region import Vector
from jaxconvex.analysis.rules import powers
from jaxconvex.analysis.rules.reader import FactReader, are_known, multipliers, numbers
from jaxconvex.core.jaxprs import Term

_KEEP_EXPONENTIALS = ("abs", "add", "broadcast_in_dim", "div", "mul", "reduce_sum")

_DEEPEST = 16
"""How many operations may lie between a logarithm and the exponentials under it."""

Exponents = tuple[Facts, Groups]
"""x, for a term that is the sum of exp(x) over each group."""


def logarithm(reader: FactReader, term: Term) -> Facts:
    (x,) = term.inputs
    source, places = layout.origin(x)
    natural = _log_of(reader, source)
    if natural is None:
        return powers.curve(reader, term)
    if source is not x:
        natural = natural[places.ravel()]
    return combine.scale(natural, 1 / math.log(2)) if term.op == "log2" else natural


def log1p(reader: FactReader, term: Term) -> Facts:
    (x,) = term.inputs
    if x.op == "exp":
        return curves.softplus(reader.facts(x.inputs[0]))
    if x.op == "neg" and (score := logit(reader, x.inputs[0])) is not None:
        return -curves.softplus(score)
    return powers.curve(reader, term)


def _log_of(reader: FactReader, x: Term) -> Facts | None:
    """The logarithm of a probability or of a sum of exponentials."""
    if (score := logit(reader, x)) is not None:
        return -curves.softplus(-score)
    if _is_one_minus(x) and (score := logit(reader, x.inputs[1])) is not None:
        return -curves.softplus(score)
    if found := patterns.softmax(x):
        return -cross_entropy(reader, found)
    exponents = _exponents(reader, x, _DEEPEST)
    return combine.soft_maximum(*exponents) if exponents else None


def _is_one_minus(term: Term) -> bool:
    if term.op != "sub":
        return False
    one, other = term.inputs
    return one.number() == 1 and other.aval.shape == term.aval.shape


def logit(reader: FactReader, probability: Term) -> Facts | None:
    """s, for a term that is 1 / (1 + exp(-s))."""
    sigmoid = patterns.sigmoid(probability)
    if not sigmoid:
        return None
    x = reader.facts(sigmoid.x)
    return -x if sigmoid.negated else x


def cross_entropy(reader: FactReader, found: patterns.CrossEntropy) -> Facts:
    groups = Groups(found.groups, int(found.groups.max()) + 1)
    return combine.cross_entropy(reader.facts(found.x), groups, found.entries)


def _exponents(reader: FactReader, term: Term, depth: int) -> Exponents | None:
    """A term as a sum of exponentials. A positive constant is the exponential of its logarithm."""
    if term.op == "exp":
        return reader.facts(term.inputs[0]), Groups.each(term.aval.size)
    if not depth or term.op not in _KEEP_EXPONENTIALS:
        return None
    sums = []
    logs = []
    for x in term.inputs:
        if x.known:
            logs.append(np.log(numbers(x, term.aval.shape)))
        elif x.aval.size >= term.aval.size and (part := _exponents(reader, x, depth - 1)):
            sums.append(part)
        else:
            return None
    if not sums or np.isnan(logs).any():
        return None
    return _combined_exponents(reader, term, sums, logs)


def _combined_exponents(
    reader: FactReader, term: Term, sums: list[Exponents], logs: list[Vector]
) -> Exponents | None:
    """A term's exponents, from those of its inputs and the logarithms of its known inputs."""
    size = term.aval.size
    x, groups = sums[0]
    match term.op, logs:
        case "add", _:
            nonzero = [log for log in logs if (log > -np.inf).any()]
            parts = sums + [(reader.exactly(log), Groups.each(size)) for log in nonzero]
            places = np.concatenate([part.of for _, part in parts])
            return join([exponents for exponents, _ in parts]), Groups(places, size)
        case "reduce_sum", _:
            return x, Groups(layout.groups(term)[groups.of], size)
        case "mul", [log]:
            return combine.add(x, reader.exactly(log[groups.of])), groups
        case "div", [log] if term.inputs[1].known:
            return combine.add(x, reader.exactly(-log[groups.of])), groups
        case "abs" | "broadcast_in_dim", _:
            return x, groups
    return None


def x_log_x(reader: FactReader, term: Term) -> Facts | None:
    """The products in a `mul` or `dot_general` of log(x) with a known multiple of x."""
    product = patterns.x_log_x(term)
    if not product or not are_known(product.factors):
        return None
    x = reader.facts(product.x)
    weights = np.full(len(x), 1 / math.log(2) if product.in_bits else 1.0)
    for factor in product.factors:
        weights *= multipliers(factor, product.x.aval.shape)
    return combine.scale(curves.compose(curves.X_LOG_X, x), weights)


def guarded_x_log_x(reader: FactReader, selection: Term) -> Facts | None:
    """x log x where x is not 0, and 0 where it is, as in `xlogy`."""
    guard = patterns.guarded_x_log_x(selection)
    return None if guard is None else x_log_x(reader, guard.product)


def takes_zero_log_zero(reader: FactReader, term: Term) -> bool:
    """Whether a term is an x log x that may meet 0, where floating point makes it NaN."""
    product = patterns.x_log_x(term)
    return product is not None and bool(reader.facts(product.x).reaches(0).any())
