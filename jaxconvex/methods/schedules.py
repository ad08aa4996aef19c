"""Step sizes as functions of the step's number t = 1, 2, ..."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxconvex.core import arguments
from jaxconvex.core.struct import Struct, static
from jaxconvex.problems.problem import Problem

__all__ = ["Schedule", "inverse_smoothness", "power", "strongly_convex", "theory"]


class Schedule(Struct):
    """A step size for each t."""

    def check(self, problem: Problem) -> None:
        """Raise if the problem lacks a constant that the schedule needs."""

    def bind(self, problem: Problem, horizon: Any) -> "Schedule":
        """A schedule that can be called, with the problem's constants filled in."""
        return self

    def __call__(self, t: Array) -> Any:
        raise NotImplementedError


class Constant(Schedule):
    size: Any

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Constant(_or_nan(self.size))

    def __call__(self, t: Array) -> Any:
        return self.size


class Power(Schedule):
    scale: Any
    exponent: Any
    shift: Any

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return self._replace(scale=_or_nan(self.scale))

    def __call__(self, t: Array) -> Any:
        return self.scale / (t.astype(float) + self.shift) ** self.exponent


class FromOptax(Schedule):
    rule: Callable[[Array], Any] = static()

    def __call__(self, t: Array) -> Any:
        size = self.rule(t - 1)
        return jnp.where(size >= 0, size, jnp.nan)


class Theory(Schedule):
    horizon: Any

    def check(self, problem: Problem) -> None:
        _need(problem.radius, "a bounded domain")
        _need(problem.lipschitz, "a finite Lipschitz constant (lipschitz=)")

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        horizon = horizon if self.horizon is None else self.horizon
        size = problem.radius / (problem.lipschitz * jnp.sqrt(horizon * 1.0))
        # With B = 0 or rho = 0 there is nowhere to go, and any step will do.
        return Constant(jnp.where(problem.radius * problem.lipschitz == 0, 1, _or_nan(size)))


class InverseSmoothness(Schedule):
    fraction: Any

    def check(self, problem: Problem) -> None:
        _need(problem.smoothness, "a finite, positive smoothness (smoothness=)", zero=False)

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Constant(_or_nan(self.fraction / problem.smoothness))


class StronglyConvex(Schedule):
    def check(self, problem: Problem) -> None:
        _need(problem.strong_convexity, "strong convexity (l2= or strong_convexity=)", zero=False)

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Power(_or_nan(2 / problem.strong_convexity), 1.0, 1.0)


def theory(horizon: int | None = None) -> Schedule:
    """B / (rho sqrt T). T is the length of the run's first call, unless `horizon` gives it."""
    return Theory(None if horizon is None else arguments.count("horizon", horizon))


def inverse_smoothness(fraction: Any = 1.0) -> Schedule:
    """fraction / beta."""
    return InverseSmoothness(arguments.positive("fraction", fraction))


def strongly_convex() -> Schedule:
    """2 / (mu (t + 1))."""
    return StronglyConvex()


def power(scale: Any, exponent: Any = 0.5, shift: Any = 0.0) -> Schedule:
    """scale / (t + shift)^exponent.

    >>> float(power(1.0)(jnp.array(4)))
    0.5
    """
    return Power(
        arguments.positive("scale", scale),
        arguments.positive("exponent", exponent, or_zero=True),
        arguments.positive("shift", shift, or_zero=True),
    )


def as_schedule(step: Any) -> Schedule:
    """A number, one of these schedules, or an optax schedule, which counts from 0."""
    if isinstance(step, Schedule):
        return step
    return FromOptax(step) if callable(step) else Constant(arguments.positive("step size", step))


def _or_nan(size: Any) -> Any:
    """A traced step that is not positive cannot raise, so it ends the run as diverged."""
    if isinstance(size, float):
        return size
    return jnp.where((size > 0) & (size < jnp.inf), size, jnp.nan)


def _need(constant: Any, what: str, *, zero: bool = True) -> None:
    if not arguments.is_traced(constant) and not (math.isfinite(constant) and (zero or constant)):
        raise ValueError(f"the theory's step size needs {what}; supply that, or give a step size")
