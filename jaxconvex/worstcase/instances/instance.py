"""What every kind of instance supplies. Each kind has a file, and a line in `stored.py`."""

import abc
import dataclasses
from typing import Any, ClassVar, Self

import numpy as np

from jaxconvex.problems.problem import Problem
from jaxconvex.worstcase.classes.family import ProblemClass

ALLOWANCE = 1 + 1e-6
"""The factor by which rounding may take an instance past a constant of its class."""

CLOSE = 3e-5
"""A value within this part of the best that is possible ends the search for an instance."""


@dataclasses.dataclass(frozen=True, eq=False)
class Instance(abc.ABC):
    """The numbers that define a problem which knows its optimum.

    Attributes:
        family: The class, whose constants the problem declares, since a method may read them.
    """

    family: ProblemClass

    kind: ClassVar[str]
    """Its name in saved files, which never changes."""

    checked: ClassVar[frozenset[str]] = frozenset(
        {"B", "rho", "beta", "mu", "sigma", "constrained", "bounded", "penalty", "everywhere"}
    )
    """The fields of a class that `fits_class` accounts for."""

    @abc.abstractmethod
    def problem(self) -> Problem:
        """In the precision that JAX is set to."""

    @property
    @abc.abstractmethod
    def minimiser(self) -> np.ndarray:
        """A vector at which the risk is least."""

    @abc.abstractmethod
    def fits_class(self) -> bool:
        """Whether it has that minimiser, and meets what the `checked` fields of its class ask."""

    @property
    def dimension(self) -> int:
        return len(self.minimiser)

    @property
    def is_in_class(self) -> bool:
        """False also if the class asks for something that this kind does not check."""
        others = (one for one in dataclasses.fields(self.family) if one.name not in self.checked)
        asks_no_more = all(getattr(self.family, one.name) == one.default for one in others)
        return asks_no_more and self.fits_class()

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


def reaches(value: float, goal: float) -> bool:
    """Whether a value is so close to a goal that no better instance need be sought."""
    return value >= goal - CLOSE * abs(goal)
