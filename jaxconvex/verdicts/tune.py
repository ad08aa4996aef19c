"""The parameters of a method with which its worst case is least."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, Literal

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
from jaxconvex.verdicts.goals import AtHorizon, Goal, InTheLongRun
from jaxconvex.verdicts.rates import Rate
from jaxconvex.verdicts.study import checked_family
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.verdicts.worst_value import checked_horizon
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.linear import Unsolved
from jaxconvex.worstcase.value_function import is_floating, numbers_of, with_numbers

if TYPE_CHECKING:
    import pandas

_MOST_SHOWN = 40


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tuned(Shown):
    """The answer of `tune`. Its worst case is proved, but not that no parameters do better.

    Attributes:
        params: The best that were found, shaped as those that were given.
        method: The method with them, ready to run.
        worst: Its worst case, with the proof and an instance. For every T, it is a `Rate`.
        initial: The worst case with the parameters that were given.
        reached: What each start led to, the least first. Only that one is proved.
    """

    params: PyTree
    method: Method
    worst: WorstCase | Rate
    initial: float
    reached: tuple[float, ...]
    _goal: Goal

    @property
    @internal
    def goal(self) -> Goal:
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
                label = name + (str(list(index)) if index else "")
                while label in entries:  # A dictionary's keys may read alike.
                    label += "'"
                entries[label] = float(np.asarray(leaf)[index])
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
    steps: int | Literal["all"],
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
        steps: The horizon, or "all" for the least linear rate, as `rate` proves it.
        key: For the other starts.
        quantity: As for `worst_case`.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> best = jc.tune(jc.gd(1.0, output="last"), family, steps=1, key=key)
    >>> round(best.params, 4), round(best.worst.upper, 4)
    (1.5, 0.125)
    """
    checked_family(family)
    method, key = as_method(method, draws=family.bounds_noise), arguments.key(key)
    if isinstance(steps, str):
        arguments.choice("steps", steps, ["all"])
        return _tuned(method, InTheLongRun(family, quantity), key)
    return _tuned(method, AtHorizon(family, checked_horizon(steps), quantity), key)


def _tuned(method: Method, goal: Goal, key: Array) -> Tuned:
    try:
        goal.check(method, key)
        method = goal.tunable(method)
        units, initial = goal.units(method), goal.value(method)
    except Unsolved as obstacle:
        raise ValueError(
            f"tuning begins at the worst case with the given parameters, but {obstacle}. Give "
            "others: the steps may be far too long for this class"
        ) from None
    except Obstacle as obstacle:
        raise ValueError(f"only a method with a proof can be tuned, but {obstacle}") from None
    if not units.any():
        raise ValueError(
            "there is nothing to tune: no float among the method's parameters changes its steps"
        )
    places = np.flatnonzero(units).tolist()

    def objective(numbers: np.ndarray, blur: float) -> tuple[float, np.ndarray | None]:
        try:
            return goal.cost_and_slope(with_numbers(method, numbers), blur, places)
        except Obstacle:
            return math.inf, None

    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    with progress("tuning", 1.0) as report:
        minima = local_minima(objective, numbers_of(method), units, rng, goal.evaluations, report)

    best = jax.tree.map(_plain, with_numbers(method, minima[0].point))
    try:
        worst = goal.worst(best, key)
        if worst.proof is None:
            raise Obstacle(worst.reason)
    except Obstacle as obstacle:
        raise ValueError(f"the best parameters that were found have no proof: {obstacle}") from None
    params = best.parameters if best.parameters is not None else jax.tree.leaves(best)[0]
    proved = worst.factor.upper if isinstance(worst, Rate) else worst.upper
    others = (max(proved, goal.value_at(one.value)) for one in minima[1:])
    return Tuned(params, best, worst, initial, (proved, *others), goal)


def _plain(leaf: Any) -> Any:
    """A Python float takes the precision of whatever it meets."""
    return float(leaf) if is_floating(leaf) and not np.ndim(leaf) else leaf
