import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import jaxconvex as jc
from jaxconvex.analysis.smoothing import smoothed
from jaxconvex.problems.draws import Sampling

pytestmark = pytest.mark.usefixtures("quick_compile")

D = 5


def gaussian(key):
    z = jax.random.normal(key, (D + 1,))
    return z[:D], z[:D].sum() + z[D]


def labelled(key):
    x, y = gaussian(key)
    return x, jnp.sign(y)


def samples(problem, key, steps, n):
    """The examples that each of the first n trials draws, in float64."""

    def one(i):
        drawn = problem.draw(Sampling(), jax.random.fold_in(key, i), jnp.arange(steps))
        return jax.vmap(problem.example)(jax.tree.map(lambda a: a[:, 0], drawn.items))

    parts = jax.jit(jax.vmap(one))(jnp.arange(n))
    return zip(*(np.asarray(part, float) for part in parts), strict=True)


def test_least_squares_is_numpys_nearest_solution_at_any_size(key, compilations):
    start = np.arange(D, dtype="float32")
    problem = jc.Problem(lambda w, z: (z[0] @ w - z[1]) ** 2 / 2, gaussian, start)
    runs = {2: jc.trials(problem, jc.erm(), steps=2, n=8, key=key)}
    compilations.clear()
    runs |= {m: jc.trials(problem, jc.erm(), steps=m, n=8, key=key) for m in (7, 300)}
    assert not compilations
    for m, run in runs.items():
        assert (run.status == jc.Status.CONVERGED).all()
        for w, (x, y) in zip(run.w, samples(problem, key, 300, 8), strict=True):
            nearest = start + np.linalg.lstsq(x[:m], y[:m] - x[:m] @ start)[0]
            np.testing.assert_allclose(w, nearest, atol=2e-3)


@pytest.mark.slow
def test_a_sample_too_large_to_keep_is_drawn_again(key):
    problem = jc.Problem(lambda w, z: (z[0] @ w - z[1]) ** 2, gaussian, np.zeros(D))
    run = jc.learn(problem, jc.erm(1.0), steps=50_000, key=jax.random.fold_in(key, 0))
    ((x, y),) = samples(problem, key, 50_000, 1)
    ridge = np.linalg.solve(2 * x.T @ x / len(x) + np.eye(D), 2 * x.T @ y / len(x))
    np.testing.assert_allclose(run.w, ridge, atol=2e-5)


def least(objective, w, rules=()):
    value = cp.Problem(cp.Minimize(objective), list(rules)).solve(cp.CLARABEL)
    return value, w.value.copy()


def hinge(x, y, w):
    return cp.mean(cp.pos(1 - cp.multiply(y, x @ w)))


@pytest.mark.slow
@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
def test_a_users_hinge_is_pulled_towards_the_start_of_a_far_ball(key, wide):
    centre = np.full(D, 3.0)
    with jax.enable_x64(wide):
        problem = jc.Problem(
            lambda w, z: jnp.maximum(0, 1 - z[1] * (z[0] @ w)),
            labelled,
            centre,
            domain=jc.sets.Ball(2.0, centre),
        )
        runs = {l2: jc.trials(problem, jc.erm(l2), steps=60, n=16, key=key) for l2 in (0.3, 1e-3)}
        drawn = list(samples(problem, key, 60, 16))
    w = cp.Variable(D)
    for l2, run in runs.items():
        assert (run.status == jc.Status.CONVERGED).all()
        for answer, (x, y) in zip(np.asarray(run.w), drawn, strict=True):
            objective = hinge(x, y, w) + l2 / 2 * cp.sum_squares(w - centre)
            _, best = least(objective, w, [cp.norm(w - centre) <= 2])
            np.testing.assert_allclose(answer, best, atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
def test_of_many_separators_the_hinge_gives_the_shortest(key, rows, wide):
    x, y = rows[0][4:], rows[1][4:]
    with jax.enable_x64(wide):
        problem = jc.linear_problem(jc.losses.hinge, sparse.csr_array(x), y)
        run = jc.trials(problem, jc.erm(), steps=10, n=16, key=key)
        drawn = list(samples(problem, key, 10, 16))
    assert (run.status == jc.Status.CONVERGED).all()
    w = cp.Variable(20)
    for answer, (x, y) in zip(np.asarray(run.w), drawn, strict=True):
        _, shortest = least(cp.sum_squares(w), w, [cp.multiply(y, x @ w) >= 1])
        assert np.linalg.norm(answer - shortest) <= 3e-3 * np.linalg.norm(shortest)


@pytest.mark.slow
def test_of_many_medians_it_gives_the_nearest(key):
    problem = jc.Problem(lambda w, z: jnp.abs(w - z[1]), gaussian, 0.2)
    run = jc.trials(problem, jc.erm(), steps=4, n=32, key=key)
    nearest = [np.clip(0.2, *np.sort(y)[1:3]) for _, y in samples(problem, key, 4, 32)]
    assert (run.status == jc.Status.CONVERGED).all()
    np.testing.assert_allclose(run.w, nearest, atol=1e-3)


LOGISTIC = {
    "library": lambda w, z: jc.losses.logistic(z[0] @ w, z[1]),
    "cancelling": lambda w, z: jnp.logaddexp(0, z[0] @ w) - (z[1] + 1) / 2 * (z[0] @ w),
}


@pytest.mark.slow
@pytest.mark.parametrize("spelling", LOGISTIC)
def test_separable_samples_have_no_logistic_minimiser_and_the_others_do(key, spelling):
    problem = jc.Problem(LOGISTIC[spelling], labelled, np.zeros(D))
    run = jc.trials(problem, jc.erm(), steps=25, n=32, key=key)
    w = cp.Variable(D)
    expected = []
    for answer, (x, y) in zip(np.asarray(run.w), samples(problem, key, 25, 32), strict=True):
        is_separable = least(hinge(x, y, w), w)[0] < 1e-7
        expected.append(jc.Status.NO_MINIMISER if is_separable else jc.Status.CONVERGED)
        if not is_separable:
            _, best = least(cp.mean(cp.logistic(-cp.multiply(y, x @ w))), w)
            assert np.linalg.norm(answer - best) <= 3e-3 * np.linalg.norm(best)
    assert run.status.tolist() == expected and len(set(expected)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "extra", "rules"),
    [
        ({"domain": jc.sets.Simplex()}, lambda w: 0, lambda w: [w >= 0, cp.sum(w) == 1]),
        (
            {"domain": jc.sets.Box(-0.5, 0.8), "penalty": jc.penalties.L1(0.1)},
            lambda w: 0.1 * cp.norm1(w),
            lambda w: [w >= -0.5, w <= 0.8],
        ),
    ],
    ids=["simplex", "box"],
)
def test_domains_and_penalties_against_cvxpy(key, options, extra, rules):
    problem = jc.Problem(lambda w, z: jnp.abs(z[0] @ w - z[1]), gaussian, np.zeros(D), **options)
    run = jc.trials(problem, jc.erm(), steps=40, n=16, key=key)
    assert (run.status == jc.Status.CONVERGED).all()
    w = cp.Variable(D)
    for answer, (x, y) in zip(np.asarray(run.w), samples(problem, key, 40, 16), strict=True):
        objective = cp.mean(cp.abs(x @ w - y)) + extra(w)
        value, _ = least(objective, w, rules(w))
        w.value = answer
        assert abs(objective.value - value) <= 1e-4


@pytest.mark.slow
def test_a_sample_with_no_minimiser_gets_no_verdict(key):
    problem = jc.Problem(lambda w, z: w * z, [1.0, 2.0], 0.0, optimum=0.0)
    claim = jc.Bound("mine", lambda c, T: 1.0, jc.erm())
    (check,) = jc.verify(claim, problem, steps=5, n=16, key=key).checks
    assert check.verdict == "inconclusive" and "no minimiser" in check.note


@pytest.mark.slow
def test_the_theorem_holds_on_a_domain_far_from_zero(key):
    ball = jc.sets.Ball(1.0, 100.0)
    problem = jc.Problem(lambda w, z: jnp.abs(w - z), [100.2, 100.5, 100.9], 100.0, domain=ball)
    assert jc.verify(jc.bounds.regularised_erm, problem, steps=200, key=key).verdict == "holds"


def test_what_it_cannot_do_is_refused_by_name(key, rows):
    with pytest.raises(ValueError, match="l2"):
        jc.erm(-1.0)
    with pytest.raises(ValueError, match="zero_one"):
        jc.learn(jc.linear_problem(jc.losses.zero_one, *rows), jc.erm(), steps=5, key=key)
    with pytest.raises(ValueError, match="convex=True"):
        jc.learn(jc.Problem(lambda w, z: jnp.sin(w - z), [1.0], 0.0), jc.erm(), steps=5, key=key)
    with pytest.raises(ValueError, match="verify it on a problem"):
        jc.verify(jc.bounds.regularised_erm, steps=4, key=key)
    with pytest.raises(ValueError, match="verify it on a problem"):
        jc.worst_case(jc.erm(), jc.ProblemClass(B=1.0, rho=1.0), steps=4, key=key)


def test_a_column_in_tiny_units_is_solved_or_not_certified(key):
    """For many stages the pull holds its weight near 0, and the others have settled."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    y = x.sum(axis=1) + rng.normal(size=200) / 10
    cases = [([1e4, 1, 1e-2], 1, 8), ([1, 1, 1], 1e-8, 8), ([1e5, 1e5, 1e-2], 1, 1)]
    for units, label_unit, fewest in [*cases, ([1e5, 1e5, 1e-4], 1, 0)]:
        data = x * units, y * label_unit
        problem = jc.Problem(lambda w, z: (z[0] @ w - z[1]) ** 2, data, np.zeros(3))
        run = jc.trials(problem, jc.erm(), steps=50, n=8, key=key)
        assert np.sum(run.status == jc.Status.CONVERGED) >= fewest
        for w, status, (a, b) in zip(run.w, run.status, samples(problem, key, 50, 8), strict=True):
            is_least = np.sum((a @ w - b) ** 2) <= 1.01 * np.linalg.lstsq(a / units, b)[1][0]
            assert status == jc.Status.UNCERTIFIED or (status == jc.Status.CONVERGED and is_least)


@pytest.mark.slow
def test_a_hinge_times_a_weight_from_the_data_is_certified(key):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, D))
    data = x, np.sign(x.sum(axis=1) + rng.normal(size=200)), rng.integers(3, size=200) / 2
    strength = jnp.array(0.01)

    def loss(w, z):
        return z[2] * jnp.maximum(0, 1 - z[1] * (z[0] @ w)) + strength * jnp.sum(w**2)

    problem = jc.Problem(loss, data, np.zeros(D))
    run = jc.trials(problem, jc.erm(), steps=60, n=8, key=key)
    assert (run.status == jc.Status.CONVERGED).all()
    w = cp.Variable(D)

    def solved(x, y, weights):
        hinges = cp.multiply(weights, cp.pos(1 - cp.multiply(y, x @ w)))
        return least(cp.mean(hinges) + 0.01 * cp.sum_squares(w), w)

    for answer, sample in zip(np.asarray(run.w), samples(problem, key, 60, 8), strict=True):
        np.testing.assert_allclose(answer, solved(*sample)[1], atol=5e-3)
    best = jc.optimum(problem)
    assert best.lower - 1e-7 <= solved(*data)[0] <= best.upper + 1e-7 and best.gap <= 1e-6


def test_a_negative_weight_gives_no_rounded_value():
    x, z = jnp.zeros(2), jnp.array(1.0)
    found = smoothed(lambda x, z: z * jnp.abs(x).sum(), x, z)
    rounded = jax.jit(found.f)
    assert float(rounded(x + 2, 3 * z, z)) == pytest.approx(12) and jnp.isnan(rounded(x + 2, -z, z))


@pytest.mark.slow
def test_compare_tells_unsolved_trials_from_diverged_ones(key, tmp_path):
    """The loss falls for ever unless the sample has both signs, as half of those of size 2 do."""
    problem = jc.Problem(lambda w, z: jnp.logaddexp(0, w * z), [-1.0, 1.0], 0.0)
    methods = {"erm": jc.erm(), "sgd": jc.sgd(0.1)}
    jc.save(tmp_path / "saved", jc.compare(methods, problem, steps=[2, 40], n=32, key=key))
    result = jc.load(tmp_path / "saved")
    runs = jc.trials(problem, jc.erm(), steps=2, n=32, key=key)
    count = np.sum(runs.status == jc.Status.NO_MINIMISER)
    frame = result.to_frame().query("method == 'erm'")
    assert count and frame.unsolved.tolist() == [count, 0] and not frame.diverged.any()
    assert frame["mean"][0] == np.inf and "diverged" not in str(result)
    assert f"erm: {count} of the trials of 2 steps have no certified minimiser" in str(result)
