"""Each bound's value against its theorem worked by hand. A loose formula still "holds"."""

from math import e, log, sqrt
from types import SimpleNamespace

import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex import bounds

pytestmark = pytest.mark.usefixtures("quick_compile")

STEPS = 15
CONSTANTS = SimpleNamespace(
    B=2.0,
    D=3.5,
    rho=3.0,
    G=1.5,
    beta=5.0,
    risk_beta=4.0,
    mu=0.25,
    risk_mu=0.5,
    d=6,
    n=7,
    R=11.0,
    gamma=0.2,
    inner=0.8,
    start_risk=0.9,
    f_star=0.3,
    optimum=SimpleNamespace(lower=0.3, upper=0.4),
    problem=SimpleNamespace(domain=jc.sets.Ball(0.8, 4.0), w0=np.zeros(1)),
)


def ogm_momentum():
    """Each momentum is the root of a^2 - a = the square of the last, doubled at the end."""
    a = 1.0
    for factor in [1] * (STEPS - 1) + [2]:
        a = np.roots([1, -1, -factor * a * a]).max()
    return a


# The smooth SGD bounds have eps = 2 sqrt(12 * 5 / 15) = 4, and so a step of 4 / 35.
BY_HAND = {
    "adagrad_norm": 10.5 * sqrt(2 / 15),
    "ellipsoid_cuts": 84 * log(6),
    "ellipsoid_cuts_taught": 168 * log(6),
    "ellipsoid_lipschitz": 6 / (e ** (15 / 168) - 1),
    "ellipsoid_separation": 84 * log(56),
    "fista": 40 / 256,
    "frank_wolfe": 98 / 17,
    "gd_lipschitz": 6 / sqrt(15),
    "gd_silver": 16 / (66 + 48 * sqrt(2)),
    "gd_smooth": 20 / 62,
    "gd_smooth_projected": 1 / 3,
    "gd_strongly_convex": 4 * (7 / 8) ** 30,
    "gd_with_step": 4 / 3 + 0.45,
    "mirror_descent": 1.5 * sqrt(log(36) / 15),
    "novikoff": 3025,
    "ogm": 8 / ogm_momentum() ** 2,
    "online_gd": 6 * sqrt(15),
    "perceptron_batch": 3025,
    "perceptron_cyclic": 21175,
    "regularised_erm": 6 * sqrt(8 / 15),
    "saga": (59 / 60) ** 15 * 4.56,
    "sgd_high_probability": 6 / sqrt(15) * (1 + sqrt(8 * log(20))),
    "sgd_linear_decay": 1.5,
    "sgd_lipschitz": 6 / sqrt(15),
    "sgd_smooth": (0.4 + 7 / 6) * 7 / 3 - 0.4,
    "sgd_smooth_accuracy": (1 + 7 / 6) * 7 / 3 - 1,
    "sgd_strongly_convex": 4.5,
    "sgd_unprojected": 6 / sqrt(15),
    "sgd_with_probability": 6 / sqrt(15) * (1 + sqrt(8 * log(100))),
    "subgradient_separation": 11 / sqrt(15),
    "svrg": (119 / 120) ** 15 * 64 / 9,
}
ARGUMENTS = {"gd_with_step": 0.1, "sgd_with_probability": 0.01}


@pytest.mark.parametrize("name", sorted(set(bounds.__all__) - {"perceptron_inseparable"}))
def test_a_value_is_its_theorems(name):
    bound = getattr(bounds, name)
    bound = bound(ARGUMENTS[name]) if name in ARGUMENTS else bound
    assert bound.value(CONSTANTS, STEPS) == pytest.approx(BY_HAND[name], rel=1e-6)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("ellipsoid_cuts", 84 * log(6)),
        ("ellipsoid_cuts_taught", 168 * log(6)),
        ("ellipsoid_separation", 84 * log(56)),
        ("novikoff", 3026 * 7),
        ("perceptron_batch", 3026),
        ("perceptron_cyclic", 3026 * 7),
    ],
)
def test_a_budget_has_room_for_every_update_and_one_clean_pass(name, steps):
    assert getattr(bounds, name).budget(CONSTANTS) == pytest.approx(steps)


@pytest.mark.parametrize(
    ("bound", "changes", "steps", "value"),
    [
        (bounds.saga, {"mu": 2.0}, 2, (27 / 28) ** 2 * 4.56),
        (bounds.svrg, {"mu": 3.0}, 2, (13 / 14) ** 2 * 64 / 9),
        (bounds.sgd_smooth_accuracy, {}, 960, 0.5),
        (bounds.gd_silver, {}, 14, np.inf),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_other_branch_of_a_formula(bound, changes, steps, value):
    constants = SimpleNamespace(**vars(CONSTANTS) | changes)
    assert bound.value(constants, steps) == pytest.approx(value)


LIPSCHITZ = "bounded no_penalty convex lipschitz"
UNCONSTRAINED = "unconstrained no_penalty convex has_minimiser"
COMPOSITE = "convex_everywhere smooth_everywhere has_minimiser"
NOISY = "bounded no_penalty convex_everywhere smooth_everywhere nonnegative"
ASSUMED = {
    "adagrad_norm": LIPSCHITZ,
    "fista": COMPOSITE,
    "frank_wolfe": "bounded no_penalty convex risk_smooth",
    "gd_lipschitz": LIPSCHITZ,
    "gd_silver": f"{UNCONSTRAINED} risk_smooth",
    "gd_smooth": f"{UNCONSTRAINED} smooth",
    "gd_smooth_projected": COMPOSITE,
    "gd_strongly_convex": "convex risk_smooth risk_strongly_convex has_minimiser",
    "mirror_descent": "simplex_from_centre no_penalty convex bounded_entries",
    "ogm": f"{UNCONSTRAINED} risk_smooth",
    "online_gd": f"{LIPSCHITZ} equal_rows",
    "regularised_erm": LIPSCHITZ,
    "saga": f"{COMPOSITE} equal_rows strongly_convex",
    "sgd_high_probability": LIPSCHITZ,
    "sgd_linear_decay": LIPSCHITZ,
    "sgd_lipschitz": LIPSCHITZ,
    "sgd_smooth": NOISY,
    "sgd_smooth_accuracy": f"{NOISY} small_at_start",
    "sgd_strongly_convex": "no_penalty convex strongly_convex lipschitz",
    "sgd_unprojected": "bounded no_penalty convex_everywhere lipschitz_everywhere",
    "svrg": f"{COMPOSITE} equal_rows strongly_convex",
}


@pytest.mark.parametrize("name", ASSUMED)
def test_a_bound_checks_what_its_proof_assumes(name):
    assumed = {getattr(jc.hypotheses, word).name for word in ASSUMED[name].split()}
    assert {hypothesis.name for hypothesis in getattr(bounds, name).hypotheses} == assumed


def test_the_step_of_smooth_sgd_is_the_one_that_its_value_assumes():
    problem = jc.Problem(lambda w: 2.5 * w**2, None, 0.0, domain=jc.sets.Ball(2.0))
    assert bounds.sgd_smooth.step_size(problem, STEPS) == pytest.approx(4 / 35)


def test_the_value_for_inseparable_rows():
    """The best u is 1 / 2. Then a = 1, and the two visits to the last row make H = 4."""
    problem = jc.linear_problem(jc.losses.perceptron, [[2.0]] * 3, [1, 1, -1])
    value = bounds.perceptron_inseparable.at(problem, 7)
    assert value == pytest.approx((9 + sqrt(17)) / 2, rel=5e-3)
