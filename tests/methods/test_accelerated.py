import numpy as np

import jaxconvex as jc


def test_fista_takes_the_steps_of_beck_and_teboulle(quick_compile, x64, rows):
    x, y = rows
    size, strength, edge = 3.0, 0.02, 0.9
    penalty, box = jc.penalties.L1(strength), jc.sets.Box(-edge, edge)
    problem = jc.linear_problem(jc.losses.squared, x, y, penalty=penalty, domain=box)
    w, ahead, t = np.zeros(20), np.zeros(20), 1.0
    for _ in range(6):
        v = ahead - size * 2 * x.T @ (x @ ahead - y) / len(y)
        new = np.clip(np.sign(v) * np.maximum(np.abs(v) - size * strength, 0), -edge, edge)
        next_t = (1 + np.sqrt(1 + 4 * t**2)) / 2
        w, ahead, t = new, new + (t - 1) / next_t * (new - w), next_t
    assert (w == 0).any() and (np.abs(w) == edge).any()
    np.testing.assert_allclose(jc.learn(problem, jc.fista(size), steps=6).w, w, atol=1e-12)
