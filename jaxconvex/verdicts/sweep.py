"""The constants at which a claim about a class is tried.

A class has two units, length and value. If a claim is unchanged when they are rescaled, a proof at
B = rho = 1 is one at every B and rho. What remains are pure ratios, such as beta / mu, and each of
those is swept. A number with units that the claim treats as pure adds a ratio.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from jaxconvex.core.units import CURVATURE, LENGTH, PURE, SLOPE, VALUE, PhysicalUnits

UNITS = {
    "B": LENGTH,
    "D": LENGTH,
    "gap": VALUE,
    "n": PURE,
    "sigma": SLOPE,
    "rho": SLOPE,
    "beta": CURVATURE,
    "risk_beta": CURVATURE,
    "risk_smoothness": CURVATURE,
    "mu": CURVATURE,
    "risk_mu": CURVATURE,
    "uniform_sigma": SLOPE,
}
"""The constants that a class can give. A step's `risk_smoothness` lies between the two betas."""

ABSENT = {"rho": math.inf, "beta": math.inf, "mu": 0.0, "uniform_sigma": math.inf}
"""The value of each on a problem that lacks it."""

LOSSES = (2, 3)
"""The numbers of losses that are tried, for a claim about a finite sum."""

_DECADES = tuple(10.0**k for k in range(-6, 7))
_CONDITION_NUMBERS = (1.01, 1.1, 1.5, 2, 5, 10, 20, 50, 100, 1e3, 1e4, 1e5, 1e6)
_UP_TO_TWO = (1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1, 1.5, 2 - 1e-9)
_NOISE_OVER_RHO = (0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.99, 1)
_NOISE_OVER_SLOPE = (0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1e3)
_DIAMETERS = tuple(1 + k / 12 for k in range(13))
_GAPS = (1e-6, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 1)
_LOOSENESS = (1, 1.01, 1.1, 1.5, 2, 5, 10, 100, 1e3, 1e4, 1e5, 3e5)

_STRIDES = {0: 1, 1: 1, 2: 2, 3: 3}
"""With this many ratios, each takes every so many of its values. With more, every sixth."""


class Ratio(NamedTuple):
    """One axis of a sweep.

    Attributes:
        name: As it is shown, such as "beta / mu".
        fixes: The constant that follows from it.
        values: Thirteen, in order.
        first: The place of the value that is tried first.
    """

    name: str
    fixes: str
    values: tuple[float, ...]
    first: int = 6


def of_class(name: str) -> str:
    """Which constant of the class bounds the one with this name."""
    return {"risk_beta": "beta", "risk_smoothness": "beta", "risk_mu": "mu"}.get(name, name)


def looseness(loose: str, name: str, *, is_assumed: bool) -> Ratio:
    """How many times looser a constant is than its kin. If not assumed, it may be absent."""
    return Ratio(name, f"loose {loose}", (*_LOOSENESS, 1e6 if is_assumed else math.inf), first=0)


@dataclasses.dataclass(frozen=True)
class Regime:
    """The problems that have certain constants, and lack the others.

    Attributes:
        present: Those that they have, of "B", "D", "gap", "sigma" and those of `ABSENT`.
        absent: Those that they lack, and that the claim reads.
        shown: For beta and mu, the name of the constant that the class's own stands for.
        looser: The constants that the claim tells from those, and that may be far looser.
        dropped: The units that the claim treats as pure, from `Ledger.ratios`.
        n: The number of their losses, if the claim depends on it.
    """

    present: frozenset[str]
    absent: tuple[str, ...]
    shown: tuple[tuple[str, str], ...]
    looser: tuple[Ratio, ...]
    dropped: tuple[PhysicalUnits, ...]
    n: int | None = None

    @property
    def _extent(self) -> str | None:
        """The constant that sets the unit of length, unless rho and mu do."""
        return next((name for name in ("B", "D", "gap") if name in self.present), None)

    def with_extent(self) -> frozenset[str]:
        """Its constants, with B too if nothing else sets a length."""
        return self.present | {self._extent or "B"}

    @property
    def _length(self) -> str:
        """That unit, as it is shown."""
        if self._extent != "gap":
            return self._extent or "B"
        return "(gap / rho)" if self._leading == "rho" else f"sqrt(gap / {self._name('beta')})"

    @property
    def _leading(self) -> str:
        """The constant that sets the unit of value."""
        return "rho" if "rho" in self.present else "beta"

    def _name(self, constant: str) -> str:
        return dict(self.shown).get(constant, constant)

    @functools.cached_property
    def ratios(self) -> tuple[Ratio, ...]:
        """All that the claim can depend on."""
        return (*self._of_scale(), *self._of_class(), *self._of_looser())

    def _of_scale(self) -> Iterator[Ratio]:
        for units in self.dropped:
            if units == LENGTH:
                yield Ratio(self._length, "length", _DECADES)
                continue
            power = 0 if len(self.dropped) > 1 else (units / UNITS[self._leading]).length
            factors = {"0": "", "1": f" {self._length}", "-1": f" / {self._length}"}
            factor = factors.get(str(power), f" {self._length}^({power})")
            yield Ratio(self._name(self._leading) + factor, "leading", _DECADES)

    def _of_class(self) -> Iterator[Ratio]:
        has, beta, mu = self.present, self._name("beta"), self._name("mu")
        length = self._length
        slope = "rho" if "rho" in has else f"({beta} {length})"
        if self._extent and {"rho", "mu"} <= has:
            yield Ratio(f"{mu} {length} / rho", "mu", _UP_TO_TWO)
        if {"beta", "mu"} <= has:
            yield Ratio(f"{beta} / {mu}", "condition", _CONDITION_NUMBERS)
        elif {"beta", "rho"} <= has:
            yield Ratio(f"{beta} {length} / rho", "beta", _DECADES)
        for noise in sorted(has & {"uniform_sigma", "sigma"}):
            values = _NOISE_OVER_RHO if "rho" in has else _NOISE_OVER_SLOPE
            yield Ratio(f"{noise} / {slope}", noise, values)
        if {"B", "D"} <= has:
            yield Ratio("D / B", "D", _DIAMETERS)
        if "gap" in has and self._extent != "gap":
            value = f"rho {length}" if "rho" in has else f"{beta} {length}^2"
            yield Ratio(f"gap / ({value})", "gap", _GAPS)

    def _of_looser(self) -> Iterator[Ratio]:
        return (
            ratio
            for ratio in self.looser
            if of_class(ratio.fixes.removeprefix("loose ")) in self.present
        )

    def constants(self, values: Iterable[float]) -> dict[str, float]:
        """Those of `UNITS`, where the ratios have these values."""
        has = self.present
        given = {ratio.fixes: value for ratio, value in zip(self.ratios, values, strict=True)}
        length, leading = given.get("length", 1.0), given.get("leading", 1.0)
        rho, beta, mu, noise = ABSENT.values()
        if "rho" in has:
            rho = slope = leading
            if "mu" in has:
                mu = given.get("mu", 1.0) * rho / length
            if "beta" in has:
                beta = given["condition"] * mu if mu else given["beta"] * rho / length
        else:
            beta, slope = leading, leading * length
            if "mu" in has:
                mu = beta / given["condition"]
        if "uniform_sigma" in has:
            noise = given["uniform_sigma"] * slope
        in_step = beta * given.get("loose risk_smoothness", 1.0)
        sizes = {"D": length, "gap": slope * length, "sigma": slope}
        others = {name: given.get(name, 1.0) * sizes[name] for name in sizes.keys() & has}
        return (
            others
            | ({"n": self.n} if self.n else {})
            | {
                "B": length if "B" in has else math.inf,
                "rho": rho,
                "beta": in_step * given.get("loose beta", 1.0),
                "risk_smoothness": in_step,
                "risk_beta": beta,
                "mu": mu / given.get("loose mu", 1.0),
                "risk_mu": mu,
                "uniform_sigma": noise,
            }
        )

    @functools.cached_property
    def grids(self) -> tuple[tuple[float, ...], ...]:
        """The values that each ratio takes."""
        return tuple(ratio.values[:: _STRIDES.get(len(self.ratios), 6)] for ratio in self.ratios)

    def points(self) -> list["Point"]:
        """The whole grid, from its middle outwards."""

        def remoteness(values: tuple[float, ...]) -> int:
            pairs = zip(self.ratios, values, strict=True)
            return sum(abs(ratio.values.index(value) - ratio.first) for ratio, value in pairs)

        return [Point(self, v) for v in sorted(itertools.product(*self.grids), key=remoteness)]

    def shifted(self, places: tuple[int, int]) -> "Point":
        """Away from the middle: by the first of these places on even axes, the second on odd."""
        pairs = zip(self.ratios, itertools.cycle(places))
        return Point(self, tuple(ratio.values[abs(ratio.first + by)] for ratio, by in pairs))

    def scope(self, points: list["Point"]) -> str:
        """What proofs at these of its points cover, such as "for every B and beta"."""
        swept = {ratio.fixes for ratio in self.ratios}
        units = (self._extent, self._name(self._leading)) if self._extent else None
        pairs = zip(units or ("rho", self._name("mu")), ("length", "leading"), strict=True)
        free = [name for name, axis in pairs if axis not in swept]
        clauses = [f"for every {' and '.join(free)}"] if free else []
        fixed = {self._name(name): ABSENT[name] for name in self.absent}
        if fixed := fixed | ({"n": self.n} if self.n else {}):
            clauses.append(f"with {listed(fixed)}")
        if self.ratios:
            columns = zip(*(point.values for point in points), strict=True)
            ranges = " and ".join(map(_range, self.ratios, columns))
            noun = "value" if len(self.ratios) == 1 else "combination"
            plural = "" if len(points) == 1 else "s"
            clauses.append(f"at {len(points)} {noun}{plural} of {ranges}")
        return ", ".join(clauses)


class Point(NamedTuple):
    """A value for each ratio of a regime."""

    regime: Regime
    values: tuple[float, ...]

    @property
    def constants(self) -> dict[str, float]:
        """Those of `UNITS`."""
        return self.regime.constants(self.values)

    @property
    def named(self) -> dict[str, float]:
        """The ratios, by name."""
        return {r.name: float(v) for r, v in zip(self.regime.ratios, self.values, strict=True)}

    def moved(self, axis: int, value: float) -> "Point":
        """With another value of one ratio."""
        return self._replace(values=(*self.values[:axis], value, *self.values[axis + 1 :]))

    def neighbours(self, axis: int) -> list["Point"]:
        """The points of the grid on each side of this one."""
        grid = self.regime.grids[axis]
        below = [value for value in grid if value < self.values[axis]]
        above = [value for value in grid if value > self.values[axis]]
        return [self.moved(axis, value) for value in below[-1:] + above[:1]]

    def towards(self, other: "Point", part: float) -> "Point":
        """This part of the way on a log scale, where 0 and infinity count as far off."""

        def between(start: float, end: float) -> float:
            low, high = (min(max(value, 1e-12), 1e12) for value in (start, end))
            return start if start == end else low * (high / low) ** part

        return self._replace(values=tuple(map(between, self.values, other.values)))


def listed(constants: Mapping[str, float]) -> str:
    """As in "B = 1, rho = 0.5"."""
    return ", ".join(f"{name} = {_number(value)}" for name, value in constants.items())


def _range(ratio: Ratio, values: tuple[float, ...]) -> str:
    low, high = _number(min(values)), _number(max(values))
    return f"{ratio.name} = {low}" if low == high else f"{ratio.name} from {low} to {high}"


def _number(value: float) -> str:
    return f"{value:g}".replace("e+0", "e").replace("e-0", "e-")
