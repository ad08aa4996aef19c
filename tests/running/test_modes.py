"""JAX's modes, meshes and kinds of key change no result."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def running_mean(rows):
    """A problem, and a method whose answer is the mean of the rows that it has drawn."""
    problem = jc.Problem(lambda w, z: (w - z) ** 2 / 2, rows, 0.0)
    return problem, jc.sgd(jc.schedules.power(1.0, 1.0), output="last")


@pytest.mark.parametrize(
    "mode",
    [
        lambda: jax.numpy_dtype_promotion("strict"),
        lambda: jax.numpy_rank_promotion("raise"),
        jax.disable_jit,
    ],
    ids=["strict", "rank", "no jit"],
)
def test_a_run_in_another_mode(mode):
    with mode():
        problem = jc.linear_problem(jc.losses.hinge, [[1.0, 2.0], [1.0, 0.0]], [1, -1])
        run = jc.learn(problem, jc.sgd(0.5, output="last", order="cyclic"), steps=2)
    assert run.w.tolist() == [0, 1]


def test_trial_i_is_learn_with_another_kind_of_key():
    problem, method = running_mean(np.arange(100.0))
    key = jax.random.key(0, impl="rbg")
    alone = [jc.learn(problem, method, steps=3, key=jax.random.fold_in(key, i)).w for i in range(9)]
    np.testing.assert_allclose(jc.trials(problem, method, steps=3, n=9, key=key).w, alone)


ON_TWO_DEVICES = """
import jax, numpy as np, jaxconvex as jc
from jax.sharding import NamedSharding, PartitionSpec

mesh, split = jax.make_mesh((2,), ("rows",)), PartitionSpec("rows")
rows = jax.device_put(np.array([1.0, 3.0, 5.0, 11.0]), NamedSharding(mesh, split))
to_the_mean = jc.gd(0.5, output="last")

def problem(rows):
    return jc.Problem(lambda w, z: (w - z) ** 2, rows, 0.0)

def learn(rows):
    return jc.learn(problem(rows), to_the_mean, steps=1).w[None]

def trials():
    return jc.trials(problem(rows), to_the_mean, steps=1, n=2, key=jax.random.key(0)).w

with jax.set_mesh(mesh):
    assert trials().tolist() == [5, 5]
    in_shards = jax.jit(jax.shard_map(learn, in_specs=split, out_specs=split))(rows)
assert in_shards.tolist() == [2, 8]
with jax.default_device(jax.devices()[1]):
    assert trials().devices() == {jax.devices()[1]}
"""


@pytest.mark.slow
def test_meshes_shards_and_a_default_device():
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], env=env, check=True)
