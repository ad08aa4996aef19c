"""Searches for a counterexample to a hypothesis. Each returns a `Finding`.

A violation counts only if rounding cannot explain it. The functions that are checked must work
under `jax.jit` and `jax.vmap`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxconvex import analysis
from jaxconvex.analysis.roundoff import ULPS, roundoff
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat, select
from jaxconvex.counterexamples.moments import unbiased, variance
from jaxconvex.counterexamples.search import (
    SLACK,
    Draw,
    Finding,
    FlatFunction,
    Points,
    Sides,
    none_found,
    search,
)
from jaxconvex.counterexamples.space import Probe, Space
from jaxconvex.maths.kinks import direction, l2_norm
from jaxconvex.maths.sets import ConvexSet

__all__ = [
    "Finding",
    "above_zero_one",
    "convex",
    "convex_set",
    "gradient",
    "lipschitz",
    "robbins_monro",
    "smooth",
    "subgradient",
    "unbiased",
    "variance",
]

Segment = tuple[Array, Array]

_MEMBERS_KEPT = 32
"""How many of the latest members of a region `convex_set` pairs a new one with."""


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
        at_a, at_midpoint, at_b = jax.vmap(f)(jnp.stack([a, (a + b) / 2, b]))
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
            return probe.length * _unit(slope, otherwise=probe.direction)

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
            at_a, at_middle, at_b = jax.vmap(analysis.subgradient(f))(jnp.stack([a, middle, b]))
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
            downhill = _unit(slope - analysis.subgradient(f)(u), otherwise=probe.direction)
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
        measured = jnp.diff(jax.vmap(f)(points)) / np.diff(t) / l2_norm(b - a)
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


def convex_set(
    region: ConvexSet | Callable[[PyTree], ArrayLike], w0: PyTree, *, key: Array, tries: int = 1000
) -> Finding:
    """Seek two points which show that a set is not convex.

    A witness is a pair a, b with::

        a and b in the region, but (a + b) / 2 not in it

    Args:
        region: A set, or a function from a point to whether it is a member.
        w0: A member, which gives the shape of the points and the centre of the search.
        key: Fixes the search.
        tries: The most pairs to judge.

    Returns:
        A finding whose witness has ``a`` and ``b``.

    Example:
        >>> jc.checks.convex_set(lambda w: w @ w <= 1, np.zeros(2), key=jax.random.key(0), tries=20)
        none found in 20 tries
    """
    contains: Callable[[PyTree], ArrayLike]
    if isinstance(region, ConvexSet):
        space = Space(w0, region)
        contains = region.contains
    else:
        space = Space(w0)
        contains = region

    def inside(x: Array) -> Array:
        answer = jnp.asarray(contains(space.restore(x)))
        if answer.shape or answer.dtype != bool:
            raise TypeError(f"region must return one boolean, got {jax.typeof(answer)}")
        return answer

    def is_witness(a: Array, b: Array) -> Array:
        """1 or 0 as a float, so that `roundoff` can tell whether rounding would change it."""
        return (inside(a) & inside(b) & ~inside((a + b) / 2)).astype(a.dtype)

    def bisect(_: Array, segment: Segment) -> Segment:
        member, outsider = segment
        middle = (member + outsider) / 2
        return select(inside(middle), (middle, outsider), (member, middle))

    @jax.jit
    def attempt(origin: Array, partner: Array, probe: Probe) -> tuple[Array, Array]:
        """A new member, at the end of a step or near where it leaves, and the pair's verdict."""
        far_end = space.project(origin + probe.length * probe.direction)
        near_boundary, _ = lax.fori_loop(0, probe.halvings, bisect, (origin, far_end))
        member = jnp.where(inside(far_end), far_end, near_boundary)
        return member, is_witness(member, partner)

    if not inside(space.start):
        raise ValueError("w0 must be a member of the region")
    rounding_matters = roundoff(is_witness)
    members = [space.start] * _MEMBERS_KEPT
    for i, probe in enumerate(space.probes(key, tries), start=1):
        origin = members[-1] if i % 4 else space.start
        b = members[probe.iterations % _MEMBERS_KEPT]
        a, found = attempt(origin, b, probe)
        if found and not rounding_matters(a, b):
            witness = {"a": space.restore(a), "b": space.restore(b)}
            reason = "the midpoint of two members is outside"
            return Finding(found=True, witness=witness, tries=i, reason=reason)
        members = [*members[1:], a]
    return none_found(i)


def above_zero_one(loss: Callable[[Array, Array], ArrayLike]) -> Finding:
    """Seek a score and a label at which a surrogate loss is below the zero-one loss.

    A witness, from a fixed grid of scores and the labels y = -1 and +1, has a loss of NaN or::

        loss(score, y) < (1 if y * score <= 0 else 0)

    Args:
        loss: From a score and a label to a number.

    Returns:
        A finding whose witness has the ``score``, ``y`` and the ``loss`` there.

    Example:
        >>> jc.checks.above_zero_one(jc.losses.logistic)
        not above the zero-one loss: score = 0., y = 1., loss = 0.693147
    """
    sizes = np.concatenate([[0], np.geomspace(1e-6, 1e6, 121), np.linspace(0.01, 10, 1000)])
    score_grid, label_grid = np.meshgrid(np.concatenate([sizes, -sizes]), [1.0, -1.0])
    scores = jnp.asarray(score_grid.ravel())
    labels = jnp.asarray(label_grid.ravel())

    values = np.asarray(jax.vmap(loss)(scores, labels))
    if values.shape != scores.shape:
        raise TypeError(f"loss must return one number for one score, got shape {values.shape[1:]}")
    zero_one = np.asarray(labels * scores <= 0)
    worst = np.argmax(zero_one - values.astype(float))  # The first NaN, if there is one.
    rounding = ULPS * jnp.finfo(scores.dtype).eps
    if values[worst] >= zero_one[worst] - rounding:
        return none_found(scores.size)

    witness = {
        "score": float(scores[worst]),
        "y": float(labels[worst]),
        "loss": float(values[worst]),
    }
    reason = "not above the zero-one loss"
    return Finding(found=True, witness=witness, tries=scores.size, reason=reason)


def robbins_monro(power: float) -> Finding:
    """Decide whether the step sizes c / t^power meet the conditions of Robbins and Monro.

    The steps must have an infinite sum, and their squares a finite one. That is so exactly when::

        1/2 < power <= 1

    Args:
        power: How fast the steps shrink.

    Returns:
        A finding whose reason names the condition that fails, if one does.

    Example:
        >>> jc.checks.robbins_monro(0.5)
        the sum of the squared steps diverges: power = 0.5
    """
    power = arguments.number("power", power)
    if 0.5 < power <= 1:
        reason = f"none exists: 1/2 < {power:g} <= 1"
        return Finding(found=False, witness=None, tries=1, reason=reason)
    if power > 1:
        reason = "the sum of the steps converges"
    else:
        reason = "the sum of the squared steps diverges"
    return Finding(found=True, witness={"power": power}, tries=1, reason=reason)


def _flat_like(name: str, v: PyTree, w: PyTree) -> Array:
    """`v` as a flat vector, if it is shaped like `w`."""
    got = jax.tree.map(jnp.shape, v)
    wanted = jax.tree.map(jnp.shape, w)
    if got != wanted:
        raise ValueError(f"{name} has shape {got}, but w has {wanted}")
    return flat(v).astype(flat(w).dtype)


def _unit(v: Array, *, otherwise: ArrayLike) -> Array:
    """The direction of `v`, if it has one."""
    has_direction = jnp.isfinite(v).all() & v.any()
    return jnp.where(has_direction, direction(v), otherwise).astype(v.dtype)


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
        return _unit(image, otherwise=v), largest

    v, _ = lax.fori_loop(0, probe.iterations, iterate, (probe.direction, jnp.zeros((), x.dtype)))
    return v
