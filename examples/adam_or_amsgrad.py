"""Adam forgets a rare, large gradient, and goes to the worst point. AMSGrad remembers it.

The problem is of the kind that Reddi, Kale and Kumar give: the loss is z w on [-1, 1], where z is
usually -1 and rarely 30. The mean of z is positive, so the best w is -1.
"""

import jax
import optax
from matplotlib.figure import Figure

import jaxconvex as jc


def main(file: str = "adam_or_amsgrad.png", steps: int = 100_000, n: int = 128) -> jc.Comparison:
    slopes = [30.0] + [-1.0] * 19
    problem = jc.Problem(lambda w, z: z * w, slopes, 0.0, domain=jc.sets.Box(-1.0, 1.0))

    def rate(count: jax.Array) -> jax.Array:
        return 0.3 / (count + 1) ** 0.5

    methods = {
        "Adam": optax.adam(rate, b1=0.0, b2=0.9),
        "AMSGrad": optax.amsgrad(rate, b1=0.0, b2=0.9),
    }
    result = jc.compare(methods, problem, steps=steps, n=n, key=jax.random.key(0))
    print(result)

    figure = Figure(figsize=(6, 4), layout="constrained")
    jc.plots.curves(result, ax=figure.subplots())
    figure.savefig(file, dpi=150)
    return result


if __name__ == "__main__":
    main()
