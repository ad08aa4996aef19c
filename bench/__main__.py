"""`python -m bench [SECTION ...]`: jaxconvex beside its peers, on whichever backend JAX finds."""

import argparse
import importlib.metadata
import os
import platform

import jax

from bench import (
    ellipsoid,
    frontends,
    optimum,
    processes,
    rates,
    samplers,
    scaling,
    search,
    sgd,
    sparse,
    ties,
    worstcase,
)

SECTIONS = {
    "sgd": sgd.headline,
    "methods": sgd.methods,
    "repeats": sgd.repeats,
    "shapes": sgd.shapes,
    "samplers": samplers.noise,
    "ties": ties.cost,
    "single": sgd.single,
    "sparse": sparse.steps,
    "ellipsoid": ellipsoid.cuts,
    "perceptron": ellipsoid.perceptron,
    "verify": processes.verify,
    "theorems": processes.theorems,
    "worstcase": worstcase.descent,
    "harder": worstcase.harder,
    "tune": worstcase.tuning,
    "linear": rates.linear,
    "rates": rates.sublinear,
    "search": search.no_proof,
    "optimum": optimum.svm,
    "files": frontends.files,
    "estimators": frontends.estimators,
    "scaling": scaling.growth,
    "memory": scaling.memory,
    "programs": scaling.programs,
    "steps": sparse.choosing,
    "extremes": scaling.extremes,
}

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
parser.add_argument("--seeds", type=int, help="default: 1024 on a CPU, 65536 elsewhere")
parser.add_argument("--data", help="a CSV file to use in place of generated rows of 4601 x 57")
parser.add_argument("--baseline", help="a folder with another commit, for the section harder")
parser.add_argument("--libsvm", help="a LIBSVM file, such as w8a, for the section optimum")
options = parser.parse_args()
if unknown := set(options.sections) - set(SECTIONS):
    parser.error(f"no such section: {', '.join(unknown)}")
options.seeds = options.seeds or (1024 if jax.default_backend() == "cpu" else 65_536)
print(
    f"JAX {importlib.metadata.version('jax')}, Python {platform.python_version()}, "
    f"{jax.device_count()} x {jax.devices()[0].device_kind}, {os.cpu_count()} cores"
)
for name in options.sections or SECTIONS:
    print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
    SECTIONS[name](options)
