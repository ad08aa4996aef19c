"""Proving from its jaxprs that a method is linear, and reading off its coefficients.

An obstacle is a value like any other, and is raised only if it reaches the oracle or the answer.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.extend import core

from jaxconvex.core import units as unit_names
from jaxconvex.core.jaxprs import CALLS, Term, input_types, source_line, walk
from jaxconvex.core.loops import Loop
from jaxconvex.core.retyping import ROUNDINGS, Widening
from jaxconvex.core.units import LENGTH, PURE, SLOPE, Ledger, PhysicalUnits, fits_any_units
from jaxconvex.worstcase.combinations import Combinations, Obstacle, are_alike
from jaxconvex.worstcase.tracing import arithmetic, primitives, symbols
from jaxconvex.worstcase.tracing.coordinates import Coordinates
from jaxconvex.worstcase.tracing.dimensions import units_after
from jaxconvex.worstcase.tracing.programs import Programs
from jaxconvex.worstcase.tracing.recording import Recorder, unit
from jaxconvex.worstcase.tracing.values import (
    Combined,
    Fixed,
    Value,
    chosen_case,
    counter,
    may_hinge_on_rounding,
    row_of,
)

INLINED = CALLS | {"checkpoint", "custom_jvp_call", "custom_vjp_call", "remat2"}
"""Primitives whose value is that of the jaxpr that they hold."""

_CONTINUOUS = {
    *(primitives.KNOWN.keys() - ROUNDINGS),
    *("sin", "cos", "tan", "cosh", "sinh", "exp2", "cbrt", "logistic", "lgamma", "lu"),
    *("reduce_max", "reduce_min", "reduce_prod", "cummax", "cummin", "cumprod"),
}
"""Primitives whose floating results are worked out again, with all their digits."""

_OUTSIDE = ("random_", "threefry", "rng_", "platform_index", "axis_index", "ffi_", "pallas_")

_MOST_TURNS = 10_000


class Reading(NamedTuple):
    """What was read of a run.

    Attributes:
        path: Equal for runs that made the same operations and decisions.
        draw_steps: The number of the step, from 1, of each of the run's `noises`.
    """

    run: Combinations
    path: Hashable
    draw_steps: tuple[int, ...]


def read(
    programs: Programs, steps: int, recorder: Recorder, digits: dict[float, float], ledger: Ledger
) -> Reading:
    """Run the method on unknown vectors. Raises `Obstacle` if it is not linear.

    Args:
        digits: From `programs.lost_digits`.
        ledger: Is told of each sum or comparison of unlike units.
    """
    reader = _Reader(Coordinates(programs.weights), recorder, digits, ledger)
    given = [*reader.leaves(unit(0), LENGTH), counter(steps)]
    state = reader.run(programs.init, given)
    for t in range(1, steps + 1):
        recorder.next_step()
        state = reader.run(programs.step, [*given, counter(t), *state])
    answer = reader.run(programs.answer, [*given, counter(steps), *state])
    run = recorder.finished(reader.point(answer))
    return Reading(run, tuple(reader.path), tuple(recorder.draw_steps))


@dataclasses.dataclass
class _Reader:
    coordinates: Coordinates
    recorder: Recorder
    digits: dict[float, float]
    ledger: Ledger
    path: list[Hashable] = dataclasses.field(default_factory=list)

    def run(self, program: Any, values: Sequence[Any]) -> list[Value]:
        pairs = zip(values, input_types(program), strict=True)
        terms = [Term(value, aval) for value, aval in pairs]
        return list(map(self._value, walk(program, terms, self._outputs, INLINED)))

    def leaves(self, coefficients: np.ndarray, units: PhysicalUnits) -> list[Value]:
        """A combination of the unknowns, in the shape of the weights."""
        terms = np.append(coefficients, 0.0)
        shapes = self.coordinates.shapes
        return [Combined(terms.reshape(*[1] * len(shape), -1), units) for shape in shapes]

    def point(self, leaves: Sequence[Value]) -> np.ndarray:
        """The inverse of `leaves`, for a vector that is used as a point."""
        found = []
        for leaf in leaves:
            if isinstance(leaf, Obstacle):
                raise leaf
            if not isinstance(leaf, Combined):
                raise Obstacle("the method uses a fixed point of its own, such as the origin")
            self.ledger.common(LENGTH, leaf.units)
            found.append(leaf.precise.ravel()[:-1])
        if not all(are_alike(found[0], other) for other in found[1:]):
            raise Obstacle("the method treats the leaves of a pytree unequally")
        return found[0]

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
        values = list(map(self._value, inputs))
        self.path.append(eqn.primitive.name)
        if rule := _RULES.get(eqn.primitive.name):
            return rule(self, eqn, values)
        try:
            return self._computed(eqn, values)
        except Obstacle as obstacle:
            return [obstacle] * len(eqn.outvars)

    # The oracle

    def _query(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        gradient = self.recorder.query(self._asked(eqn, values), drawn=eqn.params["drawn"])
        return [_at(eqn, "uses the value of the loss"), *self.leaves(gradient, SLOPE)]

    def _project(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        return self.leaves(self.recorder.project(self._asked(eqn, values)), LENGTH)

    def _prox(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        size = _fixed(eqn, values[-1])
        if size.precise.ndim:
            raise _at(eqn, "takes a proximal step with several sizes")
        self.ledger.common(LENGTH / SLOPE, size.units)
        result = self.recorder.prox(self._asked(eqn, values[:-1]), float(size.precise))
        return self.leaves(result, LENGTH)

    def _penalty(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        return [_at(eqn, "uses the value of the penalty")]

    def _unprojected(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        fault = "the method reads problem.w0, which may lie off the domain: read problem.start"
        return [Obstacle(fault)] * len(values)

    def _asked(self, eqn: core.JaxprEqn, leaves: list[Value]) -> np.ndarray:
        if [v.aval.shape for v in eqn.invars[: len(leaves)]] != self.coordinates.shapes:  # type: ignore[attr-defined]
            raise _at(eqn, "asks about a point that is not shaped like the weights")
        return self.point(leaves)

    def _mark(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        number, is_literal = eqn.params["mark"].number, eqn.params["mark"].is_literal
        precise = np.asarray(unit_names.magnitude_of(number), float)
        units = unit_names.units_of(number)
        sources = frozenset({units or PURE} - {PURE})
        return [Fixed(_fixed(eqn, values[0]).as_run, precise, units, sources, is_literal)]

    # Control flow

    def _cond(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        branch = int(_fixed(eqn, values[0]).as_run)
        return self.run(eqn.params["branches"][branch], values[1:])

    def _while(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        loop = Loop.of(eqn, values)
        carry = loop.carry
        for _ in range(_MOST_TURNS):
            (test,) = self.run(loop.test, loop.test_constants + carry)
            goes_on = _fixed(eqn, test).as_run
            if goes_on.ndim:
                raise _at(eqn, "is several loops at once")
            if not goes_on:
                return carry
            carry = self.run(loop.body, loop.constants + carry)
        raise _at(eqn, f"takes more than {_MOST_TURNS:,} turns")

    def _scan(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        length = eqn.params["length"]
        if export.is_symbolic_dim(length) or length > _MOST_TURNS:
            raise _at(eqn, "loops over coordinates, or too often")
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
        if not rows or len(set(map(type, rows))) > 1 or isinstance(rows[0], Obstacle):
            blocked = (row for row in rows if isinstance(row, Obstacle))
            return next(blocked, _at(eqn, "stacks vectors and fixed numbers together"))
        precise = np.stack([row.precise for row in rows])
        units = self.ledger.common(*(row.units for row in rows))
        if isinstance(rows[0], Combined):
            return Combined(precise, units)
        sources = frozenset().union(*(row.sources for row in rows))
        return Fixed(np.stack([row.as_run for row in rows]), precise, units, sources)

    def _linear_solve(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        """Its value is that of its `solve`. The other three programs serve derivatives."""
        counts = eqn.params["const_lengths"]
        first = counts.matvec + counts.vecmat
        constants, right_side = values[first : first + counts.solve], values[sum(counts) :]
        return self.run(eqn.params["jaxprs"].solve, constants + right_side)

    # Everything else

    def _computed(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Value]:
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
        if any(isinstance(value, Combined) for value in values):
            return self._combined(eqn, params, values, units)
        return self._calculated(eqn, params, values, units)

    def _check(self, eqn: core.JaxprEqn, values: list[Value]) -> None:
        """Raise unless it is known to do the same in every run, and to every coordinate."""
        name = eqn.primitive.name
        if eqn.effects or "ref" in name.split("_"):
            raise _at(eqn, "has a side effect")
        if name.startswith(_OUTSIDE) or name.endswith("callback"):
            raise _at(eqn, "is random, or outside JAX")
        if name == "dim_as_value":
            raise _at(eqn, "reads the dimension")
        for dtype in (v.aval.dtype for v in eqn.outvars):  # type: ignore[attr-defined]
            if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
                raise _at(eqn, f"rounds to {dtype}")
            if jnp.issubdtype(dtype, jnp.complexfloating):
                raise _at(eqn, "works with complex numbers")
        touches = self.coordinates.are_touched_by(eqn)
        has_vector = any(isinstance(value, Combined) for value in values)
        if (touches or has_vector) and (part := primitives.unknown_part(eqn)):
            raise _at(eqn, part)
        if touches and not self.coordinates.are_kept_by(eqn):
            raise _at(eqn, "mixes coordinates, or tells them apart")

    def _combined(
        self,
        eqn: core.JaxprEqn,
        params: dict[str, Any],
        values: list[Any],
        units: PhysicalUnits | None,
    ) -> list[Value]:
        places = {i for i, value in enumerate(values) if isinstance(value, Combined)}
        is_floating = jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.floating)  # type: ignore[attr-defined]
        if not (is_floating and primitives.is_linear(eqn, places)):
            raise _at(eqn, "is not a fixed combination of vectors")
        arrays = [value.precise for value in values]
        results = arithmetic.on_vectors(eqn, _in_float64(params), arrays, places)
        if any(np.any(result[..., -1] != 0) for result in results):
            raise _at(eqn, "is not a fixed combination of vectors, or is not finite")
        return [Combined(result, units if result.any() else None) for result in results]

    def _calculated(
        self,
        eqn: core.JaxprEqn,
        params: dict[str, Any],
        values: list[Fixed],
        units: PhysicalUnits | None,
    ) -> list[Value]:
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


_RULES: dict[str, Callable[[_Reader, core.JaxprEqn, list[Value]], list[Value]]] = {
    symbols.query_p.name: _Reader._query,
    symbols.project_p.name: _Reader._project,
    symbols.prox_p.name: _Reader._prox,
    symbols.penalty_p.name: _Reader._penalty,
    symbols.unprojected_p.name: _Reader._unprojected,
    unit_names.mark_p.name: _Reader._mark,
    "cond": _Reader._cond,
    "while": _Reader._while,
    "scan": _Reader._scan,
    "custom_linear_solve": _Reader._linear_solve,
}


def _in_float64(params: dict[str, Any]) -> dict[str, Any]:
    with jax.enable_x64():
        return {name: Widening(x64=True).parameter(value) for name, value in params.items()}


def _at(eqn: core.JaxprEqn, fault: str) -> Obstacle:
    is_oracle = eqn.primitive.name.startswith("oracle_")
    name = "the step" if is_oracle else f"`{eqn.primitive.name}`"
    line = source_line(eqn)
    return Obstacle(f"{name} at {line} {fault}" if line else f"{name} {fault}")


def _fixed(eqn: core.JaxprEqn, value: Value) -> Fixed:
    if isinstance(value, Combined):
        raise _at(eqn, "depends on the problem")
    if isinstance(value, Obstacle):
        raise value
    return value
