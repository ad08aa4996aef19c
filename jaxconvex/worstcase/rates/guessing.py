"""Guessing identities between sequences from their first terms. Each guess is proved afterwards."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from jaxconvex.worstcase.proofs.check import matrix
from jaxconvex.worstcase.sdp.forms import Number
from jaxconvex.worstcase.sdp.quotients import Pole, as_fraction, evaluated, step_number

History = Sequence[Any]
"""The coefficients of one vector after step 1, after step 2, and so on."""

MOST_DEGREE = 3

TERMS = 2 * MOST_DEGREE + 4
"""Two more than a rational function of that degree needs, and so two that test it."""


def combination(target: History, others: Sequence[History]) -> list[Number] | None:
    """Rational functions c of t, for which the target is the sum of c times each of the others."""
    if not any(map(any, target)):
        return [Fraction(0)] * len(others)
    if not all(_is_spanned(terms[0], terms[1:]) for terms in zip(target, *others, strict=True)):
        return None
    for degree in range(MOST_DEGREE + 1):
        columns = [
            [t**power * entry for t, term in enumerate(history, 1) for entry in term]
            for history in (*others, target)
            for power in range(degree + 1)
        ]
        if polynomials := _relation(columns, degree + 1):
            *tops, bottom = (evaluated(one, step_number()) for one in polynomials)
            try:
                return [-top / bottom for top in tops]
            except Pole:
                return None
    return None


def closed_form(sequence: Sequence[Number]) -> Number | None:
    """A rational function of t that has these values."""
    found = combination([[term] for term in sequence], [[[1]] * len(sequence)])
    return found and found[0]


def _is_spanned(vector: Sequence[Number], others: Sequence[Sequence[Number]]) -> bool:
    return matrix([*others, vector]).rank() == (matrix(others).rank() if others else 0)


def _relation(columns: list[list[Number]], width: int) -> list[list[Fraction]] | None:
    """A combination of the columns that is 0 and uses one of the last few, in groups of so many."""
    echelon, rank = matrix(columns).transpose().rref()
    rows = echelon.tolist()[:rank]
    pivots = [next(i for i, entry in enumerate(row) if entry) for row in rows]
    free = [i for i in range(len(columns) - width, len(columns)) if i not in pivots]
    if not free:
        return None
    weights = [Fraction(i == free[0]) for i in range(len(columns))]
    for pivot, row in zip(pivots, rows, strict=True):
        weights[pivot] = -as_fraction(row[free[0]])
    return [weights[first : first + width] for first in range(0, len(columns), width)]
