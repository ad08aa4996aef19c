"""A class of convex problems, described by its constants."""

import dataclasses
import math

from jaxconvex.core import arguments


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
    def _bounds_noise(self) -> bool:
        return self.is_lipschitz or self.sigma < math.inf

    @property
    def _is_bounded(self) -> bool:
        return self.constrained and self.bounded and math.inf > self.B

    @property
    def _holds_off_domain(self) -> bool:
        return not self.constrained or (self.everywhere and not (self.is_lipschitz and self.mu))

    @property
    def _length(self) -> float:
        """The natural unit of distance."""
        return self.B if math.inf > self.B else self.rho / self.mu

    @property
    def _slope(self) -> float:
        """The natural unit of a gradient."""
        return min(self.rho, self.beta * self._length)

    def _told(self) -> dict[str, float]:
        """Its constants, by the names that a formula reads. It has one value for each pair."""
        told = {name: getattr(self, name) for name in ("B", "rho", "beta", "mu")}
        told |= {"risk_beta": self.beta, "risk_mu": self.mu}
        if self.sigma < math.inf:
            told |= {"sigma": self.sigma, "uniform_sigma": self.sigma}
        return told

    def _constants(self) -> str:
        given = {name: getattr(self, name) for name in ("B", "rho", "beta", "mu", "sigma")}
        stated = {
            name: value for name, value in given.items() if value != getattr(ProblemClass, name)
        }
        return ", ".join(f"{name} = {value:g}" for name, value in stated.items())

    def _shape(self) -> str:
        domain = "no domain"
        if self.constrained:
            domain = "any domain within B of the start" if self._is_bounded else "any domain"
        if self.constrained and not self.everywhere:
            domain += ", off which the constants need not hold"
        return f"{domain}, with any penalty" if self.penalty else domain

    def __str__(self) -> str:
        return f"convex problems with {self._constants()} and {self._shape()}"

    def __repr__(self) -> str:
        fields = dataclasses.asdict(self).items()
        stated = [
            f"{name}={value}" for name, value in fields if value != getattr(ProblemClass, name)
        ]
        return f"ProblemClass({', '.join(stated)})"
