"""What tracing a method on a problem shows: its meaning, its cost and its randomness."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxconvex.core import randomness
from jaxconvex.core.compiling import KEPT, Keyed
from jaxconvex.core.control import RARELY, for_reading
from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.generators import Watch
from jaxconvex.core.jaxprs import equations, has_guarded_code, opened
from jaxconvex.core.precision import is_switched
from jaxconvex.core.traced import type_of
from jaxconvex.core.trees import entries
from jaxconvex.methods.base import Method
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import READS_DISTANCE, Problem
from jaxconvex.running import counters
from jaxconvex.running.counters import Counter
from jaxconvex.running.driver import Run
from jaxconvex.running.horizons import counts_down
from jaxconvex.running.reuse import run_type
from jaxconvex.running.solution import State

_IN_PLACE = {"dynamic_update_slice": 1, "scatter": 2, "scatter-add": 2}
"""Primitives that touch only as many entries as this input has."""


@dataclasses.dataclass(frozen=True)
class Inspection:
    """A method as it runs on one problem.

    Attributes:
        meaning: Equal for methods that compute the same; None if they hold no code of the user's.
        like: The problem, the method and the seed, with shapes in place of arrays.
        state: The shapes and types of a run's state.
        work: About how many entries a step touches.
        footprint: About how many it writes. A matrix that all seeds read counts as work alone.
        branches: Whether a step has a branch that lanes, which take both sides, cannot afford.
        is_guarded: Whether a branch guards code that may raise or hang, which rules out lanes.
        noise: Where its randomness comes from.
        closed_over: The traced values that the user's code closes over.
        hooks: For a user's code, the jaxprs of `init`, `step` and the answer.
    """

    meaning: Hashable
    like: tuple[Problem, Method, Any]
    state: State
    work: int
    footprint: int
    branches: bool = False
    is_guarded: bool = False
    noise: randomness.Noise = dataclasses.field(default_factory=randomness.Noise)
    closed_over: tuple[Array, ...] = ()
    hooks: tuple[core.ClosedJaxpr, ...] = ()

    @functools.cached_property
    def counts_down(self) -> bool:
        """Whether its steps depend on how many are left."""
        return counts_down(*self.like)

    @property
    def reads_distance(self) -> bool:
        """Whether a user's code reads `problem.distance`."""
        made = (eqn for hook in self.hooks for eqn in equations(hook))
        return any(eqn.params.get("name") == READS_DISTANCE for eqn in made)

    def keyed(self, method: Method) -> Keyed:
        """The method as an argument of a compiled program."""
        return Keyed(method, self.meaning or jax.tree.structure(method))


def inspect(problem: Problem, method: Method, seed: Array | None) -> Inspection:
    """A user's code is traced anew at every call, since a global that it reads may have changed."""
    leaves, structure = jax.tree.flatten((problem, method, seed))
    read = _inspect.__wrapped__ if method.has_own_code else _inspect
    return read(structure, tuple(map(type_of, leaves)), jax.enable_x64.value, is_switched())


@functools.lru_cache(maxsize=KEPT)
def _inspect(structure: Any, leaves: tuple[Any, ...], x64: bool, switched: bool) -> Inspection:
    problem, method, seed = like = jax.tree.unflatten(structure, leaves)
    counter = jax.ShapeDtypeStruct((), jnp.int32)
    kind = run_type(problem) if method.has_own_code else Run
    has_fast_blocks = []

    def begin(seed: Array | None, problem: Problem, method: Method, horizon: Array) -> Any:
        run = kind.of(problem, method, horizon, seed)
        has_fast_blocks.append(run.method.fast_blocks(problem, in_lanes=False) is not None)
        return run.begin()

    def draw(seed: Array | None, problem: Problem, method: Method, t: Array) -> Drawn | None:
        return kind.of(problem, method, t, seed).draw_one_step(t)

    def step(seed: Array | None, state: State, problem: Problem, method: Method, drawn: Any) -> Any:
        run = kind.of(problem, method, state.horizon, seed)
        inner = run.method.step(state.method, run.oracle(state.t + 1, drawn))
        _check_kept(state.method, inner)
        return inner

    def answer(seed: Array | None, state: State, problem: Problem, method: Method) -> Any:
        run = kind.of(problem, method, state.horizon, seed)
        return run.method.answer(state.method, run.oracle(state.t))

    watch = Watch(method if method.has_own_code else None)

    with for_reading():
        (first, state), init_draws = watch.trace(begin, seed, problem, method, counter)
        if not method.has_own_code and method.solves_for_answer:
            work = 64 * _work_by_rows(problem, method, state)
            is_guarded = problem.source.is_guarded
            # An idle lane would cost a whole solve.
            return Inspection(None, like, state, work, work, branches=True, is_guarded=is_guarded)
        if not method.has_own_code and (method.stopping or has_fast_blocks[0]):
            work = _work_by_rows(problem, method, state)
            return Inspection(
                None, like, state, work, footprint=work, is_guarded=problem.source.is_guarded
            )
        drawn = jax.eval_shape(draw, seed, problem, method, counter)
        (each, _), step_draws = watch.trace(step, seed, state, problem, method, drawn)
        (last, _), answer_draws = watch.trace(answer, seed, state, problem, method)
        meaning: Any = None
        if method.has_own_code:
            types = jax.tree.structure(state), type(method), method.sampling
            meaning = fingerprint(first, each, last), *types

    noise = randomness.trace_noise(first, each, last, seeded=seed is not None)
    if step_draws:
        noise.frozen = "step"
    elif init_draws:
        noise.frozen = "init"
    elif answer_draws:
        noise.frozen = "output"
    always = _work(each)
    heaviest = max(map(_work, _branches(each)), default=0)
    work, footprint = always, _work(each, with_terms=False)
    if has_fast_blocks[0]:
        work = footprint = _work_by_rows(problem, method, state)
    constants = [*first.consts, *each.consts, *last.consts]
    return Inspection(
        meaning=meaning,
        like=like,
        state=state,
        work=work,
        footprint=footprint,
        branches=heaviest > 16 * always + 4096,
        is_guarded=has_guarded_code(each) or problem.source.is_guarded,
        noise=noise,
        closed_over=tuple(c for c in constants if isinstance(c, jax.core.Tracer)),
        hooks=(first, each, last) if method.has_own_code else (),
    )


def refuse_overflow(found: Inspection, operands: tuple[Any, ...], horizon: int, end: int) -> None:
    """Raise if an integer of the user's code would wrap round within `end` steps.

    Args:
        operands: The seed, the problem and the method that were inspected.
    """
    if not found.hooks:
        return
    begin, step, answer = found.hooks
    key, problem, method = operands
    seed = _counters_of(key)
    fixed = _counters_of((problem, method))
    length = Counter.of(horizon)

    def run(hook: Any, state: list[Counter], t: np.ndarray) -> list[Counter]:
        return counters.run(hook, [*seed, *state, Counter(t), length, *fixed])

    def stepped(state: list[Counter], steps: np.ndarray) -> list[Counter]:
        return run(step, state, steps - 1)

    *first, _t, _horizon = counters.run(begin, [*seed, *fixed, length])
    counters.refuse_overflow(first, stepped, functools.partial(run, answer), end)


def _counters_of(tree: Any) -> list[Counter]:
    return [Counter.of(leaf) for leaf in jax.tree.leaves(tree)]


def _check_kept(before: Any, after: Any) -> None:
    shapes = [jax.tree.map(jnp.shape, state) for state in (before, after)]
    structures = {jax.tree.structure(before), jax.tree.structure(after)}
    if len(structures) > 1 or shapes[0] != shapes[1]:
        raise TypeError(
            f"a step must return a state shaped like the one from init, {shapes[0]}, "
            f"got {shapes[1]}"
        )


def _work_by_rows(problem: Problem, method: Method, state: State) -> int:
    """About how many entries a step touches, from the sizes alone."""
    d = entries(problem.w0)
    if method.sampling is None:
        read = max(entries(problem.data), entries(problem.args), d)
        return 2 * (read + entries(state))
    linear = problem.source.linear
    row = linear.rows.typical if linear else d
    return 4 * method.sampling.batch * row


def _work(program: Any, with_terms: bool = True) -> int:
    """About how many entries a program touches. Of a branch, only the lightest side counts.

    A product of matrices counts its terms, or without `with_terms` only its result.
    """
    total = 0
    eqn: Any
    for eqn in opened(program).eqns:
        name = eqn.primitive.name
        inside = [_work(inner, with_terms) for inner in core.jaxprs_in_params(eqn.params)]
        if name in _IN_PLACE:
            total += eqn.invars[_IN_PLACE[name]].aval.size
        elif name == "cond":
            total += min(inside)
        elif inside:
            turns = 8 if name == "while" else eqn.params.get("length", 1)
            total += turns * sum(inside)
        elif name == "dot_general" and with_terms:
            (summed, _), _ = eqn.params["dimension_numbers"]
            terms = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
            total += terms * eqn.outvars[0].aval.size
        elif name != "optimization_barrier":
            total += sum(getattr(v.aval, "size", 0) for v in eqn.outvars)
    return total


def _branches(program: Any) -> list[Any]:
    """Those that lanes would always take, which leaves out the ones from `rarely`."""
    conds = (eqn for eqn in equations(program) if eqn.primitive.name == "cond")
    conds = (eqn for eqn in conds if RARELY not in str(eqn.source_info.name_stack))
    return [branch for eqn in conds for branch in eqn.params["branches"]]
