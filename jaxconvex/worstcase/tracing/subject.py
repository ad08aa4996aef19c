"""A method under study: its coefficients, and the checks that they stand for every real run."""

import dataclasses
from collections.abc import Hashable, Mapping

from jaxconvex.core.units import Ledger
from jaxconvex.methods.base import Method
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Combinations, Obstacle
from jaxconvex.worstcase.tracing import programs, symbols
from jaxconvex.worstcase.tracing.programs import VECTOR, DoesNotRun, Programs, Shape
from jaxconvex.worstcase.tracing.reading import Reading, read
from jaxconvex.worstcase.tracing.recording import Recorder
from jaxconvex.worstcase.tracing.replay import replay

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
    """

    method: Method
    steps: int
    told: Mapping[str, float]
    with_units: Method
    constant: symbols.Constant
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    replayed: set[Hashable] = dataclasses.field(default_factory=set)

    @classmethod
    def on(cls, family: ProblemClass, method: Method, steps: int) -> "Subject":
        """At the constants of this class, with no account of units."""
        told = family.told()
        return cls(method, steps, told, method, told.__getitem__)

    def __post_init__(self) -> None:
        self._programs: dict[tuple[ProblemClass, Shape], Programs] = {}
        self._digits: dict[float, float] | None = None

    def read(
        self, family: ProblemClass, *, noisy: bool, inside: bool = False, shape: Shape = VECTOR
    ) -> Reading:
        """Raises `Obstacle` if the method is not linear. See `Recorder` for the options."""
        if (family, shape) not in self._programs:
            self._programs[family, shape] = self._trace(family, shape)
        if self._digits is None:
            self._digits = programs.lost_digits(self.with_units, family, self.constant)
        batch = self.method.sampling.batch if self.method.sampling else 1
        recorder = Recorder(family, noisy=noisy, inside=inside, batch=batch)
        return read(self._programs[family, shape], self.steps, recorder, self._digits, self.ledger)

    def vouch(self, family: ProblemClass, reading: Reading, *, noisy: bool) -> Combinations:
        """The run that was read. Raises `Obstacle` if it may not stand for every real run."""
        for_vectors = not self._holds_for_other_shapes(family, reading.run, noisy)
        path = reading.path, family.describe_shape(), noisy
        if path not in self.replayed:
            replay(self.method, family, self.told, self.steps, reading)
            self.replayed.add(path)
        return dataclasses.replace(reading.run, for_vectors=for_vectors)

    def _trace(self, family: ProblemClass, shape: Shape) -> Programs:
        try:
            return programs.trace(self.with_units, family, self.constant, shape)
        except Obstacle:
            if self.with_units is self.method:
                raise
        plain = programs.trace(self.method, family, self.constant, shape)
        self.ledger.drop_all()  # Only the units were in the way.
        self.with_units = self.method
        return plain

    def _holds_for_other_shapes(self, family: ProblemClass, run: Combinations, noisy: bool) -> bool:
        """False if the method fails on matrices. Raises `Obstacle` if a shape changes its steps."""
        if not self.method.has_own_code:
            return True
        for name, shape in _OTHER_SHAPES.items():
            try:
                other = self.read(family, noisy=noisy, shape=shape).run
            except DoesNotRun:
                if shape == "ab":
                    return False
                continue
            except Obstacle as obstacle:
                raise Obstacle(f"when the weights are {name}, {obstacle}") from None
            if not other.agrees_with(run):
                raise Obstacle(f"the method takes other steps when the weights are {name}")
        return True
