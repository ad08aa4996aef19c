"""Second derivatives at the kink of a norm: exact, or else not finite."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jaxconvex.analysis import subgradient, value_and_subgradient
from jaxconvex.maths import kinks

pytestmark = pytest.mark.usefixtures("quick_compile")

norm = jnp.linalg.norm
ZERO = np.zeros(2, np.float32)
A = np.float32([[1, 2], [0, 3]])


def hessians(f, w=ZERO):
    """Forward over reverse, and reverse over reverse."""
    slope = subgradient(f)
    return np.array(jax.jit(lambda w: (jax.jacfwd(slope)(w), jax.jacrev(slope)(w)))(w))


def in_a_loop(term, start=0.0):
    return lambda w: lax.scan(lambda c, x: (term(c, x), None), start, w)[0]


EXACT = {
    "norm": (lambda w: norm(w) ** 2, 2 * np.eye(2)),
    "of a map": (lambda w: jnp.square(norm(A @ w)), 2 * A.T @ A),
    "product": (lambda w: -0.5 * norm(w) * norm(w), -np.eye(2)),
    "abs": (lambda w: jnp.sum(abs(w) ** 2.0), 2 * np.eye(2)),
    "abs by a dot": (lambda w: abs(w) @ abs(w), 2 * np.eye(2)),
    "kinks": (lambda w: kinks.l2_norm(w) ** 2 + kinks.absolute(w[0]) ** 2, np.diag([4, 2])),
    "mapped": (
        lambda w: jax.vmap(kinks.l2_norm, 1)(A * w[:, None]) ** 2 @ A[0],
        np.diag([18, 36]),
    ),
    "hypot": (lambda w: jnp.hypot(*w) ** 2, 2 * np.eye(2)),
    "complex": (lambda w: abs(w[0] + 2j * w[1]) ** 2, np.diag([2, 8])),
    "inside a curve": (lambda w: jnp.sqrt(1 + norm(w) ** 2), np.eye(2)),
    "inside a loop": (in_a_loop(lambda c, x: c + abs(x) ** 2), 2 * np.eye(2)),
    "cube": (lambda w: norm(w) ** 3, np.zeros((2, 2))),
    "huber": (lambda w: optax.losses.huber_loss(w).sum() + abs(w).sum(), np.eye(2)),
}


@pytest.mark.slow_cases("mapped", "complex", "hypot", "huber")
@pytest.mark.parametrize(("f", "expected"), EXACT.values(), ids=EXACT)
def test_a_plain_square_has_its_exact_hessian(f, expected):
    assert_allclose(hessians(f), [expected, expected], rtol=1e-6)
    w = np.float32([0.5, -2])
    ours, theirs = jax.jit(lambda w: (value_and_subgradient(f, w), jax.value_and_grad(f)(w)))(w)
    assert_allclose(np.hstack(ours), np.hstack(theirs), rtol=1e-5)


CURVED = {
    "cosh": lambda w: jnp.cosh(norm(w)),
    "a sum squared": lambda w: kinks.l1_norm(w) ** 2,
    "a maximum squared": lambda w: kinks.max_norm(w) ** 2,
    "hypot": lambda w: jnp.cosh(jnp.hypot(*w)),
    "spectral norm": lambda w: norm(w[:, None], 2) ** 2,
    "custom rule": lambda w: jax.nn.softplus(kinks.l2_norm(w)),
    "across a checkpoint": lambda w: jax.checkpoint(jnp.square)(norm(w)),
    "out of a branch": lambda w: lax.cond(w[0] > 1, jnp.sum, norm, w) ** 2,
    "in the next step": in_a_loop(lambda c, x: c**2 + abs(x)),
}


@pytest.mark.slow_cases("out of a branch", "spectral norm")
@pytest.mark.parametrize("f", CURVED.values(), ids=CURVED)
def test_any_other_curve_has_a_hessian_that_is_not_finite(f):
    assert not np.isfinite(hessians(f)[:, 0, 0]).any()


@pytest.mark.parametrize("f", [kinks.l2_norm, lambda w: kinks.absolute(w[0])])
def test_the_kinks_say_so_without_subgradient(f):
    def both(w):
        return jax.hessian(lambda w: f(w) ** 2)(w), jax.hessian(f)(w)

    of_square, of_norm = jax.jit(both)(ZERO)
    assert np.isnan(of_square[0, 0])
    assert_array_equal(of_norm, 0)


def test_absolute_says_so_inside_a_loop():
    f = in_a_loop(lambda c, x: c + kinks.absolute(x) ** 2)
    assert np.isnan(jax.jit(jax.hessian(f))(ZERO)[0, 0])


PIECEWISE_LINEAR = {
    "distance to a ball": lambda w: jax.nn.relu(norm(w) - 1) + norm(w, 3) + jnp.hypot(*w),
    "kinks": lambda w: kinks.l1_norm(w) + kinks.l2_norm(w) / 2 + kinks.max_norm(w),
    "groups": lambda w: norm(w[:, None], axis=1) @ A[0],
    "in a loop": in_a_loop(lambda c, x: c + kinks.absolute(x)),
    "beside a curved one": lambda w: abs(w).sum() + jnp.cosh(abs(0 * w[0] - 1)),
}


@pytest.mark.slow_cases("groups")
@pytest.mark.parametrize("f", PIECEWISE_LINEAR.values(), ids=PIECEWISE_LINEAR)
def test_a_run_that_stays_at_a_kink_can_be_differentiated(f):
    def run(start):
        def step(state, _):
            w, _ = state
            value, slope = value_and_subgradient(f, w)
            return (w - 0.1 * slope, value), None

        return lax.scan(step, (start, 0.0), length=2)[0][0]

    assert_array_equal(jax.jit(jax.jacrev(run))(ZERO), np.eye(2))
