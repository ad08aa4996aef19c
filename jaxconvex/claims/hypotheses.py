"""What a bound may assume of a problem. A report says of each how far it is supported."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from jaxconvex.claims.constants import Constants
from jaxconvex.core.precision import epsilon
from jaxconvex.core.struct import documented
from jaxconvex.core.trees import host_flat
from jaxconvex.counterexamples import evidence
from jaxconvex.counterexamples.evidence import Support, on_all_of_space, proved_if

__all__ = [
    "Hypothesis",
    "bounded",
    "bounded_entries",
    "bounded_variance",
    "classification",
    "convex",
    "convex_everywhere",
    "equal_rows",
    "has_interior",
    "has_minimiser",
    "lipschitz",
    "lipschitz_everywhere",
    "no_penalty",
    "nonnegative",
    "risk_smooth",
    "risk_strongly_convex",
    "separable",
    "simplex_from_centre",
    "small_at_start",
    "smooth",
    "smooth_everywhere",
    "strongly_convex",
    "unconstrained",
]

Test = Callable[[Constants], Support | bool]


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    """Something that a bound assumes. Call it on a problem's `Constants` to test it.

    Attributes:
        name: What reports call it.
        test: `c -> bool`. A plain True counts as proved.
        traits: What it says of a whole class of problems, for `verify` with no problem. One with
            none is tested at each set of the class's constants. If its test reads anything else,
            it only narrows the class, so a proof for the class still covers it.

    >>> planar = jc.hypotheses.Hypothesis("two dimensions", lambda c: c.d == 2)
    >>> planar(jc.Constants(jc.Problem(jnp.sum, None, np.zeros(2)))).basis
    'proved'
    """

    name: str
    test: Test = dataclasses.field(repr=False)
    traits: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    def __call__(self, c: Constants) -> Support:
        answer = self.test(c)
        if isinstance(answer, Support):
            return answer
        if np.asarray(answer).dtype != bool:
            raise TypeError(f"the test of {self.name!r} must return a boolean, got {answer!r}")
        return proved_if(answer, "", "its test failed")


_EXAMPLE = """

    >>> problem = jc.linear_problem(jc.losses.hinge, np.eye(2), [1, -1], domain=jc.sets.Ball(1.0))
    >>> jc.hypotheses.{}(jc.Constants(problem)).met
    {}
    """


def _hypothesis(name: str, *traits: str, in_example: bool = True) -> Callable[[Test], Hypothesis]:
    """Turns a test into a `Hypothesis`, whose docstring ends with its answer on one problem."""

    def make(test: Test) -> Hypothesis:
        text = f"{test.__doc__}{_EXAMPLE.format(test.__name__, in_example)}"
        return documented(Hypothesis(name, test, frozenset(traits)), text)

    return make


@_hypothesis("convex", "convex")
def convex(c: Constants) -> Support:
    """Every loss is convex on the domain."""
    return evidence.convex(c.problem, c.key)


@_hypothesis("convex everywhere", "convex", "convex everywhere")
def convex_everywhere(c: Constants) -> Support:
    """Every loss is convex on all of space."""
    return evidence.convex(on_all_of_space(c.problem), c.key)


@_hypothesis("Lipschitz", "rho")
def lipschitz(c: Constants) -> Support:
    """On the domain, every loss's subgradients have norm at most `c.rho`."""
    return evidence.constant(c.problem, "lipschitz", c.key)


@_hypothesis("Lipschitz everywhere", "rho", "rho everywhere")
def lipschitz_everywhere(c: Constants) -> Support:
    """On all of space, every loss's subgradients have norm at most `c.rho`."""
    return evidence.constant(c.problem, "lipschitz", c.key, everywhere=True)


@_hypothesis("smooth", "beta", in_example=False)
def smooth(c: Constants) -> Support:
    """On the domain, every loss's gradient is `c.beta`-Lipschitz."""
    return evidence.constant(c.problem, "smoothness", c.key)


@_hypothesis("smooth everywhere", "beta", "beta everywhere", in_example=False)
def smooth_everywhere(c: Constants) -> Support:
    """On all of space, every loss's gradient is `c.beta`-Lipschitz."""
    return evidence.constant(c.problem, "smoothness", c.key, everywhere=True)


@_hypothesis("strongly convex", "convex", "mu", in_example=False)
def strongly_convex(c: Constants) -> Support:
    """On the domain, every loss less `c.mu` / 2 * norm(w)^2 is convex, with mu > 0."""
    return evidence.constant(c.problem, "strong_convexity", c.key)


def _of_risk(c: Constants, symbol: str, value: float, rests_on: str) -> Support:
    if not 0 < value < math.inf:
        return Support("unmet", f"no {symbol} could be derived; if one is known, pass {rests_on}=")
    basis = "declared" if rests_on in c.problem.evidence.declared else "proved"
    return Support(basis, f"{symbol} = {value:.6g}")


@_hypothesis("smooth risk", "beta", "of the risk", in_example=False)
def risk_smooth(c: Constants) -> Support:
    """On the domain, the gradient of the mean loss is `c.risk_beta`-Lipschitz."""
    return _of_risk(c, "risk_beta", c.risk_beta, "smoothness")


@_hypothesis("strongly convex risk", "convex", "mu", "of the risk", in_example=False)
def risk_strongly_convex(c: Constants) -> Support:
    """On the domain, the mean loss is `c.risk_mu`-strongly convex, with risk_mu > 0."""
    return _of_risk(c, "risk_mu", c.risk_mu, "strong_convexity")


@_hypothesis("bounded variance", "sigma")
def bounded_variance(c: Constants) -> Support:
    """At every point of the domain, a drawn gradient has variance at most `c.uniform_sigma**2`."""
    if "noise" in c.problem.evidence.declared:
        return evidence.variance(c.problem, c.key)
    if c.uniform_sigma == 0:
        return Support("proved", "there is no noise")
    if c.uniform_sigma == math.inf:
        return Support("unmet", "no variance could be derived; if one is known, pass variance=")
    return _of_risk(c, "uniform_sigma", c.uniform_sigma, "lipschitz")


@_hypothesis("bounded gradient entries")
def bounded_entries(c: Constants) -> Support:
    """On the domain, no entry of a loss's subgradient is larger than `c.G`."""
    return _of_risk(c, "G", c.G, "lipschitz")


@_hypothesis("bounded domain", "B", "bounded")
def bounded(c: Constants) -> Support:
    """The domain lies within `c.B` of the start."""
    radius = float(c.problem.radius)
    otherwise = "the domain is unbounded"
    if c.problem.domain.is_users_own:
        otherwise += ", or needs a _farthest method to show that it is not"
    return proved_if(math.isfinite(radius), f"B = {radius:.6g}", otherwise)


@_hypothesis("minimiser within reach", "B")
def has_minimiser(c: Constants) -> Support:
    """Some minimiser lies within `c.B` of the start."""
    if c.problem.minimiser is not None and not math.isfinite(c.problem.radius):
        return Support("declared", f"B = {c.B:.6g}")
    return proved_if(math.isfinite(c.B), f"B = {c.B:.6g}", "none was certified; pass minimiser=")


@_hypothesis("unconstrained", "unconstrained", in_example=False)
def unconstrained(c: Constants) -> Support:
    """The domain is the whole space."""
    return proved_if(c.problem.domain.is_whole_space, "", "the problem has a domain")


@_hypothesis("no penalty", "no penalty")
def no_penalty(c: Constants) -> Support:
    """The risk is the mean loss alone."""
    return proved_if(c.problem.penalty is None, "", "the problem has a penalty")


@_hypothesis("non-negative loss")
def nonnegative(c: Constants) -> Support:
    """Every loss is at least 0 on all of space."""
    everywhere = on_all_of_space(c.problem)
    if not everywhere.loss_range[0] >= 0:
        return Support("unmet", "the loss is not known to be at least 0; pass loss_range=")
    return evidence.declared(everywhere, "loss_range", c.key)


@_hypothesis("risk at most 1 at the start")
def small_at_start(c: Constants) -> Support:
    """The risk of the first iterate is at most 1."""
    problem = c.problem
    if problem.estimates_risk:
        is_small = problem.loss_range[1] <= 1
        return Support("declared") if is_small else Support("unmet", "the risk is not known")
    value = float(problem.risk(problem.start))
    detail = f"it is {value:.6g}"
    return proved_if(value <= 1 + 4 * epsilon(problem.w0), detail, detail)


@_hypothesis("linear classification")
def classification(c: Constants) -> Support:
    """The problem is linear, with labels -1 and +1, and rows of norm at most `c.R`."""
    linear = c.problem.source.linear
    if not (linear and linear.loss.margin):
        return Support("unmet", "it needs a margin loss's linear_problem")
    return Support("proved", f"R = {c.R:.6g}")


@_hypothesis("separable")
def separable(c: Constants) -> Support:
    """Some hyperplane through the origin separates the rows with margin `c.gamma` > 0."""
    return proved_if(c.gamma > 0, f"gamma = {c.gamma:.6g}", "no separator found")


@_hypothesis("domain holds a ball")
def has_interior(c: Constants) -> Support:
    """The domain holds a ball of radius `c.inner` > 0."""
    return proved_if(c.inner > 0, f"r = {c.inner:.6g}", "none is known")


@_hypothesis("rows of equal weight", "rows")
def equal_rows(c: Constants) -> Support:
    """The risk is the plain mean over `c.n` rows."""
    true = c.n > 0 and c.problem.weights is None
    return proved_if(true, f"n = {c.n:,}", "it needs rows of data, with no weights")


@_hypothesis("simplex, from its centre", in_example=False)
def simplex_from_centre(c: Constants) -> Support:
    """The domain is the unit simplex, and the first iterate is its centre."""
    if c.problem.domain.simplex_total != 1:
        return Support("unmet", "the domain is not Simplex()")
    start = host_flat(c.problem.start)
    centred = np.ptp(start) <= 4 * epsilon(c.problem.w0) * start.max()
    return proved_if(centred, f"d = {c.d:,}", "the start is elsewhere: use w0 = 0")
