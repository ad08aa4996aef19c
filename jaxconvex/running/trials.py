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
from jaxconvex.running.chunk_program import as_keys, as_words
from jaxconvex.running.chunks import Runner
from jaxconvex.running.preparing import checked_state, planned_length, prepare
from jaxconvex.running.solution import History, Solution, State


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
    state: State | None = None,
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
        horizon: The full length T of runs that are made in pieces. By default it is that of the
            `state`, or else `steps`.
        state: The `state` of earlier trials, to continue them with the same key. From that of one
            run, all `n` trials go on.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2, [0.0, 1.0], 0.0)
    >>> jc.trials(problem, jc.sgd(0.1), steps=10, n=100, key=jax.random.key(0)).value.shape
    (100,)
    """
    n = arguments.count("n", n)
    method, steps, every = prepare(problem, method, steps, record_every)
    runner = Runner(problem, method, arguments.key(key))
    if hook := runner.found.noise.frozen:
        raise ValueError(f"the method's {hook} {FROZEN}: draw from oracle.key")
    states = None if state is None else _checked_states(runner, state, n, steps)
    horizon = int(
        planned_length(runner.found, method, steps, horizon, states and _furthest(states))
    )
    like = runner.found.state
    checkpoints = steps // every if every else 0
    devices.require_memory(
        f"the results of {n:,} trials",
        n * (1 + checkpoints) * (nbytes(like) + nbytes(problem.w0)),
        "ask for fewer trials or checkpoints, or use compare or verify, which keep no states",
    )
    recorded = np.arange(every, steps + 1, every) if every else np.zeros(0, int)
    stops = np.append(recorded, steps)

    differ = runner.is_random or (states is not None and not _are_equal(states))
    results = None
    done = 0
    source = runner.paths(stops, n if differ else 1, horizon=horizon, states=states)
    with contextlib.closing(source):
        for paths in source:
            chunk = _with_history(paths, checkpoints)
            if results is None:
                results = jax.tree.map(lambda a: np.empty((n, *a.shape[1:]), a.dtype), chunk)
            place = slice(done, done + len(chunk.value) if differ else n)
            for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
                whole[place] = part
            done += len(chunk.value)
    runs = jax.device_put(results)
    history = runs.history and runs.history._replace(
        method=as_keys(like.method, runs.history.method)
    )
    return runs._replace(state=as_keys(like, runs.state), history=history)


def _checked_states(runner: Runner, state: Any, n: int, steps: int) -> State:
    """A caller's state as one for each trial, in NumPy arrays, with any key as its words."""
    found, method = runner.found, runner.method
    counts = np.shape(state.t) if isinstance(state, State) else ()
    if counts not in ((), (n,)):
        held = " x ".join(f"{count:,}" for count in counts)
        raise ValueError(f"state holds {held} trials, but n is {n:,}")
    state = checked_state(found, method, state, steps, of_trials=bool(counts))
    states = jax.tree.map(np.asarray, as_words(state))
    if not counts:
        return jax.tree.map(lambda a: np.broadcast_to(a, (n, *a.shape)), states)
    if np.ptp(states.horizon) or (np.ptp(states.t) and not method.stopping):
        raise ValueError("the trials in state must have taken the same steps, to the same horizon")
    return states


def _furthest(states: State) -> State:
    """The counters of the trial that has taken most steps."""
    return State(None, states.t.max(), states.horizon[0])


def _are_equal(states: State) -> bool:
    return all((leaf == leaf[:1]).all() for leaf in jax.tree.leaves(states))


def _with_history(paths: Solution, checkpoints: int) -> Solution:
    """The last solution of each path, with the earlier ones as its history."""
    last = jax.tree.map(lambda a: a[:, -1], paths)
    if not checkpoints:
        return last
    history = History(paths.steps, paths.w, paths.value, paths.state.method)
    return last._replace(history=jax.tree.map(lambda a: a[:, :-1], history))
