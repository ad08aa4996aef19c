"""The guarantees for smooth losses. They are part of `bounds`."""

import math

from jaxconvex.claims import hypotheses as h
from jaxconvex.claims.bound import theorem
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.quantities import squared_distance
from jaxconvex.methods import accelerated, schedules, variance_reduced
from jaxconvex.methods.base import Method
from jaxconvex.methods.frank_wolfe import frank_wolfe as frank_wolfe_method
from jaxconvex.methods.gradient import gd, sgd

_UNCONSTRAINED = (h.unconstrained, h.no_penalty, h.convex)
_COMPOSITE = (h.convex_everywhere, h.smooth_everywhere, h.has_minimiser)
_NOISY = (h.bounded, h.no_penalty, h.convex_everywhere, h.smooth_everywhere, h.nonnegative)
_FINITE_SUM = (h.equal_rows, h.strongly_convex, *_COMPOSITE)

_LAST_ITERATE = gd(schedules.inverse_smoothness(), output="last")


@theorem(_LAST_ITERATE, (*_UNCONSTRAINED, h.smooth, h.has_minimiser), kind="always")
def gd_smooth(c: Constants, T: int) -> float:
    """Gradient descent on a convex, beta-smooth loss with no domain.

    After T steps of size 1 / beta, the last iterate has excess <= beta B^2 / (4 T + 2) (Drori and
    Teboulle). `instances.huber` attains it.

    >>> jc.bounds.gd_smooth.at(jc.Problem(jnp.square, None, 1.0, minimiser=0.0), 2)
    0.2
    """
    return c.beta * c.B**2 / (4 * T + 2)


@theorem(_LAST_ITERATE, _COMPOSITE, kind="always")
def gd_smooth_projected(c: Constants, T: int) -> float:
    """`gd_smooth` with a projection or a proximal step: excess <= beta B^2 / (4 T).

    `instances.ramp` attains it, so the constant of `gd_smooth` is false here.

    >>> jc.bounds.gd_smooth_projected.at(jc.Problem(jnp.square, None, 1.0, minimiser=0.0), 2)
    0.25
    """
    return c.beta * c.B**2 / (4 * T)


@theorem(accelerated.fista(), _COMPOSITE, kind="always")
def fista(c: Constants, T: int) -> float:
    """FISTA on a convex, beta-smooth loss, with or without a domain or a penalty.

    After T steps of size 1 / beta, excess <= 2 beta B^2 / (T + 1)^2 (Beck and Teboulle).

    >>> jc.bounds.fista.at(jc.Problem(jnp.square, None, 1.0, minimiser=0.0), 3)
    0.25
    """
    return 2 * c.beta * c.B**2 / (T + 1) ** 2


@theorem(
    lambda c, T: gd(1 / c.risk_beta, output="last"),
    (h.convex, h.risk_smooth, h.risk_strongly_convex, h.has_minimiser),
    kind="always",
    quantity=squared_distance,
)
def gd_strongly_convex(c: Constants, T: int) -> float:
    """The linear rate of gradient descent, on a risk that is L-smooth and m-strongly convex.

    After T steps of size 1 / L, norm(w - w_star)^2 <= (1 - m / L)^(2 T) B^2. It is attained.

    >>> problem = jc.linear_problem(jc.losses.squared, np.diag([1.0, 2.0]), [1.0, 0.0])
    >>> round(jc.bounds.gd_strongly_convex.at(problem, 1), 4)
    0.5625
    """
    return (1 - c.risk_mu / c.risk_beta) ** (2 * T) * c.B**2


@theorem(
    lambda c, T: gd(schedules.silver(1 / c.risk_beta), output="last"),
    (*_UNCONSTRAINED, h.risk_smooth, h.has_minimiser),
    kind="always",
)
def gd_silver(c: Constants, T: int) -> float:
    """Gradient descent with the silver steps, on a convex, L-smooth risk with no domain.

    With s = 1 + sqrt 2, after T = 2^k - 1 steps excess <= L B^2 / (4 s^k - 2). It is attained, and
    says nothing of any other T.

    >>> round(jc.bounds.gd_silver.at(jc.Problem(jnp.square, None, 1.0, minimiser=0.0), 3), 4)
    0.0938
    """
    if T & (T + 1):
        return math.inf
    return c.risk_beta * c.B**2 / (4 * schedules.SILVER_RATIO ** T.bit_length() - 2)


@theorem(
    lambda c, T: accelerated.ogm(1 / c.risk_beta),
    (*_UNCONSTRAINED, h.risk_smooth, h.has_minimiser),
    kind="always",
)
def ogm(c: Constants, T: int) -> float:
    """The optimised gradient method, on a convex, L-smooth risk with no domain.

    With a the momentum after T steps (see `jaxconvex.ogm`), excess <= L B^2 / (2 a^2) (Kim and
    Fessler). It is attained, and is about half of FISTA's bound.

    >>> round(jc.bounds.ogm.at(jc.Problem(jnp.square, None, 1.0, minimiser=0.0), 1), 4)
    0.25
    """
    momentum = 1.0
    for t in range(1, T + 1):
        momentum = (1 + math.sqrt(1 + (8 if t == T else 4) * momentum**2)) / 2
    return c.risk_beta * c.B**2 / (2 * momentum**2)


@theorem(frank_wolfe_method(), (h.bounded, h.no_penalty, h.convex, h.risk_smooth), kind="always")
def frank_wolfe(c: Constants, T: int) -> float:
    """Frank-Wolfe on a convex, L-smooth risk over a domain of diameter D.

    After T steps of size 2 / (t + 1), excess <= 2 L D^2 / (T + 2) (Jaggi).

    >>> problem = jc.Problem(jnp.square, None, 1.0, domain=jc.sets.Ball(1.0))
    >>> round(jc.bounds.frank_wolfe.at(problem, 14), 4)
    1.0
    """
    return 2 * c.risk_beta * c.D**2 / (T + 2)


def _accuracy(c: Constants, T: int) -> float:
    return (12 * c.beta / T) ** 0.5 * c.B


def _cautious_sgd(c: Constants, T: int) -> Method:
    eps = _accuracy(c, T)
    return sgd(schedules.inverse_smoothness(eps / (eps + 3) or 1.0))  # With B = 0, any will do.


def _cautious_excess(c: Constants, T: int, least: float) -> float:
    """(least + B^2 / (2 eta T)) / (1 - eta beta) - least, at the step of `_cautious_sgd`."""
    eps = _accuracy(c, T)
    return least * eps / 3 + eps * (1 + eps / 3) ** 2 / 8


@theorem(_cautious_sgd, _NOISY)
def sgd_smooth(c: Constants, T: int) -> float:
    """SGD on convex, beta-smooth, non-negative losses over a bounded domain.

    With eps = B sqrt(12 beta / T) and steps of size eta = 1 / (beta (1 + 3 / eps)), the mean
    iterate has expected risk <= (least risk + B^2 / (2 eta T)) / (1 - eta beta) (Shalev-Shwartz and
    Ben-David). The value is that, less the least risk.

    >>> problem = jc.Problem(jnp.square, None, 0.0, domain=jc.sets.Ball(3.0), optimum=0.0)
    >>> jc.bounds.sgd_smooth.at(problem, 24)
    1.5
    """
    return _cautious_excess(c, T, c.optimum.upper)


@theorem(_cautious_sgd, (*_NOISY, h.small_at_start))
def sgd_smooth_accuracy(c: Constants, T: int) -> float:
    """`sgd_smooth` for a risk that starts at 1 or less: expected excess <= eps.

    Here eps = B sqrt(12 beta / T). The argument needs eps < 3.9, so past that the value is the one
    that it does prove.

    >>> problem = jc.Problem(jnp.square, None, 0.0, domain=jc.sets.Ball(3.0))
    >>> jc.bounds.sgd_smooth_accuracy.at(problem, 24)
    3.0
    """
    return max(_accuracy(c, T), _cautious_excess(c, T, 1.0))


@theorem(variance_reduced.saga(), _FINITE_SUM, quantity=squared_distance)
def saga(c: Constants, T: int) -> float:
    """SAGA on n losses that are beta-smooth and mu-strongly convex.

    After T steps of size 1 / (3 beta), with e the excess at the start,
    E norm(w - w_star)^2 <= (1 - min(1 / (4 n), mu / (3 beta)))^T (B^2 + 2 n e / (3 beta)) (Defazio,
    Bach and Lacoste-Julien).

    >>> problem = jc.linear_problem(jc.losses.squared, [[1.0]], [2.0], l2=2.0)
    >>> round(jc.bounds.saga.at(problem, 1), 3)
    1.111
    """
    rate = 1 - min(1 / (4 * c.n), c.mu / (3 * c.beta))
    start_excess = c.start_risk - c.f_star
    return rate**T * (c.B**2 + 2 * c.n / (3 * c.beta) * start_excess)


@theorem(variance_reduced.svrg(), _FINITE_SUM, quantity=squared_distance)
def svrg(c: Constants, T: int) -> float:
    """Loopless SVRG on n losses that are beta-smooth and mu-strongly convex.

    After T steps of size 1 / (6 beta),
    E norm(w - w_star)^2 <= max(1 - mu / (6 beta), 1 - 1 / (2 n))^T (1 + n / 9) B^2 (Kovalev,
    Horvath and Richtarik).

    >>> problem = jc.linear_problem(jc.losses.squared, [[1.0]], [2.0], l2=2.0)
    >>> round(jc.bounds.svrg.at(problem, 1), 3)
    1.019
    """
    rate = max(1 - c.mu / (6 * c.beta), 1 - 1 / (2 * c.n))
    return rate**T * (1 + c.n / 9) * c.B**2
