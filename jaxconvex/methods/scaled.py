"""SGD on a linear model, touching only the entries that a row has.

The iterate is w = scale * v, and the weighted sum of iterates is u + mass * v. The l2 term and the
projection on a ball then change only `scale`, the norm follows from the score, and a step where
the loss is flat changes no vector at all.

A small scale costs u + mass * v its precision. A step that could shrink it too far is therefore
left pending, and `close` takes it in the plain way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.control import on_cpu, when
from jaxconvex.core.trees import total
from jaxconvex.maths import sets
from jaxconvex.methods.base import Context, Method
from jaxconvex.methods.schedules import FromOptax
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import SparseRows, at


class Scaled(NamedTuple):
    """`vectors` is (v, u), or (v,) if the iterates are not averaged."""

    vectors: tuple[Array, ...]
    scale: Array
    squared_norm: Array


class Work(NamedTuple):
    """`rows` and `moves` are the last step's, which `pending` says is still to be added."""

    scaled: Scaled
    mass: Array
    weight: Array
    pending: Array
    rows: Array
    moves: Array
    entered: Any


def suits_lazy(plain: Any, problem: Problem, in_lanes: bool) -> bool:
    """Whether `Lazy` implements this gradient method on this problem, and is the quicker."""
    if not (on_cpu() and isinstance(problem, LinearProblem) and plain.rows and plain.schedule):
        return False
    domain = problem.domain if plain.project else sets.Whole()
    centred = isinstance(domain, sets.Ball) and domain.center is None
    if problem.penalty is not None or not (centred or isinstance(domain, sets.Whole)):
        return False
    # A rule that closes over a traced value could not be given the plain path's derivatives.
    closed_over = jax.make_jaxpr(problem.link.formula)(0.0, 1.0).consts
    if isinstance(plain.schedule, FromOptax):
        closed_over = [*closed_over, *jax.make_jaxpr(plain.schedule.rule)(0).consts]
    quicker = isinstance(problem.rows, SparseRows) or (plain.rows.batch == 1 and not in_lanes)
    return quicker and not arguments.is_traced(closed_over)


class Lazy(Method):
    """The same steps as `plain`, a `Descent`, in the scaled form."""

    plain: Any

    @property
    def sampling(self) -> Sampling | None:
        return self.plain.sampling

    def _radius(self, problem: Problem) -> Array | None:
        if not (self.plain.project and isinstance(problem.domain, sets.Ball)):
            return None
        return jnp.asarray(problem.domain.radius, problem.w0.dtype)

    def open(self, state: Any, problem: Problem) -> Work:
        w, zero, batch = state.w, jnp.zeros((), state.w.dtype), self.plain.rows.batch
        scaled = Scaled((w, jnp.zeros_like(w)) if state.mean else (w,), zero + 1, total(w * w))
        nothing = jnp.zeros(batch, jnp.int32), jnp.zeros(batch, w.dtype)
        return Work(scaled, zero, zero, jnp.array(False), *nothing, state)

    def proceeds(self, work: Work, t: Array) -> Array:
        return ~work.pending

    def step(self, work: Work, context: Context) -> Work:
        problem, drawn, now = context.problem, context.drawn, work.scaled
        assert isinstance(problem, LinearProblem) and drawn is not None
        dtype, batch, radius = now.scale.dtype, len(drawn.items), self._radius(problem)
        size = jnp.asarray(self.plain.schedule(context.t), dtype)
        weight = jnp.asarray(self.plain.weight(context.t), dtype)
        mass = work.mass + weight * now.scale

        def look(i: Array) -> tuple[Any, Array, Array, Array]:
            row, y, square = problem.rows.fetch(i, problem.y, problem.squares)
            return row, y, square, lax.optimization_barrier(row.dot(now.vectors[0]))

        if batch == 1:
            row, y, squares, products = look(drawn.items[0])
        else:
            y, squares, products = lax.map(lambda i: look(i)[1:], drawn.items)
        slopes = problem.link.slope(now.scale * products, y)
        share = size / batch * (1 if drawn.scale is None else drawn.scale)
        moves = (-share * slopes).astype(dtype).reshape(batch)
        if problem.l2 is not None:
            shrink = (1 - size * problem.l2).astype(dtype)
            now = Scaled(now.vectors, now.scale * shrink, now.squared_norm * shrink**2)
        least = float(jnp.finfo(dtype).eps) ** 0.25 if work.entered.mean else 2.0**-30
        pending = ~(jnp.abs(now.scale) > least) | (jnp.abs(now.scale) > 1)
        if radius is not None:  # A step within the radius at most halves the scale.
            pending |= ~(batch * jnp.sum(moves**2 * squares) < radius * jnp.abs(radius))

        def one_of_many(j: Array, now: Scaled) -> Scaled:
            row, square = problem.rows.fetch(at(drawn.items, j), problem.squares)
            return _added(now, row, row.dot(now.vectors[0]), square, at(moves, j), mass)

        def write(now: Scaled) -> Scaled:
            if batch == 1:
                now = _added(now, row, products, squares, moves[0], mass)
            else:
                now = lax.fori_loop(0, batch, one_of_many, now)
            return now if radius is None else _projected(now, radius)

        now = when(~pending & jnp.any(moves != 0), write, now)
        return Work(now, mass, work.weight + weight, pending, drawn.items, moves, work.entered)

    def close(self, work: Work, problem: Any, t: Array) -> Any:
        state, (v, *u) = work.entered, work.scaled.vectors
        deviations = state.mean and u[0] + (work.mass * v - work.weight * state.mean.value)

        def add(j: Array, w: Array) -> Array:
            move = jnp.where(work.pending, at(work.moves, j), 0)
            return problem.rows.fetch(at(work.rows, j))[0].add((move,), (w,))[0]

        w = lax.fori_loop(0, len(work.rows), add, work.scaled.scale * v)
        w = problem.domain.project(w) if self.plain.project else w
        return self.plain.close((state._replace(w=w), deviations), problem, t)


def _added(
    now: Scaled, row: Any, product: Array, square: Array, move: Array, mass: Array
) -> Scaled:
    """w + move * row, where `product` is <v, row>."""
    sizes = move / now.scale, -mass * move / now.scale
    squared_norm = now.squared_norm + move * (2 * now.scale * product + move * square)
    return Scaled(row.add(sizes[: len(now.vectors)], now.vectors), now.scale, squared_norm)


def _projected(now: Scaled, radius: Array) -> Scaled:
    pull = jnp.where(now.squared_norm > radius**2, radius / jnp.sqrt(now.squared_norm), 1)
    return Scaled(now.vectors, now.scale * pull, jnp.minimum(now.squared_norm, radius**2))
