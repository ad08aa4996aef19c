"""What a method supplies: three hooks, and two optional interfaces."""

import abc
import enum
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxconvex.core.internal import internal
from jaxconvex.core.precision import as_stepped
from jaxconvex.core.struct import Struct
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.schedules import Constant, Schedule
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


class Status(enum.IntEnum):
    """How a run ended. Compare `solution.status` with these.

    >>> run = jc.minimize(abs, 1.0, jc.gd(0.1), steps=5)
    >>> jc.Status(int(run.status)).name
    'COMPLETED'
    """

    COMPLETED = 0
    """It took all its steps. The method makes no claim about the optimum."""
    CONVERGED = 1
    """The value is within `tol` of the least in the starting ball, or `erm` is certified."""
    ON_EDGE = 2
    """Converged at the edge of the starting ball: better points may lie outside. Enlarge it."""
    FOUND = 3
    """The point satisfies every constraint, or separates every row."""
    EMPTY = 4
    """No point of the starting ball satisfies the constraints."""
    NO_BALL = 5
    """The feasible part of the starting ball holds no ball of radius `inner`."""
    OUT_OF_STEPS = 6
    """The budget ran out. Resume from the state, or give more steps."""
    OUT_OF_PRECISION = 7
    """Rounding would spoil further cuts. The bracket still holds; float64 gives a tighter one."""
    NOT_SEPARATED = 8
    """The budget ran out with rows still misclassified: they may be inseparable."""
    DIVERGED = 9
    """A NaN, an explosion, or no subgradient. Shrink the step; check the function and the data."""
    NO_MINIMISER = 10
    """The sample's risk keeps falling as w runs away. Give `erm` an l2, or the problem a domain."""
    UNCERTIFIED = 11
    """The answer could not be shown to minimise the sample's risk. Use float64, or an l2."""


RUNNING = -1


class Outcome(NamedTuple):
    """A method's answer, and what it knows of it. The driver computes a `value` that is None."""

    w: PyTree
    status: Any = Status.COMPLETED
    value: Array | None = None
    lower_bound: Any = -jnp.inf
    mistakes: Array | None = None


class Method(Struct):
    """A rule for one step. It learns about the problem from the oracle, and the driver loops.

    A subclass supplies `init`, `step` and `answer`. The rest describes it, and has defaults.

    >>> isinstance(jc.sgd(), jc.Method)
    True
    """

    _hooks = ("init", "step", "answer")
    _as_hook = staticmethod(as_stepped)

    @abc.abstractmethod
    def init(self, w: PyTree, oracle: Oracle) -> PyTree:
        """The state before the first step, from the first iterate."""

    @abc.abstractmethod
    def step(self, state: PyTree, oracle: Oracle) -> PyTree:
        """The state after one more step."""

    @abc.abstractmethod
    def answer(self, state: PyTree, oracle: Oracle) -> PyTree:
        """The w that a state stands for."""

    def outcome(self, state: PyTree, oracle: Oracle) -> Outcome:
        """The answer, with any status or certificate."""
        return Outcome(self.answer(state, oracle))

    def resume(self, state: PyTree, oracle: Oracle) -> PyTree:
        """A caller's state, less whatever this problem and method do not bear out."""
        return state

    def restored(self, state: PyTree, t: Array) -> PyTree:
        """A stored state after `t` steps, with the parts that its format lacked."""
        return state

    def check(self, problem: Problem) -> None:
        """Raise, on the host, if this method does not suit the problem."""
        if problem.constraints:
            raise ValueError("only the ellipsoid method takes constraints; give this one a domain")

    def bind(self, problem: Problem, horizon: Array) -> Self:
        """This method with whatever it takes from the problem's constants filled in."""
        return self

    @property
    def sampling(self) -> Sampling | None:
        """How rows are drawn, or None if every step sees the whole problem."""
        return None

    @property
    def parameters(self) -> PyTree:
        """What its oracle offers as `params`."""
        return None

    @property
    def step_sizes(self) -> Schedule | None:
        """Its schedule, if it has one."""
        return None

    @property
    def has_own_code(self) -> bool:
        """Whether it runs a function of the user's, whose meaning must be read from its trace."""
        return self.is_users_own

    @property
    def solves_for_answer(self) -> bool:
        """Whether its work lies in its answer, which it solves for, and not in its steps."""
        return False

    @property
    def feasible(self) -> bool:
        """Whether the answer always lies in the domain."""
        return True

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        """A set that is sure to hold the answer, which bounds its risk."""
        return problem.domain

    def with_step(self, size: float) -> "Method":
        """The same method with this constant step size."""
        raise ValueError("step_sizes needs a method with a step size, or with one number as params")

    @internal
    def tunable(self, problem: Problem, steps: int | None) -> "Method":
        """The same on this problem, with what `tune` may change as its only floating leaves."""
        raise ValueError(
            f"there is nothing to tune in {self!r}: give it a step size, or write it with "
            "jc.method and pass its numbers as params="
        )

    def in_order(self, batch: int | None = None) -> "Method":
        """The same method taking each row once, in order, as a stream needs."""
        raise ValueError("this needs a method that takes rows one step at a time, such as sgd")

    @property
    def stopping(self) -> "Stopping | None":
        """Itself, if it can stop before its budget is spent."""
        return None

    def blocks(self) -> "Blocks":
        """How it takes many steps in a row."""
        return OneByOne(self)

    def fast_blocks(self, problem: Problem, in_lanes: bool) -> "Blocks | None":
        """A quicker way to take the same steps on this problem, which need have no derivative."""
        return None


class Stopping(Method):
    """A method that knows when it is done."""

    @abc.abstractmethod
    def running(self, state: PyTree, t: Array) -> Array:
        """Whether to go on after `t` steps."""

    def budget(self, problem: Problem) -> Any:
        """The most steps, when the caller gives none."""
        raise ValueError("steps= is required for this method")

    @property
    def stopping(self) -> Self:
        return self


class Stepped(Method):
    """A method with a schedule of step sizes."""

    schedule: Schedule

    def check(self, problem: Problem) -> None:
        super().check(problem)
        self.schedule.check(problem)

    def bind(self, problem: Problem, horizon: Array) -> Self:
        return self._replace(schedule=self.schedule.bind(problem, horizon))

    @property
    def step_sizes(self) -> Schedule:
        return self.schedule

    @property
    def has_own_code(self) -> bool:
        return self.is_users_own or self.schedule.has_own_code

    def with_step(self, size: float) -> Self:
        return self._replace(schedule=Constant(size))

    def tunable(self, problem: Problem, steps: int | None) -> Self:
        return self._replace(schedule=self.schedule.as_numbers(problem, steps))


class Blocks(Struct):
    """Steps taken a block at a time, on a working form of the state.

    That keeps partial sums short, and lets a method put off work on long vectors.
    """

    def open(self, state: PyTree, oracle: Oracle) -> PyTree:
        """The working form."""
        return state

    @abc.abstractmethod
    def step(self, work: PyTree, oracle: Oracle) -> PyTree:
        """The working form after one more step."""

    def close(self, work: PyTree, oracle: Oracle) -> PyTree:
        """The state again."""
        return work

    def proceeds(self, work: PyTree, t: Array) -> Array | bool:
        """Whether the working form can take another step without being closed first."""
        return True


class OneByOne(Blocks):
    """The method's own steps, on its own state."""

    method: Method

    def step(self, work: PyTree, oracle: Oracle) -> PyTree:
        return self.method.step(work, oracle)

    def proceeds(self, work: PyTree, t: Array) -> Array | bool:
        stopping = self.method.stopping
        return True if stopping is None else stopping.running(work, t)


def call_text(name: str, *given: object, **options: object) -> str:
    """A call as a user would write it, for a method's repr. Options that are None are left out."""
    named = [f"{key}={value!r}" for key, value in options.items() if value is not None]
    return f"{name}({', '.join([*map(repr, given), *named])})"
