"""Completing a solver's weights to something that passes the exact check."""

import collections
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.proofs import check
from jaxconvex.worstcase.proofs.check import Matrix, NoProof, Squares
from jaxconvex.worstcase.sdp.forms import Number

_CLEARLY_NEGATIVE = -1e-13
"""An eigenvalue of the remainder, with its diagonal near 1, that is not worth an exact look."""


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
    weights = _cancelling(theorem, {key: weight for key, weight in weights.items() if weight})
    balanced = check.balance(theorem, weights)
    if rounded := _rounded_squares(balanced.remainder):
        try:
            return Certificate(check.proved(balanced, rounded), weights, rounded, is_whole=False)
        except NoProof:
            pass
    squares = _exact_squares(balanced.remainder)
    return Certificate(check.proved(balanced, squares), weights, squares, is_whole=True)


def _cancelling(theorem: Estimation, weights: dict[str, Fraction]) -> dict[str, Fraction]:
    """What is left of each value is taken up by a row that holds no other value.

    Those are the pairs with the minimiser. One that is in use already is preferred.
    """
    leftovers: dict[str, Number] = collections.defaultdict(int)
    alone = collections.defaultdict(list)
    for name, coefficient in theorem.goal().values.items():
        leftovers[name] -= coefficient
    for key, row in theorem.rows.items():
        if key in weights or "*" in key:
            values = {name: c for name, c in theorem.slack(row)[0].values.items() if c}
            for name, coefficient in values.items():
                leftovers[name] += weights.get(key, 0) * coefficient
                if len(values) == 1:
                    alone[name].append((key, coefficient))

    adjusted = dict(weights)
    for name in filter(leftovers.get, leftovers):
        options = [(key, weights.get(key, 0) - leftovers[name] / c) for key, c in alone[name]]
        allowed = [(key, weight) for key, weight in options if weight >= 0]
        if allowed:
            key, weight = max(allowed, key=lambda option: weights.get(option[0], 0))
            adjusted[key] = weight
    return {key: weight for key, weight in adjusted.items() if weight}


def _rounded_squares(remainder: Matrix) -> Squares | None:
    """From the Cholesky factor of a slightly smaller matrix, cut to the digits that matter.

    That keeps the integers short, as elimination in fractions does not. None if the matrix is
    singular, to the eye of floating point.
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
    if least < -_CLEARLY_NEGATIVE:
        return None

    factor = np.linalg.cholesky(scaled - least / 2 * np.eye(len(used)))
    digits = math.ceil(math.log10(8 * len(used) ** 1.5 / least))
    lines: list[list[Number]] = [[0] * len(entries) for _ in used]
    scales: list[Number] = [1] * len(entries)
    for column, power, entries_of_unknown in zip(used, powers.tolist(), factor, strict=True):
        scales[column] = Fraction(10) ** -power
        last_digit = Fraction(10) ** (power - digits)
        for line, entry in zip(lines, entries_of_unknown.tolist(), strict=True):
            line[column] = round(entry * 10**digits) * last_digit
    return Squares([1] * len(lines), lines, scales)


def _exact_squares(remainder: Matrix) -> Squares:
    """By completing one square after another. It leaves nothing, if the form is not negative."""
    rest, factors, lines = remainder, [], []
    for i in range(remainder.nrows()):
        pivot = rest[i, i]
        if pivot > 0:
            line = [rest[i, j] / pivot for j in range(rest.ncols())]
            row = check.matrix([line])
            rest = rest - row.transpose() * row * pivot
            factors.append(pivot)
            lines.append(_fractions(line))
    return Squares(_fractions(factors), lines, [1] * remainder.nrows())


def _fractions(rationals: Sequence[Any]) -> list[Fraction]:
    return [Fraction(int(number.numerator), int(number.denominator)) for number in rationals]


def decimals(keys: Sequence[str], weights: np.ndarray) -> dict[str, Fraction]:
    """A solver's weights, each as the decimal that it prints as."""
    if np.shape(weights) != (len(keys),) or not np.isfinite(weights).all():
        raise NoProof("there must be one finite weight for each inequality")
    pairs = zip(keys, np.asarray(weights, float).tolist(), strict=True)
    return {key: Fraction(repr(weight)) for key, weight in pairs if weight}
