"""A class of convex problems, described by its constants."""

import dataclasses
import math

import numpy as np

from jaxconvex.core import arguments
from jaxconvex.core.internal import internal
from jaxconvex.core.units import PhysicalUnits
from jaxconvex.worstcase.classes import functions, noise, sets, starts
from jaxconvex.worstcase.classes.points import Part
from jaxconvex.worstcase.combinations import POINT


@dataclasses.dataclass(frozen=True, repr=False)
class ProblemClass:
    """All convex problems, in any dimension, that have these constants.

    A constant that is not given is infinite. A class needs `rho` or `beta`, and needs `B` unless it
    has both `rho` and `mu`.

    Attributes:
        B: The distance from the start to a minimiser, at most.
        rho: Every loss is rho-Lipschitz.
        beta: The risk is beta-smooth.
        mu: The risk is mu-strongly convex.
        sigma: A drawn gradient has variance at most sigma^2. With 0, it is exact.
        constrained: Whether a problem has a domain, which may be any closed convex set.
        bounded: Whether that domain lies within B of the start.
        penalty: Whether the risk may include any convex penalty, with its proximal step.
        everywhere: Whether the losses have their constants off the domain too.

    >>> print(jc.ProblemClass(B=1.0, rho=2.0))
    convex problems with B = 1, rho = 2 and no domain
    """

    B: float = math.inf
    rho: float = math.inf
    beta: float = math.inf
    mu: float = 0.0
    sigma: float = math.inf
    constrained: bool = False
    bounded: bool = True
    penalty: bool = False
    everywhere: bool = True

    def __post_init__(self) -> None:
        for name in ("B", "rho", "beta", "mu", "sigma"):
            value = getattr(self, name)
            if value is None or (name != "mu" and isinstance(value, float) and value == math.inf):
                value = getattr(ProblemClass, name)
            else:
                value = arguments.positive(name, value, or_zero=name in ("mu", "sigma"))
            object.__setattr__(self, name, value)
        for name in ("constrained", "bounded", "penalty", "everywhere"):
            arguments.choice(name, getattr(self, name), (True, False))
        if refusal := self._inconsistency():
            raise ValueError(refusal)

    def _inconsistency(self) -> str | None:
        confined = self.is_lipschitz and self.mu > 0
        if not (self.is_lipschitz or self.is_smooth):
            return "a class needs rho= or beta=: with neither, a gradient can be of any size"
        if math.inf == self.B and not confined:
            return "a class needs B=, the distance from the start to a minimiser"
        if self.mu >= self.beta:
            return f"mu must be less than beta, got mu = {self.mu:g} and beta = {self.beta:g}"
        if confined and not self.constrained:
            return (
                "no function is both Lipschitz and strongly convex on all of space: pass "
                "constrained=True"
            )
        if confined and math.inf > self.B > 2 * self.rho / self.mu:
            return f"with this rho and mu, B is at most 2 rho / mu = {2 * self.rho / self.mu:g}"
        return None

    @property
    def is_lipschitz(self) -> bool:
        """Whether `rho` is finite."""
        return self.rho < math.inf

    @property
    def is_smooth(self) -> bool:
        """Whether `beta` is finite."""
        return self.beta < math.inf

    @property
    @internal
    def bounds_noise(self) -> bool:
        """Whether a drawn gradient has bounded variance."""
        return self.is_lipschitz or self.sigma < math.inf

    @property
    @internal
    def is_bounded(self) -> bool:
        """Whether every problem has a domain within B of the start."""
        return self.constrained and self.bounded and math.inf > self.B

    @property
    @internal
    def holds_off_domain(self) -> bool:
        """Whether the losses have their constants on all of space."""
        return not self.constrained or (self.everywhere and not (self.is_lipschitz and self.mu))

    @internal
    def constants(self) -> dict[str, float]:
        """Those that it has."""
        given = {name: getattr(self, name) for name in ("B", "rho", "beta", "mu", "sigma")}
        return {name: v for name, v in given.items() if v != getattr(ProblemClass, name)}

    @internal
    def parts(self, *, draws: bool) -> list[Part]:
        """All but the `composite`, for a method that draws rows or one that does not."""
        return self.function_parts() + self.bound_parts() + (self._noise_parts() if draws else [])

    @internal
    def function_parts(self) -> list[Part]:
        """The curvature of the mean loss."""
        if self.is_smooth and self.holds_off_domain:
            return [functions.SMOOTH_STRONGLY_CONVEX if self.mu else functions.SMOOTH_CONVEX]
        convexity = functions.STRONGLY_CONVEX if self.mu else functions.CONVEX
        return [convexity, functions.SMOOTH_ON_DOMAIN] if self.is_smooth else [convexity]

    @internal
    def bound_parts(self) -> list[Part]:
        """The limits on gradients and on distances."""
        parts: list[Part] = []
        if self.is_lipschitz:
            parts.append(functions.Lipschitz())
        if math.inf > self.B:
            parts.append(starts.NearMinimiser())
        if self.is_bounded:
            parts.append(starts.BoundedDomain())
        return parts

    def _noise_parts(self) -> list[Part]:
        parts: list[Part] = [noise.IndependentDraws()]
        if self.is_lipschitz:
            parts.append(noise.LipschitzDraws())
        if self.sigma < math.inf:
            parts.append(noise.BoundedVariance())
        return parts

    @internal
    def composite(self) -> sets.Composite:
        """What is added to the mean loss."""
        if not (self.constrained or self.penalty):
            return sets.Unconstrained()
        if not self.is_lipschitz:
            return sets.SmoothComposite()
        return sets.Penalised() if self.penalty else sets.Domain()

    @property
    @internal
    def length(self) -> float:
        """The natural unit of distance."""
        return self.B if math.inf > self.B else self.rho / self.mu

    @property
    @internal
    def slope(self) -> float:
        """The natural unit of a gradient."""
        return min(self.rho, self.beta * self.length)

    @internal
    def unit(self, units: PhysicalUnits) -> float:
        """The natural size of something with these units."""
        return self.length ** (units.length + units.value) * self.slope**units.value

    @internal
    def units_of(self, kinds: list[str]) -> np.ndarray:
        """The natural size of each of a run's unknown vectors."""
        return np.where(np.array(kinds) == POINT, self.length, self.slope)

    @internal
    def told(self) -> dict[str, float]:
        """Its constants, by the names that a formula reads. It has one value for each pair."""
        told = {name: getattr(self, name) for name in ("B", "rho", "beta", "mu")}
        told |= {"risk_beta": self.beta, "risk_smoothness": self.beta, "risk_mu": self.mu}
        if self.sigma < math.inf:
            told |= {"sigma": self.sigma, "uniform_sigma": self.sigma}
        return told

    @internal
    def describe_constants(self) -> str:
        """As in "B = 1, rho = 2"."""
        return ", ".join(f"{name} = {value:g}" for name, value in self.constants().items())

    @internal
    def describe_shape(self) -> str:
        """Its domains and penalties, in words."""
        domain = "no domain"
        if self.constrained:
            domain = "any domain within B of the start" if self.is_bounded else "any domain"
        if self.constrained and not self.everywhere:
            domain += ", off which the constants need not hold"
        return f"{domain}, with any penalty" if self.penalty else domain

    def __str__(self) -> str:
        return f"convex problems with {self.describe_constants()} and {self.describe_shape()}"

    def __repr__(self) -> str:
        fields = dataclasses.asdict(self).items()
        stated = [
            f"{name}={value}" for name, value in fields if value != getattr(ProblemClass, name)
        ]
        return f"ProblemClass({', '.join(stated)})"
