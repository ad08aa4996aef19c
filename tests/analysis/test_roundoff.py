import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxconvex.analysis.roundoff import ULPS, roundoff

POINTS = np.linspace(0.5, 1.5, 50)


def test_a_narrower_float_brings_its_own_rounding(x64):
    def f(x):
        return x.astype(jnp.float32)

    actual = abs(POINTS.astype(np.float32) - POINTS)
    estimate = np.asarray(roundoff(f)(POINTS))
    assert (actual < estimate).all()
    assert (estimate <= 1.1 * ULPS * np.finfo(np.float32).eps * POINTS).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_callbacks_floats_are_taken_to_be_rounded(dtype):
    def f(x):
        shape = jax.ShapeDtypeStruct(x.shape, dtype)
        return jax.pure_callback(lambda x: np.exp(x).astype(dtype), shape, x)

    estimate = np.asarray(roundoff(f)(POINTS.astype(np.float32)))
    ulps = estimate / (np.finfo(np.float32).eps * np.exp(POINTS))
    assert (ulps > 1).all() if dtype == np.float32 else not ulps.any()
    assert (ulps <= ULPS + 2).all()
