"""The one result type."""

from typing import Any, NamedTuple

from jax import Array

from jaxconvex.core.precision import keep_precision
from jaxconvex.core.struct import Stored
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Status


class State(NamedTuple):
    """What resumes a run: the method's own state, the steps so far, and the planned length."""

    method: PyTree
    t: Array
    horizon: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return State, keep_precision(tuple(self))


class History(NamedTuple):
    """At each checkpoint: the steps so far, the answer, its risk, and the method's own state."""

    steps: Array
    w: PyTree
    value: Array
    method: PyTree


class Solution(Stored):
    """The result of any run. From `trials`, every array has a leading axis of trials.

    Attributes:
        w: The answer.
        value: Its objective or risk; infinite if no feasible point was found.
        lower_bound: A certified bound under the least value, or -inf where none is known.
        steps: Steps taken, those before a resumption included.
        status: An integer array, comparable with `Status`.
        mistakes: A perceptron's count; None for other methods.
        history: A `History` if `record_every` was given.
        state: Pass it as `state=` to continue.

    >>> run = jc.minimize(jnp.square, 1.0, jc.gd(0.25, output="last"), steps=2)
    >>> run
    Solution(status=COMPLETED, value=0.0625, lower_bound=-inf, steps=2, w=0.25)
    """

    w: PyTree
    value: Array
    lower_bound: Array
    steps: Array
    status: Array
    mistakes: Array | None
    history: History | None
    state: State

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("value", "lower_bound", "steps", "w")}
        try:
            status = Status(int(self.status)).name
        except (TypeError, ValueError):
            status = repr(self.status)
        return f"Solution(status={status}, {', '.join(f'{k}={v}' for k, v in shown.items())})"
