"""A quantity made ready for one problem: how to read it from runs, and what range it has."""

import abc
import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import Optimum, optimum
from jaxconvex.certificates.ranges import largest_penalty, risk_range
from jaxconvex.certificates.sampled import SampledOptimum, largest_change, needs_draws
from jaxconvex.claims import paths
from jaxconvex.claims.constants import Constants, least_risk
from jaxconvex.core import devices
from jaxconvex.core.compiling import Static, compiled
from jaxconvex.core.precision import epsilon, float64
from jaxconvex.core.trees import PyTree, flat, host_flat, nbytes
from jaxconvex.methods.base import Method, Status
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import Finite
from jaxconvex.running.solution import Solution


class Measurement(NamedTuple):
    """One value for each run. The truth is at most `below` under it and `above` over it."""

    values: np.ndarray
    below: Any = 0.0
    above: Any = 0.0


@dataclasses.dataclass(kw_only=True)
class Metric(abc.ABC):
    """Reads a quantity from a batch of runs, given as NumPy arrays.

    Attributes:
        name, declared_limits, final_at: The `name`, `limits` and `final_at` of the `Quantity`.
        c: The problem's constants.
        tol: How closely to bracket an optimum that the quantity is measured from.
        best: The bracket on the least risk, if it is measured from that. See `with_optimum`.
    """

    name: str
    declared_limits: tuple[float, float] = (-math.inf, math.inf)
    final_at: Status | None = None
    c: Constants
    tol: float
    best: Optimum | None = None

    is_ours: ClassVar[bool] = True
    """Whether the library wrote it."""

    reads_state: ClassVar[bool] = False
    """Whether it may read iterates from a run's state, and not only from its answer."""

    range_needs: ClassVar[str] = "loss_range="
    """The argument of `Problem` that gives it a range, where none could be proved."""

    def with_optimum(self, width: float | None = None) -> "Metric":
        """Ready to read runs. A metric that is measured from the least risk solves for it here.

        Args:
            width: How closely to bracket it if that takes draws, which cannot reach `tol`.
        """
        return self

    @property
    def solves_for_optimum(self) -> bool:
        """Whether `with_optimum` runs a solver, whose answer the runs themselves do not need."""
        return False

    @property
    def anchor(self) -> PyTree:
        """The point whose mean loss a run is to take from its value, on the same draws, or None."""
        return None

    @property
    def refutation(self) -> str:
        """How the draws for the optimum contradict what the user declared, if they do."""
        return ""

    @property
    def least_as_read(self) -> Optimum | None:
        """With an `anchor`: the least risk, moved by the error that it shares with every value."""
        return None

    @abc.abstractmethod
    def read(self, runs: Solution) -> Measurement:
        """The quantity for each run."""

    def of_users_runs(self, runs: Solution) -> np.ndarray:
        """The quantity for runs that were made without this metric, and so with no `anchor`."""
        return self.read(runs).values

    def at_answer(self, runs: Solution) -> np.ndarray:
        """A function of the answers that rounding moves about as much as it moves the quantity."""
        return self.read(runs).values

    def watch(self, method: Method, steps: int) -> Method:
        """The method, made to keep whatever `read` needs of its path."""
        return method

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        """A range that holds every value. Only a `tight` one is worth any work."""
        return self.declared_limits

    def may_still_grow(self, runs: Solution) -> np.ndarray:
        """For each run, whether it ended before its count was final."""
        if self.final_at is None:
            return np.zeros(runs.status.shape, bool)
        return np.asarray(runs.status) != self.final_at

    @property
    def origin(self) -> float:
        """The point of the bracket `best` that is taken from each value."""
        return 0.0

    @property
    def trusts_user(self) -> bool:
        """Whether it rests on the user's figures, which describe the problem before rounding."""
        problem = self.c.problem
        is_declared = problem.optimum is not None or problem.minimiser is not None
        return is_declared and not problem.source.is_built_on_optimum

    @functools.cached_property
    def wide(self) -> Problem:
        """The problem in float64."""
        with float64():
            return self.c.problem.widened()

    def _each_answer(self, f: Callable[[Problem, PyTree], Array], runs: Solution) -> np.ndarray:
        """`f` at each answer in float64, in blocks of one shape. In float32, terms can cancel."""
        count = len(runs.value)
        entries_each = self.c.problem.source.risk_entries(self.c.d)
        size = min(max(2**20 // entries_each, 1), 64)

        def block(start: int) -> PyTree:
            index = np.arange(start, start + size).clip(max=count - 1)
            return jax.tree.map(lambda a: np.asarray(a, float)[index], runs.w)

        wide = self.wide
        with float64():
            parts = [_mapped(Static(f), wide, block(start)) for start in range(0, count, size)]
            return np.concatenate(parts)[:count]


@compiled
def _mapped(f: Static, problem: Problem, w: PyTree) -> Array:
    return problem.source.each(lambda w: f.value(problem, w), w)


@dataclasses.dataclass(kw_only=True)
class Own(Metric):
    """A user's quantity."""

    of: Callable[[Solution, Problem], Any]

    is_ours = False
    reads_state = True

    def read(self, runs: Solution) -> Measurement:
        values = np.asarray(self.of(runs, self.c.problem), float)
        if values.shape != runs.status.shape:
            raise ValueError(f"{self.name} must be one number for each run: {values.shape}")
        return Measurement(values)

    @property
    def trusts_user(self) -> bool:
        return True


class Excess(Metric):
    """The risk, less the middle of the bracket on the least risk."""

    def with_optimum(self, width: float | None = None) -> Metric:
        if not needs_draws(self.c.problem):
            return dataclasses.replace(self, best=least_risk(self.c.problem, self.tol))
        found = self.c.sampled_optimum(width)
        return SampledExcess(
            name=self.name, c=self.c, tol=self.tol, best=found.bracket, found=found
        )

    @property
    def solves_for_optimum(self) -> bool:
        problem = self.c.problem
        return not problem.estimates_risk and problem.optimum is None and problem.minimiser is None

    @property
    def _bracket(self) -> tuple[float, float]:
        assert self.best is not None, "with_optimum comes first"
        return self.best.lower, self.best.upper

    @property
    def origin(self) -> float:
        ends = list(filter(math.isfinite, self._bracket))
        return sum(ends) / len(ends) if ends else 0.0

    def read(self, runs: Solution) -> Measurement:
        risks = np.asarray(runs.value, float)
        if not self.c.problem.estimates_risk:
            risks = np.where(np.isfinite(risks), self._each_answer(Problem.risk, runs), risks)
        lower, upper = self._bracket
        middle = self.origin
        return Measurement(risks - middle, below=upper - middle, above=middle - lower)

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        problem = self.c.problem
        low, high = -math.inf, math.inf
        if tight:
            low, high = risk_range(problem, method.reach(problem, steps))
        if (method.feasible or problem.domain.is_whole_space) and not problem.estimates_risk:
            least, _ = self._bracket
            low = max(low, least)
        return low - self.origin, high - self.origin


@dataclasses.dataclass(kw_only=True)
class SampledExcess(Metric):
    """The excess risk on a sampler, where each risk and the least are both known from draws."""

    found: SampledOptimum

    @property
    def anchor(self) -> PyTree:
        return self.found.anchor

    @property
    def refutation(self) -> str:
        return self.found.refutation

    @property
    def origin(self) -> float:
        return self.found.least.estimate

    @property
    def least_as_read(self) -> Optimum | None:
        least, rounding = self.found.above_anchor, self.found.rounding
        shift = self.origin - least.estimate
        lower, upper = least.lower + shift - rounding, least.upper + shift + rounding
        return None if self.anchor is None else Optimum(lower, upper, None, "sampled")

    def read(self, runs: Solution) -> Measurement:
        least, rounding = self.found.above_anchor, self.found.rounding
        return Measurement(
            np.asarray(runs.value, float) - least.estimate,
            below=least.upper - least.estimate + rounding,
            above=least.estimate - least.lower + rounding,
        )

    def of_users_runs(self, runs: Solution) -> np.ndarray:
        return np.asarray(runs.value, float) - self.origin

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        if not tight or self.refutation:
            return -math.inf, math.inf
        problem = self.c.problem
        region = method.reach(problem, steps)
        if self.anchor is None:
            low, high = risk_range(problem, region)
        else:
            change = largest_change(problem, self.anchor, region) + self.found.rounding
            low, high = -change, change + largest_penalty(problem, region)
        least = self.found.above_anchor.estimate
        return low - least, high - least


class SquaredDistance(Metric):
    """From the answer to the minimiser, which must be declared or proved unique."""

    @functools.cached_property
    def target(self) -> tuple[np.ndarray, float]:
        """A point, and how far from it the minimiser can be."""
        w, gap = self.c.minimiser
        if self.c.problem.minimiser is not None:
            return host_flat(w), 0.0
        if not self.c.risk_mu > 0:
            raise ValueError(
                "the distance to the minimiser needs a strongly convex risk, or the Problem's "
                "minimiser="
            )
        distance = math.sqrt(2 * gap / self.c.risk_mu)
        # Twice, since B is measured to the same point.
        return host_flat(w), 2 * distance

    def read(self, runs: Solution) -> Measurement:
        target, doubt = self.target
        count = len(runs.value)
        parts = [np.asarray(leaf, float).reshape(count, -1) for leaf in jax.tree.leaves(runs.w)]
        answers = np.hstack(parts)
        squares = np.sum((answers - target) ** 2, axis=1)
        slack = doubt * (2 * np.sqrt(squares) + doubt)
        return Measurement(squares, slack, slack)

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        if not tight:
            return 0.0, math.inf
        farthest = method.reach(self.c.problem, steps).farthest(self.c.w_star)
        return 0.0, (1.0001 * float(farthest)) ** 2


def _squared_gradient(problem: Problem, w: PyTree) -> Array:
    return jnp.sum(flat(problem.value_and_grad(w)[1]) ** 2)


class SquaredGradient(Metric):
    """That of the mean loss at the answer."""

    range_needs = "lipschitz="

    @functools.cached_property
    def _squared_gradient_at_start(self) -> float:
        start = jax.tree.map(lambda a: np.asarray(a, float)[None], self.c.problem.start)
        with float64():
            return float(_mapped(Static(_squared_gradient), self.wide, start)[0])

    def read(self, runs: Solution) -> Measurement:
        return Measurement(self._each_answer(_squared_gradient, runs))

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        if not method.feasible:
            return 0.0, math.inf
        largest, radius = self.c.rho, float(self.c.problem.radius)
        if tight and math.isfinite(radius):
            drift = float(self.c.problem.risk_smoothness) * radius if radius else 0.0
            largest = min(largest, math.sqrt(self._squared_gradient_at_start) + drift)
        return 0.0, (1.0001 * largest) ** 2


class LeastSquaredGradient(SquaredGradient):
    """The least of those at the iterates."""

    def watch(self, method: Method, steps: int) -> Method:
        return paths.LeastGradient(method)

    def read(self, runs: Solution) -> Measurement:
        return Measurement(np.asarray(_tally(runs), float))

    def at_answer(self, runs: Solution) -> np.ndarray:
        return self._each_answer(_squared_gradient, runs)

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        """It is never above its value at the start."""
        return 0.0, 1.001 * self._squared_gradient_at_start


@dataclasses.dataclass(kw_only=True)
class Regret(Metric):
    """The losses of the iterates on the rows in order, less those of the best fixed point."""

    def __post_init__(self) -> None:
        source = self.c.problem.source
        if not isinstance(source, Finite) or self.c.problem.penalty is not None:
            raise ValueError("regret needs a problem with rows of data, and no penalty")
        self._source, self._batch = source, 1
        self._least: dict[tuple[int, int], tuple[float, float]] = {}

    def watch(self, method: Method, steps: int) -> Method:
        method = method.in_order()
        assert method.sampling is not None
        self._batch = method.sampling.batch
        return paths.MeanLoss(method)

    def read(self, runs: Solution) -> Measurement:
        steps = np.asarray(runs.steps)
        brackets = [self._remembered(t) for t in steps.tolist()]
        return _regret(steps, _tally(runs).value, brackets)

    def _remembered(self, steps: int) -> tuple[float, float]:
        if (steps, self._batch) not in self._least:
            self._least[steps, self._batch] = self._least_total(steps)
        return self._least[steps, self._batch]

    def at_answer(self, runs: Solution) -> np.ndarray:
        return np.asarray(runs.steps) * self._each_answer(Problem.risk, runs)

    def _least_total(self, steps: int) -> tuple[float, float]:
        n, weights = self._source.size, self._source.weights
        passes, rest = divmod(steps * self._batch, n)
        visits = np.full(n, passes)
        visits[:rest] += 1
        shares = visits / self._batch
        if weights is not None:
            shares = shares * n * np.asarray(weights, float)
        if not shares.any():
            return 0.0, 0.0
        return self._best_fixed(self.c.problem, shares)

    def _best_fixed(self, problem: Problem, shares: np.ndarray) -> tuple[float, float]:
        """A bracket on the least sum of the rows' losses, each times its share."""
        assert isinstance(problem.source, Finite)
        total = float(shares.sum())
        is_risk = problem.weights is None and not np.ptp(shares)
        if is_risk and problem.source.is_built_on_optimum and problem.optimum is not None:
            lower, upper = map(float, problem.optimum)
            return total * lower, total * upper
        seen = problem._replace(source=problem.source.reweighted(shares))
        best = optimum(
            seen.with_constants(optimum=None, minimiser=None), tol=max(self.tol / total, 1e-9)
        )
        rounding = 4 * epsilon(seen.weights) * abs(best.upper)  # Of the shares.
        return total * (best.lower - rounding), total * (best.upper + rounding)

    @property
    def trusts_user(self) -> bool:
        return False

    def limits(self, method: Method, steps: int, *, tight: bool) -> tuple[float, float]:
        low, high = map(float, self.c.problem.loss_range)
        weights = self._source.weights
        heaviest = 1.0 if weights is None else self._source.size * float(np.max(weights))
        span = 1.001 * steps * heaviest * (high - low) if method.feasible else math.inf
        return -span, span


@dataclasses.dataclass(kw_only=True)
class RegretAgainst(Regret):
    """The same on an adversary's examples, which are kept: the best fixed point needs them all."""

    adversary: Callable[[PyTree, Array], PyTree]

    def watch(self, method: Method, steps: int) -> Method:
        size = steps * nbytes(self._source.data) / self._source.size
        devices.require_memory(f"the adversary's {steps:,} examples", size, "take fewer steps")
        return paths.Attacked(paths.MeanLoss(method.in_order(1)), self.adversary, steps)

    def read(self, runs: Solution) -> Measurement:
        steps, tallied = np.asarray(runs.steps), runs.state.method
        brackets = []
        for i, t in enumerate(steps.tolist()):
            examples = jax.tree.map(operator.itemgetter(i), tallied.tally)
            brackets.append(self._least_on(examples, t))
        return _regret(steps, tallied.inner.tally.value, brackets)

    def _least_on(self, examples: PyTree, steps: int) -> tuple[float, float]:
        if not np.isfinite(host_flat(examples)).all():
            return math.nan, math.nan
        length = len(jax.tree.leaves(examples)[0])
        seen = np.arange(length) < steps
        rows = np.where(seen, np.arange(length), 0)  # The first stands in for those still to come.
        faced = self.c.problem.with_data(jax.tree.map(lambda a: a[rows], examples))
        for symbol, name in (("rho", "lipschitz"), ("beta", "smoothness")):
            found = float(getattr(faced, name))
            stated = float(getattr(self.c.problem, name))
            if found > stated * (1 + 1e-5):
                raise ValueError(
                    f"the adversary's examples have {symbol} = {found:.6g}, but the problem has "
                    f"{stated:.6g}: build it on rows as large as the adversary's"
                )
        return self._best_fixed(faced, shares=np.where(seen, 1.0, 0.0))


def _regret(steps: np.ndarray, mean_loss: Any, brackets: list[tuple[float, float]]) -> Measurement:
    """Each run's total loss, less that of the best fixed point, which lies in a bracket."""
    totals = steps * np.asarray(mean_loss, float)
    lower, upper = np.transpose(brackets)
    return Measurement(totals - upper, below=0.0, above=upper - lower)


def _tally(runs: Solution) -> PyTree:
    if not isinstance(runs.state.method, paths.Tallied):
        raise ValueError("this quantity needs a run's whole path: give it to verify or compare")
    return runs.state.method.tally
