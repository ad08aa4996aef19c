"""A bracket on a sampler's least risk, from fresh draws. It misses with a stated chance.

The floor. Each of N drawn losses lies above its tangent at any point, so the least value of their
mean tangent is under their least mean, and so under their mean at the true minimiser. By
Hoeffding's inequality that mean exceeds the least risk by at most
range * sqrt(ln(1 / error) / (2 N)). One pass of SGD chooses the points, so no draw is kept.

The ceiling is an upper confidence limit on the risk of that pass's mean iterate, from other draws.

A Lipschitz loss may have no range, as |w - z| has none for a normal z. Its difference from the loss
at a fixed point, the anchor, has one on a bounded domain, and has the same minimisers.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.analysis.roundoff import ULPS
from jaxconvex.certificates.optimum import Optimum, optimum
from jaxconvex.core.compiling import compiled
from jaxconvex.core.precision import epsilon, float64, widen
from jaxconvex.core.progress import progress
from jaxconvex.core.trees import PyTree, entries, flat, ravel
from jaxconvex.counterexamples import evidence
from jaxconvex.maths import intervals, sets
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import tested_tangent
from jaxconvex.problems.draws import FOR_OPTIMUM, Sampling
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import Data, Objective, Sampler

_BATCH = 256

_FEWEST_DRAWS, _USUAL_DRAWS = 2**14, 2**20

_MOST_WORK = 2**32
"""Entries touched in the pass for the floor: some seconds of a CPU."""

_CALL_WORK = 2**27
"""The same in one call, so that Ctrl-C is prompt."""

_MOST_GROUPS = 2**15
"""Fresh losses are averaged in so many groups, and a confidence limit is taken from the means."""


class Limits(NamedTuple):
    """An estimate, and confidence limits round it."""

    estimate: float
    lower: float
    upper: float

    @classmethod
    def exactly(cls, value: float) -> "Limits":
        return cls(value, value, value)

    def plus(self, other: "Limits") -> "Limits":
        return Limits(*(a + b for a, b in zip(self, other, strict=True)))


@dataclasses.dataclass(frozen=True)
class SampledOptimum:
    """What draws show of the least risk.

    Attributes:
        least: Limits on it.
        above_anchor: Limits on it less the mean loss at the anchor. With no anchor, the same.
        anchor: The point from whose loss each draw's is measured, or None.
        w: A point whose risk is at most the upper limit.
        rounding: What the problem's own precision can do to a mean loss less that at the anchor.
        refutation: How the draws contradict what the user declared, if they do.
    """

    least: Limits
    above_anchor: Limits
    anchor: PyTree
    w: PyTree
    rounding: float = 0.0
    refutation: str = ""

    @property
    def bracket(self) -> Optimum:
        return Optimum(self.least.lower, self.least.upper, self.w, "sampled")


def needs_draws(problem: Problem) -> bool:
    """Whether its least risk is unknown, and draws can bracket it."""
    if not problem.estimates_risk or problem.optimum is not None:
        return False
    if problem.minimiser is not None:
        return True
    has_range = math.isfinite(_span(problem)) or math.isfinite(problem.lipschitz)
    return has_range and math.isfinite(problem.radius)


def largest_change(problem: Problem, anchor: PyTree, region: sets.ConvexSet) -> float:
    """How far one example's loss at a point of `region` can be from its loss at the anchor."""
    distance = float(region.farthest(anchor))
    if region is problem.domain:
        rho, span = float(problem.lipschitz), _span(problem)
    else:
        rho, span = float(evidence.on_all_of_space(problem).lipschitz), math.inf
    by_slope = rho * distance if rho and distance else 0.0
    return 1.0001 * min(by_slope, span)


def sampled_optimum(
    problem: Problem, key: Array, *, error: float, width: float | None = None
) -> SampledOptimum:
    """For a problem that `needs_draws`.

    Args:
        error: The chance that any of the limits is wrong.
        width: Of the bracket to aim at, as far as some seconds of work allow.
    """
    for_floor, for_ceiling, for_anchor = jax.random.split(jax.random.fold_in(key, FOR_OPTIMUM), 3)
    anchor = _anchor(problem)
    low, high = map(float, problem.loss_range)
    if anchor is not None:
        high = largest_change(problem, anchor, problem.domain)
        low = -high
    draws = _Draws(problem, error / (2 if anchor is None else 4), high - low, width)
    try:
        if problem.minimiser is None:
            floor, w = draws.floor(anchor, for_floor)
            at_w, _ = draws.mean_loss(w, anchor, (low, high), for_ceiling)
            at_w = at_w.plus(Limits.exactly(_penalty(problem, w)))
            floor = min(max(floor, low), at_w.upper)
            above_anchor = Limits(max(at_w.estimate, floor), floor, at_w.upper)
        else:
            w = problem.minimiser
            above_anchor = Limits.exactly(_penalty(problem, w))
        if anchor is None:
            return SampledOptimum(above_anchor, above_anchor, None, w)
        at_anchor, size = draws.mean_loss(anchor, None, _range_at(problem, anchor), for_anchor)
    except _OutOfRange as found:
        unknown = Limits(0.0, -math.inf, math.inf)
        return SampledOptimum(unknown, unknown, None, None, refutation=str(found))
    least = above_anchor.plus(at_anchor)
    least = least._replace(lower=max(least.lower, float(problem.loss_range[0])))
    return SampledOptimum(least, above_anchor, anchor, w, ULPS * epsilon(problem.w0) * size)


def _span(problem: Problem) -> float:
    low, high = map(float, problem.loss_range)
    return high - low


def _anchor(problem: Problem) -> PyTree:
    """The declared minimiser, or else the start if losses measured from it have less range."""
    if problem.minimiser is not None:
        return problem.minimiser
    start = problem.start
    return start if 2 * largest_change(problem, start, problem.domain) < _span(problem) else None


def _penalty(problem: Problem, w: PyTree) -> float:
    return float(problem.penalised(jnp.zeros(()), w))


def _range_at(problem: Problem, w: PyTree) -> tuple[float, float]:
    """Of the loss at one point. A hinge has none on a ball, yet is 1 at 0 for every example."""
    low, high = map(float, problem.loss_range)
    there = problem.source.derive(problem.w0, sets.Ball(0.0, w)).loss_range
    return max(low, float(there[0])), min(high, float(there[1]))


class _OutOfRange(Exception):
    """A drawn loss broke the limits that follow from the problem's constants."""


class _Draws:
    """As many draws as a width calls for, and the limits that they give, each wrong by `error`."""

    def __init__(self, problem: Problem, error: float, span: float, width: float | None) -> None:
        source = problem.source
        assert isinstance(source, Sampler)
        self.problem, self.error, self.span = problem, error, span
        with float64():
            self.wide = problem.widened()
        work = source.draw_work + 4 * max(source.function.widest, entries(problem.w0))
        wanted: float = _USUAL_DRAWS
        if width is not None and math.isfinite(span):
            # Hoeffding's term is about two thirds of the bracket.
            wanted = min(1.5 * span / width, 2**32) ** 2 * math.log(1 / error) / 2
        count = max(min(wanted, _MOST_WORK / work), _FEWEST_DRAWS)
        self.batches = math.ceil(count / _BATCH)
        self.batches_per_call = max(_CALL_WORK // (_BATCH * work), 1)

    def floor(self, anchor: PyTree, key: Array) -> tuple[float, PyTree]:
        """A lower limit on the least risk less the anchor's mean loss, and a good point."""
        problem = self.problem
        with float64(), progress("least risk", self.batches) as report:
            sums, wide_anchor = _begin(self.wide), widen(anchor)
            for first in range(0, self.batches, self.batches_per_call):
                end = min(first + self.batches_per_call, self.batches)
                sums = jax.device_get(_descend(self.wide, wide_anchor, sums, key, first, end))
                report(end - first)
        mean = jax.tree.map(lambda total: total / self.batches, sums)
        start, restore = ravel(problem.start)
        if not all(np.isfinite(part).all() for part in (mean.iterates, mean.slope)):
            return -math.inf, problem.start
        w = problem.domain.project(restore(mean.iterates.astype(start.dtype)))
        if not (math.isfinite(mean.height) and self._has_true_tangents(key)):
            return -math.inf, w

        hoeffding = self.span * math.sqrt(math.log(1 / self.error) / (2 * self.batches * _BATCH))
        tilt = Objective.of(_tilt, problem.w0, (mean.slope.astype(start.dtype), start))
        tol = max(hoeffding / 50, 1e-300)
        least_tilt = optimum(problem.rebuilt(source=tilt, declarations={}), tol=tol).lower
        largest_tilt = float(np.linalg.norm(mean.slope)) * float(problem.radius)
        rounding = ULPS * (epsilon(start) * largest_tilt + epsilon(mean.size) * mean.size)
        return float(mean.height + least_tilt - hoeffding - rounding), w

    def _has_true_tangents(self, key: Array) -> bool:
        if not evidence.convex(self.problem, key).met:
            return False
        return evidence.slopes(_on_batch(self.problem, key, 0)).met

    def mean_loss(
        self, w: PyTree, anchor: PyTree, limits: tuple[float, float], key: Array
    ) -> tuple[Limits, float]:
        """Limits on the mean loss at `w` less that at the anchor, and the mean size of a loss."""
        low, high = limits
        if low == high:
            return Limits.exactly(low), abs(low)
        batches = self.batches // 4
        calls = min(batches, _MOST_GROUPS // _BATCH)
        rounds = batches // calls
        with float64():
            w, anchor = widen((w, anchor))
            parts = [
                jax.device_get(_measure(self.wide, w, anchor, key, call * rounds, rounds))
                for call in range(calls)
            ]
        found = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
        if not np.isfinite(found.total).all():
            raise _OutOfRange("a drawn loss is not finite")
        size = float(found.size.mean()) / rounds
        slack = ULPS * epsilon(self.problem.w0) * size
        for extreme in (found.least.min(), found.most.max()):
            if not low - slack <= extreme <= high + slack:
                what = "loss" if anchor is None else "change in one example's loss"
                raise _OutOfRange(f"a drawn {what} is {extreme:g}, outside [{low:g}, {high:g}]")
        means = found.total / rounds
        lower, upper = intervals.mean_limits(means, low, high, self.error)
        return Limits(float(means.mean()), float(lower), float(upper)), size


def _tilt(w: PyTree, slope: Array, start: Array) -> Array:
    return slope @ (flat(w) - start)


@compiled
def _on_batch(problem: Problem, key: Array, number: Array | int) -> Problem:
    """The problem whose rows are one batch of the sampler's draws."""
    assert isinstance(problem.source, Sampler)
    batches = problem.draw(Sampling(batch=_BATCH), key, jnp.full(1, number, jnp.uint32))
    rows = jax.tree.map(lambda a: a[0], batches.items)
    source = Data(function=problem.source.function, data=rows, weights=None, thresholds=None)
    return problem._replace(source=source)


class _Sums(NamedTuple):
    """The state of the pass: the flat iterate `x`, and sums over the batches so far.

    Attributes:
        iterates: Of the points at which tangents were taken.
        height: Of the tangents at the start, less the mean losses at the anchor.
        slope: Of their slopes.
        squares: Of the slopes' squared norms.
        size: Of the magnitudes of the terms in `height`.
    """

    x: Array
    iterates: Array
    height: Array
    slope: Array
    squares: Array
    size: Array


@compiled
def _begin(problem: Problem) -> _Sums:
    x = flat(problem.start)
    zeros, zero = jnp.zeros_like(x), jnp.zeros((), x.dtype)
    return _Sums(x, iterates=zeros, height=zero, slope=zeros, squares=zero, size=zero)


@compiled
def _descend(
    problem: Problem, anchor: PyTree, sums: _Sums, key: Array, first: int, end: int
) -> _Sums:
    """A step of AdaGrad-norm on each of the batches from `first` to `end`."""
    start, restore = ravel(problem.start)
    radius = problem.radius
    oracle = Oracle(problem, t=jnp.int32(0), horizon=jnp.int32(0))

    def step(number: Array, sums: _Sums) -> _Sums:
        batch = _on_batch(problem, key, number)
        (x, value, slope), is_refuted = tested_tangent(batch, sums.x, number, thorough=False)
        at_anchor = 0.0 if anchor is None else batch.mean_loss(anchor)
        rise = slope @ (start - x)
        height = jnp.where(is_refuted, jnp.nan, value + rise - at_anchor)
        squares = sums.squares + slope @ slope
        length = radius / jnp.sqrt(jnp.maximum(squares, 1e-200)) / 2
        moved = oracle.project(oracle.prox(restore(x - length * slope), length))
        return _Sums(
            x=flat(moved),
            iterates=sums.iterates + x,
            height=sums.height + height,
            slope=sums.slope + slope,
            squares=squares,
            size=sums.size + jnp.abs(value) + jnp.abs(rise) + jnp.abs(sums.height),
        )

    return lax.fori_loop(first, end, step, sums)


class _Losses(NamedTuple):
    """For each group of draws: the sum of its values, their extremes, and its losses' sizes."""

    total: Array
    least: Array
    most: Array
    size: Array


@compiled
def _measure(
    problem: Problem, w: PyTree, anchor: PyTree, key: Array, first: int, rounds: int
) -> _Losses:
    """The loss at `w` less that at the anchor. Each batch adds one draw to each group."""

    def add(number: Array, so_far: _Losses) -> _Losses:
        batch = _on_batch(problem, key, number)
        losses = batch.losses(w)
        values = losses if anchor is None else losses - batch.losses(anchor)
        return _Losses(
            total=so_far.total + values,
            least=jnp.minimum(so_far.least, values),
            most=jnp.maximum(so_far.most, values),
            size=so_far.size + jnp.abs(losses),
        )

    zeros = jnp.zeros(_BATCH)
    empty = _Losses(total=zeros, least=zeros + jnp.inf, most=zeros - jnp.inf, size=zeros)
    return lax.fori_loop(first, first + rounds, add, empty)
