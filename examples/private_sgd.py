"""DP-SGD over its clip and its noise: a small clip slows it, and a large one lets in more noise."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxconvex as jc

BATCH, STEP, L2 = 16, 0.5, 0.01


def private_step(w: jax.Array, oracle: jc.Oracle) -> jax.Array:
    """Clip the gradient of each example, and add noise in proportion to the clip."""
    clip, noise = oracle.params
    grads = oracle.grads(w)
    clipped = grads * jnp.minimum(1, clip / jnp.linalg.norm(grads, axis=1, keepdims=True))
    total = clipped.sum(axis=0) + noise * clip * jax.random.normal(oracle.key, w.shape)
    return w - STEP * total / BATCH


def risks_in_numpy(signed: np.ndarray, clip: float, noise: float, steps: int, n: int) -> np.ndarray:
    rng, w = np.random.default_rng(0), np.zeros((n, signed.shape[1]))
    for _ in range(steps):
        rows = signed[rng.integers(len(signed), size=(n, BATCH))]
        grads = L2 * w[:, None] - rows / (1 + np.exp(rows @ w[:, :, None]))
        clipped = grads * np.minimum(1, clip / np.linalg.norm(grads, axis=2, keepdims=True))
        w -= STEP * (clipped.sum(axis=1) + noise * clip * rng.normal(size=w.shape)) / BATCH
    return np.logaddexp(0, -w @ signed.T).mean(axis=1) + L2 / 2 * np.sum(w**2, axis=1)


def main(file="private_sgd.png", clips=(0.03, 0.1, 0.3, 1.0, 3.0), steps=200, n=256) -> jc.Sweep:
    key = jax.random.key(0)
    x, y = jc.datasets.noisy(key, 1000, 10, 0.1)
    problem = jc.linear_problem(jc.losses.logistic, x, y, l2=L2)

    def cell(clip: float, noise: float) -> jc.Comparison:
        method = jc.method(lambda w: w, private_step, batch=BATCH, params=(clip, noise))
        return jc.compare({"DP-SGD": method}, problem, steps=[steps], n=n, key=key)

    study = jc.sweep(cell, {"clip": clips, "noise": [0.5, 2.0, 8.0]})
    print(study)
    for point, result in study:
        risks = risks_in_numpy(np.array(y[:, None] * x, float), **point, steps=steps, n=n)
        curve = result.curves["DP-SGD"]
        gap = curve.mean[-1] + result.optimum.lower - risks.mean()
        assert abs(gap) < 4 * np.hypot(curve.standard_error[-1], risks.std() / n**0.5)
    jc.plots.grid(study).figure.savefig(file, dpi=150)
    return study


if __name__ == "__main__":
    main()
