import math

import numpy as np
import pytest
from scipy import stats

import jaxconvex as jc
from jaxconvex.verdicts.comparison import ESTIMATED, NO_OPTIMUM, Curve

STEPS = np.array([10, 100, 1000])


def comparison(optimum=None, notes=(), **values):
    def curve(table):
        return Curve("", STEPS, STEPS, table, len(table) > 1, (0.0, math.inf), np.zeros(3))

    curves = {name: curve(np.array(table, float)) for name, table in values.items()}
    return jc.Comparison("excess risk", curves, optimum, {"notes": list(notes)})


def skewed(rng, n):
    """With means of 1 / sqrt T, and most of a trial's luck common to its horizons."""
    return rng.gamma(4, 1 / 4, (n, 1)) * rng.gamma(16, 1 / 16, (n, 3)) / np.sqrt(STEPS)


def test_an_exponents_interval_covers_the_truth_as_often_as_it_says():
    rng = np.random.default_rng(0)
    found = [comparison(a=skewed(rng, 200)).exponent("a", error=0.1) for _ in range(400)]
    misses = sum(not one.lower < -0.5 < one.upper for one in found)
    assert all(one.approximate for one in found) and 20 < misses < 60


def test_an_exponents_interval_is_that_of_resampled_trials():
    rng = np.random.default_rng(0)
    values = skewed(rng, 500)
    means = values[rng.integers(500, size=(2000, 500))].mean(axis=1)
    refitted = np.polyfit(np.log(STEPS), np.log(means.T), 1)[0]
    found = comparison(a=values).exponent("a", error=0.05)
    assert found.estimate == pytest.approx(np.polyfit(np.log(STEPS), np.log(values.mean(0)), 1)[0])
    assert found.standard_error == pytest.approx(refitted.std(), rel=0.05)
    limits = np.quantile(refitted, [0.025, 0.975])
    assert (found.lower, found.upper) == pytest.approx(limits, abs=refitted.std() / 4)


def test_an_exponent_allows_for_the_bracket_and_says_why_it_has_no_interval():
    from_floor = [1 / STEPS + 5e-4]
    found = comparison(jc.Optimum(0.0, 6e-4, None), a=from_floor).exponent("a")
    assert found.lower < -1 < found.estimate < found.upper and not found.approximate
    lost = comparison(jc.Optimum(0.0, 2e-3, None), a=from_floor)
    assert lost.exponent("a").upper == math.inf and "1,000 steps" in lost.exponent("a").note
    assert lost.exponent("a", between=(10, 100)).upper < 0
    for last in (0.0, math.inf):
        assert comparison(a=[[1, 1, last]]).exponent("a").estimate is None
    assert comparison(notes=[NO_OPTIMUM], a=from_floor).exponent("a").estimate is None
    heavy = skewed(np.random.default_rng(0), 200)
    heavy[0, 2] = 1e3
    assert "A few runs" in str(comparison(a=heavy).exponent("a"))
    with pytest.raises(ValueError, match=r"two checkpoints or horizons, got \[100\]"):
        lost.exponent("a", between=(50, 500))


def test_a_difference_of_quantiles_is_covered_where_no_mean_exists():
    rng = np.random.default_rng(0)
    truth = stats.pareto(0.8).ppf(0.9) - stats.expon.ppf(0.9)
    misses = 0
    for _ in range(200):
        a, b = rng.pareto(0.8, (300, 3)) + 1, rng.exponential(size=(300, 3))
        found = comparison(a=a, b=b).difference("a", "b", quantile=0.9, error=0.1)
        misses += not 0 < found.lower <= truth <= found.upper < math.inf
    assert misses <= 20 and not found.approximate
    assert found.estimate == np.sort(a[:, -1])[269] - np.sort(b[:, -1])[269]


def test_a_difference_of_quantiles_with_few_diverged_or_fixed_trials():
    values = np.random.default_rng(0).random((400, 3))
    values[:8] = math.inf
    result = comparison(a=values, few=values[8:86], enough=values[8:87], fixed=[[2, 2, 2]])
    found = result.difference("a", "fixed", quantile=0.5)
    assert -1.65 < found.lower < -1.5 < found.upper < -1.35
    assert result.difference("a", "fixed", quantile=0.99).estimate == math.inf
    assert result.difference("a", "a", quantile=0.99).estimate is None
    assert "n=79" in result.difference("few", "fixed", quantile=0.9).note
    assert result.difference("enough", "fixed", quantile=0.9).upper < math.inf
    assert comparison(notes=[ESTIMATED], a=values).difference("a", "a", quantile=0.5).approximate
    with pytest.raises(ValueError, match="quantile must lie strictly between"):
        result.difference("a", "fixed", quantile=90)
