"""The cells of a sweep, along one name of its grid."""

import collections
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxconvex.core import arguments
from jaxconvex.frontends.plots import style
from jaxconvex.frontends.plots.comparisons import line_name, line_of
from jaxconvex.frontends.plots.style import Legend
from jaxconvex.frontends.sweeps.grid import text_of
from jaxconvex.frontends.sweeps.result import CellResult, Sweep
from jaxconvex.verdicts.comparison import Comparison
from jaxconvex.verdicts.report import Report, Verdict


class _Dot(NamedTuple):
    """One figure of one cell. What it lacks is NaN.

    Attributes:
        line: What tells it from the cell's other figures at the same steps, such as a method.
        ceiling: The bound, or the proved end of a worst case.
    """

    line: str
    steps: int
    value: float
    standard_error: float = math.nan
    ceiling: float = math.nan
    is_violated: bool = False


def grid(
    study: Sweep,
    *,
    against: str | None = None,
    quantile: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each cell at its longest horizon, along one name of the grid, with a line for the rest.

    Bars are one standard error each way. A dashed line is the bound of a report, or what is proved
    of a worst case. An axis is logarithmic unless it must show 0 or less.

    Args:
        study: From `sweep`.
        against: A name of the grid, by default the first; or "steps", for all the horizons.
        quantile: For comparisons, a level such as 0.9, to draw that quantile in place of the mean.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> def cell(T):
    ...     problem, key = jc.instances.huber(5), jax.random.key(0)
    ...     return jc.verify(jc.bounds.gd_smooth, problem, steps=T, key=key)
    >>> jc.plots.grid(jc.sweep(cell, {"T": [1, 5]}), ax=Figure().subplots()).get_xlabel()
    'T'
    """
    if not isinstance(study, Sweep):
        raise TypeError(f"study must come from sweep, got {type(study).__name__}")
    against = next(iter(study.grid)) if against is None else against
    arguments.choice("against", against, dict.fromkeys([*study.grid, "steps"]))
    if quantile is not None and not isinstance(study.results[0], Comparison):
        raise ValueError("only a comparison keeps its trials, so only it has a quantile")
    quantities = {_quantity(result) for result in study.results}
    if len(quantities) > 1:
        raise ValueError(f"one axis cannot show these cells' quantities: {sorted(quantities)}")
    lines = _lines(study, against, quantile)
    dots = [dot for line in lines.values() for _, dot in line]
    if not dots:
        raise ValueError("nothing was run in any cell, so there is nothing to plot")

    ax = style.axes(ax)
    values = study.grid.get(against) or tuple(sorted({dot.steps for dot in dots}))
    positions = _frame(ax, values, np.array([[dot.value, dot.ceiling] for dot in dots]))
    legend, marks = Legend(), Legend()
    for name, line in lines.items():
        line.sort(key=lambda pair: positions[pair[0]])
        x = np.array([positions[value] for value, _ in line])
        legend[name or "measured"] = _draw(ax, x, [dot for _, dot in line], marks)
    if not all(math.isnan(dot.ceiling) for dot in dots):
        ceiling = "bound" if isinstance(study.results[0], Report) else "proved"
        marks[ceiling] = Line2D([], [], color="0.3", linestyle="--")
    ax.set_xlabel(against, parse_math=False)
    ax.set_ylabel(line_name(quantities.pop(), quantile), parse_math=False)
    ax.grid(alpha=0.25)
    marks = {label: mark for label, mark in marks.items() if label not in legend}
    return style.with_legend(ax, legend | marks)


def _quantity(result: CellResult) -> str:
    is_relative = isinstance(result, Report) and "constants" in result.record
    return f"{result.quantity} / bound" if is_relative else result.quantity


def _lines(study: Sweep, against: str, quantile: float | None) -> dict[str, list[tuple[Any, _Dot]]]:
    """For each label in the legend, its dots, each after its value along the horizontal axis."""
    lines = collections.defaultdict(list)
    others = [name for name, values in study.grid.items() if name != against and len(values) > 1]
    for point, result in study:
        dots = list(_dots(result, quantile))
        if against in point:
            by_steps = sorted(dots, key=lambda dot: dot.steps)
            longest = {dot.line: dot for dot in by_steps}
            dots = [longest[line] for line in dict.fromkeys(dot.line for dot in dots)]
        for dot in dots:
            words = [dot.line, *(f"{name}={text_of(point[name])}" for name in others)]
            lines[", ".join(filter(None, words))].append((point.get(against, dot.steps), dot))
    return lines


def _dots(result: CellResult, quantile: float | None) -> Iterator[_Dot]:
    if isinstance(result, Comparison):
        for name, curve in result.curves.items():
            errors = curve.standard_error if quantile is None else curve.steps * math.nan
            heights = line_of(curve, quantile)
            for steps, value, error in zip(curve.steps.tolist(), heights, errors, strict=True):
                yield _Dot(name, steps, value, error)
    elif isinstance(result, Report):
        has_sizes = len({check.steps for check in result.checks}) < len(result.checks)
        for check in (check for check in result.checks if check.trials):
            figures = np.array([check.estimate, check.standard_error, check.bound], float)
            if "constants" in result.record:  # Each check may be at other ones.
                figures /= abs(check.bound or 1.0)
            line = f"step size {text_of(check.step_size)}" if has_sizes else ""
            value, error, bound = figures.tolist()
            is_violated = check.verdict == Verdict.VIOLATED
            yield _Dot(line, check.steps or 0, value, error, bound, is_violated)
    else:
        yield _Dot("", result.steps, result.lower, ceiling=result.upper)


def _frame(ax: Axes, values: tuple[Any, ...], heights: np.ndarray) -> dict[Any, float]:
    """Set the scales, and give each value its place. Any but finite numbers are evenly spaced."""
    are_numbers = all(type(value) in (int, float) and math.isfinite(value) for value in values)
    x = np.array(values if are_numbers else range(len(values)), float)
    finite = heights[np.isfinite(heights)]
    # Rounding can take a value that has reached 0 a little under it.
    is_positive = finite.min(initial=0) >= -1e-5 * finite.max(initial=0)
    is_logarithmic = are_numbers and x.min() > 0
    if is_positive:
        style.log_frame(ax, x if is_logarithmic else np.ones(1), finite)
    if is_logarithmic:
        ax.set(xscale="log", xlim=(x.min() / 1.3, x.max() * 1.3))
    else:
        margin = 0.08 * np.ptp(x) or 1.0
        ax.set(xscale="linear", xlim=(x.min() - margin, x.max() + margin))
    if not are_numbers or len(values) <= 8:
        ax.set_xticks(x, list(map(text_of, values)), parse_math=False)
        ax.set_xticks([], minor=True)
    return dict(zip(values, x.tolist(), strict=True))


def _draw(ax: Axes, x: np.ndarray, dots: list[_Dot], marks: Legend) -> Line2D:
    """One line, with its bars and its ceiling. Other symbols that it uses are added to `marks`."""
    value, error, ceiling = np.array([(d.value, d.standard_error, d.ceiling) for d in dots]).T
    colour, marker = style.next_look(ax)
    marks |= style.mark_edges(ax, x, value, colour)
    (line,) = ax.plot(
        x, style.shown(ax, value), color=colour, marker=marker, markersize=4, gid=style.SERIES
    )
    if not np.isnan(ceiling).all():
        marks |= style.mark_edges(ax, x, ceiling, colour)
        ax.plot(x, style.shown(ax, ceiling), ".--", color=colour, linewidth=1)
    has_bar = np.isfinite(value) & np.isfinite(error) & (error > 0)
    ends = value[has_bar] + np.array([[-1], [1]]) * error[has_bar]
    ax.vlines(x[has_bar], *style.shown_band(ax, ends), color=colour, linewidth=1)
    is_violated = np.array([dot.is_violated for dot in dots])
    marks |= style.ring_violations(ax, x[is_violated], value[is_violated])
    return line
