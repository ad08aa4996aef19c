"""Choosing a constant step size by cross-validation."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.gradient import sgd
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem, distribution
from jaxconvex.problems.rows import SparseRows
from jaxconvex.running import calls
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
        method: A function from a step size to a method, such as `sgd` or `gd` itself.
        candidates: By default 1e-6 to 100, two for each power of ten. They run side by side.
        rows: The most rows in the subsample.
    """
    if not callable(method):
        raise TypeError("method must be a function of the step size: pass sgd, not sgd()")
    if arguments.is_traced((problem, key)):
        raise TypeError("choose_step runs from the host, outside jit, vmap and grad")
    given = np.logspace(-6, 2, 17) if candidates is None else np.ravel(candidates)
    sizes = sorted({arguments.positive("a candidate", size) for size in given})
    if not sizes:
        raise ValueError("candidates is empty")
    steps, key = calls.prepare(problem, method(sizes[0]), steps, None)[2], calls.as_key(key)
    if not problem.size:
        raise ValueError("choose_step needs a problem with rows to hold out")
    weights = np.ones(problem.size) if problem.weights is None else np.asarray(problem.weights)
    shuffler = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    index = shuffler.permutation(np.flatnonzero(weights))[: arguments.count("rows", rows)]
    if not 2 <= arguments.count("folds", folds) <= len(index):
        raise ValueError(f"folds must be from 2 to the {len(index)} rows to split, got {folds}")

    # Folds differ in their weights alone, so they share one compiled program.
    sample, risks = _subsample(problem, index), np.zeros(len(sizes))
    for fold in range(int(folds)):
        held = np.arange(len(index)) % folds == fold
        train, test = (distribution(weights[index] * part, len(index)) for part in (~held, held))
        found = _held_out(method, steps, sample._replace(**train), test, jnp.array(sizes), key)
        risks += np.asarray(found) * weights[index][held].sum() / weights[index].sum()

    tried = [sizes[np.argmin(risks)] / 4**i for i in range(_SHRINKS + 1)]
    for i, step in enumerate(tried):
        run = calls.learn(problem, method(step), steps=steps, key=key)
        if run.status != Status.DIVERGED:
            scores = dict(zip(sizes, risks.tolist(), strict=True))
            return StepChoice(step, scores, tuple(tried[:i]), run)
    raise ValueError(f"even a step of {tried[-1]:.1g} diverges: check the loss and its gradient")


@jax.jit(static_argnums=(0, 1))
def _held_out(
    method: Any, steps: int, train: Problem, test: Any, sizes: Array, key: Array
) -> Array:
    def risk(size: Array) -> Array:
        run = calls.learn(train, method(size), steps=steps, key=key)
        value = train._replace(**test).risk(run.w)
        return jnp.where((run.status != Status.DIVERGED) & jnp.isfinite(value), value, jnp.inf)

    return jax.vmap(risk)(sizes)


def _subsample(problem: Problem, index: np.ndarray) -> Problem:
    if not isinstance(problem, LinearProblem):
        return problem._with_rows(jax.tree.map(lambda a: np.asarray(a)[index], problem.data))
    if isinstance(x := problem.x, SparseRows):
        from scipy import sparse

        x = sparse.csr_array(tuple(map(np.array, (x.values, x.columns, x.starts))), x.shape)
    else:
        x = np.asarray(x)
    # The rows already hold the intercept's column.
    return problem._replace(intercept=False)._with_rows((x[index], np.asarray(problem.y)[index]))
