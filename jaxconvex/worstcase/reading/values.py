"""What the reader of a step holds for each array.

It is the same on all problems of the class (`Fixed`), or made from unknowns (`Algebraic`), or else
the `Obstacle` that made it neither.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxconvex.core.units import PURE, PhysicalUnits
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading.dimensions import COMPARISONS
from jaxconvex.worstcase.sdp.forms import Form, Number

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


class Sort(enum.Enum):
    """What the entries of an `Algebraic` array are."""

    NUMBER = "SymPy expressions in the step's number and the horizon"
    VECTOR = "`Vector`s"
    PRODUCTS = "`Form`s whose products are still to be summed over the coordinates"
    FORM = "`Form`s"
    NORM = "`Form`s that stand for their square roots"
    KEY = "paths by which random keys were derived"


@dataclasses.dataclass(frozen=True, eq=False)
class Algebraic:
    """An array of objects. One entry stands for all the coordinates of the weights."""

    entries: np.ndarray
    sort: Sort
    units: PhysicalUnits | None = PURE

    @classmethod
    def filled(
        cls, entry: Any, sort: Sort, units: PhysicalUnits | None = PURE, axes: int = 0
    ) -> "Algebraic":
        """With one entry."""
        entries = np.empty((1,) * axes, object)
        entries.fill(entry)
        return cls(entries, sort, units)


Value = Fixed | Algebraic | Obstacle


def is_a(sort: Sort, value: Any) -> bool:
    """Whether a value is an array of this sort."""
    return isinstance(value, Algebraic) and value.sort == sort


def form_of(value: Value, number: Callable[[float], Number]) -> Form:
    """A function's one result. Raises `Obstacle` unless it is linear in values and products."""
    if isinstance(value, Obstacle):
        raise Obstacle(str(value))
    if isinstance(value, Fixed):
        if not np.isfinite(value.precise):
            raise Obstacle("it is not finite")
        return Form.of(number(float(value.precise)))
    if value.sort not in (Sort.FORM, Sort.NUMBER):
        raise Obstacle("it is a norm, and only a squared one is linear in inner products")
    return Form.of(value.entries.item())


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
        return Obstacle(str(value))
    if isinstance(value, Algebraic):
        return dataclasses.replace(value, entries=value.entries[index, ...])
    return Fixed(value.as_run[index, ...], value.precise[index, ...], value.units, value.sources)
