"""The CPU's one-kernel hint, and the GPU's forms of the loop, neither of which needs a GPU."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import sparse

import jaxconvex as jc
from jaxconvex.core import devices
from jaxconvex.core.kernel import as_one_kernel
from jaxconvex.running import layout
from jaxconvex.running.inspection import inspect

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


def gpu(gigabytes=8):
    return SimpleNamespace(
        platform="gpu", process_index=0, memory_stats=lambda: {"bytes_limit": gigabytes * 10**9}
    )


def on_a_gpu(problem, key, *, n, stops=1):
    found = inspect(problem, jc.sgd(0.1), key)
    job = layout.Job(problem, found, n=n, steps=10**9, stops=stops, batch=1, separate=False)
    return layout.choose(job, [gpu()])


def test_a_gpus_chunk_leaves_room_for_dense_rows_and_checkpoints(key):
    x = sparse.random_array((50, 10**6), density=1e-5, rng=0).tocsr()
    chosen = on_a_gpu(jc.linear_problem(jc.losses.hinge, x, np.ones(50)), key, n=65_536, stops=999)
    vector = 4 * 10**6
    assert chosen.in_lanes and chosen.trials * (4 + 3 * chosen.stops) * vector < 8e9


def test_a_gpus_call_is_short_even_with_few_seeds(rows, key):
    chosen = on_a_gpu(jc.linear_problem(jc.losses.hinge, *rows), key, n=8)
    assert chosen.trials == 8 and chosen.steps_per_call <= 10**5


def test_one_small_run_goes_to_the_cpu_beside_a_gpu(monkeypatch):
    cpu, other = jax.devices("cpu")[0], gpu()
    monkeypatch.setattr(jax, "devices", lambda: [other])
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [cpu if backend else other])
    assert devices.devices_for([], entries=1000, sequential=True) == [cpu]
    assert devices.devices_for([], entries=10**8, sequential=True) == [other]
    assert devices.devices_for([], entries=1000, sequential=False) == [other]


def test_forms_follow_where_the_data_is_placed():
    placed = jax.device_put(jnp.ones(3), jax.devices("cpu")[0])
    with as_on_a_gpu():
        assert devices.platform_of([placed]) == "cpu" and devices.platform_of([1.0]) == "gpu"


def test_a_cpu_keeps_the_users_precision():
    problem = jc.linear_problem(jc.losses.squared, np.eye(3), np.ones(3))
    with jax.default_device("cpu"), jax.default_matmul_precision("highest"):
        text = str(jax.make_jaxpr(problem.risk)(np.ones(3)))
    assert "Precision.HIGHEST" in text


@pytest.mark.parametrize("name", ["sgd", "ellipsoid", "perceptron"])
def test_the_gpu_forms_give_the_same_results(quick_compile, x64, rows, key, name):
    problem = jc.linear_problem(jc.losses.logistic, sparse.csr_array(rows[0]), rows[1])
    expected = jc.learn(problem, METHODS[name](), steps=40, key=jax.random.fold_in(key, 2))
    with as_on_a_gpu():
        runs = jc.trials(problem, METHODS[name](), steps=40, n=3, key=key)
    np.testing.assert_allclose(runs.w[2], expected.w, atol=1e-9)
    assert (runs.steps[2], runs.status[2]) == (expected.steps, expected.status)
