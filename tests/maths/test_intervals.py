import numpy as np
import pytest
from scipy import stats

from jaxconvex.maths import intervals

SKEWED = {
    "rare disaster": (lambda rng, n: 1.0 * (rng.random(n) < 0.01), 0.01),
    "rare success": (lambda rng, n: 1.0 * (rng.random(n) < 0.97), 0.97),
    "long tail": (lambda rng, n: rng.beta(0.2, 5, n), 0.2 / 5.2),
}


@pytest.mark.parametrize("name", SKEWED)
def test_coverage_survives_skew_and_repeated_looks(name):
    (draw, mean), rng, misses, normal_misses = (
        SKEWED[name],
        np.random.default_rng(0),
        np.zeros(2),
        0,
    )
    for _ in range(100):
        x = draw(rng, 400)
        lower, upper = np.array([intervals.mean_limits(x[:n], 0, 1, 0.05) for n in (20, 90, 400)]).T
        misses += (lower > mean).any(), (upper < mean).any()
        low, high = intervals.normal_limits(x[:20], 0.05)
        normal_misses += not low <= mean <= high
    assert misses.max() <= 5 and normal_misses > 15


def test_width_is_near_the_least_possible():
    """After n values of 0, a mean of 1 - error^(1/n) cannot be ruled out by any valid method."""
    least = 1 - 0.001 ** (1 / 1000)
    assert least < intervals.mean_limits(np.zeros(1000), 0, 1, 0.001)[1] < 1.15 * least
    x = np.random.default_rng(0).random(20_000)
    half = np.ptp(intervals.mean_limits(x, 0, 1, 0.001)) / 2
    assert 1 < half / (stats.norm.isf(0.001) * x.std() / np.sqrt(len(x))) < 1.7


@pytest.mark.parametrize("n", [50, 135, 136, 700])
def test_quantile_limits_are_the_clopper_pearson_test(n):
    lower, upper = intervals.quantile_limits(np.arange(n), 0.05, 0.001)
    for level in np.arange(max(n - 70, 0), n) + 0.5:
        limits = stats.binomtest(int((np.arange(n) > level).sum()), n).proportion_ci(0.998)
        assert (upper <= level, lower > level) == (limits.high <= 0.05, limits.low > 0.05)
