"""Writes the folder `format2`. It must run on commit 14aa956, never on later code.

python tests/released/write_format2.py
"""

import pickle
from pathlib import Path

import jax
import numpy as np
import own
from scipy import sparse

import jaxconvex as jc

FOLDER = Path(__file__).parent / "format2"
KEY = jax.random.key(7)

x = np.random.default_rng(0).normal(size=(12, 3)).round(2)
y = np.where(x @ [1, -1, 0.5] > 0, 1.0, -1.0)
ball = jc.sets.Ball(2.0)
hinge = jc.linear_problem(jc.losses.hinge, x, y, domain=ball, l2=0.1, weights=np.arange(12.0))


def store(name, value):
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))


def logistic(**options):
    return jc.linear_problem(jc.losses.logistic, x, y, **options)


def cases():
    """Between them they hold each kind of source, set, penalty and built-in method."""
    lasso = jc.linear_problem(
        jc.losses.huber_with(0.5), x, y, intercept=True, penalty=jc.penalties.L1(0.1)
    )
    thin = jc.linear_problem(jc.losses.logistic, sparse.csr_array(x * (x > 0)), y)
    mine = jc.linear_problem(jc.losses.Loss("mine", own.hinge, True, 1.0), x, y)
    w0 = {"slope": np.zeros(3), "bias": 0.0}
    on_rows = jc.Problem(own.loss, {"x": x, "y": y}, w0, domain=ball)
    box = jc.sets.Box(0.0, 1.0)
    on_draws = jc.Problem(own.squared, own.coin, 0.5, domain=box, risk=own.risk, lipschitz=2.0)
    bowl = jc.Problem(own.bowl, None, np.zeros(2), minimiser=np.ones(2), optimum=0.0)
    halfspace = jc.sets.Halfspace(np.ones(3), 0.1)
    return {
        "sgd": (hinge, jc.sgd(jc.schedules.power(0.3), order="shuffled", batch=2)),
        "best": (hinge, jc.gd(jc.schedules.strongly_convex(), output="best")),
        "table": (thin, jc.sgd(np.linspace(0.2, 0.1, 12), output="weighted")),
        "silver": (bowl, jc.gd(jc.schedules.silver(0.1), output="last")),
        "fista": (lasso, jc.fista()),
        "groups": (logistic(penalty=jc.penalties.GroupLasso(0.1, [0, 0, 1])), jc.fista()),
        "indicator": (logistic(penalty=jc.reductions.indicator(halfspace)), jc.gd(0.5)),
        "ogm": (logistic(), jc.ogm()),
        "adagrad": (on_rows, jc.adagrad_norm()),
        "mirror": (logistic(domain=jc.sets.Simplex()), jc.mirror_descent()),
        "frank_wolfe": (logistic(domain=jc.sets.L1Ball(1.0)), jc.frank_wolfe()),
        "saga": (logistic(l2=0.1), jc.saga()),
        "svrg": (logistic(l2=0.1), jc.svrg()),
        "ellipsoid": (hinge, jc.ellipsoid(tol=1e-4)),
        "perceptron": (mine, jc.perceptron("online", output="mean")),
        "sampler": (on_draws, jc.sgd()),
    }


def runs():
    for name, (problem, method) in cases().items():
        solution = jc.learn(problem, method, steps=6, key=KEY)
        figures = {
            "w": jax.device_get(solution.w),
            "value": float(solution.value),
            "constants": [float(problem.lipschitz), float(problem.smoothness)],
            "method": repr(method),
        }
        yield name, (problem, method, solution, figures)


def estimators():
    models = {
        "classifier": jc.estimators.Classifier().fit(x, np.where(y > 0, "yes", "no")),
        "regressor": jc.estimators.Regressor("huber").partial_fit(x, x @ [1, 2, 3] + 5),
    }
    return {name: (model, x, model.predict(x)) for name, model in models.items()}


FOLDER.mkdir(exist_ok=True)
store("runs", dict(runs()))
store("estimators", estimators())

report = jc.verify(jc.bounds.sgd_lipschitz, hinge, steps=[10, 100], key=KEY)
store("report", (report, report.to_dict()))
jc.save(FOLDER / "report.json", report)

methods = {"sgd": jc.sgd(), "slow": jc.sgd(0.01)}
comparison = jc.compare(methods, hinge, steps=20, n=8, checkpoints=3, key=KEY)
means = {name: curve.mean.tolist() for name, curve in comparison.curves.items()}
store("comparison", (comparison, means, comparison.difference("sgd", "slow").estimate))
jc.save(FOLDER / "comparison.json", comparison)
