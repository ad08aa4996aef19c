"""The pure entry points: check the arguments, then run the driver under `jit`."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import Keyed, compiled
from jaxconvex.core.control import standard_modes
from jaxconvex.core.precision import holds_float64
from jaxconvex.core.trees import PyTree, entries, nbytes
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Penalty
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.methods.ellipsoid import Ellipsoid
from jaxconvex.methods.perceptron import AdversarialPerceptron
from jaxconvex.methods.schedules import MissingConstant
from jaxconvex.problems.problem import Problem, build, checked_start
from jaxconvex.problems.sources import NoLoss, Objective
from jaxconvex.running.driver import Run
from jaxconvex.running.inspection import Inspection, inspect
from jaxconvex.running.solution import History, Solution, State


@standard_modes()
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

    One call cannot be interrupted. To keep control of a long run, make it in pieces with `state`.

    Args:
        problem: What to minimise.
        method: A method, or an optax optimiser as the update of `sgd`.
        steps: How many to take. A method that stops has a default, and takes a traced budget.
        key: Needed when anything is drawn. The rows of step t depend on it and t alone.
        state: An earlier solution's `state`, to continue that run.
        record_every: Keep a `history` with a checkpoint after every so many steps.

    >>> problem = jc.linear_problem(jc.losses.squared, [[1.0], [2.0]], [3.0, 6.0])
    >>> run = jc.learn(problem, jc.sgd(0.1, output="last"), steps=100, key=jax.random.key(0))
    >>> round(float(run.w[0]), 3)
    3.0
    """
    method, steps, every = prepare(problem, method, steps, record_every)
    if key is None and draws_rows(problem, method):
        raise ValueError("this run draws at random, so it needs key=jax.random.key(seed)")
    key = None if key is None else arguments.key(key)
    found = inspect(problem, method, key)
    check_state(found, method, state, steps)
    if every is not None:
        devices.require_memory(
            f"a history of {steps // every:,} checkpoints",
            steps // every * (nbytes(found.state) + nbytes(problem.w0)),
            "raise record_every",
        )
    return solve(problem, method, found, steps=steps, every=every, key=key, state=state)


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
    key: Array | None = None,
) -> Solution:
    """Minimise `f(w, *args) + penalty(w)` over a domain. The other arguments are those of `learn`.

    Args:
        f: A pure function that returns one number.
        w0: The start, an array or a pytree.
        method: A method, or an optax optimiser as the update of `gd`.
        domain: A convex set; the whole space by default.
        constraints: For the ellipsoid method: a function g with g(w) <= 0, a set, a
            `SeparationOracle`, or a list of these. Functions that accept `args` are given them.
        penalty: A term from `jaxconvex.penalties`, handled by proximal steps.
        args: Further arguments of `f`.

    >>> round(float(jc.minimize(lambda w: abs(w - 3), 0.0, jc.ellipsoid(10.0, 1e-4)).w), 3)
    3.0
    """
    if not callable(f):
        raise TypeError(f"f must be a function, got {f!r}")
    w0 = checked_start(w0)
    source = Objective.of(f, w0, args)

    def run(derive: bool) -> Solution:
        problem = build(
            source, w0, domain=domain, penalty=penalty, constraints=constraints, derive=derive
        )
        return learn(problem, method, steps=steps, key=key, state=state, record_every=record_every)

    with contextlib.suppress(MissingConstant):  # Most methods need no proof of any constant.
        return run(derive=False)
    return run(derive=True)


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
    """Find a point that meets some constraints. The other arguments are those of `minimize`.

    Args:
        constraints: A function g with g(w) <= 0, a set, a `SeparationOracle`, or a list of these.
        w0: The centre of the ball that is searched.
        method: An `ellipsoid`.

    >>> run = jc.find_point(lambda w: abs(w - 3) - 0.1, 0.0, jc.ellipsoid(10.0))
    >>> bool(run.status == jc.Status.FOUND), round(float(run.w))
    (True, 3)
    """
    if not isinstance(method, Ellipsoid):
        raise TypeError("find_point needs an ellipsoid(...) as its method")
    source = NoLoss(jax.tree.map(arguments.owned, tuple(args)))
    problem = build(source, checked_start(w0), constraints=constraints)
    return learn(problem, method, steps=steps, state=state, record_every=record_every)


def perceptron_against(
    adversary: Callable[[Array, Array], tuple[Array, Array]],
    w0: Array,
    *,
    steps: int,
    state: State | None = None,
    record_every: int | None = None,
) -> Solution:
    """Run the online perceptron on examples that are chosen with its weights in view.

    Args:
        adversary: `adversary(w, t) -> (x, y)`, for t = 1, 2, ...
        w0: The first weights.
        steps: How many rounds. The other arguments are those of `learn`.

    >>> def weakest_axis(w, t):
    ...     return jnp.eye(3)[jnp.argmin(w)], 1
    >>> int(jc.perceptron_against(weakest_axis, jnp.zeros(3), steps=10).mistakes)
    3
    """
    problem, method = build(NoLoss(), checked_start(w0)), AdversarialPerceptron(adversary)
    return learn(problem, method, steps=steps, state=state, record_every=record_every)


def prepare(
    problem: Problem, method: Any, steps: Any, record_every: int | None = None
) -> tuple[Method, Any, int | None]:
    """The method, the steps and the steps between checkpoints, all checked."""
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, got {problem!r}; for a function use minimize")
    _check_precision("problem", problem)
    method = as_method(method, draws=problem.source.is_random)
    method.check(problem)
    if problem.sampler and method.sampling and method.sampling.order != "independent":
        raise ValueError(f"a sampler has no rows to take in {method.sampling.order} order")
    if steps is None and method.stopping is None:
        raise ValueError("steps= is required for this method")
    if steps is None and method.stopping:
        steps = method.stopping.budget(problem)
    if method.stopping and record_every is None and arguments.is_traced(steps):
        return method, steps, None
    steps = arguments.count("steps", steps)
    _check_length(method, steps)
    every = None if record_every is None else arguments.count("record_every", record_every)
    if every is not None and every > steps:
        raise ValueError(f"record_every must be at most steps = {steps}, got {record_every}")
    return method, steps, every


def draws_rows(problem: Problem, method: Method) -> bool:
    """Whether the key affects the examples that a run sees."""
    at_random = method.sampling is not None and method.sampling.order != "cyclic"
    return problem.estimates_risk or (at_random and problem.source.is_random)


def check_state(found: Inspection, method: Method, state: Any, steps: Any) -> None:
    """Refuse a state that this method cannot take `steps` more steps from."""
    if state is None:
        return
    if not isinstance(state, State):
        raise TypeError(f"state must be a solution's .state, got {type(state).__name__}")
    if _layout(found.state) != _layout(state):
        raise ValueError("state comes from another method, or from a w of another shape")
    _check_precision("state", state)
    if method.stopping or arguments.is_traced(state.t):
        return
    _check_length(method, end := int(state.t) + steps)
    if not steps <= end < 2**31:
        raise ValueError(f"a run takes fewer than 2**31 steps in all, but this would make {end:,}")


def _check_length(method: Method, steps: int) -> None:
    if method.step_sizes and steps > (length := method.step_sizes._length):
        raise ValueError(f"the schedule has sizes for {length:,} steps, but {steps:,} are needed")


def _check_precision(name: str, value: PyTree) -> None:
    if not jax.enable_x64.value and holds_float64(value):
        raise ValueError(f"this {name} holds float64 arrays: run it inside jax.enable_x64()")


def _layout(state: State) -> Any:
    return jax.tree.structure(state), [np.shape(leaf) for leaf in jax.tree.leaves(state)]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Plan:
    """The part of a call that is compiled in.

    Attributes:
        checkpoints: The length of the history.
        afresh: Whether rows taken in order start at the first, however many steps came before.
        counts: The steps between checkpoints and after them, if `grad` may have to pass through.
    """

    checkpoints: int
    afresh: bool
    counts: tuple[int, int] | None


def solve(
    problem: Problem,
    method: Method,
    found: Inspection,
    *,
    steps: Any,
    every: int | None = None,
    key: Array | None,
    state: State | None,
    afresh: bool = False,
) -> Solution:
    """One run on checked arguments."""
    operands = problem, found.keyed(method), key, state, found.closed_over
    checkpoints = steps // every if every else 0
    counts = (every, steps % every) if every else (0, steps)
    if arguments.is_traced((operands, steps)):
        plan = _Plan(checkpoints, afresh, None if method.stopping else counts)
        with devices.may_be_transformed():
            return _solve(plan, counts, *operands)
    leaves = jax.tree.leaves(operands)
    (device,) = devices.devices_for(leaves, entries=found.work + entries(state), sequential=True)
    moves = device.platform != devices.platform_of(leaves)
    with jax.default_device(device) if moves else contextlib.nullcontext():
        return _solve(_Plan(checkpoints, afresh, None), counts, *operands)


@compiled
def _solve(
    plan: _Plan,
    counts: tuple[Any, Any],
    problem: Problem,
    method: Keyed,
    key: Array | None,
    state: State | None,
    closed_over: tuple[Array, ...],
) -> Solution:
    every, rest = plan.counts or counts
    horizon = plan.checkpoints * every + rest if state is None else state.horizon
    run = Run.of(problem, method.value, horizon, key)
    first = run.begin()
    state = first if state is None else run.resume(state)
    if plan.afresh:
        run = run._replace(origin=state.t)

    def advance(state: State, steps: Any) -> State:
        if plan.counts is None:
            return run.advance(state, steps)
        # A derivative rule cannot close over what the method's own code closes over.
        return run.advance_differentiably(state, steps, fast=not closed_over) if steps else state

    def checkpoint(state: State, _: None) -> tuple[State, History]:
        state = advance(state, every)
        now = run.finish(state, first)
        return state, History(state.t, now.w, now.value, state.method)

    history = None
    if plan.checkpoints:
        state, history = lax.scan(checkpoint, state, length=plan.checkpoints)
    return run.finish(advance(state, rest), first)._replace(history=history)


@compiled
def solution_of(problem: Problem, method: Keyed, key: Array | None, state: State) -> Solution:
    """The solution that a state stands for on this problem."""
    run = Run.of(problem, method.value, state.horizon, key)
    return run.finish(state, run.begin())


@compiled
def state_at(problem: Problem, method: Method, t: int) -> State:
    """A run's first state, as if `t` steps had left it unchanged."""
    return Run.of(problem, method, t, None).begin()._replace(t=jnp.asarray(t, jnp.int32))
