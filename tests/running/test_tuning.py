import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3)) * (rng.random((60, 3)) < 0.7)
Y = X @ [1.0, -2.0, 0.5] + 1
LINE = jc.Problem(lambda w, z: (w * z - z) ** 2, np.full(6, 10.0), 0.0)


def test_sparse_rows_choose_the_step_that_finds_the_plane(key):
    problem = jc.linear_problem(jc.losses.squared, sparse.csr_array(X), Y, intercept=True)
    choice = jc.choose_step(problem, steps=1000, key=key, candidates=[1e-5, 0.05, 30], rows=45)
    assert (choice.step, choice.shrunk_from, choice.risks[30]) == (0.05, (), np.inf)
    np.testing.assert_allclose(choice.solution.w, [1, -2, 0.5, 1], atol=0.1)


def test_a_run_inside_a_loss_can_be_differentiated():
    dense = jc.linear_problem(jc.losses.squared, X, Y, intercept=True)

    def tuned_risk(step):
        return jc.learn(dense, jc.gd(step, output="last"), steps=3).value

    run = jc.minimize(tuned_risk, 0.1, jc.gd(1e-3, output="last"), steps=1)
    slope = float(tuned_risk(0.101) - tuned_risk(0.099)) / 0.002
    assert run.w == pytest.approx(0.1 - 1e-3 * slope, rel=1e-3)


def test_a_diverging_step_is_shrunk_until_it_is_stable(key):
    choice = jc.choose_step(LINE, jc.gd, steps=100, key=key, candidates=[1.0])
    # The curvature is 200, so steps above 0.01 diverge.
    assert choice.shrunk_from == (1, 1 / 4, 1 / 16, 1 / 64) and choice.step == 1 / 256
    assert choice.solution.w == pytest.approx(1, abs=0.02)
    broken = LINE._replace(w0=LINE.w0 * jnp.nan)
    with pytest.raises(ValueError, match="check the loss and its gradient"):
        jc.choose_step(broken, jc.gd, steps=100, key=key, candidates=[1.0])


@pytest.mark.parametrize(
    "bad", [{"candidates": []}, {"candidates": [-1]}, {"folds": 7}, {"method": jc.sgd(0.1)}]
)
def test_bad_arguments_are_named(bad, key):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))[:4]):
        jc.choose_step(LINE, steps=10, key=key, **bad)
