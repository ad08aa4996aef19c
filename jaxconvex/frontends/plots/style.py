"""What the figures share: axes, legends whose labels stay text, and log scales."""

import math
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

Legend = dict[str, Any]
"""From a label to the artist that it names."""

SERIES = "jaxconvex series"
"""The `gid` of each measured line, by which a second call on the same axes finds the first."""

_MARKERS = "osD^vPX"


def axes(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got {type(ax).__name__}")
    return ax


def with_legend(ax: Axes, legend: Legend) -> Axes:
    """Add these entries to any legend that the axes have."""
    if (old := ax.get_legend()) is not None:
        labels = [text.get_text() for text in old.get_texts()]
        legend = dict(zip(labels, old.legend_handles, strict=True)) | legend
    box = ax.legend(legend.values(), ["label"] * len(legend), loc="best", fontsize="small")
    # Labels are set afterwards, since matplotlib would drop "_name" and typeset "$name$".
    for text, label in zip(box.get_texts(), legend, strict=True):
        text.set(text=label, parse_math=False)
    return ax


def series_count(ax: Axes) -> int:
    """How many measured lines the axes hold."""
    return sum(line.get_gid() == SERIES for line in ax.lines)


def next_look(ax: Axes) -> tuple[str, str]:
    """The colour and marker of the next measured line. The marker tells lines apart in grey."""
    count = series_count(ax)
    return f"C{count}", _MARKERS[count % len(_MARKERS)]


def on_log_axis(values: np.ndarray) -> np.ndarray:
    """With NaN, which is not drawn, for what a log axis cannot show."""
    return np.where((values > 0) & (values < math.inf), values, np.nan)


def log_frame(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Log axes around these values, and around what an earlier call has drawn."""
    y = y[np.isfinite(on_log_axis(y))].clip(1e-100, 1e100)  # Past that, ticks overflow.
    left, right = x.min() / 1.3, x.max() * 1.3
    bottom, top = (y.min() / 3, y.max() * 3) if y.size else (0.1, 10.0)
    if series_count(ax) and ax.get_xscale() == ax.get_yscale() == "log":
        left = min(left, ax.get_xlim()[0])
        right = max(right, ax.get_xlim()[1])
        bottom = min(bottom, ax.get_ylim()[0])
        top = max(top, ax.get_ylim()[1])
    ax.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top))
    _label_ticks(ax.xaxis, right / left)
    _label_ticks(ax.yaxis, top / bottom)


def _label_ticks(axis: Axis, span: float) -> None:
    """Over a short span, matplotlib's own labels are too few, or run into each other."""
    if span < 100:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def past_the_frame(values: np.ndarray) -> np.ndarray:
    """The end of a band, with what a log axis cannot show moved far beyond any frame."""
    return values.clip(1e-150, 1e150)


def mark_edges(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> Legend:
    """A triangle on the edge of the frame for each value that the vertical axis cannot show."""
    edges = {"infinite": (y == math.inf, 1.0, "^")}
    if ax.get_yscale() == "log":
        edges["zero or less"] = (y <= 0, 0.0, "v")
    legend = Legend()
    for label, (is_off, height, marker) in edges.items():
        if is_off.any():
            heights = np.full(is_off.sum(), height)
            on_edge = ax.get_xaxis_transform()
            (legend[label],) = ax.plot(
                x[is_off], heights, marker, color=colour, transform=on_edge, clip_on=False
            )
    return legend


def shown(ax: Axes, values: np.ndarray) -> np.ndarray:
    """With NaN, which is not drawn, for what the vertical axis cannot show."""
    if ax.get_yscale() == "log":
        return on_log_axis(values)
    return np.where(np.isfinite(values), values, np.nan)


def shown_band(ax: Axes, ends: np.ndarray) -> np.ndarray:
    """The same for the ends of a band, which on a log axis run out of the frame instead."""
    return past_the_frame(ends) if ax.get_yscale() == "log" else shown(ax, ends)


def ring_violations(ax: Axes, x: np.ndarray, y: np.ndarray) -> Legend:
    """A red ring round each of these points, or on the edge of the frame if it lies beyond."""
    if not len(x):
        return {}
    rings = ax.scatter(x, y.clip(*ax.get_ylim()), s=160, fc="none", ec="red", clip_on=False)
    return {"violated": rings}
