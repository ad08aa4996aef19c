"""Perceptrons: on a row with y <w, x> <= 0, add y x."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.control import when
from jaxconvex.core.struct import static
from jaxconvex.core.trees import select, total
from jaxconvex.maths import sets
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Blocks, Method, Outcome, Status, Stopping, call_text
from jaxconvex.methods.oracle import Oracle
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem

_NEVER = 2**32 - 1


class PerceptronState(NamedTuple):
    """The state of `perceptron`.

    Attributes:
        w: The weights.
        mistakes: How many there have been.
        done_at: The step after which the run ends, unless it makes another mistake.
        late: Within a block, the sum of k y x over its mistakes, where k counts its steps. The
            block's iterates then sum to k w - late.
        best: The fewest training errors so far, and the weights that made them.
        mean: Of the iterates before the block.
    """

    w: Array
    mistakes: Array
    done_at: Array
    late: Array | None
    best: tuple[Array, Array] | None
    mean: Mean | None = None


class Perceptron(Stopping):
    """See `perceptron`."""

    kind: str = static()
    output: str = static()

    def init(self, w: Array, oracle: Oracle) -> PerceptronState:
        problem = oracle.problem
        return PerceptronState(
            w=w,
            mistakes=jnp.int32(0),
            done_at=jnp.uint32(problem.size if self.kind == "cyclic" else _NEVER),
            late=jnp.zeros_like(w) if self.output == "mean" else None,
            best=(_errors(problem, w), w) if self.output == "best" else None,
            mean=Mean.of(w) if self.output == "mean" else None,
        )

    def step(self, state: PerceptronState, oracle: Oracle) -> PerceptronState:
        block = self.blocks()
        opened = block.open(state, oracle._replace(t=oracle.t - 1))
        return block.close(block.step(opened, oracle), oracle)

    def blocks(self) -> Blocks:
        return _Corrections(self)

    def visit(self, state: PerceptronState, opened_at: Array, oracle: Oracle) -> PerceptronState:
        """One step of a block that began after step `opened_at`."""
        problem = oracle.problem
        t = oracle.t.astype(jnp.uint32)
        if self.kind == "batch":
            wrong = _wrong(problem, state.w)
            i = jnp.argmax(wrong)
            row, y = problem.rows.fetch(i, problem.y)
            mistake = wrong.any()
            state = state._replace(done_at=jnp.where(mistake, state.done_at, t))
        else:
            i = oracle.rows[0]
            row, y = problem.rows.fetch(i, problem.y)
            mistake = ~(y * row.dot(state.w) > 0)

        def correct(state: PerceptronState) -> PerceptronState:
            w, mistakes, done_at, late, best, mean = state
            if late is None:
                (w,) = row.add((y,), (w,))
            else:
                w, late = row.add((y, y * (oracle.t - opened_at).astype(y.dtype)), (w, late))
            if best:
                errors = _errors(problem, w)
                best = select(errors < best[0], (errors, w), best)
            if self.kind == "cyclic":  # The end of the next pass, if that one is clean.
                done_at = t - i.astype(jnp.uint32) - 1 + 2 * problem.size
            return PerceptronState(w, mistakes + 1, done_at, late, best, mean)

        # The mean stays outside, where no branch copies it.
        return when(mistake, correct, state._replace(mean=None))._replace(mean=state.mean)

    def answer(self, state: PerceptronState, oracle: Oracle) -> Array:
        return self.outcome(state, oracle).w

    def outcome(self, state: PerceptronState, oracle: Oracle) -> Outcome:
        w = state.best[1] if state.best else state.w
        if state.mean is not None:
            w = state.mean.value
        if self.kind == "online":
            return Outcome(w, mistakes=state.mistakes)
        separated = ~self.running(state, oracle.t) | (_errors(oracle.problem, state.w) == 0)
        status = jnp.where(separated, Status.FOUND, Status.NOT_SEPARATED)
        return Outcome(jnp.where(separated, state.w, w), status, mistakes=state.mistakes)

    def running(self, state: PerceptronState, t: Array) -> Array:
        return t.astype(jnp.uint32) < state.done_at

    def budget(self, problem: Problem) -> int:
        steps = {"online": problem.size, "cyclic": 1000 * problem.size, "batch": 10_000}
        return min(steps[self.kind], 2**30)

    def resume(self, state: PerceptronState, oracle: Oracle) -> PerceptronState:
        problem = oracle.problem
        done_at = jnp.uint32(_NEVER)
        if self.kind == "cyclic":
            done_at = oracle.t.astype(jnp.uint32) + 2 * problem.size
        if self.kind != "online":  # The rows may be new, so an earlier end counts only if it holds.
            clean = _errors(problem, state.w) == 0
            done_at = jnp.where(clean, jnp.minimum(state.done_at, done_at), done_at)
        best = state.best and (_errors(problem, state.best[1]), state.best[1])
        return state._replace(done_at=done_at, best=best)

    def restored(self, state: PerceptronState, t: Array) -> PerceptronState:
        if state.late is None or state.mean is not None:
            return state
        mean = state.w - state.late / jnp.maximum(t, 1).astype(state.w.dtype)  # It was one block.
        return state._replace(late=jnp.zeros_like(mean), mean=Mean.of(mean))

    def check(self, problem: Problem) -> None:
        linear = problem.source.linear
        if not (linear and linear.loss.margin):
            raise ValueError("a perceptron needs a linear_problem with a loss for labels -1 and +1")
        extras = (linear.l2, problem.penalty, linear.weights)
        if not problem.domain.is_whole_space or any(extra is not None for extra in extras):
            raise ValueError("a perceptron takes no domain, l2 term, penalty or weights")

    @property
    def sampling(self) -> Sampling | None:
        return None if self.kind == "batch" else Sampling("cyclic")

    def reach(self, problem: Problem, steps: int) -> sets.ConvexSet:
        return sets.Whole()

    def in_order(self, batch: int | None = None) -> Method:
        return self if self.kind == "online" else super().in_order()

    def __repr__(self) -> str:
        return call_text("perceptron", self.kind, output=self.output)


class _Corrections(Blocks):
    """The steps of a `Perceptron`. The working form is its state, and the step before the block."""

    method: Perceptron

    def open(self, state: PerceptronState, oracle: Oracle) -> tuple[PerceptronState, Array]:
        return state, oracle.t

    def step(
        self, work: tuple[PerceptronState, Array], oracle: Oracle
    ) -> tuple[PerceptronState, Array]:
        state, opened_at = work
        return self.method.visit(state, opened_at, oracle), opened_at

    def proceeds(self, work: tuple[PerceptronState, Array], t: Array) -> Array:
        return self.method.running(work[0], t)

    def close(self, work: tuple[PerceptronState, Array], oracle: Oracle) -> PerceptronState:
        state, opened_at = work
        if state.mean is None or state.late is None:
            return state
        count = (oracle.t - opened_at).astype(state.w.dtype)
        deviations = count * (state.w - state.mean.value) - state.late
        mean = state.mean.absorb(deviations, jnp.maximum(oracle.t, 1))
        return state._replace(late=jnp.zeros_like(state.late), mean=mean)


class AdversarialPerceptron(Method):
    """The online perceptron, on the examples of an adversary that sees w."""

    adversary: Callable[[Array, Array], tuple[Array, Array]] = static()
    has_own_code = True

    def init(self, w: Array, oracle: Oracle) -> tuple[Array, Array]:
        return w, jnp.int32(0)

    def step(self, state: tuple[Array, Array], oracle: Oracle) -> tuple[Array, Array]:
        w, mistakes = state
        x, y = self.adversary(w, oracle.t)
        if jnp.shape(x) != w.shape or jnp.shape(y):
            shapes = f"{jnp.shape(x)} and {jnp.shape(y)}"
            raise ValueError(f"the adversary must return x of shape {w.shape} and one y: {shapes}")
        signed = (jnp.where(jnp.abs(y) == 1, y, jnp.nan) * x).astype(w.dtype)
        mistake = ~(total(signed * w) > 0)
        return jnp.where(mistake, w + signed, w), mistakes + mistake

    def answer(self, state: tuple[Array, Array], oracle: Oracle) -> Array:
        return state[0]

    def outcome(self, state: tuple[Array, Array], oracle: Oracle) -> Outcome:
        w, mistakes = state
        return Outcome(w, mistakes=mistakes)


def perceptron(kind: str = "cyclic", *, output: str = "last") -> Method:
    """A perceptron, for a `linear_problem` with labels -1 and +1: on a mistake, w <- w + y x.

    Args:
        kind: "online" visits the rows in order, one for each step, and counts its mistakes.
            "cyclic" does so until a pass is clean. "batch" corrects the first wrong row at each
            step until none is wrong.
        output: What a run that has not separated the rows returns: the "last" weights, their
            "mean" over the steps, or the "best" by training errors, at one pass for each mistake.

    >>> problem = jc.linear_problem(jc.losses.perceptron, np.eye(3), [1, -1, 1])
    >>> int(jc.learn(problem, jc.perceptron()).mistakes)
    3
    """
    arguments.choice("kind", kind, ("online", "cyclic", "batch"))
    arguments.choice("output", output, ("last", "mean", "best"))
    return Perceptron(kind, output)


def _wrong(problem: Problem, w: Array) -> Array:
    return ~(problem.y * (problem.rows @ w) > 0)


def _errors(problem: Problem, w: Array) -> Array:
    return jnp.sum(_wrong(problem, w))
