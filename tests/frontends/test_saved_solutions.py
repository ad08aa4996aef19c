import collections
import dataclasses
import json
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex.frontends import pytrees

pytestmark = pytest.mark.usefixtures("quick_compile")


def assert_same(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert x.dtype == y.dtype
        is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        np.testing.assert_array_equal(*(jax.random.key_data(z) if is_key else z for z in (x, y)))


def reopened(solution, folder):
    jc.save(folder / "run.json", solution)
    json.loads((folder / "run.json").read_text(), parse_constant=pytest.fail)
    return jc.load(folder / "run.json")


def test_saved_trials_carry_on_as_if_unbroken(tmp_path, key):
    problem = jc.Problem(lambda w, z: (w["a"] - z) ** 2, [0.0, 1.0], {"a": 3.0})
    noisy_adam = optax.chain(optax.add_noise(0.1, 0.5, key), optax.adam(0.1))
    run = jax.tree_util.Partial(
        jc.trials, problem, jc.sgd(noisy_adam, output="suffix"), n=4, key=key, horizon=20
    )
    first = run(steps=12, record_every=6)
    loaded = reopened(first, tmp_path)
    assert_same(loaded, first)
    np.testing.assert_allclose(run(steps=8, state=loaded.state).w["a"], run(steps=20).w["a"], 1e-5)


@pytest.mark.slow_cases("ellipsoid", "saga", "perceptron")
@pytest.mark.parametrize("name", ["sgd", "ellipsoid", "saga", "perceptron"])
def test_float64_opens_whole_in_any_mode(tmp_path, rows, key, name):
    method = jc.ellipsoid(3.0) if name == "ellipsoid" else getattr(jc, name)()
    with jax.enable_x64():
        domain = jc.sets.Ball(3.0) if name == "sgd" else None
        problem = jc.linear_problem(jc.losses.logistic2, *rows, domain=domain)
        run = jc.learn(problem, method, steps=5, key=key)
    loaded = reopened(run, tmp_path)
    assert_same(loaded, run)
    with jax.enable_x64():
        again = (jc.learn(problem, method, steps=5, key=key, state=x.state) for x in (loaded, run))
        assert_same(*again)


def test_a_users_containers_come_back_and_nothing_is_imported():
    class Pair(NamedTuple):
        a: jax.Array

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Layer:
        w: jax.Array
        name: str = dataclasses.field(metadata={"static": True})

    odd = jnp.array([math.nan, -math.inf], jnp.bfloat16)
    tree = {1: [Pair(jnp.zeros((0, 2)))], 2: (Layer(jnp.ones(2), "first"), None)}
    assert_same(pytrees.from_data(pytrees.to_data(tree)), tree)
    assert str(pytrees.from_data(pytrees.to_data(odd))) == str(odd)
    unknown = {"module": "never_imported"}
    assert pytrees.from_data(pytrees.to_data(Pair(3)) | unknown).a == 3
    with pytest.raises(ImportError, match="never_imported"):
        pytrees.from_data(pytrees.to_data(tree[2][0]) | unknown)
    with pytest.raises(TypeError, match="OrderedDict: use pickle"):
        pytrees.to_data(collections.OrderedDict())


def test_a_damaged_solution_is_named(tmp_path):
    file = tmp_path / "run.json"
    jc.save(file, jc.minimize(jnp.square, 1.0, jc.gd(0.25), steps=2))
    file.write_text(file.read_text().replace('"entries": [2]', '"entries": []'))
    with pytest.raises(ValueError, match=r"run\.json holds a damaged solution"):
        jc.load(file)
