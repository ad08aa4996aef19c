"""The horizon as a symbol for a user's formula, or for a function that makes a method."""

import dataclasses
import math
import numbers
import operator
import sys
import traceback
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

import jax
import numpy as np
import sympy

from jaxconvex.core.jaxprs import is_installed
from jaxconvex.core.units import PURE, Dimensioned, Ledger, PhysicalUnits
from jaxconvex.worstcase.rates.signs import Expr, Undecided, signs_met
from jaxconvex.worstcase.sdp.numbers import simplest_near

HORIZON = sympy.Symbol("T", positive=True, integer=True)

_SAMPLE = 3
"""The horizon at which a symbol's magnitude is taken, for the checks of arguments alone."""

_NUMBER = (
    "needs T as a plain number: write T**0.5 or np.sqrt(T) in place of math.sqrt(T) or "
    "jnp.sqrt(T), and use no loop, list or whole-number operation that depends on T"
)

_BRANCH = "asks a question about T whose answer is not the same for every T: write one formula"

_TYPE = "asks for the type of T, and may treat a symbol otherwise than a number: write one formula"


class NeedsNumber(TypeError):
    """Some code cannot take the horizon as a symbol. The message is a clause that says why."""


class Refusals(Ledger):
    """What the symbols of one call have refused. Code may catch an error, but this remembers it."""

    def __init__(self) -> None:
        super().__init__()
        self.causes: list[str] = []

    def refuse(self, cause: str) -> NoReturn:
        self.causes.append(cause)
        raise NeedsNumber(cause)

    def drop(self, units: PhysicalUnits | None) -> NoReturn:
        self.refuse(_NUMBER)

    def common(self, *terms: PhysicalUnits | None) -> NoReturn:
        self.refuse(_NUMBER)


def rational(number: Any) -> Expr:
    """What a plain number stands for."""
    if not isinstance(number, numbers.Rational):
        number = float(number)
        if not math.isfinite(number):
            return sympy.sympify(number)
        number = simplest_near(number)
    return sympy.Rational(int(number.numerator), int(number.denominator))


def _arithmetic(operation: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    def method(self: "Symbolic", other: Any) -> Any:
        is_traced = isinstance(other, jax.core.Tracer)
        pair = (
            (self.__jax_array__(), other) if is_traced else (self.formula, self.formula_of(other))
        )
        result = operation(*(reversed(pair) if is_reflected else pair))
        return result if is_traced else Symbolic.of(result, self.ledger)

    return method


def _order(operation: Callable[[Any, Any], Any]) -> Any:
    def method(self: "Symbolic", other: Any) -> Any:
        if isinstance(other, jax.core.Tracer):
            return operation(self.__jax_array__(), other)
        try:
            answer = decided(operation, self.formula - self.formula_of(other), HORIZON)
        except Undecided:
            answer = None
        return answer if isinstance(answer, bool) else self.ledger.refuse(_BRANCH)

    return method


def decided(comparison: Callable[..., Any], formula: Expr, x: Expr, last: float = math.inf) -> Any:
    """A formula's comparison with 0, if that is the same up to x = `last`; or where it turns."""
    if formula.is_infinite:
        return bool(comparison(formula, 0))
    first = None
    for place, found in signs_met(formula, x, last):
        if found is None or first not in (None, comparison(found, 0)):
            return place
        first = comparison(found, 0)
    return first


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Symbolic(Dimensioned):
    """An exact number that may depend on T. A question about T is answered for every T, or raises.

    It passes through a method's arguments as a number with units does.
    """

    ledger: Refusals
    formula: Expr

    @classmethod
    def of(cls, formula: Expr, refusals: Refusals) -> "Symbolic":
        sample = formula.subs(HORIZON, _SAMPLE)
        return cls(float(sample) if sample.is_extended_real else math.nan, PURE, refusals, formula)

    def formula_of(self, other: Any) -> Expr:
        """That of another symbol, or of a plain number."""
        if isinstance(other, Symbolic):
            return other.formula
        if np.ndim(other):
            self.ledger.refuse(_NUMBER)
        return rational(other if isinstance(other, int | Fraction) else np.asarray(other).item())

    __add__ = __radd__ = _arithmetic(operator.add)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, is_reflected=True)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, is_reflected=True)
    __pow__ = _arithmetic(operator.pow)
    __rpow__ = _arithmetic(operator.pow, is_reflected=True)
    __lt__ = _order(operator.lt)
    __le__ = _order(operator.le)
    __gt__ = _order(operator.gt)
    __ge__ = _order(operator.ge)

    def __neg__(self) -> "Symbolic":
        return Symbolic.of(-self.formula, self.ledger)

    def __abs__(self) -> "Symbolic":
        return self if self >= 0 else -self

    def _constant(self, cause: str) -> float:
        return self.ledger.refuse(cause) if self.formula.has(HORIZON) else self.magnitude

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this. The user's code must not tell the symbol from a number."""
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        asker = next(frame for frame in frames if frame.f_globals.get("__name__") != "abc")
        if not is_installed(asker.f_code.co_filename):
            self._constant(_TYPE)
        return Symbolic

    def __eq__(self, other: Any) -> bool:
        other = other._constant(_BRANCH) if isinstance(other, Symbolic) else other
        return self._constant(_BRANCH) == other

    def __ne__(self, other: Any) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._constant(_BRANCH))

    def __bool__(self) -> bool:
        return bool(self._constant(_BRANCH))

    def __float__(self) -> float:
        return self._constant(_NUMBER)

    def __int__(self) -> int:
        return int(self._constant(_NUMBER))

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **options: Any) -> Any:
        if how != "__call__" or options or ufunc not in _UFUNCS:
            self.ledger.refuse(_NUMBER)
        return _UFUNCS[ufunc](*(Symbolic.of(self.formula_of(x), self.ledger) for x in inputs))

    def __repr__(self) -> str:
        return str(self.formula)


def _applying(function: Any) -> Callable[[Symbolic], Symbolic]:
    return lambda x: Symbolic.of(function(x.formula), x.ledger)


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.square: lambda x: x * x,
    np.absolute: abs,
    np.minimum: min,
    np.maximum: max,
    np.sqrt: _applying(sympy.sqrt),
    np.exp: _applying(sympy.exp),
    np.log: _applying(sympy.log),
}


def called_with_symbol(function: Callable[[Symbolic], Any]) -> Any:
    """The result of `function(T)`. Raises `NeedsNumber` if it cannot take a symbol."""
    refusals = Refusals()
    try:
        result = function(Symbolic.of(HORIZON, refusals))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise NeedsNumber(refusals.causes[0] if refusals.causes else _NUMBER) from None
    if refusals.causes:
        raise NeedsNumber(refusals.causes[0])
    return result


def to_data(formula: Expr) -> Any:
    """A formula in radicals of T as nested lists, which can be read back without running code."""
    if formula.is_Atom:
        return str(formula)
    return [formula.func.__name__, *map(to_data, formula.args)]


def from_data(data: Any) -> Expr:
    """The inverse of `to_data`."""
    if isinstance(data, str):
        return HORIZON if data == HORIZON.name else rational(Fraction(data))
    name, *arguments = data
    return {"Add": sympy.Add, "Mul": sympy.Mul, "Pow": sympy.Pow}[name](*map(from_data, arguments))
