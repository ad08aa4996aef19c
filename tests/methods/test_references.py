"""Each method against its textbook form in NumPy, on the same rows, in float64."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc
from jaxconvex.methods import variance_reduced

pytestmark = pytest.mark.usefixtures("quick_compile", "x64")

N, D, T = 5, 3, 15
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(N, D)), RNG.normal(size=N)
BETA = 2 * np.max(np.sum(X**2, axis=1))
L = 2 * np.linalg.eigvalsh(X.T @ X / N)[-1]


def least_squares(**options):
    return jc.linear_problem(jc.losses.squared, X, Y, **options)


def row_grads(w):
    return 2 * (X @ w - Y)[:, None] * X


def grad(w):
    return row_grads(w).mean(axis=0)


def onto_ball(w, radius):
    return w * radius / max(np.linalg.norm(w), radius)


def assert_ends_at(expected, problem, method, key=None):
    run = jc.learn(problem, method, steps=T, key=key)
    np.testing.assert_allclose(run.w, expected, rtol=1e-9, atol=1e-12)
    return run


@pytest.fixture(scope="module")
def draws():
    """The row of each step, and whether a draw from the step's key has the chance 1 / N."""

    def note(state, oracle):
        return state[0], oracle.rows[0], jax.random.randint(oracle.key, (), 0, N, jnp.int32)

    notes = jc.method(lambda w: (w, jnp.int32(0), jnp.int32(0)), note, lambda state: state[0])
    with jax.enable_x64():
        run = jc.learn(least_squares(), notes, steps=T, key=jax.random.key(0), record_every=1)
    _, rows, coins = run.history.method
    return np.asarray(rows), np.asarray(coins) == 0


def test_saga(draws, key):
    w = np.zeros(D)
    table = row_grads(w)
    for i in draws[0]:
        fresh = row_grads(w)[i]
        w = w - (fresh - table[i] + table.mean(axis=0)) / (3 * BETA)
        table[i] = fresh
    assert_ends_at(w, least_squares(), jc.saga(), key)


def test_saga_finds_the_minimiser_of_weighted_rows(key):
    weights = np.arange(1.0, N + 1)
    roots = np.sqrt(weights)
    best = np.linalg.lstsq(X * roots[:, None], Y * roots)[0]
    run = jc.learn(least_squares(weights=weights), jc.saga(), steps=100_000, key=key)
    np.testing.assert_allclose(run.w, best, atol=1e-8)


def test_svrg(draws, key):
    assert 0 < draws[1].sum() < T
    w = reference = np.zeros(D)
    for i, refreshes in zip(*draws, strict=True):
        direction = row_grads(w)[i] - row_grads(reference)[i] + grad(reference)
        reference = w if refreshes else reference
        w = w - direction / (6 * BETA)
    assert_ends_at(w, least_squares(), jc.svrg(), key)


@pytest.mark.parametrize("total", [1.0, 3.0])
def test_mirror_descent(draws, key, total):
    problem = jc.Problem(lambda w, z: w @ z, X, np.zeros(D), domain=jc.sets.Simplex(total))
    step = math.sqrt(2 * math.log(D) / T) / np.abs(X).max()
    path = [np.full(D, total / D)]
    for i in draws[0]:
        scaled = path[-1] * np.exp(-step * X[i])
        path.append(total * scaled / scaled.sum())
    assert_ends_at(np.mean(path[:T], axis=0), problem, jc.mirror_descent(batch=1), key)


def test_frank_wolfe():
    w, certificates = np.zeros(D), []
    for t in range(1, T + 2):
        g = grad(w)
        i = np.argmax(np.abs(g))
        corner = -0.5 * np.sign(g[i]) * np.eye(D)[i]
        certificates.append(np.mean((X @ w - Y) ** 2) - g @ (w - corner))
        if t <= T:
            w = w + 2 / (t + 1) * (corner - w)
    run = assert_ends_at(w, least_squares(domain=jc.sets.L1Ball(0.5)), jc.frank_wolfe())
    assert max(certificates) - 1e-9 < run.lower_bound <= max(certificates)


def test_frank_wolfe_never_steps_past_the_corner():
    problem = least_squares(domain=jc.sets.L1Ball(0.5))
    run = jc.learn(problem, jc.frank_wolfe(jc.schedules.power(100.0)), steps=T)
    assert np.abs(run.w).sum() == pytest.approx(0.5)


def test_adagrad_norm():
    path, squares = [np.zeros(D)], 0.0
    for _ in range(T):
        g = grad(path[-1])
        squares += g @ g
        path.append(onto_ball(path[-1] - g / math.sqrt(2 * squares), 0.5))
    problem = least_squares(domain=jc.sets.Ball(0.5))
    assert_ends_at(np.mean(path[:T], axis=0), problem, jc.adagrad_norm())


def test_ogm():
    x = y = np.zeros(D)
    a = 1.0
    for t in range(1, T + 1):
        new_y = x - grad(x) / L
        new_a = (1 + math.sqrt(1 + (8 if t == T else 4) * a**2)) / 2
        x = new_y + (a - 1) / new_a * (new_y - y) + a / new_a * (new_y - x)
        y, a = new_y, new_a
    assert_ends_at(x, least_squares(), jc.ogm())


def silver_steps(k):
    """By their recursion, where the library counts a number's trailing zeros."""
    if not k:
        return []
    return [*silver_steps(k - 1), 1 + (1 + math.sqrt(2)) ** (k - 2), *silver_steps(k - 1)]


@pytest.mark.parametrize(
    ("schedule", "sizes"),
    [
        (jc.schedules.silver(), np.array(silver_steps(4)) / L),
        (np.linspace(0.1, 0, T), np.linspace(0.1, 0, T)),
    ],
    ids=["silver", "array"],
)
def test_schedules(schedule, sizes):
    w = np.zeros(D)
    for size in sizes:
        w = w - size * grad(w)
    assert_ends_at(w, least_squares(), jc.gd(schedule, output="last"))


def test_linear_decay():
    rho, w = np.linalg.norm(X, axis=1).max(), np.zeros(D)
    for t in range(1, T + 1):
        size = 0.5 * (T + 1 - t) / (rho * (T + 1) ** 1.5)
        w = onto_ball(w - size * np.sign(X @ w - Y) @ X / N, 0.5)
    problem = jc.linear_problem(jc.losses.absolute, X, Y, domain=jc.sets.Ball(0.5))
    assert_ends_at(w, problem, jc.gd(jc.schedules.linear_decay(), output="last"))


def sampler():
    return jc.Problem(lambda w, z: (w - z) ** 2, jax.random.normal, 0.0)


@pytest.mark.parametrize(
    ("method", "problem", "reason"),
    [
        (jc.saga(0.1), sampler, "a sampler has no rows"),
        (jc.svrg(0.1), sampler, "a sampler has no rows"),
        (jc.frank_wolfe(), least_squares, "bounded domain"),
        (jc.mirror_descent(0.1), least_squares, "Simplex"),
        (jc.adagrad_norm(), least_squares, "bounded domain"),
        (jc.ogm(), lambda: least_squares(domain=jc.sets.Ball(0.5)), "use fista"),
        (jc.gd([0.1, 0.1]), least_squares, "sizes for 2 steps"),
    ],
)
def test_an_unsuitable_problem_is_refused(method, problem, reason, key):
    with pytest.raises(ValueError, match=reason):
        jc.learn(problem(), method, steps=T, key=key)


def test_sagas_table_has_a_limit(monkeypatch, key):
    monkeypatch.setattr(variance_reduced, "LARGEST_TABLE", N * D - 1)
    with pytest.raises(ValueError, match=r"15 entries.*use svrg"):
        jc.learn(least_squares(), jc.saga(), steps=T, key=key)
