"""What a user would write instead of calling jaxconvex."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax


@jax.jit(static_argnames=("steps", "batch", "rule"))
def optax_loop(
    x: Any, y: Any, keys: Any, size: float, radius: float, steps: int, batch: int, rule: Any
) -> Any:
    """Projected, averaged hinge SGD as `jit(vmap(scan))`, with a key split at each step."""
    optimiser = rule(size)

    def loss(w: Any, i: Any) -> Any:
        return jnp.mean(optax.losses.hinge_loss(x[i] @ w, y[i]))

    def step(carry: Any, _: None) -> Any:
        w, total, state, key = carry
        key, draw = jax.random.split(key)
        i = jax.random.randint(draw, (batch,) if batch > 1 else (), 0, len(y))
        update, state = optimiser.update(jax.grad(loss)(w, i), state)
        moved = optax.projections.projection_l2_ball(optax.apply_updates(w, update), radius)
        return (moved, total + w, state, key), None

    def run(key: Any) -> Any:
        w = jnp.zeros(x.shape[1])
        return jax.lax.scan(step, (w, w, optimiser.init(w), key), length=steps)[0][1] / steps

    return jax.vmap(run)(keys)


@functools.cache
def numba_sgd() -> Any:
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def loop(x: Any, y: Any, seeds: int, size: float, radius: float, steps: int) -> Any:
        n, d = x.shape
        means = np.zeros((seeds, d), np.float32)
        for seed in numba.prange(seeds):
            np.random.seed(seed)
            w, total = np.zeros(d, np.float32), np.zeros(d, np.float32)
            for _ in range(steps):
                i, score, squared = np.random.randint(n), np.float32(0), np.float32(0)
                for j in range(d):
                    total[j] += w[j]
                    score += w[j] * x[i, j]
                if y[i] * score <= 1:
                    for j in range(d):
                        w[j] += np.float32(size) * y[i] * x[i, j]
                        squared += w[j] * w[j]
                    if squared > radius * radius:
                        shrink = np.float32(radius / np.sqrt(squared))
                        for j in range(d):
                            w[j] *= shrink
            means[seed] = total / steps
        return means

    return loop


@functools.cache
def numba_perceptron() -> Any:
    import numba

    @numba.njit(fastmath=True)
    def loop(x: Any, y: Any, passes: int) -> int:
        w, mistakes = np.zeros(x.shape[1]), 0
        for _ in range(passes):
            before = mistakes
            for i in range(len(y)):
                score = 0.0
                for j in range(len(w)):
                    score += w[j] * x[i, j]
                if y[i] * score <= 0:
                    mistakes += 1
                    for j in range(len(w)):
                        w[j] += y[i] * x[i, j]
            if mistakes == before:
                break
        return mistakes

    return loop


def sklearn_sgd(x: Any, y: Any, size: float, passes: int, l2: float = 0.0) -> np.ndarray:
    """Averaged hinge SGD on shuffled passes. It cannot project."""
    from sklearn.linear_model import SGDClassifier

    options = dict(learning_rate="constant", eta0=size, max_iter=passes, tol=None, random_state=0)
    model = SGDClassifier(penalty="l2" if l2 else None, alpha=l2, average=True, fit_intercept=False)
    return model.set_params(**options).fit(x, y).coef_[0]
