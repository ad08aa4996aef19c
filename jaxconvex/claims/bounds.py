"""The classical guarantees, as values for `verify`. `help` on one shows its theorem.

rho, beta and mu are the Lipschitz, smoothness and strong convexity constants of each loss, and L
and m the last two of the risk. B bounds the distance from the start to a minimiser, and D is the
domain's diameter. The excess of a point is its risk less the least risk.
"""

import math

from jaxconvex.certificates.erm import erm
from jaxconvex.claims import hypotheses as h
from jaxconvex.claims import quantities
from jaxconvex.claims.bound import Bound, theorem
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.counting import (
    ellipsoid_cuts,
    ellipsoid_cuts_taught,
    ellipsoid_lipschitz,
    ellipsoid_separation,
    novikoff,
    perceptron_batch,
    perceptron_cyclic,
    perceptron_inseparable,
    subgradient_separation,
)
from jaxconvex.claims.smooth import (
    fista,
    frank_wolfe,
    gd_silver,
    gd_smooth,
    gd_smooth_projected,
    gd_strongly_convex,
    ogm,
    saga,
    sgd_smooth,
    sgd_smooth_accuracy,
    svrg,
)
from jaxconvex.core import arguments
from jaxconvex.core.struct import documented
from jaxconvex.methods import adagrad, mirror, schedules
from jaxconvex.methods.base import Method
from jaxconvex.methods.gradient import gd, sgd

__all__ = [
    "adagrad_norm",
    "ellipsoid_cuts",
    "ellipsoid_cuts_taught",
    "ellipsoid_lipschitz",
    "ellipsoid_separation",
    "fista",
    "frank_wolfe",
    "gd_lipschitz",
    "gd_silver",
    "gd_smooth",
    "gd_smooth_projected",
    "gd_strongly_convex",
    "gd_with_step",
    "mirror_descent",
    "novikoff",
    "ogm",
    "online_gd",
    "perceptron_batch",
    "perceptron_cyclic",
    "perceptron_inseparable",
    "regularised_erm",
    "saga",
    "sgd_high_probability",
    "sgd_linear_decay",
    "sgd_lipschitz",
    "sgd_smooth",
    "sgd_smooth_accuracy",
    "sgd_strongly_convex",
    "sgd_unprojected",
    "sgd_with_probability",
    "subgradient_separation",
    "svrg",
]

_LIPSCHITZ = (h.bounded, h.no_penalty, h.convex, h.lipschitz)


@theorem(gd(), _LIPSCHITZ, kind="always")
def gd_lipschitz(c: Constants, T: int) -> float:
    """Subgradient descent on a convex, rho-Lipschitz loss over a bounded domain.

    With T projected steps of size B / (rho sqrt T), the mean iterate has
    excess <= B rho / sqrt T. `instances.max_of_coordinates` attains it.

    >>> jc.bounds.gd_lipschitz.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 100)
    0.2
    """
    return c.B * c.rho / T**0.5


def gd_with_step(step: float) -> Bound:
    """`gd_lipschitz` with any constant step eta: excess <= B^2 / (2 eta T) + eta rho^2 / 2.

    Args:
        step: eta.

    >>> jc.bounds.gd_with_step(0.5).at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 16)
    0.5
    """

    def value(c: Constants, T: int) -> float:
        return c.B**2 / (2 * step * T) + step * c.rho**2 / 2

    bound = Bound(f"gd_with_step({step:g})", value, gd(step), _LIPSCHITZ, kind="always")
    return documented(bound, gd_with_step.__doc__)


@theorem(sgd(), _LIPSCHITZ)
def sgd_lipschitz(c: Constants, T: int) -> float:
    """SGD on convex, rho-Lipschitz losses over a bounded domain.

    With T projected steps of size B / (rho sqrt T) on independent draws, the mean iterate has
    expected excess <= B rho / sqrt T (Shalev-Shwartz and Ben-David).

    >>> jc.bounds.sgd_lipschitz.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 100)
    0.2
    """
    return c.B * c.rho / T**0.5


@theorem(sgd(project=False), (h.bounded, h.no_penalty, h.convex_everywhere, h.lipschitz_everywhere))
def sgd_unprojected(c: Constants, T: int) -> float:
    """`sgd_lipschitz` without projection, for losses that are convex and Lipschitz everywhere.

    Expected excess <= B rho / sqrt T. The answer may leave the domain, so its excess may be
    negative.

    >>> jc.bounds.sgd_unprojected.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 100)
    0.2
    """
    return c.B * c.rho / T**0.5


def sgd_with_probability(delta: float) -> Bound:
    """The run of `sgd_lipschitz`, with high probability (by the Azuma-Hoeffding inequality).

    With probability 1 - delta, excess <= B rho / sqrt T * (1 + 2 sqrt(2 ln(1 / delta))).
    `sgd_high_probability` has delta = 0.05.

    Args:
        delta: The chance of a worse run.

    >>> problem = jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0))
    >>> round(jc.bounds.sgd_with_probability(0.05).at(problem, 100), 3)
    1.179
    """
    factor = 1 + 2 * math.sqrt(-2 * math.log(arguments.probability("delta", delta)))

    def value(c: Constants, T: int) -> float:
        return factor * c.B * c.rho / T**0.5

    name = f"sgd_with_probability({delta:g})"
    bound = Bound(name, value, sgd(), _LIPSCHITZ, kind="probability", delta=delta)
    return documented(bound, sgd_with_probability.__doc__)


sgd_high_probability = sgd_with_probability(0.05)


@theorem(sgd(schedules.linear_decay(), output="last"), _LIPSCHITZ)
def sgd_linear_decay(c: Constants, T: int) -> float:
    """The last iterate of SGD, on convex, rho-Lipschitz losses over a bounded domain.

    With projected steps of size B (T + 1 - t) / (rho (T + 1)^1.5), the last iterate has
    expected excess <= B rho / sqrt(T + 1) (Zamani and Glineur). It is attained.

    >>> jc.bounds.sgd_linear_decay.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 99)
    0.2
    """
    return c.B * c.rho / (T + 1) ** 0.5


@theorem(
    sgd(schedules.strongly_convex(), output="weighted"),
    (h.no_penalty, h.convex, h.strongly_convex, h.lipschitz),
)
def sgd_strongly_convex(c: Constants, T: int) -> float:
    """SGD on mu-strongly convex losses that are rho-Lipschitz on the domain.

    With projected steps of size 2 / (mu (t + 1)), the mean that weights iterate t by t has
    expected excess <= 2 rho^2 / (mu (T + 1)) (Lacoste-Julien, Schmidt and Bach).

    >>> problem = jc.Problem(jnp.square, None, 0.0, domain=jc.sets.Ball(1.0), strong_convexity=2.0)
    >>> jc.bounds.sgd_strongly_convex.at(problem, 99)
    0.04
    """
    return 2 * c.rho**2 / (c.mu * (T + 1))


def _stable_erm(c: Constants, T: int) -> Method:
    return erm(c.rho * (8 / T) ** 0.5 / c.B if c.B else 0.0)


@theorem(_stable_erm, _LIPSCHITZ)
def regularised_erm(c: Constants, T: int) -> float:
    """Regularised risk minimisation on convex, rho-Lipschitz losses over a bounded domain.

    Minimise the mean loss of T independent examples plus l2 / 2 * norm(w - start)^2, with
    l2 = rho sqrt(8 / T) / B. Then expected excess <= B rho sqrt(8 / T) (Shalev-Shwartz and
    Ben-David). The term must be centred at the start, from which B is measured, and not at 0.

    >>> jc.bounds.regularised_erm.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 128)
    0.5
    """
    return c.B * c.rho * (8 / T) ** 0.5


@theorem(adagrad.adagrad_norm(), _LIPSCHITZ, kind="always")
def adagrad_norm(c: Constants, T: int) -> float:
    """AdaGrad-norm on a convex, rho-Lipschitz loss over a domain of diameter D.

    With projected steps of size D / sqrt(2 * the sum of norm(g)^2 so far), which need neither rho
    nor T, the mean iterate has excess <= sqrt(2) D rho / sqrt T.

    >>> round(jc.bounds.adagrad_norm.at(jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(2.0)), 8), 6)
    2.0
    """
    return math.sqrt(2) * c.D * c.rho / T**0.5


@theorem(
    mirror.mirror_descent(batch=1),
    (h.simplex_from_centre, h.no_penalty, h.convex, h.bounded_entries),
)
def mirror_descent(c: Constants, T: int) -> float:
    """Mirror descent on convex losses over the unit simplex in d dimensions, from its centre.

    If no entry of a subgradient exceeds G, then with T steps of size sqrt(2 ln d / T) / G on
    independent draws, the mean iterate has expected excess <= G sqrt(2 ln d / T).

    >>> problem = jc.Problem(lambda w: w[0], None, np.zeros(20), domain=jc.sets.Simplex())
    >>> round(jc.bounds.mirror_descent.at(problem, 100), 3)
    0.245
    """
    return c.G * (2 * math.log(c.d) / T) ** 0.5


@theorem(
    sgd(order="cyclic"), (*_LIPSCHITZ, h.equal_rows), kind="always", quantity=quantities.regret
)
def online_gd(c: Constants, T: int) -> float:
    """Online gradient descent on any sequence of convex, rho-Lipschitz losses (Zinkevich).

    With projected steps of size B / (rho sqrt T) on a bounded domain, regret <= B rho sqrt T.

    >>> problem = jc.Problem(lambda w, z: w * z, [1.0, -1.0], 0.0, domain=jc.sets.Ball(2.0))
    >>> jc.bounds.online_gd.at(problem, 100)
    20.0
    """
    return c.B * c.rho * T**0.5
