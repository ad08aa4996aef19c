"""The one result type."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array

from jaxconvex.core.precision import keep_precision
from jaxconvex.core.struct import Stored
from jaxconvex.core.tables import frame
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Status

if TYPE_CHECKING:
    import pandas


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

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each trial, with all but `w` and the state.

        With a history there is a row for each of its checkpoints too, with the steps and the value.
        """
        names = ("steps", "value", "lower_bound", "mistakes")
        known = [name for name in names if getattr(self, name) is not None]
        trial = np.arange(np.size(self.value))
        ends = frame({"trial": trial} | {name: np.ravel(getattr(self, name)) for name in known})
        ends["status"] = [Status(code).name for code in np.ravel(self.status)]
        if self.history is None:
            return ends
        steps, values = np.ravel(self.history.steps), np.ravel(self.history.value)
        trial = trial.repeat(np.shape(self.history.steps)[-1])
        path = frame({"trial": trial, "steps": steps, "value": values})
        path = path.drop_duplicates(["trial", "steps"])  # A run that has stopped stays put.
        rows = path.merge(ends, how="outer", on=["trial", "steps"], suffixes=("_on_path", ""))
        rows["value"] = rows["value"].fillna(rows.pop("value_on_path"))
        return rows

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in ("value", "lower_bound", "steps", "w")}
        try:
            status = Status(int(self.status)).name
        except (TypeError, ValueError):
            status = repr(self.status)
        return f"Solution(status={status}, {', '.join(f'{k}={v}' for k, v in shown.items())})"
