"""The ellipsoid method, on a factor: the ellipsoid is {center + factor @ u : norm(u) <= 1}.

Every cut is made shallower by an estimate of its rounding error, so rounding cannot cut a
minimiser away. When that estimate takes too much of the cut, the run is out of precision.

If a function's kinks have no proof, the cut passes through a point in general position near the
centre, where the slope is a true gradient. A guard can make even that false, so each such cut is
tested against values inside the ellipsoid, and the run ends before one that they refute.
"""

import functools
import math
import zlib
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.analysis.roundoff import allowance
from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled
from jaxconvex.core.control import branch
from jaxconvex.core.precision import epsilon
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, checksum, entries, flat, generic, ravel, select, total
from jaxconvex.maths import sets
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.methods.base import RUNNING, Method, Outcome, Status, Stopping, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.probes import Plane, on_a_line, refutation
from jaxconvex.methods.tangents import (
    has_false_slopes,
    needs_testing,
    probe_error,
    risk_tangent,
    value_error,
)
from jaxconvex.problems.constraints import Constraint, Cut, Inequality, SetConstraint
from jaxconvex.problems.problem import Problem

MAX_DIMENSION = 4096
"""The factor then takes 128 MiB in float64, and a solution some 1e9 steps."""


class EllipsoidState(NamedTuple):
    """The state of `ellipsoid`. Its vectors are flattened.

    Attributes:
        center, factor: The ellipsoid.
        extent: At least its half-width along each coordinate.
        log_radius: That of a ball of the same volume.
        best, value: The best feasible point so far, and its value.
        lower_bound: Under the least value in the starting ball.
        status: `RUNNING`, or how the run ended.
        inputs: Checksums of the arrays and of the code that the verdict so far rests on. They are 0
            in a state that was stored without them, whose cuts then certify nothing.
        settings: The radius, tol and inner that it rests on.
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


class Reshape(NamedTuple):
    """The next ellipsoid, in the coordinates where this one is the unit ball.

    Its centre is `shift` back along the unit `direction`, and it is stretched by `along` in that
    direction and by `across` in the others.
    """

    direction: Array
    shift: Array
    along: Array
    across: Array


class Ellipsoid(Stopping):
    """See `ellipsoid`."""

    radius: Any
    tol: Any
    inner: Any
    deep: bool = static()

    def init(self, w: PyTree, oracle: Oracle) -> EllipsoidState:
        problem = oracle.problem
        x = flat(problem.w0)  # The ball is about w0 itself, not its projection.
        radius = jnp.asarray(self.radius, x.dtype)
        infinity = jnp.asarray(jnp.inf, x.dtype)
        valid = (radius > 0) & (radius < infinity) & (self.tol > 0) & (self.inner > 0)
        return EllipsoidState(
            center=x,
            factor=radius * jnp.eye(x.size, dtype=x.dtype),
            extent=jnp.full_like(x, radius),
            log_radius=jnp.log(radius),
            best=x,
            value=infinity,
            lower_bound=-infinity,
            status=jnp.where(valid, RUNNING, Status.DIVERGED).astype(jnp.int32),
            inputs=_checksums(problem),
            settings=jnp.array([radius, self.tol, self.inner], x.dtype),
        )

    def step(self, state: EllipsoidState, oracle: Oracle) -> EllipsoidState:
        problem = oracle.problem
        d = state.center.size
        eps = epsilon(state.center)
        origin, restore = ravel(problem.w0)
        seeks_any_point = problem.loss is None
        asked = state.center
        if problem.survey.has_loose_ties:
            asked += state.factor @ generic(asked, oracle.t) / (8 * d**1.5)
        x = problem.domain.onto_affine_hull(asked)
        across = state.factor @ generic(x, oracle.t + 1) / d**0.5
        (feasible, normal, height), refuted = self._separate(problem, asked, restore(x), across)
        broken = ~jnp.isfinite(height) | ~jnp.isfinite(total(0 * normal))
        if not seeks_any_point:
            improved = feasible & (height < state.value)
            best, value = select(improved, (x, height), (state.best, state.value))
            state = state._replace(best=best, value=value)
        has_a_point = state.value < jnp.inf

        # Lengths from here on are in units of the normal's largest entry, so they square safely.
        unit = jnp.max(jnp.abs(normal))
        unit = jnp.where(unit > 0, unit, 1)
        scaled = normal / unit
        along = scaled @ state.factor
        width = jnp.sqrt(total(along * along))
        sizes = jnp.abs(state.center) + state.extent
        noise = 2 * eps * total(jnp.abs(scaled) * sizes)
        rounding = 8 * eps * abs(height)
        depth = (jnp.where(feasible, height - state.value, height) - rounding) / unit
        # The plane's height at the centre, above that at the point which was asked about.
        rise = 0.0 if asked is state.center else total(scaled * (state.center - asked))
        leaves_nothing = depth + rise > width + noise

        fall = unit * (width + noise - rise)
        under_tangent = jnp.minimum(state.value, height - rounding - fall)
        lower = jnp.where(feasible, under_tangent, -jnp.inf)
        # A cut that leaves nothing proves that no point beats the best one.
        under_best = state.value * (1 - 8 * eps * jnp.sign(state.value))
        lower = jnp.where(leaves_nothing & has_a_point, under_best, lower)
        lower = jnp.maximum(state.lower_bound, jnp.where(broken | refuted, -jnp.inf, lower))

        # A constraint that rounding leaves in doubt has a negative height, and cuts less than half.
        in_doubt = ~feasible & (height < 0)
        share_of_depth = 1 if self.deep else 0
        depth = jnp.where(in_doubt, depth, jnp.maximum(depth, 0) * share_of_depth)
        alpha = (depth + rise - noise) / width
        too_small = state.log_radius < jnp.log(self.inner)
        too_thin = width < self.inner * jnp.sqrt(total(scaled**2))
        is_level = jnp.all(normal == 0) & ~in_doubt
        status = _first(
            (broken, Status.DIVERGED),
            (feasible & seeks_any_point, Status.FOUND),
            (state.value - lower <= 0.9 * self.tol, Status.CONVERGED),  # The rest is for rounding.
            (refuted, Status.OUT_OF_PRECISION),
            (~has_a_point & (leaves_nothing | is_level), Status.EMPTY),
            (~has_a_point & ~in_doubt & (too_small | too_thin), Status.NO_BALL),
            (leaves_nothing | ~(alpha > -1 / (4 * d)), Status.OUT_OF_PRECISION),
        )
        if seeks_any_point:
            state = state._replace(best=x, value=jnp.where(feasible, 0, state.value))

        reshape = _around_cut(along / width, jnp.minimum(alpha, 0.9))
        if d > 1:
            # Measuring takes two passes over the factor, and the extent changes slowly.
            extent, reshape = branch(
                oracle.t % max(d // 4, 1) == 0,
                lambda: self._trimmed(state, origin, reshape),
                lambda: (state.extent, reshape),
            )
            state = state._replace(extent=extent)
        reshape = select(status == RUNNING, reshape, Reshape(0.0, 0.0, 1.0, 1.0))  # type: ignore[arg-type]
        return _reshaped(state, reshape)._replace(lower_bound=lower, status=status)

    def _separate(
        self, problem: Problem, center: Array, w: PyTree, across: Array | None = None
    ) -> tuple[Cut, Array]:
        """The first violated constraint; with none, the objective's value and subgradient.

        These are true branches on every platform, so that no function of the user's is called at a
        point that an earlier constraint rules out.

        Returns:
            The cut, and whether values refute it, on the line from `w - across` to `w + across`.
        """
        offset = center - flat(problem.w0)
        distance = jnp.sqrt(total((offset / self.radius) ** 2)) * self.radius
        domain = () if problem.domain.is_whole_space else (SetConstraint(problem.domain),)

        def through_hull(cut: Cut) -> Cut:
            _, pull_back = jax.vjp(problem.domain.onto_affine_hull, center)
            (normal,) = pull_back(cut.normal.astype(center.dtype))
            return Cut(cut.inside, normal, cut.depth.astype(center.dtype))

        constraints = domain + problem.constraints
        unrefuted = jnp.array(False)

        def of_objective() -> tuple[Cut, Array]:
            value, grad = risk_tangent(problem, w)
            refuted = unrefuted
            if across is not None and problem.loss is not None and needs_testing(problem):
                plane = Plane(flat(w), value, grad)
                refuted = _is_refuted(problem, plane, across)
            return through_hull(Cut(jnp.array(True), grad, value)), refuted

        def first_violated(i: int) -> tuple[Cut, Array]:
            if i == len(constraints):
                return of_objective()
            one = constraints[i]
            cut = one.cut(w, problem.args)

            def violated() -> tuple[Cut, Array]:
                is_true = one.survey.is_readable and not one.survey.has_loose_ties
                if across is None or is_true or not isinstance(one, Inequality):
                    return through_hull(cut), unrefuted
                plane = Plane(flat(w), cut.depth, cut.normal)
                return through_hull(cut), _is_refuted(problem, plane, across, i - len(domain))

            return lax.cond(cut.inside, lambda: first_violated(i + 1), violated)

        return lax.cond(
            distance <= self.radius,
            lambda: first_violated(0),
            lambda: (Cut(jnp.array(False), offset / distance, distance - self.radius), unrefuted),
        )

    def _trimmed(
        self, state: EllipsoidState, origin: Array, reshape: Reshape
    ) -> tuple[Array, Reshape]:
        """The exact extent, and the cut: a pair from the starting ball if an axis has outgrown it.

        An axis along which nothing cuts grows at every step, and rounding error with it.
        """
        d = origin.size
        # As a product with ones, the rows' sums are vectorised on a CPU.
        extent = jnp.sqrt(state.factor**2 @ lax.optimization_barrier(jnp.ones_like(origin)))
        slabs = (self.radius + jnp.abs(state.center - origin)) / extent

        def pair() -> Reshape:
            i = jnp.argmin(slabs)
            half = slabs[i] * 1.001
            return Reshape(
                direction=state.factor[i] / extent[i],
                shift=0 * half,
                along=half * d**0.5,
                across=jnp.sqrt(d * (1 - half**2) / (d - 1)),
            )

        return extent, branch(jnp.min(slabs) < 0.5 / d**0.5, pair, lambda: reshape)

    def answer(self, state: EllipsoidState, oracle: Oracle) -> PyTree:
        return ravel(oracle.problem.w0)[1](state.best)

    def outcome(self, state: EllipsoidState, oracle: Oracle) -> Outcome:
        problem = oracle.problem
        lower = state.lower_bound

        def certified() -> Array:
            floor = state.lower_bound
            if problem.constraints:  # The last cuts may all have been theirs.
                floor = jnp.fmax(floor, self._under_best_tangent(state, problem))
            return (floor - value_error(problem, state.best)).astype(floor.dtype)

        if problem.loss is not None:
            lower = lax.cond(state.value < jnp.inf, certified, lambda: state.lower_bound)
        is_closed = (state.status == Status.OUT_OF_PRECISION) & (state.value - lower <= self.tol)
        converged = (state.status == Status.CONVERGED) | is_closed
        certifies = state.inputs.any()
        well_inside = l2_norm(state.best - flat(problem.w0)) <= 0.99 * self.radius
        status = _first(
            (lower > state.value, Status.DIVERGED),  # No convex function does that.
            (has_false_slopes(problem, state.best, self.radius), Status.DIVERGED),
            ((state.status == RUNNING) | ~certifies, Status.OUT_OF_STEPS),
            (~converged, state.status),
            (state.value - lower > self.tol, Status.OUT_OF_PRECISION),
            (well_inside | self.covers_minimisers(state, problem), Status.CONVERGED),
            (converged, Status.ON_EDGE),
        )
        lower = jnp.where(certifies & (status != Status.DIVERGED), lower, -jnp.inf)
        return Outcome(self.answer(state, oracle), status, state.value, lower)

    def _under_best_tangent(self, state: EllipsoidState, problem: Problem) -> Array:
        """The least value in the ellipsoid of the tangent at the best point, if that is true."""
        _, slope = risk_tangent(problem, ravel(problem.w0)[1](state.best))
        refuted = jnp.array(False)
        if needs_testing(problem):
            across = state.factor @ generic(slope) / slope.size**0.5
            plane = Plane(state.best, state.value, slope)
            refuted = _is_refuted(problem, plane, across)
        _, pull_back = jax.vjp(problem.domain.onto_affine_hull, state.center)
        (slope,) = pull_back(slope.astype(state.center.dtype))
        fall = l2_norm(slope @ state.factor) - slope @ (state.center - state.best)
        largest_entries = jnp.abs(state.center) + state.extent
        sizes = jnp.abs(state.value) + jnp.abs(slope) @ largest_entries
        floor = state.value - jnp.maximum(fall, 0) - 8 * epsilon(slope) * sizes
        return jnp.where(refuted, -jnp.inf, floor)

    @compiled
    def covers_minimisers(self, state: EllipsoidState, problem: Problem) -> Array:
        """Whether the lower bound is proved to hold outside the starting ball too."""
        farthest = l2_norm(state.center - flat(problem.w0)) + l2_norm(state.extent)
        return (farthest < self.radius) | (_farthest(problem) <= self.radius)

    def running(self, state: EllipsoidState, t: Array) -> Array:
        return state.status == RUNNING

    @compiled
    def budget(self, problem: Problem) -> Array:
        """Twice the cuts that shrink the ball to the smallest radius that can matter."""
        d = entries(problem.w0)
        radius = self.bind(problem, jnp.ones(())).radius
        least = jnp.minimum(jnp.minimum(self.tol, self.inner), radius * epsilon(problem.w0))
        cuts = 2 * d * (2 * d + 2) * jnp.log(radius / least)
        return jnp.clip(jnp.nan_to_num(cuts), 1, 2**30).astype(jnp.int32)

    def resume(self, state: EllipsoidState, oracle: Oracle) -> EllipsoidState:
        """Go on under a new `tol` or `inner`. Start afresh if anything else is seen to be new."""
        near = functools.partial(jnp.isclose, rtol=16 * epsilon(state.center), atol=0)
        fresh = self.init(None, oracle)
        (feasible, _, value), _ = self._separate(
            oracle.problem, fresh.center, self.answer(state, oracle)
        )
        same_value = feasible & near(value, state.value, atol=self.tol / 16)
        same_function = (state.value == jnp.inf) | same_value  # A callback may have changed.
        goes_on_unchecked = ~state.inputs.any() & (state.status == RUNNING)
        same_inputs = jnp.all(state.inputs == fresh.inputs) | goes_on_unchecked
        same_settings = near(state.settings, fresh.settings)
        same_ball = same_settings[0] & same_inputs
        status = jnp.where(same_settings.all(), state.status, RUNNING)
        kept = state._replace(status=status, settings=fresh.settings)
        return select(same_function & same_ball & (fresh.status == RUNNING), kept, fresh)

    def restored(self, state: EllipsoidState, t: Array) -> EllipsoidState:
        return state if np.ndim(state.inputs) else state._replace(inputs=jnp.zeros(2, jnp.uint32))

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

    def bind(self, problem: Problem, horizon: Array) -> Self:
        if self.radius is not None:
            return self
        radius = _farthest(problem)
        return self._replace(radius=jnp.where(radius == 0, 1, radius))

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        return sets.Ball(self.bind(problem, jnp.ones(())).radius, problem.w0)

    def __repr__(self) -> str:
        cuts = "deep" if self.deep else "central"
        return call_text("ellipsoid", radius=self.radius, tol=self.tol, cuts=cuts)


def ellipsoid(
    radius: Any = None, tol: Any = 1e-6, *, inner: Any = None, cuts: str = "deep"
) -> Method:
    """The ellipsoid method, for a convex objective, convex constraints, or both.

    Each step cuts the ellipsoid that holds the minimisers, and takes the least one around the rest.

    Args:
        radius: Of the starting ball about w0, which the answer and its certificate are confined
            to. By default the ball just holds the domain.
        tol: Stop once the value is within this of the lower bound.
        inner: While no feasible point is known, stop once the feasible set is proved to hold no
            ball of this radius. By default `tol`.
        cuts: "deep" cuts use the violation, or the excess over the best value; "central" do not.

    >>> run = jc.minimize(lambda w: abs(w - 3), 0.0, jc.ellipsoid(10.0, tol=1e-4))
    >>> round(float(run.w), 3), bool(run.lower_bound <= 0)
    (3.0, True)
    """
    arguments.choice("cuts", cuts, ("deep", "central"))
    tol = arguments.positive("tol", tol)
    return Ellipsoid(
        radius=None if radius is None else arguments.positive("radius", radius),
        tol=tol,
        inner=tol if inner is None else arguments.positive("inner", inner),
        deep=cuts == "deep",
    )


@compiled
def _farthest(problem: Problem) -> Array:
    """The radius of a ball about w0 that holds every feasible point."""
    holders = [problem.domain, *(region for one in problem.constraints for region in one.regions)]
    return functools.reduce(jnp.minimum, (region.farthest(problem.w0) for region in holders))


def _is_refuted(problem: Problem, plane: Plane, across: Array, index: int | None = None) -> Array:
    """Whether the risk, or the inequality at this index, falls under its tangent on a line."""
    _, restore = ravel(problem.w0)
    earlier = problem.constraints[:index]

    def f(x: Array) -> Array:
        w = restore(x)
        if index is None:
            return problem.penalised(problem.mean_loss(w), w)
        inequality: Any = problem.constraints[index]
        return inequality.worst(w, problem.args)

    def is_defined(x: Array, rest: tuple[Constraint, ...] = earlier) -> Array:
        if not rest:
            return jnp.array(True)
        inside = rest[0].cut(restore(x), problem.args).inside
        return lax.cond(inside, lambda: is_defined(x, rest[1:]), lambda: inside)

    plane, across, domain = lax.stop_gradient((plane, across, problem.domain))
    points = jax.vmap(domain.project)(on_a_line(plane.x, across))
    error_at = probe_error(problem) if index is None else functools.partial(allowance, f)
    return refutation(f, plane, points, error_at, is_defined if earlier else None)[0]


def _checksums(problem: Problem) -> Array:
    parts = problem.w0, problem.source, problem.domain, problem.constraints, problem.penalty
    code = zlib.crc32(str(jax.tree.structure(parts)).encode())
    return jnp.stack([checksum(parts), np.uint32(code | 1)])


def _around_cut(direction: Array, alpha: Array) -> Reshape:
    """The least ellipsoid around a cut of depth alpha. In one dimension this is bisection."""
    d = direction.size
    return Reshape(
        direction=direction,
        shift=(1 + d * alpha) / (d + 1),
        along=d * (1 - alpha) / (d + 1),
        across=jnp.sqrt(d * d * (1 - alpha**2) / (d * d - 1)) if d > 1 else (1 - alpha) / 2,
    )


def _reshaped(state: EllipsoidState, reshape: Reshape) -> EllipsoidState:
    direction, shift, along, across = reshape
    d = direction.size
    axis = state.factor @ direction
    stretch = (along - across) * axis
    log_volume_ratio = jnp.log(along) + (d - 1) * jnp.log(across)
    return state._replace(
        center=state.center - shift * axis,
        factor=across * state.factor + stretch[:, None] * direction,
        extent=across * state.extent,
        log_radius=state.log_radius + log_volume_ratio / d,
    )


def _first(*cases: tuple[Array, Any]) -> Array:
    """The status of the first case that applies."""
    status = jnp.int32(RUNNING)
    for applies, name in reversed(cases):
        status = jnp.where(applies, jnp.int32(name), status)
    return status
