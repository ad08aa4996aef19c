"""Where a search looks: random points and steps at many scales, kept inside a domain."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.maths.kinks import direction
from jaxconvex.maths.sets import ConvexSet, Whole

Segment = tuple[Array, Array]
"""Its two ends, as flat vectors."""


class Probe(NamedTuple):
    """The random choices of one try, in flat coordinates.

    Attributes:
        offset: From the start to the point, before projection.
        fraction: How much of the projected offset to keep, so as to reach the interior.
        direction: A unit vector along which to step from the point.
        length: How far to step.
        iterations: How long to improve the point or the direction.
        halvings: How many times to halve the step.
    """

    offset: np.ndarray
    fraction: np.floating
    direction: np.ndarray
    length: np.floating
    iterations: np.int32
    halvings: np.int32


class Space:
    """The pytrees shaped like `w0` as flat vectors, kept inside a domain.

    Attributes:
        domain: The set that the points stay in.
        restore: From a flat vector to its pytree.
        start: The projection of `w0`, as a flat vector.
        reach: The greatest distance from the start to a point of the domain.
    """

    def __init__(self, w0: PyTree, domain: ConvexSet | None = None) -> None:
        if not isinstance(domain, ConvexSet | None):
            raise TypeError(f"domain must be a set such as sets.Ball(1.0), got {domain!r}")
        self.domain = domain or Whole()
        x0, self.restore = ravel(arguments.arrays("w0", w0, floating=True))
        if not x0.size:
            raise ValueError("w0 has no entries")
        self.start, self.reach = _start_and_reach(self.domain, x0, self.restore)

    def project(self, x: Array) -> Array:
        """The nearest point of the domain."""
        return flat(self.domain.project(self.restore(x)))

    def point(self, probe: Probe) -> Array:
        """The point of the domain at which a try begins."""
        projected = self.project(self.start + probe.offset)
        return self.start + probe.fraction * (projected - self.start)

    def probes(self, key: Array, tries: int) -> Iterator[Probe]:
        """Near the start at first, then over eight orders of magnitude about each natural unit."""
        if not hasattr(key, "dtype"):
            raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}")
        tries = arguments.count("tries", tries)
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        size = self.start.size
        real = self.start.dtype.type
        reach = float(self.reach)
        start_norm = math.hypot(*self.start.tolist())
        units = [unit for unit in (1, start_norm, reach) if 0 < unit < math.inf]

        for i in range(tries):
            decades = min(4, 8 * i / min(tries, 200))
            unit = units[i % len(units)]
            scale = min(unit * 10 ** rng.uniform(-decades, decades), 2 * reach)
            offset = _unit_vector(rng, size) * scale
            if i % 16 == 0:  # The start itself is often a kink, so return to it.
                offset *= 0
            yield Probe(
                offset=offset.astype(real),
                fraction=real(min(1, rng.uniform(0, 1.5))),
                direction=_unit_vector(rng, size).astype(real),
                length=real(scale * 10 ** rng.uniform(-0.75 * decades, 0.5)),
                iterations=np.int32(rng.integers(32)),
                halvings=np.int32(rng.integers(12)),
            )


def unit_or(v: Array, *, otherwise: ArrayLike) -> Array:
    """The direction of `v`, if it has one."""
    has_direction = jnp.isfinite(v).all() & v.any()
    return jnp.where(has_direction, direction(v), otherwise).astype(v.dtype)


@jax.jit(static_argnums=2)
def _start_and_reach(
    domain: ConvexSet, x: Array, restore: Callable[[Array], PyTree]
) -> tuple[Array, Array]:
    w = domain.project(restore(x))
    return flat(w), domain.farthest(w)


def _unit_vector(rng: np.random.Generator, size: int) -> np.ndarray:
    """A random direction, which lies along an axis one time in four."""
    v = rng.normal(size=size)
    if rng.random() < 0.25:
        axis = rng.integers(size)
        v[np.arange(size) != axis] *= 0
    return v / np.linalg.norm(v)
