"""The parameters of a method with which its worst case is least."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.claims import quantities
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.core.internal import internal
from jaxconvex.core.progress import progress
from jaxconvex.core.tables import Shown, TextTable, frame
from jaxconvex.core.trees import PyTree
from jaxconvex.maths.local_search import local_minima
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.verdicts.study import checked_family, study_of
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.verdicts.worst_value import checked_horizon, value_function_of
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.value_function import ValueFunction, is_floating, numbers_of, with_numbers

if TYPE_CHECKING:
    import pandas

_MOST_SHOWN = 40


class AtHorizon(NamedTuple):
    """What is tuned: the worst case after some steps. It is all that `tune` knows of the goal."""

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
        study = study_of(method, self.family, self.steps, key, self.quantity)
        if study.proof is None:
            raise Obstacle(study.reason)

    def units(self, method: Method) -> np.ndarray:
        """For each of its numbers, a change that matters, or 0 if none does."""
        return self._value_function(method).units(numbers_of(method))

    def value(self, method: Method) -> float:
        """Raises `Obstacle` if it has none."""
        return self._value_function(method).value(numbers_of(method))

    def value_and_slope(self, method: Method, blur: float) -> tuple[float, np.ndarray | None]:
        """With its derivative in each number of the method, if that is known. See `Objective`."""
        numbers, function = numbers_of(method), self._value_function(method)
        if not blur:  # That is only to rank the starts.
            return function.value(numbers), None
        return function.value_and_slope(numbers, list(range(len(numbers))), blur)

    def worst(self, method: Method, key: Array) -> WorstCase:
        """With its proof and its instance."""
        return study_of(method, self.family, self.steps, key, self.quantity).worst

    def _value_function(self, method: Method) -> ValueFunction:
        return value_function_of(method, self.family, self.steps, self.quantity)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tuned(Shown):
    """The answer of `tune`. Its worst case is proved, but not that no parameters do better.

    Attributes:
        params: The best that were found, shaped as those that were given.
        method: The method with them, ready to run.
        worst: Its worst case, with the proof and an instance.
        initial: The worst case with the parameters that were given.
        reached: What each start led to, the least first. Only that one is worked out in full.
    """

    params: PyTree
    method: Method
    worst: WorstCase
    initial: float
    reached: tuple[float, ...]
    _goal: AtHorizon

    @property
    @internal
    def goal(self) -> AtHorizon:
        """What was tuned."""
        return self._goal

    @internal
    def entries(self) -> dict[str, float]:
        """Each number that was tuned, by a name such as "momentum" or "step[2]"."""
        root = "step" if self.method.parameters is None else "params"
        entries = {}
        for path, leaf in jax.tree.leaves_with_path(self.params):
            name = jax.tree_util.keystr(path).removeprefix(".")
            if path and isinstance(path[0], jax.tree_util.DictKey):
                name = f"{path[0].key}{jax.tree_util.keystr(path[1:])}"
            name = root + name if name.startswith("[") or not name else name
            for index in np.ndindex(np.shape(leaf)) if is_floating(leaf) else ():
                entries[name + (str(list(index)) if index else "")] = float(np.asarray(leaf)[index])
        return entries

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each number that was tuned."""
        entries = self.entries()
        return frame({"parameter": list(entries), "value": list(entries.values())})

    def as_table(self) -> TextTable:
        least, rows = self.reached[0], [(name, f"{x:.4g}") for name, x in self.entries().items()]
        lines = [
            f"Class: {self._goal.family}.",
            "That value is proved: see .worst.",
            f"The optimum is local: it is the best of {len(self.reached)} starts, and other "
            "parameters may do better.",
        ]
        if len(rows) > _MOST_SHOWN:
            lines.insert(0, f".params has {len(rows) - _MOST_SHOWN:,} more.")
        title = f"The {self._goal.name} is tuned from {self.initial:.5g} to {least:.5g}"
        return TextTable(title, ["parameter", "value"], rows[:_MOST_SHOWN], lines, left=1)


@from_host()
def tune(
    method: Any,
    family: ProblemClass,
    *,
    steps: int,
    key: Array,
    quantity: Quantity = quantities.excess_risk,
) -> Tuned:
    """Find parameters with which a method's worst case over a class is least, and prove it.

    It descends on `worst_value` from the parameters that are given, and from several other starts.
    The optimum is local. The result has `params`, the `method` with them, and its `worst` case.

    Args:
        method: One that has a proof. What is tuned is each float in the `params` of a `jc.method`,
            or the step of a built-in one: one number if it was given as one, and otherwise a size
            for each step. They may be in any units.
        family: The class.
        steps: The horizon.
        key: For the other starts.
        quantity: As for `worst_case`.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> best = jc.tune(jc.gd(1.0, output="last"), family, steps=1, key=key)
    >>> round(best.params, 4), round(best.worst.upper, 4)
    (1.5, 0.125)
    """
    checked_family(family)
    method, key = as_method(method, draws=family.bounds_noise), arguments.key(key)
    return _tuned(method, AtHorizon(family, checked_horizon(steps), quantity), key)


def _tuned(method: Method, goal: AtHorizon, key: Array) -> Tuned:
    try:
        goal.check(method, key)
        method = goal.tunable(method)
        initial, units = goal.value(method), goal.units(method)
    except Obstacle as obstacle:
        raise ValueError(f"only a method with a proof can be tuned, but {obstacle}") from None
    if not units.any():
        raise ValueError(
            "there is nothing to tune: no float among the method's parameters changes its steps"
        )

    def objective(numbers: np.ndarray, blur: float) -> tuple[float, np.ndarray | None]:
        try:
            return goal.value_and_slope(with_numbers(method, numbers), blur)
        except Obstacle:
            return math.inf, None

    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    with progress("tuning", 1.0) as report:
        minima = local_minima(objective, numbers_of(method), units, rng, goal.evaluations, report)

    best = jax.tree.map(_plain, with_numbers(method, minima[0].point))
    worst = goal.worst(best, key)
    if worst.proof is None:
        raise ValueError(f"the best parameters that were found have no proof: {worst.reason}")
    params = best.parameters if best.parameters is not None else jax.tree.leaves(best)[0]
    return Tuned(params, best, worst, initial, tuple(one.value for one in minima), goal)


def _plain(leaf: Any) -> Any:
    """A Python float takes the precision of whatever it meets."""
    return float(leaf) if is_floating(leaf) and not np.ndim(leaf) else leaf
