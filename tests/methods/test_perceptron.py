import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc
from jaxconvex import Status


def by_hand(x, y, steps):
    """The iterates w_1 .. w_{T+1}, and the rounds with a mistake."""
    iterates, wrong = [np.zeros(x.shape[1])], []
    for t in range(steps):
        signed = y[t % len(x)] * x[t % len(x)]
        wrong.append(signed @ iterates[-1] <= 0)
        iterates.append(iterates[-1] + signed * wrong[-1])
    return np.array(iterates), np.array(wrong)


@pytest.mark.slow_cases("asarray")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_iterates_are_those_of_sgd_on_the_perceptron_loss(x64, rows, form):
    problem = jc.linear_problem(jc.losses.perceptron, form(rows[0]), rows[1])
    online = jc.learn(problem, jc.perceptron("online"), steps=150, record_every=1)
    sgd = jc.learn(problem, jc.sgd(1.0, order="cyclic", output="last"), steps=150, record_every=1)
    iterates, wrong = by_hand(*rows, 150)
    np.testing.assert_array_equal(online.history.w, sgd.history.w)
    np.testing.assert_allclose(online.history.w, iterates[1:], atol=1e-14)
    assert online.mistakes == wrong.sum()


@pytest.mark.parametrize("kind", ["cyclic", "batch"])
def test_it_does_not_stop_before_the_rows_are_separated(quick_compile, kind):
    x, y = np.arange(1.0, 5)[:, None], np.array([-1, -1, -1, 1])
    problem = jc.linear_problem(jc.losses.perceptron, x, y, intercept=True)
    sol = jc.learn(problem, jc.perceptron(kind))
    assert sol.status == Status.FOUND and (y * (problem.x @ sol.w) > 0).all()
    if kind == "cyclic":
        wrong = by_hand(np.asarray(problem.x), y, 1000)[1]
        passes = np.flatnonzero(wrong)[-1] // 4 + 2
        assert (sol.mistakes, sol.steps) == (wrong.sum(), 4 * passes)


@pytest.mark.parametrize("kind", ["cyclic", "batch"])
def test_resuming_on_other_rows_separates_those(quick_compile, kind):
    x, y = np.arange(1.0, 5)[:, None], np.array([-1, -1, -1, 1])
    first, other = (jc.linear_problem(jc.losses.perceptron, x, s, intercept=True) for s in (y, -y))
    done = jc.learn(first, jc.perceptron(kind))
    assert jc.learn(first, jc.perceptron(kind), state=done.state).steps == done.steps
    sol = jc.learn(other, jc.perceptron(kind), state=done.state)
    assert sol.status == Status.FOUND and (-y * (other.x @ sol.w) > 0).all()


def test_inseparable_rows_give_a_status_and_the_mean_or_best_weights(quick_compile, x64, rows):
    x, y = rows
    problem, iterates = jc.linear_problem(jc.losses.perceptron, x, y), by_hand(x, y, 500)[0]
    mean, best = (jc.learn(problem, jc.perceptron(output=o), steps=500) for o in ("mean", "best"))
    assert mean.status == best.status == Status.NOT_SEPARATED
    np.testing.assert_allclose(mean.w, iterates[:-1].mean(0), atol=1e-12)
    assert (y * (x @ best.w) <= 0).sum() == (y * (iterates @ x.T) <= 0).sum(1).min()


def test_mistakes_are_bounded_by_the_hinge_loss_on_those_rounds(rows):
    (x, y), wrong = rows, by_hand(*rows, 600)[1]
    problem = jc.linear_problem(jc.losses.hinge, x, y)
    mistakes = jc.learn(problem, jc.perceptron("online"), steps=600).mistakes
    u = 4 * np.linalg.lstsq(x, y, rcond=None)[0]
    a, hinge = np.linalg.norm(u), np.tile(np.maximum(0, 1 - y * (x @ u)), 10)[wrong].sum()
    assert 0 < mistakes <= ((a + np.sqrt(a * a + 4 * hinge)) / 2) ** 2


def test_an_adversary_that_sees_w_forces_exactly_novikoffs_count():
    def adversary(w, t):
        i = jnp.argmin(w)
        return jnp.eye(7)[i], 1

    assert jc.perceptron_against(adversary, np.zeros(7), steps=50).mistakes == 7


def test_a_domain_is_refused(rows):
    problem = jc.linear_problem(jc.losses.hinge, *rows, domain=jc.sets.Ball(1.0))
    with pytest.raises(ValueError, match="takes no domain"):
        jc.learn(problem, jc.perceptron())
