"""Turning constraints into objectives, and objectives into constraints."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxconvex.maths.penalties import Indicator
from jaxconvex.maths.sets import ConvexSet
from jaxconvex.maths.trees import PyTree

__all__ = ["epigraph", "indicator", "sublevel"]


def indicator(region: ConvexSet) -> Indicator:
    """The function that is 0 on the set and infinite off it, to pass as a `penalty`."""
    return Indicator(region)


def sublevel(f: Callable[[PyTree], Array], level: Any) -> Callable[[PyTree], Array]:
    """The constraint f(w) <= level."""
    return lambda w: f(w) - level


def epigraph(f: Callable[[PyTree], Array]) -> Callable[[tuple[PyTree, Array]], Array]:
    """The constraint f(w) <= t on pairs (w, t). Minimising t under it minimises f."""
    return lambda pair: f(pair[0]) - pair[1]
