"""How far a property of a problem can be believed: proved, declared, only sampled, or unmet."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxconvex.core.compiling import compiled
from jaxconvex.core.trees import PyTree
from jaxconvex.counterexamples import checks
from jaxconvex.maths import sets
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem


@dataclasses.dataclass(frozen=True)
class Support:
    """How far a hypothesis can be believed.

    Attributes:
        basis: "proved", "declared", "sampled" or "unmet"; for a class of problems, "assumed".
        detail: The constant, or the counterexample.
    """

    basis: str
    detail: str = ""

    @property
    def met(self) -> bool:
        return self.basis != "unmet"


def proved_if(true: Any, detail: str, otherwise: str) -> Support:
    """A property that is plain to see."""
    return Support("proved", detail) if true else Support("unmet", otherwise)


def on_all_of_space(problem: Problem) -> Problem:
    """The problem without its domain."""
    return problem if problem.domain._is_whole else problem.on(sets.Whole())


def convex(problem: Problem, key: Array) -> Support:
    """Whether every loss is convex on the domain."""
    known = problem.evidence
    if known.convex:
        return Support("proved")
    if (linear := problem.source.linear) and not linear.loss.convex:
        return Support("unmet", known.obstacle or "")
    finding = _search(checks.convex, problem, key)
    if finding.found:
        return Support("unmet", str(finding))
    if "convex" in known.declared:
        return Support("declared", f"counterexample: {finding}")
    return Support("sampled", f"counterexample: {finding}; no proof: {known.obstacle}")


def constant(problem: Problem, name: str, key: Array, *, everywhere: bool = False) -> Support:
    """Whether the problem's constant of this name is usable, on the domain or on all of space."""
    value = float(getattr(problem, name))
    symbol = _SYMBOLS[name]
    if not (value > 0 if name == "strong_convexity" else math.isfinite(value)):
        why = f" ({problem.evidence.obstacle})" if problem.evidence.obstacle else ""
        return Support("unmet", f"no {symbol} could be derived{why}; if one is known, pass {name}=")
    detail = f"{symbol} = {value:.6g}"
    problem = on_all_of_space(problem) if everywhere else problem
    if name not in problem.evidence.declared:
        holds = float(getattr(problem, name)) <= value * (1 + 1e-6)
        return proved_if(holds, detail, f"{detail} is proved on the domain only")
    finding = _search(functools.partial(_SEARCHES[name], value), problem, key)
    if finding.found:
        return Support("unmet", f"declared, but {finding}")
    return Support("declared", f"{detail}; counterexample: {finding}")


def declared(problem: Problem, name: str, key: Array, *, everywhere: bool = False) -> Support:
    """`constant` for what the user declared; anything else has nothing to refute."""
    if name not in problem.evidence.declared or not getattr(problem, name):
        return Support("proved")
    if name != "loss_range":
        return constant(problem, name, key, everywhere=everywhere)
    low, high = problem.loss_range
    values = np.asarray(_losses_at_random(problem, _suspects(problem, key), key))
    slack = 8 * np.finfo(values.dtype).eps * np.abs(values)
    if (outside := (values < low - slack) | (values > high + slack)).any():
        return Support(
            "unmet", f"declared [{low:g}, {high:g}], but a loss is {values[outside][0]:g}"
        )
    return Support("declared", f"[{low:g}, {high:g}]; no loss outside it in {len(values):,} tries")


def _point(problem: Problem, key: Array) -> PyTree:
    """A point of the domain, at a random scale."""
    for_size, for_w = jax.random.split(key)
    size = 10 ** jax.random.uniform(for_size, minval=-2, maxval=2)
    noise = optax.tree.random_like(for_w, problem.w0)
    w = jax.tree.map(lambda a, b: (a + size * b).astype(a.dtype), problem.w0, noise)
    return problem.domain.project(w)


@compiled
def _suspects(problem: Problem, key: Array) -> Array | None:
    """The rows whose losses are most extreme in height, slope and bend along a few chords."""

    def along(key: Array) -> Array:
        a, b = (_point(problem, k) for k in jax.random.split(key))
        points = jax.tree.map(lambda a, b: jnp.stack([a, (a + b) / 2, b]), a, b)
        first, middle, last = lax.map(lambda w: problem.losses(w), points)
        signs = jnp.stack([first, last - first, first + last - 2 * middle])
        signs = signs if problem.weights is None else jnp.where(problem.weights > 0, signs, jnp.nan)
        return jnp.nanargmax(jnp.concatenate([signs, -signs]), 1)

    return lax.map(along, jax.random.split(key, 8)).ravel() if problem.size else None


def _draw(problem: Problem, suspects: Array | None, key: Array) -> PyTree:
    """Half the time a suspect, since chance alone would miss one bad row among thousands."""
    if suspects is None:
        return problem.draw_one(key)
    for_row, for_choice = jax.random.split(key)
    usual = problem.draw(Sampling(), for_row, jnp.zeros(1, int)).items[0, 0]
    choice = jax.random.choice(for_choice, jnp.append(suspects, jnp.full_like(suspects, -1)))
    return problem.example(jnp.where(choice < 0, usual, choice))


@compiled
def _losses_at_random(problem: Problem, suspects: Array | None, key: Array) -> Array:
    def one(key: Array) -> Array:
        for_z, for_w = jax.random.split(key)
        return problem.pointwise(_point(problem, for_w), _draw(problem, suspects, for_z))

    at_once = None if problem.source.is_guarded else 50
    return lax.map(one, jax.random.split(key, 1000), batch_size=at_once)


def _search(check: Any, problem: Problem, key: Array) -> checks.Finding:
    draw = functools.partial(_draw, problem, _suspects(problem, key))
    return check(problem.pointwise, problem.start, key=key, domain=problem.domain, draw=draw)


_SYMBOLS = {"lipschitz": "rho", "smoothness": "beta", "strong_convexity": "mu"}

_SEARCHES: dict[str, Any] = {
    "lipschitz": lambda value, f, w, **options: checks.lipschitz(f, value, w, **options),
    "smoothness": lambda value, f, w, **options: checks.smooth(f, value, w, **options),
    "strong_convexity": lambda value, f, w, **options: checks.convex(
        f, w, strength=value, **options
    ),
}
