"""The command line as a whole process, with an empty cache and then a full one."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from bench.timing import agree


def _timed(cache: str | None, *module: str) -> tuple[float, str]:
    """The seconds that a module takes, and what it prints."""
    settings = {}
    if cache:
        settings["JAX_COMPILATION_CACHE_DIR"] = cache
        settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    command = [sys.executable, "-m", *module]
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout.decode()


def verify(options: argparse.Namespace) -> None:
    """`jaxconvex verify` beside a script that runs the same experiment"""
    rounds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            script, risks = _timed(None, "bench.by_hand")
            first, _ = _timed(cache, "jaxconvex", "verify", "--json")
            second, printed = _timed(cache, "jaxconvex", "verify", "--json")
        rounds.append((script, first, second))
    report = json.loads(printed)
    for check, risk in zip(report["checks"], risks.split(), strict=True):
        agree("risk", check["estimate"] + report["optimum"]["upper"], float(risk), 2e-3)
    script, first, second = map(min, zip(*rounds, strict=True))
    print(f"  the script {script:.1f} s")
    print(f"  first run {first:.1f} s, {first / script:.2f} of the script's time")
    print(f"  second run {second:.1f} s, {second / script:.2f} of the script's time")


def theorems(options: argparse.Namespace) -> None:
    """`jaxconvex theorems`"""
    with tempfile.TemporaryDirectory() as cache:
        for name in ("first", "second"):
            print(f"  {name} run {_timed(cache, 'jaxconvex', 'theorems')[0]:.1f} s", flush=True)
