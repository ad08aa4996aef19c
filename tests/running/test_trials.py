import contextlib
import os
import socket
import subprocess
import sys
import time

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.running import layout


def hinge(rows, radius=2.0, columns=20):
    return jc.linear_problem(
        jc.losses.hinge, rows[0][:, :columns], rows[1], domain=jc.sets.Ball(radius)
    )


@pytest.mark.parametrize(("columns", "fewest"), [(3, 1), (20, 10**6)], ids=["lanes", "sequence"])
def test_trials_equal_vmapped_learn(quick_compile, x64, key, rows, monkeypatch, columns, fewest):
    monkeypatch.setattr(layout, "_FEWEST_LANES", fewest)
    problem, keys = (
        hinge(rows, columns=columns),
        jax.vmap(jax.random.fold_in, (None, 0))(key, np.arange(37)),
    )
    runs = jc.trials(problem, jc.sgd(0.1), steps=200, n=37, key=key)
    mapped = jax.vmap(lambda key: jc.learn(problem, jc.sgd(0.1), steps=200, key=key))(keys)
    chex.assert_trees_all_close(runs, mapped, rtol=1e-7, atol=1e-12)
    assert len(np.unique(runs.value)) == 37 and runs.w.dtype == np.float64


def test_chunks_and_legs_change_nothing(quick_compile, x64, key, rows, monkeypatch):
    whole = jc.trials(hinge(rows), jc.sgd(), steps=200, n=37, key=key)
    monkeypatch.setattr(layout, "_CALL_WORK", 7000)
    cut = jc.trials(hinge(rows), jc.sgd(), steps=200, n=5, key=key, record_every=50)
    np.testing.assert_allclose(cut.w, whole.w[:5], atol=1e-12)
    assert cut.history.steps.tolist() == [[50, 100, 150, 200]] * 5
    np.testing.assert_allclose(cut.history.value[:, -1], cut.value)


def test_new_data_step_radius_or_key_compiles_nothing(quick_compile, rows, compilations):
    def run(scale, step, radius, seed):
        problem, key = hinge((scale * rows[0], rows[1]), radius), jax.random.key(seed)
        one = jc.learn(problem, jc.sgd(step), steps=200, key=key)
        return one.value, jc.trials(problem, jc.sgd(step), steps=200, n=37, key=key).value

    first = run(1.0, 0.1, 2.0, 0)
    compilations.clear()
    second = run(2.0, np.float32(0.3), 1, 1)
    assert not compilations and first[0] != second[0]
    jax.jit(lambda: jnp.ones(3))()
    assert compilations


@pytest.mark.slow_cases("own loss")
@pytest.mark.parametrize("own", [False, True], ids=["linear", "own loss"])
def test_other_horizons_and_another_n_compile_nothing(quick_compile, rows, key, compilations, own):
    problem = hinge(rows)
    if own:
        problem = jc.Problem(
            lambda w, z: abs(z[0] @ w - z[1]), rows, np.zeros(20), domain=problem.domain
        )
    jc.verify(jc.bounds.sgd_lipschitz, problem, steps=[10, 100], n=300, key=key)
    compilations.clear()
    report = jc.verify(jc.bounds.sgd_lipschitz, problem, steps=[7, 33, 500], n=777, key=key)
    assert not compilations and all(check.trials for check in report.checks)


@pytest.mark.slow
def test_a_run_in_pieces_equals_the_run_in_one(quick_compile, x64, key, rows):
    problem, method = (
        hinge(rows),
        jc.sgd(jc.schedules.power(0.5), output="weighted", order="shuffled"),
    )
    whole = jc.learn(problem, method, steps=200, key=key)
    first = jc.learn(problem, method, steps=100, key=key)
    second = jc.learn(problem, method, steps=100, key=key, state=first.state)
    np.testing.assert_allclose(second.w, whole.w, atol=1e-12)
    assert second.steps == 200
    with pytest.raises(ValueError, match="another method"):
        jc.learn(problem, jc.sgd(0.1, output="last"), steps=1, key=key, state=first.state)


def test_trials_refuses_to_be_traced(key, rows):
    with pytest.raises(TypeError, match="from the host"):
        jax.jit(lambda key: jc.trials(hinge(rows), jc.sgd(), steps=1, n=1, key=key))(key)


SCRIPT = """
import sys
import jax, numpy as np
if len(sys.argv) > 2:
    address, rank = sys.argv[2], int(sys.argv[3])
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
jax.config.update("jax_enable_x64", True)
import jaxconvex as jc
data = np.load(sys.argv[1])
problem = jc.linear_problem(jc.losses.hinge, data["x"], data["y"], domain=jc.sets.Ball(2.0))
runs = None
for steps in [200] if len(sys.argv) == 2 else [80, 120]:
    state = runs and runs.state
    runs = jc.trials(problem, jc.sgd(0.1), steps=steps, n=37, key=jax.random.key(0), state=state)
print("RESULT", jax.device_count(), *np.asarray(runs.value))
"""


@pytest.mark.parametrize("hosts", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_devices_and_hosts_give_the_same_results_in_order(
    quick_compile, x64, key, rows, tmp_path, hosts
):
    np.savez(tmp_path / "rows.npz", x=rows[0], y=rows[1])
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    env |= {"JAX_NUM_CPU_DEVICES": str(4 // hosts), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SCRIPT, tmp_path / "rows.npz"]
    extras = [[]] if hosts == 1 else [[address, "0"], [address, "1"]]
    workers = [
        subprocess.Popen(command + e, env=env, stdout=subprocess.PIPE, text=True) for e in extras
    ]
    try:
        expected = jc.trials(hinge(rows), jc.sgd(0.1), steps=200, n=37, key=key).value
        for worker in workers:
            devices, *values = worker.communicate(timeout=200)[0].split("RESULT")[1].split()
            assert devices == "4"
            np.testing.assert_allclose(np.array(values, float), expected, atol=1e-12)
    finally:
        for worker in workers:
            worker.kill()


def test_an_interrupt_cancels_the_remaining_work(key, rows, monkeypatch):
    reports = []

    def interrupted(future):
        while not reports and not future.done():
            time.sleep(0.01)
        raise KeyboardInterrupt

    def progress(name, total):
        return contextlib.nullcontext(lambda amount: reports.append(amount / total))

    monkeypatch.setattr("jaxconvex.running.chunks.progress", progress)
    monkeypatch.setattr("concurrent.futures.Future.result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jc.trials(hinge(rows), jc.sgd(0.1), steps=2**30, n=2, key=key)
    assert 0 < sum(reports) < 0.5
