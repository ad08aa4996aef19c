"""The best mixture of a few vectors: a quadratic program on the simplex, by an active-set method.

It evaluates a smoothed maximum of planes, and projects on a convex hull.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROUNDS_PER_VECTOR = 8


@jax.custom_jvp
@jax.jit  # So that its loop is traced once.
def best_mixture(vectors: Array, gains: Array) -> Array:
    """The weights a >= 0 with sum 1 that maximise a @ gains - norm(a @ vectors)^2 / 2."""
    most_rounds = _ROUNDS_PER_VECTOR * len(gains)

    def goes_on(carry: tuple[Array, int]) -> Array:
        weights, rounds = carry
        return _is_improvable(vectors, gains, weights) & (rounds < most_rounds)

    def one_round(carry: tuple[Array, int]) -> tuple[Array, int]:
        weights, rounds = carry
        return _improved(vectors, gains, weights), rounds + 1

    at_vertices = gains - jnp.sum(vectors**2, 1) / 2
    best_vertex = _one_hot(jnp.argmax(at_vertices), gains)
    weights, _ = lax.while_loop(goes_on, one_round, (best_vertex, 0))
    return weights


def _slopes(vectors: Array, gains: Array, weights: Array) -> Array:
    """The objective's derivative in each weight."""
    mixture = weights @ vectors
    return gains - vectors @ mixture


def _is_improvable(vectors: Array, gains: Array, weights: Array) -> Array:
    """Whether some slope is above that of a weight in use, by more than rounding."""
    slopes = _slopes(vectors, gains, weights)
    sizes = jnp.abs(vectors)
    magnitudes = jnp.abs(gains) + sizes @ (weights @ sizes)
    rounding = jnp.finfo(gains.dtype).eps * magnitudes
    in_use = jnp.where(weights > 0, slopes + rounding, jnp.inf)
    return jnp.max(slopes - rounding) > jnp.min(in_use)


def _improved(vectors: Array, gains: Array, weights: Array) -> Array:
    """The best of three moves: Newton's with and without one more vector, and a swap of weight.

    A swap always gains something, where Newton's step may be blocked at once.
    """
    slopes = _slopes(vectors, gains, weights)
    is_used = weights > 0
    slopes_in_use = jnp.where(is_used, slopes, jnp.inf)
    best = _one_hot(jnp.argmax(slopes), weights)
    worst = _one_hot(jnp.argmin(slopes_in_use), weights)

    faces = jnp.stack([is_used | (best > 0), is_used])
    newton = jax.vmap(lambda face: _newton(vectors, weights, face, slopes))(faces)
    directions = jnp.vstack([newton, best - worst])
    line_search = functools.partial(_along, vectors, weights, slopes)
    moved, gained = jax.vmap(line_search)(directions)
    return moved[jnp.argmax(gained)]


@best_mixture.defjvp
def _best_mixture_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The slopes stay level on the face that is in use."""
    vectors, _ = primals
    weights = best_mixture(*primals)
    slopes = functools.partial(_slopes, weights=weights)
    _, change = jax.jvp(slopes, primals, tangents)
    return weights, _newton(vectors, weights, weights > 0, change)


def _one_hot(index: Array, like: Array) -> Array:
    return jax.nn.one_hot(index, len(like), dtype=like.dtype)


def _newton(vectors: Array, weights: Array, face: Array, slope: Array) -> Array:
    """The change of weights that levels the slopes on a face. A ridge allows dependent vectors."""
    pivot = _one_hot(jnp.argmax(weights), weights)
    is_free = face & (pivot == 0)
    from_pivot = vectors - pivot @ vectors
    edges = jnp.where(is_free[:, None], from_pivot, 0)
    gram = edges @ edges.T
    squares = jnp.diag(gram)
    eps = jnp.finfo(gram.dtype).eps
    ridge = jnp.where(squares > 0, 8 * eps * squares, 1)
    above_pivot = jnp.where(is_free, slope - pivot @ slope, 0)
    change = jnp.linalg.solve(gram + jnp.diag(ridge), above_pivot)
    return change - pivot * change.sum()


def _along(vectors: Array, weights: Array, slope: Array, direction: Array) -> tuple[Array, Array]:
    """The best weights along a direction, and what they gain."""
    rise = direction @ (slope - weights @ slope)
    curvature = jnp.sum((direction @ vectors) ** 2)
    until_zero = jnp.where(direction < 0, -weights / direction, jnp.inf)
    size = jnp.minimum(rise / curvature, until_zero.min())
    moved = jnp.where(until_zero <= size, 0, weights + size * direction)
    gained = size * (rise - size * curvature / 2)
    is_step = (rise > 0) & jnp.isfinite(gained)
    moved = jnp.where(is_step, moved / moved.sum(), weights)
    return moved, jnp.where(is_step, gained, -1)
