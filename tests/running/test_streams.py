import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def ragged(x, y, cuts):
    return ((x[a:b], y[a:b]) for a, b in zip([0, *cuts], [*cuts, len(y)], strict=True))


@pytest.mark.slow_cases("asarray")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_stream_equals_one_pass_over_its_rows(x64, rows, form):
    x, y = form(np.tile(rows[0], (70, 1))), np.tile(rows[1], 70)
    problem = jc.linear_problem(jc.losses.hinge, x, y, domain=jc.sets.Ball(2.0), intercept=True)
    whole = jc.learn(problem, jc.sgd(0.1, order="cyclic"), steps=4200)
    sol = jc.learn_stream(problem, jc.sgd(0.1), ragged(x, y, [1, 1, 700, 4150]))
    np.testing.assert_allclose(sol.w, whole.w, atol=1e-12)
    assert sol.steps == 4200
    losses = np.maximum(0, 1 - y * (x @ np.asarray(sol.w[:-1]) + float(sol.w[-1])))
    assert sol.value == pytest.approx(losses[-4096:].mean(), rel=1e-9)


def test_a_perceptron_is_fed_a_piece_at_a_time(x64, rows):
    x, y = rows
    problem, method = jc.linear_problem(jc.losses.perceptron, x, y), jc.perceptron("online")
    first = jc.learn_stream(problem, method, [(x[:30], y[:30])])
    second = jc.learn_stream(problem, method, [(x[30:], y[30:])], state=first.state)
    whole = jc.learn(problem, method)
    assert first.mistakes < second.mistakes == whole.mistakes
    np.testing.assert_array_equal(second.w, whole.w)


def test_rows_that_do_not_fill_a_batch_are_still_used():
    problem = jc.Problem(lambda w, z: -w * z, np.zeros(1), 0.0)
    sol = jc.learn_stream(problem, jc.sgd(1.0, batch=2, output="last"), [np.array([1.0, 3, 10])])
    assert (sol.w, sol.steps) == (12, 2)


@pytest.mark.parametrize(
    ("method", "batches", "message"),
    [
        (jc.sgd(0.1), [], "no rows"),
        (jc.sgd(), [], "length is unknown"),
        (jc.gd(0.1), [], "one step at a time"),
        (jc.sgd(0.1), [(np.ones((2, 20)), np.ones(3))], "batch 0"),
        (jc.sgd(0.1), [(np.ones((2, 3)), np.ones(2))], "3 features"),
        (jc.sgd(0.1), [(np.full((2, 20), np.nan), np.ones(2))], "finite"),
    ],
)
def test_bad_streams_are_refused(rows, method, batches, message):
    with pytest.raises(ValueError, match=message):
        jc.learn_stream(jc.linear_problem(jc.losses.hinge, *rows), method, batches)
