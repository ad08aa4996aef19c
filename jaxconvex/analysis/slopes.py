"""Operations with kinks, rebuilt so that their derivatives there are subgradients."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.maths import kinks

Pair = tuple[Array, Array]


@jax.custom_jvp
def absolute(x: Array) -> Array:
    """`kinks.absolute` without the mark on its kink."""
    return jnp.abs(x)


absolute.defjvps(lambda dx, _, x: jnp.sign(x) * dx)


@jax.custom_jvp
def larger(x: Array, y: Array) -> Array:
    """max(x, y). At a tie its derivative is half that of each side."""
    has_nan = jnp.isnan(x) | jnp.isnan(y)  # XLA can drop a NaN.
    return jnp.where(has_nan, jnp.nan, lax.max(x, y))


@larger.defjvp
def _larger_jvp(primals: Pair, tangents: Pair) -> Pair:
    # JAX compares each input with the result, which the compiler may round differently.
    x, y = primals
    dx, dy = tangents
    share = jnp.where(x == y, 0.5, jnp.nan)
    share = jnp.where(x < y, 0, share)
    share = jnp.where(x > y, 1, share).astype(dx.dtype)
    return larger(x, y), share * dx + (1 - share) * dy


def smaller(x: Array, y: Array) -> Array:
    return -larger(-x, -y)


def largest(x: Array, axes: Sequence[int]) -> Array:
    """The maximum over some axes, with the derivative of the first maximiser."""
    kept = [length for axis, length in enumerate(x.shape) if axis not in axes]
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return jnp.full(kept, -jnp.inf, x.dtype)
    axes_last = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return kinks.maximum(axes_last.reshape(*kept, count), axis=-1)


@jax.custom_jvp
def hypot(x: Array, y: Array) -> Array:
    """The norm of (x, y), with subgradient 0 at 0."""
    return jnp.hypot(x, y)


@hypot.defjvp
def _hypot_jvp(primals: Pair, tangents: Pair) -> Pair:
    x, y = primals
    dx, dy = tangents
    scale = lax.stop_gradient(jnp.maximum(jnp.abs(x), jnp.abs(y)))
    at_kink = scale == 0
    scale = jnp.where(at_kink, jnp.inf, scale)
    u = x / scale
    v = y / scale
    length = jnp.sqrt(jnp.where(at_kink, 1, u * u + v * v))
    return hypot(x, y), u / length * dx + v / length * dy
