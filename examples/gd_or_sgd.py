"""For the same passes over the data, SGD is far ahead of gradient descent at first."""

import jax

import jaxconvex as jc


def main(rows: int = 10_000, passes: int = 30) -> tuple[jax.Array, jax.Array]:
    key = jax.random.key(0)
    x, y = jc.datasets.noisy(key, rows, 10, 0.1)
    problem = jc.linear_problem(jc.losses.logistic2, x, y, domain=jc.sets.Ball(10.0))
    least = jc.optimum(problem).lower
    descent = jc.gd(jc.schedules.inverse_smoothness(), output="last")
    full = jc.learn(problem, descent, steps=passes, record_every=1)
    drawn = jc.learn(problem, jc.sgd(), steps=passes * rows, key=key, record_every=rows)
    gd, sgd = full.history.value - least, drawn.history.value - least
    print("passes  excess of GD  excess of SGD")
    for done, (a, b) in enumerate(zip(gd, sgd, strict=True), 1):
        print(f"{done:6} {a:13.6f} {b:14.6f}")
    return gd, sgd


if __name__ == "__main__":
    main()
