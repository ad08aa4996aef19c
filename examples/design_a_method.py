"""Design a method: tune it, prove its rate for every T, export the theorem, and meet its rivals.

The heavy ball takes its gradient where it is, and Nesterov's method where its momentum leads. This
one takes it halfway between.
"""

from pathlib import Path

import jax
import optax
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import normalize, scale

import jaxconvex as jc


def halfway(state, oracle):
    w, velocity = state
    drift = oracle.params["momentum"] * velocity
    velocity = drift - oracle.params["step"] * oracle.grad(w + drift / 2)
    return w + velocity, velocity


def rivals(beta: float, mu: float) -> dict[str, jc.Method]:
    """Each with its classical tuning."""
    ratio = (beta**0.5 - mu**0.5) / (beta**0.5 + mu**0.5)
    updates = {
        "gradient descent": 2 / (beta + mu),
        "Nesterov": optax.sgd(1 / beta, ratio, nesterov=True),
        "heavy ball": optax.sgd(4 / (beta**0.5 + mu**0.5) ** 2, ratio**2),
    }
    return {name: jc.gd(update, output="last") for name, update in updates.items()}


def main(folder: Path = Path(), steps: int = 25) -> tuple[dict[str, jc.Rate], jc.Comparison]:
    x, y = load_breast_cancer(return_X_y=True)
    problem = jc.linear_problem(jc.losses.logistic, normalize(scale(x)), 2.0 * y - 1, l2=0.004)
    c, key, distance = jc.Constants(problem), jax.random.key(0), jc.quantities.squared_distance
    family = jc.ProblemClass(B=c.B, beta=c.risk_beta, mu=c.mu)

    guess = {"step": 1 / family.beta, "momentum": 0.3}
    mine = jc.method(lambda w: (w, 0 * w), halfway, lambda s: s[0], batch=None, params=guess)
    best = jc.tune(mine, family, steps="all", key=key, quantity=distance)
    print(best, best.worst, sep="\n\n", end="\n\n")
    (folder / "theorem.tex").write_text(best.worst.proof.to_latex())

    methods = {"halfway": best.method} | rivals(family.beta, family.mu)
    rates = {name: jc.rate(m, family, key=key, quantity=distance) for name, m in methods.items()}
    for name, rate in rates.items():
        print(f"{name}: {rate.reason or f'a factor of at most {rate.factor.upper:.4f}'}")

    result = jc.compare(methods, problem, steps=steps, key=key, quantity=distance)
    print("", result, sep="\n")
    jc.plots.curves(result, bound=best.worst.upper).figure.savefig(folder / "design.png")
    return rates, result


if __name__ == "__main__":
    with jax.enable_x64():
        main()
