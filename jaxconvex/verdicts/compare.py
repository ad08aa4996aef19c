"""Several methods on common seeds."""

import contextlib
import dataclasses
import math
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.claims.constants import Constants, least_risk
from jaxconvex.claims.gauges import Gauge
from jaxconvex.claims.quantities import Quantity, excess_risk
from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import from_host, on_host
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import prepare
from jaxconvex.running.costs import Cost
from jaxconvex.running.solution import Solution
from jaxconvex.verdicts.comparison import Comparison, Curve
from jaxconvex.verdicts.measuring import Experiment, Sample
from jaxconvex.verdicts.one_problem import describe
from jaxconvex.verdicts.request import provenance

_FIRST_TOL, _LEAST_TOL = 1e-6, 1e-13

_NO_OPTIMUM = "The least risk is not known, so this is the risk itself: give the Problem optimum=."

_ESTIMATED = (
    "Each risk is estimated from draws, whose noise widens the quantiles: give the Problem risk=."
)


@from_host()
def compare(
    methods: Mapping[str, Any],
    problem: Problem,
    *,
    steps: int | Mapping[str, int],
    n: int = 256,
    key: Array,
    quantity: Quantity = excess_risk,
    checkpoints: int = 25,
) -> Comparison:
    """Run several methods on the same seeds, and follow a quantity along their runs.

    Trial i of each method is `learn` with `fold_in(key, i)`, so methods that draw rows in the same
    way see the same rows. One number is kept for each trial and checkpoint.

    Args:
        methods: From a name to a method, or to an optax optimiser as the update of `sgd`.
        problem: What to minimise.
        steps: In each run: one number, or one for each name.
        n: How many trials. A method that draws nothing is run once.
        key: From which their keys are made.
        quantity: From `jaxconvex.quantities`, or your own.
        checkpoints: The most checkpoints. They are spaced on a log scale from 1 to `steps`.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2, [-1.0, 1.0], 0.0, optimum=1.0)
    >>> methods = {"mean": jc.sgd(0.1), "last": jc.sgd(0.1, output="last")}
    >>> result = jc.compare(methods, problem, steps=100, key=jax.random.key(0))
    >>> result.difference("mean", "last").upper < 0
    True
    """
    horizons = _horizons(methods, steps)
    n = arguments.count("n", n)
    key = arguments.key(key)
    checkpoints = arguments.count("checkpoints", checkpoints)
    if not isinstance(quantity, Quantity):
        raise TypeError(f"quantity must be a Quantity, such as quantities.regret, got {quantity!r}")
    kept = sum(min(checkpoints, horizon) for horizon in horizons.values())
    devices.require_memory(f"the curves of {n:,} trials", 8 * n * kept, "lower n or checkpoints")

    # Whatever can be refused is refused before the first run.
    gauge = quantity._gauge(Constants(problem, key), _FIRST_TOL)
    entries = {}
    for name, method in methods.items():
        with _naming(name):
            entries[name] = _Entry.of(gauge, method, horizons[name], key)
    best = gauge.best
    curves = {}
    for name, entry in entries.items():
        with _naming(name):
            curves[name] = entry.curve(gauge, n, _log_spaced(horizons[name], checkpoints))

    record = provenance(key) | {"n": n} | describe(problem)
    result = Comparison(quantity.name, curves, optimum=None, record=record, problem=problem)
    return result if best is None else _from_least_risk(result, problem, best)


def _horizons(methods: Any, steps: Any) -> dict[str, int]:
    """The steps of each method, with the names checked."""
    if not isinstance(methods, Mapping):
        raise TypeError(f'methods must be a dict, such as {{"sgd": jc.sgd()}}, got {methods!r}')
    if not methods:
        raise ValueError("methods is empty")
    for name in methods:
        if not isinstance(name, str):
            raise TypeError(f"a method's name must be a string, got {name!r}")
    if not isinstance(steps, Mapping):
        return dict.fromkeys(methods, arguments.count("steps", steps))
    if set(steps) != set(methods):
        raise ValueError(f"steps must have the names {list(methods)}, got {list(steps)}")
    return {name: arguments.count(f"steps[{name!r}]", steps[name]) for name in methods}


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This is about the method named {name!r}.")
        raise


def _log_spaced(steps: int, count: int) -> np.ndarray:
    """At most `count` whole numbers, of which the last is `steps`."""
    return np.unique(np.geomspace(steps, 1, count).round().astype(np.int64))


class _Readings(NamedTuple):
    """All that is kept of some runs. Each array has axes of trials and checkpoints."""

    values: np.ndarray
    doubt: np.ndarray
    gradients: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Entry:
    """One method, checked and ready to run.

    Attributes:
        noise: A sentence on any randomness of its own that the keys do not control.
    """

    method: Method
    steps: int
    key: Array
    cost: Cost
    noise: str

    @classmethod
    def of(cls, gauge: Gauge, given: Any, steps: int, key: Array) -> "_Entry":
        problem = gauge.c.problem
        method, _, _ = prepare(problem, given, steps)
        experiment = Experiment(gauge, problem, method, steps, key)
        noise = experiment.uncontrolled_noise() or ""
        sampling = experiment.runner.method.sampling
        if sampling is not None and sampling != method.sampling:  # Regret takes rows in order.
            method = method.in_order(sampling.batch)
        return cls(method, steps, key, Cost.of(problem, method, key), noise)

    def curve(self, gauge: Gauge, n: int, stops: np.ndarray) -> Curve:
        counted = self.cost.watch(self.method)
        runner = Experiment(gauge, gauge.c.problem, counted, self.steps, self.key).runner
        one_at_a_time = threading.Lock()

        def read(paths: Solution) -> _Readings:
            with one_at_a_time, on_host():
                return self._read(gauge, paths)

        values = np.empty((n if runner.is_random else 1, len(stops)))
        doubt, gradients = np.zeros((2, len(stops)))
        done = 0
        with contextlib.closing(runner.paths(stops, len(values), read=read)) as source:
            for chunk in source:
                values[done : done + len(chunk.values)] = chunk.values
                doubt = np.maximum(doubt, chunk.doubt.max(axis=0))
                gradients += chunk.gradients.sum(axis=0)
                done += len(chunk.values)

        low, high = gauge.limits(self.method, self.steps, tight=runner.is_random)
        return Curve(
            method=repr(self.method),
            steps=stops,
            gradients=gradients / len(values),
            values=values + gauge.origin,
            is_random=runner.is_random,
            limits=(float(low + gauge.origin), float(high + gauge.origin)),
            doubt=doubt,
            noise=self.noise,
        )

    def _read(self, gauge: Gauge, paths: Solution) -> _Readings:
        shape = paths.status.shape
        runs = jax.tree.map(lambda a: a.reshape(math.prod(shape), *a.shape[2:]), paths)
        gradients, runs = self.cost.read(runs)
        sample = Sample.of(gauge, runs)
        if (undefined := np.isnan(sample.values)).any():
            raise ValueError(
                f"the {gauge.quantity.name} is NaN at step {runs.steps[undefined].min():,} of a "
                "run that has not diverged"
            )
        # The least risk is the same for every method, so it cancels from a difference.
        doubt = np.zeros(shape) if gauge.best else np.maximum(sample.below, sample.above)
        return _Readings(*(part.reshape(shape) for part in (sample.values, doubt, gradients)))


def _from_least_risk(risks: Comparison, problem: Problem, best: Optimum) -> Comparison:
    """Curves of the risk as those of its excess, with a bracket tight enough to show their ends."""
    notes = [_ESTIMATED] if problem.estimates_risk else []
    if math.isinf(best.gap):
        record = risks.record | {"notes": [_NO_OPTIMUM, *notes]}
        return dataclasses.replace(risks, quantity="risk", record=record)

    closest = min(curve.mean.min() for curve in risks.curves.values()) - best.upper
    wanted = max(1e-3 * closest, _LEAST_TOL * min(abs(best.upper) or 1, 1))
    if wanted < best.gap <= _FIRST_TOL:
        best = min(best, least_risk(problem, wanted), key=lambda bracket: bracket.gap)

    def lowered(curve: Curve) -> Curve:
        low, high = curve.limits
        limits = low - best.lower, high - best.lower
        return dataclasses.replace(curve, values=curve.values - best.lower, limits=limits)

    return dataclasses.replace(
        risks,
        curves={name: lowered(curve) for name, curve in risks.curves.items()},
        optimum=best,
        record=risks.record | {"notes": notes},
    )
