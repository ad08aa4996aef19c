"""The worst case of a method over a class: proved from above, and measured from below."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any

from jax import Array

from jaxconvex.claims import quantities
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.verdicts.lower import LowerEnd, Measured
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_for
from jaxconvex.worstcase.combinations import Combinations, Obstacle
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.instances.interpolated import penalised_line
from jaxconvex.worstcase.instances.search import search
from jaxconvex.worstcase.linear import LinearStudy
from jaxconvex.worstcase.proofs.proof import Proof
from jaxconvex.worstcase.tracing.chance import TooManyRuns
from jaxconvex.worstcase.tracing.recording import NotTranslatable, TooLarge
from jaxconvex.worstcase.tracing.subject import Subject

if TYPE_CHECKING:
    from jaxconvex.worstcase.rates.proof import RateProof
    from jaxconvex.worstcase.rates.rating import Rating

MOST_STEPS = 256
"""Past this, a solve would take many minutes and gigabytes, so only a rate can give a proof."""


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
    semidefinite program gives a proof and an instance, in any dimension. For any other method,
    `upper` is infinite, and the instance is the worst of some simple problems and of a search.

    Args:
        method: A method, or an optax optimiser. That is run as `sgd` if the class bounds the noise
            by rho or sigma, and otherwise as `gd`.
        family: The class.
        steps: The horizon. Past 256, `upper` is that of `rate`, and a method with none is refused.
        key: For the search, and for any randomness in the method.
        quantity: From `quantities`: any but `regret_against`, or one of your own from `define`.

    >>> family = jc.ProblemClass(B=1.0, rho=1.0)
    >>> worst = jc.worst_case(jc.gd(), family, steps=4, key=jax.random.key(0))
    >>> round(worst.lower, 4), round(worst.upper, 4)
    (0.5, 0.5)
    """
    checked_family(family)
    method = as_method(method, draws=family.bounds_noise)
    steps = arguments.count("steps", steps)
    return study_of(method, family, steps, arguments.key(key), quantity).worst


def study_of(
    method: Method, family: ProblemClass, steps: int, key: Array, quantity: Quantity
) -> "Study":
    """At the constants of this class, with no account of units."""
    subject = Subject.on(family, method, steps, metric=metric_for(quantity))
    return Study(subject, family, quantity, key)


def checked_family(family: Any) -> None:
    if not isinstance(family, ProblemClass):
        raise TypeError(f"family must be a ProblemClass, got {family!r}")


class Stops(ValueError):
    """The method decides for itself when it is done."""


def refuse_stopping(method: Any) -> None:
    if isinstance(method, Method) and method.stopping:
        raise Stops(
            f"{method!r} stops when it is done, so it has no worst case at a fixed horizon: verify "
            "it on a problem"
        )
    if isinstance(method, Method) and method.solves_for_answer:
        raise Stops(
            f"{method!r} solves for its answer, and a class of problems covers only methods that "
            "take gradient steps: verify it on a problem"
        )


@dataclasses.dataclass
class Study:
    """One method on one class at one horizon. Each end of the bracket is found on demand.

    Attributes:
        reason: Why no proof is to be sought, if none is. It is then set to why none was found.
        needs_rows: Whether its instance must have rows of data, as a claim may assume.
    """

    subject: Subject
    family: ProblemClass
    quantity: Quantity
    key: Array
    reason: str | None = None
    needs_rows: bool = False

    def __post_init__(self) -> None:
        self.method, self.steps = self.subject.method, self.subject.steps
        self.obstacle: Obstacle | None = None
        self._is_long = self.steps > MOST_STEPS
        refuse_stopping(self.method)
        member = catalogue.member(self.family)
        self.method.check(member.sketch(member.dimension))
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
    def proof(self) -> "Proof | RateProof | None":
        if self.reason is not None:
            return None
        refusal = f"a worst case is solved for at most {MOST_STEPS} steps, got {self.steps:,}"
        try:
            if not self._is_long:
                return self.linear.proof(self._cheaply_attained)
        except Obstacle as obstacle:
            self.reason, self.obstacle = str(obstacle), obstacle
            return None
        except TooManyRuns:
            raise
        except TooLarge as too_large:
            refusal, self._is_long = str(too_large), True
        try:
            return self.vouched(self.rating(self.method).best)
        except Obstacle as obstacle:
            raise TooLarge(f"{refusal}. No rate can stand in, since {obstacle}") from None

    def rating(self, method: Method, potential: Any = None) -> "Rating":
        """For every T. `method` is its own, or the same with the horizon as a symbol."""
        from jaxconvex.worstcase.rates.rating import Rating  # It brings in SymPy.

        return Rating(method, self.family, self.subject.told.get, self.subject.metric, potential)

    def vouched(self, proof: "RateProof") -> "RateProof":
        """A proof for every T. Raises `Obstacle` unless the method really runs as it was read."""
        if self.linear.family != self.family or self.subject.credit:
            raise Obstacle(
                self.reason or "a multiple of the start's excess is proved at one T only"
            )
        self.subject.vouch_briefly(self.family, noisy=self.linear.is_noisy)
        return proof

    def _cheaply_attained(self, run: Combinations) -> float:
        found = self._lower_end(is_linear=True, run=run).cheap
        return max((one.value for one in found), default=-math.inf)

    def _lower_end(self, **known: Any) -> LowerEnd:
        subject = self.method, self.family, self.steps, self.quantity, self.key
        return LowerEnd(*subject, credit=self.subject.credit, needs_rows=self.needs_rows, **known)

    @property
    def upper(self) -> float:
        return self.proof.upper(self.steps) if self.proof else math.inf

    def withhold(self, reason: str) -> None:
        """Give no proof, whether or not one was found."""
        self.proof, self.reason, self.obstacle = None, reason, None

    @functools.cached_property
    def worst(self) -> WorstCase:
        upper, proof = self.upper, self.proof
        end = self._lower_end(
            upper=upper,
            is_linear=proof is not None,
            run=proof.run
            if isinstance(proof, Proof) and self._is_read_as_instances_run()
            else None,
            moves_start=isinstance(self.obstacle, NotTranslatable),
        )
        found = self._measured(end)
        lower, reason = found.value, self.reason
        if end.beats_proof(lower):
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

    def _is_read_as_instances_run(self) -> bool:
        """An instance tells a step the constants of its class. A sweep may tell it looser ones."""
        of_class, told = self.family.told(), self.subject.told
        return all(of_class[name] == told[name] for name in of_class.keys() & told.keys())

    def _measured(self, end: LowerEnd) -> Measured:
        """The cheap instances, then those of the solved program, and last a search."""
        if self.proof and end.reaches(self.upper):
            return end.best
        if self._is_long:
            return end.measure_cheap()
        is_attained = self._attains_solved(end)
        if self.proof is None and self.linear.family.penalty:
            for steepness in (1.0, 1 / 8):
                end.measure(penalised_line(self.family, steepness))
        if self.proof is None and not is_attained:
            self._search(end)
        return end.measure_cheap()

    def _attains_solved(self, end: LowerEnd) -> bool:
        """Whether an instance attains the value of a program with no noise."""
        for expected, build in self.linear.instances(self.upper):
            if not end.reaches(expected) and (instance := build()):
                end.measure(instance)
            if end.reaches(expected):
                return True
        return False

    def _search(self, end: LowerEnd) -> None:
        subject = self.method, self.family, self.steps, end.metric, self.key
        try:
            found = search(
                *subject, cheap=end.cheap, moves_start=end.moves_start, credit=end.credit
            )
            for versions in found:
                for expected, instance in versions:
                    if not end.reaches(expected):
                        end.measure(instance)
                    if end.reaches(expected):
                        break
        except Obstacle as obstacle:
            self.reason = f"{self.reason}; and no search, since {obstacle}"
