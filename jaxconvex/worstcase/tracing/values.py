"""What the reader of a step holds for each array.

It is the same on all problems of the class (`Fixed`), or a combination of the unknown vectors
(`Combined`), or else the `Obstacle` that made it neither.
"""

import dataclasses

import numpy as np

from jaxconvex.core.units import PURE, PhysicalUnits
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.tracing.dimensions import COMPARISONS

_NEAR_TIE = 1e-5
"""Numbers that differ by a smaller part may be put in either order by rounding."""


@dataclasses.dataclass(frozen=True, eq=False)
class Fixed:
    """An array that is the same on every problem of the class.

    Attributes:
        as_run: In the user's precision. Comparisons and roundings are made of this.
        precise: The same in float64, given those decisions.
        sources: The units of the constants that it was computed from.
        is_literal: Whether the compiler knows it, since it comes from no argument.
    """

    as_run: np.ndarray
    precise: np.ndarray
    units: PhysicalUnits | None = PURE
    sources: frozenset[PhysicalUnits] = frozenset()
    is_literal: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Combined:
    """An array whose last axis holds coefficients on the unknowns, and then a constant term."""

    precise: np.ndarray
    units: PhysicalUnits | None


Value = Fixed | Combined | Obstacle


def counter(count: int) -> Fixed:
    """The step's number or the horizon, as a run is given it."""
    return Fixed(np.array(count, np.int32), np.array(count, np.int32))


def may_hinge_on_rounding(name: str, values: list[Fixed]) -> bool:
    """Whether a comparison, or a rounding to a whole number, is all but a tie."""
    first = values[0].precise
    if name in COMPARISONS:
        other = values[1].precise
    elif name in ("floor", "ceil", "round", "convert_element_type"):
        other = np.round(2 * first) / 2
    else:
        return name not in ("sign", "is_finite")
    is_ordinary = np.isfinite(first) & (first != 0)
    return bool(np.any(is_ordinary & np.isclose(first, other, rtol=_NEAR_TIE, atol=0)))


def chosen_case(values: list[Value]) -> Value | None:
    """The case that a `select_n` takes, if it takes the same one everywhere."""
    which, *cases = values
    if not isinstance(which, Fixed) or len(taken := np.unique(which.as_run)) != 1:
        return None
    return cases[int(taken[0])] if 0 <= taken[0] < len(cases) else None


def row_of(value: Value, index: int) -> Value:
    """One entry along the first axis."""
    if isinstance(value, Obstacle):
        return value
    if isinstance(value, Combined):
        return Combined(value.precise[index], value.units)
    return Fixed(value.as_run[index, ...], value.precise[index, ...], value.units, value.sources)
