"""A user's code gets what its author meant, or is refused."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from numpy.testing import assert_allclose

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

LINE = jc.Problem(lambda w: w, None, 0.0)


def stepping(size):
    return jc.method(lambda w: w, lambda w, oracle: w - size(oracle) * oracle.grad(w))


def counting(update, size=lambda count: 1 / count):
    return jc.method(
        lambda w: (w, 1),
        lambda s, o: (s[0] - size(s[1]) * o.grad(s[0]), update(s[1], o.t)),
        lambda s: s[0],
    )


WRAPS = {
    "square of the horizon": stepping(lambda o: 2 * o.t / (o.horizon * (o.horizon + 1))),
    "cube of t": stepping(lambda o: 1 / (o.t + 1) ** 3),
    "power of two": stepping(lambda o: 1 / 2**o.t),
    "in a loop": stepping(lambda o: lax.fori_loop(0, 2, lambda i, s: s + 1 / (o.t * o.t), 0.0)),
    "a sum in the state": jc.method(
        lambda w: (w, 0),
        lambda s, o: (s[0] - o.grad(s[0]) / (s[1] + 1), s[1] + o.t),
        lambda s: s[0],
    ),
    "a copy": stepping(lambda o: 1 / jnp.array(o.t) ** 3),
    "an array": stepping(lambda o: jnp.sum(1 / (o.t + jnp.arange(2)) ** 3)),
    "a product": stepping(lambda o: 1 / jnp.prod(jnp.array([o.t, o.t + 1, o.t + 2]))),
    "a dot product": stepping(lambda o: 1 / (jnp.full(2, o.t) @ jnp.full(2, o.t))),
    "an entry": stepping(lambda o: 1 / jnp.cumprod(jnp.full(3, o.t))[o.t % 3]),
    "a loop's index": stepping(lambda o: lax.fori_loop(0, 3, lambda j, _: 1 / (o.t + j) ** 3, 0.0)),
    "a long loop": stepping(lambda o: lax.fori_loop(0, 2000, lambda j, s: s + 1 / j**3, 0.0)),
    "a loop's product": stepping(lambda o: 1 / lax.fori_loop(0, 3, lambda _, p: p * o.t, 1)),
    "a loop up to t": stepping(lambda o: 1 / lax.fori_loop(0, o.t, lambda _, p: p * o.t, 1)),
    "doubling": counting(lambda count, t: 2 * count),
    "doubling now and then": counting(lambda count, t: jnp.where(t % 7 == 0, 9 * count, count)),
    "restarts": counting(lambda count, t: count % 5000 + 1, lambda count: 1 / count**3),
    "optax's counter": jc.gd(optax.sgd(lambda count: 1 / (1 + count * count))),
    "a schedule": jc.gd(lambda count: 1 / (1 + count**2)),
}


@pytest.mark.parametrize("name", WRAPS)
def test_an_integer_that_would_wrap_is_refused_with_its_line(name, key):
    with pytest.raises(OverflowError, match=r"test_own_steps.py:\d+"):
        jc.learn(LINE, WRAPS[name], steps=70_000)
    with pytest.raises(OverflowError):
        jc.trials(LINE, WRAPS[name], steps=70_000, n=2, key=key)


def test_integers_that_fit_or_are_not_used_are_allowed():
    T = 60_000
    method = stepping(lambda o: o.t * (o.horizon - o.t) / 1e9 + jnp.where(o.t < 9, o.t**5, 0))
    t = np.arange(1.0, T + 1)
    expected = np.sum(t * (T - t) / 1e9) + np.sum(t[:8] ** 5)
    assert jc.learn(LINE, method, steps=T).w == pytest.approx(-expected, rel=1e-4)


FITS = {
    "a masked hash": stepping(lambda o: ((o.t * 1103515245 + 12345) >> 16 & 255) / 255),
    "a hash's remainder": stepping(lambda o: (o.t + jnp.arange(2))[1] * 1103515245 % 256 / 255),
    "a hash in the state": counting(lambda h, t: 31 * h + t, lambda h: (h & 255) / 255),
    "a generator": counting(lambda bits, t: 1664525 * bits + 1013904223, lambda bits: bits / 2e9),
    "a short cycle": counting(lambda count, t: count % 100 + 1, lambda count: 1 / count**3),
    "the doubling trick": counting(lambda count, t: jnp.where(t == count, 2 * count, count)),
    "masked entries": stepping(
        lambda o: jnp.where(jnp.arange(2) == 0, 1 / (1 + o.t * jnp.arange(2)) ** 3, 0).sum()
    ),
}


@pytest.mark.slow_cases("a hash's", "a generator", "the doubling", "masked")
@pytest.mark.parametrize("name", FITS)
def test_hashes_and_counters_that_stay_small_are_allowed(name):
    assert np.isfinite(jc.learn(LINE, FITS[name], steps=70_000).w)


GENERATOR = np.random.default_rng(0)
DRAWS = {
    "a generator": lambda: GENERATOR.normal(),
    "NumPy's global one": lambda: np.random.normal(),
    "a coin": lambda: 1.0 * (random.random() < 0.999),
    "a new generator": lambda: np.random.default_rng().normal(),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_noise_that_tracing_would_freeze_is_refused(draw, key):
    with pytest.raises(ValueError, match="freeze"):
        jc.Problem(lambda w, z: w * z, lambda key: draw(), 0.0)
    with pytest.raises(ValueError, match="freeze"):
        jc.minimize(lambda w: w * draw(), 0.0, jc.gd(0.1), steps=1)
    method = stepping(lambda oracle: draw())
    with pytest.raises(ValueError, match=r"oracle\.key"):
        jc.trials(LINE, method, steps=1, n=2, key=key)
    with pytest.raises(ValueError, match=r"oracle\.key"):
        jc.learn(LINE, method, steps=1)


@pytest.mark.slow_cases("a generator", "a coin")
@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_cached_trace_does_not_hide_a_draw(draw):
    traces = []
    noisy = jax.jit(lambda x: x + draw())
    bystander = jax.jit(lambda x: traces.append(x) or x)

    def body(_, x):
        return x + draw()

    noisy(1.0), bystander(1.0)
    for _ in range(2):
        with pytest.raises(ValueError, match="freeze"):
            jc.Problem(lambda w: w * noisy(1.0), None, 0.0)
        with pytest.raises(ValueError, match="freeze"):
            jc.Problem(lambda w: lax.fori_loop(0, 2, body, w), None, 0.0)
        with pytest.raises(ValueError, match=r"oracle\.key"):
            jc.learn(LINE, stepping(lambda oracle: noisy(1.0)), steps=1)
    bystander(1.0)
    assert len(traces) == 1


def test_a_helper_that_draws_nothing_is_not_traced_at_every_call():
    traces = []
    helper = jax.jit(lambda x: traces.append(x) or x)
    method = stepping(lambda oracle: helper(1.0))
    jc.learn(LINE, method, steps=1)
    traces.clear()
    jc.learn(LINE, method, steps=1)
    assert not traces


def test_a_seeded_generator_is_a_constant_but_a_sampler_must_use_its_key():
    problem = jc.Problem(lambda w: w * np.random.default_rng(0).uniform(), None, 1.0)
    assert problem.risk(1.0) == pytest.approx(np.random.default_rng(0).uniform())
    with pytest.raises(ValueError, match="ignores its key"):
        jc.Problem(lambda w, z: w * z, lambda key: jax.random.normal(jax.random.key(0)), 0.0)


def gradients_seen(problem, key, **options):
    def step(state, oracle):
        return state[0], oracle.grads(state[0]), oracle.grad(state[0])

    count = options["batch"] or problem.size
    method = jc.method(lambda w: (w, jnp.zeros((count, 3)), w), step, lambda s: s[0], **options)
    return jc.learn(problem, method, steps=1, key=key).state.method[1:]


def test_a_step_can_ask_for_the_gradient_of_each_example(key):
    x, weights = np.arange(12.0).reshape(4, 3), np.array([1.0, 1.0, 2.0, 4.0])
    rows = jc.Problem(lambda w, z: w @ z, x, np.zeros(3), weights=weights)
    each, mean = gradients_seen(rows, key, batch=None)
    assert_allclose(each, x * weights[:, None] / 2, rtol=1e-6)
    assert_allclose(each.mean(0), mean, rtol=1e-6)
    sampler = jc.Problem(lambda w, z: w @ z, lambda k: jax.random.normal(k, (3,)), np.zeros(3))
    each, mean = gradients_seen(sampler, key, batch=5)
    assert len(np.unique(each)) == 15
    assert_allclose(each.mean(0), mean, rtol=1e-5)


def test_dp_sgd_clips_each_example(key):
    x = np.array([[3.0, 4.0], [0.0, 0.5]])
    private = optax.contrib.dpsgd(1.0, 1.0, 0.0, key=0, momentum=0.5)
    problem = jc.Problem(lambda w, z: w @ z, x, np.zeros(2))
    run = jc.learn(
        problem, jc.sgd(private, batch=2, order="cyclic", output="last"), steps=1, key=key
    )
    assert_allclose(run.w, [-0.3, -0.65], rtol=1e-6)


def test_an_update_of_the_wrong_shape_is_refused():
    one_number = optax.stateless(lambda updates, _: updates.sum())
    with pytest.raises(ValueError, match="update of shape"):
        jc.minimize(jnp.sum, np.zeros(2), one_number, steps=1)
