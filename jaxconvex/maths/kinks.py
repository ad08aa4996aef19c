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
    """The positive part ``max(x, 0)`` of each entry.

    The slope at 0 is 1, so that a perceptron at 0 takes a whole step.

    Args:
        x: A number or an array.

    Examples:
        >>> jc.kinks.positive_part(jnp.array([-2.0, 3.0])).tolist()
        [0.0, 3.0]
        >>> float(jax.grad(jc.kinks.positive_part)(0.0))
        1.0
    """
    return jnp.where(jnp.isnan(x), x, jnp.maximum(x, 0))  # A long sum of maxima can drop a NaN.


positive_part.defjvps(lambda dx, _, x: jnp.where(x >= 0, dx, 0))


@jax.custom_jvp
def absolute(x: ArrayLike) -> Array:
    """The absolute value ``max(x, -x)`` of each entry, with slope 0 at 0.

    Args:
        x: A number or an array.

    Examples:
        >>> slope = jax.grad(jc.kinks.absolute)
        >>> float(slope(-2.0)), float(slope(0.0))
        (-1.0, 0.0)
    """
    return jnp.abs(x)


@absolute.defjvp
def _absolute_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,) = primals
    (dx,) = tangents
    return _steep_at_zero(jnp.abs(x)), jnp.sign(x) * dx


def maximum(x: ArrayLike, axis: int | None = None) -> Array:
    """The largest entry ``max_i x[i]``, or NaN if any entry is NaN.

    Its subgradient is that of the first maximiser.

    Args:
        x: An array.
        axis: The axis along which entries are compared. By default all entries are.

    Examples:
        >>> jax.grad(jc.kinks.maximum)(jnp.array([1.0, 3.0, 3.0])).tolist()
        [0.0, 1.0, 0.0]
    """
    if axis is None:
        return _maximum(jnp.ravel(x), 0)
    return _maximum(jnp.asarray(x), axis)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _maximum(x: Array, axis: int) -> Array:
    largest = jnp.max(x, axis)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return largest
    has_nan = jnp.isnan(x).any(axis)  # jnp.max alone can drop a NaN.
    return jnp.where(has_nan, jnp.nan, largest)


@_maximum.defjvp
def _maximum_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # By index, since comparing with a recomputed maximum fails under jit. By mask, since the
    # transpose of a gather is a scatter, which keeps a loop from being compiled as one kernel.
    (x,) = primals
    (dx,) = tangents
    index = jnp.argmax(x, axis, keepdims=True)
    is_first = lax.broadcasted_iota(index.dtype, x.shape, axis % x.ndim) == index
    return jnp.sum(x, axis, where=is_first), jnp.sum(dx, axis, where=is_first)


def l1_norm(w: PyTree) -> Array:
    """The norm ``sum_i abs(w[i])``. Its subgradient is 0 in each entry that is 0.

    Args:
        w: An array or a pytree, all of whose entries count.

    Examples:
        >>> jax.grad(jc.kinks.l1_norm)(jnp.array([-2.0, 0.0, 3.0])).tolist()
        [-1.0, 0.0, 1.0]
    """
    return jnp.sum(absolute(flat(w)))


def max_norm(w: PyTree) -> Array:
    """The norm ``max_i abs(w[i])``. Its subgradient is that of the first maximiser.

    Args:
        w: An array or a pytree, all of whose entries count.

    Examples:
        >>> float(jc.kinks.max_norm({"slopes": jnp.array([1.0, -3.0]), "intercept": 2.0}))
        3.0
    """
    return maximum(absolute(flat(w)))


def l2_norm(w: PyTree) -> Array:
    """The Euclidean norm ``sqrt(sum_i w[i] ** 2)``, free of overflow, with subgradient 0 at 0.

    Args:
        w: An array or a pytree, all of whose entries count.

    Examples:
        >>> float(jc.kinks.l2_norm(jnp.array([3.0, 4.0])))
        5.0
        >>> jax.grad(jc.kinks.l2_norm)(jnp.zeros(2)).tolist()
        [0.0, 0.0]
    """
    return mark_kink(_l2_norm(flat(w)))


@jax.custom_jvp
def _l2_norm(x: Array) -> Array:
    scale = _safe_scale(x)
    return jnp.sqrt(jnp.sum((x * scale) ** 2)) / scale


_l2_norm.defjvps(lambda dx, _, x: jnp.sum(direction(x) * dx))


def direction(x: Array) -> Array:
    """The unit vector ``x / norm(x)``. At 0 it is 0, and so is its derivative.

    Args:
        x: A floating array.

    Examples:
        >>> jc.kinks.direction(jnp.array([0.0, -4.0])).tolist()
        [0.0, -1.0]
    """
    scaled = x * _safe_scale(x)
    squared = jnp.sum(scaled * scaled)
    return scaled / jnp.sqrt(jnp.where(squared == 0, jnp.inf, squared))


def _safe_scale(x: Array) -> Array:
    """A power of two by which `x` can be multiplied and then squared."""
    exponent = jnp.finfo(x.dtype).maxexp
    edge = 2.0 ** (exponent // 4)
    factor = 2.0 ** (exponent * 5 // 8)
    largest = lax.stop_gradient(jnp.max(jnp.abs(x), initial=0))
    # Zero is left alone: for a constant x, XLA squares the scale first, and 0 * inf is NaN.
    is_tiny = (largest < 1 / edge) & (largest > 0)
    scale = jnp.where(is_tiny, factor, 1)
    scale = jnp.where(largest > edge, 1 / factor, scale)
    return scale.astype(x.dtype)


@jax.custom_jvp
def mark_kink(norm: Array) -> Array:
    """The value of a norm, marked so that no curved function of it gets a wrong Hessian at 0.

    A norm's subgradient 0 at 0 would give ``norm(w) ** 2`` the Hessian 0 there. The mark changes
    no value and no first derivative. Where a first derivative depends on the norm's value, as
    ``2 * norm(w)`` does here, its own derivative is not finite at 0.

    Args:
        norm: An array of norms or absolute values.

    Examples:
        >>> second = jax.hessian(lambda x: jc.kinks.mark_kink(abs(x)) ** 2)
        >>> float(second(1.0)), bool(jnp.isfinite(second(0.0)))
        (2.0, False)
    """
    return norm


@mark_kink.defjvp
def _mark_kink_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _steep_at_zero(primals[0]), tangents[0]


def _steep_at_zero(norm: Array) -> Array:
    """The same value, with an infinite slope at 0 that meets the norm's slope 0.

    A custom rule would be lost when JAX 0.10 differentiates a loop.
    """
    at_kink = norm == 0
    steep_zero = jnp.sqrt(jnp.where(at_kink, norm, 1))
    return jnp.where(at_kink, steep_zero, norm)
