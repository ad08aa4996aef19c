"""Reading a step in exact arithmetic, with the step's number and the horizon as symbols."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np
import sympy
from jax.extend import core

from jaxconvex.core.units import SLOPE, PhysicalUnits
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.rates.horizon import HORIZON, Symbolic, decided, rational
from jaxconvex.worstcase.rates.signs import Expr, Undecided, first_negative
from jaxconvex.worstcase.reading import primitives
from jaxconvex.worstcase.reading.algebra import each, is_floating
from jaxconvex.worstcase.reading.interpreter import fault_at
from jaxconvex.worstcase.reading.values import Algebraic, Fixed, Sort, Value, is_a
from jaxconvex.worstcase.sdp import quotients
from jaxconvex.worstcase.sdp.forms import Multiples, Number
from jaxconvex.worstcase.sdp.numbers import simplest_near
from jaxconvex.worstcase.tracing.asking import OracleReader

STEPS = sympy.Symbol("t", positive=True, integer=True)
"""The number of steps that have been taken."""

_LONGEST = 2**31 - 2
"""No run takes more steps before its last, so a comparison need be the same only up to here."""

_LONGEST_SAFE = 2**31 - 2**16
"""An integer must fit up to here, so that t + 3 does. `learn` refuses a run in which one wraps."""

_SIMPLE = 10**6
"""The most that the two parts of a simple fraction multiply to. Few floats are near one by luck."""

_ROUNDINGS = 4
"""Floats that are within this many roundings of each other may be put in either order."""

_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}

_POWERS = {"sqrt": sympy.S.Half, "rsqrt": -sympy.S.Half}


class ReadsHorizon(Obstacle):
    """A coefficient depends on the horizon. `factor` is that coefficient, less its sign."""

    def __init__(self, factor: Expr) -> None:
        super().__init__("the steps depend on the horizon, and not through one step size alone")
        self.factor = factor


class Literals:
    """What each float stands for: the simplest fraction within a few roundings of it.

    Python works out 1 - b and 1 / beta before JAX sees them. So that weights still add up to 1, a
    float that is 1 plus or minus an earlier one stands for exactly that. So that a step times beta
    is still 1, the same goes for a simple multiple of one of the class's natural sizes.
    """

    def __init__(self, family: ProblemClass) -> None:
        self._sizes: dict[float, Expr] = {}
        self._units = _natural_sizes(family)

    def meaning(self, number: float) -> Expr:
        size = abs(number)
        if size not in self._sizes:
            self._sizes[size] = self._neighbour(size) or self._multiple(size) or rational(size)
        return self._sizes[size] if number >= 0 else -self._sizes[size]

    def _neighbour(self, size: float) -> Expr | None:
        for earlier, meant in self._sizes.items() if size > 1e-9 else ():
            for sign in (1, -1) if earlier > 1e-9 else ():
                if abs(abs(1 + sign * earlier) - size) <= 4e-16 * max(1, size, earlier):
                    return abs(1 + sign * meant)
        return None

    def _multiple(self, size: float) -> Expr | None:
        for unit in self._units:
            multiple = simplest_near(size / float(unit))
            if multiple.numerator * multiple.denominator <= _SIMPLE:
                return rational(multiple * unit)
        return None


def _natural_sizes(family: ProblemClass) -> list[Fraction]:
    """1, and then the curvatures and the step sizes that can be made of a class's constants."""
    given = {name: simplest_near(value) for name, value in family.constants().items()}
    beta, mu, rho, distance = (given.get(name, Fraction(0)) for name in ("beta", "mu", "rho", "B"))
    sizes = [beta, mu, beta + mu, beta and mu / beta, distance and rho / distance]
    return [Fraction(1), *(size**power for size in sizes if size for power in (1, -1))]


def as_quotient(formula: Any) -> Number:
    """Raises `Obstacle` unless it is a rational function of t that is finite at every t."""
    if isinstance(formula, int):
        return formula
    if formula.is_Rational:
        return Fraction(formula.p, formula.q)
    if formula == STEPS:
        return quotients.step_number()
    if formula.is_Add or formula.is_Mul:
        combine = operator.add if formula.is_Add else operator.mul
        return functools.reduce(combine, map(as_quotient, formula.args))
    try:
        if formula.is_Pow and formula.exp.is_Integer:
            return as_quotient(formula.base) ** int(formula.exp)
    except ZeroDivisionError:
        pass
    raise Obstacle(f"a coefficient is not a rational function of t with no pole ({formula})")


def as_formula(number: Number, t: Expr = STEPS) -> Expr:
    """The inverse of `as_quotient`."""
    return sympy.sympify(quotients.at(number, t))


def number_value(formula: Any) -> Algebraic:
    """One number, as the reader holds it."""
    return Algebraic.filled(sympy.sympify(formula), Sort.NUMBER)


@dataclasses.dataclass(kw_only=True)
class ExactReader(OracleReader):
    """Its numbers are SymPy's, and its recorder's are fractions and functions of t.

    Attributes:
        size: A step size that depends on the horizon. The recorder is given each gradient times
            this, so that it sees a size of 1.
    """

    literals: Literals
    size: Expr = sympy.S.One

    def number(self, number: float) -> Expr:
        return self.literals.meaning(number)

    def recorded(self, number: Any) -> Number:
        if not isinstance(number, int) and number.has(HORIZON):
            number = sympy.factor(sympy.expand(number))
            if number.has(HORIZON):
                raise ReadsHorizon(-number if number.could_extract_minus_sign() else number)
        return as_quotient(number)

    def leaves(self, multiples: Multiples, units: PhysicalUnits) -> list[Value]:
        scale = 1 / self.size if units == SLOPE else 1
        return super().leaves({i: scale * as_formula(c) for i, c in multiples.items()}, units)

    def step_size(self, eqn: core.JaxprEqn, size: Value) -> Number:
        return self.recorded(self._numbers(eqn, size).item() / self.size)

    def marked(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        number = eqn.params["mark"].number
        if isinstance(number, Symbolic):
            return [number_value(number.formula)]
        return super().marked(eqn, values)

    def fixed(self, eqn: core.JaxprEqn, value: Value) -> Fixed:
        if not (isinstance(value, Algebraic) and value.sort == Sort.NUMBER):
            return super().fixed(eqn, value)
        raise fault_at(eqn, "changes with t or the horizon")

    def exact(self, value: Value) -> Value:
        """A fixed number as an exact one, so that a state's arithmetic is not rounded."""
        is_number = isinstance(value, Fixed) and value.as_run.dtype != bool
        if not (isinstance(value, Fixed) and is_number and np.isfinite(value.precise).all()):
            return value
        return Algebraic(each(self.number, value.precise.astype(float)), Sort.NUMBER)

    def prepared(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        """An exact constant is handed as a fixed one to whatever needs an index or a count."""
        name = eqn.primitive.name
        if name in _ENTRYWISE or name in ("while", "scan"):
            return values
        if name == "cond":
            return [_as_fixed(values[0], eqn.invars[0]), *values[1:]]
        terms = range(len(values))[primitives.KNOWN.get(name, primitives.Known()).linear_in]
        pairs = enumerate(zip(values, eqn.invars, strict=True))
        return [x if i in terms else _as_fixed(x, variable) for i, (x, variable) in pairs]

    def combined(
        self,
        eqn: core.JaxprEqn,
        params: dict[str, Any],
        values: list[Any],
        units: PhysicalUnits | None,
    ) -> list[Value]:
        name = eqn.primitive.name
        if name == "div" and is_a(Sort.NUMBER, values[1]):
            _require_nonzero(eqn, values[1].entries)
        if not all(isinstance(x, Fixed) or x.sort == Sort.NUMBER for x in values):
            return super().combined(eqn, params, values, units)
        try:
            results = self._of_numbers(eqn, params, values, units)
        except Obstacle:
            constants = list(map(_as_fixed, values, eqn.invars))
            if not all(isinstance(x, Fixed) for x in constants):
                raise
            return self.calculated(eqn, params, constants, units)  # type: ignore[arg-type]
        for result, variable in zip(results, eqn.outvars, strict=True):
            require = _require_finite if is_floating(variable) else _require_fit
            for entry in result.entries.flat if isinstance(result, Algebraic) else ():
                require(eqn, entry, variable.aval.dtype)  # type: ignore[attr-defined]
        return results

    def _of_numbers(
        self,
        eqn: core.JaxprEqn,
        params: dict[str, Any],
        values: list[Any],
        units: PhysicalUnits | None,
    ) -> list[Value]:
        name = eqn.primitive.name
        is_whole = not is_floating(eqn.outvars[0])
        loses_part = name == "convert_element_type" and is_floating(eqn.invars[0])
        to_truth = eqn.outvars[0].aval.dtype == bool  # type: ignore[attr-defined]
        if name in _COMPARISONS or name == "is_finite":
            return [self._truths(eqn, values)]
        if is_whole and (name == "div" or loses_part or to_truth):
            raise fault_at(eqn, _NOT_RATIONAL)
        if operation := self._operation(eqn):
            entries = each(operation, *(self._numbers(eqn, value) for value in values))
            if not all(entry.is_finite is not False for entry in entries.flat):
                raise fault_at(eqn, "is not finite")
            return [Algebraic(entries, Sort.NUMBER)]
        if primitives.unknown_part(eqn):
            raise fault_at(eqn, _NOT_RATIONAL)
        try:
            return super().combined(eqn, params, values, units)
        except Obstacle:
            raise fault_at(eqn, _NOT_RATIONAL) from None

    def _truths(self, eqn: core.JaxprEqn, values: list[Value]) -> Fixed:
        """The result of a comparison. To be finite is to be less than infinity."""
        comparison = _COMPARISONS.get(eqn.primitive.name, operator.lt)
        left, *others = (self._numbers(eqn, value) for value in values)
        right = others[0] if others else np.array(sympy.oo)
        truths = each(functools.partial(_compared, eqn, comparison), left, right).astype(bool)
        if is_floating(eqn.invars[0]):
            each(functools.partial(_require_apart, eqn), left, right)
        return Fixed(truths, truths)

    def _operation(self, eqn: core.JaxprEqn) -> Callable[..., Expr] | None:
        """What an equation that is not linear does to each entry."""
        name = eqn.primitive.name

        def is_under(a: Expr, b: Expr) -> bool:
            """If not, it is over. Either way the two may be equal at some steps."""
            try:
                return _compared(eqn, operator.le, a, b)
            except Obstacle:
                return _compared(eqn, operator.lt, a, b)

        def least(a: Expr, b: Expr) -> Expr:
            return a if is_under(a, b) else b

        def most(a: Expr, b: Expr) -> Expr:
            return a if is_under(b, a) else b

        def power(base: Expr, exponent: Expr) -> Expr:
            of_horizon = base.has(HORIZON) and not base.has(STEPS) and exponent.is_Rational
            if not (of_horizon or (exponent.is_Integer and abs(exponent) <= 64)):
                raise fault_at(eqn, _NOT_RATIONAL)
            if exponent < 0:
                _require_nonzero(eqn, np.array(base))
            if not exponent.is_Integer and not _compared(eqn, operator.ge, base, sympy.S.Zero):
                raise fault_at(eqn, "is not a real number")
            return base**exponent

        exponent = _POWERS.get(name, sympy.Integer(eqn.params.get("y", 1)))
        operations: dict[str, Callable[..., Expr]] = {
            "min": least,
            "max": most,
            "abs": lambda a: most(a, -a),
            "clamp": lambda low, a, high: least(most(a, low), high),
            "pow": power,
            **dict.fromkeys(["integer_pow", *_POWERS], lambda base: power(base, exponent)),
        }
        return operations.get(name)

    def _numbers(self, eqn: core.JaxprEqn, value: Value) -> np.ndarray:
        if isinstance(value, Algebraic) and value.sort == Sort.NUMBER:
            return value.entries
        precise = self.fixed(eqn, value).precise.astype(float)
        if np.isnan(precise).any():
            raise fault_at(eqn, "is not finite")
        return each(lambda x: self.number(x) if np.isfinite(x) else sympy.sympify(x), precise)


def _compared(eqn: core.JaxprEqn, comparison: Any, left: Expr, right: Expr) -> bool:
    """Raises `Obstacle` unless the answer is the same at every step of the longest run."""
    for infinite in (left, -right):
        if infinite.is_infinite:
            return bool(comparison(infinite, 0))
    answer = _asked(eqn, functools.partial(decided, comparison), left - right, _LONGEST)
    if isinstance(answer, bool):
        return answer
    place = _place(left - right, answer)
    raise fault_at(eqn, f"changes at {place}, and one proof covers only steps that are alike")


def _asked(eqn: core.JaxprEqn, question: Callable[..., Any], formula: Expr, last: int) -> Any:
    """The answer about a formula, in whichever of t and the horizon it holds."""
    try:
        return question(formula, HORIZON if formula.has(HORIZON) else STEPS, last)
    except Undecided:
        raise fault_at(eqn, "depends on both t and the horizon") from None


def _place(formula: Expr, place: int) -> str:
    return f"T = {place:,}" if formula.has(HORIZON) else f"about t = {place + 1:,}"


def _require_nonzero(eqn: core.JaxprEqn, divisors: np.ndarray) -> None:
    if not all(_compared(eqn, operator.ne, x, sympy.S.Zero) for x in divisors.flat):
        raise fault_at(eqn, "divides by 0")


def _require_apart(eqn: core.JaxprEqn, left: Expr, right: Expr) -> None:
    """That rounding cannot decide a comparison of floats, as it does 1 + 1 / t > 1 in the end."""
    fixed = [side for side in (left, right) if side.is_number]
    is_counter = fixed and left.is_integer and right.is_integer and abs(fixed[0]) < 2**24
    if len(fixed) == 2 or is_counter or any(side.is_infinite for side in fixed):
        return
    dtype = eqn.invars[0].aval.dtype  # type: ignore[attr-defined]
    blur = _ROUNDINGS * rational(jnp.finfo(dtype).eps) * left
    if place := _asked(eqn, first_negative, (left - right) ** 2 - blur**2, _LONGEST):
        raise fault_at(
            eqn,
            f"compares numbers that {dtype} cannot tell apart from {_place(left - right, place)}: "
            "compare whole numbers, or use jnp.minimum or jnp.maximum",
        )


def _require_finite(eqn: core.JaxprEqn, entry: Expr, dtype: Any) -> None:
    """That a float which grows has not overflowed by the end of the longest run."""
    final = entry.xreplace(dict.fromkeys([STEPS, HORIZON], sympy.Integer(_LONGEST_SAFE)))
    if not entry.is_number and abs(final) > float(jnp.finfo(dtype).max):
        raise fault_at(eqn, f"overflows {dtype} within 2**31 steps")


def _require_fit(eqn: core.JaxprEqn, entry: Expr, dtype: Any) -> None:
    """That an integer does not wrap round."""
    limits = jnp.iinfo(dtype)
    rooms = int(limits.max) - entry, entry - int(limits.min)
    places = [_asked(eqn, first_negative, room, _LONGEST_SAFE) for room in rooms]
    if place := min(filter(None, places), default=None):
        raise fault_at(
            eqn,
            f"overflows {dtype} after about {place:,} steps: compute with floats, as in "
            "1.0 * oracle.t",
        )


_NOT_RATIONAL = "is not a rational function of t"

_ENTRYWISE = {
    *_COMPARISONS,
    *_POWERS,
    *("mul", "div", "dot_general", "square", "pow", "min", "max", "abs", "clamp", "oracle_prox"),
}


def _as_fixed(value: Value, variable: Any) -> Value:
    """An exact number that depends on nothing as a fixed one. Anything else stays."""
    if not (isinstance(value, Algebraic) and value.sort == Sort.NUMBER):
        return value
    if not all(entry.is_Rational for entry in value.entries.flat):
        return value
    precise = value.entries.astype(float)
    as_run = precise.astype(variable.aval.dtype)
    return Fixed(as_run, precise if is_floating(variable) else as_run)
