"""Guarded code, and JAX's strict modes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from pytest import approx

from jaxconvex.analysis import analyze, subgradient
from jaxconvex.maths import kinks, sets

pytestmark = pytest.mark.usefixtures("quick_compile")

ROWS = np.float32([1, -1, 3])


def halve(a):
    """Halves a positive number until it is under 1. For another it would go on for good."""

    def goes_on(state):
        value, steps = state
        return ((value >= 1) | (value <= 0)) & (steps < 100)

    value, steps = lax.while_loop(goes_on, lambda state: (state[0] / 2, state[1] + 1), (a, 0))
    jax.debug.callback(lambda steps: STEPS.append(int(steps)), steps)
    return value


STEPS = []

GUARDED = {
    "data": lambda w, z: lax.cond(z > 0, halve, lambda z: 0.25, z) * (w - z) ** 2,
    "both": lambda w, z: lax.cond(z > 0, lambda: halve(z) * w**2, lambda: abs(w) * 0),
}


@pytest.mark.parametrize(("name", "copies"), [("data", 400), ("both", 1)])
def test_a_loop_is_not_run_on_rows_that_its_guard_skips(name, copies):
    STEPS.clear()
    found = analyze(GUARDED[name], 0.0, rows=np.tile(ROWS, copies))
    jax.effects_barrier()
    assert (found.curvature, found.smoothness) == ("convex", 1.5)
    assert max(STEPS, default=0) <= 2


def test_a_loop_that_never_ends_without_its_guard():
    def endless(a):
        return lax.while_loop(lambda v: (v >= 1) | (v <= 0), lambda v: v / 2, a)

    def in_a_branch(w, z):
        return lax.cond(z > 0, endless, jnp.ones_like, z) * abs(w)

    def in_a_loop(w, z):
        return abs(w * lax.while_loop(lambda v: v >= 1, endless, z))

    assert analyze(in_a_branch, 0.0, rows=ROWS).lipschitz == 1
    assert analyze(in_a_loop, 0.0, rows=ROWS).lipschitz == 1
    assert analyze(lambda w, z: in_a_branch(z, w), 0.0, rows=ROWS).curvature == "unknown"


def test_without_jit():
    def f(w):
        return lax.map(lambda x: jnp.hypot(x, x) + x, w).sum()

    with jax.disable_jit():
        assert subgradient(f)(jnp.zeros(1)) == 1
        assert analyze(f, np.zeros(1)).curvature == "convex"


def everything(w):
    v = w.ravel()
    ours = kinks.l1_norm(w) + kinks.l2_norm(w) + kinks.max_norm(w) + kinks.maximum(w, 1).sum()
    ours += kinks.positive_part(w).sum() + kinks.l2_norm(w) ** 2 + kinks.maximum(w @ v[:3] * 0)
    plain = jnp.clip(w, -1.0, 9.0).sum() + w.max(0).sum() + jnp.linalg.norm(w, axis=0).sum()
    plain += jnp.hypot(v, 1.0).sum() + jnp.max(jnp.eye(6, dtype=w.dtype) @ v - 1.0)
    return ours + plain + jnp.sum(jnp.minimum(abs(w), 1.0) ** 2) + jnp.cosh(jnp.linalg.norm(w) / 9)


@pytest.mark.slow_cases("float64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_strict_promotion_changes_nothing(dtype, x64):
    w = jnp.arange(-2, 4, dtype=dtype).reshape(2, 3)
    usual = jax.jit(subgradient(everything))(w)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        strict = jax.jit(subgradient(everything))(w)
        found = analyze(kinks.l2_norm, w, domain=sets.Box(0.0, 1.0))
    assert strict.dtype == dtype
    assert_allclose(strict, usual)
    assert (found.curvature, found.upper) == ("convex", approx(6**0.5))
