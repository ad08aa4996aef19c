"""A proof of an upper bound for a whole class, which can be checked without the solver."""

import dataclasses
import functools
from fractions import Fraction
from typing import Any

import numpy as np

from jaxconvex.core.internal import internal
from jaxconvex.core.tables import Shown, TextTable
from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Combinations, Obstacle
from jaxconvex.worstcase.proofs import latex, script, stored
from jaxconvex.worstcase.proofs.certificates import Certificate, certify, decimals
from jaxconvex.worstcase.proofs.check import NoProof
from jaxconvex.worstcase.proofs.shortening import shortened
from jaxconvex.worstcase.proofs.statement import Statement
from jaxconvex.worstcase.proofs.theorem import theorem
from jaxconvex.worstcase.sdp.notation import PLAIN, Notation
from jaxconvex.worstcase.sdp.numbers import rounded_up

_MOST_SHOWN = 60


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Proof(Shown):
    """A weighted sum of inequalities that every problem of a class satisfies along the run.

    The sum reads: quantity + (a sum of squares) <= bound. To print or export it, a shorter proof of
    the same bound is sought first.

    Attributes:
        family: The class.
        quantity: The name of what is bounded.
        run: The method's points, as combinations of the start and the oracle's answers.
        weights: One for each of `inequalities`, as the solver found them.
        keys: What each of those says in short, such as "smooth_convex(x1, x2)". By default they
            are all the class's.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> proof = jc.worst_case(jc.gd(1.0, output="last"), family, steps=2, key=key).proof
    >>> round(proof.check(), 6), proof.exact()
    (0.1, Fraction(1, 10))
    """

    family: ProblemClass
    quantity: str
    run: Combinations
    weights: np.ndarray
    keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.keys:
            program = Estimation.of(self.run, self.family, self.quantity).program(self.family)
            object.__setattr__(self, "keys", tuple(program.keys))

    @property
    def inequalities(self) -> list[str]:
        """Each as a formula. The printed proof says what the symbols mean."""
        rows = self._theorem.rows
        return [PLAIN.statement(rows[key].read(PLAIN.meaning)) for key in self.keys]

    def check(self) -> float:
        """The bound that `weights` prove in rational arithmetic, rounded up. Raises if none."""
        bound = self._certificate.bound
        return rounded_up(bound)

    @property
    @internal
    def runs(self) -> tuple[Combinations, ...]:
        """All that it speaks of."""
        return (self.run,)

    @internal
    def upper(self, steps: int) -> float:
        """`check`, as a proof for every T gives it."""
        return self.check()

    def exact(self) -> Fraction:
        """The bound of the printed and exported proof: at most a relative 5e-7 over `check`."""
        return self._short.bound

    def to_latex(self) -> str:
        """A document: the method, the theorem, each inequality's weight, and the squares left."""
        return latex.document(self._statement(latex.LATEX))

    def to_script(self) -> str:
        """Python that needs only the standard library, and exits with 0 if the proof is right."""
        return script.script(self._statement(script.PYTHON))

    @functools.cached_property
    def _theorem(self) -> Estimation:
        return theorem(self.run, self.family, self.quantity)

    @functools.cached_property
    def _certificate(self) -> Certificate:
        try:
            return certify(self._theorem, decimals(self.keys, self.weights))
        except (NoProof, Obstacle) as fault:
            raise NoProof(f"these weights prove nothing: {fault}") from None

    @functools.cached_property
    def _short(self) -> Certificate:
        first = self._certificate
        return shortened(self._theorem, self.run, self.family, self.quantity, first)

    def _statement(self, notation: Notation) -> Statement:
        return Statement(self._theorem, self.family, self.quantity, self._short, notation)

    def as_table(self) -> TextTable:
        statement = self._statement(PLAIN)
        rows = [
            (statement.formula(row), str(weight))
            for _, group in statement.groups()
            for weight, row in group
        ]
        lines = [statement.setting(), statement.method()]
        if len(rows) <= _MOST_SHOWN:
            lines += statement.steps()
            lines += [f"{statement.reduction()} {statement.quantity_as_formula()}"]
            lines += [statement.conclusion()]
            lines += map(str, statement.squares())
        else:
            lines.append(f"to_latex() has {len(rows) - _MOST_SHOWN:,} more inequalities.")
        return TextTable(
            title=f"Proof that {statement.subject} is at most {statement.bound}",
            header=["inequality", "weight"],
            rows=rows[:_MOST_SHOWN],
            lines=lines,
            left=1,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state if "keys" in state else stored.fields_of_format_2(state))

    @internal
    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the class and the quantity."""
        weights = dict(zip(self.keys, self.weights.tolist(), strict=True))
        return {"run": self.run.to_dict(), "weights": weights}

    @classmethod
    @internal
    def from_dict(cls, data: dict[str, Any], family: ProblemClass, quantity: str) -> "Proof":
        """The inverse of `to_dict`. It is not checked yet."""
        if isinstance(data["weights"], list):
            data = stored.data_of_version_1(data, family)
        weights = np.array(list(data["weights"].values()), float)
        run = Combinations.from_dict(data["run"])
        return cls(family, quantity, run, weights, tuple(data["weights"]))
