"""SGD on a linear model, touching only the entries that a row has.

Within a block the iterate is w = scale * v, and the weighted sum of iterates is u + mass * v.
The l2 term and the projection on a ball then change only `scale`, the norm follows from the
score, and a step where the loss is flat changes no vector at all.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.maths import sets
from jaxconvex.maths.control import on_cpu, when
from jaxconvex.maths.trees import total
from jaxconvex.methods.base import Context, Method
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem, over_batch
from jaxconvex.problems.rows import SparseRows, at


class Scaled(NamedTuple):
    v: Array
    u: Array | None
    scale: Array
    mass: Array
    squared_norm: Array


class Work(NamedTuple):
    entered: Any
    scaled: Scaled
    weight: Array


def suits_lazy(plain: Any, problem: Problem, in_lanes: bool) -> bool:
    """Whether `Lazy` implements this gradient method on this problem, and is the quicker."""
    if not (isinstance(problem, LinearProblem) and plain.rows and plain.schedule):
        return False
    domain = problem.domain if plain.project else sets.Whole()
    centred = isinstance(domain, sets.Ball) and domain.center is None
    if problem.penalty is not None or not (centred or isinstance(domain, sets.Whole)):
        return False
    sparse = isinstance(problem.rows, SparseRows)
    return sparse or (on_cpu() and plain.rows.batch == 1 and not in_lanes)


class Lazy(Method):
    """The same steps as `plain`, a `Descent`, in the scaled form."""

    plain: Any

    @property
    def sampling(self) -> Sampling | None:
        return self.plain.sampling

    def open(self, state: Any, problem: Problem) -> Work:
        w, zero = state.w, jnp.zeros((), state.w.dtype)
        u = state.mean and jnp.zeros_like(w)
        return Work(state, Scaled(w, u, zero + 1, zero, total(w * w)), zero)

    def step(self, work: Work, context: Context) -> Work:
        problem, drawn, now = context.problem, context.drawn, work.scaled
        assert isinstance(problem, LinearProblem) and drawn is not None
        dtype, batch = now.v.dtype, len(drawn.items)
        size = jnp.asarray(self.plain.schedule(context.t), dtype)
        weight = jnp.asarray(self.plain.weight(context.t), dtype)
        scores = now.scale * over_batch(lambda i: problem.rows.dot(i, now.v), drawn.items)
        slopes = problem.link.slope(scores, over_batch(lambda i: at(problem.y, i), drawn.items))
        moves = (-size / batch * slopes * (1 if drawn.scale is None else drawn.scale)).astype(dtype)
        now = now._replace(mass=now.mass + weight * now.scale)
        shrink = 1.0 if problem.l2 is None else (1 - size * problem.l2).astype(dtype)
        ball = self.plain.project and isinstance(problem.domain, sets.Ball)
        radius = jnp.asarray(problem.domain.radius, dtype) if ball else None  # type: ignore[attr-defined]
        if batch == 1:
            now = _update(problem, now, drawn.items[0], scores[0], moves[0], shrink, radius)
            return Work(work.entered, now, work.weight + weight)

        def one_row(j: Array, now: Scaled) -> Scaled:
            i, limit = at(drawn.items, j), ball and jnp.where(j == batch - 1, radius, jnp.inf)
            score, factor = now.scale * problem.rows.dot(i, now.v), jnp.where(j == 0, shrink, 1)
            return _update(problem, now, i, score, at(moves, j), factor, limit if ball else None)

        return Work(work.entered, lax.fori_loop(0, batch, one_row, now), work.weight + weight)

    def close(self, work: Work, problem: Problem, t: Array) -> Any:
        state, (v, u, scale, mass, _), weight = work
        deviations = state.mean and u + (mass * v - weight * state.mean.value)
        return self.plain.close((state._replace(w=scale * v), deviations), problem, t)


def _update(
    problem: LinearProblem,
    now: Scaled,
    i: Array,
    score: Array,
    move: Array,
    shrink: Any,
    radius: Any,
) -> Scaled:
    """w <- project(shrink * w + move * row i), where `score` is <w, row i>."""
    squared, pull = now.squared_norm, 1.0
    if radius is not None:
        squared = shrink**2 * squared + move * (2 * shrink * score + move * at(problem.squares, i))
        outside = ~(squared <= radius * jnp.abs(radius))
        pull = jnp.where(outside, jnp.sqrt(radius * jnp.abs(radius) / squared) + 0 * squared, 1)
        squared = jnp.minimum(squared, radius**2)
    now = now._replace(scale=now.scale * shrink * pull, squared_norm=squared)

    def write(now: Scaled) -> Scaled:
        if radius is not None or problem.l2 is not None:
            now = when(_drifted(now), _folded, now)
        size = move * pull / now.scale
        if now.u is None:
            return now._replace(v=problem.rows.add(i, (size,), (now.v,))[0])
        v, u = problem.rows.add(i, (size, -now.mass * size), (now.v, now.u))
        return now._replace(v=v, u=u)

    return when((move != 0) | _drifted(now), write, now) if on_cpu() else write(now)


def _drifted(now: Scaled) -> Array:
    """Whether to fold the scale into v: u + mass * v loses a factor 1 / scale of its precision."""
    least = 2.0**-30 if now.u is None else float(jnp.finfo(now.v.dtype).eps) ** 0.25
    return (jnp.abs(now.scale) < least) | (jnp.abs(now.scale) > 1 / least)


def _folded(now: Scaled) -> Scaled:
    u = None if now.u is None else now.u + now.mass * now.v
    return Scaled(now.scale * now.v, u, jnp.ones_like(now.scale), 0 * now.mass, now.squared_norm)
