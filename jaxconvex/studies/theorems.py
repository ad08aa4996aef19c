"""Every result of the theory, each checked by a real run on a small instance."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.analysis import subgradient
from jaxconvex.claims import bounds, instances
from jaxconvex.claims.bound import Bound
from jaxconvex.maths import penalties, sets
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import datasets, losses
from jaxconvex.problems.problem import Problem, linear_problem
from jaxconvex.running.calls import learn
from jaxconvex.verdicts.judging import decide
from jaxconvex.verdicts.report import Check
from jaxconvex.verdicts.verify import verify

_T = 200


def theorems(key: Array, error: float = 0.001) -> Iterator[tuple[str, Check]]:
    """The instance and the check of each result. Call it inside `jax.enable_x64`."""
    noisy = datasets.noisy(jax.random.fold_in(key, 1), 100, 5, 0.1)
    clean = linear_problem(
        losses.hinge, *datasets.separable(jax.random.fold_in(key, 2), 100, 5, 0.1)
    )
    cases = _cases(*noisy, clean)
    for bound, instance, problem, steps in cases:
        report = verify(bound, problem, steps=steps, key=key, error=error / len(cases))
        yield instance, report.checks[0]
    problem = linear_problem(losses.hinge, *noisy)
    yield "hinge, noisy rows", _descent_identity(problem)
    yield "hinge, noisy rows", _surrogate_inequality(problem)
    yield "noisy rows", _perceptron_is_sgd(*noisy)


def _cases(x: Array, y: Array, clean: Problem) -> list[tuple[Bound, str, Problem, int]]:
    ball = sets.Ball(2.0)
    hinge = "hinge, noisy rows", linear_problem(losses.hinge, x, y, domain=ball), _T
    logistic = "logistic, noisy rows", linear_problem(losses.logistic, x, y, domain=ball), _T
    ridge = linear_problem(losses.hinge, x, y, domain=ball, l2=0.5)
    lasso = linear_problem(losses.squared, x, y, domain=ball, penalty=penalties.L1(0.05))
    corners = "max of coordinates", instances.max_of_coordinates(64), 64
    target = Problem(jnp.sum, None, np.zeros(5), domain=sets.Ball(0.01, np.arange(5.0)))
    corner = Problem(lambda w: jnp.abs(w - 1).sum(), None, np.arange(5.0) / 3, minimiser=np.ones(5))
    separable = "margin 0.1", clean, 20_000
    return [
        (bounds.ellipsoid_cuts, "small far ball", target, 1000),
        (bounds.ellipsoid_cuts_taught, "small far ball", target, 1000),
        (bounds.ellipsoid_lipschitz, "l1 distance", corner, 500),
        (bounds.gd_lipschitz, *corners),
        (bounds.gd_with_step(0.05), *corners),
        (bounds.gd_smooth, "Huber function", instances.huber(20), 20),
        (bounds.gd_smooth_projected, "ramp", instances.ramp(20), 20),
        (bounds.fista, "lasso", lasso, 5),
        (bounds.sgd_lipschitz, *hinge),
        (bounds.sgd_unprojected, *hinge),
        (bounds.sgd_high_probability, *hinge),
        (bounds.sgd_smooth, *logistic),
        (bounds.sgd_smooth_accuracy, *logistic),
        (bounds.sgd_strongly_convex, "hinge with l2", ridge, _T),
        (bounds.novikoff, "orthonormal basis", instances.orthonormal_basis(20), 100),
        (bounds.perceptron_batch, *separable),
        (bounds.perceptron_cyclic, *separable),
        (bounds.perceptron_inseparable, "noisy rows", hinge[1], _T),
        (bounds.subgradient_separation, "margin 0.1", clean, _T),
        (bounds.ellipsoid_separation, *separable),
    ]


def _exact(claim: str, measured: Array, bound: float | Array, note: str) -> Check:
    value, limit = float(measured), float(bound)
    return Check(
        claim, _T, 1, decide(limit, value, value, 0.0), limit, value, value, value, note=note
    )


def _descent_identity(problem: Problem, eta: float = 0.3) -> Check:
    run = learn(problem, gd(eta, output="last"), steps=_T, record_every=1)
    assert run.history
    w, u = jnp.vstack([problem.w0, run.history.w]), jnp.ones_like(problem.w0)
    v = jax.vmap(subgradient(problem.risk))(w[:-1])
    left = jnp.sum((w[:-1] - u) * v)
    right = (jnp.sum((w[0] - u) ** 2) - jnp.sum((w[-1] - u) ** 2)) / (2 * eta) + eta / 2 * jnp.sum(
        v**2
    )
    note = "descent_identity measures the relative difference of its two sides."
    return _exact("descent_identity", jnp.abs(left / right - 1), 1e-12, note)


def _surrogate_inequality(problem: Problem) -> Check:
    run = learn(problem, gd(0.3), steps=_T)
    errors = losses.zero_one(problem.rows @ run.w, problem.y).mean()
    note = "surrogate_inequality measures the zero-one risk against the hinge risk."
    return _exact("surrogate_inequality", errors, run.value, note)


def _perceptron_is_sgd(x: Array, y: Array) -> Check:
    problem = linear_problem(losses.perceptron, x, y)
    methods = perceptron("online"), sgd(1.0, order="cyclic", output="last")
    first, second = (learn(problem, m, steps=_T, record_every=1).history for m in methods)
    assert first and second
    note = "perceptron_is_sgd measures the largest difference between their iterates."
    return _exact("perceptron_is_sgd", jnp.abs(first.w - second.w).max(), 0.0, note)
