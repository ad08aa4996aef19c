import numpy as np
import pytest
from scipy import stats

from jaxconvex.maths import intervals

SKEWED = {
    "rare disaster": (lambda rng, n: 1.0 * (rng.random(n) < 0.01), 0.01),
    "rare success": (lambda rng, n: 1.0 * (rng.random(n) < 0.97), 0.97),
    "long tail": (lambda rng, n: rng.beta(0.2, 5, n), 0.2 / 5.2),
}


@pytest.mark.slow_cases("rare success")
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


@pytest.mark.slow_cases("50", "700")
@pytest.mark.parametrize("n", [50, 135, 136, 700])
def test_quantile_limits_are_the_clopper_pearson_test(n):
    lower, upper = intervals.quantile_limits(np.arange(n), 0.05, 0.001)
    for level in np.arange(max(n - 70, 0), n) + 0.5:
        limits = stats.binomtest(int((np.arange(n) > level).sum()), n).proportion_ci(0.998)
        assert (upper <= level, lower > level) == (limits.high <= 0.05, limits.low > 0.05)


def test_at_a_limit_the_gambler_has_just_reached_one_over_the_error():
    """Coverage cannot show a small cheat, since Ville's inequality has slack."""
    x = np.random.default_rng(0).random(30)
    lower, upper = intervals.mean_limits(x, 0, 1, 0.01)
    for ratios in (x / lower, (1 - x) / (1 - upper)):
        wealth = 0
        for k in range(16):
            bet = 0.99 / 2**k
            wealth += np.prod(1 - bet + bet * ratios) / ((k + 1) * (k + 2))
        assert wealth == pytest.approx(100)


def test_normal_limits_are_students():
    x = np.array([1.0, 2.0, 4.0, 8.0])
    expected = stats.ttest_1samp(x, 0).confidence_interval(0.9)
    assert intervals.normal_limits(x, 0.05) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("large", "size", "is_heavy"),
    [(3, 40, True), (10, 1000, True), (10, 100, False), (0, 100, False)],
)
def test_a_tail_is_heavy_if_few_values_or_a_small_share_carry_it(large, size, is_heavy):
    x = 1.0 * (np.arange(size) < large)
    assert intervals.is_heavy_tailed(x) == is_heavy
