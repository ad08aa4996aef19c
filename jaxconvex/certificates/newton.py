"""Newton's method on a sequence of smooth problems whose minimisers tend to the true one.

In each stage the kinks of the loss are rounded to a width, and the penalty and the domain are
replaced by their augmented Lagrangian, which needs only their proximal step. Nothing here has to be
trusted: it proposes points, and `minorants` certifies them.

The same code runs on the host, for `optimum` and the estimators, and in a trace, for `erm`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxconvex.certificates.landscapes import Landscape, Operator, Vector

_NARROWING = 4
"""By what factor a stage's kinks are narrower, and its limits stiffer, than the last one's."""

_MOST_TRIALS = 40
"""Of a step's length."""

_MOST_PRODUCTS = 250
"""With the Hessian, for one direction."""

_LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e-2

_FEW_STEPS = 10
"""After a stage that took more, the limits are not stiffened: steps would jam against them."""


class Stage(NamedTuple):
    """One smooth problem, and the point reached on it.

    Attributes:
        x: It may lie a little off the domain.
        before: Where the stage before it ended.
        width: Of the rounded kinks.
        pull: The strength of a term pull / 2 * norm(x - start)^2.
        step: Of the proximal step. The shorter it is, the stiffer are the penalty and the domain.
        multiplier: An estimate of their subgradient at the minimiser.
        damping: The Hessian is given this times norm(gradient) / `length` on its diagonal.
        length: A distance over which the loss changes by about its own size.
    """

    x: Vector
    before: Vector
    width: Any
    pull: Any
    step: Any
    multiplier: Vector
    damping: Any
    length: Any


def first_stage(land: Landscape, size: Any, radius: Any) -> Stage:
    """At the start, with no pull, for a loss of about this positive size."""
    xp, x = land.xp, land.start
    grad = land.grad(x, size)
    length = xp.fmin(size / xp.linalg.norm(grad), radius)
    length = xp.where(xp.isfinite(length) & (length > 0), length, 1).astype(x.dtype)
    return Stage(
        x=x,
        before=x,
        width=size,
        pull=xp.zeros_like(size),
        step=_first_step(land, grad, length, size),
        multiplier=xp.zeros_like(x),
        damping=xp.full_like(size, _MOST_DAMPING),
        length=length,
    )


def _first_step(land: Landscape, grad: Vector, length: Any, size: Any) -> Any:
    """One at which the domain is as stiff as the loss, and a penalty's kinks are very wide."""
    xp = land.xp
    step = length**2 / size
    if land.problem.penalty is None:
        return step
    ahead = land.start - step * grad
    shrinkage = xp.linalg.norm(land.prox(ahead, step) - land.prox(ahead, 0 * step))
    return step * xp.where(shrinkage > 0, xp.clip(10 * length / shrinkage, 1, 1e4), 1)


def member(land: Landscape, stage: Stage) -> Vector:
    """The point of the domain that a stage's `x` stands for."""
    return land.prox(stage.x + stage.step * stage.multiplier, stage.step)


def _residual(land: Landscape, stage: Stage) -> tuple[Vector, Any]:
    """From the member to `x`, and whether that is well above the rounding of `x`."""
    norm = land.xp.linalg.norm
    residual = stage.x - member(land, stage)
    return residual, norm(residual) > _eps(land) ** (2 / 3) * norm(stage.x)


def next_stage(land: Landscape, stage: Stage, steps: Any, *, narrows: Any = True) -> Stage:
    """After one that took these steps: a better multiplier, and if it `narrows`, sharper kinks."""
    xp, x = land.xp, stage.x
    if land.is_limited:
        residual, is_resolved = _residual(land, stage)
        stiffens = is_resolved & (steps <= _FEW_STEPS)
        stage = stage._replace(
            multiplier=stage.multiplier + residual / stage.step,
            step=xp.where(stiffens, stage.step / _NARROWING, stage.step),
        )
    if land.is_rounded:
        # Once the rows at a kink are known, the minimiser is affine in the width.
        predicted = x + (x - stage.before) / _NARROWING
        stage = stage._replace(
            x=xp.where(narrows, predicted, x),
            width=xp.where(narrows, stage.width / _NARROWING, stage.width),
        )
    return stage._replace(before=x)


class _Descent(NamedTuple):
    """`gained` is about how far the objective has fallen in these `steps`."""

    stage: Stage
    gained: Any
    steps: Any
    is_done: Any


def solved(
    land: Landscape, stage: Stage, *, share: float, size: Any, most: int
) -> tuple[Stage, Any]:
    """A stage after at most `most` steps, and how many it took.

    Args:
        share: It ends when a step can gain only this share of what its steps have gained.
        size: That of the objective, against whose rounding a gain may be nothing.
    """
    xp, eps = land.xp, _eps(land)

    def step(descent: _Descent) -> _Descent:
        stage = descent.stage
        x = stage.x
        grad = land.grad(x, stage.width) + _other_grad(land, stage, x)
        way = _direction(land, stage, grad)
        decrement = -grad @ way
        loss_slope = land.slope_along(x, way, stage.width)

        def slope(t: Any) -> Any:
            return loss_slope(t) + _other_grad(land, stage, x + t * way) @ way

        t = _step_length(land, slope, decrement)
        move = xp.where(t > 0, t * way, 0)
        gained = descent.gained + t * decrement
        promised = xp.maximum(t, 1) * decrement
        may_gain = promised > share * gained
        if land.is_limited:  # The next multiplier errs by the gradient, and must still improve.
            residual, is_resolved = _residual(land, stage)
            correction = xp.linalg.norm(residual) / stage.step
            may_gain |= is_resolved & (xp.linalg.norm(grad) > 0.3 * correction)
        has_moved = xp.linalg.norm(move) > 2 * eps * xp.linalg.norm(x)
        factor = xp.where(t > 0.5, 1 / 8, xp.clip(0.1 / t, 1, 100))
        damping = xp.clip(stage.damping * factor, _LEAST_DAMPING, _MOST_DAMPING)
        return _Descent(
            stage=stage._replace(x=x + move, damping=damping),
            gained=gained,
            steps=descent.steps + 1,
            is_done=~(may_gain & has_moved & (promised > eps**1.5 * size)),
        )

    first = _Descent(stage, xp.zeros_like(stage.width), xp.int32(0), xp.asarray(False))
    last = land.loop(lambda descent: ~descent.is_done & (descent.steps < most), step, first)
    return last.stage, last.steps


def _eps(land: Landscape) -> float:
    return float(land.xp.finfo(land.start.dtype).eps)


def _other_grad(land: Landscape, stage: Stage, x: Vector) -> Vector:
    """The gradient of all that a stage adds to the loss."""
    grad = stage.pull * (x - land.start)
    if not land.is_limited:
        return grad
    shifted = x + stage.step * stage.multiplier
    return grad + (shifted - land.prox(shifted, stage.step)) / stage.step


def _direction(land: Landscape, stage: Stage, grad: Vector) -> Vector:
    """Newton's, or if rounding has spoilt that, the steepest."""
    xp = land.xp
    damping = stage.damping * xp.linalg.norm(grad) / stage.length
    shift = xp.maximum(stage.pull + damping, xp.finfo(grad.dtype).tiny)
    solve = _by_elimination if land.is_dense else _by_conjugate_gradients
    way = solve(land, stage, shift, -grad)
    descends = xp.isfinite(way).all() & (grad @ way < 0)
    return xp.where(descends, way, -grad / shift)


def _by_elimination(land: Landscape, stage: Stage, shift: Any, target: Vector) -> Vector:
    xp = land.xp
    identity = xp.eye(len(target), dtype=target.dtype)
    hessian = land.hessian(stage.x, stage.width)
    if land.is_limited:
        shifted = stage.x + stage.step * stage.multiplier
        hessian = hessian + (identity - land.prox_jacobian(shifted, stage.step)) / stage.step
    # With a unit diagonal, the units of the columns do not matter.
    scales = 1 / xp.sqrt(xp.abs(xp.diagonal(hessian)) + shift)
    scaled = scales[:, None] * (hessian + shift * identity) * scales
    scaled = xp.where(xp.isfinite(scaled).all(), scaled, identity)
    return scales * xp.linalg.solve(scaled + _eps(land) ** 0.8 * identity, scales * target)


class _Conjugates(NamedTuple):
    """A state of conjugate gradients. `error` is the residual's squared, preconditioned norm."""

    solution: Vector
    residual: Vector
    way: Vector
    error: Any
    products: Any


def _by_conjugate_gradients(land: Landscape, stage: Stage, shift: Any, target: Vector) -> Vector:
    xp = land.xp
    times, diagonal = _operator(land, stage, shift)

    def step(search: _Conjugates) -> _Conjugates:
        image = times(search.way)
        curvature = search.way @ image
        size = xp.where(curvature > 0, search.error / curvature, 0)
        residual = search.residual - size * image
        preconditioned = residual / diagonal
        error = xp.where(curvature > 0, residual @ preconditioned, 0)
        return _Conjugates(
            solution=search.solution + size * search.way,
            residual=residual,
            way=preconditioned + error / search.error * search.way,
            error=error,
            products=search.products + 1,
        )

    def going(search: _Conjugates) -> Any:
        return (search.error > 1e-4 * first.error) & (search.products < _MOST_PRODUCTS)

    way = target / diagonal
    first = _Conjugates(xp.zeros_like(target), target, way, target @ way, xp.int32(0))
    return land.loop(going, step, first).solution


def _operator(land: Landscape, stage: Stage, shift: Any) -> Operator:
    """The matrix of `_by_elimination`, for when that is too large to form."""
    loss = land.hessian_operator(stage.x, stage.width)
    if not land.is_limited:
        return Operator(lambda v: loss.times(v) + shift * v, loss.diagonal + shift)
    prox = land.prox_operator(stage.x + stage.step * stage.multiplier, stage.step)
    return Operator(
        lambda v: loss.times(v) + shift * v + (v - prox.times(v)) / stage.step,
        loss.diagonal + shift + (1 - prox.diagonal) / stage.step,
    )


class _Interval(NamedTuple):
    """The objective falls at `low` and not at `high`. Slopes are shares of that at 0, so -1."""

    low: Any
    low_slope: Any
    high: Any
    high_slope: Any
    trials: Any


def _step_length(land: Landscape, slope: Callable[[Any], Any], decrement: Any) -> Any:
    """A t just short of the minimiser along a line, or 0. Slopes stay exact when values do not."""
    xp = land.xp

    def trial(known: _Interval) -> _Interval:
        secant = (-1e-3 - known.low_slope) / (known.high_slope - known.low_slope)
        # Newton's own step is nearly right. Past a kink the secant is not, so some trials halve.
        later = xp.where(known.trials % 2 == 0, 0.5, 0.9)
        most = xp.where(known.trials == 1, 1, later)
        share = xp.fmin(xp.fmax(secant, 0.1), most)
        inside = known.low + share * (known.high - known.low)
        t = xp.where(xp.isinf(known.high), xp.maximum(4 * known.low, 1), inside)
        found = slope(t) / decrement
        falls = found <= 0
        return _Interval(
            low=xp.where(falls, t, known.low),
            low_slope=xp.where(falls, found, known.low_slope),
            high=xp.where(falls, known.high, t),
            high_slope=xp.where(falls, known.high_slope, found),
            trials=known.trials + 1,
        )

    def going(known: _Interval) -> Any:
        flat_enough = xp.where(known.trials == 1, 0.1, 0.01)
        is_open = (known.low_slope < -flat_enough) & (known.high > (1 + 1e-5) * known.low)
        return is_open & (decrement > 0) & (known.trials < _MOST_TRIALS)

    zero = xp.zeros_like(decrement)
    return land.loop(going, trial, _Interval(zero, zero - 1, zero + xp.inf, zero, xp.int32(0))).low
