"""The worst case of a method over a class: proved from above, and measured from below."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxconvex.claims import quantities
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.core.precision import epsilon
from jaxconvex.maths import intervals
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.verdicts.measuring import Experiment
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances.instance import Instance, on_a_line, penalised_line
from jaxconvex.worstcase.instances.search import search
from jaxconvex.worstcase.linear import CLOSE, LinearStudy
from jaxconvex.worstcase.proofs.proof import Proof
from jaxconvex.worstcase.tracing.recording import NotTranslatable
from jaxconvex.worstcase.tracing.subject import Subject

MOST_STEPS = 64

QUANTITIES = (quantities.excess_risk, quantities.squared_distance, quantities.squared_gradient)

_TRIALS, _ERROR = 4096, 1e-4
"""For a random run: how many are made on an instance, and the chance that its limit is wrong."""

_OVERSHOOT = 1e-5
"""The part by which a measurement may exceed the proof, since an instance is stored rounded."""


@from_host()
def worst_case(
    method: Any,
    family: ProblemClass,
    *,
    steps: int,
    key: Array,
    quantity: Quantity = quantities.excess_risk,
) -> WorstCase:
    """Bracket the most that `quantity` can be after `steps` steps, over a whole class of problems.

    If the method's points are fixed combinations of the start and the oracle's answers, a
    semidefinite program gives a proof and an instance, in any dimension. For any other method a
    search gives an instance, and `upper` is infinite.

    Args:
        method: A method, or an optax optimiser. That is run as `sgd` if the class bounds the noise
            by rho or sigma, and otherwise as `gd`.
        family: The class.
        steps: The horizon, at most 64.
        key: For the search, and for any randomness in the method.
        quantity: `excess_risk`, `squared_distance` or `squared_gradient`, from `quantities`.

    >>> family = jc.ProblemClass(B=1.0, rho=1.0)
    >>> worst = jc.worst_case(jc.gd(), family, steps=4, key=jax.random.key(0))
    >>> round(worst.lower, 4), round(worst.upper, 4)
    (0.5, 0.5)
    """
    if not isinstance(family, ProblemClass):
        raise TypeError(f"family must be a ProblemClass, got {family!r}")
    if quantity not in QUANTITIES:
        raise ValueError(not_covered(quantity))
    method = as_method(method, draws=family.bounds_noise)
    subject = Subject.on(family, method, checked_horizon(steps))
    return Study(subject, family, quantity, arguments.key(key)).worst


def checked_horizon(steps: Any) -> int:
    """Past the limit, a solve would take many minutes and gigabytes."""
    steps = arguments.count("steps", steps)
    if steps > MOST_STEPS:
        raise ValueError(
            f"a whole class can be studied for at most {MOST_STEPS} steps, got {steps:,}: the work "
            "grows like the sixth power of the steps"
        )
    return steps


class Stops(ValueError):
    """The method decides for itself when it is done."""


def refuse_stopping(method: Any) -> None:
    if isinstance(method, Method) and method.stopping:
        raise Stops(
            f"{method!r} stops when it is done, so it has no worst case at a fixed horizon: verify "
            "it on a problem"
        )


def not_covered(quantity: Any) -> str:
    """A clause on a quantity that is not one of `QUANTITIES`."""
    covered = ", ".join(known.name for known in QUANTITIES)
    return (
        f"a class covers these quantities: {covered}; got {getattr(quantity, 'name', quantity)!r}"
    )


class _Measured(NamedTuple):
    value: float
    trials: int
    instance: Instance


@dataclasses.dataclass
class Study:
    """One method on one class at one horizon. Each end of the bracket is found on demand.

    Attributes:
        reason: Why no proof is to be sought, if none is. It is then set to why none was found.
    """

    subject: Subject
    family: ProblemClass
    quantity: Quantity
    key: Array
    reason: str | None = None

    def __post_init__(self) -> None:
        self.method, self.steps = self.subject.method, self.subject.steps
        self.obstacle: Obstacle | None = None
        refuse_stopping(self.method)
        self.method.check(on_a_line(self.family).problem())
        self.linear = LinearStudy(self.subject, self._runnable(), self.quantity.name)

    def _runnable(self) -> ProblemClass:
        """The class, less any penalty that the method refuses. The rest can refute a claim."""
        try:
            if self.family.penalty:
                self.method.check(penalised_line(self.family).problem())
        except ValueError as refusal:
            self.reason = f"the class allows a penalty, which the method refuses ({refusal})"
            return dataclasses.replace(self.family, penalty=False)
        return self.family

    @functools.cached_property
    def proof(self) -> Proof | None:
        if self.reason is not None:
            return None
        try:
            return self.linear.proof()
        except Obstacle as obstacle:
            self.reason, self.obstacle = str(obstacle), obstacle
            return None

    @property
    def upper(self) -> float:
        return self.proof.check() if self.proof else math.inf

    def withhold(self, reason: str) -> None:
        """Give no proof, whether or not one was found."""
        self.proof, self.reason, self.obstacle = None, reason, None

    def sharpen(self) -> None:
        """Spend a few more solves on the last digits of `upper`."""
        if self.proof:
            self.proof = self.linear.sharpened(self.proof)

    @functools.cached_property
    def worst(self) -> WorstCase:
        upper, proof = self.upper, self.proof
        found = self._best(self._measurements())
        lower, reason = found.value, self.reason
        if self._beats_proof(lower):
            upper, proof = math.inf, None
            reason = "as it really runs, the method does worse than the one read from its step"
        return WorstCase(
            lower=min(lower, upper),
            upper=upper,
            proof=proof,
            reason=reason,
            family=self.family,
            steps=self.steps,
            quantity=self.quantity.name,
            method=repr(self.method),
            trials=found.trials,
            _instance=found.instance,
        )

    def _beats_proof(self, measured: float) -> bool:
        return measured > self.upper + _OVERSHOOT * abs(self.upper)

    @staticmethod
    def _best(measurements: Iterable[_Measured]) -> _Measured:
        """The largest, or a lower dimension that is as good. A run that broke down comes last."""
        made = list(measurements)
        finite = [one for one in made if math.isfinite(one.value)]
        if not finite:
            return made[0]._replace(value=math.inf)
        most = max(one.value for one in finite)
        good = [one for one in finite if one.value >= most - CLOSE / 4 * abs(most)]
        return min(good, key=lambda one: len(one.instance.start))

    def _measurements(self) -> Iterator[_Measured]:
        family, attained = self.family, False
        for expected, instance in self.linear.instances(self.upper):
            yield (found := self._measure(instance))
            if attained := found.value >= expected - CLOSE * abs(expected):
                break
        if self.linear.is_noisy and not family.is_lipschitz:
            yield self._measure(on_a_line(family, noisy=True))
        if self.proof is None and self.linear.family.penalty:
            yield from (self._measure(penalised_line(family, k)) for k in (1.0, 1 / 8))
        if attained:
            return
        for steepness in (1.0, 1 / 8, 1 / 64):
            yield self._measure(on_a_line(family, steepness))
        if self.proof is None:
            yield from self._searched()

    def _searched(self) -> Iterator[_Measured]:
        subject = self.method, self.family, self.steps, self.quantity.name, self.key
        try:
            for line in search(*subject, moves_start=isinstance(self.obstacle, NotTranslatable)):
                for expected, instance in line:
                    yield (found := self._measure(instance))
                    if found.value >= expected - CLOSE * abs(expected):
                        break
        except Obstacle as obstacle:
            self.reason = f"{self.reason}; and no search, since {obstacle}"

    def _measure(self, instance: Instance) -> _Measured:
        """In float64. Where the two may part, the run must do as badly in float32 too."""
        problem = instance.problem()
        metric = self.quantity.metric(Constants(problem, self.key), 1e-12)
        own = Experiment(metric, problem, self.method, self.steps, self.key)
        if noise := own.uncontrolled_noise():
            raise UncontrolledNoise(noise)
        if epsilon(problem.w0) < 1e-10:
            return _Measured(*_lower_limit(own), instance)
        value, trials = _lower_limit(own.widened())
        # A float counter in the user's state may take another branch once it is widened.
        is_suspect = self.proof is None or self._beats_proof(value)
        if not self.family.is_smooth or (self.method.has_own_code and is_suspect):
            narrow, _ = _lower_limit(own)
            value = narrow if narrow < value - CLOSE * abs(value) else value
        return _Measured(value, trials, instance)


class UncontrolledNoise(ValueError):
    """A method's own randomness, whose expectation the trials cannot measure."""


def _lower_limit(experiment: Experiment) -> tuple[float, int]:
    """On the quantity's expectation, and the runs that it took."""
    trials = _TRIALS if experiment.runner.is_random else 1
    sample = experiment.sample(trials)
    values = sample.values - sample.below
    if trials == 1 or not np.isfinite(values).all():
        return float(values.max()), trials
    floor, ceiling = experiment.metric.limits(experiment.method, experiment.steps, tight=False)
    return intervals.mean_limits(values, floor, ceiling, _ERROR)[0], trials
