"""The learning curves of ERM and SGD, on least squares with standard normal rows.

With m examples in d dimensions and label noise sigma, the empirical risk minimiser has expected
excess exactly sigma^2 d / (2 (m - d - 1)). One pass of averaged SGD comes close to it as m grows.
"""

import jax
import numpy as np

import jaxconvex as jc


def main(file="learning_curves.png", sizes=(20, 50, 200, 2000), n=500) -> jc.Comparison:
    d, sigma = 5, 1.0
    best = np.ones(d) / d**0.5

    def formula(m):
        return sigma**2 * d / (2 * (m - d - 1))

    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        z = jax.random.normal(key, (d + 1,))
        return z[:d], z[:d] @ best + sigma * z[d]

    problem = jc.Problem(
        lambda w, z: (z[0] @ w - z[1]) ** 2 / 2,
        draw,
        np.zeros(d),
        risk=lambda w: ((w - best) @ (w - best) + sigma**2) / 2,
        minimiser=best,
    )
    methods = {"ERM": jc.erm(), "SGD": jc.sgd(1 / (4 * (d + 2)))}
    result = jc.compare(methods, problem, steps=sizes, n=n, key=jax.random.key(0))
    print(result)

    erm, sgd = result.curves.values()
    exact = formula(erm.steps)
    assert (abs(erm.mean - exact) < 4 * erm.standard_error).all()
    assert 0.9 < sgd.mean[-1] / exact[-1] < 1.3

    jc.plots.curves(result, bound={"the formula": formula}).figure.savefig(file, dpi=150)
    return result


if __name__ == "__main__":
    main()
