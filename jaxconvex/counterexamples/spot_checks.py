"""A problem's losses and slopes at random points, against which its declarations are tested."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.analysis import value_and_subgradient
from jaxconvex.analysis.roundoff import allowance
from jaxconvex.core.compiling import compiled
from jaxconvex.core.deferred import optax
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import PyTree, flat, ravel, select
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.tangents import has_false_slopes
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import RISK_DRAWS


@compiled
def risks_and_losses(problem: Problem, key: Array) -> tuple[Array, Array]:
    """At each of a few points, a sampler's declared risk and the losses of fresh draws."""
    drawn = problem.draw(Sampling(batch=RISK_DRAWS), key, jnp.arange(4))

    def at(w: PyTree) -> tuple[Array, Array]:
        def losses(items: PyTree) -> Array:
            return problem.source.each(lambda z: problem.pointwise(w, z), items)

        return problem.mean_loss(w), lax.map(losses, drawn.items).ravel()

    keys = jax.random.split(key, 4)
    points = jax.vmap(lambda key: _point(problem, key))(keys)
    return lax.map(at, points)


@compiled
def refutes_slopes(problem: Problem) -> Array:
    """Whether values of the risk around the start refute one of its tangents."""
    start = flat(problem.start)
    far = 10 * (1 + jnp.linalg.norm(start))
    reach = jnp.where(problem.radius < jnp.inf, problem.radius, far)
    return has_false_slopes(problem, start, reach)


@compiled
def breaks_a_tangent(problem: Problem, suspects: Array | None, key: Array) -> Array:
    """Whether the loss of some example is found below one of its own tangents."""

    def one(key: Array) -> Array:
        for_z, for_w, for_u, for_share = jax.random.split(key, 4)
        z = draw_example(problem, suspects, for_z)
        w, restore = ravel(_point(problem, for_w))
        at_start = jax.random.bernoulli(for_z, 1 / 8)
        w = jnp.where(at_start, flat(problem.start), w)
        share = 2 ** jax.random.uniform(for_share, (), w.dtype, minval=-6, maxval=0)
        other = flat(_point(problem, for_u))
        move = share * (other - w)

        def loss(x: Array) -> Array:
            return problem.pointwise(restore(x), z)

        value, grad = value_and_subgradient(loss, w, domain=problem.domain)
        terms = jnp.abs(value) + jnp.abs(grad) @ jnp.abs(move)
        rounding = epsilon(w) ** 0.5 * terms
        rounding += allowance(loss, w)
        rounding += allowance(loss, w + move)
        tangent = value + grad @ move
        return tangent - loss(w + move) > rounding

    return lax.map(one, jax.random.split(key, 256)).any()


@compiled
def losses_at_random(problem: Problem, suspects: Array | None, key: Array) -> Array:
    """A thousand losses, each at its own point and example."""

    def one(key: Array) -> Array:
        for_z, for_w = jax.random.split(key)
        w = _point(problem, for_w)
        return problem.pointwise(w, draw_example(problem, suspects, for_z))

    at_once = None if problem.source.is_guarded else 50
    return lax.map(one, jax.random.split(key, 1000), batch_size=at_once)


@compiled
def gradient_moments(problem: Problem, w: PyTree) -> tuple[Array, Array]:
    """Over all rows, the norm of the mean subgradient at `w`, and the variance about that mean."""
    oracle = Oracle(problem, t=jnp.int32(0), horizon=jnp.int32(0))
    mean = flat(oracle.full_grad(w))

    def squared_deviation(row: Array) -> Array:
        grad = flat(oracle.row_grad(w, row))
        return jnp.sum((grad - mean) ** 2)

    return jnp.linalg.norm(mean), problem.average(lax.map(squared_deviation, oracle.rows))


@compiled
def noise_at_random(problem: Problem, key: Array) -> tuple[Array, Array]:
    """`gradient_moments` at the start and at random points."""

    def at(i: Array) -> tuple[Array, Array]:
        w = select(i == 0, problem.start, _point(problem, jax.random.fold_in(key, i)))
        return gradient_moments(problem, w)

    return lax.map(at, jnp.arange(64))


def drawn_gradient(problem: Problem, w: PyTree, key: Array) -> PyTree:
    """A subgradient of the loss on one fresh example, as a method would be given it."""
    batches = problem.draw(Sampling(), key, jnp.zeros(1, int))
    return problem.value_and_grad(w, jax.tree.map(lambda a: a[0], batches))[1]


@compiled
def suspect_rows(problem: Problem, key: Array) -> Array | None:
    """The rows whose losses are most extreme in height, slope and bend along a few chords."""
    if not problem.size:
        return None

    def along(key: Array) -> Array:
        a, b = (_point(problem, k) for k in jax.random.split(key))
        points = jax.tree.map(_ends_and_middle, a, b)
        first, middle, last = lax.map(lambda w: problem.losses(w), points)
        slope = last - first
        bend = first + last - 2 * middle
        signs = jnp.stack([first, slope, bend])
        if problem.weights is not None:
            signs = jnp.where(problem.weights > 0, signs, jnp.nan)
        return jnp.nanargmax(jnp.concatenate([signs, -signs]), 1)

    return lax.map(along, jax.random.split(key, 8)).ravel()


def draw_example(problem: Problem, suspects: Array | None, key: Array) -> PyTree:
    """Half the time a suspect, since chance alone would miss one bad row among thousands."""
    if suspects is None:
        return problem.draw_one(key)
    for_row, for_choice = jax.random.split(key)
    drawn = problem.draw(Sampling(), for_row, jnp.zeros(1, int))
    usual = drawn.items[0, 0]
    blanks = jnp.full_like(suspects, -1)
    choice = jax.random.choice(for_choice, jnp.append(suspects, blanks))
    return problem.example(jnp.where(choice < 0, usual, choice))


def _point(problem: Problem, key: Array) -> PyTree:
    """A point of the domain, at a random scale."""
    for_size, for_w = jax.random.split(key)
    size = 10 ** jax.random.uniform(for_size, minval=-2, maxval=2)
    noise = optax.tree.random_like(for_w, problem.w0)

    def scattered(start: Array, noise: Array) -> Array:
        return (start + size * noise).astype(start.dtype)

    return problem.domain.project(jax.tree.map(scattered, problem.w0, noise))


def _ends_and_middle(a: Array, b: Array) -> Array:
    return jnp.stack([a, (a + b) / 2, b])
