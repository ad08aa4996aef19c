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
from jaxconvex.worstcase.instances.instance import ALLOWANCE, Instance
from jaxconvex.worstcase.instances.pieces import Cylinder, Faceted, Hull, Interpolant, Noisy, Planes

_ROWS_AT_A_TIME = 8
"""Planes and corners are repeated up to a multiple of this, so that horizons share programs."""

_SAME_DISTANCE = 1e-6
"""A distance that is short of B by a smaller part is not worth a dimension to lengthen it."""


_WALL = 4096
"""How many times steeper than its loss the penalty of `penalised_line` is."""


class Samples(NamedTuple):
    """Of a convex function, by rows. The first is the minimiser, where x = 0 and f = 0."""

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
class Interpolated(Instance):
    """A maximum of planes, smoothed if the class is. It is convex whatever its numbers are.

    Attributes:
        centre: The minimiser.
        planes: Those of the loss, from `Samples.planes`.
        radius: That of a domain that is a ball about the start.
        corners: Those of a domain that is their hull.
        is_cylinder: Whether that hull is drawn out without end along the last axis, which `fitted`
            adds. B is then the distance to the minimiser, so corners may lie farther off.
        facets: The planes of a penalty. The first slope is opposite to that of the loss.
        level: The penalty's value at the minimiser.
        noise: If not 0, there are two rows, which tilt the loss this far along the first axis.
    """

    start: np.ndarray
    centre: np.ndarray
    planes: np.ndarray
    radius: float | None = None
    corners: np.ndarray | None = None
    is_cylinder: bool = False
    facets: np.ndarray | None = None
    level: float = 0.0
    noise: float = 0.0

    kind = "interpolated"

    @property
    def minimiser(self) -> np.ndarray:
        return self.centre

    def fitted(self) -> "Interpolated":
        """Shrunk about the start until it lies in the class, then lengthened to have exactly B.

        A method may read B from its problem, and must take the steps that were analysed.
        """
        family = self.family
        excess = [1.0]
        if math.inf > family.B:
            excess.append(self._distance / family.B)
        if family.is_lipschitz:
            excess.append(self._largest_gradient / family.rho)
        rounding = jnp.finfo(jnp.result_type(float)).eps
        rounding *= 1 + np.linalg.norm(self.start) / family.length
        shrunk = self._scaled((1 - float(rounding)) / max(excess))
        is_short = shrunk._distance < family.B * (1 - _SAME_DISTANCE) < math.inf
        if self.is_cylinder or (is_short and self.radius is None):
            return shrunk._lengthened(family.B * (1 - float(rounding)))
        return shrunk

    def fits_class(self) -> bool:
        family, most = self.family, ALLOWANCE
        is_convex = (self.planes[:, -1] >= 0).all() and self.planes[0, -1] == 0
        is_near = max(self._distance, self.radius or 0) <= most * family.B
        is_gentle = self._largest_gradient <= most * family.rho and self.noise <= family.sigma
        return bool(is_convex and is_near and is_gentle)

    @property
    def _is_polytope(self) -> bool:
        return self.corners is not None and not self.is_cylinder

    @property
    def _distance(self) -> float:
        far = self.corners if self._is_polytope else self.centre[None]
        return float(np.linalg.norm(far - self.start, axis=1).max())

    @property
    def _largest_gradient(self) -> float:
        far = self.start[None] if self.corners is None else self.corners
        slopes = self.planes[:, None, :-1] + self.family.mu * (far - self.centre)
        return float(np.linalg.norm(slopes, axis=-1).max() + self.family.mu * (self.radius or 0))

    def _scaled(self, factor: float) -> "Interpolated":
        """Distances and gradients shrink alike, so a linear method's run only shrinks too."""
        factors = np.append(np.full(len(self.start), factor), factor**2)
        return dataclasses.replace(
            self,
            centre=self.start + factor * (self.centre - self.start),
            planes=self.planes * factors,
            corners=_unless_none(self.corners, lambda u: self.start + factor * (u - self.start)),
            facets=_unless_none(self.facets, lambda planes: planes * factors),
            level=self.level * factor**2,
        )

    def _lengthened(self, distance: float) -> "Interpolated":
        """With one more axis, along which the minimiser or a new corner lies that far off."""
        d = len(self.start)

        def wider(array: np.ndarray) -> np.ndarray:
            return np.insert(array, d, 0, axis=-1)

        start, centre = wider(self.start), wider(self.centre)
        corners = _unless_none(self.corners, wider)
        if self._is_polytope:
            corners = np.vstack([corners, np.append(self.start, distance)])
        else:
            centre[d] = math.sqrt(max(distance**2 - self._distance**2, 0))
        return dataclasses.replace(
            self,
            start=start,
            centre=centre,
            planes=wider(self.planes),
            corners=corners,
            facets=_unless_none(self.facets, wider),
        )

    def problem(self) -> Problem:
        """In the precision that JAX is set to."""
        family, centre = self.family, arguments.owned(self.centre)
        mean = Interpolant(
            planes=_planes(centre, self.planes),
            rho=family.rho,
            beta=family.beta,
            mu=family.mu,
            sigma=family.sigma,
            is_smooth=family.is_smooth,
        )
        source: Source = mean
        if self.noise:
            tilts = self.noise * np.outer([-1, 1], np.eye(1, len(self.start)))
            source = Noisy(data=arguments.owned(tilts), weights=None, thresholds=None, mean=mean)

        domain: sets.ConvexSet | None = None
        start, shortfall = arguments.owned(self.start), 0.0
        if self.radius is not None:
            domain = sets.Ball(self.radius, start if self.start.any() else None)
        if self.corners is not None:
            corners = arguments.owned(_repeated(self.corners))
            domain = Cylinder(Hull(corners[:, :-1])) if self.is_cylinder else Hull(corners)
            # Rounding can tip a corner just under the minimiser's plane.
            offsets = np.asarray(corners, float) - np.asarray(centre, float)
            shortfall = min(0.0, float(np.min(offsets @ np.asarray(mean.planes.slopes, float)[0])))

        penalty = _unless_none(self.facets, lambda rows: Faceted(_planes(centre, rows), self.level))
        known = {"optimum": (self.level + shortfall, self.level), "minimiser": centre}
        return build(source, start, domain=domain, penalty=penalty, declarations=known)


def _unless_none(value: Any, change: Any) -> Any:
    return None if value is None else change(value)


def _repeated(rows: np.ndarray) -> np.ndarray:
    return np.pad(rows, ((0, -len(rows) % _ROWS_AT_A_TIME), (0, 0)), "edge")


def _planes(centre: Array, rows: np.ndarray) -> Planes:
    rows = _repeated(rows)
    return Planes(centre, arguments.owned(rows[:, :-1]), arguments.owned(rows[:, -1]))


def slacks(family: ProblemClass) -> tuple[float, ...]:
    """Heights by which a plane may be kept above the others at its point, for rounding's sake."""
    if family.is_smooth:
        return (0.0,)
    eps = float(jnp.finfo(jnp.result_type(float)).eps)
    return (max(eps, 3e-8), max(16 * eps, 1e-6), 3e-5)


def ball_radius(family: ProblemClass) -> float | None:
    """That of a ball about the start that can be a domain in the class; None if it needs none."""
    if family.is_lipschitz and family.mu:
        return min(family.B, family.rho / (2 * family.mu))
    return family.B if family.is_bounded else None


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
