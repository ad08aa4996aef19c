"""Which operations choose between pieces of a function, and whether one of them met a tie."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.analysis import calls, patterns
from jaxconvex.core.jaxprs import Term, bind, walk

COMPARISONS = {"eq", "eq_to", "ge", "gt", "le", "le_to", "lt", "lt_to", "ne"}
EXTREMES = {"argmax", "argmin", "reduce_max", "reduce_min"}
NORMS = {"hypot", "kinks.l2_norm"}
ORDERINGS = {
    *("cummax", "cummin", "reduce_window_max", "reduce_window_min"),
    *("scatter-max", "scatter-min", "sort", "top_k"),
}
"""Operations that only move entries, as their order directs."""

_ENTRYWISE = {"abs", "clamp", "max", "min", "rem", "sign"}
_ROUNDINGS = {"ceil", "floor", "round"}
_CASTS = {"bitcast_convert_type", "call_hi_primitive", "convert_element_type"}
_ROOTS = {"cbrt", "pow", "sqrt"}
_SPECTRA = {"eigh", "svd"}
_OF_FLOATS = COMPARISONS | EXTREMES | NORMS | ORDERINGS | _ENTRYWISE | _ROOTS | _SPECTRA


def is_floating(aval: Any) -> bool:
    """Whether values of this type have derivatives."""
    return hasattr(aval, "dtype") and jnp.issubdtype(aval.dtype, jnp.inexact)


def _any_floating(variables: Sequence[Any]) -> bool:
    return any(is_floating(variable.aval) for variable in variables)


def is_staircase(eqn: core.JaxprEqn) -> bool:
    """Whether it rounds a floating input to whole numbers, truth values or places."""
    name = eqn.primitive.name
    is_discrete_cast = name in _CASTS and not _any_floating(eqn.outvars)
    rounds = is_discrete_cast or name in _ROUNDINGS
    return rounds and _any_floating(eqn.invars)


def can_tie(eqn: core.JaxprEqn) -> bool:
    """Whether it, or an operation inside it, chooses between pieces.

    A smooth function of a library has its own derivative, whatever it is made of.
    """
    is_custom = eqn.primitive.name == "custom_jvp_call"
    name = calls.operation(eqn)
    if name in _OF_FLOATS:
        return _any_floating(eqn.invars)
    if is_custom and not (calls.is_known_kink(eqn) or calls.is_foreign_rule(eqn)):
        return False
    bodies = core.jaxprs_in_params(eqn.params)
    return is_staircase(eqn) or any(can_tie(inner) for body in bodies for inner in body.eqns)


def met(eqn: core.JaxprEqn, inputs: Sequence[Term]) -> list[Array]:
    """Truth values, of which one is true if this operation meets a tie.

    Inside a loop or a branch, a tie is always taken to be met.
    """
    if not any(x.varies for x in inputs) or not can_tie(eqn):
        return []
    if calls.is_foreign_rule(eqn):  # Its rule is kept, so there is no tie to break.
        return []
    if eqn.primitive.name in calls.ALL_CALLS | {"kinks.maximum"}:
        return _met_inside(eqn, inputs)
    has_a_body = any(core.jaxprs_in_params(eqn.params))
    if has_a_body and eqn.primitive.name not in {"abs", *NORMS}:
        return [jnp.array(True)]
    term = Term(None, eqn.outvars[0].aval, varies=True, eqn=eqn, inputs=tuple(inputs))
    values = [lax.stop_gradient(x.value) for x in inputs]
    return [jnp.any(_ties_of(term, *values))]


def _met_inside(call: core.JaxprEqn, inputs: Sequence[Term]) -> list[Array]:
    found = []

    def apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
        found.extend(met(eqn, inputs))
        return bind(eqn, [x.value for x in inputs])

    arguments = [Term(lax.stop_gradient(x.value), x.aval, x.varies) for x in inputs]
    walk(calls.labelled(calls.body_of(call)), arguments, apply)
    return found


def _ties_of(term: Term, *values: Array) -> Array | bool:
    """For each entry of an operation's result, or for all of it, whether it is tied."""
    assert term.eqn
    x = values[0]
    if is_staircase(term.eqn):
        below = bind(term.eqn, nudged(term, -1))[0]
        above = bind(term.eqn, nudged(term, 1))[0]
        return below != above
    if term.op in COMPARISONS | {"max", "min"}:
        is_test_for_nan = term.inputs[0] is term.inputs[1]
        return False if is_test_for_nan else x == values[1]
    if term.op in EXTREMES:
        return _shared_extremes(x, term.params["axes"], largest=term.op.endswith("max"))
    if term.op in NORMS | {"rem"}:
        return bind(term.eqn, values)[0] == 0
    match term.op:
        case "abs" | "sign":
            return x == 0
        case "clamp":
            low, x, high = values
            return (x == low) | (x == high)
        case "cbrt" | "pow" | "sqrt":
            power = patterns.power(term)
            return False if power and power.exponent >= 1 else x == 0
        case "sort" if term.params["num_keys"] == 1:
            in_order = bind(term.eqn, values)[0]
            return jnp.diff(in_order, axis=term.params["dimension"]) == 0
        case "top_k":
            x = jnp.moveaxis(x, term.params.get("axis", -1), -1)
            with_runner_up = min(term.params["k"] + 1, x.shape[-1])
            largest, _ = lax.top_k(x, with_runner_up)
            return jnp.diff(largest) == 0
    return term.op in ORDERINGS


def _shared_extremes(x: Array, axes: Sequence[int], *, largest: bool) -> Array:
    x = lax.optimization_barrier(x if largest else -x)  # Both readers must see the same numbers.
    best = jnp.max(x, tuple(axes), keepdims=True, initial=-jnp.inf)
    return jnp.sum(x == best, tuple(axes)) > 1


def nudged(term: Term, *signs: Array | int | None) -> list[Array]:
    """A term's inputs, with those that vary moved by a unit of rounding towards these signs.

    One sign serves for all inputs.
    """

    def moved(x: Term, sign: Array | int | None) -> Array:
        if sign is None or not x.varies:
            return x.value
        if not jnp.issubdtype(x.aval.dtype, jnp.floating):
            return x.value
        limits = jnp.finfo(x.aval.dtype)
        value = lax.stop_gradient(x.value)
        unit = limits.eps * jnp.abs(value) + limits.tiny
        return value + sign * unit

    each = signs * len(term.inputs) if len(signs) == 1 else signs
    return list(map(moved, term.inputs, each))
