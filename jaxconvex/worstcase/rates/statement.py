"""A theorem for every T in words and formulas, and as a LaTeX document."""

import dataclasses
import functools
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import sympy

from jaxconvex.worstcase.classes.estimation import EARLIER
from jaxconvex.worstcase.proofs import latex
from jaxconvex.worstcase.proofs.certificates import Certificate
from jaxconvex.worstcase.proofs.statement import Statement
from jaxconvex.worstcase.rates.claims import Claims, Lyapunov
from jaxconvex.worstcase.rates.signs import Expr
from jaxconvex.worstcase.sdp.forms import Vector, weighted_sum
from jaxconvex.worstcase.sdp.notation import Expression, Notation

LONG = 999
"""A fraction with a larger whole number is hard to read."""

HOW_READ = (
    "The coefficients and constants were given as floating-point numbers. Each stands for the "
    "simplest fraction within a relative 1e-15 of it. If only rounding sets it apart from 1 plus "
    "or minus an earlier one, or from a simple multiple of a size such as 1 / beta, it is that."
)


class Section(NamedTuple):
    """One of the three claims."""

    title: str
    claim: str
    statement: Statement


@dataclasses.dataclass(frozen=True)
class RateStatement:
    """Each part is given in `notation`.

    Attributes:
        B: The class's own, which differs from that of the claims if they are rescaled.
    """

    claims: Claims
    found: Lyapunov
    bound: Expr
    B: Fraction | None
    notation: Notation

    @functools.cached_property
    def sections(self) -> list[Section]:
        notation, found = self.notation, self.found
        now, later, first = (self._potential_at(t) for t in ("t", "t + 1", "1"))
        weighted = notation.number(found.weight) * notation.meaning("Q")
        relations = [
            (first, notation.number(found.constant * found.factor)),
            (later, notation.number(found.factor) * now),
            (weighted, now + found.allowance if found.allowance else now),
        ]
        titles = "The first step", "Any later step", "The quantity"
        sections = []
        for title, relation, claim, (weights, squares) in zip(
            titles, relations, self.claims.with_goals(found), found.evidence, strict=True
        ):
            certificate = Certificate(Fraction(0), weights, squares, is_whole=True)
            statement = Statement(
                claim, self.claims.family, self.claims.quantity, certificate, notation
            )
            sections.append(Section(title, notation.at_most.format(*relation), statement))
        return sections

    def _potential_at(self, t: str) -> Expression:
        return Expression(self.notation, f"V({t})")

    @property
    def last(self) -> Statement:
        return self.sections[-1].statement

    @property
    def subject(self) -> str:
        """What is bounded, such as "the expected excess risk"."""
        name = self.notation.text(self.claims.quantity)
        return f"the expected {name}" if self.claims.induction.is_random else f"the {name}"

    def formula(self, formula: Expr) -> str:
        """One in T, within a sentence."""
        text = sympy.latex(formula) if self.notation is latex.LATEX else str(formula)
        return self.last.inline(text)

    def setting(self) -> str:
        """The assumptions. The first step has all of them."""
        statement = self.sections[0].statement
        if self.B is None:
            return statement.setting()
        constants = statement.constants | {"B": self.B}
        return statement.setting(constants)

    def state(self) -> str:
        """What the names of a potential mean."""
        points, statement = self.claims.last.points, self.last
        names = ", ".join(f"{{{name}}}" for name in points.unknowns[: len(points.run.carried)])
        sentences = [f"After {{t}} steps, the method's state is a combination of {names}."]
        if self.claims.values and points.given and statement.family.is_composite:
            members = ", ".join(f"{{{member.x}}}" for member in points.given)
            sentences.append(f"The domain holds {members}.")
            if self.claims.last.composite.has_values:
                sentences.append("At each such {si}, {h} is at most {ki}.")
        if self.claims.induction.has_tally:
            sentences.append(f"The least value of the steps so far is {{{EARLIER}}}.")
        return f"{self.notation.prose(' '.join(sentences))} {self.sections[1].statement.method()}"

    def potential(self) -> str:
        """V(t), written out."""
        written = self.found.potential.read(self.notation.meaning)
        return self.notation.equal.format(self._potential_at("t"), written)

    def rescaling(self) -> str:
        """How the theorem follows, where the claims take the step size as 1."""
        size = self.claims.induction.size
        if size is None:
            return ""
        return (
            f"Divide every length and value by the step size, {self.formula(size)}. That keeps "
            "each gradient, and the claims speak of the method then. They put the start within "
            + self.notation.prose("{B} = {rho} of {x*}. That is used once, in the first claim, so ")
            + "for another distance the right side of that claim grows by that inequality's weight "
            "times the change in the squared distance."
        )

    def handed_on(self, section: Section) -> Iterator[str]:
        """What each argument of the potential is at the end of a step, for each of its outcomes."""
        statement, notation = section.statement, self.notation
        claim = statement.theorem
        if statement is self.last:
            yield statement.inline(notation.equal.format(notation.meaning("Q"), self.quantity))
            return
        for ending in claim.points.run.endings:
            changes = (
                statement.inline(
                    notation.equal.format(f"{notation.meaning(name)}'", self.written(x))
                )
                for name, x in self.claims.arguments(claim, ending).items()
                if name in self.found.potential.names
            )
            chance = statement.inline(notation.number(ending.chance))
            lead = "Then" if ending.chance == 1 else f"With chance {chance},"
            yield f"{lead} the potential's arguments are {', '.join(changes)}."

    @property
    def quantity(self) -> Expression:
        """At least the quantity, in the names of the last claim."""
        return self.claims.last.objective.read(self.notation.meaning)

    def written(self, term: object) -> Expression:
        """A vector or a form."""
        if not isinstance(term, Vector):
            return term.read(self.notation.meaning)  # type: ignore[attr-defined]
        terms = [(c, self.notation.meaning(name)) for name, c in term.multiples.items()]
        return weighted_sum(terms) if terms else self.notation.number(0)

    def induction(self) -> str:
        """How the claims give the theorem."""
        reductions = self.sections[1].statement.reduction()
        return (
            f"{self.rescaling()} {reductions} The three claims below hold for every "
            + self.last.inline("t = 1, 2, ...")
            + ". By induction the first two bound the potential, and the third then bounds the "
            "quantity. For each, multiply its inequalities by their weights and add them. That "
            "gives the claim with the listed squares, and a constant of at least 0, on its left."
        ).strip()


def with_decimals(formula: Expr) -> Expr:
    """In place of its long fractions."""
    long = (x for x in formula.atoms(sympy.Rational) if max(abs(x.p), x.q) > LONG)
    return formula.xreplace({x: sympy.Float(x, 7) for x in long})


def document(statement: RateStatement) -> str:
    """`statement` is in the notation `LATEX`."""
    last, bound = statement.last, sympy.latex(statement.bound)
    if (rounded := sympy.latex(with_decimals(statement.bound))) != bound:
        bound = rf"{bound} \approx {rounded}"
    lines = [
        rf"\section*{{A bound on {statement.subject} for every $T$}}",
        rf"\textbf{{The problem.}} {statement.setting()}",
        rf"\textbf{{Theorem.}} On every such problem, and for every $T \ge 1$, {statement.subject} "
        rf"after $T$ steps is at most $\displaystyle {bound}$.",
        rf"\textbf{{The potential.}} {statement.state()} Let",
        *map(latex.entry, last.steps()),
        latex.entry(last.inline(statement.potential())),
        rf"\textbf{{Proof.}} {statement.induction()}",
    ]
    for section in statement.sections:
        own = section.statement
        lines += [
            rf"\textbf{{{section.title}: {own.inline(section.claim)}.}}",
            *map(latex.entry, [*own.steps(), *statement.handed_on(section)]),
            latex.weighted_rows(own),
            "The squares:" if own.squares() else "No square is left.",
            *(latex.entry(own.inline(square)) for square in own.squares()),
        ]
    lines.append(rf"{{\footnotesize {HOW_READ}\par}}")
    return latex.PREAMBLE + "\n\n".join(lines) + "\n\\end{document}\n"
