"""optax optimisers that are more than a rule from a gradient to an update."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def bowl(w):
    return jnp.sum((w - 1) ** 2)


def answer(f, optimiser, steps):
    return jc.minimize(f, np.zeros(2), jc.gd(optimiser, output="last"), steps=steps).w


def test_a_line_search_gets_the_safe_subgradient():
    def kinked(w):
        return bowl(w) + jnp.linalg.norm(jnp.maximum(w - 5, 0))

    np.testing.assert_allclose(answer(kinked, optax.lbfgs(), 5), 1, atol=1e-5)


def test_a_squared_norm_keeps_its_curvature_at_zero():
    slope = jc.subgradient(lambda w: 3 * jnp.linalg.norm(w) ** 2)
    np.testing.assert_allclose(jax.jit(jax.jacfwd(slope))(np.zeros(2)), 6 * np.eye(2))


def test_schedule_free_sgd_answers_with_its_evaluation_point():
    z = mean = np.zeros(2)
    for t in range(1, 5):
        z = z - 0.1 * 2 * (0.1 * z + 0.9 * mean - 1)
        mean = mean + (z - mean) / t
    found = answer(bowl, optax.contrib.schedule_free_sgd(0.1, b1=0.9), 4)
    np.testing.assert_allclose(found, mean, rtol=1e-5)


def test_multisteps_moves_once_for_each_group_of_steps():
    found = answer(bowl, optax.MultiSteps(optax.sgd(0.1), 3), 7)
    np.testing.assert_allclose(found, 1 - 0.8**2, rtol=1e-5)


def test_lookahead_is_refused_by_name():
    with pytest.raises(ValueError, match="lookahead"):
        answer(bowl, optax.lookahead(optax.sgd(0.1), 2, 0.5), 4)


@pytest.mark.parametrize("opaque", [False, True])
def test_sharpness_aware_steps(opaque):
    """On w^2 / 2 from 1, the climb reaches 1.1, and the step from 1 takes half of that slope."""
    sam = optax.contrib.sam(optax.sgd(0.5), optax.sgd(0.1), opaque_mode=opaque)
    run = jc.minimize(lambda w: w**2 / 2, 1.0, jc.gd(sam, output="last"), steps=1 if opaque else 2)
    assert run.w == pytest.approx(1 - 0.5 * 1.1)
