"""A repeated run traces the user's method again, and not the problem."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def test_a_repeat_traces_no_gradient_and_notices_a_changed_closure(key, monkeypatch):
    settings = {"size": 0.25}

    def step(w, oracle):
        return oracle.project(w - settings["size"] * oracle.grad(w))

    def answer(scale):
        problem = jc.Problem(lambda w: scale * w**2, None, 1.0, domain=jc.sets.Ball(2.0))
        return float(jc.trials(problem, jc.method(lambda w: w, step), steps=1, n=1, key=key).w[0])

    assert answer(1.0) == 0.5
    with monkeypatch.context() as patch:
        patch.delattr(jc.Problem, "value_and_grad")
        assert answer(1.0) == 0.5
    assert answer(0.5) == 0.75
    settings["size"] = 0.125
    assert answer(1.0) == 0.75


def test_a_users_own_set_is_read_again(key):
    settings = {"edge": 0.5}

    class Cube(jc.sets.ConvexSet):
        def _project(self, x):
            return jnp.clip(x, -settings["edge"], settings["edge"])

    problem = jc.Problem(jnp.sum, None, np.zeros(1), domain=Cube())
    method = jc.method(lambda w: w, lambda w, oracle: oracle.project(w - oracle.grad(w)))
    assert jc.learn(problem, method, steps=1).w == -0.5
    settings["edge"] = 0.25
    assert jc.learn(problem, method, steps=1).w == -0.25


@pytest.mark.slow
def test_batches_of_long_rows_equal_numpy(key):
    """Such rows are copied by way of arithmetic, which must change nothing."""
    x = np.random.default_rng(0).normal(size=(1000, 57)).astype("float32")
    problem = jc.Problem(lambda w, z: w @ z, x, np.zeros(57))
    method = jc.sgd(1.0, output="last", batch=32, order="cyclic")
    runs = jc.trials(problem, method, steps=3, n=1, key=key)
    np.testing.assert_allclose(runs.w[0], -x[:96].sum(axis=0) / 32, atol=1e-6)
