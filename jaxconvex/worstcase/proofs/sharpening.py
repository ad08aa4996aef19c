"""Winning back the last digits of a proof, for a bound that the worst case attains.

A proof pays for the margin that protects it from the solver's error. A solver also stalls on a
degenerate program, such as that of an optimal method, unless its unused rows are taken out.
"""

from collections.abc import Iterator

import numpy as np

from jaxconvex.worstcase.sdp.program import Program
from jaxconvex.worstcase.sdp.solver import solve

_IN_USE = (1e-3, 1e-4)
"""Guesses at the least weight of a row that is in use, as parts of the largest."""

_SAFE_MARGIN = 1e-7


def sharpened(program: Program, weights: np.ndarray) -> np.ndarray:
    """Weights that seem to prove no larger a bound than these.

    Weights with no margin may just fail the check. A little of some safe ones mends them.
    """
    safe = solve(program, margin=_SAFE_MARGIN)
    candidates = [weights]
    for bare in _without_margin(program):
        shares = 0.5 ** np.arange(1, 20)
        candidates += [bare + share * (safe.weights - bare) for share in shares if safe]
    return min(candidates, key=program.estimate)


def _without_margin(program: Program) -> Iterator[np.ndarray]:
    if (whole := solve(program)) is None:
        return
    yield whole.weights
    sizes = np.abs(program.scaled(whole.weights))
    for least in _IN_USE:
        used = np.flatnonzero((sizes > least * sizes.max()) | program.is_equation)
        if part := solve(program.restricted(used)):
            weights = np.zeros_like(sizes)
            weights[used] = part.weights
            yield weights
