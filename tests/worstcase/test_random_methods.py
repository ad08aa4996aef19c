"""Seeded linear methods, against PEPit and against random problems of their class.

JAXCONVEX_METHODS=200 runs that many.
"""

import os
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.verdicts.study import Study
from jaxconvex.worstcase.tracing.subject import Subject

with warnings.catch_warnings(action="ignore"):
    from PEPit import PEP, Point, functions
    from PEPit.primitive_steps import proximal_step

pytestmark = pytest.mark.usefixtures("quick_compile", "x64")

KINDS = ["kinked", "smooth", "strongly convex", "kinked, projected", "smooth, projected"]


def draw_family(kind, rng):
    B, size = 10 ** rng.uniform(-2, 2, 2)
    shape = {"constrained": "projected" in kind, "bounded": False}
    if "kinked" in kind:
        return jc.ProblemClass(B=B, rho=size, **shape)
    mu = size * rng.uniform(0.02, 0.3) if kind == "strongly convex" else 0.0
    return jc.ProblemClass(B=B, beta=size, mu=mu, **shape)


def step(state, oracle):
    """Row t of params weighs all gradients so far."""
    w, gradients = state
    gradients = gradients.at[oracle.t - 1].set(oracle.grad(w))
    return oracle.project(w - oracle.params[oracle.t - 1] @ gradients), gradients


def init(w, oracle):
    return w, jnp.zeros((len(oracle.params), *w.shape))


def first(state):
    return state[0]


def by_pepit(family, weights):
    """In units where B and the constant are 1, since PEPit's solver is not accurate in others."""
    pep = PEP()
    if family.is_lipschitz:
        f = pep.declare_function(functions.ConvexLipschitzFunction, M=1)
    else:
        mu = family.mu / family.beta
        f = pep.declare_function(functions.SmoothStronglyConvexFunction, L=1, mu=mu)
    domain = family.constrained and pep.declare_function(
        functions.ConvexIndicatorFunction, D=np.inf
    )
    best = (f + domain if domain else f).stationary_point()
    w, gradients = pep.set_initial_point(), []
    pep.set_initial_condition((w - best) ** 2 <= 1)
    if domain:
        domain(w)  # The start is a member.
    for row in weights:
        gradients.append(f.gradient(w))
        for weight, gradient in zip(row, gradients, strict=False):
            w = w - float(weight) * gradient
        w = proximal_step(w, domain, 1)[0] if domain else w
    pep.set_performance_metric(f(w) - f(best))
    with warnings.catch_warnings(action="ignore"):
        return pep.solve(verbose=0, wrapper="cvxpy", solver="CLARABEL")


def random_excess(family, weights, rng):
    """In the same units and in NumPy, on a sum of Huber functions or a maximum of planes."""
    d = rng.integers(1, 5)
    planes = rng.normal(size=(d + 2, d))
    planes /= np.linalg.norm(planes, axis=1, keepdims=True)
    axes, width = np.linalg.qr(planes.T)[0], 10 ** rng.uniform(-1.5, 0.5, d)
    mu = family.mu / family.beta

    def value_and_gradient(w):
        if family.is_lipschitz:
            top = planes[np.argmax(planes @ w)]
            return max(top @ w, 0), top * (top @ w > 0)
        held = np.clip(axes.T @ w, -width, width)
        huber = held @ (axes.T @ w - held / 2)
        return (1 - mu) * huber + mu * w @ w / 2, (1 - mu) * axes @ held + mu * w

    w, gradients = planes[0], []
    floor = np.minimum(w, 0) * rng.uniform(1, 2) if family.constrained else -np.inf
    for row in weights:
        gradients.append(value_and_gradient(w)[1])
        w = np.maximum(w - row[: len(gradients)] @ np.array(gradients), floor)
    return value_and_gradient(w)[0]


COUNT = int(os.environ.get("JAXCONVEX_METHODS", len(KINDS)))

HARD = [23, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (139, 154))]
"""These are worst on a domain that reaches past B, without limit, and in the limit."""


@pytest.mark.parametrize("seed", [*range(COUNT), *HARD])
def test_the_bracket_agrees_with_pepit_and_no_problem_exceeds_it(seed, key):
    rng = np.random.default_rng(seed)
    family, steps = draw_family(KINDS[seed % len(KINDS)], rng), int(rng.integers(1, 6))
    weights = np.tril(rng.normal(0, 0.15, (steps, steps))) + np.diag(rng.uniform(0.2, 1.5, steps))
    slope = min(family.rho, family.beta * family.B)
    unit = family.B * slope
    method = jc.method(init, step, first, batch=None, params=weights * family.B / slope)
    worst = jc.worst_case(method, family, steps=steps, key=key)
    assert max(random_excess(family, weights, rng) for _ in range(200)) * unit <= worst.upper
    assert float(worst.problem.distance) == pytest.approx(family.B, rel=1e-5)
    climbs = weights.sum(1).min() < 0
    if climbs and family.constrained and family.is_smooth:  # A slope there may be of any size.
        assert worst.upper == np.inf and worst.lower > 10 * unit
        return
    assert worst.lower == pytest.approx(worst.upper, rel=1e-4)
    theirs = by_pepit(family, weights) * unit
    assert theirs <= worst.upper * (1 + 1e-4)
    # PEPit's solver stops short of a worst case that no finite slope attains.
    is_steep = np.linalg.norm(jax.grad(worst.problem.risk)(worst.problem.minimiser)) > 100 * slope
    assert theirs >= worst.upper * (1 - (1e-2 if is_steep else 1e-4))


WIDER = {
    "noise": {"beta": 1.0, "sigma": 0.7},
    "batches": {"beta": 1.0, "mu": 0.2, "sigma": 1.5},
    "kinks and batches, projected": {"rho": 1.0, "sigma": 0.6, "constrained": True},
    "penalty": {"beta": 1.0, "penalty": True},
    "kinks and penalty": {"rho": 1.0, "penalty": True},
    "kinks and strong convexity": {"rho": 1.0, "mu": 0.6, "constrained": True},
    "constants on the domain only": {"beta": 1.0, "mu": 0.3, "constrained": True},
}


def proximal_sgd_by_pepit(family, sizes, batch):
    """The last iterate's excess. A noise is a new vector, orthogonal to all that came before it."""
    pep = PEP()
    if family.is_smooth:
        f = pep.declare_function(functions.SmoothStronglyConvexFunction, L=1, mu=family.mu)
    else:
        f = pep.declare_function(functions.StronglyConvexFunction, mu=family.mu)
    h = None
    if family.penalty or family.constrained:
        h = pep.declare_function(
            functions.ConvexFunction if family.penalty else functions.ConvexIndicatorFunction
        )
    risk = f if h is None else f + h
    best = risk.stationary_point()
    w = start = pep.set_initial_point()
    pep.set_initial_condition((start - best) ** 2 <= 1)
    if family.constrained:
        h(start)
    slopes = [f.gradient(best)]
    earlier = [start - best, *slopes]
    for size in sizes:
        slopes.append(drawn := f.gradient(w))
        earlier += [w - best, drawn]
        if batch:
            noise = Point()
            for vector in earlier:
                pep.add_constraint(noise * vector == 0)
            pep.add_constraint(noise**2 <= family.sigma**2 / batch)
            if family.is_lipschitz:
                pep.add_constraint(drawn**2 + batch * noise**2 <= 1)
            earlier.append(noise)
            drawn = drawn + noise
        w = w - size * drawn
        if h is not None:
            w = proximal_step(w, h, size)[0]
        if family.constrained:
            pep.add_constraint((w - start) ** 2 <= 1)
    gradient, value = f.oracle(w)
    for slope in [*slopes, gradient] if family.is_lipschitz else []:
        pep.add_constraint(slope**2 <= 1)
    pep.set_performance_metric((value if h is None else value + h(w)) - risk(best))
    with warnings.catch_warnings(action="ignore"):
        return pep.solve(verbose=0, wrapper="cvxpy", solver="CLARABEL")


@pytest.mark.parametrize("seed", range(max(COUNT // 4, len(WIDER))))
def test_noise_penalties_and_strong_convexity_agree_with_pepit(seed, key):
    rng = np.random.default_rng([1, seed])
    name, constants = list(WIDER.items())[seed % len(WIDER)]
    natural = jc.ProblemClass(B=1.0, **constants)
    sizes = rng.uniform(0.2, 1.2, 3).tolist()
    batch = 3 if "batches" in name else int("sigma" in constants)
    B, slope = 10 ** rng.uniform(-2, 2, 2)
    units = {"rho": slope, "sigma": slope, "beta": slope / B, "mu": slope / B}
    scaled = {field: value * units.get(field, 1) for field, value in constants.items()}
    family = jc.ProblemClass(B=B, **scaled, everywhere="domain only" not in name)
    steps = np.array(sizes) * B / slope
    method = jc.sgd(steps, batch=batch, output="last") if batch else jc.gd(steps, output="last")
    upper = Study(Subject.on(family, method, 3), family, jc.quantities.excess_risk, key).upper
    theirs = proximal_sgd_by_pepit(natural, sizes, batch) * B * slope
    if family.everywhere:
        assert upper == pytest.approx(theirs, rel=2e-4)
    else:  # A wider class, for which PEPit has no conditions.
        assert theirs * (1 - 2e-4) < upper < 3 * theirs
