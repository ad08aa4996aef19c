"""A proof as a Python program that needs only the standard library."""

import dataclasses
import inspect
import string
import textwrap
from collections.abc import Iterator
from typing import Any

from jaxconvex.worstcase.classes.sets import SmoothComposite
from jaxconvex.worstcase.combinations import POINT
from jaxconvex.worstcase.proofs.notation import PLAIN, Expression, Notation, exact_text
from jaxconvex.worstcase.proofs.statement import Statement
from jaxconvex.worstcase.proofs.theorem import HOW_READ
from jaxconvex.worstcase.sdp.forms import Number, Row

_SCRIPT = string.Template('''"""$docstring
"""

import sys
from collections import namedtuple
from fractions import Fraction as F


class Sum(dict):
    """A linear combination: of unknown vectors, or of values, inner products and the number 1."""

    def __add__(self, other):
        other = other if isinstance(other, Sum) else {1: other}
        return Sum({key: self.get(key, 0) + other.get(key, 0) for key in {*self, *other}})

    def __rmul__(self, factor):
        return Sum({key: factor * self[key] for key in self})

    def __sub__(self, other):
        return self + -1 * other

    def __truediv__(self, divisor):
        return F(1) / divisor * self


def unknown(name):
    return Sum({name: F(1)})


def dot(u, v):
    return Sum({(i, j): u[i] * v[j] for i in u for j in v})


def square(u):
    return dot(u, u)


def at_most(left, right):
    return Sum() + left - right, "inequality"


def equal(left, right):
    return Sum() + left - right, "equation"


def require(fact, fault):
    if not fact:
        sys.exit("No proof: " + fault)


# The class.
$constants


$conditions


# The method. Each point is a combination of the unknown vectors.
UNKNOWNS = $unknowns
$symbols
$definitions

$records

# The theorem: OBJECTIVE <= BOUND.
OBJECTIVE = $objective
BOUND = $bound

# The proof: a weight for each inequality.
PROOF = [
$rows
]

# The origin may be put at the minimiser, since a shift of the problem shifts each point alike.
for point in [$points]:
    require(sum(point.get(name, 0) for name in $point_names) == 1, "a point singles out the origin")
$matching_sizes
# The weighted sum reads OBJECTIVE + remainder <= BOUND.
remainder = Sum() + BOUND - OBJECTIVE
for weight, (slack, kind) in PROOF:
    require(weight >= 0 or kind == "equation", "an inequality has a negative weight")
    remainder += weight * slack
require(remainder.get(1, 0) == 0, "the weights prove another bound")
require(not any(remainder[key] for key in remainder if type(key) is str), "a value is left over")

# S is the matrix of twice the remainder. Complete one square after another, until none is left.
S = [[F(remainder.get((i, j), 0)) + remainder.get((j, i), 0) for j in UNKNOWNS] for i in UNKNOWNS]
while S:
    (pivot, *line), *rest = S
    require(pivot > 0 or (pivot == 0 and not any(line)), "the remainder can be negative")
    S = [[x - a * b / (pivot or 1) for x, b in zip(row, line)] for a, *row in rest]

print("Proved: $subject is at most", BOUND)
''')

_MATCHING_SIZES = """
# The slope at the minimiser may be moved into h, since each proximal step moves it back.
for point, size in [{pairs}]:
    require(sum(point.get(name, 0) for name in {gradients}) == -size, "the sizes do not match")
"""


@dataclasses.dataclass(frozen=True)
class _Python(Notation):
    def name(self, name: str) -> str:
        return name.replace("*", "_star")

    def number(self, number: Number) -> Expression:
        text = exact_text(abs(number))
        return self.signed(number, Expression(self, text if text.isdigit() else f'F("{text}")'))


PYTHON = _Python(
    times="{} * {}",
    power="{}**{}",
    inner="dot({}, {})",
    square="square({})",
    at_most="at_most({}, {})",
    equal="equal({}, {})",
)


def script(statement: Statement) -> str:
    """`statement` is in the notation `PYTHON`."""
    theorem, groups = statement.theorem, list(statement.groups())
    rows = [(weight, row) for _, group in groups for weight, row in group]
    records = {point for _, row in rows for point in row.points if isinstance(point, tuple)}
    definitions = dict(statement.definitions())
    pairs = zip(theorem.unknowns, theorem.kinds, strict=True)
    constants = statement.constants.items()
    return _SCRIPT.substitute(
        docstring=_docstring(dataclasses.replace(statement, notation=PLAIN)),
        constants="\n".join(f'{name} = F("{exact_text(value)}")' for name, value in constants),
        conditions="\n\n\n".join(_definition(group[0][1]) for _, group in groups),
        unknowns=_names(theorem.unknowns),
        symbols="\n".join(_symbols(statement)),
        definitions="\n".join(f"{name} = {value}" for name, value in definitions.items()),
        records="\n".join(_records(records)),
        objective=statement.objective,
        bound=statement.bound,
        rows="\n".join(f"    ({weight}, {_call(row)})," for weight, row in rows),
        points=", ".join(definitions),
        point_names=_names([name for name, kind in pairs if kind == POINT]),
        matching_sizes=_matching_sizes(statement),
        subject=statement.subject,
    )


def _matching_sizes(statement: Statement) -> str:
    """The lines that check what `SmoothComposite` rests on, if that is in use."""
    composite, points = statement.theorem.composite, statement.theorem.points
    if not isinstance(composite, SmoothComposite):
        return ""
    sizes = {triple.x: 0 for triple in points.triples}
    sizes |= {step.y: step.size for step in composite.steps(points)}
    return _MATCHING_SIZES.format(
        pairs=", ".join(f"({name}, {PYTHON.number(size)})" for name, size in sizes.items()),
        gradients=_names([triple.g for triple in points.triples]),
    )


def _docstring(statement: Statement) -> str:
    claim = f"On every such problem, {statement.subject} is at most {statement.bound}."
    paragraphs = [
        "An exact check of a bound. It exits with status 0 if the proof is right.",
        statement.setting(),
        statement.method(),
        f"{claim} {statement.reduction()}",
        HOW_READ,
    ]
    return "\n\n".join(textwrap.fill(paragraph, 96) for paragraph in paragraphs)


def _definition(example: Row) -> str:
    """The condition as a function, written out from what it does to named points."""
    names = list(inspect.signature(example.condition).parameters)[: len(example.points)]

    def generic(name: str, point: Any) -> Any:
        if isinstance(point, str):
            return name
        return type(point)(*(f"{name}.{field}" for field in point._fields))

    row = example._replace(points=tuple(map(generic, names, example.points)))
    return (
        f"def {row.condition.__name__}({', '.join(names)}):\n"
        f'    """{row.condition.__doc__}"""\n'
        f"    return {PYTHON.statement(row.read(PYTHON.meaning))}"
    )


def _symbols(statement: Statement) -> Iterator[str]:
    theorem, points = statement.theorem, statement.theorem.points
    yield f"[{', '.join(map(PYTHON.name, theorem.unknowns))}] = map(unknown, UNKNOWNS)"
    values = [triple.f for triple in points.triples]
    if statement.family.constrained or statement.family.penalty:
        values += [points.start.h, *(step.h for step in points.steps)]
    yield f"[{', '.join(values)}] = map(unknown, {_names(values)})"
    yield f"{' = '.join(map(PYTHON.name, theorem.zeros))} = Sum()"


def _records(records: set[Any]) -> Iterator[str]:
    for kind in sorted({type(record) for record in records}, key=lambda kind: kind.__name__):
        name, fields = kind.__name__, " ".join(kind._fields)
        yield f"# {kind.__doc__}"
        yield f'{name} = namedtuple("{name}", "{fields}")'
        own = [record for record in records if type(record) is kind]
        for record in sorted(own, key=lambda record: (len(record[0]), record[0])):
            yield f"{_label(record)} = {name}({', '.join(map(str, PYTHON.meaning(record)))})"


def _label(point: Any) -> str:
    if isinstance(point, str):
        return PYTHON.name(point)
    return f"{type(point).__name__.lower()}_{PYTHON.name(point[0])}"


def _call(row: Row) -> str:
    return f"{row.condition.__name__}({', '.join(map(_label, row.points))})"


def _names(names: list[str]) -> str:
    return f'"{" ".join(names)}".split()'
