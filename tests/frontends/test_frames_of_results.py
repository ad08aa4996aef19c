from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

RELEASED = Path(__file__).parents[1] / "released" / "format1"


@pytest.mark.parametrize("name", ["verify", "theorems"])
def test_checks_are_rows_with_numeric_columns(name):
    result = jc.load(RELEASED / f"{name}.json")
    frame = result.to_frame()
    assert frame.verdict.tolist() == [check.verdict for check in result.checks]
    assert frame.bound.tolist() == [check.bound for check in result.checks]
    np.testing.assert_allclose(frame.ratio, frame.estimate / frame.bound)
    assert frame.standard_error.dtype == float


def test_a_solution_has_a_row_for_each_trial_and_checkpoint(key):
    problem, method = jc.Problem(jnp.square, None, 1.0), jc.gd(0.25, output="last")
    one = jc.learn(problem, method, steps=2).to_frame()
    assert one.values.tolist() == [[0, 2, 0.0625, -np.inf, "COMPLETED"]]
    many = jc.trials(problem, method, steps=5, n=2, key=key, record_every=2).to_frame()
    assert many.trial.tolist() == [0, 0, 0, 1, 1, 1] and many.steps.tolist() == [2, 4, 5] * 2
    np.testing.assert_allclose(many.value, 0.25**many.steps)
    assert many.status.notna().tolist() == [False, False, True] * 2
