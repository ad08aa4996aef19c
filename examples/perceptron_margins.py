"""The perceptron makes at most 1 / margin^2 mistakes on unit rows, if they have a margin."""

import sys

import jax
from matplotlib.figure import Figure

import jaxconvex as jc


def main(rows: int = 200, passes: int = 1000, plot: str | None = None) -> list[jc.Solution]:
    key, runs = jax.random.key(0), []
    samples = {
        "margin 0.3": jc.datasets.separable(key, rows, 2, 0.3),
        "margin 0.03": jc.datasets.separable(key, rows, 2, 0.03),
        "inseparable": jc.datasets.noisy(key, rows, 2, 0.1),
    }
    for name, (x, y) in samples.items():
        problem = jc.linear_problem(jc.losses.perceptron, x, y)
        runs.append(run := jc.learn(problem, jc.perceptron(output="best"), steps=passes * rows))
        print(f"{name}: {run.mistakes} mistakes, {jc.Status(int(run.status)).name}")
    if plot:
        figure = Figure(figsize=(12, 5), layout="constrained")
        for ax, name, run in zip(figure.subplots(1, 3), samples, runs, strict=True):
            jc.plots.separator(*samples[name], run.w, ax=ax).set_title(name)
            ax.get_legend().set(loc="upper center", bbox_to_anchor=(0.5, -0.08))
        figure.savefig(plot)
    return runs


if __name__ == "__main__":
    main(plot=sys.argv[1] if sys.argv[1:] else None)
