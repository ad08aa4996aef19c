"""An optax optimiser as the update of a gradient method."""

import functools
import inspect
import sys
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxconvex.core import arguments
from jaxconvex.core.deferred import optax
from jaxconvex.core.devices import target
from jaxconvex.core.precision import as_stepped
from jaxconvex.core.traced import type_of
from jaxconvex.core.trees import PyTree, entries
from jaxconvex.methods.oracle import Oracle

Optimiser: TypeAlias = "optax.GradientTransformation"


def as_optimiser(given: Any) -> "Optimiser | None":
    """The optimiser that `given` is, if it is one."""
    if "optax" not in sys.modules:  # Then nothing is one, and the import is spared.
        return None
    if isinstance(given, optax.MultiSteps):
        return given.gradient_transformation()
    return given if isinstance(given, optax.GradientTransformation) else None


def name_of(optimiser: Optimiser) -> str:
    """What made it, as far as its functions tell. Any chain is called "chain"."""
    return f"<optax {getattr(optimiser.update, '__qualname__', 'optimiser').partition('.')[0]}>"


def init(optimiser: Optimiser, w: PyTree, oracle: Oracle) -> PyTree:
    """Its first state. In a seeded run, each key in it is replaced by a stream of the trial's."""
    state = as_stepped(optimiser.init)(w)
    if _parts(state, optax.LookaheadState):
        raise ValueError(
            "optax.lookahead keeps two sets of parameters, so it cannot be a step: write it with "
            "jaxconvex.method"
        )
    if oracle.seed is None:
        return state
    leaves, structure = jax.tree.flatten(state)
    for i, leaf in enumerate(leaves):
        if arguments.is_key(leaf):
            own_seed = jax.random.key_data(leaf).ravel()[-1]
            stream = jax.random.fold_in(jax.random.fold_in(oracle.key, i), own_seed)
            leaves[i] = jax.random.split(stream, leaf.shape)
    return jax.tree.unflatten(structure, leaves)


def update(
    optimiser: Optimiser,
    state: PyTree,
    w: PyTree,
    asked: tuple[Array, PyTree],
    oracle: Oracle,
) -> tuple[PyTree, PyTree]:
    """The next parameters and state, given the value and subgradient at `w`.

    An optimiser that aggregates a gradient for each example, as DP-SGD does, is given those.
    """
    value, grad = asked
    leaves, structure = jax.tree.flatten((state, w))
    aggregates = _aggregates(optimiser, structure, tuple(map(type_of, leaves)))
    given = oracle.grads(w) if aggregates else grad
    if target().in_lanes and entries(state) >= 2 * entries(w):
        given = lax.optimization_barrier(given)  # Otherwise each moment computes it again.

    @as_stepped
    def apply(state: PyTree, w: PyTree, given: PyTree, asked: Any, oracle: Oracle) -> Any:
        value, grad = asked
        extras = {"value": value, "grad": grad, "value_fn": oracle.value}
        if "grad_fn" in inspect.signature(optimiser.update).parameters:
            extras["grad_fn"] = lambda w, _: oracle.grad(w)
        change, state = _with_those_it_takes(optimiser, (given, state, w), extras)
        if _shapes(change) != _shapes(w):
            raise ValueError(
                f"{name_of(optimiser)} returned an update of shape {_shapes(change)}, but w has "
                f"shape {_shapes(w)}"
            )
        return optax.apply_updates(w, change), state

    return apply(state, w, given, (value, grad), oracle)


def _with_those_it_takes(optimiser: Optimiser, args: Any, extras: dict[str, Any]) -> Any:
    """Its update. Some, such as SAM's, raise at a keyword that they have no use for."""
    try:
        return optax.with_extra_args_support(optimiser).update(*args, **extras)
    except TypeError as error:
        unwanted = [
            name for name in extras if f"unexpected keyword argument {name!r}" in str(error)
        ]
        if not unwanted:
            raise
    others = {name: extra for name, extra in extras.items() if name not in unwanted}
    return _with_those_it_takes(optimiser, args, others)


def _shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(jnp.shape, tree)


@functools.lru_cache(maxsize=16)
def _aggregates(optimiser: Optimiser, structure: Any, leaves: tuple[Any, ...]) -> bool:
    """Whether it turns gradients with a leading axis of examples into one update."""

    @as_stepped
    def update_from_three(state: PyTree, w: PyTree) -> PyTree:
        grads = jax.tree.map(lambda x: jnp.stack([x, x, x]), w)
        return optimiser.update(grads, state, w)[0]

    state, w = jax.tree.unflatten(structure, leaves)
    try:
        return _shapes(jax.eval_shape(update_from_three, state, w)) == _shapes(w)
    except Exception:  # Most optimisers cannot take them, and each fails in its own way.
        return False


def evaluation_point(state: PyTree, w: PyTree) -> PyTree | None:
    """The point that a schedule-free optimiser is judged at. It trains at another."""
    if state is None:
        return None
    found = _parts(state, optax.contrib.ScheduleFreeState)
    return optax.contrib.schedule_free_eval_params(found[0], w) if found else None


def _parts(state: PyTree, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]
