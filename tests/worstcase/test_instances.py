"""Instances of the wider classes: that they attain known values, and lie in their classes."""

import dataclasses
import itertools
import json
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxconvex as jc
from jaxconvex import quantities as q
from jaxconvex.verdicts.lower import LowerEnd
from jaxconvex.worstcase.classes.points import Triple
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.instances.hubers import Huber, parabola
from jaxconvex.worstcase.instances.stored import instance_from
from jaxconvex.worstcase.instances.wells import Wells
from jaxconvex.worstcase.tracing.subject import Subject

pytestmark = pytest.mark.usefixtures("quick_compile")

Class = jc.ProblemClass


def descent(size):
    return jc.gd(size, output="last")


def heavy_ball(beta):
    return descent(optax.sgd(1 / beta, momentum=0.5))


def polyak(mu):
    return lambda p, q, star: p.g @ p.g - 2 * mu * (p.f - star.f)


def known(B, beta):
    """From PEPit: the method, the class, T, the quantity and its worst case."""
    slope, value = beta * B, beta * B**2
    rows = Class(B=B, beta=beta, mu=beta / 10, n=3, sigma_star=slope / 2)
    cyclic, shuffled = (jc.sgd(0.5 / beta, output="last", order=o) for o in ("cyclic", "shuffled"))
    any_smooth = Class(beta=beta, gap=value, convex=False)
    quadratics = Class(B=B, beta=beta, mu=beta / 10, quadratic=True)
    near, narrow = (Class(beta=beta, constrained=True, **{size: B}) for size in "BD")
    least, best = q.least_squared_gradient, jc.gd(B / slope / 7**0.5, output="best")
    step = descent(1 / beta)
    return {
        "not convex": (step, any_smooth, 5, least, slope**2 * 4 / 17),
        "a gap": (step, Class(beta=beta, gap=value), 5, q.squared_gradient, slope**2 * 2 / 11),
        "the best iterate": (best, Class(B=B, rho=slope), 6, q.excess_risk, value / 7**0.5),
        "lmo within B": (jc.frank_wolfe(), near, 5, q.excess_risk, value * 0.3730024),
        "lmo with D": (jc.frank_wolfe(), narrow, 5, q.excess_risk, value * 0.146212),
        "cyclic": (cyclic, rows, 6, q.squared_distance, B**2 * 0.6503806),
        "shuffled": (shuffled, rows, 3, q.squared_distance, B**2 * 0.7731210),
        "quadratics": (heavy_ball(beta), quadratics, 5, least, slope**2 * 0.0169993),
    }


def assert_meets_definitions(problem, family):
    """At random pairs of points of the domain, for the loss of each row."""
    rng, length = np.random.default_rng(0), family.length
    start, centre = np.asarray(problem.w0, float), np.asarray(problem.minimiser, float)
    places = rng.choice([0, 0.5, 1], (60, 1)) * (start - centre) + centre
    x = places + length * rng.normal(size=places.shape) * rng.random((60, 1)) ** 2
    x = np.vstack([centre, start, x]).astype(np.float32)

    @jax.jit
    @jax.vmap
    def answers(w):
        w = problem.domain.project(w)
        return w, problem.losses(w), jax.jacrev(problem.losses)(w)

    x, f, g = (np.asarray(part, float) for part in answers(x))
    slack = 1e-4 * length * family.slope
    excess = f.mean(1) - problem.optimum[0]
    assert abs(excess[0]) <= slack and excess.min() >= -slack and excess[1] <= family.gap + slack
    assert problem.size == family.n or not family.n
    assert np.linalg.norm(g, axis=2).max() <= family.rho * 1.0001
    assert np.var(g[0], axis=0).sum() <= family.sigma_star**2 * 1.0001
    moves = x[:, None] - x
    distances = np.linalg.norm(moves, axis=2)
    assert distances.max() <= family.D * 1.0001 and distances[0, 1] <= family.B * 1.0001
    assert not family.is_bounded or distances[1].max() <= family.B * 1.0001
    above_tangent = f[:, None] - f - np.einsum("abd,bid->abi", moves, g)
    halves = distances[..., None] ** 2 / 2 + 1e-300
    least = family.mu if family.convex else -family.beta
    assert (least * halves - slack <= above_tangent).all()
    assert (above_tangent <= family.beta * halves + slack).all()
    for told, constant in ((problem.distance, family.B), (problem.diameter, family.D)):
        assert constant == math.inf or told == pytest.approx(constant, rel=1e-5)


@pytest.mark.slow_cases("1-", "3-lmo", "3-shuffled", "3-the best", "3-cyclic")
@pytest.mark.parametrize("name", known(1, 1))
@pytest.mark.parametrize("B", [1, 3])
def test_the_bracket_closes_on_a_problem_of_the_class(B, name, key, tmp_path):
    method, family, steps, quantity, value = known(float(B), {1: 1.0, 3: 0.02}[B])[name]
    worst = jc.worst_case(method, family, steps=steps, key=key, quantity=quantity)
    assert [worst.lower, worst.upper] == pytest.approx([value, value], rel=1e-4)
    assert worst.trials == 1
    jc.save(tmp_path / "worst.json", worst)
    loaded = jc.load(tmp_path / "worst.json")
    assert str(loaded) == str(worst)
    assert_meets_definitions(loaded.problem, family)
    for field in {"B", "D", "gap", "sigma_star"} & family.constants().keys():
        narrower = dataclasses.replace(family, **{field: 0.9 * getattr(family, field)})
        with pytest.raises(ValueError, match="not in the class"):
            instance_from(worst.instance.to_dict(), narrower)


def test_one_eigenvalue_is_not_the_worst_quadratic(key):
    curvatures = np.linspace(0.1, 1, 90_001)
    w, velocity, least = 1.0, 0.0, np.inf
    for _ in range(6):
        least = np.minimum(least, (curvatures * w) ** 2)
        velocity = 0.5 * velocity + curvatures * w
        w = w - velocity
    assert least.max() == pytest.approx(0.006155, abs=1e-6)
    one = curvatures[least.argmax()]
    family = Class(B=1.0, beta=one, mu=one * (1 - 1e-6), quadratic=True)
    worst = jc.worst_case(
        heavy_ball(1), family, steps=5, key=key, quantity=q.least_squared_gradient
    )
    assert [worst.lower, worst.upper] == pytest.approx([least.max()] * 2, rel=1e-4)


@pytest.mark.parametrize(("beta", "gap"), [(1.0, 1.0), (50.0, 0.3)])
def test_a_users_conditions_are_met_by_the_flattest_parabola_that_they_allow(beta, gap, key):
    family = Class(beta=beta, gap=gap, convex=False, conditions=[polyak(beta / 5)])
    worst = jc.worst_case(descent(1 / beta), family, steps=3, key=key)
    assert worst.upper == pytest.approx(0.3846732 * gap, rel=1e-4)
    assert worst.lower == pytest.approx(0.8**6 * gap, rel=1e-4)
    assert worst.instance.spectrum.min() >= beta / 5


def test_where_no_problem_is_known_the_result_says_so(key, tmp_path):
    def growth(p, q, star):
        return p.f - star.f - 0.1 * (p.x - star.x) @ (p.x - star.x)

    family = Class(B=1.0, rho=1.0, conditions=[growth])
    worst = jc.worst_case(descent(0.5), family, steps=2, key=key, quantity=q.squared_distance)
    jc.save(tmp_path / "worst.json", worst)
    loaded = jc.load(tmp_path / "worst.json")
    assert (loaded.lower, loaded.problem) == (0, None) and loaded.upper < math.inf
    assert "no problem of the class is known" in str(loaded)
    with pytest.raises(ValueError, match="none to draw"):
        jc.plots.instance(worst)
    (check,) = jc.verify(jc.Bound("no", lambda c, T: 0.0, jc.gd()), family, steps=2, key=key).checks
    assert (check.verdict, check.lower) == ("inconclusive", -math.inf)
    assert "No problem of the class is known" in check.note


@pytest.mark.slow
def test_the_lower_end_of_a_tree_is_the_mean_over_all_draws(key):
    family = Class(B=1.0, beta=1.0, mu=0.1, n=2, sigma_star=0.5)
    method = jc.sgd(0.7, output="last")
    worst = jc.worst_case(method, family, steps=2, key=key, quantity=q.squared_distance)
    problem, squares = worst.problem, []
    gradients = jax.jit(jax.jacrev(problem.losses))
    for rows in itertools.product(range(2), repeat=2):
        w = np.asarray(problem.w0)
        for row in rows:
            w = w - 0.7 * np.asarray(gradients(w))[row]
        squares.append(math.dist(w, problem.minimiser) ** 2)
    assert worst.trials == 1 and worst.lower == pytest.approx(np.mean(squares), rel=1e-5)
    assert worst.lower == pytest.approx(worst.upper, rel=1e-4)


@pytest.mark.parametrize("fault", [None, "another step", "other chances"])
def test_an_expectation_is_exact_only_if_real_runs_bear_its_endings_out(fault, key):
    family = Class(B=1.0, beta=1.0, mu=0.1, n=2, sigma_star=0.5)
    method = jc.sgd(0.7, output="last")
    read = jc.sgd(0.71, output="last") if fault == "another step" else method
    run = Subject.on(family, read, 1).read(family, noisy=True).run
    if fault == "other chances":
        run.endings = [e._replace(chance=c) for e, c in zip(run.endings, (0.6, 0.4), strict=True)]
    end = LowerEnd(method, family, 1, q.squared_distance, key, is_linear=True, run=run)
    end.measure(parabola(family, 0.1).with_noise())
    exact = 0.93**2 + 0.35**2
    if fault:
        assert end.best.trials == 4096 and 0.9 < end.best.value < exact
    else:
        assert end.best.trials == 1 and end.best.value == pytest.approx(exact, rel=1e-6)


FAMILIES = [
    Class(beta=2.0, gap=3.0, convex=False),
    Class(B=1.0, beta=2.0, gap=0.1, constrained=True),
    Class(D=3.0, beta=2.0, constrained=True),
    Class(B=2.0, D=3.0, beta=2.0, mu=0.5, constrained=True, penalty=True),
    Class(B=1.0, beta=2.0, mu=0.5, n=3, sigma_star=0.3, quadratic=True),
    Class(beta=2.0, start=lambda p, star: 5 * p.g @ p.g + (p.f - star.f)),
    Class(B=1.0, convex=False, conditions=[polyak(0.35)]),
    Class(B=2.0, D=1.0, rho=3.0, convex=False, constrained=True, n=2),
    Class(gap=0.1, rho=3.0),
]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_every_class_has_a_member_and_those_that_may_a_parabola(family):
    member = catalogue.member(family)
    assert member.is_in_class and parabola(family, 0.7).is_in_class
    problem = member.problem()
    (jc.frank_wolfe() if family.constrained else jc.gd(0.1)).check(problem)
    assert problem.size == (family.n or 0)
    assert math.inf == family.D or problem.diameter == family.D


@pytest.mark.slow
@pytest.mark.parametrize("family", [FAMILIES[i] for i in (0, 2, 3, 4, 7, 8)], ids=repr)
def test_the_simple_problems_meet_the_definitions(family):
    lines = list(catalogue.on_a_line(family))
    found = [one(0.3) for one in [*lines, catalogue.with_noise(lines[0])]]
    assert sum(one.is_in_class for one in found) >= 2
    for instance in (one for one in found if one.is_in_class):
        data = json.loads(json.dumps(instance.to_dict()))
        assert_meets_definitions(instance_from(data, family).problem(), family)


def test_a_parabola_is_refused_by_conditions_that_it_breaks():
    def cocoercive(p, q, star):
        return 2 * (p.g - q.g) @ (p.x - q.x) - (p.g - q.g) @ (p.g - q.g)

    family = Class(B=1.0, convex=False, conditions=[polyak(0.7), cocoercive])
    met = [parabola(family, curvature).is_in_class for curvature in (0.699, 0.7, 2.0, 2.001)]
    assert met == [False, True, True, False]
    huber = catalogue.member(Class(B=1.0, beta=1.0))
    for demand in ({"quadratic": True}, {"conditions": [polyak(0.01)]}, {"gap": 0.4}):
        with pytest.raises(ValueError, match="not in the class"):
            instance_from(huber.to_dict(), Class(B=1.0, beta=1.0, **demand))


def random_condition(rng):
    a, b, c, d, e = rng.normal(size=5) * (rng.random(5) < 0.6)
    constant = rng.choice([0, 0.3])

    def condition(p, q, star):
        move, turn = p.x - q.x, p.g - q.g
        of_pair = turn @ move + a * (p.f - q.f - q.g @ move) + b * turn @ turn
        return constant + of_pair + c * (p.f - star.f) + d * p.g @ (p.x - star.x) + e * p.g @ p.g

    return condition


def test_a_huber_function_meets_conditions_just_if_no_pair_of_points_breaks_them():
    rng, verdicts = np.random.default_rng(0), []
    side = np.append(np.linspace(0, 3, 31), np.geomspace(3, 1e4, 30))
    x = np.append(side, -side)
    for _ in range(40):
        condition, mu = random_condition(rng), rng.choice([0, 0.2])
        family = Class(B=1.0, mu=mu, conditions=[condition])
        slope = np.clip(x, -0.5, 0.5)
        g, f = slope + mu * x, slope * (x - slope / 2) + mu * x * x / 2
        points = Triple(x[:, None], g[:, None], f)
        at_pairs = jax.vmap(jax.vmap(condition, (None, 0, None)), (0, None, None))
        with jax.enable_x64():
            least = at_pairs(points, points, Triple(np.zeros(1), np.zeros(1), 0.0)).min().item()
        huber = Huber(family, np.ones(1), np.zeros(1), None, None, np.ones(1), np.full(1, 0.5))
        assert huber.meets_conditions == (least > -1e-7)
        verdicts.append(huber.meets_conditions)
    assert 5 < sum(verdicts) < 35


@pytest.mark.parametrize("scale", [1e-5, 1e5])
def test_conditions_alone_set_the_curvature_of_an_instance(scale, key):
    def interpolation(p, q, star):
        return p.f - q.f - q.g @ (p.x - q.x) - (p.g - q.g) @ (p.g - q.g) / (6 * scale)

    family = Class(B=1.0, convex=False, conditions=[interpolation])
    worst = jc.worst_case(descent(1 / (3 * scale)), family, steps=2, key=key)
    assert [worst.lower, worst.upper] == pytest.approx([3 * scale / 10] * 2, rel=1e-4)


def test_an_instance_that_cannot_be_built_does_not_cost_the_proof(key, monkeypatch):
    def spoilt(instance):
        raise ValueError("the minimiser lies outside the domain")

    monkeypatch.setattr(Wells, "problem", spoilt)
    for limit in ({"B": 1.0}, {"gap": 1.0}):
        family = Class(beta=1.0, convex=False, **limit)
        worst = jc.worst_case(descent(1.0), family, steps=1, key=key, quantity=q.squared_gradient)
        assert 0 < worst.lower < worst.upper < math.inf


def test_wells_are_smooth_and_bounded_below_whatever_their_numbers():
    rng, family = np.random.default_rng(0), Class(B=2.0, beta=3.0, convex=False)
    wells = np.vstack([np.zeros(3), np.column_stack([rng.normal(size=(6, 2)), rng.random(6)])])
    instance = Wells(family, np.zeros(2), np.ones(2), wells).fitted()
    assert_meets_definitions(instance.problem(), family)
    data = instance.to_dict()
    with pytest.raises(ValueError, match="not in the class"):
        instance_from(data, dataclasses.replace(family, convex=True))
    with pytest.raises(ValueError, match="not in the class"):
        instance_from(data | {"wells": (-wells).tolist()}, family)


def clipped(size, batch=None):
    """It has no proof, but is plain descent wherever no entry of a gradient is over 100."""

    def step(w, oracle):
        return oracle.project(w - size * jnp.clip(oracle.grad(w), -100, 100))

    return jc.method(lambda w: w, step, batch=batch)


def potential(run):
    return run.t * (run.at(run.w).f - run.star.f) + jnp.sum((run.w - run.star.x) ** 2) / 2


SEARCHED = {
    "least": (Class(beta=1.0, gap=1.0, convex=False), q.least_squared_gradient, 4 / 8),
    "start": (Class(beta=1.0, start=lambda p, star: p.f - star.f), q.squared_gradient, 2 / 5),
    "defined": (Class(B=1.0, beta=1.0), q.define("potential", potential), 1 / 2),
    "regret": (Class(D=1.0, rho=1.0, constrained=True), q.regret, 1.0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SEARCHED)
def test_a_method_with_no_proof_gets_an_instance_for_each_quantity(name, key):
    family, quantity, value = SEARCHED[name]
    method = clipped(1.0, batch=1 if name == "regret" else None)
    worst = jc.worst_case(method, family, steps=2, key=key, quantity=quantity)
    assert worst.proof is None and "no search" not in worst.reason
    if name == "regret":  # Rows of slope -1 and +1 give this much. With D = rho = 1, 2 is the most.
        assert value * (1 - 1e-4) <= worst.lower <= 2
    else:
        assert worst.lower == pytest.approx(value, rel=1e-4)


@pytest.mark.slow
def test_the_search_moves_on_a_class_with_a_domain(key):
    """No simple problem comes near the last iterate's worst case, which a proof gives."""
    family = Class(B=1.0, rho=1.0, constrained=True)
    proved = jc.worst_case(descent(0.5), family, steps=3, key=key).upper
    assert jc.worst_case(clipped(0.5), family, steps=3, key=key).lower == pytest.approx(
        proved, rel=1e-3
    )
