"""Writes the folder `format1`. It must run on commit fa62eb3, never on later code.

python tests/released/write.py
"""

import contextlib
import json
import pickle
import runpy
from pathlib import Path

import jax
import numpy as np
import own
from scipy import sparse

import jaxconvex as jc
from jaxconvex.frontends import cli

HERE = Path(__file__).parent
FOLDER = HERE / "format1"
KEY = jax.random.key(7)

rng = np.random.default_rng(0)
x = rng.normal(size=(12, 3)).round(2)
y = np.where(x @ [1, -1, 0.5] > 0, 1.0, -1.0)
weights = np.arange(12.0)
ball = jc.sets.Ball(2.0)


def store(name, value):
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))


def runs():
    hinge = jc.linear_problem(jc.losses.hinge, x, y, domain=ball, l2=0.1, weights=weights)
    lasso = jc.linear_problem(
        jc.losses.huber_with(0.5), x, y, intercept=True, penalty=jc.penalties.L1(0.1)
    )
    thin = jc.linear_problem(jc.losses.logistic, sparse.csr_array(x * (x > 0)), y)
    mine = jc.losses.Loss("mine", own.hinge, True, 1.0)
    w0 = {"slope": np.zeros(3), "bias": 0.0}
    box = jc.sets.Box(0.0, 1.0)
    cases = {
        "sgd": (hinge, jc.sgd()),
        "shuffled": (hinge, jc.sgd(jc.schedules.power(0.3), order="shuffled", batch=2)),
        "best": (hinge, jc.gd(jc.schedules.strongly_convex(), output="best")),
        "fista": (lasso, jc.fista()),
        "sparse": (thin, jc.sgd(0.1, output="weighted")),
        "ellipsoid": (hinge, jc.ellipsoid(tol=1e-4)),
        "perceptron": (jc.linear_problem(mine, x, y), jc.perceptron("online", output="mean")),
        "own": (jc.Problem(own.loss, {"x": x, "y": y}, w0, domain=ball), jc.sgd(0.1)),
        "sampler": (
            jc.Problem(own.squared, own.coin, 0.5, domain=box, risk=own.risk, lipschitz=2.0),
            jc.method(own.init, own.step),
        ),
        "objective": (
            jc.Problem(own.bowl, None, np.zeros(2), minimiser=np.ones(2), optimum=0.0),
            jc.gd(jc.schedules.inverse_smoothness(0.1), output="last"),
        ),
    }
    for name, (problem, method) in cases.items():
        first = jc.learn(problem, method, steps=6, key=KEY, record_every=3)
        then = jc.learn(problem, method, steps=6, key=KEY, state=first.state)
        constants = problem.lipschitz, problem.smoothness, problem.strong_convexity, problem.radius
        expected = jax.device_get((first.w, then.w, then.value, constants))
        yield name, (problem, method, first, expected)


def rows_drawn():
    """With the loss -w[i] on row i and a step of 1, each step adds 1 to the rows that it drew."""

    def drawn(key, batch=1, order="independent", weights=None):
        problem = jc.Problem(lambda w, z: -w @ z, np.eye(12), np.zeros(12), weights=weights)
        method = jc.sgd(1.0, output="last", batch=batch, order=order)
        path = jc.learn(problem, method, steps=30, key=key, record_every=1).history.w
        return [np.flatnonzero(step).tolist() for step in np.diff(path, axis=0, prepend=0)]

    return {
        "independent": drawn(KEY),
        "batches": drawn(KEY, 3),
        "shuffled": drawn(KEY, 2, "shuffled"),
        "weighted": drawn(KEY, weights=weights),
        "rbg": drawn(jax.random.key(7, impl="rbg")),
    }


def estimators():
    models = {
        "classifier": jc.estimators.Classifier().fit(x, np.where(y > 0, "yes", "no")),
        "regressor": jc.estimators.Regressor("huber").partial_fit(x, x @ [1, 2, 3] + 5),
    }
    return {name: (model, x, model.predict(x)) for name, model in models.items()}


FOLDER.mkdir(exist_ok=True)
store("runs", dict(runs()))
store("estimators", estimators())
problem = jc.linear_problem(jc.losses.hinge, x, y, domain=ball)
report = jc.verify(jc.bounds.sgd_lipschitz, problem, steps=[10, 100], key=KEY)
store("report", (report, report.to_dict()))
store("separation", jc.separate(x, y))
names = runpy.run_path(str(HERE / "surface.py"))["surface"]()
for name, data in {"names": names, "rows": rows_drawn()}.items():
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(data.items()))
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
for command in (["verify", "--steps", "100", "400"], ["theorems"]):
    with (FOLDER / f"{command[0]}.json").open("w") as file, contextlib.redirect_stdout(file):
        cli.main([*command, "--json"])
