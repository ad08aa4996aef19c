"""Pegasos' last iterate, the mean of all its iterates, and the mean of their second half.

With steps 1 / (l2 t) the first iterates are far off, and the whole mean is slow to forget them.
"""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import normalize, scale

import jaxconvex as jc

L2 = 0.01


def risks_in_numpy(x: np.ndarray, y: np.ndarray, steps: int, n: int) -> dict[str, np.ndarray]:
    """The risk of each answer in n runs, on other draws."""
    rng, signed = np.random.default_rng(0), y[:, None] * x
    w, total, suffix = np.zeros((3, n, x.shape[1]))
    for t in range(1, steps + 1):
        total += w
        if t > steps / 2:
            suffix += w
        rows = signed[rng.integers(len(x), size=n)]
        is_short = np.sum(rows * w, axis=1, keepdims=True) < 1
        w = w - (L2 * w - np.where(is_short, rows, 0)) / (L2 * t)
    answers = {"last": w, "mean": total / steps, "suffix": suffix / (steps - steps // 2)}
    return {
        name: np.maximum(1 - w @ signed.T, 0).mean(axis=1) + L2 / 2 * np.sum(w**2, axis=1)
        for name, w in answers.items()
    }


def main(file="pegasos_iterates.png", steps=(300, 1000, 3000, 10_000), n=512) -> jc.Comparison:
    x, benign = load_breast_cancer(return_X_y=True)
    x, y = normalize(scale(x)), 2.0 * benign - 1
    svm = jc.linear_problem(jc.losses.hinge, x, y, l2=L2)
    sizes = jc.schedules.power(1 / L2, exponent=1)
    methods = {name: jc.sgd(sizes, output=name) for name in ("last", "mean", "suffix")}
    result = jc.compare(methods, svm, steps=steps, n=n, key=jax.random.key(0))
    print(result)

    for name, risks in risks_in_numpy(x, y, max(steps), n).items():
        print(f"The exponent of {name}: {result.exponent(name)}")
        curve = result.curves[name]
        gap = curve.mean[-1] + result.optimum.lower - risks.mean()
        assert abs(gap) < 4 * np.hypot(curve.standard_error[-1], risks.std() / n**0.5)

    jc.plots.curves(result).figure.savefig(file, dpi=150)
    return result


if __name__ == "__main__":
    main()
