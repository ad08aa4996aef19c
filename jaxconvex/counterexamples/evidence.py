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

from jaxconvex.analysis import value_and_subgradient
from jaxconvex.analysis.roundoff import allowance
from jaxconvex.core.compiling import compiled
from jaxconvex.core.precision import epsilon
from jaxconvex.core.trees import PyTree, flat, ravel
from jaxconvex.counterexamples import checks
from jaxconvex.maths import intervals, sets
from jaxconvex.methods.tangents import has_false_slopes
from jaxconvex.problems.draws import Sampling
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.sources import RISK_DRAWS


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


def slopes(problem: Problem) -> Support:
    """Whether the slopes that certificates take are subgradients, given that the risk is convex."""
    found = problem.survey
    # A proof of convexity vouches for the gradients that it stops, but not for a custom rule.
    if found.is_readable or (problem.evidence.convex and not found.custom_rule):
        return Support("proved")
    source = (
        f"the custom derivative at {found.custom_rule}" if found.custom_rule else "the gradient"
    )
    if _has_false_slopes(problem):
        return Support("unmet", f"{source} is not a subgradient of the loss")
    return Support("declared", f"no counterexample to {source}")


def custom_rule(problem: Problem, key: Array) -> Support:
    """Whether the author's own derivative, which the methods take, is a subgradient."""
    line = problem.source.loss_survey.custom_rule
    if _breaks_a_tangent(problem, _suspects(problem, key), key):
        return Support("unmet", f"the rule at {line} is not a subgradient of the loss")
    return Support("declared", f"no counterexample to the rule at {line}")


def exact_risk(problem: Problem, key: Array) -> Support:
    """Whether a sampler's declared risk agrees with its draws, as far as the loss's range tells."""
    low, high = map(float, problem.loss_range)
    for declared, losses in zip(*map(np.asarray, _risks_and_losses(problem, key)), strict=True):
        if not np.isfinite(losses).all():
            continue
        lower, upper = intervals.mean_limits(losses.astype(float), low, high, 1e-9)
        slack = epsilon(problem.w0) ** 0.5 * abs(declared)
        if not lower - slack <= declared <= upper + slack:
            found = f"it is {declared:.4g} at a point where the mean loss is {losses.mean():.4g}"
            return Support("unmet", f"declared, but {found}")
    return Support("declared", "no draws contradict it")


@compiled
def _risks_and_losses(problem: Problem, key: Array) -> tuple[Array, Array]:
    drawn = problem.draw(Sampling(batch=RISK_DRAWS), key, jnp.arange(4))

    def at(w: PyTree) -> tuple[Array, Array]:
        def losses(items: PyTree) -> Array:
            return problem.source.each(lambda z: problem.pointwise(w, z), items)

        return problem.mean_loss(w), lax.map(losses, drawn.items).ravel()

    points = jax.vmap(lambda key: _point(problem, key))(jax.random.split(key, 4))
    return lax.map(at, points)


@compiled
def _has_false_slopes(problem: Problem) -> Array:
    start = flat(problem.start)
    reach = jnp.where(problem.radius < jnp.inf, problem.radius, 10 * (1 + jnp.linalg.norm(start)))
    return has_false_slopes(problem, start, reach)


@compiled
def _breaks_a_tangent(problem: Problem, suspects: Array | None, key: Array) -> Array:
    def one(key: Array) -> Array:
        for_z, for_w, for_u, for_share = jax.random.split(key, 4)
        z = _draw(problem, suspects, for_z)
        w, restore = ravel(_point(problem, for_w))
        w = jnp.where(jax.random.bernoulli(for_z, 1 / 8), flat(problem.start), w)
        share = 2 ** jax.random.uniform(for_share, (), w.dtype, minval=-6, maxval=0)
        move = share * (flat(_point(problem, for_u)) - w)

        def loss(x: Array) -> Array:
            return problem.pointwise(restore(x), z)

        value, grad = value_and_subgradient(loss, w, domain=problem.domain)
        terms = jnp.abs(value) + jnp.abs(grad) @ jnp.abs(move)
        rounding = epsilon(w) ** 0.5 * terms + allowance(loss, w) + allowance(loss, w + move)
        return value + grad @ move - loss(w + move) > rounding

    return lax.map(one, jax.random.split(key, 256)).any()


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
