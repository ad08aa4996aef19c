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
    """Whether each unknown is the start, a gradient, a proximal step or a noise."""
    return len(run.kinds) == 1 + len(run.queries) + len(run.proximal_steps) + len(run.noises)


def follow(
    run: Combinations,
    start: np.ndarray,
    gradient: Callable[[np.ndarray], np.ndarray],
    proximal_step: Callable[[np.ndarray, float], np.ndarray],
    *,
    noises: Sequence[np.ndarray] | None = None,
    locate: Locate = np.dot,
) -> np.ndarray:
    """The unknown vectors, by rows. All points are measured from the minimiser.

    Args:
        proximal_step: From a point and a size, which is 0 for a projection.
        noises: One for each draw. By default there are none.
    """
    vectors = np.zeros((len(run.kinds), len(start)))
    vectors[0] = start
    if noises is not None:
        for (_, index), noise in zip(run.noises, noises, strict=True):
            vectors[index] = noise
    queries = {query.gradient: query for query in run.queries}
    steps = {step.result: step for step in run.proximal_steps}
    for index in range(len(run.kinds)):
        if index in queries:
            vectors[index] = gradient(locate(queries[index].point, vectors))
        elif index in steps:
            vectors[index] = proximal_step(locate(steps[index].source, vectors), steps[index].size)
    return vectors
