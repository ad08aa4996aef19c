"""SGD on sparse rows."""

import argparse
import functools

import jax
import numpy as np
from scipy import sparse

import jaxconvex as jc
from bench import peers
from bench.sgd import STEP
from bench.timing import agree, race


def steps(options: argparse.Namespace) -> None:
    """20 non-zeros a row, with averaging and l2, beside SGDClassifier"""
    for d in (10**4, 10**6):
        _compare(d)


def _rows(n: int, d: int) -> tuple[sparse.csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    values, columns = rng.normal(size=20 * n) / 20**0.5, rng.integers(0, d, 20 * n, "int32")
    x = sparse.csr_array(
        (values.astype("float32"), columns, 20 * np.arange(n + 1, dtype="int32")), (n, d)
    )
    x.sum_duplicates()
    return x, np.sign(x @ rng.normal(size=d))


def _compare(d: int, n: int = 100_000, passes: int = 20, l2: float = 1e-6) -> None:
    (x, y), key = _rows(n, d), jax.random.key(0)
    problem = jc.linear_problem(jc.losses.hinge, x, y, l2=l2)
    method = jc.sgd(STEP, order="shuffled")
    ours, peer = race(
        {
            "ours": lambda: jc.learn(problem, method, steps=passes * n, key=key).w,
            "peer": lambda: peers.sklearn_sgd(x, y, STEP, passes, l2),
        }
    ).values()
    agree("risk", float(problem.risk(ours.result)), float(problem.risk(peer.result)), 0.01)
    each, ratio = ours.seconds / (passes * n) * 1e9, ours.seconds / peer.seconds
    print(f"  {d:,} columns: {each:.0f} ns a step, {ratio:.2f} times the peer's time", flush=True)


def choosing(options: argparse.Namespace) -> None:
    """seconds of `choose_step` on 2,000 rows of 20 non-zeros, as the columns grow"""
    for d in (10**3, 10**5):
        problem = jc.linear_problem(jc.losses.hinge, *_rows(2000, d))
        run = functools.partial(jc.choose_step, problem, steps=20_000, key=jax.random.key(0))
        timing = race({"": lambda run=run: run().solution}, 1)[""]
        print(f"  {d:,} columns: {timing.seconds:.1f}, and {timing.compiling:.1f} compiling")
