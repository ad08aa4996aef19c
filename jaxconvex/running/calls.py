"""The pure entry points: check the arguments, then run the driver under `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Penalty
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.methods.ellipsoid import Ellipsoid
from jaxconvex.methods.perceptron import Duel
from jaxconvex.problems.problem import Problem
from jaxconvex.running import driver
from jaxconvex.running.solution import Solution, State


def learn(
    problem: Problem,
    method: Any,
    *,
    steps: Any = None,
    key: Array | None = None,
    state: State | None = None,
    record_every: int | None = None,
) -> Solution:
    """Run a method on a problem. It works under `jit`, `vmap` and, for gradient methods, `grad`.

    Args:
        method: A method, or an optax optimiser as the update of `sgd`.
        steps: How many to take. A method that stops has a default, and takes a traced budget.
        key: Needed when rows are drawn at random. The rows of step t depend on it and t alone.
        state: An earlier solution's `state`, to continue that run.
        record_every: Keep a `history` with a checkpoint after every so many steps.
    """
    method, plan, budget = prepare(problem, method, steps, record_every)
    return solve(
        plan,
        problem,
        method,
        checked_state(problem, method, state),
        _key(problem, method, key),
        budget,
    )


def minimize(
    f: Callable[..., Array],
    w0: PyTree,
    method: Any,
    *,
    steps: Any = None,
    domain: sets.ConvexSet | None = None,
    constraints: Any = (),
    penalty: Penalty | None = None,
    args: tuple[Any, ...] = (),
    state: State | None = None,
    record_every: int | None = None,
) -> Solution:
    """Minimise `f(w, *args) + penalty(w)` over a domain. The other arguments are `learn`'s.

    `constraints`, for the ellipsoid method, is a function g with g(w) <= 0, a set, a
    `SeparationOracle`, or a list of these. Functions that accept `args` are given them.

    >>> from jaxconvex.methods.ellipsoid import ellipsoid
    >>> round(float(minimize(lambda w: abs(w - 3), 0.0, ellipsoid(10.0, 1e-4)).w), 3)
    3.0
    """
    if not callable(f):
        raise TypeError(f"f must be a function, got {f!r}")
    problem = Problem._plain(f, w0, args, domain, penalty, constraints)
    schedule = getattr(method, "schedule", None)
    if isinstance(schedule, schedules.Theory | schedules.InverseSmoothness):
        problem._derive()
    return learn(problem, method, steps=steps, state=state, record_every=record_every)


def find_point(
    constraints: Any,
    w0: PyTree,
    method: Method,
    *,
    steps: Any = None,
    args: tuple[Any, ...] = (),
    state: State | None = None,
    record_every: int | None = None,
) -> Solution:
    """Find a point that meets the `constraints` of `minimize`, by the ellipsoid method."""
    if not isinstance(method, Ellipsoid):
        raise TypeError("find_point needs an ellipsoid(...) as its method")
    problem = Problem._plain(None, w0, args, None, None, constraints)
    return learn(problem, method, steps=steps, state=state, record_every=record_every)


def perceptron_against(
    adversary: Callable[[Array, Array], tuple[Array, Array]],
    w0: Array,
    *,
    steps: int,
    state: State | None = None,
    record_every: int | None = None,
) -> Solution:
    """Run the online perceptron on `adversary(w, t) -> (x, y)`, for t = 1, 2, ..."""
    problem = Problem._plain(None, w0, (), None, None, ())
    return learn(problem, Duel(adversary), steps=steps, state=state, record_every=record_every)


def prepare(
    problem: Problem, method: Any, steps: Any, record_every: int | None
) -> tuple[Method, driver.Plan, Any]:
    """The checked method, what is compiled in, and the number of steps."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, got {problem!r}; for a function use minimize")
    if not jax.enable_x64.value and any(
        isinstance(leaf, jax.Array) and leaf.dtype == jnp.float64
        for leaf in jax.tree.leaves(problem)
    ):
        raise ValueError("this problem holds float64 arrays: run it inside jax.enable_x64()")
    method = as_method(method, problem)
    method.check(problem)
    if problem.sampler and method.sampling and method.sampling.order != "independent":
        raise ValueError(f"a sampler has no rows to take in {method.sampling.order} order")
    steps = method.budget(problem) if steps is None else steps
    traced_budget = method.stops and record_every is None
    if not (traced_budget and arguments.is_traced(steps)):
        steps = arguments.count("steps", steps)
    if record_every is not None and arguments.count("record_every", record_every) > steps:
        raise ValueError(f"record_every must be at most steps = {steps}, got {record_every}")
    every = None if record_every is None else int(record_every)
    return method, driver.Plan(None if traced_budget else steps, every), steps


def checked_state(problem: Problem, method: Method, state: Any) -> State | None:
    """Refuse a state whose parts or shapes are not those of this method on this problem."""
    if state is not None:
        if not isinstance(state, State):
            raise TypeError(f"state must be a solution's .state, got {type(state).__name__}")
        if _layout(state_shape(problem, method)) != _layout(state):
            raise ValueError("state comes from another method, or from a w of another shape")
    return state


def as_key(key: Any) -> Array:
    """One typed key, from one of either kind."""
    if getattr(key, "dtype", None) == jnp.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key)
    if not (isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise TypeError(f"key must come from jax.random.key(seed), got {key!r}")
    if key.shape:
        raise ValueError(f"key must be one key, got shape {key.shape}; use vmap or trials")
    return key


def is_random(problem: Problem, method: Method) -> bool:
    """Whether the key affects the result."""
    draws = method.sampling is not None and method.sampling.order != "cyclic"
    return problem.estimates_risk or (draws and bool(problem.size or problem.sampler))


@jax.jit(static_argnums=0)
def solve(
    plan: driver.Plan, problem: Problem, method: Method, state: Any, key: Array, budget: Any
) -> Solution:
    """One run, compiled."""
    state = (
        driver.begin(problem, method, budget)
        if state is None
        else driver.resume(problem, method, state)
    )
    state, history = driver.advance(plan, problem, method, state, key, budget)
    return driver.finish(problem, method, state, key, history)


_begin = jax.jit(driver.begin)


def state_shape(problem: Problem, method: Method) -> State:
    """The shapes and types of a run's state."""
    return _begin.eval_shape(problem, method, 1)


def _layout(state: State) -> Any:
    return jax.tree.structure(state), [jnp.shape(leaf) for leaf in jax.tree.leaves(state)]


def _key(problem: Problem, method: Method, key: Any) -> Array:
    if key is None and is_random(problem, method):
        raise ValueError("this run draws at random, so it needs key=jax.random.key(seed)")
    return as_key(jax.random.key(0) if key is None else key)
