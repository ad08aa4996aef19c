"""Writes `format1/float64.pickle`. It must run on commit fa62eb3, never on later code."""

import pickle
from pathlib import Path

import jax

import jaxconvex as jc

with jax.enable_x64():
    problem = jc.linear_problem(jc.losses.squared, [[1 + 1e-12], [2.0]], [1.0, 1.0])
    run = jc.learn(problem, jc.gd(1e-12, output="last"), steps=1)
(Path(__file__).parent / "format1" / "float64.pickle").write_bytes(pickle.dumps((problem, run), 4))
