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

with warnings.catch_warnings(action="ignore"):
    from PEPit import PEP, functions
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


SEEDS = {*range(int(os.environ.get("JAXCONVEX_METHODS", len(KINDS)))), 23, 139, 154}
"""The last three are worst on a domain that reaches past B, without limit, and in the limit."""


@pytest.mark.parametrize("seed", sorted(SEEDS))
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
