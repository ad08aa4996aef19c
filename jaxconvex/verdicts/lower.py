"""The lower end of a worst case: the most that a method was measured to reach on an instance."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxconvex.claims.constants import Constants
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core.precision import epsilon
from jaxconvex.maths import intervals
from jaxconvex.methods.base import Method
from jaxconvex.verdicts.measuring import Experiment
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Combinations
from jaxconvex.worstcase.instances.instance import CLOSE, Instance, reaches
from jaxconvex.worstcase.instances.screening import Screen, Screened

_TRIALS, _ERROR = 4096, 1e-4
"""For a random run: how many are made on an instance, and the chance that its limit is wrong."""

_OVERSHOOT = 1e-5
"""The part by which a measurement may exceed the proof, since an instance is stored rounded."""

_MOST_CHEAP = 3
"""How many cheap instances are measured, while each falls short of what it promised."""


class UncontrolledNoise(ValueError):
    """A method's own randomness, whose expectation the trials cannot measure."""


class Measured(NamedTuple):
    """With more than one trial, the value is a lower confidence limit on the expectation."""

    value: float
    trials: int
    instance: Instance


@dataclasses.dataclass
class LowerEnd:
    """The instances on which one method has been measured, at any horizon.

    Attributes:
        upper: What has been proved of the worst case.
        is_linear, run, moves_start: See `Screen.without_noise`.
    """

    method: Method
    family: ProblemClass
    steps: int
    quantity: Quantity
    key: Array
    upper: float = math.inf
    is_linear: bool = False
    run: Combinations | None = None
    moves_start: bool = False

    def __post_init__(self) -> None:
        self._screen = Screen(self.method, self.family, self.steps, self.quantity.name, self.key)
        self._made: dict[Instance, Measured] = {}

    @property
    def best(self) -> Measured:
        """The largest, or a lower dimension that is as good. A run that broke down comes last."""
        made = list(self._made.values())
        finite = [one for one in made if math.isfinite(one.value)]
        if not finite:
            return made[0]._replace(value=math.inf)
        most = max(one.value for one in finite)
        good = [one for one in finite if one.value >= most - CLOSE / 4 * abs(most)]
        return min(good, key=lambda one: (one.instance.dimension, -one.value))

    def reaches(self, goal: float) -> bool:
        """Whether an instance does. A cheap one that promises to is measured now."""
        if self.cheap and reaches(self.cheap[0].value, goal):
            self._measure_best_of(self.cheap)
        return self._has_reached(goal)

    @functools.cached_property
    def cheap(self) -> list[Screened]:
        """Those with no noise, with the most promising first."""
        return self._screen.without_noise(
            is_linear=self.is_linear, run=self.run, moves_start=self.moves_start
        )

    def measure_cheap(self) -> Measured:
        """`best`, once the cheap instances are measured. Its time follows the steps."""
        self._measure_best_of(self.cheap)
        has_noise = self.method.sampling is not None and self.family.sigma > 0
        if has_noise and not self._has_reached(self.upper):
            self._measure_best_of(self._screen.with_noise(), most=1)
        return self.best

    def beats_proof(self, value: float) -> bool:
        return value > self.upper + _OVERSHOOT * abs(self.upper)

    def measure(self, instance: Instance, in_float64: float | None = None) -> None:
        """In float64. Where the two may part, the run must do as badly in float32 too.

        Args:
            in_float64: What its only run gave, if that has been made.
        """
        if instance in self._made:
            return
        # A user's code must first pass the checks of a whole experiment.
        if in_float64 is not None and self.family.is_smooth and not self.method.has_own_code:
            self._made[instance] = Measured(in_float64, 1, instance)
        else:
            self._made[instance] = Measured(*self._experiment(instance), instance)

    def _has_reached(self, goal: float) -> bool:
        values = (one.value for one in self._made.values())
        return any(math.isfinite(value) and reaches(value, goal) for value in values)

    def _measure_best_of(self, found: Sequence[Screened], most: int = _MOST_CHEAP) -> None:
        for value, instance, is_exact in found[:most]:
            if self._has_reached(value):
                return
            self.measure(instance, value if is_exact else None)
            if self._made[instance].trials > 1:  # A confidence limit always falls short.
                return

    def _experiment(self, instance: Instance) -> tuple[float, int]:
        problem = instance.problem()
        metric = self.quantity.metric(Constants(problem, self.key), 1e-12)
        own = Experiment(metric, problem, self.method, self.steps, self.key)
        if noise := own.uncontrolled_noise():
            raise UncontrolledNoise(noise)
        if epsilon(problem.w0) < 1e-10:
            return _lower_limit(own)
        value, trials = _lower_limit(own.widened())
        # A float counter in the user's state may take another branch once it is widened.
        is_suspect = self.upper == math.inf or self.beats_proof(value)
        if not self.family.is_smooth or (self.method.has_own_code and is_suspect):
            narrow, _ = _lower_limit(own)
            value = narrow if narrow < value - CLOSE * abs(value) else value
        return value, trials


def _lower_limit(experiment: Experiment) -> tuple[float, int]:
    """On the quantity's expectation, and the runs that it took."""
    trials = _TRIALS if experiment.runner.is_random else 1
    sample = experiment.sample(trials)
    values = sample.values - sample.below
    if trials == 1 or not np.isfinite(values).all():
        return float(values.max()), trials
    floor, ceiling = experiment.metric.limits(experiment.method, experiment.steps, tight=False)
    return intervals.mean_limits(values, floor, ceiling, _ERROR)[0], trials
