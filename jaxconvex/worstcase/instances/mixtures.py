"""The best mixture of a few vectors: a quadratic program on the simplex, by an active-set method.

It evaluates a smoothed maximum of planes, and projects on a convex hull.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROUNDS_PER_VECTOR = 8


@jax.custom_jvp
def best_mixture(vectors: Array, gains: Array) -> Array:
    """The weights a >= 0 with sum 1 that maximise a @ gains - norm(a @ vectors)^2 / 2."""
    count, eps = len(gains), jnp.finfo(gains.dtype).eps

    def slopes(weights: Array) -> Array:
        return gains - vectors @ (weights @ vectors)

    def improvable(carry: tuple[Array, int]) -> Array:
        weights, rounds = carry
        slope = slopes(weights)
        rounding = eps * (jnp.abs(gains) + jnp.abs(vectors) @ (weights @ jnp.abs(vectors)))
        least_used = jnp.min(jnp.where(weights > 0, slope + rounding, jnp.inf))
        return (jnp.max(slope - rounding) > least_used) & (rounds < _ROUNDS_PER_VECTOR * count)

    def improve(carry: tuple[Array, int]) -> tuple[Array, int]:
        weights, rounds = carry
        slope = slopes(weights)
        best, used = _one_hot(jnp.argmax(slope), weights), weights > 0
        worst = _one_hot(jnp.argmin(jnp.where(used, slope, jnp.inf)), weights)
        faces = jnp.stack([used | (best > 0), used])
        newton = jax.vmap(_newton, (None, None, 0, None))(vectors, weights, faces, slope)
        # A swap of weight always gains something, where Newton's step may be blocked at once.
        directions = jnp.vstack([newton, best - worst])
        moved, gained = jax.vmap(_along, (None, None, None, 0))(vectors, weights, slope, directions)
        return moved[jnp.argmax(gained)], rounds + 1

    vertex = jnp.argmax(gains - jnp.sum(vectors**2, 1) / 2)
    return lax.while_loop(improvable, improve, (_one_hot(vertex, gains), 0))[0]


@best_mixture.defjvp
def _best_mixture_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The slopes stay level on the face that is in use."""
    vectors, _ = primals
    weights = best_mixture(*primals)
    _, tilt = jax.jvp(lambda v, gains: gains - v @ (weights @ v), primals, tangents)
    return weights, _newton(vectors, weights, weights > 0, tilt)


def _one_hot(index: Array, like: Array) -> Array:
    return jax.nn.one_hot(index, len(like), dtype=like.dtype)


def _newton(vectors: Array, weights: Array, face: Array, slope: Array) -> Array:
    """The change of weights that levels the slopes on a face. A ridge allows dependent vectors."""
    pivot = _one_hot(jnp.argmax(weights), weights)
    free = face & (pivot == 0)
    edges = jnp.where(free[:, None], vectors - pivot @ vectors, 0)
    gram = edges @ edges.T
    lengths = jnp.diag(gram)
    ridge = jnp.where(lengths > 0, 8 * jnp.finfo(gram.dtype).eps * lengths, 1)
    change = jnp.linalg.solve(gram + jnp.diag(ridge), jnp.where(free, slope - pivot @ slope, 0))
    return change - pivot * change.sum()


def _along(vectors: Array, weights: Array, slope: Array, direction: Array) -> tuple[Array, Array]:
    """The best weights along a direction, and what they gain."""
    rise = direction @ (slope - weights @ slope)
    bend = jnp.sum((direction @ vectors) ** 2)
    room = jnp.where(direction < 0, -weights / direction, jnp.inf)
    size = jnp.minimum(rise / bend, room.min())
    moved = jnp.where(room <= size, 0, weights + size * direction)
    gained = size * (rise - size * bend / 2)
    is_step = (rise > 0) & jnp.isfinite(gained)
    return jnp.where(is_step, moved / moved.sum(), weights), jnp.where(is_step, gained, -1)
