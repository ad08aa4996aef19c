"""Between floats and fractions: which fraction a float stands for, and the way back."""

import functools
import math
from fractions import Fraction
from typing import Any

_MOST_DENOMINATOR, _SAME = 10_000, 1e-14


@functools.lru_cache(maxsize=4096)
def fraction(number: float) -> Fraction:
    """At one horizon: a simple fraction if one is very near, or else its first 15 digits."""
    simple = Fraction(number).limit_denominator(_MOST_DENOMINATOR)
    return simple if math.isclose(simple, number, rel_tol=_SAME) else Fraction(f"{number:.15g}")


def simplest(low: Fraction, high: Fraction) -> Fraction:
    """The fraction in a closed interval that has the least denominator, and is nearest to 0."""
    if low <= 0 <= high:
        return Fraction(0)
    if high < 0:
        return -simplest(-high, -low)
    whole = math.floor(low)
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    return whole + 1 / simplest(1 / (high - whole), 1 / (low - whole))


def simplest_near(number: float, relative: float = 1e-15, absolute: float = 0.0) -> Fraction:
    """The simplest fraction that is this close. By default, that is within a few roundings."""
    centre = Fraction(number)
    room = max(abs(centre) * Fraction(relative), Fraction(absolute))
    return simplest(centre - room, centre + room)


def rounded_up(exact: Any) -> float:
    """The least float that is not under a fraction, or one of SymPy's numbers."""
    nearest = float(exact)
    return nearest if nearest >= exact else math.nextafter(nearest, math.inf)
