"""An estimator's `partial_fit`: one pass over a batch, in units that follow all the rows so far."""

import math
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxconvex.core.compiling import on_host
from jaxconvex.core.precision import float64
from jaxconvex.frontends.estimators.objective import Batch, PenalisedRisk
from jaxconvex.frontends.estimators.ridge_sgd import ridge_sgd
from jaxconvex.frontends.estimators.units import Units
from jaxconvex.frontends.scaling import Moments, Quantiles, Rule, Scaling, dense
from jaxconvex.methods import schedules
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.gradient import DescentState, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems.problem import Problem
from jaxconvex.running import calls
from jaxconvex.running.inspection import inspect
from jaxconvex.running.solution import Solution, State

_WARM_ROWS = 100
"""For about this many rows the step keeps its first size. Then it falls like 1 / sqrt(t)."""

_MOST_COUNTED = 2**30
"""Later rows all count as this one, since a run's counter has 32 bits."""


class Learner(NamedTuple):
    """What an estimator keeps of its rows, so that it can learn from more.

    Attributes:
        seen: How many there have been.
        columns: Their moments.
        target: A summary of their targets, or None for classes.
        units: Those of the two models below.
        iterate: The model after the latest step.
        average: The mean of the iterates, which is the model that predicts.
        unit_variance: See `Rule`. A pickle from before version 0.2 lacks this field, and so goes
            on in the units in which it was fitted.
    """

    seen: int
    columns: Moments
    target: Moments | Quantiles | None
    units: Units
    iterate: np.ndarray
    average: np.ndarray
    unit_variance: bool = False

    @classmethod
    def blank(cls, objective: PenalisedRisk, batch: Batch) -> Self:
        """Before any row, for batches with the columns and outputs of this one."""
        columns = batch.x.shape[1]
        loss = objective.link.loss
        target: Moments | Quantiles | None
        if loss.margin:
            target = None
        elif math.isfinite(loss.lipschitz):
            # A loss of bounded slope resists outliers only if they do not set its units.
            target = Quantiles.empty()
        else:
            target = Moments.empty(1)
        zeros = np.zeros((len(batch.targets), objective.size(columns)))
        return cls(
            seen=0,
            columns=Moments.empty(columns),
            target=target,
            units=Units(Scaling.identity(columns), Scaling.identity(1)),
            iterate=zeros,
            average=zeros,
            unit_variance=True,
        )

    def _rule(self, objective: PenalisedRisk) -> Rule:
        return Rule(objective.fit_intercept, self.unit_variance)

    def having_seen(self, objective: PenalisedRisk, batch: Batch) -> Self:
        """With these rows counted, and the models in the units that they lead to."""
        rule = self._rule(objective)
        columns = self.columns.including(batch.x, batch.weights)
        units = self.units._replace(columns=columns.scaling(rule))
        target = self.target
        if target is not None:
            target = target.including(batch.targets.T, batch.weights)
            units = units._replace(target=target.scaling(rule))
            target = target.thinned()
        learner = self._replace(
            seen=self.seen + len(batch.weights), columns=columns, target=target, units=units
        )
        if not self.seen:
            return learner
        return learner._replace(
            iterate=self.units.converted(self.iterate, units),
            average=self.units.converted(self.average, units),
        )

    def standardised(self, batch: Batch) -> Batch:
        """These rows in the current units."""
        targets = batch.targets if self.target is None else self.units.target(batch.targets)
        return batch._replace(x=self.units.columns(batch.x), targets=targets)

    def after_sgd(self, objective: PenalisedRisk, batch: Batch) -> Self:
        """After a step on each row. The average weights iterate t in proportion to t."""
        now = self.having_seen(objective, batch)
        batch = now.standardised(batch)
        rows = len(batch.weights)
        before = min(self.seen, _MOST_COUNTED)
        scale, weights = now._step_sizes(objective, batch, before)
        batch = batch._replace(weights=weights)
        padded = _padded(batch)

        # A problem rescales its weights to have mean 1, so the step and the penalty make up for it.
        mean_weight = float(padded.weights.mean())
        steps = schedules.power(scale * mean_weight, shift=_WARM_ROWS)
        objective = objective._replace(l1=objective.l1 / mean_weight, l2=objective.l2 / mean_weight)
        descent = ridge_sgd if objective.is_free_ridge else sgd
        method = descent(steps, output="weighted", order="cyclic")

        iterates = batch.with_padding(now.iterate, padded)
        averages = batch.with_padding(now.average, padded)
        with on_host(), float64():
            problems = objective.problems(padded, derive=False)
            for k, problem in enumerate(problems):
                mean = Mean(averages[k], dropped=np.zeros_like(averages[k]))
                inner = DescentState(w=iterates[k], mean=mean, best=None, optimiser=None)
                state = State(inner, t=np.int32(before), horizon=np.int32(rows))  # type: ignore[arg-type]
                run = _one_pass(problem._replace(w0=averages[k]), method, rows, state)
                iterates[k] = run.state.method.w
                averages[k] = run.w
        # The method's mean stops short of the newest iterate, which alone has seen the last row.
        averages += 2 / (before + rows + 2) * (iterates - averages)
        return now._replace(
            iterate=batch.without_padding(iterates, padded),
            average=batch.without_padding(averages, padded),
        )

    def _step_sizes(
        self, objective: PenalisedRisk, batch: Batch, before: int
    ) -> tuple[float, np.ndarray]:
        """A scale and weights, with which row t takes a step of scale * weight / sqrt(100 + t)."""
        is_steep = math.isinf(objective.link.loss.lipschitz)
        mean_squares = self.columns.mean_squares(self._rule(objective))
        of_intercept = 1 if objective.fit_intercept else 0
        typical_square = mean_squares.sum() + of_intercept
        caution = 4 if is_steep else 1  # A slope without bound punishes an overshoot.
        stiffness = caution * typical_square + objective.l2
        scale = math.sqrt(_WARM_ROWS) / (stiffness or 1.0)

        # A long or heavy row takes a shorter step. For the squared loss, it at most fits that row.
        t = before + 1 + np.arange(len(batch.weights))
        squares = (batch.x**2).sum(1) + of_intercept
        weights = batch.weights * (self.seen / self.columns.mass)
        score_per_slope = scale / np.sqrt(_WARM_ROWS + t) * weights * squares
        limit = 0.5 if is_steep else 4.0
        return scale, weights / np.maximum(score_per_slope / limit, 1)

    def after_perceptron(self, objective: PenalisedRisk, batch: Batch) -> Self:
        """After the online perceptron has seen each row. The average weights iterates equally."""
        now = self.having_seen(objective, batch)
        batch = now.standardised(batch)
        rows = len(batch.weights)
        padded = _padded(batch)
        method = perceptron("online", output="mean")

        iterates = batch.with_padding(now.iterate, padded)
        means = np.zeros_like(iterates)
        with on_host(), float64():
            problems = objective.problems(padded, weighted=False, derive=False)
            for k, problem in enumerate(problems):
                run = _one_pass(problem._replace(w0=iterates[k]), method, rows, None)
                # The method's mean has the first iterate and not the last. Ours has the reverse.
                means[k] = run.w + (run.state.method.w - iterates[k]) / rows
                iterates[k] = run.state.method.w
        change = batch.without_padding(means, padded) - now.average
        return now._replace(
            iterate=batch.without_padding(iterates, padded),
            average=now.average + rows / now.seen * change,
        )


def _padded(batch: Batch) -> Batch:
    """In a shape that other batches are likely to share, since each new one is compiled for."""
    if len(batch.weights) == 1:
        batch = batch._replace(x=dense(batch.x))
    return batch.padded()


def _one_pass(problem: Problem, method: Method, rows: int, state: State | None) -> Solution:
    """A step on each of the first rows, in order."""
    found = inspect(problem, method, None)
    run = calls.solve(problem, method, found, steps=rows, key=None, state=state, afresh=True)
    run = jax.device_get(run)
    if run.status == Status.DIVERGED:
        raise FloatingPointError("partial_fit diverged on this batch, so it was not learnt")
    return run
