"""The worst problem of a class, where it has one or two dimensions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes

from jaxconvex.frontends.plots import shapes, style
from jaxconvex.frontends.plots.style import Legend
from jaxconvex.methods.custom import as_method
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import learn
from jaxconvex.verdicts.worst import WorstCase

_LOOKS: dict[str, dict[str, Any]] = {
    "iterates": {"marker": ".", "color": "C0", "linewidth": 1},
    "start": {"marker": "o", "color": "C0", "linestyle": ""},
    "answer": {"marker": "*", "color": "C3", "linestyle": "", "markersize": 12},
    "minimiser": {"marker": "x", "color": "black", "linestyle": ""},
}


def instance(worst: WorstCase, method: Any = None, *, ax: Axes | None = None) -> Axes:
    """The risk of `worst.problem` on its domain: a graph in one dimension, or contours in two.

    Args:
        worst: From `worst_case`, or `report.checks[i].worst`.
        method: If given, one run of it is drawn too.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> method, family = jc.gd(1.0, output="last"), jc.ProblemClass(B=1.0, beta=1.0)
    >>> worst = jc.worst_case(method, family, steps=2, key=jax.random.key(0))
    >>> jc.plots.instance(worst, method, ax=Figure().subplots()).get_ylabel()
    'risk'
    """
    if not isinstance(worst, WorstCase):
        raise TypeError(f"worst must come from worst_case, got {type(worst).__name__}")
    problem = worst.problem
    if problem is None:
        raise ValueError("no problem of this class is known, so there is none to draw")
    dimension = problem.w0.size
    if dimension > 2:
        raise ValueError(f"only one or two dimensions can be drawn; this instance has {dimension}")
    marked = _points(worst, problem, method)
    everything = np.vstack(list(marked.values()))
    if not np.isfinite(everything).all():
        raise ValueError("this run diverged, so its iterates cannot be drawn")

    def on_domain(w: Any) -> jax.Array:
        return jnp.where(problem.domain.contains(w), problem.risk(w), jnp.nan)

    if dimension == 2:
        ax = shapes.contours(ax, on_domain, everything, like=problem.w0)
    else:
        risk = jax.vmap(problem.risk)
        room = 0.15 * (np.ptp(everything) or 1.0)
        line = np.linspace(everything.min(0) - room, everything.max(0) + room, 401)
        marked = {name: np.column_stack([w, risk(w)]) for name, w in marked.items()}
        ax = style.axes(ax)
        ax.plot(line, jax.vmap(on_domain)(line), color="0.6")
        ax.set(xlabel="w", ylabel="risk")
    legend = Legend()
    for name, points in marked.items():
        (legend[name],) = ax.plot(*points.T, **_LOOKS[name])
    ax.set_title(f"{worst.quantity} {worst.lower:.4g} at T = {worst.steps}")
    return style.with_legend(ax, legend)


def _points(worst: WorstCase, problem: Problem, method: Any) -> dict[str, np.ndarray]:
    """Each kind of point to mark, by rows."""
    start = np.asarray(problem.w0)[None]
    points = {"start": start, "minimiser": np.asarray(problem.minimiser)[None]}
    if method is None:
        return points
    method = as_method(method, draws=worst.family.bounds_noise)
    run = learn(problem, method, steps=worst.steps, key=jax.random.key(0), record_every=1)
    assert run.history
    iterates, _ = shapes.iterates(run.history)
    return {"iterates": np.vstack([start, iterates]), **points, "answer": np.asarray(run.w)[None]}
