"""A certified bracket on the least risk."""

import dataclasses
import math
import weakref
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxconvex.certificates.curvature import risk_curvatures
from jaxconvex.certificates.duality import Accelerated, AveragedTangents
from jaxconvex.certificates.landscapes import can_be_rounded
from jaxconvex.certificates.second_order import certified
from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled, from_host
from jaxconvex.core.jaxprs import equations, may_raise_or_hang
from jaxconvex.core.precision import float64, is_switched, keep_precision
from jaxconvex.core.traced import Traced
from jaxconvex.core.trees import PyTree, entries, flat, host_flat, ravel
from jaxconvex.counterexamples import evidence
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.ellipsoid import Ellipsoid
from jaxconvex.methods.tangents import value_error
from jaxconvex.problems.problem import Problem
from jaxconvex.running.chunks import Runner
from jaxconvex.running.preparing import prepare
from jaxconvex.running.solution import Solution

SMALL = 64
"""The most dimensions in which the ellipsoid method is used."""

_USUAL, _FINE = 1e-6, 1e-9
"""Any width between these is taken as the finer, so that verdicts at many horizons share one."""

_found: weakref.WeakKeyDictionary[Problem, dict[Any, Any]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Optimum:
    """A bracket: lower <= the best value <= upper.

    Attributes:
        lower: Certified.
        upper: Certified.
        w: A point that attains one end.
        basis: What the bracket rests on: convexity that was "proved", "declared" or only "sampled".
            It is at best "declared" if the problem declared its optimum, range or mu, or if a
            custom derivative had to be taken at its word. A bracket from a sampler's draws is
            "sampled", and misses with a small chance that the report's `error` takes in.

    >>> jc.optimum(jc.Problem(abs, None, 1.0, optimum=0.0))
    Optimum(lower=0.0, upper=0.0, basis='declared')
    """

    lower: float
    upper: float
    w: PyTree = dataclasses.field(repr=False)
    basis: str = "proved"

    @property
    def gap(self) -> float:
        """The bracket's width."""
        return self.upper - self.lower

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"w": keep_precision(self.w)}


@from_host()
def optimum(problem: Problem, *, tol: float = 1e-6, steps: int = 20_000) -> Optimum:
    """Bracket the least risk on the domain. It works in float64, and can be interrupted.

    The bracket is true however wide it ends: look at its `gap`. For a loss that is found not to be
    convex, the lower end is just the loss's floor. A problem remembers its bracket, so asking
    again costs nothing.

    Args:
        problem: With rows, a plain objective, or a sampler whose risk is known.
        tol: The width to aim at.
        steps: The most steps of each solver.

    >>> best = jc.optimum(jc.linear_problem(jc.losses.squared, [[1.0], [1.0]], [0.0, 2.0]))
    >>> best.lower <= 1 <= best.upper and best.gap <= 1e-6
    True
    """
    found = optimum_in_float64(problem, tol=tol, steps=steps)
    if found.w is None:
        return found
    w = jax.tree.map(lambda a, like: np.asarray(a, like.dtype), found.w, problem.w0)
    return dataclasses.replace(found, w=jax.tree.map(arguments.owned, w))


def optimum_in_float64(problem: Problem, *, tol: float, steps: int = 20_000) -> Optimum:
    """`optimum`, before its point is rounded to the problem's precision."""
    if not isinstance(problem, Problem):
        raise TypeError(f"optimum needs a Problem, got {problem!r}")
    tol = arguments.positive("tol", tol)
    steps = arguments.count("steps", steps)
    if problem.optimum is not None:
        lower, upper = map(float, problem.optimum)
        return Optimum(lower, upper, problem.minimiser, "declared")
    if problem.estimates_risk:
        raise ValueError("the least risk of a sampler needs risk= or optimum= in its Problem")
    if problem.minimiser is not None:
        with float64():
            least, error = map(float, _at_minimiser(problem.widened()))
        return Optimum(least - error, least + error, problem.minimiser, "declared")
    found = _remembered(problem, _FINE if _FINE < tol < _USUAL else tol, steps)
    return dataclasses.replace(found, w=jax.tree.map(np.array, found.w))


def _remembered(problem: Problem, tol: float, steps: int) -> Optimum:
    """The answer is that of the same request, so it never depends on what was asked before."""
    parts = [problem.domain, problem.penalty]
    if _runs_unread_code(problem) or any(part and part.is_users_own for part in parts):
        return _solved(problem, tol, steps)  # That code may read something that has changed.
    leaves, structure = jax.tree.flatten(problem)
    # A JAX array cannot change, but a dict that holds it can, and so can a NumPy array.
    contents = [id(x) if isinstance(x, jax.Array) else np.asarray(x).tobytes() for x in leaves]
    request = tol, steps, jax.enable_x64.value, is_switched(), structure, *contents
    known = _found.setdefault(problem, {})
    if request not in known:
        known[request] = _solved(problem, tol, steps), leaves  # Held, they keep their ids.
    return known[request][0]


def _runs_unread_code(problem: Problem) -> bool:
    """Whether the loss has a callback or a loop, which may raise or hang off the domain."""
    nodes = jax.tree.leaves(problem.source, lambda node: isinstance(node, Traced))
    programs = (node.program.jaxpr for node in nodes if isinstance(node, Traced))
    return any(may_raise_or_hang(eqn) for program in programs for eqn in equations(program))


def _solved(problem: Problem, tol: float, steps: int) -> Optimum:
    key = jax.random.key(0)
    convex = evidence.convex(problem, key)
    if not evidence.declared(problem, "strong_convexity", key).met:
        problem = problem.with_constants(strong_convexity=0.0)
    if not evidence.declared(problem, "loss_range", key).met:
        problem = problem.with_constants(loss_range=(-math.inf, math.inf))
    slopes = evidence.slopes(problem)
    is_certified = convex.met and slopes.met
    bounded = math.isfinite(problem.radius)
    mu = 0.0 if bounded else risk_curvatures(problem).least
    with float64():
        solver = _Solver(problem.widened(), key, tol=tol, steps=steps)
        solver.solve(convex=is_certified, bounded=bounded, mu=mu)
    upper, w = solver.best
    lower = float(problem.loss_range[0])
    if is_certified:
        lower = max(lower, solver.lower)
    if not math.isfinite(upper):
        raise ValueError(f"the risk is {upper} at every point tried, the start included")
    if lower > upper + 1e-9 * abs(upper) + tol:
        raise ValueError(
            f"a lower bound of {lower:g} exceeds an attained risk of {upper:g}: the loss is not "
            "convex, or a declared constant is wrong"
        )
    basis = convex.basis if is_certified else "proved"
    is_declared = problem.evidence.declared & {"loss_range", "strong_convexity"}
    if basis == "proved" and (is_declared or (is_certified and slopes.basis == "declared")):
        basis = "declared"
    return Optimum(min(lower, upper), upper, w, basis)


@compiled
def _at_minimiser(problem: Problem) -> tuple[jax.Array, jax.Array]:
    error = value_error(problem, flat(problem.minimiser))
    return problem.risk(problem.minimiser), jax.numpy.nan_to_num(error, posinf=0)


@compiled
def _shaped_like(w0: PyTree, x: Any) -> PyTree:
    return ravel(w0)[1](x)


class _Attained(NamedTuple):
    value: float
    w: PyTree


class _Solver:
    """Runs solvers, each of whose values and lower bounds hold for the whole domain."""

    def __init__(self, problem: Problem, key: jax.Array, *, tol: float, steps: int) -> None:
        self.problem = problem
        self.key = key
        self.tol = tol
        self.steps = steps
        self.lower = -math.inf
        self.best = _Attained(math.nan, None)

    @property
    def is_open(self) -> bool:
        return not self.best.value - self.lower <= self.tol

    def solve(self, *, convex: bool, bounded: bool, mu: float) -> None:
        is_small = entries(self.problem.w0) <= SMALL
        is_linear = self.problem.source.linear is not None
        if convex and (is_linear or self._suits_newton):
            self._by_newton(mu)
        is_built_in = is_linear and self.problem.link.is_built_in
        is_well_served = convex and (is_built_in or (bounded and is_small))
        if self.is_open and not is_well_served:
            self._descend(Accelerated(self.tol, mu))
        if not (convex and self.is_open):
            return
        if is_small and bounded:
            self._cut(self.problem.start if self.best.w is None else self.best.w, None)
        elif is_small:
            centre = self.best.w
            reach = 1 + float(np.linalg.norm(host_flat(centre)))
            for radius in (reach, 30 * reach, 1000 * reach):
                if self.is_open:
                    self._cut(centre, radius)
        elif bounded and not is_linear:
            self._descend(AveragedTangents(self.tol))

    @property
    def _suits_newton(self) -> bool:
        """Whether a user's loss has slopes that need no tests, and derivatives of those."""
        found = self.problem.source.survey()
        is_plain = found.is_readable and (not found.has_loose_ties or can_be_rounded(self.problem))
        return is_plain and not _runs_unread_code(self.problem)

    def _by_newton(self, mu: float) -> None:
        try:
            found = certified(self.problem, tol=self.tol, steps=self.steps, mu=mu)
        except NotImplementedError:  # JAX has no second derivative of some operation.
            return
        self._take(found.lower, found.upper, _shaped_like(self.problem.w0, found.x))

    def _run(self, problem: Problem, method: Method, steps: int | None) -> Solution:
        method, steps, _ = prepare(problem, method, steps)
        return Runner(problem, method, self.key).one(steps)

    def _descend(self, method: Method) -> None:
        run = self._run(self.problem, method, self.steps)
        self._take(float(run.lower_bound), float(run.value), run.w)

    def _cut(self, centre: PyTree, radius: float | None) -> None:
        # From the minimiser itself it would stop at once, before the ellipsoid is inside the ball.
        shift = (radius or 0) / (4 * entries(centre) ** 0.5)
        w0 = jax.tree.map(lambda x: arguments.owned(np.array(np.asarray(x) + shift)), centre)
        problem = self.problem._replace(w0=w0)
        method = Ellipsoid(radius=radius, tol=0.9 * self.tol, inner=1e-300, deep=True)
        run = self._run(problem, method, None)
        state = run.state.method
        covered = radius is None or method.covers_minimisers(state, problem)
        sound = covered and run.status != Status.DIVERGED
        error = float(state.lower_bound) - float(run.lower_bound)  # It applies to the value too.
        value = float(run.value) + (error if math.isfinite(error) else 0)
        self._take(float(run.lower_bound) if sound else -math.inf, value, run.w)

    def _take(self, lower: float, value: float, w: PyTree) -> None:
        self.lower = max(self.lower, lower)
        if value < self.best.value or math.isnan(self.best.value):
            self.best = _Attained(value, w)
