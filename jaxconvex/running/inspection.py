"""What tracing a method on a problem shows: its meaning, its cost and its randomness."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxconvex.core.compiling import KEPT, Keyed
from jaxconvex.core.control import full_precision, standard_modes
from jaxconvex.core.devices import Target, tracing_for, without_mesh
from jaxconvex.core.fingerprints import fingerprint
from jaxconvex.core.jaxprs import equations, has_guarded_code
from jaxconvex.core.precision import is_switched
from jaxconvex.core.traced import type_of
from jaxconvex.core.trees import entries
from jaxconvex.methods.base import Method
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem
from jaxconvex.running import randomness
from jaxconvex.running.driver import Run
from jaxconvex.running.solution import State

_IN_PLACE = {"dynamic_update_slice": 1, "scatter": 2, "scatter-add": 2}
"""Primitives that touch only as many entries as this input has."""


@dataclasses.dataclass(frozen=True)
class Inspection:
    """A method as it runs on one problem.

    Attributes:
        meaning: Equal for methods that compute the same; None if they hold no code of the user's.
        state: The shapes and types of a run's state.
        work: About how many entries a step touches.
        footprint: About how many it writes. A matrix that all seeds read counts as work alone.
        branches: Whether a step has a branch that lanes, which take both sides, cannot afford.
        noise: Where its randomness comes from.
        closed_over: The traced values that the user's code closes over.
    """

    meaning: Hashable
    state: State
    work: int
    footprint: int
    branches: bool = False
    noise: randomness.Noise = dataclasses.field(default_factory=randomness.Noise)
    closed_over: tuple[Array, ...] = ()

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
    problem, method, seed = jax.tree.unflatten(structure, leaves)
    counter = jax.ShapeDtypeStruct((), jnp.int32)
    has_fast_blocks = []

    def begin(seed: Array | None, problem: Problem, method: Method, horizon: Array) -> Any:
        run = Run.of(problem, method, horizon, seed)
        has_fast_blocks.append(run.method.fast_blocks(problem, in_lanes=False) is not None)
        return run.begin()

    def draw(seed: Array | None, problem: Problem, method: Method, t: Array) -> Drawn | None:
        return jax.tree.map(lambda a: a[0], Run.of(problem, method, t, seed)._draw(t, 1))

    def step(seed: Array | None, state: State, problem: Problem, method: Method, drawn: Any) -> Any:
        run = Run.of(problem, method, state.horizon, seed)
        inner = run.method.step(state.method, run.oracle(state.t + 1, drawn))
        _check_kept(state.method, inner)
        return inner

    def answer(seed: Array | None, state: State, problem: Problem, method: Method) -> Any:
        run = Run.of(problem, method, state.horizon, seed)
        return run.method.answer(state.method, run.oracle(state.t))

    target = Target("cpu", plain=True)
    with standard_modes(), without_mesh(), full_precision(), tracing_for(target):
        first, state = jax.make_jaxpr(begin, return_shape=True)(seed, problem, method, counter)
        if not method.has_own_code and (method.stopping or has_fast_blocks[0]):
            work = _work_by_rows(problem, method, state)
            return Inspection(None, state, work, footprint=work)
        drawn = jax.eval_shape(draw, seed, problem, method, counter)
        each = jax.make_jaxpr(step)(seed, state, problem, method, drawn)
        last = jax.make_jaxpr(answer)(seed, state, problem, method)
        meaning: Any = None
        if method.has_own_code:
            types = jax.tree.structure(state), type(method), method.sampling
            meaning = fingerprint(first, each, last), *types

    always, heaviest = _work(each), max(map(_work, _branches(each)), default=0)
    work, footprint = always, _work(each, with_terms=False)
    if has_fast_blocks[0]:
        work = footprint = _work_by_rows(problem, method, state)
    constants = [*first.consts, *each.consts, *last.consts]
    return Inspection(
        meaning=meaning,
        state=state,
        work=work,
        footprint=footprint,
        branches=has_guarded_code(each) or heaviest > 16 * always + 4096,
        noise=randomness.trace_noise(first, each, last, seeded=seed is not None),
        closed_over=tuple(c for c in constants if isinstance(c, jax.core.Tracer)),
    )


def _check_kept(before: Any, after: Any) -> None:
    shapes = [jax.tree.map(jnp.shape, state) for state in (before, after)]
    structures = {jax.tree.structure(before), jax.tree.structure(after)}
    if len(structures) > 1 or shapes[0] != shapes[1]:
        raise TypeError(
            f"a step must return a state shaped like the one from init, {shapes[0]}, "
            f"got {shapes[1]}"
        )


def _work_by_rows(problem: Problem, method: Method, state: State) -> int:
    d, linear = entries(problem.w0), problem.source.linear
    if method.sampling is None:
        return 2 * (max(entries(problem.data), entries(problem.args), d) + entries(state))
    return 4 * method.sampling.batch * (linear.rows.typical if linear else d)


def _work(program: Any, with_terms: bool = True) -> int:
    """About how many entries a program touches. Of a branch, only the lightest side counts.

    A product of matrices counts its terms, or without `with_terms` only its result.
    """
    total = 0
    for eqn in getattr(program, "jaxpr", program).eqns:
        name = eqn.primitive.name
        inside = [_work(inner, with_terms) for inner in core.jaxprs_in_params(eqn.params)]
        if name in _IN_PLACE:
            total += eqn.invars[_IN_PLACE[name]].aval.size
        elif name == "cond":
            total += min(inside)
        elif inside:
            total += sum(inside) * eqn.params.get("length", 8 if name == "while" else 1)
        elif name == "dot_general" and with_terms:
            (summed, _), _ = eqn.params["dimension_numbers"]
            terms = math.prod(eqn.invars[0].aval.shape[axis] for axis in summed)
            total += terms * eqn.outvars[0].aval.size
        elif name != "optimization_barrier":
            total += sum(getattr(v.aval, "size", 0) for v in eqn.outvars)
    return total


def _branches(program: Any) -> list[Any]:
    conds = (eqn for eqn in equations(program) if eqn.primitive.name == "cond")
    return [branch for eqn in conds for branch in eqn.params["branches"]]
