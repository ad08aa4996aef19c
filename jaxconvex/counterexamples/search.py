"""The search that the checks share, and its outcome."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxconvex.analysis.roundoff import ULPS, roundoff
from jaxconvex.core import arguments
from jaxconvex.core.trees import PyTree
from jaxconvex.counterexamples.space import Probe, Space

FlatFunction = Callable[[Array], Array]
"""The user's function, of a flat vector."""

Points = dict[str, Array]
"""Flat vectors, under the names that a witness gives them."""

Draw = Callable[[Array], PyTree]
"""From a key to an example."""

SLACK = 1 + 1e-6
"""A constant worked out in float32 may be wrong by this factor."""


@dataclasses.dataclass(frozen=True, repr=False)
class Finding:
    """The outcome of a search for a counterexample. Finding none proves nothing.

    It prints as its witness, or as "none found in N tries". It has no truth value, since that
    could mean either "found" or "passed": write ``if finding.found``.

    Args:
        found: Whether there is a counterexample.
        witness: Its points and values by name, or None.
        tries: How many candidates were judged.
        reason: What the witness shows, or why none exists.

    Example:
        >>> finding = jc.checks.robbins_monro(2)
        >>> finding.found, finding.witness, finding.reason
        (True, {'power': 2.0}, 'the sum of the steps converges')
    """

    found: bool
    witness: dict[str, PyTree] | None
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
    """A pytree on one line, with long arrays abridged."""

    def abridged(leaf: ArrayLike) -> str:
        text = np.array2string(
            np.asarray(leaf),
            max_line_width=10**6,
            precision=6,
            separator=", ",
            threshold=6,
            edgeitems=2,
        )
        return text.replace("\n", "")

    return str(jax.tree.map(abridged, tree)).replace("'", "")


def none_found(tries: int) -> Finding:
    """The outcome of a fruitless search, which must have judged something."""
    if not tries:
        raise ValueError("nothing could be judged: every try gave NaN or infinity; check w0")
    return Finding(found=False, witness=None, tries=tries)


class Sides(NamedTuple):
    """The sides of `left <= right` at some points, and the values to show if it fails."""

    left: Array
    right: Array
    shown: dict[str, Array]


class _Attempt(NamedTuple):
    """One try. `excess` is left - right, less a few units in the last place of each side."""

    excess: Array
    points: Points
    example: dict[str, PyTree]  # {"z": z} if examples are drawn, and otherwise empty.
    shown: dict[str, Array]


def search(
    f: Callable[..., ArrayLike],
    space: Space,
    *,
    propose: Callable[[FlatFunction, Probe], Points],
    inequality: Callable[..., Sides],
    reason: str,
    key: Array,
    tries: int,
    draw: Draw | None = None,
) -> Finding:
    """The first try at which an inequality about `f` fails by more than rounding explains.

    Args:
        f: The user's function, of a pytree and, with `draw`, an example.
        space: Where to look.
        propose: `propose(f, probe)` gives the points of one try.
        inequality: `inequality(f, **points)` gives the two sides there. A try with a side that is
            not finite is not counted.
        reason: What a failure shows.
        key: Fixes the search.
        tries: The most candidates to judge.
        draw: Gives each try its own example.
    """

    def objective(example: dict[str, PyTree]) -> FlatFunction:
        def value(x: Array) -> Array:
            result = f(space.restore(x), *example.values())
            arguments.one_number("f", result)
            return jnp.asarray(result, jnp.result_type(result, 0.0))

        return value

    def difference(points: Points, example: dict[str, PyTree]) -> Array:
        sides = inequality(objective(example), **points)
        return sides.left - sides.right

    @jax.jit
    def run(i: int, probe: Probe) -> _Attempt:
        example = {} if draw is None else {"z": draw(jax.random.fold_in(key, i))}
        points = propose(objective(example), probe)
        left, right, shown = inequality(objective(example), **points)
        last_places = ULPS * jnp.finfo(left.dtype).eps * (jnp.abs(left) + jnp.abs(right))
        excess = left - right - last_places
        return _Attempt(excess=excess, points=points, example=example, shown=shown)

    rounding_error = roundoff(difference)
    judged = 0
    with jax.default_matmul_precision("highest"):
        for i, probe in enumerate(space.probes(key, tries)):
            attempt = run(i, probe)
            excess = float(attempt.excess)
            if not math.isfinite(excess):
                continue
            judged += 1
            # Measuring the rounding error is slow, so it is done only for a violation.
            if excess > 0 and excess > float(rounding_error(attempt.points, attempt.example)):
                witness = {name: space.restore(x) for name, x in attempt.points.items()}
                witness |= attempt.example
                witness |= {name: float(value) for name, value in attempt.shown.items()}
                return Finding(found=True, witness=witness, tries=judged, reason=reason)
    return none_found(judged)
