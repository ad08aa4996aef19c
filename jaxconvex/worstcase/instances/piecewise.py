"""Whether a user's condition holds at all pairs of points, for a loss that is made of parabolas.

If the loss is a sum of functions of one coordinate each, so is the condition, beside its constant.
While p and q each stay on one piece, that term is a quadratic form in (p, q, 1). Such triples are
the sums, with weights of at least 0, of four that come from the pieces' ends. So the term is never
negative if the form's matrix on those four is copositive.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxconvex.worstcase.classes.written import Written
from jaxconvex.worstcase.combinations import ROUNDING
from jaxconvex.worstcase.sdp.forms import Form, Multiples

_SUBSETS = np.array(list(itertools.product([0.0, 1.0], repeat=4)))[1:]


class Arc(NamedTuple):
    """level + slope u + curvature u^2 / 2, for offsets u from the minimiser from low to high.

    At most one of the two ends is infinite.
    """

    low: float
    high: float
    level: float
    slope: float
    curvature: float


Axis = tuple[Arc, ...]
"""A differentiable function of one coordinate, which is 0 and level at 0."""


def is_met(condition: Written, axes: Sequence[Axis]) -> bool:
    """On the sum of these functions. Each may use up an equal part of the condition's constant."""
    constant = condition.floats.constant / len(axes)
    return all(_is_met_along(condition, axis, constant) for axis in axes)


@functools.lru_cache(maxsize=4096)
def _is_met_along(condition: Written, axis: Axis, constant: float) -> bool:
    cells = np.array(list(itertools.product(axis, repeat=2)))
    of_p, of_q = cells[:, 0], cells[:, 1]
    (p, p_scale), (q, q_scale) = _ends(of_p[:, [0, 0, 1, 1]]), _ends(of_q[:, [0, 1, 0, 1]])
    numbers = of_p[:, 2:], of_q[:, 2:], p * q_scale, q * p_scale, p_scale * q_scale
    form = Form(condition.floats.products, condition.floats.values, constant)
    sizes = _matrices(form.changed(abs), *map(np.abs, numbers))
    return _are_copositive(_matrices(form, *numbers) + ROUNDING * sizes, sizes)


def _ends(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As (u, 1), or for an infinite one as the direction (-1, 0) or (1, 0)."""
    is_finite = np.isfinite(offsets)
    return np.where(is_finite, offsets, np.sign(offsets)), is_finite.astype(float)


def _matrices(
    form: Form, of_p: np.ndarray, of_q: np.ndarray, p: np.ndarray, q: np.ndarray, one: np.ndarray
) -> np.ndarray:
    """For each pair of pieces, the form's matrix on four triples (p, q, one).

    Args:
        of_p, of_q: The level, slope and curvature of each piece.
    """

    def product(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return (u[:, :, None] * v[:, None] + v[:, :, None] * u[:, None]) / 2

    vectors = dict.fromkeys(["star.x", "star.g"], 0 * one)
    values = {"star.f": 0 * product(one, one)}
    for name, u, piece in (("p", p, of_p), ("q", q, of_q)):
        level, slope, curvature = piece.T[..., None]
        vectors[f"{name}.x"], vectors[f"{name}.g"] = u, slope * one + curvature * u
        values[f"{name}.f"] = product(level * one + slope * u, one) + product(curvature * u, u) / 2

    def vector(multiples: Multiples) -> np.ndarray:
        return sum((c * vectors[name] for name, c in multiples.items()), 0 * one)

    terms = [c * product(vector(left), vector(right)) for c, left, right in form.products]
    terms += [c * values[name] for name, c in form.values.items()]
    return sum(terms, form.constant * product(one, one))


def _are_copositive(matrices: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether a @ matrix @ a >= 0 for all a >= 0.

    If not, an eigenvector of some principal submatrix is such an a that shows it.
    """
    units = np.sqrt(np.diagonal(sizes, axis1=1, axis2=2))
    units = np.where(units > 0, units, 1)
    matrices = matrices / units[:, :, None] / units[:, None]
    if not np.isfinite(matrices).all():
        return False
    parts = matrices[:, None] * _SUBSETS[:, :, None] * _SUBSETS[:, None]
    trials = np.abs(np.linalg.eigh(parts).eigenvectors)
    return bool(np.einsum("csik,cij,csjk->csk", trials, matrices, trials).min() >= 0)
