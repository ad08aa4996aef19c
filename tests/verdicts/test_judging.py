"""The judgement of a sample, and the rule for its size, with no run at all."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import stats

from jaxconvex import bounds
from jaxconvex.verdicts import stopping
from jaxconvex.verdicts.judging import Judge
from jaxconvex.verdicts.measuring import Sample

JUDGE = Judge(
    bound=bounds.sgd_lipschitz,
    steps=10,
    limit=0.5,
    error=0.001,
    may_approximate=False,
    is_random=True,
    floor=0.0,
    ceiling=1.0,
    range_advice="",
    is_excess=True,
    is_estimated=False,
    is_feasible=True,
    eps=1e-7,
)


def sample(value, *, above=0.0, n=200):
    no = np.zeros(n, bool)
    return Sample(np.full(n, value), np.zeros(n), np.full(n, above), no, no, no, no)


@pytest.mark.parametrize(
    ("trials", "verdict"),
    [
        (sample(0.1), "holds"),
        (sample(0.9), "violated"),
        (sample(0.1, n=2), "inconclusive"),
        (sample(0.1, above=0.5), "inconclusive"),
        (sample(1.5), "inapplicable"),
    ],
)
def test_a_mean_is_judged_from_the_sample_and_its_range(trials, verdict):
    assert JUDGE.check(trials, allowance=0.0).verdict == verdict


def test_no_sample_shows_that_a_mean_with_no_ceiling_is_small():
    judge = dataclasses.replace(JUDGE, ceiling=math.inf, range_advice="Bound the domain.")
    check = judge.check(sample(0.1, n=256), allowance=0.0)
    assert (check.verdict, check.note) == ("inconclusive", "Bound the domain.")
    assert stopping.is_hopeless(judge, check)


def test_only_limits_that_stay_valid_are_looked_at_early():
    assert stopping.looks(JUDGE, 60, stop_early=True) == [32, 40, 50, 60]
    assert stopping.looks(JUDGE, 60, stop_early=False) == [60]
    normal = dataclasses.replace(JUDGE, ceiling=math.inf, may_approximate=True)
    assert stopping.looks(normal, 60, stop_early=True) == [60]


def test_a_normal_interval_serves_with_a_range_unless_a_few_trials_carry_the_spread():
    judge = dataclasses.replace(JUDGE, may_approximate=True)
    values = np.random.default_rng(0).uniform(0.47, 0.51, 100)
    trials = sample(0.0, n=100)._replace(values=values)
    assert JUDGE.check(trials, allowance=0.0).verdict == "inconclusive"
    check = judge.check(trials, allowance=0.0)
    _, upper = stats.t.interval(1 - 2 * JUDGE.error, 99, values.mean(), stats.sem(values))
    assert (check.verdict, check.approximate) == ("holds", True)
    assert check.upper == pytest.approx(upper)
    assert stopping.looks(judge, None, stop_early=True) == [1024]

    values[0] = 1.0
    check = judge.check(trials, allowance=0.0)
    assert (check.verdict, check.approximate) == ("inconclusive", False)
    assert check.upper == JUDGE.check(trials, allowance=0.0).upper and "few runs" in check.note


ONE_RUN = dataclasses.replace(JUDGE, is_random=False)


@pytest.mark.parametrize(
    ("trials", "allowance", "verdict"),
    [
        (sample(0.6, n=1), 0.0, "violated"),
        (sample(0.6, n=1)._replace(below=np.array([0.2])), 0.0, "inconclusive"),
        (sample(0.4, n=1, above=0.2), 0.0, "inconclusive"),
        (sample(0.6, n=1), 0.2, "inconclusive"),
        (sample(0.5001, n=1), 2e-4, "holds"),
        (sample(0.45, n=1), 0.1, "inconclusive"),
        (sample(0.1, n=1)._replace(unfinished=np.array([True])), 0.0, "inconclusive"),
        (sample(0.6, n=1)._replace(imprecise=np.array([True])), 0.0, "inconclusive"),
    ],
)
def test_each_doubt_about_one_run_counts_against_a_verdict(trials, allowance, verdict):
    assert ONE_RUN.check(trials, allowance).verdict == verdict


def test_only_the_range_can_show_that_every_run_keeps_a_bound():
    always = dataclasses.replace(JUDGE, bound=dataclasses.replace(JUDGE.bound, kind="always"))
    assert always.check(sample(0.1), 0.0).verdict == "inconclusive"
    assert dataclasses.replace(always, ceiling=0.4).check(sample(0.1), 0.0).verdict == "holds"
