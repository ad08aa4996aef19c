"""Rational functions of the step's number t, which takes the values 1, 2, 3 and so on."""

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from jaxconvex.worstcase.sdp.forms import Number

Polynomial = Any
"""One of python-flint's, with rational coefficients."""

MOST_TRIED = 64
"""A polynomial's sign is known only if, from some t up to this, its Taylor coefficients agree."""


class Pole(ZeroDivisionError):
    """A divisor is not known to keep one sign, and so may vanish at some t."""


def polynomial(coefficients: Sequence[Number]) -> Polynomial:
    """From its coefficients, with the constant first."""
    import flint

    return flint.fmpq_poly([flint.fmpq(c.numerator, c.denominator) for c in coefficients])


def as_fraction(rational: Any) -> Fraction:
    """One of python-flint's rationals as Python's."""
    return Fraction(int(rational.numerator), int(rational.denominator))


def parts(number: Number) -> tuple[Polynomial, Polynomial]:
    """The numerator and the monic denominator. A float is refused."""
    if isinstance(number, Quotient):
        return number.top, number.bottom
    return polynomial([number]), polynomial([1])


def _reduced(top: Polynomial, bottom: Polynomial) -> Number:
    """In lowest terms, and as a Fraction if it does not depend on t."""
    if bottom.degree() > 0:
        common = top.gcd(bottom)
        top, bottom = top // common, bottom // common
    leading = bottom[bottom.degree()]
    top, bottom = top / leading, bottom / leading
    return as_fraction(top[0]) if max(top.degree(), bottom.degree()) < 1 else Quotient(top, bottom)


def _signs(of: Polynomial) -> set[int]:
    """All that it may take at t = 1, 2, 3 and so on."""
    seen = set()
    for t in range(1, MOST_TRIED + 1):
        taylor = [(c > 0) - (c < 0) for c in of(polynomial([t, 1])).coeffs()] or [0]
        seen.add(taylor[0])
        if not {-1, 1} <= set(taylor):
            return seen | {taylor[-1]}
    return {-1, 0, 1}


def _binary(combine: Callable[..., Any], *, is_reflected: bool = False) -> Any:
    def method(self: "Quotient", other: Any) -> Any:
        if not isinstance(other, int | Fraction | Quotient):
            return NotImplemented
        first, second = (other, self) if is_reflected else (self, other)
        return combine(*parts(first), *parts(second))

    return method


def _sum(a: Polynomial, b: Polynomial, c: Polynomial, d: Polynomial) -> Number:
    return _reduced(a * d + c * b, b * d)


def _difference(a: Polynomial, b: Polynomial, c: Polynomial, d: Polynomial) -> Number:
    return _sum(a, b, -c, d)


def _product(a: Polynomial, b: Polynomial, c: Polynomial, d: Polynomial) -> Number:
    return _reduced(a * c, b * d)


def _ratio(a: Polynomial, b: Polynomial, c: Polynomial, d: Polynomial) -> Number:
    if _signs(c) not in ({1}, {-1}):
        raise Pole
    return _reduced(a * d, b * c)


def _always(*allowed: int) -> Any:
    def compare(a: Polynomial, b: Polynomial, c: Polynomial, d: Polynomial) -> bool:
        return _signs((a * d - c * b) * b * d) <= set(allowed)

    return _binary(compare)


class Quotient:
    """One that depends on t, and is finite at every t. Arithmetic may give a Fraction back.

    An order comparison is true only if it is known at every t, so both `a < b` and `a >= b` may be
    false. A check must therefore ask for what it needs.
    """

    __slots__ = ("bottom", "top")

    def __init__(self, top: Polynomial, bottom: Polynomial) -> None:
        self.top, self.bottom = top, bottom

    __add__ = __radd__ = _binary(_sum)
    __sub__ = _binary(_difference)
    __rsub__ = _binary(_difference, is_reflected=True)
    __mul__ = __rmul__ = _binary(_product)
    __truediv__ = _binary(_ratio)
    __rtruediv__ = _binary(_ratio, is_reflected=True)
    __lt__ = _always(-1)
    __le__ = _always(-1, 0)
    __gt__ = _always(1)
    __ge__ = _always(0, 1)

    def __neg__(self) -> "Quotient":
        return Quotient(-self.top, self.bottom)

    def __abs__(self) -> "Quotient":
        return -self if self <= 0 else self

    def __pow__(self, exponent: int) -> Number:
        power = functools.reduce(operator.mul, [self] * abs(exponent), Fraction(1))
        return power if exponent >= 0 else 1 / power

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quotient) and parts(self) == parts(other)

    def __hash__(self) -> int:
        return hash((str(self.top), str(self.bottom)))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_data, (to_data(self),)

    def __repr__(self) -> str:
        return f"({self.top.str(var='t')}) / ({self.bottom.str(var='t')})"


def step_number() -> Quotient:
    """t itself."""
    return Quotient(polynomial([0, 1]), polynomial([1]))


def evaluated(coefficients: Sequence[Any], t: Any) -> Any:
    """A polynomial at any kind of number, by Horner's rule."""
    return functools.reduce(lambda total, c: total * t + c, reversed(coefficients), Fraction(0))


def coefficients_of(of: Polynomial) -> list[Fraction]:
    """With the constant first."""
    return list(map(as_fraction, of.coeffs()))


def at(number: Number, t: Any) -> Any:
    """With t replaced: by a whole number, a function of t such as t + 1, or a SymPy symbol."""
    if not isinstance(number, Quotient):
        return number
    top, bottom = (evaluated(coefficients_of(part), t) for part in parts(number))
    return top / bottom


def limit(number: Number) -> float:
    """As t grows."""
    top, bottom = parts(number)
    if top.degree() > bottom.degree():
        return float("inf")
    return float(as_fraction(top[bottom.degree()]))


def to_data(number: Number) -> Any:
    """Text for a constant, and otherwise the coefficients of both parts as text."""
    if not isinstance(number, Quotient):
        return str(number)
    return [list(map(str, coefficients_of(part))) for part in parts(number)]


def from_data(data: Any) -> Number:
    """The inverse of `to_data`."""
    if isinstance(data, str):
        return Fraction(data)
    top, bottom = (evaluated(list(map(Fraction, part)), step_number()) for part in data)
    return top / bottom
