"""A bracket on the least risk from Newton's method, steered from the host."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.certificates import newton
from jaxconvex.certificates.landscapes import Landscape, Vector, landscape_of
from jaxconvex.certificates.minorants import (
    Minorant,
    PrimalDualBounds,
    allowing_for_rounding,
    lower_bound,
)
from jaxconvex.core.compiling import compiled
from jaxconvex.problems.problem import Problem

_STAGE_STEPS = 50
_MOST_STAGES = 200

_PATIENCE = 5
"""After how many stages without progress the search ends."""

Mend = Callable[[Landscape, Vector, float, float], Minorant]
"""From a point, a width and a height that may be lost, to a minorant at that point."""


class Certified(NamedTuple):
    """lower <= the least risk <= upper, which the flat point `x` attains after these `steps`."""

    lower: float
    upper: float
    x: np.ndarray
    steps: int


def certified(
    problem: Problem, *, tol: float, steps: int, mu: float = 0.0, mend: Mend | None = None
) -> Certified:
    """For a convex float64 problem, inside `precision.float64`. Ctrl-C stops it at once.

    Args:
        mu: A floor under the curvature of the mean loss, if one is known beyond each loss's.
        mend: Gives the minorants, where plain ones would bound nothing.
    """
    from threadpoolctl import threadpool_limits

    # Its products are short, and on a busy machine their threads would wait for each other.
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        land = landscape_of(problem)
        mu = land.mu if land.is_rounded else max(mu, problem.strong_convexity)
        bracket, taken = _search(land, tol, steps, float(mu), mend)
    lower, upper = map(float, allowing_for_rounding(problem, bracket))
    return Certified(lower, upper, np.asarray(bracket.best), taken)


class _Evaluated(NamedTuple):
    """A minorant at `witness`, and the mean loss at a `member` of the domain."""

    witness: Vector
    minorant: Minorant
    member: Vector
    value: Any


def _search(
    land: Landscape, tol: float, steps: int, mu: float, mend: Mend | None
) -> tuple[PrimalDualBounds, int]:
    limits, start = land.limits, land.start
    value = land.value(start)
    size = np.float64(abs(value) if 0 < abs(value) < math.inf else 1)
    stage = newton.first_stage(land, size, float(limits.radius))
    longest_step = np.float64(stage.step)

    def tightened(bracket: PrimalDualBounds, found: _Evaluated) -> PrimalDualBounds:
        return jax.device_get(_tightened(limits, bracket, found, np.float64(mu), longest_step))

    floor, ceiling = np.array([limits.loss_range[0], math.inf])
    bracket = PrimalDualBounds(floor, ceiling, best=start, witness=start)
    nothing = Minorant(np.float64(math.nan), start)
    bracket = tightened(bracket, _Evaluated(start, nothing, start, value))
    taken = idle = 0
    for _ in range(_MOST_STAGES):
        gap = float(bracket.upper - bracket.lower)
        if gap <= 0.98 * tol or taken >= steps or idle >= _PATIENCE:  # The rest is for rounding.
            break
        most = min(_STAGE_STEPS, steps - taken)
        stage, count = newton.solved(land, stage, share=1e-2, size=abs(value), most=most)
        taken += int(count)

        member = newton.member(land, stage)
        witness = land.witness(stage.x, member)
        value = land.value(member)
        plain = land.minorant(witness, stage.width)
        minorant = mend(land, witness, stage.width, gap / 4) if mend else plain
        last, bracket = bracket, tightened(bracket, _Evaluated(witness, minorant, member, value))

        # Sharper kinks than tol needs would only make the stages harder.
        rounded_off = land.value(witness) - plain.height if land.is_rounded else 0.0
        narrows = rounded_off > max(tol / 4, 1e-14 * abs(value))
        following = newton.next_stage(land, stage, count, narrows=narrows and count < _STAGE_STEPS)
        is_sharpening = following.width < stage.width or following.step < stage.step
        idle = 0 if is_sharpening or _has_improved(last, bracket, tol) else idle + 1
        stage = following
    return bracket, taken


def _has_improved(last: PrimalDualBounds, now: PrimalDualBounds, tol: float) -> bool:
    is_narrower = now.upper - now.lower < 0.9 * (last.upper - last.lower)
    return bool(is_narrower or now.upper < last.upper - tol / 10)


@compiled
def _tightened(
    limits: Problem, bracket: PrimalDualBounds, found: _Evaluated, mu: Any, step: Any
) -> PrimalDualBounds:
    witness, minorant, member, value = found
    value = limits.penalised(value, member)
    cap = jnp.fmin(bracket.upper, value)
    lower = lower_bound(limits, witness, minorant, mu=mu, cap=cap, step=step)
    return bracket.tightened(lower, witness, value, member)
