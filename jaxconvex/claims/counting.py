"""The guarantees of the ellipsoid method and of separation. They are part of `bounds`."""

import functools
import math

import numpy as np

from jaxconvex.certificates import margins
from jaxconvex.certificates.optimum import optimum
from jaxconvex.claims import hypotheses as h
from jaxconvex.claims.bound import theorem
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.quantities import Quantity
from jaxconvex.maths import sets
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.ellipsoid import ellipsoid
from jaxconvex.methods.gradient import gd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import losses
from jaxconvex.problems.linear import Link
from jaxconvex.problems.problem import Problem, build
from jaxconvex.problems.sources import NoLoss
from jaxconvex.running.solution import Solution

_SEPARABLE = (h.classification, h.separable)


def _cuts(runs: Solution, problem: Problem) -> np.ndarray:
    """The step that finds a point makes no cut."""
    return np.asarray(runs.steps) - (runs.status == Status.FOUND)


def _visits(runs: Solution, problem: Problem) -> np.ndarray:
    return np.maximum(runs.state.method.done_at.astype(float) - problem.size, 0)


_CUTS = Quantity("cuts", _cuts, final_at=Status.FOUND)
_MISTAKES = Quantity("mistakes", lambda runs, _: runs.mistakes)
_UPDATES = Quantity("updates", lambda runs, _: runs.mistakes, final_at=Status.FOUND)
_VISITS = Quantity("visits before the clean pass", _visits, final_at=Status.FOUND)


def _central(radius: float) -> Method:
    return ellipsoid(radius, tol=1e-30, cuts="central")


def _outer(c: Constants) -> float:
    return float(c.problem.domain.farthest(c.problem.w0))


def _cuts_to_find(c: Constants) -> float:
    return 2 * c.d * (c.d + 1) * math.log(_outer(c) / c.inner)


_finding_the_domain = functools.partial(
    theorem,
    lambda c, T: _central(_outer(c)),
    (h.bounded, h.has_interior),
    kind="always",
    quantity=_CUTS,
    pose=lambda c: build(NoLoss(), c.problem.w0, domain=c.problem.domain),
)


@_finding_the_domain(budget=_cuts_to_find)
def ellipsoid_cuts(c: Constants, T: int) -> float:
    """The ellipsoid method, seeking a domain within distance R of w0 that holds a ball of radius r.

    It makes at most 2 d (d + 1) ln(R / r) central cuts. The problem's loss plays no part.

    >>> far = jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(1.0, 7.0))
    >>> round(jc.bounds.ellipsoid_cuts.at(far, 100), 2)
    8.32
    """
    return _cuts_to_find(c)


@_finding_the_domain(budget=lambda c: 2 * _cuts_to_find(c))
def ellipsoid_cuts_taught(c: Constants, T: int) -> float:
    """The commonly taught form of `ellipsoid_cuts`, 2 d (2 d + 2) ln(R / r). It holds with room.

    >>> far = jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(1.0, 7.0))
    >>> round(jc.bounds.ellipsoid_cuts_taught.at(far, 100), 2)
    16.64
    """
    return 2 * _cuts_to_find(c)


def _accuracy(c: Constants, T: int) -> float:
    return c.rho * c.B / math.expm1(min(T / (2 * c.d * (2 * c.d + 2)), 700))


@theorem(
    lambda c, T: _central(c.B + _accuracy(c, T) / c.rho or 1.0),
    (h.unconstrained, h.no_penalty, h.convex, h.lipschitz, h.has_minimiser),
    kind="always",
)
def ellipsoid_lipschitz(c: Constants, T: int) -> float:
    """The ellipsoid method on a convex, rho-Lipschitz loss with no domain.

    From the ball of radius B + eps / rho, T = 2 d (2 d + 2) ln(rho B / eps + 1) central cuts give
    excess <= eps.

    >>> round(jc.bounds.ellipsoid_lipschitz.at(jc.Problem(abs, None, 1.0, minimiser=0.0), 8), 3)
    0.582
    """
    return _accuracy(c, T)


def _cuts_to_separate(c: Constants) -> float:
    return 2 * c.d * (c.d + 1) * math.log1p(c.R / c.gamma)


@theorem(
    _central(1.0),
    _SEPARABLE,
    kind="always",
    quantity=_CUTS,
    pose=lambda c: margins.for_ellipsoid(c.linear),
    budget=_cuts_to_separate,
)
def ellipsoid_separation(c: Constants, T: int) -> float:
    """The ellipsoid method on rows of norm at most R with margin gamma.

    From the unit ball, it finds a separator in at most 2 d (d + 1) ln(1 + R / gamma) central cuts.

    >>> round(jc.bounds.ellipsoid_separation.at(jc.instances.orthonormal_basis(4), 100), 1)
    43.9
    """
    return _cuts_to_separate(c)


@theorem(
    lambda c, T: gd(1 / (c.R * T**0.5)),
    _SEPARABLE,
    kind="always",
    pose=lambda c: margins.for_subgradient(c.linear, least=(-c.margin.upper, -c.margin.lower)),
)
def subgradient_separation(c: Constants, T: int) -> float:
    """Subgradient descent on max_i -y_i <w, x_i>, for rows of norm at most R with margin gamma.

    The mean iterate is within R / sqrt T of the least value on the unit ball, which is -gamma. So
    T > (R / gamma)^2 steps separate the rows.

    >>> round(jc.bounds.subgradient_separation.at(jc.instances.orthonormal_basis(4), 100), 4)
    0.1
    """
    return c.R / T**0.5


def _most_mistakes(c: Constants) -> float:
    return (c.R / c.gamma) ** 2


def _passes(c: Constants) -> float:
    return (_most_mistakes(c) + 1) * c.n


_of_perceptron = functools.partial(
    theorem, kind="always", pose=lambda c: margins.for_perceptron(c.linear)
)


@_of_perceptron(perceptron("online"), _SEPARABLE, quantity=_MISTAKES, budget=_passes)
def novikoff(c: Constants, T: int) -> float:
    """The online perceptron on rows of norm at most R with margin gamma, in any order.

    It makes at most (R / gamma)^2 mistakes (Novikoff). `instances.orthonormal_basis` attains that,
    so "fewer than" is false.

    >>> round(jc.bounds.novikoff.at(jc.instances.orthonormal_basis(4), 100), 3)
    4.0
    """
    return _most_mistakes(c)


@_of_perceptron(
    perceptron("batch"), _SEPARABLE, quantity=_UPDATES, budget=lambda c: _most_mistakes(c) + 1
)
def perceptron_batch(c: Constants, T: int) -> float:
    """The batch perceptron on rows of norm at most R with margin gamma.

    It separates them in at most (R / gamma)^2 updates.

    >>> round(jc.bounds.perceptron_batch.at(jc.instances.orthonormal_basis(4), 100), 3)
    4.0
    """
    return _most_mistakes(c)


@_of_perceptron(perceptron("cyclic"), _SEPARABLE, quantity=_VISITS, budget=_passes)
def perceptron_cyclic(c: Constants, T: int) -> float:
    """The cyclic perceptron on n rows of norm at most R with margin gamma.

    It visits at most n (R / gamma)^2 rows before its clean pass.

    >>> round(jc.bounds.perceptron_cyclic.at(jc.instances.orthonormal_basis(4), 100), 3)
    16.0
    """
    return c.n * _most_mistakes(c)


@functools.lru_cache(maxsize=1)
def _comparators(c: Constants) -> list[tuple[float, np.ndarray]]:
    """R norm(u) and each row's hinge loss, for the best u in balls of several sizes."""
    rows = margins.for_perceptron(c.linear)
    hinge = rows.linear_source._replace(link=Link.of(losses.hinge, rows.w0.dtype))
    x, y = hinge.rows.to_host(), np.asarray(hinge.y, float)
    found = []
    for size in (1.0, 4.0, 16.0, 64.0):
        within = rows.rebuilt(source=hinge, domain=sets.Ball(size / (c.R or 1)))
        u = np.asarray(optimum(within, tol=1e-3).w, float)
        found.append((c.R * float(np.linalg.norm(u)), np.maximum(1 - y * (x @ u), 0)))
    return found


@_of_perceptron(perceptron("online"), (h.classification,), quantity=_MISTAKES)
def perceptron_inseparable(c: Constants, T: int) -> float:
    """The online perceptron on any rows of norm at most R.

    For any u, mistakes <= ((a + sqrt(a^2 + 4 H)) / 2)^2, with a = R norm(u) and H the hinge loss of
    u summed over the mistakes. The value sums it over all T rounds, which is known before the run,
    and takes the best of four u.

    >>> clash = jc.linear_problem(jc.losses.perceptron, [[1.0], [1.0]], [1, -1])
    >>> jc.bounds.perceptron_inseparable.at(clash, 10) >= 10
    True
    """
    passes, rest = divmod(T, c.n)

    def mistakes(a: float, each: np.ndarray) -> float:
        hinge = passes * each.sum() + each[:rest].sum()
        return ((a + math.sqrt(a * a + 4 * hinge)) / 2) ** 2

    return min(mistakes(a, each) for a, each in _comparators(c))
