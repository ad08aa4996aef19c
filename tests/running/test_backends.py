"""The CPU's one-kernel hint, and the GPU's forms of the loop, neither of which needs a GPU."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import sparse

import jaxconvex as jc
from jaxconvex.core.kernel import as_one_kernel

HINT = "xla_cpu_small_call"

METHODS = {
    "gd": lambda: jc.gd(0.1),
    "sgd": lambda: jc.sgd(0.1),
    "fista": lambda: jc.fista(),
    "ellipsoid": lambda: jc.ellipsoid(3.0),
    "perceptron": lambda: jc.perceptron(),
}


def looped(body):
    return lambda x: as_one_kernel(lambda x: lax.fori_loop(0, 3, lambda _, x: body(x), x), x)


@pytest.mark.parametrize(
    ("body", "shape", "hinted"),
    [
        (lambda x: jnp.sin(x) * x.sum(), (8,), True),
        (lambda x: x @ x[0] + x @ x[1] + x / 9, (8, 8), True),
        (lambda x: jnp.sort(-x), (8,), False),
        (lambda x: x @ x / 9, (8, 8), False),
        (lambda x: x / x.sum(1, keepdims=True), (500, 100), False),
    ],
)
def test_the_hint_is_given_only_where_it_is_safe(body, shape, hinted):
    x, run = np.random.default_rng(0).random(shape, "float32"), jax.jit(looped(body))
    assert (HINT in run.lower(x).as_text()) == hinted
    np.testing.assert_allclose(run(x), body(body(body(x))), rtol=1e-3)


def test_the_hint_is_reconsidered_under_vmap():
    x, run = np.ones((2000, 57), "float32"), jax.jit(jax.vmap(looped(lambda x: x / x.sum())))
    assert HINT not in run.lower(x).as_text()
    np.testing.assert_allclose(run(x), x / 57, rtol=1e-5)


def test_a_loss_with_a_loop_of_its_own_compiles():
    def f(w):
        return lax.fori_loop(0, 3, lambda i, total: total + (w[i] - 1) ** 2, 0.0)

    method = jc.gd(0.1, output="last")
    sol = jc.minimize(f, jnp.zeros(3), method, steps=100, domain=jc.sets.Ball(2.0))
    np.testing.assert_allclose(sol.w, 1, rtol=1e-5)


@contextlib.contextmanager
def as_on_a_gpu():
    """The precision is part of the key of JAX's caches, so these traces stay apart from others."""
    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        jax.default_matmul_precision("float32"),
    ):
        yield


@pytest.mark.parametrize("name", METHODS)
def test_every_method_lowers_for_cuda_with_no_hint_or_needless_branch(rows, key, name):
    problem = jc.linear_problem(jc.losses.logistic, *rows)

    def run(problem, key):
        return jc.learn(problem, METHODS[name](), steps=300, key=key).w

    def lowered():
        return (
            jax.jit(lambda *a: run(*a))
            .trace(problem, key)
            .lower(lowering_platforms=("cuda",))
            .as_text()
        )

    assert HINT not in lowered()
    with as_on_a_gpu():
        text = lowered()
    # The ellipsoid must not call an objective at a point that a constraint has ruled out.
    assert HINT not in text and ("stablehlo.case" in text) == (name == "ellipsoid")
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


@pytest.mark.parametrize("name", ["sgd", "ellipsoid", "perceptron"])
def test_the_gpu_forms_give_the_same_results(quick_compile, x64, rows, key, name):
    problem = jc.linear_problem(jc.losses.logistic, sparse.csr_array(rows[0]), rows[1])
    expected = jc.learn(problem, METHODS[name](), steps=40, key=jax.random.fold_in(key, 2))
    with as_on_a_gpu():
        runs = jc.trials(problem, METHODS[name](), steps=40, n=3, key=key)
    np.testing.assert_allclose(runs.w[2], expected.w, atol=1e-9)
    assert (runs.steps[2], runs.status[2]) == (expected.steps, expected.status)
