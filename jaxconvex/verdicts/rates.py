"""How fast a method converges on a whole class, for every T."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

from jaxconvex.claims import quantities
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host, on_host
from jaxconvex.core.internal import internal
from jaxconvex.core.tables import Shown, TextTable, frame
from jaxconvex.methods.custom import as_method
from jaxconvex.problems.problem import Problem
from jaxconvex.verdicts.study import Study, checked_family
from jaxconvex.verdicts.worst import FOR_VECTORS
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_for
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances.instance import Instance
from jaxconvex.worstcase.instances.stored import instance_from
from jaxconvex.worstcase.sdp.numbers import rounded_up
from jaxconvex.worstcase.tracing.subject import Subject

if TYPE_CHECKING:
    import pandas

    from jaxconvex.worstcase.rates.proof import RateProof


class FactorBracket(NamedTuple):
    """A bracket on the factor by which a quantity shrinks at each step, in the long run."""

    lower: float
    upper: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Rate(Shown):
    """A bound that is proved for every T >= 1 and a whole class. It prints as a summary.

    Attributes:
        factor: Its `upper` is proved of what lies above the bound's floor. That is 1 for a rate
            that is not linear, and infinite with no proof. Its `lower` is attained by `problem`.
        proof: It has `exact()`, `to_latex()` and `to_script()`, as a `Proof` does; or is None.
        reason: What stood in the way of a proof, or None.
        family: The class.
        quantity: The name of what is bounded. With draws, that is its expectation.
        method: The method, as text.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> jc.rate(jc.gd(1.0, output="last"), family, key=key).upper(12)
    0.02
    """

    factor: FactorBracket
    proof: "RateProof | None"
    reason: str | None
    family: ProblemClass
    quantity: str
    method: str
    _instance: Instance | None

    def upper(self, steps: int) -> float:
        """The bound after this many steps, rounded up. It is infinite if there is no proof."""
        if arguments.number("steps", steps) % 1 or steps < 1:
            raise ValueError(f"steps must be a positive whole number, got {steps}")
        return self.proof.upper(int(steps)) if self.proof else math.inf

    @property
    def formula(self) -> Any:
        """The bound as a SymPy expression in the symbol T, or infinity."""
        import sympy

        return self.proof.exact() if self.proof else sympy.oo

    @functools.cached_property
    def problem(self) -> Problem | None:
        """An ordinary `Problem` of the class that attains `factor.lower`, or None if that is 0."""
        with on_host():
            return self._instance.problem() if self._instance else None

    @classmethod
    @internal
    def of(
        cls, study: Study, proof: "RateProof | None", reason: str | None, slowest: Any, method: str
    ) -> "Rate":
        """`slowest` is a factor and its instance."""
        lower, instance = slowest
        upper = _upper_factor(proof)
        factor = FactorBracket(min(lower, upper), upper)
        return cls(factor, proof, reason, study.family, study.quantity.name, method, instance)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which `from_dict` turns back."""
        return {name: getattr(self, name) for name in ("reason", "quantity", "method")} | {
            "lower": self.factor.lower,
            "family": self.family.to_dict(),
            "proof": self.proof and self.proof.to_dict(),
            "instance": self._instance and self._instance.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Rate":
        """The inverse of `to_dict`. Raises unless the proof is right."""
        from jaxconvex.worstcase.rates.proof import RateProof

        family = ProblemClass.from_dict(data["family"])
        proof = data["proof"] and RateProof.from_dict(data["proof"], family, data["quantity"])
        instance = data["instance"] and instance_from(data["instance"], family)
        factor = FactorBracket(data["lower"], _upper_factor(proof))
        if proof:
            proof.check()
        return cls(
            factor, proof, data["reason"], family, data["quantity"], data["method"], instance
        )

    def to_frame(self) -> "pandas.DataFrame":
        """One row, with the formula and the bracket on the factor."""
        lower, upper = self.factor
        row = {"method": self.method, "formula": str(self.formula), "lower": lower, "upper": upper}
        return frame({name: [entry] for name, entry in (row | {"reason": self.reason}).items()})

    def as_table(self) -> TextTable:
        lower, upper = self.factor
        lines = [f"Method: {self.method}.", f"Class: {self.family}."]
        title = f"No bound on the {self.quantity} was proved for every T"
        if self.proof:
            title = f"For every T, {self.proof.subject} is at most {self.proof.rounded()}"
        else:
            lines.append(f"No proof: {self.reason}.")
        if upper < 1 or (self._instance and not self.proof):
            lines.append(f"In the long run, a step multiplies it by [{lower:.7g}, {upper:.7g}].")
        if self.proof and any(run.for_vectors for run in self.proof.runs):
            lines.append(FOR_VECTORS)
        return TextTable(title, (), (), lines)


def _upper_factor(proof: "RateProof | None") -> float:
    return rounded_up(proof.lyapunov.factor) if proof else math.inf


@from_host()
def rate(
    method: Any,
    family: ProblemClass,
    *,
    key: Array,
    quantity: Quantity = quantities.excess_risk,
    potential: Quantity | None = None,
) -> Rate:
    """Prove how fast `quantity` falls, for every T and every problem of a class.

    One step is read with its number t as a symbol, and a potential is sought that no step
    increases. The result is the best bound found: C q^T plus a floor, or else C over a polynomial
    in T plus a floor.

    Args:
        method: As for `worst_case`. Its coefficients must be rational functions of t.
        family: The class.
        key: For any randomness in the method, when it is run on `Rate.problem`.
        quantity: As for `worst_case`.
        potential: From `quantities.define`. It is checked, in place of seeking one.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> jc.rate(jc.gd(1.0, output="last"), family, key=key).formula
    1/(4*T + 2)
    """
    from jaxconvex.worstcase.rates.slowest import cycle

    checked_family(family)
    if potential is not None and not (isinstance(potential, Quantity) and potential.definition):
        raise TypeError(f"potential must come from quantities.define, got {potential!r}")
    method = as_method(method, draws=family.bounds_noise)
    subject = Subject.on(family, method, 1, metric=metric_for(quantity))
    study = Study(subject, family, quantity, arguments.key(key))
    rating = study.rating(method, potential and potential.definition)
    slowest: tuple[float, Instance | None] = 0.0, None
    try:
        slowest = rating.slowest
        return Rate.of(study, study.vouched(rating.best), None, slowest, repr(method))
    except Obstacle as obstacle:
        reason = str(obstacle)
    is_open = slowest[1] is not None and slowest[0] < 1 and family.mu
    if is_open and (instance := cycle(rating.induction, method, family, study.key)):
        slowest, reason = (1.0, instance), "the method cycles on .problem, and so does not converge"
    elif slowest[0] > 1:
        reason = "the method diverges on .problem"
    return Rate.of(study, None, reason, slowest, repr(method))
