"""Problems of a class, built from the points, gradients and values that a run should meet."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.maths import sets
from jaxconvex.problems.problem import Problem, build
from jaxconvex.problems.sources import Source
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.instance import ALLOWANCE, is_confined, needs_domain
from jaxconvex.worstcase.instances.pieces import (
    Cylinder,
    Faceted,
    Hull,
    Interpolant,
    Interpolants,
    Planes,
    enclosed,
    on_rows,
)
from jaxconvex.worstcase.instances.scaling import Scalable, repeated

_NO_NOISE = 1e-12
"""In natural units, gradients that differ by less are equal but for rounding."""

_WALL = 4096
"""How many times steeper than its loss the penalty of `penalised_line` is."""


class Samples(NamedTuple):
    """Of a function, by rows. The first is the minimiser, where x = 0 and f = 0."""

    x: np.ndarray
    g: np.ndarray
    f: np.ndarray

    def planes(self, beta: float = math.inf, mu: float = 0.0) -> np.ndarray:
        """A row for each: the slope and then the drop of its plane in an `Interpolant`."""
        slopes = self.g - mu * self.x
        values = self.f - mu / 2 * np.sum(self.x**2, 1)
        bends = np.sum((slopes - slopes[0]) ** 2, 1) / (2 * (beta - mu))
        drops = np.sum(slopes * self.x, 1) - values - bends
        return np.column_stack([slopes, np.maximum(drops, 0)])


@dataclasses.dataclass(frozen=True, eq=False)
class Interpolated(Scalable):
    """A maximum of planes, smoothed if the class is. It is convex whatever its numbers are.

    Attributes:
        planes: Those of the loss, from `Samples.planes`, or a stack of them for several losses.
        radius: That of a domain that is a ball about the start.
        corners: Those of a domain that is their hull.
        is_cylinder: Whether that hull is drawn out without end along the last axis, which `fitted`
            adds. B is then the distance to the minimiser, so corners may lie farther off.
        facets: The planes of a penalty. The first slope is opposite to that of the loss.
        level: The penalty's value at the minimiser.
        noise: If not 0, the rows tilt the loss this far either way, along the first axis.
    """

    planes: np.ndarray
    radius: float | None = None
    corners: np.ndarray | None = None
    is_cylinder: bool = False
    facets: np.ndarray | None = None
    level: float = 0.0
    noise: float = 0.0

    kind = "interpolated"

    def fits_class(self) -> bool:
        is_convex = (self.planes[..., -1] >= 0).all() and not self.planes[..., 0, -1].any()
        is_near = (self.radius or 0) <= ALLOWANCE * self.family.B
        is_narrow = 2 * (self.radius or 0) <= ALLOWANCE * self.family.D
        is_within = is_near and is_narrow and all(load <= ALLOWANCE for load in self.loads())
        return bool(is_convex and is_within and self._has_shape_of_class and self._is_least)

    @property
    def _has_shape_of_class(self) -> bool:
        family = self.family
        has_domain = self.radius is not None or self.corners is not None
        is_bounded = self.radius is not None or self._is_polytope
        if (has_domain and not family.constrained) or (needs_domain(family) and not is_bounded):
            return False
        if self.facets is not None and not family.penalty:
            return False
        return self.planes.ndim == 2 or family.n in (None, len(self.planes))

    @property
    def _is_least(self) -> bool:
        """At the centre. A hull's corners are allowed for in the bracket on its optimum."""
        slope = self._slopes[:, 0].mean(0) + (0 if self.facets is None else self.facets[0, :-1])
        is_level = np.linalg.norm(slope) <= (ALLOWANCE - 1) * self.family.slope
        return self.corners is not None or bool(is_level)

    @property
    def _slopes(self) -> np.ndarray:
        """By loss and then by plane."""
        return self.planes.reshape(-1, *self.planes.shape[-2:])[..., :-1]

    @property
    def _is_polytope(self) -> bool:
        return self.corners is not None and not self.is_cylinder

    @property
    def distance(self) -> float:
        far = self.corners if self._is_polytope else self.centre[None]
        return float(np.linalg.norm(far - self.start, axis=1).max())

    def loads(self) -> list[float]:
        family, tiny = self.family, _NO_NOISE * self.family.slope
        at_minimiser, anywhere = self._noises
        loads = [self.distance / family.B, self._largest_gradient / family.rho]
        loads += [at_minimiser / (family.sigma_star + tiny), anywhere / (family.sigma + tiny)]
        if self.corners is not None:
            diameter = np.linalg.norm(self.corners[:, None] - self.corners, axis=-1).max()
            loads.append(float(diameter) / family.D)
        return loads

    @property
    def _largest_gradient(self) -> float:
        far = self.start[None] if self.corners is None else self.corners
        slopes = self._slopes[:, :, None] + self.family.mu * (far - self.centre)
        return float(np.linalg.norm(slopes, axis=-1).max() + self.family.mu * (self.radius or 0))

    @property
    def _noises(self) -> tuple[float, float]:
        """The root of the rows' variance at the centre, and a bound on it at any point."""
        if len(self._slopes) == 1:
            return self.noise, self.noise
        squares = np.sum((self._slopes - self._slopes[:, 0].mean(0)) ** 2, -1)
        return math.sqrt(squares[:, 0].mean()), math.sqrt(squares.max(1).mean())

    def at_distance(self, distance: float) -> "Interpolated":
        if self.is_cylinder:
            return self.lengthened(distance)
        # A ball has the radius B, and a domain with a diameter is `enclosed`.
        tells_distance = self.radius is not None or math.inf > self.family.D
        return self if tells_distance else super().at_distance(distance)

    def scaled(self, factor: float) -> "Interpolated":
        factors = np.append(np.full(len(self.start), factor), factor**2)
        return dataclasses.replace(
            self,
            centre=self.start + factor * (self.centre - self.start),
            planes=self.planes * factors,
            corners=_unless_none(self.corners, lambda u: self.start + factor * (u - self.start)),
            facets=_unless_none(self.facets, lambda planes: planes * factors),
            level=self.level * factor**2,
        )

    def lengthened(self, distance: float) -> "Interpolated":
        d = len(self.start)

        def wider(array: np.ndarray) -> np.ndarray:
            return np.insert(array, d, 0, axis=-1)

        start, centre = wider(self.start), wider(self.centre)
        corners = _unless_none(self.corners, wider)
        if self._is_polytope:
            corners = np.vstack([corners, np.append(self.start, distance)])
        else:
            centre[d] = math.sqrt(max(distance**2 - self.distance**2, 0))
        return dataclasses.replace(
            self,
            start=start,
            centre=centre,
            planes=wider(self.planes),
            corners=corners,
            facets=_unless_none(self.facets, wider),
        )

    def problem(self) -> Problem:
        centre, start = arguments.owned(self.centre), arguments.owned(self.start)
        domain: sets.ConvexSet | None = None
        shortfall = 0.0
        if self.radius is not None:
            domain = sets.Ball(self.radius, start if self.start.any() else None)
        if self.corners is not None:
            corners = arguments.owned(repeated(self.corners))
            domain = Cylinder(Hull(corners[:, :-1])) if self.is_cylinder else Hull(corners)
            # Rounding can tip a corner just under the minimiser's plane.
            offsets = np.asarray(corners, float) - np.asarray(centre, float)
            slope = self._slopes[:, 0].astype(centre.dtype).mean(0, float)
            shortfall = min(0.0, float(np.min(offsets @ slope)))
        return build(
            self._source(centre),
            start,
            domain=domain and enclosed(domain, start, self.family),
            penalty=_unless_none(
                self.facets, lambda rows: Faceted(_planes(centre, rows), self.level)
            ),
            declarations=self.declarations(centre, (self.level + shortfall, self.level)),
        )

    def _source(self, centre: Array) -> Source:
        family = self.family
        pooled = Interpolant(
            planes=_planes(centre, self.planes.reshape(-1, self.planes.shape[-1])),
            rho=family.rho,
            beta=family.beta,
            mu=family.mu,
            sigma=family.sigma,
            is_smooth=family.is_smooth,
        )
        if self.planes.ndim == 2:
            tilt = self.noise * np.eye(1, len(self.start))[0]
            return on_rows(pooled, family, tilt, self.has_rows, arguments.owned)
        stack = _planes(centre, self.planes)
        data = stack.slopes, stack.drops
        return Interpolants(data=data, weights=None, thresholds=None, pooled=pooled)


def _unless_none(value: Any, change: Any) -> Any:
    return None if value is None else change(value)


def _planes(centre: Array, rows: np.ndarray) -> Planes:
    rows = repeated(rows)
    return Planes(centre, arguments.owned(rows[..., :-1]), arguments.owned(rows[..., -1]))


def slacks(family: ProblemClass, *, has_vertices: bool = False) -> tuple[float, ...]:
    """Heights by which a plane or a corner may be kept above the others, for rounding's sake.

    Args:
        has_vertices: Whether the run asks for linear minimisers.
    """
    if family.is_smooth and not has_vertices:
        return (0.0,)
    eps = float(jnp.finfo(jnp.result_type(float)).eps)
    return (max(eps, 3e-8), max(16 * eps, 1e-6), 3e-5)


def ball_radius(family: ProblemClass) -> float | None:
    """That of a ball about the start that can be a domain in the class; None if it needs none."""
    if not needs_domain(family):
        return None
    by_curvature = family.rho / (2 * family.mu) if is_confined(family) else math.inf
    return min(family.B, family.D / 2, by_curvature)


def penalised_line(family: ProblemClass, steepness: float = 1.0) -> Interpolated:
    """A loss that slopes gently on past the minimiser, where a steep V of a penalty lies."""
    radius = ball_radius(family)
    centre = family.length if radius is None else radius / 2
    slope = steepness * family.slope / 8
    return Interpolated(
        family=family,
        start=np.zeros(1),
        centre=np.array([centre]),
        planes=np.array([[-slope, 0.0]]),
        radius=radius,
        facets=np.array([[slope, 0.0], [-_WALL * slope, 0.0], [_WALL * slope, 0.0]]),
    ).fitted()
