"""A user's own functions, which the stored problems and methods refer to by name."""

import jax
import jax.numpy as jnp


def loss(w, z):
    return jnp.abs(z["x"] @ w["slope"] + w["bias"] - z["y"])


def squared(w, z):
    return (w - z) ** 2


def coin(key):
    return 1.0 * jax.random.bernoulli(key, 0.25)


def risk(w):
    return (w - 0.25) ** 2 + 3 / 16


def bowl(w):
    return jnp.sum((w - 1) ** 2)


def hinge(score, y):
    return jnp.maximum(0, 1 - y * score)


def init(w):
    return w


def step(w, context):
    return context.project(w - context.grad(w) / context.t**0.5)
