"""Step sizes as functions of the step's number t = 1, 2, ..."""

import abc
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.compiling import compiled
from jaxconvex.core.internal import internal
from jaxconvex.core.precision import as_stepped
from jaxconvex.core.struct import Struct, static
from jaxconvex.core.units import Dimensioned, stacked
from jaxconvex.problems.problem import Problem

__all__ = [
    "Schedule",
    "inverse_risk_smoothness",
    "inverse_smoothness",
    "linear_decay",
    "power",
    "silver",
    "strongly_convex",
    "theory",
]

SILVER_RATIO = 1 + math.sqrt(2)

_BLOCK = 2**14


class MissingConstant(ValueError):
    """A step size needs a constant that the problem does not have."""


class Schedule(Struct):
    """A step size for each t.

    A subclass gives `__call__`, or a `bind` that returns a schedule which has it.

    >>> class Halving(jc.schedules.Schedule):
    ...     def __call__(self, t):
    ...         return 0.5**t
    >>> float(jc.minimize(jnp.sum, 0.0, jc.gd(Halving(), output="last"), steps=2).w)
    -0.75
    """

    _hooks = ("__call__",)
    _as_hook = staticmethod(as_stepped)

    def __init_subclass__(cls) -> None:
        if cls.__call__ is Schedule.__call__ and cls.bind is not Schedule.bind:
            cls.__call__ = OfProblem.__call__  # type: ignore[assignment, method-assign]
        super().__init_subclass__()

    def check(self, problem: Problem) -> None:
        """Raise if the problem lacks a constant that the schedule needs."""

    def bind(self, problem: Problem, horizon: Any) -> "Schedule":
        """A schedule that can be called, with the problem's constants filled in."""
        return self

    @abc.abstractmethod
    def __call__(self, t: Array) -> Any:
        """The size of step t."""

    @property
    @internal
    def has_own_code(self) -> bool:
        return self.is_users_own

    @property
    @internal
    def is_constant(self) -> bool:
        return False

    @property
    @internal
    def needs_horizon(self) -> bool:
        """Whether it must know the length of the run."""
        return False

    @property
    @internal
    def most_steps(self) -> float:
        """The most steps that it has sizes for."""
        return math.inf

    @internal
    def as_numbers(self, problem: Problem, steps: int | None) -> "Schedule":
        """Its sizes on this problem: one for each step, or with no horizon its only one."""
        if steps is not None:
            sizes = jax.vmap(self.bind(problem, steps))(jnp.arange(1, steps + 1, dtype=jnp.int32))
            return Tabulated(np.array(sizes, float))
        if self.needs_horizon or not self.is_constant:
            raise ValueError(f"for every T, give the step as one number, not as {self!r}")
        return Constant(float(first_size(self, problem, 1)))

    def _sum(self, steps: Array) -> Array:
        """At least the sum of a bound schedule's first sizes, in constant memory."""

        def add_block(k: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
            t = k * _BLOCK + jnp.arange(1, _BLOCK + 1, dtype=jnp.int32)
            sizes = jax.vmap(lambda t: jnp.asarray(self(t), float))(t)
            value, dropped = so_far
            is_taken = (t > 0) & (t <= steps)
            change = jnp.sum(jnp.where(is_taken, sizes, 0)) + dropped
            return value + change, change - (value + change - value)

        blocks = (steps - 1) // _BLOCK + 1
        zero = jnp.zeros(())
        total, _ = lax.fori_loop(0, blocks, add_block, (zero, zero))
        return total * (1 + 1e-5)


class OfProblem(Schedule):
    """A schedule that depends on the problem's constants, and so must be bound."""

    def __call__(self, t: Array) -> Any:
        raise TypeError(f"{self!r} depends on the problem: call its bind(problem, steps) first")


@compiled
def first_size(schedule: Schedule, problem: Problem, steps: int) -> Array:
    """The size of the first step of a run of this length."""
    return jnp.asarray(schedule.bind(problem, steps)(jnp.ones((), jnp.int32)))


@compiled
def total_size(schedule: Schedule, problem: Problem, steps: int) -> Array:
    """At least the sum of the sizes of a run of this length."""
    return schedule.bind(problem, steps)._sum(jnp.asarray(steps, jnp.int32))


class Constant(Schedule):
    size: Any
    is_constant = True

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Constant(_or_nan(self.size))

    def __call__(self, t: Array) -> Any:
        return self.size

    def as_numbers(self, problem: Problem, steps: int | None) -> Schedule:
        return self

    def _sum(self, steps: Array) -> Array:
        return self.size * steps.astype(float)

    def __repr__(self) -> str:
        return f"{self.size:g}" if isinstance(self.size, float) else repr(self.size)


class PowerLaw(Schedule):
    scale: Any
    exponent: Any
    shift: Any

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return self._replace(scale=_or_nan(self.scale))

    def __call__(self, t: Array) -> Any:
        return self.scale / (t.astype(float) + self.shift) ** self.exponent

    def __repr__(self) -> str:
        return f"power({self.scale}, exponent={self.exponent}, shift={self.shift})"


class Tabulated(Schedule):
    sizes: Any

    def __call__(self, t: Array) -> Any:
        size = jnp.asarray(self.sizes).at[t - 1].get(mode="fill", fill_value=jnp.nan)
        return jnp.where(size >= 0, size, jnp.nan)

    @property
    def most_steps(self) -> float:
        return len(self.sizes)

    def as_numbers(self, problem: Problem, steps: int | None) -> Schedule:
        return super().as_numbers(problem, steps) if steps is None else self

    def __repr__(self) -> str:
        return f"<{np.size(self.sizes)} step sizes>"


class FromOptax(Schedule):
    rule: Callable[[Array], Any] = static()
    has_own_code = True

    def __call__(self, t: Array) -> Any:
        size = as_stepped(self.rule)(t - 1)
        return jnp.where(size >= 0, size, jnp.nan)

    def __repr__(self) -> str:
        return f"<{getattr(self.rule, '__qualname__', 'schedule').partition('.')[0]}>"


class _ByDistanceAndSlope(OfProblem):
    """A schedule in units of B / rho, for a run whose length is known."""

    horizon: Any

    def check(self, problem: Problem) -> None:
        if problem.minimiser is None:  # With one, the distance is finite and need not be compiled.
            need(problem.distance, "a bounded domain or a minimiser=")
        need(problem.lipschitz, "a finite Lipschitz constant (lipschitz=)")

    @property
    def needs_horizon(self) -> bool:
        return self.horizon is None

    def _unit_and_length(self, problem: Problem, horizon: Any) -> tuple[Array, Array]:
        distance, slope = problem.distance, problem.lipschitz
        # With B = 0 or rho = 0 there is nowhere to go, and any step will do.
        is_stuck = (distance == 0) | (slope == 0)
        unit = jnp.where(is_stuck, 1, _or_nan(distance / slope))
        return unit, jnp.asarray(horizon if self.horizon is None else self.horizon, float)


class Theory(_ByDistanceAndSlope):
    is_constant = True

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        unit, length = self._unit_and_length(problem, horizon)
        return Constant(unit / jnp.sqrt(length))

    def __repr__(self) -> str:
        return f"theory({self.horizon or ''})"


class LinearDecay(_ByDistanceAndSlope):
    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        unit, length = self._unit_and_length(problem, horizon)
        return Ramp(slope=unit / (length + 1) ** 1.5, end=length + 1)

    @property
    def most_steps(self) -> float:
        return self.horizon or math.inf

    def __repr__(self) -> str:
        return f"linear_decay({self.horizon or ''})"


class Ramp(Schedule):
    slope: Array
    end: Array

    def __call__(self, t: Array) -> Any:
        return self.slope * jnp.maximum(self.end - t, 0)


class InverseSmoothness(OfProblem):
    fraction: Any
    is_constant = True

    def check(self, problem: Problem) -> None:
        need(problem.smoothness, "a finite, positive smoothness (smoothness=)", zero=False)

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Constant(_or_nan(self.fraction / jnp.asarray(problem.smoothness)))

    def __repr__(self) -> str:
        return f"inverse_smoothness({self.fraction})"


class InverseRiskSmoothness(InverseSmoothness):
    def check(self, problem: Problem) -> None:
        need(problem.risk_smoothness, "a finite, positive smoothness (smoothness=)", zero=False)

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Constant(_or_nan(self.fraction / jnp.asarray(problem.risk_smoothness)))

    def __repr__(self) -> str:
        return f"inverse_risk_smoothness({self.fraction})"


class Silver(Schedule):
    unit: Schedule

    def check(self, problem: Problem) -> None:
        self.unit.check(problem)

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return Silver(self.unit.bind(problem, horizon))

    def __call__(self, t: Array) -> Any:
        trailing_zeros = lax.population_count((t & -t) - 1)
        return self.unit(t) * (1 + SILVER_RATIO ** (trailing_zeros.astype(float) - 1))

    def __repr__(self) -> str:
        return f"silver({self.unit!r})"


class StronglyConvex(OfProblem):
    def check(self, problem: Problem) -> None:
        need(problem.strong_convexity, "strong convexity (l2= or strong_convexity=)", zero=False)

    def bind(self, problem: Problem, horizon: Any) -> Schedule:
        return PowerLaw(_or_nan(2 / jnp.asarray(problem.strong_convexity)), 1.0, 1.0)

    def __repr__(self) -> str:
        return "strongly_convex()"


def theory(horizon: int | None = None) -> Schedule:
    """B / (rho sqrt T), the default step of `gd` and `sgd`.

    Args:
        horizon: T. By default it is the length of the run's first call.

    >>> problem = jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0))
    >>> float(jc.schedules.theory().bind(problem, 16)(1))
    0.5
    """
    return Theory(None if horizon is None else arguments.count("horizon", horizon))


def linear_decay(horizon: int | None = None) -> Schedule:
    """B (T + 1 - t) / (rho (T + 1)^1.5), with which the last iterate is as good as a mean.

    Args:
        horizon: T. By default it is the length of the run's first call. Later steps are 0.

    >>> problem = jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(8.0))
    >>> float(jc.schedules.linear_decay().bind(problem, 3)(1))
    3.0
    """
    return LinearDecay(None if horizon is None else arguments.count("horizon", horizon))


def inverse_smoothness(fraction: Any = 1.0) -> Schedule:
    """fraction / beta, where beta is the smoothness of each row's loss.

    Args:
        fraction: A positive number.

    >>> float(jc.schedules.inverse_smoothness().bind(jc.Problem(jnp.square, None, 0.0), 1)(1))
    0.5
    """
    return InverseSmoothness(arguments.positive("fraction", fraction))


def inverse_risk_smoothness(fraction: Any = 1.0) -> Schedule:
    """fraction / L, where L is the smoothness of the risk. It is the step for full gradients.

    Args:
        fraction: A positive number.

    >>> problem = jc.linear_problem(jc.losses.squared, np.eye(4), np.ones(4))
    >>> round(float(jc.schedules.inverse_risk_smoothness().bind(problem, 1)(1)), 3)
    2.0
    """
    return InverseRiskSmoothness(arguments.positive("fraction", fraction))


def silver(unit: Any = None) -> Schedule:
    """The silver steps (1 + s^(v - 1)) / L, where s = 1 + sqrt 2 and t is an odd multiple of 2^v.

    Args:
        unit: A number in place of 1 / L, the inverse of the risk's smoothness.

    >>> [round(float(jc.schedules.silver(1.0)(jnp.array(t))), 3) for t in (1, 2, 3, 4)]
    [1.414, 2.0, 1.414, 3.414]
    """
    if unit is None:
        return Silver(inverse_risk_smoothness())
    return Silver(Constant(arguments.positive("unit", unit)))


def strongly_convex() -> Schedule:
    """2 / (mu (t + 1)), where mu is the strong convexity of each row's loss.

    >>> problem = jc.Problem(jnp.square, None, 0.0, strong_convexity=2.0)
    >>> float(jc.schedules.strongly_convex().bind(problem, 9)(jnp.array(3)))
    0.25
    """
    return StronglyConvex()


def power(scale: Any, exponent: Any = 0.5, shift: Any = 0.0) -> Schedule:
    """scale / (t + shift)^exponent.

    Args:
        scale: A positive number.
        exponent: At least 0.
        shift: At least 0.

    >>> float(jc.schedules.power(1.0)(jnp.array(4)))
    0.5
    """
    return PowerLaw(
        scale=arguments.positive("scale", scale),
        exponent=arguments.positive("exponent", exponent, or_zero=True),
        shift=arguments.positive("shift", shift, or_zero=True),
    )


def as_schedule(step: Any, default: Schedule) -> Schedule:
    """A number, an array, one of these schedules, or an optax schedule, which counts from 0."""
    if step is None:
        return default
    if isinstance(step, Schedule):
        return step
    if callable(step):
        return FromOptax(step)
    step = stacked(step)
    if isinstance(step, Dimensioned) and np.ndim(step.magnitude):
        return Tabulated(step)
    if not (isinstance(step, list | tuple | np.ndarray | jax.Array) and np.ndim(step)):
        return Constant(arguments.positive("step size", step))
    sizes = arguments.parameter("the step sizes", list(step) if isinstance(step, tuple) else step)
    if np.ndim(sizes) != 1 or not len(sizes):
        raise ValueError(f"step sizes must be a list of numbers, got shape {np.shape(sizes)}")
    if not arguments.is_traced(sizes) and np.min(sizes) < 0:
        raise ValueError(f"step sizes must be at least 0, got {np.min(sizes):g}")
    return Tabulated(sizes)


def need(constant: Any, what: str, *, zero: bool = True) -> None:
    """Refuse a constant that is infinite, or that is 0 where that will not do."""
    if not arguments.is_traced(constant) and not (math.isfinite(constant) and (zero or constant)):
        raise MissingConstant(
            f"the theory's step size needs {what}; supply that, or give a step size"
        )


def _or_nan(size: Any) -> Any:
    """A traced step that is not positive cannot raise, so it ends the run as diverged."""
    if isinstance(size, float):
        return size
    return jnp.where((size > 0) & (size < jnp.inf), size, jnp.nan)
