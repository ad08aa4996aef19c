"""The class of problems that a claim speaks of, read from its hypotheses."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

from jax import Array

from jaxconvex.claims.bound import Bound
from jaxconvex.claims.constants import Constants
from jaxconvex.verdicts.report import Verdict
from jaxconvex.verdicts.request import Request
from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.instances import on_a_line


class Trial(NamedTuple):
    """Constants to try. mu and sigma are given as parts of their natural units."""

    B: float
    rho: float
    beta: float
    mu: float
    sigma: float


CONSTANTS = (
    Trial(B=4.0, rho=0.3, beta=0.2, mu=0.1, sigma=0.5),
    Trial(B=0.25, rho=5.0, beta=6.0, mu=0.2, sigma=2.0),
    Trial(B=3.0, rho=7.0, beta=4.0, mu=0.02, sigma=0.1),
    Trial(B=0.2, rho=0.15, beta=0.3, mu=0.05, sigma=0.8),
)
"""Each pair of B with rho or beta is above and below 1 in every way, which catches wrong units."""

_FIELDS = {
    **{name: name for name in ("B", "rho", "beta", "mu", "sigma")},
    "risk_beta": "beta",
    "risk_mu": "mu",
    "uniform_sigma": "sigma",
}
"""The constants that a class gives, and the field of `ProblemClass` that gives each."""


class NoClass(Exception):
    """The claim cannot be studied on a class. The message is a clause that says why."""

    def __init__(self, cause: str, verdict: Verdict = Verdict.INCONCLUSIVE) -> None:
        super().__init__(cause)
        self.verdict = verdict


class ClassConstants:
    """Stands for `Constants` on a whole class, and notes what is read from it.

    Attributes:
        read: The constants of the class that were read.
        left_open: The other constants that were. Their values are those of one member.
    """

    def __init__(self, family: ProblemClass, key: Array) -> None:
        self._family, self._key = family, key
        self.read: set[str] = set()
        self.left_open: set[str] = set()

    @functools.cached_property
    def _of_member(self) -> Constants:
        return Constants(on_a_line(self._family).problem(), self._key)

    def __getattr__(self, name: str) -> Any:
        field = _FIELDS.get(name)
        if field and (field != "sigma" or self._family.sigma < math.inf):
            self.read.add(name)
            return getattr(self._family, field)
        self.left_open.add(name)
        return getattr(self._of_member, name)


@dataclasses.dataclass(frozen=True)
class Scope:
    """The classes to study.

    Attributes:
        gap: Why a proof for them would not be one of the claim, if it would not.
        penalty_is_implied: Whether the claim also covers penalties, only by not ruling them out.
        is_given: Whether the user chose the class, and so what each constant stands for.
    """

    families: list[ProblemClass]
    gap: str | None = None
    penalty_is_implied: bool = False
    is_given: bool = False

    def with_penalty(self) -> "Scope":
        families = [dataclasses.replace(family, penalty=True) for family in self.families]
        return Scope(families, self.gap)

    def describe(self) -> str:
        first = self.families[0]
        if len(self.families) == 1:
            return str(first)
        constants = "; ".join(family._constants() for family in self.families)
        return f"convex problems with {first._shape()}, at each of: {constants}"


def traits(bound: Bound) -> frozenset[str]:
    """What a bound's hypotheses say of a class."""
    return frozenset().union(*(hypothesis.traits for hypothesis in bound.hypotheses))


def within(request: Request, family: ProblemClass) -> Scope:
    """The user's class, with the domain and the penalty that the claim's hypotheses ask for."""
    known = traits(request.bound)
    for name in sorted(known & set(_FIELDS)):
        if getattr(family, name) == getattr(ProblemClass, name):
            raise NoClass(f"the claim assumes {name}, which the class lacks", Verdict.INAPPLICABLE)
    changes: dict[str, Any] = {}
    if "bounded" in known:
        changes |= {"constrained": True, "bounded": True}
    if "unconstrained" in known:
        changes["constrained"] = False
    if "no penalty" in known:
        changes["penalty"] = False
    family = _family(**(dataclasses.asdict(family) | changes))
    return Scope([family], _posed(request.bound), is_given=True)


def read(request: Request) -> Scope:
    """A formula that reads a constant assumes it, since it is not finite without."""
    known = traits(request.bound) | _constants_read(request)
    gap = _posed(request.bound)
    # A narrower class can still refute the claim.
    if not known & {"rho", "beta"}:
        known, gap = known | {"rho"}, "the claim assumes neither a Lipschitz nor a smooth loss"
    if "B" not in known and not {"rho", "mu"} <= known:
        known, gap = known | {"B"}, "the claim does not bound the distance to a minimiser"
    if "convex" not in known:
        gap = "the claim does not assume convexity, and only convex problems are covered"
    properties = known & {"convex", "rho", "beta", "mu"}
    everywhere = all(f"{name} everywhere" in known for name in properties)
    shape = {
        "constrained": "unconstrained" not in known,
        "bounded": "bounded" in known,
        "everywhere": everywhere or "unconstrained" in known,
    }
    families = [_family(**_scaled(trial, known), **shape) for trial in CONSTANTS]
    return Scope(families, gap, penalty_is_implied="no penalty" not in known)


def conflated(by_formula: set[str], by_method: set[str]) -> str | None:
    """Why a class, with one value for a constant and its sharper kin, is too kind to a claim.

    A formula with the looser one and a method with the sharper one is no such case: a bound grows
    with the constants that it assumes, so it is hardest to meet where the two are equal.
    """
    read = by_formula | by_method
    if "sigma" in read:
        return (
            "the claim reads c.sigma, the noise at the minimiser only, and a class bounds the "
            "noise everywhere: read c.uniform_sigma"
        )
    for loose, sharp in (("beta", "risk_beta"), ("mu", "risk_mu")):
        if {loose, sharp} <= by_formula or (loose in by_method and sharp in read):
            return (
                f"the claim and its method read both {loose} and {sharp}, which a class does not "
                "tell apart: use one of them throughout"
            )
    return None


def _constants_read(request: Request) -> set[str]:
    """The noise at the minimiser is no bound elsewhere, so reading sigma does not assume one."""
    c = ClassConstants(ProblemClass(1.0, 1.0, 1.0, 0.1, constrained=True), request.key)
    for steps in request.horizons:
        request.limit(c, steps)
        request.chosen(c, steps, None, draws=True)
    return {_FIELDS[name] for name in c.read}


def _scaled(trial: Trial, known: frozenset[str]) -> dict[str, float]:
    rho = trial.rho if "rho" in known else math.inf
    beta = trial.beta if "beta" in known else math.inf
    slope = min(rho, beta * trial.B)
    values = trial._replace(mu=trial.mu * slope / trial.B, sigma=trial.sigma * slope)
    return {name: value for name, value in values._asdict().items() if name in known}


def _posed(bound: Bound) -> str | None:
    return bound.pose and "the claim runs its method on a problem that it poses itself"


def _family(**fields: Any) -> ProblemClass:
    try:
        return ProblemClass(**fields)
    except ValueError as inconsistent:
        raise NoClass(f"the hypotheses give no class ({inconsistent})") from None
