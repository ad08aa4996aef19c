"""How many gradients a run asks the oracle for, in units of one row's gradient.

A step is traced with an oracle that marks each gradient. Most steps always pass the same marks, so
their cost is a formula and they run unchanged. The others are made to keep a count.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from jaxconvex.core.compiling import KEPT
from jaxconvex.core.control import for_reading
from jaxconvex.core.jaxprs import Term, bind, equations, interpret, opened
from jaxconvex.core.loops import Loop, switch
from jaxconvex.core.traced import type_of
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Method
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.wrappers import Wrapper
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem
from jaxconvex.running.reuse import run_type
from jaxconvex.running.solution import Solution

_MARK = "jaxconvex_gradients:"


class Cost(NamedTuple):
    """The gradients of `init`, and those of each step. None stands for a number that varies."""

    init: float | None
    step: float | None

    @classmethod
    def of(cls, problem: Problem, method: Method, key: Array) -> "Cost":
        """What tracing shows. A method that goes round the oracle pays for each step's rows."""
        leaves, structure = jax.tree.flatten((problem, method, key))
        read = _traced_cost.__wrapped__ if method.has_own_code else _traced_cost
        return read(structure, tuple(map(type_of, leaves)), jax.enable_x64.value)

    def watch(self, method: Method) -> Method:
        """The method, made to keep a count if no formula gives it."""
        return Counted(method) if None in self else method

    def read(self, runs: Solution) -> tuple[np.ndarray, Solution]:
        """The gradients that each run has used, and the runs without their count."""
        if self.init is not None and self.step is not None:
            return self.init + self.step * np.asarray(runs.steps, float), runs
        counts = []

        def uncounted(node: Any) -> Any:
            if not _is_count(node):
                return node
            counts.append(node.high * 2.0**32 + node.low)
            return node.inner

        state = jax.tree.map(uncounted, runs.state, is_leaf=_is_count)
        return counts[0], runs._replace(state=state)


@functools.lru_cache(maxsize=KEPT)
def _traced_cost(structure: Any, leaves: tuple[Any, ...], x64: bool) -> Cost:
    found = []

    def trace(problem: Problem, method: Method, key: Array, t: Array) -> None:
        run = run_type(problem).of(problem, method, t, key)
        drawn = run.draw_one_step(t)
        init, _ = _marked(run.method.init, run.start, run.oracle(t))
        step, _ = _marked(run.method.step, run.begin().method, run.oracle(t, drawn))
        each = _fixed_cost(step) if _marks(step) else _rows(problem, drawn)
        found.append(Cost(_fixed_cost(init), each))

    with for_reading():
        jax.eval_shape(trace, *jax.tree.unflatten(structure, leaves), np.int32(1))
    return found[0]


class Count(NamedTuple):
    """The inner method's state, and its gradients so far, as the two halves of 64 bits."""

    inner: PyTree
    low: Array
    high: Array


def _is_count(node: Any) -> bool:
    return isinstance(node, Count)


class Counted(Wrapper):
    """Counts the gradients in the branches that are taken, and in each turn of a loop."""

    def inner_state(self, state: Count) -> PyTree:
        return state.inner

    def init(self, w: PyTree, oracle: Oracle) -> Count:
        state, used = _counting(self.inner.init, w, oracle)
        return Count(state, low=used, high=jnp.uint32(0))

    def step(self, state: Count, oracle: Oracle) -> Count:
        inner, used = _counting(self.inner.step, state.inner, oracle)
        low = state.low + used
        has_wrapped = low < used
        return Count(inner, low, high=jnp.where(has_wrapped, state.high + 1, state.high))


class _MarkingGradients(Oracle):
    """Passes each question on to `asked`, and marks the value that comes with a gradient.

    The mark holds the number of rows, and `vmap` gives it an entry for each gradient.
    """

    asked: Any = None

    def _ask(self, w: PyTree, drawn: Drawn | None) -> tuple[Array, PyTree]:
        value, grad = self.asked._ask(w, drawn)
        return checkpoint_name(value, self._name(drawn)), grad

    def value(self, w: PyTree) -> Array:
        """A value is free, unless the step differentiates it."""

        def rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            return checkpoint_name(primals[0], name), tangents[0]

        name = self._name(self.drawn)
        watched = jax.custom_jvp(lambda value: value)
        watched.defjvp(rule)
        return watched(self.asked.value(w))

    def _name(self, drawn: Drawn | None) -> str:
        return f"{_MARK}{_rows(self.problem, drawn)}"


def _rows(problem: Problem, drawn: Drawn | None) -> float:
    """The rows in one gradient. No number of draws makes up a sampler's whole risk."""
    if drawn is not None:
        return len(jax.tree.leaves(drawn.items)[0])
    return math.inf if problem.sampler else max(problem.size, 1)


Hook = Callable[[PyTree, Oracle], PyTree]
"""A method's `init` or `step`."""


def _marked(hook: Hook, given: PyTree, oracle: Oracle) -> tuple[Any, PyTree]:
    """The jaxpr of a hook, which has no inputs, and the shapes of its result."""
    marking = _MarkingGradients(**vars(oracle), asked=oracle)
    return jax.make_jaxpr(lambda: hook(given, marking), return_shape=True)()


def _is_mark(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name == "name" and eqn.params["name"].startswith(_MARK)


def _marks(program: Any) -> list[core.JaxprEqn]:
    return list(filter(_is_mark, equations(program)))


def _fixed_cost(program: Any) -> float | None:
    """The gradients that a program asks for, or None if that depends on its inputs."""
    if any(_cost_of(mark) == math.inf for mark in _marks(program)):
        return math.inf
    costs = [_cost_of(eqn) for eqn in opened(program).eqns]
    return None if None in costs else sum(filter(None, costs))


def _cost_of(eqn: core.JaxprEqn) -> float | None:
    if _is_mark(eqn):
        rows = float(eqn.params["name"].removeprefix(_MARK))
        values: Any = eqn.outvars[0].aval
        return rows * values.size
    inside = [_fixed_cost(inner) for inner in core.jaxprs_in_params(eqn.params)]
    if None in inside:
        return None
    total = sum(filter(None, inside))
    if not total:
        return 0
    if eqn.primitive.name == "cond":
        return inside[0] if len(set(inside)) == 1 else None
    if eqn.primitive.name == "while":
        return None
    return total * eqn.params.get("length", 1)


def _counting(hook: Hook, given: PyTree, oracle: Oracle) -> tuple[PyTree, Array]:
    """A hook's result, and the gradients that it took to get there."""
    program, like = _marked(hook, given, oracle)
    results, used = _run(program)
    return jax.tree.unflatten(jax.tree.structure(like), results), used


Counting = tuple[list[Any], Array]
"""The outputs of a program or an equation, and the gradients that it used."""


def _run(program: Any, *values: Any) -> Counting:
    counts = [jnp.uint32(0)]

    def apply(eqn: core.JaxprEqn, inputs: tuple[Term, ...]) -> list[Any]:
        operands = [x.value for x in inputs]
        cost = _cost_of(eqn)
        if cost is None:
            results, used = _RULES.get(eqn.primitive.name, _call)(eqn, operands)
            counts.append(used)
            return results
        if cost:
            counts.append(jnp.uint32(cost))
        return bind(eqn, operands)

    results = interpret(program, values, apply, merge=False)
    return results, functools.reduce(jnp.add, counts)


def _call(eqn: core.JaxprEqn, operands: Sequence[Any]) -> Counting:
    (body,) = core.jaxprs_in_params(eqn.params)
    return _run(body, *operands)


def _cond(eqn: core.JaxprEqn, operands: Sequence[Any]) -> Counting:
    return switch(eqn, _run, operands[0], operands[1:])


def _scan(eqn: core.JaxprEqn, operands: Sequence[Any]) -> Counting:
    loop = Loop.of(eqn, operands)

    def step(used: Array, inputs: list[Any]) -> tuple[Array, list[Any]]:
        outputs, more = _run(loop.body, *inputs)
        return used + more, outputs

    used, outputs = loop.scan(step, jnp.uint32(0))
    return outputs, used


def _while(eqn: core.JaxprEqn, operands: Sequence[Any]) -> Counting:
    loop = Loop.of(eqn, operands)

    def tested(carry: list[Any], used: Array) -> tuple[Array, list[Any], Array]:
        (going,), more = _run(loop.test, *loop.test_constants, *carry)
        return going, carry, used + more

    def turn(state: tuple[Array, list[Any], Array]) -> tuple[Array, list[Any], Array]:
        going, before, used = state
        after, more = _run(loop.body, *loop.constants, *before)
        if jnp.ndim(going):  # Under `vmap`, the entries that are done wait for the others.
            after = [_where(going, new, old) for new, old in zip(after, before, strict=True)]
        return tested(after, used + more)

    start = tested(loop.carry, jnp.uint32(0))
    _, last, used = lax.while_loop(lambda state: jnp.any(state[0]), turn, start)
    return last, used


def _where(leading: Array, new: Array, old: Array) -> Array:
    mask = lax.broadcast_in_dim(leading, new.shape, tuple(range(leading.ndim)))
    return lax.select(mask, new, old)


_RULES = {"cond": _cond, "scan": _scan, "while": _while}
