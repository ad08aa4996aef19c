"""A proof as a Python program that needs only the standard library."""

import dataclasses
import inspect
import string
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from jaxconvex.worstcase.proofs.statement import Statement
from jaxconvex.worstcase.proofs.theorem import HOW_READ
from jaxconvex.worstcase.sdp.forms import Labelled, Number, Row
from jaxconvex.worstcase.sdp.notation import PLAIN, Expression, Notation, exact_text

_HEAD = string.Template('''"""$docstring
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

    def __neg__(self):
        return -1 * self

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


def require_shift(what, amounts, moves):
    """If each unknown moves by its amount times some vector, each point must move as stated."""
    for point, move in moves:
        moved = sum(amount * point.get(name, 0) for name, amount in amounts.items())
        require(moved == move, "the run is another after " + what)


def remainder_of(objective, bound, proof):
    """The weighted sum reads objective + remainder <= bound."""
    remainder = Sum() + bound - objective
    for weight, (slack, kind) in proof:
        require(kind == "equation" or weight >= 0, "an inequality has a negative weight")
        remainder += weight * slack
    values = (remainder[key] for key in remainder if type(key) is str)
    require(all(value == 0 for value in values), "a value is left over")
    return remainder


# The class.
$constants


$conditions


''')

_RUN = string.Template("""# The method. Each point is a combination of the unknown vectors.
UNKNOWNS = $unknowns
$symbols
$definitions

$records

# The run is the same after each of these changes of the problem.
$shifts

# The proof: a weight for each inequality.
PROOF = [
$rows
]
""")

_THEOREM = string.Template("""
# The theorem: OBJECTIVE <= BOUND.
OBJECTIVE = $objective
BOUND = $bound

remainder = remainder_of(OBJECTIVE, BOUND, PROOF)
require(remainder.get(1, 0) == 0, "the weights prove another bound")

# S is the matrix of twice the remainder. Complete one square after another, until none is left.
S = [[F(remainder.get((i, j), 0)) + remainder.get((j, i), 0) for j in UNKNOWNS] for i in UNKNOWNS]
while S:
    (pivot, *line), *rest = S
    require(pivot > 0 or (pivot == 0 and not any(line)), "the remainder can be negative")
    S = [[x - a * b / (pivot or 1) for x, b in zip(row, line)] for a, *row in rest]

print($proved, BOUND)
""")


@dataclasses.dataclass(frozen=True)
class _Python(Notation):
    def name(self, name: str) -> str:
        return name.replace("*", "_star")

    def rational(self, number: Number) -> Expression:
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
    plain = dataclasses.replace(statement, notation=PLAIN)
    claim = f"On every such problem, {plain.subject} is at most {plain.bound}."
    reduction = f"{claim} {plain.reduction()} {plain.quantity_as_formula()}"
    theorem = _THEOREM.substitute(
        objective=statement.objective,
        bound=statement.bound,
        proved=ascii(f"Proved: {statement.subject} is at most"),
    )
    paragraphs = [plain.setting(), plain.method(), reduction, HOW_READ]
    return head(paragraphs, [statement]) + weighted_run(statement) + theorem


def head(paragraphs: list[str], statements: list[Statement]) -> str:
    """A docstring, the arithmetic, the class's constants, and each condition that is in use."""
    title = "An exact check of a bound. It exits with status 0 if the proof is right."
    text = "\n\n".join(textwrap.fill(paragraph, 96) for paragraph in [title, *paragraphs])
    constants = {name: x for one in statements for name, x in one.constants.items()}
    examples = {
        condition.__name__: group[0][1] for one in statements for condition, group in one.groups()
    }
    return _HEAD.substitute(
        docstring=text.encode("ascii", "namereplace")
        .decode()
        .replace("\\", "\\\\")
        .replace('"', "'"),
        constants="\n".join(f'{name} = F("{exact_text(x)}")' for name, x in constants.items()),
        conditions="\n\n\n".join(map(_definition, examples.values())),
    )


def weighted_run(statement: Statement) -> str:
    """The lines that name a run's points, and list its rows with their weights."""
    rows = [pair for _, group in statement.groups() for pair in group]
    records = {point for _, row in rows for point in row.points if isinstance(point, tuple)}
    return _RUN.substitute(
        unknowns=_names(statement.theorem.unknowns),
        symbols="\n".join(_symbols(statement)),
        definitions="\n".join(f"{PYTHON.name(name)} = {x}" for name, x in statement.definitions()),
        records="\n".join(_records(records)),
        shifts="\n".join(_shifts(statement)),
        rows="\n".join(f"    ({weight}, {_call(row)})," for weight, row in rows),
    )


def _shifts(statement: Statement) -> Iterator[str]:
    for description, amounts, moves in statement.shifts():
        given = ", ".join(f'"{name}": {PYTHON.number(x)}' for name, x in amounts.items() if x)
        wanted = ", ".join(f"({name}, {PYTHON.number(x)})" for name, x in moves.items())
        yield f'require_shift("{description}", {{{given}}}, [{wanted}])'


def _definition(example: Row) -> str:
    """The condition as a function, written out from what it does to named points."""
    names = list(inspect.signature(example.condition).parameters)[: len(example.points)]

    def generic(name: str, point: Any) -> Any:
        if isinstance(point, str | Labelled):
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
    if statement.family.is_composite:
        values += [member.h for member in (*points.given, *points.results)]
    values += theorem.least_values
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
    if isinstance(point, str | Labelled):
        return str(PYTHON.meaning(point))
    return f"{type(point).__name__.lower()}_{PYTHON.name(point[0])}"


def _call(row: Row) -> str:
    return f"{row.condition.__name__}({', '.join(map(_label, row.points))})"


def _names(names: Iterable[str]) -> str:
    return f'"{" ".join(names)}".split()'
