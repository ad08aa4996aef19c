"""Posing a program for a class in which nothing bounds the minimiser's distance.

Measure each point from the start, and let z lead from the minimiser to the start. As z may be of
any length, its inner product with each other unknown may be any number, and so must cancel in a
proof as the values do. This file only helps to find weights: the exact check does not use it.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from jaxconvex.worstcase.combinations import POINT, ROUNDING, Combinations
from jaxconvex.worstcase.sdp.forms import Form, Multiples

Rows = dict[str, tuple[Form, bool]]
"""From a key to a form that is at most 0, and whether it is exactly 0."""


class Drifts:
    """What forms hold of z.

    Args:
        basis: Each named vector's coefficients on the unknown ones, of which the first is z.
    """

    def __init__(self, run: Combinations, basis: Mapping[str, np.ndarray]) -> None:
        totals = {name: run.on(POINT, vector).sum() for name, vector in basis.items()}
        self._shifts = {name: round(total) for name, total in totals.items()}
        self._basis, self._is_exact = basis, run.is_exact

    def are_free(self, rows: Iterable[tuple[Form, bool]]) -> bool:
        """Whether no row limits the square of z."""
        for form, is_equation in rows:
            terms = [float(c * self._shift(u) * self._shift(v)) for c, u, v in form.products]
            square = abs(sum(terms)) if is_equation else sum(terms)
            if square > ROUNDING * sum(map(abs, terms)):
                return False
        return True

    def of(self, form: Form) -> Multiples:
        """From the number of each unknown to the form's multiple of its product with z."""
        if not any(self._shift(u) or self._shift(v) for _, u, v in form.products):
            return {}
        drift = self._expanded(form, self._basis)
        if not self._is_exact:
            used = {name: abs(self._basis[name]) for name in form.names & self._basis.keys()}
            drift[abs(drift) <= ROUNDING * self._expanded(form.changed(abs), used)] = 0
        return {index: c for index, c in enumerate(drift.tolist()) if c}

    def _shift(self, multiples: Multiples) -> float:
        return sum(c * self._shifts[name] for name, c in multiples.items())

    def _expanded(self, form: Form, basis: Mapping[str, np.ndarray]) -> np.ndarray:
        derivative = form.derivative(self._shifts)
        zeros = 0 * next(iter(self._basis.values()))
        drift = sum((c * basis[name] for name, c in derivative.items()), zeros)
        drift[0] = self._shift(derivative)  # That is twice its multiple of the square.
        return drift


def measured_from_start(basis: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With z taken out of every vector. It keeps a name, so that the names span the unknowns."""
    without = {name: np.append(0, vector[1:]) for name, vector in basis.items()}
    size = len(next(iter(basis.values())))
    return without | {"z": np.eye(size)[0]}


def with_drifts(
    drifts: Drifts, goal: Form, rows: Rows, units: np.ndarray
) -> tuple[Form, Rows] | None:
    """With a value for each product with z, and only the rows that a proof can use.

    Their vectors are then to be `measured_from_start`. None if they hold no z in any case.

    Args:
        units: For each unknown, that of its product with z over that of a value.
    """

    def values(form: Form) -> Form:
        return Form([], {f"z{i}": c * units[i] for i, c in drifts.of(form).items()})

    of_goal = values(goal)
    moving = {key: own for key, (form, _) in rows.items() if (own := values(form)).values}
    if not moving:
        return None
    are_equations = [rows[key][1] for key in moving]
    is_usable = _can_cancel([*moving.values(), -of_goal], [*are_equations, False])
    useless = {key for key, usable in zip(moving, is_usable, strict=False) if not usable}
    kept = {
        key: (form + moving.get(key, 0), is_equation) for key, (form, is_equation) in rows.items()
    }
    return goal + of_goal, {key: pair for key, pair in kept.items() if key not in useless}


def _can_cancel(forms: list[Form], are_equations: list[bool]) -> np.ndarray:
    """Whether each can have a positive weight in a sum of them all that is 0.

    The linear program has a weight in two parts for each form, and wants the first parts to be 1.
    """
    from scipy.optimize import linprog

    names = sorted({name for form in forms for name in form.values})
    matrix = np.array([[form.values.get(name, 0.0) for form in forms] for name in names])
    matrix /= np.maximum(abs(matrix).max(0), 1e-300)
    rest = [(None if is_equation else 0, None) for is_equation in are_equations]
    solved = linprog(
        np.repeat([-1.0, 0.0], len(forms)),
        A_eq=np.hstack([matrix, matrix]),
        b_eq=np.zeros(len(names)),
        bounds=[(0, 1)] * len(forms) + rest,
    )
    return solved.x[: len(forms)] > 0.5 if solved.success else np.ones(len(forms), bool)
