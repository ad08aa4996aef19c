"""Margins of labelled rows, and separation posed as a problem for each method."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.maths import kinks, sets
from jaxconvex.problems import losses
from jaxconvex.problems.constraints import Constraint, Cut
from jaxconvex.problems.linear import LinearProblem, linear_problem
from jaxconvex.problems.problem import Problem
from jaxconvex.problems.rows import Rows
from jaxconvex.running.solution import Solution

__all__ = ["Separation", "of_examples", "of_sample", "of_separator"]

DENSE_LIMIT = 50_000_000


def of_examples(w: Any, x: Any, y: Any) -> Array:
    """y <w, x> / norm(w) for each row, and 0 for w = 0."""
    problem = linear_problem(losses.perceptron, x, y, w0=w)
    return problem.y * (problem.rows @ kinks.direction(problem.w0))


def of_separator(w: Any, x: Any, y: Any) -> Array:
    """The least margin of the rows under `w`: positive exactly if it separates them."""
    return -kinks.maximum(-of_examples(w, x, y))


def of_sample(x: Any, y: Any, *, intercept: bool = False) -> Optimum:
    """A certified bracket on the largest margin of any w, and a unit w that attains `lower`.

    The rows are proved separable if `lower` is positive.

    >>> round(of_sample([[1.0, 0.0], [0.0, 1.0]], [1, -1]).lower, 6)
    0.707107
    """
    dtype = jnp.result_type(float)
    with jax.enable_x64():
        found = widest(linear_problem(losses.perceptron, x, y, intercept=intercept))
    return dataclasses.replace(found, w=jnp.asarray(np.asarray(found.w), dtype))


def widest(problem: LinearProblem) -> Optimum:
    """The margin is the distance from 0 to the hull of the rows y x.

    So any point of the hull bounds it from above, as any w does from below. The nearest point
    comes from a non-negative least-squares problem.
    """
    from scipy.optimize import nnls

    if math.prod(problem.rows.shape) > DENSE_LIMIT:
        raise ValueError(f"the margin of a sample takes at most {DENSE_LIMIT:,} entries")
    x = np.asarray(jax.vmap(problem.rows.dense)(jnp.arange(problem.size)), float)
    signed, d = x * np.asarray(problem.y, float)[:, None], x.shape[1]
    scale = np.abs(signed).max() or 1.0
    signed /= scale
    system = np.vstack([signed.T, np.ones(len(x))])
    mix = nnls(system, np.eye(1, d + 1, d)[0], maxiter=50 * (len(x) + d))[0]
    nearest = mix @ signed / mix.sum()
    # The hull's point is tiny when the margin is, so its direction is better had from its rows.
    direct = np.linalg.lstsq(signed[mix > 0], np.ones(np.count_nonzero(mix)), rcond=None)[0]
    units = [v / size for v in (nearest, direct, np.ones(d)) if (size := np.linalg.norm(v))]
    w = max(units, key=lambda u: (signed @ u).min())
    rounding = 4 * (d + 2) * np.finfo(float).eps * np.linalg.norm(signed, axis=1).max()
    lower, upper = (signed @ w).min() - rounding, np.linalg.norm(nearest) + rounding
    return Optimum(float(lower * scale), float(upper * scale), w.astype(problem.w0.dtype))


class _Separates(Constraint):
    """{w : every y <w, x> > 0}, cut at its worst row."""

    rows: Rows
    y: Array

    def cut(self, w: Array, args: tuple[Any, ...]) -> Cut:
        margins = self.y * (self.rows @ w)
        i = jnp.argmin(margins)
        return Cut(margins[i] > 0, -self.y[i] * self.rows.dense(i), -margins[i])


def _worst_violation(w: Array, rows: Rows, y: Array) -> Array:
    return kinks.maximum(-y * (rows @ w))


def for_perceptron(problem: LinearProblem) -> Problem:
    """The problem's rows alone, from w = 0."""
    bare = dict(l2=None, penalty=None, weights=None, thresholds=None)
    return problem._replace(w0=jnp.zeros_like(problem.w0), domain=sets.Whole(), **bare)


def for_ellipsoid(problem: LinearProblem) -> Problem:
    """Separation as feasibility."""
    zero = jnp.zeros_like(problem.w0)
    return Problem._plain(None, zero, (), None, None, _Separates(*problem.data))


def for_subgradient(problem: LinearProblem) -> Problem:
    """Separation as the least worst violation on the unit ball, which is minus the margin."""
    zero = jnp.zeros_like(problem.w0)
    return Problem._plain(_worst_violation, zero, problem.data, sets.Ball(1.0), None, ())


@dataclasses.dataclass(frozen=True)
class Separation:
    """The answer of `separate`.

    Attributes:
        w: The normal of the hyperplane.
        separated: Whether every row has y <w, x> > 0.
        steps: The cuts, steps or mistakes that the method made.
        bound: The theory's limit on `steps`; infinite unless the rows are proved separable.
        margin: The bracket on the sample's margin.
        solution: The run itself, with its status.
    """

    w: Array = dataclasses.field(repr=False)
    separated: bool
    steps: int
    bound: float
    margin: Optimum
    solution: Solution = dataclasses.field(repr=False)
