"""Every result of the theory, each checked by a real run on a small instance."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.claims import bounds, instances
from jaxconvex.claims.bound import Bound
from jaxconvex.maths import penalties, sets
from jaxconvex.problems import datasets, losses
from jaxconvex.problems.problem import Problem, linear_problem
from jaxconvex.studies import identities
from jaxconvex.studies.table import CLASS_STEPS, Result
from jaxconvex.verdicts.report import Check
from jaxconvex.verdicts.verify import verify
from jaxconvex.verdicts.whole_class import proved_ratio, scope_for_all

_T = 200


class _Instance(NamedTuple):
    """A problem, its name and horizon, and the bounds that are checked on it."""

    name: str
    problem: Problem
    steps: int
    bounds: list[Bound]


def theorems(key: Array, error: float = 0.001) -> Iterator[tuple[str, Check]]:
    """The instance and the check of each result. Call it inside `jax.enable_x64`."""
    return ((result.instance, result.check) for result in results(key, error))


def results(key: Array, error: float = 0.001) -> Iterator[Result]:
    """The same, with what is proved of each bound on its class."""
    x, y = datasets.noisy(jax.random.fold_in(key, 1), 100, 5, 0.1)
    separable = datasets.separable(jax.random.fold_in(key, 2), 100, 5, 0.1)
    cases = [*_plain_functions(), *_noisy_rows(x, y), *_separable_rows(*separable)]
    share = error / sum(len(case.bounds) for case in cases)
    for case in cases:
        for bound in case.bounds:
            report = verify(bound, case.problem, steps=case.steps, key=key, error=share)
            proved = proved_ratio(bound, CLASS_STEPS, key)
            if proved is None:
                yield Result(report.checks[0], case.name)
            else:
                yield Result(report.checks[0], case.name, *proved, scope_for_all(bound, key))
    hinge = linear_problem(losses.hinge, x, y)
    yield Result(identities.descent_identity(hinge), "hinge, noisy rows")
    yield Result(identities.surrogate_inequality(hinge), "hinge, noisy rows")
    yield Result(identities.perceptron_is_sgd(x, y), "noisy rows")


def _plain_functions() -> list[_Instance]:
    far_ball = Problem(jnp.sum, None, np.zeros(5), domain=sets.Ball(0.01, np.arange(5.0)))
    l1 = Problem(lambda w: jnp.abs(w - 1).sum(), None, np.arange(5.0) / 3, minimiser=np.ones(5))
    cuts = [bounds.ellipsoid_cuts, bounds.ellipsoid_cuts_taught]
    subgradient = [bounds.gd_lipschitz, bounds.gd_with_step(0.05), bounds.adagrad_norm]
    smooth = [bounds.gd_smooth, bounds.gd_silver, bounds.ogm]
    return [
        _Instance("small far ball", far_ball, 1000, cuts),
        _Instance("l1 distance", l1, 500, [bounds.ellipsoid_lipschitz]),
        _Instance("max of coordinates", instances.max_of_coordinates(64), 64, subgradient),
        _Instance("Huber function", instances.huber(15), 15, smooth),
        _Instance("ramp", instances.ramp(20), 20, [bounds.gd_smooth_projected]),
    ]


def _noisy_rows(x: Array, y: Array) -> list[_Instance]:
    ball = sets.Ball(2.0)
    hinge = linear_problem(losses.hinge, x, y, domain=ball)
    hinge_l2 = linear_problem(losses.hinge, x, y, domain=ball, l2=0.5)
    simplex = linear_problem(losses.hinge, x, y, domain=sets.Simplex())
    logistic = linear_problem(losses.logistic, x, y, domain=ball)
    logistic_l2 = linear_problem(losses.logistic, x, y, domain=ball, l2=0.05)
    lasso = linear_problem(losses.squared, x, y, domain=ball, penalty=penalties.L1(0.05))
    lipschitz = [
        bounds.sgd_lipschitz,
        bounds.sgd_unprojected,
        bounds.sgd_high_probability,
        bounds.sgd_linear_decay,
        bounds.online_gd,
        bounds.regularised_erm,
    ]
    smooth = [bounds.sgd_smooth, bounds.sgd_smooth_accuracy, bounds.frank_wolfe]
    return [
        _Instance("lasso", lasso, 5, [bounds.fista]),
        _Instance("hinge, noisy rows", hinge, _T, lipschitz),
        _Instance("hinge with l2", hinge_l2, _T, [bounds.sgd_strongly_convex]),
        _Instance("hinge on a simplex", simplex, _T, [bounds.mirror_descent]),
        _Instance("logistic, noisy rows", logistic, _T, smooth),
        _Instance("logistic with l2", logistic_l2, 5, [bounds.gd_strongly_convex]),
        _Instance("logistic with l2", logistic_l2, _T, [bounds.saga, bounds.svrg]),
        _Instance("noisy rows", hinge, _T, [bounds.perceptron_inseparable]),
    ]


def _separable_rows(x: Array, y: Array) -> list[_Instance]:
    clean = linear_problem(losses.hinge, x, y)
    stopping = [bounds.perceptron_batch, bounds.perceptron_cyclic, bounds.ellipsoid_separation]
    return [
        _Instance("orthonormal basis", instances.orthonormal_basis(20), 100, [bounds.novikoff]),
        _Instance("margin 0.1", clean, 20_000, stopping),
        _Instance("margin 0.1", clean, _T, [bounds.subgradient_separation]),
    ]
