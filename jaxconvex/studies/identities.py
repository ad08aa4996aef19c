"""The results of the theory that are no bounds on a method, each checked along a real run."""

import jax
import numpy as np
from jax import Array

from jaxconvex.analysis import subgradient
from jaxconvex.core.compiling import compiled
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import losses
from jaxconvex.problems.problem import Problem, linear_problem
from jaxconvex.running.calls import learn
from jaxconvex.verdicts.judging import decide
from jaxconvex.verdicts.report import Check

_STEPS, _STEP_SIZE = 200, 0.3


def descent_identity(problem: Problem) -> Check:
    """For the gradients v of a run with step eta, and any point u:

    sum <w_t - u, v_t> = (norm(w_1 - u)^2 - norm(w_last - u)^2) / (2 eta) + eta / 2 sum norm(v_t)^2
    """
    run = learn(problem, gd(_STEP_SIZE, output="last"), steps=_STEPS, record_every=1)
    assert run.history
    w = np.vstack([problem.w0, run.history.w])
    v = np.asarray(_subgradients(problem, w[:-1]))
    offsets = w - 1
    left = np.sum(offsets[:-1] * v)
    approach = np.sum(offsets[0] ** 2) - np.sum(offsets[-1] ** 2)
    right = approach / (2 * _STEP_SIZE) + _STEP_SIZE / 2 * np.sum(v**2)
    note = "descent_identity measures the relative difference of its two sides."
    return _exact("descent_identity", abs(left / right - 1), 1e-12, note)


@compiled
def _subgradients(problem: Problem, points: np.ndarray) -> Array:
    return jax.vmap(subgradient(problem.risk))(points)


def surrogate_inequality(problem: Problem) -> Check:
    """The zero-one risk is at most the hinge risk."""
    run = learn(problem, gd(_STEP_SIZE, output="last"), steps=_STEPS, record_every=1)
    margins = np.asarray(problem.y) * (np.asarray(problem.x) @ np.asarray(run.w))
    note = "surrogate_inequality measures the zero-one risk against the hinge risk."
    return _exact("surrogate_inequality", float(np.mean(margins <= 0)), float(run.value), note)


def perceptron_is_sgd(x: Array, y: Array) -> Check:
    """The online perceptron takes the steps of SGD on the perceptron loss."""
    problem = linear_problem(losses.perceptron, x, y)
    methods = perceptron("online"), sgd(1.0, order="cyclic", output="last")
    first, second = (learn(problem, m, steps=_STEPS, record_every=1).history for m in methods)
    assert first and second
    note = "perceptron_is_sgd measures the largest difference between their iterates."
    return _exact("perceptron_is_sgd", np.abs(np.subtract(first.w, second.w)).max(), 0.0, note)


def _exact(claim: str, measured: float, bound: float, note: str) -> Check:
    value = float(measured)
    return Check(
        claim=claim,
        steps=_STEPS,
        trials=1,
        verdict=decide(bound, lower=value, upper=value, allowance=0.0),
        bound=bound,
        estimate=value,
        lower=value,
        upper=value,
        note=note,
    )
