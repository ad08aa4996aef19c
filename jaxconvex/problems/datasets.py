"""Random classification data with a chosen margin or a chosen amount of noise."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.control import standard_modes
from jaxconvex.maths.kinks import direction

__all__ = ["noisy", "separable"]


@standard_modes()
def separable(key: Array, n: int, d: int, margin: Any) -> tuple[Array, Array]:
    """n unit rows in d dimensions and labels -1 and +1, whose sample margin is `margin`.

    Some unit vector u has y <u, x> >= margin on every row. None does better, because for two of
    the rows the mean of y x is margin * u.

    Args:
        key: For the rows.
        n: At least 2.
        d: At least 2.
        margin: Above 0, and at most 1.

    >>> x, y = jc.datasets.separable(jax.random.key(0), 100, 5, 0.1)
    >>> x.shape, sorted(set(y.tolist()))
    ((100, 5), [-1.0, 1.0])
    """
    n = arguments.count("n", n)
    d = arguments.count("d", d)
    if min(n, d) < 2:
        raise ValueError(f"a chosen margin needs n and d of at least 2, got n = {n}, d = {d}")
    margin = arguments.positive("margin", margin)
    return _separable(key, n, d, _at_most_one("margin", margin))


@standard_modes()
def noisy(key: Array, n: int, d: int, flip: Any) -> tuple[Array, Array]:
    """n uniform unit rows, labelled by a hyperplane, each label flipped with probability `flip`.

    The rows and the hyperplane depend only on the key, so `flip=0` gives the clean labels.

    Args:
        key: For the rows, the hyperplane and the flips.
        n: The number of rows.
        d: The dimension.
        flip: A probability.

    >>> x, y = jc.datasets.noisy(jax.random.key(0), 100, 5, 0.1)
    >>> x.shape, y.shape
    ((100, 5), (100,))
    """
    n = arguments.count("n", n)
    d = arguments.count("d", d)
    flip = arguments.positive("flip", flip, or_zero=True)
    return _noisy(key, n, d, _at_most_one("flip", flip))


def _at_most_one(name: str, value: Any) -> Any:
    if not arguments.is_traced(value) and value > 1:
        raise ValueError(f"{name} must be at most 1, got {value:g}")
    return value


def _on_sphere(key: Array, n: int, d: int) -> Array:
    return jax.vmap(direction)(jax.random.normal(key, (n, d)))


@jax.jit(static_argnums=(1, 2))
def _separable(key: Array, n: int, d: int, margin: Any) -> tuple[Array, Array]:
    for_rows, for_order = jax.random.split(key)
    points = _on_sphere(for_rows, n + 1, d)
    mirror = points[0]
    points = points[1:]

    # Build z = y x with u as the first axis, and the two tight rows first.
    along = margin + (1 - margin) * jnp.abs(points[:, :1])
    along = along.at[:2].set(margin)
    rest = points[:, 1:]
    rest = rest.at[1].set(-rest[0])
    across = jax.vmap(direction)(rest)
    length_across = jnp.sqrt((1 - along) * (1 + along))
    z = jnp.hstack([along, length_across * across])

    # A reflection turns u away from the first axis.
    along_mirror = jnp.sum(z * mirror, 1, keepdims=True)
    z -= 2 * along_mirror * mirror
    order = jax.random.permutation(for_order, n)
    y = jnp.where(order % 2, 1, -1).astype(z.dtype)
    x = y[:, None] * z[order]
    nan_if_invalid = jnp.where(margin > 0, 1, jnp.nan)  # A traced margin cannot raise.
    return x * nan_if_invalid, y


@jax.jit(static_argnums=(1, 2))
def _noisy(key: Array, n: int, d: int, flip: Any) -> tuple[Array, Array]:
    for_rows, for_flips = jax.random.split(key)
    points = _on_sphere(for_rows, n + 1, d)
    u = points[0]
    x = points[1:]
    is_above = jnp.sum(x * u, 1) > 0
    is_flipped = jax.random.bernoulli(for_flips, flip, (n,))
    y = jnp.where(is_above != is_flipped, 1, -1)
    return x, y.astype(x.dtype)
