"""One cell at one point, in a form that runs alike in any thread or process."""

import contextlib
import dataclasses
import json
import os
import pickle
from collections.abc import Callable
from typing import Any, Self

import jax

from jaxconvex.core.progress import without_bars
from jaxconvex.frontends import storage
from jaxconvex.frontends.sweeps.grid import GridPoint
from jaxconvex.frontends.sweeps.result import CellResult

_SETTINGS = (
    "enable_x64",
    "default_matmul_precision",
    "default_prng_impl",
    "threefry_partitionable",
)
"""Those of JAX that decide a cell's numbers. Each belongs to a thread."""

_IMPORTED_IN = os.getpid()


@dataclasses.dataclass(frozen=True)
class CellJob:
    """Call it to get the cell's result as the text of a saved file.

    Attributes:
        cell: The user's function, or on its way to another process, a pickle of it.
        settings: The caller's values of `_SETTINGS`.
        caller: The id of the caller's process.
    """

    cell: Callable[..., Any] | bytes
    point: GridPoint
    settings: dict[str, Any]
    caller: int

    @classmethod
    def of(cls, cell: Callable[..., Any], point: GridPoint) -> Self:
        settings = {name: getattr(jax, name).value for name in _SETTINGS}
        return cls(cell, point, settings, os.getpid())

    def __call__(self) -> str:
        if _IMPORTED_IN == self.caller != os.getpid():
            raise RuntimeError(
                "JAX can hang in a forked process: give the executor "
                'mp_context=multiprocessing.get_context("spawn")'
            )
        with contextlib.ExitStack() as stack, without_bars():
            for name, value in self.settings.items():
                stack.enter_context(getattr(jax, name)(value))
            cell = pickle.loads(self.cell) if isinstance(self.cell, bytes) else self.cell
            result = cell(**self.point)
            if not isinstance(result, CellResult):
                raise TypeError(
                    "a cell must return the result of verify, compare or worst_case, got "
                    f"{type(result).__name__}"
                )
            return json.dumps(storage.document_of(result))

    def __getstate__(self) -> dict[str, Any]:
        """The cell is opened only under the settings, or its float64 arrays would lose digits."""
        import cloudpickle

        is_packed = isinstance(self.cell, bytes)
        return vars(self) | {"cell": self.cell if is_packed else cloudpickle.dumps(self.cell)}
