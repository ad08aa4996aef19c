"""Prove the curvature of a function, and bound its constants, from its jaxpr."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxconvex.analysis.facts import Facts, Unproved, affine
from jaxconvex.analysis.prover import Prover
from jaxconvex.analysis.region import region
from jaxconvex.analysis.subgradients import require_scalar
from jaxconvex.core import arguments
from jaxconvex.core.jaxprs import Term
from jaxconvex.core.trees import PyTree
from jaxconvex.maths import sets

_CHUNK = 2**22
"""Rows times entries of w that are analysed at once, which bounds the memory."""


class Curvature(enum.StrEnum):
    """The strongest of these that was proved."""

    CONSTANT = "constant"
    AFFINE = "affine"
    CONVEX = "convex"
    CONCAVE = "concave"
    UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Analysis:
    """What was proved of a function over a domain. A bound that was not found is infinite.

    Attributes:
        lipschitz: A bound on the norm of every subgradient.
        smoothness: A bound on the Lipschitz constant of the gradient.
        lower, upper: Bounds on the value.
        reason: For an unknown curvature, the operation and source line where the proof stopped.
    """

    curvature: Curvature
    lipschitz: float = np.inf
    smoothness: float = np.inf
    lower: float = -np.inf
    upper: float = np.inf
    reason: str | None = None


def analyze(
    f: Callable[..., Any],
    w0: PyTree,
    *,
    domain: sets.ConvexSet | None = None,
    rows: PyTree = None,
    like: PyTree = None,
    args: Sequence[Any] = (),
) -> Analysis:
    """Prove what can be proved of `f(w, *args)` for all w in a domain, on the host.

    Args:
        f: A function that returns one number. With `rows` or `like` it is `f(w, z, *args)`.
        w0: Gives the structure and shapes of w. Its values do not matter.
        domain: By default the whole space.
        rows: A pytree of arrays with a leading row axis. The result holds for every row z.
        like: One example. The result holds for every z of its shape at which f is defined.
        args: Further arguments, taken at their values.

    >>> found = analyze(lambda w: jnp.linalg.norm(w) ** 2, jnp.zeros(3), domain=sets.Ball(2.0))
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
    sizes = [leaf.size for leaf in jax.tree.leaves(w0)]
    if not sum(sizes):
        raise ValueError("w0 must have at least one entry")

    def loss(w: PyTree, z: PyTree) -> Any:
        value = f(w, *args) if z is None else f(w, z, *args)
        require_scalar(value)
        return value

    def results() -> Iterator[Facts]:
        for z in [like] if rows is None else _chunks(rows, max(1, _CHUNK // sum(sizes))):
            program = jax.make_jaxpr(loss if rows is None else jax.vmap(loss, (None, 0)))(w0, z)
            _require_concrete(program.consts)
            avals = iter(program.in_avals)
            terms = [Term(w[index], next(avals), varies=True) for index in places]
            for leaf, aval in zip(jax.tree.leaves(z), avals, strict=True):
                terms.append(
                    prover.unknown(aval) if rows is None else Term(jnp.asarray(leaf), aval)
                )
            yield prover.prove(program, terms)

    with jax.core.eval_context(), np.errstate(all="ignore"):
        prover = Prover(region(domain, sum(sizes)))
        w = affine(prover.region, sparse.eye_array(sum(sizes), format="csr"), np.zeros(sum(sizes)))
        places = np.split(np.arange(len(w)), np.cumsum(sizes)[:-1])
        try:
            return _summary([x.but(along=None) for x in results()])
        except Unproved as stop:
            return Analysis(Curvature.UNKNOWN, reason=str(stop))


def _require_concrete(tree: PyTree) -> None:
    if arguments.is_traced(tree):
        raise TypeError("analyze needs concrete values; call it outside jit, vmap and grad")


def _chunks(rows: PyTree, size: int) -> Iterator[PyTree]:
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(rows)}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(rows)]
        raise ValueError(f"rows must share a leading axis that is not empty, got shapes {shapes}")
    ((length,),) = lengths
    for start in range(0, length, size):
        part = slice(start, start + size)
        yield rows if length <= size else jax.tree.map(lambda x, part=part: x[part], rows)


def _summary(parts: list[Facts]) -> Analysis:
    def gathered(name: str) -> np.ndarray:
        return np.concatenate([getattr(x, name) for x in parts])

    convex, concave = gathered("convex").all(), gathered("concave").all()
    lipschitz, smoothness, upper = (
        float(np.fmin(gathered(name).max(), np.inf)) + 0.0
        for name in ("lipschitz", "smoothness", "upper")
    )
    lower = float(np.fmax(gathered("lower").min(), -np.inf)) + 0.0
    reason = None
    if convex and concave:
        curvature = Curvature.AFFINE if lipschitz else Curvature.CONSTANT
    elif convex or concave:
        curvature = Curvature.CONVEX if convex else Curvature.CONCAVE
    else:
        curvature = Curvature.UNKNOWN
        reasons = (x.reason for x in parts if x.reason)
        reason = next(reasons, "it is convex for some rows and concave for others")
    return Analysis(curvature, lipschitz, smoothness, lower, upper, reason)
