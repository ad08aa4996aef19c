"""The bound that the command line names, and the linear problem on which it is checked."""

import argparse
import inspect

import numpy as np

from jaxconvex.claims import bounds, hypotheses
from jaxconvex.claims.bound import Bound
from jaxconvex.core import arguments
from jaxconvex.maths import sets
from jaxconvex.problems import losses
from jaxconvex.verdicts.report import Report

_BOUNDS = [name for name in bounds.__all__ if isinstance(getattr(bounds, name), Bound)]

_RADIUS = 5.0

_ADVICE = {
    "Lipschitz everywhere": "--loss hinge and no --l2",
    "smooth": "--loss logistic or --loss squared",
    "smooth everywhere": "--loss logistic or --loss squared",
    "smooth risk": "--loss logistic or --loss squared",
    "strongly convex": "--l2 0.01",
    "strongly convex risk": "--l2 0.01",
    "minimiser within reach": "--l2 0.01",
    "linear classification": "--loss hinge",
}
"""For an unmet hypothesis, the options with which it would be met."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that state the claim and the problem."""
    add = parser.add_argument
    add(
        "--bound",
        choices=_BOUNDS,
        default="sgd_lipschitz",
        metavar="NAME",
        help=f"{', '.join(_BOUNDS)} (default: sgd_lipschitz)",
    )
    add(
        "--loss",
        choices=list(losses.BY_NAME),
        default="hinge",
        metavar="NAME",
        help=f"{', '.join(losses.BY_NAME)} (default: hinge)",
    )
    add("--radius", type=float, help=f"B, of the ball of weights (default: {_RADIUS:g})")
    add("--l2", type=float, metavar="MU", help="add MU / 2 * norm(w)^2 to each loss")
    add("--intercept", action="store_true", help="add a column of ones")


def domain(bound: Bound, radius: float | None) -> tuple[sets.ConvexSet, str]:
    """A ball unless the bound assumes something else, and the weights that it allows, in words."""
    if hypotheses.simplex_from_centre in bound.hypotheses:
        found: tuple[sets.ConvexSet, str] = sets.Simplex(), "weights on the unit simplex"
    elif {hypotheses.unconstrained, hypotheses.classification} & set(bound.hypotheses):
        found = sets.Whole(), "any weights"
    else:
        radius = _RADIUS if radius is None else arguments.positive("--radius", radius)
        return sets.Ball(radius), f"weights of norm at most {radius:g}"
    if radius is not None:
        raise ValueError(f"--bound {bound.name} is about {found[1]}: leave out --radius")
    return found


def suggest_intercept(y: np.ndarray) -> list[str]:
    """A sentence, if a target's mean is more than half a standard deviation from 0."""
    unit = np.abs(y).max() or 1.0  # Squares of y itself may overflow.
    mean = np.mean(y / unit)
    if abs(mean) <= np.std(y / unit) / 2:
        return []
    return [f"The target is not centred (its mean is {mean * unit:.4g}): consider --intercept."]


def statement(bound: Bound) -> str:
    """The theorem in a bound's docstring, on one line."""
    text = (inspect.getdoc(bound) or "").partition(">>>")[0].partition("Args:")[0]
    return " ".join(text.replace("`", "").split())


def advice(report: Report) -> list[str]:
    """A sentence on the option that would meet an unmet hypothesis, if there is one."""
    unmet = [name for name, support in report.hypotheses.items() if not support.met]
    return [f"To meet '{name}', try {_ADVICE[name]}." for name in unmet if name in _ADVICE]
