"""Margins of labelled rows, and separation posed as a problem for each method."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxconvex.certificates.optimum import Optimum
from jaxconvex.core import arguments
from jaxconvex.core.compiling import from_host
from jaxconvex.core.precision import float64
from jaxconvex.maths import kinks, sets
from jaxconvex.problems import losses
from jaxconvex.problems.constraints import Constraint, Cut
from jaxconvex.problems.problem import Problem, build, linear_problem
from jaxconvex.problems.rows import Rows
from jaxconvex.problems.sources import NoLoss, Objective
from jaxconvex.running.solution import Solution

__all__ = ["Separation", "of_examples", "of_sample", "of_separator"]

DENSE_LIMIT = 50_000_000


def of_examples(w: Any, x: Any, y: Any) -> Array:
    """y <w, x> / norm(w) for each row, and 0 for w = 0.

    Args:
        w: The normal of a hyperplane through the origin.
        x: The rows.
        y: Their labels, -1 and +1.

    >>> jc.margins.of_examples([2.0, 0.0], [[3.0, 1.0], [1.0, 5.0]], [1, -1]).tolist()
    [3.0, -1.0]
    """
    problem = linear_problem(losses.perceptron, x, y, w0=w)
    return problem.y * (problem.rows @ kinks.direction(problem.w0))


def of_separator(w: Any, x: Any, y: Any) -> Array:
    """The least margin of the rows under `w`: positive exactly if it separates them.

    Args:
        w: The normal of a hyperplane through the origin.
        x: The rows.
        y: Their labels, -1 and +1.

    >>> float(jc.margins.of_separator([2.0, 0.0], [[3.0, 1.0], [-1.0, 5.0]], [1, -1]))
    1.0
    """
    return -kinks.maximum(-of_examples(w, x, y))


@from_host()
def of_sample(x: Any, y: Any, *, intercept: bool = False) -> Optimum:
    """A certified bracket on the largest margin of any w, and a unit w that attains `lower`.

    The rows are proved separable if `lower` is positive.

    Args:
        x: The rows, with at most 50,000,000 entries.
        y: Their labels, -1 and +1.
        intercept: Whether to add a column of ones.

    >>> round(jc.margins.of_sample([[1.0, 0.0], [0.0, 1.0]], [1, -1]).lower, 6)
    0.707107
    """
    dtype = jnp.result_type(float)
    with float64():
        found = widest(linear_problem(losses.perceptron, x, y, intercept=intercept))
    return dataclasses.replace(found, w=jnp.asarray(np.asarray(found.w), dtype))


def widest(problem: Problem) -> Optimum:
    """The margin is the distance from 0 to the hull of the rows y x.

    So any point of the hull bounds it from above, as any w does from below. The nearest point
    comes from a non-negative least-squares problem.
    """
    from scipy.optimize import nnls

    if math.prod(problem.rows.shape) > DENSE_LIMIT:
        raise ValueError(f"the margin of a sample takes at most {DENSE_LIMIT:,} entries")
    x = problem.rows.to_host()
    x = np.asarray(x.toarray() if problem.rows.is_sparse else x, float)
    signed = x * np.asarray(problem.y, float)[:, None]
    d = x.shape[1]
    scale = np.abs(signed).max() or 1.0
    signed /= scale

    # The mix of the rows that comes nearest to 0 while its weights come near to a sum of 1.
    system = np.vstack([signed.T, np.ones(len(x))])
    wanted = np.append(np.zeros(d), 1.0)
    mix, _ = nnls(system, wanted, maxiter=50 * (len(x) + d))
    nearest = mix @ signed / mix.sum()

    # The hull's point is tiny when the margin is, so its direction is better had from its rows.
    support_vectors = signed[mix > 0]
    ones = np.ones(len(support_vectors))
    direct, *_ = np.linalg.lstsq(support_vectors, ones, rcond=None)
    candidates = (nearest, direct, np.ones(d))
    units = [v / size for v in candidates if (size := np.linalg.norm(v))]
    w = max(units, key=lambda u: (signed @ u).min())

    longest = np.linalg.norm(signed, axis=1).max()
    rounding = 4 * (d + 2) * np.finfo(float).eps * longest
    lower = (signed @ w).min() - rounding
    upper = np.linalg.norm(nearest) + rounding
    w = w.astype(problem.w0.dtype)
    return Optimum(float(lower * scale), float(upper * scale), w)


class _Separates(Constraint):
    """{w : every y <w, x> > 0}, cut at its worst row."""

    rows: Rows
    y: Array

    def cut(self, w: Array, args: tuple[Any, ...]) -> Cut:
        margins = self.y * (self.rows @ w)
        i = jnp.argmin(margins)
        worst = margins[i]
        normal = -self.y[i] * self.rows.dense(i)
        return Cut(inside=worst > 0, normal=normal, depth=-worst)


def _worst_violation(w: Array, rows: Rows, y: Array) -> Array:
    return kinks.maximum(-y * (rows @ w))


def for_perceptron(problem: Problem) -> Problem:
    """The problem's rows alone, from w = 0."""
    source = problem.linear_source._replace(l2=None).reweighted(None)
    return build(source, _zero(problem), derive=False)


def for_ellipsoid(problem: Problem) -> Problem:
    """Separation as feasibility."""
    return build(NoLoss(), _zero(problem), constraints=_Separates(*problem.data))


def for_subgradient(problem: Problem, least: tuple[float, float] | None = None) -> Problem:
    """Separation as the least worst violation on the unit ball, which is minus the margin."""
    source = Objective.of(_worst_violation, _zero(problem), problem.data)
    posed = build(source, _zero(problem), domain=sets.Ball(1.0), derive=False)
    return posed.with_constants(optimum=least)


def _zero(problem: Problem) -> Array:
    return arguments.owned(np.zeros(problem.w0.shape, problem.w0.dtype))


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

    >>> jc.separate(np.eye(2), [1, -1], "perceptron").steps
    2
    """

    w: Array = dataclasses.field(repr=False)
    separated: bool
    steps: int
    bound: float
    margin: Optimum
    solution: Solution = dataclasses.field(repr=False)
