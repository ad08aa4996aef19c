"""Searches for a counterexample to a hypothesis. Each returns a `Finding`.

`w0` gives the structure and precision of the points and the centre of the search. Points stay
inside `domain`. With `draw`, a function from a key to an example z, `f` is called as `f(w, z)`
and each try draws its own z.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxconvex import analysis
from jaxconvex.analysis.roundoff import ULPS, roundoff
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat, select
from jaxconvex.counterexamples.moments import unbiased, variance
from jaxconvex.counterexamples.search import (
    SLACK,
    Finding,
    Move,
    Objective,
    Space,
    none_found,
    search,
)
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

Draw = Callable[[Array], PyTree]
Sides = tuple[Array, Array, dict[str, Array]]


def convex(
    f: Callable[..., Any],
    w0: PyTree,
    *,
    key: Array,
    strength: float = 0.0,
    domain: ConvexSet | None = None,
    tries: int = 1000,
    draw: Draw | None = None,
) -> Finding:
    """Seek a, b with f((a + b)/2) > (f(a) + f(b))/2 - strength/8 norm(a - b)^2.

    >>> convex(jnp.abs, 0.0, key=jax.random.key(0))
    none found in 1,000 tries
    """
    space, strength = Space(w0, domain), arguments.positive("strength", strength, or_zero=True)

    def pick(f: Objective, move: Move) -> dict[str, Array]:
        x = space.point(move)
        step = move.length * _extreme_curvature(f, space, x, move, least=True)
        return {"a": space.place(x - step), "b": space.place(x + step)}

    def judge(f: Objective, a: Array, b: Array) -> Sides:
        at_a, middle, at_b = jax.vmap(f)(jnp.stack([a, (a + b) / 2, b]))
        allowed = (at_a + at_b) / 2 - strength / SLACK / 8 * l2_norm(a - b) * l2_norm(a - b)
        return middle, allowed, {"midpoint": middle, "allowed": allowed}

    reason = f"not {strength:g}-strongly convex" if strength else "not convex"
    return search(reason, pick, judge, f, space, key, tries, draw)


def lipschitz(
    f: Callable[..., Any],
    constant: float,
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
    draw: Draw | None = None,
) -> Finding:
    """Seek a, b with |f(a) - f(b)| > constant norm(a - b)."""
    space, constant = Space(w0, domain), arguments.positive("constant", constant, or_zero=True)

    def pick(f: Objective, move: Move) -> dict[str, Array]:
        def uphill(x: Array) -> Array:
            return move.length * _unit(analysis.subgradient(f)(x), move.way)

        # A convex function only gets steeper uphill.
        a = lax.fori_loop(
            0, move.rounds, lambda _, x: space.place(x + uphill(x)), space.point(move)
        )
        return {"a": a, "b": space.place(a - uphill(a) / 2**move.halvings)}

    def judge(f: Objective, a: Array, b: Array) -> Sides:
        slope = _rate(f, a, b)
        return slope, jnp.asarray(constant * SLACK), {"slope": slope}

    return search(f"not {constant:g}-Lipschitz", pick, judge, f, space, key, tries, draw)


def smooth(
    f: Callable[..., Any],
    constant: float,
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
    draw: Draw | None = None,
) -> Finding:
    """Seek a, b with norm(grad f(a) - grad f(b)) > constant norm(a - b)."""
    space, constant = Space(w0, domain), arguments.positive("constant", constant, or_zero=True)

    def pick(f: Objective, move: Move) -> dict[str, Array]:
        def sharper_half(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            a, middle, b = points = jnp.stack([ends[0], (ends[0] + ends[1]) / 2, ends[1]])
            first, second = map(
                l2_norm, jnp.diff(jax.vmap(analysis.subgradient(f))(points), axis=0)
            )
            return select(first >= second, (a, middle), (middle, b))

        x = space.point(move)
        step = move.length * _extreme_curvature(f, space, x, move, least=False)
        ends = space.place(x - step), space.place(x + step)
        a, b = lax.fori_loop(0, move.halvings, sharper_half, ends)
        return {"a": a, "b": b}

    def judge(f: Objective, a: Array, b: Array) -> Sides:
        curvature = _rate(analysis.subgradient(f), a, b)
        return curvature, jnp.asarray(constant * SLACK), {"curvature": curvature}

    return search(f"not {constant:g}-smooth", pick, judge, f, space, key, tries, draw)


def subgradient(
    f: Callable[[PyTree], Any],
    v: PyTree,
    w: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
) -> Finding:
    """Seek u with f(u) < f(w) + <v, u - w>, which shows that v is no subgradient at w."""
    space, w = Space(w, domain), arguments.arrays("w", w, floating=True)
    if not space.domain.contains(w):
        raise ValueError("w must lie in the domain")
    x, slope = flat(w), _like("v", arguments.arrays("v", v), w)

    def pick(f: Objective, move: Move) -> dict[str, Array]:
        def deepen(k: Array, u: Array) -> Array:
            way = _unit(slope - analysis.subgradient(f)(u), move.way)
            return space.place(u + move.length / (k + 1) * way)

        return {"u": lax.fori_loop(0, move.rounds, deepen, space.point(move))}

    def judge(f: Objective, u: Array) -> Sides:
        tangent, value = f(x) + jnp.sum(slope * (u - x)), f(u)
        return tangent, value, {"value": value, "tangent": tangent}

    return search("not a subgradient", pick, judge, f, space, key, tries)


def gradient(
    f: Callable[[PyTree], Any],
    grad: Callable[[PyTree], PyTree],
    w0: PyTree,
    *,
    key: Array,
    domain: ConvexSet | None = None,
    tries: int = 1000,
) -> Finding:
    """Seek a segment on which `grad` disagrees with finite differences of f, or is NaN."""
    space = Space(w0, domain)
    # Truncation errors differ between unequal pieces, and a kink spoils only one. So a
    # discrepancy that all the pieces share is an error in the gradient.
    knots = (np.geomspace(1, 5, 13) - 1) / 4

    def claimed(x: Array) -> Array:
        return _like("the gradient", grad(space.restore(x)), space.restore(x))

    def pick(_: Objective, move: Move) -> dict[str, Array]:
        a = space.point(move)
        return {"a": a, "b": space.place(a + move.length * move.way), "grad(a)": claimed(a)}

    def judge(f: Objective, a: Array, b: Array, **at_a: Array) -> Sides:
        t = knots.astype(a.dtype)
        points = a + t[:, None] * (b - a)
        slopes = jax.vmap(claimed)(points) @ direction(b - a)
        by_grad = (slopes[1:] + slopes[:-1]) / 2
        by_values = jnp.diff(jax.vmap(f)(points)) / np.diff(t) / l2_norm(b - a)
        misfit = by_values - by_grad
        broken = jnp.isnan(at_a["grad(a)"]).any() & jnp.isfinite(f(a))
        left, right = select(broken, (1, 0), (jnp.abs(misfit.mean()), 4 * jnp.ptp(misfit)))
        return left, right, {"claimed": by_grad.mean(), "measured": by_values.mean()}

    return search("not the gradient", pick, judge, f, space, key, tries)


def convex_set(
    region: ConvexSet | Callable[[PyTree], Any], w0: PyTree, *, key: Array, tries: int = 1000
) -> Finding:
    """Seek members a, b whose midpoint is not one. `region` is a set or a test of membership."""
    space = Space(w0, region if isinstance(region, ConvexSet) else None)
    contains = region.contains if isinstance(region, ConvexSet) else region

    def inside(x: Array) -> Array:
        answer = jnp.asarray(contains(space.restore(x)))
        if answer.shape or answer.dtype != bool:
            raise TypeError(f"region must return one boolean, got {jax.typeof(answer)}")
        return answer

    def dent(a: Array, b: Array) -> Array:
        return (inside(a) & inside(b) & ~inside((a + b) / 2)).astype(a.dtype)

    @jax.jit
    def attempt(member: Array, other: Array, move: Move) -> tuple[Array, Array]:
        """A new member: the far end of a step or, by bisection, near where the step leaves."""

        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            return select(inside(middle), (middle, ends[1]), (ends[0], middle))

        far = space.place(member + move.length * move.way)
        new = jnp.where(inside(far), far, lax.fori_loop(0, move.halvings, bisect, (member, far))[0])
        return new, dent(new, other)

    if not inside(space.start):
        raise ValueError("w0 must be a member of the region")
    members, error = [space.start] * 32, roundoff(dent)
    for i, move in enumerate(space.moves(key, tries), 1):
        b = members[move.rounds % 32]
        a, dented = attempt(members[-1] if i % 4 else space.start, b, move)
        if dented and not error(a, b):
            witness = {"a": space.restore(a), "b": space.restore(b)}
            return Finding(True, witness, i, "the midpoint of two members is outside")
        members = [*members[1:], a]
    return none_found(i)


def above_zero_one(loss: Callable[[Array, Array], Any]) -> Finding:
    """Seek a score and a label at which `loss(score, y)` is NaN or below the zero-one loss.

    >>> above_zero_one(lambda s, y: jnp.logaddexp(0, -y * s)).witness["loss"] < 1
    True
    """
    sizes = np.r_[0, np.geomspace(1e-6, 1e6, 121), np.linspace(0.01, 10, 1000)]
    scores, labels = (
        jnp.asarray(a.ravel()) for a in np.meshgrid(np.r_[sizes, -sizes], [1.0, -1.0])
    )
    values, mistakes = np.asarray(jax.vmap(loss)(scores, labels)), np.asarray(labels * scores <= 0)
    if values.shape != scores.shape:
        raise TypeError(f"loss must return one number for one score, got shape {values.shape[1:]}")
    i = np.argmax(mistakes - values.astype(float))
    if values[i] >= mistakes[i] - ULPS * jnp.finfo(scores.dtype).eps:
        return none_found(scores.size)
    witness = {"score": float(scores[i]), "y": float(labels[i]), "loss": float(values[i])}
    return Finding(True, witness, scores.size, "not above the zero-one loss")


def robbins_monro(power: float) -> Finding:
    """Decide whether steps c / t^power have a divergent sum and a convergent sum of squares.

    >>> robbins_monro(0.5)
    the sum of the squared steps diverges: power = 0.5
    """
    if 0.5 < (power := arguments.number("power", power)) <= 1:
        return Finding(False, None, 1, f"none exists: 1/2 < {power:g} <= 1")
    reason = "steps converges" if power > 1 else "squared steps diverges"
    return Finding(True, {"power": power}, 1, f"the sum of the {reason}")


def _like(name: str, v: PyTree, w: PyTree) -> Array:
    """`v` as a flat vector, if it is shaped like `w`."""
    if (got := jax.tree.map(jnp.shape, v)) != (wanted := jax.tree.map(jnp.shape, w)):
        raise ValueError(f"{name} has shape {got}, but w has {wanted}")
    return flat(v).astype(flat(w).dtype)


def _unit(v: Array, otherwise: Array) -> Array:
    """The direction of `v`, if it has one."""
    return jnp.where(jnp.isfinite(v).all() & v.any(), direction(v), otherwise).astype(v.dtype)


def _rate(g: Objective, a: Array, b: Array) -> Array:
    """norm(g(a) - g(b)) / norm(a - b), or 0 where a = b."""
    at_a, at_b = jax.vmap(g)(jnp.stack([a, b]))
    distance = l2_norm(a - b)
    return l2_norm(at_a - at_b) / jnp.where(distance == 0, jnp.inf, distance)


def _extreme_curvature(f: Objective, space: Space, x: Array, move: Move, *, least: bool) -> Array:
    """A direction in which f curves least or most: power iteration on gradient differences.

    In many dimensions a random direction sees only the average curvature.
    """
    grad = analysis.subgradient(f)
    here = grad(x)

    def turn(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        way, most = state
        bend = grad(space.place(x + move.length * way)) - here
        most = jnp.maximum(most, l2_norm(bend))
        return _unit(most * way - bend if least else bend, way), most

    return lax.fori_loop(0, move.rounds, turn, (move.way, jnp.zeros((), x.dtype)))[0]
