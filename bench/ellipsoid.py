"""The methods that stop: the ellipsoid beside ellalgo, and the perceptron beside Numba."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxconvex as jc
from bench import peers
from bench.timing import agree, installed, race


def cuts(options: argparse.Namespace) -> None:
    """a maximum of 5 d affine pieces, in float64, to a gap of 1e-6"""
    if installed("ellalgo"):
        with jax.enable_x64():
            for d in (10, 30, 100):
                _compare(d)


def _pieces(w: Any, a: Any, b: Any) -> Any:
    return jnp.max(a @ w + b)


def _ellalgo(a: np.ndarray, b: np.ndarray) -> tuple[float, int]:
    from ellalgo.cutting_plane import cutting_plane_optim
    from ellalgo.ell import Ell
    from ellalgo.ell_config import Options

    class Oracle:
        def assess_optim(self, w: np.ndarray, best: float) -> Any:
            values = a @ w + b
            i = values.argmax()
            if values[i] < best:
                return (a[i], 0.0), values[i]
            return (a[i], values[i] - best), None

    limits = Options()
    limits.max_iters, limits.tolerance = 10**7, 1e-12  # Its tolerance is on the squared width.
    return cutting_plane_optim(Oracle(), Ell(100.0, np.zeros(a.shape[1])), np.inf, limits)[1:]


def _compare(d: int) -> None:
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(5 * d, d)), rng.normal(size=5 * d)
    args, method = jax.device_put((a, b)), jc.ellipsoid(10.0, tol=1e-6)

    def solve() -> Any:
        sol = jc.minimize(_pieces, np.zeros(d), method, args=args)
        return sol.value, sol.steps

    ours, peer = race({"ours": solve, "peer": lambda: _ellalgo(a, b)}, 1 if d > 50 else 5).values()
    agree("minimum", float(ours.result[0]), peer.result[0], 2e-6)
    each = ours.seconds / int(ours.result[1]), peer.seconds / peer.result[1]
    print(
        f"  d = {d}: {each[0] * 1e6:.1f} us a step, {each[1] / each[0]:.1f} times as fast; to the "
        f"gap {ours.seconds:.3f} s against {peer.seconds:.3f} s; compiling {ours.compiling:.1f} s",
        flush=True,
    )


def perceptron(options: argparse.Namespace) -> None:
    """50,000 cyclic passes over 208 x 61 in float64, with a narrow margin"""
    if not installed("numba"):
        return
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random((208, 60)) * np.geomspace(1, 1e-3, 60), np.ones(208)])
    y = np.where((x - x.mean(0)) / (x.std(0) + 1e-9) @ rng.normal(size=61) > 0, 1.0, -1.0)
    with jax.enable_x64():
        problem = jc.linear_problem(jc.losses.perceptron, x, y)
        ours, peer = race(
            {
                "ours": lambda: jc.learn(problem, jc.perceptron(), steps=208 * 50_000),
                "peer": lambda: peers.numba_perceptron()(x, y, 50_000),
            }
        ).values()
        agree("mistakes", int(ours.result.mistakes), peer.result, 0)
        each, ratio = ours.seconds / int(ours.result.steps) * 1e9, ours.seconds / peer.seconds
    print(f"  {each:.0f} ns a row, {ratio:.2f} times the Numba loop's time")
