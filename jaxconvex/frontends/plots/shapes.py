"""The shape of a loss, the path of a run in the plane, and a separating line."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Polygon

from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.frontends.plots import style
from jaxconvex.frontends.plots.style import Legend
from jaxconvex.methods.ellipsoid import EllipsoidState
from jaxconvex.problems import losses as known
from jaxconvex.problems.problem import Problem
from jaxconvex.running.solution import History, Solution

_SURROGATES = (known.zero_one, known.hinge, known.logistic2, known.exponential, known.squared_hinge)
_ELLIPSES = 12


def losses(
    curves: Iterable[known.Loss] | Mapping[str, Callable[..., Any]] = _SURROGATES,
    *,
    span: Sequence[float] = (-2.0, 3.0),
    ax: Axes | None = None,
) -> Axes:
    """Losses against the score, when the label is 1.

    Args:
        curves: Losses, or a dictionary of named functions `(score, y)`. By default they are the
            zero-one loss and four of its surrogates.
        span: The least and the largest score.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> ax = jc.plots.losses([jc.losses.hinge], span=(-1, 2), ax=Figure().subplots())
    >>> float(ax.lines[0].get_ydata()[0])
    2.0
    """
    named = curves if isinstance(curves, Mapping) else {loss.name: loss for loss in curves}
    if not named:
        raise ValueError("curves is empty")
    low, high = (arguments.number("span", end) for end in span)
    scores = np.linspace(low, high, 501)
    labels = np.ones_like(scores)
    values = {name: np.asarray(loss(scores, labels)) for name, loss in named.items()}

    ax = style.axes(ax)
    legend = {name: ax.plot(scores, value)[0] for name, value in values.items()}
    top = _top(values.values())
    ax.set(xlabel="score, for the label 1", xlim=(low, high))
    ax.set(ylabel="loss", ylim=(-top / 40, top))
    return style.with_legend(ax, legend)


def _top(curves: Iterable[np.ndarray]) -> float:
    """The steepest losses leave the frame, so that they do not flatten the others."""
    peaks = [curve[np.isfinite(curve)].max(initial=0) for curve in curves]
    highest = max(peaks)
    lowest = min(peaks) or highest
    return 1.1 * min(highest, 4 * lowest) or 1.0


def path(f: Problem | Callable[[Any], Any], solution: Solution, *, ax: Axes | None = None) -> Axes:
    """The iterates of a run over the contours of a function of two entries.

    The ellipsoid method's first ellipses are drawn too.

    Args:
        f: The function, or a problem for its risk.
        solution: One run, made with `record_every`.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> def bowl(w):
    ...     return w @ w
    >>> run = jc.minimize(bowl, jnp.ones(2), jc.gd(0.25), steps=2, record_every=1)
    >>> jc.plots.path(bowl, run, ax=Figure().subplots()).lines[0].get_xydata().tolist()
    [[0.5, 0.5], [0.25, 0.25]]
    """
    if solution.history is None:
        raise ValueError("this solution has no history: run it with record_every=1")
    if np.ndim(solution.value):
        raise ValueError("path draws one run, but this solution holds a batch of them")
    answer = np.asarray(flat(solution.w))
    if answer.size != 2:
        raise ValueError(f"path needs a w with two entries, got {answer.size}")
    points, ellipses = iterates(solution.history)
    everything = np.vstack([points, *ellipses, answer])
    if not np.isfinite(everything).all():
        raise ValueError("this run diverged, so its iterates cannot be drawn: shrink the step")

    ax = contours(ax, f.risk if isinstance(f, Problem) else f, everything, like=solution.w)
    legend = Legend()
    if ellipses:
        legend["ellipses"] = ax.add_collection(LineCollection(ellipses, color="C1", lw=0.8))
    (legend["iterates"],) = ax.plot(*points.T, ".-", color="C0", linewidth=1)
    (legend["answer"],) = ax.plot(*answer, "*", color="C3", markersize=12)
    return style.with_legend(ax, legend)


def contours(ax: Axes | None, f: Callable[[Any], Any], around: np.ndarray, like: PyTree) -> Axes:
    """Level lines of f, in a frame around some points of the plane."""
    grid = _grid_around(around)
    heights = _heights(f, grid, like)
    ax = style.axes(ax)
    if heights.count() and heights.min() < heights.max():
        shares = np.linspace(0.08, 0.98, 12) ** 2  # Closer together near the least value.
        levels = np.unique(np.quantile(heights.compressed(), shares))
        ax.contour(grid[..., 0], grid[..., 1], heights, levels, colors="0.75", linewidths=0.7)
    ax.set(aspect="equal", xlabel="first entry of w", ylabel="second entry of w")
    return ax


def iterates(history: History) -> tuple[np.ndarray, list[np.ndarray]]:
    """The recorded points, and the outlines of any ellipses around the first of them."""
    state = history.method
    if not isinstance(state, EllipsoidState):
        points = getattr(state, "w", history.w)
        return np.asarray(jax.vmap(flat)(points)), []
    centers = np.asarray(state.center)
    factors = np.asarray(state.factor)[:_ELLIPSES]
    angles = np.linspace(0, 2 * math.pi, 100)
    circle = np.array([np.cos(angles), np.sin(angles)])
    outlines = centers[:_ELLIPSES, None] + (factors @ circle).mT
    return centers, list(outlines)


def _grid_around(points: np.ndarray) -> np.ndarray:
    """Points of the plane along the last axis."""
    low, high = points.min(axis=0), points.max(axis=0)
    room = 0.1 * ((high - low).max() or 1.0)
    across, up = np.linspace(low - room, high + room, 120).T
    return np.stack(np.meshgrid(across, up), axis=-1)


def _heights(f: Callable[[Any], Any], grid: np.ndarray, like: PyTree) -> np.ma.MaskedArray:
    entries, restore = ravel(like)
    along_a_row = jax.vmap(lambda point: f(restore(point)))
    return np.ma.masked_invalid(jax.lax.map(along_a_row, grid.astype(entries.dtype)))


def separator(x: Any, y: Any, w: Any, *, ax: Axes | None = None) -> Axes:
    """Labelled points in the plane, the line <w, x> = 0, and its margin or its mistakes.

    Args:
        x: The points, of shape (n, 2).
        y: Their labels, -1 or +1.
        w: The weights. A third entry is an intercept, and the margin is then the distance in the
            plane.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> ax = jc.plots.separator([[-2, 0], [3, 1]], [-1, 1], [1, 0], ax=Figure().subplots())
    >>> ax.get_legend().get_texts()[-1].get_text()
    'margin 2'
    """
    x = np.asarray(x, float)
    y = np.asarray(y)
    w = np.asarray(w, float)
    if x.shape[1:] != (2,) or y.shape != x.shape[:1] or w.shape not in ((2,), (3,)):
        shapes = f"{x.shape}, {y.shape} and {w.shape}"
        raise ValueError(f"x, y and w must have shapes (n, 2), (n,) and (2,) or (3,), got {shapes}")
    arguments.finite("x", x)
    arguments.finite("w", w)
    known.perceptron.check_labels(y)
    length = math.hypot(*w[:2])
    if not length:
        raise ValueError("w defines no line: its first two entries are zero")
    normal = w[:2] / length
    offset = w[2:].sum() / length
    distances = y * (x @ normal + offset)

    ax = style.axes(ax)
    legend = Legend()
    for label, marker, colour in ((1, "+", "C0"), (-1, "_", "C1")):
        legend[f"y = {label}"] = ax.scatter(*x[y == label].T, marker=marker, color=colour)
    middle = x.mean(axis=0)
    foot = middle - (middle @ normal + offset) * normal
    extent = np.ptp(x, axis=0).max() or 1.0
    tangent = extent * np.array([-normal[1], normal[0]])
    legend["separator"] = ax.axline(tuple(foot), tuple(foot + tangent / 100), color="k")
    margin = distances.min()
    if margin > 0:
        far = 100 * tangent
        wide = margin * normal
        corners = foot + np.array([far + wide, far - wide, -far - wide, wide - far])
        legend[f"margin {margin:.3g}"] = ax.add_artist(Polygon(corners, fc="0.88", zorder=0))
    else:
        across, up = x[distances <= 0].T
        legend[f"{len(across)} wrong"] = ax.scatter(across, up, s=90, fc="none", ec="red")
    ax.set_aspect("equal", adjustable="datalim")
    return style.with_legend(ax, legend)
