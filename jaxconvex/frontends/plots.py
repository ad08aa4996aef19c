"""Figures. Each function draws on `ax`, or on a new pyplot figure, and returns the axes."""

import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Polygon

from jaxconvex.core import arguments
from jaxconvex.core.trees import flat, ravel
from jaxconvex.methods.ellipsoid import EllipsoidState
from jaxconvex.problems import losses as known
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import Solution
from jaxconvex.verdicts.report import Check, Report, Verdict

__all__ = ["excess", "losses", "path", "separator"]

_SURROGATES = (known.zero_one, known.hinge, known.logistic2, known.exponential, known.squared_hinge)
_ELLIPSES = 12

Legend = dict[str, Any]
"""From a label to the artist that it names."""


def excess(report: Report, *, ax: Axes | None = None) -> Axes:
    """The measured values and their confidence band against the bound, on log axes.

    The horizontal axis is the horizon, or the step size for a sweep. A value that a log axis
    cannot show, being infinite or not positive, is a triangle on the edge.
    """
    if not isinstance(report, Report):
        raise TypeError(f"report must come from verify, got {type(report).__name__}")
    checks = [c for c in report.checks if c.trials]
    if not checks:
        raise ValueError(f"nothing was run, so there is nothing to plot: {report.checks[0].note}")
    sweep = len({(c.steps, c.step_size) for c in checks}) > len({c.steps for c in checks})
    along = "step_size" if sweep else "steps"
    checks.sort(key=lambda c: getattr(c, along))
    # A lower limit near zero would stretch the axis over decades that hold nothing else.
    shown = _figures(checks, "bound", "estimate", "upper")
    shown = shown[(shown > 0) & (shown < math.inf)]
    limits = (shown.min() / 3, shown.max() * 3) if shown.size else (0.1, 10.0)

    ax, legend = _axes(ax), Legend()
    span = getattr(checks[0], along) / 1.3, getattr(checks[-1], along) * 1.3
    ax.set(xscale="log", yscale="log", xlim=span, ylim=limits, xlabel=along.replace("_", " "))
    for i, horizon in enumerate(sorted({c.steps or 0 for c in checks}) if sweep else [0]):
        series = [c for c in checks if not sweep or c.steps == horizon]
        legend |= _series(ax, series, along, f"C{i}", f", {horizon:,} steps" * sweep)
    title = textwrap.fill(f"{report.claim} ({report.kind}): {report.verdict}", 60)
    ax.set_title(title, parse_math=False)
    ax.set_ylabel(report.quantity, parse_math=False)
    ax.grid(alpha=0.25)
    return _with_legend(ax, legend)


def _series(ax: Axes, checks: list[Check], along: str, colour: str, suffix: str) -> Legend:
    x, bound, value, lower, upper = _figures(checks, along, "bound", "estimate", "lower", "upper")
    bottom, top = ax.get_ylim()
    ink, legend = colour if suffix else "black", Legend()

    def curve(y: np.ndarray, style: str, **options: Any) -> Any:
        for off, marker, label in ((y <= 0, "v", "zero or less"), (y == math.inf, "^", "infinite")):
            if off.any():
                edge = y[off].clip(bottom, top)
                (legend[label],) = ax.plot(x[off], edge, marker, clip_on=False, **options)
        return ax.plot(x, np.where((y > 0) & (y < math.inf), y, np.nan), style, **options)[0]

    lines = {"bound": curve(bound, ".--", color=ink), "measured": curve(value, "o-", color=colour)}
    if (wide := lower < upper).any():
        band = x[wide], lower[wide].clip(bottom, top), upper[wide].clip(bottom, top)
        label = "approximate " * any(c.approximate for c in checks) + "confidence interval"
        legend[label] = (
            ax.fill_between(*band, color=colour, alpha=0.2, linewidth=0)
            if wide.sum() > 1
            else ax.vlines(*band, color=colour, alpha=0.3, linewidth=8)
        )
    if (bad := np.array([c.verdict == Verdict.VIOLATED for c in checks])).any():
        ring = x[bad], value[bad].clip(bottom, top)
        legend["violated"] = ax.scatter(*ring, s=160, fc="none", ec="red", clip_on=False)
    return {name + suffix: line for name, line in lines.items()} | legend


def _figures(checks: list[Check], *names: str) -> np.ndarray:
    """One row for each name, with NaN for None."""
    return np.array([[getattr(c, name) for c in checks] for name in names], float)


def losses(
    curves: Iterable[known.Loss] | Mapping[str, Callable[..., Any]] = _SURROGATES,
    *,
    span: Sequence[float] = (-2.0, 3.0),
    ax: Axes | None = None,
) -> Axes:
    """Losses, or a dictionary of named functions `(score, y)`, against the score when y = 1."""
    named = curves if isinstance(curves, Mapping) else {loss.name: loss for loss in curves}
    if not named:
        raise ValueError("curves is empty")
    low, high = (arguments.number("span", end) for end in span)
    scores = np.linspace(low, high, 501)
    values = {name: np.asarray(loss(scores, np.ones_like(scores))) for name, loss in named.items()}
    ax = _axes(ax)
    legend = {name: ax.plot(scores, value)[0] for name, value in values.items()}
    # The steepest losses leave the frame, so that they do not flatten the others.
    peaks = [value[np.isfinite(value)].max(initial=0) for value in values.values()]
    top = 1.1 * min(max(peaks), 4 * (min(peaks) or max(peaks))) or 1.0
    ax.set(xlabel="score, for the label 1", ylabel="loss", xlim=(low, high), ylim=(-top / 40, top))
    return _with_legend(ax, legend)


def path(f: Problem | Callable[[Any], Any], solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The iterates of a run with `record_every`, over the contours of a function of two entries.

    `f` may be a problem, for its risk. The ellipsoid method's first ellipses are drawn too.
    """
    history = solution.history
    if history is None:
        raise ValueError("this solution has no history: run it with record_every=1")
    if np.ndim(solution.value):
        raise ValueError("path draws one run, but this solution holds a batch of them")
    answer, restore = ravel(solution.w)
    if answer.size != 2:
        raise ValueError(f"path needs a w with two entries, got {answer.size}")
    state, ellipses = history.method, np.empty((0, 0, 2))
    if isinstance(state, EllipsoidState):
        points, factors = np.asarray(state.center), np.asarray(state.factor)
        angles = np.linspace(0, 2 * math.pi, 100)
        outlines = (factors[:_ELLIPSES] @ [np.cos(angles), np.sin(angles)]).mT
        ellipses = points[:_ELLIPSES, None] + outlines
    else:
        points = np.asarray(jax.vmap(flat)(getattr(state, "w", history.w)))
    everything = np.vstack([points, *ellipses, answer])
    if not np.isfinite(everything).all():
        raise ValueError("this run diverged, so its iterates cannot be drawn: shrink the step")
    low, high = everything.min(0), everything.max(0)
    room = 0.15 * ((high - low).max() or 1.0)
    grid = np.stack(np.meshgrid(*np.linspace(low - room, high + room, 120).T), -1)

    risk = f.risk if isinstance(f, Problem) else f
    across = jax.vmap(lambda w: risk(restore(w)))
    heights = np.ma.masked_invalid(jax.lax.map(across, grid.astype(answer.dtype)))
    ax, legend = _axes(ax), Legend()
    if heights.count() and heights.min() < heights.max():
        levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.08, 0.98, 12) ** 2))
        ax.contour(*grid.transpose(2, 0, 1), heights, levels, colors="0.75", linewidths=0.7)
    if len(ellipses):
        legend["ellipses"] = ax.add_collection(LineCollection(list(ellipses), color="C1", lw=0.8))
    (legend["iterates"],) = ax.plot(*points.T, ".-", color="C0", linewidth=1)
    (legend["answer"],) = ax.plot(*np.asarray(answer), "*", color="C3", markersize=12)
    ax.set(aspect="equal", xlabel="first entry of w", ylabel="second entry of w")
    return _with_legend(ax, legend)


def separator(x: Any, y: Any, w: Any, *, ax: Axes | None = None) -> Axes:
    """Points in the plane with labels -1 and +1, the line <w, x> = 0, and its margin.

    A third entry of `w` is an intercept, and the margin is then the distance in the plane.
    """
    x, y, w = np.asarray(x, float), np.asarray(y), np.asarray(w, float)
    if x.shape[1:] != (2,) or y.shape != x.shape[:1] or w.shape not in ((2,), (3,)):
        shapes = f"{x.shape}, {y.shape} and {w.shape}"
        raise ValueError(f"x, y and w must have shapes (n, 2), (n,) and (2,) or (3,), got {shapes}")
    arguments.finite("x", x)
    arguments.finite("w", w)
    known.perceptron.check_labels(y)
    if not (length := math.hypot(*w[:2])):
        raise ValueError("w defines no line: its first two entries are zero")
    normal, offset = w[:2] / length, w[2:].sum() / length
    distances = y * (x @ normal + offset)

    ax, legend = _axes(ax), Legend()
    for label, marker, colour in ((1, "+", "C0"), (-1, "_", "C1")):
        legend[f"y = {label}"] = ax.scatter(*x[y == label].T, marker=marker, color=colour)
    foot = x.mean(0) - (x.mean(0) @ normal + offset) * normal
    tangent = np.array([-normal[1], normal[0]]) * (np.ptp(x, axis=0).max() or 1.0)
    legend["separator"] = ax.axline(tuple(foot), tuple(foot + tangent / 100), color="k")
    if (margin := distances.min()) > 0:
        far, wide = 100 * tangent, margin * normal
        corners = foot + np.array([far + wide, far - wide, -far - wide, wide - far])
        legend[f"margin {margin:.3g}"] = ax.add_artist(Polygon(corners, fc="0.88", zorder=0))
    else:
        u, v = x[distances <= 0].T
        legend[f"{len(u)} wrong"] = ax.scatter(u, v, s=90, fc="none", ec="red")
    ax.set_aspect("equal", adjustable="datalim")
    return _with_legend(ax, legend)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _with_legend(ax: Axes, legend: Legend) -> Axes:
    """Labels are set afterwards, since matplotlib would drop "_name" and typeset "$name$"."""
    box = ax.legend(legend.values(), ["label"] * len(legend), loc="best", fontsize="small")
    for text, label in zip(box.get_texts(), legend, strict=True):
        text.set(text=label, parse_math=False)
    return ax
