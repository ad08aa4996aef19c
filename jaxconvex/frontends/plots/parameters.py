"""The worst case about a tuned method, over one or two of its parameters."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.ticker import MaxNLocator

from jaxconvex.core import arguments
from jaxconvex.core.progress import progress
from jaxconvex.frontends.plots import style
from jaxconvex.verdicts.tune import Tuned
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.value_function import numbers_of, with_numbers

_POINTS = {1: 61, 2: 17}
"""Along each axis, for so many axes."""

_CEILING = 30
"""Contours end at this multiple of the best value, since a method that diverges has no limit."""


def tuning(
    best: Tuned,
    over: str | Sequence[str] | Mapping[str, tuple[float, float]] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The worst case over one parameter, or its contours over two. The others stay as tuned.

    A star marks the tuned parameters. Where the method has no proof, nothing is drawn.

    Args:
        best: From `tune`.
        over: One or two of the names that `best` prints, or a dictionary from each to its range.
            By default all are drawn, from half their tuned value to one and a half times it.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> method, family = jc.gd(1.0, output="last"), jc.ProblemClass(B=1.0, beta=1.0)
    >>> best = jc.tune(method, family, steps=1, key=jax.random.key(0))
    >>> jc.plots.tuning(best, {"step": (0.5, 2.0)}, ax=Figure().subplots()).get_xlabel()
    'step'
    """
    if not isinstance(best, Tuned):
        raise TypeError(f"best must come from tune, got {type(best).__name__}")
    ranges = _ranges(best, over)
    ax = style.axes(ax)
    lines = [np.linspace(*ends, _POINTS[len(ranges)]) for ends in ranges.values()]
    values = _values(best, list(ranges), lines)
    if np.isnan(values).all():
        raise ValueError("the method has no proof anywhere in these ranges")

    least, (first, *second) = best.reached[0], ranges
    star = [best.entries()[name] for name in ranges]
    if second:
        _contours(ax, lines, values, best.goal.name)
    else:
        ax.plot(lines[0], values)
        ax.set_yscale("log" if np.nanmax(values) > _CEILING * np.nanmin(values) > 0 else "linear")
        star.append(least)
    (mark,) = ax.plot(*star, "*", color="C3", markersize=12)
    ax.set_xlabel(first, parse_math=False)
    ax.set_ylabel(second[0] if second else best.goal.name, parse_math=False)
    return style.with_legend(ax, {f"tuned: {least:.4g}": mark})


def _ranges(best: Tuned, over: Any) -> dict[str, tuple[float, float]]:
    entries = best.entries()
    names = [over] if isinstance(over, str) else list(entries if over is None else over)
    for name in names:
        arguments.choice("a name in over", name, entries)
    if len(set(names)) not in _POINTS:
        raise ValueError(f"over must name one or two of the parameters: {', '.join(entries)}")
    if isinstance(over, Mapping):
        return {name: _checked(name, over[name]) for name in names}
    units = dict(zip(entries, best.goal.units(best.method), strict=True))
    halves = {name: max(abs(entries[name]), units[name] / 10) / 2 or 1.0 for name in names}
    return {name: (entries[name] - half, entries[name] + half) for name, half in halves.items()}


def _checked(name: str, ends: Any) -> tuple[float, float]:
    if np.shape(ends) != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"the range of {name} must be two finite numbers in order, got {ends!r}")
    return float(ends[0]), float(ends[1])


def _values(best: Tuned, names: list[str], lines: list[np.ndarray]) -> np.ndarray:
    """With an axis for each name, and NaN where there is no value."""
    places = list(map(list(best.entries()).index, names))
    numbers, values = numbers_of(best.method), []
    with progress("drawing the worst case", math.prod(map(len, lines))) as report:
        for point in itertools.product(*lines):
            numbers[places] = point
            try:
                values.append(best.goal.value(with_numbers(best.method, numbers)))
            except Obstacle:
                values.append(math.nan)
            report(1)
    return np.reshape(np.where(np.isfinite(values), values, np.nan), list(map(len, lines)))


def _contours(ax: Axes, lines: list[np.ndarray], values: np.ndarray, name: str) -> None:
    """Spaced by a factor where they can be, so that those near the best are not lost."""
    low, high = np.nanmin(values), np.nanmax(values)
    if 0 < low < high:
        levels = np.geomspace(low, min(high, _CEILING * low), 13)
    else:
        levels = np.array(MaxNLocator(12).tick_values(low, high))
    norm = BoundaryNorm(levels, 256, extend="max")
    filled = ax.contourf(*lines, values.T, levels, cmap="Blues_r", norm=norm, extend="max")
    ax.figure.colorbar(filled, ax=ax, format="{x:.3g}").set_label(name, parse_math=False)
