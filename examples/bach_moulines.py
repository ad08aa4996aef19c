"""Bach and Moulines' bound for least squares, over the dimension and the noise.

With the constant step 1 / (4 R^2), the mean iterate has expected excess at most
2 (noise sqrt d + R B)^2 / T. For standard normal rows, R^2 = d + 2.
"""

import jax
import numpy as np

import jaxconvex as jc


def exact_excess(d: int, noise: float, T: int) -> float:
    """From the recursion for the mean squared distance of each iterate, which starts at 1."""
    step = 1 / (4 * (d + 2))
    kept = 1 - 2 * step + step**2 * (d + 2)
    settled = step**2 * noise**2 * d / (1 - kept)
    t = np.arange(T)
    squares = settled + (1 - settled) * kept**t
    with_later = (1 - step) * (1 - (1 - step) ** (T - 1 - t)) / step
    return np.sum(squares * (1 + 2 * with_later)) / (2 * T**2)


def main(file="bach_moulines.png", dimensions=(2, 8, 32), steps=(100, 1000), n=1000) -> jc.Sweep:
    def cell(d: int, noise: float) -> jc.Report:
        best = np.ones(d) / d**0.5

        def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            z = jax.random.normal(key, (d + 1,))
            return z[:d], z[:d] @ best + noise * z[d]

        problem = jc.Problem(
            lambda w, z: (z[0] @ w - z[1]) ** 2 / 2,
            draw,
            np.zeros(d),
            risk=lambda w: ((w - best) @ (w - best) + noise**2) / 2,
            minimiser=best,
        )
        claim = jc.Bound(
            "Bach and Moulines",
            lambda c, T: 2 * (noise * c.d**0.5 + (c.d + 2) ** 0.5 * c.B) ** 2 / T,
            lambda c, T: jc.sgd(1 / (4 * (c.d + 2))),
            [jc.hypotheses.convex],
        )
        # Normal rows leave the risk without a range, so only an approximate verdict can be had.
        return jc.verify(claim, problem, steps=steps, n=n, key=jax.random.key(0), approximate=True)

    study = jc.sweep(cell, {"d": dimensions, "noise": [0.1, 1.0]})
    print(study)
    for row in study.to_frame().itertuples():
        exact = exact_excess(row.d, row.noise, row.steps)
        assert abs(row.estimate - exact) < 4 * row.standard_error
    jc.plots.grid(study).figure.savefig(file, dpi=150)
    return study


if __name__ == "__main__":
    main()
