"""Lower ends of worst cases that have no proof, each in a process of its own."""

import argparse
import multiprocessing
import sys
import time

import jax
import jax.numpy as jnp
import optax

import jaxconvex as jc
from bench.timing import agree
from jaxconvex.verdicts.lower import LowerEnd

_KNOWN = {"Adam": 2.267, "Polyak's step": 0.54855}
"""On the Lipschitz class, an instance with at least this excess after 6 steps is known."""


def _polyak(w: jax.Array, oracle: jc.Oracle) -> jax.Array:
    value, gradient = oracle.value_and_grad(w)
    return w - value / jnp.maximum(gradient @ gradient, 1e-30) * gradient


def _searched(name: str, constant: str) -> tuple[float, float]:
    method = jc.gd(optax.adam(0.3), output="last")
    if name != "Adam":
        method = jc.method(lambda w: w, _polyak, batch=None)
    start = time.perf_counter()
    family = jc.ProblemClass(B=1.0, **{constant: 1.0})
    worst = jc.worst_case(method, family, steps=6, key=jax.random.key(0))
    return time.perf_counter() - start, worst.lower


def _fitted(steps: int) -> tuple[float, float]:
    start = time.perf_counter()
    method, family = jc.gd(1.0, output="last"), jc.ProblemClass(B=1.0, beta=1.0)
    end = LowerEnd(method, family, steps, jc.quantities.excess_risk, jax.random.key(0))
    value = end.measure_cheap().value
    return time.perf_counter() - start, value


def no_proof(options: argparse.Namespace) -> None:
    """`worst_case` for 6 steps of methods with no proof, and the simple problems on long runs"""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for constant in ("rho", "beta"):
            for name, known in _KNOWN.items():
                seconds, lower = pool.apply(_searched, (name, constant))
                if constant == "rho" and lower < known:
                    sys.exit(f"{name}: the search reached {lower:.8g}, and {known} is known")
                print(
                    f"  {name}, {constant} = 1: at least {lower:.5g} in {seconds:.1f} s", flush=True
                )
        for steps in (1000, 100_000):
            seconds, lower = pool.apply(_fitted, (steps,))
            agree("worst case", lower, 1 / (4 * steps + 2), 1e-5 * lower)
            print(f"  gradient descent, T = {steps:,}: {seconds:.1f} s", flush=True)
