"""The ellipsoid method, on a factor: the ellipsoid is {center + factor @ u : norm(u) <= 1}.

Every cut is made shallower by an estimate of its rounding error, so rounding cannot cut a
minimiser away. When that estimate takes too much of the cut, the run is out of precision.
"""

import math
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.analysis import safe
from jaxconvex.analysis.roundoff import ULPS, roundoff
from jaxconvex.core import arguments
from jaxconvex.core.control import branch
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, checksum, entries, flat, ravel, select, total
from jaxconvex.maths import sets
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.base import RUNNING, Context, Method, Outcome, Status
from jaxconvex.problems.constraints import Cut, Member, regions
from jaxconvex.problems.problem import Problem

MAX_DIMENSION = 4096
"""The factor then takes 128 MiB in float64, and a solution some 1e9 steps."""


class EllipsoidState(NamedTuple):
    """`center` and `factor` act on the flattened w. `log_radius` is that of a ball as large.

    `extent` is at least the half-width along each coordinate. The verdict so far rests on the
    arrays summed in `inputs`, and on `settings`: the radius, tol and inner.
    """

    center: Array
    factor: Array
    extent: Array
    log_radius: Array
    best: Array
    value: Array
    lower_bound: Array
    status: Array
    inputs: Array
    settings: Array


class Ellipsoid(Method):
    """See `ellipsoid`."""

    radius: Any
    tol: Any
    inner: Any
    deep: bool = static()
    stops: ClassVar[bool] = True

    def check(self, problem: Problem) -> None:
        if (d := entries(problem.w0)) > MAX_DIMENSION:
            raise ValueError(
                f"the ellipsoid method keeps a d x d factor, and takes d up to {MAX_DIMENSION}; "
                f"got d = {d}. Use gd or fista"
            )
        if self.radius is None:
            radius = _farthest(problem)
            if not arguments.is_traced(radius) and not math.isfinite(radius):
                raise ValueError("the ellipsoid method needs radius= or a bounded domain")

    @jax.jit
    def budget(self, problem: Problem) -> Array:
        # Twice the cuts that shrink the ball to the smallest radius that can matter.
        d, radius = entries(problem.w0), self.bind(problem, jnp.ones(())).radius
        least = jnp.minimum(jnp.minimum(self.tol, self.inner), radius * _eps(problem.w0))
        cuts = 2 * d * (2 * d + 2) * jnp.log(radius / least)
        return jnp.clip(jnp.nan_to_num(cuts), 1, 2**30).astype(jnp.int32)

    def bind(self, problem: Problem, horizon: Array) -> Self:
        if self.radius is not None:
            return self
        radius = _farthest(problem)
        return self._replace(radius=jnp.where(radius == 0, 1, radius))

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        return sets.Ball(self.bind(problem, jnp.ones(())).radius, problem.w0)

    def init(self, problem: Problem) -> EllipsoidState:
        x = flat(problem.w0)
        radius, inf = jnp.asarray(self.radius, x.dtype), jnp.asarray(jnp.inf, x.dtype)
        valid = (radius > 0) & (radius < inf) & (self.tol > 0) & (self.inner > 0)
        status = jnp.where(valid, RUNNING, Status.DIVERGED).astype(jnp.int32)
        factor, extent = radius * jnp.eye(x.size, dtype=x.dtype), jnp.full_like(x, radius)
        settings = jnp.array([radius, self.tol, self.inner], x.dtype)
        limits = problem.domain, problem.constraints, problem.penalty
        inputs = checksum((x, problem.args, problem.data, problem.weights, limits))
        return EllipsoidState(
            x, factor, extent, jnp.log(radius), x, inf, -inf, status, inputs, settings
        )

    def resume(self, state: EllipsoidState, problem: Problem, t: Array) -> EllipsoidState:
        """Go on under a new `tol` or `inner`. Start afresh if anything else is seen to be new."""
        fresh, near = self.init(problem), partial(jnp.isclose, rtol=16 * _eps(state.center), atol=0)
        feasible, _, value = self._separate(problem, fresh.center, ravel(problem.w0)[1](state.best))
        agrees = (state.value == jnp.inf) | (
            feasible & near(value, state.value, atol=self.tol / 16)
        )
        same = near(state.settings, fresh.settings)
        kept = agrees & same[0] & (state.inputs == fresh.inputs) & (fresh.status == RUNNING)
        status = jnp.where(same.all(), state.status, RUNNING)
        return select(kept, state._replace(status=status, settings=fresh.settings), fresh)

    def running(self, state: EllipsoidState, t: Array) -> Array:
        return state.status == RUNNING

    def step(self, state: EllipsoidState, context: Context) -> EllipsoidState:
        problem, d, eps = context.problem, state.center.size, _eps(state.center)
        origin, restore = ravel(problem.w0)
        x = problem.domain._onto_hull(state.center)
        feasible, normal, height = self._separate(problem, state.center, restore(x))
        if problem.loss is not None:
            improved = feasible & (height < state.value)
            state = state._replace(
                best=jnp.where(improved, x, state.best),
                value=jnp.where(improved, height, state.value),
            )
        broken = ~jnp.isfinite(height) | ~jnp.isfinite(total(0 * normal))

        # Lengths from here on are in units of the normal's largest entry, so they square safely.
        unit = jnp.max(jnp.abs(normal))
        unit = jnp.where(unit > 0, unit, 1)
        along = (normal / unit) @ state.factor
        width = jnp.sqrt(total(along * along))
        noise = 2 * eps * total(jnp.abs(normal / unit) * (jnp.abs(state.center) + state.extent))
        depth = (jnp.where(feasible, height - state.value, height) - 8 * eps * abs(height)) / unit
        floor = jnp.minimum(state.value, height - 8 * eps * abs(height) - unit * (width + noise))
        lower = jnp.where(feasible & ~broken, floor, -jnp.inf)
        beyond = depth > width + noise
        seen = state.value < jnp.inf
        # A cut that leaves nothing proves that no point beats the best one.
        lower = jnp.where(
            beyond & seen & ~broken, state.value * (1 - 8 * eps * jnp.sign(state.value)), lower
        )
        lower = jnp.maximum(state.lower_bound, lower)
        alpha = (jnp.maximum(depth, 0) * self.deep - noise) / width
        thin = (state.log_radius < jnp.log(self.inner)) | (
            width < self.inner * jnp.sqrt(total((normal / unit) ** 2))
        )
        status = _first(
            (broken, Status.DIVERGED),
            (feasible & (problem.loss is None), Status.FOUND),
            (state.value - lower <= 0.9 * self.tol, Status.CONVERGED),  # The rest is for `_noise`.
            (~seen & (beyond | jnp.all(normal == 0)), Status.EMPTY),
            (~seen & thin, Status.NO_BALL),
            (beyond | ~(alpha > -1 / (4 * d)), Status.OUT_OF_PRECISION),
        )
        if problem.loss is None:
            state = state._replace(best=x, value=jnp.where(feasible, 0, state.value))

        shape = _cut(jnp.minimum(alpha, 0.9), d)
        direction = along / width
        if d > 1:
            # Measuring takes two passes over the factor, and the extent changes slowly.
            extent, direction, shape = branch(
                context.t % max(d // 4, 1) == 0,
                lambda: self._trim(state, origin, direction, shape),
                lambda: (state.extent, direction, shape),
            )
            state = state._replace(extent=extent)
        shape = select(status == RUNNING, shape, (0.0, 1.0, 1.0))
        direction = jnp.where(status == RUNNING, direction, 0)
        return _reshaped(state, direction, *shape)._replace(lower_bound=lower, status=status)

    def _separate(self, problem: Problem, center: Array, w: PyTree) -> Cut:
        """The first violated constraint; with none, the objective's value and subgradient."""
        offset = center - flat(problem.w0)
        distance = jnp.sqrt(total((offset / self.radius) ** 2)) * self.radius
        domain = () if isinstance(problem.domain, sets.Whole) else (Member(problem.domain),)

        def through_hull(cut: Cut) -> Cut:
            normal = jax.vjp(problem.domain._onto_hull, center)[1](cut.normal.astype(center.dtype))
            return Cut(cut.inside, normal[0], cut.depth.astype(center.dtype))

        def objective() -> Cut:
            if problem.loss is None:
                return Cut(jnp.array(True), 0 * center, jnp.zeros((), center.dtype))
            value, grad = _objective(problem, w)
            return through_hull(Cut(jnp.array(True), grad, value))

        def first_violated(constraints: tuple[Any, ...]) -> Cut:
            if not constraints:
                return objective()
            cut = through_hull(constraints[0].cut(w, problem.args))
            return branch(cut.inside, lambda: first_violated(constraints[1:]), lambda: cut)

        return branch(
            distance <= self.radius,
            lambda: first_violated(domain + problem.constraints),
            lambda: Cut(jnp.array(False), offset / distance, distance - self.radius),
        )

    def _trim(
        self, state: EllipsoidState, origin: Array, direction: Array, shape: tuple[Any, ...]
    ) -> tuple[Array, Array, tuple[Any, ...]]:
        """The exact extent, and the cut: a pair from the starting ball if an axis has outgrown it.

        An axis along which nothing cuts grows at every step, and rounding error with it.
        """
        d = origin.size
        # As a product with ones, the rows' sums are vectorised on a CPU.
        extent = jnp.sqrt(state.factor**2 @ lax.optimization_barrier(jnp.ones_like(origin)))
        slabs = (self.radius + jnp.abs(state.center - origin)) / extent

        def pair() -> tuple[Array, tuple[Any, ...]]:
            i = jnp.argmin(slabs)
            half = slabs[i] * 1.001
            across = jnp.sqrt(d * (1 - half**2) / (d - 1))
            return state.factor[i] / extent[i], (0 * half, half * d**0.5, across)

        return extent, *branch(jnp.min(slabs) < 0.5 / d**0.5, pair, lambda: (direction, shape))

    def outcome(self, state: EllipsoidState, problem: Problem, t: Array) -> Outcome:
        origin, restore = ravel(problem.w0)
        noise = 0 if problem.loss is None else _noise(problem, state.best)
        lower = (state.lower_bound - noise).astype(origin.dtype)
        converged, outer = state.status == Status.CONVERGED, l2_norm(state.best - origin)
        status = _first(
            (lower > state.value, Status.DIVERGED),  # No convex function does that.
            (state.status == RUNNING, Status.OUT_OF_STEPS),
            (~converged, state.status),
            (state.value - lower > self.tol, Status.OUT_OF_PRECISION),
            ((outer <= 0.99 * self.radius) | self.covers_minimisers(state, problem), state.status),
            (converged, Status.ON_EDGE),
        )
        lower = jnp.where(status == Status.DIVERGED, -jnp.inf, lower)
        return Outcome(restore(state.best), status, state.value, lower)

    @jax.jit
    def covers_minimisers(self, state: EllipsoidState, problem: Problem) -> Array:
        """Whether the lower bound is proved to hold outside the starting ball too."""
        farthest = l2_norm(state.center - flat(problem.w0)) + l2_norm(state.extent)
        return (farthest < self.radius) | (_farthest(problem) <= self.radius)


def ellipsoid(
    radius: Any = None, tol: Any = 1e-6, *, inner: Any = None, cuts: str = "deep"
) -> Method:
    """The ellipsoid method, for a convex objective, convex constraints, or both.

    Args:
        radius: Of the starting ball about w0, which the answer and its certificate are confined
            to. By default the ball just holds the domain.
        tol: Stop once the value is within this of the lower bound.
        inner: While no feasible point is known, stop once the feasible set is proved to hold no
            ball of this radius. By default `tol`.
        cuts: "deep" cuts use the violation, or the excess over the best value; "central" do not.
    """
    arguments.choice("cuts", cuts, ("deep", "central"))
    tol = arguments.positive("tol", tol)
    inner = tol if inner is None else arguments.positive("inner", inner)
    radius = None if radius is None else arguments.positive("radius", radius)
    return Ellipsoid(radius, tol, inner, cuts == "deep")


def _farthest(problem: Problem) -> Array:
    """The radius of a ball about w0 that holds every feasible point."""
    holders = problem.domain, *regions(problem.constraints)
    return reduce(jnp.minimum, (region.farthest(problem.w0) for region in holders))


def _objective(problem: Problem, w: PyTree) -> tuple[Array, Array]:
    """The value with the penalty, and a flattened subgradient."""
    value, grad = problem.value_and_grad(w)
    if problem.penalty is None:
        return value, flat(grad)
    extra, slope = jax.value_and_grad(safe(problem.penalty.__call__))(w)
    return value + extra, flat(grad) + flat(slope)


def _noise(problem: Problem, x: Array) -> Array:
    """An allowance for the objective's rounding error near `x`, where large terms may cancel.

    Injected errors cannot enter a callback or a compound primitive, so nearby points are compared
    too: only rounding breaks the subgradient inequality between them. The closest often share one
    error, and curvature hides it beyond sqrt(eps), so their distances span that range.
    """
    restore, eps = ravel(problem.w0)[1], _eps(x)
    injected = roundoff(lambda w: problem.penalised(problem.mean_loss(w), w))(restore(x)) / ULPS
    scales = np.geomspace(64 * eps, 4 * eps**0.5, 4).repeat(8)[:, None]
    nudges = scales * np.random.default_rng(0).uniform(-1, 1, (scales.size, x.size))
    points = x * (1 + nudges).astype(x.dtype)
    values, grads = lax.map(lambda point: _objective(problem, restore(point)), points)
    rises = jnp.sum(grads[:, None] * (points - points[:, None]), 2)
    breaks = rises - (values - values[:, None])
    return 4 * jnp.maximum(injected, jnp.max(jnp.where(jnp.isfinite(breaks), breaks, 0)))


def _cut(alpha: Array, d: int) -> tuple[Array, Array, Array]:
    """The least ellipsoid around a cut of depth alpha: its shift, and its stretch along and across.

    For d = 1 this is bisection.
    """
    across = jnp.sqrt(d * d * (1 - alpha**2) / (d * d - 1)) if d > 1 else (1 - alpha) / 2
    return (1 + d * alpha) / (d + 1), d * (1 - alpha) / (d + 1), across


def _reshaped(
    state: EllipsoidState, direction: Array, shift: Array, along: Array, across: Array
) -> EllipsoidState:
    axis, d = state.factor @ direction, direction.size
    factor = across * state.factor + ((along - across) * axis)[:, None] * direction
    return state._replace(
        center=state.center - shift * axis,
        factor=factor,
        extent=across * state.extent,
        log_radius=state.log_radius + (jnp.log(along) + (d - 1) * jnp.log(across)) / d,
    )


def _first(*cases: tuple[Array, Any]) -> Array:
    status = jnp.int32(RUNNING)
    for applies, name in reversed(cases):
        status = jnp.where(applies, jnp.int32(name), status)
    return status


def _eps(w: PyTree) -> float:
    return max(float(jnp.finfo(leaf.dtype).eps) for leaf in jax.tree.leaves(w))
