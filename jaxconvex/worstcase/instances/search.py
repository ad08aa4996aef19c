"""A search for a bad instance, for any method that can be differentiated.

The unknowns are the gradients and values that the oracle will return. The method is run against
that table, and its result is maximised while the table stays that of a problem in the class.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxconvex.core.compiling import Static, executable
from jaxconvex.core.precision import float64, widen
from jaxconvex.core.progress import progress
from jaxconvex.core.units import VALUE
from jaxconvex.maths import sets
from jaxconvex.methods.base import Method
from jaxconvex.running.inspection import inspect
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import PerformanceMetric
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances import tables
from jaxconvex.worstcase.instances.cheap import Cheap
from jaxconvex.worstcase.instances.instance import Instance, bounds_distance, reaches
from jaxconvex.worstcase.instances.interpolated import Interpolated, Samples, ball_radius, slacks
from jaxconvex.worstcase.instances.pieces import enclosed
from jaxconvex.worstcase.instances.scaling import Scalable
from jaxconvex.worstcase.instances.scoring import watched
from jaxconvex.worstcase.instances.screening import Screened
from jaxconvex.worstcase.instances.wells import Wells, may_have_wells
from jaxconvex.worstcase.tracing import symbols

_MOST_ENTRIES = 160
"""The dimension is T + 1, or less if the gradients would have more entries than this."""

_MOST_STEPS = 64
"""The table has a condition for each pair of steps, and the search holds them all at once."""

_STARTS = 12
"""The most that are random."""

_ITERATIONS = 400
"""The most for one start. One that is cut short seldom ends in the class, so it is given many."""

_ALL_ITERATIONS = (200, 1500)
"""The least and the most for all starts together. A larger table gets fewer."""

_THIN = 1e-2
"""Gradients that stray from a line by a smaller part of their length may as well lie on it."""

_AGREEING = 3
"""The search ends once this many starts have reached the best value."""

_NUDGE = 1e-2

_START_RADIUS = 10.0
"""How many times B from the origin a start may lie, for a method that singles the origin out."""

_FARTHEST = 32.0
"""In natural units, how far off the minimiser may lie in a class with no B."""


def search(
    method: Method,
    family: ProblemClass,
    steps: int,
    metric: PerformanceMetric,
    key: Array,
    *,
    cheap: Sequence[Screened],
    moves_start: bool,
    credit: float = 0.0,
) -> list[Iterator[tuple[float, Instance]]]:
    """For each dimension that is searched, the worse first: an instance, and sturdier versions.

    Each comes with the value that it should give.

    Args:
        cheap: With the worst first. A search starts from the first that its dimension holds.
        moves_start: Whether to move the start away from the origin too.
        credit: This multiple of the start's excess is taken from the quantity.
    """
    if family.quadratic or family.conditions:
        raise Obstacle("only quadratics can be shown to lie in this class")
    if steps > _MOST_STEPS:
        raise Obstacle(f"that takes at most {_MOST_STEPS} steps")
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    radius = ball_radius(family)
    length = radius or family.length
    method = watched(method, metric)
    demands = tables.Demands(
        is_convex=not may_have_wells(family),
        # With no domain, a method reads B as the distance to the minimiser.
        fixes_distance=radius is None and math.inf > family.B,
        values_start=family.values_start or bool(credit),
        start=family.start,
        has_least=metric.follows_path and not metric.is_online,
    )

    def searched(d: int) -> _Searcher:
        # It has the constants and the domain that the instance will have.
        centre = length * np.eye(1, d)[0]
        template = Interpolated(family, 0 * centre, centre, np.zeros((1, d + 1)), radius)
        problem = template.problem()
        if radius:
            ball = sets.Ball(radius, problem.w0)
            problem = problem._replace(domain=enclosed(ball, problem.w0, family))
        found = inspect(problem, method, key)
        with float64():
            job = tables.SearchTask(
                problem=problem.widened()._replace(source=symbols.AnyLoss(one_row=True)),
                method=found.keyed(widen(method)),
                key=key,
                steps=Static(steps),
                metric=Static(metric),
                demands=Static(demands),
                length=length,
                slope=family.slope,
                unit=family.unit(metric.units or VALUE),
                start_radius=_START_RADIUS * family.length if moves_start else 0.0,
                farthest=length if bounds_distance(family) else _FARTHEST * length,
                gap=family.gap,
                credit=credit,
            )
        first = next((one.instance for one in cheap if one.instance.dimension <= d), None)
        return _Searcher(job, template, first, rng)

    space = searched(max(min(steps + 1, _MOST_ENTRIES // (steps + 1)), 2))
    on_lines = (one.value for one in cheap if one.instance.dimension == 1)
    if space.needs_axes(to_beat=max(on_lines, default=-math.inf)):
        return [space.instances()]
    line = searched(1)
    in_order = (line, space) if reaches(line.best.value, space.best.value) else (space, line)
    return [searcher.instances() for searcher in in_order]


class _Reached(NamedTuple):
    """A value in natural units, the unknowns that give it, and the iterations that were spent."""

    value: float
    z: np.ndarray
    iterations: int = 0


class _Searcher:
    """Local maximisation from several starts, in one dimension."""

    def __init__(
        self,
        job: tables.SearchTask,
        template: Interpolated,
        first: Cheap | None,
        rng: np.random.Generator,
    ) -> None:
        self.template, self.rng = template, rng
        self.d, self.unit = len(template.start), job.unit
        self._least = [0.0] if job.demands.value.has_least else []
        cpu = jax.devices("cpu")[0]  # The work is small, and each result is needed on the host.
        with float64():
            self.count = jax.eval_shape(tables.queries, job)[0].shape[0]
            self.job = jax.device_put(job._replace(same=np.arange(self.count)), cpu)
            operands = self.job, self._random(), 0.0
            self.program = executable(tables.evaluate, "cpu", *operands)
            self.derivatives = executable(tables.derivatives, "cpu", *operands)
            self.leaves = jax.tree.leaves(self.job)
            self.leaves = jax.tree.leaves(self.job._replace(same=jax.device_put(self._ties(), cpu)))
        self.best = self._from_several_starts(first, slacks(template.family)[0])

    def needs_axes(self, to_beat: float) -> bool:
        """Whether a full search beat this value off any line, so that none is needed on one."""
        if self._iterations < max(_ALL_ITERATIONS) or self.best.value == -math.inf:
            return False
        if reaches(to_beat, self.best.value * self.unit):
            return False
        _, table, _ = self._evaluate(self.best.z, 0.0)
        along, across, *_ = np.linalg.svd(np.asarray(table.g), compute_uv=False)
        return bool(across > _THIN * along)

    def instances(self) -> Iterator[tuple[float, Instance]]:
        family = self.template.family
        ladder, best = slacks(family), self.best
        for slack in ladder if best.value > -math.inf else ():
            most = min(self._iterations, _ITERATIONS)
            reached = best if slack == ladder[0] else self._maximise(best.z, slack, most)
            if reached.value > -math.inf:
                _, table, samples = jax.device_get(self._evaluate(reached.z, slack))
                yield reached.value * self.unit, self._through(table, samples).fitted()

    def _through(self, table: tables.OracleTable, samples: Samples) -> Scalable:
        family = self.template.family
        if may_have_wells(family):
            return Wells.through(family, table.start, table.centre, samples)
        planes = samples.planes(family.beta, family.mu)
        return dataclasses.replace(
            self.template, start=table.start, centre=table.centre, planes=planes
        )

    def _evaluate(self, z: np.ndarray, slack: float) -> Any:
        with jax.enable_x64():
            return self.program(*self.leaves, z, slack)

    @property
    def _iterations(self) -> int:
        # SLSQP's work grows with the square of the unknowns, and with the inequalities.
        work = self.count**4 * (self.d + 1) ** 2
        return int(np.clip(2e10 // work, *_ALL_ITERATIONS))

    def _from_several_starts(self, first: Cheap | None, slack: float) -> _Reached:
        starts = [self._near(first)] if first else []
        starts += [self._random() for _ in range(_STARTS)]
        left, results = self._iterations, []
        with progress("searching for the worst case", left) as report:
            for z in starts:
                results.append(reached := self._maximise(z, slack, min(left, _ITERATIONS)))
                report(reached.iterations)
                left -= reached.iterations
                best = max(results, key=lambda result: result.value)
                agree = [math.isclose(one.value, best.value, rel_tol=1e-6) for one in results]
                if left <= 0 or (sum(agree) >= _AGREEING and len(results) > _STARTS // 2):
                    break
        return best

    def _random(self) -> np.ndarray:
        """Unknowns whose gradients mostly point away from the minimiser."""
        rng, d = self.rng, self.d
        centre = rng.normal(size=d)
        centre /= np.linalg.norm(centre)
        g = rng.normal(size=(self.count, d)) / math.sqrt(d) - rng.uniform(0.3, 1.5) * centre
        g *= rng.uniform(0.6, 1) / np.linalg.norm(g, axis=1, keepdims=True)
        f = rng.uniform(0.2, 0.6, self.count)
        return np.concatenate([0.5 * rng.normal(size=d), centre, g.ravel(), f, self._least])

    def _near(self, instance: Cheap) -> np.ndarray:
        """The unknowns of a run on this instance, moved a little so that it can use more axes."""
        length, slope = float(self.job.length), float(self.job.slope)
        used = instance.dimension
        offset, g, f = np.zeros(self.d), np.zeros((self.count, self.d)), np.zeros(self.count)
        offset[:used] = instance.centre - instance.start

        def unknowns() -> np.ndarray:
            natural = offset / length, g.ravel() / slope, f / (length * slope)
            return np.nan_to_num(np.concatenate([np.zeros(self.d), *natural, self._least]))

        for row in range(self.count):  # A point depends only on the answers before it.
            points = np.asarray(self._evaluate(unknowns(), 0.0)[2].x)[1:]
            with np.errstate(all="ignore"):
                f[row], g[row, :used] = instance.at(points[row, :used])
        z = unknowns()
        return z + _NUDGE * self.rng.normal(size=z.size) / math.sqrt(self.d)

    def _ties(self) -> np.ndarray:
        """A step may ask twice about one point, and a function has only one answer there."""
        tries = [self._evaluate(self._random(), 0.0)[2].x for _ in range(8)]
        points = np.hstack(jax.device_get(tries))[1:]
        return np.argmax((points[:, None] == points).all(-1) | np.eye(self.count, dtype=bool), 1)

    def _maximise(self, z: np.ndarray, slack: float, iterations: int) -> _Reached:
        """The best that is met on the way, among the tables that keep the inequalities."""
        from scipy.optimize import minimize
        from threadpoolctl import threadpool_limits

        best = _Reached(-math.inf, z)

        @functools.lru_cache(1)
        def terms(point: bytes) -> np.ndarray:
            nonlocal best
            z = np.frombuffer(point)
            found = np.asarray(self.program(*self.leaves, z, slack)[0])
            is_feasible = found[2:].min() >= -max(slack / 4, 1e-8) and abs(found[1]) < 1e-7
            if is_feasible and best.value < found[0] < math.inf:
                best = _Reached(float(found[0]), z.copy())
            # A run that breaks down is treated as far outside the class.
            return np.where(np.isfinite(found), found, -1e3)

        @functools.lru_cache(1)
        def slopes(point: bytes) -> np.ndarray:
            found = np.asarray(self.derivatives(*self.leaves, np.frombuffer(point), slack))
            return np.where(np.isfinite(found), found, 0)

        def part(of: Any, index: Any, sign: float = 1.0) -> Callable[[np.ndarray], Any]:
            return lambda z: sign * of(z.tobytes())[index]

        def constraint(kind: str, index: Any) -> dict[str, Any]:
            return {"type": kind, "fun": part(terms, index), "jac": part(slopes, index)}

        constraints = [constraint("ineq", slice(2, None))]
        if self.job.demands.value.fixes_distance:  # SLSQP gives up on an equation that is 0 = 0.
            constraints.insert(0, constraint("eq", 1))
        # On matrices this small, threads only wait for each other.
        with threadpool_limits(1), jax.enable_x64():
            result = minimize(
                part(terms, 0, -1),
                z,
                jac=part(slopes, 0, -1),
                method="SLSQP",
                constraints=constraints,
                options={"maxiter": iterations, "ftol": 1e-9},
            )
        return best._replace(iterations=result.nit)
