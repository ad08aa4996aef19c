"""Running a method and reading a quantity from its runs. Nothing here judges them."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.claims.metrics import Metric
from jaxconvex.core import devices
from jaxconvex.core.compiling import on_host
from jaxconvex.core.precision import float64, widen
from jaxconvex.methods.base import Method, Status
from jaxconvex.problems.problem import Problem
from jaxconvex.running.chunks import Runner
from jaxconvex.running.inspection import inspect
from jaxconvex.running.preparing import prepare
from jaxconvex.running.solution import Solution

_FIRST_TRIALS = 2048
"""How many trials a device is asked for at once, since fewer than that usually decide."""


class Sample(NamedTuple):
    """What was read from some trials, with one entry for each.

    Attributes:
        values: The quantity. That of a diverged trial is infinite.
        below, above: How far under and over its value the truth can be.
        diverged: Whether it gave no finite result.
        unfinished: Whether its count may still grow.
        imprecise: Whether the method ran out of precision.
        unsolved: Whether it found no certified minimiser of its sample. Its value is infinite.
    """

    values: np.ndarray
    below: np.ndarray
    above: np.ndarray
    diverged: np.ndarray
    unfinished: np.ndarray
    imprecise: np.ndarray
    unsolved: np.ndarray

    @classmethod
    def of(cls, metric: Metric, runs: Solution) -> "Sample":
        with np.errstate(all="ignore"):
            values, below, above = np.broadcast_arrays(*metric.read(runs))
        status = np.asarray(runs.status)
        diverged = status == Status.DIVERGED
        unsolved = np.isin(status, [Status.NO_MINIMISER, Status.UNCERTIFIED])
        return cls(
            values=np.where(diverged | unsolved, np.inf, values),
            below=np.where(diverged, 0, below),
            above=np.where(diverged, 0, above),
            diverged=diverged,
            unfinished=metric.may_still_grow(runs),
            imprecise=status == Status.OUT_OF_PRECISION,
            unsolved=unsolved,
        )

    @property
    def doubt(self) -> float:
        """The width of the bracket round a value, at its widest."""
        return float(self.below.max() + self.above.max())

    def first(self, count: int) -> "Sample":
        return Sample(*(part[:count] for part in self))

    def followed_by(self, other: "Sample") -> "Sample":
        return Sample(*map(np.concatenate, zip(self, other, strict=True)))


class Trials:
    """The trials of an experiment in order, run only as far as they are asked for.

    Attributes:
        first_runs: The first chunk. Of the others only the readings are kept.
        first_sample: What was read from it.
    """

    def __init__(self, metric: Metric, chunks: Iterator[Solution]) -> None:
        self._metric = metric
        self._chunks = chunks
        self.first_runs = next(chunks)
        self.first_sample = Sample.of(metric, self.first_runs)
        self._so_far = self.first_sample

    def sample(self, n: int) -> Sample:
        """What the metric reads from the first `n` trials."""
        while len(self._so_far.values) < n:
            more = Sample.of(self._metric, next(self._chunks))
            self._so_far = self._so_far.followed_by(more)
        return self._so_far.first(n)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One method at one horizon, and the metric that reads its runs.

    Attributes:
        method: Before the metric has made it keep a tally.
        in_float64: Whether `problem` and `method` have been widened.
    """

    metric: Metric
    problem: Problem
    method: Method
    steps: int
    key: Array
    in_float64: bool = False

    def widened(self) -> "Experiment":
        """The same trials in float64."""
        with float64():
            problem = self.problem.widened()
            method = widen(self.method)
        return dataclasses.replace(self, problem=problem, method=method, in_float64=True)

    def mode(self) -> contextlib.AbstractContextManager[None]:
        """The context in which it runs."""
        return float64() if self.in_float64 else contextlib.nullcontext()

    @functools.cached_property
    def runner(self) -> Runner:
        with self.mode():
            watched = self.metric.watch(self.method, self.steps)
            method, _, _ = prepare(self.problem, watched, self.steps)
            anchor = widen(self.metric.anchor) if self.in_float64 else self.metric.anchor
            return Runner(self.problem, method, self.key, by_value=True, anchor=anchor)

    @contextlib.contextmanager
    def compiling_ahead(self, most: int | None) -> Iterator[None]:
        """Compile the trials in another thread, while this one solves for the optimum.

        A user's own code is left to the user's thread. An error is met again when the trials run.
        """
        x64 = jax.enable_x64.value

        def compile_trials() -> None:
            with on_host(), jax.enable_x64(x64):
                n = min(most or _FIRST_TRIALS, _FIRST_TRIALS) if self.runner.is_random else 1
                self.runner.compile(self.steps, n)

        is_ours = not (self.method.has_own_code or self.problem.has_own_limits)
        has_spare_core = devices.cores() > 1 and jax.device_count() == 1
        with ThreadPoolExecutor(1) as pool:
            if self.metric.solves_for_optimum and is_ours and has_spare_core:
                pool.submit(compile_trials)
            yield

    @contextlib.contextmanager
    def trials(self, most: int) -> Iterator[Trials]:
        """Up to `most` trials. Leaving the context cancels those that were not asked for."""
        with contextlib.closing(self._chunks(most)) as chunks:
            yield Trials(self.metric, chunks)

    def _chunks(self, n: int) -> Generator[Solution, None, None]:
        """The first `n` trials, a chunk at a time. The user's code reads them in its own mode."""
        source = self.runner.chunks(self.steps, n, expected=_FIRST_TRIALS)
        with contextlib.closing(source):
            while True:
                with self.mode():
                    runs = next(source, None)
                if runs is None:
                    return
                yield runs

    def sample(self, n: int) -> Sample:
        """What the metric reads from exactly `n` trials."""
        with self.trials(n) as trials:
            return trials.sample(n)

    def uncontrolled_noise(self) -> str | None:
        """A sentence on any randomness of the method's that the trials' keys do not control."""
        runner, found = self.runner, self.runner.found
        if found.meaning is None:
            return None
        if found.noise.fixed:
            cause = f"draws from a key of its own at {found.noise.fixed}"
        elif found.noise.frozen:
            cause = "draws from NumPy's generator or Python's"
        elif inspect(self.problem, runner.method, self.key).meaning != found.meaning:
            cause = "changes each time that it is traced"
        elif found.noise.calls_back and not _repeats(runner):
            cause = "calls code outside JAX that gives other results each time"
        else:
            return None
        return (
            f"The method {cause}, so trials would not be independent samples of its noise. Draw "
            "from oracle.key instead."
        )


def _repeats(runner: Runner) -> bool:
    first, second = (jax.tree.leaves(runner.one(3).state) for _ in range(2))
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))
