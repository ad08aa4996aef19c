"""Following a linear method's coefficients on one problem, in NumPy, so that nothing compiles."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxconvex.worstcase.combinations import Combinations

Locate = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From coefficients and the unknown vectors to a point."""


def roughly(error: float, rng: np.random.Generator) -> Locate:
    """With each point off by up to this part of its terms, to show what rounding can do."""

    def locate(coefficients: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        rounding = error * rng.uniform(-1, 1, vectors.shape[1])
        return coefficients @ vectors + rounding * (np.abs(coefficients) @ np.abs(vectors))

    return locate


def can_follow(run: Combinations) -> bool:
    """Whether its quantity is one of its only answer, on a problem with one loss."""
    ending = run.endings[0]
    return run.is_plain and not (ending.iterates or ending.formula or run.credit)


def follow(
    run: Combinations,
    start: np.ndarray,
    gradient: Callable[[np.ndarray], np.ndarray],
    proximal_step: Callable[[np.ndarray, float], np.ndarray],
    *,
    noises: Sequence[np.ndarray] | None = None,
    tilts: Sequence[np.ndarray] = (),
    linear_minimiser: Callable[[np.ndarray], np.ndarray] | None = None,
    locate: Locate = np.dot,
) -> np.ndarray:
    """The unknown vectors, by rows. All points are measured from the minimiser.

    Args:
        proximal_step: From a point and a size, which is 0 for a projection.
        noises: One for each draw. By default there are none.
        tilts: For each of several losses, by how much its gradient differs from the mean's.
        linear_minimiser: From a direction, if the run asks for any.
    """
    vectors = np.zeros((len(run.kinds), len(start)))
    vectors[0] = start
    if noises is not None:
        for (_, index), noise in zip(run.noises, noises, strict=True):
            vectors[index] = noise
    queries = {query.gradient: query for query in run.queries}
    steps = {step.result: step for step in run.proximal_steps}
    directions = {result: direction for direction, result in run.linear_minimisers}
    for index in range(len(run.kinds)):
        if index in queries:
            point, _, loss = queries[index]
            vectors[index] = gradient(locate(point, vectors)) + (tilts[loss - 1] if loss else 0)
        elif index in directions and linear_minimiser:
            vectors[index] = linear_minimiser(locate(directions[index], vectors))
        elif index in steps:
            vectors[index] = proximal_step(locate(steps[index].source, vectors), steps[index].size)
    return vectors
