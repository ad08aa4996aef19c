"""Local minima, from several starts, of a costly function that has kinks.

Each start descends on a blurred function, and the best go on with ever less blur. With derivatives,
a descent is BFGS with a weak Wolfe line search, which copes with any kinks that remain (Lewis and
Overton). Without them it is Nelder and Mead's method. Both work on the logarithm of the value.
"""

import collections
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray, float], tuple[float, np.ndarray | None]]
"""From a point and a blur to the value, and the derivative or None. Off its domain it is infinite.

The derivative has an entry for each coordinate whose unit is not 0.
It may round off its kinks by the part `blur` of its value, or may ignore that.
"""

_Heights = Callable[[np.ndarray], tuple[float, np.ndarray | None]]

_FEWEST_STARTS, _MOST_STARTS = 3, 14

_FEW_COORDINATES = 6
"""With more, starts explore ever less for their cost, so they get fewer evaluations."""

_FIRST_BLURS = (0.2, 0.02)

_LATER_BLURS = ((2e-3, 2), (1e-4, 1), (1e-5, 1))
"""Each with how many of the best descents go on to it."""

_SPREAD = 0.45
"""That of the logarithm of each coordinate of a start."""

_MOST_STEPS, _MOST_TRIALS = 200, 14

_TINY = 1e-100


class LocalMinimum(NamedTuple):
    value: float
    point: np.ndarray


def local_minima(
    objective: Objective,
    start: np.ndarray,
    units: np.ndarray,
    rng: np.random.Generator,
    evaluations: int,
    report: Callable[[float], None] = lambda part: None,
) -> list[LocalMinimum]:
    """What each start led to, the least first. That one is no worse than `start`.

    Args:
        start: The first. The others are drawn about it, once it is as long as the best so far.
        units: For each coordinate, a change that matters. One with 0 is left as it is.
        evaluations: Past the fewest starts, none is made once the function was asked this often.
        report: Is told of each part of the work that is done.
    """
    scaled = _Scaled(objective, start, units)
    descents = [_Descending(scaled, scaled.start)]
    budget = evaluations * min(1, _FEW_COORDINATES / len(scaled.start))
    most_starts = min(1 + 3 * len(scaled.start), _MOST_STARTS)
    while True:
        asked = scaled.evaluations
        descents[-1].descend(*_FIRST_BLURS)
        descents.sort(key=lambda descent: descent.height)
        report(0.8 * max(1 / most_starts, (scaled.evaluations - asked) / budget))
        is_spent = len(descents) >= _FEWEST_STARTS and scaled.evaluations >= budget
        if is_spent or len(descents) == most_starts:
            break
        descents.append(_Descending(scaled, _drawn(scaled.start, descents[0].at, rng)))

    for blur, count in _LATER_BLURS:
        for descent in descents[:count]:
            descent.descend(blur)
        descents.sort(key=lambda descent: descent.height)
        report(0.2 / len(_LATER_BLURS))
    return [LocalMinimum(math.sinh(one.height) * _TINY, scaled.point(one.at)) for one in descents]


def _drawn(given: np.ndarray, best: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A start. Drawn about the best point itself, it would mostly fall back into its hollow.

    Each coordinate has the sign of the best, and one that is near 0 moves by a part of its unit.
    """
    middle = given * np.linalg.norm(best) / np.linalg.norm(given) if given.any() else best
    sizes = np.maximum(np.abs(middle), _SPREAD) * np.exp(_SPREAD * rng.normal(size=len(best)))
    return np.where(best < 0, -sizes, sizes)


class _Scaled:
    """The objective in its units, on a scale that is logarithmic for values of either sign."""

    def __init__(self, objective: Objective, start: np.ndarray, units: np.ndarray) -> None:
        self.objective, self.given, self.is_free = objective, start, units > 0
        self.units = units[self.is_free]
        self.start = start[self.is_free] / self.units
        self.evaluations = 0

    def __call__(self, at: np.ndarray, blur: float) -> tuple[float, np.ndarray | None]:
        self.evaluations += 1
        value, slope = self.objective(self.point(at), blur)
        if slope is not None:
            slope = slope * self.units / math.hypot(value, _TINY)
        return math.asinh(value / _TINY), slope

    def point(self, at: np.ndarray) -> np.ndarray:
        point = self.given.copy()
        point[self.is_free] = at * self.units
        return point


class _Descending:
    """The descent from one start.

    Attributes:
        height: That of its point, with no blur. It never rises.
    """

    def __init__(self, scaled: _Scaled, start: np.ndarray) -> None:
        self.scaled, self.at = scaled, start
        self.height, _ = scaled(start, 0.0)
        self._inverse: np.ndarray | None = None

    def descend(self, *blurs: float) -> None:
        """With each in turn, until little is gained beside it. One that misleads is undone."""
        for blur in blurs if self.height < math.inf else ():
            heights, before = functools.partial(self.scaled, blur=blur), self.at
            blurred, slope = heights(self.at)
            if slope is not None:
                self._bfgs(heights, blurred, slope, tolerance=blur / 10)
            elif blurred < math.inf:
                self._nelder_mead(heights, tolerance=blur / 10)
            height, _ = self.scaled(self.at, 0.0)
            if height <= self.height:
                self.height = height
            else:
                self.at, self._inverse = before, None

    def _bfgs(self, heights: _Heights, height: float, slope: np.ndarray, tolerance: float) -> None:
        identity = np.eye(len(slope))
        inverse = (
            identity / (np.linalg.norm(slope) or 1) if self._inverse is None else self._inverse
        )
        latest = collections.deque([height], maxlen=4 + len(slope) // 4)
        for _ in range(_MOST_STEPS):
            found = _wolfe_step(heights, self.at, height, slope, -inverse @ slope, tolerance / 100)
            if found is None:
                break
            move, turn = found[0] - self.at, found[2] - slope
            self.at, height, slope = found
            if (curvature := move @ turn) > 0:
                projection = identity - np.outer(move, turn) / curvature
                inverse = projection @ inverse @ projection.T + np.outer(move, move) / curvature
            latest.append(height)
            if len(latest) == latest.maxlen and latest[0] - height < tolerance:
                break
        self._inverse = inverse

    def _nelder_mead(self, heights: _Heights, tolerance: float) -> None:
        from scipy.optimize import minimize

        reach = 3 * math.sqrt(tolerance)
        corners = np.vstack([self.at, self.at + reach * np.eye(len(self.at))])
        options = {"initial_simplex": corners, "fatol": tolerance, "xatol": reach / 3}
        self.at = minimize(
            lambda at: heights(at)[0], self.at, method="Nelder-Mead", options=options
        ).x


def _wolfe_step(
    heights: _Heights,
    at: np.ndarray,
    height: float,
    slope: np.ndarray,
    direction: np.ndarray,
    least_gain: float,
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """A point that is clearly lower, and if possible less steep, with its height and slope."""
    fall = slope @ direction
    short, long, size, found = 0.0, math.inf, 1.0, None
    for _ in range(_MOST_TRIALS):
        if not -(long - short) * fall > least_gain:
            break
        trial = at + size * direction
        new_height, new_slope = heights(trial)
        if new_slope is None or not new_height < height + 1e-4 * size * fall:
            long = size
        else:
            short, found = size, (trial, new_height, new_slope)
            if new_slope @ direction > 0.9 * fall:
                break
        size = 2 * size if long == math.inf else (short + long) / 2
    return found
