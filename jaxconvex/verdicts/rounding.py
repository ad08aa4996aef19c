"""How far rounding can have moved a measured quantity, found by making rounding worse.

Each step rounds the iterate, and those errors can add up, be amplified, or stall a run. Moving the
final answer by that much is cheap, and covers any stable method. Disturbing a float64 run at every
step costs a compilation, and covers the rest.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxconvex.claims.gauges import Gauge
from jaxconvex.core.precision import epsilon, float64, widen
from jaxconvex.core.trees import PyTree, host_flat
from jaxconvex.maths import intervals
from jaxconvex.methods.base import Blocks, Method
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.wrappers import Wrapper
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution
from jaxconvex.verdicts.measuring import Experiment, Sample

ULPS = 16
"""The allowance for one rounding, in units in the last place."""

EPS64 = float(np.finfo(float).eps)

_RUNS, _PATTERNS, _REPEATS = 8, 8, 4
_SAFETY = 4


def sensitivity(gauge: Gauge, runs: Solution, size: float, *, floor: float = 0.0) -> float:
    """The most that a reading changes when the entries of its answer move by a relative `size`.

    Args:
        floor: Every entry moves as if it were at least this large.
    """
    first = jax.tree.map(lambda leaf: leaf[:_RUNS], runs)
    return float(_changes(gauge, first, np.full(len(first.value), size), floor).max())


def drift(experiment: Experiment, runs: Solution) -> np.ndarray:
    """For each run, what it would do to its reading if every step's rounding had pushed one way."""
    eps = epsilon(experiment.problem.w0)
    steps = np.zeros_like(runs.steps) if experiment.method.stopping else runs.steps
    sizes = np.minimum(eps * (ULPS + steps), 1.0)
    return _changes(experiment.gauge, runs, sizes, largest_entry(experiment.problem, runs))


def bias(changes: np.ndarray) -> float:
    """A limit on the mean of what rounding did to some trials, unless chance explains that mean.

    A rounding that flips a kink sends a run down another path, as another seed would.
    """
    if not np.isfinite(changes).all():
        return math.inf
    mean = abs(float(changes.mean()))
    spread = 3 * intervals.standard_error(changes) if len(changes) > 1 else mean / 2
    return mean + spread if mean > spread else 0.0


def _changes(gauge: Gauge, runs: Solution, sizes: np.ndarray, floor: float) -> np.ndarray:
    count = len(sizes)
    index = np.tile(np.arange(count), _PATTERNS + 1)
    rng = np.random.default_rng(0)
    shapes = {np.shape(leaf)[1:] for leaf in jax.tree.leaves(runs.w)}

    def nudged(leaf: np.ndarray) -> np.ndarray:
        if leaf.dtype.kind != "f" or leaf.shape[1:] not in shapes:
            return leaf
        half = rng.choice([-1.0, 1.0], (count * _PATTERNS // 2, *leaf.shape[1:]))
        signs = np.concatenate([0 * half[:count], half, -half])
        size = sizes[index].reshape(-1, *[1] * (leaf.ndim - 1))
        return (leaf + signs * size * np.maximum(np.abs(leaf), floor)).astype(leaf.dtype)

    copies = jax.tree.map(lambda leaf: leaf[index], runs)
    with np.errstate(all="ignore"):
        moved = copies._replace(
            w=jax.tree.map(nudged, copies.w),
            state=jax.tree.map(nudged, copies.state) if gauge.reads_state else copies.state,
            value=copies.value * (1 + sizes[index] * rng.choice([-1, 1], len(index))),
        )
        values = np.asarray(gauge.at_answer(moved)).reshape(-1, count)
        changes = np.abs(values - values[0])
    return np.where(np.isfinite(changes), changes, 0).max(axis=0)


def largest_entry(problem: Problem, runs: Solution) -> float:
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
        return (
            self.inner.fast_blocks(problem, in_lanes) if linear and linear.rows.is_sparse else None
        )


_SIGNS = 61


def in_float64(experiment: Experiment) -> Experiment:
    """The same trials in float64, ready to be disturbed."""
    with float64():
        problem, method = experiment.problem._widened(), widen(experiment.method)
    if not method.stopping:  # Such a method allows for its own rounding, or counts.
        method = Disturbed(method, errors=np.zeros(_SIGNS))
    return dataclasses.replace(experiment, problem=problem, method=method, in_float64=True)


def instability(
    wide: Experiment, clean: Sample, input_error: float, step_error: float = EPS64
) -> np.ndarray:
    """For each of the first trials, an allowance for what the run makes of rounding errors.

    Args:
        wide: From `in_float64`.
        input_error: The relative error with which the problem's numbers were stored.
        step_error: The unit of rounding of each step.
    """
    rng = np.random.default_rng(0)
    changes = []
    for repeat in range(_REPEATS):
        if repeat % 2 == 0:  # Each pattern is followed by its opposite.
            signs, seed = rng.choice([-1.0, 1.0], _SIGNS), rng.integers(2**32)
        sign = (-1) ** repeat
        problem, method = _jittered((wide.problem, wide.method), sign * input_error, seed)
        if not method.stopping:
            method = method._replace(errors=sign * signs * 4 * step_error)
        again = dataclasses.replace(wide, problem=problem, method=method).sample(len(clean.values))
        with np.errstate(invalid="ignore"):
            change = np.abs(again.values - clean.values)
        changes.append(np.where(again.values == clean.values, 0, np.nan_to_num(change, nan=np.inf)))
    return _SAFETY * np.max(changes, 0)


def _jittered(tree: tuple[Problem, Method], size: float, seed: Any) -> tuple[Problem, Any]:
    """With each number off by a relative `size`. Whole numbers were stored exactly, and stay."""
    rng = np.random.default_rng(seed)

    def jittered(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        x = np.asarray(leaf, float)
        moved = np.where(x == np.round(x), x, x * (1 + size * rng.uniform(-1, 1, x.shape)))
        return float(moved) if isinstance(leaf, float) else widen(moved)

    with float64():
        return jax.tree.map(jittered, tree) if size else tree
