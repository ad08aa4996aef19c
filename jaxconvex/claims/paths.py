"""Methods that keep a tally along another method's path, in constant memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxconvex.core.jaxprs import INLINED, Term, bind, walk
from jaxconvex.core.precision import as_written
from jaxconvex.core.randomness import IN_LOSS
from jaxconvex.core.struct import static
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.methods.averages import Mean
from jaxconvex.methods.base import Method
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.wrappers import Wrapper
from jaxconvex.problems.draws import Drawn

_QUERY = "jaxconvex_query"


class _MarkingQueries(Oracle):
    """Marks the points that it is asked about, and answers with zeros."""

    def _ask(self, w: PyTree, drawn: Drawn | None) -> tuple[Array, PyTree]:
        x, restore = ravel(w)
        zero = 0 * checkpoint_name(x, _QUERY)
        return zero.sum(), restore(zero)

    def grads(self, w: PyTree) -> PyTree:
        self._ask(w, None)  # Some sources take their rows in a loop, which would hide the mark.
        return super().grads(w)


def iterate(method: Method, state: PyTree, oracle: Oracle) -> PyTree:
    """The first point at which the step `oracle.t` asks for a gradient, whatever the state holds.

    Nothing after that question is needed, so the compiler drops the rest of the step.
    """
    if oracle.drawn is None and method.sampling:
        # These are the step's own rows, so they are no further noise of the method's.
        with jax.named_scope(IN_LOSS):
            seed = jax.random.key(0) if oracle.seed is None else oracle.seed
            batches = oracle.problem.draw(method.sampling, seed, jnp.reshape(oracle.t - 1, 1))
        oracle = oracle._replace(drawn=jax.tree.map(lambda a: a[0], batches))
    program = jax.make_jaxpr(lambda: method.step(state, _MarkingQueries(**vars(oracle))))()
    queries = []

    def apply(eqn: Any, inputs: tuple[Term, ...]) -> list[Any]:
        if eqn.primitive.name == "name" and eqn.params["name"] == _QUERY:
            queries.append(inputs[0].value)
        return bind(eqn, [x.value for x in inputs])

    walk(program, [], apply, INLINED)
    if not queries:
        raise ValueError(
            "this quantity follows the points at which a step asks the oracle for a gradient, but "
            "this step asks for none outside its own loops and branches"
        )
    return ravel(oracle.problem.w0)[1](queries[0])


class Tallied(NamedTuple):
    """The inner method's state, and what has been seen of its path."""

    inner: PyTree
    tally: PyTree


class _Tallying(Wrapper):
    def inner_state(self, state: Tallied) -> PyTree:
        return state.inner


class LeastGradient(_Tallying):
    """Its tally is the least squared norm of the risk's gradient at the iterates so far."""

    def init(self, w: PyTree, oracle: Oracle) -> Tallied:
        state = self.inner.init(w, oracle)
        return Tallied(state, self._at_next_iterate(state, oracle))

    def step(self, state: Tallied, oracle: Oracle) -> Tallied:
        inner = self.inner.step(state.inner, oracle)
        return Tallied(inner, jnp.minimum(state.tally, self._at_next_iterate(inner, oracle)))

    def _at_next_iterate(self, state: PyTree, oracle: Oracle) -> Array:
        w = iterate(self.inner, state, oracle._replace(t=oracle.t + 1, drawn=None))
        return jnp.sum(flat(oracle.full_grad(w)) ** 2)


class MeanLoss(_Tallying):
    """Its tally is the mean loss of each iterate on the rows that its step was then given."""

    def init(self, w: PyTree, oracle: Oracle) -> Tallied:
        state = self.inner.init(w, oracle)
        zero = jnp.zeros((), flat(w).dtype)
        return Tallied(state, Mean.of(zero))

    def step(self, state: Tallied, oracle: Oracle) -> Tallied:
        loss = oracle.value(iterate(self.inner, state.inner, oracle))
        tally = state.tally.including(loss.astype(state.tally.value.dtype), oracle.t)
        return Tallied(self.inner.step(state.inner, oracle), tally)


class Attacked(_Tallying):
    """Each step's example comes from an adversary that sees the iterate. Its tally holds them."""

    adversary: Callable[[PyTree, Array], PyTree] = static()
    steps: int = static()
    has_own_code = True

    def init(self, w: PyTree, oracle: Oracle) -> Tallied:
        def room_for_all(z: jax.ShapeDtypeStruct) -> Array:
            return jnp.zeros((self.steps, *z.shape), z.dtype)

        like = jax.eval_shape(lambda: self._example(w, oracle.t))
        examples = jax.tree.map(room_for_all, like)
        return Tallied(self.inner.init(w, oracle), examples)

    def step(self, state: Tallied, oracle: Oracle) -> Tallied:
        def noted(kept: Array, new: Array) -> Array:
            return kept.at[oracle.t - 1].set(new)

        problem = oracle.problem
        w = iterate(self.inner, state.inner, oracle)
        z = self._example(w, oracle.t)
        one_row = jax.tree.map(lambda a: a[None], z)
        source = problem.source.with_rows(one_row, problem.w0)
        drawn = Drawn(jnp.zeros(1, jnp.int32))
        facing = oracle._replace(problem=problem._replace(source=source), drawn=drawn)
        examples = jax.tree.map(noted, state.tally, z)
        return Tallied(self.inner.step(state.inner, facing), examples)

    def _example(self, w: PyTree, t: Array) -> PyTree:
        return jax.tree.map(jnp.asarray, as_written(self.adversary)(w, t))
