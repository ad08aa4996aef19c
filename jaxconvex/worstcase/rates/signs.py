"""Deciding exactly whether a formula is ever negative at a whole number.

Between the real roots of a certain polynomial, a formula made of radicals keeps its sign, so a few
values settle it.
"""

import collections
import math
from collections.abc import Iterator
from typing import Any

import sympy

Expr = Any
"""A SymPy expression."""

_MOST_DEGREE = 200

_MOST_CHECKED = 300
"""Up to where a sum of exponentials is compared one value at a time."""


class Undecided(Exception):
    """The formula is of a kind whose sign cannot be decided."""


def first_negative(formula: Expr, x: Expr, last: float = math.inf, *, or_zero: bool = False) -> Any:
    """The least x = 1, 2, ... at which a formula in radicals is negative or undefined, or None.

    Args:
        or_zero: Whether a value of 0 counts too.
    """
    refused = (None, -1, 0) if or_zero else (None, -1)
    return next((place for place, found in signs_met(formula, x, last) if found in refused), None)


def signs_met(formula: Expr, x: Expr, last: float = math.inf) -> Iterator[tuple[int, int | None]]:
    """In order, x = 1 and every later x at which its `sign` may change, each with that sign."""
    if formula.free_symbols - {x}:
        raise Undecided
    places = {1}
    if formula.has(x):
        powers = [power.base for power in formula.atoms(sympy.Pow) if not power.exp.is_Integer]
        poles = [power.base for power in formula.atoms(sympy.Pow) if power.exp.is_negative]
        for part in {formula, *powers, *poles}:
            places.update(_near_roots(part, x))
    for place in sorted(place for place in places if 1 <= place <= last):
        yield place, sign(formula.subs(x, place))


def sign(number: Expr) -> int | None:
    """That of a constant, or None if it is no finite real number."""
    if number.is_Rational:
        return (number.p > 0) - (number.p < 0)
    try:
        digits = number.evalf(30, maxn=2000, strict=True)
    except sympy.core.evalf.PrecisionExhausted:
        if sympy.simplify(number) == 0:
            return 0
        raise Undecided from None
    return int(sympy.sign(digits)) if digits.is_real and digits.is_finite else None


def _near_roots(formula: Expr, x: Expr) -> Iterator[int]:
    """The whole numbers next to every place where it may vanish."""
    if not formula.has(x):
        return
    norm = _norm(formula, x)
    if norm.is_zero and sympy.simplify(formula) != 0:
        raise Undecided
    for (low, high), _ in [] if norm.is_zero else norm.intervals(eps=sympy.S.Half):
        yield from range(int(sympy.floor(low)), int(sympy.ceiling(high)) + 2)


def _norm(formula: Expr, x: Expr) -> Any:
    """A polynomial in x that vanishes wherever the formula does. Each radical is eliminated."""
    roots: dict[tuple[Expr, int], Expr] = {}

    def without_radicals(part: Expr) -> Expr:
        if part.is_Rational or part == x:
            return part
        if part.is_Add or part.is_Mul:
            return part.func(*map(without_radicals, part.args))
        if not (part.is_Pow and part.exp.is_Rational and abs(part.exp.p) < _MOST_DEGREE):
            raise Undecided
        base = without_radicals(part.base)
        if part.exp.is_Integer:
            return base**part.exp
        return roots.setdefault((base, part.exp.q), sympy.Dummy()) ** part.exp.p

    norm = sympy.numer(sympy.together(without_radicals(formula)))
    if math.prod(order for _, order in roots) > _MOST_DEGREE:
        raise Undecided
    for (base, order), root in reversed(roots.items()):
        if norm.has(root):
            norm = sympy.resultant(norm, sympy.numer(sympy.together(root**order - base)), root)
    return sympy.Poly(norm, x)


def by_growth(formula: Expr, x: Expr) -> dict[Expr, Expr]:
    """The formula as a sum of terms b^x r(x), given as a map from each b to its r."""
    growing = [one for one in formula.atoms(sympy.Pow, sympy.exp) if one.as_base_exp()[1].has(x)]
    bases = {}
    replaced = {}
    for power in growing:
        base, exponent = power.as_base_exp()
        slope = sympy.diff(exponent, x)
        if base.has(x) or slope.has(x) or sign(base) != 1:
            raise Undecided
        symbol = sympy.Dummy()
        bases[symbol] = base**slope
        replaced[power] = symbol * base ** exponent.subs(x, 0)
    if not bases:
        return {sympy.S.One: formula}
    try:
        terms = sympy.Poly(formula.xreplace(replaced), *bases, domain="EX").terms()
    except sympy.PolynomialError:
        raise Undecided from None
    found: dict[Expr, Expr] = collections.defaultdict(lambda: sympy.S.Zero)
    for powers, factor in terms:
        found[math.prod(b**k for b, k in zip(bases.values(), powers, strict=True))] += factor
    return {base: factor for base, factor in found.items() if factor != 0}


def is_never_negative(formula: Expr, x: Expr) -> bool:
    """True only if that is proved for every x = 1, 2, ... The formula may hold exponentials.

    Each term that can be negative must be outweighed by a positive one of its own.
    """
    try:
        terms = sorted(by_growth(formula, x).items(), key=lambda term: term[0].evalf(50))
        debts = [term for term in terms if first_negative(term[1], x) is not None]
        spare = [term for term in terms if term not in debts]
        for debt in debts:
            payer = next((term for term in spare if _outweighs(*term, *debt, x)), None)
            if payer is None:
                return False
            spare.remove(payer)
    except Undecided:
        return False
    return True


def _outweighs(base: Expr, factor: Expr, other_base: Expr, other: Expr, x: Expr) -> bool:
    """Whether base^x factor + other_base^x other >= 0, where `factor` is not negative."""
    ratio = other_base / base
    if sign(1 - ratio) != 1:
        return False
    if not ratio.is_Rational:  # Any larger ratio will do, wherever the other term is negative.
        ratio = sympy.Rational(int(ratio.evalf(30) * 10**15) + 1, 10**15)
    for first in range(1, _MOST_CHECKED):
        if sign((factor + ratio**first * other).subs(x, first)) not in (0, 1):
            return False
        if first & (first - 1):
            continue
        # From here on, the share of the first term that the other takes must not grow.
        share = (-other / factor).subs(x, x + first - 1)
        if first_negative(share - ratio * share.subs(x, x + 1), x) is None:
            return True
    return False
