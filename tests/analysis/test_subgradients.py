import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jaxconvex.analysis import subgradient, value_and_subgradient
from jaxconvex.analysis.subgradients import with_subgradient
from jaxconvex.analysis.survey import Survey
from jaxconvex.maths import kinks
from jaxconvex.maths.sets import Whole
from jaxconvex.problems import losses

norm = jnp.linalg.norm
GROUPS, SIGNS = np.array([0, 0, 1, 1]), np.array([1.0, -1.0, 0.0, 2.0])


def as_value(f, w):
    return with_subgradient(f, w, found=Survey(), domain=Whole())


NORMS = {
    "norm": norm,
    "its square": lambda w: norm(w) ** 2,
    "distance to a ball": lambda w: jax.nn.relu(norm(w) - 1),
    "rows": lambda w: norm(w.reshape(2, 2), axis=1).sum(),
    "segments": lambda w: jnp.sqrt(jax.ops.segment_sum(w**2, GROUPS, 2)).sum(),
    "negative factors": lambda w: norm(w * SIGNS / -2),
    "dot": lambda w: jnp.sqrt(0.5 * w @ w),
    "by hand": lambda w: (w[0] ** 2 + 3 * w[1] ** 2) ** 0.5,
    "root mean square": lambda w: jnp.sqrt(jnp.mean(jnp.square(w))),
    "7-norm": lambda w: norm(w, 7),
    "deviation": jnp.std,
    "hypot": lambda w: jnp.hypot(w[:2], w[2]).sum(),
    "hypot, mapped": lambda w: (jax.vmap(jnp.hypot, (0, None))(w[:2], w[2:]) @ SIGNS[:2]).sum(),
    "jit": jax.jit(lambda w: jax.jit(jnp.sqrt)(jnp.sum(w * w))),
    "checkpoint": jax.checkpoint(norm),
    "cond": lambda w: lax.cond(w[0] > 1, jnp.sum, norm, w),
    "scan": lambda w: lax.scan(lambda c, x: (c + norm(x), None), 0.0, w.reshape(2, 2))[0],
    "weights in a loop": lambda w: lax.map(lambda c: jnp.sqrt(c @ w**2), jnp.eye(4)).sum(),
    "fori": lambda w: lax.fori_loop(1, 3, lambda i, c: jnp.maximum(c, norm(w * i)), 0.0),
}


@pytest.mark.slow_cases("hypot, mapped", "weights in a loop", "fori", "segments")
@pytest.mark.parametrize("f", NORMS.values(), ids=NORMS)
def test_a_norm_has_subgradient_zero_at_zero_and_is_unchanged_elsewhere(f):
    def both(w):
        return subgradient(f)(0 * w), value_and_subgradient(f, w), jax.value_and_grad(f)(w)

    at_zero, ours, theirs = jax.jit(both)(jnp.array([0.5, -2.0, 3.0, 1.0]))
    assert_array_equal(at_zero, 0)
    assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-5)


def test_a_zero_group_leaves_the_other_groups_alone():
    slope = jax.jit(subgradient(NORMS["rows"]))(jnp.array([0.0, 0.0, 3.0, 4.0]))
    assert_allclose(slope, [0, 0, 0.6, 0.8], rtol=1e-6)


@pytest.mark.parametrize(
    "largest",
    [
        lambda *p: jnp.max(jnp.stack(p)),
        lambda *p: -jnp.min(-jnp.stack(p)),
        lambda a, b, c: jnp.maximum(jnp.maximum(a, b), c),
    ],
)
def test_the_three_piece_maximum_is_right_under_jit(largest):
    def f(w):
        u, v = w
        return largest(u**2 + v**4, (2 - u) ** 2 + (2 - v) ** 2, 2 * jnp.exp(v - u))

    points = np.random.default_rng(0).normal(size=(200, 2))
    u, v = points.T
    e = 2 * np.exp(v - u)
    piece = np.argmax([u**2 + v**4, (2 - u) ** 2 + (2 - v) ** 2, e], axis=0)
    slopes = np.array([[2 * u, 4 * v**3], [2 * u - 4, 2 * v - 4], [-e, e]])
    found = jax.jit(jax.vmap(subgradient(f)))(points)
    assert_allclose(found, slopes[piece, :, np.arange(200)], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("f", "w"),
    [
        (lambda w: -jnp.sqrt(w), 0.0),
        (lambda w: -(w**0.5), 0.0),
        (lambda w: -jnp.sqrt(jnp.abs(w)), 0.0),
        (lambda w: -jnp.sqrt(jnp.maximum(w, 0)), 0.0),
        (lambda w: -jnp.sqrt(w**2 + w), 0.0),
        (lambda w: -((w**2) ** 0.25), 0.0),
        (lambda w: -jnp.sqrt(1 - w**2), 1.0),
        (lambda w: -jnp.sqrt(1 + -1 * w**2), 1.0),
        (lambda w: -jnp.sqrt(1 + w**3), -1.0),
    ],
)
def test_without_a_subgradient_the_derivative_is_not_finite(f, w):
    assert not np.isfinite(jax.jit(subgradient(f))(w))


def test_the_absolute_value_of_a_concave_function():
    assert -1 <= jax.jit(subgradient(lambda w: jnp.abs(jnp.minimum(w, 0))))(0.0) <= 0


def test_the_stable_form_of_the_logistic_loss_is_right_at_zero():
    slope = subgradient(lambda z: jnp.maximum(-z, 0) + jnp.log1p(jnp.exp(-abs(z))))
    assert jax.jit(slope)(0.0) == -0.5


def test_a_maximum_over_several_axes():
    w = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    slope = jax.jit(subgradient(lambda w: w.max((0, 2)).sum()))(w)
    assert_array_equal(slope, w == w.max((0, 2), keepdims=True))


@pytest.mark.parametrize(
    "f", [jnp.max, norm, lambda w: jnp.maximum(w, 0).sum(), lambda w: losses.hinge(w, 1.0).sum()]
)
def test_a_nan_is_not_hidden(f):
    w = np.ones(5000, np.float32)
    w[1234] = np.nan
    assert np.isnan(jax.jit(lambda w: as_value(f, w))(w))
    assert np.isnan(jax.jit(lambda w: value_and_subgradient(f, w))(w)[0])


def test_custom_derivatives_are_respected():
    forward, backward = jax.custom_jvp(lambda x: abs(x)), jax.custom_vjp(lambda x: abs(x))
    forward.defjvps(lambda dx, *_: 0.25 * dx)
    backward.defvjp(lambda x: (abs(x), None), lambda _, g: (0.5 * g,))
    assert subgradient(lambda w: forward(w) + backward(w) + abs(w))(0.0) == 0.75


def test_a_custom_derivative_around_one_of_the_kinks_is_respected():
    f = jax.custom_jvp(kinks.absolute)
    f.defjvps(lambda dx, *_: 0.25 * dx)
    assert subgradient(f)(0.0) == 0.25


@pytest.mark.parametrize("scale", [1e38, 1e-30])
def test_the_slope_of_hypot_neither_overflows_nor_underflows(scale):
    slope = jax.jit(subgradient(lambda w: jnp.hypot(*w)))(np.float32([1.5 * scale, -2 * scale]))
    assert_allclose(slope, [0.6, -0.8], rtol=1e-6)


def test_pytrees_arguments_and_traced_closures_under_jit_vmap_and_grad():
    def slope(scale):
        def f(w, shift, mode):
            return scale * norm(w["a"] - shift) + (norm(w["b"]) if mode == "both" else 0)

        g = subgradient(f)({"a": jnp.array([4.0, 5.0]), "b": jnp.zeros(2)}, 1.0, "both")
        return g["a"][0] + g["b"][0]

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(slope)))(jnp.array([1.0, 2.0]))
    assert_allclose([values, slopes], [[0.6, 1.2], [0.6, 0.6]], rtol=1e-6)


def test_a_while_loop_in_forward_mode():
    def f(w):
        return lax.while_loop(lambda c: c < 2, lambda c: c + 1 + norm(w), 0.0)

    assert_array_equal(jax.jit(jax.jacfwd(lambda w: as_value(f, w)))(jnp.zeros(2)), 0)


def test_a_function_without_kinks_is_left_as_it_is():
    def f(w):
        return jnp.mean(jax.jit(jnp.tanh)(w) ** 2)

    w = jnp.ones((3, 2))
    assert str(jax.make_jaxpr(subgradient(f))(w)) == str(jax.make_jaxpr(jax.grad(f))(w))


def test_the_rules_hold_no_scatter():
    program = jax.make_jaxpr(subgradient(lambda w: w.max() + norm(w) + abs(w).min()))(jnp.ones(3))
    assert "scatter" not in str(program)


@pytest.mark.parametrize(("f", "message"), [(jnp.abs, r"shape \(2,\)"), (tuple, "a tuple")])
def test_a_function_that_is_not_scalar_is_refused(f, message):
    with pytest.raises(TypeError, match=f"must return one number, got {message}"):
        subgradient(f)(jnp.ones(2))


def textbook_logistic(z):
    return jax.nn.relu(z) + jnp.log1p(jnp.exp(-jnp.abs(z)))


@pytest.mark.slow_cases("loose ties")
@pytest.mark.parametrize(
    ("f", "expected"),
    [(lambda w, y: kinks.positive_part(-y * w), -1), (lambda w, y: textbook_logistic(y * w), 0.5)],
    ids=["proved", "loose ties"],
)
def test_a_function_has_one_rule_inside_and_outside_jit_and_vmap(f, expected):
    slope, one = subgradient(f), jnp.ones(1)
    assert slope(0.0, 1.0) == jax.jit(slope)(0.0, 1.0) == expected
    assert jax.vmap(slope)(0 * one, one) == expected


def test_large_data_does_not_change_the_rule():
    x = np.ones((200, 100), np.float32)
    slope = jax.jit(subgradient(lambda w: kinks.positive_part(x @ w).mean()))(jnp.zeros(100))
    assert_allclose(slope, 1, rtol=1e-5)


def test_a_tie_is_broken_through_custom_rules_and_stopped_gradients():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))

    def f(w):
        return jax.nn.relu(double(w)) + 2 * w * (lax.stop_gradient(w) < 0)

    assert jax.jit(subgradient(f))(0.0) == 2


def test_a_guard_is_kept_where_the_other_branch_would_be_nan_or_hang():
    def sinhc(w):
        return jnp.where(w == 0, 1, jnp.sinh(w) / jnp.where(w == 0, 1, w))

    def doublings(w):
        count = lax.cond(
            w > 0, lambda: lax.while_loop(lambda x: x < 1, lambda x: 2 * x, w), lambda: w
        )
        return w * w + 0 * lax.stop_gradient(count)

    assert jax.jit(subgradient(sinhc))(0.0) == 0
    assert jax.jit(subgradient(lambda w: doublings(lax.stop_gradient(w)) + w))(0.0) == 1


def test_the_root_of_a_quadratic_form_and_the_square_of_a_maximum():
    q = np.array([[2.0, 1.0], [1.0, 3.0]])
    assert_array_equal(jax.jit(subgradient(lambda w: jnp.sqrt(w @ q @ w)))(jnp.zeros(2)), 0)
    assert jax.jit(jax.grad(subgradient(lambda w: (w * (w > 0) - w * (w < 0)) ** 2)))(0.0) == 2
    assert jax.jit(jax.grad(subgradient(lambda w: abs(w**2))))(0.0) == 2


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda w: jnp.where(w * w > 0, w, 0), 1),
        (lambda w: jnp.where(w == 0, 1, jnp.expm1(w) / jnp.where(w == 0, 1, w)), 0.5),
    ],
    ids=["a lasting tie", "a guard"],
)
def test_a_slope_that_values_refute_is_taken_nearby(f, slope):
    assert jax.jit(subgradient(f))(0.0) == pytest.approx(slope, abs=2e-3)
