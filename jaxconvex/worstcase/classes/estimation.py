"""A performance estimation problem: the most that a metric can be, given a class's conditions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import METRICS
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, STAR, Part, Points
from jaxconvex.worstcase.classes.sets import Composite
from jaxconvex.worstcase.combinations import GRADIENT, Combinations
from jaxconvex.worstcase.sdp.forms import Equal, Form, Number, Row, Vector
from jaxconvex.worstcase.sdp.program import Program


class Estimation:
    """The rows for one run, in the run's own kind of number.

    The minimiser is taken to be the origin, and f and h to be 0 there.

    Args:
        constants: The value of each that a condition may name.

    Attributes:
        rows: By their keys.
        kinds, unknowns: Those of the unknown vectors. The last is g*, unless that is 0.
        basis: Each named vector's coefficients on them.
        zeros: The names that stand for 0.
    """

    def __init__(
        self,
        run: Combinations,
        parts: Sequence[Part],
        composite: Composite,
        quantity: str,
        constants: Mapping[str, Number],
    ) -> None:
        self.points = points = Points(run)
        self.parts, self.composite = [*parts, composite], composite
        self.constants = {**constants, "batch": run.batch}
        self.rows = {row.key: row for part in self.parts for row in part.rows(points)}
        self.objective = METRICS[quantity].objective(points, composite)

        self.zeros = [STAR.x, STAR.f, FEASIBLE_STAR.h]
        self.kinds, self.unknowns = list(run.kinds), list(points.unknowns)
        if composite.is_level:
            self.zeros.append(STAR.g)
        else:
            self.kinds.append(GRADIENT)
            self.unknowns.append(STAR.g)
        identity = np.eye(len(self.unknowns), dtype=int).astype(run.answer.dtype)
        self.basis = dict(zip(self.unknowns, identity, strict=True))
        for name, coefficients in points.defined.items():
            self.basis[name] = np.append(coefficients, [0] * (len(identity) - len(coefficients)))
        self._meaning = functools.cache(self._meaning_of)

    @classmethod
    def of(
        cls,
        run: Combinations,
        family: ProblemClass,
        quantity: str,
        constants: Mapping[str, Number] | None = None,
    ) -> "Estimation":
        """That of a proof. The constants are the class's floats, unless others are given."""
        parts = family.parts(draws=bool(run.noises))
        return cls(run, parts, family.composite(), quantity, constants or family.constants())

    def _meaning_of(self, name: Any) -> Any:
        if isinstance(name, tuple):
            return type(name)(*map(self._meaning, name))
        if not isinstance(name, str):
            return name
        if name in self.constants:
            return self.constants[name]
        multiples = {} if name in self.zeros else {name: 1}
        is_vector = name in self.basis or name in (STAR.x, STAR.g)
        return Vector(multiples) if is_vector else Form([], multiples)

    def goal(self) -> Form:
        """The objective."""
        return self.objective.read(self._meaning)

    def slack(self, row: Row) -> tuple[Form, bool]:
        """A form that the row says is at most 0, and whether it says that it is exactly 0."""
        statement = row.read(self._meaning)
        return Form.of(statement.left) - statement.right, isinstance(statement, Equal)

    def program(self, family: ProblemClass) -> Program:
        """For the solver, in the natural units of this class. Empty rows are left out."""
        forms = {key: self.slack(row) for key, row in self.rows.items()}
        rows = {key: pair for key, pair in forms.items() if not _is_constant(pair[0])}
        value_unit = family.length * family.slope
        return Program.of(self.goal(), rows, self.basis, family.units_of(self.kinds), value_unit)


def _is_constant(form: Form) -> bool:
    return not form.values and not any(left and right for _, left, right in form.products)
