"""Calls of JAX's and this library's functions that a walk should see as one operation.

`labelled` gives each such call a primitive of its own, so that rules and patterns find it by name.
"""

import collections
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.typing import ArrayLike

from jaxconvex.core.jaxprs import (
    CALLS,
    Program,
    Term,
    bind,
    dependence,
    equations,
    map_bodies,
    opened,
)
from jaxconvex.maths import kinks

P = TypeVar("P", bound=Program)

ALL_CALLS = CALLS | {"checkpoint", "custom_jvp_call", "custom_vjp_call", "remat2"}
"""Primitives whose value is that of the jaxpr they hold, whatever their derivative is."""

_KINKS = {
    "absolute": "abs",
    "_maximum": "kinks.maximum",
    "_l2_norm": "kinks.l2_norm",
    "mark_kink": "kinks.mark_kink",
}
"""From a function of `kinks` to its label."""

_ONE_SIDED = {"positive_part", "relu", "relu6"}
_PIECEWISE = {"_maximum", "absolute", *_ONE_SIDED}
"""The functions with a custom derivative that are plain maxima, minima and absolute values."""

_BROADCASTS = {"broadcast_in_dim", "reshape", "squeeze", "transpose"}
"""What `vmap` and NumPy's broadcasting add to a function."""


class _Label(core.Primitive):
    """Another name for a primitive that calls a jaxpr. It runs as that primitive does."""

    multiple_results = True

    def __init__(self, name: str, primitive: core.Primitive) -> None:
        super().__init__(name)
        self.primitive = primitive

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        return self.primitive.get_bind_params(params)

    def bind(self, *values: Array, **params: Any) -> list[Array]:
        return self.primitive.bind(*values, **params)


_label = functools.cache(_Label)

SEALED = _Label("sealed", core.primitives.closed_call_p)
"""A call whose body a proof reads, but into which no pattern looks."""


def labelled(program: Program, inline: Collection[str] = CALLS) -> Program:
    """A program for `walk`, with a label on each known call that the walk will meet."""
    return _with_equations(program, [_labelled_equation(x, inline) for x in opened(program).eqns])


def _with_equations(program: P, eqns: list[core.JaxprEqn]) -> P:
    jaxpr = opened(program).replace(eqns=eqns)
    if isinstance(program, core.ClosedJaxpr):
        return cast(P, core.ClosedJaxpr(jaxpr, program.consts))
    return cast(P, jaxpr)


def _labelled_equation(eqn: core.JaxprEqn, inline: Collection[str]) -> core.JaxprEqn:
    name = operation(eqn)
    is_inlined = eqn.primitive.name in inline
    if is_inlined and name != "hypot":
        body = labelled(body_of(eqn), inline)
        return eqn.replace(params={**eqn.params, _body_parameter(eqn): body})
    if name == eqn.primitive.name:
        return eqn
    return eqn.replace(primitive=_label(name, eqn.primitive))


def operation(eqn: core.JaxprEqn) -> str:
    """The label of a known call, or else the name of the primitive."""
    name = eqn.primitive.name
    if name == "jit" and _is_hypot(eqn):
        return "hypot"
    if name == "custom_jvp_call" and _is_from_kinks(body_of(eqn)):
        return _KINKS.get(opened(body_of(eqn)).debug_info.func_name, name)
    return name


def _is_from_kinks(body: Program) -> bool:
    if opened(body).debug_info.func_filename != kinks.__file__:
        return False
    # A user's own rule around one of our functions inherits its name and file.
    return all(eqn.primitive.name != "custom_jvp_call" for eqn in equations(body))


def is_known_kink(eqn: core.JaxprEqn) -> bool:
    """Whether it is a kink of `jax.nn` or of `kinks`, whose rule only chooses a side at a tie."""
    if eqn.primitive.name != "custom_jvp_call" or is_foreign_rule(eqn):
        return False
    return opened(body_of(eqn)).debug_info.func_name in _PIECEWISE


def takes_one_side(eqn: core.JaxprEqn) -> bool:
    """Whether it is a known kink whose rule differs at a tie from that of the operations in it."""
    return is_known_kink(eqn) and opened(body_of(eqn)).debug_info.func_name in _ONE_SIDED


def is_foreign_rule(eqn: core.JaxprEqn) -> bool:
    """Whether it has a custom derivative that neither JAX nor this library wrote."""
    if eqn.primitive.name != "custom_jvp_call":
        return eqn.primitive.name == "custom_vjp_call"
    body = body_of(eqn)
    source = opened(body).debug_info
    module = _library_module(source.func_filename or "")
    if module is None:
        return True
    # A user's rule around a library's function inherits that function's name and file.
    function = getattr(module, source.func_name, None)
    is_public = function is not None and not source.func_name.startswith("_")
    if is_public and not isinstance(function, jax.custom_jvp):
        return True
    inner = (body_of(x) for x in equations(body) if x.primitive.name == "custom_jvp_call")
    return any(opened(x).debug_info.func_name == source.func_name for x in inner)


@functools.cache
def _library_module(filename: str) -> ModuleType | None:
    """The module of JAX or of this library that a file holds."""
    path = Path(filename).with_suffix("") if filename else Path()
    for package in (Path(jax.__file__).parent, Path(__file__).parents[1]):
        if path.is_relative_to(package):
            return sys.modules.get(".".join(path.relative_to(package.parent).parts))
    return None


def with_bodies(
    program: P,
    chosen: Callable[[core.JaxprEqn], bool],
    call: core.Primitive = core.primitives.closed_call_p,
) -> P:
    """A program in which the chosen custom derivatives are plain calls, inside loops too."""

    def parameter(value: Any) -> Any:
        return map_bodies(lambda body: with_bodies(body, chosen, call), value)

    def changed(eqn: core.JaxprEqn) -> core.JaxprEqn:
        if chosen(eqn):
            return eqn.replace(primitive=call, params={"call_jaxpr": parameter(body_of(eqn))})
        if eqn.primitive.name.startswith("custom_") or not any(map(chosen, inside(eqn))):
            return eqn
        return eqn.replace(params={name: parameter(value) for name, value in eqn.params.items()})

    return _with_equations(program, list(map(changed, opened(program).eqns)))


def inside(eqn: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """Every equation of the programs that an equation holds."""
    for body in core.jaxprs_in_params(eqn.params):
        yield from equations(body)


def _is_hypot(call: core.JaxprEqn) -> bool:
    body = body_of(call)
    source = opened(body).debug_info
    if source.func_name != "hypot" or (len(call.invars), len(call.outvars)) != (2, 1):
        return False
    if not Path(source.func_filename or "").is_relative_to(Path(jax.__file__).parent):
        return False
    # The derivatives of a function inherit its name and file, but not its arithmetic.
    number = jax.ShapeDtypeStruct((), jnp.float32)
    return _arithmetic(body) == _arithmetic(jax.make_jaxpr(jnp.hypot)(number, number))


def _arithmetic(program: Program) -> collections.Counter[str]:
    ignored = ALL_CALLS | _BROADCASTS | {"convert_element_type", "pvary"}
    names = (eqn.primitive.name for eqn in equations(program))
    return collections.Counter(name for name in names if name not in ignored)


def body_of(call: core.JaxprEqn) -> Program:
    return call.params[_body_parameter(call)]


def _body_parameter(call: core.JaxprEqn) -> str:
    return "call_jaxpr" if "call_jaxpr" in call.params else "jaxpr"


def in_result_shape(call: Term, position: int, value: ArrayLike) -> Array:
    """An array shaped like one argument of a call, broadcast and summed as that argument is.

    Under `vmap` only the body of a call tells which of its axes correspond.
    """
    assert call.eqn
    term = dependence(body_of(call.eqn), position, ALL_CALLS)[0]
    path = []
    while term.eqn:
        path.append((term.eqn, term.aval.shape))
        term = next(x for x in term.inputs if x.varies)
    for eqn, shape in reversed(path):
        if eqn.primitive.name in _BROADCASTS | {"reduce_sum"}:
            (value,) = bind(eqn, [value])
        elif jnp.shape(value) != shape:
            value = jnp.broadcast_to(value, shape)
    return jnp.asarray(value)


def hypot_operands(hypot: Term) -> list[Array]:
    """The values of the two arguments of `hypot`, in the shape and type of its result."""
    values = [jnp.asarray(x.value, hypot.aval.dtype) for x in hypot.inputs]
    return [in_result_shape(hypot, position, value) for position, value in enumerate(values)]
