"""Testing one tangent against the values around it.

A guard with a tolerance, as in `where(abs(z) < 1e-8, 1, expm1(z) / z)`, has the slope of its
constant over a whole patch. The patch's width is unknown, so values are taken at several scales.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.analysis.roundoff import SAFETY
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import generic
from jaxconvex.maths.kinks import l2_norm

_FEW_SCALES = 8.0 ** -np.arange(6)
_RATIO = 6.0
_MANY_SCALES = _RATIO ** -np.arange(12)


class Plane(NamedTuple):
    """An affine function with this value at the flat point `x`."""

    x: Array
    value: Array
    slope: Array


def on_a_line(x: Array, way: Array) -> Array:
    """A few points on both sides of `x`, the farthest at `x + way` and `x - way`."""
    shares = np.concatenate([_FEW_SCALES, -_FEW_SCALES]).astype(x.dtype)
    return x + shares[:, None] * way


def all_around(plane: Plane, reach: Array, slope_near: Callable[[Array], Array]) -> Array:
    """Points within about `reach`: some at random, and some where the slopes at those lead.

    Curvature and kinks can hide a false slope in every random direction. They cancel in the mean
    slope at two opposite points.
    """
    x = plane.x
    lengths = reach * _MANY_SCALES.astype(x.dtype)[:, None]
    directions = jax.vmap(generic, (None, 0))(x, jnp.arange(len(lengths)))
    moves = lengths * directions / x.size**0.5
    scattered = x + jnp.concatenate([moves, -moves])
    means = lax.map(slope_near, scattered).reshape(2, *moves.shape).mean(0)
    downhill = jnp.stack([-means, plane.slope - means])
    moves = lengths * downhill / jax.vmap(jax.vmap(l2_norm))(downhill)[..., None]
    moves = jnp.where(jnp.isfinite(moves), moves, 0).reshape(-1, x.size)
    return jnp.concatenate([scattered, x + moves, x + moves / _RATIO])


def refutation(
    f: Callable[[Array], Array],
    plane: Plane,
    points: Array,
    error_at: Callable[[Array], Array],
    is_defined: Callable[[Array], Array] | None = None,
) -> tuple[Array, Array]:
    """Whether `f` lies under the plane at one of these points, beyond rounding, and that point.

    Args:
        error_at: An allowance for the rounding error of `f` at a point.
        is_defined: Says where `f` may be called. By default it may at all of them.
    """

    def value_at(x: Array) -> Array:
        if is_defined is None:
            return f(x).astype(x.dtype)
        undefined = jnp.array(jnp.nan, x.dtype)
        return lax.cond(is_defined(x), lambda: f(x).astype(x.dtype), lambda: undefined)

    eps = epsilon(plane.x)
    values = lax.map(value_at, points)
    rises = plane.slope * (points - plane.x)
    slack = eps**0.5 * jnp.sum(jnp.abs(rises), 1) + 8 * eps * jnp.abs(plane.value)
    breaks = jnp.sum(rises, 1) - (values - plane.value) - slack
    breaks = jnp.where(jnp.isfinite(breaks), breaks, 0)
    worst = points[jnp.argmax(breaks)]

    def exceeds_rounding() -> Array:
        errors = lax.map(error_at, jnp.stack([plane.x, worst]))
        return breaks.max() > SAFETY * jnp.sum(errors, where=jnp.isfinite(errors))

    return lax.cond(breaks.max() > 0, exceeds_rounding, lambda: jnp.array(False)), worst
