"""A smooth function that need not be convex, through given points (Drori and Shamir, 2020).

A gradient step from x leads to z = x - g / beta, and down to at most F = f - norm(g)^2 / (2 beta).
With means taken under weights on the points, the function at w is the least over those weights of

    beta / 2 * norm(w - mean z)^2 + beta / 4 * variance of z + mean F.

That is beta-smooth and at least the least F, whatever the numbers are.
"""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree
from jaxconvex.maths.sets import ConvexSet
from jaxconvex.problems.problem import Problem, build
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.instance import ALLOWANCE, needs_domain
from jaxconvex.worstcase.instances.interpolated import Samples
from jaxconvex.worstcase.instances.pieces import ClassLoss, on_rows, smoothed_maximum
from jaxconvex.worstcase.instances.scaling import Scalable, repeated


class WellsLoss(ClassLoss):
    """It is level along any axis that its `bottoms` lack."""

    centre: Array
    bottoms: Array
    heights: Array

    is_convex = False

    def offset(self, w: Array) -> Array:
        return w - self.centre

    def pointwise(self, w: Array, z: PyTree = None) -> Array:
        to_bottoms = self.bottoms - w[: self.bottoms.shape[1]]
        costs = self.heights + self.beta / 4 * jnp.sum(to_bottoms**2, 1)
        return -smoothed_maximum(jnp.sqrt(self.beta / 2) * to_bottoms, -costs)

    def largest_gradient(self, domain: ConvexSet) -> float:
        return math.inf

    def describe(self) -> str:
        return "a smoothed minimum of parabolas"


@dataclasses.dataclass(frozen=True, eq=False)
class Wells(Scalable):
    """Each row of `wells` is a z, measured from the centre, and then its F. The first is all 0."""

    wells: np.ndarray

    kind = "wells"

    @classmethod
    def through(
        cls, family: ProblemClass, start: np.ndarray, centre: np.ndarray, samples: Samples
    ) -> "Wells":
        heights = samples.f - np.sum(samples.g**2, 1) / (2 * family.beta)
        bottoms = samples.x - samples.g / family.beta
        return cls(family, start, centre, np.column_stack([bottoms, np.maximum(heights, 0)]))

    def fits_class(self) -> bool:
        wells = self.wells
        is_least = np.isfinite(wells).all() and (wells[:, -1] >= 0).all() and not wells[0].any()
        is_near = self.distance <= ALLOWANCE * self.family.B
        return may_have_wells(self.family) and bool(is_least and is_near)

    def scaled(self, factor: float) -> "Wells":
        factors = np.append(np.full(self.wells.shape[1] - 1, factor), factor**2)
        centre = self.start + factor * (self.centre - self.start)
        return dataclasses.replace(self, centre=centre, wells=self.wells * factors)

    def lengthened(self, distance: float) -> "Wells":
        centre = np.append(self.centre, math.sqrt(distance**2 - self.distance**2))
        return dataclasses.replace(self, start=np.append(self.start, 0), centre=centre)

    def problem(self) -> Problem:
        family, wells = self.family, repeated(self.wells)
        centre, bottoms = arguments.owned(self.centre), wells[:, :-1]
        mean = WellsLoss(
            centre=centre,
            bottoms=arguments.owned(self.centre[: bottoms.shape[1]] + bottoms),
            heights=arguments.owned(wells[:, -1]),
            rho=family.rho,
            beta=family.beta,
            mu=0.0,
            sigma=family.sigma,
        )
        source = on_rows(mean, family, 0 * self.start, self.has_rows, arguments.owned)
        known = self.declarations(centre, (0.0, 0.0))
        return build(source, arguments.owned(self.start), declarations=known)


def may_have_wells(family: ProblemClass) -> bool:
    """Their gradients grow without end, and they have no domain."""
    return family.is_smooth and not (family.convex or family.is_lipschitz or needs_domain(family))
