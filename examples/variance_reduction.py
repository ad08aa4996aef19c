"""For the same number of gradients, SAGA and SVRG converge linearly while SGD slows down.

SVRG's mean lies above most of its trials: the few that seldom refresh their gradient carry it.
"""

import jax
from matplotlib.figure import Figure

import jaxconvex as jc


@jax.enable_x64()
def main(file: str = "variance_reduction.png", rows: int = 500, n: int = 32) -> jc.Comparison:
    data_key, key = jax.random.split(jax.random.key(0))
    x, y = jc.datasets.noisy(data_key, rows, 10, 0.1)
    problem = jc.linear_problem(jc.losses.logistic, x, y, l2=0.01)
    methods = {
        "SGD": jc.sgd(jc.schedules.strongly_convex(), output="weighted"),
        "SAGA": jc.saga(),
        "SVRG": jc.svrg(),
    }
    # SAGA first fills its table. An SVRG step takes two gradients, and on average a third.
    steps = {"SGD": 20 * rows, "SAGA": 19 * rows, "SVRG": 19 * rows // 3}
    result = jc.compare(methods, problem, steps=steps, n=n, key=key, checkpoints=64)
    print(result)

    figure = Figure(figsize=(6, 4), layout="constrained")
    ax = jc.plots.curves(result, against="gradients", ax=figure.subplots())
    ax.set(xscale="linear", xlim=(0, 21 * rows))  # A linear rate is then a straight line.
    figure.savefig(file, dpi=150)
    return result


if __name__ == "__main__":
    main()
