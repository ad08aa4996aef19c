"""How far a property of a problem can be believed: proved, declared, only sampled, or unmet."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from jax import Array

from jaxconvex.analysis.roundoff import ULPS
from jaxconvex.core.precision import epsilon, float64
from jaxconvex.counterexamples import checks, spot_checks
from jaxconvex.counterexamples.search import SLACK, none_found
from jaxconvex.maths import intervals, sets
from jaxconvex.problems.problem import Problem


@dataclasses.dataclass(frozen=True)
class Support:
    """How far a hypothesis can be believed.

    Attributes:
        basis: "proved", "declared", "sampled" or "unmet"; for a class of problems, "assumed".
        detail: The constant, or the counterexample.
    """

    basis: str
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.basis != "unmet"


def proved_if(true: Any, detail: str, otherwise: str) -> Support:
    """A property that is plain to see."""
    return Support("proved", detail) if true else Support("unmet", otherwise)


def on_all_of_space(problem: Problem) -> Problem:
    """The problem without its domain."""
    return problem if problem.domain.is_whole_space else problem.on(sets.Whole())


def convex(problem: Problem, key: Array) -> Support:
    """Whether every loss is convex on the domain."""
    known = problem.evidence
    if known.convex:
        return Support("proved")
    if (linear := problem.source.linear) and not linear.loss.convex:
        return Support("unmet", known.obstacle or "")
    finding = _search(checks.convex, problem, key)
    if finding.found:
        return Support("unmet", str(finding))
    if "convex" in known.declared:
        return Support("declared", f"counterexample: {finding}")
    return Support("sampled", f"counterexample: {finding}; no proof: {known.obstacle}")


def slopes(problem: Problem) -> Support:
    """Whether the slopes that certificates take are subgradients, given that the risk is convex."""
    found = problem.survey
    # A proof of convexity vouches for the gradients that it stops, but not for a custom rule.
    if found.is_readable or (problem.evidence.convex and not found.custom_rule):
        return Support("proved")
    source = (
        f"the custom derivative at {found.custom_rule}" if found.custom_rule else "the gradient"
    )
    if spot_checks.refutes_slopes(problem):
        return Support("unmet", f"{source} is not a subgradient of the loss")
    return Support("declared", f"no counterexample to {source}")


def custom_rule(problem: Problem, key: Array) -> Support:
    """Whether the author's own derivative, which the methods take, is a subgradient."""
    line = problem.source.loss_survey.custom_rule
    if spot_checks.breaks_a_tangent(problem, spot_checks.suspect_rows(problem, key), key):
        return Support("unmet", f"the rule at {line} is not a subgradient of the loss")
    return Support("declared", f"no counterexample to the rule at {line}")


def exact_risk(problem: Problem, key: Array) -> Support:
    """Whether a sampler's declared risk agrees with its draws, as far as the loss's range tells."""
    low, high = map(float, problem.loss_range)
    risks, samples = map(np.asarray, spot_checks.risks_and_losses(problem, key))
    for declared, losses in zip(risks, samples, strict=True):
        if not np.isfinite(losses).all():
            continue
        lower, upper = intervals.mean_limits(losses.astype(float), low, high, 1e-9)
        slack = epsilon(problem.w0) ** 0.5 * abs(declared)
        if not lower - slack <= declared <= upper + slack:
            found = f"it is {declared:.4g} at a point where the mean loss is {losses.mean():.4g}"
            return Support("unmet", f"declared, but {found}")
    return Support("declared", "no draws contradict it")


def constant(problem: Problem, name: str, key: Array, *, everywhere: bool = False) -> Support:
    """Whether the problem's constant of this name is usable, on the domain or on all of space."""
    value = float(getattr(problem, name))
    symbol = _SYMBOLS[name]
    is_usable = value > 0 if name == "strong_convexity" else math.isfinite(value)
    if not is_usable:
        why = f" ({problem.evidence.obstacle})" if problem.evidence.obstacle else ""
        return Support("unmet", f"no {symbol} could be derived{why}; if one is known, pass {name}=")
    detail = f"{symbol} = {value:.6g}"
    problem = on_all_of_space(problem) if everywhere else problem
    if name not in problem.evidence.declared:
        holds = float(getattr(problem, name)) <= value * (1 + 1e-6)
        return proved_if(holds, detail, f"{detail} is proved on the domain only")
    finding = _search(functools.partial(_SEARCHES[name], value), problem, key)
    if finding.found:
        return Support("unmet", f"declared, but {finding}")
    return Support("declared", f"{detail}; counterexample: {finding}")


def declared(problem: Problem, name: str, key: Array, *, everywhere: bool = False) -> Support:
    """`constant` for what the user declared; anything else has nothing to refute."""
    if name not in problem.evidence.declared or not getattr(problem, name):
        return Support("proved")
    if name != "loss_range":
        return constant(problem, name, key, everywhere=everywhere)
    low, high = problem.loss_range
    suspects = spot_checks.suspect_rows(problem, key)
    values = np.asarray(spot_checks.losses_at_random(problem, suspects, key))
    slack = 8 * np.finfo(values.dtype).eps * np.abs(values)
    outside = (values < low - slack) | (values > high + slack)
    interval = f"[{low:g}, {high:g}]"
    if outside.any():
        return Support("unmet", f"declared {interval}, but a loss is {values[outside][0]:g}")
    return Support("declared", f"{interval}; no loss outside it in {len(values):,} tries")


def variance(problem: Problem, key: Array) -> Support:
    """Whether the declared variance of a drawn subgradient stands, on the domain."""
    declared = float(problem.constants.noise) ** 2
    search = _variance_of_rows if problem.size else _variance_of_draws
    finding = search(problem, declared, key)
    if finding.found:
        return Support("unmet", f"declared, but {finding}")
    return Support("declared", f"variance = {declared:.6g}; counterexample: {finding}")


def _variance_of_draws(problem: Problem, declared: float, key: Array) -> checks.Finding:
    estimator = functools.partial(spot_checks.drawn_gradient, problem)
    return checks.variance(estimator, declared, problem.start, key=key, domain=problem.domain)


def _variance_of_rows(problem: Problem, declared: float, key: Array) -> checks.Finding:
    """Computed over all rows, since draws would miss one that is rare and extreme."""
    with float64():
        means, variances = map(np.asarray, spot_checks.noise_at_random(problem.widened(), key))
    noises = np.sqrt(variances)
    rounding = ULPS * epsilon(problem.w0) * (means + noises)  # Of the data, as they are stored.
    tries = int(np.isfinite(noises).sum())
    too_large = variances[noises > math.sqrt(declared * SLACK) + rounding]
    if not too_large.size:
        return none_found(tries)
    witness = {"variance": float(too_large.max())}
    return checks.Finding(True, witness, tries, reason=f"variance above {declared:g}")


def _search(check: Any, problem: Problem, key: Array) -> checks.Finding:
    suspects = spot_checks.suspect_rows(problem, key)
    draw = functools.partial(spot_checks.draw_example, problem, suspects)
    return check(problem.pointwise, problem.start, key=key, domain=problem.domain, draw=draw)


_SYMBOLS = {"lipschitz": "rho", "smoothness": "beta", "strong_convexity": "mu"}

_SEARCHES: dict[str, Any] = {
    "lipschitz": lambda value, f, w, **options: checks.lipschitz(f, value, w, **options),
    "smoothness": lambda value, f, w, **options: checks.smooth(f, value, w, **options),
    "strong_convexity": lambda value, f, w, **options: checks.convex(
        f, w, strength=value, **options
    ),
}
