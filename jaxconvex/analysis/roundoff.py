"""How far rounding can move a function's result, measured by making it worse on purpose.

No multiple of the result would do: log(1 + exp(-20)) is tiny, but its error is that of a number
near 1. So the function is run again with errors injected wherever rounding is amplified.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend import core
from jax.typing import ArrayLike

from jaxconvex.analysis.calls import ALL_CALLS
from jaxconvex.core.jaxprs import Program, Term, bind, carried, interpret
from jaxconvex.core.loops import Loop, switch
from jaxconvex.core.trees import PyTree

ULPS = 32
"""The size of an injected error, in units in the last place."""

SAFETY = 4
"""By what factor an allowance exceeds the likely error."""

_RUNS = 8
"""How often the function is run. The first run has no injected errors."""

_POOL = 1009
"""How many random numbers a run draws its errors from."""

_STRIDE = 389
"""How far each step of a loop moves along the pool, because errors that repeat can cancel."""

_SUMS = {"reduce_sum", "dot_general", "cumsum", "scatter-add", "conv_general_dilated"}
_AMPLIFIERS = _SUMS | {"add", "add_any", "sub", "log", "convert_element_type", "polynomial"}
_ROOTS = {"sqrt", "rsqrt", "pow", "log"}

_State = tuple[list[Array], ArrayLike, list[Array]]
"""The carry of a `while` with no errors, its shift along the pool, and its carry with errors."""


def roundoff(f: Callable[..., Array]) -> Callable[..., Array]:
    """A function of the same arguments: a generous estimate of each entry's rounding error."""

    @jax.jit
    def error(*args: PyTree) -> Array:
        program = jax.make_jaxpr(f)(*args)
        values = jax.tree.leaves(args)

        def run(pool: Array) -> Array:
            varies = [True] * len(values)
            return _NoisyRun(pool).evaluate(program, varies, 0, *values)[0]

        rng = np.random.default_rng(0)
        pools = rng.uniform(-1, 1, (_RUNS, _POOL)).astype(np.float32)
        pools[0] = 0
        results = lax.map(run, pools)
        spread = jnp.abs(results - results[0]).max(0)
        return jnp.where(jnp.isfinite(results).all(0), spread, jnp.inf)

    return error


def allowance(f: Callable[[PyTree], Array], w: PyTree) -> Array:
    """What a certificate allows for the rounding error of each entry of f(w)."""
    return SAFETY * roundoff(f)(w) / ULPS


class _NoisyRun:
    """Runs a jaxpr with errors drawn from a pool of numbers in [-1, 1], starting at a shift."""

    def __init__(self, pool: Array) -> None:
        self.pool = pool
        self.places = np.random.default_rng(0)

    def evaluate(
        self, program: Program, varies: Sequence[bool], shift: ArrayLike, *values: Array
    ) -> list[Array]:
        apply = partial(self._apply, shift)
        outputs = interpret(program, values, apply, ALL_CALLS, varies=varies)
        return list(map(jnp.asarray, outputs))

    def _apply(self, shift: ArrayLike, eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
        values = [x.value for x in inputs]
        varies = [x.varies for x in inputs]
        if not any(varies):  # Constants are the same in every run, and may be labels.
            return bind(eqn, values)
        match eqn.primitive.name:
            case "cond":

                def run(branch: Program, *operands: Array) -> list[Array]:
                    return self.evaluate(branch, varies[1:], shift, *operands)

                return switch(eqn, run, values[0], values[1:])
            case "scan":
                return self._scan(Loop.of(eqn, values), varies, shift)
            case "while":
                return self._while(Loop.of(eqn, values), shift)
        return self._operation(eqn, inputs, shift)

    def _operation(
        self, eqn: core.JaxprEqn, inputs: tuple[Term, ...], shift: ArrayLike
    ) -> list[Array]:
        name = eqn.primitive.name
        if name == "dot_general":  # An error in one factor of each term is enough.
            values = [
                self._disturbed(x.value, x.aval, shift) if x.varies else x.value for x in inputs
            ]
        elif name in _AMPLIFIERS:
            values = [self._disturbed(x.value, x.aval, shift) for x in inputs]
        else:
            values = [x.value for x in inputs]
        results = bind(eqn, values)
        if name in _ROOTS:  # An injected error may have pushed a zero out of the domain.
            (mirrored,) = bind(eqn, [-values[0], *values[1:]])
            pushed_out = jnp.isnan(results[0]) & self.pool.any()
            return [jnp.where(pushed_out, mirrored, results[0])]
        if name in _SUMS:  # A long sum averages the errors of its terms away, but its own grows.
            (total,) = results
            longest = max(x.aval.size for x in inputs)
            terms = longest / max(total.size, 1)
            ulps = max(ULPS, 4 * math.sqrt(terms))
            return [self._disturbed(total, jax.typeof(total), shift, ulps)]
        if name.endswith("callback") or (name == "convert_element_type" and _narrows(eqn)):
            return [self._disturbed(x, jax.typeof(x), shift) for x in results]
        return results

    def _disturbed(
        self, x: Array, aval: ShapedArray, shift: ArrayLike, ulps: float = ULPS
    ) -> Array:
        """x with a relative error of up to `ulps` in its own type, and an error from underflow."""
        if not jnp.issubdtype(aval.dtype, jnp.floating):
            return x
        index = (jnp.arange(aval.size) + self.places.integers(_POOL) + shift) % _POOL
        noise = self.pool[index].reshape(aval.shape).astype(aval.dtype)
        limits = jnp.finfo(aval.dtype)
        underflow = jnp.copysign(noise * ULPS * limits.tiny, x)
        return x * (1 + noise * ulps * limits.eps) + underflow

    def _scan(self, loop: Loop[Array], varies: list[bool], shift: ArrayLike) -> list[Array]:
        carry = carried(loop.eqn)
        varies = [flag or i in carry for i, flag in enumerate(varies)]

        def step(shift: ArrayLike, inputs: list[Array]) -> tuple[ArrayLike, list[Array]]:
            outputs = self.evaluate(loop.body, varies, shift, *inputs)
            return _next(shift), outputs

        _, outputs = loop.scan(step, shift)
        return outputs

    def _while(self, loop: Loop[Array], shift: ArrayLike) -> list[Array]:
        """The loop without errors runs alongside, and says when to stop."""
        varies = [True] * (len(loop.constants) + len(loop.carry))

        def goes_on(state: _State) -> Array:
            plain, _, _ = state
            return core.jaxpr_as_fun(loop.test)(*loop.test_constants, *plain)[0]

        def step(state: _State) -> _State:
            plain, shift, noisy = state
            plain = core.jaxpr_as_fun(loop.body)(*loop.constants, *plain)
            noisy = self.evaluate(loop.body, varies, shift, *loop.constants, *noisy)
            return plain, _next(shift), noisy

        _, _, last = lax.while_loop(goes_on, step, (loop.carry, shift, loop.carry))
        return last


def _next(shift: ArrayLike) -> Array:
    return jnp.remainder(shift + _STRIDE, _POOL)


def _narrows(conversion: core.JaxprEqn) -> bool:
    """Whether it converts a float to a less precise one."""
    source = conversion.invars[0].aval
    assert isinstance(source, ShapedArray)
    target = conversion.params["new_dtype"]
    if not all(jnp.issubdtype(dtype, jnp.floating) for dtype in (source.dtype, target)):
        return False
    return jnp.finfo(target).nmant < jnp.finfo(source.dtype).nmant
