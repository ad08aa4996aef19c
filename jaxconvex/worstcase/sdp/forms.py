"""Inequalities that are linear in some unknown values and in inner products of unknown vectors.

Nothing here depends on the kind of number, so the same row serves the solver in floats and the
exact check in fractions.
"""

import dataclasses
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

Number = Any
"""A float, an int, a Fraction, or a function of the step's number."""

Multiples = dict[Any, Number]
"""From names, or from the numbers of a run's unknowns, to their coefficients in a sum."""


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

    def __neg__(self) -> "Vector":
        return -1 * self

    def __truediv__(self, divisor: Number) -> "Vector":
        return Vector({name: c / divisor for name, c in self.multiples.items()})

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

    def __neg__(self) -> "Form":
        return -1 * self

    def __rmul__(self, factor: Number) -> "Form":
        products = [Product(factor * own, left, right) for own, left, right in self.products]
        return Form(products, _scaled(self.values, factor), factor * self.constant)

    def __truediv__(self, divisor: Number) -> "Form":
        return (Fraction(1, divisor) if isinstance(divisor, int) else 1 / divisor) * self

    def read(self, meaning: Callable[[Any], Any]) -> Any:
        """Its value, with each name standing for its `meaning`."""

        def vector(multiples: Multiples) -> Any:
            return weighted_sum((c, meaning(name)) for name, c in multiples.items())

        terms = [(c, meaning(name)) for name, c in self.values.items()]
        for factor, left, right in self.products:
            if left and right:
                terms.append((factor, vector(left) @ vector(right)))
        if not terms:
            return meaning(self.constant)
        total = weighted_sum(terms)
        return total + self.constant if self.constant else total

    def changed(
        self, number: Callable[[Number], Number], name: Callable[[Any], Any] = lambda name: name
    ) -> "Form":
        """With each number and each name passed through a function. None leaves a name out."""

        def sum_of(multiples: Multiples) -> Multiples:
            pairs = ((name(key), number(c)) for key, c in multiples.items())
            return {key: c for key, c in pairs if key is not None and c}

        products = [Product(number(c), sum_of(u), sum_of(v)) for c, u, v in self.products]
        return Form(list(filter(all, products)), sum_of(self.values), number(self.constant))

    def derivative(self, shifts: Multiples) -> Multiples:
        """How it changes as each vector moves by its share of one v. If 0, it does not at all."""
        total: Multiples = {}
        for factor, left, right in self.products:
            for moved, other in ((left, right), (right, left)):
                shift = sum(c * shifts.get(name, 0) for name, c in moved.items())
                total = _added(total, _scaled(other, factor * shift), 1)
        return total

    @property
    def size(self) -> float:
        """The sum of the absolute coefficients of its values and products, if they are floats."""

        def total(multiples: Multiples) -> float:
            return sum(map(abs, multiples.values()))

        return total(self.values) + sum(abs(c) * total(u) * total(v) for c, u, v in self.products)

    @property
    def names(self) -> set[Any]:
        """Those of its vectors and values."""
        vectors = (name for _, left, right in self.products for name in (*left, *right))
        return {*vectors, *self.values}

    def to_data(self, number: Callable[[Number], Any]) -> tuple[Any, ...]:
        """Nested tuples, with each number as `number` writes it."""

        def pairs(multiples: Multiples) -> tuple[Any, ...]:
            return tuple((name, number(c)) for name, c in multiples.items())

        products = tuple((number(c), pairs(u), pairs(v)) for c, u, v in self.products)
        return products, pairs(self.values), number(self.constant)

    @classmethod
    def from_data(cls, data: Any, number: Callable[[Any], Number]) -> "Form":
        """The inverse of `to_data`."""
        products, values, constant = data
        terms = [Product(factor, dict(left), dict(right)) for factor, left, right in products]
        return cls(terms, dict(values), constant).changed(number)


def vector(name: Any) -> Vector:
    """The vector with this name."""
    return Vector({name: 1})


def value(name: Any) -> Form:
    """The value with this name."""
    return Form([], {name: 1})


def is_negative(number: Number) -> bool:
    """Whether it is best written with a minus. A function of t may be 0 at some t."""
    return bool(number <= 0 and number != 0)


def weighted_sum(terms: Iterable[tuple[Number, Any]]) -> Any:
    """Of at least one term. A negative one is subtracted, which reads better when it is printed."""
    (factor, first), *others = terms
    total = factor * first
    for factor, term in others:
        total = total - -factor * term if is_negative(factor) else total + factor * term
    return total


@dataclasses.dataclass(frozen=True, eq=False)
class Labelled:
    """A form that a row is about, with the name by which the row's key knows it."""

    label: str
    form: Form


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
        points: Each is a name, a `Labelled` form, or a named tuple of names and numbers that
            begins with its own.
    """

    condition: Callable[..., Any]
    points: tuple[Any, ...]

    @property
    def key(self) -> str:
        """What it says, such as "convex(x1, x2)". Stored proofs know their rows by this."""
        return f"{self.condition.__name__}({', '.join(map(_label, self.points))})"

    @property
    def constants(self) -> tuple[str, ...]:
        """The names of those that the condition takes."""
        code = self.condition.__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    def read(self, meaning: Callable[[Any], Any]) -> Any:
        """The condition, with each name standing for its `meaning`."""
        constants = {name: meaning(name) for name in self.constants}
        return self.condition(*map(meaning, self.points), **constants)


def _label(point: Any) -> str:
    if isinstance(point, tuple):
        return point[0]
    return point if isinstance(point, str) else point.label


def row(condition: Callable[..., Any], *points: Any) -> Row:
    """The condition at these points."""
    return Row(condition, points)
