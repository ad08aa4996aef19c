"""The certified optimum of a support vector machine, beside liblinear."""

import argparse
import functools
import sys
import warnings

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import jaxconvex as jc
from bench.timing import Timing, agree, race

Data = tuple[sparse.csr_array, np.ndarray]


def svm(options: argparse.Namespace) -> None:
    """`optimum` of a newly built SVM on sparse unit rows, beside liblinear"""
    x, y = load_svmlight_file(options.libsvm) if options.libsvm else _generated()
    x = sparse.csr_array(normalize(x))
    x.indices, x.indptr = x.indices.astype("int32"), x.indptr.astype("int32")
    tenth = x[::10], y[::10]
    print(f"  {x.shape[0]:,} rows of {x.shape[1]} columns")
    misses = []
    for l2 in (1e-2, 1e-3, 1e-4, 1e-5):
        ours, small, peer = _timed((x, y), tenth, l2)
        agree("the least risk", ours.result.lower, peer.result, 1e-4)
        ratio, growth = ours.seconds / peer.seconds, ours.seconds / small.seconds
        print(
            f"  l2 = {l2:g}: {ours.seconds:.2f} s for a gap of {ours.result.gap:.0e}, "
            f"{ratio:.1f} times liblinear's time and {growth:.1f} times that of a tenth",
            flush=True,
        )
        if (ours.seconds > 2 and ratio > 30) or growth > 15 or ours.result.gap > 1e-6:
            misses.append(l2)
    on_ball = race({"": functools.partial(_optimum, (x, y), domain=jc.sets.Ball(5.0))}, 1)[""]
    print(f"  a ball of radius 5: {on_ball.seconds:.2f} s for a gap of {on_ball.result.gap:.0e}")
    if misses:
        sys.exit(f"optimum missed its target of time, growth or gap at l2 = {misses}")


def _timed(data: Data, tenth: Data, l2: float) -> list[Timing]:
    contenders = {
        "ours": lambda: _optimum(data, l2=l2),
        "tenth": lambda: _optimum(tenth, l2=l2),
        "peer": lambda: _liblinear(data, l2),
    }
    return list(race(contenders, 1).values())


def _optimum(data: Data, **options: object) -> jc.Optimum:
    """The problem is new each time, since an old one would remember its bracket."""
    return jc.optimum(jc.linear_problem(jc.losses.hinge, *data, **options))


def _liblinear(data: Data, l2: float) -> float:
    x, y = data
    model = LinearSVC(C=1 / (l2 * len(y)), loss="hinge", fit_intercept=False, tol=1e-6)
    with warnings.catch_warnings(action="ignore"):
        w = model.set_params(max_iter=100_000).fit(x, y).coef_[0]
    return np.maximum(0, 1 - y * (x @ w)).mean() + l2 / 2 * w @ w


def _generated(n: int = 49_749, d: int = 300, each: int = 12) -> Data:
    """Rows shaped like those of w8a: a few columns are common, and so is one class."""
    rng = np.random.default_rng(0)
    columns = (d * rng.random(n * each) ** 2).astype(int)
    x = sparse.csr_array((np.ones(n * each), (np.arange(n).repeat(each), columns)), (n, d))
    scores = x @ rng.normal(size=d) + rng.normal(size=n)
    return x, np.where(scores > np.quantile(scores, 0.9), 1.0, -1.0)
