"""Non-smooth convex functions whose `jax.grad` is a finite, valid subgradient everywhere."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxconvex.core.trees import PyTree, flat

__all__ = ["absolute", "l1_norm", "l2_norm", "max_norm", "maximum", "positive_part"]


@jax.custom_jvp
def positive_part(x: ArrayLike) -> Array:
    """max(x, 0), elementwise. The slope at 0 is 1, so that a perceptron at 0 takes a whole step.

    >>> float(jax.grad(positive_part)(0.0))
    1.0
    """
    return jnp.where(jnp.isnan(x), x, jnp.maximum(x, 0))  # A long sum of maxima can drop a NaN.


positive_part.defjvps(lambda dx, _, x: jnp.where(x >= 0, dx, 0))


@jax.custom_jvp
def absolute(x: ArrayLike) -> Array:
    """|x|, elementwise, with slope 0 at 0."""
    return jnp.abs(x)


absolute.defjvps(lambda dx, _, x: jnp.sign(x) * dx)


def maximum(x: ArrayLike, axis: int | None = None) -> Array:
    """The largest entry, or NaN if there is one. Its subgradient is that of the first maximiser.

    >>> jax.grad(maximum)(jnp.array([1.0, 3.0, 3.0])).tolist()
    [0.0, 1.0, 0.0]
    """
    return _maximum(jnp.ravel(x), 0) if axis is None else _maximum(jnp.asarray(x), axis)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _maximum(x: Array, axis: int) -> Array:
    # jnp.max alone can drop a NaN.
    largest = jnp.max(x, axis)
    floating = jnp.issubdtype(x.dtype, jnp.floating)
    return jnp.where(jnp.isnan(x).any(axis), jnp.nan, largest) if floating else largest


@_maximum.defjvp
def _maximum_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # By index, since comparing with a recomputed maximum fails under jit. By mask, since the
    # transpose of a gather is a scatter, which keeps a loop from being compiled as one kernel.
    (x,), (dx,) = primals, tangents
    index = jnp.argmax(x, axis, keepdims=True)
    first = lax.broadcasted_iota(index.dtype, x.shape, axis % x.ndim) == index
    return jnp.sum(x, axis, where=first), jnp.sum(dx, axis, where=first)


def l1_norm(w: PyTree) -> Array:
    """Sum of the absolute values of all entries of a pytree."""
    return jnp.sum(absolute(flat(w)))


def max_norm(w: PyTree) -> Array:
    """Largest absolute value of all entries of a pytree."""
    return maximum(absolute(flat(w)))


def l2_norm(w: PyTree) -> Array:
    """Euclidean norm of all entries of a pytree, free of overflow, with subgradient 0 at 0.

    >>> jax.grad(l2_norm)(jnp.zeros(2)).tolist()
    [0.0, 0.0]
    """
    return _l2_norm(flat(w))


def _safe_scale(x: Array) -> Array:
    """A power of two by which `x` can be multiplied and then squared."""
    exponent = jnp.finfo(x.dtype).maxexp
    largest = lax.stop_gradient(jnp.max(jnp.abs(x), initial=0))
    edge, factor = 2.0 ** (exponent // 4), 2.0 ** (exponent * 5 // 8)
    # Zero is left alone: for a constant x, XLA squares the scale first, and 0 * inf is NaN.
    tiny = (largest < 1 / edge) & (largest > 0)
    scale = jnp.where(largest > edge, 1 / factor, jnp.where(tiny, factor, 1))
    return scale.astype(x.dtype)


@jax.custom_jvp
def _l2_norm(x: Array) -> Array:
    scale = _safe_scale(x)
    return jnp.sqrt(jnp.sum((x * scale) ** 2)) / scale


def direction(x: Array) -> Array:
    """The unit vector along `x`, or 0 at 0."""
    x = x * _safe_scale(x)
    squared = jnp.sum(x * x)
    return x / jnp.sqrt(jnp.where(squared == 0, 1, squared))


_l2_norm.defjvps(lambda dx, _, x: jnp.sum(direction(x) * dx))
