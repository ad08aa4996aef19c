"""The symbols in a bound's formula, each computed from the problem when it is first read."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.certificates import margins
from jaxconvex.certificates.curvature import Curvatures, risk_curvatures
from jaxconvex.certificates.optimum import Optimum, optimum, optimum_in_float64
from jaxconvex.certificates.sampled import SampledOptimum, needs_draws, sampled_optimum
from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled, on_host
from jaxconvex.core.internal import internal
from jaxconvex.core.precision import epsilon, float64, widen
from jaxconvex.core.trees import PyTree, entries, flat, host_flat
from jaxconvex.counterexamples.spot_checks import gradient_moments
from jaxconvex.problems.problem import Problem


def _lazy(compute: Callable[[Any], Any]) -> Any:
    """A constant that is computed once, on the host, even if a traced step is the first to ask."""

    @functools.wraps(compute)
    def on_first_use(self: Any) -> Any:
        with on_host():
            return compute(self)

    return functools.cached_property(on_first_use)


class Minimiser(NamedTuple):
    """A point whose risk is within `gap` of the least, as float64 NumPy arrays."""

    w: PyTree
    gap: float


class Constants:
    """The symbols of a bound, for one problem. A bound's `value` and `method` are given these.

    Each errs on the side that keeps a bound true, and each can be read inside a step.

    Args:
        problem: Whose constants these are.
        key: For the searches that test a declared constant, and for a sampler's draws.
        error: The chance that a bracket on the least risk misses, if it has to come from draws.

    Attributes:
        rho: A bound on the norm of each loss's subgradients.
        beta: The smoothness of each loss.
        mu: The strong convexity of each loss.
        d: The dimension.
        n: The number of rows.

    >>> c = jc.Constants(jc.linear_problem(jc.losses.squared, np.eye(4), np.ones(4)))
    >>> c.beta, c.mu, round(c.risk_beta, 6), round(c.risk_mu, 6)
    (2.0, 0.0, 0.5, 0.5)
    """

    def __init__(self, problem: Problem, key: Array | None = None, *, error: float = 0.001) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a Problem, got {problem!r}")
        self.problem = problem
        self.key = jax.random.key(0) if key is None else key
        self._error = arguments.probability("error", error)
        self.rho = float(problem.lipschitz)
        self.beta = float(problem.smoothness)
        self.mu = float(problem.strong_convexity)
        self.d = entries(problem.w0)
        self.n = problem.size

    def __repr__(self) -> str:
        known = ", ".join(f"{name}={getattr(self, name):g}" for name in ("rho", "beta", "mu"))
        return f"Constants({known}, d={self.d}, n={self.n}, ...)"

    @_lazy
    def B(self) -> float:
        """The largest distance from the start to the domain; if that is unbounded, to a minimiser.

        A point stands for a minimiser if it leaves at most 1e-8 of the start's excess.
        """
        with float64():
            domain, w0 = widen((self.problem.domain, self.problem.w0))
            geometry = self.problem._replace(domain=domain, w0=w0)
            if math.isfinite(radius := float(geometry.radius)):
                return radius
            start = host_flat(geometry.start)
        if (found := self._minimiser) is None:
            return math.inf
        return float(np.linalg.norm(host_flat(found.w) - start))

    @_lazy
    def D(self) -> float:
        """The diameter of the domain."""
        return float(self.problem.diameter)

    @_lazy
    def G(self) -> float:
        """The Lipschitz constant in the largest-entry norm: no entry of a subgradient is larger."""
        return float(self.problem.largest_entry)

    @property
    def risk_beta(self) -> float:
        """The smoothness of the mean loss, which papers call L. It is at most `beta`."""
        return self._curvatures.most

    @property
    def risk_mu(self) -> float:
        """The strong convexity of the mean loss. It is at least `mu`."""
        return self._curvatures.least

    @_lazy
    def _curvatures(self) -> Curvatures:
        return risk_curvatures(self.problem)

    @_lazy
    def sigma(self) -> float:
        """The noise at the minimiser only: E norm(g - E g)^2 <= sigma^2 for one drawn gradient."""
        known = min(self.uniform_sigma, float(self.problem.constants.noise_at_minimiser))
        if not self.n or not math.isfinite(self.beta):
            return known
        if (found := self._minimiser) is None:
            return known
        with float64():
            _, variance = gradient_moments(self.problem.widened(), found.w)
        measured = math.sqrt(variance)
        # Between there and the minimiser, smooth convex gradients differ by at most this.
        difference = math.sqrt(2 * self.beta * found.gap)
        return min(known, measured * (1 + 1e-12) + difference)

    @_lazy
    def uniform_sigma(self) -> float:
        """The same bound at every point of the domain; infinite unless proved or declared."""
        problem = self.problem
        if (known := float(problem.constants.noise)) < math.inf:
            return known
        if self.n == 1 or not problem.source.is_random:
            return 0.0
        if (linear := problem.source.linear) and linear.l2 is not None:  # That term has no noise.
            return float(problem.rebuilt(source=linear._replace(l2=None)).lipschitz)
        return self.rho

    @_lazy
    def optimum(self) -> Optimum:
        """The bracket on the least risk."""
        if needs_draws(self.problem):
            return self.sampled_optimum().bracket
        return least_risk(self.problem, 1e-6)

    @internal
    def sampled_optimum(self, width: float | None = None) -> SampledOptimum:
        """What draws show of a sampler's least risk, aiming at a bracket of this width."""
        return sampled_optimum(self.problem, self.key, error=self._error, width=width)

    @_lazy
    def f_star(self) -> float:
        """The least risk, rounded down."""
        return self._tight.lower

    @_lazy
    def w_star(self) -> PyTree:
        """A minimiser, as NumPy arrays in the problem's precision. Raises if none is certified."""
        return jax.tree.map(lambda a, like: a.astype(like.dtype), self.minimiser.w, self.problem.w0)

    @property
    def minimiser(self) -> Minimiser:
        """The same in float64, with the gap that it leaves."""
        if self._minimiser is None:
            raise ValueError("no minimiser could be certified: give the Problem its minimiser=")
        return self._minimiser

    @_lazy
    def start_risk(self) -> float:
        """The risk of the first iterate."""
        return float(self.problem.risk(self.problem.start))

    @property
    @internal
    def tight_optimum(self) -> Optimum:
        """The bracket that `f_star` is the lower end of."""
        return self._tight

    @_lazy
    def _tight(self) -> Optimum:
        if self.problem.estimates_risk:
            return self.optimum
        return optimum_in_float64(self.problem, tol=self._tolerance)

    @property
    def _tolerance(self) -> float:
        return 1e-12 * min(abs(self.start_risk) or 1, 1)

    @_lazy
    def _minimiser(self) -> Minimiser | None:
        problem = self.problem
        if problem.minimiser is not None:
            return Minimiser(jax.tree.map(lambda a: np.asarray(a, float), problem.minimiser), 0.0)
        if problem.estimates_risk:
            return None
        found = self._tight
        if found.w is None:  # Only its value was declared.
            found = optimum_in_float64(problem.with_constants(optimum=None), tol=self._tolerance)
        allowed = 1e-8 * (self.start_risk - found.upper)
        allowed += max(self._tolerance, 1e-12 * abs(found.upper))
        return Minimiser(found.w, found.gap) if found.gap <= allowed else None

    @property
    def linear(self) -> Problem:
        """The problem, which must be linear."""
        if self.problem.source.linear is None:
            raise TypeError("R and gamma are defined for a linear_problem only")
        return self.problem

    @_lazy
    def R(self) -> float:
        """The largest norm of a row of a linear problem."""
        squares = np.asarray(_squares(self.linear))
        return math.sqrt(float(squares.max())) * (1 + 4 * epsilon(squares))

    @_lazy
    def margin(self) -> Optimum:
        """The bracket on the margin of a linear problem's rows."""
        return margins.widest(self.linear)

    @property
    def gamma(self) -> float:
        """A margin that some separator attains."""
        return self.margin.lower

    @_lazy
    def inner(self) -> float:
        """The radius of a ball inside the domain, or 0 if none is known."""
        radius = float(_inner_radius(self.problem))
        return radius if radius > 0 else 0.0


def least_risk(problem: Problem, tol: float) -> Optimum:
    """`optimum`, or just the loss's floor for a sampler of which nothing more is known."""
    if problem.estimates_risk and problem.optimum is None:
        return Optimum(float(problem.loss_range[0]), math.inf, None)
    return optimum(problem, tol=tol)


@compiled
def _squares(problem: Problem) -> Array:
    return problem.squares


@compiled
def _inner_radius(problem: Problem) -> Array:
    return problem.domain.inner_radius_bound(flat(problem.w0))
