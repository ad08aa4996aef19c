"""Turning constraints into objectives, and objectives into constraints."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxconvex.maths.penalties import Indicator
from jaxconvex.maths.sets import ConvexSet
from jaxconvex.problems.constraints import call

__all__ = ["epigraph", "indicator", "sublevel"]


def indicator(region: ConvexSet) -> Indicator:
    """The function that is 0 on the set and infinite off it, to pass as a `penalty`.

    Args:
        region: The set.

    >>> float(jc.reductions.indicator(jc.sets.Ball(1.0))(0.5))
    0.0
    """
    return Indicator(region)


def sublevel(f: Callable[..., Array], level: Any) -> Callable[..., Array]:
    """The constraint f(w) <= level.

    Args:
        f: A convex function.
        level: The most that it may be.

    >>> jc.reductions.sublevel(abs, 2.0)(5.0)
    3.0
    """
    return lambda w, *args: call(f, w, args) - level


def epigraph(f: Callable[..., Array]) -> Callable[..., Array]:
    """The constraint f(w) <= t on pairs (w, t). Minimising t under it minimises f.

    Args:
        f: A convex function.

    >>> jc.reductions.epigraph(abs)((-5.0, 2.0))
    3.0
    """
    return lambda pair, *args: call(f, pair[0], args) - pair[1]
