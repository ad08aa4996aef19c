"""Choosing a constant step size by cross-validation."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.compiling import Keyed, Static, compiled, from_host
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.gradient import sgd
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import Finite
from jaxconvex.running import calls
from jaxconvex.running.inspection import inspect
from jaxconvex.running.preparing import prepare
from jaxconvex.running.solution import Solution

__all__ = ["StepChoice", "choose_step"]

_SHRINKS = 30
"""How many times a diverging step is quartered: to 1e-18 of its size."""


@dataclasses.dataclass(frozen=True)
class StepChoice:
    """The answer of `choose_step`.

    Attributes:
        step: The step size of `solution`.
        risks: Each candidate's held-out risk, which is infinite if it diverged.
        shrunk_from: The steps that diverged on the whole problem before this one did not.
        solution: The run on the whole problem.
    """

    step: float
    risks: dict[float, float]
    shrunk_from: tuple[float, ...]
    solution: Solution = dataclasses.field(repr=False)


@from_host()
def choose_step(
    problem: Problem,
    method: Callable[[Any], Method] = sgd,
    *,
    steps: int,
    key: Array,
    candidates: Sequence[float] | None = None,
    folds: int = 3,
    rows: int = 3000,
) -> StepChoice:
    """Cross-validate step sizes on a subsample, then run the best, shrinking it while it diverges.

    Args:
        problem: One with rows, dense or sparse, and any loss.
        method: A function from a step size to a method, such as `sgd` or `gd` itself.
        steps: In each run.
        key: For the subsample and the runs.
        candidates: By default 1e-6 to 100, two for each power of ten.
        folds: Into how many parts the subsample is split.
        rows: The most rows in the subsample.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2, np.ones(6), 0.0)
    >>> key = jax.random.key(0)
    >>> jc.choose_step(problem, jc.gd, steps=20, key=key, candidates=[0.01, 0.5, 2.0]).step
    0.5
    """
    if not callable(method):
        raise TypeError("method must be a function of the step size: pass sgd, not sgd()")
    if candidates is None:
        candidates = np.logspace(-6, 2, 17).tolist()
    sizes = sorted({arguments.positive("a candidate", size) for size in np.ravel(candidates)})
    if not sizes:
        raise ValueError("candidates is empty")
    key = arguments.key(key)
    example, steps, _ = prepare(problem, method(sizes[0]), steps)
    if not isinstance(problem.source, Finite):
        raise ValueError("choose_step needs a problem with rows to hold out")
    index, weights = _subsample(problem, key, arguments.count("rows", rows))
    if not 2 <= arguments.count("folds", folds) <= len(index):
        raise ValueError(f"folds must be from 2 to the {len(index)} rows to split, got {folds}")

    # Folds differ in their weights alone, so they share one compiled program.
    sample = problem.source.subset(index)
    make = Keyed(Static(method), (method, inspect(problem, example, key).meaning))
    linear = problem.source.linear
    risks = np.zeros(len(sizes))
    for fold in range(int(folds)):
        is_held = np.arange(len(index)) % folds == fold
        train = problem._replace(source=sample.reweighted(np.where(is_held, 0, weights)))
        test = problem._replace(source=sample.reweighted(np.where(is_held, weights, 0)))
        if linear and linear.rows.is_sparse:
            # Side by side, every step of every run would visit every column.
            runs = (_held_out_risk(method(size), steps, train, test, key) for size in sizes)
            found = jnp.array(list(runs))
        else:
            found = _side_by_side(make, Static(steps), train, test, jnp.array(sizes), key)
        held_weight = weights[is_held].sum()
        risks += np.asarray(found) * held_weight / weights.sum()

    scores = dict(zip(sizes, risks.tolist(), strict=True))
    step = sizes[np.argmin(risks)]
    diverged: list[float] = []
    for _ in range(_SHRINKS + 1):
        run = calls.learn(problem, method(step), steps=steps, key=key)
        if run.status != Status.DIVERGED:
            return StepChoice(step, scores, tuple(diverged), run)
        diverged.append(step)
        step /= 4
    raise ValueError(f"even a step of {diverged[-1]:.1g} diverges: check the loss and its gradient")


def _subsample(problem: Problem, key: Array, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of some rows that have weight, in a random order, and their weights."""
    weights = np.ones(problem.size)
    if problem.weights is not None:
        weights = np.asarray(problem.weights)
    seed = np.asarray(jax.random.key_data(key))
    shuffled = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    index = shuffled[:most]
    return index, weights[index]


def _held_out_risk(method: Method, steps: int, train: Problem, test: Problem, key: Array) -> Array:
    run = calls.learn(train, method, steps=steps, key=key)
    value = test.risk(run.w)
    is_sound = (run.status != Status.DIVERGED) & jnp.isfinite(value)
    return jnp.where(is_sound, value, jnp.inf)


@compiled
def _side_by_side(
    make: Keyed, steps: Static, train: Problem, test: Problem, sizes: Array, key: Array
) -> Array:
    def risk(size: Array) -> Array:
        return _held_out_risk(make.value.value(size), steps.value, train, test, key)

    return jax.vmap(risk)(sizes)
