"""Subgradients where a guard or a lasting tie hides the slope."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def exprel(z):
    return jnp.where(z == 0, 1, jnp.expm1(z) / jnp.where(z == 0, 1, z))


def lasting(z):
    return jnp.where(z * z > 0, z, 0)


CASES = {
    "many guards": (lambda w: 30 + exprel(w).sum(), np.zeros(1000), 0.5),
    "a lasting tie": (lambda z: 1000 + (z - 8) ** 2 + lasting(z), 0.0, -15),
    "one guard": (lambda z: jnp.where(z == 0, 1, jnp.expm1(z) / z), 0.0, 0.5),
    "a far weight": (lambda w: exprel(w[0]) + w[1], np.array([0.0, 1000.0]), [0.5, 1]),
    "a kink close by": (lambda z: jax.nn.relu(z) - jax.nn.relu(-z) + abs(z - 1e-6), 0.0, 0),
}


@pytest.mark.slow_cases("one guard", "a far", "a kink")
@pytest.mark.parametrize(("f", "w", "expected"), CASES.values(), ids=CASES)
def test_the_slope_does_not_depend_on_the_size_of_the_rest(f, w, expected):
    assert_allclose(jax.jit(jc.subgradient(f))(w), expected, atol=2e-3)


@pytest.mark.slow
def test_a_branch_that_is_not_taken_must_have_a_finite_slope():
    run = jc.minimize(lambda z: jnp.where(z > 0, z**1.5, 0.0), -1.0, jc.gd(0.1), steps=2)
    assert run.status == jc.Status.DIVERGED
