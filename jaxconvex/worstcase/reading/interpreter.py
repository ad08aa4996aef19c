"""Running a jaxpr on unknown vectors, for as long as what it does to them is positively known.

An obstacle is a value like any other, and is raised only if it reaches something that is needed.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.extend import core

from jaxconvex.core import units as unit_names
from jaxconvex.core.jaxprs import INLINED, Term, input_types, source_line, walk
from jaxconvex.core.loops import Loop
from jaxconvex.core.retyping import ROUNDINGS, Widening
from jaxconvex.core.units import PURE, Ledger, PhysicalUnits, fits_any_units
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading import algebra, arithmetic, primitives
from jaxconvex.worstcase.reading.coordinates import Coordinates
from jaxconvex.worstcase.reading.dimensions import units_after
from jaxconvex.worstcase.reading.values import (
    Algebraic,
    Fixed,
    Sort,
    Value,
    chosen_case,
    is_a,
    may_hinge_on_rounding,
    row_of,
)
from jaxconvex.worstcase.sdp.forms import Number

_CONTINUOUS = {
    *(primitives.KNOWN.keys() - ROUNDINGS),
    *("sin", "cos", "tan", "cosh", "sinh", "exp2", "cbrt", "logistic", "lgamma", "lu"),
    *("reduce_max", "reduce_min", "reduce_prod", "cummax", "cummin", "cumprod"),
}
"""Primitives whose floating results are worked out again, with all their digits."""

_OUTSIDE = ("random_", "threefry", "rng_", "platform_index", "axis_index", "ffi_", "pallas_")

_MOST_TURNS = 10_000

Rule = Callable[[core.JaxprEqn, list[Value]], list[Value]]


@dataclasses.dataclass
class Interpreter:
    """Knows arithmetic and control flow. A subclass adds `rules` for the oracle.

    Attributes:
        digits: From float32 literals to the numbers that were written.
        ledger: Is told of each sum or comparison of unlike units.
        reads_forms: Whether vectors may be multiplied together, as in a quantity.
        path: Equal for runs that made the same operations and decisions.
    """

    coordinates: Coordinates
    digits: dict[float, float] = dataclasses.field(default_factory=dict)
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    reads_forms: bool = False
    path: list[Hashable] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.rules: dict[str, Rule] = {
            unit_names.mark_p.name: self.marked,
            "cond": self._cond,
            "while": self._while,
            "scan": self._scan,
            "custom_linear_solve": self._linear_solve,
        }

    def run(self, program: Any, values: Sequence[Any]) -> list[Value]:
        """The outputs of a jaxpr."""
        pairs = zip(values, input_types(program), strict=True)
        terms = [Term(value, aval) for value, aval in pairs]
        outputs = walk(program, terms, self._outputs, INLINED, is_opaque=self.is_opaque)
        return list(map(self._value, outputs))

    def is_opaque(self, eqn: core.JaxprEqn) -> bool:
        """Whether a call has a rule of its own, in place of being opened."""
        return False

    def number(self, number: float) -> Number:
        """What a float stands for, where it meets an unknown."""
        return number

    def prepared(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        """The inputs of an equation, as its rule takes them."""
        return values

    def _value(self, term: Term) -> Value:
        """A term that is not yet one of ours is a literal, or an array that was closed over."""
        if isinstance(term.value, Value):
            return term.value
        is_numeric = any(jnp.issubdtype(term.aval.dtype, kind) for kind in (jnp.number, jnp.bool))
        if not (term.known and is_numeric and isinstance(term.aval, jax.core.ShapedArray)):
            return Obstacle("the method holds a random key, a reference or a traced value")
        as_run = precise = np.array(term.value, term.aval.dtype)
        if jnp.issubdtype(as_run.dtype, jnp.floating):
            written = [self.digits.get(number, number) for number in as_run.ravel().tolist()]
            precise = np.array(written, float).reshape(as_run.shape)
        return Fixed(as_run, precise, None if fits_any_units(precise) else PURE, is_literal=True)

    def _outputs(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Value]:
        values = self.prepared(eqn, list(map(self._value, inputs)))
        self.path.append(eqn.primitive.name)
        if rule := self.rules.get(eqn.primitive.name):
            return rule(eqn, values)
        try:
            return self.computed(eqn, values)
        except Obstacle as obstacle:
            return [Obstacle(str(obstacle))] * len(eqn.outvars)

    def marked(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        """A number of the method's or the class's, with all its digits and its units."""
        number, is_literal = eqn.params["mark"].number, eqn.params["mark"].is_literal
        precise = np.asarray(unit_names.magnitude_of(number), float)
        units = unit_names.units_of(number)
        sources = frozenset({units or PURE} - {PURE})
        return [Fixed(self.fixed(eqn, values[0]).as_run, precise, units, sources, is_literal)]

    def fixed(self, eqn: core.JaxprEqn, value: Value) -> Fixed:
        """A value that must be the same in every run."""
        if isinstance(value, Algebraic):
            raise fault_at(eqn, "depends on the problem")
        if isinstance(value, Obstacle):
            raise value
        return value

    # Control flow

    def _cond(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        branch = int(self.fixed(eqn, values[0]).as_run)
        return self.run(eqn.params["branches"][branch], values[1:])

    def _while(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        loop = Loop.of(eqn, values)
        carry = loop.carry
        for _ in range(_MOST_TURNS):
            (test,) = self.run(loop.test, loop.test_constants + carry)
            goes_on = self.fixed(eqn, test).as_run
            if goes_on.ndim:
                raise fault_at(eqn, "is several loops at once")
            if not goes_on:
                return carry
            carry = self.run(loop.body, loop.constants + carry)
        raise fault_at(eqn, f"takes more than {_MOST_TURNS:,} turns")

    def _scan(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        length = eqn.params["length"]
        if export.is_symbolic_dim(length) or length > _MOST_TURNS:
            raise fault_at(eqn, "loops over coordinates, or too often")
        loop = Loop.of(eqn, values)
        carry = loop.carry
        turns = {}
        for turn in reversed(range(length)) if eqn.params["reverse"] else range(length):
            rows = [row_of(value, turn) for value in loop.sliced]
            results = self.run(loop.body, loop.constants + carry + rows)
            carry, turns[turn] = results[: len(carry)], results[len(carry) :]
        places = range(len(eqn.outvars) - len(carry))
        return carry + [self._stacked(eqn, [turns[t][i] for t in range(length)]) for i in places]

    def _stacked(self, eqn: core.JaxprEqn, rows: list[Any]) -> Value:
        if blocked := [row for row in rows if isinstance(row, Obstacle)]:
            return Obstacle(str(blocked[0]))
        if len({getattr(row, "sort", None) for row in rows}) != 1:
            return fault_at(eqn, "stacks vectors and fixed numbers together")
        units = self.ledger.common(*(row.units for row in rows))
        if isinstance(rows[0], Algebraic):
            return Algebraic(np.stack([row.entries for row in rows]), rows[0].sort, units)
        as_run = np.stack([row.as_run for row in rows])
        precise = np.stack([row.precise for row in rows])
        return Fixed(as_run, precise, units, frozenset().union(*(row.sources for row in rows)))

    def _linear_solve(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        """Its value is that of its `solve`. The other three programs serve derivatives."""
        counts = eqn.params["const_lengths"]
        first = counts.matvec + counts.vecmat
        constants, right_side = values[first : first + counts.solve], values[sum(counts) :]
        return self.run(eqn.params["jaxprs"].solve, constants + right_side)

    # Everything else

    def computed(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Value]:
        """The outputs of an equation that has no rule. Raises `Obstacle` if they are not known."""
        name = eqn.primitive.name
        if not eqn.outvars:
            return []
        self._check(eqn, values)
        if name in arithmetic.UNCHANGED:
            return values
        if name == "select_n" and (chosen := chosen_case(values)) is not None:
            return [chosen]
        for value in values:
            if isinstance(value, Obstacle):
                raise value
        params = {k: self.coordinates.with_one_coordinate(v) for k, v in eqn.params.items()}
        last = values[-1] if values else None
        is_number = isinstance(last, Fixed) and last.precise.size == 1 and last.units is not None
        exponent = last.precise.item() if is_number else None  # type: ignore[union-attr]
        units = units_after(eqn, [value.units for value in values], exponent, self.ledger)
        if any(isinstance(value, Algebraic) for value in values):
            return self.combined(eqn, params, values, units)
        return self.calculated(eqn, params, values, units)

    def _check(self, eqn: core.JaxprEqn, values: list[Value]) -> None:
        """Raise unless it is known to do the same in every run, and to every coordinate."""
        name = eqn.primitive.name
        if eqn.effects or "ref" in name.split("_"):
            raise fault_at(eqn, "has a side effect")
        if name.startswith(_OUTSIDE) or name.endswith("callback"):
            raise fault_at(eqn, "is random in a way that is not known, or outside JAX")
        if name == "dim_as_value":
            raise fault_at(eqn, "reads the dimension")
        for dtype in (v.aval.dtype for v in eqn.outvars):  # type: ignore[attr-defined]
            if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
                raise fault_at(eqn, f"rounds to {dtype}")
            if jnp.issubdtype(dtype, jnp.complexfloating):
                raise fault_at(eqn, "works with complex numbers")
        touches = self.coordinates.are_touched_by(eqn)
        has_unknown = any(isinstance(x, Algebraic) and x.sort != Sort.NUMBER for x in values)
        if (touches or has_unknown) and (part := primitives.unknown_part(eqn)):
            raise fault_at(eqn, part)
        if touches and any(is_a(sort, x) for x in values for sort in (Sort.FORM, Sort.NORM)):
            raise fault_at(eqn, self._nonlinear)
        if touches and not (self.coordinates.are_kept_by(eqn) or self._is_inner(eqn, values)):
            blocked = (value for value in values if isinstance(value, Obstacle))
            fault = fault_at(eqn, "mixes coordinates, or tells them apart")
            raise next(blocked, fault) if self.reads_forms else fault

    def _is_inner(self, eqn: core.JaxprEqn, values: list[Value]) -> bool:
        """Whether it sums products of vectors into inner products."""
        sorts = [getattr(value, "sort", None) for value in values]
        are_products = sorts in ([Sort.PRODUCTS], [Sort.VECTOR, Sort.VECTOR])
        return self.reads_forms and are_products and self.coordinates.are_summed_by(eqn)

    @property
    def _nonlinear(self) -> str:
        if self.reads_forms:
            return "is not linear in values and inner products, or is not finite"
        return "is not a fixed combination of vectors, or is not finite"

    def combined(
        self,
        eqn: core.JaxprEqn,
        params: dict[str, Any],
        values: list[Any],
        units: PhysicalUnits | None,
    ) -> list[Value]:
        """The outputs of an equation that has an algebraic input."""
        try:
            results, sort = algebra.applied(eqn, _in_float64(params), values, self.number)
        except algebra.NotLinear:
            raise fault_at(eqn, self._nonlinear) from None
        may_be_whole = sort in (Sort.NUMBER, Sort.KEY)
        is_product = sort == Sort.PRODUCTS and not self.reads_forms
        if is_product or not (may_be_whole or algebra.is_floating(eqn.outvars[0])):
            raise fault_at(eqn, self._nonlinear)
        if sort == Sort.PRODUCTS and self._is_inner(eqn, values):
            sort = Sort.FORM
        made = [Algebraic(entries, sort, units) for entries in results]
        return [Algebraic(x.entries, sort, None) if algebra.is_zero(x) else x for x in made]

    def calculated(
        self,
        eqn: core.JaxprEqn,
        params: dict[str, Any],
        values: list[Fixed],
        units: PhysicalUnits | None,
    ) -> list[Value]:
        """The outputs of an equation whose inputs are all fixed."""
        name = eqn.primitive.name
        sources = frozenset().union(*(value.sources for value in values))
        is_literal = all(value.is_literal for value in values)
        as_run = precise = arithmetic.on_numbers(eqn, params, [value.as_run for value in values])
        if name == "div" and values[1].is_literal and not is_literal:
            as_run = arithmetic.divided_by_literal(values[0].as_run, values[1].as_run, as_run)
        if name in _CONTINUOUS and jnp.issubdtype(as_run[0].dtype, jnp.floating):
            arrays = [value.precise for value in values]
            precise = arithmetic.on_numbers(eqn, _in_float64(params), arrays)
        elif any(jnp.issubdtype(value.as_run.dtype, jnp.floating) for value in values):
            self.path += [result.tobytes() for result in as_run]
            if may_hinge_on_rounding(name, values):
                self.path += [value.as_run.tobytes() for value in values]
                for source in sources:  # At another scale, they are rounded in another way.
                    self.ledger.drop(source)
            sources = frozenset()
        results: list[Value] = []
        for narrow, wide in zip(as_run, precise, strict=True):
            wide = wide.astype(float) if jnp.issubdtype(wide.dtype, jnp.floating) else wide
            own_units = None if fits_any_units(wide) else units
            results.append(Fixed(narrow, wide, own_units, sources, is_literal))
        return results


def _in_float64(params: dict[str, Any]) -> dict[str, Any]:
    if not any(value is not None for value in params.values()):
        return params
    with jax.enable_x64():
        return {name: Widening(x64=True).parameter(value) for name, value in params.items()}


def fault_at(eqn: core.JaxprEqn, fault: str) -> Obstacle:
    """What is wrong with an equation, with the line of the user's code that made it."""
    is_oracle = eqn.primitive.name.startswith("oracle_")
    name = "the step" if is_oracle else f"`{eqn.primitive.name}`"
    line = source_line(eqn)
    return Obstacle(f"{name} at {line} {fault}" if line else f"{name} {fault}")
