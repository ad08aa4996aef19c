"""The experiment of `jaxconvex verify` as a script, with no interval, optimum or verdict."""

import jax
import numpy as np
import optax
from sklearn.datasets import load_breast_cancer

from bench.peers import optax_loop

x, y = load_breast_cancer(return_X_y=True)
x = (x - x.mean(0)) / x.std(0)
x = (x / np.linalg.norm(x, axis=1, keepdims=True)).astype("float32")
y = np.where(y > 0, 1, -1).astype("float32")
keys = jax.random.split(jax.random.key(0), 1024)
for steps in (100, 1000, 10_000):
    w = np.asarray(optax_loop(x, y, keys, 5 / steps**0.5, 5.0, steps, 1, optax.sgd))
    print(np.maximum(0, 1 - y * (w @ x.T)).mean())
