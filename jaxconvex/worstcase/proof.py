"""A proof of an upper bound for a whole class, which can be checked without the solver."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from jaxconvex.core.tables import Shown, TextTable
from jaxconvex.worstcase.combinations import Combinations
from jaxconvex.worstcase.family import ProblemClass
from jaxconvex.worstcase.inequalities import Inequalities
from jaxconvex.worstcase.program import Program
from jaxconvex.worstcase.sharpening import sharpened

_MATTERS = 1e-5
"""An inequality is shown if its weight, in natural units, is this part of the largest."""

_MOST_SHOWN = 60


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Proof(Shown):
    """A weighted sum of inequalities that every problem of a class satisfies along the run.

    The sum reads: quantity + (a sum of squares) <= upper. It prints the inequalities that matter.

    Attributes:
        family: The class.
        quantity: The name of what is bounded.
        run: The method's points, as combinations of the start and the oracle's answers.
        weights: One for each of `inequalities`.

    >>> family, key = jc.ProblemClass(B=1.0, beta=1.0), jax.random.key(0)
    >>> proof = jc.worst_case(jc.gd(1.0, output="last"), family, steps=2, key=key).proof
    >>> round(proof.check(), 6)
    0.1
    """

    family: ProblemClass
    quantity: str
    run: Combinations
    weights: np.ndarray

    @functools.cached_property
    def _program(self) -> Program:
        return Inequalities(self.run, self.family, self.quantity).program()

    @property
    def inequalities(self) -> list[str]:
        """Each in words. x1 is the start, x* the minimiser, and p1, p2, ... are projections."""
        return [row.name for row in self._program.rows[1:]]

    def check(self) -> float:
        """The upper bound that the weights prove, by NumPy alone. Raises if they prove none."""
        upper = math.inf
        if np.shape(self.weights) == (len(self.inequalities),):
            upper = self._program.upper_bound(self.weights)
        if upper == math.inf:
            raise ValueError("these weights prove nothing: they do not leave a sum of squares")
        return upper

    def _sharpened(self) -> "Proof":
        return dataclasses.replace(self, weights=sharpened(self._program, self.weights))

    def _table(self) -> TextTable:
        names = self.inequalities
        sizes = np.abs(self.weights) * self._program.row_units[1:]
        heaviest = np.argsort(-sizes, kind="stable")[:_MOST_SHOWN]
        shown = np.sort(heaviest[sizes[heaviest] >= _MATTERS * sizes.max()])
        lines = [
            f"Each holds on all {self.family}.",
            "Their weighted sum is the claim, plus a sum of squares on its left.",
            "f is the mean loss, g its gradient and x* a minimiser. The method asks for g at x1, "
            "x2, ..., and x1 is the start.",
        ]
        if self.run.moves:
            lines.append("p1, p2, ... are the results of its projections or proximal steps.")
        if self.run.noises:
            lines.append(
                "Draw t is g plus noise t, and each line is about expectations. Being uncorrelated "
                "is an equality, so its weight may be negative."
            )
        if hidden := len(names) - len(shown):
            lines.append(f"{hidden:,} more inequalities have smaller weights.")
        expected = "expected " * bool(self.run.noises)
        return TextTable(
            title=f"Proof that the {expected}{self.quantity} is at most {self.check():.7g}",
            header=["inequality", "weight"],
            rows=[(names[i], f"{self.weights[i]:.6g}") for i in shown],
            lines=lines,
            left=1,
        )

    def _to_dict(self) -> dict[str, Any]:
        return {"run": self.run.to_dict(), "weights": self.weights.tolist()}

    @classmethod
    def _from_dict(cls, data: dict[str, Any], family: ProblemClass, quantity: str) -> "Proof":
        run = Combinations.from_dict(data["run"])
        return cls(family, quantity, run, np.array(data["weights"], float))
