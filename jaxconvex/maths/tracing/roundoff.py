"""How far rounding can move a function's result, measured by making it worse on purpose.

No multiple of the result would do: log(1 + exp(-20)) is tiny, but its error is that of a number
near 1. So the function is run again with errors injected wherever rounding is amplified.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxconvex.maths.tracing.walk import CALLS, Term, bind, carried, walk

__all__ = ["ULPS", "roundoff"]

ULPS = 32
"""The size of an injected error, in units in the last place."""

_RUNS, _POOL = 8, 1009
_INLINED = CALLS | {"custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}
_SUMS = {"reduce_sum", "dot_general", "cumsum", "scatter-add", "conv_general_dilated"}
_AMPLIFIERS = _SUMS | {"add", "add_any", "sub", "log", "convert_element_type"}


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
    """The program with errors drawn from a pool of numbers in [-1, 1]."""
    places = np.random.default_rng(0)

    def disturb(x: Any, aval: Any, ulps: float = ULPS) -> Any:
        if not jnp.issubdtype(aval.dtype, jnp.floating):
            return x
        index = (jnp.arange(aval.size) + places.integers(_POOL)) % _POOL
        noise, info = pool[index].reshape(aval.shape).astype(aval.dtype), jnp.finfo(aval.dtype)
        underflow = jnp.copysign(noise * ULPS * info.tiny, x)
        return x * (1 + noise * ulps * info.eps) + underflow

    def apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> Sequence[Any]:
        name, values = eqn.primitive.name, [x.value for x in inputs]
        varies = [x.varies for x in inputs]
        if not any(varies):  # Constants are the same in every run, and may be labels.
            return bind(eqn, values)
        if name == "cond":
            branches = [runner(body, varies[1:]) for body in eqn.params["branches"]]
            return lax.switch(values[0], branches, *values[1:])
        if name == "scan":
            varies = [flag or i in carried(eqn) for i, flag in enumerate(varies)]
            return _scan(eqn, runner(eqn.params["jaxpr"], varies), values)
        if name not in _AMPLIFIERS:
            return bind(eqn, values)
        result = bind(eqn, [disturb(x.value, x.aval) for x in inputs])
        if name not in _SUMS:
            return result
        # A long sum averages the errors of its terms away, but its own error grows.
        aval: Any = eqn.outvars[0].aval
        terms = max(x.aval.size for x in inputs) / max(aval.size, 1)
        return [disturb(result[0], aval, max(ULPS, 4 * math.sqrt(terms)))]

    def runner(body: Any, varies: list[bool]) -> Callable[..., list[Array]]:
        def run(*values: Any) -> list[Array]:
            terms = [Term(x, jax.typeof(x), flag) for x, flag in zip(values, varies, strict=True)]
            return [jnp.asarray(x.value) for x in walk(body, terms, apply, _INLINED)]

        return run

    return runner(program, [True] * len(program.in_avals))


def _scan(eqn: Any, body: Callable[..., list[Array]], values: list[Any]) -> list[Array]:
    """Run a scan with another body."""
    loop = carried(eqn)
    constants, start, xs = values[: loop.start], values[loop.start : loop.stop], values[loop.stop :]

    def step(carry: list[Array], x: list[Array]) -> tuple[list[Array], list[Array]]:
        results = body(*constants, *carry, *x)
        return results[: len(loop)], results[len(loop) :]

    end, ys = lax.scan(step, start, xs, eqn.params["length"], eqn.params["reverse"])
    return [*end, *ys]
