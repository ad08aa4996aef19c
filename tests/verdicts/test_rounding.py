"""A verdict is about the mathematics, and not about precision or units."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")


def bowl(start, bottom):
    """A step of size s multiplies the distance to the bottom by 1 - 2 s."""
    bottom = np.full(2, bottom)
    return jc.Problem(lambda w: jnp.sum((w - bottom) ** 2), None, np.full(2, start), optimum=0.0)


def verify(value, problem, *, step, steps, **options):
    claim = jc.Bound("mine", lambda c, T: value, jc.gd(step, output="last"), **options)
    return jc.verify(claim, problem, steps=steps, key=jax.random.key(0)).checks[0]


def test_steps_that_round_to_nothing_refute_no_theorem():
    problem = bowl(2.0**20, 2.0**20 + 8)
    assert jc.learn(problem, jc.gd(0.001, output="last"), steps=5000).value == 128
    check = verify(100.0, problem, step=0.001, steps=5000)
    assert check.verdict == "holds" and "float64" in check.note
    assert check.estimate == pytest.approx(128 * 0.998**10_000, rel=0.01)


def test_an_own_quantity_is_allowed_its_rounding():
    distance = jc.Quantity("distance", lambda runs, _: np.abs(runs.w - np.float64(0.3)).max(1))
    problem = bowl(1.3, 0.3)
    assert verify(0.8**300, problem, step=0.1, steps=300, quantity=distance).verdict != "violated"
    assert verify(0.8**4, problem, step=0.1, steps=3, quantity=distance).verdict == "violated"


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_run_that_grows_is_judged_by_its_value(unit):
    risk = 2e10 * unit**2
    above, below = (verify(k * risk, bowl(unit, 0.0), step=5.5, steps=5) for k in (1.01, 0.99))
    assert (above.verdict, below.verdict, above.diverged) == ("holds", "violated", 0)


def test_a_loss_that_casts_and_calls_back_survives_the_repeat_in_float64():
    def on_host(w):
        return np.sum(w**2)

    @jax.custom_jvp
    def squares(w):
        scalar = jax.ShapeDtypeStruct((), w.dtype)
        return jax.pure_callback(on_host, scalar, w, vmap_method="sequential")

    squares.defjvp(lambda w, dw: (squares(*w), 2 * w[0] @ dw[0]))
    problem = jc.Problem(lambda w: squares(w.astype(jnp.float32)), None, np.ones(2), optimum=0.0)
    check = verify(0.49, problem, step=0.25, steps=1)
    assert check.verdict == "violated" and check.estimate == pytest.approx(0.5)


def dropping(is_early):
    """Halves the distance while `is_early`, and then takes a twentieth of it."""

    def step(state, oracle):
        w, progress = state
        progress += 0.1
        return w - jnp.where(is_early(oracle, progress), 0.25, 0.025) * oracle.grad(w), progress

    return jc.method(lambda w: (w, 0.0), step, lambda state: state[0], batch=None)


def test_the_repeat_in_float64_takes_the_branches_of_the_run(key):
    method = dropping(lambda oracle, _: oracle.t / oracle.horizon < 0.8)
    claim = jc.Bound("mine", lambda c, T: 0.01, method, kind="always")
    (check,) = jc.verify(claim, bowl(1.0, 0.0), steps=5, key=key).checks
    assert check.verdict == "violated"
    assert check.estimate == pytest.approx(2 * (0.5**3 * 0.95**2) ** 2, rel=1e-5)


def test_a_repeat_that_is_another_run_acquits_nothing(key):
    """Seven tenths add up to just over 0.7 in float32. Widened, they stay under that number."""
    method = dropping(lambda _, progress: progress < np.float32(0.70000005))
    risk = float(jc.learn(bowl(1.0, 0.0), method, steps=8).value)
    claim = jc.Bound("mine", lambda c, T: risk / 2, method, kind="always")
    (check,) = jc.verify(claim, bowl(1.0, 0.0), steps=8, key=key).checks
    assert check.verdict == "inconclusive" and "compare whole numbers" in check.note
