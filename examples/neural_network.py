"""The same `learn` trains a network. Its loss is not convex, so no bound covers the run."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxconvex as jc


def score(w: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ w["hidden"] + w["bias"]) @ w["output"]


def loss(w: dict[str, jax.Array], row: tuple[jax.Array, jax.Array]) -> jax.Array:
    return jc.losses.logistic(score(w, row[0]), row[1])


def main(steps: int = 5000, width: int = 16) -> float:
    normal = np.random.default_rng(0).normal
    x = normal(size=(1000, 2))
    y = np.sign(x[:, 0] * x[:, 1])  # No line separates opposite quadrants.
    w0 = {"hidden": normal(size=(2, width)), "bias": normal(size=width), "output": np.zeros(width)}
    problem = jc.Problem(loss, (x[:500], y[:500]), w0)
    method = jc.sgd(optax.adam(0.02), batch=16, output="last")
    w = jc.learn(problem, method, steps=steps, key=jax.random.key(0)).w
    accuracy = float(np.mean(np.sign(score(w, x[500:])) == y[500:]))
    print(f"held-out accuracy {accuracy:.3f}")
    return accuracy


if __name__ == "__main__":
    main()
