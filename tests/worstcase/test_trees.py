"""A run is read as it really goes: its coins, its rows, its iterates and its best point."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import random

import jaxconvex as jc
from jaxconvex.claims.paths import LeastGradient
from jaxconvex.worstcase.classes.metrics import DistanceSquared, LeastGradientSquared
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.tracing.subject import Subject

pytestmark = pytest.mark.usefixtures("quick_compile")

SMOOTH = jc.ProblemClass(B=1.0, beta=1.0)
THREE = jc.ProblemClass(B=1.0, beta=1.0, n=3, sigma_star=0.0)


def read(method, family=SMOOTH, steps=1, metric=None):
    subject = Subject.on(family, method, steps, metric=metric or DistanceSquared())
    return subject.read(family, noisy=False).run


def chance_of_a_step(toss, family=SMOOTH, batch=None):
    def step(w, oracle):
        return w - jnp.where(toss(oracle), 1.0, 0.0) * oracle.full_grad(w)

    run = read(jc.method(lambda w: w, step, batch=batch), family)
    return float(sum(ending.chance for ending in run.endings if ending.answers[0][1:].any()))


def two_halves(first, second):
    return lambda oracle: random.bernoulli(first(oracle)) & random.bernoulli(second(oracle))


@pytest.mark.parametrize(
    ("toss", "chance"),
    [
        (lambda o: random.bernoulli(o.key, 0.3), 0.3),
        (lambda o: random.bernoulli(o.key, 1e-10), 2**-23),
        (lambda o: random.bernoulli(o.key, 2**-30, mode="high"), 2**-30),
        (lambda o: random.bernoulli(o.key, np.array(0.001, jnp.bfloat16)), 2**-7),
        (lambda o: random.randint(o.key, (), 0.0, 4.5) == 3, 1 / 4),
        (two_halves(lambda o: o.key, lambda o: o.key), 1 / 2),
        (two_halves(lambda o: random.split(o.key)[0], lambda o: random.split(o.key)[1]), 1 / 4),
    ],
)
def test_a_coin_has_the_chance_that_it_really_has(toss, chance):
    assert chance_of_a_step(toss) == pytest.approx(chance, rel=1e-12, abs=0)


def test_a_rare_coin_falls_whenever_its_uniform_number_is_0(key):
    heads = random.bernoulli(key, np.array(1e-10, jnp.bfloat16), (2**14,))
    assert heads.mean() == pytest.approx(2**-7, rel=0.3)


@pytest.mark.parametrize(
    "toss",
    [
        lambda o: random.bernoulli(o.key) & (random.randint(o.key, (), 0, 2) == 0),
        two_halves(lambda o: random.split(o.key)[0], lambda o: random.fold_in(o.key, 0)),
        two_halves(lambda o: o.key, lambda o: random.fold_in(o.key, 0)),
        lambda o: random.bernoulli(o._replace(t=0 * o.t).key),
    ],
)
def test_coins_that_may_share_a_key_get_no_proof(toss):
    with pytest.raises(Obstacle, match="key"):
        chance_of_a_step(toss)


def test_a_row_may_serve_as_a_coin():
    chance = chance_of_a_step(lambda o: o.rows.sum() == 2, THREE, batch=1)
    assert chance == pytest.approx(1 / 3)


def test_the_point_of_least_loss_is_not_the_best_with_a_penalty():
    def step(w, oracle):
        near, far = (oracle.prox(w - size * oracle.grad(w), size) for size in (0.1, 1.0))
        return jnp.where(oracle.value(near) <= oracle.value(far), near, far)

    with pytest.raises(Obstacle, match="without the penalty"):
        read(jc.method(lambda w: w, step, batch=None), jc.ProblemClass(B=1, beta=1, penalty=True))


FIRST_GRADIENTS = {
    "of the problem": lambda w, oracle: oracle.problem.value_and_grad(oracle.problem.start)[1],
    "in a checkpoint": lambda w, oracle: jax.checkpoint(oracle.full_grad)(w),
    "by the row": lambda w, oracle: oracle.full_grad(
        w + oracle.rows[0] * (oracle.problem.start - w) / 2
    ),
}


@pytest.mark.parametrize("first", FIRST_GRADIENTS.values(), ids=FIRST_GRADIENTS)
def test_a_class_and_a_problem_follow_the_same_iterates(first):
    def step(w, oracle):
        return w - oracle.full_grad(w - first(w, oracle) / 4) / 2

    method = jc.method(lambda w: w, step, order="cyclic")
    run = read(method, THREE, metric=LeastGradientSquared())
    vectors = np.eye(1, len(run.kinds))[0]
    for query in run.queries:  # Each loss is w^2 / 2.
        vectors[query.gradient] = query.point @ vectors
    (ending,) = run.endings
    expected = min((iterate @ vectors) ** 2 for iterate in ending.iterates)
    problem = jc.Problem(lambda w, z: (w - z) ** 2 / 2, np.zeros(3), 1.0)
    assert jc.learn(problem, LeastGradient(method), steps=1).state.method.tally == pytest.approx(
        expected
    )
