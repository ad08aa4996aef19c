"""Projected, averaged hinge SGD on dense rows."""

import argparse
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxconvex as jc
from bench import peers
from bench.timing import agree, installed, peak_megabytes, race

STEP, RADIUS = 0.05, 5.0


def rows(path: str | None = None, d: int = 57) -> tuple[np.ndarray, np.ndarray]:
    """Unit rows. Generated ones have a direction that tells the classes apart, as real ones do."""
    if path:
        table = np.loadtxt(path, delimiter=",")
        x, y = table[:, :-1], np.where(table[:, -1] > 0, 1, -1)
        x = (x - x.mean(0)) / x.std(0)
    else:
        rng = np.random.default_rng(0)
        y = rng.choice([-1, 1], 4601)
        x = rng.normal(size=(4601, d)) + 0.2 * y[:, None]
    return (x / np.linalg.norm(x, axis=1, keepdims=True)).astype("float32"), y.astype("float32")


def risk(x: Any, y: Any, w: Any) -> float:
    return float(np.maximum(0, 1 - y * (np.atleast_2d(w)[:256] @ x.T)).mean())


def own_hinge(w: Any, z: Any) -> Any:
    return jnp.maximum(0, 1 - z[1] * (z[0] @ w))


def own_step(state: Any, oracle: jc.Oracle) -> Any:
    w, total, _ = state
    return oracle.project(w - STEP * oracle.grad(w)), total + w, oracle.t


OWN_METHOD = jc.method(lambda w: (w, 0 * w, 0), own_step, lambda s: s[1] / jnp.maximum(s[2], 1))


def contenders(x: Any, y: Any, seeds: int, steps: int, batch: int = 1) -> dict[str, Any]:
    key, ball, method = jax.random.key(0), jc.sets.Ball(RADIUS), jc.sgd(STEP, batch=batch)
    linear = jc.linear_problem(jc.losses.hinge, x, y, domain=ball)
    own = jc.Problem(own_hinge, (x, y), np.zeros(x.shape[1]), domain=ball)
    keys, data = jax.random.split(key, seeds), jax.device_put((x, y))
    return {
        "linear_problem": lambda: jc.trials(linear, method, steps=steps, n=seeds, key=key).w,
        "own loss": lambda: jc.trials(own, method, steps=steps, n=seeds, key=key).w,
        "optax loop": lambda: peers.optax_loop(*data, keys, STEP, RADIUS, steps, batch, optax.sgd),
        "Numba loop": lambda: peers.numba_sgd()(x, y, seeds, STEP, RADIUS, steps),
    }


def _alone(name: str, path: str | None, seeds: int) -> Any:
    return contenders(*rows(path), seeds, 10_000)[name]()


def headline(options: argparse.Namespace) -> None:
    """many seeds of 10,000 steps"""
    (x, y), total, cpu = rows(options.data), options.seeds * 10_000, jax.default_backend() == "cpu"
    runs = contenders(x, y, options.seeds, 10_000)
    if not installed("numba"):
        del runs["Numba loop"]
    timings = race(runs)
    ours = timings["linear_problem"]
    print(f"  {'':16}{'ns/step':>9}{'/ ours':>8}{'risk':>9}{'compile s':>11}{'peak MB':>9}")
    for name, (seconds, compiling, w) in timings.items():
        agree(name, risk(x, y, ours.result), risk(x, y, w), 5e-4)
        memory = peak_megabytes(_alone, name, options.data, options.seeds) if cpu else np.nan
        print(
            f"  {name:16}{seconds / total * 1e9:9.3g}{seconds / ours.seconds:8.2f}"
            f"{risk(x, y, w):9.4f}{compiling:11.1f}{memory:9.0f}"
        )
    seconds, _, w = race({"": lambda: peers.sklearn_sgd(x, y, STEP, 2)}, 20)[""]
    each = seconds / (2 * len(y))
    ratio = each * total / ours.seconds
    print(
        f"  {'scikit-learn':16}{each * 1e9:9.3g}{ratio:8.2f}{risk(x, y, w):9.4f}  (no projection)"
    )
    if not cpu:
        block = jnp.ones(2**28)
        bandwidth = 2 * block.nbytes / race({"": lambda: block + 1})[""].seconds
        floor = 5 * x[0].nbytes / bandwidth  # Read a row; read and write w and its sum.
        peak = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 1e6
        print(f"  bandwidth floor {floor * 1e9:9.3g}; peak on the device {peak:.0f} MB")


def _own_code(x: Any, y: Any) -> dict[str, tuple[jc.Problem, Any, Any, float, int]]:
    """For each case: a problem and a method, and the optax rule, step and batch that match them."""
    ball = jc.sets.Ball(RADIUS)
    own = jc.Problem(own_hinge, (x, y), np.zeros(x.shape[1]), domain=ball)
    return {
        "your own method": (own, OWN_METHOD, optax.sgd, STEP, 1),
        "Adam": (own, jc.sgd(optax.adam(0.01)), optax.adam, 0.01, 1),
        "batches of 32": (own, jc.sgd(STEP, batch=32), optax.sgd, STEP, 32),
    }


def methods(options: argparse.Namespace) -> None:
    """your own loss, at 5,000 steps: how many times as fast as the optax loop"""
    (x, y), key, steps = rows(options.data), jax.random.key(0), 5000
    for name, (problem, method, rule, size, batch) in _own_code(x, y).items():
        seeds = options.seeds if batch == 1 else options.seeds // 4
        fixed = *jax.device_put((x, y)), jax.random.split(key, seeds)
        run = functools.partial(jc.trials, problem, method, steps=steps, n=seeds, key=key)
        loop = functools.partial(peers.optax_loop, *fixed, size, RADIUS, steps, batch, rule)
        ours, peer = race({"ours": run, "peer": loop}).values()
        agree(name, risk(x, y, ours.result.w), risk(x, y, peer.result), 5e-4)
        each = ours.seconds / seeds / steps * 1e9
        print(f"  {name}: {each:.3g} ns a step, {peer.seconds / ours.seconds:.1f}", flush=True)


def repeats(options: argparse.Namespace) -> None:
    """what a repeated `trials` spends beside its steps, from a run of one step"""
    (x, y), key = rows(options.data), jax.random.key(0)
    runs = {
        name: functools.partial(jc.trials, problem, method, steps=1, n=1, key=key)
        for name, (problem, method, *_) in _own_code(x, y).items()
    }
    fixed = *jax.device_put((x, y)), jax.random.split(key, options.seeds)
    loop = functools.partial(peers.optax_loop, *fixed, STEP, RADIUS, 5000, 1, optax.sgd)
    peer = race({"": loop}, 2)[""]
    for name, timing in race(runs, 20).items():
        share = timing.seconds / peer.seconds
        print(f"  {name}: {timing.seconds:.3f} s, {share:.3f} of the optax loop's 5,000 steps")


def shapes(options: argparse.Namespace) -> None:
    """how many times as fast as the optax loop"""
    cases = [(2, 1, 10_000), (10, 1, 10_000), (100, 1, 4000), (1000, 1, 1000), (57, 32, 500)]
    for d, batch, steps in cases:
        x, y = rows(d=d)
        runs = contenders(x, y, options.seeds // 2, steps, batch)
        del runs["Numba loop"]
        timings = race(runs, 2)
        peer = timings.pop("optax loop")
        for name, timing in timings.items():
            agree(name, risk(x, y, timing.result), risk(x, y, peer.result), 2e-3)
        ratios = ", ".join(f"{name} {peer.seconds / t.seconds:.1f}" for name, t in timings.items())
        print(f"  d = {d}, batch {batch}: {ratios}", flush=True)


def single(options: argparse.Namespace) -> None:
    """one unprojected run beside SGDClassifier(average=True)"""
    (x, y), key = rows(options.data), jax.random.key(0)
    problem, steps = jc.linear_problem(jc.losses.hinge, x, y), 400 * len(y)
    ours, peer = race(
        {
            "ours": lambda: jc.learn(problem, jc.sgd(STEP), steps=steps, key=key).w,
            "peer": lambda: peers.sklearn_sgd(x, y, STEP, 400),
        }
    ).values()
    agree("risk", risk(x, y, ours.result), risk(x, y, peer.result), 2e-3)
    each, ratio = ours.seconds / steps * 1e9, peer.seconds / ours.seconds
    print(f"  {each:.0f} ns a step: {ratio:.2f} times as fast")
