import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

X, Y = np.array([[3.0, 4.0], [0.0, 1.0]]), np.array([1, -1])


@pytest.mark.parametrize(
    ("loss", "options", "rho", "beta"),
    [
        ("hinge", {}, 5, np.inf),
        ("absolute", {"intercept": True}, np.sqrt(26), np.inf),
        ("logistic", {"l2": 0.5}, 5 + 0.5 * 2, 25 / 4 + 0.5),
        ("logistic2", {}, 5 / np.log(2), 25 / 4 / np.log(2)),
        ("squared", {}, 2 * (2 * 5 + 1) * 5, 2 * 25),
    ],
)
def test_constants_of_linear_models(loss, options, rho, beta):
    problem = jc.linear_problem(getattr(jc.losses, loss), X, Y, domain=jc.sets.Ball(2.0), **options)
    assert (problem.lipschitz, problem.smoothness, problem.radius) == pytest.approx((rho, beta, 2))


def test_the_squared_loss_needs_r_squared_not_r_below_half_beta(key):
    problem = jc.linear_problem(jc.losses.squared, X, Y)
    wrong = jc.checks.smooth(problem.pointwise, 2 * 5, problem.w0, key=key, draw=problem.draw_one)
    assert wrong.found


def test_radius_is_measured_from_the_projected_start():
    problem = jc.linear_problem(jc.losses.hinge, X, Y, domain=jc.sets.Ball(2.0), w0=[30.0, 40.0])
    assert problem.radius == pytest.approx(4)


def test_sparse_rows_stay_sparse_and_one_long_row_costs_only_itself():
    x = sparse.lil_array((2000, 10**6))
    x[np.arange(2000), np.arange(2000)] = 2.0
    x[7, :5000] = 1.0
    problem = jc.linear_problem(jc.losses.hinge, x, np.ones(2000), intercept=True)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(problem.data)) < 16 * (x.nnz + 5000 + 4000)
    w = np.random.default_rng(0).normal(size=10**6 + 1)
    assert problem.risk(w) == pytest.approx(np.maximum(0, 1 - x @ w[:-1] - w[-1]).mean(), rel=1e-5)
    assert problem.lipschitz == pytest.approx(np.sqrt(5001))


def test_a_sampler_has_a_known_or_an_estimated_risk(key):
    def loss(w, z):
        return (w - z) ** 2

    known = jc.Problem(loss, jax.random.normal, 0.0, risk=lambda w: w**2 + 1)
    unknown = jc.Problem(loss, jax.random.normal, 0.0)
    assert known.risk(2.0) == 5 and unknown.risk(2.0, key) == pytest.approx(5, abs=0.6)
    with pytest.raises(ValueError, match="risk="):
        unknown.risk(2.0)


def test_a_plain_objective_may_ignore_or_omit_z():
    for f in (lambda w: jnp.sum(w**2), lambda w, z: jnp.sum(w**2)):
        problem = jc.Problem(f, None, np.ones(2))
        assert problem.risk(problem.w0) == 2 and problem.smoothness == pytest.approx(2)


def test_traced_zero_one_labels_end_as_a_status():
    def status(y):
        return jc.learn(jc.linear_problem(jc.losses.hinge, X, y), jc.gd(0.1), steps=2).status

    assert jax.vmap(status)(np.array([[1, -1], [1, 0]])).tolist() == [0, jc.Status.DIVERGED]


def test_a_float64_problem_is_not_run_in_float32():
    with jax.enable_x64():
        problem = jc.linear_problem(jc.losses.hinge, X, Y)
    with pytest.raises(ValueError, match="enable_x64"):
        jc.learn(problem, jc.gd(0.1), steps=1)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([[1.0, np.nan]], [1], {}, r"x must be finite.*\[0, 1\]"),
        (sparse.csr_array([[0, 0], [0, np.inf]]), Y, {}, r"x must be finite.*\[1, 1\]"),
        (X, [1, np.inf], {}, "y must be finite"),
        (np.zeros((0, 2)), [], {}, "no rows"),
        (X[0], Y, {}, r"shape \(rows, features\)"),
        (X, Y[:, None], {}, r"y must have shape \(2,\)"),
        (X, [0, 1], {}, r"2 \* y - 1"),
        (np.eye(3), [-1, 1, 2], {}, "3 distinct labels"),
        (X, Y, {"l2": -1}, "l2 must be at least 0"),
        (X, Y, {"weights": [1, -1]}, "non-negative"),
        (X, Y, {"weights": [1]}, "one entry for each"),
        (X, Y, {"w0": [0.0]}, "w0 must have shape"),
        (X, Y, {"domain": 5.0}, "domain must be a set"),
        (X, Y, {"domain": jc.sets.Simplex(), "penalty": jc.penalties.L1(1)}, "no exact proximal"),
    ],
)
def test_bad_linear_data_is_refused(x, y, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.linear_problem(jc.losses.hinge, x, y, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [((X, Y[:1]), "same number of rows"), (X[:0], "no rows"), (X, "must return a scalar")],
)
def test_bad_own_data_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        jc.Problem(lambda w, z: w * z, data, np.zeros(2))


def test_a_loss_may_close_over_a_traced_value():
    def last(target):
        problem = jc.Problem(lambda w: (w - target) ** 2, None, 0.0)
        return jc.learn(problem, jc.gd(0.25, output="last"), steps=2).w

    assert jax.grad(last)(1.0) == jax.jit(last)(1.0) == 0.75


def test_a_new_problem_sees_what_its_loss_now_reads():
    settings = {}

    def loss(w):
        return settings["scale"] * w + settings["table"][0]

    for settings["scale"], settings["table"] in [
        (1, np.ones(2)),
        (2, np.ones(2)),
        (2, np.zeros(2)),
    ]:
        assert jc.Problem(loss, None, 0.0).risk(1.0) == loss(1.0)


def test_other_rows_get_their_own_constants():
    problem = jc.linear_problem(jc.losses.hinge, [[3.0, 4.0]], [1])
    assert problem.with_data(([[6.0, 8.0]], [1])).lipschitz == 10
    assert problem.with_data(([[6e-25, 8e-25]], [1])).lipschitz >= 1e-24


@pytest.mark.parametrize(("w", "message"), [(3.0, "outside the domain"), ([0.0], "shaped like")])
def test_a_minimiser_is_checked(w, message):
    with pytest.raises(ValueError, match=message):
        jc.Problem(abs, None, 0.0, domain=jc.sets.Ball(1.0), minimiser=w)
