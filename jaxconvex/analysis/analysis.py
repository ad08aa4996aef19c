"""Prove the curvature of a function, and bound its constants, from its jaxpr."""

import contextlib
import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.analysis import batching
from jaxconvex.analysis.facts import Facts, Unproved, join
from jaxconvex.analysis.prover import Conclusion, Prover
from jaxconvex.analysis.region import region
from jaxconvex.core import arguments
from jaxconvex.core.jaxprs import Term
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets

_CHUNK = 2**22
"""Rows times entries of w that are analysed at once, which bounds the memory."""


class Curvature(enum.StrEnum):
    """The strongest curvature that was proved. Each member equals its name in lower case.

    A function is convex if ``f(t u + (1 - t) w) <= t f(u) + (1 - t) f(w)`` for all u and w in the
    domain and all t in [0, 1].

    Attributes:
        CONSTANT: It does not depend on w.
        AFFINE: It is both convex and concave.
        CONVEX: It is convex.
        CONCAVE: Its negative is convex.
        UNKNOWN: No proof was found. It may still be convex.

    Examples:
        >>> jc.analyze(jnp.sum, jnp.zeros(2)).curvature is jc.Curvature.AFFINE
        True
        >>> jc.Curvature.AFFINE == "affine"
        True
    """

    CONSTANT = "constant"
    AFFINE = "affine"
    CONVEX = "convex"
    CONCAVE = "concave"
    UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Analysis:
    """What was proved of a function f, for all u and w in a domain.

    A bound that was not found is infinite. The bounds hold even if the curvature is unknown.

    Attributes:
        curvature: The strongest curvature that was proved.
        lipschitz: A number with ``norm(g) <= lipschitz`` for each g that `subgradient` returns.
        smoothness: A number with ``norm(grad f(u) - grad f(w)) <= smoothness * norm(u - w)``.
        lower: A number with ``lower <= f(w)``.
        upper: A number with ``f(w) <= upper``.
        reason: For an unknown curvature, the operation and source line where the proof stopped.
        strong_convexity: A number mu for which ``f(w) - mu / 2 * norm(w) ** 2`` is convex, from
            the squares of w's entries among the terms of f. It is 0 if none was found.

    Examples:
        >>> found = jc.analyze(lambda w: jnp.sin(2 * w), 0.0)
        >>> str(found.curvature), found.lipschitz, found.smoothness, found.lower, found.upper
        ('unknown', 2.0, 4.0, -1.0, 1.0)
    """

    curvature: Curvature
    lipschitz: float = np.inf
    smoothness: float = np.inf
    lower: float = -np.inf
    upper: float = np.inf
    reason: str | None = None
    strong_convexity: float = 0.0


def analyze(
    f: Callable[..., Any],
    w0: PyTree,
    *,
    domain: sets.ConvexSet | None = None,
    rows: PyTree = None,
    like: PyTree = None,
    args: Sequence[Any] = (),
) -> Analysis:
    """Prove the curvature of ``f(w, *args)``, and bound its constants, for all w in a domain.

    It applies the rules of disciplined convex programming to the jaxpr of f: for instance
    ``h(g(w))`` is convex if g is convex, and h is convex and rising. It runs on the host, so the
    data and whatever f closes over must be concrete.

    Args:
        f: A function that returns one number. With `rows` or `like` it is ``f(w, z, *args)``.
        w0: Gives the structure and shapes of w. Its values do not matter.
        domain: A set from `jaxconvex.sets`. By default the whole space.
        rows: A pytree of arrays with a leading row axis. The result holds for every row z.
        like: One example. The result holds for every z of its shape at which f is defined.
        args: Further arguments, taken at their values.

    Returns:
        What was proved, as an `Analysis`.

    Examples:
        >>> def squared_norm(w):
        ...     return jnp.linalg.norm(w) ** 2
        >>> found = jc.analyze(squared_norm, jnp.zeros(3), domain=jc.sets.Ball(2.0))
        >>> str(found.curvature), found.lipschitz, found.smoothness, found.upper
        ('convex', 4.0, 2.0, 4.0)
    """
    domain = sets.Whole() if domain is None else domain
    if not isinstance(domain, sets.ConvexSet):
        raise TypeError(f"domain must be a ConvexSet or None, got {domain!r}")
    if rows is not None and like is not None:
        raise ValueError("give rows or like, not both")
    _require_concrete((domain, rows))
    w0 = arguments.arrays("w0", w0, floating=True)
    size = sum(leaf.size for leaf in jax.tree.leaves(w0))
    if not size:
        raise ValueError("w0 must have at least one entry")

    def loss(w: PyTree, z: PyTree) -> Array:
        value = f(w, *args) if z is None else f(w, z, *args)
        arguments.one_number("f", value)
        return value

    with host_modes():
        prover = Prover(region(domain, size))
        try:
            if rows is None:
                return summary([_prove(prover, loss, w0, like, z_is_known=False)])
            chunks = batching.chunks(rows, size=max(1, _CHUNK // size))
            losses = batching.over_rows(loss)
            return summary([_prove(prover, losses, w0, z, z_is_known=True) for z in chunks])
        except Unproved as stop:
            return Analysis(Curvature.UNKNOWN, reason=str(stop))


@contextlib.contextmanager
def host_modes() -> Iterator[None]:
    """Outside any trace, and in JAX's default modes, so that the proof does not depend on them."""
    with (
        jax.core.eval_context(),
        jax.disable_jit(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        np.errstate(all="ignore"),
    ):
        yield


def _require_concrete(tree: PyTree) -> None:
    if arguments.is_traced(tree):
        raise TypeError("analyze needs concrete values; call it outside jit, vmap and grad")


def _prove(
    prover: Prover, loss: batching.Loss, w0: PyTree, z: PyTree, *, z_is_known: bool
) -> Conclusion:
    program = jax.make_jaxpr(loss)(w0, z)
    _require_concrete(program.consts)
    count = len(jax.tree.leaves(w0))
    terms = prover.variables(program.in_avals[:count])
    for leaf, aval in zip(jax.tree.leaves(z), program.in_avals[count:], strict=True):
        terms.append(Term(jnp.asarray(leaf), aval) if z_is_known else prover.unknown(aval))
    return prover.prove(program, terms)


def summary(conclusions: list[Conclusion]) -> Analysis:
    """What holds for every entry of every part."""
    parts = [conclusion.facts for conclusion in conclusions]
    whole = join(parts)
    lipschitz = _largest(whole.lipschitz)
    curvature = _curvature(whole, lipschitz)
    reason = None
    if curvature is Curvature.UNKNOWN:
        reasons = (part.reason for part in parts if part.reason)
        reason = next(reasons, "it is convex for some rows and concave for others")
    return Analysis(
        curvature,
        lipschitz=lipschitz,
        smoothness=_largest(whole.smoothness),
        lower=0.0 - _largest(-whole.lower),
        upper=_largest(whole.upper),
        reason=reason,
        strong_convexity=min(conclusion.strong_convexity for conclusion in conclusions),
    )


def _largest(bounds: np.ndarray) -> float:
    """The largest of some upper bounds, of which a NaN is no bound. It is never -0.0."""
    return float(np.fmin(bounds.max(), np.inf)) + 0.0


def _curvature(x: Facts, lipschitz: float) -> Curvature:
    if x.affine.all():
        return Curvature.AFFINE if lipschitz else Curvature.CONSTANT
    if x.convex.all():
        return Curvature.CONVEX
    if x.concave.all():
        return Curvature.CONCAVE
    return Curvature.UNKNOWN
