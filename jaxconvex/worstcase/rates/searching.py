"""Seeking a potential: for the best linear rate, the best other one, or a bound that is given."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.proofs.check import NoProof
from jaxconvex.worstcase.rates.claims import Claims, Lyapunov
from jaxconvex.worstcase.rates.cone import Cone, Linear
from jaxconvex.worstcase.rates.posing import Posed
from jaxconvex.worstcase.sdp import quotients
from jaxconvex.worstcase.sdp.forms import Form, Number, Vector
from jaxconvex.worstcase.sdp.numbers import simplest, simplest_near

DEGREE, MOST_DEGREE = 2, 4
"""Of the polynomials in t: by default, and for a bound whose own degree is higher."""

SECONDS = 45.0

_DEEP = 1e-9
"""How far inside its cone a solution must lie, for a factor to count as attained."""

ACCURACY = 1e-6
"""That to which the least factor is found. Near 1 it is less."""

_MARGINS = (2e-6, 4e-5, 4e-4)
"""How far above the least factor one is proved. The first is taken unless it costs much in C."""

_DEAR = 4

_SLACKS = (1e-4, 3e-3, 1e-1, 1.0)
"""How far a coefficient may be set above its least value, if that cannot be had exactly."""


class OutOfTime(Obstacle):
    def __init__(self) -> None:
        super().__init__(f"the search for a potential found none in {SECONDS:.0f} s")


class _Series(NamedTuple):
    """The first coefficients of a bound in powers of 1 / s, and the proofs that have those."""

    coefficients: tuple[Fraction, ...]
    cone: Cone
    rest: list[Vector]


@dataclasses.dataclass
class PotentialSearch:
    """Whatever it returns has passed the exact check.

    Attributes:
        potential: The user's, if it is only to be checked.
        report: Is told of each solve.
    """

    claims: Claims
    potential: Form | None = None
    report: Callable[[float], None] = lambda amount: None

    def __post_init__(self) -> None:
        self._posed = functools.cache(self._pose)
        self._deadline = time.monotonic() + SECONDS

    def _pose(self, degree: int, **options: bool) -> Posed:
        return Posed(self.claims, degree, self.potential, **options)

    def _programs(self, degree: int) -> Iterator[Posed]:
        """With polynomial weights, and then if it may help with ones that are fractions."""
        yield self._posed(degree)
        if not self.claims.induction.is_steady:
            yield self._posed(degree, has_fractions=True)

    def _tick(self) -> None:
        self.report(1)
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def _part(self, posed: Posed, cone: Cone, unit: int, *zeros: Linear) -> Cone | None:
        """The proofs among these that meet some more equations, if there are any."""
        self._tick()
        # A potential from a paper often leaves no slack at all.
        part = cone.where(*zeros).settled(unit, is_careful=self.potential is not None)
        needed = [posed.weight[0], *([posed.users_multiple] if self.potential else [])]
        return part if part and not any(map(part.is_zero, needed)) else None

    def _lowered(
        self, posed: Posed, cone: Cone, unit: int, objective: Linear
    ) -> tuple[Fraction, Cone] | None:
        """About the least that the objective can be, and the proofs in which it is that."""
        self._tick()
        least = cone.least(objective, unit)
        if not math.isfinite(least):
            return None

        def at(value: Fraction) -> Linear:
            return (Vector(objective) - Vector({unit: value})).multiples

        # A simple value may be the least itself, at which more directions become singular.
        blur = max(2e-6 * abs(least), 2e-7)
        simple = simplest_near(least, 0, blur)
        if simple.denominator**2 * blur < 0.02:
            part = self._part(posed, cone, unit, at(simple))
            if part and part.point(unit):  # The solver takes a near miss for a hit.
                return simple, part
        for slack in _SLACKS:
            self._tick()
            room = slack * max(abs(least), 1e-3)
            value = simplest(Fraction(least + room / 2), Fraction(least + room))
            if (part := cone.where(at(value))).is_roomy():
                return value, part
        return None

    def _finished(
        self, posed: Posed, cone: Cone | None, unit: int, factor: Fraction
    ) -> Lyapunov | None:
        self._tick()
        if cone is None or (point := cone.point(unit)) is None:
            return None
        found = posed.lyapunov(point, factor)
        try:
            self.claims.check(found)
        except NoProof:
            return None
        return found

    # A bound that is given

    def for_rational(self, bound: Number) -> Lyapunov | None:
        """Of quantity <= bound, which is a rational function of t."""
        top, bottom = quotients.parts(bound)
        degree = max(DEGREE, top.degree(), bottom.degree())
        if degree > MOST_DEGREE:
            return None
        for posed in self._programs(degree):
            unit, equations = posed.weight[0], [{posed.constant: Fraction(1)}, *_is(posed, bound)]
            cone = self._part(posed, posed.cone, unit, *equations)
            if found := self._finished(posed, cone, unit, Fraction(1)):
                return found
        return None

    def for_linear(self, constant: Fraction, factor: Fraction, floor: Fraction) -> Lyapunov | None:
        """Of quantity <= constant factor^t + floor."""
        # A bound that is attained leaves little room, so the simplest potentials come first.
        for is_of_state in (True, False):
            posed = self._posed(0, is_of_state=is_of_state)
            (unit,), (allowance,) = posed.weight, posed.allowance
            given = {posed.constant: constant * factor, allowance: floor}
            equations = [{x: Fraction(1), unit: -value / posed.unit} for x, value in given.items()]
            cone = self._part(posed, posed.cone, unit, *equations, *posed.shrinking_by(factor))
            if found := self._finished(posed, cone, unit, factor):
                return found
        return None

    # The best linear rate

    def least_factor(self, lower: float, accuracy: float) -> float | None:
        """The least q under 1 for which a potential seems to exist. It is at least `lower`."""
        posed = self._posed(0, is_transient=True)
        (unit,) = posed.weight
        high = 1 - min((1 - lower) / 64, 1e-5)
        face = self._part(posed, posed.cone, unit, *posed.shrinking_by(simplest_near(high, 1e-9)))
        if face is None:
            return None
        face = face.without_added()

        def is_attained(factor: float) -> bool:
            self._tick()
            return face.where(*posed.shrinking_by(Fraction(factor))).depth() > _DEEP

        accuracy *= _room(lower)
        if is_attained(lower + accuracy):
            return lower
        low = lower
        while high - low > accuracy:
            middle = (low + high) / 2
            low, high = (low, middle) if is_attained(middle) else (middle, high)
        return high

    def linear(self, least: float) -> Lyapunov | None:
        """With a factor just above the least: first the lowest floor, and then the lowest C."""
        room = _room(least)
        factors = [
            simplest(*(Fraction(least + k * margin * room) for k in (0.5, 1)))
            for margin in _MARGINS
        ]
        for exact in _simple_factors(least):
            if 0 < exact < 1 and exact not in factors:
                factors.insert(0, exact)
        *closer, farthest = factors
        safe = self._linear_at(farthest)
        for factor in closer:
            found = self._linear_at(
                factor, _DEAR * safe.constant / safe.weight if safe else math.inf
            )
            if found:
                return found
        return safe

    def _linear_at(self, factor: Fraction, most: float = math.inf) -> Lyapunov | None:
        posed = self._posed(0, is_of_state=False)
        (unit,), (allowance,) = posed.weight, posed.allowance
        shrinking, floor = posed.shrinking_by(factor), {allowance: Fraction(1)}
        cone = self._part(posed, posed.cone, unit, floor, *shrinking)
        if cone is None and (noisy := self._part(posed, posed.cone, unit, *shrinking)):
            _, cone = self._lowered(posed, noisy, unit, floor) or (0, None)
        if cone is None:
            return None
        start, cone = self._lowered(posed, cone, unit, {posed.constant: Fraction(1)}) or (0, None)
        is_cheap = start * posed.unit <= most * factor
        return self._finished(posed, cone, unit, factor) if is_cheap else None

    # The best other rate

    def sublinear(self) -> Lyapunov | None:
        """A floor and C over a polynomial. Each term of its series in 1 / T is lowered in turn."""
        return next(filter(None, map(self._sublinear, self._programs(DEGREE))), None)

    def _sublinear(self, posed: Posed) -> Lyapunov | None:
        found = [(degree, self._leading(posed, degree)) for degree in range(1, DEGREE + 1)]
        ranked = sorted(
            ((s.coefficients, k, s) for k, s in found if s), key=lambda one: _rank(*one[:2])
        )
        for _, degree, series in ranked:
            unit = posed.weight[degree]
            for cone in self._refined(posed, series, degree):
                if lyapunov := self._finished(posed, cone, unit, Fraction(1)):
                    return lyapunov
        return None

    def _leading(self, posed: Posed, degree: int) -> _Series | None:
        """Up to the first term that falls, for a weight of this degree."""
        higher = [*posed.weight[degree + 1 :], *posed.allowance[degree + 1 :], posed.constant]
        unit = posed.weight[degree]
        # The weight is at least T^degree, so that a better limit is not bought with early horizons.
        whole = posed.cone.where()
        floors = [
            {
                variable: Fraction(1),
                unit: Fraction(-math.comb(degree, power)),
                whole.nonnegative(): Fraction(-1),
            }
            for power, variable in enumerate(posed.weight[:degree])
        ]
        cone = self._part(posed, whole, unit, *floors, *({x: Fraction(1)} for x in higher))
        if cone is None:
            return None
        series = _Series((), cone, [Vector({x: 1}) for x in posed.allowance[: degree + 1]])
        while len(series.coefficients) <= degree and not any(series.coefficients[1:]):
            longer = self._extended(posed, series, degree)
            if longer is None:
                return series if series.coefficients else None
            series = longer
            if len(series.coefficients) == 1 and self.claims.induction.size is not None:
                series = self._with_least_start(posed, series, unit)
        return series

    def _with_least_start(self, posed: Posed, series: _Series, unit: int) -> _Series:
        """Where B is put in afterwards, its share must be least on its own."""
        (share,) = posed.rows[0][self.claims.start_row].variables
        lowered = self._lowered(posed, series.cone, unit, {share: Fraction(1)})
        return series._replace(cone=lowered[1]) if lowered else series

    def _extended(self, posed: Posed, series: _Series, degree: int) -> _Series | None:
        """By long division: `rest` is what is left of the allowance."""
        lowered = self._lowered(posed, series.cone, posed.weight[degree], series.rest[-1].multiples)
        if lowered is None:
            return None
        value, cone = lowered
        pairs = zip(series.rest[:-1], posed.weight, strict=False)
        rest = [Vector({}), *(left - Vector({weight: value}) for left, weight in pairs)]
        return _Series((*series.coefficients, value), cone, rest)

    def _refined(self, posed: Posed, series: _Series, degree: int) -> Iterator[Cone]:
        """The proofs of ever weaker bounds, from that whose whole polynomial is best."""
        order = len(series.coefficients) - 1
        found = [series]
        while len(found) <= order and (longer := self._extended(posed, found[-1], degree)):
            found.append(longer)
        if order == 1 < degree and len(found) > 1 and series.coefficients[1]:
            floor, top, next_term = found[-1].coefficients
            best = -next_term / top
            shifts = [best, *range(min(math.ceil(best) - 1, 3), 0, -1)] if best > 0 else []
            for shift in shifts:
                simple = posed.unit * (floor + top / (quotients.step_number() - 1 + shift))
                unit = posed.weight[degree]
                yield from filter(None, [self._part(posed, series.cone, unit, *_is(posed, simple))])
        yield from (one.cone for one in reversed(found))


def _rank(coefficients: tuple[Fraction, ...], degree: int) -> tuple[Number, ...]:
    """A missing term counts as the worst, and of equals the simpler comes first."""
    return (*coefficients, *[math.inf] * (DEGREE + 1 - len(coefficients)), degree)


def _is(posed: Posed, bound: Number) -> Iterator[Linear]:
    """The equations which say that the allowance is the weight times this bound."""
    from_s = quotients.polynomial([1, 1])
    top, bottom = (
        quotients.coefficients_of(x(from_s)) for x in quotients.parts(bound / posed.unit)
    )
    for power in range(posed.degree + max(len(top), len(bottom))):
        equation: Linear = {}
        for variables, factors, sign in ((posed.allowance, bottom, 1), (posed.weight, top, -1)):
            for own, variable in enumerate(variables):
                if 0 <= power - own < len(factors):
                    equation[variable] = sign * factors[power - own]
        yield equation


def _simple_factors(least: float) -> Iterator[Fraction]:
    """Those that may be the least itself: a simple fraction, or the square of one."""
    for power, blur, most_denominator in ((2, 2e-6, 100), (1, 2e-6, 100), (1, 1e-12, 100_000)):
        simple = simplest_near(least ** (1 / power), 0, blur)
        if simple.denominator <= most_denominator:
            yield simple**power


def _room(factor: float) -> float:
    """By how much a margin shrinks as a factor nears 1."""
    return min(1.0, 10 * (1 - factor))
