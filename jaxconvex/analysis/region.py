"""The domain as the analysis sees it: the ranges of linear functions, and a ball around it."""

from collections.abc import Callable
from typing import NamedTuple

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
    """A convex set of vectors w.

    Attributes:
        center: A member.
        radius: The largest distance from it to another member.
        support: For each row of a matrix, the supremum of that row times w.
    """

    center: Vector
    radius: float
    support: Callable[[csr_array], Vector]


def row_norms(matrix: csr_array) -> Vector:
    scale = np.abs(matrix.data).max(initial=0) or 1
    squares = (matrix / scale).power(2)
    return scale * np.sqrt(squares @ np.ones(matrix.shape[1]))


def region(domain: sets.ConvexSet, size: int) -> Region:
    """The region of a set of vectors. The usual sets have closed forms that keep rows sparse."""
    build = _CLOSED_FORMS.get(type(domain), _any_set)
    with float64():
        return build(widen(domain), size)


def _whole(_: sets.Whole, size: int) -> Region:
    def support(rows: csr_array) -> Vector:
        return np.where(abs(rows).sum(1) == 0, 0, np.inf)

    return Region(center=np.zeros(size), radius=np.inf, support=support)


def _ball(ball: sets.Ball, size: int) -> Region:
    center = np.asarray(ball.radius_and_centre(jax.device_put(np.zeros(size))))
    radius = float(ball.radius)

    def support(rows: csr_array) -> Vector:
        return rows @ center + radius * row_norms(rows)

    return Region(center=center, radius=radius, support=support)


def _box(box: sets.Box, size: int) -> Region:
    limits = jax.jit(sets.Box.flat_limits)(box, np.zeros(size))
    low, high = map(np.asarray, limits)

    def support(rows: csr_array) -> Vector:
        return _positive_entries(rows) @ high + _positive_entries(-rows) @ -low

    widths = high - low
    nearest_to_zero = np.zeros(size).clip(low, high)
    center = np.where(np.isfinite(widths), (low + high) / 2, nearest_to_zero)
    return Region(center=center, radius=float(np.linalg.norm(widths)) / 2, support=support)


def _positive_entries(rows: csr_array) -> csr_array:
    positive = rows.maximum(0)
    positive.eliminate_zeros()  # A stored zero times an infinite limit would be NaN.
    return positive


_CLOSED_FORMS: dict[type, Callable[..., Region]] = {
    sets.Whole: _whole,
    sets.Ball: _ball,
    sets.Box: _box,
}


def _any_set(domain: sets.ConvexSet, size: int) -> Region:
    height = max(1, _BLOCK // size)

    def support(rows: csr_array) -> Vector:
        count = rows.shape[0]
        padded = rows.copy()
        padded.resize(count + height, size)  # Blocks of one shape compile once.
        blocks = (padded[i : i + height].toarray() for i in range(0, count + 1, height))
        with float64():
            return np.concatenate([_supports(domain, block) for block in blocks])[:count]

    center, radius = _enclosure(domain, np.zeros(size))
    return Region(center=np.asarray(center), radius=float(radius), support=support)


@jax.jit
def _enclosure(domain: sets.ConvexSet, zero: Array) -> tuple[Array, Array]:
    center = domain.project(zero)
    return center, domain.farthest(center)


@jax.jit
def _supports(domain: sets.ConvexSet, rows: Array) -> Array:
    return jnp.asarray(jax.vmap(domain.support)(rows))
