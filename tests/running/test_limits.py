"""Runs that overflow, and work that would not fit."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.core import compiling

pytestmark = pytest.mark.usefixtures("quick_compile")


@pytest.fixture
def problem():
    return jc.Problem(lambda w, z: abs(w - z), [0.0, 1.0], 0.0, domain=jc.sets.Box(-1.0, 1.0))


@pytest.mark.parametrize("step", [lambda w, _: w + jnp.inf, lambda w, o: o.project(w - jnp.inf)])
def test_a_projection_does_not_hide_an_infinite_iterate(problem, key, step):
    run = jc.learn(problem, jc.method(lambda w: w, step), steps=1, key=key)
    assert run.status == jc.Status.DIVERGED


def test_the_step_counter_does_not_wrap(problem):
    method = jc.gd(0.1, output="last")
    late = jc.learn(problem, method, steps=1).state._replace(t=np.int32(2**31 - 3))
    assert jc.learn(problem, method, steps=2, state=late).steps == 2**31 - 1
    with pytest.raises(ValueError, match="2,147,483,648"):
        jc.learn(problem, method, steps=3, state=late)


def test_results_larger_than_memory_are_refused_with_their_size(key):
    wide = jc.Problem(jnp.sum, None, np.zeros(10_000))
    with pytest.raises(ValueError, match=r"trials would take [\d,.]+ GB"):
        jc.trials(wide, jc.gd(0.1), steps=1, n=10**9, key=key)
    with pytest.raises(ValueError, match=r"checkpoints would take [\d,.]+ GB"):
        jc.learn(wide, jc.gd(0.1), steps=10**9, record_every=1)


def test_the_reach_of_a_long_run_takes_no_memory_for_each_step(problem):
    """The sum of 1 / sqrt t is 2 sqrt T + zeta(1 / 2), and a little more."""
    method = jc.sgd(jc.schedules.power(1.0), project=False)
    assert method.reach(problem, 10**6).radius == pytest.approx(1998.54, rel=1e-4)

    def total(steps):
        return jc.schedules.total_size(method.step_sizes, problem, steps)

    program = jax.jit(total, static_argnums=0).lower(10**9).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2**20


def traced(f):
    jax.eval_shape(compiling.compiled(f), 1.0)


def built(f):
    compiling.executable(f, "cpu", 1.0)


@pytest.mark.slow_cases("traced")
@pytest.mark.parametrize(
    ("use", "kept"), [(traced, compiling.KEPT), (built, compiling.KEPT_EXECUTABLES)]
)
def test_a_dead_closure_is_freed_with_its_program(use, kept):
    def used_once():
        def f(w):
            return w

        use(f)
        return weakref.ref(f)

    closures = [used_once() for _ in range(kept + 5)]
    gc.collect()
    assert sum(closure() is not None for closure in closures) <= kept
