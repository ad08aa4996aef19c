"""What `tune` makes least: the worst case at one horizon, or the linear rate."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jax import Array

from jaxconvex.claims.quantities import Quantity
from jaxconvex.methods.base import Method
from jaxconvex.running.preparing import check_length
from jaxconvex.verdicts.rates import Rate, rate
from jaxconvex.verdicts.study import study_of
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.verdicts.worst_value import value_function_of
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_for
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.value_function import ValueFunction, numbers_of

if TYPE_CHECKING:
    from jaxconvex.worstcase.rates.rating import Rating

_ENDLESS = 1e12
"""More steps than any linear rate takes to shrink a quantity by e."""

_UNITS_AT = 3
"""The horizon at which a parameter's effect on the steps is measured."""


class AtHorizon(NamedTuple):
    """The worst case after some steps. Its calls are all that `tune` knows of a goal."""

    family: ProblemClass
    steps: int
    quantity: Quantity

    @property
    def evaluations(self) -> int:
        """About how many the starts may take between them."""
        return 750

    @property
    def name(self) -> str:
        return f"worst {self.quantity.name} at T = {self.steps}"

    def tunable(self, method: Method) -> Method:
        """The same method, with what is to be tuned as its only floating leaves."""
        return method.tunable(catalogue.member(self.family).problem(), self.steps)

    def check(self, method: Method, key: Array) -> None:
        """Raise `Obstacle` unless it has a proof."""
        check_length(method, self.steps)
        study = study_of(method, self.family, self.steps, key, self.quantity)
        if study.proof is None:
            raise study.obstacle or Obstacle(study.reason)

    def units(self, method: Method) -> np.ndarray:
        """For each of its numbers, a change that matters, or 0 if none does.

        A search asks this first, so the user's code is traced again, as it is for a proof.
        """
        function = value_function_of(method, self.family, self.steps, self.quantity, afresh=True)
        return function.units(numbers_of(method))

    def value(self, method: Method) -> float:
        """Raises `Obstacle` if it has none."""
        return self._value_function(method).value(numbers_of(method))

    def value_at(self, cost: float) -> float:
        """The value that has this cost."""
        return cost

    def cost_and_slope(
        self, method: Method, blur: float, places: list[int]
    ) -> tuple[float, np.ndarray | None]:
        """What the search descends on, and if they are known its derivatives at these places."""
        numbers, function = numbers_of(method), self._value_function(method)
        if not blur:  # That is only to rank the starts.
            return function.value(numbers), None
        return function.value_and_slope(numbers, places, blur)

    def worst(self, method: Method, key: Array) -> WorstCase:
        """With its proof and its instance."""
        return study_of(method, self.family, self.steps, key, self.quantity).worst

    def _value_function(self, method: Method) -> ValueFunction:
        return value_function_of(method, self.family, self.steps, self.quantity)


class InTheLongRun(NamedTuple):
    """The factor by which each step is proved to shrink the quantity.

    Its cost is the number of steps that shrink it by e, which tells factors near 1 apart.
    """

    family: ProblemClass
    quantity: Quantity

    @property
    def evaluations(self) -> int:
        return 100

    @property
    def name(self) -> str:
        return f"linear rate of the {self.quantity.name}"

    def tunable(self, method: Method) -> Method:
        return method.tunable(catalogue.member(self.family).problem(), None)

    def check(self, method: Method, key: Array) -> None:
        """The parameters that are given need not converge."""
        study_of(method, self.family, 1, key, self.quantity).rating(method).check_linear()

    def units(self, method: Method) -> np.ndarray:
        return AtHorizon(self.family, _UNITS_AT, self.quantity).units(method)

    def value(self, method: Method) -> float:
        return self._rating(method).least_factor() or math.inf

    def value_at(self, cost: float) -> float:
        return math.exp(-1 / cost) if cost < _ENDLESS else math.inf

    def cost_and_slope(
        self, method: Method, blur: float, places: list[int]
    ) -> tuple[float, np.ndarray | None]:
        """Where there is no rate, the growth on parabolas leads towards one."""
        rating = self._rating(method)
        factor = rating.least_factor(max(blur / 30, 1e-6))
        if factor is None:
            return _ENDLESS * (2 + rating.slowest.factor), None
        return -1 / math.log(factor), None

    def worst(self, method: Method, key: Array) -> Rate:
        found = rate(method, self.family, key=key, quantity=self.quantity)
        if found.proof and found.factor.upper >= 1:
            raise Obstacle("their rate is not linear")
        return found

    def _rating(self, method: Method) -> "Rating":
        from jaxconvex.worstcase.rates.rating import Rating  # It brings in SymPy.

        told, metric = self.family.told().get, metric_for(self.quantity)
        return Rating(method, self.family, told, metric, only_proposes=True)


Goal = AtHorizon | InTheLongRun
