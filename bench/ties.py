"""What it costs to watch for ties in a loss that has no proof of convexity."""

import argparse
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxconvex as jc
from bench.sgd import STEP, rows
from bench.timing import agree, race


def textbook_logistic(w: Any, z: Any) -> Any:
    margin = -z[1] * (z[0] @ w)
    return jax.nn.relu(margin) + jnp.log1p(jnp.exp(-jnp.abs(margin)))


def by_jax_grad(w: Any, oracle: jc.Oracle) -> Any:
    return w - STEP * jax.grad(oracle.problem.mean_loss)(w, oracle.drawn)


def by_the_oracle(w: Any, oracle: jc.Oracle) -> Any:
    return w - STEP * oracle.grad(w)


def cost(options: argparse.Namespace) -> None:
    """time with `oracle.grad`, over that with `jax.grad`, for the textbook logistic loss"""
    (x, y), key = rows(options.data), jax.random.key(0)
    start = np.full(x.shape[1], 0.01)  # From 0, `jax.grad` would never move.
    problem = jc.Problem(textbook_logistic, (x, y), start)
    cases = {
        "SGD on 256 seeds": (1, functools.partial(jc.trials, n=256, steps=100_000, key=key)),
        "one full-batch run": (None, functools.partial(jc.learn, steps=10_000)),
    }
    for name, (batch, run) in cases.items():
        methods = [
            jc.method(lambda w: w, step, batch=batch) for step in (by_the_oracle, by_jax_grad)
        ]
        runs = {repr(method): functools.partial(run, problem, method) for method in methods}
        ours, plain = race(runs).values()
        agree(name, float(ours.result.value.mean()), float(plain.result.value.mean()), 1e-4)
        print(f"  {name}: {ours.seconds / plain.seconds:.2f}", flush=True)
