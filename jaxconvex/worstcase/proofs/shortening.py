"""Seeking a proof that a person can read: few rows, and weights with small denominators."""

import math
import re
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.combinations import POINT, Combinations
from jaxconvex.worstcase.proofs.certificates import Certificate, certify
from jaxconvex.worstcase.proofs.check import NoProof
from jaxconvex.worstcase.sdp.forms import Form
from jaxconvex.worstcase.sdp.numbers import fraction
from jaxconvex.worstcase.sdp.program import Program
from jaxconvex.worstcase.sdp.solver import solve

_MOST_UNKNOWNS = 40
"""With more, the search would take many seconds, and nobody would read what it found."""

_LOSS = 5e-7
"""The part by which a short proof's bound may exceed the first one's."""

_CHARGE, _ROUNDS = 1e-5, 3
"""What each row in use is charged, as a part of the bound, and how often that is worked out."""

_IN_USE = (1e-3, 1e-5, 1e-7)
"""Guesses at the least weight of a row that is in use, as parts of the largest."""

_DENOMINATORS = (10, 100, 1000)

_MARGINS = (3e-8, 3e-9)


def shortened(
    theorem: Estimation, run: Combinations, family: ProblemClass, quantity: str, first: Certificate
) -> Certificate:
    """The first proposal that proves as much as `first`, or else `first` itself."""
    if len(theorem.unknowns) > _MOST_UNKNOWNS:
        return first
    program = Estimation.of(run, family, quantity).program(family)
    units = _natural_weights(theorem, family)
    bound = float(first.bound)
    for weights in _proposals(_neighbours_if_enough(program, bound), units, bound):
        try:
            found = certify(theorem, weights)
        except NoProof:
            continue
        if found.bound <= first.bound + _LOSS * abs(first.bound):
            return found
    return first


def _proposals(
    program: Program, units: dict[str, Fraction], bound: float
) -> Iterator[dict[str, Fraction]]:
    """The most readable first."""
    for part in _few_rows(program, bound):
        if tight := solve(part):
            natural = _in_units(part, tight.weights, units)
            for most in _DENOMINATORS:
                yield {key: units[key] * w.limit_denominator(most) for key, w in natural.items()}
        for margin in _MARGINS:
            if safe := solve(part, margin=margin * bound / part.row_units[0]):
                natural = _in_units(part, safe.weights, units)
                for digits in range(6, 14):
                    yield {key: units[key] * round(w, digits) for key, w in natural.items()}


def _neighbours_if_enough(program: Program, bound: float) -> Program:
    """Most proofs in papers compare each point with the next and with the minimiser only."""
    for most_apart in ((1,), (1, -1)):
        numbers = ([int(number) for number in re.findall(r"\d+", key)] for key in program.keys)
        is_near = [len(pair) < 2 or pair[1] - pair[0] in (0, *most_apart) for pair in numbers]
        part = program.restricted(np.flatnonzero(is_near | program.is_equation))
        solved = solve(part)
        if solved and solved.value <= bound + _LOSS / 10 * abs(bound):
            return part
    return program


def _few_rows(program: Program, bound: float) -> Iterator[Program]:
    """Ever larger sets of rows. A charge on small weights drives them to 0 (reweighted l1)."""
    charge = _CHARGE * bound / program.row_units[0] * ~program.is_equation
    sizes = np.ones(len(program.keys))
    for _ in range(_ROUNDS):
        if (solved := solve(program, tightening=-charge / (sizes + 1e-3))) is None:
            return
        sizes = np.abs(program.scaled(solved.weights))
    # The pairs with the minimiser, and the rows of one point, keep every unknown bounded.
    is_basic = np.array(["*" in key or "," not in key for key in program.keys])
    masks = [sizes > least * sizes.max() for least in _IN_USE]
    masks += [masks[-1] | is_basic, np.ones_like(is_basic)]
    for kept in dict.fromkeys(tuple(np.flatnonzero(mask | program.is_equation)) for mask in masks):
        yield program.restricted(np.array(kept))


def _in_units(
    program: Program, weights: np.ndarray, units: dict[str, Fraction]
) -> dict[str, Fraction]:
    pairs = zip(program.keys, weights.tolist(), strict=True)
    return {key: Fraction(weight) / units[key] for key, weight in pairs if math.isfinite(weight)}


def _natural_weights(theorem: Estimation, family: ProblemClass) -> dict[str, Fraction]:
    """For each row, the weight that has the right units. A simple proof has simple multiples."""
    length, slope = fraction(family.length), fraction(family.slope)
    kinds = dict(zip(theorem.unknowns, theorem.kinds, strict=True))

    def unit(form: Form) -> Fraction:
        for _, *vectors in form.products:
            if all(vectors):
                first, second = (kinds.get(next(iter(vector)), POINT) for vector in vectors)
                return (length if first == POINT else slope) * (
                    length if second == POINT else slope
                )
        return length * slope

    goal = unit(theorem.goal())
    return {key: goal / unit(theorem.slack(row)[0]) for key, row in theorem.rows.items()}
