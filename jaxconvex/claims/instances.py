"""Ready problems whose optimum is known exactly. Most of them attain a bound."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.maths import kinks, sets
from jaxconvex.problems import losses
from jaxconvex.problems.problem import Problem, build, checked_start, linear_problem
from jaxconvex.problems.sources import source_of

__all__ = ["gaussian_least_squares", "huber", "max_of_coordinates", "orthonormal_basis", "ramp"]


def max_of_coordinates(steps: int, rho: float = 1.0, radius: float = 1.0) -> Problem:
    """rho max_i w_i on a ball in `steps` dimensions, which attains `bounds.gd_lipschitz`.

    Each step lowers one new coordinate, so the last is still 0 in every averaged iterate.

    Args:
        steps: The horizon at which the bound is attained.
        rho: The Lipschitz constant.
        radius: B.

    >>> jc.instances.max_of_coordinates(4).optimum
    (-0.5, -0.5)
    """
    d = arguments.count("steps", steps)
    rho = arguments.positive("rho", rho)
    ball = sets.Ball(arguments.positive("radius", radius))
    least = -rho * radius / math.sqrt(d)
    return Problem(lambda w: rho * kinks.maximum(w), None, np.zeros(d), domain=ball, optimum=least)


def huber(steps: int, beta: float = 1.0, distance: float = 1.0) -> Problem:
    """A Huber function, which attains `bounds.gd_smooth`: the run stays on its straight part.

    Args:
        steps: The horizon at which the bound is attained.
        beta: The smoothness.
        distance: B.

    >>> jc.bounds.gd_smooth.at(jc.instances.huber(2), 2)
    0.1
    """
    beta = arguments.positive("beta", beta)
    distance = arguments.positive("distance", distance)
    loss = losses.huber_with(distance / (2 * arguments.count("steps", steps) + 1))
    return Problem(
        lambda w: beta * loss(w, 0.0), None, distance, smoothness=beta, optimum=0.0, minimiser=0.0
    )


def ramp(steps: int, beta: float = 1.0, distance: float = 1.0) -> Problem:
    """A line on [0, distance], which attains `bounds.gd_smooth_projected`: the run gets halfway.

    Args:
        steps: The horizon at which the bound is attained.
        beta: The smoothness that it declares.
        distance: B.

    >>> float(jc.instances.ramp(2).risk(0.5))
    0.125
    """
    beta = arguments.positive("beta", beta)
    distance = arguments.positive("distance", distance)
    slope = beta * distance / (2 * arguments.count("steps", steps))
    segment = sets.Box(0.0, distance)
    return Problem(
        lambda w: slope * w, None, distance, domain=segment, smoothness=beta, optimum=0.0
    )


def orthonormal_basis(d: int) -> Problem:
    """The unit vectors, which attain `bounds.novikoff`: each is a mistake, and gamma = 1 / sqrt d.

    Args:
        d: The dimension, and the number of rows.

    >>> int(jc.learn(jc.instances.orthonormal_basis(5), jc.perceptron()).mistakes)
    5
    """
    d = arguments.count("d", d)
    return linear_problem(losses.perceptron, np.eye(d), np.ones(d))


def gaussian_least_squares(spectrum: Any, noise: float = 0.0, minimiser: Any = None) -> Problem:
    """Least squares on fresh Gaussian rows, from w = 0, with its exact risk and minimiser.

    A row x has independent entries with variances `spectrum`, and its label is
    y = <minimiser, x> + noise * (a standard normal). The loss is (<w, x> - y)^2 / 2, so the risk is
    (sum of spectrum_i (w_i - minimiser_i)^2 + noise^2) / 2.

    Args:
        spectrum: The eigenvalues of the rows' covariance, and so of the risk's Hessian.
        noise: The standard deviation of the labels about the true line.
        minimiser: The true weights; by default all ones.

    >>> float(jc.instances.gaussian_least_squares([1.0, 3.0], noise=2.0).risk(jnp.zeros(2)))
    4.0
    """
    variances = np.asarray(arguments.parameter("spectrum", np.asarray(spectrum)))
    if variances.ndim != 1 or not variances.size or variances.min() < 0:
        raise ValueError(f"spectrum must be a list of variances, each at least 0, got {spectrum}")
    noise = arguments.positive("noise", noise, or_zero=True)
    truth = np.ones(variances.size) if minimiser is None else np.asarray(minimiser, float)
    if truth.shape != variances.shape:
        raise ValueError(f"minimiser must have shape {variances.shape}, got {truth.shape}")
    w0 = checked_start(np.zeros(variances.size))
    source = source_of(
        _half_squared_error,
        functools.partial(_gaussian_row, variances, truth, noise),
        w0,
        risk=functools.partial(_gaussian_risk, variances, truth, noise),
    )
    known = {
        "optimum": (noise**2 / 2,) * 2,
        "minimiser": truth,
        "noise_at_minimiser": noise * math.sqrt(variances.sum()),
    }
    return build(source, w0, declarations=known)


def _half_squared_error(w: Array, z: tuple[Array, Array]) -> Array:
    x, y = z
    return (x @ w - y) ** 2 / 2


def _gaussian_row(variances: Any, truth: Any, noise: float, key: Array) -> tuple[Array, Array]:
    normals = jax.random.normal(key, (variances.size + 1,))
    x = jnp.sqrt(variances) * normals[1:]
    return x, x @ truth + noise * normals[0]


def _gaussian_risk(variances: Any, truth: Any, noise: float, w: Array) -> Array:
    return (jnp.sum(variances * (w - truth) ** 2) + noise**2) / 2
