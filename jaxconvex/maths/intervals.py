"""Confidence limits. Each limit is wrong with probability at most `error`."""

import math

import numpy as np

_BETS = 0.99 * 0.5 ** np.arange(16)
_SHARES = 1 / (np.arange(1, 17) * np.arange(2, 18))


def mean_limits(x: np.ndarray, low: float, high: float, error: float) -> tuple[float, float]:
    """Limits on the mean of independent values in [low, high], valid for all sample sizes at once.

    This is a betting confidence sequence (Waudby-Smith and Ramdas). A gambler who doubts a mean m
    stakes a fixed fraction of their wealth on each value. If m is right the game is fair, so by
    Ville's inequality the wealth ever reaches 1 / error with probability at most `error`. The
    starting wealth is shared among fractions that halve, so one of them suits any variance.

    The lower limit needs only a finite `low`, and the upper one only a finite `high`.
    """
    x = np.clip(x, low, high)
    lower = -math.inf
    upper = math.inf
    if math.isfinite(low):
        lower = low + _lower_limit(x - low, error)
    if math.isfinite(high):
        upper = high - _lower_limit(high - x, error)
    return lower, upper


def trials_to_separate(x: np.ndarray, gap: float, reach: float, error: float) -> float:
    """About how many values bring a limit of `mean_limits` within `gap` of their mean.

    Args:
        reach: From the mean to the end of the range on that limit's side.
    """
    stake = math.log(1 / error) + 3  # The rest is the price of sharing the wealth among bets.
    by_variance = 2 * float(np.var(x)) / gap**2
    by_range = reach / gap
    return stake * max(by_variance, by_range)


def _lower_limit(x: np.ndarray, error: float) -> float:
    from scipy.optimize import brentq

    if not (mean := float(x.mean())):
        return 0.0
    x = x / mean

    def excess_wealth(log_m: float) -> float:
        gains = x * math.exp(-log_m) - 1
        log_growths = [np.log1p(bet * gains).sum() for bet in _BETS]
        log_wealth = np.logaddexp.reduce(np.array(log_growths) + np.log(_SHARES))
        return float(log_wealth) + math.log(error)

    if excess_wealth(-60) <= 0:
        return 0.0
    log_m = brentq(excess_wealth, -60, 0, xtol=1e-12)
    return mean * math.exp(log_m - 2e-12)


def standard_error(x: np.ndarray) -> float:
    """That of the mean."""
    scale = float(np.abs(x).max()) or 1.0  # Squares could overflow.
    if len(x) < 2:
        return math.inf
    deviation = scale * float(np.std(x / scale, ddof=1))
    return deviation / math.sqrt(len(x))


def is_heavy_tailed(x: np.ndarray) -> bool:
    """Whether a few values carry the sample's spread, so that a normal interval means nothing."""

    def carriers(sizes: np.ndarray) -> float:
        """How many equal values would be as concentrated."""
        return float(sizes.sum() ** 2 / np.sum(sizes**2))

    spread = np.abs(x - np.median(x))
    if not spread.any():
        return False
    spread /= spread.max()
    return carriers(spread**2) < 4 or carriers(spread) < len(x) / 50


def normal_limits(x: np.ndarray, error: float) -> tuple[float, float]:
    """Student's limits on the mean: approximate, and only for a size that was fixed beforehand."""
    from scipy.stats import t

    if len(x) < 2:
        return -math.inf, math.inf
    half = t.isf(error, len(x) - 1) * standard_error(x)
    return float(x.mean() - half), float(x.mean() + half)


def quantile_limits(x: np.ndarray, delta: float, error: float) -> tuple[float, float]:
    """Limits on the level that is exceeded with probability `delta`, for a fixed size.

    They are order statistics. Comparing one with a level is the Clopper-Pearson test on the count
    of values above that level.
    """
    from scipy.stats import binom

    ordered = np.concatenate([[-np.inf], np.sort(x), [np.inf]])
    below = binom(len(x), 1 - delta)
    lower_rank = int(below.ppf(error))
    upper_rank = int(below.isf(error)) + 1
    return float(ordered[lower_rank]), float(ordered[upper_rank])
