"""Evaluate a function's jaxpr with rules whose derivatives at the kinks are subgradients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.analysis import patterns
from jaxconvex.core.jaxprs import Term, bind, carried, walk
from jaxconvex.core.trees import PyTree, total
from jaxconvex.maths import kinks


def safe(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f(w, *args)` with the same value, and a derivative in w that is right at the kinks.

    Where there is no subgradient, as for -sqrt(w) at 0, the derivative is not finite.
    """

    def evaluate(w: PyTree, *args: Any, **kwargs: Any) -> Any:
        program, shapes = jax.make_jaxpr(lambda w: f(w, *args, **kwargs), return_shape=True)(w)
        leaves = jax.tree.leaves(w)
        if _has_kinks(program):
            outputs = _evaluate(program, [True] * len(leaves), *leaves)
        else:
            outputs = core.jaxpr_as_fun(program)(*leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return functools.wraps(f, updated=())(evaluate)


def subgradient(f: Callable[..., Any]) -> Callable[..., PyTree]:
    """Like `jax.grad(f)`, but right at the kinks of a convex function in plain `jax.numpy`.

    >>> subgradient(jnp.linalg.norm)(jnp.zeros(2)).tolist()
    [0.0, 0.0]
    """

    def scalar(w: PyTree, *args: Any, **kwargs: Any) -> Array:
        value = f(w, *args, **kwargs)
        require_scalar(value)
        return value

    return jax.grad(safe(functools.wraps(f, updated=())(scalar)))


def require_scalar(value: Any) -> None:
    """Refuse a result of the user's function that is not one number."""
    if not jax.tree_util.all_leaves([value]):
        raise TypeError(f"f must return one number, got a {type(value).__name__}")
    if jnp.shape(value):
        raise TypeError(
            f"f must return one number, got shape {jnp.shape(value)}; sum or average it"
        )


def _has_kinks(program: Any) -> bool:
    return any(
        eqn.primitive.name in _RULES or any(map(_has_kinks, core.jaxprs_in_params(eqn.params)))
        for eqn in getattr(program, "jaxpr", program).eqns
    )


def _evaluate(program: Any, varies: Sequence[bool], *values: Any) -> list[Array]:
    arguments = [Term(x, jax.typeof(x), flag) for x, flag in zip(values, varies, strict=True)]
    return [jnp.asarray(x.value) for x in walk(program, arguments, _apply)]


def _apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Any]:
    name, values = eqn.primitive.name, [x.value for x in inputs]
    if not any(x.varies for x in inputs):
        return bind(eqn, values)
    if name in _RULES and all(jnp.issubdtype(x.aval.dtype, jnp.floating) for x in inputs):
        return [_RULES[name](Term(None, eqn.outvars[0].aval, True, eqn, inputs), *values)]
    if name == "dot_general" and _is_inner_product(eqn):
        return [_inner(*values)]
    if name not in _BODIES:
        return bind(eqn, values)
    loops = carried(eqn) if name == "scan" else ()
    varies = [x.varies or i in loops or name == "while" for i, x in enumerate(inputs)]
    return bind(eqn, values, **{_BODIES[name]: _retraced(eqn.params[_BODIES[name]], varies)})


def _is_inner_product(eqn: core.JaxprEqn) -> bool:
    """A product of two vectors, which `total` computes quicker on a CPU than XLA does."""
    avals: list[Any] = [v.aval for v in (*eqn.invars, *eqn.outvars)]
    return [a.ndim for a in avals] == [1, 1, 0] and len({a.dtype for a in avals}) == 1


@jax.custom_jvp
def _inner(x: Array, y: Array) -> Array:
    return total(x * y)


_inner.defjvps(lambda dx, _, x, y: jnp.sum(dx * y), lambda dy, _, x, y: jnp.sum(x * dy))


def _retraced(body: Any, varies: list[bool]) -> Any:
    """The body, or the branches, of a control-flow primitive with the rules applied inside."""
    if isinstance(body, tuple):
        return tuple(_retraced(branch, varies) for branch in body)
    if not _has_kinks(body):
        return body
    avals = [v.aval for v in getattr(body, "jaxpr", body).invars]
    run = functools.partial(_evaluate, body, varies[len(varies) - len(avals) :])
    closed = jax.make_jaxpr(run)(*avals)
    return closed if isinstance(body, core.ClosedJaxpr) else closed.jaxpr


@jax.custom_jvp
def _larger(x: Array, y: Array) -> Array:
    return jnp.where(jnp.isnan(x) | jnp.isnan(y), jnp.nan, lax.max(x, y))  # XLA can drop a NaN.


@_larger.defjvp
def _larger_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # JAX compares each input with the result, which the compiler may round differently.
    (x, y), (dx, dy) = primals, tangents
    tie = jnp.where(x == y, 0.5, jnp.nan)
    share = jnp.where(x > y, 1, jnp.where(x < y, 0, tie)).astype(dx.dtype)
    return _larger(x, y), share * dx + (1 - share) * dy


def _smaller(x: Array, y: Array) -> Array:
    return -_larger(-x, -y)


def _largest(term: Term, x: Array) -> Array:
    axes = term.params["axes"]
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return jnp.full(term.aval.shape, -jnp.inf, x.dtype)
    last = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return kinks.maximum(last.reshape(*term.aval.shape, count), axis=-1)


def _root(term: Term, x: Array, *exponent: Array) -> Array:
    """A power, with slope 0 at 0 if it is a norm there. Any other root keeps its infinite slope."""
    assert term.eqn
    found = patterns.power(term)
    if found and 0 < found[1] < 1:
        degree, signed = patterns.sum_of_powers(found[0])
        if degree * found[1] >= 1 - jnp.finfo(term.aval.dtype).eps:
            at_kink = x == 0
            for part in signed:
                at_kink &= ~jnp.any(part.value < 0)
            return jnp.where(at_kink, 0, bind(term.eqn, [jnp.where(at_kink, 1, x), *exponent])[0])
    return bind(term.eqn, [x, *exponent])[0]


_RULES: dict[str, Callable[..., Array]] = {
    "abs": lambda _, x: kinks.absolute(x),
    "max": lambda _, x, y: _larger(x, y),
    "min": lambda _, x, y: _smaller(x, y),
    "clamp": lambda _, low, x, high: _smaller(_larger(x, low), high),
    "reduce_max": _largest,
    "reduce_min": lambda term, x: -_largest(term, -x),
    "sqrt": _root,
    "pow": _root,
}

_BODIES = {
    "cond": "branches",
    "scan": "jaxpr",
    "while": "body_jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
}
