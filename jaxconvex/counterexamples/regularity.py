"""Searches for two points which show that a function is not convex, Lipschitz or smooth."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxconvex import analysis
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, select
from jaxconvex.counterexamples.search import (
    SLACK,
    Draw,
    Finding,
    FlatFunction,
    Points,
    Sides,
    search,
)
from jaxconvex.counterexamples.space import Probe, Segment, Space, unit_or
from jaxconvex.maths.kinks import l2_norm
from jaxconvex.maths.sets import ConvexSet


def convex(
    f: Callable[..., ArrayLike],
    w0: PyTree,
    *,
    key: Array,
    strength: float = 0.0,
    domain: ConvexSet | None = None,
    tries: int = 1000,
    draw: Draw | None = None,
) -> Finding:
    """Seek two points which show that a function is not convex, or not strongly convex.

    A witness is a pair a, b with::

        f((a + b) / 2) > (f(a) + f(b)) / 2 - strength / 8 * norm(a - b)^2

    Args:
        f: From a point to a number. With ``draw``, it is called as ``f(w, z)``.
        w0: An array or pytree that gives the shape of the points and the centre of the search.
        key: Fixes the search.
        strength: The claimed constant of strong convexity, or 0 for plain convexity.
        domain: A set that every point stays in.
        tries: The most pairs to judge.
        draw: From a key to an example z. Each try draws its own, and a witness includes it.

    Returns:
        A finding whose witness has ``a``, ``b``, and the two sides, ``midpoint`` and ``allowed``.

    Example:
        >>> jc.checks.convex(jnp.abs, 0.0, key=jax.random.key(0), tries=20)
        none found in 20 tries
    """
    space = Space(w0, domain)
    strength = arguments.positive("strength", strength, or_zero=True)

    def propose(f: FlatFunction, probe: Probe) -> Points:
        x = space.point(probe)
        step = probe.length * _extreme_curvature(f, space, x, probe, least=True)
        return {"a": space.project(x - step), "b": space.project(x + step)}

    def inequality(f: FlatFunction, a: Array, b: Array) -> Sides:
        points = jnp.stack([a, (a + b) / 2, b])
        at_a, at_midpoint, at_b = jax.vmap(f)(points)
        distance = l2_norm(a - b)
        allowed = (at_a + at_b) / 2 - strength / SLACK / 8 * distance * distance
        shown = {"midpoint": at_midpoint, "allowed": allowed}
        return Sides(left=at_midpoint, right=allowed, shown=shown)

    return search(
        f,
        space,
        propose=propose,
        inequality=inequality,
        reason=f"not {strength:g}-strongly convex" if strength else "not convex",
        key=key,
        tries=tries,
        draw=draw,
    )


def lipschitz(
    f: Callable[..., ArrayLike],
    constant: float,
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
    draw: Draw | None = None,
) -> Finding:
    """Seek two points between which a function is steeper than its Lipschitz constant allows.

    A witness is a pair a, b with::

        abs(f(a) - f(b)) > constant * norm(a - b)

    Args:
        f: From a point to a number. With ``draw``, it is called as ``f(w, z)``.
        constant: The claimed Lipschitz constant.
        w0: An array or pytree that gives the shape of the points and the centre of the search.
        key: Fixes the search.
        domain: A set that every point stays in.
        tries: The most pairs to judge.
        draw: From a key to an example z. Each try draws its own, and a witness includes it.

    Returns:
        A finding whose witness has ``a``, ``b`` and the ``slope`` between them.

    Example:
        >>> jc.checks.lipschitz(jnp.sin, 1.0, 0.0, key=jax.random.key(0), tries=20)
        none found in 20 tries
    """
    space = Space(w0, domain)
    constant = arguments.positive("constant", constant, or_zero=True)

    def propose(f: FlatFunction, probe: Probe) -> Points:
        def uphill(x: Array) -> Array:
            slope = analysis.subgradient(f)(x)
            return probe.length * unit_or(slope, otherwise=probe.direction)

        def climb(_: Array, x: Array) -> Array:
            return space.project(x + uphill(x))

        # A convex function only gets steeper uphill.
        a = lax.fori_loop(0, probe.iterations, climb, space.point(probe))
        b = space.project(a - uphill(a) / 2**probe.halvings)
        return {"a": a, "b": b}

    def inequality(f: FlatFunction, a: Array, b: Array) -> Sides:
        slope = _difference_quotient(f, a, b)
        return Sides(left=slope, right=jnp.asarray(constant * SLACK), shown={"slope": slope})

    return search(
        f,
        space,
        propose=propose,
        inequality=inequality,
        reason=f"not {constant:g}-Lipschitz",
        key=key,
        tries=tries,
        draw=draw,
    )


def smooth(
    f: Callable[..., ArrayLike],
    constant: float,
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
    draw: Draw | None = None,
) -> Finding:
    """Seek two points between which a gradient changes faster than smoothness allows.

    A witness is a pair a, b with::

        norm(grad f(a) - grad f(b)) > constant * norm(a - b)

    Args:
        f: From a point to a number. With ``draw``, it is called as ``f(w, z)``.
        constant: The claimed Lipschitz constant of the gradient.
        w0: An array or pytree that gives the shape of the points and the centre of the search.
        key: Fixes the search.
        domain: A set that every point stays in.
        tries: The most pairs to judge.
        draw: From a key to an example z. Each try draws its own, and a witness includes it.

    Returns:
        A finding whose witness has ``a``, ``b`` and the ``curvature`` between them.

    Example:
        >>> finding = jc.checks.smooth(jnp.square, 1.0, 0.0, key=jax.random.key(0), tries=20)
        >>> round(finding.witness["curvature"], 3)
        2.0
    """
    space = Space(w0, domain)
    constant = arguments.positive("constant", constant, or_zero=True)

    def propose(f: FlatFunction, probe: Probe) -> Points:
        def more_curved_half(_: Array, segment: Segment) -> Segment:
            a, b = segment
            middle = (a + b) / 2
            points = jnp.stack([a, middle, b])
            at_a, at_middle, at_b = jax.vmap(analysis.subgradient(f))(points)
            first_curves_more = l2_norm(at_middle - at_a) >= l2_norm(at_b - at_middle)
            return select(first_curves_more, (a, middle), (middle, b))

        x = space.point(probe)
        step = probe.length * _extreme_curvature(f, space, x, probe, least=False)
        segment = (space.project(x - step), space.project(x + step))
        a, b = lax.fori_loop(0, probe.halvings, more_curved_half, segment)
        return {"a": a, "b": b}

    def inequality(f: FlatFunction, a: Array, b: Array) -> Sides:
        curvature = _difference_quotient(analysis.subgradient(f), a, b)
        allowed = jnp.asarray(constant * SLACK)
        return Sides(left=curvature, right=allowed, shown={"curvature": curvature})

    return search(
        f,
        space,
        propose=propose,
        inequality=inequality,
        reason=f"not {constant:g}-smooth",
        key=key,
        tries=tries,
        draw=draw,
    )


def _difference_quotient(g: FlatFunction, a: Array, b: Array) -> Array:
    """norm(g(a) - g(b)) / norm(a - b), or 0 where a = b."""
    at_a, at_b = jax.vmap(g)(jnp.stack([a, b]))
    distance = l2_norm(a - b)
    return l2_norm(at_a - at_b) / jnp.where(distance == 0, jnp.inf, distance)


def _extreme_curvature(
    f: FlatFunction, space: Space, x: Array, probe: Probe, *, least: bool
) -> Array:
    """A direction in which f curves least or most: power iteration on gradient differences.

    In many dimensions a random direction sees only the average curvature.
    """
    grad = analysis.subgradient(f)
    at_x = grad(x)

    def iterate(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        v, largest = state
        change = grad(space.project(x + probe.length * v)) - at_x  # About length * Hessian @ v.
        largest = jnp.maximum(largest, l2_norm(change))
        # Subtracting the eigenvalues from the largest makes the least one dominate.
        image = largest * v - change if least else change
        return unit_or(image, otherwise=v), largest

    start = probe.direction, jnp.zeros((), x.dtype)
    v, _ = lax.fori_loop(0, probe.iterations, iterate, start)
    return v
