"""Comparing the coefficients that were read with what `learn` does. It can only withhold a proof.

The method runs on a few problems of the class, in the user's precision, through the checks and the
compiled loop of `learn`. NumPy then follows the coefficients on the same problems and rows, and
must reach the same answer, or one of those that its rows and coins allow.

A built-in method's code is the same for every user, so the tests make that comparison for it.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex.core import arguments, devices
from jaxconvex.core.compiling import Keyed, Static, compiled
from jaxconvex.core.control import take
from jaxconvex.core.precision import epsilon
from jaxconvex.maths import penalties, sets
from jaxconvex.methods.base import Method
from jaxconvex.problems.draws import Drawn
from jaxconvex.problems.problem import Problem, build
from jaxconvex.problems.sources import Finite
from jaxconvex.running.driver import Run
from jaxconvex.running.inspection import inspect
from jaxconvex.running.preparing import check_code, prepare
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.following import follow, roughly
from jaxconvex.worstcase.tracing.reading import Reading

_WIDTHS = np.array([0.0, 0.5, 0.5, 0.5, 0.5])
"""The sides of a box whose diagonal is 1. One is flat, so that every projection does something."""

_MIRROR = np.eye(len(_WIDTHS)) - 2 / len(_WIDTHS)
"""A reflection that ties each entry of a gradient to every entry of the point."""

_FLATNESS = (1, 8, 64)
"""How many times flatter than the class allows each problem is. On a flat one, late steps show."""

_ROWS = 8

_TOLERANCE = {np.float32: 1e-4, np.float64: 1e-6}
"""As parts of the longest vector of the run. In float64, a step may still hold float32 numbers."""

_SAFETY = 30

_ORDINARY = 1e9
"""With lengths and gradients within this factor of 1, float32 holds their products."""


def check_real_run(
    method: Method, family: ProblemClass, told: Mapping[str, float], steps: int, reading: Reading
) -> None:
    """`replay`, unless the tests have shown all that it could. Then nothing is compiled.

    They have not for a user's code, a tree of rows or coins, or numbers that may overflow.
    """
    run = reading.run
    is_tree = run.losses > 0 or len(run.endings) > 1
    is_ordinary = all(1 / _ORDINARY < unit < _ORDINARY for unit in (family.length, family.slope))
    if method.has_own_code or is_tree or not is_ordinary:
        replay(method, family, told, steps, reading)
        return
    with _refusing():
        problem = _member(family, told, 1, np.random.default_rng(0), noisy=bool(run.noises))
        prepare(problem, method, steps)


def replay(
    method: Method, family: ProblemClass, told: Mapping[str, float], steps: int, reading: Reading
) -> None:
    """Raise `Obstacle` unless the method really runs as it was read.

    Args:
        told: The constants that a step finds in `oracle.problem`.
    """
    run = reading.run
    answers = np.array([answer for ending in run.endings for answer in ending.answers])
    for seed, flatness in enumerate(_FLATNESS):
        rng, key = np.random.default_rng(seed), jax.random.key(seed)
        problem = _member(family, told, flatness, rng, noisy=bool(run.noises or run.losses))
        with _refusing():
            answer = _learnt(problem, method, steps, key)

        noises = _noises(problem, method, key, steps, reading.draw_steps)
        vectors = _followed(reading, problem, noises, rng, error=0.0)
        expected = answers @ vectors
        # An unstable method makes much of rounding, and so is allowed more.
        disturbed = _followed(reading, problem, noises, rng, error=epsilon(problem.w0))
        allowed = _SAFETY * np.abs(answers @ disturbed - expected).max()
        longest = max(np.abs(query.point @ vectors).max() for query in reading.run.queries)
        allowed += _TOLERANCE[answer.dtype.type] * max(longest, family.length)
        if not np.abs(answer - expected).max(1).min() <= allowed:
            raise Obstacle(
                "as it really runs, the method differs from the one read from its step; if that "
                "compares floats that may tie, compare whole numbers such as oracle.t"
            )


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as refusal:
        raise Obstacle(f"the method does not run on the whole class ({refusal})") from None


def _learnt(problem: Problem, method: Method, steps: int, key: Array) -> np.ndarray:
    """The w that `learn` returns."""
    method, steps, _ = prepare(problem, method, steps)
    found = inspect(problem, method, key)
    check_code(found, (key, problem, method), steps, steps, None)
    (device,) = devices.devices_for([], entries=found.work, sequential=True)
    with jax.default_device(device):
        return np.asarray(_answer(problem, found.keyed(method), key, steps))


@compiled
def _answer(problem: Problem, method: Keyed, key: Array, steps: int) -> Array:
    return Run.of(problem, method.value, steps, key).answer_after(steps)


class Bowls(Finite):
    """A Huber function along each of some axes, plus mu / 2 * norm(w)^2 and a row's slope."""

    curvatures: Array
    knees: Array
    mu: float

    @property
    def loss(self) -> Any:
        return self.pointwise

    def pointwise(self, w: Array, z: Array) -> Array:
        mirrored = _mirrored(w)
        inner = lax.stop_gradient(lax.clamp(-self.knees, mirrored, self.knees))
        huber = self.curvatures * inner * (mirrored - inner / 2)
        return jnp.sum(huber + self.mu / 2 * w * w + z * w)

    def value_and_grad(
        self, w: Array, drawn: Drawn | None, domain: Any, **_: Any
    ) -> tuple[Array, Array]:
        """Written out, since the general form would take as long to compile as all the rest."""
        rows = self.data if drawn is None else self.example(drawn.items)
        z = rows.mean(0)
        inner = lax.clamp(-self.knees, _mirrored(w), self.knees)
        return self.pointwise(w, z), _mirrored(self.curvatures * inner) + self.mu * w + z

    def example(self, item: Array) -> Array:
        return take(self.data, item)

    def losses(self, w: Array) -> Array:
        return self.pointwise(w, 0 * w) + self.data @ w

    def subset(self, index: np.ndarray) -> Self:
        return self._replace(data=self.data[index])

    def slope(self, w: np.ndarray) -> np.ndarray:
        """The gradient of the mean loss, by NumPy."""
        inner = np.clip(_MIRROR @ w, -np.asarray(self.knees), np.asarray(self.knees))
        of_huber = _MIRROR @ (np.asarray(self.curvatures) * inner)
        return of_huber + self.mu * w + np.asarray(self.data).mean(0)


def _mirrored(w: Array) -> Array:
    return jnp.sum(_MIRROR.astype(w.dtype) * w, axis=1)


def _member(
    family: ProblemClass,
    told: Mapping[str, float],
    flatness: float,
    rng: np.random.Generator,
    *,
    noisy: bool,
) -> Problem:
    """Its minimiser is the origin. With a domain, w0 lies outside it."""
    length, d = family.length, len(_WIDTHS)
    widths = length * _WIDTHS
    room = max(family.slope - family.mu * length / 2, 0) / d  # For each entry of a gradient.
    most = min(family.beta - family.mu, 4 * family.slope / length)
    curvatures = most * rng.uniform(0.2, 1, d) / flatness

    rows = np.zeros((family.n or _ROWS, d))
    if noisy:
        rows = min(room, family.sigma / d) / 2 * rng.uniform(-1, 1, rows.shape)
        rows -= rows.mean(0)
    w0, domain = -widths, None
    if family.constrained:
        w0, domain = -widths - length / 8, sets.Box(-widths / 2, widths / 2)
        rows[:, 0] += room / 2
    source = Bowls(
        data=arguments.owned(rows),
        weights=None,
        thresholds=None,
        curvatures=arguments.owned(curvatures),
        knees=arguments.owned(room / curvatures),
        mu=family.mu,
    )
    penalty = penalties.L1(family.slope / (16 * flatness)) if family.penalty else None
    problem = build(source, arguments.owned(w0), domain=domain, penalty=penalty, derive=False)
    return problem.with_constants(
        lipschitz=told["rho"],
        smoothness=told["beta"],
        risk_smoothness=told["risk_smoothness"],
        strong_convexity=told["mu"],
        minimiser=arguments.owned(np.zeros(d)),
    )


def _noises(
    problem: Any, method: Method, key: Array, steps: int, draw_steps: tuple[int, ...]
) -> list[np.ndarray]:
    """For each of these steps, by how much its gradient differs from that of the mean loss."""
    if not draw_steps:
        return []
    rows = np.asarray(problem.source.data, float)
    numbers = np.arange(64 * math.ceil(steps / 64), dtype=np.int32)  # Horizons share a program.
    batches = np.asarray(_batches(problem.source, Static(method.sampling), key, numbers))
    return [rows[batches[t - 1]].mean(0) - rows.mean(0) for t in draw_steps]


@compiled
def _batches(source: Bowls, sampling: Static, key: Array, numbers: np.ndarray) -> Array:
    return source.draw(sampling.value, key, jnp.asarray(numbers)).items


def _followed(
    reading: Reading, problem: Any, noises: list[np.ndarray], rng: np.random.Generator, error: float
) -> np.ndarray:
    """The unknown vectors, by rows, when each point is off by a relative `error`."""
    domain = problem.domain
    low, high = (-np.inf, np.inf) if domain.is_whole_space else (domain.lower, domain.upper)

    def proximal_step(point: np.ndarray, size: float) -> np.ndarray:
        shrinkage = size * problem.penalty.l1 if size else 0.0
        return np.clip(point - np.clip(point, -shrinkage, shrinkage), low, high)

    start = np.clip(np.asarray(problem.w0), low, high)
    rows = np.asarray(problem.source.data, float)

    def gradient(point: np.ndarray, loss: int) -> np.ndarray:
        tilt = rows[(loss - 1) % len(rows)] - rows.mean(0) if loss else 0
        return problem.source.slope(point) + tilt

    return follow(
        reading.run,
        start,
        gradient,
        proximal_step,
        noises=noises,
        linear_minimiser=lambda direction: np.where(direction > 0, low, high),
        locate=roughly(error, rng),
    )
