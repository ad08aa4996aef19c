"""SGD on sparse rows."""

import argparse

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


def _compare(d: int, n: int = 100_000, passes: int = 20, l2: float = 1e-6) -> None:
    rng, key = np.random.default_rng(0), jax.random.key(0)
    values, columns = rng.normal(size=20 * n) / 20**0.5, rng.integers(0, d, 20 * n, "int32")
    x = sparse.csr_array(
        (values.astype("float32"), columns, 20 * np.arange(n + 1, dtype="int32")), (n, d)
    )
    x.sum_duplicates()
    y = np.sign(x @ rng.normal(size=d))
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
