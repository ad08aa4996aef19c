"""The ellipsoid method pays for dimension; subgradient descent pays for accuracy and margin."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

import jaxconvex as jc


def distance(w: jax.Array, target: jax.Array) -> jax.Array:
    return jnp.max(jnp.abs(w - target))


def main(
    dimensions: Sequence[int] = (2, 20),
    accuracies: Sequence[float] = (0.1, 0.01, 0.001),
    margins: Sequence[float] = (0.3, 0.03, 0.003),
) -> dict[tuple[str, int, float], tuple[int, int]]:
    key, counts = jax.random.key(0), {}
    for d in dimensions:
        w0, target = jnp.zeros(d), jax.random.ball(key, d)
        for eps in accuracies:
            cuts = jc.minimize(distance, w0, jc.ellipsoid(1.0, eps), args=(target,))
            # With B = rho = 1, subgradient descent guarantees eps after 1 / eps^2 steps.
            counts["accuracy", d, eps] = int(cuts.steps), round(eps**-2)
        for margin in margins:
            x, y = jc.datasets.separable(key, 200, d, margin)
            cuts, descent = (jc.separate(x, y, how) for how in ("ellipsoid", "subgradient"))
            counts["margin", d, margin] = cuts.steps, descent.steps
    print("Steps until an accuracy is guaranteed, or until rows of a margin are separated")
    print(f"{'':15} {'d':>3} {'ellipsoid':>10} {'subgradient':>12}")
    for (goal, d, level), (cut, stepped) in sorted(counts.items()):
        print(f"{goal:9}{level:<6g} {d:3} {cut:10,} {stepped:12,}")
    return counts


if __name__ == "__main__":
    main()
