"""No member of a class is "violated" where the class "holds".

Each seed draws a method as a user might spell it, four claims near its true worst case, and five
members. Each pair of a claim and a member is one case. JAXCONVEX_INVARIANT sets how many cases.
"""

import contextlib
import dataclasses
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree

import jaxconvex as jc
from jaxconvex import hypotheses as h

pytestmark = pytest.mark.usefixtures("quick_compile")

CLAIMS, MEMBERS = 4, 5
CASES = int(os.environ.get("JAXCONVEX_INVARIANT", 0))
SEEDS = (
    range(CASES // (CLAIMS * MEMBERS)) if CASES else [0, pytest.param(17, marks=pytest.mark.slow)]
)


def own(move, size, batch=None):
    """A projected step, where `move(w, g, oracle)` gives each leaf's new value."""

    def step(w, oracle):
        return oracle.project(jax.tree.map(lambda x, g: move(x, g, oracle), w, oracle.grad(w)))

    return jc.method(lambda w: w, step, batch=batch, params=size)


def threshold(size, T, share):
    drop = max(round(share * T), 1) / T
    return own(lambda x, g, o: x - jnp.where(o.t / o.horizon < drop, 1, 0.1) * o.params * g, size)


def by_size(size, T, share):
    return own(lambda x, g, o: x - (0.01 if x.size == 100 else 1) * o.params * g, size)


def masked(size, T, share):
    frozen = optax.masked(optax.scale(0.01), lambda w: jax.tree.map(lambda x: x.ndim > 1, w))
    return jc.gd(optax.chain(frozen, optax.sgd(size)), output="last")


def centralised(size, T, share):
    return jc.gd(optax.chain(optax.centralize(), optax.sgd(size)), output="last")


def transposed(size, T, share):
    def move(x, g, o):
        pair = lax.reshape(jnp.stack([g.ravel(), 0 * g.ravel()]), (2, g.size), (1, 0))
        return x - o.params * (g - 4 * pair[1].reshape(g.shape))

    return own(move, size)


def anchored_at(name):
    def anchored(size, T, share):
        def step(w, oracle):
            anchor, pull = getattr(oracle.problem, name), share / (oracle.t + 1)
            moved = jax.tree.map(lambda x, g: x - oracle.params * g, w, oracle.grad(w))
            return oracle.project(jax.tree.map(lambda x, a: x + pull * (a - x), moved, anchor))

        return jc.method(lambda w: w, step, batch=None, params=size)

    return anchored


def chained(size, T, share):
    schedule = optax.piecewise_constant_schedule(1.0, {T // 2: share})
    links = optax.ema(share / 2), optax.scale_by_schedule(schedule), optax.sgd(size, share / 2)
    return jc.gd(optax.chain(*links), output="last")


METHODS = {
    "a threshold on t": threshold,
    "a branch on the size": by_size,
    "a mask": masked,
    "centralize": centralised,
    "a reshape": transposed,
    "an anchor at w0": anchored_at("w0"),
    "an anchor at the start": anchored_at("start"),
    "a chain": chained,
    "a bare optimiser": lambda size, T, share: optax.sgd(size),
    "own draws": lambda size, T, share: own(lambda x, g, o: x - o.params * g, size, batch=2),
    "built in": lambda size, T, share: jc.gd(size, output="last"),
}

FORMULAS = {
    "just above": lambda c: 1.001,
    "just below": lambda c: 0.97,
    "wrong units": lambda c: 1.3 * c.B**0.1,
    "an unassumed constant": lambda c: 1.001 if c.mu else 0.5,
    "a narrow window": lambda c: 0.5 if c.beta > 500 * c.mu > 0 else 1.001,
}
"""Factors on the worst case with no strong convexity. Only the first is right."""


@dataclasses.dataclass
class Setting:
    spelling: str
    is_smooth: bool
    allows_penalty: bool
    steps: int
    share: float

    def slope(self, c):
        return c.beta * c.B if self.is_smooth else c.rho

    def method(self, c, T):
        size = 1 / c.beta if self.is_smooth else c.B / c.rho / T**0.5
        return METHODS[self.spelling](size, T, self.share)

    def claim(self, name, value):
        kind = [h.smooth, h.unconstrained] if self.is_smooth else [h.lipschitz, h.bounded]
        assumes = [h.convex, *kind] + ([] if self.allows_penalty else [h.no_penalty])
        return jc.Bound(name, lambda c, T: value(c) * c.B * self.slope(c), self.method, assumes)

    def truth(self, key):
        """In natural units. Where there is no proof, a little over the worst instance found."""
        constants = {"beta": 1.0} if self.is_smooth else {"rho": 1.0, "constrained": True}
        family = jc.ProblemClass(B=1.0, **constants)
        worst = jc.worst_case(self.method(family, self.steps), family, steps=self.steps, key=key)
        return (worst.upper if worst.proof else worst.lower), worst.problem


SHAPES = [(1,), (2,), (100,), (2, 2), {"bias": (), "weights": (2, 3)}]


def member(setting, shape, rng):
    """A Huber function or a V along the diagonal, on two rows that may differ."""
    B, slope = 10 ** rng.uniform(-4, 4, 2)
    zeros = jax.tree.map(np.zeros, shape, is_leaf=lambda node: isinstance(node, tuple))
    flat, shaped = ravel_pytree(zeros)
    u = np.full(flat.size, flat.size**-0.5)
    has_penalty = setting.allows_penalty and rng.random() < 0.6
    best = 0 * u if has_penalty else rng.choice([0, 3]) * B * u
    start = best - B * u * (1 if setting.is_smooth else rng.uniform(0.3, 1))
    bottom = start if has_penalty else best
    noise = rng.choice([0, 3 if setting.is_smooth else 0.1]) * np.array([-1.0, 1.0])
    mu = rng.choice([0, 0, 1e-3]) * slope / B if setting.is_smooth else 0.0
    knee = B * rng.choice([1 / (2 * setting.steps + 1), rng.uniform(0.05, 1)])

    def loss(w, z):
        offset = ravel_pytree(w)[0] - bottom
        if not setting.is_smooth:
            return slope * jnp.abs(u @ offset - B * z)
        curved = (slope / B - mu) * optax.huber_loss(u @ offset, delta=knee)
        return curved + mu / 2 * offset @ offset + slope * z * (u @ offset)

    known = {"smoothness": slope / B, "strong_convexity": mu or None}
    w0 = start
    if not setting.is_smooth:
        known = {"lipschitz": slope, "domain": jc.sets.Box(start[0], start[0] + B * u[0])}
        w0 = start - rng.choice([0, 20]) * B * u
    if has_penalty:
        known["penalty"] = jc.penalties.L1(4 * slope * u[0])
    best, w0 = (shaped(jnp.asarray(point, flat.dtype)) for point in (best, w0))
    return jc.Problem(loss, noise, w0, convex=True, minimiser=best, **known)


def excess(claim, problem, steps, key):
    """Of the mean of some runs."""
    method = claim.method(jc.Constants(problem), steps)
    keys = jax.random.split(key, 32 if getattr(method, "sampling", True) else 1)
    values = [jc.learn(problem, method, steps=steps, key=key).value for key in keys]
    return float(np.mean(values) - problem.risk(problem.minimiser))


def breaches(seed, key):
    """The claims that hold on the class, and those of them that a member violates."""
    rng = np.random.default_rng(seed)
    setting = Setting(
        spelling=list(METHODS)[seed % len(METHODS)],
        is_smooth=seed // len(METHODS) % 2 == 0,
        allows_penalty=rng.random() < 0.2,
        steps=int(rng.choice([3, 5])),
        share=rng.uniform(0.3, 0.9),
    )
    truth, hardest = setting.truth(key)
    names = ["just above", *rng.choice(list(FORMULAS)[1:], CLAIMS - 1, replace=False)]
    claims = [setting.claim(name, lambda c, f=FORMULAS[name]: truth * f(c)) for name in names]
    held = [
        one for one in claims if jc.verify(one, steps=setting.steps, key=key).verdict == "holds"
    ]
    found = set()
    for shape in SHAPES if held else []:
        problem = hardest if shape == (1,) and rng.random() < 0.5 else member(setting, shape, rng)
        try:
            measured = excess(held[0], problem, setting.steps, key)
        except ValueError:  # The method refuses this member, and so has no verdict on it.
            continue
        for claim in held:
            if measured > claim.value(jc.Constants(problem), setting.steps) * (1 + 1e-4):
                report = jc.verify(claim, problem, steps=setting.steps, key=key)
                if report.verdict == "violated":
                    found.add(f"{setting.spelling}, {claim.name}, {problem}")
    return [claim.name for claim in held], found


@pytest.mark.parametrize("seed", SEEDS)
def test_no_member_is_violated_where_the_class_holds(seed, key, monkeypatch):
    # The search is slow, and can only turn "inconclusive" into "violated".
    monkeypatch.setattr(sys.modules[jc.worst_case.__module__], "search", lambda *_, **__: [])
    with jax.enable_x64() if seed % 3 == 2 else contextlib.nullcontext():
        held, found = breaches(seed, key)
    print(f"seed {seed}: {len(held) * MEMBERS} cases where the class holds: {held}")
    assert not found
    assert CASES or held == ["just above"]
