"""The search for two members which show that a set is not convex."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxconvex.analysis.roundoff import roundoff
from jaxconvex.core.trees import PyTree, select
from jaxconvex.counterexamples.search import (
    Finding,
    none_found,
)
from jaxconvex.counterexamples.space import Probe, Segment, Space
from jaxconvex.maths.sets import ConvexSet

_MEMBERS_KEPT = 32
"""How many of the latest members of a region `convex_set` pairs a new one with."""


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
