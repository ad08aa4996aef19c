"""A method run against a table of the oracle's answers, and how far that table is from a class."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.core.compiling import Keyed, Static
from jaxconvex.core.devices import target, tracing_for
from jaxconvex.core.jaxprs import Term, bind, equations, walk
from jaxconvex.problems.problem import Problem
from jaxconvex.running.driver import Run
from jaxconvex.worstcase.classes.functions import smooth_strongly_convex
from jaxconvex.worstcase.classes.metrics import METRICS
from jaxconvex.worstcase.classes.points import Triple
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.instances.interpolated import Samples
from jaxconvex.worstcase.reading.interpreter import INLINED
from jaxconvex.worstcase.tracing import symbols


class OracleTable(NamedTuple):
    """The unknowns, with a row of g and f for each query and then for the answer."""

    start: Any
    centre: Any
    g: Any
    f: Any


class SearchTask(NamedTuple):
    """What the compiled programs are given.

    Attributes:
        same: For each row of the table, the first row whose point is always the same.
        unit: The natural size of the quantity.
        start_radius: How far from the origin the start may lie.
    """

    problem: Problem
    method: Keyed
    key: Array
    steps: Static
    quantity: Static
    length: float
    slope: float
    unit: float
    start_radius: float
    same: Any = None


def evaluate(job: SearchTask, z: Array, slack: Array) -> tuple[Array, OracleTable, Samples]:
    """`_terms` at the unknowns z, and what they were computed from."""
    table = _table(job, z)
    points = queries(job, table) - table.centre
    samples = Samples(*(_after_zero(rows) for rows in (points, table.g, table.f)))
    return _terms(job, table, samples, slack), table, samples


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
    )


def _terms(job: SearchTask, table: OracleTable, samples: Samples, slack: Array) -> Array:
    """In natural units: the quantity, a term that must be 0, and terms that must be at least 0."""
    triples = Triple(*samples)
    answer = Triple(*(rows[-1] for rows in triples))
    star = Triple(*(rows[0] for rows in triples))
    value = METRICS[job.quantity.value].of(answer, star) / job.unit
    limits = [_interpolation(job, triples, slack), _lipschitz(job, table, triples)]

    squared_distance = jnp.sum((table.centre - table.start) ** 2)
    nearness = 1 - squared_distance / job.length**2
    if job.problem.domain.is_whole_space:
        # A method then reads B as the distance to the minimiser, which must be B.
        return jnp.hstack([value, nearness, *limits])
    return jnp.hstack([value, 0.0, *limits, nearness])


def _interpolation(job: SearchTask, triples: Triple, slack: Array) -> Array:
    """By how much each pair of different points meets its condition."""
    beta, mu = job.problem.smoothness, job.problem.strong_convexity

    def height(a: Triple, b: Triple) -> Array:
        floor, value = smooth_strongly_convex(a, b, beta=beta, mu=mu)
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


def queries(job: SearchTask, table: OracleTable | None = None) -> Array:
    """Each point that the method asks about, and last its answer. With no table, all is zero."""
    problem, steps = job.problem, job.steps.value
    if table is not None:
        domain = problem.domain
        domain = domain if domain.is_whole_space else domain._replace(center=table.start)
        problem = problem._replace(w0=table.start, domain=domain).with_constants(
            minimiser=table.centre
        )
    run = Run.of(problem, job.method.value, steps, job.key)

    def step(carry: tuple[Any, Array], t: Array) -> tuple[tuple[Any, Array], Array]:
        state, row = carry
        state, points = _answered(lambda: run.method.step(state, run.oracle(t)), table, row, run)
        return (state, row + len(points)), points

    with tracing_for(target(), plain=True):
        state, first = _answered(lambda: run.begin().method, table, 0, run)
        numbers = jnp.arange(1, steps + 1, dtype=jnp.int32)
        (state, row), later = lax.scan(step, (state, jnp.int32(len(first))), numbers)
        oracle = run.oracle(numbers[-1])
        answer, last = _answered(lambda: run.method.answer(state, oracle), table, row, run)
    return jnp.vstack([first, later.reshape(-1, answer.size), last, answer])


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
