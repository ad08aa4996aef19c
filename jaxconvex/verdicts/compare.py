"""Several methods on common seeds."""

import contextlib
import dataclasses
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.claims.bound import method_at
from jaxconvex.claims.constants import Constants, least_risk
from jaxconvex.claims.metrics import Metric
from jaxconvex.claims.quantities import Quantity, excess_risk, metric_of
from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import from_host, on_host
from jaxconvex.core.precision import epsilon
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.costs import Cost
from jaxconvex.running.preparing import prepare
from jaxconvex.running.solution import Solution
from jaxconvex.verdicts import rounding
from jaxconvex.verdicts.comparison import ESTIMATED, EXCESS_GAP, NO_OPTIMUM, Comparison, Curve
from jaxconvex.verdicts.measuring import Experiment, Sample
from jaxconvex.verdicts.one_problem import describe
from jaxconvex.verdicts.request import provenance

_FIRST_TOL, _LEAST_TOL = 1e-6, 1e-13

_REPEATED = 32
"""How many trials are repeated in float64, to see what rounding did to them."""

_CHECKPOINTS = 25

Steps = int | Sequence[int]
"""The length of one run, or several horizons that each have a run of their own."""


@from_host()
def compare(
    methods: Mapping[str, Any],
    problem: Problem,
    *,
    steps: Steps | Mapping[str, Steps],
    n: int = 256,
    key: Array,
    quantity: Quantity = excess_risk,
    checkpoints: int | Sequence[int] | None = None,
) -> Comparison:
    """Run several methods on the same seeds, and follow a quantity along their runs.

    Trial i of each method is `learn` with `fold_in(key, i)`, so methods that draw rows in the same
    way see the same rows. One number is kept for each trial and checkpoint.

    Args:
        methods: From a name to a method, to an optax optimiser as the update of `sgd`, or to a
            function `(c, T)` of the problem's `Constants` and the horizon that returns either.
        problem: What to minimise.
        steps: The length of one run, which is followed at checkpoints. Or a list of horizons, each
            with a run of its own that is measured at its end. Or either for each name.
        n: How many trials. A method that draws nothing is run once.
        key: From which their keys are made.
        quantity: From `jaxconvex.quantities`, or your own.
        checkpoints: Along one run: a list of steps, or at most how many to space on a log scale,
            by default 25. The end of the run is always one.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2, [-1.0, 1.0], 0.0, optimum=1.0)
    >>> methods = {"mean": jc.sgd(0.1), "last": jc.sgd(0.1, output="last")}
    >>> result = jc.compare(methods, problem, steps=100, key=jax.random.key(0))
    >>> result.difference("mean", "last").upper < 0
    True
    >>> tuned = {"mean": lambda c, T: jc.sgd(1 / (c.beta * T**0.5))}
    >>> jc.compare(tuned, problem, steps=[10, 100], key=jax.random.key(0)).curves["mean"].steps
    array([ 10, 100])
    """
    horizons = _horizons(methods, steps)
    n = arguments.count("n", n)
    key = arguments.key(key)
    checkpoints = _checkpoints(checkpoints, horizons)
    if not isinstance(quantity, Quantity):
        raise TypeError(f"quantity must be a Quantity, such as quantities.regret, got {quantity!r}")
    kept = sum(_most_kept(each, checkpoints) for each in horizons.values())
    devices.require_memory(f"the curves of {n:,} trials", 8 * n * kept, "lower n or checkpoints")

    # Whatever can be refused is refused before the first run.
    metric = metric_of(quantity, Constants(problem, key), _FIRST_TOL)
    entries = {}
    for name, given in methods.items():
        with _naming(name):
            lengths = np.atleast_1d(horizons[name]).tolist()
            entries[name] = [_Entry.of(metric, given, length, key) for length in lengths]
    metric = metric.with_optimum()
    record = provenance(key) | {"n": n} | describe(problem)
    finished: dict[str, list[Curve]] = {}

    def so_far() -> Comparison:
        curves = {
            name: _joined(ends) if isinstance(horizons[name], list) else ends[0]
            for name, ends in finished.items()
        }
        result = Comparison(quantity.name, curves, optimum=None, record=record, problem=problem)
        return result if metric.best is None else _from_least_risk(result, metric, metric.best)

    try:
        for name, runs in entries.items():
            is_followed = isinstance(horizons[name], int)
            for run in runs:
                with _naming(name):
                    curve = run.curve(
                        metric, n, _stops(run.steps, checkpoints if is_followed else [])
                    )
                finished.setdefault(name, []).append(curve)
    except KeyboardInterrupt as interrupt:
        interrupt.finished = so_far() if finished else None  # type: ignore[attr-defined]
        if finished:
            interrupt.add_note("The finished runs are in this exception's `finished`.")
        raise
    return so_far()


def _horizons(methods: Any, steps: Any) -> dict[str, int | list[int]]:
    """The steps of each method, with the names checked."""
    if not isinstance(methods, Mapping):
        raise TypeError(f'methods must be a dict, such as {{"sgd": jc.sgd()}}, got {methods!r}')
    if not methods:
        raise ValueError("methods is empty")
    for name in methods:
        if not isinstance(name, str):
            raise TypeError(f"a method's name must be a string, got {name!r}")
    if not isinstance(steps, Mapping):
        return dict.fromkeys(methods, _counts("steps", steps))
    if set(steps) != set(methods):
        raise ValueError(f"steps must have the names {list(methods)}, got {list(steps)}")
    return {name: _counts(f"steps[{name!r}]", steps[name]) for name in methods}


def _counts(name: str, given: Any) -> int | list[int]:
    """One positive whole number, or several in rising order."""
    if not np.ndim(given):
        return arguments.count(name, given)
    if not len(given):
        raise ValueError(f"{name} is empty")
    return sorted({arguments.count(name, each) for each in given})


def _checkpoints(given: Any, horizons: dict[str, int | list[int]]) -> int | list[int]:
    """How many checkpoints, or which. Some run must reach each."""
    if given is None:
        return _CHECKPOINTS
    checkpoints = _counts("checkpoints", given)
    followed = [steps for steps in horizons.values() if isinstance(steps, int)]
    if not followed:
        raise ValueError(
            "with a list of horizons each run is measured at its end, so there are no "
            "checkpoints: give steps as one number to follow one run"
        )
    if isinstance(checkpoints, list) and checkpoints[-1] > max(followed):
        raise ValueError(
            f"checkpoints must be at most steps = {max(followed):,}, got {checkpoints[-1]:,}"
        )
    return checkpoints


def _most_kept(steps: int | list[int], checkpoints: int | list[int]) -> int:
    """At most how many values one trial of a method leaves."""
    if isinstance(steps, list):
        return len(steps)
    return len(checkpoints) + 1 if isinstance(checkpoints, list) else min(checkpoints, steps)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This is about the method named {name!r}.")
        raise


def _stops(steps: int, checkpoints: int | list[int]) -> np.ndarray:
    """The checkpoints of one run, of which the last is `steps`."""
    if isinstance(checkpoints, list):
        return np.array([*(stop for stop in checkpoints if stop < steps), steps])
    if checkpoints >= steps:
        return np.arange(1, steps + 1)
    return np.unique(np.geomspace(steps, 1, checkpoints).round().astype(np.int64))


def _joined(ends: list[Curve]) -> Curve:
    """The ends of runs of several lengths, as one curve."""
    last = ends[-1]
    method = last.method
    if any(end.method != method for end in ends):
        method = f"{method} at {last.steps[0]:,} steps, and one for each other horizon"
    lows, highs = zip(*(end.limits for end in ends), strict=True)
    return Curve(
        method=method,
        steps=np.concatenate([end.steps for end in ends]),
        gradients=np.concatenate([end.gradients for end in ends]),
        values=np.hstack(np.broadcast_arrays(*(end.values for end in ends))),
        is_random=any(end.is_random for end in ends),
        limits=(min(lows), max(highs)),
        doubt=np.concatenate([end.doubt for end in ends]),
        noise=next((end.noise for end in ends if end.noise), ""),
        is_one_run=False,
        unsolved=np.hstack([end.unsolved for end in ends]),
    )


class _Readings(NamedTuple):
    """All that is kept of some runs. Each array has axes of trials and checkpoints.

    Attributes:
        drift: The most that rounding can have done to the value of the first trial.
    """

    values: np.ndarray
    doubt: np.ndarray
    gradients: np.ndarray
    drift: np.ndarray
    unsolved: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Entry:
    """One method at one horizon, checked and ready to run.

    Attributes:
        noise: A sentence on any randomness of its own that the keys do not control.
    """

    method: Method
    steps: int
    key: Array
    cost: Cost
    noise: str

    @classmethod
    def of(cls, metric: Metric, given: Any, steps: int, key: Array) -> "_Entry":
        problem = metric.c.problem
        chosen = method_at(given, metric.c, steps, draws=problem.source.is_random)
        method, _, _ = prepare(problem, chosen, steps)
        experiment = Experiment(metric, problem, method, steps, key)
        noise = experiment.uncontrolled_noise() or ""
        sampling = experiment.runner.method.sampling
        if sampling is not None and sampling != method.sampling:  # Regret takes rows in order.
            method = method.in_order(sampling.batch)
        return cls(method, steps, key, Cost.of(problem, method, key), noise)

    def curve(self, metric: Metric, n: int, stops: np.ndarray) -> Curve:
        counted = self.cost.watch(self.method)
        experiment = Experiment(metric, metric.c.problem, counted, self.steps, self.key)
        is_random = experiment.runner.is_random
        found = self._along(experiment, n if is_random else 1, stops)
        low, high = metric.limits(self.method, self.steps, tight=is_random)
        return Curve(
            method=repr(self.method),
            steps=stops,
            gradients=found.gradients,
            values=found.values + metric.origin,
            is_random=is_random,
            limits=(float(low + metric.origin), float(high + metric.origin)),
            doubt=found.doubt + self._rounding(experiment, stops, found),
            noise=self.noise,
            unsolved=found.unsolved,
        )

    def _rounding(self, experiment: Experiment, stops: np.ndarray, found: _Readings) -> np.ndarray:
        """At each checkpoint, how far rounding may have moved the mean.

        The drift assumes the worst of every step. Where that could matter, the first trials are
        repeated in float64.
        """
        values = found.values
        with np.errstate(invalid="ignore"):
            noise = np.nan_to_num(values.std(axis=0)) / math.sqrt(len(values))
        is_wide = epsilon(experiment.problem.w0) == rounding.EPS64
        is_lost_in_noise = len(values) > 1 and np.all(found.drift <= noise / 4)
        if is_wide or self.noise or is_lost_in_noise:
            return found.drift
        first = values[:_REPEATED]
        again = self._along(experiment.widened(), len(first), stops)
        with np.errstate(invalid="ignore"):
            changes = np.where(first == again.values, 0, first - again.values)
        return np.array(list(map(rounding.bias, changes.T))) + again.drift

    def _along(self, experiment: Experiment, n: int, stops: np.ndarray) -> _Readings:
        """The values of `n` trials. Each other array has one figure for each checkpoint."""
        one_at_a_time = threading.Lock()
        x64 = jax.enable_x64.value

        def read(paths: Solution) -> _Readings:
            with one_at_a_time, on_host(), jax.enable_x64(x64):
                return self._read(experiment, paths)

        values = np.empty((n, len(stops)))
        doubt, gradients, drift = np.zeros((3, len(stops)))
        unsolved = np.zeros(len(stops), int)
        done = 0
        with (
            experiment.mode(),
            contextlib.closing(experiment.runner.paths(stops, n, read=read)) as source,
        ):
            for chunk in source:
                values[done : done + len(chunk.values)] = chunk.values
                doubt = np.maximum(doubt, chunk.doubt.max(axis=0))
                drift = np.maximum(drift, chunk.drift.max(axis=0))
                gradients += chunk.gradients.sum(axis=0)
                unsolved += chunk.unsolved.sum(axis=0)
                done += len(chunk.values)
        return _Readings(values, doubt, gradients / n, drift, unsolved)

    def _read(self, experiment: Experiment, paths: Solution) -> _Readings:
        metric, shape = experiment.metric, paths.status.shape
        runs = jax.tree.map(lambda a: a.reshape(math.prod(shape), *a.shape[2:]), paths)
        gradients, runs = self.cost.read(runs)
        sample = Sample.of(metric, runs)
        if (undefined := np.isnan(sample.values)).any():
            raise ValueError(
                f"the {metric.name} is NaN at step {runs.steps[undefined].min():,} of a "
                "run that has not diverged"
            )
        # The least risk is the same for every method, so it cancels from a difference.
        doubt = np.zeros(shape) if metric.best else np.maximum(sample.below, sample.above)
        first_trial = jax.tree.map(lambda a: a[: shape[1]], runs)
        drift = rounding.drift(experiment, first_trial)[None]
        values, doubt, gradients = (x.reshape(shape) for x in (sample.values, doubt, gradients))
        return _Readings(values, doubt, gradients, drift, sample.unsolved.reshape(shape))


def _from_least_risk(risks: Comparison, metric: Metric, best: Optimum) -> Comparison:
    """Curves of the risk as those of its excess, with a bracket tight enough to show their ends."""
    problem = metric.c.problem
    notes = [ESTIMATED] if problem.estimates_risk else []
    if metric.refutation:
        notes.append(f"The problem's constants are wrong, and give no range: {metric.refutation}.")
    lowest = min(curve.mean.min() for curve in risks.curves.values())

    def is_tight(bracket: Optimum) -> bool:
        return bracket.gap <= max(_FIRST_TOL, 0.1 * (lowest - bracket.upper))

    if is_tight(best):
        scale = min(abs(best.upper) or 1, 1)
        wanted = max(1e-3 * (lowest - best.upper), _LEAST_TOL * scale)
        if wanted < best.gap <= _FIRST_TOL:
            best = min(best, least_risk(problem, wanted), key=lambda bracket: bracket.gap)
        return dataclasses.replace(_lowered(risks, best.lower, {"notes": notes}), optimum=best)
    if (read := metric.least_as_read) and is_tight(read):
        return _lowered(risks, read.lower, {"notes": notes, EXCESS_GAP: read.gap})
    record = risks.record | {"notes": [NO_OPTIMUM, *notes]}
    return dataclasses.replace(risks, quantity="risk", record=record)


def _lowered(risks: Comparison, least: float, remarks: dict[str, Any]) -> Comparison:
    """With `least` taken from every value, and with these entries in its record."""

    def lowered(curve: Curve) -> Curve:
        low, high = curve.limits
        limits = low - least, high - least
        return dataclasses.replace(curve, values=curve.values - least, limits=limits)

    curves = {name: lowered(curve) for name, curve in risks.curves.items()}
    return dataclasses.replace(risks, curves=curves, record=risks.record | remarks)
