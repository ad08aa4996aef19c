"""What the driver asks of a method, and what it gives the method at each step."""

import enum
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core.struct import Struct
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Drawn, Problem


class Status(enum.IntEnum):
    """How a run ended. Compare `solution.status` with these."""

    COMPLETED = 0
    """It took all its steps. The method makes no claim about the optimum."""
    CONVERGED = 1
    """The value is within `tol` of the least in the starting ball."""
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


RUNNING = -1


class Context(NamedTuple):
    """One step's view of the problem. `t` counts steps from 1."""

    problem: Problem
    drawn: Drawn | None
    t: Array

    def value_and_grad(self, w: PyTree) -> tuple[Array, PyTree]:
        """The loss on this step's rows, or on all for a full-batch method, and a subgradient."""
        return self.problem.value_and_grad(w, self.drawn)

    def grad(self, w: PyTree) -> PyTree:
        """A subgradient of the loss on this step's rows."""
        return self.value_and_grad(w)[1]

    def project(self, w: PyTree) -> PyTree:
        """The nearest point of the domain, or NaN from infinity, which clipping would hide."""
        if isinstance(self.problem.domain, sets.Whole | sets.Ball):
            return self.problem.domain.project(w)
        return self.problem.domain.project(jax.tree.map(lambda x: x + 0 * x, w))

    def prox(self, w: PyTree, step: Any) -> PyTree:
        """The proximal step of the penalty, if there is one."""
        return w if self.problem.penalty is None else self.problem.penalty.prox(w, step)


class Outcome(NamedTuple):
    """A method's answer. The driver computes the risk where `value` is None."""

    w: PyTree
    status: Any = Status.COMPLETED
    value: Array | None = None
    lower_bound: Any = -jnp.inf
    mistakes: Array | None = None


class Method(Struct):
    """A rule for one step. The driver owns the loop.

    The driver runs blocks of steps. `open` turns the state into a working form for one block,
    `step` advances that, and `close` turns it back, so that partial sums stay short.
    """

    stops: ClassVar[bool] = False
    """Whether `status` can end the run before its budget does."""

    @property
    def sampling(self) -> Sampling | None:
        """How rows are drawn, or None if every step sees the whole problem."""
        return None

    @property
    def feasible(self) -> bool:
        """Whether the answer always lies in the domain."""
        return True

    def check(self, problem: Problem) -> None:
        """Raise, on the host, if this method cannot run on the problem."""
        if problem.constraints:
            raise ValueError("only the ellipsoid method takes constraints; give this one a domain")

    def budget(self, problem: Problem) -> Any:
        """The number of steps when the caller gives none."""
        raise ValueError("steps= is required for this method")

    def bind(self, problem: Problem, horizon: Array) -> Self:
        """This method with whatever it takes from the problem's constants filled in."""
        return self

    def fast(self, problem: Problem, in_lanes: bool) -> "Method":
        """The quickest implementation for this problem. It shares this method's state."""
        return self

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        """A set that is sure to hold the answer, which bounds its risk."""
        return sets.Whole()

    def init(self, problem: Problem) -> Any:
        raise NotImplementedError

    def resume(self, state: Any, problem: Problem, t: Array) -> Any:
        """The state to go on from. The problem or this method's settings may have changed."""
        return state

    def open(self, state: Any, problem: Problem) -> Any:
        return state

    def step(self, state: Any, context: Context) -> Any:
        raise NotImplementedError

    def close(self, state: Any, problem: Problem, t: Array) -> Any:
        return state

    def running(self, state: Any, t: Array) -> Array:
        """For a method that stops: whether to go on after `t` steps."""
        return jnp.array(True)

    def proceeds(self, work: Any, t: Array) -> Array:
        """Whether the working form can take another step without being closed first."""
        return self.running(work, t)

    def outcome(self, state: Any, problem: Problem, t: Array) -> Outcome:
        raise NotImplementedError
