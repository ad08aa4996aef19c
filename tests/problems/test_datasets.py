import chex
import cvxpy as cp
import jax
import numpy as np
import pytest

from jaxconvex.problems import datasets

pytestmark = pytest.mark.usefixtures("quick_compile")


def sample_margin(x, y):
    w = cp.Variable(x.shape[1])
    least = cp.min(np.asarray(x) * np.asarray(y)[:, None] @ w)
    return cp.Problem(cp.Maximize(least), [cp.norm(w) <= 1]).solve(cp.CLARABEL)


def test_the_margin_is_the_chosen_one(key, x64):
    shape = 6, 8  # With fewer rows than dimensions, a careless construction leaves a wider margin.
    for margin in (1e-3, 0.5, 1):
        x, y = map(np.asarray, datasets.separable(key, *shape, margin))
        chex.assert_shape([x, y], [shape, shape[:1]])
        assert set(y) == {-1, 1}
        np.testing.assert_allclose(np.linalg.norm(x, axis=1), 1, rtol=1e-14)
        assert sample_margin(x, y) == pytest.approx(margin, abs=1e-7)


def test_noise_flips_the_labels_of_separable_rows(key):
    (x, clean), (same, y) = jax.device_get([datasets.noisy(key, 2000, 3, p) for p in (0, 0.2)])
    assert np.array_equal(x, same)
    assert sample_margin(x, clean) > 1e-5
    assert np.mean(y != clean) == pytest.approx(0.2, abs=0.03)
    assert abs(clean.mean()) < 0.1


@pytest.mark.parametrize(
    ("make", "given", "message"),
    [
        (datasets.separable, (5, 1, 0.5), "n and d of at least 2"),
        (datasets.separable, (5, 2, 0), "margin must be positive"),
        (datasets.separable, (5, 2, 1.5), "margin must be at most 1"),
        (datasets.noisy, (0, 2, 0.1), "n must be a positive whole number"),
        (datasets.noisy, (5, 2, 10), "flip must be at most 1"),
    ],
)
def test_bad_arguments_name_themselves(make, given, message, key):
    with pytest.raises(ValueError, match=message):
        make(key, *given)
