"""Functions that JAX inlines, recognised by the structure of their equations."""

import math
from typing import NamedTuple

import jax
import numpy as np
from numpy.polynomial import Polynomial

from jaxconvex.analysis import layout
from jaxconvex.core.jaxprs import Term

_KEEP_POWERS = (
    "add",
    "add_any",
    "convert_element_type",
    "cumsum",
    "max",
    "reduce_max",
    "reduce_sum",
)


def beneath(term: Term, *ops: str) -> Term | None:
    """x, in ops[0](ops[1](...(x)))."""
    for op in ops:
        if term.op != op:
            return None
        term = term.inputs[0]
    return term


def power(term: Term) -> tuple[Term, float] | None:
    """x and p, in x ** p for a fixed number p."""
    match term.op, term.inputs:
        case "sqrt", (x,):
            return x, 0.5
        case "rsqrt", (x,):
            return x, -0.5
        case "square", (x,):
            return x, 2
        case "integer_pow", (x,):
            return x, term.params["y"]
        case "pow", (x, exponent) if (p := exponent.number()) is not None:
            return x, p
    return None


def weighted_square(term: Term) -> tuple[Term, list[tuple[Term, int]]] | None:
    """x and the constants with their exponents, in (a x) * (x / b) or the like dot product."""
    if term.op == "dot_general":
        (mine, yours), (ours, theirs) = term.params["dimension_numbers"]
        if (mine, ours) != (yours, theirs) or len(mine) + len(ours) != term.inputs[0].aval.ndim:
            return None
    left, right = map(_multiples, term.inputs)
    return next(((x, left[x] + right[x]) for x in left if x in right), None)


def _multiples(term: Term) -> dict[Term, list[tuple[Term, int]]]:
    """The terms of which this is a constant multiple, nearest first, with the constants."""
    found: dict[Term, list[tuple[Term, int]]] = {term: []}
    while term.op in ("mul", "div"):
        x, factor = term.inputs
        if term.op == "mul" and not x.varies:
            x, factor = factor, x
        if factor.varies or x.aval.shape != term.aval.shape:
            break
        found[x], term = [*found[term], (factor, 1 if term.op == "mul" else -1)], x
    return found


def sum_of_powers(total: Term) -> tuple[float, list[Term]]:
    """A degree p, and terms such that if none is negative this is a sum of powers |x| ** (>= p).

    The p-th root of such a sum is a norm of the x. The degree is 0 if the term is anything else.
    """
    degree, signed, pending, seen = math.inf, [], [total], set()
    while pending:
        if (term := pending.pop()) in seen:
            continue
        seen.add(term)
        product = term.of("mul", "dot_general")
        if not term.varies:
            signed.append(term)
        elif (found := power(term)) and found[1] > 1:
            degree = min(degree, found[1])
            signed += [found[0]] if found[1] % 2 else []
        elif product and (square := weighted_square(term)):
            degree = min(degree, 2)
            signed += [factor for factor, _ in square[1]]
        elif term.op in _KEEP_POWERS or not all(x.varies for x in product + term.of("div")[1:]):
            pending += term.inputs
        elif term.op in layout.SOURCES:
            pending += layout.sources(term)
        else:
            return 0, []
    return degree, signed


def rescaled_norm(term: Term) -> tuple[Term, Term, Term] | None:
    """x, s and the sum, in sqrt(sum((x * s) ** 2)) / s: the norm of x if s is positive."""
    root, scale = term.inputs
    total = beneath(root, "sqrt")
    squares = total and beneath(total, "reduce_sum")
    found = squares and power(squares)
    if not (total and found and found[1] == 2 and found[0].op == "mul"):
        return None
    return (
        (found[0].inputs[0], scale, total)
        if _undoes(term, root, found[0], layout.groups(total))
        else None
    )


class LogSumExp(NamedTuple):
    """The logarithm of the sum of exp(x) over each group of entries."""

    x: Term
    groups: layout.Index


def log_sum_exp(term: Term) -> LogSumExp | None:
    """log(sum(exp(x))), or m + log(sum(exp(x - m))) for any m."""
    if term.op == "log":
        total = beneath(term, "log", "abs") or term.inputs[0]
        while total.op in ("broadcast_in_dim", "reshape") and layout.keeps_order(total):
            total = total.inputs[0]
        x = beneath(total, "reduce_sum", "exp")
        return LogSumExp(x, layout.groups(total)) if x else None
    for log in term.of("add"):
        found = log_sum_exp(log) if log.op == "log" else None
        if found and found.x.op == "sub" and _undoes(term, log, *found):
            return LogSumExp(found.x.inputs[0], found.groups)
    return None


class Gap(NamedTuple):
    """For some entries x_k, the logarithm of the sum of exp(x) over its group, minus x_k."""

    x: Term
    groups: layout.Index
    entries: layout.Index


def softmax_gap(big: Term, small: Term) -> Gap | None:
    """big - small, as logsumexp(x) - x_k."""
    total, group = layout.origin(big)
    if not (found := log_sum_exp(total)):
        return None
    source, entries = layout.origin(small, until=found.x)
    return _gap(found, group, entries) if source is found.x else None


def softmax(top: Term, bottom: Term) -> Gap | None:
    """top / bottom, as exp(x_k) / sum(exp(x)): the exponential of minus a gap."""
    total, group = layout.origin(bottom)
    if top.op != "exp" or beneath(total, "reduce_sum") is not top:
        return None
    return _gap(
        LogSumExp(top.inputs[0], layout.groups(total)), group, layout.indices(top.aval.shape)
    )


def _gap(total: LogSumExp, group: layout.Index, entries: layout.Index) -> Gap | None:
    (x, groups), (group, entries) = total, np.broadcast_arrays(group, entries)
    if (groups[entries] != group).any():
        return None
    if x.op == "sub" and x.inputs[0].aval.shape == x.aval.shape:
        shift = layout.spread(layout.origin(x.inputs[1])[1], x.aval.shape)
        if len(np.unique(groups * (shift.max() + 1) + shift)) == groups.max() + 1:
            x = x.inputs[0]  # A shift that is the same throughout each group cancels.
    return Gap(x, groups, entries.ravel())


def _undoes(outer: Term, reduced: Term, inner: Term, groups: layout.Index) -> bool:
    """Whether, in outer(reduced, s) with `reduced` from groups of inner(x, t), t repeats s."""
    (x, t), s = inner.inputs, outer.inputs[outer.inputs[0] is reduced]
    if x.aval.shape != inner.aval.shape or reduced.aval.shape != outer.aval.shape:
        return False
    (a, inside), (b, outside) = layout.origin(t), layout.origin(s)
    repeated = layout.spread(outside, outer.aval.shape)[groups]
    return a is b and np.array_equal(layout.spread(inside, x.aval.shape), repeated)


def log_add_exp(term: Term) -> tuple[Term, ...]:
    """a and b, in max(a, b) + log1p(exp(-|a - b|))."""
    larger, rest = term.inputs
    difference = beneath(rest, "log1p", "exp", "neg", "abs")
    return larger.of("max") if difference and difference.of("sub") == larger.of("max") else ()


def comparison(test: Term) -> tuple[Term, Term, bool] | None:
    """a, b and whether the test is strict, in a < b or a <= b."""
    if test.op not in ("lt", "le", "gt", "ge"):
        return None
    a, b = test.inputs if test.op in ("lt", "le") else test.inputs[::-1]
    return a, b, test.op in ("lt", "gt")


def two_pieces(term: Term) -> tuple[Term, float, bool, Polynomial, Polynomial] | None:
    """A choice between two quadratics in s, as s lies below or above a number: Huber's loss.

    Returns s, the number, whether it belongs to the lower piece, and the lower and upper pieces.
    """
    if not (found := comparison(term.inputs[0])):
        return None
    (s, knot, strict), (_, above, below) = found, term.inputs
    if not s.varies:
        s, knot, strict, below, above = knot, s, not strict, above, below
    at, line = knot.number(), Polynomial([0, 1])
    if at is None or s.aval.shape != term.aval.shape or s.aval.dtype != term.aval.dtype:
        return None
    # If s = |r|, a piece may be written in r, provided that the sign of r does not matter.
    plus, minus = (
        [_quadratic(piece, {s: line} | dict.fromkeys(s.of("abs"), r)) for piece in (below, above)]
        for r in (line, -line)
    )
    low, high = plus
    return None if low is None or high is None or plus != minus else (s, at, not strict, low, high)


def _quadratic(term: Term, given: dict[Term, Polynomial], depth: int = 8) -> Polynomial | None:
    if term in given:
        return given[term]
    if (number := term.number()) is not None:
        return Polynomial([number]) if math.isfinite(number) else None
    if not depth or not jax.dtypes.issubdtype(term.aval.dtype, np.floating):
        return None
    parts = [_quadratic(x, given, depth - 1) for x in term.inputs]
    if any(part is None for part in parts):
        return None
    match term.op, [part for part in parts if part is not None]:
        case "neg", [a]:
            result = -a
        case "add", [a, b]:
            result = a + b
        case "sub", [a, b]:
            result = a - b
        case "mul", [a, b]:
            result = a * b
        case "div", [a, b] if b.degree() == 0 and b.coef[0]:
            result = a / b.coef[0]
        case _, [a, *_] if (found := power(term)) and found[1] == 2:
            result = a * a
        case _:
            return None
    return result if result.degree() <= 2 else None
