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
from jaxconvex.core.trees import PyTree
from jaxconvex.core.units import VALUE
from jaxconvex.maths import intervals
from jaxconvex.methods.base import Method, Outcome
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.wrappers import Wrapper
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts.measuring import Experiment
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_for
from jaxconvex.worstcase.combinations import Combinations
from jaxconvex.worstcase.following import FollowedRun
from jaxconvex.worstcase.instances.instance import CLOSE, Instance, reaches
from jaxconvex.worstcase.instances.responses import CompiledResponder
from jaxconvex.worstcase.instances.screening import Screen, Screened

_TRIALS, _ERROR = 4096, 1e-4
"""For a random run: how many are made on an instance, and the chance that its limit is wrong."""

_OVERSHOOT = 1e-5
"""The part by which a measurement may exceed the proof, since an instance is stored rounded."""

_SAME_ENDING = {True: 1e-6, False: 1e-4}
"""In float64 or not, the part of their size by which a run may differ from the ending it took."""

_MOST_CHEAP = 3
"""How many cheap instances are measured, while each falls short of what it promised."""


class UncontrolledNoise(ValueError):
    """A method's own randomness, whose expectation the trials cannot measure."""


class Measured(NamedTuple):
    """With more than one trial, the value is a lower confidence limit on the expectation."""

    value: float
    trials: int
    instance: Instance | None


class _Endings(NamedTuple):
    """The quantity at each way in which a run can end on one problem, and the chance of that."""

    values: np.ndarray
    chances: np.ndarray

    def are_borne_out(self, sample: np.ndarray, tolerance: float) -> bool:
        """Whether each real run ended in one of them, and their mean is likely enough."""
        if not np.isfinite(self.values).all():
            return False
        slack = tolerance * np.abs(self.values).max()
        if np.abs(sample[:, None] - self.values).min(1).max() > slack:
            return False
        low, high = intervals.mean_limits(sample, self.values.min(), self.values.max(), _ERROR)
        return bool(low - slack <= self.chances @ self.values <= high + slack)


class _AnswerOnly(Wrapper):
    """Without Frank-Wolfe's floor and its check, which take longer to compile than its steps.

    The method has been checked on a problem of the class already.
    """

    def check(self, problem: Problem) -> None:
        pass

    def outcome(self, state: PyTree, oracle: Oracle) -> Outcome:
        return Outcome(self.answer(state, oracle))


@dataclasses.dataclass
class LowerEnd:
    """The instances on which one method has been measured, at any horizon.

    Attributes:
        upper: What has been proved of the worst case.
        is_linear, moves_start: See `Screen.without_noise`.
        run: The method's coefficients on the instances of this class, if they are vouched for.
        credit: This multiple of the start's excess is taken from the quantity.
        needs_rows: Whether every instance must hold its loss as rows of data.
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
    credit: float = 0.0
    needs_rows: bool = False

    def __post_init__(self) -> None:
        self.metric = metric_for(self.quantity)
        self._followed = FollowedRun(self.run, self.quantity.name) if self.run else None
        subject = self.method, self.family, self.steps, self.metric, self.key
        self._screen = Screen(*subject, followed=self._followed, credit=self.credit)
        self._made: dict[Instance, Measured] = {}

    @property
    def best(self) -> Measured:
        """The largest, or a lower dimension that is as good. A run that broke down comes last."""
        made = [one for one in self._made.values() if one.instance]
        if not made:
            return self._floor
        finite = [one for one in made if math.isfinite(one.value)]
        if not finite:
            broken = (one._replace(value=math.inf) for one in made if one.value != -math.inf)
            return next(broken, made[0])
        most = max(one.value for one in finite)
        good = [one for one in finite if one.value >= most - CLOSE / 4 * abs(most)]
        return min(good, key=lambda one: (one.instance and one.instance.dimension, -one.value))

    @property
    def _floor(self) -> Measured:
        """What is known with no instance."""
        floor, _ = self.quantity.limits
        return Measured(-math.inf if self.credit else float(floor), 0, None)

    def reaches(self, goal: float) -> bool:
        """Whether an instance does. A cheap one that promises to is measured now."""
        if self.cheap and reaches(self.cheap[0].value, goal):
            self._measure_best_of(self.cheap)
        return self._has_reached(goal)

    @functools.cached_property
    def cheap(self) -> list[Screened]:
        """Those with no noise, with the most promising first."""
        return self._screen.without_noise(is_linear=self.is_linear, moves_start=self.moves_start)

    def measure_cheap(self) -> Measured:
        """`best`, once the cheap instances are measured. Its time follows the steps."""
        self._measure_best_of(self.cheap)
        has_noise = (
            self.method.sampling is not None and min(self.family.sigma, self.family.sigma_star) > 0
        )
        if has_noise and not self._has_reached(self.upper):
            self._measure_best_of(self._screen.with_noise(), most=1)
        return self.best

    def beats_proof(self, value: float) -> bool:
        # A credit or a user's quantity may be a small difference of large terms.
        may_cancel = self.credit or self.metric.function
        terms = self.family.unit(self.metric.units or VALUE) / 10 if may_cancel else 0.0
        return value > self.upper + _OVERSHOOT * (abs(self.upper) + terms)

    def measure(self, instance: Instance, in_float64: float | None = None) -> None:
        """In float64. Where the two may part, the run must do as badly in float32 too.

        Args:
            in_float64: What its only run gave, if that has been made.
        """
        if instance in self._made or not instance.is_in_class:
            return
        needs_rows = self.needs_rows or self.metric.is_online
        kept = dataclasses.replace(instance, has_rows=True) if needs_rows else instance
        if in_float64 is not None and self._needs_no_run(instance, in_float64):
            self._made[instance] = Measured(in_float64, 1, kept)
            return
        try:
            problem = kept.problem()
        except ValueError:  # Rounding has spoilt it. That must not cost the user the proof.
            self._made[instance] = self._floor
            return
        value, trials = self._experiment(problem)
        if self.credit:
            value -= self.credit * instance.start_excess()
        self._made[instance] = Measured(value, trials, kept)

    def _needs_no_run(self, instance: Instance, value: float) -> bool:
        if self.method.has_own_code:  # It must first pass the checks of a whole experiment.
            return False
        return self.family.is_smooth or self._screen.is_steady(instance, value)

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

    def _experiment(self, problem: Problem) -> tuple[float, int]:
        metric = self.quantity.metric(Constants(problem, self.key), 1e-12)
        has_vertices = bool(self.run and self.run.linear_minimisers)
        is_certifying = has_vertices and not self.method.has_own_code
        method = _AnswerOnly(self.method) if is_certifying else self.method
        own = Experiment(metric, problem, method, self.steps, self.key)
        if noise := own.uncontrolled_noise():
            raise UncontrolledNoise(noise)
        is_wide = epsilon(problem.w0) < 1e-10
        wide = own if is_wide else own.widened()
        endings = self._endings(wide) if own.runner.is_random else None
        only = None if is_wide or own.runner.is_random else self._screen.only_run(wide.problem)
        value, trials = _lower_limit(wide, endings) if only is None else (only, 1)
        # A float counter in the user's state may take another branch once it is widened.
        is_suspect = self.method.has_own_code and (
            self.upper == math.inf or self.beats_proof(value)
        )
        has_ties = has_vertices or not self.family.is_smooth
        if not is_wide and (has_ties or is_suspect):
            narrow, narrow_trials = _lower_limit(own, endings)
            if narrow < value - CLOSE * abs(value):
                return narrow, narrow_trials
        return value, trials

    def _endings(self, wide: Experiment) -> _Endings | None:
        """Those of a random run, if its coefficients are known and leave nothing else to chance."""
        followed, problem = self._followed, wide.problem
        if not followed or (followed.run.noises and problem.size > 1):
            return None
        return _Endings(followed.values(CompiledResponder(problem)), followed.chances)


def _lower_limit(experiment: Experiment, endings: _Endings | None) -> tuple[float, int]:
    """On the quantity's expectation, and the runs that it rests on, which is 1 if it is exact."""
    trials = _TRIALS if experiment.runner.is_random else 1
    sample = experiment.sample(trials)
    values = sample.values - sample.below
    if trials == 1 or not np.isfinite(values).all():
        return float(values.max()), trials
    is_wide = epsilon(experiment.problem.w0) < 1e-10
    if endings and endings.are_borne_out(values, _SAME_ENDING[is_wide]):
        return float(endings.chances @ endings.values), 1
    floor, ceiling = experiment.metric.limits(experiment.method, experiment.steps, tight=False)
    return intervals.mean_limits(values, floor, ceiling, _ERROR)[0], trials
