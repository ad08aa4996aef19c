"""A bound as a value: what it assumes, what it runs, what it limits, and in which sense."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxconvex.claims.constants import Constants
from jaxconvex.claims.hypotheses import Hypothesis
from jaxconvex.core import arguments
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.custom import as_method
from jaxconvex.methods.schedules import Schedule
from jaxconvex.problems.constraints import takes
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution


@dataclasses.dataclass(frozen=True)
class Quantity:
    """What a bound limits.

    Attributes:
        name: What reports call it.
        of: From a batch of runs and the problem, one number for each run.
        limits: A range that always holds it, which a bound in expectation needs.
        final_at: For a count, the status after which it cannot grow.
    """

    name: str
    of: Callable[[Solution, Problem], Any] = dataclasses.field(repr=False)
    limits: tuple[float, float] = (-math.inf, math.inf)
    final_at: Status | None = None


EXCESS = Quantity("excess risk", lambda runs, _: runs.value)
"""The risk, from which `verify` takes the least risk."""


@dataclasses.dataclass(frozen=True)
class Bound:
    """The claim that, under `hypotheses`, `method` keeps `quantity` at most `value`.

    Attributes:
        name: What reports call it.
        value: `(c, T) -> float`, where c holds the problem's `Constants`.
        method: A method, an optax optimiser, or a function `(c, T)` that returns one.
        hypotheses: From `jaxconvex.hypotheses`, checked in order.
        kind: "expectation", "always", or "probability" for at least 1 - `delta`.
        quantity: Excess risk unless given.
        pose: `c -> Problem`, if the method runs on a problem derived from the user's.
        budget: `c -> steps` by which a method that stops is done.
    """

    name: str
    value: Callable[[Constants, int], float] = dataclasses.field(repr=False)
    method: Any = dataclasses.field(default=None, repr=False)
    hypotheses: Sequence[Hypothesis] = ()
    kind: str = "expectation"
    delta: float | None = None
    quantity: Quantity = EXCESS
    pose: Callable[[Constants], Problem] | None = dataclasses.field(default=None, repr=False)
    budget: Callable[[Constants], float] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        arguments.choice("kind", self.kind, ("expectation", "always", "probability"))
        if not callable(self.value):
            raise TypeError(f"value must be a function (c, T) -> float, got {self.value!r}")
        if (self.kind == "probability") != (self.delta is not None):
            raise ValueError('delta goes with kind="probability", and only with it')
        if self.delta is not None:
            arguments.probability("delta", self.delta)
        object.__setattr__(self, "hypotheses", tuple(self.hypotheses))
        if not all(isinstance(h, Hypothesis) for h in self.hypotheses):
            raise TypeError("hypotheses must be a list of values from jaxconvex.hypotheses")

    def at(self, problem: Problem, steps: int) -> float:
        """The value after `steps` steps. Raises if a hypothesis is unmet."""
        return float(self.value(self._constants(problem), arguments.count("steps", steps)))

    def method_for(self, problem: Problem, steps: int) -> Method:
        """The prescribed method."""
        return self._prescribed(self._constants(problem), arguments.count("steps", steps))

    def step_size(self, problem: Problem, steps: int) -> float:
        """The prescribed size of the first step."""
        size = first_step(self.method_for(problem, steps), problem, steps)
        if size is None:
            raise ValueError(f"the method of {self.name} has no step size")
        return size

    def steps_for(self, problem: Problem, accuracy: float | None = None) -> int:
        """The fewest steps, for SGD examples, that bring the value down to `accuracy`.

        A bound on a method that stops takes no accuracy, and gives the steps until it has.
        """
        c = self._constants(problem)
        if self.budget is not None:
            return math.floor(self.budget(c)) + 1
        goal = arguments.positive("accuracy", accuracy) * (1 + 1e-12)
        horizons = range(1, 2**62)
        index = bisect.bisect(horizons, False, key=lambda T: bool(self.value(c, T) <= goal))
        if index == len(horizons):
            raise ValueError(f"{self.name} never comes down to {accuracy:g}")
        return horizons[index]

    def scaled(self, factor: float) -> Self:
        """The same claim with its value multiplied, to see how tight it is."""
        factor, value = arguments.positive("factor", factor), self.value
        name = f"{factor:g} x {self.name}"
        return dataclasses.replace(self, name=name, value=lambda c, T: factor * value(c, T))

    def _supports(self, c: Constants) -> dict[str, Support]:
        """Each hypothesis up to the first unmet one, on which later ones may depend."""
        found = {}
        for hypothesis in self.hypotheses:
            found[hypothesis.name] = hypothesis(c)
            if not found[hypothesis.name].met:
                break
        return found

    def _constants(self, problem: Problem) -> Constants:
        c = Constants(problem)
        for name, support in self._supports(c).items():
            if not support.met:
                raise ValueError(f"{self.name} assumes '{name}', but {support.detail}")
        return c

    def _prescribed(self, c: Constants, steps: int, instead: Any = None) -> Method:
        method = self.method if instead is None else instead
        if method is None:
            raise ValueError(f"{self.name} prescribes no method: pass method=")
        is_rule = callable(method) and takes(method, 2)
        return as_method(method(c, steps) if is_rule else method, c.problem)


def first_step(method: Method, problem: Problem, steps: int) -> float | None:
    """The size of a gradient method's first step."""
    schedule = getattr(method, "schedule", None)
    return schedule and float(_first_size(schedule, problem, steps))


@jax.jit
def _first_size(schedule: Schedule, problem: Problem, steps: int) -> jax.Array:
    return schedule.bind(problem, steps)(jnp.ones((), int))
