"""The symbols in a bound's formula, each computed from the problem when it is first read."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates import margins
from jaxconvex.certificates.optimum import Optimum, optimum
from jaxconvex.core.trees import entries, flat
from jaxconvex.maths import sets
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem


class Constants:
    """What a bound's `value`, `method` and hypotheses are given.

    Attributes:
        rho, beta, mu: The Lipschitz, smoothness and strong convexity constants of each loss.
        d, n: The dimension, and the number of rows.
    """

    def __init__(self, problem: Problem, key: Array | None = None) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a Problem, got {problem!r}")
        self.problem, self.key = problem, jax.random.key(0) if key is None else key
        self.rho, self.beta = float(problem.lipschitz), float(problem.smoothness)
        self.mu, self.d, self.n = (
            float(problem.strong_convexity),
            entries(problem.w0),
            problem.size,
        )

    @functools.cached_property
    def B(self) -> float:
        """The largest distance from the start to the domain; if unbounded, to a minimiser.

        A point stands for one if it leaves at most 1e-8 of the start's excess.
        """
        if math.isfinite(radius := float(self.problem.radius)):
            return radius
        if (w := self.problem.minimiser) is None:
            if self.problem.estimates_risk:
                return math.inf
            start = float(self.problem.risk(self.problem.start))
            tol = 1e-12 * abs(start) if 0 < abs(start) < 1 else 1e-12
            found = optimum(self.problem._replace(optimum=None), tol=tol)
            if not found.gap <= 1e-8 * (start - found.upper) + max(tol, 1e-12 * abs(found.upper)):
                return math.inf
            w = found.w
        return float(np.linalg.norm(np.asarray(flat(w) - flat(self.problem.start), float)))

    @functools.cached_property
    def optimum(self) -> Optimum:
        """The bracket on the least risk."""
        return least_risk(self.problem, 1e-6)

    @property
    def linear(self) -> LinearProblem:
        if not isinstance(self.problem, LinearProblem):
            raise TypeError("R and gamma are defined for a linear_problem only")
        return self.problem

    @functools.cached_property
    def R(self) -> float:
        """The largest norm of a row."""
        rounding = 1 + 4 * float(jnp.finfo(self.linear.squares.dtype).eps)
        return math.sqrt(float(self.linear.squares.max())) * rounding

    @functools.cached_property
    def margin(self) -> Optimum:
        """The bracket on the sample's margin."""
        return margins.widest(self.linear)

    @property
    def gamma(self) -> float:
        """A margin that some separator attains."""
        return self.margin.lower

    @functools.cached_property
    def inner(self) -> float:
        """The radius of a ball inside the domain, or 0 if none is known."""
        domain: Any = self.problem.domain
        if isinstance(domain, sets.Box):
            lower, upper = domain._limits(flat(self.problem.w0))
            return float((upper - lower).min()) / 2
        if isinstance(domain, sets.L1Ball):
            return float(domain.radius) / math.sqrt(self.d)
        return float(domain.radius) if isinstance(domain, sets.Ball) else 0.0


def least_risk(problem: Problem, tol: float) -> Optimum:
    """`optimum`, or just the loss's floor for a sampler of which nothing more is known."""
    if problem.estimates_risk and problem.optimum is None:
        return Optimum(float(problem.loss_range[0]), math.inf, None)
    return optimum(problem, tol=tol)
