"""The points of a sweep: every combination of some named lists of values."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Set
from typing import Any, Self

GridPoint = dict[str, Any]
"""A value for each name of a grid."""


@dataclasses.dataclass(frozen=True)
class Grid:
    """From each name to its values, which are plain data so that a file can hold them."""

    axes: dict[str, tuple[Any, ...]]

    @classmethod
    def of(cls, given: Any) -> Self:
        """A user's dictionary, checked."""
        if not isinstance(given, Mapping):
            raise TypeError(f'grid must be a dict, such as {{"d": [2, 8]}}, got {given!r}')
        if not given:
            raise ValueError("grid is empty, so there is no cell to run")
        return cls({name: _axis(name, values) for name, values in given.items()})

    @property
    def points(self) -> list[GridPoint]:
        """All of them, with the last name changing fastest."""
        combinations = itertools.product(*self.axes.values())
        return [dict(zip(self.axes, values, strict=True)) for values in combinations]

    def place_of(self, point: GridPoint) -> int:
        """Where a point stands among `points`."""
        if set(point) != set(self.axes):
            raise TypeError(f"a cell is named by {list(self.axes)}, got {list(point)}")
        place = 0
        for name, values in self.axes.items():
            place = place * len(values) + _index(name, values, plain(name, point[name]))
        return place


def label(point: GridPoint) -> str:
    """A point as the arguments of a call."""
    return ", ".join(f"{name}={value!r}" for name, value in point.items())


def text_of(value: Any) -> str:
    """A value for a table or a plot, without the last digits of a float that was computed."""
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def plain(name: str, value: Any) -> Any:
    """A value as Python's own number, text, None or tuple of those."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(plain(name, part) for part in value)
    if value is not None and type(value) not in (bool, int, float, str):
        raise TypeError(
            f"grid[{name!r}] may hold numbers, text, None and lists of those, got {value!r}: list "
            "names instead, and look them up in the cell"
        )
    if isinstance(value, float) and math.isnan(value):
        raise ValueError(f"grid[{name!r}] holds NaN")
    return value


def _axis(name: Any, given: Any) -> tuple[Any, ...]:
    if not isinstance(name, str):
        raise TypeError(f"a name in the grid must be a string, got {name!r}")
    is_scalar = not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    if is_scalar or isinstance(given, str | bytes | Set):
        raise TypeError(f"grid[{name!r}] must be a list of values, got {given!r}")
    values = tuple(plain(name, value) for value in given)
    if not values:
        raise ValueError(f"grid[{name!r}] is empty, so there is no cell to run")
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"grid[{name!r}] holds {value!r} twice")
        seen.add(value)
    return values


def _index(name: str, values: tuple[Any, ...], wanted: Any) -> int:
    """0.1 also finds a float that was computed, or stored in float32, if only one is that close."""
    if wanted in values:
        return values.index(wanted)
    close = [
        index
        for index, value in enumerate(values)
        if isinstance(value, float)
        and isinstance(wanted, int | float)
        and math.isclose(value, wanted, rel_tol=1e-6)
    ]
    if len(close) != 1:
        raise ValueError(f"no cell has {name}={wanted!r}: the grid has {list(values)}")
    return close[0]
