"""A method under study: its coefficients, and the checks that they stand for every real run."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from jaxconvex.core.units import Ledger
from jaxconvex.methods.base import Method
from jaxconvex.problems.draws import MOST_UNIFORM
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import DistanceSquared, ExcessRisk, PerformanceMetric
from jaxconvex.worstcase.combinations import Combinations, Obstacle
from jaxconvex.worstcase.reading.coordinates import Coordinates
from jaxconvex.worstcase.tracing import programs, symbols
from jaxconvex.worstcase.tracing.asking import OracleReader
from jaxconvex.worstcase.tracing.programs import VECTOR, DoesNotRun, Programs, Shape
from jaxconvex.worstcase.tracing.reading import Reading, read
from jaxconvex.worstcase.tracing.recording import Recorder
from jaxconvex.worstcase.tracing.replay import check_real_run

_OTHER_SHAPES: dict[str, Shape] = {
    "a matrix": "ab",
    "a single number": "",
    "an array with three axes": "abc",
    "an array with four axes": "abcd",
    "a pytree": ("a", "bc"),
}


@dataclasses.dataclass
class Subject:
    """One method at one horizon, with one set of constants.

    Attributes:
        method: As it is run.
        told: The constants that a step finds in `oracle.problem`.
        with_units: The same method, with units on its numbers.
        constant: The same constants, with their units.
        ledger: Is told wherever the method treats a number with units as a pure one.
        replayed: The paths on which a real run has borne the reading out. The subjects of one claim
            share them, so that other constants on the same path compile nothing.
        metric: What is to be bounded.
        credit: This multiple of the start's excess is taken from that.
        units: The metric's. Those of a user's are known once it has been read.
    """

    method: Method
    steps: int
    told: Mapping[str, float]
    with_units: Method
    constant: symbols.Constant
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    replayed: set[Hashable] = dataclasses.field(default_factory=set)
    metric: PerformanceMetric = dataclasses.field(default_factory=ExcessRisk)
    credit: float = 0.0

    @classmethod
    def on(cls, family: ProblemClass, method: Method, steps: int, **rest: Any) -> "Subject":
        """At the constants of this class, with no account of units."""
        told = family.told()
        return cls(method, steps, told, method, told.get, **rest)

    def __post_init__(self) -> None:
        self._programs: dict[tuple[ProblemClass, Shape, bool], Programs] = {}
        self._digits: dict[float, float] | None = None
        self.units = self.metric.units
        if self.metric.is_online:  # The mean of a batch is one more loss of the class.
            is_plain = self.with_units is self.method
            self.method = self.method.in_order(1)
            self.with_units = self.method if is_plain else self.with_units.in_order(1)

    def read(self, family: ProblemClass, *, noisy: bool, inside: bool = False) -> Reading:
        """Raises `Obstacle` if the method is not linear. See `Recorder` for the options."""
        return self._read(family, VECTOR, self.metric, noisy, inside)

    def trace(self, family: ProblemClass) -> None:
        """Make now the jaxprs that `read` needs. Raises `Obstacle` if they cannot be made."""
        self._traced(family.online() if self.metric.is_online else family, VECTOR, self.metric)

    def with_numbers_of(self, method: Method) -> "Subject":
        """For a method that differs in its floating numbers alone. It keeps what was traced."""
        other = dataclasses.replace(self, method=method, with_units=method)
        other._digits = self._digits
        for name, traced in self._programs.items():
            other._programs[name] = programs.with_numbers_of(method, traced, self.with_units)
        return other

    def _traced(self, family: ProblemClass, shape: Shape, metric: PerformanceMetric) -> Programs:
        name = family, shape, metric.function is not None
        if name not in self._programs:
            self._programs[name] = self._trace(family, shape, metric)
        if self._digits is None:
            given = self.with_units, family, self.constant, _definitions(self.metric)
            self._digits = programs.lost_digits(*given)
        return self._programs[name]

    def _read(
        self,
        family: ProblemClass,
        shape: Shape,
        metric: PerformanceMetric,
        noisy: bool,
        inside: bool,
    ) -> Reading:
        family = family.online() if metric.is_online else family
        if noisy and not metric.is_online and self._takes_passes:
            self.constant("n")  # A claim about passes over the rows depends on their number.
        traced, sampling = self._traced(family, shape, metric), self.method.sampling
        losses = family.n if programs.tells_rows_apart(traced) else 0
        run = Combinations(
            batch=sampling.batch if sampling else 1,
            losses=self.steps if metric.is_online else losses or 0,
            credit=self.credit,
        )
        reader = OracleReader(
            Coordinates(traced.weights),
            self._digits or {},
            self.ledger,
            recorder=Recorder(family, run, noisy=noisy, inside=inside),
            sampling=sampling,
            is_online=metric.is_online,
        )
        reading = read(reader, traced, self.steps, metric)
        if metric is self.metric:
            self.units = reading.units
        return reading

    def vouch(self, family: ProblemClass, reading: Reading, *, noisy: bool) -> Combinations:
        """The run that was read. Raises `Obstacle` if it may not stand for every real run."""
        for_vectors = not (
            self._holds_for_other_shapes(family, reading.run, noisy)
            and self._is_same_quantity_on_matrices(family, reading.run, noisy)
        )
        self._replay(family, reading, noisy)
        return dataclasses.replace(reading.run, for_vectors=for_vectors)

    def vouch_briefly(self, family: ProblemClass, *, noisy: bool) -> None:
        """Read and run a few steps, for the units and the checks that a proof for every T needs."""
        brief = dataclasses.replace(self, steps=2 if family.n else 3)
        reading = brief.read(family, noisy=noisy)
        self.units = brief.units
        brief._replay(family, reading, noisy)

    def _replay(self, family: ProblemClass, reading: Reading, noisy: bool) -> None:
        path = reading.path, family.describe_shape(), family.n, noisy
        if path not in self.replayed:
            check_real_run(self.method, family, self.told, self.steps, reading)
            self.replayed.add(path)

    @property
    def _takes_passes(self) -> bool:
        return self.method.sampling is not None and self.method.sampling.order != "independent"

    def _trace(self, family: ProblemClass, shape: Shape, metric: PerformanceMetric) -> Programs:
        rest = family, self.constant, shape, _definitions(metric)
        try:
            return programs.trace(self.with_units, *rest)
        except Obstacle:
            if self.with_units is self.method:
                raise
        plain = programs.trace(self.method, *rest)
        self.ledger.drop_all()  # Only the units were in the way.
        self.with_units = self.method
        return plain

    def _holds_for_other_shapes(self, family: ProblemClass, run: Combinations, noisy: bool) -> bool:
        if not self.method.has_own_code:
            return True
        metric = self.metric
        if metric.function:  # Here only the steps are compared.
            metric = DistanceSquared()
            run = self._read(family, VECTOR, metric, noisy, inside=False).run
        return holds_for_other_shapes(
            lambda shape: self._read(family, shape, metric, noisy, False).run.agrees_with(run)
        )

    def _is_same_quantity_on_matrices(
        self, family: ProblemClass, run: Combinations, noisy: bool
    ) -> bool:
        """A user's `run.w - run.star.x` takes a flat vector from the weights as they are shaped."""
        if not self.metric.function:
            return True
        try:
            other = self._read(family, "ab", self.metric, noisy, inside=False).run
        except Obstacle:
            return False
        return [end.formula for end in other.endings] == [end.formula for end in run.endings]


def _definitions(metric: PerformanceMetric) -> programs.Definitions:
    return [metric.function] if metric.function else []


def holds_for_other_shapes(agrees: Callable[[Shape], bool]) -> bool:
    """False if a method fails on matrices. Raises `Obstacle` if a shape changes its steps.

    Args:
        agrees: Reads it on weights of a shape, and says whether it is as it was on vectors.
    """
    for name, shape in _OTHER_SHAPES.items():
        try:
            is_same = agrees(shape)
        except DoesNotRun:
            if shape == "ab":
                return False
            continue
        except Obstacle as obstacle:
            raise Obstacle(f"when the weights are {name}, {obstacle}") from None
        if not is_same:
            raise Obstacle(f"the method takes other steps when the weights are {name}")
    return True


def check_draws(method: Method, family: ProblemClass, run: Combinations) -> None:
    """Raise `Obstacle` unless the method's draws fall as they do in the run that was read."""
    if run.noises and method.sampling and (order := method.sampling.order) != "independent":
        raise Obstacle(f"{order} rows are not independent draws: give the class its n")
    if method.sampling and method.sampling.order == "shuffled" and run.losses > MOST_UNIFORM:
        raise Obstacle(
            f"the orders of over {MOST_UNIFORM} shuffled rows are not all equally likely"
        )
    if run.noises and not family.bounds_draws:
        raise Obstacle(
            "the method draws rows, and smoothness alone does not bound their noise: give the "
            "class its sigma (0 for none), or use full gradients (gd, or batch=None)"
        )
