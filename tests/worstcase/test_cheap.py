"""The cheap instances: that they lie in their classes, and that they attain closed forms."""

import dataclasses
import json
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.verdicts.lower import LowerEnd
from jaxconvex.verdicts.study import Study
from jaxconvex.worstcase.instances import catalogue
from jaxconvex.worstcase.instances.hubers import parabola
from jaxconvex.worstcase.instances.stored import instance_from
from jaxconvex.worstcase.tracing.subject import Subject

pytestmark = pytest.mark.usefixtures("quick_compile")

B, RHO, BETA = 3.0, 0.02, 50.0
SMOOTH = jc.ProblemClass(B=B, beta=BETA)
INSIDE = jc.ProblemClass(B=B, beta=BETA, constrained=True)
KINKED = jc.ProblemClass(B=B, rho=RHO)
STRONG = jc.ProblemClass(B=B, beta=BETA, mu=BETA / 10)


def cheap(method, family, steps, key, quantity=jc.quantities.excess_risk, is_linear=True):
    return LowerEnd(method, family, steps, quantity, key, is_linear=is_linear).measure_cheap()


def descent(h):
    return jc.gd(h / BETA, output="last")


CLOSED_FORMS = {
    "a knee": (descent(1.0), SMOOTH, 5000, BETA * B**2 / 20_002),
    "a very long run": (descent(0.5), SMOOTH, 100_000, BETA * B**2 / 200_002),
    "a parabola": (descent(1000.0), SMOOTH, 3, BETA * B**2 * 999**6 / 2),
    "a ramp": (descent(1.0), INSIDE, 1000, BETA * B**2 / 4000),
    "coordinates": (jc.gd(), KINKED, 100, B * RHO / 10),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_with_no_program_they_attain_known_worst_cases(name, key):
    method, family, steps, known = CLOSED_FORMS[name]
    found = cheap(method, family, steps, key)
    assert found.value == pytest.approx(known, rel=1e-5) and found.instance.is_in_class


def test_a_linear_rate_keeps_its_digits(key):
    found = cheap(descent(1.0), STRONG, 200, key, jc.quantities.squared_distance)
    assert found.value == pytest.approx(B**2 * 0.9**400, rel=1e-9, abs=0)


def test_half_of_a_linear_rate_is_refuted_and_no_instance_is_built(key, monkeypatch):
    monkeypatch.delattr("jaxconvex.worstcase.linear.realise")
    claim = jc.bounds.gd_strongly_convex.scaled(0.5)
    family = jc.ProblemClass(B=1.0, beta=1.0, mu=0.5)
    assert jc.verify(claim, family, steps=3, key=key).verdict == "violated"


@pytest.mark.parametrize(("method", "family"), [(jc.ogm(), SMOOTH), (descent(0.7), INSIDE)])
def test_following_the_coefficients_compiles_nothing_and_is_a_real_run(
    method, family, key, compilations
):
    study = Study(Subject.on(family, method, 4), family, jc.quantities.excess_risk, key)
    upper = study.upper
    compilations.clear()
    worst = study.worst
    assert not compilations and worst.lower == pytest.approx(upper, rel=1e-5)
    assert jc.learn(worst.problem, method, steps=4).value == pytest.approx(worst.lower, rel=1e-5)


def test_coefficients_that_cancel_are_not_followed(key):
    family, distance = dataclasses.replace(SMOOTH, mu=0.999 * BETA), jc.quantities.squared_distance
    run = Subject.on(family, descent(1.0), 8).read(family, noisy=False).run
    end = LowerEnd(descent(1.0), family, 8, distance, key, is_linear=True, run=run)
    assert end.measure_cheap().value == pytest.approx(B**2 * 0.001**16, rel=1e-6, abs=0)


def test_nor_are_those_of_a_step_that_was_told_looser_constants(key):
    method = jc.gd(jc.schedules.inverse_risk_smoothness(), output="last")
    told = SMOOTH.told() | {"risk_smoothness": 4 * BETA}
    subject = Subject(method, 2, told, method, told.__getitem__)
    worst = Study(subject, SMOOTH, jc.quantities.excess_risk, key).worst
    assert jc.learn(worst.problem, method, steps=2).value == pytest.approx(worst.lower, rel=1e-5)


def test_sign_descent_is_worse_in_many_dimensions(key):
    """In 32 dimensions each coordinate jumps across 0 and back, so the run ends where it began."""
    sign = jc.method(lambda w: w, lambda w, oracle: w - 0.6 * jnp.sign(oracle.grad(w)), batch=None)
    found = cheap(sign, SMOOTH, 4, key, is_linear=False)
    assert found.instance.dimension == 32
    assert found.value == pytest.approx(BETA * B**2 / 2, rel=1e-5)


def test_one_step_of_sgd_is_worst_on_a_flat_parabola_with_noise(key):
    family = jc.ProblemClass(B=1.0, beta=1.0, mu=0.1, sigma=1.0)
    found = cheap(jc.sgd(1.0, output="last"), family, 1, key, jc.quantities.squared_distance)
    assert 1.6 < found.value <= 0.9**2 + 1 and found.trials == 4096


FAMILIES = [
    jc.ProblemClass(B=B, beta=BETA, mu=1.0, sigma=2.0),
    jc.ProblemClass(B=B, beta=BETA, rho=7.0, constrained=True),
    jc.ProblemClass(B=B, rho=RHO, sigma=RHO / 4),
    jc.ProblemClass(B=B, rho=2.0, mu=1.0, constrained=True),
]


def members(family):
    lines = list(catalogue.on_a_line(family, moves_start=True))
    series = [*lines, *map(catalogue.with_noise, lines), *catalogue.in_more_dimensions(family)]
    found = [one(share) for one in series for share in (0.3, 1.0)]
    found += catalogue.with_hidden_coordinates(family, 3)
    return [one for one in found if one.is_in_class]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_each_meets_the_definitions_of_its_class(family, x64):
    """At random pairs of points of the domain, for the loss of each row."""
    rng = np.random.default_rng(0)
    answers = jax.jit(jax.vmap(lambda source, w, z: source.pointwise(w, z), (None, 0, None)))
    slopes = jax.jit(jax.grad(lambda source, w, z: answers(source, w, z).sum(), 1))
    instances = members(family)
    assert len(instances) > 15
    for instance in instances:
        problem, d = instance.sketch(64), instance.dimension
        source, centre = problem.source, problem.minimiser
        x = centre + B * rng.normal(size=(40, 64)) * rng.random((40, 1)) * (np.arange(64) < d)
        if instance.lower is None:
            assert math.dist(problem.w0, centre) == pytest.approx(B) and not family.is_bounded
        else:
            x = np.clip(x, problem.domain.lower, problem.domain.upper)
            assert np.linalg.norm(x - problem.w0, axis=1).max() <= B * (1 + 1e-9)
        rows = source.data if instance.noise else [None]
        values = np.array([answers(source, x, z) for z in rows])
        gradients = np.array([slopes(source, x, z) for z in rows])
        f, g = values.mean(0), gradients.mean(0)
        by_numpy = [instance.at(offset[:d]) for offset in x - centre]
        np.testing.assert_allclose([value for value, _ in by_numpy], f, atol=1e-9)
        np.testing.assert_allclose([slope for _, slope in by_numpy], g[:, :d], atol=1e-9)
        assert f.min() >= 0 and not np.any(answers(source, 0 * x + centre, rows[0]))
        assert np.linalg.norm(gradients, axis=2).max() <= family.rho * (1 + 1e-9)
        assert np.linalg.norm(gradients - g, axis=2).max() <= family.sigma * (1 + 1e-9)
        moves = np.diff(x, axis=0)
        above_tangent = np.diff(f) - np.sum(g[:-1] * moves, 1)
        halves = np.sum(moves**2, 1) / 2 + 1e-300
        assert (family.mu * halves - 1e-9 <= above_tangent).all()
        assert (above_tangent <= family.beta * halves + 1e-9).all()


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_each_is_stored_whole_and_refused_in_a_narrower_class(family):
    for instance in members(family):
        data = json.loads(json.dumps(instance.to_dict()))
        opened = instance_from(data, family)
        assert type(opened) is type(instance) and opened.to_dict() == data
        with pytest.raises(ValueError, match="not in the class"):
            instance_from(data, dataclasses.replace(family, B=0.99 * B))


@pytest.mark.parametrize(
    ("family", "edit"),
    [
        (SMOOTH, {"curvatures": [1.01 * BETA]}),
        (SMOOTH, {"curvatures": [-1.0]}),
        (SMOOTH, {"curvatures": [1.0, 1.0]}),
        (SMOOTH, {"knees": [math.nan]}),
        (SMOOTH, {"lower": [0.0], "upper": [B]}),
        (INSIDE, {"lower": None, "upper": None}),
        (INSIDE, {"centre": [-B]}),
        (KINKED, {"slopes": [1.01 * RHO]}),
        (KINKED, {"slopes": [-RHO]}),
        (KINKED, {"noise": RHO / 10}),
        (FAMILIES[0], {"noise": 2.1}),
        (FAMILIES[1], {"knees": [1.0]}),
        (FAMILIES[3], {"slopes": [1.0]}),
    ],
)
def test_an_edit_that_leaves_the_class_is_refused(family, edit):
    with pytest.raises(ValueError, match="not in the class"):
        instance_from(catalogue.member(family).to_dict() | edit, family)


def test_kinks_an_unknown_kind_and_an_unchecked_demand_are_refused():
    data = catalogue.member(KINKED).to_dict()
    with pytest.raises(ValueError, match="not in the class"):
        instance_from(data, dataclasses.replace(KINKED, beta=BETA))
    with pytest.raises(ValueError, match="no instance of kind 'spiral'"):
        instance_from(data | {"kind": "spiral"}, KINKED)

    @dataclasses.dataclass(frozen=True)
    class Narrower(jc.ProblemClass):
        periodic: bool = False

    assert catalogue.member(Narrower(B=B, rho=RHO)).is_in_class
    assert not catalogue.member(Narrower(B=B, rho=RHO, periodic=True)).is_in_class


def test_the_parabola_of_a_curvature():
    problem = pickle.loads(pickle.dumps(parabola(STRONG, 20.0).problem()))
    assert problem.risk(np.array([-7.0])) == 10 * 49 and problem.optimum == (0, 0)
    assert (problem.distance, problem.smoothness, problem.strong_convexity) == (B, BETA, 5)
    assert all(parabola(family, 1.0).is_in_class for family in FAMILIES)
    with pytest.raises(ValueError, match="from mu = 5 to beta = 50, got 4"):
        parabola(STRONG, 4.0)
