"""The start's risk and the least risk on a class, where only their difference means anything."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


def _as_plain(operation: Callable[..., Any], *, is_reflected: bool = False) -> Any:
    def method(self: "Level", *others: Any) -> Any:
        operands = [float(self), *(float(x) if isinstance(x, Level) else x for x in others)]
        return operation(*(reversed(operands) if is_reflected else operands))

    return method


@dataclasses.dataclass(frozen=True, eq=False)
class Level:
    """constant + start * (the start's risk) + least * (the least risk).

    Sums and multiples keep that form. Where the class has a gap, a multiple of the difference
    becomes a plain number.

    Attributes:
        stand_in: Is called with it when it is put to any other use, and gives a number.
    """

    constant: float
    start: float
    least: float
    gap: float | None
    stand_in: Callable[["Level"], float]

    __array_priority__ = 1000

    @property
    def is_difference(self) -> bool:
        """Whether it stays the same when a constant is added to the risk."""
        return abs(self.start + self.least) <= 1e-15 * abs(self.start)

    def _with(self, constant: float, start: float, least: float) -> "Level | float":
        level = dataclasses.replace(self, constant=constant, start=start, least=least)
        if level.is_difference and (self.gap is not None or not start):
            return constant + start * (self.gap or 0.0)
        return level

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Level):
            return self._with(self.constant + other, self.start, self.least)
        sums = self.constant + other.constant, self.start + other.start, self.least + other.least
        return self._with(*sums)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Level):
            return float(self) * float(other)
        return self._with(self.constant * other, self.start * other, self.least * other)

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __float__(self) -> float:
        return self.stand_in(self)

    __radd__, __rmul__ = __add__, __mul__
    __rtruediv__ = _as_plain(operator.truediv, is_reflected=True)
    __pow__ = _as_plain(operator.pow)
    __rpow__ = _as_plain(operator.pow, is_reflected=True)
    __abs__ = _as_plain(abs)
    __bool__ = _as_plain(bool)
    __eq__, __ne__ = _as_plain(operator.eq), _as_plain(operator.ne)
    __lt__, __le__ = _as_plain(operator.lt), _as_plain(operator.le)
    __gt__, __ge__ = _as_plain(operator.gt), _as_plain(operator.ge)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(float(self), dtype)
