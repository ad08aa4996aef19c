"""SGD on a linear model, touching only the entries that a row has.

The iterate is w = scale * v, and the weighted sum of iterates is u + mass * v. The l2 term and the
projection on a ball then change only `scale`, the norm follows from the score, and a step where
the loss is flat changes no vector at all.

A small scale costs u + mass * v its precision. A step that could shrink it too far is therefore
left pending, and `close` takes it in the plain way.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core.control import at, when
from jaxconvex.core.devices import on_cpu, target
from jaxconvex.core.struct import static
from jaxconvex.core.trees import REGISTER, PyTree, total
from jaxconvex.methods import averages
from jaxconvex.methods.base import Blocks, Method
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.linear import Linear
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import DenseRows, Row, Rows

_MOST_PADDED = 2**22
"""The entries of the largest matrix that is worth copying at each call, to pad its rows."""


class Scaled(NamedTuple):
    """`vectors` is (v, u), or (v,) if the iterates are not averaged."""

    vectors: tuple[Array, ...]
    scale: Array
    squared_norm: Array

    def shifts(self, along_v: Array, mass: Array) -> tuple[Array, ...]:
        """How far to move each vector, so that v moves by `along_v` and u + mass * v stays."""
        if len(self.vectors) == 1:
            return (along_v,)
        return along_v, -mass * along_v


class Work(NamedTuple):
    """The working form of a block.

    Attributes:
        scaled: The iterate.
        mass: The sum of the scales of this block's iterates, each times its weight.
        weight: The sum of those weights.
        pending: Whether the last step's `moves` along its `rows` are still to be added.
        entered: The method's state when the block was opened.
    """

    scaled: Scaled
    mass: Array
    weight: Array
    pending: Array
    rows: Array
    moves: Array
    entered: PyTree


def scaled_sgd(
    method: Method, problem: Problem, in_lanes: bool, *, output: str
) -> "ScaledSGD | None":
    """The scaled form of a `gd` or an `sgd`, if it has one here and that is the quicker."""
    linear = problem.source.linear
    domain = problem.domain
    sampling = method.sampling
    if not (on_cpu() and linear and sampling and method.step_sizes) or problem.penalty:
        return None
    is_projected = method.feasible and not domain.is_whole_space
    radius = domain.centred_ball_radius if is_projected else None
    if is_projected and radius is None:
        return None
    if sampling.batch > 1 and not linear.rows.is_sparse:
        return None
    rows = _padded(linear.rows) if in_lanes else linear.rows
    return ScaledSGD(method, rows=rows, squares=rows.squares(), radius=radius, output=output)


def _padded(rows: Rows) -> Rows:
    """Rows that fill whole registers, so that no loop over one has a remainder."""
    columns = rows.shape[1]
    if rows.is_sparse or columns < REGISTER // 2 or rows.values.size > _MOST_PADDED:
        return rows
    missing = -columns % REGISTER
    return DenseRows(jnp.pad(rows.values, ((0, 0), (0, missing))))


class ScaledSGD(Blocks):
    """The same steps as `method`. `radius` is None if they are not projected."""

    method: Method
    rows: Rows
    squares: Array
    radius: Any
    output: str = static()

    def open(self, state: PyTree, oracle: Oracle) -> Work:
        assert self.method.sampling is not None
        batch = self.method.sampling.batch
        padding = self.rows.shape[1] - state.w.size
        v = jnp.pad(state.w, (0, padding))
        zero = jnp.zeros((), v.dtype)
        vectors = (v, jnp.zeros_like(v)) if state.mean else (v,)
        return Work(
            scaled=Scaled(vectors, scale=zero + 1, squared_norm=total(v * v)),
            mass=zero,
            weight=zero,
            pending=jnp.array(False),
            rows=jnp.zeros(batch, jnp.int32),
            moves=jnp.zeros(batch, v.dtype),
            entered=state,
        )

    def proceeds(self, work: Work, t: Array) -> Array:
        return ~work.pending

    def step(self, work: Work, oracle: Oracle) -> Work:
        linear = oracle.problem.source.linear
        drawn = oracle.drawn
        schedule = self.method.step_sizes
        assert linear and drawn and schedule
        now = work.scaled
        dtype = now.scale.dtype
        batch = len(drawn.items)
        size = jnp.asarray(schedule(oracle.t), dtype)
        weight = jnp.asarray(averages.weight(self.output, oracle), dtype)
        mass = work.mass + weight * now.scale

        if batch == 1:
            row, y, squares, products = self._look(linear, drawn.items[0], now)
        else:
            y, squares, products = lax.map(lambda i: self._look(linear, i, now)[1:], drawn.items)
        share = size / batch * (1 if drawn.scale is None else drawn.scale)
        slopes = linear.link.slope(now.scale * products, y)
        moves = (-share * slopes).astype(dtype).reshape(batch)
        if linear.l2 is not None:
            shrink = (1 - size * linear.l2).astype(dtype)
            now = Scaled(now.vectors, now.scale * shrink, now.squared_norm * shrink**2)
        pending = self._is_unsafe(now, moves, squares)

        def add_one_of_many(j: Array, now: Scaled) -> Scaled:
            row, square = self.rows.fetch(at(drawn.items, j), self.squares)
            product = row.dot(now.vectors[0])
            return _added(now, row, product, square, at(moves, j), mass)

        def add_all(now: Scaled) -> Scaled:
            if batch == 1:
                return self._projected(_added(now, row, products, squares, moves[0], mass))
            return self._projected(lax.fori_loop(0, batch, add_one_of_many, now))

        if target().in_lanes:  # Some lane always moves, so the others add nothing.
            moved = _added(now, row, products, squares, jnp.where(pending, 0, moves[0]), mass)
            now = self._projected(moved, unless=pending)
        else:
            now = when(~pending & jnp.any(moves != 0), add_all, now)
        return work._replace(
            scaled=now,
            mass=mass,
            weight=work.weight + weight,
            pending=pending,
            rows=drawn.items,
            moves=moves,
        )

    def _look(self, linear: Linear, i: Array, now: Scaled) -> tuple[Row, Array, Array, Array]:
        """Row `i`, its label, its squared norm, and its product with v."""
        row, y, square = self.rows.fetch(i, linear.y, self.squares)
        return row, y, square, lax.optimization_barrier(row.dot(now.vectors[0]))

    def _is_unsafe(self, now: Scaled, moves: Array, squares: Array) -> Array:
        """Whether the scale is, or with these moves could become, too small."""
        averaged = len(now.vectors) > 1
        eps = float(jnp.finfo(now.scale.dtype).eps)
        least = eps**0.25 if averaged else 2.0**-30
        size = jnp.abs(now.scale)
        unsafe = ~(size > least) | (size > 1)
        if self.radius is None:
            return unsafe
        # A step within the radius at most halves the scale.
        longest = len(moves) * jnp.sum(moves**2 * squares)
        return unsafe | ~(longest < self.radius * jnp.abs(self.radius))

    def _projected(self, now: Scaled, unless: Array | bool = False) -> Scaled:
        if self.radius is None:
            return now
        radius = jnp.asarray(self.radius, now.scale.dtype)
        outside = (now.squared_norm > radius**2) & ~jnp.asarray(unless)
        pull = jnp.where(outside, radius / jnp.sqrt(now.squared_norm), 1)
        return Scaled(now.vectors, now.scale * pull, jnp.minimum(now.squared_norm, radius**2))

    def close(self, work: Work, oracle: Oracle) -> PyTree:
        state = work.entered
        v, *u = work.scaled.vectors
        columns = state.w.size

        def add_pending(j: Array, w: Array) -> Array:
            move = jnp.where(work.pending, at(work.moves, j), 0)
            (row,) = self.rows.fetch(at(work.rows, j))
            return row.add((move,), (w,))[0]

        padded = lax.fori_loop(0, len(work.rows), add_pending, work.scaled.scale * v)
        w = padded[:columns]
        if self.method.feasible:
            w = oracle.problem.domain.project(w)
        deviations = None
        if state.mean:
            mean = averages.centred(self.output, state.mean, w, oracle, newest=work.weight)
            state = state._replace(mean=mean)
            weighted_v = work.mass * v[:columns]
            weighted_mean = work.weight * mean.value
            deviations = u[0][:columns] + (weighted_v - weighted_mean)
        return self.method.blocks().close((state._replace(w=w), deviations), oracle)


def _added(
    now: Scaled, row: Row, product: Array, square: Array, move: Array, mass: Array
) -> Scaled:
    """w + move * row, where `product` is <v, row>."""
    along_v = jnp.where(move == 0, 0, move / now.scale)
    sizes = now.shifts(along_v, mass)
    if target().in_lanes:  # Otherwise XLA computes them again for each entry of the row.
        sizes = lax.optimization_barrier(sizes)
    squared_norm = now.squared_norm + move * (2 * now.scale * product + move * square)
    return Scaled(row.add(sizes, now.vectors), now.scale, squared_norm)
