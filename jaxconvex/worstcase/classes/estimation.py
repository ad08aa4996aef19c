"""A performance estimation problem: the most that a metric can be, given a class's conditions."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxconvex.worstcase.classes.distant import Drifts, measured_from_start, with_drifts
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_in, no_more_than
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, STAR, Part, Points
from jaxconvex.worstcase.classes.sets import Composite
from jaxconvex.worstcase.combinations import GRADIENT, Combinations
from jaxconvex.worstcase.sdp.forms import Equal, Form, Labelled, Number, Row, Vector, row, value
from jaxconvex.worstcase.sdp.program import Program

EARLIER = "m0"
"""The name of the least value of the steps before a run from a state."""


class Estimation:
    """The rows for one run, in the run's own kind of number.

    The minimiser is taken to be the origin, and each loss and h to be 0 there.

    Args:
        quantity: The name of the metric, or None for the rows alone.
        constants: The value of each that a condition may name.

    Attributes:
        objective: In names. It is at least the quantity's expectation.
        least_of: Its term for each ending, by that ending's `id`.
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
        quantity: str | None,
        constants: Mapping[str, Number],
    ) -> None:
        self.points = points = Points(run)
        self.constants = {"mu": 0, **constants, "batch": run.batch, "n": run.losses}
        self.least_of: dict[int, Form] = {}
        self.objective, least_rows = self._objective(composite, quantity)
        if points.given and points.start.h in self.objective.values:
            composite = composite.with_given()
        self.parts, self.composite = [*parts, composite], composite
        rows = (one for part in self.parts for one in part.rows(points))
        self.rows = {one.key: one for one in (*rows, *least_rows)}

        stars = dict.fromkeys([STAR, *(star for star, _ in points.losses)])
        self.zeros = [name for star in stars for name in (star.x, star.f)] + [FEASIBLE_STAR.h]
        self._zero_vectors = {STAR.g, *(star.x for star in stars)}
        further = [name for part in parts for name in part.auxiliaries(points)]
        (self.zeros if composite.is_level else further).append(STAR.g)
        self.kinds = run.kinds + [GRADIENT] * len(further)
        self.unknowns = points.unknowns + further
        self.definitions = {k: v for part in parts for k, v in part.definitions(points).items()}
        self.basis = self._basis(run)
        self.meaning = functools.cache(self._meaning_of)

    @classmethod
    def of(
        cls,
        run: Combinations,
        family: ProblemClass,
        quantity: str | None,
        constants: Mapping[str, Number] | None = None,
    ) -> "Estimation":
        """That of a proof. The constants are the class's floats, unless others are given."""
        is_online = quantity and metric_in(run, quantity).is_online
        assumed = family.online() if is_online else family
        composite = assumed.composite(run)
        parts = assumed.parts(run, composite)
        return cls(run, parts, composite, quantity, constants or family.constants())

    def _objective(self, composite: Composite, quantity: str | None) -> tuple[Form, list[Row]]:
        """A least value is one more unknown, with a row for each of its candidates."""
        points, total, rows = self.points, Form.of(0), []
        for number, ending in enumerate(points.run.endings if quantity else [], 1):
            metric = metric_in(points.run, quantity or "")
            candidates = metric.candidates(points, composite, ending)
            if ending.remembers:
                candidates.append(value(EARLIER))
            least, *others = candidates
            if others:
                least = value(f"m{number}")
                for place, candidate in enumerate(candidates, 1):
                    rows.append(row(no_more_than, f"m{number}", Labelled(f"q{place}", candidate)))
            self.least_of[id(ending)] = least
            total = total + (least if ending.chance == 1 else ending.chance * least)
        if points.run.credit:
            start = composite.excess(points, points.start_coefficients, is_added=False)
            total = total - points.run.credit * start
        return total, rows

    def _basis(self, run: Combinations) -> dict[str, np.ndarray]:
        identity = np.eye(len(self.unknowns), dtype=int).astype(run.dtype)
        basis = dict(zip(self.unknowns, identity, strict=True))
        further = np.zeros(len(identity) - len(run.kinds), int).astype(run.dtype)
        for name, coefficients in self.points.defined.items():
            basis[name] = np.append(coefficients, further)
        for name, vector in self.definitions.items():
            terms = (c * basis[other] for other, c in vector.multiples.items() if other in basis)
            basis[name] = sum(terms, 0 * identity[0])
        return basis

    def _meaning_of(self, name: Any) -> Any:
        if isinstance(name, Labelled):
            return Form.of(name.form.read(self.meaning))
        if isinstance(name, tuple):
            return type(name)(*map(self.meaning, name))
        if not isinstance(name, str):
            return name
        if name in self.constants:
            return self.constants[name]
        multiples = {} if name in self.zeros else {name: 1}
        is_vector = name in self.basis or name in self._zero_vectors
        return Vector(multiples) if is_vector else Form([], multiples)

    @property
    def least_values(self) -> list[str]:
        """The names of the values that are the least of some others."""
        rows = (one for one in self.rows.values() if one.condition is no_more_than)
        earlier = [EARLIER] if any(one.remembers for one in self.points.run.endings) else []
        return earlier + list(dict.fromkeys(one.points[0] for one in rows))

    def goal(self) -> Form:
        """The objective."""
        return Form.of(self.objective.read(self.meaning))

    def slack(self, row: Row) -> tuple[Form, bool]:
        """A form that the row says is at most 0, and whether it says that it is exactly 0."""
        statement = row.read(self.meaning)
        return Form.of(statement.left) - statement.right, isinstance(statement, Equal)

    def program(self, family: ProblemClass) -> Program:
        """For the solver, in the natural units of this class. Empty rows are left out."""
        forms = {key: self.slack(row) for key, row in self.rows.items()}
        rows = {key: pair for key, pair in forms.items() if not _is_constant(pair[0])}
        goal, basis, units = self.goal(), self.basis, family.units_of(self.kinds)
        if self.drifts and (posed := with_drifts(self.drifts, goal, rows, units / family.slope)):
            goal, rows = posed
            basis = measured_from_start(basis)
        return Program.of(goal, rows, basis, units, family.length * family.slope)

    @functools.cached_property
    def drifts(self) -> Drifts | None:
        """None unless the minimiser may lie any distance from the start."""
        if self.points.run.carried or any(self.constants.get(name) for name in ("B", "D", "mu")):
            return None
        drifts = Drifts(self.points.run, self.basis)
        return drifts if drifts.are_free(map(self.slack, reversed(self.rows.values()))) else None


def _is_constant(form: Form) -> bool:
    return not form.values and not any(left and right for _, left, right in form.products)
