"""Functions that JAX inlines, recognised by the structure of their equations."""

import math

from jaxconvex.maths.tracing.walk import Term

MOVES = frozenset(
    {"broadcast_in_dim", "concatenate", "copy", "pad", "reshape", "rev", "slice", "split"}
    | {"squeeze", "stack", "tile", "transpose", "unstack"}
)
"""Primitives that only rearrange the entries of their inputs."""

INDEXED = {
    "gather": slice(0, 1),
    "dynamic_slice": slice(0, 1),
    "dynamic_update_slice": slice(0, 2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}
"""Primitives that rearrange these of their inputs, as the others tell them."""


def scaled(term: Term) -> tuple[Term, list[Term]]:
    """x and the constants, in x times or over constants that do not change its shape."""
    if term.op in ("mul", "div"):
        x, factor = term.inputs
        if term.op == "mul" and not x.varies:
            x, factor = factor, x
        if not factor.varies and x.aval.shape == term.aval.shape:
            x, others = scaled(x)
            return x, [factor, *others]
    return term, []


def power(term: Term) -> tuple[Term, float] | None:
    """x and p, in x ** p for a fixed number p."""
    match term.op, term.inputs:
        case "sqrt", (x,):
            return x, 0.5
        case "square", (x,):
            return x, 2
        case "integer_pow", (x,):
            return x, term.params["y"]
        case "pow", (x, exponent) if (p := exponent.number()) is not None:
            return x, p
    return None


def sum_of_powers(term: Term) -> tuple[float, list[Term]]:
    """A degree p, and terms such that if none is negative this is a sum of powers |x| ** (>= p).

    The p-th root of such a sum is a norm of the x. The degree is 0 if the term is anything else.
    """
    seen: dict[Term, float] = {}
    signed: list[Term] = []

    def degree(term: Term) -> float:
        if term not in seen:
            seen[term] = find(term)
        return seen[term]

    def find(term: Term) -> float:
        if not term.varies:
            signed.append(term)
            return math.inf
        if (found := power(term)) and found[1] > 1:
            signed.extend([found[0]] if found[1] % 2 else [])
            return found[1]
        if factors := term.of("mul", "dot_general"):
            (a, left), (b, right) = map(scaled, factors)
            if a is b and (term.op == "mul" or all(i == j for i, j in _paired(term))):
                signed.extend(left + right)
                return 2
            return min(map(degree, factors)) if not all(x.varies for x in factors) else 0
        if term.op == "div":
            return 0 if term.inputs[1].varies else min(map(degree, term.inputs))
        if term.op in MOVES or term.op in _SUMS:
            return min(map(degree, term.inputs))
        if term.op == "scatter-add":
            return min(map(degree, term.inputs[::2]))
        if term.op in INDEXED:
            return min(map(degree, term.inputs[INDEXED[term.op]]))
        return 0

    return degree(term), signed


_SUMS = ("add", "add_any", "convert_element_type", "cumsum", "max", "reduce_max", "reduce_sum")


def _paired(dot: Term) -> list[tuple[object, object]]:
    """Pairs that are equal when a `dot_general` multiplies only entries in the same place."""
    contracted, batch = dot.params["dimension_numbers"]
    return [contracted, batch, (len(contracted[0]) + len(batch[0]), dot.inputs[0].aval.ndim)]
