"""Under heavy tails, clipping improves a typical run of SGD, and its worst runs far more.

The loss is norm(w - z)^2 / 2, where each entry of z has Student's t with 2.2 degrees of freedom.
"""

import jax
import numpy as np
import optax

import jaxconvex as jc

D, FREEDOM, CLIP, LEVEL = 5, 2.2, 5.0, 0.99
VARIANCE = D * FREEDOM / (FREEDOM - 2)


def excess_in_numpy(clip: float, steps: int, n: int) -> np.ndarray:
    rng, w = np.random.default_rng(0), np.ones((n, D))
    for t in range(1, steps + 1):
        g = w - rng.standard_t(FREEDOM, (n, D))
        w -= g * np.minimum(1, clip / np.linalg.norm(g, axis=1, keepdims=True)) / t
    return np.sum(w**2, axis=1) / 2


def main(file="clipping_heavy_tails.png", steps=300, n=4000) -> jc.Comparison:
    problem = jc.Problem(
        lambda w, z: (w - z) @ (w - z) / 2,
        lambda key: jax.random.t(key, FREEDOM, (D,)),
        np.ones(D),
        variance=VARIANCE,
        risk=lambda w: (w @ w + VARIANCE) / 2,
    )
    plain = optax.sgd(lambda count: 1 / (count + 1))
    clipped = optax.chain(optax.clip_by_global_norm(CLIP), plain)
    methods = {"plain": jc.sgd(plain, output="last"), "clipped": jc.sgd(clipped, output="last")}
    result = jc.compare(methods, problem, steps=steps, n=n, key=jax.random.key(0))

    others = {
        "plain": excess_in_numpy(np.inf, steps, n),
        "clipped": excess_in_numpy(CLIP, steps, n),
    }
    for level in (0.5, 0.9, LEVEL):
        print(f"clipped - plain at {level}:", result.difference("clipped", "plain", quantile=level))
        for name, curve in result.curves.items():
            share_below = np.mean(others[name] <= curve.quantile(level)[-1])
            assert abs(share_below - level) < 4 * np.sqrt(2 * level * (1 - level) / n)

    # Plain SGD gives the mean of the draws, whose expected excess is sigma^2 / (2 T).
    sigma = jc.Constants(problem).uniform_sigma
    markov = {"Markov's inequality, for plain": lambda T: sigma**2 / (2 * T * (1 - LEVEL))}
    jc.plots.curves(result, quantile=LEVEL, bound=markov).figure.savefig(file, dpi=150)
    return result


if __name__ == "__main__":
    main()
