"""What a user writes in plain JAX: a start, conditions and a quantity."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH, DESCENT = jc.ProblemClass(B=1.0, beta=1.0), jc.gd(1.0, output="last")


def lyapunov(run):
    point = run.at(run.w)
    return run.t * (point.f - run.star.f) + jnp.linalg.norm(point.x - run.star.x) ** 2 / 2


POTENTIAL = jc.quantities.define("potential", lyapunov)


def test_a_written_start_is_the_built_in_one():
    def excess(p, star):
        return (p.f - star.f) / 3

    def distance(p, star):
        return jnp.vdot(p.x - star.x, p.x - star.x) / 4

    gradient = jc.quantities.squared_gradient
    by_excess = jc.ProblemClass(beta=1.0, start=excess)
    assert jc.worst_value(DESCENT, by_excess, steps=2, quantity=gradient) == pytest.approx(
        6 / 5, 1e-5
    )
    by_distance = jc.ProblemClass(beta=1.0, start=distance)
    assert jc.worst_value(DESCENT, by_distance, steps=2) == pytest.approx(4 / 10, 1e-5)


def test_written_conditions_can_be_those_of_a_built_in_class(key, tmp_path):
    def interpolation(p, q, star):
        return p.f - q.f - q.g @ (p.x - q.x) - jnp.sum((p.g - q.g) ** 2) / 2

    family = jc.ProblemClass(B=1.0, convex=False, conditions=[interpolation])
    worst = jc.worst_case(DESCENT, family, steps=3, key=key)
    assert worst.upper == pytest.approx(1 / 14)
    jc.save(tmp_path / "worst.json", worst)
    assert "interpolation" not in json.dumps(json.loads((tmp_path / "worst.json").read_text()))
    assert jc.load(tmp_path / "worst.json").family == family


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (lambda p, q, star: jnp.linalg.norm(p.g) - 1, "cannot be read"),
        (lambda p, q, star: (p.f - star.f) ** 2, "test_written.py"),
        (lambda p, q, star: jnp.abs(p.g).sum(), "test_written.py"),
        (lambda p, q, star: p.g[0] * p.g[0], "cannot be read"),
        (lambda p, q, star: jnp.mean(p.g**2), "cannot be read"),
        (lambda p, q, star: p.g @ p.g if p.f > q.f else 0.0, "test_written.py"),
        (lambda p, q, star: p.x @ p.x, "write differences"),
        (lambda p, q, star: p.x @ p.x + 1e16 * p.g @ p.g, "write differences"),
        (lambda p, q, star: p.f + 1e16 * p.g @ p.g, "write differences"),
        (lambda p, q, star: p.f, "write differences"),
        (lambda p, q, star: 1.0, "none of its points"),
        (lambda p, q, star: p.g, "one number"),
        (lambda p, star: p.g @ p.g, r"\(p, q, star\)"),
    ],
)
def test_what_is_not_linear_in_values_and_inner_products_is_refused(condition, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.ProblemClass(B=1.0, beta=1.0, conditions=[condition])


def test_a_defined_quantity_has_a_worst_case(key):
    worst = jc.worst_case(DESCENT, SMOOTH, steps=3, key=key, quantity=POTENTIAL)
    assert (worst.lower, worst.upper) == pytest.approx((0.5, 0.5), rel=1e-4)

    rooted = jc.quantities.define("root", lambda run: jnp.sqrt(run.at(run.w).f - run.star.f))
    unread = jc.worst_case(DESCENT, SMOOTH, steps=3, key=key, quantity=rooted)
    assert unread.proof is None and "test_written.py" in unread.reason


def test_a_defined_quantity_is_measured_on_one_problem(key):
    curvatures, start = np.array([1.0, 0.25]), np.array([1.0, 2.0])
    problem = jc.Problem(lambda w: curvatures @ w**2 / 2, None, start, minimiser=np.zeros(2))
    w = start * (1 - curvatures) ** 3
    expected = 3 * curvatures @ w**2 / 2 + w @ w / 2

    def verdict(value):
        claim = jc.Bound("mine", lambda c, T: value, DESCENT, [], kind="always", quantity=POTENTIAL)
        return jc.verify(claim, problem, steps=3, key=key).verdict

    assert (verdict(expected * 1.001), verdict(expected * 0.999)) == ("holds", "violated")
    result = jc.compare({"gd": DESCENT}, problem, steps=[3], key=key, quantity=POTENTIAL)
    assert result.to_frame()["mean"].item() == pytest.approx(expected, rel=1e-5)


def test_a_defined_quantity_allows_for_a_minimiser_that_is_not_known(key, rows):
    x, y = rows
    problem = jc.linear_problem(jc.losses.squared, x, y, l2=0.5)
    run = jc.learn(problem, DESCENT, steps=2)
    excess, distance = (
        q.of(run, problem) for q in (jc.quantities.excess_risk, jc.quantities.squared_distance)
    )
    assert POTENTIAL.of(run, problem) == pytest.approx(
        2 * excess + distance / 2, rel=1e-2, abs=1e-6
    )


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_proof_that_can_use_no_row_with_the_least_value(steps, key):
    """The gradient of a linear function never shrinks."""
    family = jc.ProblemClass(beta=1.0, start=lambda p, star: p.g @ p.g)
    worst = jc.worst_case(
        DESCENT, family, steps=steps, key=key, quantity=jc.quantities.squared_gradient
    )
    assert worst.upper == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"start": lambda p, star: 2 + p.g @ p.g}, "where p is the minimiser"),
        ({"start": lambda p, star: p.g @ star.g, "constrained": True}, "star.g"),
    ],
)
def test_a_start_that_may_mean_nothing_is_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        jc.ProblemClass(B=1.0, rho=1.0, **fields)


def test_a_class_of_numpy_scalars_is_the_plain_one():
    family = jc.ProblemClass(B=np.float32(1), beta=1, rho=np.float32("inf"), convex=np.True_)
    assert json.dumps(family.to_dict()) == json.dumps(SMOOTH.to_dict())


def test_a_claim_on_a_class_that_may_be_empty_says_so(key):
    def too_steep(p, q, star):
        return p.f - star.f - 3 * jnp.sum((p.x - star.x) ** 2)

    family = jc.ProblemClass(B=1.0, beta=1.0, conditions=[too_steep])
    claim = jc.Bound("mine", lambda c, T: 1e-3, DESCENT)
    (check,) = jc.verify(claim, family, steps=1, key=key).checks
    assert check.verdict == "holds" and "may have none" in check.note


def test_a_quantity_that_singles_the_origin_out_is_refused_in_any_units():
    size = jc.quantities.define("size", lambda run: run.w @ run.w)
    family = jc.ProblemClass(B=1.0, beta=1e-14)
    with pytest.raises(ValueError, match="write differences"):
        jc.worst_value(jc.gd(1e14, output="last"), family, steps=1, quantity=size)


def test_the_gradient_at_a_minimiser_with_a_kink_is_0_as_it_is_on_a_class():
    problem = jc.Problem(lambda w: jnp.maximum(w, -0.1 * w), None, 1.0, minimiser=0.0)
    slope = jc.quantities.define("slope", lambda run: run.star.g @ run.star.g)
    assert slope.of(jc.learn(problem, DESCENT, steps=1), problem) == 0


def test_a_quantity_that_needs_flat_weights_is_proved_for_vectors_only(key):
    """On weights of shape (d, 1), `run.w - run.star.x` is a matrix."""
    flat = jc.quantities.define("flat", lambda run: jnp.sum((run.w - run.star.x) ** 2))
    for quantity, is_limited in ((flat, True), (POTENTIAL, False)):
        claim = jc.Bound("mine", lambda c, T: 2.0, DESCENT, quantity=quantity)
        assert ("vectors" in jc.verify(claim, SMOOTH, steps=1, key=key).scope) == is_limited
