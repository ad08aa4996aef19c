"""A proof for every T as a Python program that needs only the standard library."""

import dataclasses
import string
from collections.abc import Iterator

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.combinations import POINT, Ending
from jaxconvex.worstcase.proofs.script import PYTHON, head, weighted_run
from jaxconvex.worstcase.rates.induction import probed
from jaxconvex.worstcase.rates.statement import HOW_READ, RateStatement, Section
from jaxconvex.worstcase.sdp.forms import Number
from jaxconvex.worstcase.sdp.notation import PLAIN
from jaxconvex.worstcase.sdp.quotients import MOST_TRIED, at, step_number

_FUNCTIONS = string.Template('''def trimmed(p):
    return trimmed(p[:-1]) if p and p[-1] == 0 else p


def plus(p, q):
    return trimmed([sum(r[i] for r in (p, q) if i < len(r)) for i in range(max(len(p), len(q)))])


def times(p, q):
    product = [F(0)] * (len(p) + len(q))
    for i, a in enumerate(p):
        for j, b in enumerate(q):
            product[i + j] += a * b
    return trimmed(product)


def divided(p, q):
    """The quotient and the remainder."""
    quotient = []
    while len(p) >= len(q):
        term = [F(0)] * (len(p) - len(q)) + [p[-1] / q[-1]]
        quotient, p = plus(quotient, term), plus(p, times([-x for x in term], q))
    return quotient, p


def signs(p):
    """All that a polynomial may take at t = 1, 2, 3, ..., by its Taylor coefficients."""
    seen = set()
    for _ in range($most_tried):
        shifted = []
        for coefficient in reversed(p):
            shifted = plus(times(shifted, [1, 1]), [coefficient])
        p = shifted
        taylor = [(x > 0) - (x < 0) for x in p] or [0]
        seen.add(taylor[0])
        if not {-1, 1} <= set(taylor):
            return seen | {taylor[-1]}
    return {-1, 0, 1}


class Q:
    """A rational function of t, as two lists of coefficients. It is finite for every t >= 1."""

    def __init__(self, top, bottom=(F(1),)):
        common, rest = list(bottom), top
        while rest:
            common, rest = rest, divided(common, rest)[1]
        common = [x * bottom[-1] / common[-1] for x in common]
        self.top, self.bottom = divided(top, common)[0], divided(list(bottom), common)[0]

    def __add__(self, other):
        a, b = self, lifted(other)
        return Q(plus(times(a.top, b.bottom), times(b.top, a.bottom)), times(a.bottom, b.bottom))

    def __mul__(self, other):
        if isinstance(other, Sum):
            return NotImplemented
        return Q(times(self.top, lifted(other).top), times(self.bottom, lifted(other).bottom))

    def __rtruediv__(self, other):
        require(signs(self.top) in ({1}, {-1}), "a divisor may vanish")
        return Q(self.bottom, self.top) * other

    __radd__, __rmul__ = __add__, __mul__
    __neg__ = lambda self: -1 * self
    __sub__ = lambda self, other: self + -other
    __rsub__ = lambda self, other: -self + other
    __truediv__ = lambda self, other: self * (F(1) / other)
    __pow__ = lambda self, k: self * self ** (k - 1) if k else F(1)
    __eq__ = lambda self, other: not (self - other).top
    __ge__ = lambda self, zero: signs(times(self.top, self.bottom)) <= {0, 1}
    __gt__ = lambda self, zero: signs(times(self.top, self.bottom)) == {1}


def lifted(number):
    return number if isinstance(number, Q) else Q(trimmed([F(number)]))


def require_same(u, v):
    require(all(x == 0 for x in (Sum() + u - v).values()), "a gradient is taken at another point")


def require_claim(left, right, proof, squares):
    """That left <= right: the weighted sum leaves these squares, and a constant of at least 0."""
    rest = remainder_of(left, right, proof)
    for factor, vector in squares:
        require(factor >= 0, "a square has a negative factor")
        rest -= factor * square(vector)
    require(rest.get(1, 0) >= 0, "the weights prove another bound")
    pairs = (key for key in rest if type(key) is tuple)
    require(all(rest[i, j] + rest.get((j, i), 0) == 0 for i, j in pairs), "a square is wrong")


t = Q([F(0), F(1)])

# The theorem: the quantity after t steps is at most (CONSTANT FACTOR^t + ALLOWANCE) / WEIGHT.
CONSTANT = $constant
FACTOR = $factor
ALLOWANCE = $allowance
WEIGHT = $weight
require(WEIGHT > 0 and FACTOR > 0, "the weight or the factor is not positive")


def V($parameters):
    """The potential."""
    return Sum() + ($potential)
''')


def script(statement: RateStatement) -> str:
    """`statement` is in the notation `PYTHON`."""
    found, plain = statement.found, dataclasses.replace(statement, notation=PLAIN)
    theorem = f"On every such problem, {plain.subject} after T steps is at most {plain.bound}."
    paragraphs = [plain.setting(), theorem, plain.state(), plain.induction(), HOW_READ]
    numbers = {name: getattr(found, name) for name in ("constant", "factor", "allowance", "weight")}
    functions = _FUNCTIONS.substitute(
        {name: PYTHON.number(number) for name, number in numbers.items()},
        most_tried=MOST_TRIED,
        parameters=", ".join(["t", *map(PYTHON.name, _parameters(statement))]),
        potential=found.potential.read(PYTHON.meaning),
    )
    parts = [head(paragraphs, [section.statement for section in statement.sections]), functions]
    for section, t in zip(statement.sections, (1, step_number() + 1, None), strict=True):
        parts += [f"\n\n# {section.title}.\n", weighted_run(section.statement)]
        parts += (f"{line}\n" for line in _claim(statement, section, t))
    proved = f"Proved: for every T >= 1, {plain.subject} is at most {plain.bound}"
    return "".join([*parts, f"\nprint({proved!a})\n"])


def _parameters(statement: RateStatement) -> list[str]:
    names = [*statement.claims.vectors, *statement.claims.values]
    return [name for name in names if name in statement.found.potential.names]


def _claim(statement: RateStatement, section: Section, t: Number | None) -> Iterator[str]:
    """The lines that check one claim, which ends after t steps unless it is the last."""
    own, claim = section.statement, section.statement.theorem
    squares = own.certificate.squares
    yield "SQUARES = ["
    for factor, line in zip(squares.factors, squares.lines, strict=True):
        vector = PYTHON.combination(zip(line, claim.unknowns, strict=True))
        yield f"    ({PYTHON.number(factor)}, {vector}),"
    yield "]"
    names = _parameters(statement)
    now = f"V({', '.join(['t', *map(PYTHON.name, names)])})"
    if t is None:
        yield f"QUANTITY = {statement.quantity}"
        yield f"require_claim(WEIGHT * QUANTITY, {now} + ALLOWANCE, PROOF, SQUARES)"
        return
    yield "AFTER = Sum()"
    for ending in claim.points.run.endings:
        yield from _same_form(statement, claim, ending, t)
        meanings = statement.claims.arguments(claim, ending)
        given = (f"Sum() + ({statement.written(meanings[name])})" for name in names)
        time = "F(1)" if t == 1 else "t + 1"
        yield f"AFTER += {PYTHON.number(ending.chance)} * V({', '.join([time, *given])})"
    yield f"require_claim(AFTER, FACTOR * {'CONSTANT' if t == 1 else now}, PROOF, SQUARES)"


def _same_form(
    statement: RateStatement, claim: Estimation, ending: Ending, t: Number
) -> Iterator[str]:
    """The lines which check that a step hands on a state like the one that it began with."""
    induction, points = statement.claims.induction, claim.points

    def written(row: object) -> str:
        return f"Sum() + ({statement.written(points.combination(row))})"  # type: ignore[arg-type]

    last = induction.last
    for kind, totals, row in zip(last.kinds, last.carried, ending.state, strict=False):
        for name, total in totals.items():
            shifts = points.run.shifts(name).items()
            amounts = ", ".join(
                f'"{points.unknowns[i]}": {PYTHON.number(x)}' for i, x in shifts if x
            )
            move = f"({written(row)}, {PYTHON.number(at(total, t))})"
            yield f'require_shift("moving each {name}", {{{amounts}}}, [{move}])'
        if kind == POINT and statement.claims.family.is_composite:
            yield f'require(all(x >= 0 for x in ({written(row)}).values()), "a point is no mean")'
    for probe in induction.probes:
        (gradient,) = points.combination(ending.state[probe.gradient]).multiples
        _, triple = points.query_of(points.unknowns.index(gradient))
        yield f"require_same({triple.x}, {written(probed(probe, ending.state, t))})"
