"""Verdicts on samplers: a declared variance, normal intervals, and the least risk from draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def half_square(w, z):
    return (w - z) ** 2 / 2


def noise_support(data, variance, **options):
    problem = jc.Problem(half_square, data, 0.0, variance=variance, **options)
    return jc.hypotheses.bounded_variance(jc.Constants(problem))


def test_a_declared_variance_gives_the_noise_of_a_bound(key):
    """With steps 1 / t the iterate is the mean of the draws, whose excess is sigma^2 / (2 T)."""
    claim = jc.Bound(
        "mean",
        lambda c, T: c.uniform_sigma**2 / (2 * T),
        jc.sgd(jc.schedules.power(1.0, 1.0), output="last"),
    )
    rows = np.array([-2.0, 2.0])

    def verified(variance):
        problem = jc.Problem(half_square, rows, 0.0, variance=variance, optimum=2.0)
        return jc.verify(claim, problem, steps=8, key=key, approximate=True)

    report = verified(6.0)
    assert report.verdict == "holds" and report.checks[0].bound == pytest.approx(6 / 16)
    assert report.checks[0].lower < 4 / 16 < report.checks[0].upper
    refuted = verified(3.9)  # The bound does not list the hypothesis, but its formula rests on it.
    assert refuted.verdict == "inapplicable"
    assert "variance above 3.9" in refuted.hypotheses["bounded variance"].detail


@pytest.mark.slow_cases("4.0")
@pytest.mark.parametrize(("variance", "basis"), [(4.0, "declared"), (3.5, "unmet")])
def test_the_variance_of_a_sampler_is_searched_for_a_counterexample(variance, basis):
    assert noise_support(lambda key: 2 * jax.random.normal(key), variance).basis == basis


@pytest.mark.slow
def test_one_rare_row_refutes_a_variance():
    rows, weights = np.array([0.0, 1e4]), np.array([1 - 1e-8, 1e-8])
    exact = weights @ (rows - weights @ rows) ** 2
    assert noise_support(rows, exact, weights=weights).met
    assert not noise_support(rows, 0.99 * exact, weights=weights).met


@pytest.mark.slow
def test_a_variance_is_declared_for_the_whole_domain():
    problem = jc.Problem(lambda w, z: z * w**2 / 2, [0.0, 2.0], 0.0, variance=1.0)  # It is w^2.
    for radius, met in ((1.0, True), (1.1, False)):
        c = jc.Constants(problem.on(jc.sets.Ball(radius)))
        assert jc.hypotheses.bounded_variance(c).met == met


def test_a_variance_is_asked_for_by_name_and_checked():
    assert "variance=" in noise_support(jax.random.normal, None).detail
    for wrong in (-1.0, jnp.nan):
        with pytest.raises(ValueError, match="variance"):
            jc.Problem(half_square, [1.0], 0.0, variance=wrong)
