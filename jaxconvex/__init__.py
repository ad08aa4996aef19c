"""Convex optimisation and learning in JAX, with statistical checks of convergence bounds."""

from jaxconvex.maths import kinks, losses, penalties, sets
from jaxconvex.maths.tracing import subgradient
from jaxconvex.methods import schedules
from jaxconvex.methods.base import Status
from jaxconvex.methods.custom import method
from jaxconvex.methods.ellipsoid import ellipsoid
from jaxconvex.methods.gradient import fista, gd, sgd
from jaxconvex.methods.perceptron import perceptron
from jaxconvex.problems import reductions
from jaxconvex.problems.constraints import SeparationOracle
from jaxconvex.problems.linear import linear_problem
from jaxconvex.problems.problem import Problem
from jaxconvex.running.calls import find_point, learn, minimize, perceptron_against
from jaxconvex.running.solution import Solution
from jaxconvex.running.streams import learn_stream
from jaxconvex.running.trials import trials
