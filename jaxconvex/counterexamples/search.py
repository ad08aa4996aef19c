"""The search that the checks share: points at many scales, and what to make of a violation."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.analysis.roundoff import ULPS, roundoff
from jaxconvex.analysis.subgradients import require_scalar
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.maths.sets import ConvexSet, Whole

__all__ = ["SLACK", "Finding", "Move", "Objective", "Space", "none_found", "search"]

Objective = Callable[[Array], Array]

SLACK = 1 + 1e-6
"""A constant worked out in float32 may be wrong by this factor."""


@dataclasses.dataclass(frozen=True, repr=False)
class Finding:
    """The outcome of a search for a counterexample. Finding none proves nothing.

    Attributes:
        found: Whether there is a counterexample.
        witness: Its points and values by name, or None.
        tries: How many candidates were judged.
        reason: What the witness shows, or why none exists.
    """

    found: bool
    witness: dict[str, Any] | None
    tries: int
    reason: str = ""

    def __repr__(self) -> str:
        if self.witness is None:
            noun = "try" if self.tries == 1 else "tries"
            return self.reason or f"none found in {self.tries:,} {noun}"
        shown = ", ".join(f"{name} = {_show(value)}" for name, value in self.witness.items())
        return f"{self.reason}: {shown}"

    def __bool__(self) -> NoReturn:
        raise TypeError("a Finding is neither true nor false: read its .found")


def _show(tree: PyTree) -> str:
    def text(x: Any) -> str:
        return np.array2string(
            np.asarray(x), 10**6, 6, separator=", ", threshold=6, edgeitems=2
        ).replace("\n", "")

    return str(jax.tree.map(text, tree)).replace("'", "")


def none_found(tries: int) -> Finding:
    """The outcome of a fruitless search, which must have judged something."""
    if not tries:
        raise ValueError("nothing could be judged: every try gave NaN or infinity; check w0")
    return Finding(False, None, tries)


class Move(NamedTuple):
    """The random choices of one try, in flat coordinates."""

    offset: Any  # From the start to the point, before projection.
    part: Any  # How much of the projected offset to keep, so as to reach the interior.
    way: Any  # A unit vector.
    length: Any
    rounds: Any  # How long to improve the point or the way.
    halvings: Any  # How far to shorten the step.


@jax.jit(static_argnums=2)
def _enter(domain: ConvexSet, x: Array, restore: Callable[[Array], PyTree]) -> tuple[Array, Array]:
    """The projection of `x`, and how far from there the domain reaches."""
    w = domain.project(restore(x))
    return flat(w), domain.farthest(w)


class Space:
    """The pytrees shaped like `w0` as flat vectors, kept inside a domain."""

    def __init__(self, w0: PyTree, domain: ConvexSet | None = None) -> None:
        if not isinstance(domain, ConvexSet | None):
            raise TypeError(f"domain must be a set such as sets.Ball(1.0), got {domain!r}")
        self.domain = domain or Whole()
        start, self.restore = ravel(arguments.arrays("w0", w0, floating=True))
        if not start.size:
            raise ValueError("w0 has no entries")
        self.start, self.reach = _enter(self.domain, start, self.restore)

    def place(self, x: Array) -> Array:
        return flat(self.domain.project(self.restore(x)))

    def point(self, move: Move) -> Array:
        return self.start + move.part * (self.place(self.start + move.offset) - self.start)

    def moves(self, key: Array, tries: int) -> Iterator[Move]:
        """Near the start at first, then over eight orders of magnitude about each natural unit."""
        if not hasattr(key, "dtype"):
            raise TypeError(f"key must be a JAX key such as jax.random.key(0), got {key!r}")
        tries = arguments.count("tries", tries)
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        size, real = self.start.size, self.start.dtype.type
        reach = float(self.reach)
        units = [1, *(u for u in (math.hypot(*self.start.tolist()), reach) if 0 < u < math.inf)]

        def unit_vector() -> np.ndarray:
            v = rng.normal(size=size)
            if rng.random() < 0.25:
                v *= np.arange(size) == rng.integers(size)
            return v / np.linalg.norm(v)

        for i in range(tries):
            spread = min(4, 8 * i / min(tries, 200))
            scale = min(units[i % len(units)] * 10 ** rng.uniform(-spread, spread), 2 * reach)
            yield Move(
                offset=(unit_vector() * scale * (i % 16 > 0)).astype(real),
                part=real(min(1, rng.uniform(0, 1.5))),
                way=unit_vector().astype(real),
                length=real(scale * 10 ** rng.uniform(-0.75 * spread, 0.5)),
                rounds=np.int32(rng.integers(32)),
                halvings=np.int32(rng.integers(12)),
            )


def search(
    reason: str,
    pick: Callable[[Objective, Move], dict[str, Array]],
    judge: Callable[..., tuple[Array, Array, dict[str, Array]]],
    f: Callable[..., Any],
    space: Space,
    key: Array,
    tries: int,
    draw: Callable[[Array], PyTree] | None = None,
) -> Finding:
    """The first try at which an inequality about `f` fails by more than rounding explains.

    `pick(f, move)` names some flat vectors. `judge(f, **vectors)` gives the two sides of
    `left <= right` and the values to show. A try with a side that is not finite is not counted.
    """

    def flattened(drawn: dict[str, PyTree]) -> Objective:
        def value(x: Array) -> Array:
            result = f(space.restore(x), *drawn.values())
            require_scalar(result)
            return jnp.asarray(result, jnp.result_type(result, 0.0))

        return value

    def excess(vectors: dict[str, Array], drawn: dict[str, PyTree]) -> Array:
        left, right, _ = judge(flattened(drawn), **vectors)
        return left - right

    @jax.jit
    def attempt(i: int, move: Move) -> tuple[Any, ...]:
        drawn = {} if draw is None else {"z": draw(jax.random.fold_in(key, i))}
        vectors = pick(flattened(drawn), move)
        left, right, values = judge(flattened(drawn), **vectors)
        least = ULPS * jnp.finfo(left.dtype).eps * (jnp.abs(left) + jnp.abs(right))
        return left - right - least, vectors, drawn, values

    error, judged = roundoff(excess), 0
    with jax.default_matmul_precision("highest"):
        for i, move in enumerate(space.moves(key, tries)):
            over, vectors, drawn, values = attempt(i, move)
            if not math.isfinite(over := float(over)):
                continue
            judged += 1
            if over > 0 and over > float(error(vectors, drawn)):
                witness = {name: space.restore(x) for name, x in vectors.items()} | drawn
                witness |= {name: float(value) for name, value in values.items()}
                return Finding(True, witness, judged, reason)
    return none_found(judged)
