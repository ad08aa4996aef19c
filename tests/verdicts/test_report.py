"""A report says what ran, and gives advice that fits the problem."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


class Interval(jc.sets.ConvexSet):
    def _project(self, x):
        return jnp.clip(x, -1, 1)


def test_it_names_the_method_that_ran_and_its_schedule(key):
    claim = jc.Bound("mine", lambda c, T: 1.0, jc.gd(0.1))
    other = jc.gd(jc.schedules.power(0.25), output="last")
    problem = jc.Problem(jnp.square, None, 1.0, optimum=0.0)
    text = str(jc.verify(claim, problem, steps=2, method=other, key=key))
    assert "gd(power(0.25," in text and "in place of the bound's own" in text
    assert "first step" in text and "step size" not in text


def test_a_domain_that_is_bounded_already_is_not_advised(key):
    problem = jc.Problem(lambda w, z: (w - z) ** 2, [0.5, 0.5], 0.0, domain=Interval(), optimum=0.0)
    claim = jc.Bound("mine", lambda c, T: 5.0, jc.sgd(0.1))
    assert "_farthest" in jc.verify(claim, problem, steps=2, key=key, n=8).checks[0].note
    assert "_farthest" in str(jc.verify(jc.bounds.sgd_lipschitz, problem, steps=2, key=key))


def test_smoothness_gives_the_gradient_a_range_where_the_draws_have_none(key):
    """One step from 0 goes to 1 or -1, where the risk's gradient is as large as it can be."""
    problem = jc.Problem(
        lambda w, z: (w - z) ** 2,
        jax.random.normal,
        0.0,
        domain=jc.sets.Box(-1.0, 1.0),
        risk=lambda w: w**2 + 1,
    )
    method, quantity = jc.sgd(1e6, output="last"), jc.quantities.squared_gradient
    claim = jc.Bound("mine", lambda c, T: 4.5, method, quantity=quantity)
    (check,) = jc.verify(claim, problem, steps=1, key=key).checks
    assert check.verdict == "holds"
    np.testing.assert_allclose([check.estimate, check.upper], 4, rtol=1e-3)
