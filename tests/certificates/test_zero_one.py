import numpy as np
import pytest
from scipy import sparse

from jaxconvex.certificates.zero_one import least_zero_one
from jaxconvex.maths.sets import Ball, Halfspace, Whole

pytestmark = pytest.mark.usefixtures("quick_compile")


def least(z, weights=None, domain=None, seconds=60):
    z = np.array(z, float)
    weights = np.ones(len(z)) if weights is None else weights
    domain = domain or Whole()
    return least_zero_one(sparse.csr_array(z), weights / weights.sum(), domain, z[:1], seconds)


def by_sweeping(z, weights):
    """In the plane, try one direction between each two neighbouring boundaries."""
    angles = np.arctan2(z[:, 1], z[:, 0])
    edges = np.unique(np.round(np.r_[angles - np.pi / 2, angles + np.pi / 2] % (2 * np.pi), 9))
    between = edges + np.diff(edges, append=edges[0] + 2 * np.pi) / 2
    return (weights @ (z @ [np.cos(between), np.sin(between)] <= 0)).min() / weights.sum()


@pytest.mark.parametrize("seed", range(6))
def test_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(0.7, size=(20, 2)) * 1.5
    z = z.round() if seed % 2 else z  # Ties, opposite rows and zero rows.
    weights = np.ones(20) if seed % 3 else rng.random(20) * (np.arange(20) > 2)
    lower, upper = least(z * [1e-9, 1e9], weights)
    assert lower == upper == pytest.approx(by_sweeping(z, weights))


@pytest.mark.parametrize("margin", [1e-5, 1e-10, 1e-14])
def test_a_tiny_margin_is_not_taken_for_none(margin):
    assert least([[1, 1 + margin], [-1, -1]])[0] == 0


def test_a_score_of_zero_is_a_mistake():
    assert least([[1, 1], [-1, -1], [0, 0], [1, -1]]) == (0.5, 0.5)


@pytest.mark.parametrize("domain", [Ball(1, [-0.6, -0.8]), Halfspace([0.6, 0.8], 0)])
def test_the_upper_bound_is_attained_inside_the_domain(domain):
    assert least([[0.6, 0.8]], domain=domain) == (0, 1)


def test_running_out_of_time_leaves_a_bracket():
    z = np.random.default_rng(0).normal(size=(400, 2))
    lower, upper = least(z, seconds=0.05)
    assert lower < by_sweeping(z, np.ones(400)) <= upper
