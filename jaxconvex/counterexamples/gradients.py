"""Searches for a point which shows that a claimed gradient or subgradient is wrong."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxconvex import analysis
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat
from jaxconvex.counterexamples.search import (
    Finding,
    FlatFunction,
    Points,
    Sides,
    search,
)
from jaxconvex.counterexamples.space import Probe, Space, unit_or
from jaxconvex.maths.kinks import direction, l2_norm
from jaxconvex.maths.sets import ConvexSet


def subgradient(
    f: Callable[[PyTree], ArrayLike],
    v: PyTree,
    w: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
) -> Finding:
    """Seek a point which shows that v is not a subgradient of f at w.

    A witness is a point u at which f lies below the tangent::

        f(u) < f(w) + <v, u - w>

    Args:
        f: From a point to a number.
        v: The claimed subgradient, shaped like w.
        w: The point at which it is claimed, and the centre of the search.
        key: Fixes the search.
        domain: A set that holds w, and that every point stays in.
        tries: The most points to judge.

    Returns:
        A finding whose witness has ``u``, and the two sides, ``value`` and ``tangent``.

    Example:
        >>> jc.checks.subgradient(jnp.abs, 0.5, 0.0, key=jax.random.key(0), tries=20)
        none found in 20 tries
    """
    space = Space(w, domain)
    w = arguments.arrays("w", w, floating=True)
    if not space.domain.contains(w):
        raise ValueError("w must lie in the domain")
    x = flat(w)
    slope = _flat_like("v", arguments.arrays("v", v), w)

    def propose(f: FlatFunction, probe: Probe) -> Points:
        def descend(k: Array, u: Array) -> Array:
            """A subgradient step on f less the tangent."""
            downhill = unit_or(slope - analysis.subgradient(f)(u), otherwise=probe.direction)
            return space.project(u + probe.length / (k + 1) * downhill)

        return {"u": lax.fori_loop(0, probe.iterations, descend, space.point(probe))}

    def inequality(f: FlatFunction, u: Array) -> Sides:
        tangent = f(x) + jnp.sum(slope * (u - x))
        value = f(u)
        return Sides(left=tangent, right=value, shown={"value": value, "tangent": tangent})

    return search(
        f,
        space,
        propose=propose,
        inequality=inequality,
        reason="not a subgradient",
        key=key,
        tries=tries,
    )


def gradient(
    f: Callable[[PyTree], ArrayLike],
    grad: Callable[[PyTree], PyTree],
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
) -> Finding:
    """Seek a segment on which a claimed gradient disagrees with finite differences.

    The segment from a to b is cut into 12 unequal pieces. A piece from p to q has the misfit::

        (f(q) - f(p) - <(grad(p) + grad(q)) / 2, q - p>) / norm(q - p)

    Truncation errors differ between the pieces, and a kink spoils only one. So the segment is a
    witness if the size of the mean misfit is over 4 times the misfits' range. It is also one if
    grad(a) holds a NaN while f(a) is finite.

    Args:
        f: From a point to a number. It is not differentiated.
        grad: From a point to the claimed gradient there.
        w0: An array or pytree that gives the shape of the points and the centre of the search.
        key: Fixes the search.
        domain: A set that every point stays in.
        tries: The most segments to judge.

    Returns:
        A finding whose witness has ``a``, ``b``, ``grad(a)``, and the ``claimed`` and ``measured``
        slopes along the segment.

    Example:
        >>> jc.checks.gradient(jnp.sin, jnp.cos, 0.0, key=jax.random.key(0), tries=20)
        none found in 20 tries
    """
    space = Space(w0, domain)
    knots = (np.geomspace(1, 5, 13) - 1) / 4  # From 0 to 1.

    def claimed_gradient(x: Array) -> Array:
        w = space.restore(x)
        return _flat_like("the gradient", grad(w), w)

    def propose(_: FlatFunction, probe: Probe) -> Points:
        a = space.point(probe)
        b = space.project(a + probe.length * probe.direction)
        return {"a": a, "b": b, "grad(a)": claimed_gradient(a)}

    def inequality(f: FlatFunction, a: Array, b: Array, **at_a: Array) -> Sides:
        t = knots.astype(a.dtype)
        points = a + t[:, None] * (b - a)
        slopes = jax.vmap(claimed_gradient)(points) @ direction(b - a)
        claimed = (slopes[1:] + slopes[:-1]) / 2
        values = jax.vmap(f)(points)
        measured = jnp.diff(values) / np.diff(t) / l2_norm(b - a)
        misfit = measured - claimed
        wrongly_nan = jnp.isnan(at_a["grad(a)"]).any() & jnp.isfinite(f(a))
        return Sides(
            left=jnp.where(wrongly_nan, 1, jnp.abs(misfit.mean())),
            right=jnp.where(wrongly_nan, 0, 4 * jnp.ptp(misfit)),
            shown={"claimed": claimed.mean(), "measured": measured.mean()},
        )

    return search(
        f,
        space,
        propose=propose,
        inequality=inequality,
        reason="not the gradient",
        key=key,
        tries=tries,
    )


def _flat_like(name: str, v: PyTree, w: PyTree) -> Array:
    """`v` as a flat vector, if it is shaped like `w`."""
    got = jax.tree.map(jnp.shape, v)
    wanted = jax.tree.map(jnp.shape, w)
    if got != wanted:
        raise ValueError(f"{name} has shape {got}, but w has {wanted}")
    return flat(v).astype(flat(w).dtype)
