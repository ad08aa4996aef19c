"""A user's function as a value: traced once, with its own copy of whatever it closes over."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxconvex.core import arguments, devices
from jaxconvex.core.control import full_precision, standard_modes
from jaxconvex.core.derivatives import substituted
from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.generators import FROZEN, Watch
from jaxconvex.core.jaxprs import bind, equations, has_guarded_code
from jaxconvex.core.precision import as_written
from jaxconvex.core.retyping import Widening
from jaxconvex.core.struct import Struct, static


@dataclasses.dataclass(frozen=True)
class Trace:
    """A jaxpr of the closed-over arrays and then the arguments. Equal ones compute the same."""

    digest: bytes
    inputs: jax.tree_util.PyTreeDef
    outputs: jax.tree_util.PyTreeDef
    x64: bool
    jaxpr: Any = dataclasses.field(compare=False, repr=False)
    like: list[jax.ShapeDtypeStruct] = dataclasses.field(compare=False, repr=False)
    function: Callable[..., Any] = dataclasses.field(compare=False, repr=False)
    has_numbers_as_data: bool = False


class Traced(Struct):
    """What a function computed when `trace` was called on it.

    A global or an array that changes later has no effect. Its arrays are leaves, so a new closure
    over new arrays compiles nothing. Given float64 arguments, it computes in float64.
    """

    constants: list[Any]
    program: Trace = static()

    @property
    def function(self) -> Callable[..., Any]:
        """The user's own function."""
        return self.program.function

    @property
    def results(self) -> Any:
        """The shapes and types of what it returns."""
        avals = self.program.jaxpr.out_avals
        like = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        return jax.tree.unflatten(self.program.outputs, like)

    @property
    def is_guarded(self) -> bool:
        """Whether it must not be vmapped: see `has_guarded_code`."""
        return has_guarded_code(self.program.jaxpr)

    @property
    def has_loop(self) -> bool:
        """Whether it repeats something until a test is passed, as sampling by rejection does."""
        names = {eqn.primitive.name for eqn in equations(self.program.jaxpr)}
        return bool(names & {"while", "random_gamma"})

    @property
    def widest(self) -> int:
        """The entries of the largest array that it computes."""
        made = (v.aval for eqn in equations(self.program.jaxpr) for v in eqn.outvars)
        return max((getattr(aval, "size", 1) for aval in made), default=1)

    def __call__(self, *args: Any) -> Any:
        program = self.program
        leaves, structure = jax.tree.flatten(args)
        if structure != program.inputs or not all(map(_fits, leaves, program.like)):
            return as_written(program.function)(*args)
        values = [*self.constants, *leaves]
        types = [aval.dtype for aval in program.jaxpr.in_avals]
        if any(map(_is_wider, values, types)):
            results = Widening(program.x64).evaluate(program.jaxpr, values)
        else:
            cast = map(jnp.asarray, values, types)
            results = jax.core.eval_jaxpr(program.jaxpr.jaxpr, program.jaxpr.consts, *cast)
        return jax.tree.unflatten(program.outputs, map(jnp.asarray, results))

    def suited_to(self, *args: Any) -> "Traced":
        """Itself, or the function traced again if these arguments have other shapes or types."""
        leaves, structure = jax.tree.flatten(args)
        same = structure == self.program.inputs and list(map(type_of, leaves)) == self.program.like
        return self if same else trace(self.function, *args)

    def with_numbers_as_data(self) -> "Traced":
        """The same with its single floats as leaves too, so that new values compile nothing.

        A proof that holds for any data then knows nothing of them, not even their signs.
        """
        program, closed = self.program, self.program.jaxpr
        literals = [eqn.invars[i] for eqn in closed.jaxpr.eqns for i in _numbers_of(eqn)]
        if not literals:
            return self

        def of_numbers(numbers: list[Array], *inputs: Array) -> list[Array]:
            return _evaluated(closed, numbers, inputs)

        types = [_like(x.aval) for x in literals]
        with standard_modes(), devices.without_mesh():
            jaxpr = jax.make_jaxpr(of_numbers)(types, *map(_like, closed.in_avals))
            digest = fingerprint(jaxpr)
        program = dataclasses.replace(program, digest=digest, jaxpr=jaxpr, has_numbers_as_data=True)
        return Traced([*(float(x.val) for x in literals), *self.constants], program)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        program = self.program
        types = [(like.shape, like.dtype.name, like.weak_type) for like in program.like]
        places = jax.tree.unflatten(program.inputs, range(len(types)))
        return restore_traced, (
            program.function,
            places,
            types,
            program.x64,
            program.has_numbers_as_data,
        )


def trace(function: Callable[..., Any], *args: Any) -> Traced:
    """Trace a function at the shapes and types of these arguments."""
    leaves, inputs = jax.tree.flatten(args)
    like = list(map(type_of, leaves))

    def of_leaves(*leaves: Array) -> Any:
        return function(*jax.tree.unflatten(inputs, leaves))

    portable = devices.tracing_for(devices.target(), plain=True, in_lanes=False)
    with standard_modes(), devices.without_mesh(), full_precision(), portable:
        closed, shapes = _without_draws(function, of_leaves, like)
        constants = list(map(_own_copy, closed.consts, closed.jaxpr.constvars))
        # Single numbers stay in the program, where an exponent can be recognised as one.
        lifted = {i: c for i, c in enumerate(constants) if c.size > 1 or arguments.is_traced(c)}

        def of_constants(given: dict[int, Array], *leaves: Array) -> list[Array]:
            return jax.core.eval_jaxpr(closed.jaxpr, substituted(constants, given), *leaves)

        jaxpr = closed
        if constants:
            jaxpr = jax.make_jaxpr(of_constants)(jax.tree.map(type_of, lifted), *like)
        digest = fingerprint(jaxpr)
    outputs = jax.tree.structure(shapes)
    program = Trace(digest, inputs, outputs, jax.enable_x64.value, jaxpr, like, function)
    return Traced(list(lifted.values()), program)


def _without_draws(
    function: Callable[..., Any], of_leaves: Callable[..., Any], like: list[Any]
) -> tuple[Any, Any]:
    """The jaxpr and the shapes of its results, unless tracing would freeze a random draw."""
    (closed, shapes), draws = Watch(function).trace(of_leaves, *like)
    if draws:
        raise ValueError(
            f"{getattr(function, '__name__', 'this function')} {FROZEN}: draw from a key with "
            "jax.random, or make the draws beforehand"
        )
    return closed, shapes


def restore_traced(
    function: Callable[..., Any],
    places: Any,
    types: list[Any],
    x64: bool,
    has_numbers_as_data: bool = False,
) -> Traced:
    """What a pickle calls to open a `Traced`."""

    def at_place(place: int) -> jax.ShapeDtypeStruct:
        shape, dtype, weak = types[place]
        if dtype.startswith("key"):
            return jax.eval_shape(jax.random.key, 0)
        return jax.ShapeDtypeStruct(shape, dtype, weak_type=weak)

    with jax.enable_x64(x64):
        traced = trace(function, *jax.tree.map(at_place, places))
        return traced.with_numbers_as_data() if has_numbers_as_data else traced


def _numbers_of(eqn: core.JaxprEqn) -> list[int]:
    """The places of its inputs that are single finite floats. An exponent is not counted."""
    atoms = eqn.invars[:1] if eqn.primitive.name == "pow" else eqn.invars
    return [i for i, atom in enumerate(atoms) if _is_number(atom)]


def _is_number(atom: Any) -> bool:
    if not isinstance(atom, core.Literal) or np.ndim(atom.val):
        return False
    return jnp.issubdtype(atom.aval.dtype, jnp.floating) and math.isfinite(atom.val)  # type: ignore[attr-defined]


def _evaluated(closed: Any, numbers: list[Array], inputs: tuple[Array, ...]) -> list[Array]:
    """The outputs of a jaxpr, with these values in place of its numbers."""
    jaxpr, remaining = closed.jaxpr, iter(numbers)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        replaced = {i: next(remaining) for i in _numbers_of(eqn)}
        operands = substituted(list(map(read, eqn.invars)), replaced)
        values.update(zip(eqn.outvars, bind(eqn, operands), strict=True))
    return list(map(read, jaxpr.outvars))


def type_of(x: Any) -> jax.ShapeDtypeStruct:
    """The shape and type in which a value is traced."""
    return _like(x if isinstance(x, jax.ShapeDtypeStruct) else jax.typeof(x))


def _like(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _own_copy(constant: Any, variable: Any) -> Array:
    if not isinstance(constant, jax.Array):
        constant = np.array(constant, variable.aval.dtype)
    return arguments.owned(constant)


def _fits(leaf: Any, like: jax.ShapeDtypeStruct) -> bool:
    """Whether the traced program can take this argument, after a cast that loses nothing."""
    aval = jax.typeof(leaf)
    if aval.shape != like.shape:
        return False
    available = jax.dtypes.canonicalize_dtype(like.dtype, allow_extended_dtype=True) == like.dtype
    if jnp.issubdtype(like.dtype, jnp.floating):
        return available
    both_whole = all(jnp.issubdtype(x.dtype, jnp.integer) for x in (aval, like))
    return available and (aval.dtype == like.dtype or both_whole)


def _is_wider(value: Any, dtype: Any) -> bool:
    aval = jax.typeof(value)
    return aval.dtype == jnp.float64 and dtype == jnp.float32 and not aval.weak_type
