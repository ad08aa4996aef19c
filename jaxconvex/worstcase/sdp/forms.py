"""Inequalities that are linear in some unknown values and in inner products of unknown vectors.

Nothing here depends on the kind of number, so the same row serves the solver in floats and the
exact check in fractions.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

Number = Any
"""A float, an int or a Fraction."""

Multiples = dict[str, Number]
"""From names to their coefficients in a sum."""


def _added(first: Multiples, second: Multiples, sign: int) -> Multiples:
    total = dict(first)
    for name, coefficient in second.items():
        total[name] = total.get(name, 0) + sign * coefficient
    return total


def _scaled(multiples: Multiples, factor: Number) -> Multiples:
    return {name: factor * coefficient for name, coefficient in multiples.items()}


@dataclasses.dataclass(slots=True)
class Vector:
    """A linear combination of named vectors. `u @ v` is the inner product."""

    multiples: Multiples

    def __add__(self, other: "Vector") -> "Vector":
        return Vector(_added(self.multiples, other.multiples, 1))

    def __sub__(self, other: "Vector") -> "Vector":
        return Vector(_added(self.multiples, other.multiples, -1))

    def __rmul__(self, factor: Number) -> "Vector":
        return Vector(_scaled(self.multiples, factor))

    def __truediv__(self, divisor: Number) -> "Vector":
        return (1 / divisor) * self

    def __matmul__(self, other: "Vector") -> "Form":
        return Form([Product(1, self.multiples, other.multiples)], {})


class Product(NamedTuple):
    """factor * <left, right>."""

    factor: Number
    left: Multiples
    right: Multiples


@dataclasses.dataclass(slots=True)
class Form:
    """A sum of inner products, of multiples of named values, and of a constant."""

    products: list[Product]
    values: Multiples
    constant: Number = 0

    @classmethod
    def of(cls, term: "Form | Number") -> "Form":
        """A number as a constant form."""
        return term if isinstance(term, Form) else cls([], {}, term)

    def __add__(self, term: "Form | Number") -> "Form":
        other = Form.of(term)
        values = _added(self.values, other.values, 1)
        return Form(self.products + other.products, values, self.constant + other.constant)

    def __sub__(self, term: "Form | Number") -> "Form":
        return self + -1 * term

    def __rmul__(self, factor: Number) -> "Form":
        products = [Product(factor * own, left, right) for own, left, right in self.products]
        return Form(products, _scaled(self.values, factor), factor * self.constant)

    def __truediv__(self, divisor: Number) -> "Form":
        return (1 / divisor) * self


def square(vector: Any) -> Any:
    """The squared norm."""
    return vector @ vector


class AtMost(NamedTuple):
    """left <= right."""

    left: Any
    right: Any


class Equal(AtMost):
    """left = right. A proof may give it a weight of either sign."""


class Row(NamedTuple):
    """A condition at some named points.

    Attributes:
        condition: A function of the points, and then of the constants that it names as keywords.
        points: Each is a name, or a named tuple of names and numbers that begins with its own.
    """

    condition: Callable[..., Any]
    points: tuple[Any, ...]

    @property
    def key(self) -> str:
        """What it says, such as "convex(x1, x2)". Stored proofs know their rows by this."""
        names = (point if isinstance(point, str) else point[0] for point in self.points)
        return f"{self.condition.__name__}({', '.join(names)})"

    @property
    def constants(self) -> tuple[str, ...]:
        """The names of those that the condition takes."""
        code = self.condition.__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    def read(self, meaning: Callable[[Any], Any]) -> Any:
        """The condition, with each name standing for its `meaning`."""
        constants = {name: meaning(name) for name in self.constants}
        return self.condition(*map(meaning, self.points), **constants)


def row(condition: Callable[..., Any], *points: Any) -> Row:
    """The condition at these points."""
    return Row(condition, points)
