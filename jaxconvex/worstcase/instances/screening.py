"""Running a method on the cheap instances, and fitting each series of them to that run.

All instances of one kind and width share a small program, which takes any number of steps. Where a
method's coefficients are known, NumPy follows those, and nothing is compiled.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import devices
from jaxconvex.core.compiling import Keyed, Static, compiled
from jaxconvex.core.precision import float64, widen
from jaxconvex.core.trees import entries
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.chunks import Runner
from jaxconvex.running.driver import Run
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import PerformanceMetric
from jaxconvex.worstcase.following import FollowedRun, Locate, roughly
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.instances.catalogue import Series
from jaxconvex.worstcase.instances.cheap import Cheap
from jaxconvex.worstcase.instances.instance import CLOSE, Instance, needs_domain
from jaxconvex.worstcase.instances.scoring import score, watched
from jaxconvex.worstcase.instances.spectra import worst_quadratic

_FITTED = 3
"""How many series of a group are fitted, of those that do worst at a few shares."""

_FINE, _COARSE = (16, 13), (5, 6)
"""How many shares are spaced evenly, and as many by a factor; and how often a gap is halved."""

_SEEDS = (16, 128)
"""The fewest and the most runs whose mean ranks an instance, if they are random."""

_STEPS_OF_ALL_SEEDS = 2**18

_ERROR, _CHANGE = 1e-13, 1e-5
"""Coefficients may cancel. They have digits enough if such errors make a smaller change."""

_ROUNDINGS = 4
"""How many patterns of rounding errors a run must withstand, each with either sign."""

_STREAM = 2**31 - 1
"""Folded into the key, so that no run which chose an instance is among those that measure it."""


class Screened(NamedTuple):
    """An instance, and the quantity after a run on it in float64; -inf if that gave none.

    Attributes:
        is_exact: Whether that was the only possible run, as it goes on the instance's own problem.
    """

    value: float
    instance: Cheap
    is_exact: bool


class _Grid(NamedTuple):
    """The shares at which a series is first tried, and how often a gap is then halved."""

    shares: list[float]
    halvings: int


class Screen:
    """One method on the cheap instances of one class. Each list has the worst for it first.

    Args:
        followed: Its coefficients on the instances of this class, if they have been vouched for.
        credit: This multiple of the start's excess is taken from each value.
    """

    def __init__(
        self,
        method: Method,
        family: ProblemClass,
        steps: int,
        metric: PerformanceMetric,
        key: Array,
        *,
        followed: FollowedRun | None = None,
        credit: float = 0.0,
    ) -> None:
        self.method, self.family, self.steps = method, family, steps
        self.metric, self.key, self.followed, self.credit = metric, key, followed, credit
        with float64():
            self._wide = watched(widen(method), metric)
        self._traced: dict[Hashable, tuple[Keyed, bool]] = {}

    def without_noise(self, *, is_linear: bool, moves_start: bool = False) -> list[Screened]:
        """See `catalogue.on_a_line` for `moves_start`.

        Args:
            is_linear: Whether the method is known to be. It then acts on each axis alone, so a sum
                of functions of one coordinate each is seldom worse than its worst term.
        """
        family, grid = self.family, self._grid
        lines = list(catalogue.on_a_line(family, moves_start=moves_start))
        hidden = catalogue.with_hidden_coordinates(family, self.steps)
        mixed = self._mixed()
        if self.followed:
            found = _fitted(lines, self._followed, grid(_FINE))
            found = _ranked([*found, *map(self._followed, hidden + mixed)])
            if found and self._has_digits(found[0]):
                return found
        found = _fitted(lines, self._run, grid(_FINE))
        if not is_linear:
            widely = functools.partial(self._run, width=max(catalogue.DIMENSIONS))
            found += _fitted(catalogue.in_more_dimensions(family), widely, grid(_COARSE))
        found += [self._run(instance, self.steps + 1) for instance in hidden]
        return _ranked([*found, *(self._run(one, one.dimension) for one in mixed)])

    def with_noise(self) -> list[Screened]:
        """For a method that draws rows. Unless its run tells them apart, values are estimates."""
        noisy = map(catalogue.with_noise, catalogue.on_a_line(self.family))
        if self.followed and self.followed.run.losses:
            found = _fitted(noisy, self._followed, self._grid(_FINE))
        else:
            found = _fitted(noisy, self._run, self._grid(_COARSE))
        return _ranked(one for one in found if one.instance.noise)

    def only_run(self, problem: Problem) -> float | None:
        """The quantity on a float64 problem that leaves nothing to chance, with no credit taken.

        It compiles in half an experiment's time. None if only that can measure it.
        """
        is_zero_at_best = problem.penalty is None and not problem.optimum[1]
        if self.method.has_own_code or not (self._is_plain and is_zero_at_best):
            return None
        value, _ = self._mean_on(problem, entries(problem.w0))
        return value if math.isfinite(value) else None

    def is_steady(self, instance: Instance, value: float) -> bool:
        """Whether rounding in the user's precision would leave this value as it is, kinks and all.

        An error that tips a kink one way is tried the other way too.
        """
        if not (self.followed and isinstance(instance, Cheap)):
            return False
        rounding = float(jnp.finfo(jnp.result_type(float)).eps)
        error = max(4 * math.sqrt(self.steps) * rounding, _ERROR)
        patterns = itertools.product(range(_ROUNDINGS), (error, -error))
        locates = (roughly(signed, np.random.default_rng(seed)) for seed, signed in patterns)
        rough = (self._followed(instance, locate).value for locate in locates)
        return all(math.isclose(other, value, rel_tol=CLOSE) for other in rough)

    def _mixed(self) -> list[Cheap]:
        """The worst quadratic, in a class of which no solved program gives an instance."""
        family = self.family
        has_only_quadratics = family.quadratic or family.conditions
        if (
            not (self.followed and has_only_quadratics)
            or family.is_lipschitz
            or needs_domain(family)
        ):
            return []
        found = worst_quadratic(self.followed, family, self.credit)
        return [found] if found else []

    def _grid(self, effort: tuple[int, int]) -> _Grid:
        count, halvings = effort
        least = 1 / (8 * (self.steps + 1) ** 2)  # An accelerated method needs such a slope.
        shares = np.union1d(np.linspace(0, 1, count), np.geomspace(least, 1, count))
        return _Grid(shares.tolist(), halvings)

    def _has_digits(self, found: Screened) -> bool:
        rough = self._followed(found.instance, roughly(_ERROR, np.random.default_rng(0)))
        return found.value > -math.inf and math.isclose(rough.value, found.value, rel_tol=_CHANGE)

    def _followed(self, instance: Cheap, locate: Locate = np.dot) -> Screened:
        assert self.followed is not None
        if not instance.is_in_class:
            return _failed(instance)
        run = self.followed.run
        # Where a direction is 0, the problem may choose another corner.
        is_certain = len(run.endings) == 1 and not run.linear_minimisers
        value = self.followed.expectation(instance, locate)
        return self._screened(value, instance, is_certain and instance.tells_distance)

    def _run(self, instance: Cheap, width: int = 1) -> Screened:
        """See `Cheap.sketch` for the width."""
        if not instance.is_in_class:
            return _failed(instance)
        value, is_random = self._mean_on(instance.sketch(width), width)
        return self._screened(value, instance, width == instance.dimension and not is_random)

    def _mean_on(self, problem: Problem, width: int) -> tuple[float, bool]:
        """The quantity on a float64 problem, and whether that is a mean of runs that differ."""
        (device,) = devices.devices_for([], entries=width, sequential=True)
        with float64(), jax.default_device(device):
            method, is_random = self._trace(problem, width)
            seeds = np.clip(_STEPS_OF_ALL_SEEDS // self.steps, *_SEEDS) if is_random else None
            operands = problem, method, Static(self.metric), self.key, self.steps, seeds
            return float(_mean_quantity(*operands)), is_random

    def _screened(self, value: float, instance: Cheap, is_exact: bool) -> Screened:
        if not math.isfinite(value):
            return _failed(instance)
        if self.credit:
            value -= self.credit * instance.start_excess()
        return Screened(value, instance, is_exact and self._is_plain)

    @property
    def _is_plain(self) -> bool:
        """Whether the quantity is measured from the minimiser's place and value alone."""
        return not (self.metric.is_online or self.metric.function)

    def _trace(self, problem: Problem, width: int) -> tuple[Keyed, bool]:
        """The method as an argument of a program, and whether its runs differ."""
        form = jax.tree.structure(problem), problem.size, width
        if form not in self._traced:
            runner = Runner(problem, self._wide, self.key)
            self._traced[form] = runner.found.keyed(self._wide), runner.is_random
        return self._traced[form]


def _failed(instance: Cheap) -> Screened:
    return Screened(-math.inf, instance, is_exact=False)


def _fitted(
    group: Iterable[Series], tried: Callable[[Cheap], Screened], grid: _Grid
) -> list[Screened]:
    """Of each series the worst on the grid, and of the worst series their fits too.

    A fit may end at a jump, where another precision takes the other side, so both are kept.
    """
    fits = [_Fit(series, tried, grid.shares) for series in group]
    found = [fit.best for fit in fits]
    for fit in sorted(fits, key=lambda fit: -fit.best.value)[:_FITTED]:
        found.append(fit.narrowed(grid.halvings))
    return found


class _Fit:
    """The share at which one series is worst, of those that were tried."""

    def __init__(
        self, series: Series, tried: Callable[[Cheap], Screened], shares: list[float]
    ) -> None:
        self._at = lambda share: tried(series(share))
        self._tried = {share: self._at(share) for share in shares}

    @property
    def _share(self) -> float:
        """Of shares that tie, the largest, which is the plainest."""
        return max(self._tried, key=lambda share: (self._tried[share].value, share))

    @property
    def best(self) -> Screened:
        return self._tried[self._share]

    def narrowed(self, halvings: int) -> Screened:
        """The best, once the gaps on both sides of it have been halved so often."""
        for _ in range(halvings):
            shares, share = sorted(self._tried), self._share
            place = shares.index(share)
            for neighbour in shares[max(place - 1, 0) : place + 2]:
                if (middle := (share + neighbour) / 2) not in self._tried:
                    self._tried[middle] = self._at(middle)
        return self.best


def _ranked(found: Iterable[Screened]) -> list[Screened]:
    """By value, but each further dimension must be worth something. Of equals the first leads."""

    def worth(one: Screened) -> float:
        if one.value == -math.inf:
            return one.value
        return one.value - CLOSE / 4 * abs(one.value) * (1 - 1 / one.instance.dimension)

    distinct = {one.instance: one for one in found if one.instance.is_in_class}
    return sorted(distinct.values(), key=worth, reverse=True)


@compiled
def _mean_quantity(
    problem: Problem, method: Keyed, metric: Static, key: Array, steps: int, seeds: int | None
) -> Array:
    """Over so many runs, or with None that of the one run that is possible."""
    of_run = functools.partial(_quantity, problem, method.value, metric.value, steps)
    if seeds is None:
        return of_run(key)
    stream = jax.random.fold_in(key, _STREAM)

    def add_run(i: Array, total: Array) -> Array:
        return total + of_run(jax.random.fold_in(stream, i))

    return lax.fori_loop(0, seeds, add_run, jnp.zeros(())) / seeds


def _quantity(
    problem: Problem, method: Method, metric: PerformanceMetric, steps: int, seed: Array
) -> Array:
    run = Run.of(problem, method, steps, seed)
    state = run.advance(run.begin(), steps)
    end = state.method, run.oracle(state.t)
    answer = run.method.outcome(*end).w if method.has_own_code else run.method.answer(*end)
    return score(metric, problem, state.t, state.method, answer)
