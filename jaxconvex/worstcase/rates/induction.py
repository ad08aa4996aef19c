"""Reading a method for every T: its first step, one step from any later state, and its answer."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy

from jaxconvex.core.units import LENGTH
from jaxconvex.problems.draws import Sampling
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import PerformanceMetric
from jaxconvex.worstcase.combinations import (
    GRADIENT,
    POINT,
    Combinations,
    Ending,
    Obstacle,
    Query,
    gradient_of,
)
from jaxconvex.worstcase.rates.exact import (
    STEPS,
    ExactReader,
    Literals,
    ReadsHorizon,
    as_formula,
    number_value,
)
from jaxconvex.worstcase.rates.guessing import TERMS
from jaxconvex.worstcase.rates.horizon import HORIZON
from jaxconvex.worstcase.rates.needs import unneeded_leaves
from jaxconvex.worstcase.rates.signs import Expr, Undecided, first_negative
from jaxconvex.worstcase.rates.states import PAST, UNNEEDED, ClosedForm, Doubts, Refuted
from jaxconvex.worstcase.reading.coordinates import Coordinates
from jaxconvex.worstcase.reading.values import Value
from jaxconvex.worstcase.sdp.forms import Form, Multiples, Number, Vector
from jaxconvex.worstcase.sdp.quotients import Quotient, at, step_number
from jaxconvex.worstcase.tracing.chance import Dice, Luck, outcomes
from jaxconvex.worstcase.tracing.programs import Programs, tells_rows_apart
from jaxconvex.worstcase.tracing.recording import Recorder, TooLarge

_START = "the start is not a part of the state"

_MOST_UNKNOWNS, _MOST_WAYS = 48, 64
"""For one step: past these, the search for a potential would take minutes."""

_Ways = Iterator[tuple[Luck, list[Value]]]
"""How a step's rows and coins may fall, each with the state that follows."""


class Induction(NamedTuple):
    """Three runs. The last two begin with the same unknowns, which are those of a potential.

    Those are the vectors of the state after t steps, and then gradients at some of its points. In
    `first` and `step`, each ending's state says what they are one step later.

    Attributes:
        size: A step size that the runs take as 1, which may depend on the horizon; or None.
    """

    first: Combinations
    step: Combinations
    last: Combinations
    size: Expr | None

    @property
    def arguments(self) -> int:
        """How many unknowns a potential may use."""
        return len(self.step.endings[0].state)

    @property
    def probes(self) -> list[Query]:
        """The queries whose gradients are among those."""
        return [query for query in self.last.queries if query.gradient < self.arguments]

    @property
    def is_random(self) -> bool:
        return any(run.is_random for run in self[:3])

    @property
    def coefficients(self) -> list[Number]:
        """All those of a step and of the answer."""
        numbers: list[Number] = []
        for run in (self.step, self.last):
            dataclasses.replace(run, carried=[]).changed(numbers.extend, numbers.append)
        return numbers

    @property
    def is_steady(self) -> bool:
        """Whether none of them depends on t."""
        return not any(isinstance(number, Quotient) for number in self.coefficients)

    @property
    def has_tally(self) -> bool:
        """Whether the quantity is a least value over the steps."""
        return any(ending.remembers for ending in self.last.endings)


def _first_size(run: Combinations) -> Number:
    """How far the first point to follow any gradients does so."""
    padded = (np.append(point, [0] * (len(run.kinds) - len(point))) for point in run.points)
    sizes = (abs(run.on(GRADIENT, point).sum()) for point in padded)
    return next(filter(None, sizes), 0)


def probed(query: Query, rows: Sequence[Any], t: Number) -> Any:
    """A probe's point after t steps, given each of the potential's earlier unknowns then."""
    terms = [at(c, t) * row for c, row in zip(query.point[: query.gradient], rows, strict=False)]
    return functools.reduce(lambda a, b: a + b, terms)


def _asking_at(point: Multiples, reader: ExactReader, ways: _Ways) -> _Ways:
    """The same outcomes, each once it has been seen to ask first at the point that was guessed."""
    for way in ways:
        if {i: c for i, c in (reader.iterate or {}).items() if c} != point:
            raise Obstacle("a step's first gradient is not taken at a point of its state")
        yield way


@dataclasses.dataclass
class Inductor:
    """Reads one method on one class. Raises `Obstacle` unless all its later steps are alike.

    Attributes:
        programs: Their formulas are the metric's, if it has one, and then the user's potential.
        rescales: Whether to take a step size as 1 even if it does not depend on the horizon.
        potential: Once it has been read, as an ending's formula.
    """

    programs: Programs
    sampling: Sampling | None
    family: ProblemClass
    metric: PerformanceMetric
    digits: dict[float, float]
    rescales: bool = False
    potential: Form | None = None

    def __post_init__(self) -> None:
        self._size: Expr | None = None
        self._keeps_start = False
        self._literals = Literals(self.family)
        self._losses = (self.family.n or 0) if tells_rows_apart(self.programs) else 0
        self._is_noisy = self.sampling is not None and self.family.sigma > 0

    def read(self) -> Induction:
        if self.metric.is_online:
            raise Obstacle("regret is proved one horizon at a time")
        if self._losses and self.sampling and self.sampling.order != "independent":
            raise Obstacle(f"{self.sampling.order} rows are proved one horizon at a time")
        try:
            return self._read()
        except TooLarge:
            raise Obstacle("a step asks for too many gradients and projections") from None
        except ReadsHorizon as found:
            self._take_as_size(found)
        except Obstacle as obstacle:
            if self._keeps_start or _START not in str(obstacle):
                raise
            self._keeps_start = True
        return self.read()

    def _take_as_size(self, found: ReadsHorizon) -> None:
        try:
            is_positive = first_negative(found.factor, HORIZON, or_zero=True) is None
        except Undecided:
            is_positive = False
        if self._size is not None or not is_positive or self.programs.formulas:
            raise Obstacle(str(found))
        self._size = found.factor

    def _read(self) -> Induction:
        reader, states, iterates = self._first_steps()
        if self.rescales and self._size is None and (size := _first_size(reader.recorder.run)):
            self._size = as_formula(size)
            reader, states, iterates = self._first_steps()
        doubts = Doubts(dict.fromkeys(unneeded_leaves(self.programs), UNNEEDED))
        while True:
            form = ClosedForm(reader, states, self._kinds, doubts)
            try:
                return self._proved(form, self._anchors(form, iterates))
            except Refuted:
                continue

    @property
    def _kinds(self) -> list[str]:
        """Those whose totals show that the run is the same after the changes that a proof makes."""
        family, kinds = self.family, [POINT]
        if family.is_composite and not family.is_lipschitz:
            kinds.append(GRADIENT)
        if not family.bounds_noise:
            kinds += map(gradient_of, range(1, self._losses + 1))
        return kinds

    def _reader(self, run: Combinations | None = None) -> ExactReader:
        batch = self.sampling.batch if self.sampling else 1
        run = copy.deepcopy(run) or Combinations(batch=batch, losses=self._losses, is_exact=True)
        return ExactReader(
            Coordinates(self.programs.weights),
            self.digits,
            recorder=Recorder(self.family, run, noisy=self._is_noisy),
            sampling=self.sampling,
            literals=self._literals,
            size=self._size or sympy.S.One,
        )

    def _arguments(self, state: list[Value], t: Any) -> list[Value]:
        """Those of a hook. If a hook reads the start, it is the last of the state's leaves."""
        count = len(self.programs.weights)
        own, start = (state[:-count], state[-count:]) if self._keeps_start else (state, None)
        start = start or [Obstacle(_START)] * count
        return [*start, number_value(HORIZON), number_value(t), *own]

    def _begun(self, reader: ExactReader, dice: Dice) -> list[Value]:
        start = reader.leaves({0: 1}, LENGTH)
        state = reader.hook(self.programs.init, [*start, number_value(HORIZON)], dice, 0)
        return list(map(reader.exact, state + start if self._keeps_start else state))

    def _stepped(self, reader: ExactReader, state: list[Value], t: Any, dice: Dice) -> list[Value]:
        number = t if isinstance(t, int) else 2  # It only tells this step's key from the others'.
        after = reader.step(self.programs.step, self._arguments(state, t), dice, number)
        return list(map(reader.exact, after + state[len(after) :]))

    def _first_steps(self) -> tuple[ExactReader, list[list[Value]], list[Multiples | None]]:
        """Along one path: the state after each step, and the first point that each asks about."""
        reader = self._reader()
        dice = Dice(Luck(), tuple(np.random.default_rng(0).integers(2**20, size=1024).tolist()))
        states, iterates = [self._begun(reader, dice)], []
        for t in range(1, TERMS + 1):
            states.append(self._stepped(reader, states[-1], t, dice))
            iterates.append(reader.iterate)
        reader.candidates(
            reader.hook(self.programs.answer, self._arguments(states[-1], t), dice, t)
        )
        return reader, states[1:], iterates

    def _anchors(
        self, form: ClosedForm, iterates: list[Multiples | None]
    ) -> list[Multiples | None]:
        """The points at which the next step and the last one ask, if they are made of the state."""
        asked = [iterate for iterate in iterates if iterate is not None]
        if len(asked) < len(iterates):
            return [None]
        return [form.combination(asked[1:]), form.combination(asked)]

    def _proved(self, form: ClosedForm, anchors: list[Multiples | None]) -> Induction:
        last = self._last(form, anchors)
        made = (query.gradient for query in last.queries)
        count = len(form.start.kinds)
        count += next((i for i, index in enumerate(made) if index != count + i), len(last.queries))
        if self.potential and max(self.potential.names, default=0) >= count:
            raise Obstacle("the potential holds a projection, and may hold only the state's points")
        probes = [query for query in last.queries if query.gradient < count]
        has_tally = any(ending.remembers for ending in last.endings)

        reader = self._reader(form.start)
        state = form.leaves()
        self._probe(reader, probes, [{i: 1} for i in range(len(form.start.kinds))], step_number())
        ways = outcomes(Luck(), functools.partial(self._stepped, reader, state, STEPS + 1))
        if self.metric.follows_path and anchors[0]:
            ways = _asking_at(anchors[0], reader, ways)
        step = self._run(reader, form, ways, probes, step_number() + 1, has_tally)

        reader = self._reader()
        if self.family.values_start:
            reader.recorder.query({0: 1})
        ways = outcomes(
            Luck(), lambda dice: self._stepped(reader, self._begun(reader, dice), 1, dice)
        )
        first = self._run(reader, form, ways, probes, 1, has_tally)
        return Induction(first, step, last, self._size)

    def _last(self, form: ClosedForm, anchors: list[Multiples | None]) -> Combinations:
        reader, metric, dice = self._reader(form.start), self.metric, Dice(Luck())
        recorder, given = reader.recorder, self._arguments(form.leaves(), STEPS)
        formulas = list(self.programs.formulas)
        if len(formulas) > bool(metric.function):
            self.potential, _ = reader.formula(formulas.pop(), given, dice, 1, role="potential")
        for anchor in filter(None, anchors):
            try:
                recorder.query(anchor)
            except Obstacle:  # A point of no use is only left out.
                continue

        answers = reader.candidates(reader.hook(self.programs.answer, given, dice, 1))
        remembers = dict(PAST) in answers and not metric.function
        answers = [answer for answer in answers if answer != dict(PAST)]
        iterates = []
        if metric.follows_path:
            remembers, answers = True, []
        for point in answers if metric.reads_loss and not metric.function else ():
            recorder.query(point)
        if metric.follows_path and anchors[0]:
            iterates = [anchors[0]]
        formula = reader.formula(formulas[0], given, dice, 1)[0] if formulas else None
        if dice.luck.coins:
            raise Obstacle("the answer tosses a coin")
        ending = Ending(Fraction(1), recorder.points(answers), recorder.points(iterates), formula)
        return recorder.finished([ending._replace(remembers=remembers)])

    def _run(
        self,
        reader: ExactReader,
        form: ClosedForm,
        ways: _Ways,
        probes: list[Query],
        t: Number,
        has_tally: bool,
    ) -> Combinations:
        """The run that ends after t steps, in each of these ways."""
        recorder, endings = reader.recorder, []
        for luck, state in ways:
            rows = self._probe(reader, probes, form.unknowns_of(reader, state, t), t)
            ending = Ending(luck.chance, state=tuple(map(recorder.vector, rows)))
            endings.append(self._tallied(reader, form, state, ending) if has_tally else ending)
            if len(recorder.run.kinds) > _MOST_UNKNOWNS or len(endings) > _MOST_WAYS:
                raise Obstacle(
                    f"one step has over {_MOST_UNKNOWNS} unknown vectors or over {_MOST_WAYS} "
                    "outcomes, which is too many: take fewer losses"
                )
        return recorder.finished(endings)

    def _tallied(
        self, reader: ExactReader, form: ClosedForm, state: list[Value], ending: Ending
    ) -> Ending:
        """With the points that this step adds to a least value."""
        recorder = reader.recorder
        if not self.metric.follows_path:
            places = form.best_places(state)
            points = sorted((recorder.point(dict(p)) for p in places - {PAST}), key=str)
            return ending._replace(answers=tuple(points), remembers=PAST in places)
        if reader.iterate is None:
            raise Obstacle("a step asks for no gradient outside its own loops and branches")
        recorder.query(reader.iterate)
        iterate = recorder.point(reader.iterate)
        return ending._replace(iterates=(iterate,), remembers=bool(recorder.run.carried))

    @staticmethod
    def _probe(
        reader: ExactReader, probes: list[Query], rows: list[Multiples], t: Number
    ) -> list[Multiples]:
        """The unknowns of the state after t steps, followed by the gradients at its probes."""
        rows = list(rows)
        for query in probes:
            point = probed(query, list(map(Vector, rows)), t).multiples
            rows.append(reader.recorder.query(point, rows=[query.loss - 1] if query.loss else []))
        return rows
