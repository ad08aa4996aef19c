"""Many seeds of one run, as one solution."""

import contextlib
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import from_host
from jaxconvex.core.generators import FROZEN
from jaxconvex.core.trees import nbytes
from jaxconvex.problems.problem import Problem
from jaxconvex.running.chunk_program import as_keys
from jaxconvex.running.chunks import Runner
from jaxconvex.running.preparing import planned_length, prepare
from jaxconvex.running.solution import History, Solution


@from_host("under jit, vmap or grad, vmap learn over keys")
def trials(
    problem: Problem,
    method: Any,
    *,
    steps: int | None = None,
    n: int,
    key: Array,
    record_every: int | None = None,
    horizon: int | None = None,
) -> Solution:
    """Many runs, as one `Solution` with a leading axis. Run i is `learn` with `fold_in(key, i)`.

    It uses every core, device and host that JAX has, shows progress on a terminal, and can be
    interrupted.

    Args:
        problem: What to minimise.
        method: A method, or an optax optimiser as the update of `sgd`.
        steps: In each run.
        n: How many runs.
        key: From which their keys are made.
        record_every: Keep a `history` with a checkpoint after every so many steps.
        horizon: The planned length of a run, if these steps are only its first part.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2, [0.0, 1.0], 0.0)
    >>> jc.trials(problem, jc.sgd(0.1), steps=10, n=100, key=jax.random.key(0)).value.shape
    (100,)
    """
    n = arguments.count("n", n)
    method, steps, every = prepare(problem, method, steps, record_every)
    runner = Runner(problem, method, arguments.key(key))
    if hook := runner.found.noise.frozen:
        raise ValueError(f"the method's {hook} {FROZEN}: draw from oracle.key")
    horizon = planned_length(runner.found, method, steps, horizon, state=None)
    like = runner.found.state
    checkpoints = steps // every if every else 0
    devices.require_memory(
        f"the results of {n:,} trials",
        n * (1 + checkpoints) * (nbytes(like) + nbytes(problem.w0)),
        "ask for fewer trials or checkpoints, or use compare or verify, which keep no states",
    )
    recorded = np.arange(every, steps + 1, every) if every else np.zeros(0, int)
    stops = np.append(recorded, steps)

    distinct = n if runner.is_random else 1
    results = None
    done = 0
    with contextlib.closing(runner.paths(stops, distinct, horizon=horizon)) as source:
        for paths in source:
            chunk = _with_history(paths, checkpoints)
            if results is None:
                results = jax.tree.map(lambda a: np.empty((n, *a.shape[1:]), a.dtype), chunk)
            place = slice(done, done + len(chunk.value) if runner.is_random else n)
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
                whole[place] = part
            done += len(chunk.value)
    runs = jax.device_put(results)
    history = runs.history and runs.history._replace(
        method=as_keys(like.method, runs.history.method)
    )
    return runs._replace(state=as_keys(like, runs.state), history=history)


def _with_history(paths: Solution, checkpoints: int) -> Solution:
    """The last solution of each path, with the earlier ones as its history."""
    last = jax.tree.map(lambda a: a[:, -1], paths)
    if not checkpoints:
        return last
    history = History(paths.steps, paths.w, paths.value, paths.state.method)
    return last._replace(history=jax.tree.map(lambda a: a[:, :-1], history))
