"""The losses, rows, domains and penalties of which instances are made."""

import abc
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core.control import take
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.trees import PyTree
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.penalties import Penalty
from jaxconvex.maths.sets import ConvexSet
from jaxconvex.problems.constants import Evidence, LossConstants
from jaxconvex.problems.sources import Finite, Source
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.mixtures import best_mixture

_AT_START = 1e-5
"""A point that is nearer the start, as a part of the radius, is the start but for rounding."""


class Planes(Struct):
    """The planes <slopes[i], w - centre> - drops[i]. No drop is negative, and the first is 0."""

    centre: Array
    slopes: Array
    drops: Array

    def heights(self, w: Array) -> Array:
        return self.slopes @ (w - self.centre) - self.drops


class ClassLoss(Source):
    """The mean loss of an instance. Its constants are those of its class."""

    rho: float
    beta: float
    mu: float
    sigma: float

    is_convex: ClassVar[bool] = True
    """Whether it is, whatever numbers it holds."""

    @abc.abstractmethod
    def offset(self, w: Array) -> Array:
        """From the minimiser to w."""

    @abc.abstractmethod
    def largest_gradient(self, domain: ConvexSet) -> float:
        """A bound on the norm of its gradients on the domain."""

    @property
    def floor(self) -> float:
        """A number that it is never below."""
        return 0.0

    @property
    def loss(self) -> Any:
        return self.pointwise

    @property
    def is_built_on_optimum(self) -> bool:
        return True

    def constants(self) -> LossConstants:
        """On the instance's own domain."""
        return LossConstants(
            lipschitz=self.rho,
            smoothness=self.beta,
            strong_convexity=self.mu,
            loss_range=(self.floor, math.inf),
            noise=self.sigma,
            evidence=Evidence(convex=self.is_convex),
        )

    def lipschitz(self, domain: ConvexSet, tilt: float = 0.0) -> float:
        """The class's rho, unless a larger domain or a row's tilt makes the loss steeper."""
        if self.rho == math.inf:
            return math.inf
        return max(self.rho, self.largest_gradient(domain) + tilt)

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        return self.constants()._replace(lipschitz=self.lipschitz(domain))


class Interpolant(ClassLoss):
    """A maximum of planes, smoothed to curvature beta - mu, plus mu / 2 * norm(w - centre)^2.

    Its gradient at the centre is the first slope, and its value there is 0. Without the last term,
    every gradient is a mixture of the slopes.
    """

    planes: Planes
    is_smooth: bool = static()

    def offset(self, w: Array) -> Array:
        return w - self.planes.centre

    @property
    def floor(self) -> float:
        return -math.inf if np.asarray(self.planes.slopes)[0].any() else 0.0

    def pointwise(self, w: Array, z: PyTree = None) -> Array:
        planes = self.planes
        bowl = self.mu / 2 * jnp.sum(self.offset(w) ** 2)
        if not self.is_smooth:
            return bowl + planes.heights(w).max()
        turns = (planes.slopes - planes.slopes[0]) / jnp.sqrt(self.beta - self.mu)
        return bowl + smoothed_maximum(turns, planes.heights(w))

    def largest_gradient(self, domain: ConvexSet) -> float:
        slopes, centre = np.asarray(self.planes.slopes, float), np.asarray(self.planes.centre)
        if not self.mu:
            return float(np.linalg.norm(slopes, axis=1).max())
        bottoms = (centre - slopes / self.mu).astype(centre.dtype)
        return self.mu * max(float(domain.farthest(bottom)) for bottom in bottoms)

    def describe(self) -> str:
        return "a smoothed maximum of planes" if self.is_smooth else "a maximum of planes"


@jax.custom_jvp
def smoothed_maximum(turns: Array, heights: Array) -> Array:
    """The most that a @ heights - norm(a @ turns)^2 / 2 can be, for a in the simplex."""
    weights = best_mixture(turns, heights)
    return weights @ heights - jnp.sum((weights @ turns) ** 2) / 2


@smoothed_maximum.defjvp
def _smoothed_maximum_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The weights are optimal, so their own change has no effect (Danskin's theorem)."""
    weights = best_mixture(*primals)
    return jax.jvp(lambda t, h: weights @ h - jnp.sum((weights @ t) ** 2) / 2, primals, tangents)


class _ClassRows(Finite):
    """The losses of an instance, one for each row of `data`."""

    @property
    def loss(self) -> Any:
        return self.pointwise

    @property
    def is_built_on_optimum(self) -> bool:
        return True

    def example(self, item: Array) -> PyTree:
        return take(self.data, item)

    def subset(self, index: np.ndarray) -> Self:
        data = jax.tree.map(lambda rows: rows[index], self.data)
        return self._replace(data=data, weights=None, thresholds=None)


class Noisy(_ClassRows):
    """A loss, tilted by a row of `data`. The rows have mean 0."""

    mean: ClassLoss

    def pointwise(self, w: Array, z: Array) -> Array:
        return self.mean.pointwise(w, None) + z @ self.mean.offset(w)

    def losses(self, w: Array) -> Array:
        return self.mean.pointwise(w, None) + self.data @ self.mean.offset(w)

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        tilt = float(np.linalg.norm(np.asarray(self.data, float), axis=1).max())
        constants = self.mean.constants()._replace(lipschitz=self.mean.lipschitz(domain, tilt))
        return constants._replace(loss_range=(-math.inf, math.inf)) if tilt else constants

    def describe(self) -> str:
        ending = "with noise" if np.any(np.asarray(self.data)) else "on each row"
        return f"{self.mean.describe()} {ending}"


def tilt_signs(family: ProblemClass) -> np.ndarray:
    """Which way each row of a noisy instance tilts its loss. They add up to 0."""
    count = family.n or 2
    return np.sign(np.arange(count) - (count - 1) / 2)


def on_rows(
    mean: ClassLoss, family: ProblemClass, tilt: np.ndarray, has_rows: bool, hold: Any
) -> Source:
    """A loss on as many rows as the class, a tilt that is not 0, or `has_rows` calls for.

    Args:
        hold: From a NumPy array to the one that the problem holds.
    """
    if family.n or tilt.any():
        rows = np.outer(tilt_signs(family).astype(tilt.dtype), tilt)
    elif has_rows:
        rows = tilt[None]
    else:
        return mean
    return Noisy(data=hold(rows), weights=None, thresholds=None, mean=mean)


class Interpolants(_ClassRows):
    """An `Interpolant` for each row, whose `data` are the slopes and the drops of its planes.

    Attributes:
        pooled: The one that has the planes of all rows.
    """

    pooled: Interpolant

    def pointwise(self, w: Array, z: tuple[Array, Array]) -> Array:
        return self.pooled._replace(planes=Planes(self.pooled.planes.centre, *z)).pointwise(w)

    def losses(self, w: Array) -> Array:
        return jax.vmap(self.pointwise, (None, 0))(w, self.data)

    def derive(self, w0: PyTree, domain: ConvexSet) -> LossConstants:
        return self.pooled.derive(w0, domain)._replace(loss_range=(-math.inf, math.inf))

    def describe(self) -> str:
        return f"{self.pooled.describe()} for each of {self.size:,} rows"


class Enclosed(ConvexSet):
    """A set that gives bounds of its own on its radius about the start and on its diameter.

    A step that reads those then finds the constants of a class, though `base` may be smaller.
    Either is infinite if it is left to `base`.
    """

    base: ConvexSet
    start: Array
    radius: float
    diameter: float

    def _project(self, x: Array) -> Array:
        return self.base._project(x)

    def _support(self, v: Array) -> Array:
        return self.base._support(v)

    def _farthest(self, x: Array) -> Array:
        own = self.base._farthest(x)
        is_start = l2_norm(x - self.start) <= _AT_START * own
        is_told = is_start & jnp.isfinite(self.radius)
        return jnp.where(is_told, jnp.maximum(own, self.radius), own).astype(x.dtype)

    def diameter_bound(self, x: Array) -> Array:
        own = self.base.diameter_bound(x)
        return jnp.where(jnp.isfinite(self.diameter), self.diameter, own).astype(x.dtype)

    def rounded_magnitudes(self, x: Array) -> Array:
        return self.base.rounded_magnitudes(x)

    def __repr__(self) -> str:
        return f"{type(self.base).__name__}(...)"


def enclosed(domain: ConvexSet, start: Any, family: ProblemClass) -> ConvexSet:
    """A domain that tells the class's B and D. Where only B limits it, it has that size anyway."""
    if math.inf > family.D or (family.values_start and math.inf > family.B):
        return Enclosed(domain, start, family.B, family.D)
    return domain


class Hull(ConvexSet):
    """The convex hull of the rows of `corners`."""

    corners: Array

    def _project(self, x: Array) -> Array:
        # Rounding grows with the square of the edges. From x itself they may all be long, and
        # from a far corner two that lie close together could not be told apart.
        nearest = self.corners[jnp.argmin(jnp.sum((self.corners - x) ** 2, 1))]
        edges = self.corners - nearest
        return best_mixture(edges, edges @ (x - nearest)) @ self.corners

    def _support(self, v: Array) -> Array:
        return jnp.max(self.corners @ v)

    def _farthest(self, x: Array) -> Array:
        return jnp.max(jax.vmap(l2_norm)(self.corners - x))

    def rounded_magnitudes(self, x: Array) -> Array:
        return len(self.corners) * jnp.abs(self.corners).max(0)

    def __repr__(self) -> str:
        return "Hull(...)"


class Cylinder(ConvexSet):
    """All points that lie in `base` when their last entry is left out."""

    base: Hull

    def _project(self, x: Array) -> Array:
        return jnp.append(self.base._project(x[:-1]), x[-1])

    def _support(self, v: Array) -> Array:
        return jnp.where(v[-1] == 0, self.base._support(v[:-1]), jnp.inf)

    def rounded_magnitudes(self, x: Array) -> Array:
        return jnp.append(self.base.rounded_magnitudes(x[:-1]), jnp.abs(x[-1]))

    def __repr__(self) -> str:
        return "Cylinder(...)"


class Faceted(Penalty):
    """A maximum of planes, raised by `level`."""

    planes: Planes
    level: float

    def _value(self, x: Array) -> Array:
        return self.level + self.planes.heights(x).max()

    def _prox(self, x: Array, step: Any) -> Array:
        slopes = self.planes.slopes
        return x - step * best_mixture(jnp.sqrt(step) * slopes, self.planes.heights(x)) @ slopes

    def commutes_with(self, domain: ConvexSet) -> bool:
        return domain.is_whole_space or self.planes.centre.size == 1

    def __repr__(self) -> str:
        return "Faceted(...)"
