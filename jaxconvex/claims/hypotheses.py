"""What a bound may assume of a problem. A report says of each how far it is supported."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxconvex.claims.constants import Constants
from jaxconvex.counterexamples import evidence
from jaxconvex.counterexamples.evidence import Support, proved_if
from jaxconvex.maths import sets
from jaxconvex.problems.linear import LinearProblem

__all__ = [
    "Hypothesis",
    "bounded",
    "classification",
    "convex",
    "convex_everywhere",
    "has_interior",
    "has_minimiser",
    "lipschitz",
    "lipschitz_everywhere",
    "no_penalty",
    "nonnegative",
    "separable",
    "small_at_start",
    "smooth",
    "smooth_everywhere",
    "strongly_convex",
    "unconstrained",
]


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    """A name, and a test of the problem's `Constants`. A plain True counts as proved."""

    name: str
    test: Callable[[Constants], Support | bool] = dataclasses.field(repr=False)

    def __call__(self, c: Constants) -> Support:
        answer = self.test(c)
        if isinstance(answer, Support):
            return answer
        if np.asarray(answer).dtype != bool:
            raise TypeError(f"the test of {self.name!r} must return a boolean, got {answer!r}")
        return proved_if(answer, "", "its test failed")


def _constant(title: str, name: str, everywhere: bool = False) -> Hypothesis:
    return Hypothesis(
        title, lambda c: evidence.constant(c.problem, name, c.key, everywhere=everywhere)
    )


def _bounded(c: Constants) -> Support:
    radius = float(c.problem.radius)
    return proved_if(math.isfinite(radius), f"B = {radius:.6g}", "the domain is unbounded")


def _has_minimiser(c: Constants) -> Support:
    if c.problem.minimiser is not None and not math.isfinite(c.problem.radius):
        return Support("declared", f"B = {c.B:.6g}")
    return proved_if(math.isfinite(c.B), f"B = {c.B:.6g}", "none was certified; pass minimiser=")


def _nonnegative(c: Constants) -> Support:
    if not c.problem.on(sets.Whole()).loss_range[0] >= 0:
        return Support("unmet", "the loss is not known to be at least 0; pass loss_range=")
    return evidence.declared(c.problem.on(sets.Whole()), "loss_range", c.key)


def _small_at_start(c: Constants) -> Support:
    problem = c.problem
    if problem.estimates_risk:
        high = problem.loss_range[1]
        return Support("declared") if high <= 1 else Support("unmet", "the risk is not known")
    value = float(problem.risk(problem.start))
    limit = 1 + 4 * float(jnp.finfo(jax.tree.leaves(problem.w0)[0].dtype).eps)
    return proved_if(value <= limit, f"it is {value:.6g}", f"it is {value:.6g}")


def _classification(c: Constants) -> Support:
    true = isinstance(c.problem, LinearProblem) and c.problem.link.margin
    return proved_if(
        true, f"R = {c.R:.6g}" if true else "", "it needs a margin loss's linear_problem"
    )


convex = Hypothesis("convex", lambda c: evidence.convex(c.problem, c.key))
convex_everywhere = Hypothesis(
    "convex everywhere", lambda c: evidence.convex(c.problem.on(sets.Whole()), c.key)
)
lipschitz = _constant("Lipschitz", "lipschitz")
lipschitz_everywhere = _constant("Lipschitz everywhere", "lipschitz", everywhere=True)
smooth = _constant("smooth", "smoothness")
smooth_everywhere = _constant("smooth everywhere", "smoothness", everywhere=True)
strongly_convex = _constant("strongly convex", "strong_convexity")
bounded = Hypothesis("bounded domain", _bounded)
has_minimiser = Hypothesis("minimiser within reach", _has_minimiser)
nonnegative = Hypothesis("non-negative loss", _nonnegative)
small_at_start = Hypothesis("risk at most 1 at the start", _small_at_start)
classification = Hypothesis("linear classification", _classification)
unconstrained = Hypothesis(
    "unconstrained",
    lambda c: proved_if(isinstance(c.problem.domain, sets.Whole), "", "the problem has a domain"),
)
no_penalty = Hypothesis(
    "no penalty", lambda c: proved_if(c.problem.penalty is None, "", "the problem has a penalty")
)
separable = Hypothesis(
    "separable", lambda c: proved_if(c.gamma > 0, f"gamma = {c.gamma:.6g}", "no separator found")
)
has_interior = Hypothesis(
    "domain holds a ball", lambda c: proved_if(c.inner > 0, f"r = {c.inner:.6g}", "none is known")
)
