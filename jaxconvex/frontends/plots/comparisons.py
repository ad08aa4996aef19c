"""The curves of a comparison."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jaxconvex.claims.bound import Bound
from jaxconvex.core import arguments
from jaxconvex.frontends.plots import style
from jaxconvex.frontends.plots.style import Legend
from jaxconvex.verdicts.comparison import Comparison, Curve

_AXIS_NAMES = {"steps": "steps", "gradients": "gradient evaluations"}

_DASHES = ("--", ":", "-.", (0, (8, 2, 1, 2, 1, 2)))

Limit = Bound | Callable[[int], float]
"""A bound, or any function of the steps."""

_EXPLOSION = 1e4
"""A curve leaves the frame at this many times the highest start, so as not to flatten the rest."""


def curves(
    result: Comparison,
    *,
    against: str = "steps",
    bound: Limit | Sequence[Limit] | Mapping[str, Limit] | None = None,
    quantiles: Sequence[float] | None = (0.1, 0.9),
    ax: Axes | None = None,
    quantile: float | None = None,
) -> Axes:
    """Each method's mean, with a band between two quantiles of its trials, on log axes.

    A quantity that is clearly negative somewhere, as regret can be, gets a linear vertical axis.

    Args:
        result: From `compare`.
        against: "steps", or "gradients" for the evaluations of a single row's gradient.
        bound: A `Bound` on the same quantity, or a function of the steps, drawn as a dashed line.
            For several, give a list, or a dictionary from their names.
        quantiles: The levels of the band's ends, or None for no band.
        ax: Where to draw; by default a new pyplot figure.
        quantile: A level, such as 0.9, to draw that quantile in place of the mean.

    >>> from matplotlib.figure import Figure
    >>> problem, key = jc.instances.huber(5), jax.random.key(0)
    >>> result = jc.compare({"gd": jc.gd(1.0, output="last")}, problem, steps=5, key=key)
    >>> ax = jc.plots.curves(result, bound=jc.bounds.gd_smooth, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['gd', 'bound: gd_smooth']
    """
    if not isinstance(result, Comparison):
        raise TypeError(f"result must come from compare, got {type(result).__name__}")
    arguments.choice("against", against, list(_AXIS_NAMES))
    if bound is not None and against != "steps":
        raise ValueError('a bound is a function of the steps, so it needs against="steps"')
    along = {name: _positions(name, curve, against) for name, curve in result.curves.items()}
    bands = _bands(result, quantiles)
    x = np.unique(np.concatenate(list(along.values())))
    limits = {label: _bound_values(each, result, x) for label, each in _labelled(bound).items()}
    lines = {name: line_of(curve, quantile) for name, curve in result.curves.items()}

    ax = style.axes(ax)
    _frame(
        ax, result, x, lines, others=[*limits.values(), *(band.ravel() for band in bands.values())]
    )
    legend, marks = Legend(), Legend()
    for name, line in lines.items():
        colour, marker = style.next_look(ax)
        if name in bands:
            ax.fill_between(along[name], *style.shown_band(ax, bands[name]), fc=colour, alpha=0.2)
        marks |= style.mark_edges(ax, along[name], line, colour)
        (legend[name],) = ax.plot(
            along[name],
            style.shown(ax, line),
            color=colour,
            marker=marker,
            markersize=3.5,
            gid=style.SERIES,
        )
    for (label, limit), dashes in zip(limits.items(), itertools.cycle(_DASHES)):
        known = np.isfinite(limit)
        marker = "" if known.all() and len(x) > 1 else "."
        (marks[label],) = ax.plot(
            x[known],
            style.shown(ax, limit[known]),
            "k",
            linestyle=dashes,
            marker=marker,
            linewidth=1.2,
        )
    if bands and quantiles is not None:
        low, high = (f"{100 * level:g}%" for level in quantiles)
        marks[f"{low} to {high} of trials"] = Patch(fc="0.5", alpha=0.3)

    ax.set_xlabel(_AXIS_NAMES[against])
    ax.set_ylabel(line_name(result.quantity, quantile), parse_math=False)
    ax.grid(alpha=0.25)
    # A method keeps its entry even if it has the name of a mark.
    marks = {label: mark for label, mark in marks.items() if label not in legend}
    return style.with_legend(ax, legend | marks)


def line_of(curve: Curve, quantile: float | None) -> np.ndarray:
    """The mean at each checkpoint, or that quantile."""
    return curve.mean if quantile is None else curve.quantile(quantile)


def line_name(quantity: str, quantile: float | None) -> str:
    """What the vertical axis is called."""
    return quantity if quantile is None else f"{quantity}, {100 * quantile:g}% quantile"


def _labelled(given: Any) -> dict[str, Limit]:
    """The bounds by their labels in the legend. Those that would share one are numbered."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return {f"bound: {name}": bound for name, bound in given.items()}
    bounds = list(given) if isinstance(given, list | tuple) else [given]
    labels = [f"bound: {each.name}" if isinstance(each, Bound) else "bound" for each in bounds]
    return {
        label if labels.count(label) == 1 else f"{label} ({place})": bound
        for place, (label, bound) in enumerate(zip(labels, bounds, strict=True), 1)
    }


def _positions(name: str, curve: Curve, against: str) -> np.ndarray:
    if against == "steps":
        return curve.steps
    if not np.isfinite(curve.gradients).all():
        raise ValueError(
            f"{name!r} takes the gradient of a sampler's whole risk, which no number of rows "
            'stands for: draw it against="steps"'
        )
    return curve.gradients


def _bands(result: Comparison, quantiles: Sequence[float] | None) -> dict[str, np.ndarray]:
    """For each method whose trials differ, the two ends of its band."""
    if quantiles is None:
        return {}
    if np.shape(quantiles) != (2,) or not 0 <= quantiles[0] < quantiles[1] <= 1:
        raise ValueError(f"quantiles must be two rising levels from 0 to 1, got {quantiles!r}")
    return {
        name: np.array([curve.quantile(level) for level in quantiles])
        for name, curve in result.curves.items()
        if len(curve.values) > 1
    }


def _bound_values(bound: Limit, result: Comparison, steps: np.ndarray) -> np.ndarray:
    if not isinstance(bound, Bound):
        if not (callable(bound) and arguments.takes(bound, 1)):
            raise TypeError(f"bound must be a Bound or a function of the steps, got {bound!r}")
        return np.array([bound(T) for T in steps.tolist()], float)
    if bound.quantity.name != result.quantity:
        raise ValueError(
            f"{bound.name} limits the {bound.quantity.name}, but the curves show the "
            f"{result.quantity}: give compare the bound's quantity="
        )
    if result.problem is None:
        raise ValueError(
            "a stored comparison has no problem to take the bound's constants from: pass a "
            "function, such as bound=lambda T: claim.at(problem, T)"
        )
    constants = bound.constants_of(result.problem)
    return np.array([bound.value(constants, T) for T in steps.tolist()], float)


def _frame(
    ax: Axes,
    result: Comparison,
    x: np.ndarray,
    lines: dict[str, np.ndarray],
    others: list[np.ndarray],
) -> None:
    drawn = np.concatenate(list(lines.values()))
    finite = drawn[np.isfinite(drawn)]
    x = x[x > 0] if x.any() else np.ones(1)
    # Rounding can take a value that has reached 0 a little under it.
    if finite.min(initial=0) < -1e-5 * finite.max(initial=0):
        ax.set(xscale="log", xlim=(x.min() / 1.3, x.max() * 1.3))
        return
    heights = np.concatenate([drawn, *others])
    heights = heights[np.isfinite(heights)]
    starts = [line[0] for line in lines.values()]
    highest = max((start for start in starts if 0 < start < math.inf), default=math.inf)
    # A sum over the steps, such as regret, may rightly grow in proportion to them.
    steps = max(curve.steps[-1] / curve.steps[0] for curve in result.curves.values())
    style.log_frame(ax, x, heights.clip(max=max(_EXPLOSION, 10 * steps) * highest))
