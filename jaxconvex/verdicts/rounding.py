"""How far rounding can have moved a measured quantity, found by making rounding worse.

Each step rounds the iterate, and those errors can add up, be amplified, or stall a run. Moving the
final answer by that much is cheap, and covers any stable method. Disturbing a float64 run at every
step costs a compilation, and covers the rest.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxconvex.claims.metrics import Metric
from jaxconvex.core.precision import epsilon, float64, widen
from jaxconvex.core.trees import PyTree, host_flat
from jaxconvex.maths import intervals
from jaxconvex.methods.base import Blocks, Method
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.wrappers import Wrapper
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution
from jaxconvex.verdicts.measuring import Experiment, Sample, Trials

ULPS = 16
"""The allowance for one rounding, in units in the last place."""

EPS64 = float(np.finfo(float).eps)

_RUNS = 8
"""How many runs have their answers moved."""

_PATTERNS = 8
"""In how many ways each is moved."""

_DISTURBED_TRIALS = 32
"""How many trials are run again with errors at every step."""

_REPEATS = 4
"""How many times they are."""

_SIGNS = 61
"""The length of a pattern of errors, which is repeated along an iterate."""

_SAFETY = 4


@dataclasses.dataclass(frozen=True)
class Allowances:
    """How far rounding may have moved the comparison of an experiment with a bound's value.

    Attributes:
        limit: That value.
        of_mean: Whether the bound is on the mean of the runs, and not on single ones.
    """

    experiment: Experiment
    limit: float
    of_mean: bool

    @property
    def eps(self) -> float:
        """The unit of rounding in the problem's own precision."""
        return epsilon(self.experiment.problem.w0)

    @functools.cached_property
    def wide(self) -> Experiment:
        """The same trials in float64, ready to be disturbed."""
        wide = self.experiment.widened()
        if wide.method.stopping:  # Such a method allows for its own rounding, or counts.
            return wide
        return dataclasses.replace(wide, method=Disturbed(wide.method, errors=np.zeros(_SIGNS)))

    def in_own_precision(self, trials: Trials) -> float:
        """What it would do to the quantity if every step's rounding had pushed the same way."""
        experiment = self.experiment
        if experiment.method.stopping:
            return self._of_figures(trials)
        size = min(self.eps * (ULPS + experiment.steps), 1.0)
        floor = _largest_entry(experiment.problem, trials.first_runs)
        moved = _sensitivity(experiment.metric, trials.first_runs, size, floor)
        return moved + self._of_figures(trials)

    def in_float64(self, trials: Trials) -> float:
        """The same for the trials of `wide`."""
        of_inputs = ULPS * self._input_error
        of_steps = EPS64 * (ULPS + self.experiment.steps)
        moved = _sensitivity(self.experiment.metric, trials.first_runs, of_inputs + of_steps)
        return moved + self._of_figures(trials)

    def at_worst(self, trials: Trials) -> float:
        """That, and whatever an unstable method makes of rounding. "Violated" must survive it."""
        clean = trials.first_sample.first(_DISTURBED_TRIALS)
        changes = _instability(self.wide, clean, self._input_error, step_error=EPS64)
        typical = changes.mean() if self.of_mean else changes.max()
        return typical + self.in_float64(trials)

    def highest_by_rounding(self, n: int) -> float:
        """How high errors of the problem's own precision carry the first `n` trials of `wide`."""
        clean = self.wide.sample(min(n, _DISTURBED_TRIALS))
        changes = _instability(self.wide, clean, input_error=0.0, step_error=self.eps)
        return float(np.max(clean.values + changes))

    @property
    def _input_error(self) -> float:
        """How far the stored problem is from the one that the user's own figures describe."""
        return self.eps if self.experiment.metric.trusts_user else 0.0

    def _of_figures(self, trials: Trials) -> float:
        """For the constants in the bound, and the reading itself, each being rounded."""
        values = trials.first_sample.values
        sizes = np.abs(values[np.isfinite(values)])
        typical = float(np.median(sizes)) if sizes.size else 0.0
        return ULPS * self.eps * (typical + abs(self.limit))


def _sensitivity(metric: Metric, runs: Solution, size: float, floor: float = 0.0) -> float:
    """The most that a reading changes when the entries of its answer move by a relative `size`."""
    first = jax.tree.map(lambda leaf: leaf[:_RUNS], runs)
    sizes = np.full(len(first.value), size)
    return float(_changes(metric, first, sizes, floor).max())


def drift(experiment: Experiment, runs: Solution) -> np.ndarray:
    """For each run, what it would do to its reading if every step's rounding had pushed one way."""
    eps = epsilon(experiment.problem.w0)
    steps = np.zeros_like(runs.steps) if experiment.method.stopping else runs.steps
    sizes = np.minimum(eps * (ULPS + steps), 1.0)
    return _changes(experiment.metric, runs, sizes, _largest_entry(experiment.problem, runs))


def bias(changes: np.ndarray) -> float:
    """A limit on the mean of what rounding did to some trials, unless chance explains that mean.

    A rounding that flips a kink sends a run down another path, as another seed would.
    """
    if not np.isfinite(changes).all():
        return math.inf
    mean = abs(float(changes.mean()))
    spread = 3 * intervals.standard_error(changes) if len(changes) > 1 else mean / 2
    return mean + spread if mean > spread else 0.0


def _changes(metric: Metric, runs: Solution, sizes: np.ndarray, floor: float) -> np.ndarray:
    """For each run, the most that its reading changes when its entries move by a relative size.

    Args:
        floor: Every entry moves as if it were at least this large.
    """
    count = len(sizes)
    index = np.tile(np.arange(count), 1 + _PATTERNS)  # The first copy of each run is not moved.
    copies = jax.tree.map(lambda leaf: leaf[index], runs)
    sizes = sizes[index]
    rng = np.random.default_rng(0)
    iterate_shapes = {np.shape(leaf)[1:] for leaf in jax.tree.leaves(runs.w)}

    def nudged(leaf: np.ndarray) -> np.ndarray:
        shape = leaf.shape[1:]
        if leaf.dtype.kind != "f" or shape not in iterate_shapes:
            return leaf
        still = np.zeros((count, *shape))
        half = rng.choice([-1.0, 1.0], (count * _PATTERNS // 2, *shape))
        signs = np.concatenate([still, half, -half])
        size = np.expand_dims(sizes, tuple(range(1, leaf.ndim)))
        scale = np.maximum(np.abs(leaf), floor)
        return (leaf + signs * size * scale).astype(leaf.dtype)

    with np.errstate(all="ignore"):
        moved = copies._replace(w=jax.tree.map(nudged, copies.w))
        if metric.reads_state:
            moved = moved._replace(state=jax.tree.map(nudged, copies.state))
        signs = rng.choice([-1, 1], len(index))
        moved = moved._replace(value=copies.value * (1 + sizes * signs))
        values = np.asarray(metric.at_answer(moved)).reshape(-1, count)
        changes = np.abs(values - values[0])
    return np.where(np.isfinite(changes), changes, 0).max(axis=0)


def _largest_entry(problem: Problem, runs: Solution) -> float:
    """About the largest entry that the iterates have had."""
    sizes = np.abs(np.append(host_flat(runs.w), host_flat(problem.w0)))
    return float(sizes[np.isfinite(sizes)].max())


class Disturbed(Wrapper):
    """After each step, every iterate in the state is multiplied by 1 + `errors`, entry by entry."""

    errors: ArrayLike

    def step(self, state: PyTree, oracle: Oracle) -> PyTree:
        shapes = {leaf.shape for leaf in jax.tree.leaves(oracle.problem.w0)}

        def disturbed(leaf: Array) -> Array:
            if not jnp.issubdtype(leaf.dtype, jnp.floating) or leaf.shape not in shapes:
                return leaf
            return leaf * (1 + jnp.resize(self.errors, leaf.shape)).astype(leaf.dtype)

        return jax.tree.map(disturbed, self.inner.step(state, oracle))

    def fast_blocks(self, problem: Problem, in_lanes: bool) -> Blocks | None:
        """Visiting every column at every step would make a sparse run endless."""
        linear = problem.source.linear
        if linear and linear.rows.is_sparse:
            return self.inner.fast_blocks(problem, in_lanes)
        return None


def _instability(
    wide: Experiment, clean: Sample, input_error: float, step_error: float
) -> np.ndarray:
    """For each of the first trials, an allowance for what the run makes of rounding errors.

    Args:
        wide: `Allowances.wide`.
        clean: Its first trials, with no errors.
        input_error: The relative error with which the problem's numbers were stored.
        step_error: The unit of rounding of each step.
    """
    rng = np.random.default_rng(0)
    changes = []
    for _ in range(_REPEATS // 2):
        signs = rng.choice([-1.0, 1.0], _SIGNS)
        seed = rng.integers(2**32)
        for sign in (1, -1):  # Each pattern is followed by its opposite.
            problem, method = _jittered((wide.problem, wide.method), sign * input_error, seed)
            if not method.stopping:
                method = method._replace(errors=sign * signs * 4 * step_error)
            disturbed = dataclasses.replace(wide, problem=problem, method=method)
            again = disturbed.sample(len(clean.values))
            changes.append(_distance(again.values, clean.values))
    return _SAFETY * np.max(changes, axis=0)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """|a - b|, which is 0 between equal infinities and infinite from a NaN."""
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(np.abs(a - b), nan=np.inf)
    return np.where(a == b, 0, distance)


def _jittered(tree: tuple[Problem, Method], size: float, seed: Any) -> tuple[Problem, Any]:
    """With each number off by a relative `size`. Whole numbers were stored exactly, and stay."""
    rng = np.random.default_rng(seed)

    def jittered(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        x = np.asarray(leaf, float)
        errors = size * rng.uniform(-1, 1, x.shape)
        is_whole = x == np.round(x)
        moved = np.where(is_whole, x, x * (1 + errors))
        return float(moved) if isinstance(leaf, float) else widen(moved)

    with float64():
        return jax.tree.map(jittered, tree) if size else tree
