"""Subgradients of convex functions, however they are spelt.

Where convexity follows by composition, a rule for each kink is enough. Elsewhere the rules are used
until a tie is met, and then the tie is broken along a fixed direction.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jaxconvex.analysis import calls, evaluator, one_sided
from jaxconvex.analysis.survey import Survey, survey
from jaxconvex.core import arguments
from jaxconvex.core.control import rarely, rereading, standard_modes
from jaxconvex.core.derivatives import nonzero, partial_jvp
from jaxconvex.core.precision import epsilon
from jaxconvex.core.sums import with_short_sums
from jaxconvex.core.trees import PyTree, flat, generic, ravel
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.sets import ConvexSet, Whole

_BACKWARDS = 2.0**-10
"""By what share of the way inward a point must be able to move outward, to count as inside."""

_JUMP = 2.0**-10
"""By what share of the value a piece may differ from the function through rounding."""

_ULPS = 64
"""By how many roundings a value must fall under a tangent to refute it."""


def subgradient(f: Callable[..., Any]) -> Callable[..., PyTree]:
    """Like `jax.grad(f)`, but right at the kinks of a convex function in plain `jax.numpy`.

    A subgradient of f at w is a vector g with ``f(u) >= f(w) + <g, u - w>`` for every u. The parts
    of f need not be convex: kinks may cancel, and branches may meet.

    Args:
        f: A function ``f(w, *args, **kwargs)`` that returns one number. The argument w is an array
            or a pytree.

    Returns:
        A function of the same arguments, whose result is shaped like w.

    Examples:
        >>> def identity(w):
        ...     return jax.nn.relu(w) - jax.nn.relu(-w)
        >>> float(jax.grad(identity)(0.0)), float(jc.subgradient(identity)(0.0))
        (0.0, 1.0)
        >>> jc.subgradient(jnp.linalg.norm)(jnp.zeros(2)).tolist()
        [0.0, 0.0]
    """

    @functools.wraps(f, updated=())
    def slope(w: PyTree, *args: Any, **kwargs: Any) -> PyTree:
        return value_and_subgradient(lambda w: f(w, *args, **kwargs), w)[1]

    return slope


def value_and_subgradient(
    f: Callable[[PyTree], Array],
    w: PyTree,
    *,
    found: Survey | None = None,
    domain: ConvexSet | None = None,
    by_reading: bool = False,
    rereads: bool = False,
) -> tuple[Array, PyTree]:
    """f(w), and a subgradient. Where there is none, as for -sqrt(w) at 0, it is not finite.

    Args:
        found: The survey of f, or of the function of which f is a mean.
        domain: Where f is convex. On its edge, ties are broken inward.
        by_reading: Whether to ignore the author's own derivatives, wherever a proof allows that.
        rereads: Whether f gathers a few rows, which its derivative may as well gather again.
    """
    leaves, structure = jax.tree.flatten(w)
    program = _traced(f, w)
    found = found or survey(program, range(len(leaves)))
    if by_reading and found.custom_rule and found.is_readable:
        program = calls.with_bodies(program, calls.is_foreign_rule)

    def differentiated(leaves: list[Array]) -> tuple[Array, list[Array]]:
        return _differentiated(program, leaves, found, domain or Whole(), rereads=rereads)

    value, grads = with_short_sums(differentiated, like=program)(leaves)
    return value, jax.tree.unflatten(structure, grads)


def with_subgradient(
    f: Callable[[PyTree], Array], w: PyTree, *, found: Survey, domain: ConvexSet
) -> Array:
    """f(w), such that its derivative in w is the one that `value_and_subgradient` gives."""
    program, leaves = _traced(f, w), jax.tree.leaves(w)
    if not found.has_loose_ties:
        return evaluator.evaluate(program, *leaves)[0]

    def closed(data: list[Any]) -> core.ClosedJaxpr:
        return core.ClosedJaxpr(program.jaxpr, data)

    @jax.custom_jvp
    def value_of(leaves: list[Array], data: list[Any], domain: ConvexSet) -> Array:
        return evaluator.evaluate(closed(data), *leaves)[0]

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        leaves, data, domain = primals
        _, grads = _differentiated(closed(data), leaves, found, domain)
        of_w, of_rest = nonzero(tangents[0]), nonzero(tangents[1])
        in_w = sum(jnp.sum(grads[i] * dx) for i, dx in of_w.items())

        def of_data(data: list[Any]) -> Array:
            return evaluator.evaluate(closed(data), *leaves)[0]

        value, in_data = partial_jvp(of_data, data, of_rest)
        return value_of(*primals), (in_w + in_data).astype(value.dtype)

    value_of.defjvp(rule, symbolic_zeros=True)
    return value_of(leaves, list(program.consts), domain)


def _traced(f: Callable[[PyTree], Array], w: PyTree) -> core.ClosedJaxpr:
    def scalar(w: PyTree) -> Array:
        value = f(w)
        arguments.one_number("f", value)
        return value

    with jax.disable_jit(False):  # `hypot` is known by its call of `jit`.
        return jax.make_jaxpr(scalar)(w)


def _differentiated(
    program: core.ClosedJaxpr,
    leaves: list[Array],
    found: Survey,
    domain: ConvexSet,
    *,
    rereads: bool = False,
) -> tuple[Array, list[Array]]:
    def by_rules(leaves: list[Array]) -> tuple[Array, Array | None]:
        if not found.has_loose_ties:
            return evaluator.evaluate(program, *leaves)[0], None
        (value,), tied = evaluator.evaluate_with_ties(program, *leaves)
        return value, tied

    function = rereading(by_rules) if rereads else by_rules
    (value, tied), plain = jax.value_and_grad(function, has_aux=True)(leaves)
    if tied is None:
        return value, plain

    @standard_modes()
    def at_a_tie() -> list[Array]:
        return _mean_of_sides(program, leaves, domain, value, otherwise=plain)

    if arguments.is_traced(tied):
        return value, rarely(tied, at_a_tie, lambda: plain)
    return value, at_a_tie() if tied else plain


def _mean_of_sides(
    program: core.ClosedJaxpr,
    leaves: list[Array],
    domain: ConvexSet,
    value: Array,
    *,
    otherwise: list[Array],
) -> list[Array]:
    """The mean gradient of the pieces on two opposite sides, of those that are usable.

    One is not if it lies off the domain, or if the function jumps there or is NaN, as it may be
    past a guard. The gradients nearby are taken instead if neither is usable, if a value nearby
    refutes the result, or if a tie is seen to outlast the first derivative.
    """
    x, restore = ravel(lax.stop_gradient(leaves))
    domain = lax.stop_gradient(domain)
    inward = domain.inward(x)
    eps = epsilon(x)
    can_go_outward = domain.is_whole_space or domain.contains(x - _BACKWARDS * inward)
    is_inside = jnp.array([True, can_go_outward])
    signs = jnp.array([1, -1], x.dtype)
    scaled = jnp.maximum(1, l2_norm(x) / l2_norm(inward)) * inward
    near_way = _short_way(x, inward, domain, can_go_outward, otherwise=eps**0.5 * scaled)
    close_way = _ULPS * eps * scaled

    def on_side(sign: Array) -> tuple[Array, Array]:
        along = restore(sign * inward)
        piece, grads = jax.value_and_grad(one_sided.evaluate, 1)(program, leaves, along)
        return jnp.abs(piece - value), flat(grads)

    def by_rules(move: Array) -> Array:
        return evaluator.evaluate(program, *restore(flat(leaves) + move))[0]

    jumps, grads = lax.map(on_side, signs)
    is_answer = jnp.isinf(grads).any(1)  # That says that there is no subgradient.
    is_answer |= ~jnp.isnan(grads).any(1)
    usable = is_inside & is_answer & jnp.isfinite(jumps)
    least_jump = jnp.min(jumps, where=usable, initial=jnp.inf)
    usable &= jumps <= least_jump + _JUMP * jnp.abs(value)
    grad = jnp.where(usable.any(), _mean(grads, usable), flat(otherwise))

    moves = jnp.stack([near_way, -near_way, close_way, -close_way])
    values, slopes = lax.map(jax.value_and_grad(by_rules), moves)
    near = _Sides(moves[:2], values[:2] - value, slopes[:2])
    close = _Sides(moves[2:], values[2:] - value, slopes[2:])
    is_seen = is_inside & jnp.isfinite(near.rises) & jnp.isfinite(near.grads).all(1)

    def rounding(grad: Array) -> Array:
        return _ULPS * eps * (jnp.abs(value) + jnp.abs(grad) @ (jnp.abs(x) + jnp.abs(near_way)))

    is_refuted = jnp.any(is_seen & (near.moves @ grad - near.rises > rounding(grad)))
    is_steep = jnp.any(is_seen & _is_steep(near, rounding(near.grads)))
    has_no_side = ~usable.any() & jnp.isfinite(value) & ~is_steep
    tie_lasts = _tie_lasts(grads, close, near, usable, rounding(grad))
    is_replaced = is_seen.any() & (has_no_side | is_refuted | tie_lasts)
    grad = jnp.where(is_replaced, _mean(near.grads, is_seen), grad)
    return restore(grad.astype(x.dtype))


class _Sides(NamedTuple):
    """Two opposite moves from a tie, how much f rises along each, and its gradients there."""

    moves: Array
    rises: Array
    grads: Array

    @property
    def gaps(self) -> Array:
        """How far each tangent passes under the value at the tie."""
        return jnp.sum(self.grads * self.moves, 1) - self.rises


def _is_steep(near: _Sides, rounding: Array) -> Array:
    """Whether f falls much faster at first than further on, as it does with no subgradient."""
    terms = near.grads * near.moves
    return (terms.sum(1) < 0) & (near.gaps > rounding + jnp.abs(terms).sum(1) / 32)


def _tie_lasts(grads: Array, close: _Sides, near: _Sides, usable: Array, rounding: Array) -> Array:
    """Whether the mean of the pieces' gradients changes at once, and then hardly at all.

    It does so past another kink very close by too, but the tangents from there leave a gap.
    """
    at_once = jnp.abs(_mean(close.grads - grads, usable))
    later = jnp.abs(_mean(near.grads - close.grads, usable))
    noise = _ULPS * epsilon(grads) * jnp.max(jnp.abs(grads), where=usable[:, None], initial=0)
    is_other_kink = usable & (close.gaps > rounding + _JUMP * (jnp.abs(close.moves) @ at_once))
    return jnp.any(at_once > 4 * later + noise) & ~is_other_kink.any()


def _short_way(
    x: Array, inward: Array, domain: ConvexSet, both_ways: Array | bool, *, otherwise: Array
) -> Array:
    """A move inward by about sqrt(eps) of each entry's own size, if the domain allows that."""
    least_size = jnp.minimum(1, 2 * jnp.max(jnp.abs(inward), initial=0))
    sizes = jnp.maximum(jnp.abs(x), least_size)
    shares = (3 + generic(x, 1)) / 4
    way = epsilon(x) ** 0.5 * jnp.sign(inward) * shares * sizes
    if domain.is_whole_space:
        return way
    fits = domain.contains(x + way) & jnp.where(both_ways, domain.contains(x - way), True)
    return jnp.where(fits, way, otherwise)


def _mean(rows: Array, counted: Array) -> Array:
    kept = jnp.where(counted[:, None], rows, 0)
    return jnp.sum(kept, 0) / jnp.maximum(counted.sum(), 1)
