import chex
import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy.optimize import linprog

import jaxconvex as jc
from jaxconvex import Status


def three_pieces(w):
    u, v = w
    return jnp.max(jnp.stack([u**2 + v**4, (2 - u) ** 2 + (2 - v) ** 2, 2 * jnp.exp(v - u)]))


def kink(x):
    return abs(x - 3)


def flat_along_a_line(x):
    return 50 * x.max() - x.sum()


def linear(w, c, *_):
    return c @ w


def polytope(w, c, a, b):
    return a @ w - b


def quadrics(w, c, a, b):
    return jnp.sum((a @ w - b) ** 2, 1) - 2 * jnp.sum(b**2, 1)


def piecewise(w, a, b, center):
    return jnp.max(a @ (w - center)) + b * jnp.linalg.norm(w - center)


@pytest.mark.slow_cases("flat_along_a_line", "kink")
@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize(
    ("f", "w0", "radius", "least", "digits"),
    [
        (three_pieces, np.zeros(2), 10.0, 1.9522245, 5e-8),
        (kink, 0.0, 10.0, 0.0, 0),
        (flat_along_a_line, np.arange(50) - 24.5, 200.0, 0.0, 0),
    ],
)
def test_known_optima_are_bracketed(double, f, w0, radius, least, digits):
    with jax.enable_x64(double):
        sol = jax.device_get(jc.minimize(f, w0, jc.ellipsoid(radius, tol=1e-6)))
    assert np.isfinite(sol.w).all() and sol.lower_bound <= least + digits
    if double:
        assert sol.status == Status.CONVERGED and least - digits <= sol.value
        assert sol.value - sol.lower_bound <= 1e-6
    else:
        assert sol.status in (Status.CONVERGED, Status.OUT_OF_PRECISION)
        assert abs(sol.value - least) < 1e-3 * max(radius, 10) ** 2 / 10


@pytest.mark.slow_cases("True")
@pytest.mark.parametrize("double", [True, False])
def test_linear_program_against_scipy(quick_compile, double):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(60, 10)), rng.uniform(0.5, 1.5, 60)
    c = -rng.random(60) @ a / 30
    least = linprog(c, a, b, bounds=(None, None)).fun
    with jax.enable_x64(double):
        sol = jc.minimize(
            linear, np.ones(10), jc.ellipsoid(30.0), constraints=polytope, args=(c, a, b)
        )
        sol = jax.device_get(sol)
    assert sol.lower_bound <= least + 1e-9 and (a @ sol.w <= b + 1e-5).all()
    assert sol.value - sol.lower_bound <= (1e-6 if double else 1e-2)


@pytest.mark.slow
def test_quadratic_constraints_against_cvxpy(quick_compile, x64):
    rng = np.random.default_rng(2)
    c, a, b = rng.normal(size=12), rng.normal(size=(3, 12, 12)), rng.normal(size=(3, 12))
    w = cp.Variable(12)
    rules = [cp.norm(m @ w - v) <= np.sqrt(2 * v @ v) for m, v in zip(a, b, strict=True)]
    least = cp.Problem(cp.Minimize(c @ w), rules).solve(cp.CLARABEL)
    sol = jc.minimize(linear, np.ones(12), jc.ellipsoid(30.0), constraints=quadrics, args=(c, a, b))
    assert sol.status == Status.CONVERGED
    assert sol.lower_bound - 1e-7 <= least <= sol.value + 1e-7


@pytest.mark.slow_cases("1-", "3-", "6-")
@pytest.mark.parametrize(("d", "double"), [(1, False), (2, False), (6, False), (3, True)])
def test_lower_bound_is_true_on_random_problems_of_any_scale(d, double):
    """Each function is least at its centre, where it is 0. Lanes finish at different times."""
    rng, n = np.random.default_rng(d), 400
    a = rng.normal(size=(n, 3 * d, d)) * 10 ** rng.uniform(-2, 2, (n, 1, d))
    a = np.concatenate([a, -a * rng.random((n, 1, 1))], 1) * 10 ** rng.uniform(-3, 3, (n, 1, 1))
    radius = 10 ** rng.uniform(-2, 5, n)
    w0 = rng.normal(size=(n, d)) * 10 ** rng.uniform(-2, 2, (n, 1))
    way = rng.normal(size=(n, d))
    way *= (0.98 * radius * rng.random(n) ** 8 / np.linalg.norm(way, axis=1))[:, None]

    def solve(w0, radius, *args):
        return jc.minimize(piecewise, w0, jc.ellipsoid(radius, tol=1e-25), args=args)

    with jax.enable_x64(double):
        sol = jax.device_get(jax.vmap(solve)(w0, radius, a, rng.integers(0, 2, n) * 1.0, w0 + way))
    assert (sol.lower_bound <= 0).all() and np.isfinite(sol.lower_bound).all()
    assert (sol.status != Status.DIVERGED).all() and len(set(sol.steps)) > 10
    steepest = np.abs(a).max((1, 2)) + 1
    assert np.median(sol.value / steepest / np.abs(w0 + way).max(1)) < (1e-12 if double else 1e-4)


def expanded(w, c):
    return w @ w - 2 * c @ w + c @ c


def shifted(w, c):
    return sum((w + c) ** 2 - 2 * c * w - c**2)


def hidden(f, inside):
    """`f` with its value computed by `inside`."""
    g = jax.custom_jvp(inside)
    g.defjvps(lambda dw, _, w, c: jax.grad(f)(w, c) @ dw, None)
    return g


def looped(w, c):
    # A disturbed counter would never equal 1.
    return lax.while_loop(lambda s: s[0] != 1, lambda s: (s[0] + 1, shifted(w, c)), (0.0, 0.0))[1]


def called_back(w, c):
    def rows(w, c):
        return (w * w).sum(-1) - 2 * (c * w).sum(-1) + (c * c).sum(-1)

    return jax.pure_callback(
        rows, jax.ShapeDtypeStruct((), w.dtype), w, c, vmap_method="broadcast_all"
    )


def horner(w, c):
    return lax.scan(lambda y, p: (y * w + p, None), 0 * w, jnp.array([c**0, -2 * c, c**2]))[0].sum()


def polynomial(w, c):
    return sum(jnp.polyval(jnp.array([1, -2 * c[i], c[i] ** 2]), w[i]) for i in range(2))


@pytest.mark.slow_cases("expanded", "shifted", "scan", "polyval", "while")
@pytest.mark.parametrize(
    "f",
    [expanded, shifted, horner, polynomial, hidden(shifted, looped), hidden(expanded, called_back)],
    ids=["expanded", "shifted", "scan", "polyval", "while", "callback"],
)
def test_lower_bound_allows_for_terms_that_cancel(f):
    # Next to a power of two, neighbouring points share one rounding error.
    rng = np.random.default_rng(0)
    powers = 2.0 ** rng.integers(0, 10, (1000, 2)) * rng.normal(1, 0.003, (1000, 2))
    c = np.float32([*powers, *10 ** rng.uniform(-1, 3, (1000, 2))])
    sol = jax.vmap(lambda c: jc.minimize(f, np.ones(2), jc.ellipsoid(2000.0), args=(c,)))(c)
    assert (sol.lower_bound <= 0).all() and (sol.lower_bound > -1e-4 * (c**2).sum(1)).all()


def test_an_optimum_on_the_edge_of_the_functions_domain_is_certified(quick_compile):
    method, box = jc.ellipsoid(10.0, 1e-4), jc.sets.Box(1.0, 3.0)
    sol = jc.minimize(lambda w: jnp.sum((w - 1) ** 1.5 + w), np.ones(2), method, domain=box)
    assert sol.status == Status.CONVERGED and sol.lower_bound <= 2 <= sol.value


def test_labels_stored_as_floats_are_not_taken_for_rounded_numbers(x64):
    def f(w):
        labels = jnp.array([0.0, 1.0, 1.0, 2.0])
        return w @ w + lax.map(lambda y: w[y.astype(int)], labels).sum()

    sol = jc.minimize(f, np.zeros(3), jc.ellipsoid(10.0))
    assert sol.status == jc.Status.CONVERGED and sol.lower_bound <= -1.5 <= sol.value


@pytest.mark.slow
def test_values_that_refute_convexity_certify_nothing(quick_compile):
    sol = jc.minimize(lambda w: -jnp.sum((w - 0.1) ** 2), np.zeros(3), jc.ellipsoid(1.0))
    assert sol.status == Status.DIVERGED and sol.lower_bound == -np.inf


def test_resuming_carries_no_stale_verdict(quick_compile, x64):
    def distance(w, c):
        return abs(w - c) - c

    def solve(radius, tol, c, state=None):
        return jc.minimize(distance, 0.0, jc.ellipsoid(radius, tol), args=(c,), state=state)

    rough = solve(4.0, 0.1, 3.3)
    assert solve(4.0, 0.1, 3.3, rough.state).steps == rough.steps
    finer = solve(4.0, 1e-9, 3.3, rough.state)
    assert (
        finer.value - finer.lower_bound <= 1e-9 and finer.steps <= solve(4.0, 1e-9, 3.3).steps + 1
    )
    for state in (solve(1.0, 0.1, 3.3).state, solve(4.0, 0.1, 1.0).state):
        sol = solve(4.0, 0.1, 3.3, state)
        assert sol.status == Status.CONVERGED and sol.lower_bound <= -3.3 <= sol.value


def test_a_simplex_among_the_constraints_keeps_its_sum(quick_compile, x64):
    simplex, method = jc.sets.Simplex, jc.ellipsoid()
    parts = [jc.sets.Halfspace([1.0, 0, 0], 0.2), simplex()]
    sol = jc.minimize(lambda w: jnp.sum((w - 2) ** 2), np.zeros(3), method, constraints=parts)
    np.testing.assert_allclose(sol.w, [0.2, 0.4, 0.4], atol=1e-3)
    for total, status in [(1.0, Status.FOUND), (2.0, Status.EMPTY)]:
        assert jc.find_point([simplex(), simplex(total)], np.full(3, 1e6), method).status == status


@pytest.mark.parametrize(
    ("constraint", "message"),
    [(lambda w: w >= 1, "not a boolean"), (lambda w, b=1.0: w - b, "default of .* 'b'")],
)
def test_constraints_that_would_be_misread_are_refused(constraint, message):
    with pytest.raises(TypeError, match=message):
        jc.find_point(constraint, 0.0, jc.ellipsoid(9.0), args=(2.0,))


def test_a_minimiser_on_the_edge_is_reported_as_such(quick_compile, x64):
    sol = jc.minimize(kink, 0.0, jc.ellipsoid(1.0))
    assert sol.status == Status.ON_EDGE and sol.value == pytest.approx(2, abs=1e-6)


def test_start_at_the_optimum_stops_at_once(quick_compile, x64):
    sol = jc.minimize(kink, 3.0, jc.ellipsoid(1.0))
    assert (sol.status, sol.steps, sol.value) == (Status.CONVERGED, 1, 0)


def test_budget_and_resumption(quick_compile, x64):
    whole = jc.minimize(three_pieces, np.zeros(2), method := jc.ellipsoid(10.0))
    part = jc.minimize(three_pieces, np.zeros(2), method, steps=20)
    assert part.status == Status.OUT_OF_STEPS and part.lower_bound < 1.9522245 < part.value
    rest = jc.minimize(three_pieces, np.zeros(2), method, state=part.state)
    assert rest.steps == whole.steps and rest.value == pytest.approx(float(whole.value), abs=1e-12)


def test_central_cuts_follow_the_textbook_update(quick_compile, x64):
    method = jc.ellipsoid(10.0, cuts="central")
    state = jc.minimize(three_pieces, np.zeros(2), method, steps=15).state.method
    w, shape, grad = np.zeros(2), 100 * np.eye(2), jax.jit(jc.subgradient(three_pieces))
    for _ in range(15):
        v = -np.asarray(grad(w))
        p = shape @ v / np.sqrt(v @ shape @ v)
        w, shape = w + p / 3, 4 / 3 * (shape - 2 / 3 * np.outer(p, p))
    np.testing.assert_allclose(state.center, w, rtol=1e-9)
    np.testing.assert_allclose(state.factor @ state.factor.T, shape, rtol=1e-9)
    assert 2 * state.log_radius == pytest.approx(np.linalg.slogdet(shape)[1] / 2)


def test_pytree_on_a_simplex_and_the_reductions(quick_compile, x64):
    def f(w):
        return jnp.sum((w["a"] - jnp.array([0.9, -0.4])) ** 2) + (w["b"] - 0.5) ** 2

    sol = jc.minimize(f, {"a": np.zeros(2), "b": 0.0}, jc.ellipsoid(), domain=jc.sets.Simplex())
    assert sol.status == Status.CONVERGED and sol.lower_bound <= 0.24 <= sol.value + 1e-14
    chex.assert_trees_all_close(sol.w, {"a": np.array([0.7, 0]), "b": 0.3}, atol=1e-3)
    box = jc.reductions.indicator(jc.sets.Box(0.0, 2.0))
    assert jc.minimize(kink, 0.5, jc.ellipsoid(), penalty=box).value == pytest.approx(1, abs=1e-6)
    above = jc.reductions.epigraph(three_pieces)
    lifted = jc.minimize(lambda p: p[1], (np.zeros(2), 0.0), jc.ellipsoid(10.0), constraints=above)
    assert lifted.value == pytest.approx(1.9522245, abs=2e-6)
    point = jc.find_point(
        jc.reductions.sublevel(three_pieces, 1.96), np.zeros(2), jc.ellipsoid(10.0)
    )
    assert point.status == Status.FOUND and three_pieces(point.w) <= 1.96


def test_feasibility_statuses(quick_compile, x64):
    def search(offset, inner, steps):
        """The unit disc, w_0 >= offset, and an oracle for w_1 >= 0."""
        upper = jc.SeparationOracle(lambda w: (w[1] >= 0, jnp.array([0.0, 1.0])))
        parts = [jc.sets.Ball(1.0), [jc.sets.Halfspace([-1.0, 0.0], -offset), upper]]
        method = jc.ellipsoid(10.0, inner=inner)
        return jc.find_point(parts, jnp.array([-3.0, -4.0]), method, steps=steps)

    cases = {
        Status.FOUND: (0.999, 1e-6, 1000),
        Status.EMPTY: (1.1, 1e-6, 1000),
        Status.NO_BALL: (1 - 1e-9, 1e-2, 1000),
        Status.OUT_OF_STEPS: (0.999, 1e-6, 3),
        Status.OUT_OF_PRECISION: (1 + 2e-16, 1e-300, 1000),
        Status.DIVERGED: (np.nan, 1e-6, 1000),
    }
    sol = jax.vmap(search)(*map(np.array, zip(*cases.values(), strict=True)))
    assert sol.status.tolist() == list(cases)
    assert sol.w[0, 0] >= 0.999 and sol.w[0, 1] >= 0 and np.linalg.norm(sol.w[0]) <= 1
    assert sol.value[0] == 0 and np.isinf(sol.value[1:]).all()


def test_a_start_with_no_subgradient_is_asked_again_nearby():
    sol = jc.minimize(lambda w: -jnp.sqrt(w), 0.0, jc.ellipsoid(1.0), domain=jc.sets.Box(0.0, 1.0))
    assert sol.lower_bound <= -1 <= sol.value <= sol.lower_bound + 1e-5


def test_no_certificate_past_a_nan():
    def f(w):
        return jnp.where(w > 0.3, jnp.nan, -w)

    sol = jc.minimize(f, 0.0, jc.ellipsoid(1.0), domain=jc.sets.Box(0.0, 1.0))
    assert sol.status == Status.DIVERGED and sol.lower_bound == -np.inf


def test_nan_from_an_oracle_is_not_found():
    oracle = jc.SeparationOracle(lambda w: (~(w[0] * jnp.nan > 0), w * jnp.nan))
    assert jc.find_point(oracle, np.ones(2), jc.ellipsoid(1.0)).status == Status.DIVERGED


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.ellipsoid(0.0), "radius must be positive"),
        (lambda: jc.ellipsoid(1.0, tol=-1), "tol must be positive"),
        (lambda: jc.minimize(kink, 0.0, jc.ellipsoid()), "radius= or a bounded domain"),
        (lambda: jc.minimize(kink, np.zeros(2), jc.ellipsoid(1.0)), "must return a scalar"),
        (lambda: jc.minimize(jnp.sum, np.zeros(10**6), jc.ellipsoid(1.0)), "d up to 4096"),
        (lambda: jc.minimize(kink, 0.0, jc.gd(0.1), steps=1, constraints=kink), "only the ellip"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
