"""Many seeds on a sampler, beside the plain `jit(vmap(scan))` of the same runs."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxconvex as jc
from bench.timing import agree, race

D = 5

NOISES = {
    "Student's t": lambda key: jax.random.t(key, 2.1, (D,)),
    "normal": lambda key: jax.random.normal(key, (D,)),
}


def risk(w: Any) -> Any:
    return jnp.sum(w**2) / 2


@jax.jit(static_argnums=(0, 1))
def plain_loop(draw: Callable[[Any], Any], steps: int, keys: Any) -> Any:
    """The risk after each step of SGD with steps 1 / t."""

    def run(key: Any) -> Any:
        def step(w: Any, t: Any) -> Any:
            w = w - (w + draw(jax.random.fold_in(key, t))) / t
            return w, risk(w)

        return jax.lax.scan(step, jnp.ones(D), jnp.arange(1, steps + 1))[1]

    return jax.vmap(run)(keys)


def noise(options: argparse.Namespace) -> None:
    """time as a multiple of the plain loop's"""
    key, method = jax.random.key(0), jc.sgd(jc.schedules.power(1.0, 1.0), output="last")
    for name, draw in NOISES.items():
        problem = jc.Problem(lambda w, z: risk(w) + w @ z, draw, np.ones(D), risk=risk, optimum=0)
        for n, steps in ((256, 300), (options.seeds // 2, 1000)):
            size: dict[str, Any] = {"steps": steps, "n": n, "key": key}
            plain, trials, compare = race(
                {
                    "plain": functools.partial(plain_loop, draw, steps, jax.random.split(key, n)),
                    "trials": functools.partial(jc.trials, problem, method, **size),
                    "compare": functools.partial(jc.compare, {"sgd": method}, problem, **size),
                }
            ).values()
            typical = float(np.median(plain.result[:, -1]))
            for values in (trials.result.value, compare.result.curves["sgd"].values[:, -1]):
                agree("median risk", float(np.median(values)), typical, typical / 4)
            print(
                f"  {name}, {n} seeds of {steps} steps: plain {plain.seconds:.2f} s, "
                f"trials {trials.seconds / plain.seconds:.2f}, "
                f"compare {compare.seconds / plain.seconds:.2f}",
                flush=True,
            )
