"""The time and memory of data files and estimators, on inputs that are wide but hold little."""

import argparse
import contextlib
import io
import signal
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import jaxconvex as jc
from bench.timing import peak_megabytes, race
from jaxconvex.frontends import cli


def files(options: argparse.Namespace) -> None:
    """`jaxconvex verify --scale sparse` on a LIBSVM file of three lines"""
    near = peak_megabytes(_verify, 10)
    print(f"  largest index 10: {near:.0f} MB", flush=True)
    for index in (10**5, 10**7):
        peak = peak_megabytes(_verify, index)
        print(f"  largest index {index:,}: {peak / near:.2f} times that", flush=True)


def _verify(index: int) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = Path(folder, "rows")
        path.write_text(f"1 1:1 2:1\n-1 2:2 {index}:1\n1 1:3\n")
        status = cli.main(
            ["verify", str(path), "--scale", "sparse", "--steps", "100", "--no-cache"]
        )
    assert status == 0, status


def estimators(options: argparse.Namespace) -> None:
    """`Classifier` with many classes, and with SGD on rows of 20 non-zeros"""
    few = peak_megabytes(_fit_classes, 2)
    many = peak_megabytes(_fit_classes, 14_000)
    print(f"  30,000 rows of 14,000 classes are refused, in {many / few:.2f} of the memory of 2")

    warnings.simplefilter("ignore")  # A fit that falls short of tol is timed all the same.
    rows = {columns: _text(columns) for columns in (10**3, 10**5, 10**7)}
    model = jc.estimators.Classifier(method="sgd")
    times = race({d: lambda d=d: model.fit(*rows[d]).coef_ for d in rows}, rounds=1)
    for columns, timing in times.items():
        ratio = timing.seconds / times[10**3].seconds
        print(f"  {columns:,} columns: {timing.seconds:.2f} s, {ratio:.1f} times the first")
    for settings in ({}, {"penalty": "l1"}, {"loss": "hinge", "method": "auto", "penalty": "l1"}):
        wait = _wait_for_ctrl_c({"method": "sgd"} | settings, *rows[10**5])
        print(f"  Ctrl-C takes {wait:.1f} s with {settings or 'the defaults'}", flush=True)


def _fit_classes(count: int) -> None:
    x = np.random.default_rng(0).normal(size=(30_000, 5))
    try:
        jc.estimators.Classifier().fit(x, np.arange(30_000) % count)
    except ValueError:
        assert count > 2
    else:
        assert count == 2


def _text(columns: int, n: int = 10_000) -> tuple[sparse.csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(n), 20), rng.integers(0, columns, 20 * n)
    x = sparse.csr_array((rng.random(20 * n), places), (n, columns))
    return x, x @ rng.normal(size=columns) > 0


def _wait_for_ctrl_c(settings: dict[str, Any], x: Any, y: Any, after: float = 2.0) -> float:
    """The seconds that a long fit takes to stop, when it is interrupted after compiling."""
    jc.estimators.Classifier(max_iter=10, tol=1e3, **settings).fit(x, y)
    model = jc.estimators.Classifier(max_iter=10**9, **settings)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, after)
    start = time.perf_counter()
    try:
        model.fit(x, y)
    except KeyboardInterrupt:
        return time.perf_counter() - start - after
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    raise RuntimeError("the fit ended before it could be interrupted")
