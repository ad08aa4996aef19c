"""Completing a solver's weights to something that passes the exact check."""

import collections
import heapq
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.proofs import check
from jaxconvex.worstcase.proofs.check import Matrix, NoProof, Squares
from jaxconvex.worstcase.sdp.forms import Multiples, Number
from jaxconvex.worstcase.sdp.quotients import as_fraction

_CLEARLY_NEGATIVE = -1e-13
"""An eigenvalue of the remainder, with its diagonal near 1, that is not worth an exact look."""

_NEGLIGIBLE = Fraction(1, 10**11)
"""A weight under this part of the largest may be a solver's way to say that it must be 0."""

_FAINT = 50
"""Where floats cannot see the least eigenvalue, it is taken to be ten to minus this."""


class Certificate(NamedTuple):
    """Weights that have passed the exact check, with what they prove and what they leave.

    Attributes:
        is_whole: Whether the squares are all of the remainder.
    """

    bound: Fraction
    weights: dict[str, Fraction]
    squares: Squares
    is_whole: bool


def certify(theorem: Estimation, weights: Mapping[str, Fraction]) -> Certificate:
    """Raises `NoProof` if these weights, or ones that differ by rounding, prove nothing."""
    try:
        return _certified(theorem, {key: weight for key, weight in weights.items() if weight})
    except NoProof:
        floor = _NEGLIGIBLE * max(map(abs, weights.values()), default=0)
        if not any(0 < abs(weight) <= floor for weight in weights.values()):
            raise
    return _certified(theorem, {key: x for key, x in weights.items() if abs(x) > floor})


def _certified(theorem: Estimation, weights: dict[str, Fraction]) -> Certificate:
    weights = _without_drift(theorem, weights) or _cancelling(theorem, weights)
    balanced = check.balance(theorem, weights)
    if rounded := _rounded_squares(balanced.remainder):
        try:
            return Certificate(check.proved(balanced, rounded), weights, rounded, is_whole=False)
        except NoProof:
            pass
    squares = exact_squares(balanced.remainder)
    return Certificate(check.proved(balanced, squares), weights, squares, is_whole=True)


def _cancelling(theorem: Estimation, weights: dict[str, Fraction]) -> dict[str, Fraction]:
    """What rounding has left of each value is taken up by a row that is in use."""
    values = {}
    for key in weights.keys() & theorem.rows.keys():
        form, _ = theorem.slack(theorem.rows[key])
        values[key] = {name: c for name, c in form.values.items() if c}
    leftovers = collections.defaultdict(int, (-theorem.goal()).values)
    for key, own in values.items():
        for name, coefficient in own.items():
            leftovers[name] += weights[key] * coefficient

    adjusted = dict(weights)
    for name, key in reversed(_carriers(values, weights).items()):
        change = -leftovers[name] / Fraction(values[key][name])
        adjusted[key] += change
        for other, coefficient in values[key].items():
            leftovers[other] += change * coefficient
    return {key: weight for key, weight in adjusted.items() if weight}


def _without_drift(theorem: Estimation, weights: dict[str, Fraction]) -> dict[str, Fraction] | None:
    """`_cancelling`, if products with a distant minimiser must cancel too; and otherwise None.

    A row may hold many of those, so the heaviest rows take up what is left by elimination.
    """
    if not (theorem.drifts and weights.keys() <= theorem.rows.keys()):
        return None
    keys = sorted(weights, key=lambda key: -abs(weights[key]))
    forms = [*(theorem.slack(theorem.rows[key])[0] for key in keys), theorem.goal()]
    drifts = list(map(theorem.drifts.of, forms))
    if not any(drifts):
        return None
    columns = [drift | form.values for drift, form in zip(drifts, forms, strict=True)]
    names = dict.fromkeys(name for column in columns for name in column)
    echelon, rank = check.matrix([[one.get(name, 0) for one in columns] for name in names]).rref()
    adjusted = [weights[key] for key in keys]
    for equation in echelon.tolist()[:rank]:
        *factors, wanted = map(as_fraction, equation)
        pivot = next((place for place, factor in enumerate(factors) if factor), None)
        if pivot is None:
            raise NoProof("the products with the minimiser do not cancel")
        total = sum(c * weight for c, weight in zip(factors, adjusted, strict=True) if c)
        adjusted[pivot] += wanted - total
    return {key: weight for key, weight in zip(keys, adjusted, strict=True) if weight}


def _carriers(values: dict[str, Multiples], weights: dict[str, Fraction]) -> dict[str, str]:
    """For each value in turn, the heaviest row whose other values all come before it.

    If no row ties the values to the least, they appear only in differences, so one needs no row.
    """
    holders = collections.defaultdict(list)
    for key, own in values.items():
        for name in own:
            holders[name].append(key)
    carriers: dict[str, str] = {}
    settled: set[str] = set()
    ready = sorted((-abs(float(weights[key])), key) for key, own in values.items() if len(own) == 1)

    def settle(name: str) -> None:
        settled.add(name)
        for other in holders[name]:
            if len(values[other].keys() - settled) == 1:
                heapq.heappush(ready, (-abs(float(weights[other])), other))

    if holders and not ready:
        settle(min(holders))
    while ready:
        _, key = heapq.heappop(ready)
        for name in values[key].keys() - settled:
            carriers[name] = key
            settle(name)
    return carriers


def _rounded_squares(remainder: Matrix) -> Squares | None:
    """From the Cholesky factor of a slightly smaller matrix, cut to the digits that matter.

    That keeps the integers short, as elimination in fractions does not. None if the matrix is
    singular, or all but.
    """
    entries = np.array([[float(entry) for entry in line] for line in remainder.tolist()])
    used = np.flatnonzero(entries.any(1))
    diagonal = np.diag(entries)[used]
    if not used.size:
        return None
    if diagonal.min() <= 0:
        raise NoProof("they do not leave a sum of squares")
    powers = np.round(np.log10(diagonal) / 2).astype(int)
    sizes = 10.0**powers
    scaled = entries[np.ix_(used, used)] / np.outer(sizes, sizes)
    least = np.linalg.eigvalsh(scaled)[0]
    if least < _CLEARLY_NEGATIVE * len(used):
        raise NoProof("they do not leave a sum of squares")

    is_faint = least < -_CLEARLY_NEGATIVE
    least = 10.0**-_FAINT if is_faint else least
    digits = math.ceil(math.log10(8 * len(used) ** 1.5 / least))
    if is_faint:  # As it is in the proof of a tiny bound.
        whole = _whole_numbers(remainder, used, digits - powers)
        shift = np.eye(len(used), dtype=int).astype(object) * 10 ** (2 * digits - _FAINT)
        if (factor := _long_cholesky(whole - shift)) is None:
            if _long_cholesky(whole + shift) is None:
                raise NoProof("they do not leave a sum of squares")
            return None
    else:
        floats = np.linalg.cholesky(scaled - least / 2 * np.eye(len(used)))
        factor = [[round(entry * 10**digits) for entry in line] for line in floats.tolist()]

    lines: list[list[Number]] = [[0] * len(entries) for _ in used]
    scales: list[Number] = [1] * len(entries)
    for column, power, entries_of_unknown in zip(used, powers.tolist(), factor, strict=True):
        scales[column] = Fraction(10) ** -power
        last_digit = Fraction(10) ** (power - digits)
        for line, entry in zip(lines, entries_of_unknown, strict=True):
            line[column] = entry * last_digit if entry else 0
    return Squares([1] * len(lines), lines, scales)


def _whole_numbers(remainder: Matrix, used: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Its used rows and columns, each times a power of ten, rounded down to Python's integers."""
    tens = [check.rational(Fraction(10) ** power) for power in powers.tolist()]
    pairs = list(zip(used.tolist(), tens, strict=True))
    lines = [[int((remainder[i, j] * a * b).floor()) for j, b in pairs] for i, a in pairs]
    return np.array(lines, object)


def _long_cholesky(whole: np.ndarray) -> Any:
    """The factor of a matrix of long integers, rounded down. None unless it is definite."""
    factor = np.zeros_like(whole)
    for j in range(len(whole)):
        column = whole[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] <= 0:
            return None
        factor[j:, j] = column // math.isqrt(column[0])
    return factor


def exact_squares(remainder: Matrix) -> Squares:
    """By completing one square after another. It leaves nothing, if the form is not negative."""
    rest, factors, lines = remainder, [], []
    for i in range(remainder.nrows()):
        pivot = rest[i, i]
        if pivot > 0:
            line = [rest[i, j] / pivot for j in range(rest.ncols())]
            row = check.matrix([line])
            rest = rest - row.transpose() * row * pivot
            factors.append(as_fraction(pivot))
            lines.append(list(map(as_fraction, line)))
    return Squares(factors, lines, [1] * remainder.nrows())


def decimals(keys: Sequence[str], weights: np.ndarray) -> dict[str, Fraction]:
    """A solver's weights, each as the decimal that it prints as."""
    if np.shape(weights) != (len(keys),) or not np.isfinite(weights).all():
        raise NoProof("there must be one finite weight for each inequality")
    pairs = zip(keys, np.asarray(weights, float).tolist(), strict=True)
    return {key: Fraction(repr(weight)) for key, weight in pairs if weight}
