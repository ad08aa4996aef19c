"""A report's measured values against its bound."""

import dataclasses
import textwrap

import numpy as np
from matplotlib.axes import Axes

from jaxconvex.frontends.plots import rates, style
from jaxconvex.frontends.plots.style import Legend
from jaxconvex.verdicts.rates import Rate
from jaxconvex.verdicts.report import Check, Report, Verdict

_VISIBLE = 1e-4
"""Limits that differ by a smaller part would only hide the point between them."""


def excess(report: Report, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A report's measured values against its bound, on log axes.

    The band is one standard error each way, and the whiskers are the limits that decided the
    verdict. The horizontal axis is the horizon, or the step size for a sweep. For a class of
    problems the line is the worst case. Unless the class was given, all is shown as a multiple of
    the bound. For a claim that holds for every T, the rate that proves it is drawn.

    Args:
        report: From `verify`.
        label: Its name in the legend, which tells reports on the same axes apart.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> problem, key = jc.instances.huber(5), jax.random.key(0)
    >>> report = jc.verify(jc.bounds.gd_smooth, problem, steps=[1, 5], key=key)
    >>> jc.plots.excess(report, ax=Figure().subplots()).get_ylabel()
    'excess risk'
    """
    if not isinstance(report, Report):
        raise TypeError(f"report must come from verify, got {type(report).__name__}")
    if isinstance(proved := report.checks[0].worst, Rate):
        return rates.rate(proved, label=label, ax=ax)
    checks = [check for check in report.checks if check.trials]
    if not checks:
        raise ValueError(f"nothing was run, so there is nothing to plot: {report.checks[0].note}")
    quantity = report.quantity
    if "constants" in report.record:
        checks = list(map(_in_units_of_bound, checks))
        quantity = f"{quantity} / bound"
    horizons = sorted({check.steps or 0 for check in checks})
    is_sweep = len({(check.steps, check.step_size) for check in checks}) > len(horizons)
    along = "step_size" if is_sweep else "steps"
    checks.sort(key=lambda check: getattr(check, along))

    ax = style.axes(ax)
    is_shared = style.series_count(ax) > 0
    if label is None and is_shared:
        label = f"{report.claim} ({style.series_count(ax) + 1})"
    # A lower limit near zero would stretch the axis over decades that hold nothing else.
    heights = np.concatenate([_figures(checks, name) for name in ("bound", "estimate", "upper")])
    style.log_frame(ax, _figures(checks, along), heights)

    names = [] if label is None else [str(label)]
    legend = Legend()
    if is_sweep:
        for horizon in horizons:
            series = [check for check in checks if check.steps == horizon]
            legend |= _series(ax, series, along, ", ".join([*names, f"{horizon:,} steps"]))
    else:
        legend |= _series(ax, checks, along, "".join(names))

    title = textwrap.fill(f"{report.claim} ({report.kind}): {report.verdict}", 60)
    # One report's verdict would seem to speak for both.
    ax.set_title("" if is_shared else title, parse_math=False)
    ax.set_xlabel(along.replace("_", " "))
    ax.set_ylabel(quantity, parse_math=False)
    ax.grid(alpha=0.25)
    return style.with_legend(ax, legend)


def _in_units_of_bound(check: Check) -> Check:
    """Horizons may have come off worst at different constants, so only ratios can be joined."""
    names = ("bound", "estimate", "lower", "upper")
    unit = abs(check.bound or 1.0)
    return dataclasses.replace(check, **{name: getattr(check, name) / unit for name in names})


def _series(ax: Axes, checks: list[Check], along: str, name: str) -> Legend:
    """One bound and its measured values."""
    x = _figures(checks, along)
    bound = _figures(checks, "bound")
    value = _figures(checks, "estimate")
    colour, marker = style.next_look(ax)
    ink = colour if name else "black"
    suffix = f", {name}" if name else ""

    marks = style.mark_edges(ax, x, bound, ink) | style.mark_edges(ax, x, value, colour)
    (dashed,) = ax.plot(x, style.on_log_axis(bound), ".--", color=ink)
    (solid,) = ax.plot(
        x, style.on_log_axis(value), marker=marker, markersize=4, color=colour, gid=style.SERIES
    )
    measured = "worst case" if checks[0].worst else "measured"
    lines = {f"bound{suffix}": dashed, f"{measured}{suffix}": solid}
    marks |= _band(ax, checks, x, colour) | _whiskers(ax, checks, x, colour)
    return lines | marks | _rings(ax, checks, x)


def _band(ax: Axes, checks: list[Check], x: np.ndarray, colour: str) -> Legend:
    value = _figures(checks, "estimate")
    error = _figures(checks, "standard_error")
    has_error = np.isfinite(value) & np.isfinite(error) & (error > 0)
    if not has_error.any():
        return {}
    value = value[has_error]
    error = error[has_error]
    lower = style.past_the_frame(value - error)
    upper = style.past_the_frame(value + error)
    band = x[has_error], lower, upper
    if len(value) == 1:
        return {"standard error": ax.vlines(*band, color=colour, alpha=0.3, linewidth=10)}
    return {"standard error": ax.fill_between(*band, color=colour, alpha=0.3, linewidth=0)}


def _whiskers(ax: Axes, checks: list[Check], x: np.ndarray, colour: str) -> Legend:
    lower = _figures(checks, "lower")
    upper = _figures(checks, "upper")
    is_wide = upper - lower > _VISIBLE * np.abs(lower)
    if not is_wide.any():
        return {}
    x = x[is_wide]
    lower = style.past_the_frame(lower[is_wide])
    upper = style.past_the_frame(upper[is_wide])
    ax.vlines(x, lower, upper, color=colour, linewidth=0.8, linestyle=":")
    caps = ax.scatter([*x, *x], [*lower, *upper], s=120, marker="_", color=colour)
    kind = "approximate" if any(check.approximate for check in checks) else "guaranteed"
    return {f"{kind} limits": caps}


def _rings(ax: Axes, checks: list[Check], x: np.ndarray) -> Legend:
    is_violated = np.array([check.verdict == Verdict.VIOLATED for check in checks])
    return style.ring_violations(ax, x[is_violated], _figures(checks, "estimate")[is_violated])


def _figures(checks: list[Check], name: str) -> np.ndarray:
    """One field of each check, with NaN for None."""
    return np.array([getattr(check, name) for check in checks], float)
