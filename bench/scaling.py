"""How time and memory grow."""

import argparse
import time
from typing import Any

import jax
import numpy as np

import jaxconvex as jc
from bench.sgd import RADIUS, STEP, rows
from bench.timing import agree, peak_megabytes, race


def _problem() -> Any:
    return jc.linear_problem(jc.losses.hinge, *rows(), domain=jc.sets.Ball(RADIUS))


def _trials(steps: int, n: int, problem: Any = None) -> Any:
    return jc.trials(problem or _problem(), jc.sgd(STEP), steps=steps, n=n, key=jax.random.key(0))


def _stream(batches: int) -> Any:
    x, y = rows()
    return jc.learn_stream(_problem(), jc.sgd(STEP), ((x.copy(), y.copy()) for _ in range(batches)))


def growth(options: argparse.Namespace) -> None:
    """the time of ten times the work"""
    n, problem = options.seeds // 4, _problem()
    base, steps, trials = race(
        {
            "base": lambda: _trials(10_000, n, problem),
            "steps": lambda: _trials(100_000, n, problem),
            "trials": lambda: _trials(10_000, 10 * n, problem),
        }
    ).values()
    print(f"  steps {steps.seconds / base.seconds:.1f}, trials {trials.seconds / base.seconds:.1f}")


def memory(options: argparse.Namespace) -> None:
    """peak MB of a fresh process, and with ten times the length"""
    for name, run, short, long in [
        ("trials", _trials, (10_000, 256), (100_000, 256)),
        ("stream", _stream, (100,), (1000,)),
    ]:
        print(f"  {name}: {peak_megabytes(run, *short):.0f}, {peak_megabytes(run, *long):.0f}")


def extremes(options: argparse.Namespace) -> None:
    """a million trials, and a float32 mean over 1e8 steps beside the float64 one"""
    start = time.perf_counter()
    runs = _trials(100, 10**6)
    print(
        f"  {len(runs.value):,} trials of 100 steps: {time.perf_counter() - start:.0f} s",
        flush=True,
    )
    x, y = rows()
    means = []
    for dtype in ("float32", "float64"):
        with jax.enable_x64(dtype == "float64"):
            problem = jc.linear_problem(
                jc.losses.logistic, x.astype(dtype), y, domain=jc.sets.Ball(RADIUS)
            )
            means.append(np.asarray(_trials(10**8, 1, problem).w[0]))
    error = np.linalg.norm(means[0] - means[1]) / np.linalg.norm(means[1])
    agree("mean iterate", error, 0, 1e-4)
    print(f"  1e8 steps: the mean iterates differ by a relative {error:.1e}")


def _subsets(count: int) -> None:
    (x, y), key = rows(), jax.random.key(0)
    for size in range(400, 400 + count):
        problem = jc.linear_problem(jc.losses.hinge, x[:size], y[:size])
        jax.block_until_ready(jc.learn(problem, jc.sgd(STEP), steps=10, key=key))


def _checkpoints(count: int) -> None:
    jc.compare({"sgd": jc.sgd()}, _problem(), steps=100, checkpoints=count, key=jax.random.key(0))


def programs(options: argparse.Namespace) -> None:
    """peak MB after 50 and 150 sizes of data, and with 100 and 1e9 checkpoints for 100 steps"""
    for name, run, sizes in [
        ("sizes", _subsets, (50, 150)),
        ("checkpoints", _checkpoints, (100, 10**9)),
    ]:
        print(f"  {name}: {', '.join(f'{peak_megabytes(run, size):.0f}' for size in sizes)}")
