"""Empirical risk minimisation: a method whose answer is the certified optimum of its sample.

Its steps do nothing. The answer after t of them is found from the examples that SGD would have
drawn, which are read a block at a time, so that t sets no shape and compiles nothing.

With no l2, the sample's risk is minimised with a pull towards the start that is a tenth as strong
at each stage. Those minimisers tend to the nearest one, and run away if there is none. The
certificate measures each entry of w in its own units, since the pull can hide one that is far
weaker than the rest for many stages.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.certificates import newton
from jaxconvex.certificates.landscapes import Landscape
from jaxconvex.certificates.minorants import Minorant, lower_bound
from jaxconvex.core import arguments
from jaxconvex.core.control import take
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import PyTree, ravel, select
from jaxconvex.methods.base import Method, Outcome, Status, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.probes import Plane, all_around, refutation
from jaxconvex.methods.tangents import needs_testing
from jaxconvex.problems.draws import Drawn, Sampling
from jaxconvex.problems.problem import Problem

_BLOCK = 128

_KEPT_ENTRIES = 2**18
"""Of the first examples, which are drawn once. Later ones are drawn again for each pass."""

_STAGE_STEPS = 100

_LEAST_REACH = 0.1
"""The least distance, as `_Path` measures it, within which a certificate must hold."""

_FAR = 4
"""A path that recedes at less than this distance may only be short of its end."""


class Erm(Method):
    """See `erm`."""

    l2: Any

    def init(self, w: PyTree, oracle: Oracle) -> tuple[()]:
        return ()

    def step(self, state: tuple[()], oracle: Oracle) -> tuple[()]:
        return state

    def answer(self, state: tuple[()], oracle: Oracle) -> PyTree:
        return self.outcome(state, oracle).w

    def outcome(self, state: tuple[()], oracle: Oracle) -> Outcome:
        land = _SampleLandscape(oracle)
        x, status = _Path(land, self.l2).end()
        _, restore = ravel(oracle.problem.w0)
        return Outcome(restore(x), status)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        linear, evidence = problem.source.linear, problem.evidence
        if linear and not linear.loss.convex:
            raise ValueError(f"erm needs a convex loss, and {linear.loss.name} is not one")
        is_stated = linear or evidence.convex or "convex" in evidence.declared
        if not (is_stated or problem.source.is_proved_convex):
            why = f" ({evidence.obstacle})" if evidence.obstacle else ""
            raise ValueError(
                f"erm needs a convex loss, and this one could not be proved so{why}: if it is, "
                "give the Problem convex=True"
            )

    @property
    def sampling(self) -> Sampling:
        return Sampling()

    @property
    def solves_for_answer(self) -> bool:
        return True

    def in_order(self, batch: int | None = None) -> Method:
        raise ValueError("erm needs its whole sample at once, so it cannot take rows in order")

    def __repr__(self) -> str:
        return call_text("erm", l2=self.l2)


def erm(l2: Any = 0.0) -> Method:
    """Empirical risk minimisation: the best point for a fresh sample of T = `steps` examples.

    It minimises their mean loss + the penalty + l2 / 2 * norm(w - start)^2 on the domain. Of
    several minimisers it gives the one nearest to the start. The examples are those that `sgd`
    draws from the same key. The status is CONVERGED if the answer is certified, NO_MINIMISER if
    there is none, and otherwise UNCERTIFIED.

    Args:
        l2: The strength of the pull towards the start.

    >>> problem = jc.Problem(lambda w, z: (w - z) ** 2, [3.0], 0.0)
    >>> run = jc.learn(problem, jc.erm(l2=1.0), steps=10, key=jax.random.key(0))
    >>> round(float(run.w), 3), jc.Status(int(run.status)).name
    (2.0, 'CONVERGED')
    """
    return Erm(arguments.positive("l2", l2, or_zero=True))


class _SampleLandscape(Landscape):
    """The mean loss of the examples of a run's first `oracle.t` steps, inside a trace."""

    xp = jnp
    most_dense = 512

    def __init__(self, oracle: Oracle) -> None:
        self.problem, self.seed = oracle.problem, oracle.seed
        self.source = oracle.problem.source
        self.count = oracle.t if self.source.is_random else jnp.minimum(oracle.t, 1)
        self.blocks = -(-_largest_in_batch(self.count) // _BLOCK)
        self.room = max(_KEPT_ENTRIES // (_BLOCK * self.source.drawn_entries), 1)

        def keep(block: Array, kept: PyTree) -> PyTree:
            return jax.tree.map(lambda a, items: a.at[block].set(items), kept, self._draw(block))

        like = jax.eval_shape(self._draw, jnp.int32(0))
        blank = jax.tree.map(lambda a: jnp.zeros((self.room, *a.shape), a.dtype), like)
        self.kept = lax.fori_loop(0, jnp.minimum(self.blocks, self.room), keep, blank)
        super().__init__(oracle.problem, Drawn(like))

    def _draw(self, block: Array) -> PyTree:
        """Past the end of the sample its last example is repeated, and gets no weight."""
        if not self.source.is_random:
            return jnp.zeros(1, jnp.int32)
        steps = jnp.clip(block * _BLOCK + jnp.arange(_BLOCK), 0, self.count - 1)
        assert self.seed is not None
        drawn = self.problem.draw(Sampling(), self.seed, steps.astype(jnp.int32))
        return jax.tree.map(lambda a: a[:, 0], drawn.items)

    def loop(self, going: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        return lax.while_loop(going, step, state)

    def _call(self, f: Callable[..., PyTree], *args: Any) -> Any:
        return f(*args)

    def _mean(self, f: Callable[..., PyTree], *args: Any) -> Any:
        @jax.jit  # So that it is traced once.
        def part(block: Array) -> PyTree:
            is_kept = block < self.room
            items = lax.cond(is_kept, lambda i: take(self.kept, i), self._draw, block)
            size = len(jax.tree.leaves(items)[0])
            is_counted = block * _BLOCK + jnp.arange(size) < self.count
            scale = jnp.where(is_counted, size / self.count.astype(self.start.dtype), 0)
            return f(self.problem, Drawn(items, scale), *args)

        def add(block: Array, total: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, total, part(block))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, self.blocks))
        return lax.fori_loop(jnp.int32(0), self.blocks, add, zeros)


@jax.custom_batching.custom_vmap
def _largest_in_batch(count: Array) -> Array:
    """Under `vmap` it is one number for all runs, so a branch on it stays a branch."""
    return count


@_largest_in_batch.def_vmap
def _largest_of_all(size: int, is_batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _largest_in_batch(jnp.max(counts)), False


class _Floor(NamedTuple):
    """What some stage has shown of the objective.

    Attributes:
        everywhere: A floor under it on the whole domain.
        at_start, slope: The height at the start of a plane under it, and how fast that can fall
            with the distance that `_Path` measures.
        tangent: The plane under the mean loss from which these follow.
    """

    everywhere: Array
    at_start: Array
    slope: Array
    tangent: Plane

    def within(self, reach: Array) -> Array:
        """A floor under the objective within this distance of the start."""
        return jnp.fmax(self.everywhere, self.at_start - self.slope * reach)


class _Progress(NamedTuple):
    """The state between stages.

    Attributes:
        member, value: The last stage's point, and its mean loss.
        move: How far that stage moved it.
        best: Of the certified points, that which its stage moved least.
        best_change: That move, as a share of the distance from the start.
        receding: For how many stages in a row the distance from the start has grown.
        steady: The same for moves of about one length, which is kept once it reaches 3.
    """

    stage: newton.Stage
    floor: _Floor
    member: Array
    value: Array
    move: Array
    best: Array
    best_change: Array
    receding: Array
    steady: Array
    stages: Array
    is_done: Array


class _Path:
    """Follows the stages' minimisers until they are certified and no longer move.

    Attributes:
        slopes: For each entry of w, the mean size of an example's slope at the start.
        lengths: For each, the move by which it changes the loss by about the loss's own size.
    """

    def __init__(self, land: Landscape, l2: Any) -> None:
        self.land, self.problem = land, land.problem
        self.l2 = jnp.asarray(l2, land.start.dtype)
        self.eps = epsilon(land.start)
        self.settled = self.eps**0.4
        self.at_start = land.value(land.start)
        self.size = jnp.where(self.at_start == 0, 1, jnp.abs(self.at_start))
        self.radius = self.problem.radius.astype(land.start.dtype)
        first = newton.first_stage(land, self.size, self.radius)
        pull = jnp.where(self.l2 > 0, self.l2, self.size / first.length**2)
        self.first = first._replace(pull=pull)
        self.slopes = land.slope_sizes(land.start, self.size)
        lengths = self.size / self.slopes
        self.lengths = jnp.where(jnp.isfinite(lengths) & (lengths > 0), lengths, first.length)

    def _distance(self, x: Array) -> Array:
        """From the start, with each entry in units of its own length."""
        return jnp.linalg.norm((x - self.land.start) / self.lengths)

    def end(self) -> tuple[Array, Array]:
        """The answer and its status."""
        start, zero = self.land.start, jnp.zeros_like(self.size)
        none = jnp.int32(0)
        progress = _Progress(
            stage=self.first,
            floor=_Floor(zero - jnp.inf, zero - jnp.inf, zero, Plane(start, zero, start)),
            member=start,
            value=self.at_start,
            move=zero,
            best=start,
            best_change=zero + jnp.inf,
            receding=none,
            steady=none,
            stages=none,
            is_done=jnp.array(False),
        )
        last = lax.while_loop(lambda progress: ~progress.is_done, self._advanced, progress)

        is_certified = last.best_change < jnp.inf
        is_solved = jnp.where(self.l2 > 0, is_certified, last.best_change <= self.settled)
        is_solved &= ~self._is_refuted(last.floor.tangent)
        x = jnp.where(is_solved, last.best, last.member)
        recedes = (last.receding >= 3) & (self._distance(last.member) > _FAR)
        runs_away = jnp.where(is_solved, self._has_underflowed(last), recedes)
        runs_away &= (self.l2 == 0) & jnp.isinf(self.radius)
        is_invalid = ~(jnp.isfinite(self.at_start) & (self.l2 >= 0))
        cases = [is_invalid, runs_away, is_solved]
        statuses = [Status.DIVERGED, Status.NO_MINIMISER, Status.CONVERGED]
        return x, jnp.select(cases, list(map(int, statuses)), int(Status.UNCERTIFIED))

    def _advanced(self, last: _Progress) -> _Progress:
        land, eps = self.land, self.eps
        size = jnp.abs(last.value)
        stage, steps = newton.solved(land, last.stage, share=1e-5, size=size, most=_STAGE_STEPS)
        member = newton.member(land, stage)
        value = land.value(member)
        distance = jnp.linalg.norm(member - land.start)
        floor, is_certified = self._certificate(stage, member, value, last.floor)

        move = jnp.linalg.norm(member - last.member)
        noise = 4 * eps * jnp.linalg.norm(member) + eps**1.25 * stage.length
        doubt = jnp.maximum(move, jnp.linalg.norm(stage.x - member))  # A corner holds it still.
        change = jnp.where(doubt <= noise, 0, doubt / distance)
        is_best = is_certified & (change < last.best_change)
        best, best_change = select(is_best, (member, change), (last.best, last.best_change))

        # Once rounding, and not the pull or the width, moves the point, its moves stop shrinking.
        has_stalled = (best_change <= self.settled) & ~(best_change < last.best_change / 2)
        is_exact = best_change <= self.settled / 100
        is_lost = ~(distance < stage.length / eps**1.5)
        is_last = last.stages >= round(-2.6 * math.log10(eps))
        recedes = distance > (1 + self.settled) * jnp.linalg.norm(last.member - land.start)
        is_steady = recedes & (move > 0.6 * last.move) & (move < last.move / 0.6)
        weaker = stage._replace(pull=jnp.where(self.l2 > 0, self.l2, stage.pull / 10))
        return _Progress(
            stage=newton.next_stage(land, weaker, steps),
            floor=floor,
            member=member,
            value=value,
            move=move,
            best=best,
            best_change=best_change,
            receding=jnp.where(recedes, last.receding + 1, 0),
            steady=jnp.where(is_steady | (last.steady >= 3), last.steady + 1, 0),
            stages=last.stages + 1,
            is_done=has_stalled | is_exact | is_lost | is_last,
        )

    def _certificate(
        self, stage: newton.Stage, member: Array, value: Array, earlier: _Floor
    ) -> tuple[_Floor, Array]:
        """The best floor so far, and whether it shows that `member` is within the tolerance.

        With no l2, that may be only of the points up to twice as far from the start.
        """
        land, problem = self.land, self.problem
        witness = land.witness(stage.x, member)
        height, slope = land.minorant(witness, stage.width)
        offset = witness - land.start
        pulled = Minorant(height + stage.pull / 2 * offset @ offset, slope + stage.pull * offset)
        lowest = lower_bound(problem, witness, pulled, mu=stage.pull, step=self.first.step)
        most_pulled = jnp.where(self.l2 > 0, 0, stage.pull / 2 * self.radius**2)
        tangent = Plane(witness, height, slope)
        at_start, total_slope = self._plane_under_objective(tangent, member)
        found = _Floor(
            everywhere=lowest.astype(value.dtype) - most_pulled,
            at_start=jnp.where(self.l2 > 0, -jnp.inf, at_start),
            slope=self.size * jnp.linalg.norm(total_slope * (self.lengths / self.size)),
            tangent=tangent,
        )
        reach = jnp.maximum(2 * self._distance(member), _LEAST_REACH)
        floor = select(found.within(reach) > earlier.within(reach), found, earlier)

        from_start = member - land.start
        objective = problem.penalised(value, member) + self.l2 / 2 * from_start @ from_start
        tolerance = self.eps**0.5 * (self.size + jnp.abs(objective))
        rounding = 16 * self.eps * self.slopes @ jnp.abs(member)
        gap = objective - floor.within(reach)
        return floor, jnp.abs(gap) <= tolerance + rounding  # A floor above a value is false.

    def _plane_under_objective(self, tangent: Plane, member: Array) -> tuple[Array, Array]:
        """Its height at the start and its slope, with a subgradient of the penalty and domain."""
        land, problem, step = self.land, self.problem, self.first.step
        witness, height, slope = tangent
        if problem.penalty and not problem.penalty.commutes_with(problem.domain):
            return height - jnp.inf, slope  # Their joint proximal step is not exact.
        stepped = member - step * slope
        landed = land.prox(stepped, step) if land.is_limited else member
        total = slope + (stepped - landed) / step if land.is_limited else slope
        there = problem.penalised(height + slope @ (landed - witness), landed)
        return there + total @ (land.start - landed), total

    def _has_underflowed(self, last: _Progress) -> Array:
        """Whether the path stopped only because the slope of a loss that falls for ever became 0.

        On such a loss, as the logistic is on separable rows, each stage moves about equally far.
        """
        way = last.best - self.land.start
        beyond = self.land.prox(last.best + way, 0 * self.first.step)
        rise = self.problem.penalised(self.land.value(beyond), beyond)
        rise -= self.problem.penalised(last.value, last.member)
        has_room = jnp.linalg.norm(beyond - last.best) > jnp.linalg.norm(way) / 2
        return (last.steady >= 3) & has_room & (rise <= 16 * self.eps * self.size)

    def _is_refuted(self, plane: Plane) -> Array:
        """Whether values of the loss refute a tangent that no proof vouches for."""
        land, domain = self.land, self.problem.domain
        if land.is_rounded or not needs_testing(self.problem):
            return jnp.array(False)
        reach = jnp.minimum(self.radius, 1 + jnp.linalg.norm(plane.x))
        points = all_around(plane, reach, lambda x: land.grad(domain.project(x), self.size))
        members = jax.vmap(domain.project)(points)
        return refutation(land.value, plane, members, lambda _: 16 * self.eps * self.size)[0]
