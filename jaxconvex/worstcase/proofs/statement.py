"""A theorem and its proof in words and formulas, ready to be laid out in any notation."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from jaxconvex.worstcase.classes.estimation import Estimation
from jaxconvex.worstcase.classes.family import ProblemClass
from jaxconvex.worstcase.classes.points import FEASIBLE_STAR, STAR, Shift
from jaxconvex.worstcase.combinations import POINT
from jaxconvex.worstcase.proofs.certificates import Certificate
from jaxconvex.worstcase.sdp.forms import Row, square
from jaxconvex.worstcase.sdp.notation import Expression, Notation


@dataclasses.dataclass(frozen=True)
class Statement:
    """Each part is given in `notation`."""

    theorem: Estimation
    family: ProblemClass
    quantity: str
    certificate: Certificate
    notation: Notation

    @property
    def subject(self) -> str:
        """What is bounded, such as "the expected excess risk"."""
        run = self.theorem.points.run
        name = self.notation.text(self.quantity)
        subject = f"the expected {name}" if run.is_random else f"the {name}"
        if run.credit:
            return f"{subject}, less {run.credit} times the start's excess,"
        return subject

    @property
    def bound(self) -> Expression:
        return self.notation.number(self.certificate.bound)

    @property
    def objective(self) -> Expression:
        return self.theorem.objective.read(self.notation.meaning)

    @property
    def constants(self) -> dict[str, Any]:
        """Those that the theorem speaks of."""
        text = " ".join(part.assumption for part in self.theorem.parts)
        used = {
            name for key in self.certificate.weights for name in self.theorem.rows[key].constants
        }
        constants = self.theorem.constants.items()
        return {name: v for name, v in constants if f"{{{name}}}" in text or name in used}

    def setting(self, constants: dict[str, Any] | None = None) -> str:
        """The assumptions, by default with the theorem's own constants."""
        *others, composite = (part.assumption for part in self.theorem.parts)
        sentences = ["The mean loss is {f}, in any dimension.", composite]
        others = list(filter(None, others))
        if self._has_penalty_values and self.family.constrained:
            term = "infinite off" if self.family.penalty else "the indicator of"
            sentences.append(
                f"That function is {term} a closed convex domain, which holds the start."
            )
        sentences += others
        if not self.family.holds_off_domain:
            sentences.append("What is said of {f} need hold on the domain only.")
        values = [
            self.inline(self._equation(*item)) for item in (constants or self.constants).items()
        ]
        text = self.notation.prose(" ".join(sentences))
        return f"{text} Here {', '.join(values)}." if values else text

    def method(self) -> str:
        """What the names mean."""
        points = self.theorem.points
        sentences = [
            *([] if points.run.carried else [self._start_and_answer()]),
            "At {xi}, {f} has the value {fi} and the subgradient {gi}, and likewise at {x*}.",
        ]
        if points.run.losses:
            sentences.append("Each of those is of the one loss that stands beside its point.")
        if len(points.run.endings) > 1:
            sentences.append("The points of every run that its draws allow are listed together.")
        if points.draws:
            sentences.append("A draw returns such a subgradient plus its noise {ei}.")
        if points.steps and self.family.penalty:
            sentences.append("The proximal step of {h} from {yi} is {pi}, where {h} is {hi}.")
        elif points.steps:
            sentences.append("The projection of {yi} on the domain is {pi}.")
        if points.vertices:
            first = points.vertices[0]
            sentences.append(
                f"From {{{first.x}}} on, {{pi}} is a point of the domain whose product with {{yi}} "
                "is least."
            )
        if self._has_penalty_values and not self.family.penalty:
            sentences.append("There, {h} has the value {hi}.")
        if points.run.for_vectors:
            sentences.append("It was read for weights that are vectors.")
        return self.notation.prose(" ".join(sentences))

    def _start_and_answer(self) -> str:
        points = self.theorem.points
        start = f"The method starts at {{{points.start.x}}}"
        ending, *others = points.run.endings
        asked = [list(points.asked_at(answer).values()) for answer in ending.answers]
        if others or not (asked and all(asked)):
            return f"{start}."
        answers = ", ".join(f"{{{triples[0].x}}}" for triples in asked)
        best = "the best of " if len(asked) > 1 else ""
        return f"{start}, and returns {best}{answers}."

    def definitions(self) -> Iterator[tuple[str, Expression]]:
        """Each vector that is no unknown itself, in the order in which the method makes them."""
        points = self.theorem.points
        made = {triple.x: triple.g for triple in points.triples}
        made |= {step.y: step.x for step in (*points.steps, *points.vertices)}
        for name in sorted(made, key=lambda name: points.unknowns.index(made[name])):
            if name not in points.unknowns:
                terms = zip(points.defined[name], points.unknowns, strict=True)
                yield name, self.notation.combination(terms)
        for name, vector in self.theorem.definitions.items():
            yield name, self.notation.combination((c, x) for x, c in vector.multiples.items())

    def steps(self) -> list[str]:
        """The definitions as equations, with the size of each proximal step and each loss."""
        points = self.theorem.points
        remarks = {
            step.y: f" (size {self.inline(self.notation.number(step.size))})"
            for step in points.steps
            if step.size
        }
        for triple, query in zip(points.triples, points.run.queries, strict=True):
            if query.loss:
                remarks[triple.x] = f" (loss {query.loss})"
        definitions = dict(self.definitions())
        if points.given and points.start.x in remarks:
            definitions = {points.start.x: self.notation.meaning(points.start.x)} | definitions
        return [
            self.inline(self._equation(name, combination)) + remarks.get(name, "")
            for name, combination in definitions.items()
        ]

    def shifts(self) -> list[Shift]:
        """All the changes of the problem that the proof takes to make no difference."""
        points = self.theorem.points
        amounts = {points.unknowns[i]: x for i, x in points.run.shifts(POINT).items()}
        moves = dict.fromkeys(points.defined, 1) | {step.y: 0 for step in points.vertices}
        of_parts = (shift for part in self.theorem.parts for shift in part.shifts(points))
        return [Shift("moving the origin to the minimiser", amounts, moves), *of_parts]

    def reduction(self) -> str:
        """What is taken without loss of generality."""
        zeros = [STAR.x, STAR.f, FEASIBLE_STAR.h] if self._has_penalty_values else [STAR.x, STAR.f]
        equations = ", ".join(self.inline(self._equation(name, 0)) for name in zeros)
        sentences = [
            *(self.notation.prose(part.reduction) for part in self.theorem.parts if part.reduction),
            f"Shifting the problem shifts the whole run alike, so we may take {equations}.",
        ]
        if self.theorem.points.run.losses:
            sentences.append(self.notation.prose("Each {x*i} is {x*}, and each loss is 0 there."))
        if self.theorem.composite.is_level:
            sentences.append(f"At the minimiser, {self.inline(self._equation(STAR.g, 0))}.")
        return " ".join(sentences)

    def quantity_as_formula(self) -> str:
        """What the quantity is, in the names of the run."""
        objective = self.inline(self.objective)
        penalties = {member.h for member in self.theorem.points.results}
        if len(penalties & self.theorem.goal().values.keys()) > 1:
            objective = f"at most {objective}, by Jensen's inequality"
        if "m1" in self.theorem.objective.values:
            objective += self.notation.prose(", where {mi} is the least of its candidates")
        return f"{self.subject[0].upper()}{self.subject[1:]} is {objective}."

    def groups(self) -> Iterator[tuple[Callable[..., Any], list[tuple[Expression, Row]]]]:
        """Each condition in use, with its rows and their weights."""
        weights = self.certificate.weights
        rows = [row for key, row in self.theorem.rows.items() if key in weights]
        order = list(dict.fromkeys(row.condition for row in rows))
        rows.sort(key=lambda row: order.index(row.condition))
        for condition, group in itertools.groupby(rows, lambda row: row.condition):
            yield condition, [(self.notation.number(weights[row.key]), row) for row in group]

    def formula(self, row: Row) -> str:
        """A row as it is used."""
        return self.notation.statement(row.read(self.notation.meaning))

    def squares(self) -> list[Expression]:
        """Those that the weighted sum leaves."""
        squares, notation = self.certificate.squares, self.notation
        terms = (zip(line, self.theorem.unknowns, strict=True) for line in squares.lines)
        norms = (square(notation.combination(line)) for line in terms)
        pairs = zip(squares.factors, norms, strict=True)
        return [notation.number(factor) * norm for factor, norm in pairs]

    def conclusion(self) -> str:
        """What the weighted sum comes to. The squares follow it."""
        total = self.objective + self.notation.meaning("S")
        relation = self.inline(self.notation.at_most.format(total, self.bound))
        remainder = self.notation.prose("{S}")
        sentences = [
            "Multiply each by its weight, add them, and put in the method's points.",
            f"The result is {relation}, where {remainder} is a quadratic form.",
        ]
        if not self.certificate.squares.lines:
            sentences.append("That form is 0.")
        elif self.certificate.is_whole:
            sentences.append("It is the sum of these squares:")
        else:
            sentences.append(
                "Take these squares from it, and what is left is diagonally dominant once the "
                "vectors are scaled by powers of ten, and so is not negative:"
            )
        return " ".join(sentences)

    @property
    def _has_penalty_values(self) -> bool:
        return self.theorem.composite.has_values

    def _equation(self, name: str, value: Any) -> str:
        return self.notation.equal.format(*map(self.notation.meaning, (name, value)))

    def inline(self, formula: Any) -> str:
        """A formula within a sentence."""
        return self.notation.in_prose.format(formula)
