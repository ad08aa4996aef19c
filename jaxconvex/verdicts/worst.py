"""A bracket on the worst case of a method over a class, and how it is shown and stored."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any

from jaxconvex.core.compiling import on_host
from jaxconvex.core.internal import internal
from jaxconvex.core.tables import Shown, TextTable, frame
from jaxconvex.problems.problem import Problem
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.instances.instance import Instance
from jaxconvex.worstcase.instances.stored import instance_from
from jaxconvex.worstcase.proofs.proof import Proof

if TYPE_CHECKING:
    import pandas

    from jaxconvex.worstcase.rates.proof import RateProof

FOR_VECTORS = "That is for weights that are vectors, which the method or quantity needs."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WorstCase(Shown):
    """A bracket, lower <= the worst case <= upper. It prints as a summary.

    Attributes:
        lower: What the method reaches on `problem`. With none, it is only the quantity's floor.
        upper: Proved for the whole class; infinite if there is no proof.
        proof: The `Proof` of `upper`, or None. Past the limit on steps it is that of a `Rate`.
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
    proof: "Proof | RateProof | None"
    reason: str | None
    family: ProblemClass
    steps: int
    quantity: str
    method: str
    trials: int
    _instance: Instance | None

    @functools.cached_property
    def problem(self) -> Problem | None:
        """The worst problem found: an ordinary `Problem` of the class, which knows its optimum.

        It is None if no problem is known to meet the class's `conditions` or `start`.
        """
        with on_host():
            return self._instance.problem() if self._instance else None

    @property
    @internal
    def instance(self) -> Instance | None:
        """The numbers that define `problem`."""
        return self._instance

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which `from_dict` turns back."""
        names = ("lower", "upper", "reason", "steps", "quantity", "method", "trials")
        return {name: getattr(self, name) for name in names} | {
            "family": self.family.to_dict(),
            "proof": self.proof and self.proof.to_dict(),
            "instance": self._instance and self._instance.to_dict(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "WorstCase":
        """The inverse of `to_dict`. Raises if the proof does not bear out `upper`."""
        fields = dict(data)
        family = ProblemClass.from_dict(fields.pop("family"))
        numbers = fields.pop("instance")
        instance = None if numbers is None else instance_from(numbers, family)
        if instance is None and data["trials"]:
            raise ValueError("the stored lower bound has no instance")
        stored = fields.pop("proof")
        proof = stored and _kind_of(stored).from_dict(stored, family, data["quantity"])
        proved = proof.upper(data["steps"]) if proof else math.inf
        if not math.isclose(proved, data["upper"], rel_tol=1e-9):
            raise ValueError(f"the stored proof does not prove the upper bound {data['upper']}")
        if not data["lower"] <= data["upper"]:
            raise ValueError(f"the bracket [{data['lower']}, {data['upper']}] is not in order")
        return cls(**fields, family=family, proof=proof, _instance=instance)

    def to_frame(self) -> "pandas.DataFrame":
        """One row, with the bracket."""
        names = ("method", "steps", "trials", "lower", "upper", "reason")
        return frame({name: [getattr(self, name)] for name in names})

    def _basis_of_lower(self) -> str:
        if self._instance is None:
            return "no problem of the class is known, so .problem is None"
        sampled = f" (a confidence limit from {self.trials:,} runs)" if self.trials > 1 else ""
        return f"measured on .problem, of dimension {self._instance.dimension}{sampled}"

    def as_table(self) -> TextTable:
        steps = "1 step" if self.steps == 1 else f"{self.steps:,} steps"
        lines = [
            f"Method: {self.method}, for {steps}.",
            f"Class: {self.family}.",
            f"At least {self.lower:.7g}: {self._basis_of_lower()}.",
            f"At most {self.upper:.7g}: see .proof." if self.proof else f"No proof: {self.reason}.",
        ]
        if self.proof and any(run.for_vectors for run in self.proof.runs):
            lines.append(FOR_VECTORS)
        title = f"The worst {self.quantity} is in [{self.lower:.7g}, {self.upper:.7g}]"
        return TextTable(title, (), (), lines)


def _kind_of(stored: dict[str, Any]) -> "type[Proof | RateProof]":
    if "potential" not in stored:
        return Proof
    from jaxconvex.worstcase.rates.proof import RateProof  # It brings in SymPy.

    return RateProof
