"""Numbers that carry their units, which show whether some code means the same at every scale.

A problem has two units, length and value. Code that only adds and compares like units is unchanged
when either is rescaled. Wherever it treats a number with units as a pure one, a `Ledger` notes
those units.
"""

import dataclasses
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core


@dataclasses.dataclass(frozen=True, order=True)
class PhysicalUnits:
    """The powers of length and of value."""

    length: Fraction = Fraction(0)
    value: Fraction = Fraction(0)

    def __mul__(self, other: "PhysicalUnits") -> "PhysicalUnits":
        return PhysicalUnits(self.length + other.length, self.value + other.value)

    def __truediv__(self, other: "PhysicalUnits") -> "PhysicalUnits":
        return PhysicalUnits(self.length - other.length, self.value - other.value)

    def __pow__(self, exponent: float) -> "PhysicalUnits":
        power = Fraction(float(exponent)).limit_denominator(10**9)
        return PhysicalUnits(self.length * power, self.value * power)


PURE = PhysicalUnits()
LENGTH = PhysicalUnits(length=Fraction(1))
VALUE = PhysicalUnits(value=Fraction(1))
SLOPE = VALUE / LENGTH
CURVATURE = SLOPE / LENGTH


def fits_any_units(magnitude: Any) -> bool:
    """Whether no rescaling changes it, since every entry is zero or not finite."""
    magnitude = np.asarray(magnitude)
    return not np.any(np.isfinite(magnitude) & (magnitude != 0))


class Ledger:
    """The units of everything that was treated as a pure number. None stands for any units."""

    def __init__(self) -> None:
        self.dropped: set[PhysicalUnits] = set()

    def drop(self, units: PhysicalUnits | None) -> None:
        """Note that a number with these units was used as a pure one."""
        if units is not None and units != PURE:
            self.dropped.add(units)

    def drop_all(self) -> None:
        """Note that the units could not be followed."""
        self.dropped |= {LENGTH, VALUE}

    def common(self, *terms: PhysicalUnits | None) -> PhysicalUnits | None:
        """The units of a sum or a comparison of these terms, which should all be alike."""
        known = [units for units in terms if units is not None]
        for units in known[1:]:
            self.drop(units / known[0])
        return known[0] if known else None

    def ratios(self) -> tuple[PhysicalUnits, ...]:
        """At most two units, of which all that were dropped are products of powers."""
        if not self.dropped:
            return ()
        first = min(self.dropped)
        are_powers = all(u.length * first.value == u.value * first.length for u in self.dropped)
        if not are_powers:
            return LENGTH, VALUE
        scale = first.value or first.length
        return (PhysicalUnits(first.length / scale, first.value / scale),)


def _of_like_terms(operation: Callable[[Any, Any], Any], *, is_pure: bool = False) -> Any:
    def method(self: "Dimensioned", other: Any) -> Any:
        if isinstance(other, jax.core.Tracer):
            return operation(self.__jax_array__(), other)
        result = operation(self.magnitude, magnitude_of(other))
        units = self.ledger.common(units_of(self), units_of(other))
        return result if is_pure else dimensioned(result, units, self.ledger)

    return method


def _of_factors(operation: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Dimensioned", other: Any) -> Any:
        if isinstance(other, jax.core.Tracer):
            return operation(self.__jax_array__(), other)
        result = operation(self.magnitude, magnitude_of(other))
        return dimensioned(result, operation(self.units, units_of(other) or PURE), self.ledger)

    return method


def _reflected(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: operation(left, right)


@dataclasses.dataclass(frozen=True, eq=False)
class Dimensioned:
    """A number or an array with units. Whatever turns it into a plain one is noted in `ledger`."""

    magnitude: Any
    units: PhysicalUnits
    ledger: Ledger

    __add__ = __radd__ = _of_like_terms(operator.add)
    __sub__ = _of_like_terms(operator.sub)
    __rsub__ = _of_like_terms(_reflected(operator.sub))
    __lt__ = _of_like_terms(operator.lt, is_pure=True)
    __le__ = _of_like_terms(operator.le, is_pure=True)
    __gt__ = _of_like_terms(operator.gt, is_pure=True)
    __ge__ = _of_like_terms(operator.ge, is_pure=True)
    __eq__ = _of_like_terms(operator.eq, is_pure=True)
    __ne__ = _of_like_terms(operator.ne, is_pure=True)
    __mul__ = __rmul__ = _of_factors(operator.mul)
    __truediv__ = _of_factors(operator.truediv)
    __rtruediv__ = _of_factors(_reflected(operator.truediv))

    def __pow__(self, exponent: Any) -> Any:
        return dimensioned(self.magnitude ** float(exponent), self.units**exponent, self.ledger)

    def __neg__(self) -> "Dimensioned":
        return self.changed(operator.neg)

    def __abs__(self) -> "Dimensioned":
        return self.changed(abs)

    def __bool__(self) -> bool:
        return bool(self.magnitude)

    def __float__(self) -> float:
        self.ledger.drop(self.units)
        return float(self.magnitude)

    def __jax_array__(self) -> jax.Array:
        return marked(self, is_literal=True)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **options: Any) -> Any:
        if how != "__call__" or options or ufunc not in _UFUNCS:
            return NotImplemented
        # A NumPy operand would hand the operator straight back to this method.
        operands = [
            x if isinstance(x, Dimensioned) else Dimensioned(x, PURE, self.ledger) for x in inputs
        ]
        return _UFUNCS[ufunc](*operands)

    def changed(self, change: Callable[[Any], Any]) -> "Dimensioned":
        """With the same units, and a magnitude that has been passed through `change`."""
        return dataclasses.replace(self, magnitude=change(self.magnitude))


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.sqrt: lambda x: x**0.5,
    np.minimum: min,
    np.maximum: max,
}


def dimensioned(magnitude: Any, units: PhysicalUnits | None, ledger: Ledger) -> Any:
    """A `Dimensioned`, or the plain magnitude if no rescaling changes it."""
    if units is None or units == PURE or fits_any_units(magnitude):
        return magnitude
    return Dimensioned(magnitude, units, ledger)


def stacked(items: Any) -> Any:
    """A flat sequence that holds dimensioned numbers as one array of them. Anything else stays."""
    is_sequence = isinstance(items, list) or getattr(items, "dtype", None) == np.dtype(object)
    first = next((x for x in items if isinstance(x, Dimensioned)), None) if is_sequence else None
    if first is None:
        return items
    units = first.ledger.common(*map(units_of, items))
    return dimensioned(np.array(list(map(magnitude_of, items)), float), units, first.ledger)


def magnitude_of(number: Any) -> Any:
    """A number without its units, if it has any."""
    return number.magnitude if isinstance(number, Dimensioned) else number


def units_of(number: Any) -> PhysicalUnits | None:
    """Those of a plain or a dimensioned number. None stands for any."""
    if fits_any_units(magnitude_of(number)):
        return None
    return number.units if isinstance(number, Dimensioned) else PURE


@dataclasses.dataclass(frozen=True, eq=False)
class Mark:
    """What an array in a jaxpr was made from.

    Attributes:
        number: A plain or a dimensioned number, with all its digits.
        is_literal: Whether a real run has it compiled in, rather than as an argument.
    """

    number: Any
    is_literal: bool


def marked(number: Any, *, is_literal: bool = False) -> jax.Array:
    """A number as JAX would hold it, under an equation that remembers its digits and its units."""
    return mark_p.bind(jnp.asarray(magnitude_of(number)), mark=Mark(number, is_literal))


def _outside_a_trace(array: jax.Array, *, mark: Mark) -> jax.Array:
    if isinstance(mark.number, Dimensioned):
        mark.number.ledger.drop(mark.number.units)
    return array


mark_p = core.Primitive("mark")
mark_p.def_abstract_eval(lambda array, mark: array)
mark_p.def_impl(_outside_a_trace)
