"""The three claims as one semidefinite program, whose unknowns are polynomials in s = t - 1.

A matrix of polynomials is positive semidefinite for every s >= 0 exactly when it is S + s S', where
both are sums of squares. A weight is a polynomial with no negative coefficient.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from jaxconvex.worstcase.classes.functions import lipschitz_gradient
from jaxconvex.worstcase.proofs.certificates import exact_squares
from jaxconvex.worstcase.proofs.check import Squares, matrix
from jaxconvex.worstcase.rates.claims import CONSTANT, Argument, Claims, Entries, Lyapunov
from jaxconvex.worstcase.rates.cone import Block, Cone, Linear
from jaxconvex.worstcase.rates.unknowns import NaturalUnknowns
from jaxconvex.worstcase.sdp import quotients
from jaxconvex.worstcase.sdp.forms import Form, Number, Row, value, vector
from jaxconvex.worstcase.sdp.quotients import (
    Polynomial,
    Quotient,
    coefficients_of,
    evaluated,
    parts,
    polynomial,
)

_FIRST, _STEP, _LAST = range(3)

_OF_NOISE = {"sigma", "sigma_star", "batch"}


class _Term(NamedTuple):
    """A variable of the cone, which multiplies s to this power and some entries."""

    variable: int
    power: Number
    entries: Entries


class _Multiplier(NamedTuple):
    """A polynomial in s: its coefficients are these variables times a scale."""

    variables: list[int]
    scale: Number

    def at(self, point: Linear) -> Number:
        coefficients = [self.scale * point[variable] for variable in self.variables]
        return evaluated(coefficients, quotients.step_number() - 1)


@dataclasses.dataclass
class Posed:
    """The cone of all proofs of a certain degree. Everything in it is in natural units.

    Attributes:
        potential: The user's, of which any positive multiple may be taken. By default any is.
        is_transient: Whether to leave out the start and every constant, and so ask only if the
            potential shrinks where there is no noise.
        is_of_state: Whether to seek only the simplest proofs: of a potential in the state alone,
            by comparing points with the minimiser.
        has_fractions: Whether the weights of a step's rows may have its denominator.
        weight, allowance: The variables of their coefficients.
        constant: That of C q.
        unit: The natural size of the quantity.
    """

    claims: Claims
    degree: int
    potential: Form | None = None
    is_transient: bool = False
    is_of_state: bool = False
    has_fractions: bool = False

    def __post_init__(self) -> None:
        self.cone = Cone()
        self._terms: list[list[_Term]] = [[], [], []]
        family = self.claims.family
        less_parabola = not self.degree and family.is_smooth and family.mu > 0
        self._unknowns = [
            NaturalUnknowns(claim, family, less_parabola=less_parabola) for claim in self.claims.all
        ]
        self._links: list[tuple[int, int]] = []
        shapes = [*self._shapes(), *([] if self.is_transient else [Form.of(1)])]
        self._potential = [(shape, self._add_shape(shape)) for shape in shapes]

        quantity = self._entries(_LAST, self.claims.last.objective)
        self.unit = _largest(quantity)
        self.weight = self._multiplier(
            _LAST, _times(-1, quantity), self.degree, signed=False
        ).variables
        self.allowance = self._multiplier(_LAST, {CONSTANT: 1}, self.degree, signed=True).variables
        (self.constant,) = self._multiplier(_FIRST, {CONSTANT: 1}, 0, signed=True).variables
        posed = (_STEP, _LAST) if self.is_transient else (_FIRST, _STEP, _LAST)
        self.rows = {claim: dict(self._add_rows(claim)) for claim in posed}
        self._squares = {claim: self._add_squares(claim) for claim in posed}

    def _entries(self, claim: int, form: Form) -> Entries:
        return self._unknowns[claim].entries(Form.of(form.read(self.claims.all[claim].meaning)))

    def _shapes(self) -> list[Form]:
        """The forms of which the potential is a sum."""
        if self.potential:
            return [self.potential]
        vectors, values = self.claims.vectors, self.claims.values
        if self.is_of_state:
            vectors, values = vectors[: len(self.claims.induction.step.carried)], []
        pairs = itertools.combinations_with_replacement(map(vector, vectors), 2)
        return [*(u @ v for u, v in pairs), *map(value, values)]

    def _add_shape(self, shape: Form) -> _Multiplier:
        claims, t = self.claims, quotients.step_number()
        now = {claim: self._entries(claim, shape) for claim in (_STEP, _LAST)}
        scale = 1 / _largest(now[_LAST])
        first = self._entries(_FIRST, claims.after(claims.first, shape, 1))
        later = self._entries(_STEP, claims.after(claims.step, shape, t + 1))
        is_users = shape is self.potential
        variables = []
        for power in range(1 if is_users else self.degree + 1):
            variable = self.cone.nonnegative() if is_users else self.cone.free()
            shrunk = variable if self.degree else self.cone.free()
            self._links.append((variable, shrunk))
            if power == 0:
                self._terms[_FIRST].append(_Term(variable, 1, _times(-scale, first)))
            self._terms[_STEP].append(_Term(variable, t**power, _times(-scale, later)))
            self._terms[_STEP].append(_Term(shrunk, (t - 1) ** power, _times(scale, now[_STEP])))
            self._terms[_LAST].append(_Term(variable, (t - 1) ** power, _times(scale, now[_LAST])))
            variables.append(variable)
        return _Multiplier(variables, scale)

    def _multiplier(
        self, claim: int, of: Entries, degree: int, *, signed: bool, over: Number = 1
    ) -> _Multiplier:
        scale, s = 1 / (_largest(of) * over), quotients.step_number() - 1
        make = self.cone.free if signed else self.cone.nonnegative
        variables = [make() for _ in range(degree + 1)]
        scaled = _times(scale, of)
        self._terms[claim] += [_Term(x, s**power, scaled) for power, x in enumerate(variables)]
        return _Multiplier(variables, scale)

    def _add_rows(self, claim: int) -> Iterator[tuple[str, _Multiplier]]:
        estimation = self.claims.all[claim]
        degree, over = 0 if claim == _FIRST else self.degree, 1
        if self.has_fractions and claim == _STEP:
            common = _common_denominator(self.claims.induction.coefficients)
            degree, over = degree + common.degree(), _as_number(common)
        for key, row in estimation.rows.items():
            if self.is_of_state and not _is_basic(key, row):
                continue
            form, is_equation = estimation.slack(row)
            found = self._unknowns[claim].entries(form)
            is_bounding = CONSTANT in found and not set(row.constants) <= _OF_NOISE
            if found and not (self.is_transient and is_bounding):
                yield key, self._multiplier(claim, found, degree, signed=is_equation, over=over)

    def _add_squares(self, claim: int) -> tuple[Number, list[Block]]:
        """Its equations, once their denominators are cleared. Gives that factor, and the blocks."""
        terms = self._terms[claim]
        common = _common_denominator(x for term in terms for x in term.entries.values())
        from_s = polynomial([1, 1])

        @functools.cache
        def cleared(number: Number, power: Number) -> list[Fraction]:
            top, bottom = parts(number * power)
            return coefficients_of((top * common // bottom)(from_s))

        degrees = {CONSTANT: 0, tuple: 0}
        for variable, power, found in terms:
            for key, number in found.items():
                if key == CONSTANT and self.is_transient:
                    continue
                coefficients = cleared(number, power)
                kind = tuple if isinstance(key, tuple) else key
                degrees[kind] = max(degrees.get(kind, 0), len(coefficients) - 1)  # type: ignore[index, call-overload]
                for exponent, coefficient in enumerate(coefficients):
                    self.cone.add((claim, key, exponent), variable, coefficient)

        for exponent in () if self.is_transient else range(degrees[CONSTANT] + 1):
            self.cone.add((claim, CONSTANT, exponent), self.cone.nonnegative(), Fraction(-1))
        size = self._unknowns[claim].count
        blocks = []
        for extra in range(min(degrees[tuple], 1) + 1):
            powers = (degrees[tuple] - extra) // 2 + 1
            blocks.append(self.cone.block(size * powers))
            for a, b in itertools.product(range(len(blocks[-1])), repeat=2):
                (p, i), (q, j) = divmod(a, size), divmod(b, size)
                equation = claim, (min(i, j), max(i, j)), p + q + extra
                self.cone.add(equation, int(blocks[-1][a, b]), Fraction(-1))
        return _as_number(common), blocks

    def shrinking_by(self, factor: Fraction) -> list[Linear]:
        """The equations that set q. With a degree above 0, it is always 1."""
        return [{shrunk: Fraction(1), variable: -factor} for variable, shrunk in self._links]

    @property
    def users_multiple(self) -> int:
        """The variable that multiplies the user's potential."""
        return self._potential[0][1].variables[0]

    def lyapunov(self, point: Linear, factor: Fraction) -> Lyapunov:
        """What a point of the cone stands for. The user's potential gets the multiple 1."""
        scale = 1 / self._potential[0][1].at(point) if self.potential else self.unit
        scaled = {variable: scale * x for variable, x in point.items()}
        potential = Form.of(0)
        for shape, multiplier in self._potential:
            potential = potential + multiplier.at(scaled) * shape
        return Lyapunov(
            potential=potential.changed(lambda number: number),
            factor=factor,
            constant=scaled[self.constant] / factor,
            weight=_Multiplier(self.weight, 1 / self.unit).at(scaled),
            allowance=_Multiplier(self.allowance, Fraction(1)).at(scaled),
            evidence=[self._argument(claim, scaled) for claim in (_FIRST, _STEP, _LAST)],
        )

    def _argument(self, claim: int, point: Linear) -> Argument:
        weights = {key: multiplier.at(point) for key, multiplier in self.rows[claim].items()}
        common, blocks = self._squares[claim]
        unknowns, s = self._unknowns[claim], quotients.step_number() - 1
        factors: list[Number] = []
        lines: list[Sequence[Number]] = []
        for extra, block in enumerate(blocks):
            found = exact_squares(matrix([[point[x] for x in row] for row in block.tolist()]))
            factors += [factor * s**extra / common for factor in found.factors]
            for line in found.lines:
                own = (line[i :: unknowns.count] for i in range(unknowns.count))
                lines.append(unknowns.in_old([evaluated(c, s) for c in own]))
        used = {key: weight for key, weight in weights.items() if weight}
        return Argument(used, Squares(factors, lines, [1] * unknowns.count))


def _common_denominator(numbers: Iterable[Number]) -> Polynomial:
    varying = {number for number in numbers if isinstance(number, Quotient)}
    denominators = (number.bottom for number in varying)
    return functools.reduce(lambda a, b: a * b // a.gcd(b), denominators, polynomial([1]))


def _as_number(of: Polynomial) -> Number:
    return evaluated(coefficients_of(of), quotients.step_number())


def _is_basic(key: str, row: Row) -> bool:
    """Whether it is of one point, or of a point and the minimiser, and follows from no others."""
    return ("*" in key or "," not in key) and row.condition is not lipschitz_gradient


def _times(factor: Number, found: Entries) -> Entries:
    return {key: factor * coefficient for key, coefficient in found.items()}


def _largest(found: Entries) -> Fraction:
    """The size of some entries after the first step."""
    sizes = (abs(Fraction(quotients.at(coefficient, 1))) for coefficient in found.values())
    return max(sizes, default=None) or Fraction(1)
