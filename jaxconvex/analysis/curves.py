"""Composition rules for functions of one entry."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import expit

from jaxconvex.analysis.facts import Facts, Unproved, derive, times
from jaxconvex.analysis.region import Vector


class Curve(NamedTuple):
    """A function of one number and its first two derivatives.

    Attributes:
        turns: Points between which all three are monotone.
        start: The least argument at which it is defined.
        periodic: Whether the turns cover a whole period.
    """

    value: Callable[[Any], Vector]
    slope: Callable[[Any], Vector]
    bend: Callable[[Any], Vector]
    turns: Sequence[float] = ()
    start: float = -math.inf
    periodic: bool = False


def compose(curve: Curve, x: Facts, unfolded: Facts | None = None) -> Facts:
    """curve(x). If x is |u| or max(u, 0), give u too: a curve that is flat at 0 hides that kink."""
    x.require_finite()
    if (x.lower < curve.start).any():
        raise Unproved(f"may meet a number below {curve.start:g} on this domain")
    if curve.periodic:
        points = np.outer(curve.turns, np.ones(len(x)))
    else:
        turns = (np.where(x.reaches(turn), turn, x.lower) for turn in curve.turns)
        points = np.array([x.lower, x.upper, *turns]) + 0.0  # Not -0.0, whose inverse is -inf.
    values, slopes, bends = curve.value(points), curve.slope(points), curve.bend(points)
    rises, falls, steepest = (slopes >= 0).all(0), (slopes <= 0).all(0), abs(slopes).max(0)
    inner = unfolded if unfolded is not None and curve.slope(np.zeros(1)) == 0 else x
    return derive(
        x.region,
        values.min(0),
        values.max(0),
        lipschitz=np.where(steepest < np.inf, times(steepest, x.lipschitz), np.inf),
        smoothness=times(abs(bends).max(0), x.lipschitz**2) + times(steepest, inner.smoothness),
        convex=(bends >= 0).all(0) & (x.affine | rises & x.convex | falls & x.concave),
        concave=(bends <= 0).all(0) & (x.affine | rises & x.concave | falls & x.convex),
        anchor=curve.value(x.anchor),
        along=x.along,
    )


def power(x: Facts, p: float, unfolded: Facts | None = None, rounding: float = 0) -> Facts:
    """x ** p. Within `rounding`, p may be the inverse of the degree of a sum of powers."""
    if p < 0 and x.reaches(0).any():
        raise Unproved("may divide by 0 on this domain")
    curve = Curve(
        lambda t: t**p,
        lambda t: times(p, t ** (p - 1)),
        lambda t: times(p * (p - 1), t ** (p - 2)),
        turns=[0],
        start=0 if p % 1 else -math.inf,
    )
    if 0 < p < 1 and 1 - rounding <= p * x.degree < np.inf and not np.isnan(x.root).any():
        y = _norm(x)
        return y if p * x.degree <= 1 + rounding else power(y, p * x.degree)
    y = compose(curve, x, unfolded)
    if p <= 1:
        return y
    size = compose(ABSOLUTE, x)
    root = np.where(size.convex & (y.lower >= 0), x.lipschitz, np.nan)
    return y.but(root=root, degree=p)


def _norm(x: Facts) -> Facts:
    """The p-th root of a sum of p-th powers."""
    p = x.degree
    lower = x.lower.clip(0) ** (1 / p)
    return derive(
        x.region,
        lower,
        x.upper ** (1 / p),
        lipschitz=x.root,
        # The chain rule's other term is negative, and the Hessian is not.
        smoothness=np.fmin(x.smoothness / (p * lower ** (p - 1)), np.inf),
        convex=np.ones(len(x), bool),
        anchor=x.anchor ** (1 / p),
        along=x.along,
    )


def spliced(
    knot: float, inclusive: bool, below: Polynomial, above: Polynomial, eps: float
) -> Curve | None:
    """Two quadratics that meet at a knot, to a relative precision `eps`, or None if they do not."""
    sizes = Polynomial(np.abs(below.coef)) + Polynomial(np.abs(above.coef))

    def jump(order: int) -> float:
        gap = (above - below).deriv(order)(knot)
        size = sizes.deriv(order)(abs(knot))
        return 0 if abs(gap) <= eps * size else gap

    def derivative(order: int) -> Callable[[Any], Vector]:
        def at(piece: Polynomial, t: Vector) -> Vector:
            c = [*piece.deriv(order).coef, 0, 0]
            return c[0] + times(t, c[1] + times(t, c[2]))

        return lambda t: np.where(t <= knot if inclusive else t < knot, at(below, t), at(above, t))

    def bend(t: Vector) -> Vector:
        return derivative(2)(t) + np.where(t == knot, times(jump(1), np.inf), 0)

    vertices = [*below.deriv().roots(), *above.deriv().roots()]
    turns = [knot, *np.nextafter(knot, [-np.inf, np.inf]), *vertices]
    return None if jump(0) else Curve(derivative(0), derivative(1), bend, turns)


def _bell(t: Vector) -> Vector:
    return expit(t) * expit(-t)


_LN2, _TURN = math.log(2), math.log(2 + math.sqrt(3))
_QUARTERS = [k * math.pi / 2 for k in range(4)]

ABSOLUTE = Curve(abs, np.sign, lambda t: np.where(t == 0, np.inf, 0), [0])
SOFTPLUS = Curve(lambda t: np.logaddexp(t, 0), expit, _bell, [0])

CURVES = {
    "abs": ABSOLUTE,
    "exp": Curve(np.exp, np.exp, np.exp),
    "expm1": Curve(np.expm1, np.exp, np.exp),
    "exp2": Curve(np.exp2, lambda t: _LN2 * np.exp2(t), lambda t: _LN2**2 * np.exp2(t)),
    "log": Curve(np.log, lambda t: 1 / t, lambda t: -1 / t**2, [0], start=0),
    "log2": Curve(np.log2, lambda t: 1 / t / _LN2, lambda t: -1 / t**2 / _LN2, [0], start=0),
    "log1p": Curve(np.log1p, lambda t: 1 / (1 + t), lambda t: -1 / (1 + t) ** 2, [-1], start=-1),
    "cosh": Curve(np.cosh, np.sinh, np.cosh, [0]),
    "logistic": Curve(expit, _bell, lambda t: -np.tanh(t / 2) * _bell(t), [-_TURN, 0, _TURN]),
    "tanh": Curve(
        np.tanh,
        lambda t: 4 * _bell(2 * t),
        lambda t: -8 * np.tanh(t) * _bell(2 * t),
        [-_TURN / 2, 0, _TURN / 2],
    ),
    "sin": Curve(np.sin, np.cos, lambda t: -np.sin(t), _QUARTERS, periodic=True),
    "cos": Curve(np.cos, lambda t: -np.sin(t), lambda t: -np.cos(t), _QUARTERS, periodic=True),
}
"""The primitives that are curves."""
