"""Proving from its jaxpr that a method is linear, and reading off its coefficients.

The method is traced in a symbolic dimension d, so it cannot depend on the dimension unseen. Each
vector is then held as its coefficients on the unknowns, along the axis that was d. Only operations
that are linear and treat all coordinates alike may touch that axis.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from jax.extend import core

from jaxconvex.core.devices import Target, tracing_for
from jaxconvex.core.jaxprs import CALLS, Term, carried, source_line, walk
from jaxconvex.core.precision import widen
from jaxconvex.core.retyping import Widening
from jaxconvex.methods.base import Method
from jaxconvex.running.driver import Run
from jaxconvex.worstcase import symbols
from jaxconvex.worstcase.combinations import MOST_UNKNOWNS, Combinations, Recorder, unit
from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.symbols import Obstacle

INLINED = CALLS | {"checkpoint", "custom_jvp_call", "custom_vjp_call", "remat2"}
"""Primitives whose value is that of the jaxpr that they hold."""

_EVERY = slice(None)
_LINEAR_IN = {
    **dict.fromkeys(["add", "add_any", "sub", "neg", "copy", "stop_gradient"], _EVERY),
    **dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "transpose", "slice"], _EVERY),
    **dict.fromkeys(["concatenate", "stack", "split", "unstack", "reduce_sum"], _EVERY),
    **dict.fromkeys(["convert_element_type", "optimization_barrier", "name"], _EVERY),
    **dict.fromkeys(["div", "dynamic_slice", "gather"], slice(1)),
    **dict.fromkeys(["scatter", "scatter-add"], slice(0, 3, 2)),
    "dynamic_update_slice": slice(2),
    "select_n": slice(1, None),
}
"""Primitives that are linear in these of their inputs together, when the others are fixed."""

_PRODUCTS = ("mul", "dot_general")

_ELEMENTWISE = {
    *("abs", "sign", "max", "min", "clamp", "square", "sqrt", "rsqrt", "pow", "integer_pow"),
    *("exp", "expm1", "log", "log1p", "tanh", "is_finite"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"),
}

_ALIKE = {*_LINEAR_IN, *_PRODUCTS, *_ELEMENTWISE}
"""Primitives that treat all coordinates alike, if they keep the axis d and do not index it."""

_INDICES_AND_UPDATE = {
    "gather": (1, None),
    "scatter": (1, 2),
    "scatter-add": (1, 2),
    "dynamic_update_slice": (None, 1),
}
"""Where these primitives take an array of indices, and the entries that they write."""

_MOST_TURNS = 10_000


class Vector(NamedTuple):
    """An array whose axis d holds coefficients. Any other array is the same on every problem."""

    coefficients: np.ndarray


class Programs(NamedTuple):
    """A method's three hooks as jaxprs. Each takes the start first, and the last two the state.

    Attributes:
        asked: Which of "beta", "risk_beta" and "mu" they read from the problem.
    """

    init: Any
    step: Any
    answer: Any
    asked: frozenset[str]


def trace(method: Method, family: ProblemClass, steps: int) -> Programs:
    """In float64 if the method allows it, so that its literals are not rounded."""
    # JAX keeps the first conversion of a NumPy array, which must be that of the user's own mode.
    as_run = _trace(method, family, steps)
    try:
        with jax.enable_x64():
            return _trace(widen(method), family, steps)
    except Obstacle:
        return as_run


def _trace(method: Method, family: ProblemClass, steps: int) -> Programs:
    vector = jax.ShapeDtypeStruct(export.symbolic_shape("d"), jnp.result_type(float))
    counter = jax.ShapeDtypeStruct((), jnp.int32)
    asked: set[str] = set()

    def run_from(w0: jax.Array) -> Run:
        return Run.of(symbols.StandIn.of(family, w0, asked.add), method, steps, None)

    def step(w0: jax.Array, state: Any, t: jax.Array) -> Any:
        run = run_from(w0)
        return run.method.step(state, run.oracle(t, symbols.a_draw() if method.sampling else None))

    def answer(w0: jax.Array, state: Any, t: jax.Array) -> Any:
        run = run_from(w0)
        return run.method.answer(state, run.oracle(t))

    try:
        with tracing_for(Target("symbols", plain=True)):
            init = jax.make_jaxpr(lambda w0: run_from(w0).begin().method, return_shape=True)
            first, state = init(vector)
            each, last = (jax.make_jaxpr(hook)(vector, state, counter) for hook in (step, answer))
            return Programs(first, each, last, frozenset(asked))
    except Obstacle:
        raise
    except Exception as error:  # A true fault in the method shows when it is run on an instance.
        if "needs key=" in str(error):
            raise Obstacle("the method draws random numbers of its own") from None
        cause = str(error).strip().splitlines()[0][:120] if str(error).strip() else repr(error)
        raise Obstacle(f"the method cannot be traced in an unknown dimension ({cause})") from None


def read(programs: Programs, steps: int, recorder: Recorder) -> Combinations:
    """Run the method on unknown vectors. Raises `Obstacle` if it is not linear."""
    reader, start = _Reader(recorder), Vector(unit(0))
    with jax.enable_x64():
        state = reader.run(programs.init, [start])
        for t in range(1, steps + 1):
            recorder.next_step()
            state = reader.run(programs.step, [start, *state, np.int32(t)])
        (answer,) = reader.run(programs.answer, [start, *state, np.int32(steps)])
    point = recorder.checked(_point(answer))
    recorder.query(point, drawn=False)
    return dataclasses.replace(recorder.run, answer=point).trimmed()


class _Reader(Widening):
    """Each value is a fixed array, a `Vector`, or the `Obstacle` that made it something else.

    An obstacle is raised only if it reaches the oracle or the answer.
    """

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(x64=True)
        self.recorder = recorder

    def run(self, program: Any, values: Sequence[Any]) -> list[Any]:
        avals = [v.aval for v in getattr(program, "jaxpr", program).invars]
        terms = [Term(value, aval) for value, aval in zip(values, avals, strict=True)]
        return [term.value for term in walk(program, terms, self._outputs, INLINED)]

    def parameter(self, value: Any) -> Any:
        if export.is_symbolic_dim(value):
            return MOST_UNKNOWNS
        if type(value) is tuple:
            return tuple(map(self.parameter, value))
        return super().parameter(value)

    def _outputs(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Any]:
        values, recorder = [x.value for x in inputs], self.recorder
        if eqn.primitive is symbols.query_p:
            gradient = recorder.query(_point(values[0]), drawn=eqn.params["drawn"])
            return [_at(eqn, "uses the value of the loss"), Vector(gradient)]
        if eqn.primitive is symbols.project_p:
            return [Vector(recorder.project(_point(values[0])))]
        if eqn.primitive is symbols.prox_p:
            return [Vector(recorder.prox(_point(values[0]), float(_fixed(eqn, values[1]))))]
        control: dict[str, Callable[..., list[Any]]] = {
            "cond": self._cond,
            "scan": self._scan,
            "while": self._while,
        }
        if eqn.primitive.name in control:
            return control[eqn.primitive.name](eqn, values)
        try:
            return self._computed(eqn, inputs)
        except Obstacle as obstacle:
            return [obstacle] * len(eqn.outvars)

    def _computed(self, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Any]:
        name, values = eqn.primitive.name, [x.value for x in inputs]
        if blocked := [value for value in values if isinstance(value, Obstacle)]:
            raise blocked[0]
        if not eqn.outvars:
            return []
        if name.startswith(("random_", "threefry", "rng_")) or name.endswith("callback"):
            raise _at(eqn, "is random, or outside JAX")
        _check_precision(eqn)
        _check_coordinates(eqn)
        if has_vector := any(isinstance(value, Vector) for value in values):
            _check_linear(eqn, values)
        arrays = [self._array(x) for x in inputs]
        results = map(np.asarray, self.apply(eqn, arrays))
        return list(map(Vector, results)) if has_vector else list(results)

    def _array(self, term: Term) -> Any:
        value = term.value.coefficients if isinstance(term.value, Vector) else term.value
        is_floating = jnp.issubdtype(term.aval.dtype, jnp.floating)
        return np.array(value, float if is_floating else term.aval.dtype)

    def _cond(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Any]:
        return self.run(eqn.params["branches"][int(_fixed(eqn, values[0]))], values[1:])

    def _while(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Any]:
        split = eqn.params["cond_nconsts"], eqn.params["cond_nconsts"] + eqn.params["body_nconsts"]
        for_test, for_body, carry = values[: split[0]], values[slice(*split)], values[split[1] :]
        for _ in range(_MOST_TURNS):
            if not _fixed(eqn, self.run(eqn.params["cond_jaxpr"], for_test + carry)[0]):
                return carry
            carry = self.run(eqn.params["body_jaxpr"], for_body + carry)
        raise _at(eqn, f"takes more than {_MOST_TURNS:,} turns")

    def _scan(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Any]:
        passed, length = carried(eqn), eqn.params["length"]
        if export.is_symbolic_dim(length) or length > _MOST_TURNS:
            raise _at(eqn, "loops over coordinates, or too often")
        fixed, carry = values[: passed.start], values[passed.start : passed.stop]
        for turn in range(length)[:: -1 if eqn.params["reverse"] else 1]:
            slices = [_row(value, turn) for value in values[passed.stop :]]
            carry = self.run(eqn.params["jaxpr"], fixed + carry + slices)[: len(carry)]
        return carry + [_at(eqn, "stacks its results")] * (len(eqn.outvars) - len(carry))


def _check_precision(eqn: core.JaxprEqn) -> None:
    """A proof is about exact arithmetic, from which anything below float32 is too far."""
    for dtype in (v.aval.dtype for v in eqn.outvars if hasattr(v.aval, "dtype")):
        if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
            raise _at(eqn, f"rounds to {dtype}")


def _check_coordinates(eqn: core.JaxprEqn) -> None:
    """Refuse an equation that reads the dimension, or tells one coordinate from another."""
    name = eqn.primitive.name
    shapes = [getattr(v.aval, "shape", ()) for v in (*eqn.invars, *eqn.outvars)]
    axes = [[str(size) for size in shape if export.is_symbolic_dim(size)] for shape in shapes]
    if name == "dim_as_value":
        raise _at(eqn, "reads the dimension")
    if not any(axes):
        return
    keeps_axis = all(found == ["d"] for found in axes[len(eqn.invars) :])
    keeps_axis &= all(found in ([], ["d"]) for found in axes)
    if name == "reshape":
        keeps_axis &= all(map(export.is_symbolic_dim, (shape[-1] for shape in shapes if shape)))
    indices, update = _INDICES_AND_UPDATE.get(name, (None, None))
    picks_coordinates = indices is not None and axes[indices]
    writes_some = update is not None and not axes[update]
    if not keeps_axis or picks_coordinates or writes_some:
        raise _at(eqn, "mixes coordinates, or tells them apart")
    if name not in _ALIKE:
        raise _at(eqn, "is not known to treat all coordinates alike")


def _check_linear(eqn: core.JaxprEqn, values: list[Any]) -> None:
    name, places = eqn.primitive.name, range(len(values))
    vectors = {i for i in places if isinstance(values[i], Vector)}
    if name in _PRODUCTS:
        linear = len(vectors) == 1
    else:
        moved = set(places[_LINEAR_IN[name]]) if name in _LINEAR_IN else set()
        linear = vectors <= moved and not any(np.any(values[i]) for i in moved - vectors)
    if not linear or not jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.floating):  # type: ignore[attr-defined]
        raise _at(eqn, "is not a fixed combination of vectors")


def _at(eqn: core.JaxprEqn, fault: str) -> Obstacle:
    name = "the step" if eqn.primitive is symbols.query_p else f"`{eqn.primitive.name}`"
    line = source_line(eqn)
    return Obstacle(f"{name} at {line} {fault}" if line else f"{name} {fault}")


def _point(value: Any) -> np.ndarray:
    if isinstance(value, Obstacle):
        raise value
    if not isinstance(value, Vector) or value.coefficients.ndim != 1:
        raise Obstacle("the method uses a fixed point of its own, such as the origin")
    return value.coefficients


def _fixed(eqn: core.JaxprEqn, value: Any) -> Any:
    if isinstance(value, Vector):
        raise _at(eqn, "depends on the problem")
    if isinstance(value, Obstacle):
        raise value
    return value


def _row(value: Any, index: int) -> Any:
    if isinstance(value, Obstacle):
        return value
    return Vector(value.coefficients[index]) if isinstance(value, Vector) else value[index]
