"""A value means what it meant when it was built, and keeps nothing that no longer holds."""

import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def test_rows_replace_a_samplers_risk():
    problem = jc.Problem(lambda w, z: abs(w - z), jax.random.uniform, 0.0, risk=lambda w: 0.5 - w)
    assert problem.with_data(np.array([3.0, 8.0])).risk(0.0) == 5.5


def test_a_new_domain_is_checked_against_the_penalty():
    problem = jc.Problem(jnp.sum, None, np.zeros(2), penalty=jc.penalties.L1(1.0))
    with pytest.raises(ValueError, match="no exact proximal step"):
        problem.on(jc.sets.Simplex())


def test_a_new_method_reads_what_its_functions_read_now():
    def init(w):
        return w

    def step(w, oracle):
        return w - size * oracle.grad(w)

    problem = jc.Problem(jnp.square, None, 1.0)
    for size in (0.25, 0.125):
        assert jc.learn(problem, jc.method(init, step), steps=1).w == 1 - 2 * size


def test_a_problem_owns_its_numbers():
    """JAX shares a buffer only if it is aligned to 64 bytes."""
    buffer = np.ones(48, np.float32)
    first = -buffer.ctypes.data % 64 // 4
    rows, slopes = buffer[first : first + 2], buffer[first + 16 : first + 18]
    problem = jc.Problem(lambda w, z: z * (w @ slopes), rows, rows)
    buffer *= 7
    assert problem.risk(problem.w0) == 2


@pytest.mark.parametrize("leaf", [np.int32(3), np.array([True, False])])
def test_a_leaf_that_is_not_floating_is_not_trained(leaf):
    with pytest.raises(TypeError, match=r"w0\['fixed'\]"):
        jc.Problem(lambda w: w["free"] ** 2, None, {"free": 1.0, "fixed": jnp.asarray(leaf)})


def test_a_pickle_keeps_float64():
    with jax.enable_x64():
        saved = pickle.dumps(jc.Problem(operator.mul, [2.0**30 + 1], 0.0))
    assert pickle.loads(saved).data.tolist() == [2.0**30 + 1]
