"""The pure entry points: check the arguments, then run the driver under `jit`."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import Keyed, compiled
from jaxconvex.core.control import standard_modes
from jaxconvex.core.trees import PyTree, entries, nbytes
from jaxconvex.maths import sets
from jaxconvex.maths.penalties import Penalty
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.ellipsoid import Ellipsoid
from jaxconvex.methods.perceptron import AdversarialPerceptron
from jaxconvex.methods.schedules import MissingConstant
from jaxconvex.problems.problem import Problem, build, checked_start
from jaxconvex.problems.sources import NoLoss, Objective
from jaxconvex.running.driver import Run, scan_checkpoints
from jaxconvex.running.inspection import Inspection, inspect
from jaxconvex.running.preparing import (
    check_code,
    checked_state,
    draws_rows,
    planned_length,
    prepare,
)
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
    horizon: int | None = None,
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
        horizon: The full length T of a run that is made in pieces. By default it is that of the
            `state`, or else `steps`.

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
    state = checked_state(found, method, state, steps)
    horizon = planned_length(found, method, steps, horizon, state)
    check_code(found, (key, problem, method), steps, horizon, state)
    if every is not None:
        devices.require_memory(
            f"a history of {steps // every:,} checkpoints",
            steps // every * (nbytes(found.state) + nbytes(problem.w0)),
            "raise record_every",
        )
    run = solve(
        problem, method, found, steps=steps, every=every, key=key, state=state, horizon=horizon
    )
    if state is not None and arguments.is_traced(state.t) and found.counts_down:
        is_late = run.steps > run.state.horizon  # A traced counter cannot be refused.
        return run._replace(status=jnp.where(is_late, Status.DIVERGED, run.status))
    return run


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
    horizon: int | None = None,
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
        return learn(
            problem,
            method,
            steps=steps,
            key=key,
            state=state,
            record_every=record_every,
            horizon=horizon,
        )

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
    horizon: int | None = None,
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
    return learn(
        problem, method, steps=steps, state=state, record_every=record_every, horizon=horizon
    )


def perceptron_against(
    adversary: Callable[[Array, Array], tuple[Array, Array]],
    w0: Array,
    *,
    steps: int,
    state: State | None = None,
    record_every: int | None = None,
    horizon: int | None = None,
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
    return learn(
        problem, method, steps=steps, state=state, record_every=record_every, horizon=horizon
    )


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
    horizon: Any = None,
    afresh: bool = False,
) -> Solution:
    """One run on checked arguments."""
    if horizon is None:
        horizon = steps if state is None else state.horizon
    operands = problem, found.keyed(method), key, state, horizon, found.closed_over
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
    horizon: Any,
    closed_over: tuple[Array, ...],
) -> Solution:
    every, rest = plan.counts or counts
    run = Run.of(problem, method.value, horizon, key)
    first = run.begin()
    state = first if state is None else run.resume(state._replace(horizon=run.horizon))
    if plan.afresh:
        run = run._replace(origin=state.t)

    def advance(state: State, steps: Any) -> State:
        if plan.counts is None:
            return run.advance(state, steps)
        # A derivative rule cannot close over what the method's own code closes over.
        return run.advance_differentiably(state, steps, fast=not closed_over) if steps else state

    def record(state: State) -> History:
        now = run.finish(state, first)
        return History(state.t, now.w, now.value, state.method)

    history = None
    if plan.checkpoints:
        state, history = scan_checkpoints(advance, record, state, every, count=plan.checkpoints)
    return run.finish(advance(state, rest), first)._replace(history=history)


@compiled
def solution_of(problem: Problem, method: Keyed, key: Array | None, state: State) -> Solution:
    """The solution that a state stands for on this problem."""
    run = Run.of(problem, method.value, state.horizon, key)
    return run.finish(state, run.begin())
