"""What every kind of instance supplies. Each kind has a file, and a line in `stored.py`."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from jaxconvex.core.precision import float64
from jaxconvex.problems.problem import Problem
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import Triple
from jaxconvex.worstcase.classes.written import Written
from jaxconvex.worstcase.combinations import ROUNDING
from jaxconvex.worstcase.following import Responder
from jaxconvex.worstcase.instances.responses import CompiledResponder

ALLOWANCE = 1 + 1e-6
"""The factor by which rounding may take an instance past a constant of its class."""

CLOSE = 3e-5
"""A value within this part of the best that is possible ends the search for an instance."""


@dataclasses.dataclass(frozen=True, eq=False)
class Instance(abc.ABC):
    """The numbers that define a problem which knows its optimum.

    Attributes:
        family: The class, whose constants the problem declares, since a method may read them.
        has_rows: Whether its loss is a row of data even if there is only one, as regret needs.
    """

    family: ProblemClass
    has_rows: bool = dataclasses.field(default=False, kw_only=True)

    kind: ClassVar[str]
    """Its name in saved files, which never changes."""

    checked: ClassVar[frozenset[str]] = frozenset(
        {"B", "rho", "beta", "mu", "sigma", "constrained", "bounded", "penalty", "everywhere"}
        | {"convex", "D", "n", "sigma_star", "gap", "start", "quadratic", "conditions"}
    )
    """The fields of a class that `is_in_class` accounts for."""

    @abc.abstractmethod
    def problem(self) -> Problem:
        """In the precision that JAX is set to."""

    @property
    @abc.abstractmethod
    def minimiser(self) -> np.ndarray:
        """A vector at which the risk is least."""

    @abc.abstractmethod
    def fits_class(self) -> bool:
        """Whether it has that minimiser, and the class's constants, convexity and domain."""

    @property
    def spectrum(self) -> np.ndarray | None:
        """The eigenvalues of its Hessian, if its loss is a quadratic."""
        return None

    def responder(self) -> Responder:
        """Its oracle, with none of its numbers rounded."""
        with float64():
            return CompiledResponder(self.problem())

    @property
    def dimension(self) -> int:
        return len(self.minimiser)

    @property
    def is_in_class(self) -> bool:
        """False also if the class asks for something that this kind does not check."""
        others = (one for one in dataclasses.fields(self.family) if one.name not in self.checked)
        asks_no_more = all(getattr(self.family, one.name) == one.default for one in others)
        if not (asks_no_more and self.fits_class() and self.meets_conditions):
            return False
        return all(load <= ALLOWANCE for load in self.start_loads())

    @property
    def meets_conditions(self) -> bool:
        """Whether it is a quadratic, if the class asks for one or has conditions of the user's.

        Of no other function can those be shown at all points.
        """
        family = self.family
        if not (family.quadratic or family.conditions):
            return True
        if (spectrum := self.spectrum) is None:
            return False
        curvatures = np.unique(spectrum).tolist()
        return all(_holds_on_parabola(one, c) for one in family.conditions for c in curvatures)

    def start_excess(self) -> float:
        responder = self.responder()
        return responder.at(responder.start_offset)[0]

    def start_loads(self) -> list[float]:
        """The part that it takes up of the class's gap and of the user's start, if it has those.

        Each grows like a squared length, when distances and gradients are scaled alike.
        """
        family, loads = self.family, []
        if family.gap < math.inf:
            loads.append(self.start_excess() / family.gap)
        if family.start:
            responder = self.responder()
            offset = responder.start_offset
            (excess, gradient), (_, at_minimiser) = map(responder.at, (offset, 0 * offset))
            start, star = Triple(offset, gradient, excess), Triple(0 * offset, at_minimiser, 0.0)
            measure = float(family.start.in_floats(p=start, star=star))
            constant = float(family.start.form.constant)
            if constant < 1:
                loads.append((measure - constant) / (1 - constant))
            else:
                loads.append(0.0 if measure <= 1 else math.inf)
        return loads

    def declarations(self, minimiser: Any, optimum: tuple[float, float]) -> dict[str, Any]:
        """What its problem knows, for `build`."""
        known = {"optimum": optimum, "minimiser": minimiser}
        if self.family.sigma_star < math.inf:
            known["noise_at_minimiser"] = self.family.sigma_star
        return known

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the class."""
        names = (field.name for field in dataclasses.fields(self) if field.name != "family")
        numbers = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        return {"kind": self.kind} | numbers

    @classmethod
    def from_fields(cls, data: dict[str, Any], family: ProblemClass) -> Self:
        """From its plain data, less the kind. Nothing is checked."""
        arrays = {name: np.array(v, float) for name, v in data.items() if isinstance(v, list)}
        fields: dict[str, Any] = data | arrays
        return cls(family, **fields)


def _holds_on_parabola(condition: Written, curvature: float) -> bool:
    """At all p and q. It is then a constant plus a quadratic form in those two numbers.

    On a quadratic it is that constant plus one such form for each eigenvalue.
    """

    def point(x: float) -> Triple:
        return Triple(np.array([x]), np.array([curvature * x]), curvature * x * x / 2)

    def at(p: float, q: float) -> float:
        return float(condition.in_floats(p=point(p), q=point(q), star=point(0)))

    constant = at(0, 0)
    across = (at(1, 1) - at(1, -1)) / 4
    form = [[at(1, 0) - constant, across], [across, at(0, 1) - constant]]
    size = condition.size({"x": 1.0, "f": curvature, "g": curvature})
    return constant >= 0 and bool(np.linalg.eigvalsh(form)[0] >= -ROUNDING * size)


def is_confined(family: ProblemClass) -> bool:
    """Whether rho and mu leave room only for a bounded domain."""
    return family.is_lipschitz and family.mu > 0


def needs_domain(family: ProblemClass) -> bool:
    """Whether every problem of the class has a bounded domain."""
    return family.is_bounded or is_confined(family) or math.inf > family.D


def bounds_distance(family: ProblemClass) -> bool:
    """Whether its constants alone limit the distance from the start to the minimiser."""
    return needs_domain(family) or math.inf > family.B


def reaches(value: float, goal: float) -> bool:
    """Whether a value is so close to a goal that no better instance need be sought."""
    return value >= goal - CLOSE * abs(goal)
