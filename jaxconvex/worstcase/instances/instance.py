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
from jaxconvex.worstcase.following import Responder
from jaxconvex.worstcase.instances.piecewise import Axis, is_met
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

    @property
    def axes(self) -> list[Axis]:
        """The terms of its loss, if that is a sum of parabolas in pieces, one for each axis."""
        return []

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
        """Whether it is a quadratic if it must be, and is shown to meet the user's conditions."""
        family = self.family
        if family.quadratic and self.spectrum is None:
            return False
        if not family.conditions:
            return True
        axes = self.axes
        return bool(axes) and all(is_met(condition, axes) for condition in family.conditions)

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
            excess, gradient = responder.at(offset)
            start, star = Triple(offset, gradient, excess), Triple(0 * offset, 0 * offset, 0.0)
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
