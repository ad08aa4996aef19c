"""How far rounding can move a function's result, measured by making it worse on purpose.

No multiple of the result would do: log(1 + exp(-20)) is tiny, but its error is that of a number
near 1. So the function is run again with errors injected wherever rounding is amplified.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxconvex.core.jaxprs import CALLS, Term, bind, carried, walk

__all__ = ["ULPS", "roundoff"]

ULPS = 32
"""The size of an injected error, in units in the last place."""

_RUNS, _POOL, _STRIDE = 8, 1009, 389
_INLINED = CALLS | {"custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_SUMS = {"reduce_sum", "dot_general", "cumsum", "scatter-add", "conv_general_dilated"}
_AMPLIFIERS = _SUMS | {"add", "add_any", "sub", "log", "convert_element_type", "polynomial"}
_ROOTS = {"sqrt", "rsqrt", "pow", "log"}


def roundoff(f: Callable[..., Array]) -> Callable[..., Array]:
    """A function of the same arguments: a generous estimate of each entry's rounding error."""

    @jax.jit
    def error(*args: Any) -> Array:
        program, values = jax.make_jaxpr(f)(*args), jax.tree.leaves(args)
        pools = np.random.default_rng(0).uniform(-1, 1, (_RUNS, _POOL)).astype(np.float32)
        pools[0] = 0
        runs = lax.map(lambda pool: _disturbed(program, pool)(*values)[0], pools)
        return jnp.where(jnp.isfinite(runs).all(0), jnp.abs(runs - runs[0]).max(0), jnp.inf)

    return error


def _disturbed(program: Any, pool: Array) -> Callable[..., list[Array]]:
    """The program with errors drawn from a pool of numbers in [-1, 1].

    Each turn of a loop draws at another shift, because errors that repeat can cancel.
    """
    places = np.random.default_rng(0)

    def disturb(x: Any, aval: Any, shift: Any, ulps: float = ULPS) -> Any:
        if not jnp.issubdtype(aval.dtype, jnp.floating):
            return x
        index = (jnp.arange(aval.size) + places.integers(_POOL) + shift) % _POOL
        noise, info = pool[index].reshape(aval.shape).astype(aval.dtype), jnp.finfo(aval.dtype)
        underflow = jnp.copysign(noise * ULPS * info.tiny, x)
        return x * (1 + noise * ulps * info.eps) + underflow

    def apply(shift: Any, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Any]:
        name, values = eqn.primitive.name, [x.value for x in inputs]
        varies = [x.varies for x in inputs]
        if not any(varies):  # Constants are the same in every run, and may be labels.
            return bind(eqn, values)
        if name == "cond":
            branches = [partial(run, body, varies[1:], shift) for body in eqn.params["branches"]]
            return lax.switch(values[0], branches, *values[1:])
        if name == "scan":
            varies = [flag or i in carried(eqn) for i, flag in enumerate(varies)]
            return _scan(eqn, partial(run, eqn.params["jaxpr"], varies), shift, values)
        if name == "while":
            body = eqn.params["body_jaxpr"]
            return _while(eqn, partial(run, body, [True] * len(body.in_avals)), shift, values)
        if name in _AMPLIFIERS:
            values = [disturb(x.value, x.aval, shift) for x in inputs]
        result = bind(eqn, values)
        if name in _ROOTS:  # An injected error may have pushed a zero out of the domain.
            mirrored = bind(eqn, [-values[0], *values[1:]])[0]
            return [jnp.where(jnp.isnan(result[0]) & pool.any(), mirrored, result[0])]
        if name not in _SUMS:
            return result
        # A long sum averages the errors of its terms away, but its own error grows.
        aval: Any = eqn.outvars[0].aval
        terms = max(x.aval.size for x in inputs) / max(aval.size, 1)
        return [disturb(result[0], aval, shift, max(ULPS, 4 * math.sqrt(terms)))]

    def run(body: Any, varies: list[bool], shift: Any, *values: Any) -> list[Array]:
        terms = [Term(x, jax.typeof(x), flag) for x, flag in zip(values, varies, strict=True)]
        return [jnp.asarray(x.value) for x in walk(body, terms, partial(apply, shift), _INLINED)]

    return partial(run, program, [True] * len(program.in_avals), 0)


def _scan(eqn: Any, body: Callable[..., list[Array]], shift: Any, values: list[Any]) -> list[Array]:
    """Run a scan with another body."""
    loop = carried(eqn)
    constants, start, xs = values[: loop.start], values[loop.start : loop.stop], values[loop.stop :]

    def step(state: Any, x: list[Array]) -> tuple[Any, list[Array]]:
        shift, carry = state
        results = body(shift, *constants, *carry, *x)
        return ((shift + _STRIDE) % _POOL, results[: len(loop)]), results[len(loop) :]

    (_, end), ys = lax.scan(step, (shift, start), xs, eqn.params["length"], eqn.params["reverse"])
    return [*end, *ys]


def _while(
    eqn: Any, body: Callable[..., list[Array]], shift: Any, values: list[Any]
) -> list[Array]:
    """Run a while loop with another body. Its own runs alongside and says when to stop."""
    i, j = eqn.params["cond_nconsts"], eqn.params["cond_nconsts"] + eqn.params["body_nconsts"]
    goes_on, own = (core.jaxpr_as_fun(eqn.params[name]) for name in ("cond_jaxpr", "body_jaxpr"))

    def step(state: Any) -> Any:
        shift, plain, carry = state
        plain, carry = own(*values[i:j], *plain), body(shift, *values[i:j], *carry)
        return (shift + _STRIDE) % _POOL, plain, carry

    start = shift, values[j:], values[j:]
    return lax.while_loop(lambda state: goes_on(*values[:i], *state[1])[0], step, start)[2]
