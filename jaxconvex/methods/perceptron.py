"""Perceptrons: on a row with y <w, x> <= 0, add y x."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.control import when
from jaxconvex.core.struct import static
from jaxconvex.core.trees import select, total
from jaxconvex.maths import sets
from jaxconvex.methods.base import Context, Method, Outcome, Status
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.linear import LinearProblem
from jaxconvex.problems.problem import Problem

_NEVER = 2**32 - 1


class PerceptronState(NamedTuple):
    """`late` sums t y x over the mistakes, so the mean iterate is w - late / T."""

    w: Array
    mistakes: Array
    done_at: Array
    late: Array | None
    best: tuple[Array, Array] | None


class Perceptron(Method):
    """See `perceptron`."""

    kind: str = static()
    output: str = static()
    stops: ClassVar[bool] = True

    @property
    def sampling(self) -> Sampling | None:
        return None if self.kind == "batch" else Sampling("cyclic")

    def check(self, problem: Any) -> None:
        if not (isinstance(problem, LinearProblem) and problem.link.margin):
            raise ValueError("a perceptron needs a linear_problem with a loss for labels -1 and +1")
        extras = (problem.l2, problem.penalty, problem.weights)
        if not isinstance(problem.domain, sets.Whole) or any(e is not None for e in extras):
            raise ValueError("a perceptron takes no domain, l2 term, penalty or weights")

    def budget(self, problem: Problem) -> int:
        steps = {"online": problem.size, "cyclic": 1000 * problem.size, "batch": 10_000}
        return min(steps[self.kind], 2**30)

    def init(self, problem: Any) -> PerceptronState:
        w = problem.w0
        return PerceptronState(
            w,
            jnp.int32(0),
            jnp.uint32(problem.size if self.kind == "cyclic" else _NEVER),
            jnp.zeros_like(w) if self.output == "mean" else None,
            (_errors(problem, w), w) if self.output == "best" else None,
        )

    def resume(self, state: PerceptronState, problem: Problem, t: Array) -> PerceptronState:
        done_at, t = jnp.uint32(_NEVER), t.astype(jnp.uint32)
        if self.kind == "cyclic":
            done_at = t + 2 * problem.size
        if self.kind != "online":  # The rows may be new, so an earlier end counts only if it holds.
            clean = _errors(problem, state.w) == 0
            done_at = jnp.where(clean, jnp.minimum(state.done_at, done_at), done_at)
        best = state.best and (_errors(problem, state.best[1]), state.best[1])
        return state._replace(done_at=done_at, best=best)

    def running(self, state: PerceptronState, t: Array) -> Array:
        return t.astype(jnp.uint32) < state.done_at

    def step(self, state: PerceptronState, context: Context) -> PerceptronState:
        problem: Any = context.problem
        rows, t = problem.rows, context.t.astype(jnp.uint32)
        if context.drawn is None:
            wrong = ~(problem.y * (rows @ state.w) > 0)
            i, mistake = jnp.argmax(wrong), wrong.any()
            state = state._replace(done_at=jnp.where(mistake, state.done_at, t))
            row, y = rows.fetch(i, problem.y)
        else:
            i = context.drawn.items[0]
            row, y = rows.fetch(i, problem.y)
            mistake = ~(y * row.dot(state.w) > 0)

        def correct(state: PerceptronState) -> PerceptronState:
            w, mistakes, done_at, late, best = state
            if late is None:
                (w,) = row.add((y,), (w,))
            else:
                w, late = row.add((y, y * t.astype(y.dtype)), (w, late))
            if best:
                errors = _errors(problem, w)
                best = select(errors < best[0], (errors, w), best)
            if self.kind == "cyclic":  # The end of the next pass, if that one is clean.
                done_at = t - i.astype(jnp.uint32) - 1 + 2 * problem.size
            return PerceptronState(w, mistakes + 1, done_at, late, best)

        return when(mistake, correct, state)

    def outcome(self, state: PerceptronState, problem: Problem, t: Array) -> Outcome:
        w = state.best[1] if state.best else state.w
        if state.late is not None:
            w = w - state.late / jnp.maximum(t, 1).astype(w.dtype)
        if self.kind == "online":
            return Outcome(w, mistakes=state.mistakes)
        separated = ~self.running(state, t) | (_errors(problem, state.w) == 0)
        status = jnp.where(separated, Status.FOUND, Status.NOT_SEPARATED)
        return Outcome(jnp.where(separated, state.w, w), status, mistakes=state.mistakes)


class Duel(Method):
    """The online perceptron, on the examples of an adversary that sees w."""

    adversary: Callable[[Array, Array], tuple[Array, Array]] = static()

    def init(self, problem: Problem) -> tuple[Array, Array]:
        return problem.w0, jnp.int32(0)

    def step(self, state: tuple[Array, Array], context: Context) -> tuple[Array, Array]:
        w, mistakes = state
        x, y = self.adversary(w, context.t)
        if jnp.shape(x) != w.shape or jnp.shape(y):
            shapes = f"{jnp.shape(x)} and {jnp.shape(y)}"
            raise ValueError(f"the adversary must return x of shape {w.shape} and one y: {shapes}")
        signed = (jnp.where(jnp.abs(y) == 1, y, jnp.nan) * x).astype(w.dtype)
        mistake = ~(total(signed * w) > 0)
        return jnp.where(mistake, w + signed, w), mistakes + mistake

    def outcome(self, state: tuple[Array, Array], problem: Problem, t: Array) -> Outcome:
        return Outcome(state[0], value=jnp.zeros((), state[0].dtype), mistakes=state[1])


def perceptron(kind: str = "cyclic", *, output: str = "last") -> Method:
    """A perceptron, for a `linear_problem` with labels -1 and +1.

    Args:
        kind: "online" visits the rows in order, one for each step, and counts its mistakes.
            "cyclic" does so until a pass is clean. "batch" corrects the first wrong row at each
            step until none is wrong.
        output: What a run that has not separated the rows returns: the "last" weights, their
            "mean" over the steps, or the "best" by training errors, at one pass for each mistake.
    """
    arguments.choice("kind", kind, ("online", "cyclic", "batch"))
    arguments.choice("output", output, ("last", "mean", "best"))
    return Perceptron(kind, output)


def _errors(problem: Any, w: Array) -> Array:
    return jnp.sum(~(problem.y * (problem.rows @ w) > 0))
