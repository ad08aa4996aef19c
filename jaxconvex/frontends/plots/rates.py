"""A bound for every T, against the worst cases at single horizons."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from jaxconvex.frontends.plots import style
from jaxconvex.frontends.plots.style import Legend
from jaxconvex.verdicts.rates import Rate
from jaxconvex.verdicts.worst import WorstCase

_LONGEST = 100
"""How far a rate is drawn where there is no worst case to go by."""


def rate(
    rate: Rate, worst: Iterable[WorstCase] = (), *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """A proved rate as a dashed line, with a mark for each worst case at a single horizon.

    The gap between them is what the rate loses. A whisker rises from what an instance attains to
    what is proved at that horizon. A linear rate gets a linear axis of steps, so it is straight.

    Args:
        rate: From `jc.rate`.
        worst: From `worst_case`, for the same method, class and quantity.
        label: Its name in the legend, which tells rates on the same axes apart.
        ax: Where to draw; by default a new pyplot figure.

    >>> from matplotlib.figure import Figure
    >>> method, family = jc.gd(1.0, output="last"), jc.ProblemClass(B=1.0, beta=1.0)
    >>> rate = jc.rate(method, family, key=jax.random.key(0))
    >>> worst = jc.worst_case(method, family, steps=2, key=jax.random.key(0))
    >>> jc.plots.rate(rate, [worst], ax=Figure().subplots()).get_ylabel()
    'excess risk'
    """
    cases = _checked(rate, worst)
    horizons = np.array([case.steps for case in cases])
    lower, upper = (np.array([getattr(case, end) for case in cases]) for end in ("lower", "upper"))
    longest = max(horizons.max(), 2) if cases else _LONGEST
    steps = np.unique([*np.geomspace(1, longest, 60).round().astype(int), *horizons])
    bound = np.array([rate.upper(T) for T in steps])

    ax = style.axes(ax)
    is_first = style.series_count(ax) == 0
    has_linear_steps = rate.factor.upper < 1 if is_first else ax.get_xscale() == "linear"
    ax.set_xscale("log")
    style.log_frame(ax, steps, np.concatenate([bound, lower, upper]))
    if has_linear_steps:
        ax.set(xscale="linear", xlim=(0.1, ax.get_xlim()[1] / 1.25))

    colour, marker = style.next_look(ax)
    suffix = "" if label is None else f", {label}"
    legend = Legend()
    (legend[f"{rate.proof.rounded()}{suffix}"],) = ax.plot(  # type: ignore[union-attr]
        steps, style.on_log_axis(bound), "--", color=colour, gid=style.SERIES
    )
    if cases:
        (legend[f"worst case{suffix}"],) = ax.plot(
            horizons, style.on_log_axis(lower), marker, markersize=4, color=colour
        )
        bottom, top = map(style.past_the_frame, (lower, upper))
        ax.vlines(horizons, bottom, top, color=colour, linewidth=0.8, linestyle=":")
    ax.set_xlabel("steps")
    ax.set_ylabel(rate.quantity, parse_math=False)
    ax.grid(alpha=0.25)
    return style.with_legend(ax, legend)


def _checked(rate: Rate, worst: Iterable[WorstCase]) -> list[WorstCase]:
    if not isinstance(rate, Rate):
        raise TypeError(f"rate must come from jc.rate, got {type(rate).__name__}")
    if rate.proof is None:
        raise ValueError(f"no rate was proved, so there is nothing to plot: {rate.reason}")
    cases: list[WorstCase] = [worst] if isinstance(worst, WorstCase) else list(worst)
    for case in cases:
        if not isinstance(case, WorstCase):
            raise TypeError(f"worst must be a list from worst_case, got a {type(case).__name__}")
        if (case.family, case.quantity) != (rate.family, rate.quantity):
            raise ValueError(
                f"the rate is of the {rate.quantity} on {rate.family}, but a worst case is of the "
                f"{case.quantity} on {case.family}"
            )
    return cases
