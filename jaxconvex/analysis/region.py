"""The domain as the analysis sees it: the ranges of linear functions, and a ball around it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy.sparse import csr_array

from jaxconvex.core.precision import float64, widen
from jaxconvex.maths import sets

Vector = NDArray[np.float64]

_BLOCK = 2**16
"""Entries of the dense blocks that are handed to a set's support function."""


class Region(NamedTuple):
    """A member, the largest distance from it to another, and the supremum of each row times w."""

    center: Vector
    radius: float
    support: Callable[[csr_array], Vector]


def row_norms(matrix: csr_array) -> Vector:
    scale = np.abs(matrix.data).max(initial=0) or 1
    return scale * np.sqrt((matrix / scale).power(2) @ np.ones(matrix.shape[1]))


def region(domain: sets.ConvexSet, size: int) -> Region:
    """The region of a set of vectors. The usual sets have closed forms that keep rows sparse."""
    with float64():
        return _CLOSED_FORMS.get(type(domain), _any_set)(widen(domain), np.zeros(size))


def _whole(_: sets.Whole, zero: Any) -> Region:
    return Region(zero, np.inf, lambda rows: np.where(abs(rows).sum(1) == 0, 0, np.inf))


def _ball(ball: sets.Ball, zero: Any) -> Region:
    center, radius = np.asarray(ball._placed(zero)), float(ball.radius)
    return Region(center, radius, lambda rows: rows @ center + radius * row_norms(rows))


def _box(box: sets.Box, zero: Any) -> Region:
    low, high = map(np.asarray, jax.jit(sets.Box._limits)(box, zero))

    def rising(rows: csr_array, limits: Vector) -> Vector:
        positive = rows.maximum(0)
        positive.eliminate_zeros()  # A limit may be infinite.
        return positive @ limits

    center = np.where(np.isfinite(high - low), (low + high) / 2, zero.clip(low, high))
    radius = float(np.linalg.norm(high - low)) / 2
    return Region(center, radius, lambda rows: rising(rows, high) + rising(-rows, -low))


_CLOSED_FORMS: dict[type, Callable[..., Region]] = {
    sets.Whole: _whole,
    sets.Ball: _ball,
    sets.Box: _box,
}


def _any_set(domain: sets.ConvexSet, zero: Any) -> Region:
    height = max(1, _BLOCK // len(zero))

    def support(rows: csr_array) -> Vector:
        count, rows = rows.shape[0], rows.copy()
        rows.resize(count + height, len(zero))  # Blocks of one shape compile once.
        blocks = (rows[i : i + height].toarray() for i in range(0, count + 1, height))
        with float64():
            return np.concatenate([_supports(domain, block) for block in blocks])[:count]

    center, radius = _enclosure(domain, zero)
    return Region(np.asarray(center), float(radius), support)


@jax.jit
def _enclosure(domain: sets.ConvexSet, zero: Array) -> tuple[Array, Array]:
    center = domain.project(zero)
    return center, domain.farthest(center)


@jax.jit
def _supports(domain: sets.ConvexSet, rows: Array) -> Array:
    return jnp.asarray(jax.vmap(domain.support)(rows))
