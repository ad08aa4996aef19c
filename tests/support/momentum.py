"""Methods with momentum, as a user writes them. Their coefficients may read t = 0, 1, ..."""

import jaxconvex as jc


def with_momentum(size, momentum, lookahead=0.0):
    """x' = x + momentum (x - before) - size g(x + lookahead (x - before))."""

    def step(state, oracle):
        x, before = state
        a, b, c = (f(oracle.t - 1) if callable(f) else f for f in (size, momentum, lookahead))
        return x + b * (x - before) - a * oracle.grad(x + c * (x - before)), x

    return jc.method(lambda w: (w, w), step, lambda state: state[0], batch=None)


def nesterov(delay):
    """Steps of 1, and momentum t / (t + delay)."""

    def step(state, oracle):
        x, y = state
        t, moved = oracle.t - 1, y - oracle.grad(y)
        return moved, moved + t / (t + delay) * (moved - x)

    return jc.method(lambda w: (w, w), step, lambda state: state[0], batch=None)


def triple_momentum(mu):
    """Of Van Scoy, Freeman and Lynch, for beta = 1."""
    rate = 1 - mu**0.5
    momentum = rate**2 / (2 - rate)
    lookahead, overshoot = momentum / (1 + rate), rate**2 / (1 - rate**2)

    def step(state, oracle):
        x, before = state
        gradient = oracle.grad((1 + lookahead) * x - lookahead * before)
        return (1 + momentum) * x - momentum * before - (1 + rate) * gradient, x

    def answer(state):
        return (1 + overshoot) * state[0] - overshoot * state[1]

    return jc.method(lambda w: (w, w), step, answer, batch=None)
