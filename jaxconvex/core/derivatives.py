"""Derivatives in some of a function's arguments, as custom rules need them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

T = TypeVar("T")


def substituted(values: Sequence[Any], others: Mapping[int, Any]) -> list[Any]:
    """The values, with others at some positions."""
    return [others.get(i, value) for i, value in enumerate(values)]


def nonzero(tangents: Sequence[Any]) -> dict[int, Array]:
    """The tangents that JAX does not know to be 0, by position."""
    return {i: dx for i, dx in enumerate(tangents) if not isinstance(dx, SymbolicZero)}


def partial_jvp(
    f: Callable[[list[Any]], T], values: Sequence[Any], tangents: dict[int, Array]
) -> tuple[T, T]:
    """`jax.jvp` of `f(values)`, in those of the values that have a tangent."""
    at = {i: values[i] for i in tangents}
    return jax.jvp(lambda moved: f(substituted(values, moved)), (at,), (tangents,))


def differentiated_as(plain: Callable[..., T], fast: Callable[..., T]) -> Callable[..., T]:
    """`fast`, with the derivatives of `plain`. Neither may close over a traced value."""

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[T, T]:
        leaves, structure = jax.tree.flatten(primals)

        def of_leaves(leaves: list[Any]) -> T:
            return plain(*jax.tree.unflatten(structure, leaves))

        return partial_jvp(of_leaves, leaves, nonzero(jax.tree.leaves(tangents)))

    result = jax.custom_jvp(lambda *arguments: fast(*arguments))
    result.defjvp(rule, symbolic_zeros=True)
    return result
