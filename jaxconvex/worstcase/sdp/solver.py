"""Solving a `Program` with Clarabel. Nothing that it returns is believed until it is checked."""

import math
import queue
import threading
from typing import Any

import numpy as np
from scipy import sparse

from jaxconvex.core.progress import progress
from jaxconvex.worstcase.sdp.program import Program, Solved

_ITERATION = object()


def solve(
    program: Program,
    *,
    margin: float = 0.0,
    tightening: np.ndarray | float = 0.0,
    charge: np.ndarray | None = None,
) -> Solved | None:
    """The solver is given the dual: the weights whose sum bounds the objective most tightly.

    Args:
        margin: The weights must leave a form whose eigenvalues are at least this, so that it stays
            positive semidefinite whatever the solver's error.
        tightening: By how much the unknowns must meet each row, as the program holds it.
        charge: A matrix whose product with the Gram matrix is taken from the objective.
    """
    import clarabel

    size, count = program.size, len(program.keys)
    # A limit far beyond the others would swamp the tolerances, so its row is made smaller.
    shrinkage = 1 / np.maximum(program.limits[1:], 1)
    shrunk = sparse.diags_array(shrinkage)
    inequalities = np.flatnonzero(~program.is_equation)
    # Clarabel takes a triangle of each block, with the entries off the diagonal scaled.
    i, j = np.hstack([block[np.array(np.tril_indices(len(block)))] for block in program.blocks])
    stretch = np.where(i == j, 1, math.sqrt(2))
    triangles = program.gram[:, i * size + j] @ sparse.diags_array(stretch)
    objective = triangles[[0]].toarray()[0] + np.where(i == j, margin, 0)
    if charge is not None:
        objective -= charge[i, j] * stretch
    of_objective = program.numbers[[0]].toarray()[0]
    constraints = [
        program.numbers[1:].T @ shrunk,
        -sparse.eye_array(count, format="csr")[inequalities],
        -triangles[1:].T @ shrunk,
    ]
    cones = [
        clarabel.ZeroConeT(len(program.values)),
        clarabel.NonnegativeConeT(len(inequalities)),
        *(clarabel.PSDTriangleConeT(len(block)) for block in program.blocks),
    ]
    solution = _run(
        sparse.csc_matrix((count, count)),
        (program.limits[1:] - tightening) * shrinkage,
        sparse.csc_matrix(sparse.vstack(constraints)),
        np.concatenate([of_objective, np.zeros(len(inequalities)), -objective]),
        cones,
        _settings(clarabel.DefaultSettings()),
    )
    if solution is None or "Infeasible" in str(solution.status):
        return None
    dual, primal = np.array(solution.x) * shrinkage, np.array(solution.z)
    if not np.isfinite(np.append(dual, primal)).all():
        return None
    gram = np.zeros((size, size))
    gram[i, j] = gram[j, i] = primal[-len(i) :] / stretch
    eigenvalues, axes = np.linalg.eigh(gram)
    vectors = axes * np.sqrt(np.maximum(eigenvalues, 0))
    solved = program.solved(dual, vectors, -primal[: len(program.values)])
    bound = (dual @ program.limits[1:] - program.limits[0]) * program.row_units[0]
    return solved._replace(error=abs(bound - solved.value))


def _settings(settings: Any) -> Any:
    settings.verbose = False
    settings.max_iter = 80
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    return settings


def _run(*problem: Any) -> Any:
    """The solution, or None if the solver panics.

    Clarabel swallows an exception in its callback, so it works in a thread of its own while this
    one listens for Ctrl-C. It then stops at the end of its iteration.
    """
    import clarabel

    news: queue.SimpleQueue[Any] = queue.SimpleQueue()
    unwanted = threading.Event()

    def between_iterations(_: Any) -> bool:
        news.put(_ITERATION)
        return unwanted.is_set()

    def work() -> None:
        try:
            solver = clarabel.DefaultSolver(*problem)
            solver.set_termination_callback(between_iterations)
            news.put(solver.solve())
        except BaseException:  # A panic in Rust is no ordinary exception.
            news.put(None)

    try:
        with progress("solving for the worst case", None) as report:
            threading.Thread(target=work, name="jaxconvex solver").start()
            while (latest := news.get()) is _ITERATION:
                report(1)
    finally:
        unwanted.set()
    return latest
