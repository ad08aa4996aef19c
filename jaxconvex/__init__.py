"""Convex optimisation and learning in JAX, and whether a convergence bound holds.

It runs convex methods as compiled loops (`minimize`, `learn`, `trials`), checks a bound on a
problem with a statistical guarantee (`verify`), and proves or refutes it on a whole class of
problems (`verify` and `worst_case`, given a `ProblemClass`).
"""

import importlib
from typing import Any

from jaxconvex import moved
from jaxconvex.analysis import Analysis, Curvature, analyze, subgradient
from jaxconvex.certificates import margins
from jaxconvex.certificates.erm import erm
from jaxconvex.certificates.optimum import Optimum, optimum
from jaxconvex.claims import bounds, hypotheses, instances, quantities
from jaxconvex.claims.bound import Bound
from jaxconvex.claims.constants import Constants
from jaxconvex.claims.quantities import Quantity
from jaxconvex.counterexamples import checks
from jaxconvex.frontends.storage import load, save
from jaxconvex.frontends.sweeps.result import Sweep
from jaxconvex.frontends.sweeps.running import sweep
from jaxconvex.maths import kinks, penalties, sets
from jaxconvex.methods import schedules
from jaxconvex.methods.accelerated import fista, ogm
from jaxconvex.methods.adagrad import adagrad_norm
from jaxconvex.methods.base import Method, Status
from jaxconvex.methods.custom import method
from jaxconvex.methods.ellipsoid import ellipsoid
from jaxconvex.methods.frank_wolfe import frank_wolfe
from jaxconvex.methods.gradient import gd, sgd
from jaxconvex.methods.mirror import mirror_descent
from jaxconvex.methods.oracle import Oracle
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.methods.variance_reduced import saga, svrg
from jaxconvex.problems import datasets, losses, reductions
from jaxconvex.problems.constraints import SeparationOracle
from jaxconvex.problems.problem import Problem, linear_problem
from jaxconvex.running.calls import find_point, learn, minimize, perceptron_against
from jaxconvex.running.solution import Solution
from jaxconvex.running.streams import learn_stream
from jaxconvex.running.trials import trials
from jaxconvex.running.tuning import choose_step
from jaxconvex.studies.learnability import decompose, unlearnable
from jaxconvex.studies.separation import separate
from jaxconvex.verdicts.compare import compare
from jaxconvex.verdicts.comparison import Comparison
from jaxconvex.verdicts.rates import Rate, rate
from jaxconvex.verdicts.report import Report, Verdict
from jaxconvex.verdicts.study import worst_case
from jaxconvex.verdicts.tune import tune
from jaxconvex.verdicts.verify import verify
from jaxconvex.verdicts.worst import WorstCase
from jaxconvex.verdicts.worst_value import worst_value
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.proofs.proof import Proof

__all__ = [
    "Analysis",
    "Bound",
    "Comparison",
    "Constants",
    "Curvature",
    "Method",
    "Optimum",
    "Oracle",
    "Problem",
    "ProblemClass",
    "Proof",
    "Quantity",
    "Rate",
    "Report",
    "SeparationOracle",
    "Solution",
    "Status",
    "Sweep",
    "Verdict",
    "WorstCase",
    "adagrad_norm",
    "analyze",
    "bounds",
    "checks",
    "choose_step",
    "compare",
    "datasets",
    "decompose",
    "ellipsoid",
    "erm",
    "find_point",
    "fista",
    "frank_wolfe",
    "gd",
    "hypotheses",
    "instances",
    "kinks",
    "learn",
    "learn_stream",
    "linear_problem",
    "load",
    "losses",
    "margins",
    "method",
    "minimize",
    "mirror_descent",
    "ogm",
    "optimum",
    "penalties",
    "perceptron",
    "perceptron_against",
    "quantities",
    "rate",
    "reductions",
    "saga",
    "save",
    "schedules",
    "separate",
    "sets",
    "sgd",
    "subgradient",
    "svrg",
    "sweep",
    "trials",
    "tune",
    "unlearnable",
    "verify",
    "worst_case",
    "worst_value",
]

__version__ = "0.2.0"

moved.install()


def __getattr__(name: str) -> Any:
    # These two bring in scikit-learn and matplotlib, so they load on first use.
    if name in ("estimators", "plots"):
        return importlib.import_module(f"jaxconvex.frontends.{name}")
    raise AttributeError(f"module 'jaxconvex' has no attribute {name!r}")
