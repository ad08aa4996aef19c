import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import huber

from jaxconvex.problems import losses

REFERENCES = {
    losses.zero_one: lambda s, y: 1.0 * (y * s <= 0),
    losses.hinge: lambda s, y: np.maximum(0, 1 - y * s),
    losses.squared_hinge: lambda s, y: np.maximum(0, 1 - y * s) ** 2,
    losses.perceptron: lambda s, y: np.maximum(0, -y * s),
    losses.logistic: lambda s, y: np.logaddexp(0, -y * s),
    losses.logistic2: lambda s, y: np.logaddexp(0, -y * s) / np.log(2),
    losses.exponential: lambda s, y: np.exp(np.minimum(-y * s, 700)),
    losses.deviance: lambda s, y: np.logaddexp(0, -2 * y * s) / np.log(2),
    losses.squared: lambda s, y: (s - y) ** 2,
    losses.absolute: lambda s, y: abs(s - y),
    losses.huber: lambda s, y: huber(1, s - y),
    losses.huber_with(0.25): lambda s, y: huber(0.25, s - y),
}
ALL = pytest.mark.parametrize("loss", REFERENCES, ids=lambda loss: loss.name)
CONVEX = pytest.mark.parametrize("loss", [x for x in REFERENCES if x.convex], ids=lambda x: x.name)

# Every kink lies on this grid.
SCORES, LABELS = np.meshgrid([-1e4, *np.arange(-4, 4.01, 1 / 16), 1e4], [-1.0, 1.0])
ZERO = SCORES == 0


@functools.cache
def measured(loss):
    def run(s, y):
        return loss(s, y), jax.grad(lambda s: loss(s, y).sum())(s), loss.slope(s, y)

    return np.array(jax.jit(run)(SCORES, LABELS), float)


@ALL
def test_values(loss):
    exact = REFERENCES[loss](SCORES, LABELS)
    assert_allclose(measured(loss)[0], np.where(exact > 1e38, np.inf, exact), 1e-6, 1e-30)


@CONVEX
def test_the_slope_is_a_finite_subgradient(loss):
    value, slope, again = measured(loss)
    assert np.isfinite(slope).all()
    assert_array_equal(slope, again)
    exact = REFERENCES[loss](SCORES, LABELS)
    tangent = exact[..., None] + slope[..., None] * (SCORES[:, None] - SCORES[..., None])
    slack = 1e-6 * (abs(tangent) + exact[..., None])
    assert (tangent <= exact[:, None] + slack)[np.isfinite(value)].all()


@CONVEX
def test_a_constant_is_attained_or_else_infinite(loss):
    slope = measured(loss)[1]
    steepest, bend = abs(slope).max(), (np.diff(slope) / np.diff(SCORES)).max()
    for seen, declared in (steepest, loss.lipschitz), (bend, loss.smoothness):
        assert seen >= 8 if declared == np.inf else 0.99 <= seen / declared <= 1 + 1e-5


@pytest.mark.parametrize("loss", [x for x in REFERENCES if x.kink], ids=lambda x: x.name)
def test_a_declared_kink_is_where_the_slope_jumps(loss):
    value, slope, _ = measured(loss)
    side = np.sign(SCORES - loss.kink(LABELS))
    assert_array_equal(value[side == 0], 0)
    for slopes, sides in zip(slope, side, strict=True):
        (left,), (right,) = set(slopes[sides < 0]), set(slopes[sides > 0])
        assert left < right


def test_at_a_score_of_zero():
    assert_array_equal(measured(losses.zero_one)[0][ZERO], 1)
    assert_array_equal(measured(losses.perceptron)[1][ZERO], -LABELS[ZERO])
    assert_array_equal(measured(losses.logistic)[1][ZERO], -LABELS[ZERO] / 2)


def test_only_the_base_two_logistic_loss_lies_above_zero_one():
    mistakes = measured(losses.zero_one)[0]
    assert (measured(losses.logistic2)[0] >= mistakes).all()
    assert not (measured(losses.logistic)[0] >= mistakes).all()


def test_the_squared_loss_of_a_row_has_smoothness_twice_its_squared_norm():
    x = np.float32([3, 4])
    hessian = jax.jit(jax.hessian(lambda w: losses.squared(x @ w, 1.0)))(x)
    assert_allclose(np.linalg.norm(hessian, 2), [2 * 25, losses.squared.smoothness * 25], 1e-6)


def test_a_nan_score_is_not_hidden():
    assert np.isnan(jax.jit(lambda s: [loss(s, 1.0) for loss in REFERENCES])(np.nan)).all()


def test_every_named_loss_has_a_reference():
    assert set(losses.BY_NAME.values()) <= set(REFERENCES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.hinge(np.zeros(2), np.array([0, 1])), r"2 \* y - 1"),
        (lambda: losses.squared(np.zeros((3, 1)), np.zeros(3)), r"shape \(3, 1\) do not match"),
        (lambda: losses.huber_with(0.0), "delta must be positive"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
