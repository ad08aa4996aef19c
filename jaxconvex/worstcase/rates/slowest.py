"""Problems on which a method is slowest in the long run: a parabola, or one on which it cycles."""

import cmath
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.methods.base import Method
from jaxconvex.running.calls import learn
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.functions import smooth_strongly_convex
from jaxconvex.worstcase.classes.points import Triple
from jaxconvex.worstcase.combinations import Combinations
from jaxconvex.worstcase.instances.hubers import parabola
from jaxconvex.worstcase.instances.instance import Instance, needs_domain
from jaxconvex.worstcase.instances.interpolated import Interpolated, Samples
from jaxconvex.worstcase.rates.induction import Induction
from jaxconvex.worstcase.sdp import quotients
from jaxconvex.worstcase.sdp.forms import Number

_CURVATURES = 129

_FLATTEST = 1e-6
"""Where mu is 0, the least curvature that is tried, as a part of the largest."""

_FOREVER = np.array([math.inf])

_FOLLOWED = 600
"""How many steps must bear out a factor that the eigenvalues suggest."""

_NEUTRAL = 1e-11
"""A factor this near to 1 is 1, but for rounding."""

_LONGEST_PERIOD, _POLYGONS = 32, 3

_SETTLING, _CONFIRMING = 300, 3000


class Slowest(NamedTuple):
    """A factor by which a squared distance shrinks at each step, and an instance that has it."""

    factor: float
    instance: Instance | None


def _in_floats(run: Combinations, times: np.ndarray) -> Combinations:
    """Each vector gets a row for each of these t, of which the last is infinite."""

    def column(number: Number) -> np.ndarray:
        top, bottom = (
            list(map(float, quotients.coefficients_of(x))) for x in quotients.parts(number)
        )
        finite = np.polyval(top[::-1], times[:-1]) / np.polyval(bottom[::-1], times[:-1])
        return np.append(finite, quotients.limit(number))

    return run.changed(lambda vector: np.column_stack(list(map(column, vector))))


def _unknowns(run: Combinations, curvatures: np.ndarray) -> np.ndarray:
    """On parabolas, each unknown as a combination of the given ones, by t and by curvature."""
    given = max(len(run.carried), 1)
    made: dict[int, Any] = {
        query.gradient: (query.point, curvatures[:, None]) for query in run.queries
    }
    made |= {step.result: (step.source, 1.0) for step in run.proximal_steps}
    ending = run.endings[0]
    shape = np.broadcast_shapes(curvatures.shape, (len((ending.state or ending.answers)[0]),))
    unknowns = np.zeros((*shape, len(run.kinds), given), curvatures.dtype)
    unknowns[:, :given] = np.eye(given)
    for index, (coefficients, factor) in sorted(made.items()):
        unknowns[:, index] = factor * (coefficients[:, None] @ unknowns)[:, 0]
    return unknowns


def _transitions(
    run: Combinations, size: int, curvatures: np.ndarray
) -> list[tuple[float, np.ndarray]]:
    """For each ending, its chance and the matrices that give the next state."""
    unknowns = _unknowns(run, curvatures)
    return [(float(e.chance), np.stack(e.state[:size], 1) @ unknowns) for e in run.endings]


def _readings(last: Combinations, curvatures: np.ndarray) -> np.ndarray:
    """The answer, as a combination of the state."""
    (answer,) = last.endings[0].answers
    return (answer[:, None] @ _unknowns(last, curvatures))[:, 0]


def _seen_radius(matrices: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """For each matrix, its largest eigenvalue in size, of those whose vectors show in a reading."""
    eigenvalues, vectors = np.linalg.eig(matrices)
    shown = np.abs(readings[:, None] @ vectors)[:, 0]
    is_seen = shown > 1e-9 * np.abs(readings).max(1, keepdims=True)
    return np.where(is_seen, np.abs(eigenvalues), 0).max(1)


def on_parabolas(induction: Induction, family: ProblemClass) -> Slowest:
    """From the eigenvalues of the step as t grows, which must be borne out by following a run."""
    step, size = induction.step, len(induction.step.carried)
    answers = induction.last.endings[0].answers
    if step.linear_minimisers or len(answers) != 1 or induction.has_tally or not step.queries:
        return Slowest(0.0, None)
    most = family.beta if family.is_smooth else family.mu + family.slope / family.length
    curvatures = np.linspace(family.mu or _FLATTEST * most, most, _CURVATURES)
    with np.errstate(all="ignore"):
        ways = _transitions(_in_floats(step, _FOREVER), size, curvatures)
        readings = _readings(_in_floats(induction.last, _FOREVER), curvatures)
    if not all(np.isfinite(matrices).all() for _, matrices in [*ways, (1, readings)]):
        return Slowest(0.0, None)
    if len(ways) == 1:
        factors = _seen_radius(ways[0][1], readings) ** 2
    else:
        moments = sum(p * np.einsum("nij,nkl->nikjl", m, m) for p, m in ways)
        squares = np.einsum("ni,nj->nij", readings, readings).reshape(-1, size**2)
        factors = _seen_radius(np.reshape(moments, (-1, size**2, size**2)), squares)
    factors[np.abs(factors - 1) < _NEUTRAL] = 1.0
    # A domain or a limit on the slope stops a run from growing.
    ceiling = 1.0 if needs_domain(family) or family.is_lipschitz else math.inf
    follower = _Follower(induction)
    for place in np.argsort(-factors.round(9), kind="stable"):
        instance = parabola(family, curvatures[place])
        if instance.is_in_class and follower.growth(curvatures[place]) >= 0.97 * factors[place]:
            return Slowest(min(float(factors[place]), ceiling), instance)
    return Slowest(0.0, None)


class _Follower:
    """The second moments of a run's state on a parabola."""

    def __init__(self, induction: Induction) -> None:
        times = np.append(np.arange(1.0, _FOLLOWED + 1), math.inf)
        self._first = _in_floats(induction.first, times[[0, -1]])
        self._step, self._last = (_in_floats(run, times) for run in induction[1:3])

    def growth(self, curvature: float) -> float:
        """Of the answer's squared distance at each step, over the second half of the run."""
        size, at = len(self._step.carried), np.array([curvature])
        with np.errstate(all="ignore"):
            moments = sum(p * m[0] @ m[0].T for p, m in _transitions(self._first, size, at))
            ways = _transitions(self._step, size, at)
            readings = _readings(self._last, at)
            logs, total = [], 0.0
            for t in range(_FOLLOWED):
                logs.append(total + np.log(abs(readings[t] @ moments @ readings[t])))
                moments = sum(p * m[t] @ moments @ m[t].T for p, m in ways)
                total += np.log(scale := np.trace(moments))
                moments = moments / scale
            half, window = _FOLLOWED // 2, _FOLLOWED // 10
            change = np.max(logs[-window:]) - np.max(logs[half - window : half])
        return float(np.nan_to_num(np.exp(change / half)))


def cycle(
    induction: Induction, method: Method, family: ProblemClass, key: Array
) -> Instance | None:
    """A problem in the plane on which the method circles the minimiser, as a real run confirms.

    The iterates lie on a regular polygon (Goujaud, Taylor and Dieuleveut, 2023). A method may start
    at rest, and so off the cycle, so starts are tried until one falls into it.
    """
    step = induction.step
    is_plain = len(step.endings) == 1 and not (step.linear_minimisers or induction.has_tally)
    if not (is_plain and induction.is_steady and family.is_smooth) or needs_domain(family):
        return None
    polygons = sorted(_polygons(step, family), key=lambda found: -found[0])
    for _, turn, period, slope in polygons[:_POLYGONS]:
        instance = _with_start(_on_polygon(family, turn, period, slope), method, key)
        if instance and instance.is_in_class:
            run = learn(instance.problem(), method, steps=_CONFIRMING, key=key)
            if np.linalg.norm(np.asarray(run.w) - instance.minimiser) > 1e-2 * family.length:
                return instance
    return None


def _polygons(
    step: Combinations, family: ProblemClass
) -> Iterator[tuple[float, complex, int, complex]]:
    """By how much each meets the class's inequalities, its turn, its period and its slope.

    In complex numbers the gradient at a corner x is slope * x. The step then acts as it does on a
    parabola with that curvature, and must have the turn as an eigenvalue.
    """
    steady, size = _in_floats(step, _FOREVER), len(step.carried)

    def determinant(turn: complex, slope: complex) -> complex:
        ((_, matrices),) = _transitions(steady, size, np.array([slope], complex))
        return complex(np.linalg.det(turn * np.eye(size) - matrices[0]))

    for period in range(3, _LONGEST_PERIOD + 1):
        turn = cmath.exp(2j * math.pi / period)
        flat, steep = determinant(turn, 0), determinant(turn, family.beta)
        slope = family.beta * flat / (flat - steep) if flat != steep else math.inf
        if not cmath.isfinite(slope) or abs(determinant(turn, slope)) > 1e-9:
            continue
        corners = [Triple(_plane(turn**k), _plane(slope * turn**k), 0.0) for k in range(period)]
        rooms = (
            smooth_strongly_convex(other, corners[0], beta=family.beta, mu=family.mu)
            for other in corners[1:]
        )
        if (room := min(right - left for left, right in rooms)) > 0:
            yield room, turn, period, slope


def _plane(z: complex) -> np.ndarray:
    return np.array([z.real, z.imag])


def _on_polygon(family: ProblemClass, turn: complex, period: int, slope: complex) -> Interpolated:
    """Its corners are 1 from the minimiser. Their value is that of a parabola with that slope."""
    x = np.array([_plane(0j), *(_plane(turn**k) for k in range(period))])
    g = np.array([_plane(0j), *(_plane(slope * turn**k) for k in range(period))])
    f = np.append(0, np.full(period, slope.real / 2))
    return Interpolated(family, x[1], x[0], Samples(x, g, f).planes(family.beta, family.mu))


def _with_start(instance: Interpolated, method: Method, key: Array) -> Interpolated | None:
    """Rescaled to begin where a run was seen to stay away from the minimiser."""
    angles, radii = np.meshgrid(np.linspace(0, 2, 8), np.geomspace(0.5, 8, 8))
    starts = np.column_stack([(radii * np.cos(angles)).ravel(), (radii * np.sin(angles)).ravel()])
    problem = instance.problem()

    def answer(start: Array) -> Array:
        return learn(problem._replace(w0=start), method, steps=_SETTLING, key=key).w

    distances = np.linalg.norm(jax.vmap(answer)(jnp.asarray(starts)), axis=1)
    circling = np.flatnonzero(np.isfinite(distances) & (distances > 0.1))
    if not circling.size:
        return None
    start = starts[circling[0]]
    scale = instance.family.length / np.linalg.norm(start)
    planes = instance.planes * [scale, scale, scale**2]
    return dataclasses.replace(instance, start=scale * start, planes=planes).fitted()
