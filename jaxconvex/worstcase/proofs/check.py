"""The exact check. Everything else about a proof only proposes what is checked here.

With a weight w for each row r <= 0, the identity

    objective + remainder = bound + sum of w r

shows that objective <= bound, if no inequality has a negative weight and the remainder is a sum of
squares. All arithmetic is rational.
"""

import collections
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.sdp.forms import Form, Number

Matrix = Any
"""A matrix of python-flint's rationals."""


class NoProof(ValueError):
    """The weights prove nothing."""


class Squares(NamedTuple):
    """The sum over k of factors[k] * norm(the sum over i of lines[k][i] * unknown i)^2.

    Attributes:
        scales: Positive numbers, one for each unknown, by which what is left is judged.
    """

    factors: Sequence[Number]
    lines: Sequence[Sequence[Number]]
    scales: Sequence[Number]


class Balance(NamedTuple):
    """objective + (the quadratic form `remainder` in the unknown vectors) <= bound."""

    bound: Fraction
    remainder: Matrix


def balance(theorem: Estimation, weights: Mapping[str, Fraction]) -> Balance:
    """The weighted sum of the rows. Raises unless the values cancel and the signs are right."""
    terms = [(Fraction(-1), theorem.goal())]
    for key, weight in weights.items():
        if key not in theorem.rows:
            raise NoProof(f"the class has no inequality {key}")
        form, is_equation = theorem.slack(theorem.rows[key])
        if weight < 0 and not is_equation:
            raise NoProof(f"the inequality {key} has a negative weight")
        terms.append((weight, form))

    values: dict[str, Number] = collections.defaultdict(int)
    for weight, form in terms:
        for name, coefficient in form.values.items():
            values[name] += weight * coefficient
    if any(values.values()):
        raise NoProof("the values of the loss do not cancel")
    bound = -sum(weight * form.constant for weight, form in terms)
    return Balance(Fraction(bound), _quadratic_form(theorem, terms))


def proved(balanced: Balance, squares: Squares) -> Fraction:
    """The bound. Raises unless the remainder is these squares, plus a form that is not negative.

    That holds of a symmetric R if R[i, i] s[i] >= the sum over j != i of abs(R[i, j]) s[j], for
    some positive s: it is then diagonally dominant in other units.
    """
    if min(squares.factors, default=0) < 0 or min(squares.scales) <= 0:
        raise NoProof("a square has a negative factor")
    rest = balanced.remainder
    if squares.lines:
        pairs = zip(squares.factors, squares.lines, strict=True)
        weighted = matrix([[factor * entry for entry in line] for factor, line in pairs])
        rest = rest - matrix(squares.lines).transpose() * weighted
    scales = list(map(rational, squares.scales))
    for i, line in enumerate(rest.tolist()):
        others = sum(abs(entry) * scales[j] for j, entry in enumerate(line) if j != i)
        if line[i] * scales[i] < others:
            raise NoProof("they do not leave a sum of squares")
    return balanced.bound


def _quadratic_form(theorem: Estimation, terms: list[tuple[Fraction, Form]]) -> Matrix:
    """The symmetric matrix of the weighted inner products, in the unknown vectors."""
    import flint

    place = {name: i for i, name in enumerate(theorem.basis)}
    named = flint.fmpq_mat(len(place), len(place))
    for weight, form in terms:
        for factor, left, right in form.products:
            scale = rational(weight) * rational(factor)
            for u, a in left.items():
                for v, b in right.items():
                    named[place[u], place[v]] += scale * rational(a * b)
    basis = matrix(list(theorem.basis.values()))
    product = basis.transpose() * named * basis
    return (product + product.transpose()) / 2


def rational(number: Number) -> Any:
    """An int or a Fraction as python-flint holds it. A float is refused."""
    import flint

    return flint.fmpq(number.numerator, number.denominator)


def matrix(lines: Sequence[Any]) -> Matrix:
    """From its rows."""
    import flint

    return flint.fmpq_mat([[x if type(x) is int else rational(x) for x in line] for line in lines])
