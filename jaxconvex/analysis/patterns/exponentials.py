"""The forms in which logsumexp, softmax, logaddexp and the sigmoid reach a jaxpr."""

from typing import NamedTuple

import numpy as np

from jaxconvex.analysis import layout
from jaxconvex.analysis.layout import Index, beneath
from jaxconvex.core.jaxprs import Term


class LogSumExp(NamedTuple):
    """The logarithm of the sum of exp(x) over each group of entries."""

    x: Term
    groups: Index


def log_sum_exp(term: Term) -> LogSumExp | None:
    """log(sum(exp(x))), or m + log(sum(exp(x - m))) for any m."""
    if term.op == "log":
        return _unshifted_log_sum_exp(term)
    for log in term.of("add"):
        shifted = _unshifted_log_sum_exp(log) if log.op == "log" else None
        if not shifted or shifted.x.op != "sub":
            continue
        if layout.undoes(term, reduced=log, inner=shifted.x, groups=shifted.groups):
            return LogSumExp(shifted.x.inputs[0], shifted.groups)
    return None


def _unshifted_log_sum_exp(log: Term) -> LogSumExp | None:
    total = beneath(log, "log", "abs") or log.inputs[0]
    while total.op in ("broadcast_in_dim", "reshape") and layout.keeps_order(total):
        total = total.inputs[0]
    x = beneath(total, "reduce_sum", "exp")
    return LogSumExp(x, layout.groups(total)) if x else None


class CrossEntropy(NamedTuple):
    """For some entries x_k, the logarithm of the sum of exp(x) over its group, minus x_k."""

    x: Term
    groups: Index
    entries: Index


def cross_entropy(minuend: Term, subtrahend: Term) -> CrossEntropy | None:
    """A difference, as logsumexp(x) - x_k."""
    reduced, group = layout.origin(minuend)
    total = log_sum_exp(reduced)
    if not total:
        return None
    source, entries = layout.origin(subtrahend, until=total.x)
    if source is not total.x:
        return None
    return _within_groups(total, group, entries)


def softmax(quotient: Term) -> CrossEntropy | None:
    """exp(x_k) / sum(exp(x)), as the exponential of minus a cross-entropy."""
    if quotient.op != "div":
        return None
    numerator, denominator = quotient.inputs
    reduced, group = layout.origin(denominator)
    if numerator.op != "exp" or beneath(reduced, "reduce_sum") is not numerator:
        return None
    total = LogSumExp(numerator.inputs[0], layout.groups(reduced))
    return _within_groups(total, group, layout.indices(numerator.aval.shape))


def _within_groups(total: LogSumExp, group: Index, entries: Index) -> CrossEntropy | None:
    """The cross-entropy of some entries, if each lies in the group that it is paired with."""
    group, entries = np.broadcast_arrays(group, entries)
    if (total.groups[entries] != group).any():
        return None
    return CrossEntropy(_without_shift(total), total.groups, entries.ravel())


def _without_shift(total: LogSumExp) -> Term:
    """The exponents, less any shift that is the same throughout each group and so cancels."""
    x, groups = total
    if x.op != "sub" or x.inputs[0].aval.shape != x.aval.shape:
        return x
    _, shifts = layout.origin(x.inputs[1])
    shifts = layout.spread(shifts, x.aval.shape)
    pairs = np.unique(groups * (shifts.max() + 1) + shifts)
    one_shift_to_a_group = len(pairs) == groups.max() + 1
    return x.inputs[0] if one_shift_to_a_group else x


def log_add_exp(addition: Term) -> tuple[Term, ...]:
    """a and b, in max(a, b) + log1p(exp(-abs(a - b))). It is empty for any other sum."""
    larger, rest = addition.inputs
    pair = larger.of("max")
    difference = beneath(rest, "log1p", "exp", "neg", "abs")
    return pair if difference and difference.of("sub") == pair else ()


class Sigmoid(NamedTuple):
    """1 / (1 + exp(-x)), or the same function of -x if it is negated."""

    x: Term
    negated: bool


def sigmoid(term: Term) -> Sigmoid | None:
    """sigmoid(x), 1 / (1 + exp(x)) or exp(x) / (1 + exp(x))."""
    if term.op == "logistic":
        return Sigmoid(term.inputs[0], negated=False)
    if term.op != "div" or term.inputs[1].op != "add":
        return None
    numerator, denominator = term.inputs
    for one, exp in (denominator.inputs, denominator.inputs[::-1]):
        if exp.op != "exp" or exp.aval.shape != term.aval.shape or one.number() != 1:
            continue
        if numerator is exp or numerator.number() == 1:
            return Sigmoid(exp.inputs[0], negated=numerator is not exp)
    return None
