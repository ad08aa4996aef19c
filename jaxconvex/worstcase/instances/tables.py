"""A method run against a table of the oracle's answers, and how far that table is from a class."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.core.compiling import Keyed, Static
from jaxconvex.core.devices import target, tracing_for
from jaxconvex.core.jaxprs import INLINED, Term, bind, equations, walk
from jaxconvex.problems.problem import Problem
from jaxconvex.running.driver import Run
from jaxconvex.worstcase.classes.functions import room_to_descend, smooth, smooth_strongly_convex
from jaxconvex.worstcase.classes.points import Triple
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances.interpolated import Samples
from jaxconvex.worstcase.instances.scoring import score
from jaxconvex.worstcase.tracing import symbols


class OracleTable(NamedTuple):
    """The unknowns, with a row of g and f for each query of the run and of its quantity.

    Attributes:
        least: For a quantity that is the least of several numbers, one that is at most each.
    """

    start: Any
    centre: Any
    g: Any
    f: Any
    least: Any


class Demands(NamedTuple):
    """What a class asks of a table, beyond its constants.

    Attributes:
        is_convex: Whether the table must be that of a convex function.
        fixes_distance: Whether the minimiser must lie exactly as far off as it may.
        values_start: Whether the first row is that of the start, for a limit or a credit.
        start: The user's.
        has_least: Whether the quantity is a least gradient, for which there is one more unknown.
    """

    is_convex: bool
    fixes_distance: bool
    values_start: bool
    start: Any
    has_least: bool


class SearchTask(NamedTuple):
    """What the compiled programs are given.

    Attributes:
        same: For each row of the table, the first row whose point is always the same.
        unit: The natural size of the quantity.
        start_radius: How far from the origin the start may lie.
        farthest: How far from the start the minimiser may lie.
    """

    problem: Problem
    method: Keyed
    key: Array
    steps: Static
    metric: Static
    demands: Static
    length: float
    slope: float
    unit: float
    start_radius: float
    farthest: float
    gap: float
    credit: float
    same: Any = None


def evaluate(job: SearchTask, z: Array, slack: Array) -> tuple[Array, OracleTable, Samples]:
    """`_terms` at the unknowns z, and what they were computed from."""
    table = _table(job, z)
    points, value = queries(job, table)
    samples = Samples(*(_after_zero(rows) for rows in (points - table.centre, table.g, table.f)))
    return _terms(job, value, table, samples, slack), table, samples


def derivatives(job: SearchTask, z: Array, slack: Array) -> Array:
    """Those of the terms. A line search needs none, and they are most of the work."""
    return jax.jacfwd(lambda z: evaluate(job, z, slack)[0])(z)


def _after_zero(rows: Array) -> Any:
    return jnp.concatenate([jnp.zeros_like(rows[:1]), rows])


def _table(job: SearchTask, z: Array) -> OracleTable:
    d, count = job.problem.w0.size, len(job.same)
    start, offset, g, f = jnp.split(z, [d, 2 * d, (count + 2) * d])
    start = job.start_radius * start / jnp.sqrt(1 + start @ start)
    return OracleTable(
        start=start,
        centre=start + job.length * offset,
        g=job.slope * g.reshape(count, d)[job.same],
        f=job.length * job.slope * f[job.same],
        least=job.unit * z[-1],
    )


def _terms(
    job: SearchTask, value: Array, table: OracleTable, samples: Samples, slack: Array
) -> Array:
    """In natural units: the quantity, a term that must be 0, and terms that must be at least 0."""
    triples, demands = Triple(*samples), job.demands.value
    star, first = (Triple(*(rows[i] for rows in triples)) for i in (0, 1))
    limits = [_interpolation(job, triples, slack)]
    if demands.is_convex:
        limits.append(_lipschitz(job, table, triples))
    else:
        descent = functools.partial(room_to_descend, star=star, beta=job.problem.smoothness)
        least, f = jax.vmap(descent)(triples)
        limits.append((f - least)[1:] / (job.length * job.slope))
    if demands.has_least:  # The solver would stall where two of them tie.
        limits.append((value - table.least) / job.unit)
        value = table.least
    if demands.values_start:
        value -= job.credit * first.f
        limits.append(1 - first.f / job.gap)
    if demands.start:
        limits.append(1 - demands.start.in_floats(p=first, star=star))

    squared_distance = jnp.sum((table.centre - table.start) ** 2)
    nearness = 1 - squared_distance / job.farthest**2
    if demands.fixes_distance:
        return jnp.hstack([value / job.unit, nearness, *limits])
    return jnp.hstack([value / job.unit, 0.0, *limits, nearness])


def _interpolation(job: SearchTask, triples: Triple, slack: Array) -> Array:
    """By how much each pair of different points meets its condition."""
    beta, mu = job.problem.smoothness, job.problem.strong_convexity

    def height(a: Triple, b: Triple) -> Array:
        if job.demands.value.is_convex:
            floor, value = smooth_strongly_convex(a, b, beta=beta, mu=mu)
        else:
            floor, value = smooth(a, b, beta=beta)
        return value - floor

    against_all = jax.vmap(height, (None, 0))
    heights = jax.vmap(against_all, (0, None))(triples, triples)
    names = jnp.append(-1, job.same)
    is_first = names == jnp.arange(-1, len(job.same))
    are_different = names[:, None] != names
    matters = is_first[:, None] & is_first & are_different
    natural = heights / (job.length * job.slope)
    return jnp.where(matters, natural - slack, 1).ravel()


def _lipschitz(job: SearchTask, table: OracleTable, triples: Triple) -> Array:
    """The same for rho. On a ball about the start, each piece's gradient is longest at the rim."""
    rho, mu = job.problem.lipschitz, job.problem.strong_convexity
    start = table.start - table.centre
    at_start = triples.g + mu * (start - triples.x)
    room = jnp.minimum(rho - mu * job.length, 1e3 * job.slope)
    spare = room**2 - jnp.sum(at_start**2, -1)
    return spare / jnp.maximum(room, job.slope) ** 2


def queries(job: SearchTask, table: OracleTable | None = None) -> tuple[Array, Array]:
    """Each point that is asked about, and the quantity or the numbers of which it is the least.

    With no table, all answers are zero.
    """
    problem, steps = job.problem, job.steps.value
    if table is not None:
        # The only vectors of the domain are copies of the start.
        domain = jax.tree.map(lambda x: table.start if jnp.ndim(x) else x, problem.domain)
        problem = problem._replace(w0=table.start, domain=domain).with_constants(
            minimiser=table.centre
        )
    run = Run.of(problem, job.method.value, steps, job.key)

    def step(carry: tuple[Any, Array], t: Array) -> tuple[tuple[Any, Array], Array]:
        state, row = carry
        state, points = _answered(lambda: run.method.step(state, run.oracle(t)), table, row, run)
        return (state, row + len(points)), points

    def begin() -> Any:
        if job.demands.value.values_start:
            problem.value_and_grad(problem.w0)
        return run.begin().method

    def end(state: Any, t: Array) -> Array:
        answer = run.method.answer(state, run.oracle(t))
        return score(job.metric.value, problem, t, state, answer)

    with tracing_for(target(), plain=True):
        state, first = _answered(begin, table, 0, run)
        numbers = jnp.arange(1, steps + 1, dtype=jnp.int32)
        (state, row), later = lax.scan(step, (state, jnp.int32(len(first))), numbers)
        value, last = _answered(lambda: end(state, numbers[-1]), table, row, run)
    if table is not None and job.demands.value.has_least:
        # Each hook of a `watched` method ends by asking about the next iterate.
        rows = len(first) - 1 + later.shape[1] * jnp.arange(steps + 1)
        value = jnp.sum(table.g[rows] ** 2, 1)
    return jnp.vstack([first, later.reshape(-1, problem.w0.size), last]), value


def _answered(
    hook: Callable[[], Any], table: OracleTable | None, row: Any, run: Run
) -> tuple[Any, Array]:
    """A hook's result when the table answers it from this row on, and the points that it asks."""
    program, shape = jax.make_jaxpr(hook, return_shape=True)()
    like = run.problem.w0
    points: list[Array] = []

    def apply(eqn: Any, inputs: tuple[Term, ...]) -> list[Any]:
        if eqn.primitive is symbols.query_p:
            index = row + len(points)
            points.append(inputs[0].value)
            return [like.sum(), like] if table is None else [table.f[index], table.g[index]]
        inner = (e for jaxpr in core.jaxprs_in_params(eqn.params) for e in equations(jaxpr))
        if any(e.primitive is symbols.query_p for e in inner):
            raise Obstacle("the step asks the oracle inside a loop or a branch of its own")
        return bind(eqn, [x.value for x in inputs])

    leaves = [term.value for term in walk(program, [], apply, INLINED)]
    result = jax.tree.unflatten(jax.tree.structure(shape), leaves)
    return result, jnp.array(points, like.dtype).reshape(-1, like.size)
