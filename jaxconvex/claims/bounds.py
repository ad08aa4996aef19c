"""The classical guarantees, as values for `verify`.

rho, beta and mu are each loss's Lipschitz, smoothness and strong convexity constants, B bounds the
distance from the start to the comparator, R the rows' norms, and gamma is their margin.
"""

import functools
import math

import numpy as np

from jaxconvex.certificates import margins
from jaxconvex.certificates.optimum import optimum
from jaxconvex.claims import hypotheses as h
from jaxconvex.claims.bound import Bound, Quantity
from jaxconvex.claims.constants import Constants
from jaxconvex.core import arguments
from jaxconvex.maths import sets
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.ellipsoid import ellipsoid
from jaxconvex.methods.gradient import fista as accelerated
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import losses
from jaxconvex.problems.problem import Problem

__all__ = [
    "ellipsoid_cuts",
    "ellipsoid_cuts_taught",
    "ellipsoid_lipschitz",
    "ellipsoid_separation",
    "fista",
    "gd_lipschitz",
    "gd_smooth",
    "gd_smooth_projected",
    "gd_with_step",
    "novikoff",
    "perceptron_batch",
    "perceptron_cyclic",
    "perceptron_inseparable",
    "sgd_high_probability",
    "sgd_lipschitz",
    "sgd_smooth",
    "sgd_smooth_accuracy",
    "sgd_strongly_convex",
    "sgd_unprojected",
    "sgd_with_probability",
    "subgradient_separation",
]

_LIPSCHITZ = (h.bounded, h.no_penalty, h.convex, h.lipschitz)
_SMOOTH = (h.bounded, h.no_penalty, h.convex_everywhere, h.smooth_everywhere, h.nonnegative)
_SEPARABLE = (h.classification, h.separable)

_CUTS = Quantity("cuts", lambda r, _: r.steps - (r.status == Status.FOUND), final_at=Status.FOUND)
_MISTAKES = Quantity("mistakes", lambda r, _: r.mistakes)
_UPDATES = Quantity("updates", lambda r, _: r.mistakes, final_at=Status.FOUND)
_VISITS = Quantity(
    "visits before the clean pass",
    lambda r, problem: np.maximum(r.state.method.done_at.astype(float) - problem.size, 0),
    final_at=Status.FOUND,
)


def _root_rate(c: Constants, T: int) -> float:
    return c.B * c.rho / math.sqrt(T)


gd_lipschitz = Bound("gd_lipschitz", _root_rate, gd(), _LIPSCHITZ, "always")
"""Projected subgradient descent with step B / (rho sqrt T): the mean iterate has excess at most
B rho / sqrt T. `instances.max_of_coordinates` attains it."""


def gd_with_step(step: float) -> Bound:
    """With any constant step eta, the excess is at most B^2 / (2 eta T) + eta rho^2 / 2."""
    return Bound(
        f"gd_with_step({step:g})",
        lambda c, T: c.B**2 / (2 * step * T) + step * c.rho**2 / 2,
        gd(step),
        _LIPSCHITZ,
        "always",
    )


gd_smooth = Bound(
    "gd_smooth",
    lambda c, T: c.beta * c.B**2 / (4 * T + 2),
    gd(schedules.inverse_smoothness(), output="last"),
    (h.unconstrained, h.no_penalty, h.convex, h.smooth, h.has_minimiser),
    "always",
)
"""Step 1 / beta: the last iterate has excess at most beta B^2 / (4 T + 2) (Drori and Teboulle).
`instances.huber` attains it."""

gd_smooth_projected = Bound(
    "gd_smooth_projected",
    lambda c, T: c.beta * c.B**2 / (4 * T),
    gd_smooth.method,
    (h.convex_everywhere, h.smooth_everywhere, h.has_minimiser),
    "always",
)
"""With a projection or a proximal step it is beta B^2 / (4 T), which `instances.ramp` attains."""

fista = Bound(
    "fista",
    lambda c, T: 2 * c.beta * c.B**2 / (T + 1) ** 2,
    accelerated(),
    gd_smooth_projected.hypotheses,
    "always",
)
"""FISTA, with or without a penalty: 2 beta B^2 / (T + 1)^2 (Beck and Teboulle)."""

sgd_lipschitz = Bound("sgd_lipschitz", _root_rate, sgd(), _LIPSCHITZ)
"""Projected SGD on independent draws with step B / (rho sqrt T): the mean iterate's expected
excess risk is at most B rho / sqrt T."""

sgd_unprojected = Bound(
    "sgd_unprojected",
    _root_rate,
    sgd(project=False),
    (h.bounded, h.no_penalty, h.convex_everywhere, h.lipschitz_everywhere),
)
"""The same without projection. The answer may leave the domain, so its excess may be negative."""


def sgd_with_probability(delta: float) -> Bound:
    """With probability 1 - delta, excess <= B rho / sqrt T * (1 + 2 sqrt(2 ln(1 / delta)))."""
    factor = 1 + 2 * math.sqrt(-2 * math.log(arguments.probability("delta", delta)))
    name = f"sgd_with_probability({delta:g})"
    return Bound(
        name, lambda c, T: factor * _root_rate(c, T), sgd(), _LIPSCHITZ, "probability", delta
    )


sgd_high_probability = sgd_with_probability(0.05)
"""`sgd_with_probability` at delta = 0.05."""


def _smooth_accuracy(c: Constants, T: int) -> float:
    return math.sqrt(12 * c.beta / T) * c.B


def _smooth_sgd(c: Constants, T: int) -> Method:
    return sgd(schedules.inverse_smoothness(1 / (1 + 3 / _smooth_accuracy(c, T))))


def _smooth_excess(c: Constants, T: int, least: float) -> float:
    """(least + B^2 / (2 eta T)) / (1 - eta beta) - least, at the step of `_smooth_sgd`."""
    eps = _smooth_accuracy(c, T)
    return least * eps / 3 + eps * (1 + eps / 3) ** 2 / 8


sgd_smooth = Bound(
    "sgd_smooth", lambda c, T: _smooth_excess(c, T, c.optimum.upper), _smooth_sgd, _SMOOTH
)
"""For smooth non-negative losses, E risk <= (least risk + B^2 / (2 eta T)) / (1 - eta beta). The
step is eta = 1 / (beta (1 + 3 / eps)), with eps = B sqrt(12 beta / T)."""

sgd_smooth_accuracy = Bound(
    "sgd_smooth_accuracy",
    lambda c, T: max(_smooth_accuracy(c, T), _smooth_excess(c, T, 1.0)),
    _smooth_sgd,
    (*_SMOOTH, h.small_at_start),
)
"""If the risk starts at 1 or less, that excess is at most eps (Shalev-Shwartz and Ben-David).
Their argument needs eps < 3.9, so past that the value is the one it does prove."""

sgd_strongly_convex = Bound(
    "sgd_strongly_convex",
    lambda c, T: 2 * c.rho**2 / (c.mu * (T + 1)),
    sgd(schedules.strongly_convex(), output="weighted"),
    (h.no_penalty, h.convex, h.strongly_convex, h.lipschitz),
)
"""Steps 2 / (mu (t + 1)) and iterate t weighted by t: 2 rho^2 / (mu (T + 1)) (Lacoste-Julien,
Schmidt and Bach)."""


def _central(radius: float) -> Method:
    return ellipsoid(radius, tol=1e-30, cuts="central")


def _outer(c: Constants) -> float:
    return float(c.problem.domain.farthest(c.problem.w0))


def _feasibility(name: str, factor: int) -> Bound:
    def cuts(c: Constants, T: int = 0) -> float:
        return factor * c.d * (c.d + 1) * math.log(_outer(c) / c.inner)

    def target(c: Constants) -> Problem:
        return Problem._plain(None, c.problem.w0, (), c.problem.domain, None, ())

    method, hypotheses = lambda c, T: _central(_outer(c)), (h.bounded, h.has_interior)
    return Bound(name, cuts, method, hypotheses, "always", None, _CUTS, target, cuts)


ellipsoid_cuts = _feasibility("ellipsoid_cuts", 2)
"""A domain within distance R of w0 that holds a ball of radius r is found in at most
2 d (d + 1) ln(R / r) central cuts. The problem's loss plays no part."""

ellipsoid_cuts_taught = _feasibility("ellipsoid_cuts_taught", 4)
"""The commonly taught 2 d (2 d + 2) ln(R / r), which holds with room."""


def _cut_accuracy(c: Constants, T: int) -> float:
    return c.rho * c.B / math.expm1(min(T / (2 * c.d * (2 * c.d + 2)), 700))


ellipsoid_lipschitz = Bound(
    "ellipsoid_lipschitz",
    _cut_accuracy,
    lambda c, T: _central(c.B + _cut_accuracy(c, T) / c.rho or 1.0),
    (h.unconstrained, h.no_penalty, h.convex, h.lipschitz, h.has_minimiser),
    "always",
)
"""From the ball of radius B + eps / rho, T = 2 d (2 d + 2) ln(rho B / eps + 1) cuts give excess
at most eps."""


def _separation_cuts(c: Constants, T: int = 0) -> float:
    return 2 * c.d * (c.d + 1) * math.log1p(c.R / c.gamma)


ellipsoid_separation = Bound(
    "ellipsoid_separation",
    _separation_cuts,
    _central(1.0),
    _SEPARABLE,
    "always",
    quantity=_CUTS,
    pose=lambda c: margins.for_ellipsoid(c.linear),
    budget=_separation_cuts,
)
"""From the unit ball, a separator is found in at most 2 d (d + 1) ln(1 + R / gamma) cuts."""

subgradient_separation = Bound(
    "subgradient_separation",
    lambda c, T: c.R / math.sqrt(T),
    lambda c, T: gd(1 / (c.R * math.sqrt(T))),
    _SEPARABLE,
    "always",
    pose=lambda c: margins.for_subgradient(c.linear)._replace(
        optimum=(-c.margin.upper, -c.margin.lower)
    ),
)
"""max_i -y_i <w, x_i> at the mean iterate is within R / sqrt T of its least value on the unit
ball, -gamma. So T > (R / gamma)^2 steps separate the rows."""


def _perceptron(name: str, kind: str, quantity: Quantity, per_row: bool = False) -> Bound:
    return Bound(
        name,
        lambda c, T: (c.R / c.gamma) ** 2 * (c.n if per_row else 1),
        perceptron(kind),
        _SEPARABLE,
        "always",
        quantity=quantity,
        pose=lambda c: margins.for_perceptron(c.linear),
        budget=lambda c: ((c.R / c.gamma) ** 2 + 1) * (1 if kind == "batch" else c.n),
    )


novikoff = _perceptron("novikoff", "online", _MISTAKES)
"""The online perceptron makes at most (R / gamma)^2 mistakes. `instances.orthonormal_basis`
attains it, so "fewer than" is false."""

perceptron_batch = _perceptron("perceptron_batch", "batch", _UPDATES)
"""The batch perceptron separates the rows in at most (R / gamma)^2 updates."""

perceptron_cyclic = _perceptron("perceptron_cyclic", "cyclic", _VISITS, per_row=True)
"""The cyclic perceptron visits at most n (R / gamma)^2 rows before its clean pass."""


@functools.lru_cache(maxsize=1)
def _comparators(c: Constants) -> list[tuple[float, np.ndarray]]:
    """R norm(u) and each row's hinge loss, for the best u in balls of several sizes."""
    hinge = margins.for_perceptron(c.linear)._replace(link=losses.hinge, loss=losses.hinge)
    sizes = (1.0, 4.0, 16.0, 64.0)
    best = [optimum(hinge.on(sets.Ball(a / (c.R or 1))), tol=1e-3).w for a in sizes]
    rows, y = c.linear.data
    return [
        (c.R * float(np.linalg.norm(u)), np.asarray(losses.hinge(rows @ u, y), float)) for u in best
    ]


def _hinge_mistakes(c: Constants, T: int) -> float:
    totals = ((a, T // c.n * each.sum() + each[: T % c.n].sum()) for a, each in _comparators(c))
    return min(((a + math.sqrt(a * a + 4 * H)) / 2) ** 2 for a, H in totals)


perceptron_inseparable = Bound(
    "perceptron_inseparable",
    _hinge_mistakes,
    perceptron("online"),
    (h.classification,),
    "always",
    quantity=_MISTAKES,
    pose=lambda c: margins.for_perceptron(c.linear),
)
"""On any rows and for any u, mistakes <= ((a + sqrt(a^2 + 4 H)) / 2)^2, with a = R norm(u) and H
the hinge loss of u summed over the mistakes. The value sums it over all T rounds, which is known
before the run."""
