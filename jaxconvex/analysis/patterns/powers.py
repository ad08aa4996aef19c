"""Powers, products of a term with itself, and the sums of powers whose roots are norms."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.analysis import layout
from jaxconvex.core.jaxprs import Term

_KEEP_POWERS = {
    "add",
    "add_any",
    "convert_element_type",
    "cumsum",
    "max",
    "reduce_max",
    "reduce_sum",
}
"""Operations whose result is a sum of powers, or a maximum of such sums, if each input is."""


class FixedPower(NamedTuple):
    """base ** exponent."""

    base: Term
    exponent: float


def power(term: Term) -> FixedPower | None:
    """A term as a power whose exponent is one fixed number."""
    match term.op, term.inputs:
        case "sqrt", (x,):
            return FixedPower(x, 0.5)
        case "rsqrt", (x,):
            return FixedPower(x, -0.5)
        case "square", (x,):
            return FixedPower(x, 2)
        case "integer_pow", (x,):
            return FixedPower(x, term.params["y"])
        case "pow", (x, exponent):
            number = exponent.number()
            if number is not None and x.aval.shape == term.aval.shape:
                return FixedPower(x, number)
    return None


class Factor(NamedTuple):
    """A term that does not depend on w, by which another is multiplied or divided."""

    term: Term
    divides: bool = False

    def applied_to(self, value: Array) -> Array:
        return value / self.term.value if self.divides else value * self.term.value


class Multiple(NamedTuple):
    """A base, and the factors that are applied to it or to a function of it."""

    base: Term
    factors: list[Factor]


def multiples(term: Term) -> dict[Term, list[Factor]]:
    """The terms of which this is a constant multiple, nearest first, with the factors."""
    found: dict[Term, list[Factor]] = {term: []}
    while step := _as_multiple(term):
        found[step.base] = found[term] + step.factors
        term = step.base
    return found


def _as_multiple(term: Term) -> Multiple | None:
    if term.op == "neg":
        minus_one = Term(-1.0, jax.core.ShapedArray((), np.dtype(float)))
        return Multiple(term.inputs[0], [Factor(minus_one)])
    if term.op not in ("mul", "div"):
        return None
    base, factor = term.inputs
    if term.op == "mul" and not base.varies:
        base, factor = factor, base
    if factor.varies or base.aval.shape != term.aval.shape:
        return None
    return Multiple(base, [Factor(factor, divides=term.op == "div")])


def multiplies_entrywise(term: Term) -> bool:
    """Whether it is a `mul`, or a dot product that pairs the entries in the same place."""
    if term.op != "dot_general":
        return term.op == "mul"
    summed, batch = term.params["dimension_numbers"]
    if summed[0] != summed[1] or batch[0] != batch[1]:
        return False
    paired_axes = len(summed[0]) + len(batch[0])
    return all(x.aval.ndim == paired_axes for x in term.inputs)


class CommonBase(NamedTuple):
    """A term of which two others are constant multiples, and the factors of each."""

    base: Term
    left: list[Factor]
    right: list[Factor]


def common_base(left: Term, right: Term) -> CommonBase | None:
    of_right = multiples(right)
    for base, factors in multiples(left).items():
        if base in of_right:
            return CommonBase(base, left=factors, right=of_right[base])
    return None


def weighted_square(term: Term) -> Multiple | None:
    """x and the factors, in (a x) * (x / b) or the like dot product."""
    shared = common_base(*term.inputs) if multiplies_entrywise(term) else None
    return Multiple(shared.base, shared.left + shared.right) if shared else None


class SumOfPowers(NamedTuple):
    """A sum of powers abs(x) ** p, each p at least `degree`, provided that no weight is negative.

    Its root of that degree is a norm of the x. The weights are its constant factors and terms, and
    the bases of its odd powers.
    """

    degree: float
    weights: list[Term]


def sum_of_powers(total: Term) -> SumOfPowers | None:
    """A term as a sum of powers above 1."""
    degree = math.inf
    weights = []
    pending = [total]
    seen = set()
    while pending:
        term = pending.pop()
        if term in seen:
            continue
        seen.add(term)
        if not term.varies:
            weights.append(term)
        elif (raised := power(term)) and raised.exponent > 1:
            degree = min(degree, raised.exponent)
            if raised.exponent % 2:
                weights.append(raised.base)
        elif square := weighted_square(term):
            degree = min(degree, 2)
            weights += [factor.term for factor in square.factors]
        elif term.op in _KEEP_POWERS or _scales_by_a_constant(term):
            pending += term.inputs
        elif term.op in layout.SOURCES:
            pending += layout.sources(term)
        else:
            return None
    return SumOfPowers(degree, weights)


def _scales_by_a_constant(term: Term) -> bool:
    if term.op == "div":
        return not term.inputs[1].varies
    return any(not x.varies for x in term.of("mul", "dot_general"))


class RescaledNorm(NamedTuple):
    """sqrt(sum((x * scale) ** 2)) / scale, which is the norm of x if the scale is positive."""

    x: Term
    scale: Term
    total: Term


def rescaled_norm(term: Term) -> RescaledNorm | None:
    """A quotient as a norm that was rescaled against overflow."""
    if term.op != "div":
        return None
    root, scale = term.inputs
    squares = layout.beneath(root, "sqrt", "reduce_sum")
    raised = squares and power(squares)
    if not raised or raised.exponent != 2 or raised.base.op != "mul":
        return None
    (total,) = root.inputs
    if not layout.undoes(term, reduced=root, inner=raised.base, groups=layout.groups(total)):
        return None
    return RescaledNorm(raised.base.inputs[0], scale, total)
