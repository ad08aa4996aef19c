"""What is read from a step: the same coefficients for every spelling, or a reason."""

import os
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxconvex as jc
from jaxconvex.verdicts.study import Study
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.reading import arithmetic
from jaxconvex.worstcase.tracing.subject import Subject

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)
INSIDE = jc.ProblemClass(B=1.0, rho=1.0, constrained=True)


def exact(step):
    return jc.method(lambda w: w, step, batch=None)


def read(method, steps=2, family=SMOOTH):
    return Subject.on(family, method, steps).read(family, noisy=False).run


def vouched(method, steps=2, family=SMOOTH):
    subject = Subject.on(family, method, steps)
    return subject.vouch(family, subject.read(family, noisy=False), noisy=False)


def pair(g):
    return jnp.stack([g, 3 * g])


HALVES = {
    "power": lambda g: g**1 / 2,
    "cumsum": lambda g: jnp.cumsum(pair(g), 0)[1] / 8,
    "reversed": lambda g: pair(g)[::-1][0] / 6,
    "pad": lambda g: jnp.pad(g[None], ((2, 1), (0, 0))).sum(0) / 2,
    "tile": lambda g: jnp.tile(g, (4, 1)).sum(0) / 8,
    "multiply": lambda g: pair(g).at[0].multiply(0.5)[0],
    "subtract": lambda g: pair(g).at[1].subtract(g)[1] / 4,
    "device_put": lambda g: jax.device_put(g) / 2,
    "solve": lambda g: jnp.linalg.solve(jnp.array([[2.0, 0.0], [2.0, 4.0]]), pair(g))[1],
    "scan": lambda g: lax.scan(lambda s, x: (s + x, s + x), 0 * g, pair(g))[1][1] / 8,
    "map": lambda g: lax.map(lambda x: x / 6, pair(g))[1],
    "column": lambda g: g.reshape(-1, 1).ravel() / 2,
    "loop": lambda g: lax.fori_loop(0, 2, lambda _, x: x * 0.5**0.5, g),
}


@pytest.mark.parametrize("half", HALVES.values(), ids=HALVES)
def test_spellings_of_half_a_gradient(half):
    run = read(exact(lambda w, oracle: w - half(oracle.grad(w))))
    assert run.answer == pytest.approx([1, -0.5, -0.5, 0], rel=1e-12)


def test_gradients_under_vmap_and_through_the_value():
    def step(w, oracle):
        return (
            w - jax.vmap(oracle.grad)(jnp.stack([w, w])).sum(0) / 8 - jax.grad(oracle.value)(w) / 4
        )

    assert read(exact(step)).answer == pytest.approx([1, -0.5, -0.5, 0])


def test_a_moving_average_is_momentum():
    ema = optax.chain(optax.ema(0.9, debias=False), optax.scale(-5.0))
    expected = [1, -0.5 * (1 + 0.9), -0.5, 0]
    assert read(jc.gd(ema, output="last")).answer == pytest.approx(expected, rel=1e-12)


def by_gradient(change):
    return exact(lambda w, oracle: w - change(oracle.grad(w), oracle))


def shuffled(g, _):
    return lax.reshape(jnp.stack([g, 0 * g]), (2, g.size), (1, 0))[1]


def through_a_reference(g, _):
    return jax.new_ref(g)[...]


def by_name(w, oracle):
    def leaf(path, x, g):
        return x - (0.0 if "bias" in jax.tree_util.keystr(path) else 1.0) * g

    return jax.tree.map_with_path(leaf, w, oracle.grad(w))


REFUSED = {
    "the parameter dimensions": by_gradient(shuffled),
    "how many weights": by_gradient(lambda g, _: (3 if g.size == 100 else 1) * g),
    "asks how many": by_gradient(lambda g, _: {(7,): 3}.get(g.shape, 1) * g),
    "other steps when the weights are a matrix": by_gradient(lambda g, _: g.ndim * g),
    "a single number": by_gradient(lambda g, _: g if g.ndim else 2 * g),
    "when the weights are a matrix": jc.gd(optax.chain(optax.centralize(), optax.sgd(1.0))),
    "names of the weights": exact(by_name),
    "mixes coordinates": by_gradient(lambda g, _: jnp.cumsum(g)),
    "tells them apart": by_gradient(lambda g, _: g[::-1]),
    "problem.minimiser": by_gradient(lambda g, o: g if o.problem.minimiser is None else 2 * g),
    "oracle.drawn": by_gradient(lambda g, oracle: g if oracle.drawn is None else 2 * g),
    "side effect": by_gradient(through_a_reference),
    "test_reading.py.*uses the value": exact(lambda w, o: w - o.value(w) * o.grad(w)),
    "not a fixed combination": by_gradient(lambda g, _: g + 1e-20),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_not_positively_known_ends_the_proof(cause):
    with pytest.raises(Obstacle, match=cause):
        vouched(REFUSED[cause])


def test_w0_is_the_start_only_where_there_is_no_domain():
    anchored = exact(lambda w, oracle: oracle.project(oracle.problem.w0 - oracle.grad(w)))
    assert read(anchored).answer.tolist() == [1, 0, -1, 0]
    with pytest.raises(Obstacle, match=r"read problem\.start"):
        read(anchored, family=INSIDE)


def test_a_proximal_step_that_is_kept_unprojected_is_not_its_projection():
    family = jc.ProblemClass(B=1.0, beta=1.0, constrained=True, penalty=True)
    lazy = exact(lambda z, oracle: oracle.prox(z - oracle.grad(oracle.project(z)), 1.0))
    with pytest.raises(Obstacle, match="may only be projected"):
        read(lazy, family=family)
    eager = exact(lambda w, oracle: oracle.project(oracle.prox(w - oracle.grad(w), 1.0)))
    assert len(vouched(eager, family=family).proximal_steps) == 2


@pytest.mark.slow
def test_a_float_counter_is_measured_as_it_runs(key):
    def step(state, oracle):
        w, progress = state
        progress += 0.1
        return w - jnp.where(progress > 0.5, 0.1, 1.0) * oracle.grad(w), progress

    method = jc.method(lambda w: (w, 0.0), step, lambda state: state[0], batch=None)
    worst = jc.worst_case(method, SMOOTH, steps=5, key=key)
    assert [worst.lower, worst.upper] == pytest.approx([1 / 22] * 2, rel=1e-4)


def test_a_method_for_vectors_only_says_so():
    assert vouched(by_gradient(lambda g, _: jnp.ones(2) @ pair(g) / 4)).for_vectors


def dropping(share, length):
    def step(w, oracle):
        return w - jnp.where(oracle.t / length(oracle) < share, 1.0, 0.1) * oracle.grad(w)

    return exact(step)


@pytest.mark.parametrize("length", [lambda oracle: oracle.horizon, lambda oracle: 10])
def test_thresholds_fall_where_they_do_in_a_compiled_run(length):
    shares = [k / 10 for k in range(1, 10)]

    @jax.jit
    def sizes(t, horizon):
        oracle = jc.Oracle(None, t, horizon)
        return jnp.array([jnp.where(t / length(oracle) < share, 1.0, 0.1) for share in shares])

    expected = np.array([sizes(np.int32(t), np.int32(10)) for t in range(1, 11)])
    for share, column in zip(shares, expected.T, strict=True):
        assert -read(dropping(share, length), 10).answer[1:-1] == pytest.approx(column)


@pytest.mark.parametrize("family", [SMOOTH, INSIDE])
def test_a_misreading_is_caught_by_the_real_run(family, monkeypatch):
    method = exact(lambda w, oracle: oracle.project(w - (oracle.t / 4) * oracle.grad(w)))
    assert vouched(method, 3, family).kinds
    monkeypatch.setitem(arithmetic._ELEMENTWISE, "sub", lambda a, b: a - 0.99 * b)
    with pytest.raises(Obstacle, match="as it really runs"):
        vouched(method, 3, family)


def test_an_instance_that_beats_the_proof_withdraws_it(key, monkeypatch):
    monkeypatch.setattr(jc.Proof, "check", lambda proof: 0.0999)
    worst = jc.worst_case(jc.gd(1.0, output="last"), SMOOTH, steps=2, key=key)
    assert worst.proof is None and worst.upper == np.inf
    assert worst.lower == pytest.approx(0.1, rel=1e-4)


def test_a_run_is_refused_by_its_size(key):
    def step(w, oracle):
        ahead = oracle.project(w - oracle.grad(w) / jnp.sqrt(oracle.t))
        return oracle.project(w - oracle.grad(ahead))

    with pytest.raises(ValueError, match="at most 520 unknown vectors"):
        jc.worst_case(exact(step), INSIDE, steps=140, key=key)
    with pytest.raises(ValueError, match="at most 6,000 rows"):
        jc.worst_case(
            jc.sgd(jc.schedules.power(1.0)), jc.ProblemClass(B=1.0, rho=1.0), steps=80, key=key
        )


def test_ctrl_c_ends_a_solve(key, monkeypatch):
    import clarabel

    class Endless:
        def __init__(self, *problem):
            pass

        def set_termination_callback(self, callback):
            self.should_stop = callback

        def solve(self):
            os.kill(os.getpid(), signal.SIGINT)
            while not self.should_stop(None):
                time.sleep(0.01)
            stopped.set()

    stopped = threading.Event()
    monkeypatch.setattr(clarabel, "DefaultSolver", Endless)
    monkeypatch.setattr("jaxconvex.worstcase.sdp.solving.follow_path", lambda *_: None)
    study = Study(Subject.on(SMOOTH, jc.gd(1.0), 2), SMOOTH, jc.quantities.excess_risk, key)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            study.linear.proof()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert stopped.wait(60)


def test_a_reference_inside_a_step_runs_and_a_shared_one_is_refused(key):
    problem = jc.Problem(lambda w: w @ w / 2, None, np.ones(1), optimum=0.0)
    own = by_gradient(lambda g, oracle: through_a_reference(g, oracle) / 2)
    claim = jc.Bound("mine", lambda c, T: 0.1, own, kind="always")
    assert jc.verify(claim, problem, steps=1, key=key).verdict == "violated"
    shared = jax.new_ref(jnp.ones(()))
    with pytest.raises(TypeError, match=r"closes over a jax\.new_ref"):
        jc.learn(problem, by_gradient(lambda g, _: shared[...] * g), steps=1)


def class_with(condition):
    return jc.ProblemClass(B=1.0, beta=1.0, conditions=[condition])


def test_a_square_may_have_a_float_for_its_exponent():
    plain = class_with(lambda p, q, star: p.g @ p.g)
    assert class_with(lambda p, q, star: jnp.sum(p.g**2.0)) == plain
    assert class_with(lambda p, q, star: jnp.linalg.norm(p.g) ** 2.0) == plain
    with pytest.raises(ValueError, match="not linear"):
        class_with(lambda p, q, star: jnp.linalg.norm(p.g) ** 2.5)
    with pytest.raises(Obstacle, match="not a fixed combination"):
        vouched(by_gradient(lambda g, _: g**2.0))


def test_a_condition_written_as_a_comparison_is_told_what_to_return():
    with pytest.raises(TypeError, match="a - b for a >= b"):
        class_with(lambda p, q, star: p.g @ p.g >= p.f - star.f)


def test_a_condition_that_no_problem_meets_is_refused():
    """Every claim would hold on an empty class."""
    with pytest.raises(ValueError, match="fails where p and q are the minimiser"):
        class_with(lambda p, q, star: p.g @ p.g - 1)
    assert class_with(lambda p, q, star: 1 - p.g @ p.g).conditions
