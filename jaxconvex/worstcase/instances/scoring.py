"""A quantity of one run on an instance, inside a compiled program. It only ranks instances."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxconvex.claims import paths
from jaxconvex.claims.defined import Evaluation, RunView
from jaxconvex.core.precision import as_stepped
from jaxconvex.core.trees import PyTree
from jaxconvex.methods.base import Method
from jaxconvex.problems.problem import Problem
from jaxconvex.worstcase.classes.metrics import METRICS, PerformanceMetric
from jaxconvex.worstcase.classes.points import Triple


def watched(method: Method, metric: PerformanceMetric) -> Method:
    """The method, made to keep what the metric needs of its path."""
    if metric.is_online:
        return paths.MeanLoss(method)
    return paths.LeastGradient(method) if metric.follows_path else method


def score(metric: PerformanceMetric, problem: Problem, t: Array, state: PyTree, w: Array) -> Array:
    """From the state and the answer of a `watched` method. Each loss is 0 at the minimiser.

    Regret is taken against that point, and a user's quantity is told that its gradient is 0.
    """
    if metric.is_online:
        return t * state.tally.value
    if metric.follows_path:
        return state.tally
    if metric.function:
        return as_stepped(_defined(metric.function))(problem, t, state, w)
    value, gradient = problem.value_and_grad(w)
    star = Triple(problem.minimiser, jnp.zeros_like(gradient), 0.0)
    return METRICS[metric.name].of(Triple(w, gradient, value), star)


def _defined(function: Any) -> Any:
    def of_run(problem: Problem, t: Array, state: PyTree, w: Array) -> Array:
        def at(x: Array) -> Evaluation:
            return Evaluation(x, *problem.value_and_grad(x))

        star = Evaluation(problem.minimiser, jnp.zeros(()), jnp.zeros_like(w))
        return jnp.asarray(function(RunView(t.astype(float), state, w, star, at)), float)

    return of_run
