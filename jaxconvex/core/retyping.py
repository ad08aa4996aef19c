"""Running a traced program on values of another type: wider floats, or one for each shard."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core, source_info_util

from jaxconvex.core import devices
from jaxconvex.core.derivatives import nonzero, partial_jvp
from jaxconvex.core.jaxprs import Program, bind, input_types, map_bodies, opened, retraced
from jaxconvex.core.randomness import IN_LOSS

ROUNDINGS = frozenset({"floor", "ceil", "round", "sign", "rem"})
"""Primitives whose floating result jumps, so that one digit of the input can decide it."""

_CALLS = {
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "eval_jaxpr": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
"""Primitives that can be replaced by the jaxpr in this parameter."""


class Retyping(abc.ABC):
    """An interpreter that gives every value of a program a new type."""

    @abc.abstractmethod
    def lift(self, x: Any) -> Array:
        """A value in the new type."""

    @abc.abstractmethod
    def original(self, x: Any) -> jax.ShapeDtypeStruct:
        """The type in which an argument is traced."""

    @abc.abstractmethod
    def home(self) -> Any:
        """The context in which the program is traced."""

    def __call__(self, f: Callable[..., Any], *args: Any) -> Any:
        """`f(*args)`, traced in the original types and run in the new ones."""
        like = jax.tree.map(self.original, args)
        with self.home(), devices.tracing_for(devices.target(), plain=True):
            program, shapes = jax.make_jaxpr(lambda *a: f(*a), return_shape=True)(*like)
        results = self.evaluate(program, jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    def evaluate(self, program: Any, arguments: Sequence[Any]) -> list[Array]:
        """The outputs of an open or closed jaxpr."""
        jaxpr = opened(program)
        constants = map(copied, getattr(program, "consts", ()))
        values = dict(zip(jaxpr.constvars, constants, strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                aval: Any = atom.aval
                return self.lift(np.asarray(atom.val, aval.dtype))
            value = values[atom]
            return value if isinstance(value, jax.Ref) else self.lift(value)

        for eqn in jaxpr.eqns:
            with source_info_util.user_context(eqn.source_info.traceback):
                results = self.apply(eqn, list(map(read, eqn.invars)))
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def apply(self, eqn: core.JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        """The outputs of one equation."""
        name = eqn.primitive.name
        if name in _CALLS:
            return self.evaluate(eqn.params[_CALLS[name]], inputs)
        if name in ("custom_jvp_call", "custom_vjp_call"):
            return self._with_its_rule(eqn)(*inputs)
        changed = {key: self.parameter(value) for key, value in eqn.params.items()}
        results = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(changed))
        return results if eqn.primitive.multiple_results else [results]

    def parameter(self, value: Any) -> Any:
        """A primitive's parameter. The bodies of loops and branches are retyped in their turn."""
        return map_bodies(self._retyped, value)

    def _retyped(self, body: Program) -> Program:
        if any(isinstance(aval, jax.ref.AbstractRef) for aval in input_types(body)):
            raise TypeError("a loop or a branch cannot take a jax.new_ref here: give it an array")
        lifting = jax.make_jaxpr(lambda *xs: list(map(self.lift, xs)))
        types = lifting(*input_types(body)).out_avals
        return retraced(body, lambda *xs: self.evaluate(body, xs), types)

    def _with_its_rule(self, eqn: core.JaxprEqn) -> Callable[..., list[Array]]:
        """A function with a custom derivative, whose rule is retyped when it is first needed."""

        def original_jvp(inputs: list[Array], moving: dict[int, Array]) -> Any:
            inputs = _in_own_types(eqn, inputs)
            moving = {i: dx.astype(inputs[i].dtype) for i, dx in moving.items()}
            outputs, tangents = partial_jvp(functools.partial(bind, eqn), inputs, moving)
            return outputs, [None if dy.dtype == jax.float0 else dy for dy in tangents]

        def rule(inputs: Sequence[Array], tangents: Sequence[Array]) -> Any:
            outputs, changes = self(original_jvp, list(inputs), nonzero(tangents))
            pairs = zip(outputs, changes, strict=True)
            return outputs, [np.zeros(y.shape, jax.float0) if dy is None else dy for y, dy in pairs]

        function = jax.custom_jvp(lambda *xs: self.evaluate(eqn.params["call_jaxpr"], xs))
        function.defjvp(rule, symbolic_zeros=True)
        return function


class Widening(Retyping):
    """float32 becomes float64. Use it in 64-bit mode; `x64` is the mode of the original."""

    def __init__(self, x64: bool) -> None:
        self.x64 = x64

    def lift(self, x: Any) -> Array:
        x = x if isinstance(x, jax.Array) else jnp.asarray(x)
        return x.astype(jnp.float64) if x.dtype == jnp.float32 else x

    def original(self, x: Any) -> jax.ShapeDtypeStruct:
        aval = jax.typeof(x)
        with self.home():
            dtype = jax.dtypes.canonicalize_dtype(aval.dtype, allow_extended_dtype=True)
        return jax.ShapeDtypeStruct(aval.shape, dtype, weak_type=aval.weak_type)

    def home(self) -> Any:
        return jax.enable_x64(self.x64)

    def evaluate(self, program: Any, arguments: Sequence[Any]) -> list[Array]:
        types = [aval.dtype for aval in input_types(program)]
        cast = [
            jnp.asarray(x, dtype) if jnp.issubdtype(dtype, jnp.integer) else x
            for x, dtype in zip(arguments, types, strict=True)
        ]
        return super().evaluate(program, cast)

    def apply(self, eqn: core.JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        if _has_fixed_width(eqn):
            return bind(eqn, _in_own_types(eqn, inputs))
        return super().apply(eqn, inputs)

    def parameter(self, value: Any) -> Any:
        if isinstance(value, np.dtype) and value == np.float32:
            return np.dtype(np.float64)
        return super().parameter(value)


class WideningOfSteps(Widening):
    """For a method's code, which must take the branches that it takes in float32.

    In float32, 4 / 5 < 0.8 is false. With only the quotient widened, it is true. So each number
    that is computed from a counter is also computed in float32, and that copy makes the decisions.
    """

    def __init__(self, x64: bool) -> None:
        super().__init__(x64)
        self._pairs: dict[int, tuple[Array, Array]] = {}

    def apply(self, eqn: core.JaxprEqn, inputs: list[Array]) -> Sequence[Array]:
        if IN_LOSS in str(eqn.source_info.name_stack):
            return Widening(self.x64).apply(eqn, inputs)
        wide = super().apply(eqn, inputs)
        if not self._follows_a_counter(eqn, inputs):
            return wide
        narrow = bind(eqn, list(map(self._narrow, inputs, eqn.invars)))
        if eqn.primitive.name in ROUNDINGS or narrow[0].dtype != jnp.float32:
            return list(map(self.lift, narrow))
        self._pairs |= {id(x): (x, copy) for x, copy in zip(wide, narrow, strict=True)}
        return wide

    def _follows_a_counter(self, eqn: core.JaxprEqn, inputs: list[Array]) -> bool:
        if eqn.effects or _has_fixed_width(eqn) or any(core.jaxprs_in_params(eqn.params)):
            return False
        is_cast = eqn.primitive.name == "convert_element_type"
        if is_cast and jnp.issubdtype(inputs[0].dtype, jnp.integer):
            return eqn.params["new_dtype"] == np.float32
        unpaired = [x for x in inputs if id(x) not in self._pairs]
        reads_an_array = any(x.ndim > 0 and x.dtype == jnp.float64 for x in unpaired)
        return len(unpaired) < len(inputs) and not reads_an_array

    def _narrow(self, x: Array, variable: Any) -> Array:
        if id(x) in self._pairs:
            return self._pairs[id(x)][1]
        return x.astype(variable.aval.dtype) if x.dtype == jnp.float64 else x


class Varying(Retyping):
    """Inside `shard_map`, every value differs between shards, so that loops' types agree."""

    def __init__(self, axes: frozenset[str]) -> None:
        self.axes = axes

    def lift(self, x: Any) -> Array:
        return lax.pcast(jnp.asarray(x), tuple(self.axes - varying_axes([x])), to="varying")

    def original(self, x: Any) -> jax.ShapeDtypeStruct:
        aval = jax.typeof(x)
        return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)

    def home(self) -> Any:
        return devices.without_mesh()


def varying_axes(leaves: Sequence[Any]) -> frozenset[str]:
    """The axes of an enclosing `shard_map` along which some leaf differs."""
    tracers = [jax.typeof(leaf) for leaf in leaves if isinstance(leaf, jax.core.Tracer)]
    return frozenset().union(*(aval.manual_axis_type.varying for aval in tracers))


def copied(constant: Any) -> Any:
    """JAX remembers a NumPy array's first conversion, whatever the mode, so this is a new one."""
    if isinstance(constant, jax.Ref):
        raise TypeError(
            "this function closes over a jax.new_ref, which every run would share: keep its value "
            "in the method's state"
        )
    is_numpy = not isinstance(constant, jax.Array)
    return np.array(constant) if is_numpy else constant


def _in_own_types(eqn: core.JaxprEqn, inputs: Sequence[Array]) -> list[Array]:
    """An equation's inputs, in the types for which it was traced."""
    types: list[Any] = [variable.aval for variable in eqn.invars]
    return [x.astype(aval.dtype) for x, aval in zip(inputs, types, strict=True)]


def _has_fixed_width(eqn: core.JaxprEqn) -> bool:
    """Whether it reads bits, calls code outside JAX, or works on complex numbers."""
    name = eqn.primitive.name
    fixed = ("bitcast_convert_type", "custom_lin", "ffi_call", "pallas_call", "callback")
    types = [getattr(v.aval, "dtype", None) for v in (*eqn.invars, *eqn.outvars)]
    is_complex = name not in _CALLS and np.dtype(np.complex64) in types
    return name.endswith(fixed) or is_complex
