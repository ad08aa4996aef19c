"""The one walk over a jaxpr. Every value remembers how it was made, for patterns to look back."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

CALLS = frozenset({"jit", "closed_call"})
"""Primitives that only call a jaxpr."""


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A value in a walk: an array when evaluating, or what is known of one when analysing.

    Attributes:
        varies: Whether it depends on the function's first argument.
        eqn: The equation that made it from `inputs`; None for an argument or a constant.
    """

    value: Any
    aval: Any
    varies: bool = False
    eqn: core.JaxprEqn | None = None
    inputs: tuple["Term", ...] = dataclasses.field(default=(), repr=False)

    @property
    def op(self) -> str | None:
        return self.eqn and self.eqn.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params if self.eqn else {}

    def of(self, *ops: str) -> tuple["Term", ...]:
        """The inputs if one of these primitives made it, else nothing."""
        return self.inputs if self.op in ops else ()

    def number(self) -> float | None:
        """Its value, if that is one number known while tracing."""
        if self.op == "broadcast_in_dim":
            return self.inputs[0].number()
        if self.op == "convert_element_type":
            number = self.inputs[0].number()
            return None if number is None else float(np.array(number).astype(self.aval.dtype))
        if isinstance(self.value, jax.core.Tracer) or self.varies or self.aval.shape:
            return None
        known = isinstance(self.value, int | float) or hasattr(self.value, "__array__")
        return float(self.value) if known and self.aval.dtype.kind != "c" else None


Apply = Callable[[core.JaxprEqn, tuple[Term, ...]], Sequence[Any]]


def walk(
    program: Any, arguments: Sequence[Term], apply: Apply, inline: Collection[str] = CALLS
) -> list[Term]:
    """The outputs of an open or closed jaxpr, with `apply` giving each equation's values."""
    jaxpr, consts = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    terms = {v: Term(c, v.aval) for v, c in zip(jaxpr.constvars, consts, strict=True)}
    terms.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Any) -> Term:
        return Term(atom.val, atom.aval) if isinstance(atom, core.Literal) else terms[atom]

    for eqn in jaxpr.eqns:
        inputs = tuple(map(read, eqn.invars))
        if eqn.primitive.name in inline:
            body = eqn.params.get("call_jaxpr", eqn.params.get("jaxpr"))
            outputs = walk(body, inputs, apply, inline)
        else:
            varies = any(x.varies for x in inputs)
            made = zip(apply(eqn, inputs), eqn.outvars, strict=True)
            outputs = [Term(value, v.aval, varies, eqn, inputs) for value, v in made]
        terms.update(zip(eqn.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def variables(program: Any, values: Sequence[Any]) -> list[Term]:
    """Terms for a jaxpr's arguments, all of which vary."""
    invars = getattr(program, "jaxpr", program).invars
    return [Term(x, v.aval, varies=True) for x, v in zip(values, invars, strict=True)]


def bind(eqn: core.JaxprEqn, values: Sequence[Any], **changed: Any) -> list[Any]:
    """Run an equation as JAX would, with some of its parameters changed."""
    params = eqn.primitive.get_bind_params({**eqn.params, **changed})
    with source_info_util.user_context(eqn.source_info.traceback), eqn.ctx.manager:
        result = eqn.primitive.bind(*values, **params)
    return result if eqn.primitive.multiple_results else [result]
