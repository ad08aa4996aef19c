"""A bound as a value: what it assumes, what it runs, what it limits, and in which sense."""

import bisect
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from jaxconvex.claims.constants import Constants
from jaxconvex.claims.hypotheses import Hypothesis
from jaxconvex.claims.quantities import Quantity, excess_risk
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.core.internal import internal
from jaxconvex.core.struct import documented
from jaxconvex.counterexamples.evidence import Support
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.methods.schedules import first_size
from jaxconvex.problems.problem import Problem

Formula = Callable[[Constants, int], float]


@dataclasses.dataclass(frozen=True, repr=False)
class Bound:
    """The claim that, under `hypotheses`, `method` keeps `quantity` at most `value`.

    Attributes:
        name: What reports call it.
        value: `(c, T) -> float`, where c holds the problem's `Constants`.
        method: A method, an optax optimiser, or a function `(c, T)` that returns one.
        hypotheses: From `jaxconvex.hypotheses`, checked in order.
        kind: "expectation", "always", or "probability" for at least 1 - `delta`.
        delta: For the kind "probability".
        quantity: From `jaxconvex.quantities`, or your own; by default the excess risk.
        pose: `c -> Problem`, if the method runs on a problem derived from the user's.
        budget: `c -> steps` by which a method that stops is done.

    >>> h = jc.hypotheses
    >>> assumes = [h.convex, h.lipschitz, h.bounded, h.no_penalty]
    >>> claim = jc.Bound("mine", lambda c, T: c.B * c.rho / T**0.5, jc.sgd(), assumes)
    >>> claim.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 100)
    0.2
    """

    name: str
    value: Formula
    method: Any = None
    hypotheses: Sequence[Hypothesis] = ()
    kind: str = "expectation"
    delta: float | None = None
    quantity: Quantity = excess_risk
    pose: Callable[[Constants], Problem] | None = None
    budget: Callable[[Constants], float] | None = None

    def __post_init__(self) -> None:
        arguments.choice("kind", self.kind, ("expectation", "always", "probability"))
        if not callable(self.value):
            raise TypeError(f"value must be a function (c, T) -> float, got {self.value!r}")
        if (self.kind == "probability") != (self.delta is not None):
            raise ValueError('delta goes with kind="probability", and only with it')
        if self.delta is not None:
            arguments.probability("delta", self.delta)
        if not isinstance(self.quantity, Quantity):
            raise TypeError(f"quantity must be a Quantity, got {self.quantity!r}")
        object.__setattr__(self, "hypotheses", tuple(self.hypotheses))
        if not all(isinstance(h, Hypothesis) for h in self.hypotheses):
            raise TypeError("hypotheses must be a list of values from jaxconvex.hypotheses")

    def __repr__(self) -> str:
        assumed = ", ".join(hypothesis.name for hypothesis in self.hypotheses)
        return f"<Bound {self.name}, assuming: {assumed or 'nothing'}>"

    def at(self, problem: Problem, steps: int) -> float:
        """The value after `steps` steps. Raises if a hypothesis is unmet."""
        return float(self.value(self.constants_of(problem), arguments.count("steps", steps)))

    def method_for(self, problem: Problem, steps: int) -> Method:
        """The prescribed method."""
        c = self.constants_of(problem)
        return self.prescribed(c, arguments.count("steps", steps), draws=problem.source.is_random)

    def step_size(self, problem: Problem, steps: int) -> float:
        """The prescribed size of the first step."""
        schedule = self.method_for(problem, steps).step_sizes
        if schedule is None:
            raise ValueError(f"the method of {self.name} has no step size")
        return float(first_size(schedule, problem, steps))

    def steps_for(self, problem: Problem, accuracy: float | None = None) -> int:
        """The fewest steps, for SGD examples, that bring the value down to `accuracy`.

        A bound on a method that stops takes no accuracy, and gives the steps until it has.
        """
        c = self.constants_of(problem)
        if self.budget is not None:
            return math.floor(self.budget(c)) + 1
        goal = arguments.positive("accuracy", accuracy) * (1 + 1e-12)

        def is_enough(steps: int) -> bool:
            return bool(self.value(c, steps) <= goal)

        enough = next(filter(is_enough, (2**k - 1 for k in range(1, 63))), None)
        if enough is None:
            raise ValueError(f"{self.name} never comes down to {accuracy:g}")
        horizons = range(enough // 2 + 1, enough + 1)
        return horizons[bisect.bisect(horizons, False, key=is_enough)]

    def scaled(self, factor: float) -> Self:
        """The same claim with its value multiplied, to see how tight it is."""
        factor = arguments.positive("factor", factor)
        value = self.value
        name = f"{factor:g} x {self.name}"
        return dataclasses.replace(self, name=name, value=lambda c, T: factor * value(c, T))

    @internal
    def supports(self, c: Constants) -> dict[str, Support]:
        """Each hypothesis up to the first unmet one, on which later ones may depend."""
        found = {}
        for hypothesis in self.hypotheses:
            found[hypothesis.name] = hypothesis(c)
            if not found[hypothesis.name].met:
                break
        return found

    @from_host()
    @internal
    def constants_of(self, problem: Problem) -> Constants:
        c = Constants(problem)
        for name, support in self.supports(c).items():
            if not support.met:
                raise ValueError(f"{self.name} assumes '{name}', but {support.detail}")
        return c

    @internal
    def method_rule(self, instead: Any = None) -> Any:
        """Its method or the function that gives it, unless there is one to use instead."""
        method = self.method if instead is None else instead
        if method is None:
            raise ValueError(f"{self.name} prescribes no method: pass method=")
        return method

    @internal
    def prescribed(self, c: Any, steps: int, instead: Any = None, *, draws: bool) -> Method:
        return method_at(self.method_rule(instead), c, steps, draws=draws)


def method_at(given: Any, c: Any, steps: int, *, draws: bool) -> Method:
    """A method, an optax optimiser or a function `(c, T)` that returns one, as a method."""
    is_rule = callable(given) and arguments.takes(given, 2)
    return as_method(given(c, steps) if is_rule else given, draws=draws)


def theorem(
    method: Any, hypotheses: Sequence[Hypothesis], **rest: Any
) -> Callable[[Formula], Bound]:
    """Turns a formula into a `Bound` with the same name and docstring."""

    def make(formula: Formula) -> Bound:
        bound = Bound(formula.__name__, formula, method, hypotheses, **rest)
        return documented(bound, formula.__doc__)

    return make
