"""A claim at one horizon and one set of constants, and what it was seen to read on the way."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from jaxconvex.claims.constants import Constants
from jaxconvex.core.units import VALUE, Ledger, PhysicalUnits, dimensioned, magnitude_of, units_of
from jaxconvex.methods.base import Method
from jaxconvex.verdicts.classes import START_EXCESS, NoClass, Place, Usage, traits
from jaxconvex.verdicts.levels import Level
from jaxconvex.verdicts.request import Request
from jaxconvex.verdicts.study import Study, refuse_stopping
from jaxconvex.verdicts.sweep import UNITS, listed
from jaxconvex.worstcase.classes.metrics import metric_for
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.linear import Unsolved
from jaxconvex.worstcase.tracing.subject import Subject

T = TypeVar("T")

TIE = 1e-6
"""A proof may exceed the bound by this part of it, since a solver cannot show an exact tie."""

_IN_EXPECTATION = (
    "the method draws at random, and a proof in expectation is not one for single runs"
)

_LEVELS = {"start_risk": (1.0, 0.0), "f_star": (0.0, 1.0)}

_OF_SOME_CLASSES = {"D", "n", "sigma"}

NEAR_MISS = 1e-3
"""A proof that exceeds the bound by a smaller part may only be short of digits."""

_RESOLUTION = 1e-14
"""A smaller part of a quantity's natural unit, such as B^2, has too few digits to show a tie."""


@dataclasses.dataclass(eq=False)
class Case:
    """The bound's value at one place, and the study of the method there."""

    place: Place
    limit: float
    study: Study

    def share(self, value: float) -> float:
        """How far a value is over the bound, as a part of the bound."""
        return (value - self.limit) / (abs(self.limit) or 1e-300)

    @property
    def excess(self) -> float:
        """The `share` of the least upper bound that could be proved."""
        return self.share(self.study.upper)

    @property
    def is_proved(self) -> bool:
        return self.excess <= TIE

    @property
    def is_unresolved(self) -> bool:
        """Whether the solver has too few digits to tell the worst case from the bound."""
        unit = self.place.family.unit(self.study.subject.metric.units or VALUE)
        is_unsolved = isinstance(self.study.obstacle, Unsolved)
        if self.is_proved or not (self.study.proof or is_unsolved):
            return False
        if self.study.upper <= _RESOLUTION * unit or (
            is_unsolved and self.limit >= unit / _RESOLUTION
        ):
            return True
        return self.share(self.study.linear.least_value()) <= TIE


class _Limit(NamedTuple):
    """A bound's value, its multiple of the start's excess, and its units."""

    value: float
    credit: float
    units: PhysicalUnits | None


class _LeftOpen(Exception):
    """A hypothesis asks for something that a class does not say."""


class ClassConstants:
    """Stands for `Constants` on a whole class.

    Args:
        given: From a name to its value, or None if the class leaves that open.
        otherwise: From such a name to what stands in for it.
    """

    def __init__(self, given: Callable[[str], Any], otherwise: Callable[[str], Any]) -> None:
        self._given, self._otherwise = given, otherwise

    def __getattr__(self, name: str) -> Any:
        value = self._given(name)
        return self._otherwise(name) if value is None else value


class Claim:
    """A request's bound, as it is evaluated on classes.

    Each of its functions is called with plain constants, which give the result. It is called again
    with constants that carry their units, which show on what that result depends.
    """

    def __init__(self, request: Request, *, is_swept: bool = True) -> None:
        self.request, self.bound, self.is_swept = request, request.bound, is_swept
        try:
            self.metric = metric_for(self.bound.quantity)
        except ValueError as uncovered:
            raise NoClass(str(uncovered)) from None
        self.left_open: set[str] = set()
        self._read: set[str] = set()
        self._ledger = Ledger()
        self._replayed: set[Hashable] = set()
        self._cases: dict[Hashable, Case] = {}

    @property
    def usage(self) -> Usage:
        """So far."""
        return Usage(frozenset(self._read), self._ledger.ratios())

    def is_met(self, constants: dict[str, float]) -> bool:
        """Whether the hypotheses that are not part of the class may be met at these constants."""

        def refuse(name: str) -> None:
            raise _LeftOpen

        for hypothesis in (one for one in self.bound.hypotheses if not one.traits):
            try:
                is_met = hypothesis(self._constants(constants, refuse)).met
            except _LeftOpen:
                continue
            except (ArithmeticError, ValueError):
                is_met = False
            self._with_units(hypothesis, constants, refuse, None)
            if not is_met:
                return False
        return True

    def value(
        self, place: Place, steps: Any, exact: Callable[[Any], Any] = lambda number: number
    ) -> tuple[Any, float]:
        """What the formula gives, less its multiple of the start's excess; and that multiple.

        Args:
            exact: What each constant is passed through.
        """
        plain = self._constants(place.constants, self._member(place))
        c: Any = ClassConstants(lambda name: exact(getattr(plain, name)), self._member(place))
        found = self.bound.value(c, steps)
        if isinstance(found, Level) and found.is_difference and found.start > 0:
            return found.constant, float(found.start)
        return float(found) if isinstance(found, Level) else found, 0.0

    def limit(self, place: Place, steps: int) -> float:
        """The bound's value. Where it is not finite, the claim says nothing."""
        return self._limit(place, steps).value

    def _limit(self, place: Place, steps: int) -> _Limit:
        try:
            value, credit = self.value(place, steps)
            limit = math.nan if isinstance(value, complex) else float(value)
        except (ZeroDivisionError, OverflowError):
            limit, credit = math.inf, 0.0
        except ValueError:  # Such as the logarithm of a constant that is 0 here.
            limit, credit = math.nan, 0.0
        member = self._member(place)
        with_units = self._with_units(
            lambda c: self.bound.value(c, steps), place.constants, member, limit + credit
        )
        if math.isfinite(limit):
            self._ledger.common(self.metric.units, units_of(with_units))
            if not math.isclose(magnitude_of(with_units), limit + credit, rel_tol=1e-9):
                self._ledger.drop_all()
        return _Limit(limit, credit, units_of(with_units))

    def method(self, place: Place, steps: Any, size: float | None) -> Method:
        """The one that is run there."""
        c = self._constants(place.constants, self._member(place))
        return self.request.chosen(c, steps, size, draws=True)

    def case(self, place: Place, steps: int, size: float | None, gap: str | None) -> Case | None:
        """None where the claim says nothing.

        Args:
            gap: Why no proof is to be sought, if none is.
        """
        limit = self._limit(place, steps)
        if not math.isfinite(limit.value):
            return None
        name = place.family, tuple(place.constants.items()), steps, size, gap
        if name not in self._cases:
            self._cases[name] = Case(
                place, limit.value, self._study(place, steps, size, gap, limit)
            )
        self._cases[name].place = place  # A wider sweep may have come back to the same constants.
        return self._cases[name]

    def _study(
        self, place: Place, steps: int, size: float | None, gap: str | None, limit: _Limit
    ) -> Study:
        request, family, member = self.request, place.family, self._member(place)

        def chosen(c: Any) -> Method:
            return request.chosen(c, steps, size, draws=True)

        try:
            method = self.method(place, steps, size)
        except (ValueError, ArithmeticError) as refusal:
            raise _does_not_run(place, refusal) from None
        refuse_stopping(method)
        try:
            subject = Subject(
                method=method,
                steps=steps,
                told=place.constants,
                with_units=self._with_units(chosen, place.constants, member, method),
                constant=functools.partial(self._constant, place.constants, with_units=True),
                ledger=self._ledger,
                replayed=self._replayed,
                metric=self.metric,
                credit=limit.credit,
            )
            needs_rows = "rows" in traits(self.bound)
            study = Study(subject, family, self.bound.quantity, request.key, gap, needs_rows)
        except ValueError as refusal:
            raise _does_not_run(place, refusal) from None

        sampling = subject.method.sampling
        is_drawn = study.linear.is_noisy and sampling and sampling.order != "cyclic"
        if self.bound.kind != "expectation" and is_drawn:
            study.withhold(_IN_EXPECTATION)
        if study.proof and (fault := self.fault_in(study.proof, place)):
            study.withhold(fault)
        self._ledger.common(subject.units, limit.units)
        if self.left_open:  # By now the step has been traced, and it may read constants too.
            study.withhold(self.openness())
        return study

    def fault_in(self, proof: Any, place: Place) -> str | None:
        """Why a proof on the class of this place is not one of the claim, if it is not."""
        if self.bound.kind != "expectation" and any(run.is_random for run in proof.runs):
            return _IN_EXPECTATION
        # A class that the user gives says for itself where its variance holds.
        is_noise_assumed = place.point is not None and place.family.sigma < math.inf
        is_on_domain_only = is_noise_assumed and place.family.constrained
        if is_on_domain_only and any(run.draws_off_domain for run in proof.runs):
            return "the method draws off the domain, where the variance may be larger"
        return None

    def openness(self) -> str:
        """A clause on one of the constants that were read, but that no class gives."""
        if "sigma" in self.left_open:
            return (
                "the claim reads c.sigma, the noise at the minimiser only: assume equal_rows, or "
                "read c.uniform_sigma"
            )
        if self.left_open & _LEVELS.keys():
            return (
                "the claim reads c.start_risk or c.f_star, and a class knows only their "
                "difference, if it has a gap or the formula is linear in that"
            )
        name = "n" if "n" in self.left_open else min(self.left_open)
        return f"the claim reads c.{name}, which the class leaves open"

    def _constant(self, constants: dict[str, float], name: str, *, with_units: bool) -> Any:
        if name in _LEVELS:
            return self._level(constants.get("gap"), name, with_units)
        if name in constants or name in _OF_SOME_CLASSES:
            self._read.add(name)
        if name not in constants or name == "gap":
            return None
        if not with_units:
            return constants[name]
        return dimensioned(constants[name], UNITS[name], self._ledger)

    def _level(self, gap: float | None, name: str, with_units: bool) -> Any:
        """With units, the least risk is 0 and the start's excess is the gap, or else 1."""
        self._read.add(START_EXCESS)
        start, least = _LEVELS[name]
        if with_units:
            return dimensioned(start * (gap or 1.0), VALUE, self._ledger)

        def stand_in(level: Level) -> float:
            if level.is_difference and self.is_swept:
                self._read.add("gap")
            else:
                self.left_open.add(name)
            return level.constant + level.start * (gap or 1.0)

        return Level(0.0, start, least, gap, stand_in)

    def _constants(
        self, constants: dict[str, float], otherwise: Callable[[str], Any], with_units: bool = False
    ) -> Any:
        def stand_in(name: str) -> Any:
            value = otherwise(name)
            has_units = with_units and name in UNITS
            return dimensioned(value, UNITS[name], self._ledger) if has_units else value

        given = functools.partial(self._constant, constants, with_units=with_units)
        return ClassConstants(given, stand_in)

    def _with_units(
        self, f: Callable[[Any], T], constants: dict[str, float], otherwise: Any, plain: T
    ) -> T:
        """`f` of constants with units. If it cannot take them, nothing is known of its own."""
        try:
            return f(self._constants(constants, otherwise, with_units=True))
        except Exception as error:
            if not _fails_alike(f, self._constants(constants, otherwise), error):
                self._ledger.drop_all()
            return plain

    def _member(self, place: Place) -> Callable[[str], Any]:
        """A constant that the class leaves open is taken from one of its problems."""

        @functools.cache
        def constants() -> Constants:
            return Constants(catalogue.member(place.family).problem(), self.request.key)

        def of_member(name: str) -> Any:
            self.left_open.add(name)
            try:
                return getattr(constants(), name)
            except TypeError:  # Such as a margin, which only a linear problem has.
                raise NoClass(self.openness()) from None

        return of_member


def _fails_alike(f: Callable[[Any], Any], c: Any, error: Exception) -> bool:
    """Whether plain constants raise such an error too, so that the units were not its cause."""
    try:
        f(c)
    except Exception as other:
        return type(other) is type(error)
    return False


def _does_not_run(place: Place, refusal: Exception) -> NoClass:
    used = {name: place.constants[name] for name in ("B", "rho", "beta", "mu")}
    return NoClass(f"the method does not run on the whole class: at {listed(used)}, {refusal}")
