"""The class of problems that a claim speaks of. Its hypotheses make it, and nothing narrows it."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jaxconvex.claims import quantities
from jaxconvex.claims.bound import Bound
from jaxconvex.core.units import LENGTH, VALUE, PhysicalUnits
from jaxconvex.verdicts import sweep
from jaxconvex.verdicts.report import Verdict
from jaxconvex.verdicts.sweep import Point, Regime
from jaxconvex.worstcase.classes.family import ProblemClass

_TRAITS = {"rho": "rho", "beta": "beta", "mu": "mu", "uniform_sigma": "sigma"}
"""For each constant that a problem may lack, the trait that assumes it."""

START_EXCESS = "the start's excess"
"""Is read where a formula holds a multiple of that. Any other use of it reads "gap"."""

_SHIFTS = ((2, -2), (-2, 2), (2, 2))

_OF_RISK = {"risk_beta", "risk_smoothness", "risk_mu"}

_HALVINGS = 40


class NoClass(Exception):
    """The claim cannot be studied on a class. The message is a clause that says why."""

    def __init__(self, cause: str, verdict: Verdict = Verdict.INCONCLUSIVE) -> None:
        super().__init__(cause)
        self.verdict = verdict


class Usage(NamedTuple):
    """The constants that a claim has read, and the units that it has treated as pure."""

    read: frozenset[str] = frozenset()
    dropped: tuple[PhysicalUnits, ...] = ()


class Place(NamedTuple):
    """One class, the constants that a claim is told on it, and its point of the sweep, if any."""

    family: ProblemClass
    constants: dict[str, float]
    point: Point | None = None


Test = Callable[[dict[str, float]], bool]
"""Whether the claim's own hypotheses may be met at these constants."""


class Classes(abc.ABC):
    """All the classes on which a claim is tried."""

    @abc.abstractmethod
    def places(self, is_met: Test) -> list[Place]:
        """Those that may meet the hypotheses, with the most ordinary first."""

    @abc.abstractmethod
    def scope(self, proved: list[Place]) -> str:
        """What proofs at these places cover."""

    @abc.abstractmethod
    def describe(self) -> str:
        """The problems, in words."""

    @property
    @abc.abstractmethod
    def gap(self) -> str | None:
        """Why proofs on these classes would not be one of the claim, if they would not."""

    def scattered(self) -> list[Place]:
        """A few unlike places, for a claim that can only be refuted."""
        return []

    def at(self, point: Point) -> Place:
        """The place of a point of the sweep."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Given(Classes):
    """The user's class, with the domain and the penalty that the claim's hypotheses ask for.

    Attributes:
        lacking: The constants that the claim reads, and that are 0 or infinite in the class.
        reads_gap: Whether the claim reads the start's excess, and so is told the class's gap.
    """

    bound: Bound
    family: ProblemClass
    lacking: tuple[str, ...]
    reads_gap: bool

    @classmethod
    def of(cls, bound: Bound, family: ProblemClass, usage: Usage) -> "Given":
        known = traits(bound)
        has = {*family.constants(), *(["convex"] if family.convex else [])}
        has |= {"B"} if "D" in has else set()
        for name in sorted(known & {"B", "convex", *_TRAITS.values()} - has):
            cause = (
                f"the claim assumes {name.replace('convex', 'convexity')}, which the class lacks"
            )
            raise NoClass(cause, Verdict.INAPPLICABLE)
        changes: dict[str, Any] = {}
        if "bounded" in known:
            changes |= {"constrained": True, "bounded": True}
        if "unconstrained" in known:
            changes["constrained"] = False
        if "no penalty" in known:
            changes["penalty"] = False
        told = family.told()
        lacking = [name for name in sorted(usage.read) if told.get(name) in (0, math.inf)]
        reads_gap = START_EXCESS in usage.read and family.gap < math.inf
        return cls(bound, _family(**(vars(family) | changes)), tuple(lacking), reads_gap)

    def places(self, is_met: Test) -> list[Place]:
        if not is_met(self.family.told()):
            cause = "the class's constants do not meet the claim's hypotheses"
            raise NoClass(cause, Verdict.INAPPLICABLE)
        return [Place(self.family, self.family.told())]

    def scope(self, proved: list[Place]) -> str:
        told = self.family.told()
        lacking = {name: told[name] for name in self.lacking if "sigma" not in name}
        clauses = [f"for {self.family.describe_constants()}", sweep.listed(lacking)]
        if self.reads_gap:  # A start with less excess has a smaller bound, which is not proved.
            clauses.append("where the start's excess equals gap")
        return ", ".join(filter(None, clauses))

    def describe(self) -> str:
        return str(self.family)

    @property
    def gap(self) -> str | None:
        return _posed(self.bound)


@dataclasses.dataclass(frozen=True)
class Assumed(Classes):
    """Every problem that the hypotheses allow.

    A constant that is read but not assumed may be anything, so it is swept, and also left out.

    Attributes:
        read: Those constants of the risk that the claim has read.
    """

    bound: Bound
    regimes: tuple[Regime, ...]
    read: frozenset[str]

    @classmethod
    def of(cls, bound: Bound, usage: Usage) -> "Assumed":
        known = traits(bound)
        assumed = {name for name, trait in _TRAITS.items() if trait in known}
        optional = (set(map(sweep.of_class, usage.read)) & sweep.ABSENT.keys()) - assumed
        is_sum = "rows" in known and bool({"n", "sigma"} & usage.read)
        assumed |= {"sigma"} & usage.read if is_sum else set()
        if not (assumed | optional) & {"rho", "beta"}:
            optional.add("rho")  # A narrower class can still refute the claim.
        regimes = []
        for chosen in _subsets(sorted(optional)):
            present = assumed | set(chosen)
            is_confined = {"rho", "mu"} <= present
            if not present & {"rho", "beta"} or (is_confined and "unconstrained" in known):
                continue
            present |= _extents(known, usage, is_confined)
            absent = tuple(sorted(optional - present))
            regime = Regime(frozenset(present), absent, *_pairs(bound, usage), usage.dropped)
            counts = sweep.LOSSES if is_sum else [None]
            regimes += [dataclasses.replace(regime, n=n) for n in counts]
        if not regimes:
            raise NoClass("no function is both Lipschitz and strongly convex on all of space")
        return cls(bound, tuple(regimes), usage.read & _OF_RISK)

    def at(self, point: Point) -> Place:
        known, constants = traits(self.bound), point.constants
        properties = {"convex", *point.regime.present} & {"convex", "rho", "beta", "mu"}
        everywhere = all(f"{name} everywhere" in known for name in properties)
        family = _family(
            B=constants["B"],
            D=constants.get("D"),
            gap=constants.get("gap"),
            n=constants.get("n"),
            sigma_star=constants.get("sigma"),
            convex="convex" in known or constants["risk_mu"] > 0,
            rho=constants["rho"],
            beta=constants["risk_beta"],
            mu=constants["risk_mu"],
            sigma=constants["uniform_sigma"],
            constrained="unconstrained" not in known,
            bounded="bounded" in known,
            penalty="no penalty" not in known,
            # The risk's own smoothness is always that on the domain.
            everywhere=(everywhere and not self.read - {"risk_mu"}) or "unconstrained" in known,
        )
        return Place(family, constants, point)

    def places(self, is_met: Test) -> list[Place]:
        grid = [point for regime in self.regimes for point in regime.points()]
        met = {point: is_met(point.constants) for point in grid}
        inside = [point for point in grid if met[point]]
        edges = [
            _edge(point, other, is_met)
            for point in inside
            for axis in range(len(point.values))
            for other in point.neighbours(axis)
            if not met[other]
        ]
        if not inside:
            raise NoClass(
                "none of the constants tried meets the hypotheses: give a class that does"
            )
        return list(map(self.at, dict.fromkeys(inside + edges)))

    def scattered(self) -> list[Place]:
        scaled = [
            dataclasses.replace(regime, present=regime.with_extent(), dropped=(LENGTH, VALUE))
            for regime in reversed(self.regimes)
        ]
        pairs = zip(_SHIFTS, itertools.cycle(scaled))
        return [self.at(regime.shifted(places)) for places, regime in pairs]

    def scope(self, proved: list[Place]) -> str:
        points = [place.point for place in proved if place.point]
        groups = {regime: [p for p in points if p.regime == regime] for regime in self.regimes}
        return "; and ".join(regime.scope(group) for regime, group in groups.items() if group)

    def describe(self) -> str:
        family = self.at(self.regimes[0].points()[0]).family
        return f"{family.describe_losses()} with {family.describe_shape()}"

    @property
    def gap(self) -> str | None:
        known = traits(self.bound)
        is_online = self.bound.quantity == quantities.regret
        if is_online and "rows" not in known:
            return "weights on the rows would scale their losses: assume jc.hypotheses.equal_rows"
        tells_rows_apart = is_online or any(regime.n for regime in self.regimes)
        if tells_rows_apart and (self.read or "of the risk" in known):
            return "the claim is about single losses, but has constants of their mean"
        return _posed(self.bound)


def _extents(known: frozenset[str], usage: Usage, is_confined: bool) -> set[str]:
    """Which of B, D and the start's excess the problems are told apart by."""
    extents = usage.read & ({"B", "D", "gap"} if "bounded" in known else {"B", "gap"})
    if START_EXCESS in usage.read and not extents and "bounded" not in known:
        return {"gap"}
    if extents == {"gap"} and "bounded" in known:
        return {"B", "gap"}
    # Lipschitz and strongly convex losses bound the distance by themselves.
    return set(extents or ({"B"} if usage.dropped or not is_confined else ()))


def classes_of(bound: Bound, family: ProblemClass | None, usage: Usage) -> Classes:
    """The user's class if there is one, or else those of the hypotheses."""
    return Assumed.of(bound, usage) if family is None else Given.of(bound, family, usage)


def traits(bound: Bound) -> frozenset[str]:
    """What a bound's hypotheses say of a class."""
    return frozenset().union(*(hypothesis.traits for hypothesis in bound.hypotheses))


def _pairs(bound: Bound, usage: Usage) -> tuple[Any, Any]:
    """`Regime.shown` and `Regime.looser`.

    A proof can use only the risk's beta and mu. Those of the losses may be far looser, which
    matters if the claim tells them apart.
    """
    of_losses = [one.traits for one in bound.hypotheses if "of the risk" not in one.traits]
    shown, looser = [], []
    for name, of_risk in (("beta", ["risk_beta", "risk_smoothness"]), ("mu", ["risk_mu"])):
        is_assumed = any(name in one for one in of_losses)
        sharper = [constant for constant in of_risk if constant in usage.read]
        if name in traits(bound) and not is_assumed:
            sharper = sharper or of_risk[:1]
        if sharper:
            shown.append((name, sharper[0]))
        if len(sharper) > 1:
            looser.append(sweep.looseness(sharper[1], " / ".join(sharper[::-1]), is_assumed=True))
        if sharper and name in usage.read:
            ratio = f"beta / {sharper[-1]}" if name == "beta" else "risk_mu / mu"
            looser.append(sweep.looseness(name, ratio, is_assumed=is_assumed))
    return tuple(shown), tuple(looser)


def _edge(inside: Point, outside: Point, is_met: Test) -> Point:
    """The last point on the way out that meets the hypotheses."""
    near, far = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        if is_met(inside.towards(outside, middle).constants):
            near = middle
        else:
            far = middle
    return inside.towards(outside, near) if near > 1e-6 else inside


def _subsets(names: list[str]) -> Iterable[tuple[str, ...]]:
    """The smallest first."""
    return (one for size in range(len(names) + 1) for one in itertools.combinations(names, size))


def _posed(bound: Bound) -> str | None:
    return bound.pose and "the claim runs its method on a problem that it poses itself"


def _family(**fields: Any) -> ProblemClass:
    try:
        return ProblemClass(**fields)
    except ValueError as inconsistent:
        raise NoClass(f"the hypotheses give no class ({inconsistent})") from None
