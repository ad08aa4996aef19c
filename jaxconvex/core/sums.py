"""Sums whose rounding error does not grow with the number of terms.

XLA adds the terms of a matrix product or a scatter one after another, which in float32 loses per
cents over millions of rows. So a long one is taken a block at a time, with Kahan's compensation.
Its plain sums are pairwise already.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.core.jaxprs import Term, bind, equations, interpret
from jaxconvex.core.loops import switch

F = TypeVar("F", bound=Callable[..., Any])

LONGEST = 8192
"""The most terms that are added in one pass."""

_BLOCK = 2048


def with_short_sums(f: F, *, like: Any = None) -> F:
    """`f`, with its long sums taken in blocks.

    Args:
        like: A program whose arrays are as long as any that `f` sums over. By default those are the
            arguments of `f`. If none is long, `f` is called as it is.
    """

    @functools.wraps(f)
    def call(*args: Any) -> Any:
        if like is None:
            arrays = jax.tree.leaves(args)
        else:
            arrays = [v.aval for eqn in equations(like) for v in eqn.invars]
        if not any(map(_may_lose_digits, arrays)):
            return f(*args)
        program, shapes = jax.make_jaxpr(lambda: f(*args), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), _run(program))

    return call  # type: ignore[return-value]


def _may_lose_digits(array: Any) -> bool:
    return getattr(array, "dtype", None) == jnp.float32 and array.size > LONGEST


def _may_be_long_sum(eqn: core.JaxprEqn) -> bool:
    is_sum = eqn.primitive.name in ("dot_general", "scatter-add")
    return is_sum and any(_may_lose_digits(v.aval) for v in eqn.invars)


def _run(program: Any, *values: Any) -> list[Array]:
    return interpret(program, values, _apply, merge=False)


def _apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Array]:
    values = [x.value for x in inputs]
    if not any(_may_lose_digits(x.aval) for x in inputs):
        return bind(eqn, values)
    match eqn.primitive.name:
        case "dot_general":
            return [_product(eqn, *values)]
        case "scatter-add":
            return [_scatter(eqn, *values)]
        # One that only gathers rows from a long array is kept, since it makes a step quicker.
        case "remat2" if any(map(_may_be_long_sum, equations(eqn.params["jaxpr"]))):
            return _run(eqn.params["jaxpr"], *values)
        case "cond":
            return switch(eqn, _run, values[0], values[1:])
    return bind(eqn, values)


def _product(eqn: core.JaxprEqn, a: Array, b: Array) -> Array:
    summed, _ = eqn.params["dimension_numbers"]
    pairs = list(zip(*summed, strict=True))
    if all(a.shape[i] <= LONGEST for i, _ in pairs):
        return bind(eqn, [a, b])[0]
    i, j = max(pairs, key=lambda pair: a.shape[pair[0]])

    def part(start: Any, size: int) -> Array:
        of_a = _slice(a, start, size, i)
        of_b = _slice(b, start, size, j)
        return bind(eqn, [of_a, of_b])[0]

    return _in_blocks(part, a.shape[i], _BLOCK)


def _scatter(eqn: core.JaxprEqn, target: Array, places: Array, updates: Array) -> Array:
    numbers = eqn.params["dimension_numbers"]
    is_one_list = places.ndim == 2 and 0 not in numbers.update_window_dims
    may_repeat = not (eqn.params["unique_indices"] or numbers.operand_batching_dims)
    if not (is_one_list and may_repeat and updates.size):
        return bind(eqn, [target, places, updates])[0]
    block = max(_BLOCK, target.size * len(updates) // updates.size)  # A block visits the target.
    if len(updates) <= max(LONGEST, 2 * block):
        return bind(eqn, [target, places, updates])[0]

    def part(start: Any, size: int) -> Array:
        sliced = (_slice(x, start, size, 0) for x in (places, updates))
        return bind(eqn, [jnp.zeros_like(target), *sliced])[0]

    return target + _in_blocks(part, len(updates), block)


def _slice(x: Array, start: Any, size: int, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)


def _in_blocks(part: Callable[[Any, int], Array], length: int, block: int) -> Array:
    """The sum of `part(start, size)` over pieces of a range."""
    first = length % block or block
    total = part(0, first)

    def add(carry: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        total, dropped = carry
        wanted = part(start, block) + dropped
        new = total + wanted
        dropped = jnp.where(jnp.isfinite(new), wanted - (new - total), 0)
        return (new, lax.stop_gradient(dropped)), None

    starts = jnp.arange(first, length, block)
    (total, _), _ = lax.scan(add, (total, jnp.zeros_like(total)), starts)
    return total
