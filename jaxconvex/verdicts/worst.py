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
from jaxconvex.core.compiling import from_host, on_host
from jaxconvex.core.precision import epsilon, float64, widen
from jaxconvex.core.tables import Shown, TextTable
from jaxconvex.maths import intervals
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts.measuring import Experiment
from jaxconvex.worstcase.combinations import NotTranslatable
from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.instances import Instance, on_a_line
from jaxconvex.worstcase.linear import CLOSE, LinearStudy
from jaxconvex.worstcase.proof import Proof
from jaxconvex.worstcase.search import search
from jaxconvex.worstcase.symbols import Obstacle

MOST_STEPS = 64

QUANTITIES = (quantities.excess_risk, quantities.squared_distance, quantities.squared_gradient)

_TRIALS, _ERROR = 4096, 1e-4
"""For a random run: how many are made on an instance, and the chance that its limit is wrong."""

_ROUNDING = 1e-5
"""The part by which a measurement may exceed the proof, since an instance is stored rounded."""


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Shown):
    """A bracket, lower <= the worst case <= upper. It prints as a summary.

    Attributes:
        lower: Measured by running the method on `problem`.
        upper: Proved for the whole class; infinite if there is no proof.
        proof: The `Proof` of `upper`, or None.
        reason: What stood in the way of a proof, or None.
        family: The class.
        steps: The horizon.
        quantity: The name of what is bracketed. With draws, that is its expectation.
        method: The method, as text.
        trials: How many runs were measured. If more than one, `lower` is a confidence limit.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> worst = jc.worst_case(jc.gd(1.0, output="last"), family, steps=2, key=key)
    >>> round(float(jc.learn(worst.problem, jc.gd(1.0, output="last"), steps=2).value), 5)
    0.1
    """

    lower: float
    upper: float
    proof: Proof | None
    reason: str | None
    family: ProblemClass
    steps: int
    quantity: str
    method: str
    trials: int
    _instance: Instance

    @functools.cached_property
    def problem(self) -> Problem:
        """The worst problem found: an ordinary `Problem` of the class, which knows its optimum."""
        with on_host():
            return self._instance.problem()

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which `from_dict` turns back."""
        names = ("lower", "upper", "reason", "steps", "quantity", "method", "trials")
        return {name: getattr(self, name) for name in names} | {
            "family": dataclasses.asdict(self.family),
            "proof": self.proof and self.proof._to_dict(),
            "instance": self._instance.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "WorstCase":
        """The inverse of `to_dict`. Raises if the proof does not bear out `upper`."""
        fields = dict(data)
        family = ProblemClass(**fields.pop("family"))
        instance = Instance.from_dict(fields.pop("instance"), family)
        stored = fields.pop("proof")
        proof = stored and Proof._from_dict(stored, family, data["quantity"])
        if not math.isclose(proof.check() if proof else math.inf, data["upper"], rel_tol=1e-9):
            raise ValueError(f"the stored proof does not prove the upper bound {data['upper']}")
        return cls(**fields, family=family, proof=proof, _instance=instance)

    def _table(self) -> TextTable:
        d = len(self._instance.start)
        sampled = f" (a confidence limit from {self.trials:,} runs)" * (self.trials > 1)
        lines = [
            f"Method: {self.method}, for {self.steps:,} step{'s' * (self.steps > 1)}.",
            f"Class: {self.family}.",
            f"At least {self.lower:.7g}: measured on .problem, of dimension {d}{sampled}.",
            f"At most {self.upper:.7g}: see .proof." if self.proof else f"No proof: {self.reason}.",
        ]
        title = f"The worst {self.quantity} is in [{self.lower:.7g}, {self.upper:.7g}]"
        return TextTable(title, (), (), lines)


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
    method = as_method(method, draws=family._bounds_noise)
    return Study(method, family, checked_horizon(steps), quantity, arguments.key(key)).worst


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

    method: Method
    family: ProblemClass
    steps: int
    quantity: Quantity
    key: Array
    reason: str | None = None

    def __post_init__(self) -> None:
        refuse_stopping(self.method)
        self.method.check(on_a_line(self.family).problem())
        self.linear = LinearStudy(self.method, self.family, self.steps, self.quantity.name)
        self._roams = False

    @functools.cached_property
    def proof(self) -> Proof | None:
        if self.reason is not None:
            return None
        try:
            return self.linear.proof()
        except Obstacle as obstacle:
            self.reason, self._roams = str(obstacle), isinstance(obstacle, NotTranslatable)
            return None

    @functools.cached_property
    def upper(self) -> float:
        return self.proof.check() if self.proof else math.inf

    def sharpen(self) -> None:
        """Spend a few more solves on the last digits of `upper`."""
        if self.proof:
            self.proof = self.proof._sharpened()
            self.upper = self.proof.check()

    @functools.cached_property
    def worst(self) -> WorstCase:
        upper, proof = self.upper, self.proof
        found = self._best(self._measurements())
        lower, reason = found.value, self.reason
        if lower > upper + _ROUNDING * abs(upper):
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
        if attained:
            return
        for steepness in (1.0, 1 / 8, 1 / 64):
            yield self._measure(on_a_line(family, steepness))
        if self.proof is None:
            yield from self._searched()

    def _searched(self) -> Iterator[_Measured]:
        subject = self.method, self.family, self.steps, self.quantity.name, self.key
        try:
            for line in search(*subject, roams=self._roams):
                for expected, instance in line:
                    yield (found := self._measure(instance))
                    if found.value >= expected - CLOSE * abs(expected):
                        break
        except Obstacle as obstacle:
            self.reason = f"{self.reason}; and no search, since {obstacle}"

    def _measure(self, instance: Instance) -> _Measured:
        """In float64. At kinks, the run must do as badly in the problem's own precision too."""
        problem = instance.problem()
        gauge = self.quantity._gauge(Constants(problem, self.key), 1e-12)
        own = Experiment(gauge, problem, self.method, self.steps, self.key)
        if noise := own.uncontrolled_noise():
            raise UncontrolledNoise(noise)
        if epsilon(problem.w0) < 1e-10:
            return _Measured(*_lower_limit(own), instance)
        with float64():
            wide = Experiment(
                gauge, problem._widened(), widen(self.method), self.steps, self.key, True
            )
        value, trials = _lower_limit(wide)
        if not self.family.is_smooth:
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
