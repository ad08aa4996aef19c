"""Methods from the literature, written with `jc.method`. `oracle.t` counts steps from 1."""

import math

import jax.numpy as jnp
import numpy as np

import jaxconvex as jc


def first(state):
    return state[0]


def _twice(w):
    return w, w


def nesterov(size, momentum):
    """Proximal gradient steps from a point that is `momentum(t)` times the last move ahead."""

    def step(state, oracle):
        w, ahead = state
        new = oracle.prox(ahead - size * oracle.grad(ahead), size)
        return new, new + momentum(oracle.t) * (new - w)

    return jc.method(_twice, step, first, batch=None)


def averaging_heavy_ball(beta):
    """Goujaud, Taylor and Dieuleveut (2022), for convex functions under a parabola."""

    def step(state, oracle):
        w, before = state
        move = (oracle.t - 1) * (w - before) - oracle.grad(w) / beta
        return w + move / (oracle.t + 1), w

    return jc.method(_twice, step, first, batch=None)


def shrinking_sizes(beta, steps):
    """From the same paper: 1 / (beta u), where u = 1 at first and then solves u' (u' - u) = 2."""
    roots = [1.0]
    for _ in range(steps):
        roots.append(np.roots([1, -roots[-1], -2]).max())
    return 1 / (beta * np.array(roots[1:]))


def strongly_convex_silver_sizes(beta, mu, doublings):
    """The 2**doublings step sizes of Altschuler and Parrilo (2023)."""

    def size(ratio):
        return (1 / beta + ratio / mu) / (1 + ratio)

    inner, ratio = [], mu / beta
    for _ in range(doublings):
        growth = 1 - ratio + math.hypot(1, 1 - ratio)
        inner = [*inner, size(ratio / growth), *inner]
        ratio *= growth
    return np.array([*inner, size(ratio)])


def item(beta, mu):
    """The information-theoretic exact method (Taylor and Drori, 2021)."""
    q = mu / beta

    def step(state, oracle):
        z, w, weight = state
        root = jnp.sqrt((1 + weight) * (1 + q * weight))
        grown = (2 + 2 * root + (1 + q) * weight) / (1 - q) ** 2
        query = z + weight / ((1 - q) * grown) * (w - z)
        gradient = oracle.grad(query)
        reach = (1 + root) / (1 + q + q * weight)
        return z + reach * (q * (query - z) - gradient / beta), query - gradient / beta, grown

    return jc.method(lambda w: (w, w, jnp.zeros(())), step, first, batch=None)


def ogm_g(beta, steps):
    """Kim and Fessler's method for a small gradient (2021). Its momenta are OGM's, backwards."""
    momenta = [1.0]
    for growth in [4] * (steps - 1) + [8]:
        momenta.insert(0, 0.5 + math.sqrt(1 + growth * momenta[0] ** 2) / 2)

    def step(state, oracle):
        w, descended = state
        now, later = oracle.params[oracle.t - 1], oracle.params[oracle.t]
        new = w - oracle.grad(w) / beta
        push = (1 - 1 / now) * (new - descended) + new - w
        return new + (2 * later - 1) / (2 * now - 1) * push, new

    return jc.method(_twice, step, first, batch=None, params=momenta)


class TwoMomenta:
    """One momentum for the step and one for its gradient. The state is two successive points."""

    def __init__(self, size, momentum, lookahead):
        self.size, self.momentum, self.lookahead = size, momentum, lookahead

    def query(self, state):
        w, before = state
        return w + self.lookahead * (w - before)

    def moved(self, state, gradient):
        w, before = state
        return w + self.momentum * (w - before) - self.size * gradient, w

    def method(self, output):
        def step(state, oracle):
            return self.moved(state, oracle.grad(self.query(state)))

        return jc.method(_twice, step, output, batch=None)


def extrapolated(state, rate):
    """The point whose distance from the minimiser those methods shrink by `rate` at each step."""
    w, before = state
    return w + rate**2 / (1 - rate**2) * (w - before)


def triple_momentum(beta, mu):
    """Van Scoy, Freeman and Lynch (2018)."""
    rate = 1 - math.sqrt(mu / beta)
    momentum = rate**2 / (2 - rate)
    rule = TwoMomenta((1 + rate) / beta, momentum, momentum / (1 + rate))
    return rule.method(lambda state: extrapolated(state, rate))


def robust_momentum(beta, mu, rate):
    """The method of Cyrus, Hu, Van Scoy and Lessard (2018), and its potential."""
    size = (1 - rate) ** 2 * (1 + rate) / mu
    momentum = rate**3 / (1 - mu / beta)
    rule = TwoMomenta(size, momentum, momentum / (size * beta))
    weight = mu * (beta * (1 - rate**2) - mu) / (2 * rate * (1 - rate))

    def potential(run):
        p, star = run.at(rule.query(run.state)), run.star
        far = extrapolated(rule.moved(run.state, p.g), rate) - star.x
        off = p.x - star.x
        value, slope = p.f - star.f - mu / 2 * off @ off, p.g - mu * off
        return weight * far @ far + (beta - mu) * value - slope @ slope / 2

    return rule.method(first), jc.quantities.define("potential", potential)


def remembering_descent(size):
    """Gradient descent, whose state is the iterate and the one before it."""

    def step(state, oracle):
        w, _ = state
        return w - size * oracle.grad(w), w

    return jc.method(_twice, step, first, batch=None)


def halpern(pull):
    """Apply the map w - g(w), and go the share `pull(t)` of the way back to the start."""

    def step(state, oracle):
        w, start = state
        mapped = w - oracle.grad(w)
        return mapped + pull(oracle.t) * (start - mapped), start

    return jc.method(_twice, step, first, batch=None)


def optimal_proximal_point(size, mu):
    """Park and Ryu (2022), and with mu = 0, Kim (2021). The state starts with a step's two ends."""
    growth = 1 + 2 * size * mu

    def step(state, oracle):
        result, source, ahead, (earlier, weight) = state
        later = 1 + growth**2 * weight
        new = ahead - size * oracle.grad(ahead)
        push = (weight - 1) * (new - result) + (growth - 1) * weight * (new - ahead)
        push = push + growth * earlier * (source - result)
        return new, ahead, new + push / later, (weight, later)

    return jc.method(lambda w: (w, w, w, (jnp.zeros(()), jnp.ones(()))), step, first, batch=None)


def online_frank_wolfe(size, share):
    """Hazan and Kale (2012): a Frank-Wolfe step on the linearised losses so far, plus a ridge."""

    def step(state, oracle):
        w, start, total = state
        total = total + oracle.grad(w)
        vertex = oracle.lmo(size * total + w - start)
        return w + share * (vertex - w), start, total

    return jc.method(lambda w: (w, w, 0 * w), step, first, order="cyclic")
