"""The worst case as a JAX scalar, whose derivative comes from the weights of its proof."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxconvex.claims import quantities
from jaxconvex.claims.quantities import Quantity
from jaxconvex.core import arguments
from jaxconvex.core.compiling import on_host
from jaxconvex.core.reach import Snapshot
from jaxconvex.methods.base import Method
from jaxconvex.methods.custom import as_method
from jaxconvex.running.preparing import check_length
from jaxconvex.verdicts.study import MOST_STEPS, checked_family, study_of
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import metric_for
from jaxconvex.worstcase.combinations import Obstacle
from jaxconvex.worstcase.tracing.recording import TooLarge
from jaxconvex.worstcase.value_function import (
    NoDerivative,
    ValueFunction,
    is_floating,
    numbers_of,
)

_KEPT = 16
"""How many forms of method are kept as they were traced."""


def worst_value(
    method: Any, family: ProblemClass, *, steps: int, quantity: Quantity = quantities.excess_risk
) -> Array:
    """The worst case as a JAX scalar, for `jit`, `grad` and `vmap` over a method's parameters.

    It is the solver's figure, with no exact check and no instance: `worst_case` gives those. The
    derivative needs no further solve. Where two instances tie, it lies between their two. New
    parameters trace and compile nothing. A global or a closure that has changed is traced again.

    Parameters at which the method can have no proof raise a `ValueError` that says why. Under `jit`
    or `vmap`, JAX passes that on as an error of its own.

    Args:
        method: Its parameters are the `params` of a `jc.method`, or its step sizes.
        family: The class.
        steps: The horizon.
        quantity: As for `worst_case`.

    >>> def worst(step):
    ...     family = jc.ProblemClass(B=1.0, beta=1.0)
    ...     return jc.worst_value(jc.gd(step, output="last"), family, steps=2)
    >>> round(float(worst(1.0)), 5), round(float(jax.grad(worst)(1.0)), 5)
    (0.1, -0.08)
    """
    checked_family(family)
    method = as_method(method, draws=family.bounds_noise)
    function = value_function_of(method, family, checked_horizon(steps), quantity)
    if not arguments.is_traced(method):
        return jnp.asarray(_Solve(function, jax.enable_x64.value).at(numbers_of(method))[0])
    leaves = filter(is_floating, jax.tree.leaves(method))
    return _worst_value(function, *(jnp.asarray(leaf, float) for leaf in leaves))


def checked_horizon(steps: Any) -> int:
    """One at which a program is solved, since no rate stands in for a value."""
    steps = arguments.count("steps", steps)
    if steps > MOST_STEPS:
        raise TooLarge(f"a worst case is solved for at most {MOST_STEPS} steps, got {steps:,}")
    return steps


def value_function_of(
    method: Method, family: ProblemClass, steps: int, quantity: Quantity, *, afresh: bool = False
) -> ValueFunction:
    """That of every method which differs from this one in its floating numbers alone.

    Args:
        afresh: Whether to trace the user's code even if nothing that it reads is seen to change.
    """
    metric_for(quantity)
    check_length(method, steps)
    leaves, structure = jax.tree.flatten(method)
    forms = tuple(map(_form, leaves))
    kept = _kept(structure, forms, family, steps, quantity, jax.enable_x64.value)
    if afresh or not (kept and kept[0].snapshot.is_current):
        blank = jax.tree.unflatten(structure, map(_blank, forms))
        function = _traced(blank, family, steps, quantity)
        kept[:] = [_Traced(function, Snapshot(blank, quantity.definition))]
    return kept[0].function


class _Traced(NamedTuple):
    """With what the user's code could reach once it had been traced."""

    function: ValueFunction
    snapshot: Snapshot


@functools.lru_cache(maxsize=_KEPT)
def _kept(*form: Hashable) -> list[_Traced]:
    """The place for the latest trace of this form."""
    return []


_Form = tuple[tuple[int, ...], tuple[Any, ...] | None]
"""A leaf's shape, and its entries unless they are floating."""


def _form(leaf: Any) -> _Form:
    if not isinstance(leaf, Array | np.ndarray | np.generic | int | float | complex):
        raise TypeError(f"a method's parameters must be numbers or arrays, got {leaf!r}")
    if is_floating(leaf):
        return np.shape(leaf), None
    if arguments.is_traced(leaf) or arguments.is_key(leaf):
        raise TypeError("only floating parameters can be traced: pass whole numbers as they are")
    return np.shape(leaf), tuple(np.ravel(leaf).tolist())


def _blank(form: _Form) -> np.ndarray:
    shape, whole = form
    return np.ones(shape) if whole is None else np.reshape(whole, shape)


def _traced(method: Method, family: ProblemClass, steps: int, quantity: Quantity) -> ValueFunction:
    with on_host():
        study = study_of(method, family, steps, jax.random.key(0), quantity)
        try:
            if study.reason:
                raise Obstacle(study.reason)
            study.subject.trace(family)
        except Obstacle as obstacle:
            raise _refusal(obstacle) from None
    return ValueFunction(study.linear)


def _refusal(obstacle: Obstacle) -> ValueError:
    what = "derivative" if isinstance(obstacle, NoDerivative) else "value"
    is_closed_over = "a traced value" in str(obstacle)
    advice = ": pass what varies as the params of a jc.method" if is_closed_over else ""
    return ValueError(f"the worst case has no {what} here, since {obstacle}{advice}")


@dataclasses.dataclass(frozen=True)
class _Solve:
    """The work on the host. Equal ones share a compiled program.

    Attributes:
        is_wide: Whether the caller is in 64-bit mode, as the thread that calls back may not be.
        places: Those of the numbers in which a derivative is wanted.
    """

    function: ValueFunction
    is_wide: bool
    places: tuple[int, ...] = ()

    def at(self, numbers: np.ndarray) -> np.ndarray:
        """The value, and then each derivative, in the caller's precision."""
        try:
            with jax.enable_x64(self.is_wide), on_host():
                if self.places:
                    found = np.append(*self.function.value_and_slope(numbers, list(self.places)))
                else:
                    found = np.array([self.function.value(numbers)])
        except Obstacle as obstacle:
            raise _refusal(obstacle) from None
        return found if self.is_wide else _in_float32(found)

    def traced(self, leaves: tuple[Array, ...]) -> Array:
        """The same of JAX's arrays. A callback would narrow float64, so bits are passed."""
        numbers = jnp.concatenate([leaf.ravel() for leaf in leaves])
        if not arguments.is_traced(numbers):
            return jnp.asarray(self.at(np.asarray(numbers, float)), numbers.dtype)
        bits = lax.bitcast_convert_type(numbers, jnp.uint8)
        shape = jax.ShapeDtypeStruct((1 + len(self.places), bits.shape[-1]), jnp.uint8)
        found = jax.pure_callback(self, shape, bits, vmap_method="broadcast_all")
        return lax.bitcast_convert_type(found, numbers.dtype)

    def __call__(self, bits: Any) -> np.ndarray:
        dtype = np.float64 if self.is_wide else np.float32
        numbers = np.array(bits, order="C").view(dtype)[..., 0].astype(float)
        found = np.array([self.at(one) for one in numbers.reshape(-1, numbers.shape[-1])], dtype)
        return found.reshape(*numbers.shape[:-1], 1 + len(self.places), 1).view(np.uint8)


def _in_float32(found: np.ndarray) -> np.ndarray:
    """Refuses what would become infinite, and a value that would become 0."""
    value, limits = found[0], np.finfo(np.float32)
    if np.abs(found).max() > limits.max or 0 < abs(value) < limits.tiny:
        raise ValueError(
            f"float32 cannot hold the worst case, {value:.4g}, or its derivative: use other units, "
            "or jax.enable_x64()"
        )
    return found.astype(np.float32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _worst_value(function: ValueFunction, *leaves: Array) -> Array:
    return _Solve(function, leaves[0].dtype == np.float64).traced(leaves)[0]


@functools.partial(_worst_value.defjvp, symbolic_zeros=True)
def _worst_value_jvp(function: ValueFunction, leaves: Any, tangents: Any) -> tuple[Array, Array]:
    is_moved = [not isinstance(tangent, SymbolicZero) for tangent in tangents]
    places = np.flatnonzero(np.repeat(is_moved, [leaf.size for leaf in leaves]))
    moves = [tangent.ravel() for tangent, moved in zip(tangents, is_moved, strict=True) if moved]
    solve = _Solve(function, leaves[0].dtype == np.float64, tuple(places.tolist()))
    found = solve.traced(tuple(map(_only_once, leaves)))
    return found[0], jnp.sum(found[1:] * jnp.concatenate(moves))


@jax.custom_jvp
def _only_once(leaf: Array) -> Array:
    return leaf


@_only_once.defjvp
def _no_second_derivative(primals: Any, tangents: Any) -> Any:
    raise TypeError("worst_value has a first derivative, but no second one")
