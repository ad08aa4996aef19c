"""What the cheap instances share: a loss in closed form, a start, a box and a row of noise.

The loss is a function of w - centre, plus the class's mu / 2 * norm(w - centre)^2. Its least
value on the domain is 0, at the centre.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.problems.problem import Problem, build
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.instance import (
    ALLOWANCE,
    Instance,
    bounds_distance,
    is_confined,
    needs_domain,
)
from jaxconvex.worstcase.instances.pieces import ClassLoss, enclosed, on_rows, tilt_signs

_MOST_NOISE = 10
"""In natural units of a gradient, for a class that does not bound it."""

_NEAREST, _FARTHEST = 1e-9, 1024.0
"""How far a start may be moved from the minimiser to suit a gap, as parts of where it was."""

Pad = Callable[[np.ndarray], Any]
"""From a number for each coordinate to the array that a problem holds."""


class CheapLoss(ClassLoss):
    """`shape` about the centre, plus mu / 2 * norm(w - centre)^2.

    Attributes:
        steepness: A bound on the norm of the gradients of `shape`.
    """

    centre: Array
    steepness: float

    @abc.abstractmethod
    def shape(self, offset: Array) -> Array:
        """A function that is 0 at 0."""

    def offset(self, w: Array) -> Array:
        return w - self.centre

    def pointwise(self, w: Array, z: PyTree = None) -> Array:
        offset = self.offset(w)
        return self.shape(offset) + self.mu / 2 * jnp.sum(offset * offset)

    def largest_gradient(self, domain: sets.ConvexSet) -> float:
        if not self.mu:
            return self.steepness
        return self.steepness + self.mu * float(domain.farthest(self.centre))


class Placement(NamedTuple):
    """The start, the minimiser, and the corners of the domain if there is one."""

    start: np.ndarray
    centre: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None

    @classmethod
    def of(
        cls,
        family: ProblemClass,
        dimension: int = 1,
        *,
        depth: float | None = None,
        shift: float = 0.0,
    ) -> "Placement":
        """Along the diagonal, such that a method reads the class's B from the problem.

        Args:
            depth: With a domain, the part of B from the start to the minimiser. By default there
                is a domain only if the class needs one, and the minimiser lies halfway.
            shift: How many times B the minimiser lies from the origin. At 0, a run that comes
                close to it loses no digits.
        """
        if depth is None and needs_domain(family):
            depth = 0.5
        each = family.length / math.sqrt(dimension)
        rounding = 4 * abs(shift) * np.finfo(_precision()).eps
        reach = rounded_down(np.full(dimension, each * (1 - rounding)))
        centre = np.full(dimension, shift * each)
        if depth is None:
            return cls(centre + reach, centre, None, None)
        start = centre + depth * reach
        # Behind the start, mu alone would use up more of rho.
        behind = 0.0 if is_confined(family) else min(family.D / family.length - 1, 1)
        upper = start + behind * reach
        return cls(start, centre, np.minimum(start - reach, centre), upper)

    def reach(self, point: np.ndarray) -> float:
        """The largest distance from a point to the domain."""
        if self.lower is None or self.upper is None:
            return math.inf
        return float(np.linalg.norm(np.maximum(point - self.lower, self.upper - point)))

    def room(self, family: ProblemClass) -> float:
        """What mu leaves of rho. It is negative if the domain is too large."""
        if not (family.is_lipschitz and family.mu):
            return family.rho
        return family.rho - family.mu * self.reach(self.centre)


@dataclasses.dataclass(frozen=True, eq=False)
class Cheap(Instance):
    """An instance whose gradient takes a few operations for each coordinate.

    Attributes:
        start, centre, lower, upper: As in `Placement`.
        noise: If not 0, the rows tilt the loss this far either way, along the first axis.
    """

    start: np.ndarray
    centre: np.ndarray
    lower: np.ndarray | None
    upper: np.ndarray | None
    noise: float = dataclasses.field(default=0.0, kw_only=True)

    @abc.abstractmethod
    def loss(self, pad: Pad, **shared: Any) -> CheapLoss:
        """From the fields that every `CheapLoss` has."""

    @abc.abstractmethod
    def shape_at(self, offset: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the subgradient of that loss's `shape`, by NumPy."""

    def responder(self) -> Self:
        return self

    @property
    def start_offset(self) -> np.ndarray:
        return self.start - self.centre

    def at(self, offset: np.ndarray, loss: int = 0) -> tuple[float, np.ndarray]:
        value, gradient = self.shape_at(offset)
        mu = self.family.mu
        value, gradient = value + mu / 2 * (offset @ offset), gradient + mu * offset
        if loss and self.noise:
            signs = tilt_signs(self.family)
            tilt = self.noise * signs[(loss - 1) % len(signs)]
            value += tilt * offset[0]
            gradient[0] += tilt
        return value, gradient

    def stepped(self, offset: np.ndarray, size: float) -> np.ndarray:
        if self.lower is None or self.upper is None:
            return offset
        return offset.clip(self.lower - self.centre, self.upper - self.centre)

    def vertex(self, direction: np.ndarray) -> np.ndarray:
        return self.stepped(np.where(direction > 0, -np.inf, np.inf), 0)

    @property
    @abc.abstractmethod
    def steepness(self) -> float:
        """As in `CheapLoss`."""

    @property
    def curvature(self) -> float:
        """A bound on that of the loss's `shape`. By default it has kinks."""
        return math.inf

    @property
    @abc.abstractmethod
    def is_least_at_centre(self) -> bool:
        """Whether its own numbers make the loss least there, and convex if the class must be."""

    @property
    def minimiser(self) -> np.ndarray:
        return self.centre

    @property
    def placement(self) -> Placement:
        return Placement(self.start, self.centre, self.lower, self.upper)

    def fits_class(self) -> bool:
        family = self.family
        if not (self._is_well_placed() and self.is_least_at_centre):
            return False
        is_smooth_enough = self.curvature + family.mu <= ALLOWANCE * family.beta
        of_bowl = family.mu * self.placement.reach(self.centre) if family.mu else 0.0
        is_gentle = self.steepness + of_bowl + self.noise <= ALLOWANCE * family.rho
        is_quiet = 0 <= self.noise <= self._most_noise and math.isfinite(self.noise)
        return is_smooth_enough and is_gentle and is_quiet

    @property
    def tells_distance(self) -> bool:
        """Whether a step finds the class's B in its problem. A gap may keep the start nearer."""
        if self.lower is not None or math.inf == self.family.B:
            return True
        return bool(ALLOWANCE * np.linalg.norm(self.start_offset) >= self.family.B)

    @property
    def _most_noise(self) -> float:
        """The tilt whose variance over the rows is what the class allows."""
        deviation = float(np.std(tilt_signs(self.family)))
        return min(self.family.sigma, self.family.sigma_star) / deviation if deviation else 0.0

    def _is_well_placed(self) -> bool:
        family = self.family
        points = np.array([point for point in self.placement if point is not None])
        if points.ndim != 2 or not (points.size and np.isfinite(points).all()):
            return False
        if self.lower is None and self.upper is None:
            distance = np.linalg.norm(self.start - self.centre)
            return not needs_domain(family) and bool(distance <= ALLOWANCE * family.B)
        if self.lower is None or self.upper is None or not family.constrained:
            return False
        holds_both = ((self.lower <= points) & (points <= self.upper)).all()
        is_narrow = np.linalg.norm(self.upper - self.lower) <= ALLOWANCE * family.D
        is_near = self.placement.reach(self.start) <= ALLOWANCE * family.B
        return bool(holds_both and is_narrow and is_near)

    def fitted(self) -> Self:
        """With the start as far from the minimiser as a gap or the user's start allows."""
        if not self.family.values_start:
            return self
        from scipy.optimize import brentq

        def overload(log_factor: float) -> float:
            return min(max(self.stretched(math.exp(log_factor)).start_loads()), 1e30) - 1

        least, most = math.log(_NEAREST), 0 if bounds_distance(self.family) else math.log(_FARTHEST)
        if not overload(least) < 0:
            return self
        found = brentq(overload, least, most, xtol=1e-9) if overload(most) > 0 else most
        longest = self.stretched(math.exp(found))
        start = self.centre + rounded_down(longest.start_offset)
        return dataclasses.replace(longest, start=start)

    def stretched(self, factor: float) -> Self:
        """With the start and the domain this many times as far from the minimiser."""

        def moved(point: Any) -> Any:
            return None if point is None else self.centre + factor * (point - self.centre)

        start, _, lower, upper = map(moved, self.placement)
        return dataclasses.replace(self, start=start, lower=lower, upper=upper)

    def with_noise(self) -> Self:
        """With as much as the class allows."""
        family = self.family
        most = min(self._most_noise, _MOST_NOISE * family.slope)
        if family.is_lipschitz:
            most = min(most, self.placement.room(family) - self.steepness)
        return dataclasses.replace(self, noise=float(rounded_down(np.array(max(most, 0)))))

    def problem(self) -> Problem:
        sketch = self.sketch(self.dimension, _precision())
        parts = sketch.source, sketch.w0, sketch.domain, sketch.minimiser
        source, start, domain, centre = jax.tree.map(arguments.owned, parts)
        return build(
            source, start, domain=domain, declarations=self.declarations(centre, (0.0, 0.0))
        )

    def sketch(self, width: int, dtype: Any = float) -> Problem:
        """`problem` on the host, which is far quicker to make.

        Args:
            width: Its dimension. Added coordinates start at their minimiser, so that a gradient
                method leaves them there, and instances of many dimensions share one program.
            dtype: That of its arrays, once they are rounded as those of `problem` are.
        """
        family, precision = self.family, _precision()

        def pad(numbers: np.ndarray) -> np.ndarray:
            padded = np.zeros(width, precision)
            padded[: len(numbers)] = numbers
            return padded.astype(dtype)

        constants = {name: getattr(family, name) for name in ("rho", "beta", "mu", "sigma")}
        loss = self.loss(pad, centre=pad(self.centre), steepness=self.steepness, **constants)
        source = on_rows(loss, family, pad(np.array([self.noise])), self.has_rows, np.asarray)
        domain = None
        if self.lower is not None and self.upper is not None:
            box = sets.Box(0.0, 0.0)._replace(lower=pad(self.lower), upper=pad(self.upper))
            domain = enclosed(box, pad(self.start), family)
        problem = build(source, pad(self.start), domain=domain, derive=False)
        known = loss.constants()._replace(optimum=(0.0, 0.0), minimiser=loss.centre)
        return problem._replace(constants=known)


def rounded_down(numbers: np.ndarray) -> np.ndarray:
    """To the precision of a problem, which then stays in its class."""
    nearest = numbers.astype(_precision())
    below = np.nextafter(nearest, np.full_like(nearest, -np.inf))
    return np.where(nearest > numbers, below, nearest).astype(float)


def _precision() -> type[np.floating]:
    return np.float64 if jax.enable_x64.value else np.float32
