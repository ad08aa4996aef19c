"""A convex loss above the zero-one loss bounds the error rate, and can be minimised."""

import sys
from collections.abc import Sequence

import jax
from matplotlib.figure import Figure

import jaxconvex as jc
from jaxconvex import losses

SURROGATES = (losses.hinge, losses.logistic2, losses.squared_hinge, losses.exponential)


def main(
    rows: int = 2000, surrogates: Sequence[losses.Loss] = SURROGATES, plot: str | None = None
) -> dict[str, tuple[float, float]]:
    x, y = jc.datasets.noisy(jax.random.key(0), rows, 10, 0.1)
    results = {}
    for loss in surrogates:
        best = jc.optimum(jc.linear_problem(loss, x, y, domain=jc.sets.Ball(10.0)))
        error = float(losses.zero_one(x @ best.w, y).mean())
        results[loss.name] = error, best.upper
        print(f"{loss.name:14} error rate {error:.3f} <= least surrogate risk {best.upper:.3f}")
    if plot:
        figure = Figure(layout="constrained")
        jc.plots.losses([losses.zero_one, *surrogates], ax=figure.subplots())
        figure.savefig(plot)
    return results


if __name__ == "__main__":
    main(plot=sys.argv[1] if sys.argv[1:] else None)
