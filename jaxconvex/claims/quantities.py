"""What a bound can limit, and what `compare` can draw."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxconvex.claims import metrics
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.defined import Defined, RunView
from jaxconvex.core import arguments
from jaxconvex.core.compiling import on_host
from jaxconvex.core.internal import internal
from jaxconvex.core.struct import documented
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Status
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution

__all__ = [
    "define",
    "excess_risk",
    "least_squared_gradient",
    "regret",
    "regret_against",
    "squared_distance",
    "squared_gradient",
]


@dataclasses.dataclass(frozen=True)
class Quantity:
    """What a bound limits. `jaxconvex.quantities` has the usual ones.

    Attributes:
        name: What reports call it.
        of: `of(runs, problem)`, which gives one number for each run of a batch.
        limits: A range that always holds it. A bound in expectation needs the floor to be
            "violated", and the ceiling to hold.
        final_at: For a count, the status after which it cannot grow.

    >>> size = jc.Quantity("size", lambda runs, problem: abs(runs.w), limits=(0, 1))
    >>> claim = jc.Bound("halves", lambda c, T: 0.5**T, jc.gd(0.25, output="last"), quantity=size)
    >>> problem = jc.Problem(jnp.square, None, 1.0)
    >>> print(jc.verify(claim, problem, steps=3, key=jax.random.key(0)).verdict)
    holds
    """

    name: str
    of: Callable[[Solution, Problem], Any] = dataclasses.field(repr=False)
    limits: tuple[float, float] = (-math.inf, math.inf)
    final_at: Status | None = None

    def __post_init__(self) -> None:
        if not callable(self.of):
            raise TypeError(f"of must be a function of (runs, problem), got {self.of!r}")
        if len(self.limits) != 2 or not self.limits[0] <= self.limits[1]:
            raise ValueError(f"limits must be a pair (low, high) in order, got {self.limits}")

    @property
    @internal
    def definition(self) -> Callable[[RunView], Any] | None:
        """The function that was given to `define`, if it comes from there."""
        return self.of.function if isinstance(self.of, _OfRun) else None

    @internal
    def metric(self, c: Constants, tol: float) -> metrics.Metric:
        return metric_of(self, c, tol).with_optimum()


def metric_of(quantity: Quantity, c: Constants, tol: float) -> metrics.Metric:
    """A quantity on the problem that has these constants. Its optimum is still to be solved."""
    of = quantity.of
    make = of.metric if isinstance(of, _BuiltIn) else functools.partial(metrics.Own, of=of)
    return make(
        name=quantity.name,
        declared_limits=quantity.limits,
        final_at=quantity.final_at,
        c=c,
        tol=tol,
    )


@dataclasses.dataclass(frozen=True)
class _BuiltIn:
    """The `of` of a quantity that the library knows how to bracket."""

    metric: Callable[..., metrics.Metric]

    def __call__(self, runs: Solution, problem: Problem) -> np.ndarray:
        with on_host():
            metric = self.metric(name="this quantity", c=Constants(problem), tol=1e-6)
            batched = np.ndim(runs.value) > 0
            picked = runs if batched else jax.tree.map(lambda a: a[None], runs)
            values = metric.with_optimum().of_users_runs(picked)
        return values if batched else values[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        (metric,) = state.values()  # Released pickles have another name for the one field.
        object.__setattr__(self, "metric", metric)


@dataclasses.dataclass(frozen=True)
class _OfRun(_BuiltIn):
    """The `of` of a quantity from `define`."""

    function: Callable[[RunView], Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def define(
    name: str, function: Callable[[RunView], Any], limits: tuple[float, float] | None = None
) -> Quantity:
    """A quantity of your own, for one problem and for a whole class, or a potential for `rate`.

    On a class it must be linear in values and inner products, and unchanged by a shift of the
    problem.

    Args:
        name: What reports call it.
        function: `function(run)`, in plain JAX. `run.t` is the number of steps taken, as a float,
            `run.state` the method's state and `run.w` its answer. `run.star` is the minimiser, and
            `run.at(w)` any point: each has the flat vector `.x`, the risk `.f` and the mean loss's
            gradient `.g`.
        limits: As for a `Quantity`.

    >>> def t_times_excess(run):
    ...     return run.t * (run.at(run.w).f - run.star.f)
    >>> scaled = jc.quantities.define("t times the excess", t_times_excess)
    >>> problem = jc.Problem(jnp.square, None, 4.0, optimum=0.0)
    >>> float(scaled.of(jc.learn(problem, jc.gd(0.25, output="last"), steps=2), problem))
    2.0
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {name!r}")
    if not (callable(function) and arguments.takes(function, 1)):
        raise TypeError(f"function must be a function of one run, got {function!r}")
    metric = functools.partial(Defined, function=function)
    return Quantity(name, _OfRun(metric, function), limits or (-math.inf, math.inf))


def _quantity(name: str, metric: type[metrics.Metric], floor: float, text: str) -> Quantity:
    return documented(Quantity(name, _BuiltIn(metric), (floor, math.inf)), text)


excess_risk = _quantity(
    "excess risk",
    metrics.Excess,
    -math.inf,
    """The risk of the answer, less the least risk on the domain. It is a bound's default.

    >>> problem = jc.Problem(jnp.square, None, 2.0, optimum=0.0)
    >>> run = jc.learn(problem, jc.gd(0.25, output="last"), steps=1)
    >>> float(jc.quantities.excess_risk.of(run, problem))
    1.0
    """,
)

squared_distance = _quantity(
    "squared distance",
    metrics.SquaredDistance,
    0.0,
    """norm(w - w_star)^2 for the answer w. The minimiser must be declared, or the risk strongly
    convex.

    >>> problem = jc.Problem(jnp.square, None, 6.0, minimiser=0.0)
    >>> run = jc.learn(problem, jc.gd(0.25, output="last"), steps=1)
    >>> float(jc.quantities.squared_distance.of(run, problem))
    9.0
    """,
)

squared_gradient = _quantity(
    "squared gradient",
    metrics.SquaredGradient,
    0.0,
    """The squared norm of the mean loss's gradient at the answer.

    >>> problem = jc.Problem(jnp.square, None, 2.0)
    >>> run = jc.learn(problem, jc.gd(0.25, output="last"), steps=1)
    >>> float(jc.quantities.squared_gradient.of(run, problem))
    4.0
    """,
)

least_squared_gradient = _quantity(
    "least squared gradient",
    metrics.LeastSquaredGradient,
    0.0,
    """The least squared norm of the mean loss's gradient at the iterates w_1 to w_(T+1).

    An iterate is the first point at which a step asks for a gradient. Each costs a full gradient.

    >>> claim = jc.Bound("mine", lambda c, T: 1.0, jc.gd(0.25), kind="always",
    ...                  quantity=jc.quantities.least_squared_gradient)
    >>> problem = jc.Problem(jnp.square, None, 1.0)
    >>> jc.verify(claim, problem, steps=2, key=jax.random.key(0)).checks[0].estimate
    0.25
    """,
)

regret = _quantity(
    "regret",
    metrics.Regret,
    -math.inf,
    """The sum of loss(w_t, z_t) over the steps, less the same sum at the best fixed point.

    The method takes the problem's rows in order, again and again, whatever order it asked for.

    >>> problem = jc.Problem(lambda w, z: w * z, [1.0, -1.0], 0.0, domain=jc.sets.Ball(1.0))
    >>> report = jc.verify(jc.bounds.online_gd, problem, steps=4, key=jax.random.key(0))
    >>> round(report.checks[0].estimate, 4)
    1.0
    """,
)


def regret_against(adversary: Callable[[PyTree, Array], PyTree]) -> Quantity:
    """`regret`, on examples that are chosen with the iterate in view.

    The problem's own rows set its constants, which the adversary's examples must respect. Those
    are kept, since the best fixed point depends on them all.

    Args:
        adversary: `adversary(w, t) -> z`, for t = 1, 2, ... A linear problem's z is (x, y).

    >>> import dataclasses
    >>> punish = jc.quantities.regret_against(lambda w, t: jnp.where(w >= 0, 1.0, -1.0))
    >>> claim = dataclasses.replace(jc.bounds.online_gd, quantity=punish)
    >>> problem = jc.Problem(lambda w, z: w * z, [1.0], 0.0, domain=jc.sets.Ball(1.0))
    >>> print(jc.verify(claim, problem, steps=4, key=jax.random.key(0)).verdict)
    holds
    """
    if not callable(adversary):
        raise TypeError(f"adversary must be a function of (w, t), got {adversary!r}")
    metric = functools.partial(metrics.RegretAgainst, adversary=adversary)
    return Quantity("regret", _BuiltIn(metric))
