"""Running a cell at every point of a grid, and keeping what is finished."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

import jax

from jaxconvex.core.progress import progress
from jaxconvex.frontends import storage
from jaxconvex.frontends.records import Data
from jaxconvex.frontends.sweeps.agreement import disagreement
from jaxconvex.frontends.sweeps.folder import Folder
from jaxconvex.frontends.sweeps.grid import Grid, GridPoint, label
from jaxconvex.frontends.sweeps.jobs import CellJob
from jaxconvex.frontends.sweeps.result import CellResult, Sweep


def sweep(
    cell: Callable[..., CellResult],
    grid: Mapping[str, Iterable[Any]],
    *,
    path: str | os.PathLike[str] | None = None,
    executor: futures.Executor | None = None,
) -> Sweep:
    """Run a study at every point of a grid, and gather the results in one table.

    Each cell runs in the caller's precision. Its result comes back as `load` would give it, so it
    is the same whether it was computed here, elsewhere or in an earlier call. If an error or Ctrl-C
    stops the cells, that exception's `finished` lists the (point, result) of each finished one.

    Args:
        cell: `cell(**point)` returns the result of `verify`, `compare` or `worst_case`.
        grid: From each argument of `cell` to a list of its values: numbers, text, None, or lists of
            those. Every combination is a point.
        path: A folder in which each cell is saved as it finishes. A later call carries on from
            there. It first computes one saved cell again, and raises `ValueError` if that differs
            by more than rounding, or if the precision or the source of `cell` has changed.
        executor: Any `concurrent.futures.Executor`, such as a Dask client's `get_executor()`. By
            default the cells run here, one after another.

    >>> def cell(step):
    ...     problem = jc.Problem(jnp.square, None, 1.0, optimum=0.0)
    ...     methods = {"gd": jc.gd(step, output="last")}
    ...     return jc.compare(methods, problem, steps=[2], key=jax.random.key(0))
    >>> study = jc.sweep(cell, {"step": [0.25, 0.5]}, path="study")
    >>> study.to_frame()[["step", "mean"]].values.tolist()
    [[0.25, 0.0625], [0.5, 0.0]]
    """
    checked = Grid.of(grid)
    points = checked.points
    _check_cell(cell, points[0])
    _check_executor(executor)
    if not isinstance(path, str | os.PathLike | None):
        raise TypeError(f"path must be a folder's path, got {path!r}")
    precision = "float64" if jax.enable_x64.value else "float32"
    folder = None
    if path is not None:
        folder = Folder.of(Path(path).expanduser(), cell, list(checked.axes), precision)

    saved = [folder.find(point) for point in points] if folder else []
    results = {place: result for place, result in enumerate(saved) if result is not None}
    cells = _Cells(cell, executor, folder)
    with progress("cells", len(points)) as advance:
        advance(len(results))
        cells.confirm([(points[place], result) for place, result in results.items()], precision)

        def keep(point: GridPoint, document: Data, result: CellResult) -> None:
            _check_type(point, result, next(iter(results.values()), result))
            results[checked.place_of(point)] = result
            if folder:
                folder.keep(point, document)
            advance(1)

        try:
            cells.run([point for place, point in enumerate(points) if place not in results], keep)
        except BaseException as error:
            finished = [(points[place], results[place]) for place in sorted(results)]
            error.finished = finished  # type: ignore[attr-defined]
            error.add_note(f"This exception's `finished` holds {len(finished):,} of the cells.")
            raise
    return Sweep(checked.axes, tuple(results[place] for place in range(len(points))))


def _check_cell(cell: Any, point: GridPoint) -> None:
    if not callable(cell):
        raise TypeError(f"cell must be a function of the grid's names, got {type(cell).__name__}")
    try:
        inspect.signature(cell, follow_wrapped=False).bind(**point)
    except TypeError as error:
        raise TypeError(f"the cell cannot be called with {label(point)}: {error}") from None


def _check_executor(executor: Any) -> None:
    if not isinstance(executor, futures.Executor | None):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's "
            f"get_executor(), got {type(executor).__name__}"
        )


def _check_type(point: GridPoint, result: CellResult, other: CellResult) -> None:
    if type(result) is not type(other):
        raise TypeError(
            f"the cell {label(point)} returned a {type(result).__name__} and another a "
            f"{type(other).__name__}, which one table cannot hold"
        )


Receiver = Callable[[GridPoint, Data, CellResult], None]
"""Is given each cell that finishes: its point, what a file would hold, and its result."""


@dataclasses.dataclass(frozen=True)
class _Cells:
    """The user's function, with where it runs and where its results are kept."""

    cell: Callable[..., Any]
    executor: futures.Executor | None
    folder: Folder | None

    def confirm(self, saved: list[tuple[GridPoint, CellResult]], precision: str) -> None:
        """Compute one saved cell again, and refuse the folder if it comes out otherwise."""
        if (folder := self.folder) is None:
            return
        # The first cell is often a trivial one, and the last the dearest.
        chosen = saved[len(saved) // 2] if saved else folder.any_cell()
        if chosen is None:
            return
        point, before = chosen

        def check(point: GridPoint, _: Data, again: CellResult) -> None:
            if change := disagreement(before, again, precision):
                raise folder.refusal(f"in the cell {label(point)}, {change}")

        self.run([point], check)

    def run(self, points: list[GridPoint], receive: Receiver) -> None:
        """Compute these cells, and stop at the first that fails."""
        if self.executor is None:
            for point in points:
                self._deliver(point, CellJob.of(self.cell, point), receive)
            return
        waiting: dict[futures.Future[str], GridPoint] = {}
        try:
            for point in points:
                with self._naming(point):
                    waiting[self.executor.submit(CellJob.of(self.cell, point))] = point
            for future in futures.as_completed(waiting):
                self._deliver(waiting.pop(future), future.result, receive)
        except BaseException as error:
            begun = [future for future in waiting if not future.cancel()]
            is_interrupted = not isinstance(error, Exception)
            done, _ = futures.wait(begun, timeout=0 if is_interrupted else None)
            for future in (future for future in done if future.exception() is None):
                with contextlib.suppress(Exception):  # The first error is the one to report.
                    self._deliver(waiting[future], future.result, receive)
            raise

    def _deliver(self, point: GridPoint, text_of: Callable[[], str], receive: Receiver) -> None:
        with self._naming(point):
            document = storage.parsed(text_of())
            result = storage.result_of(document, "its result")
        receive(point, document, result)

    @contextlib.contextmanager
    def _naming(self, point: GridPoint) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = f"the cell {label(point)} failed with {type(error).__name__}: {error}"
            if self.folder:
                message += f"\nThe finished cells are kept in {self.folder.path}."
            raise RuntimeError(message) from error
