"""Searches for a point at which a random estimator has another mean or variance than claimed."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.analysis.roundoff import roundoff
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat
from jaxconvex.counterexamples.search import SLACK, Finding, none_found
from jaxconvex.counterexamples.space import Space
from jaxconvex.maths.sets import ConvexSet

__all__ = ["unbiased", "variance"]

Estimator = Callable[[PyTree, Array], PyTree]

_BATCH_SIZE = 4096
_BATCHES = 256
_FALSE_ALARM = 1e-9

_STAKES = 0.5 ** np.arange(1, 13)
"""The shares of their wealth that twelve gamblers stake on each draw."""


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
    """Seek a point at which a random estimator is biased.

    A witness is a point w with::

        E estimator(w, key) != mean(w)

    It counts if the average of 2^20 draws misses by 8 standard errors. An outcome too rare to
    appear among so many is invisible, and can be mistaken for bias.

    Args:
        estimator: From a point and a key to a random estimate, such as a stochastic gradient.
        mean: From a point to the claimed expectation of the estimate.
        w0: An array or pytree that gives the shape of the points and the centre of the search.
        key: Fixes the search.
        domain: A set that every point stays in.
        tries: The most points to judge.

    Returns:
        A finding whose witness has ``w``, the norm of the ``bias`` and its ``standard_error``.

    Example:
        >>> def noisy(w, key):
        ...     return w + jax.random.normal(key)
        >>> jc.checks.unbiased(noisy, lambda w: w, 0.0, key=jax.random.key(0), tries=3)
        none found in 3 tries
    """
    space = Space(w0, domain)

    def residual(x: Array, key: Array) -> Array:
        w = space.restore(x)
        return _difference(estimator(w, key), mean(w))

    rounding_error = roundoff(residual)
    judged = 0
    for x, batches in _samples(residual, space, key, tries):
        n = 0
        total = np.zeros(())
        sum_of_squares = 0.0
        rounding = None  # Slow to measure, so measured only once a bias is suspected.
        for residuals in batches:
            n += len(residuals)
            total = total + residuals.sum(axis=0)
            sum_of_squares += np.sum(residuals**2)
            bias = np.linalg.norm(total) / n
            sample_variance = max(sum_of_squares / n - bias**2, 0)
            standard_error = np.sqrt(sample_variance / n)
            if bias > 1.5 * standard_error and rounding is None:
                rounding = _norm(rounding_error(x, key))
            if rounding is None or bias <= 1.5 * standard_error + rounding:
                break
        if n > 0:
            judged += 1
        if n == _BATCH_SIZE * _BATCHES and bias > 8 * standard_error + rounding:
            witness = {
                "w": space.restore(x),
                "bias": float(bias),
                "standard_error": float(standard_error),
            }
            return Finding(found=True, witness=witness, tries=judged, reason="biased")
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
    """Seek a point at which a random estimator has more variance than claimed.

    A witness is a point w at which v = estimator(w, key) has::

        E norm(v - E v)^2 > bound

    For independent draws v and v', the mean of norm(v - v')^2 / 2 is that variance. The search
    bets that it exceeds the bound, and reports a witness once the winnings are too large for luck.
    By Ville's inequality, a true bound is refuted with probability at most 1e-9, whatever the
    distribution.

    Args:
        estimator: From a point and a key to a random estimate, such as a stochastic gradient.
        bound: The claimed bound on the variance. 0 claims that there is no noise but rounding.
        w0: An array or pytree that gives the shape of the points and the centre of the search.
        key: Fixes the search.
        domain: A set that every point stays in.
        tries: The most points to judge.

    Returns:
        A finding whose witness has ``w`` and the ``variance`` measured there.

    Example:
        >>> def noisy(w, key):
        ...     return w + jax.random.normal(key)
        >>> finding = jc.checks.variance(noisy, 0.5, 0.0, key=jax.random.key(0), tries=3)
        >>> round(finding.witness["variance"], 1)
        1.0
    """
    space = Space(w0, domain)
    bound = arguments.positive("bound", bound, or_zero=True)

    def pair_difference(x: Array, key: Array) -> Array:
        first_key, second_key = jax.random.split(key)
        first = estimator(space.restore(x), first_key)
        second = estimator(space.restore(x), second_key)
        return _difference(first, second)

    rounding_error = roundoff(pair_difference)
    judged = 0
    for x, batches in _samples(pair_difference, space, key, tries):
        rounding = _norm(rounding_error(x, key))
        allowed = (np.sqrt(bound * SLACK) + rounding) ** 2
        log_wealth_needed = np.log(tries * len(_STAKES) / _FALSE_ALARM)
        log_wealth = np.zeros_like(_STAKES)
        n = 0
        total = 0.0
        for differences in batches:
            estimates = np.sum(differences**2, axis=1) / 2
            n += len(estimates)
            total += estimates.sum()
            log_wealth += _log_winnings(estimates, allowed)
            if log_wealth.max() > log_wealth_needed:
                witness = {"w": space.restore(x), "variance": float(total / n)}
                reason = f"variance above {bound:g}"
                return Finding(found=True, witness=witness, tries=judged + 1, reason=reason)
            if total / n <= allowed:
                break
        if n > 0:
            judged += 1
    return none_found(judged)


def _log_winnings(estimates: np.ndarray, allowed: float) -> np.ndarray:
    """For each stake, the log of the factor by which betting on these draws multiplies wealth."""
    smallest = float(np.finfo(float).smallest_subnormal)  # Stands in for an allowance of 0.
    with np.errstate(over="ignore"):  # Any noise then wins without limit, as it should.
        returns = estimates / max(allowed, smallest) - 1
    return np.log1p(np.outer(_STAKES, returns)).sum(axis=1)


def _norm(v: Array) -> np.floating:
    return np.linalg.norm(np.asarray(v, float))


def _difference(estimate: PyTree, mean: PyTree) -> Array:
    got = jax.tree.map(jnp.shape, estimate)
    wanted = jax.tree.map(jnp.shape, mean)
    if got != wanted:
        raise ValueError(f"the estimate has shape {got}, but its mean has {wanted}")
    return flat(estimate) - flat(mean)


def _samples(
    sample: Callable[[Array, Array], Array], space: Space, key: Array, tries: int
) -> Iterator[tuple[Array, Iterator[np.ndarray]]]:
    """Points, each with its batches of independent samples, which end where one is not finite."""

    @jax.jit
    def batch(x: Array, number: int) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, number), _BATCH_SIZE)
        return jax.vmap(sample, in_axes=(None, 0))(x, keys)

    def batches(x: Array, first: int) -> Iterator[np.ndarray]:
        for number in range(first, first + _BATCHES):
            values = np.asarray(batch(x, number), float)
            squares_are_finite = np.abs(values).max() < 1e140
            if not squares_are_finite:
                return
            yield values

    for i, move in enumerate(space.probes(key, tries)):
        x = space.point(move)
        yield x, batches(x, first=i * _BATCHES)
