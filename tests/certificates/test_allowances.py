"""A certified bracket allows for its own rounding, and the work on it can be stopped."""

import contextlib
import threading
from fractions import Fraction

import numpy as np
import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile", "x64")


def expanded_square(seed):
    """Its terms are near 1e15 and its least value near 0. It is too long for the ellipsoid."""
    start = np.full(65, 4e6)
    centre = start + np.random.default_rng(seed).normal(size=65)
    height = centre @ centre
    least = Fraction(height) - sum(Fraction(entry) ** 2 for entry in centre)
    rows = (-2 * centre[None], np.array([height]))
    ball = jc.sets.Ball(30.0, start)
    return jc.Problem(lambda w, z: w @ w + z[0] @ w + z[1], rows, start, domain=ball), least


def test_a_bracket_holds_where_terms_cancel():
    for seed in range(3):
        problem, least = expanded_square(seed)
        best = jc.optimum(problem, steps=300)
        assert best.lower <= least <= best.upper and best.gap < 1000


def test_an_interrupt_stops_the_solver(monkeypatch):
    started, shares = threading.Event(), []

    def progress(name, total):
        def report(amount):
            shares.append(amount / total)
            started.set()

        return contextlib.nullcontext(report)

    def interrupted(future):
        started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxconvex.running.chunks.progress", progress)
    monkeypatch.setattr("concurrent.futures.Future.result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jc.optimum(expanded_square(0)[0], tol=1e-300, steps=2**30)
    assert 0 < sum(shares) < 0.01
