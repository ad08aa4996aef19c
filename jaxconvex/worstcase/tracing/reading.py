"""Reading a method's run of T steps, or the whole tree of its runs, from its jaxprs."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from jaxconvex.core.units import LENGTH, PhysicalUnits
from jaxconvex.worstcase.classes.metrics import PerformanceMetric
from jaxconvex.worstcase.combinations import Combinations, Ending, Obstacle
from jaxconvex.worstcase.reading.values import Value, counter
from jaxconvex.worstcase.sdp.forms import Multiples
from jaxconvex.worstcase.tracing import chance
from jaxconvex.worstcase.tracing.asking import OracleReader
from jaxconvex.worstcase.tracing.chance import MOST_RUNS, Dice, Luck, TooManyRuns, outcomes
from jaxconvex.worstcase.tracing.programs import Programs
from jaxconvex.worstcase.tracing.recording import TooLarge


class Reading(NamedTuple):
    """What was read of a run.

    Attributes:
        path: Equal for runs that made the same operations and decisions.
        draw_steps: The number of the step, from 1, of each of the run's `noises`.
        units: Those of the quantity. None stands for any.
    """

    run: Combinations
    path: Hashable
    draw_steps: tuple[int, ...]
    units: PhysicalUnits | None = None


class _Branch(NamedTuple):
    """One way in which the run may have gone so far."""

    luck: Luck
    state: list[Value]
    iterates: tuple[Multiples | None, ...] = ()


def read(
    reader: OracleReader, programs: Programs, steps: int, metric: PerformanceMetric
) -> Reading:
    """Run the method on unknown vectors. Raises `Obstacle` if it is not linear."""
    tree = _Tree(reader, programs, steps, metric)
    size = chance.log10_orders(reader.sampling, reader.recorder.run.losses, steps)
    try:
        return tree.read(size)
    except TooLarge as refusal:
        if not size or isinstance(refusal, TooManyRuns):
            raise
        raise TooManyRuns(size, f"and {refusal}".partition(": take")[0]) from None


@dataclasses.dataclass
class _Tree:
    reader: OracleReader
    programs: Programs
    steps: int
    metric: PerformanceMetric

    def __post_init__(self) -> None:
        self.recorder = self.reader.recorder
        self.given = [*self.reader.leaves({0: 1}, LENGTH), counter(self.steps)]
        self.units = self.metric.units

    def read(self, log10_orders: float) -> Reading:
        recorder, reader = self.recorder, self.reader
        _check_size(log10_orders)
        if recorder.family.values_start or recorder.run.credit:
            recorder.query({0: 1})
        begin = functools.partial(reader.hook, self.programs.init, self.given, t=0)
        branches = [_Branch(*outcome) for outcome in outcomes(Luck(), begin)]
        for t in range(1, self.steps + 1):
            branches = [after for before in branches for after in self._stepped(before, t)]
            # The steps to come are taken to toss as many coins as those so far.
            so_far = chance.log10_orders(reader.sampling, recorder.run.losses, t)
            _check_size(log10_orders + (math.log10(len(branches)) - so_far) * self.steps / t)
        endings = [ending for branch in branches for ending in self._endings(branch)]
        run = recorder.finished(endings)
        run.endings = _merged(run.endings)
        return Reading(run, tuple(reader.path), tuple(recorder.draw_steps), self.units)

    def _stepped(self, branch: _Branch, t: int) -> list[_Branch]:
        def step(dice: Dice) -> tuple[list[Value], Multiples | None]:
            given = [*self.given, counter(t), *branch.state]
            return self.reader.step(self.programs.step, given, dice, t), self.reader.iterate

        return [
            _Branch(luck, state, (*branch.iterates, iterate))
            for luck, (state, iterate) in outcomes(branch.luck, step)
        ]

    def _endings(self, branch: _Branch) -> list[Ending]:
        reader, recorder, metric = self.reader, self.recorder, self.metric
        given = [*self.given, counter(self.steps), *branch.state]
        iterates = self._iterates(branch) if metric.follows_path else []
        is_of_answer = metric.reads_loss and not (metric.follows_path or metric.function)

        def end(dice: Dice) -> Ending:
            answers = reader.candidates(reader.hook(self.programs.answer, given, dice, self.steps))
            # A single run always has a gradient at its answer, from which an instance is built.
            is_single = dice.luck.chance == 1 and not recorder.run.losses
            for point in answers if is_of_answer or is_single else ():
                recorder.query(point)
            formula = None
            if metric.function:
                (program,) = self.programs.formulas
                formula, self.units = reader.formula(program, given, dice, self.steps)
            return Ending(
                dice.luck.chance, recorder.points(answers), recorder.points(iterates), formula
            )

        return [ending for _, ending in outcomes(branch.luck, end)]

    def _iterates(self, branch: _Branch) -> list[Multiples]:
        iterates = list(branch.iterates)
        if not self.metric.is_online:
            iterates.append(self._next_iterate(branch))
        asked = [iterate for iterate in iterates if iterate is not None]
        if len(asked) < len(iterates):
            raise Obstacle("a step asks for no gradient outside its own loops and branches")
        for iterate in asked if self.metric.reads_loss else ():
            self.recorder.query(iterate)
        return asked

    def _next_iterate(self, branch: _Branch) -> Multiples | None:
        """The first point that one more step would ask about. Its other calls are not kept."""
        recorder = self.reader.recorder
        self.reader.recorder = recorder.scratch()
        try:
            first, *others = (after.iterates[-1] for after in self._stepped(branch, self.steps + 1))
        finally:
            self.reader.recorder = recorder
        known = range(len(recorder.run.kinds))
        if any(other != first for other in others) or any(i not in known for i in first or ()):
            raise Obstacle("a step's first gradient is not taken at a point of its state")
        return first


def _check_size(log10_runs: float) -> None:
    if log10_runs > math.log10(MOST_RUNS):
        raise TooManyRuns(log10_runs, f"and at most {MOST_RUNS:,} can be read")


def _merged(endings: list[Ending]) -> list[Ending]:
    """Those that differ only in their chance are one."""
    merged: dict[Hashable, Ending] = {}
    for ending in endings:
        points = [np.array(some).tobytes() for some in (ending.answers, ending.iterates)]
        name = (*points, ending.formula and ending.formula.to_data(float))
        earlier = merged[name].chance if name in merged else 0
        merged[name] = ending._replace(chance=earlier + ending.chance)
    return list(merged.values())
