"""The domains of instances, against projections worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxconvex.worstcase.instances.pieces import Cylinder, Hull

TRIANGLE = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, 1.0]], np.float32)


@pytest.mark.parametrize("depth", [1.0, 1e4])
def test_a_far_point_lands_on_the_edge_above_it_in_float32(depth):
    landed = Hull(jnp.asarray(TRIANGLE)).project(jnp.array([0.3, -depth], jnp.float32))
    np.testing.assert_allclose(landed, [0.3, 0.0], atol=1e-6)


def test_a_cylinder_leaves_the_last_entry_free():
    cylinder = Cylinder(Hull(jnp.asarray(TRIANGLE)))
    landed = cylinder.project(jnp.array([0.3, -1.0, 50.0], jnp.float32))
    np.testing.assert_allclose(landed, [0.3, 0.0, 50.0], atol=1e-6)
    assert cylinder.support(jnp.array([0.0, 2.0, 0.0])) == 2
    assert cylinder.support(jnp.array([0.0, 2.0, -1e-3])) == np.inf


def test_a_corner_is_told_from_one_that_lies_close_by():
    rng = np.random.default_rng(0)
    far = rng.normal(size=(4, 3))
    corners = jnp.asarray(np.vstack([far, far + 1e-4 * rng.normal(size=far.shape)]), jnp.float32)
    np.testing.assert_allclose(jax.vmap(Hull(corners).project)(corners), corners, atol=1e-6)
