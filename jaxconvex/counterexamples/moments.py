"""Searches for a point at which a random estimator has another mean or variance than claimed."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.analysis.roundoff import roundoff
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat
from jaxconvex.counterexamples.search import SLACK, Finding, Space, none_found
from jaxconvex.maths.sets import ConvexSet

__all__ = ["unbiased", "variance"]

Estimator = Callable[[PyTree, Array], PyTree]

_BATCH, _BATCHES = 4096, 256
_FALSE_ALARM = 1e-9
_STAKES = 0.5 ** np.arange(1, 13)


@jax.default_matmul_precision("highest")
def unbiased(
    estimator: Estimator,
    mean: Callable[[PyTree], PyTree],
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 20,
) -> Finding:
    """Seek a w at which the expectation of `estimator(w, key)` is not `mean(w)`.

    A point is a witness if the average of 2^20 draws misses by 8 standard errors. An outcome too
    rare to appear among so many is invisible, and can be mistaken for bias.
    """
    space, judged = Space(w0, domain), 0

    def miss(x: Array, key: Array) -> Array:
        w = space.restore(x)
        return _difference(estimator(w, key), mean(w))

    error = roundoff(miss)
    for x, batches in _samples(miss, space, key, tries):
        n, total, squares, rounding = 0, np.zeros(()), 0.0, None
        for misses in batches:
            n, total, squares = n + len(misses), total + misses.sum(0), squares + np.sum(misses**2)
            bias = np.linalg.norm(total) / n
            standard_error = np.sqrt(max(squares / n - bias**2, 0) / n)
            if bias > 1.5 * standard_error and rounding is None:
                rounding = np.linalg.norm(np.asarray(error(x, key), float))
            if rounding is None or bias <= 1.5 * standard_error + rounding:
                break
        judged += n > 0
        if n == _BATCH * _BATCHES and bias > 8 * standard_error + rounding:
            values = {"bias": float(bias), "standard_error": float(standard_error)}
            return Finding(True, {"w": space.restore(x), **values}, judged, "biased")
    return none_found(judged)


@jax.default_matmul_precision("highest")
def variance(
    estimator: Estimator,
    bound: float,
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 20,
) -> Finding:
    """Seek a w at which E norm(v - E v)^2 > bound, for v = `estimator(w, key)`.

    It bets on norm(v - v')^2 / 2 > bound for independent pairs. By Ville's inequality, a true
    bound is refuted with probability at most 1e-9, whatever the distribution.
    """
    space, bound, judged = Space(w0, domain), arguments.positive("bound", bound), 0

    def gap(x: Array, key: Array) -> Array:
        return _difference(*(estimator(space.restore(x), k) for k in jax.random.split(key)))

    error = roundoff(gap)
    for x, batches in _samples(gap, space, key, tries):
        rounding = np.linalg.norm(np.asarray(error(x, key), float))
        allowed = (np.sqrt(bound * SLACK) + rounding) ** 2
        n, total, log_wealth = 0, 0.0, np.zeros_like(_STAKES)
        for gaps in batches:
            halves = np.sum(gaps**2, 1) / 2
            n, total = n + len(halves), total + halves.sum()
            log_wealth += np.log1p(np.outer(_STAKES, halves / allowed - 1)).sum(1)
            if log_wealth.max() > np.log(tries * len(_STAKES) / _FALSE_ALARM):
                witness = {"w": space.restore(x), "variance": float(total / n)}
                return Finding(True, witness, judged + 1, f"variance above {bound:g}")
            if total / n <= allowed:
                break
        judged += n > 0
    return none_found(judged)


def _difference(a: PyTree, b: PyTree) -> Array:
    shapes = [jax.tree.map(jnp.shape, tree) for tree in (a, b)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the estimate has shape {shapes[0]}, but its mean has {shapes[1]}")
    return flat(a) - flat(b)


def _samples(
    sample: Callable[[Array, Array], Array], space: Space, key: Array, tries: int
) -> Iterator[tuple[Array, Iterator[np.ndarray]]]:
    """Points, each with its batches of independent samples, which end where one is not finite."""

    @jax.jit
    def batch(x: Array, number: int) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, number), _BATCH)
        return jax.vmap(sample, (None, 0))(x, keys)

    def batches(x: Array, first: int) -> Iterator[np.ndarray]:
        for number in range(first, first + _BATCHES):
            values = np.asarray(batch(x, number), float)
            if not np.abs(values).max() < 1e140:  # Their squares must be finite too.
                return
            yield values

    for i, move in enumerate(space.moves(key, tries)):
        x = space.point(move)
        yield x, batches(x, i * _BATCHES)
