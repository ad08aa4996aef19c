"""A class of problems, described by its constants."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxconvex.core import arguments
from jaxconvex.core.internal import internal
from jaxconvex.core.units import PhysicalUnits
from jaxconvex.worstcase.classes import functions, noise, quadratics, sets, starts, sums
from jaxconvex.worstcase.classes.points import Part
from jaxconvex.worstcase.classes.written import UsersConditions, Written
from jaxconvex.worstcase.combinations import CARRIED, POINT, Combinations, Obstacle

_CONSTANTS = ("B", "gap", "D", "rho", "beta", "mu", "sigma", "sigma_star")

_FLAGS = ("constrained", "bounded", "penalty", "everywhere", "convex", "quadratic")


@dataclasses.dataclass(frozen=True, repr=False)
class ProblemClass:
    """All problems, in any dimension, that have these constants. By default they are convex.

    A constant that is not given is infinite. A class needs `rho`, `beta` or `conditions`. It needs
    `B`, `gap`, `D` or `start` too, unless it has both `rho` and `mu`.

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
        gap: The start's excess risk, at most.
        convex: Whether the losses are.
        quadratic: Whether they are quadratics.
        D: The domain's diameter, at most.
        n: The risk is the mean of this many losses, each of which has the constants.
        sigma_star: At the minimiser, the gradients of those have variance at most sigma_star^2.
        start: `start(p, star)`, which is at most 1 if p is the start. A point has `.x`, `.f` and
            `.g`, and `star` is the minimiser. It must be linear in values and inner products.
        conditions: Such functions `(p, q, star)`, each at least 0 for all points p and q.

    >>> print(jc.ProblemClass(B=1.0, rho=2.0))
    convex problems with B = 1, rho = 2 and no domain
    >>> polyak = lambda p, q, star: p.g @ p.g - 0.4 * (p.f - star.f)
    >>> jc.ProblemClass(beta=1.0, gap=1.0, convex=False, conditions=[polyak]).conditions
    (<-(2/5) p.f + (2/5) star.f + |p.g|^2>,)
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
    gap: float = math.inf
    convex: bool = True
    quadratic: bool = False
    D: float = math.inf
    n: int | None = None
    sigma_star: float = math.inf
    start: Any = None
    conditions: Sequence[Any] = ()

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {}
        for name in _CONSTANTS:
            value = getattr(self, name)
            if arguments.is_traced(value):
                raise TypeError(f"a class's {name} cannot be traced: only a method's numbers can")
            is_infinite = isinstance(value, float | np.floating) and value == math.inf
            if value is None or (is_infinite and name != "mu"):
                checked[name] = getattr(ProblemClass, name)
            else:
                may_be_zero = name in ("mu", "sigma", "sigma_star")
                checked[name] = arguments.positive(name, value, or_zero=may_be_zero)
        for name in _FLAGS:
            arguments.choice(name, getattr(self, name), (True, False))
            checked[name] = bool(getattr(self, name))
        if self.n is not None:
            checked["n"] = arguments.count("n", self.n)
        if self.start is not None:
            checked["start"] = Written.of("start", self.start, ("p", "star"))
        if not isinstance(self.conditions, list | tuple):
            raise TypeError(f"conditions must be a list of functions, got {self.conditions!r}")
        checked["conditions"] = tuple(
            Written.of(f"conditions[{i}]", condition, ("p", "q", "star"))
            for i, condition in enumerate(self.conditions)
        )
        vars(self).update(checked)
        if refusal := self._inconsistency():
            raise ValueError(refusal)

    def _inconsistency(self) -> str | None:
        confined = self.is_lipschitz and self.mu > 0
        if not (self.is_lipschitz or self.is_smooth or self.conditions):
            return "a class needs rho= or beta=: with neither, a gradient can be of any size"
        if min(self.B, self.gap, self.D) == math.inf and not (confined or self.start):
            return "a class needs B=, the distance from the start to a minimiser, or else gap="
        if self.mu >= self.beta:
            return f"mu must be less than beta, got mu = {self.mu:g} and beta = {self.beta:g}"
        if confined and not self.constrained:
            return (
                "no function is both Lipschitz and strongly convex on all of space: pass "
                "constrained=True"
            )
        if confined and math.inf > self.B > 2 * self.rho / self.mu:
            return f"with this rho and mu, B is at most 2 rho / mu = {2 * self.rho / self.mu:g}"
        if not self.convex and (self.mu or self.quadratic):
            return "convex=False goes with neither mu= nor quadratic=True"
        if self.quadratic and (self.is_lipschitz or not self.is_smooth):
            return "quadratic=True needs beta= and no rho=: a quadratic's gradient is not bounded"
        if math.inf > self.D and not self.constrained:
            return "D is the diameter of a domain: pass constrained=True"
        if self.sigma_star < math.inf and not self.n:
            return "sigma_star is the noise of n losses at the minimiser: pass n="
        if self.conditions and (self.is_composite or self.n):
            return "conditions= are for one loss, with no domain, no penalty and no n="
        return self._inconsistency_of_written()

    def _inconsistency_of_written(self) -> str | None:
        """The minimiser must meet them all, since anything holds on an empty class."""
        if self.start and self.start.form.constant > 1:
            return f"a start must be at most 1 where p is the minimiser, and {self.start} is not"
        if self.start and self.start.uses("star.g") and self.is_composite:
            return "start reads star.g, of which little is known with a domain or a penalty"
        for condition in self.conditions:
            if condition.form.constant < 0:
                return f"no problem has {condition} >= 0: it fails where p and q are the minimiser"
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
        """Whether a drawn gradient has bounded variance at the minimiser."""
        return self.bounds_draws or self.sigma_star < math.inf

    @property
    @internal
    def bounds_draws(self) -> bool:
        """Whether it has that everywhere."""
        return self.is_lipschitz or self.sigma < math.inf

    @property
    @internal
    def is_composite(self) -> bool:
        """Whether a problem may have a domain or a penalty."""
        return self.constrained or self.penalty

    @property
    @internal
    def values_start(self) -> bool:
        """Whether it says something of the start's loss or gradient."""
        return self.gap < math.inf or self.start is not None

    @property
    @internal
    def is_bounded(self) -> bool:
        """Whether every problem has a domain within B of the start."""
        return self.constrained and self.bounded and math.inf > self.B

    @property
    @internal
    def holds_off_domain(self) -> bool:
        """Whether the losses have their constants on all of space."""
        is_confined = self.is_lipschitz and self.mu > 0
        return not self.constrained or self.quadratic or (self.everywhere and not is_confined)

    @property
    def _locates_minimiser(self) -> bool:
        """Whether anything may bound the minimiser's distance."""
        is_named = any(one.uses("star.x") for one in filter(None, [self.start, *self.conditions]))
        return math.inf > self.B or self.mu > 0 or self.is_composite or is_named

    @internal
    def constants(self) -> dict[str, float]:
        """Those that it has."""
        given = {name: getattr(self, name) for name in _CONSTANTS}
        return {name: v for name, v in given.items() if v != getattr(ProblemClass, name)}

    @internal
    def parts(self, run: Combinations, composite: sets.Composite) -> list[Part]:
        """All but the `composite`. What is said of the start is left out of a run from a state."""
        parts = self.sum_parts() if run.losses else []
        parts += self.function_parts(of_several=bool(run.losses))
        parts += self.bound_parts()
        if not run.carried:
            parts += self.start_parts(composite)
        return parts + (self._noise_parts() if run.noises else [])

    @internal
    def function_parts(self, *, of_several: bool = False) -> list[Part]:
        """The curvature of each loss."""
        if self.quadratic:
            curvature: list[Any] = [quadratics.QuadraticLoss()]
        elif self.convex:
            curvature = self._convex_parts()
        else:
            curvature = self._nonconvex_parts(of_several)
        if not (self._locates_minimiser or self.quadratic or of_several):
            curvature = [dataclasses.replace(part, with_minimiser=False) for part in curvature]
        is_floor_implied = self.quadratic or (self.convex and self._locates_minimiser) or of_several
        speaks_of_values = self.convex or any(one.uses(".f") for one in self.conditions)
        if not is_floor_implied and self.is_smooth:
            curvature.append(functions.BoundedBelow(functions.room_to_descend))
        elif not is_floor_implied and speaks_of_values:
            curvature.append(functions.BoundedBelow(functions.above_least))
        if self.conditions:
            curvature.append(UsersConditions(tuple(self.conditions), self._locates_minimiser))
        return curvature

    def _convex_parts(self) -> list[Part]:
        if self.is_smooth and self.holds_off_domain:
            return [functions.SMOOTH_STRONGLY_CONVEX if self.mu else functions.SMOOTH_CONVEX]
        convexity = functions.STRONGLY_CONVEX if self.mu else functions.CONVEX
        if not self.is_smooth:
            return [convexity]
        if self.is_lipschitz:
            return [convexity, functions.SMOOTH_ON_DOMAIN]
        return [convexity, functions.SMOOTH_ALONG_DOMAIN]

    def _nonconvex_parts(self, of_several: bool) -> list[Part]:
        if self.is_composite or of_several:
            raise Obstacle("without convexity, only one loss with no domain or penalty is covered")
        if not (self.is_smooth or self.conditions):
            raise Obstacle("with neither convexity nor smoothness, no inequality ties two points")
        return [functions.SMOOTH] if self.is_smooth else []

    @internal
    def bound_parts(self) -> list[Part]:
        """The limits on gradients and on the domain."""
        parts: list[Part] = [functions.Lipschitz()] if self.is_lipschitz else []
        return [*parts, starts.Diameter()] if math.inf > self.D else parts

    @internal
    def start_parts(self, composite: sets.Composite) -> list[Part]:
        """The limits on the start."""
        parts: list[Part] = []
        if math.inf > self.B:
            parts.append(starts.NearMinimiser())
        if self.is_bounded:
            parts.append(starts.BoundedDomain())
        if self.gap < math.inf:
            parts.append(starts.SmallExcess(composite))
        if self.start:
            parts.append(starts.UsersStart(self.start, composite))
        return parts

    @internal
    def sum_parts(self) -> list[Part]:
        """How far several losses may differ."""
        if not self.bounds_noise:
            return [sums.UnboundedNoise()]
        if min(self.sigma, self.sigma_star) == 0:
            parts: list[Part] = [sums.FiniteSum(are_equal=True)]
        else:
            parts = [sums.FiniteSum(are_equal=False)]
        if self.sigma_star < math.inf:
            parts.append(sums.NoiseAtMinimiser())
        if self.sigma < math.inf:
            parts.append(sums.NoiseAnywhere())
        return parts

    def _noise_parts(self) -> list[Part]:
        parts: list[Part] = [noise.IndependentDraws()]
        if self.is_lipschitz:
            parts.append(noise.LipschitzDraws())
        if self.sigma < math.inf:
            parts.append(noise.BoundedVariance())
        return parts

    @internal
    def online(self) -> "ProblemClass":
        """The class of any sequence of its losses. Their best point is not the risk's minimiser."""
        if self.penalty or not (self.is_lipschitz and (self.is_bounded or math.inf > self.D)):
            raise Obstacle("regret is bounded only with rho, a bounded domain and no penalty")
        unknown = dict.fromkeys(["n", "sigma", "sigma_star", "gap", "start"])
        return dataclasses.replace(self, B=self.B if self.is_bounded else None, **unknown)  # type: ignore[arg-type]

    @internal
    def composite(self, run: Combinations) -> sets.Composite:
        """What is added to the mean loss."""
        bounds_given = self.values_start or bool(run.carried)
        if not self.is_composite:
            return sets.Unconstrained()
        if not self.is_lipschitz:
            return sets.SmoothComposite(bounds_given, keeps_gradients=self.holds_off_domain)
        return sets.Penalised(bounds_given) if self.penalty else sets.Domain()

    @property
    @internal
    def length(self) -> float:
        """The natural unit of distance."""
        if min(self.B, self.D) < math.inf:
            return min(self.B, self.D)
        if self.is_lipschitz and self.mu:
            return self.rho / self.mu
        if self.gap < math.inf:
            by_constants = max(math.sqrt(self.gap / self.beta), self.gap / self.rho)
            return by_constants or math.sqrt(self.gap / self._curvature)
        sizes = self.start.sizes().items()
        return (sum(size * self._curvature**power for power, size in sizes) or 1.0) ** -0.5

    @property
    def _curvature(self) -> float:
        """Its natural unit: beta, or else the power of ten that the user's conditions suggest."""
        if self.is_smooth:
            return self.beta
        suggested = filter(None, (condition.curvature for condition in self.conditions))
        return 10.0 ** round(math.log10(max(suggested, default=1.0)))

    @property
    @internal
    def slope(self) -> float:
        """The natural unit of a gradient."""
        slope = min(self.rho, self.beta * self.length)
        return slope if slope < math.inf else self._curvature * self.length

    @internal
    def unit(self, units: PhysicalUnits) -> float:
        """The natural size of something with these units."""
        return self.length ** (units.length + units.value) * self.slope**units.value

    @internal
    def units_of(self, kinds: list[str]) -> np.ndarray:
        """The natural size of each of a run's unknown vectors."""
        return np.where(np.isin(kinds, [POINT, CARRIED]), self.length, self.slope)

    @internal
    def told(self) -> dict[str, float]:
        """Its constants, by the names that a formula reads. It has one value for each pair."""
        told = {name: getattr(self, name) for name in ("B", "rho", "beta", "mu")}
        told |= {"risk_beta": self.beta, "risk_smoothness": self.beta, "risk_mu": self.mu}
        if self.sigma < math.inf:
            told |= {"sigma": self.sigma, "uniform_sigma": self.sigma}
        if self.sigma_star < math.inf:
            told["sigma"] = min(self.sigma, self.sigma_star)
        if math.inf > self.D:
            told["D"] = self.D
        if self.gap < math.inf:
            told["gap"] = self.gap
        if self.n:
            told["n"] = self.n
        return told

    @internal
    def describe_constants(self) -> str:
        """As in "B = 1, rho = 2"."""
        numbers = self.constants() | ({"n": self.n} if self.n else {})
        clauses = [f"{name} = {value:g}" for name, value in numbers.items()]
        if self.start:
            clauses.append(f"{self.start} <= 1 at the start")
        return ", ".join(clauses + [f"{condition} >= 0" for condition in self.conditions])

    @internal
    def describe_shape(self) -> str:
        """Its domains and penalties, in words."""
        domain = "no domain"
        if self.constrained:
            domain = "any domain within B of the start" if self.is_bounded else "any domain"
        if self.constrained and not self.everywhere:
            domain += ", off which the constants need not hold"
        return f"{domain}, with any penalty" if self.penalty else domain

    @internal
    def describe_losses(self) -> str:
        """As in "convex problems"."""
        if self.quadratic:
            return "convex quadratics"
        return "convex problems" if self.convex else "problems, convex or not,"

    @internal
    def to_dict(self) -> dict[str, Any]:
        """Plain data, which holds no code."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        conditions = [condition.data for condition in self.conditions]
        return fields | {"start": self.start and self.start.data, "conditions": conditions}

    @classmethod
    @internal
    def from_dict(cls, data: dict[str, Any]) -> "ProblemClass":
        """The inverse of `to_dict`."""
        start = data.get("start") and Written.from_data(data["start"])
        conditions = list(map(Written.from_data, data.get("conditions", ())))
        fields: dict[str, Any] = data | {"start": start, "conditions": conditions}
        return cls(**fields)

    def __str__(self) -> str:
        constants, shape = self.describe_constants(), self.describe_shape()
        return f"{self.describe_losses()} with {constants} and {shape}"

    def __repr__(self) -> str:
        names = (field.name for field in dataclasses.fields(self))
        stated = (name for name in names if getattr(self, name) != getattr(ProblemClass, name))
        return f"ProblemClass({', '.join(f'{name}={getattr(self, name)!r}' for name in stated)})"
