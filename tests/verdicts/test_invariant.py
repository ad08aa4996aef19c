"""No member of a class is "violated" where the class "holds".

Each seed draws a method as a user might spell it, four claims near its true worst case, and five
members. Each pair of a claim and a member is one case. JAXCONVEX_INVARIANT sets how many cases.
The wider classes and quantities have a scenario each, and claims for every T meet long runs.
"""

import contextlib
import dataclasses
import functools
import math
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
from jaxconvex import quantities as q
from jaxconvex.verdicts.measuring import Experiment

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


# The wider classes

D = 3
"""The dimension of their members."""

PLAIN = [h.unconstrained, h.no_penalty]
BOUNDED = [h.convex, h.bounded, h.no_penalty]


def start_excess(c):
    return c.start_risk - c.f_star


@dataclasses.dataclass
class Scenario:
    """A class in natural units, and a method on it.

    Attributes:
        assumes: If given, claims are verified on these hypotheses, and members are of any scale.
        unit: The quantity's, from the constants.
        credit: The multiple of the start's excess that is added to each claim.
    """

    family: jc.ProblemClass
    method: object
    quantity: jc.Quantity
    assumes: list | None = None
    unit: object = lambda c: 1.0
    credit: float = 0.0

    def claim(self, level):
        def value(c, T):
            plain = level * self.unit(c)
            return plain + self.credit * start_excess(c) if self.credit else plain

        return jc.Bound("mine", value, self.method, self.assumes or [], quantity=self.quantity)


def lazy(size, chance):
    """It takes each step only if a coin says so."""

    def step(w, oracle):
        return w - jnp.where(jax.random.bernoulli(oracle.key, chance), size, 0.0) * oracle.grad(w)

    return jc.method(lambda w: w, step)


def scenarios(rng):
    size, share = rng.uniform(0.4, 1.6), rng.uniform(0.1, 0.6)
    Class, n = jc.ProblemClass, int(rng.choice([2, 3]))
    last = jc.gd(size, output="last")
    ball = jc.gd(optax.sgd(size / 2, momentum=share), output="last")
    rows = Class(B=1.0, beta=1.0, mu=share / 2, n=n, sigma_star=share)
    pair = dataclasses.replace(rows, n=2)

    def in_order(order):
        return Scenario(rows, jc.sgd(size / 2, output="last", order=order), q.squared_distance)

    def growth(p, _, star):
        return p.f - star.f - share / 4 * (p.x - star.x) @ (p.x - star.x)

    def potential(run):
        here = run.at(run.w)
        return run.t * (here.f - run.star.f) + share * here.g @ (here.x - run.star.x)

    def steepness(p, star):
        return p.f - star.f + share * p.g @ p.g

    return {
        "not convex, with a gap": Scenario(
            Class(beta=1.0, gap=1.0, convex=False),
            lambda c, T: jc.gd(size / c.beta),
            q.least_squared_gradient,
            [h.smooth, *PLAIN],
            lambda c: c.beta * start_excess(c),
        ),
        "quadratics": Scenario(
            Class(B=1.0, beta=1.0, mu=share / 2, quadratic=True), ball, q.least_squared_gradient
        ),
        "a diameter and lmo": Scenario(
            Class(D=1.0, beta=1.0, constrained=True),
            jc.frank_wolfe(jc.schedules.power(2 + share, 1.0, 1.0)),
            q.excess_risk,
            [h.smooth_everywhere, h.convex_everywhere, *BOUNDED],
            lambda c: c.beta * c.D**2,
        ),
        "drawn rows": in_order("independent"),
        "cyclic rows": in_order("cyclic"),
        "shuffled rows": in_order("shuffled"),
        "coins": Scenario(pair, lazy(size / 2, 0.75), q.squared_distance),
        "the best iterate": Scenario(
            Class(B=1.0, rho=1.0, constrained=True),
            lambda c, T: jc.gd(share * c.B / c.rho, output="best"),
            q.excess_risk,
            [h.lipschitz, *BOUNDED],
            lambda c: c.B * c.rho,
        ),
        "regret": Scenario(
            Class(B=1.0, rho=1.0, constrained=True),
            lambda c, T: jc.sgd(size * c.B / c.rho, order="cyclic"),
            q.regret,
            [h.lipschitz, h.equal_rows, *BOUNDED],
            lambda c: c.B * c.rho,
        ),
        "a user's start": Scenario(Class(beta=1.0, start=steepness), last, q.squared_gradient),
        "a user's conditions": Scenario(
            Class(B=1.0, beta=1.0, convex=False, conditions=[growth]), last, q.squared_distance
        ),
        "a user's quantity": Scenario(Class(B=1.0, beta=1.0), ball, q.define("mine", potential)),
        "the start's excess": Scenario(
            Class(B=1.0, beta=1.0, mu=share / 2, n=2),
            jc.saga(size / 2),
            q.squared_distance,
            credit=share,
        ),
    }, {"floor": share / 2, "steepness": share}


def curved_loss(w, z):
    """A Huber function or a wave along each axis, plus a bowl and a tilt."""
    offset = w - z["centre"]
    u = z["axes"] @ offset
    inner = jnp.clip(u, -z["knees"], z["knees"])
    waves = 2 * (z["knees"] * jnp.sin(u / z["knees"] / 2)) ** 2
    shapes = z["bends"] @ (inner * (u - inner / 2)) + z["waves"] @ waves
    return shapes + z["mu"] / 2 * offset @ offset + z["tilt"] @ offset


def kinked_loss(w, z):
    offset = w - z["centre"]
    return z["slope"] * jnp.max(jnp.abs(z["axes"] @ offset)) + z["tilt"] @ offset


def wide_member(scenario, numbers, steps, rng):
    """A problem that is written from the definitions, at the limits of the scenario's class."""
    family = scenario.family
    length, slope = 10 ** rng.uniform(-2, 2, 2) if scenario.assumes else (1.0, 1.0)
    n = steps if scenario.quantity == q.regret else family.n or 1
    tilts = rng.normal(size=(n, D))
    tilts -= tilts.mean(0)
    norms = np.linalg.norm(tilts, axis=1) + 1e-300
    centre = length * rng.normal(size=D)
    axes = np.linalg.qr(rng.normal(size=(n, D, D)))[0]
    z = {"centre": np.tile(centre, (n, 1)), "axes": axes}
    if family.is_smooth:
        mu = numbers["floor"] if family.conditions else family.mu
        bends = slope / length * (1 - mu) * rng.choice([0, 1, rng.random()], (n, D))
        is_wave = rng.random((n, D)) < (0 if family.convex else 0.7)
        z |= {"bends": bends * ~is_wave, "waves": bends * is_wave, "mu": np.full(n, mu)}
        z["knees"] = length * (1e4 if family.quadratic else 1) * rng.uniform(0.1, 1, (n, D))
        z["tilt"] = tilts * min(family.sigma_star, 5) / max(np.mean(norms**2) ** 0.5, 1e-9)
        loss, known = curved_loss, {"smoothness": slope / length, "strong_convexity": mu or None}
        if not family.convex:
            known["strong_convexity"] = None
    else:
        z["tilt"] = slope * rng.random() * tilts / max(norms.max(), 1e-9)
        z["slope"] = slope - np.linalg.norm(z["tilt"], axis=1)
        loss, known = kinked_loss, {"lipschitz": slope}
    direction = rng.normal(size=D)
    offset = length * direction / np.linalg.norm(direction)
    if family.constrained:
        known["domain"] = jc.sets.Box(*np.sort([centre - offset / 2, centre + offset], axis=0))
    if family.start:
        row = jax.tree.map(lambda rows: jnp.asarray(rows[0]), z)
        at = jax.jit(jax.value_and_grad(loss))
        for factor in np.geomspace(30, 0.1, 200):
            value, gradient = at(centre + factor * offset, row)
            if value + numbers["steepness"] * gradient @ gradient <= 1:
                break
        offset = factor * offset
    known |= {"convex": family.convex, "minimiser": centre, "optimum": 0.0}
    return jc.Problem(loss, z, centre + offset, **known)


def share_of_bound(claim, problem, steps, key):
    """The mean of some runs over the bound, which is far quicker to find than a verdict."""
    c = jc.Constants(problem, key)
    method = claim.prescribed(c, steps, None, draws=problem.source.is_random)
    runs = Experiment(claim.quantity.metric(c, 1e-9), problem, method, steps, key)
    values = runs.sample(256 if runs.runner.is_random else 1).values
    return values.mean() / (claim.value(c, steps) or math.inf)


def assert_not_violated(claim, problems, steps, key):
    shares = [share_of_bound(claim, problem, steps, key) for problem in problems]
    print(f"at T = {steps}, members reach {np.round(shares, 3)} of the bound")
    for problem, share in zip(problems, shares, strict=True):
        if not share <= 1 + 1e-4:
            assert jc.verify(claim, problem, steps=steps, key=key).verdict != "violated"


SCENARIOS = list(scenarios(np.random.default_rng(0))[0])
ROUNDS = range(max(CASES // (20 * len(SCENARIOS) * MEMBERS), 1))


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("seed", ROUNDS)
def test_nor_on_a_wider_class(seed, name, key):
    rng = np.random.default_rng([seed, SCENARIOS.index(name)])
    every, numbers = scenarios(rng)
    scenario, steps = every[name], 2 if every[name].family.n else int(rng.choice([2, 3]))
    if name in ("cyclic rows", "shuffled rows"):
        steps = 3
    (probe,) = jc.verify(scenario.claim(1e3), scenario.family, steps=steps, key=key).checks
    unit = probe.bound / 1e3
    assert probe.verdict == "holds" and probe.lower <= probe.upper
    claim = scenario.claim(1.001 * probe.upper / unit)
    where = None if scenario.assumes else scenario.family
    (check,) = jc.verify(claim, where, steps=steps, key=key).checks
    assert check.verdict == "holds"
    members = [wide_member(scenario, numbers, steps, rng) for _ in range(MEMBERS)]
    assert_not_violated(claim, [check.worst.problem, *members], steps, key)


def huber_at(knee, w):
    return optax.huber_loss(w, delta=knee)


def long_claims(size):
    """True ones, each of which is attained at every T."""

    def descent(c, T):
        return jc.gd(size / c.beta, output="last")

    smooth = [h.convex, h.smooth, h.has_minimiser, *PLAIN]
    return {
        "smooth": jc.Bound(
            "mine", lambda c, T: c.beta * c.B**2 / (4 * size * T + 2), descent, smooth
        ),
        "Lipschitz": jc.bounds.gd_lipschitz,
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smooth", "Lipschitz"])
@pytest.mark.parametrize("seed", ROUNDS)
def test_nor_at_a_long_horizon_where_it_holds_for_every_horizon(seed, name, key, x64):
    rng = np.random.default_rng(seed)
    size, late = rng.choice([0.5, 0.75, 1.0]), int(rng.integers(20, 60))
    true = long_claims(size)[name]
    # This one is above the truth until T = late, and ends 3% under it.
    hopeful = dataclasses.replace(
        true, value=lambda c, T: true.value(c, T) * (97 * T + 103 * late) / (100 * (T + late))
    )
    assert jc.verify(true, steps="all", key=key).verdict == "holds"
    assert jc.verify(hopeful, steps="all", key=key).verdict != "holds"
    constants = {"beta": 1.0} if name == "smooth" else {"rho": 1.0, "constrained": True}
    scenario = Scenario(jc.ProblemClass(B=1.0, **constants), None, q.excess_risk, true.hypotheses)
    for steps in (100, 1000):
        members = [wide_member(scenario, {}, steps, rng) for _ in range(MEMBERS)]
        if name == "smooth":
            knee = 1 / (2 * size * steps + 1)
            huber = functools.partial(huber_at, knee)
            hardest = jc.Problem(huber, None, 1.0, smoothness=1.0, convex=True, minimiser=0.0)
        else:
            hardest = jc.instances.max_of_coordinates(steps)
        assert_not_violated(true, [hardest, *members], steps, key)
        assert share_of_bound(hopeful, hardest, steps, key) > 1
