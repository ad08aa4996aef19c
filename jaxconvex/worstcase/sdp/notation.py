"""Formulas as text, LaTeX or Python. A condition is printed by running it on `Expression`s."""

import dataclasses
import decimal
import enum
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from jaxconvex.worstcase.sdp.forms import AtMost, Equal, Labelled, Number, is_negative
from jaxconvex.worstcase.sdp.quotients import Quotient, as_fraction, coefficients_of


class Binding(enum.IntEnum):
    """How tightly an expression holds together."""

    SUM = 0
    PRODUCT = 1
    ATOM = 2


@dataclasses.dataclass(frozen=True)
class Notation:
    """Templates for each operation. The defaults are those of plain text."""

    times: str = "{} {}"
    over: str = "{} / {}"
    power: str = "{}^{}"
    inner: str = "<{}, {}>"
    square: str = "|{}|^2"
    group: str = "({})"
    at_most: str = "{} <= {}"
    equal: str = "{} = {}"
    in_prose: str = "{}"

    def name(self, name: str) -> str:
        """A symbol, such as beta or x1."""
        return name

    def text(self, words: str) -> str:
        """Words of the user's, such as a quantity's name, which must stay words."""
        return words

    def number(self, number: Number) -> "Expression":
        """A fraction, or a function of t in factors."""
        if not isinstance(number, Quotient):
            return self.rational(number)
        (above, top), (below, bottom) = (part.factor() for part in (number.top, number.bottom))
        content = as_fraction(above / below)
        size = self._factors(abs(content.numerator), top)
        if bottom or content.denominator != 1:
            size = self.quotient(size, self._factors(content.denominator, bottom))
        return self.signed(content, size)

    def _factors(self, whole: int, factors: list[tuple[Any, int]]) -> "Expression":
        t, product = self.meaning("t"), self.rational(whole)
        for factor, exponent in factors:
            *others, constant = reversed(coefficients_of(factor))
            powers = [t**k if k > 1 else t for k in range(len(others), 0, -1)]
            written = self.combination(zip(others, powers, strict=True))
            if constant:
                written = written + constant
            product = product * (written**exponent if exponent > 1 else written)
        return product

    def rational(self, number: Number) -> "Expression":
        """Exactly: as a decimal if it is a long one, and otherwise as a fraction."""
        text = exact_text(abs(number))
        binding = Binding.PRODUCT if "/" in text else Binding.ATOM
        return self.signed(number, Expression(self, text, binding))

    def quotient(self, top: "Expression", bottom: "Expression") -> "Expression":
        text = self.over.format(top.within(Binding.PRODUCT), bottom.within(Binding.ATOM))
        return Expression(self, text, Binding.PRODUCT)

    def signed(self, number: Number, size: "Expression") -> "Expression":
        """`size`, with the sign of the number."""
        if is_negative(number):
            return Expression(self, f"-{size.within(Binding.PRODUCT)}", Binding.SUM)
        return size

    def meaning(self, name: Any) -> Any:
        """For `Row.read`."""
        if isinstance(name, Labelled):
            return name.form.read(self.meaning)
        if isinstance(name, tuple):
            return type(name)(*map(self.meaning, name))
        if isinstance(name, Expression):
            return name
        return Expression(self, self.name(name)) if isinstance(name, str) else self.number(name)

    def statement(self, relation: AtMost) -> str:
        """An inequality or an equation."""
        template = self.equal if isinstance(relation, Equal) else self.at_most
        return template.format(*map(self.meaning, relation))

    def combination(self, terms: Iterable[tuple[Number, Any]]) -> "Expression":
        """The sum of each coefficient times a name or an expression."""
        total = None
        for coefficient, term in terms:
            if coefficient:
                size = self.number(abs(coefficient)) * self.meaning(term)
                if total is None:
                    total = self.signed(coefficient, size)
                else:
                    total = total - size if is_negative(coefficient) else total + size
        return total or self.number(0)

    def prose(self, template: str) -> str:
        """Text whose symbols stand in braces."""
        return re.sub(r"\{(.+?)\}", lambda m: self.in_prose.format(self.name(m[1])), template)


@dataclasses.dataclass(frozen=True)
class Expression:
    """A piece of a formula."""

    notation: Notation
    text: str
    binding: Binding = Binding.ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, binding: Binding) -> str:
        """Its text, bracketed unless it holds together this tightly."""
        return self.text if self.binding >= binding else self.notation.group.format(self.text)

    def __add__(self, other: Any) -> "Expression":
        if isinstance(other, int | Fraction | Quotient) and is_negative(other):
            return self - -other
        return Expression(self.notation, f"{self} + {self.notation.meaning(other)}", Binding.SUM)

    def __sub__(self, other: Any) -> "Expression":
        subtrahend = self.notation.meaning(other).within(Binding.PRODUCT)
        return Expression(self.notation, f"{self} - {subtrahend}", Binding.SUM)

    def __rsub__(self, other: Any) -> "Expression":
        return self.notation.meaning(other) - self

    def __mul__(self, other: "Expression") -> "Expression":
        if self.text == "1":
            return other
        is_ambiguous = "/" in self.text and self.notation.times == Notation.times
        first = self.within(Binding.ATOM if is_ambiguous else Binding.PRODUCT)
        text = self.notation.times.format(first, other.within(Binding.PRODUCT))
        return Expression(self.notation, text, Binding.PRODUCT)

    def __rmul__(self, other: Number) -> "Expression":
        return self.notation.signed(other, self.notation.number(abs(other)) * self)

    def __truediv__(self, other: Any) -> "Expression":
        return self.notation.quotient(self, self.notation.meaning(other))

    def __pow__(self, exponent: int) -> "Expression":
        text = self.notation.power.format(self.within(Binding.ATOM), exponent)
        return Expression(self.notation, text)

    def __matmul__(self, other: "Expression") -> "Expression":
        template = self.notation.square if other == self else self.notation.inner
        return Expression(self.notation, template.format(self, other))


PLAIN = Notation()


def exact_text(number: Number) -> str:
    """Such as "7/30" or "0.1234567"."""
    number = Fraction(number)
    digits = number.denominator.bit_length()
    scaled = number * 10**digits
    if number.denominator <= 10_000 or scaled.denominator != 1:
        return str(number)
    return f"{decimal.Decimal(f'{scaled.numerator}e-{digits}'):f}".rstrip("0")
