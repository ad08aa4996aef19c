"""Composition rules for functions of one entry."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from jaxconvex.analysis.facts import Facts, Unproved, derive, times
from jaxconvex.analysis.patterns import Spline
from jaxconvex.analysis.region import Vector
from jaxconvex.core.deferred import special


class ScalarFunction(NamedTuple):
    """A function of one number.

    Attributes:
        value, slope, bend: The function and its first two derivatives.
        turns: Points between which all three are monotone.
        start: The least argument at which it is defined.
        periodic: Whether the turns cover a whole period.
        tie: A point at which the derivative mixes the slopes of both sides.
    """

    value: Callable[[Vector], Vector]
    slope: Callable[[Vector], Vector]
    bend: Callable[[Vector], Vector]
    turns: Sequence[float] = ()
    start: float = -math.inf
    periodic: bool = False
    tie: float | None = None


def compose(curve: ScalarFunction, x: Facts, before_kink: Facts | None = None) -> Facts:
    """curve(x).

    Args:
        before_kink: u, if x is abs(u) or max(u, 0). A curve that is flat at 0 hides that kink.
    """
    x.require_finite()
    if (x.lower < curve.start).any():
        raise Unproved(f"may meet a number below {curve.start:g} on this domain")
    points = _extreme_points(curve, x)
    values = curve.value(points)
    slopes = curve.slope(points)
    bends = curve.bend(points)

    rises = (slopes >= 0).all(0)
    falls = (slopes <= 0).all(0)
    keeps_convex = x.affine | (rises & x.convex) | (falls & x.concave)
    keeps_concave = x.affine | (rises & x.concave) | (falls & x.convex)

    steepest = abs(slopes).max(0)
    sharpest = abs(bends).max(0)
    inner_smoothness = x.smoothness
    if before_kink is not None and curve.slope(np.zeros(1)) == 0:
        inner_smoothness = before_kink.smoothness
    return derive(
        x.region,
        lower=values.min(0),
        upper=values.max(0),
        lipschitz=np.where(steepest < np.inf, times(steepest, x.lipschitz), np.inf),
        smoothness=times(sharpest, x.lipschitz**2) + times(steepest, inner_smoothness),
        convex=(bends >= 0).all(0) & keeps_convex,
        concave=(bends <= 0).all(0) & keeps_concave,
        anchor=curve.value(x.anchor),
        along=x.along,
    )


def _extreme_points(curve: ScalarFunction, x: Facts) -> Vector:
    """A column for each entry: the points where the curve or a derivative may be extreme."""
    if curve.periodic:
        return np.outer(curve.turns, np.ones(len(x)))
    turns = [np.where(x.reaches(turn), turn, x.lower) for turn in curve.turns]
    if curve.tie is not None:
        turns += [np.where(x.reaches(curve.tie), side, x.lower) for side in _beside(curve.tie)]
    return np.array([x.lower, x.upper, *turns]) + 0.0  # Not -0.0, whose inverse is -inf.


def _beside(point: float) -> Vector:
    """The two floats next to a point."""
    return np.nextafter(point, [-np.inf, np.inf])


def softplus(x: Facts) -> Facts:
    """log(1 + exp(x))."""
    return compose(_SOFTPLUS, x)


def power(x: Facts, p: float, *, before_kink: Facts | None = None, rounding: float = 0) -> Facts:
    """x ** p. Within `rounding`, p may be the inverse of the degree of a sum of powers."""
    if p < 0 and x.reaches(0).any():
        raise Unproved("may divide by 0 on this domain")
    power_of_norm = p * x.degree
    if 0 < p < 1 and 1 - rounding <= power_of_norm < np.inf and x.has_convex_root:
        norm = _norm(x)
        return norm if power_of_norm <= 1 + rounding else power(norm, power_of_norm)
    curve = ScalarFunction(
        value=lambda t: t**p,
        slope=lambda t: times(p, t ** (p - 1)),
        bend=lambda t: times(p * (p - 1), t ** (p - 2)),
        turns=[0],
        start=0 if p % 1 else -math.inf,
    )
    y = compose(curve, x, before_kink)
    if p <= 1:
        return y
    root_is_convex = compose(CURVES["abs"], x).convex & (y.lower >= 0)
    return y.but(root=np.where(root_is_convex, x.lipschitz, np.nan), degree=p)


def _norm(x: Facts) -> Facts:
    """The p-th root of a sum of p-th powers."""
    p = x.degree
    lower = x.lower.clip(0) ** (1 / p)
    # The chain rule's other term is negative, and the Hessian is not.
    smoothness = x.smoothness / (p * lower ** (p - 1))
    return derive(
        x.region,
        lower=lower,
        upper=x.upper ** (1 / p),
        lipschitz=x.root,
        smoothness=np.fmin(smoothness, np.inf),
        convex=True,
        anchor=x.anchor ** (1 / p),
        along=x.along,
    )


def spliced(spline: Spline, precision: float) -> ScalarFunction | None:
    """The curve of two quadratics that meet at their knot to a relative precision, or None."""
    if _jump(spline, order=0, precision=precision):
        return None
    kink = times(_jump(spline, order=1, precision=precision), np.inf)

    def bend(t: Vector) -> Vector:
        return _derivative(spline, 2, t) + np.where(t == spline.knot, kink, 0)

    vertices = [*spline.below.deriv().roots(), *spline.above.deriv().roots()]
    return ScalarFunction(
        value=partial(_derivative, spline, 0),
        slope=partial(_derivative, spline, 1),
        bend=bend,
        turns=[spline.knot, *_beside(spline.knot), *vertices],
        tie=spline.knot if spline.knot_side == "both" else None,
    )


def _jump(spline: Spline, *, order: int, precision: float) -> float:
    """How much a derivative rises across the knot, or 0 if rounding explains it."""
    jump = (spline.above - spline.below).deriv(order)(spline.knot)
    sizes = Polynomial(np.abs(spline.below.coef)) + Polynomial(np.abs(spline.above.coef))
    size = sizes.deriv(order)(abs(spline.knot))
    return 0 if abs(jump) <= precision * size else jump


def _derivative(spline: Spline, order: int, t: Vector) -> Vector:
    is_below = t <= spline.knot if spline.knot_side == "below" else t < spline.knot
    below = _quadratic_at(spline.below.deriv(order), t)
    above = _quadratic_at(spline.above.deriv(order), t)
    return np.where(is_below, below, above)


def _quadratic_at(quadratic: Polynomial, t: Vector) -> Vector:
    """Its value, also where t is infinite."""
    constant, linear, square = np.append(quadratic.coef, [0.0, 0.0])[:3]
    return constant + times(t, linear + times(t, square))


def _sigmoid(t: Vector) -> Vector:
    return special.expit(t)


def _sigmoid_slope(t: Vector) -> Vector:
    return _sigmoid(t) * _sigmoid(-t)


_LN2 = math.log(2)

_SHARPEST = math.log(2 + math.sqrt(3))
"""Where the sigmoid bends most."""

_QUARTERS = [k * math.pi / 2 for k in range(4)]

_SOFTPLUS = ScalarFunction(
    value=lambda t: np.logaddexp(t, 0), slope=_sigmoid, bend=_sigmoid_slope, turns=[0]
)

X_LOG_X = ScalarFunction(
    value=lambda t: special.xlogy(t, t),
    slope=lambda t: np.log(t) + 1,
    bend=lambda t: 1 / t,
    turns=[0, 1 / math.e],
    start=0,
)

CURVES = {
    "abs": ScalarFunction(
        value=np.abs,
        slope=np.sign,
        bend=lambda t: np.where(t == 0, np.inf, 0),
        turns=[0],
    ),
    "exp": ScalarFunction(value=np.exp, slope=np.exp, bend=np.exp),
    "expm1": ScalarFunction(value=np.expm1, slope=np.exp, bend=np.exp),
    "exp2": ScalarFunction(
        value=np.exp2,
        slope=lambda t: _LN2 * np.exp2(t),
        bend=lambda t: _LN2**2 * np.exp2(t),
    ),
    "log": ScalarFunction(
        value=np.log,
        slope=lambda t: 1 / t,
        bend=lambda t: -1 / t**2,
        turns=[0],
        start=0,
    ),
    "log2": ScalarFunction(
        value=np.log2,
        slope=lambda t: 1 / t / _LN2,
        bend=lambda t: -1 / t**2 / _LN2,
        turns=[0],
        start=0,
    ),
    "log1p": ScalarFunction(
        value=np.log1p,
        slope=lambda t: 1 / (1 + t),
        bend=lambda t: -1 / (1 + t) ** 2,
        turns=[-1],
        start=-1,
    ),
    "cosh": ScalarFunction(value=np.cosh, slope=np.sinh, bend=np.cosh, turns=[0]),
    "logistic": ScalarFunction(
        value=_sigmoid,
        slope=_sigmoid_slope,
        bend=lambda t: -np.tanh(t / 2) * _sigmoid_slope(t),
        turns=[-_SHARPEST, 0, _SHARPEST],
    ),
    "tanh": ScalarFunction(
        value=np.tanh,
        slope=lambda t: 4 * _sigmoid_slope(2 * t),
        bend=lambda t: -8 * np.tanh(t) * _sigmoid_slope(2 * t),
        turns=[-_SHARPEST / 2, 0, _SHARPEST / 2],
    ),
    "sin": ScalarFunction(
        value=np.sin,
        slope=np.cos,
        bend=lambda t: -np.sin(t),
        turns=_QUARTERS,
        periodic=True,
    ),
    "cos": ScalarFunction(
        value=np.cos,
        slope=lambda t: -np.sin(t),
        bend=lambda t: -np.cos(t),
        turns=_QUARTERS,
        periodic=True,
    ),
}
"""The primitives that are curves."""
