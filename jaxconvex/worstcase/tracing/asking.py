"""One rule for each call of the oracle, as it stands in a step's jaxpr."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax.extend import core

from jaxconvex.core.units import LENGTH, SLOPE, VALUE, PhysicalUnits
from jaxconvex.problems.draws import Sampling
from jaxconvex.worstcase.classes.points import STAR
from jaxconvex.worstcase.combinations import POINT, ROUNDING, Obstacle
from jaxconvex.worstcase.reading import algebra
from jaxconvex.worstcase.reading.interpreter import Interpreter, fault_at
from jaxconvex.worstcase.reading.values import Algebraic, Fixed, Sort, Value, form_of, is_a
from jaxconvex.worstcase.sdp.forms import Form, Multiples, Number, Product, Vector, value, vector
from jaxconvex.worstcase.tracing import symbols
from jaxconvex.worstcase.tracing.chance import MOST_RUNS, Dice, KeyPath, Luck, coin_of, sides
from jaxconvex.worstcase.tracing.choosing import BestPoint, LeastLoss, chosen_by_loss
from jaxconvex.worstcase.tracing.recording import Recorder


@dataclasses.dataclass(kw_only=True)
class OracleReader(Interpreter):
    """Passes a step's questions to a recorder.

    Attributes:
        sampling: The method's.
        is_online: Whether each step has a loss of its own, and there is no mean.
        iterate: The first point at which the latest hook asked for a gradient, if any.
    """

    recorder: Recorder
    sampling: Sampling | None
    is_online: bool = False
    iterate: Multiples | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rules |= {
            symbols.query_p.name: self._query,
            symbols.rows_p.name: self._rows,
            symbols.project_p.name: self._project,
            symbols.prox_p.name: self._prox,
            symbols.lmo_p.name: self._lmo,
            symbols.penalty_p.name: self._penalty,
            symbols.unprojected_p.name: self._unprojected,
            symbols.star_p.name: self._star,
            symbols.key_p.name: self._key,
            "random_split": self._derived_keys,
            "random_fold_in": self._derived_keys,
            "jit": self._coin,
        }
        self._dice, self._step, self._depth = Dice(Luck()), 0, 0
        self._drawn: tuple[int, ...] = ()

    def hook(self, program: Any, values: Sequence[Any], dice: Dice, t: int) -> list[Value]:
        """The outputs of `init` or of the answer, when the last step was number t."""
        self._dice, self._step, self._drawn, self.iterate = dice, t, (), None
        self.recorder.begin_step(t)
        return self.run(program, values)

    def step(self, program: Any, values: Sequence[Any], dice: Dice, t: int) -> list[Value]:
        """The outputs of step t, whose rows are drawn now."""
        self._dice, self._step, self._drawn, self.iterate = dice, t, (), None
        if self.sampling and self.recorder.run.losses:
            self._drawn = dice.rows(self.sampling, self.recorder.run.losses)
        self.recorder.begin_step(t)
        return self.run(program, values)

    def run(self, program: Any, values: Sequence[Any]) -> list[Value]:
        self._depth += 1
        try:
            return super().run(program, values)
        finally:
            self._depth -= 1

    def is_opaque(self, eqn: core.JaxprEqn) -> bool:
        return coin_of(eqn) is not None

    def computed(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Value]:
        chosen = chosen_by_loss(eqn, values, self._place)
        return super().computed(eqn, values) if chosen is None else [chosen]

    # Between the step's numbers and the recorder's

    def recorded(self, number: Number) -> Number:
        """A coefficient as the recorder holds it."""
        return number

    def coefficients(self, vector: Vector) -> Multiples:
        """A vector as the recorder takes it."""
        return {index: self.recorded(c) for index, c in vector.multiples.items()}

    def leaves(self, multiples: Multiples, units: PhysicalUnits) -> list[Value]:
        """The recorder's answer, in the shape of the weights."""
        shapes = self.coordinates.shapes
        return [Algebraic.filled(Vector(multiples), Sort.VECTOR, units, len(s)) for s in shapes]

    def _place(self, vector: Vector) -> Hashable:
        return frozenset(item for item in self.coefficients(vector).items() if item[1])

    def point(self, leaves: Sequence[Value], units: PhysicalUnits | None = LENGTH) -> Multiples:
        """The inverse of `leaves`. With no units, any will do."""
        found = []
        for leaf in leaves:
            if isinstance(leaf, Obstacle):
                raise Obstacle(str(leaf))
            if not (isinstance(leaf, Algebraic) and leaf.sort == Sort.VECTOR):
                raise Obstacle("the method uses a fixed point of its own, such as the origin")
            self.ledger.common(units, leaf.units)
            found.append(self.coefficients(leaf.entries.item()))
        if not all(self._are_alike(found[0], other) for other in found[1:]):
            raise Obstacle("the method treats the leaves of a pytree unequally")
        return found[0]

    def _are_alike(self, first: Multiples, second: Multiples) -> bool:
        pairs = ((first.get(index, 0), second.get(index, 0)) for index in {*first, *second})
        if self.recorder.run.is_exact:
            return all(a == b for a, b in pairs)
        return all(abs(a - b) <= ROUNDING * abs(b) for a, b in pairs)

    def candidates(self, leaves: Sequence[Value]) -> list[Any]:
        """The points of which this is the one with the least loss. Usually there is one."""
        first = leaves[0]
        if not isinstance(first, BestPoint):
            return [self.point(leaves)]
        if not all(isinstance(x, BestPoint) and x.choice is first.choice for x in leaves):
            raise Obstacle("the method treats the leaves of a pytree unequally")
        points = (dict(place) for place in first.places)  # type: ignore[call-overload]
        return sorted(points, key=lambda point: (len(point), str(sorted(point.items(), key=str))))

    def formula(
        self, program: Any, values: Sequence[Any], dice: Dice, t: int, role: str = "quantity"
    ) -> tuple[Form, PhysicalUnits | None]:
        """A quantity of the user's, as an `Ending` holds it, and its units."""
        self.reads_forms = True
        try:
            (output,) = self.hook(program, values, dice, t)
            form = form_of(output, self.number).changed(self.recorded)
        except Obstacle as obstacle:
            raise Obstacle(f"the {role} cannot be read: {obstacle}") from None
        finally:
            self.reads_forms = False
        for _, *vectors in form.products:  # It refuses what is not known of a proximal step.
            for multiples in vectors:
                self.recorder.vector({i: c for i, c in multiples.items() if i != STAR.x})
        if not self._is_of_differences(form):
            raise Obstacle(
                f"the {role} changes when the problem is shifted: write differences, such as "
                "run.w - run.star.x"
            )
        known = form.changed(lambda c: c, lambda name: None if name in STAR else name)
        return known, getattr(output, "units", None)

    def _is_of_differences(self, form: Form) -> bool:
        """Whether it stays the same when all points, or all values, move alike."""
        run, family = self.recorder.run, self.recorder.family
        shifts = run.shifts(POINT) | {STAR.x: 1}
        values = list(form.values.values())
        if run.is_exact:
            return not sum(values) and run.is_unmoved(form, shifts)
        # In natural units, so that no term is small enough to pass for rounding.
        units = dict(enumerate(family.units_of(run.kinds) / family.length))

        def natural(multiples: Multiples) -> Multiples:
            return {index: c * units.get(index, 1) for index, c in multiples.items()}

        products = [Product(c, natural(u), natural(v)) for c, u, v in form.products]
        is_level = abs(sum(values)) <= ROUNDING * sum(map(abs, values))
        return is_level and run.is_unmoved(Form(products, {}), shifts)

    # The oracle

    def _query(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        rows, is_drawn = self._drawn, eqn.params["drawn"]
        if eqn.params["has_rows"]:
            *values, given = values
            rows = tuple(self.fixed(eqn, given).as_run.tolist())
        if self.is_online and not (is_drawn and rows):
            raise fault_at(eqn, "asks about the mean loss, of which regret knows nothing")
        point = self._asked(eqn, values)
        if self._depth == 1 and eqn.params["may_be_iterate"] and self.iterate is None:
            self.iterate = point
        gradient = self.recorder.query(point, drawn=is_drawn, rows=rows if is_drawn else ())
        leaves = self.leaves(gradient, SLOPE)
        reason = str(fault_at(eqn, "uses the value of the loss"))
        if is_drawn:
            return [Obstacle(reason), *leaves]
        if self.reads_forms:
            multiples = leaves[0].entries.item().multiples  # type: ignore[union-attr]
            return [Algebraic.filled(Form([], multiples), Sort.FORM, VALUE), *leaves]
        if self.recorder.family.penalty:  # The least loss is then not the least risk.
            return [fault_at(eqn, "uses the value of the loss without the penalty"), *leaves]
        place = frozenset(item for item in point.items() if item[1])
        return [LeastLoss(reason, frozenset([place])), *leaves]

    def _rows(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        rows = np.array(self._drawn, np.int32)
        return [Fixed(rows, rows)]

    def _project(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        if isinstance(values[0], BestPoint):
            recorder = self.recorder
            points = map(recorder.point, self.candidates(values))
            if recorder.inside or all(map(recorder.run.is_mixture, points)):
                return values
        return self.leaves(self.recorder.project(self._asked(eqn, values)), LENGTH)

    def _prox(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        *point, size = values
        if eqn.invars[-1].aval.ndim:  # type: ignore[attr-defined]
            raise fault_at(eqn, "takes a proximal step with several sizes")
        result = self.recorder.prox(self._asked(eqn, point), self.step_size(eqn, size))
        self.ledger.common(LENGTH / SLOPE, size.units)  # type: ignore[union-attr]
        return self.leaves(result, LENGTH)

    def step_size(self, eqn: core.JaxprEqn, size: Value) -> Number:
        """That of a proximal step, as the recorder takes it."""
        return float(self.fixed(eqn, size).precise)

    def _lmo(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        return self.leaves(self.recorder.lmo(self._asked(eqn, values, units=None)), LENGTH)

    def _penalty(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        return [fault_at(eqn, "uses the value of the penalty")]

    def _unprojected(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        fault = "the method reads problem.w0, which may lie off the domain: read problem.start"
        return [Obstacle(fault)] * len(values)

    def _star(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        gradient: Value = Algebraic.filled(Vector({}), Sort.VECTOR, None, axes=1)
        if self.recorder.family.is_composite:
            gradient = Obstacle("it reads star.g, of which little is known on a domain")
        return [
            Algebraic.filled(vector(STAR.x), Sort.VECTOR, LENGTH, axes=1),
            Algebraic.filled(value(STAR.f), Sort.FORM, VALUE),
            gradient,
        ]

    def _asked(
        self, eqn: core.JaxprEqn, leaves: list[Value], units: PhysicalUnits | None = LENGTH
    ) -> Multiples:
        if [v.aval.shape for v in eqn.invars[: len(leaves)]] != self.coordinates.shapes:  # type: ignore[attr-defined]
            raise fault_at(eqn, "asks about a point that is not shaped like the weights")
        return self.point(leaves, units)

    # Coins

    def _key(self, eqn: core.JaxprEqn, values: list[Value]) -> list[Value]:
        return [Algebraic.filled(KeyPath((self._step,)), Sort.KEY)]

    def _derived_keys(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Value]:
        """Part i of a split may be the key that folding in i gives."""
        key, *folded = values
        if not (is_a(Sort.KEY, key) and all(isinstance(x, Fixed) for x in folded)):
            return [fault_at(eqn, "is random in a way that is not known")]
        shape = eqn.outvars[0].aval.shape  # type: ignore[attr-defined]
        if key.entries.ndim:
            return [fault_at(eqn, "derives keys from several at once")]
        places = folded[0].as_run if folded else np.arange(np.prod(shape, dtype=int)).reshape(shape)
        part = functools.partial(key.entries.item().part, call=(eqn.primitive.name, shape))
        return [Algebraic(algebra.each(part, places), Sort.KEY)]

    def _coin(self, eqn: core.JaxprEqn, values: list[Any]) -> list[Value]:
        key, *given = values
        aval: Any = eqn.outvars[0].aval
        is_single = aval.size == 1 and is_a(Sort.KEY, key)
        if not (is_single and all(isinstance(x, Fixed) for x in given)):
            return [fault_at(eqn, "is no single coin with fixed chances, from oracle.key")]
        for number in given:
            self.ledger.drop(number.units)
        if not (options := sides(eqn, given)):
            return [fault_at(eqn, f"draws from no numbers, or from over {MOST_RUNS:,}")]
        side = self._dice.toss(key.entries.item(), eqn.params["jaxpr"], options)
        outcome = np.full(aval.shape, side, aval.dtype)
        return [Fixed(outcome, outcome)]
