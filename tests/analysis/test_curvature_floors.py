"""Ridge terms and rounded kinks, on which certified floors rest."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.analysis.smoothing import smoothed

pytestmark = pytest.mark.usefixtures("quick_compile")

X = np.random.default_rng(0).normal(size=(6, 3)).astype("float32")


def huber(r):
    return r**2 / 2 - jnp.maximum(jnp.abs(r) - 1, 0) ** 2 / 2


RIDGES = {
    "sum": (lambda w, z: abs(z @ w) + 0.25 * jnp.sum(w**2), 0.5),
    "dot": (lambda w, z: (abs(z @ w) + w @ w / 2) / 4, 0.25),
    "norm": (lambda w, z: jnp.linalg.norm(w) ** 2 - z @ w, 2),
    "mean": (lambda w, z: jnp.mean(3 * w * w) + z[0], 2),
    "scaled": (lambda w, z: jnp.sum((2 * w) ** 2) + z @ w, 8),
    "in parts": (lambda w, z: jnp.sum(w[:2] ** 2) + 0.5 * w[2] ** 2 + z @ w, 1),
    "one left out": (lambda w, z: jnp.sum(w[:2] ** 2) + z @ w, 0),
    "of a score": (lambda w, z: (z @ w) ** 2, 0),
    "taken away": (lambda w, z: w @ w - 0.5 * jnp.sum(w**2) + z[0], 0),
    "flat far out": (lambda w, z: jnp.sum(huber(w)) + z[0], 0),
    "under a maximum": (lambda w, z: jnp.maximum(w @ w, 1) + z[0], 0),
}


@pytest.mark.parametrize("name", RIDGES)
def test_a_ridge_counts_only_where_it_curves_every_direction(name):
    f, mu = RIDGES[name]
    assert jc.analyze(f, np.zeros(3), rows=X).strong_convexity == pytest.approx(mu)


KINKED = {
    "hinge": lambda w, z: jc.losses.hinge(z @ w, 1.0),
    "nested": lambda w, z: jax.nn.relu(abs(z @ w - 1) - 0.3),
    "largest": lambda w, z: jnp.max(w * z) - jnp.min(w),
    "where": lambda w, z: jnp.where(z @ w > w.sum(), z @ w, w.sum()),
    "norms": lambda w, z: jnp.linalg.norm(w - z) + jc.kinks.l2_norm(w),
    "beside a smooth part": lambda w, z: jax.nn.logsumexp(w * z) + jnp.abs(w).sum() + w @ w,
}


@pytest.mark.slow_cases("nested", "where", "norms", "beside")
@pytest.mark.parametrize("name", KINKED)
def test_a_rounded_tangent_at_width_zero_lies_under_the_function(name):
    f, z = KINKED[name], X[0]
    rounded = smoothed(f, X[1], z)
    rng = np.random.default_rng(1)
    points = rng.normal(size=(200, 3)).astype("float32")
    widths = np.geomspace(1e-3, 10, 200, dtype="float32")
    tangents = jax.jit(jax.vmap(jax.value_and_grad(rounded.f, (0, 2)), (0, None, 0)))
    heights, (slopes, widenings) = jax.device_get(tangents(points, z, widths))
    values = np.asarray(jax.jit(jax.vmap(f, (0, None)))(points, z))
    moves = points - points[:, None]
    planes = (heights - widths * widenings)[:, None] + np.einsum("id,ijd->ij", slopes, moves)
    assert (planes + rounded.mu / 2 * (moves**2).sum(2) <= values + 1e-4).all()
    assert abs(planes.diagonal() - values)[:20].max() < 5e-3


@pytest.mark.parametrize(
    "f",
    [lambda w, z: jax.nn.relu(z @ w) + jnp.log1p(jnp.exp(-abs(z @ w))), lambda w, z: -abs(z @ w)],
    ids=["kinks that cancel", "concave"],
)
def test_a_function_that_rounding_could_spoil_is_left_alone(f):
    assert smoothed(f, X[1], X[0]) is None
