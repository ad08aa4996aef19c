"""The traced program that advances one chunk of trials. `chunks` compiles and calls it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxconvex.core import arguments
from jaxconvex.core.compiling import Keyed, Static
from jaxconvex.core.trees import PyTree, select
from jaxconvex.problems.problem import Problem
from jaxconvex.running.driver import Run, scan_checkpoints
from jaxconvex.running.layout import Layout
from jaxconvex.running.solution import Solution, State

TRIALS = "trials"
"""The name of the axis along which trials are split among devices."""


class Shared(NamedTuple):
    """What is the same in every call. See `Runner` for `by_value` and `anchor`.

    Attributes:
        resumes: Whether the runs begin from a caller's states.
    """

    problem: Problem
    method: Keyed
    key: Array
    horizon: ArrayLike
    by_value: bool
    anchor: PyTree
    resumes: Static


class Leg(NamedTuple):
    """The part of a chunk's way that one call takes.

    Attributes:
        start: The number of the chunk's first trial.
        wanted: How many of its trials are to be run.
        gaps: The steps to take before each solution.
        is_first: Whether the runs begin here, so that the given states are blanks or a caller's.
    """

    start: ArrayLike
    wanted: ArrayLike
    gaps: ArrayLike
    is_first: ArrayLike


def advance_chunk(
    layout: Layout, mesh: Static, shared: Shared, leg: Leg, states: State
) -> tuple[Solution, State]:
    """One call on all devices: solutions with axes of trials and stops, and the last states."""
    index = jnp.arange(len(states.t), dtype=jnp.int32)
    if mesh.value is None:
        return _on_one_device(layout, index, states, shared, leg)
    split, whole = PartitionSpec(TRIALS), PartitionSpec()
    sharded = jax.shard_map(
        functools.partial(_on_one_device, layout),
        mesh=mesh.value,
        in_specs=(split, split, whole, whole),
        out_specs=split,
        check_vma=False,
    )
    results = sharded(index, states, shared, leg)
    return lax.with_sharding_constraint(results, NamedSharding(mesh.value, whole))


def _on_one_device(
    layout: Layout, index: Array, states: State, shared: Shared, leg: Leg
) -> tuple[Solution, State]:
    run = Run.of(shared.problem, shared.method.value, shared.horizon, None)
    side_by_side = len(index) if layout.in_lanes else 1
    seed_of = functools.partial(jax.random.fold_in, shared.key)
    seeds = _map(seed_of, side_by_side, leg.start + index)

    def begin(seed: Array, given: State) -> tuple[State, State]:
        own = run._replace(seed=seed)
        first = opening = own.begin()
        if shared.resumes.value:
            opening = own.resume(as_keys(first, given)._replace(horizon=run.horizon))
        current = select(jnp.asarray(leg.is_first), as_words(opening), given)
        return first, as_keys(first, current)

    def advance_in_lanes(states: State, steps: Array) -> State:
        # The lanes share their counter, so that schedules are computed once.
        together = State(states.method, states.t[0], run.horizon)
        moved = run._replace(seed=seeds, in_lanes=True).advance(together, steps)
        return states._replace(method=moved.method, t=jnp.full_like(states.t, moved.t))

    def advance_one(seed: Array, state: State, steps: Array) -> State:
        return run._replace(seed=seed).advance(state, steps)

    def advance_in_turn(states: State, steps: Array) -> State:
        steps_of_each = jnp.where(index < leg.wanted, steps, 0)
        return _map(advance_one, 1, seeds, states, steps_of_each)

    def finish_path(seed: Array, path: State, first: State) -> Solution:
        drawn = run.problem.risk_draws(seed)

        def finish(state: State) -> Solution:
            return as_words(run._replace(seed=seed).finish(state, first, shared.by_value, drawn))

        solutions = lax.map(finish, path)
        if shared.anchor is None:
            return solutions
        at_anchor = run.problem.mean_loss(shared.anchor, drawn)
        return solutions._replace(value=solutions.value - at_anchor)

    firsts, states = _map(begin, side_by_side, seeds, states)
    advance = advance_in_lanes if layout.in_lanes else advance_in_turn
    states, by_stop = scan_checkpoints(advance, lambda states: states, states, leg.gaps)
    paths = jax.tree.map(lambda a: jnp.swapaxes(a, 0, 1), by_stop)
    return _map(finish_path, layout.risks_at_once, seeds, paths, firsts), as_words(states)


def _map(f: Callable[..., PyTree], at_once: int, *args: PyTree) -> PyTree:
    """`f` along the leading axis. One at a time there is no `vmap`, so a branch stays a branch."""
    if at_once == len(args[0]) > 1:
        return jax.vmap(f)(*args)
    batch_size = at_once if at_once > 1 else None
    return lax.map(lambda each: f(*each), args, batch_size=batch_size)


def as_words(tree: PyTree) -> PyTree:
    """A tree with each random key as its integers, which NumPy can hold."""

    def words(leaf: Array) -> Array:
        return jax.random.key_data(leaf) if arguments.is_key(leaf) else leaf

    return jax.tree.map(words, tree)


def as_keys(like: PyTree, words: PyTree) -> PyTree:
    """A tree with its keys typed again."""

    def restore(like: Any, leaf: Array) -> Array:
        if not arguments.is_key(like):
            return leaf
        return jax.random.wrap_key_data(leaf, dtype=like.dtype)

    return jax.tree.map(restore, like, words)
