"""A proof of a bound for every T, which can be checked without the solver."""

import dataclasses
import functools
from fractions import Fraction
from typing import Any

import sympy

from jaxconvex.core.tables import Shown, TextTable
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.metrics import METRICS
from jaxconvex.worstcase.combinations import Combinations, Obstacle
from jaxconvex.worstcase.proofs.check import NoProof, Squares
from jaxconvex.worstcase.proofs.latex import LATEX
from jaxconvex.worstcase.proofs.script import PYTHON
from jaxconvex.worstcase.rates import horizon, script, statement
from jaxconvex.worstcase.rates.claims import Argument, Claims, Lyapunov
from jaxconvex.worstcase.rates.exact import as_formula
from jaxconvex.worstcase.rates.horizon import HORIZON
from jaxconvex.worstcase.rates.induction import Induction
from jaxconvex.worstcase.rates.signs import Expr
from jaxconvex.worstcase.rates.statement import RateStatement
from jaxconvex.worstcase.sdp import quotients
from jaxconvex.worstcase.sdp.forms import Form
from jaxconvex.worstcase.sdp.notation import PLAIN, Notation
from jaxconvex.worstcase.sdp.numbers import rounded_up, simplest_near


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class RateProof(Shown):
    """A potential that no step increases, and that bounds the quantity. It exports as a `Proof`.

    Attributes:
        family: The class.
        quantity: The name of what is bounded.
        induction: The method's first step, any later one, and its answer.
        lyapunov: The potential, and a weight for each inequality in use.
    """

    family: ProblemClass
    quantity: str
    induction: Induction
    lyapunov: Lyapunov

    def exact(self) -> Expr:
        """The bound, as a SymPy expression in the symbol T. Raises unless the proof is right."""
        return self.bound.subs(HORIZON, sympy.Symbol(HORIZON.name))

    def check(self) -> Expr:
        """The same."""
        return self.exact()

    def upper(self, steps: int) -> float:
        """The bound after this many steps, rounded up."""
        return rounded_up(self.bound.evalf(30, subs={HORIZON: steps}))

    def to_latex(self) -> str:
        """A document: the theorem, the potential, and the weights and squares of each claim."""
        return statement.document(self._statement(LATEX))

    def to_script(self) -> str:
        """Python that needs only the standard library, and exits with 0 if the proof is right."""
        return script.script(self._statement(PYTHON))

    @property
    def subject(self) -> str:
        """What is bounded, such as "the expected excess risk"."""
        return self._statement(PLAIN).subject

    def rounded(self) -> str:
        """The bound as text, with decimals in place of long fractions."""
        return str(statement.with_decimals(self.bound))

    @property
    def runs(self) -> tuple[Combinations, ...]:
        """All that it speaks of."""
        return self.induction[:3]

    @functools.cached_property
    def _claims(self) -> Claims:
        try:
            claims = Claims(self.induction, self.family, self.quantity)
            claims.check(self.lyapunov)
        except (NoProof, Obstacle) as fault:
            raise NoProof(f"this potential proves nothing: {fault}") from None
        return claims

    @functools.cached_property
    def bound(self) -> Expr:
        """`exact`, in a symbol that is known to be a positive whole number."""
        claims, found, size = self._claims, self.lyapunov, self.induction.size
        weight, allowance = (as_formula(x, HORIZON) for x in (found.weight, found.allowance))
        start = as_formula(found.constant * found.factor)
        scale = 1
        if size is not None:
            share = as_formula(found.evidence[0].weights.get(claims.start_row, 0))
            distance, used = (as_formula(simplest_near(x.B)) for x in (self.family, claims.family))
            start += share * ((distance / size) ** 2 - used**2)
            units: Any = METRICS[self.quantity].units
            scale = size ** as_formula(units.length + units.value)
        if found.factor != 1:
            factor = as_formula(found.factor)
            return scale * (start / factor / weight) * factor**HORIZON + scale * allowance / weight
        return _tidy(scale * (start + allowance) / weight)

    def _statement(self, notation: Notation) -> RateStatement:
        distance = None if self.induction.size is None else simplest_near(self.family.B)
        return RateStatement(self._claims, self.lyapunov, self.bound, distance, notation)

    def as_table(self) -> TextTable:
        plain = self._statement(PLAIN)
        lines = [plain.setting(), plain.state(), *plain.last.steps(), plain.potential()]
        lines += filter(None, [plain.rescaling()])
        lines += (f"{section.title}: {section.claim}" for section in plain.sections)
        lines.append(
            f"Here Q = {plain.quantity}. to_latex() has the weights that prove each claim."
        )
        title = f"Proof that for every T, {plain.subject} is at most {self.bound}"
        return TextTable(title, (), (), lines)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the class and the quantity."""
        found, size, write = self.lyapunov, self.induction.size, quotients.to_data
        numbers = found.factor, found.constant, found.weight, found.allowance
        evidence = [
            {
                "weights": {key: write(weight) for key, weight in weights.items()},
                "factors": list(map(write, squares.factors)),
                "lines": [list(map(write, line)) for line in squares.lines],
            }
            for weights, squares in found.evidence
        ]
        return {
            "runs": [run.to_dict(write) for run in self.runs],
            "size": None if size is None else horizon.to_data(size),
            "potential": found.potential.to_data(write),
            "numbers": list(map(write, numbers)),
            "evidence": evidence,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any], family: ProblemClass, quantity: str) -> "RateProof":
        """The inverse of `to_dict`. It is not checked yet."""
        read = quotients.from_data

        def argument(stored: dict[str, Any]) -> Argument:
            lines = [list(map(read, line)) for line in stored["lines"]]
            weights = {key: read(weight) for key, weight in stored["weights"].items()}
            return Argument(weights, Squares(list(map(read, stored["factors"])), lines, []))

        first, step, last = (Combinations.from_dict(run, read) for run in data["runs"])
        size = data["size"] and horizon.from_data(data["size"])
        factor, constant, weight, allowance = map(read, data["numbers"])
        potential, evidence = (
            Form.from_data(data["potential"], read),
            map(argument, data["evidence"]),
        )
        found = Lyapunov(
            potential, Fraction(factor), Fraction(constant), weight, allowance, list(evidence)
        )
        return cls(family, quantity, Induction(first, step, last, size), found)


def _tidy(formula: Expr) -> Expr:
    """As a floor and a fraction, or with radicals as a sum."""
    if not formula.is_rational_function(HORIZON):
        return sympy.expand(formula)
    top, bottom = sympy.fraction(sympy.cancel(formula))
    floor, rest = sympy.div(top, bottom, HORIZON)
    leading = sympy.Poly(bottom, HORIZON).LC()
    if abs(leading) > statement.LONG:
        return floor + sympy.expand(rest / leading) / sympy.expand(bottom / leading)
    return floor + sympy.cancel(rest / bottom)
