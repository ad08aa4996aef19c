"""An estimator's `fit` on standardised rows: run a method, then certify its answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from jaxconvex.certificates.intercept import levelled
from jaxconvex.certificates.second_order import certified
from jaxconvex.core.compiling import on_host
from jaxconvex.core.precision import float64
from jaxconvex.frontends.estimators.objective import Batch, PenalisedRisk
from jaxconvex.frontends.estimators.ridge_sgd import ridge_sgd
from jaxconvex.methods import schedules
from jaxconvex.methods.accelerated import fista
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems.problem import Problem
from jaxconvex.running.chunks import Runner
from jaxconvex.running.preparing import prepare
from jaxconvex.running.solution import Solution
from jaxconvex.running.tuning import choose_step

_CERTIFYING_STEPS = 500
"""The most steps spent on a lower bound for another method's answer."""

_MOST_MOVES = 20
"""How many times SGD's step may be tripled, or cut to a third."""


class Fit(NamedTuple):
    """The answer to one problem.

    Attributes:
        w: A weight for each standardised column, and then any intercept.
        steps: How many were taken.
        gap: How far the objective may be above its least value, or None if that is not known.
        doubt: What to warn of, or "".
    """

    w: np.ndarray
    steps: int
    gap: float | None
    doubt: str = ""


class Solver(NamedTuple):
    """An objective, and an estimator's checked choices of how to minimise it."""

    objective: PenalisedRisk
    method: str
    tol: float | None
    max_iter: int | None
    random_state: int | np.random.RandomState | None

    def fit(self, batch: Batch) -> list[Fit]:
        """One fit for each output."""
        columns = batch.x.shape[1]
        if not (sparse.issparse(batch.x) and 0 < batch.x.size < columns):
            return self._fit(batch)
        # Most columns may be empty, as after hashing. They cost time, and their weights stay 0.
        used = np.unique(sparse.csr_array(batch.x).indices)
        places = np.append(used, columns) if self.objective.fit_intercept else used

        def widened(fit: Fit) -> Fit:
            w = np.zeros(self.objective.size(columns))
            w[places] = fit.w
            return fit._replace(w=w)

        narrow = batch._replace(x=batch.x[:, used])
        return [widened(fit) for fit in self._fit(narrow)]

    def _fit(self, batch: Batch) -> list[Fit]:
        padded = batch.padded() if self.method == "auto" else batch
        with on_host(), float64():
            if self.method == "perceptron":
                problems = self.objective.problems(padded, weighted=False)
                fits = [self._separate(problem) for problem in problems]
            else:
                fits = [self._minimise(problem) for problem in self.objective.problems(padded)]
        return [fit._replace(w=batch.without_padding(fit.w, padded)) for fit in fits]

    def _separate(self, problem: Problem) -> Fit:
        run = _run(problem, perceptron(output="mean"), self.max_iter)
        fit = Fit(np.asarray(run.w), steps=int(run.steps), gap=None)
        if run.status == Status.FOUND:
            return fit
        doubt = "the perceptron did not separate the classes: raise max_iter, or change method"
        return fit._replace(doubt=doubt)

    def _minimise(self, problem: Problem) -> Fit:
        tol = self._tolerance()
        mend = levelled if self.objective.spares_intercept else None
        if self.method == "auto":
            budget = self.max_iter or 20_000
            proof = certified(problem, tol=tol, steps=budget, mend=mend)
            w, value, steps = proof.x, proof.upper, proof.steps
        else:
            run = self._descend(problem)
            budget = _CERTIFYING_STEPS
            proof = certified(problem, tol=tol / 10, steps=budget, mend=mend)
            w, value, steps = np.asarray(run.w), float(run.value), int(run.steps)

        gap = max(value - proof.lower, 0.0)
        fit = Fit(w, steps=steps, gap=gap)
        if gap <= tol:
            return fit
        if self.objective.is_penalised:
            doubt = f"the fit is certified only to {gap:.2g}, not tol = {tol:g}"
            return fit._replace(doubt=f"{doubt}: raise max_iter or alpha")
        # With no penalty the only lower bound is 0, so all that can be seen is a lack of progress.
        if proof.steps < budget and value - proof.upper <= tol:
            return fit._replace(gap=None)
        return fit._replace(gap=None, doubt="the fit was still improving: raise max_iter")

    def _tolerance(self) -> float:
        if self.tol is not None:
            return self.tol
        if self.method != "auto":
            return 1e-2
        return 1e-4 if self.objective.link.loss.kink else 1e-8

    def _descend(self, problem: Problem) -> Solution:
        is_smooth = math.isfinite(problem.smoothness)
        if self.method == "fista" and not is_smooth:
            raise ValueError(f"fista needs a smooth loss, and {problem.link.name} is not one")
        steps = self.max_iter or 2000
        if self.method == "fista":
            return _run(problem, fista(), steps)
        if self.method == "gd" and is_smooth:
            return _run(problem, gd(schedules.inverse_smoothness(), output="last"), steps)

        key = jax.random.key(check_random_state(self.random_state).randint(2**31))
        if self.method == "gd":  # Each step of each candidate reads the whole subsample.
            folds = min(3, problem.size)
            return choose_step(problem, gd, steps=steps, key=key, folds=folds, rows=300).solution
        steps = self.max_iter or max(20 * problem.size, 50_000)
        descent = ridge_sgd if self.objective.is_free_ridge else sgd
        stiffness = float(np.mean(problem.rows.squares())) + self.objective.l2
        return _best_run(
            lambda size: _run(problem, descent(size), steps, key), 1 / (stiffness or 1)
        )


def _best_run(run_with: Callable[[float], Solution], size: float) -> Solution:
    """The run of least objective, from changing the step threefold for as long as that helps."""

    def objective(run: Solution) -> float:
        return math.inf if run.status == Status.DIVERGED else float(run.value)

    first = best = run_with(size)
    for factor in (1 / 3, 3):
        for moves in range(1, _MOST_MOVES + 1):
            run = run_with(size * factor**moves)
            if objective(best) < math.inf and not objective(run) < objective(best):
                break
            best = run
        if best is not first:
            break
    if objective(best) == math.inf:
        raise ValueError("SGD diverges at every step size: check the loss and its gradient")
    return best


def _run(
    problem: Problem, method: Method, steps: int | None, key: jax.Array | None = None
) -> Solution:
    """A run made in calls that are short enough for Ctrl-C to stop it."""
    method, count, _ = prepare(problem, method, steps)
    return Runner(problem, method, jax.random.key(0) if key is None else key).one(count)
