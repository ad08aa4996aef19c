"""Whole verifications, drawn from a seed, against answers found by following every path in NumPy.

A form is what has to be compiled, and each is given many sets of numbers. For a long run, with its
counts: JAXCONVEX_CASES=5000 pytest -s tests/verdicts/test_generated.py
"""

import collections
import math
import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxconvex as jc

CASES = int(os.environ.get("JAXCONVEX_CASES", "0"))
SEED = int(os.environ.get("JAXCONVEX_SEED", "0"))
ERROR = 1e-6
DELTA = 0.2
Exact = np.longdouble


class Form(NamedTuple):
    loss: str
    dtype: str
    domain: str
    quantity: str
    method: str


CHOICES = Form(
    loss=["numpy", "jax", "rows", "weights", "sampler", "linear", "expanded", "absolute"],
    dtype=["float32", "float64"],
    domain=["ball", "box", "ball", "box", "whole", "halfspace"],
    quantity=["excess", "excess", "distance", "gradient", "least gradient", "own"],
    method=["gd last", "gd mean", "sgd last", "sgd mean", "own", "own noisy"],
)

QUICK = [
    Form("numpy", "float32", "ball", "own", "own noisy"),
    Form("weights", "float32", "box", "excess", "sgd mean"),
]


def draw_forms(count):
    """Each choice comes up about equally often, in a random pairing with the others."""
    rng = np.random.default_rng(SEED)
    columns = [rng.permutation(np.resize(options, count)).tolist() for options in CHOICES]
    for form in map(Form, *columns):
        if form.loss == "absolute":  # Its minimiser is known only entry by entry.
            form = form._replace(domain="whole" if form.domain == "whole" else "box")
            form = form._replace(quantity="own" if form.quantity == "own" else "excess")
        yield form


class Case:
    """Row i has the loss offset + scale * sum(mask_i * (w - target_i)^2), or abs for the square.

    Every number can be stored exactly in the form's precision.
    """

    def __init__(self, form, rng):
        self.form = form
        self.unit, self.loss_unit = 10 ** rng.uniform(-6, 6, 2)
        unit, reach = self.unit, 3 if form.dtype == "float32" else 7
        far = rng.choice([0, -1, 1], 2) * 10 ** rng.uniform(0, reach, 2)
        self.shift = far[0] * unit
        self.is_linear, self.is_absolute = form.loss == "linear", form.loss == "absolute"
        self.offset = self.stored(0 if self.is_linear else far[1] * self.loss_unit)
        self.scale = self.stored(self.loss_unit / unit ** (1 if self.is_absolute else 2))

        self.masks = np.tile(np.eye(2), (2, 1)) if self.is_linear else np.ones((3, 2))
        self.targets = self.point(rng.normal(size=self.masks.shape) + rng.normal(size=2))
        if self.is_linear:
            self.length = self.stored(np.sqrt(self.scale))
            self.labels = self.stored(self.length * (self.masks * self.targets).sum(1))
            self.scale = self.length**2
            self.targets = self.masks * self.labels[:, None] / self.length
        self.weights = rng.integers(1, 6, 3) if form.loss == "weights" else None
        self.chances = np.full(len(self.masks), 1 / Exact(len(self.masks)))
        if self.weights is not None:
            shares = self.stored(self.weights / self.weights.sum())
            self.chances = shares / shares.sum()

        self.w0 = self.point(rng.normal(size=2))
        self.centre = self.point(0.3 * rng.normal(size=2))
        self.radius = self.stored(unit * rng.uniform(0.5, 2))
        self.lower = self.point(-rng.uniform(0.3, 2, 2))
        self.upper = self.point(rng.uniform(0.3, 2, 2))
        self.normal = self.stored(rng.normal(size=2))
        self.height = self.stored(self.normal @ self.centre)

        self.is_noisy = form.method == "own noisy"
        has_rows = form.loss not in ("numpy", "jax")
        self.draws_rows = has_rows and form.method.startswith(("sgd", "own noisy"))
        self.is_random = self.is_noisy or self.draws_rows
        self.steps = int(rng.integers(1, 5) if self.is_random else 10 ** rng.uniform(0, 2))
        size = 10 ** rng.uniform(-1.3, 0) / math.sqrt(self.steps)
        self.step = self.stored(size * unit**2 / self.loss_unit)
        self.kick = self.stored(unit * rng.uniform(0.1, 1) * self.is_noisy)

    def stored(self, x):
        return np.asarray(x, self.form.dtype).astype(Exact)

    def point(self, x):
        return self.stored(self.shift + self.unit * x)

    def project(self, w):
        if self.form.domain == "box":
            return np.clip(w, self.lower, self.upper)
        if self.form.domain == "ball":
            length = np.sqrt(np.sum((w - self.centre) ** 2, -1, keepdims=True))
            return self.centre + (w - self.centre) * self.radius / np.maximum(length, self.radius)
        if self.form.domain == "halfspace":
            over = np.maximum(w @ self.normal - self.height, 0)
            return w - over[..., None] * self.normal / (self.normal @ self.normal)
        return w

    def risk_above_offset(self, w):
        gaps = np.abs(w[..., None, :] - self.targets) ** (1 if self.is_absolute else 2)
        return self.scale * np.sum(self.masks * gaps, -1) @ self.chances

    def row_gradients(self, w):
        gaps = w[..., None, :] - self.targets
        return self.scale * self.masks * (np.sign(gaps) if self.is_absolute else 2 * gaps)

    def gradient(self, w):
        return self.chances @ self.row_gradients(w)

    @property
    def minimiser(self):
        """The risk has the same curvature in every direction, or is a sum over a box's axes."""
        if self.is_absolute:
            return self.project(np.median(self.targets, 0))
        mean = self.chances @ (self.masks * self.targets) / (self.chances @ self.masks)
        return self.project(mean)

    def paths(self):
        """Every sequence of iterates, with its probability."""
        rows = list(enumerate(self.chances)) if self.draws_rows else [(None, 1)]
        signs = [-1, 1] if self.is_noisy else [0]
        paths, chances = self.project(self.w0)[None, None], np.ones(1, Exact)
        for _ in range(self.steps):
            w, longer, shares = paths[:, -1], [], []
            for row, chance in rows:
                slope = self.gradient(w) if row is None else self.row_gradients(w)[:, row]
                for sign in signs:
                    moved = self.project(w - self.step * slope + sign * self.kick)
                    longer.append(np.concatenate([paths, moved[:, None]], 1))
                    shares.append(chances * chance / len(signs))
            paths, chances = np.concatenate(longer), np.concatenate(shares)
        return paths, chances

    def distribution(self):
        """The quantity on each path, each path's probability, and the quantity's natural unit."""
        paths, chances = self.paths()
        w = paths[:, :-1].mean(1) if self.form.method.endswith("mean") else paths[:, -1]
        squared_slope = (self.loss_unit / self.unit) ** 2
        match self.form.quantity:
            case "excess":
                least = self.risk_above_offset(self.minimiser)
                return self.risk_above_offset(w) - least, chances, self.loss_unit
            case "distance":
                return np.sum((w - self.minimiser) ** 2, -1), chances, self.unit**2
            case "gradient":
                return np.sum(self.gradient(w) ** 2, -1), chances, squared_slope
            case "least gradient":
                return np.sum(self.gradient(paths) ** 2, -1).min(1), chances, squared_slope
        return np.minimum(np.abs(w[:, 0] - self.w0[0]), 2 * self.unit), chances, self.unit


def plain(x):
    """As a user would hold it, in float64 whatever the precision of the run."""
    return np.asarray(x, float) if np.ndim(x) else float(x)


def domain_of(case):
    match case.form.domain:
        case "ball":
            return jc.sets.Ball(plain(case.radius), plain(case.centre))
        case "box":
            return jc.sets.Box(plain(case.lower), plain(case.upper))
        case "halfspace":
            return jc.sets.Halfspace(plain(case.normal), plain(case.height))
    return None


def problem_of(case):
    name, w0, domain = case.form.loss, plain(case.w0), domain_of(case)
    if case.is_linear:
        x, y = plain(case.length * case.masks), plain(case.labels)
        return jc.linear_problem(jc.losses.squared, x, y, w0=w0, domain=domain)

    # Lone numbers would be compiled in, so these two share an array.
    as_array = jnp.asarray if name in ("jax", "sampler") else np.asarray
    numbers, targets = as_array(plain([case.scale, case.offset])), as_array(plain(case.targets))

    def in_units(value):
        scale, offset = jnp.asarray(numbers)
        return scale * value + offset

    def risk(w):
        return in_units(jnp.sum((w - targets) ** 2) / 3)

    def loss(w, z):
        if name == "expanded":
            return in_units(w @ w - 2 * z @ w + z @ z)
        return in_units(jnp.sum(jnp.abs(w - z) if case.is_absolute else (w - z) ** 2))

    options = {"domain": domain}
    if case.form.quantity == "distance":
        options["minimiser"] = plain(case.minimiser)
    if name in ("numpy", "jax"):
        return jc.Problem(risk, None, w0, **options)
    if name == "sampler":
        return jc.Problem(loss, lambda k: jax.random.choice(k, targets), w0, risk=risk, **options)
    return jc.Problem(loss, targets, w0, weights=case.weights, **options)


def own_step(w, oracle):
    return oracle.project(w - oracle.params * oracle.grad(w))


def noisy_step(w, oracle):
    step, kick = oracle.params
    sign = jax.random.rademacher(oracle.key, (), w.dtype)
    return oracle.project(w - step * oracle.grad(w) + sign * kick)


def method_of(case):
    name, step = case.form.method, plain(case.step)
    if name == "own":
        return jc.method(lambda w: w, own_step, batch=None, params=step)
    if name == "own noisy":
        return jc.method(lambda w: w, noisy_step, params=(step, plain(case.kick)))
    family, output = name.split()
    return getattr(jc, family)(step, output=output)


def quantity_of(case):
    def travel(runs, problem):
        return np.minimum(np.abs(plain(runs.w[:, 0]) - plain(case.w0[0])), 2 * case.unit)

    return {
        "excess": jc.quantities.excess_risk,
        "distance": jc.quantities.squared_distance,
        "gradient": jc.quantities.squared_gradient,
        "least gradient": jc.quantities.least_squared_gradient,
        "own": jc.Quantity("travel", travel, limits=(0, 2 * case.unit)),
    }[case.form.quantity]


def truth_of(case, kind):
    values, chances, unit = case.distribution()
    if kind != "probability":
        return float(values @ chances), unit
    order = np.argsort(values)
    level = np.searchsorted(np.cumsum(chances[order]), 1 - DELTA)
    return float(values[order][level]), unit


def faults_of(case, report, truth, is_true):
    """Each thing that the report says and that is not so."""
    (check,), best = report.checks, report.optimum
    if check.verdict in ("inapplicable", "violated" if is_true else "holds"):
        yield "false verdict"
    if not check.trials:
        yield "not run"
    elif not check.lower - check.allowance <= truth <= check.upper + check.allowance:
        yield "false interval"
    if best is not None:
        least = case.offset + case.risk_above_offset(case.minimiser)
        size = abs(least) + case.loss_unit * (1 + abs(case.shift) / case.unit)
        doubt = 16 * np.finfo(Exact).eps * size  # That of this file's own arithmetic.
        if not best.lower - doubt <= least <= best.upper + doubt:
            yield "false bracket"


def run_case(form, seed):
    """Its verdict, its faults, and a text from which to look into them."""
    rng = np.random.default_rng(seed)
    case = Case(form, rng)
    kinds = ["expectation", "expectation", "probability"] if case.is_random else ["always"]
    kind = str(rng.choice(kinds))
    truth, unit = truth_of(case, kind)
    margin = 10 ** rng.uniform(-1.2 if case.is_random else -2.5, -0.3)
    is_true = bool(rng.integers(2))
    value = truth + (1 if is_true else -1) * margin * max(truth, 1e-3 * unit)
    bound = jc.Bound(
        "drawn",
        lambda c, T: value,
        method_of(case),
        kind=kind,
        delta=DELTA if kind == "probability" else None,
        quantity=quantity_of(case),
    )
    key = jax.random.key(rng.integers(2**31))
    report = jc.verify(bound, problem_of(case), steps=case.steps, key=key, error=ERROR)
    text = f"{form}, seed {seed}, truth {truth!r}: {report.checks[0]}, {report.optimum}"
    return report.verdict, list(faults_of(case, report, truth, is_true)), text


def draw_cases():
    """Forms and seeds. A user's method is traced at every call, so it is given fewer."""
    if not CASES:
        forms, of_own, of_ours = QUICK, 2, 8
    else:
        forms, of_own, of_ours = draw_forms(math.ceil(CASES / 125)), 55, 160
    cases = [
        (form, [SEED, i, j])
        for i, form in enumerate(forms)
        for j in range(of_own if form.method.startswith("own") else of_ours)
    ]
    return cases[: CASES or None]


def test_no_verdict_interval_or_bracket_is_false(quick_compile):
    counts, failures = collections.Counter(), []
    for form, seed in draw_cases():
        with jax.enable_x64(form.dtype == "float64"):
            try:
                verdict, faults, text = run_case(form, seed)
            except Exception as error:
                verdict, faults, text = "none", ["crash"], f"{form}, seed {seed}: {error!r}"
        counts.update(["cases", str(verdict), *faults])
        if faults:
            failures.append(seed)
            print(faults, text)
        if counts["cases"] % 100 == 0:
            print(dict(counts), flush=True)
    assert not failures
    assert min(counts["holds"], counts["violated"]) > counts["cases"] / 4
