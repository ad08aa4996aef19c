"""Problems on which a bound is attained, each with its exact optimum."""

import math

import jax.numpy as jnp
import numpy as np

from jaxconvex.core import arguments
from jaxconvex.maths import kinks, sets
from jaxconvex.problems import losses
from jaxconvex.problems.linear import linear_problem
from jaxconvex.problems.problem import Problem

__all__ = ["huber", "max_of_coordinates", "orthonormal_basis", "ramp"]


def max_of_coordinates(steps: int, rho: float = 1.0, radius: float = 1.0) -> Problem:
    """rho max_i w_i on a ball in `steps` dimensions, for `bounds.gd_lipschitz` at that horizon.

    Each step lowers one new coordinate, so the last is still 0 in every averaged iterate.
    """
    d, rho = arguments.count("steps", steps), arguments.positive("rho", rho)
    domain, least = sets.Ball(arguments.positive("radius", radius)), -rho * radius / math.sqrt(d)
    return Problem(
        lambda w: rho * kinks.maximum(w), None, np.zeros(d), domain=domain, optimum=least
    )


def huber(steps: int, beta: float = 1.0, distance: float = 1.0) -> Problem:
    """A Huber function, for `bounds.gd_smooth`: that many steps stay on its straight part."""
    beta, distance = arguments.positive("beta", beta), arguments.positive("distance", distance)
    loss = losses.huber_with(distance / (2 * arguments.count("steps", steps) + 1))
    return Problem(
        lambda w: beta * loss(w, 0.0), None, distance, smoothness=beta, optimum=0.0, minimiser=0.0
    )


def ramp(steps: int, beta: float = 1.0, distance: float = 1.0) -> Problem:
    """A linear function on [0, distance], for `bounds.gd_smooth_projected`: it gets halfway."""
    beta, distance = arguments.positive("beta", beta), arguments.positive("distance", distance)
    slope, domain = beta * distance / (2 * arguments.count("steps", steps)), sets.Box(0.0, distance)
    return Problem(lambda w: slope * w, None, distance, domain=domain, smoothness=beta, optimum=0.0)


def orthonormal_basis(d: int) -> Problem:
    """The unit vectors, for `bounds.novikoff`: each is a mistake, and the margin is 1 / sqrt d."""
    d = arguments.count("d", d)
    return linear_problem(losses.perceptron, jnp.eye(d), jnp.ones(d))
